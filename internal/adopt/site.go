package adopt

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/libvirt/dial"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// site is a hypervisor, and the guestform provider block that leads to it.
type site struct {
	driver machine.Driver
	guests []machine.Listing
	alias  string
	// arguments are those of the block to write. They are nil if none is needed.
	arguments []string
	// advice says what the environment must hold for that block to work.
	advice string
}

// canonical returns the one spelling of a provider's url, or "" if it has none.
func canonical(address string) string {
	address = cmp.Or(address, os.Getenv("GUESTFORM_URL"))
	if hypervisor.IsProxmox(address) {
		endpoint, _ := api.ParseEndpoint(address)
		return endpoint
	}
	target, err := dial.Parse(address)
	if address == "" {
		target, err = dial.Default()
	}
	if err != nil {
		return ""
	}
	return target.String()
}

// siteOf returns the hypervisor that another provider has o on.
func (a *adoption) siteOf(ctx context.Context, o *object) (*site, error) {
	t, _ := guestTypeOf(o.Type)
	l, settings := oldLogin(a.providerAt(engine.ParseProvider(o.Provider)), t.dialect), t.dialect.Settings()
	if l.URL = cmp.Or(a.URL, l.URL); l.URL == "" && !l.URLKnown {
		return nil, l.unknownURL()
	}
	if l.URL == "" && hypervisor.IsProxmox(canonical(a.nativeLogin("").URL)) != (settings.Token != nil) {
		return nil, fmt.Errorf("nothing says which hypervisor has %s: give -url, or set %s", o.Address, settings.URL.Variables[0])
	}
	return a.site(ctx, l)
}

// site connects to the hypervisor of l, or to the project's default one if l has
// no URL. A provider block that the project has for it decides the login.
func (a *adoption) site(ctx context.Context, l login) (*site, error) {
	aliases, own, s := a.nativeAliases(), a.nativeLogin(""), &site{}
	if l.URL == "" {
		if l.URL = own.URL; !own.URLKnown {
			return nil, own.unknownURL()
		}
	}
	wanted := canonical(l.URL)
	if known := a.sites[wanted]; known != nil {
		return known, nil
	}
	i := slices.IndexFunc(aliases, func(alias string) bool {
		other := a.nativeLogin(alias)
		return other.block.IsBlock() && other.URLKnown && wanted != "" && canonical(other.URL) == wanted
	})
	hasDefault := own.block.IsBlock()
	// A new default block would move the resources that do without one.
	relied := hasDefault || a.usesGuestform()
	switch {
	case i >= 0 || !own.URLKnown && a.URL != "":
		s.alias = aliases[max(i, 0)]
		theirs := l
		l = a.nativeLogin(s.alias)
		l.URL = theirs.URL
		if l.Token+l.Password+os.Getenv("GUESTFORM_TOKEN")+os.Getenv("GUESTFORM_PASSWORD") == "" {
			l.Token, l.User, l.Password, s.advice = theirs.Token, theirs.User, theirs.Password, theirs.advice
			if s.advice == "" && l.Token+l.Password != "" {
				s.advice = "the provider block at " + l.block.At.String() + " has no login: give it the old provider's, or set GUESTFORM_TOKEN"
			}
		}
	case relied && !hasDefault && wanted == canonical("") && len(l.arguments) == 0:
		s.advice = l.advice
	default:
		s.arguments, s.advice = append([]string{"url = " + quote(wanted)}, l.arguments...), l.advice
		taken := func(alias string) bool {
			return slices.Contains(aliases, alias) || slices.ContainsFunc(sortedKeys(a.sites), func(other string) bool { return a.sites[other].alias == alias })
		}
		if relied || taken("") {
			host := ""
			if parsed, err := url.Parse(wanted); err == nil {
				host = parsed.Hostname()
			}
			s.alias = unique(labelFor(cmp.Or(host, "local"), "host"), taken)
		}
	}
	if err := a.connect(ctx, s, l); err != nil {
		if len(l.Unknown) > 0 {
			err = fmt.Errorf("%w\nadopt could not work out %s: give the variables with -var or -var-file, or the login with GUESTFORM_TOKEN",
				err, strings.Join(l.unknownPlaces(), ", "))
		}
		return nil, err
	}
	a.sites[wanted] = s
	return s, nil
}

func (a *adoption) connect(ctx context.Context, s *site, l login) (err error) {
	l.Project = a.Project
	if s.driver, err = a.Open(l.Config); err != nil {
		return err
	}
	nodes, err := s.driver.Nodes(ctx)
	if err == nil {
		s.guests, err = s.driver.List(ctx)
	}
	if err != nil {
		_ = s.driver.Close() // the error above says more
		return fmt.Errorf("cannot list the guests of %s: %w", s.driver.URL(), err)
	}
	for _, node := range nodes {
		if !node.Online {
			a.notef("Node %s is offline, so its guests cannot be seen: run adopt again when it is back.", node.Name)
		}
	}
	slices.SortFunc(s.guests, func(x, y machine.Listing) int {
		return cmp.Or(cmp.Compare(x.Name, y.Name), cmp.Compare(x.PublicID, y.PublicID))
	})
	return nil
}

// usesGuestform reports whether the project has native resources already.
func (a *adoption) usesGuestform() bool {
	native := func(name string) bool { return strings.HasPrefix(name, "guestform_") }
	return slices.ContainsFunc(a.objects, func(o *object) bool { return native(o.Type) }) ||
		slices.ContainsFunc(a.tree, func(m *module) bool {
			return slices.ContainsFunc(append(m.blocks("resource", 2), m.blocks("data", 2)...), func(b block) bool { return native(b.Labels[0]) })
		})
}
