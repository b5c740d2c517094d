package adopt

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/libvirt/dial"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

const nativeSource = "guestform/guestform"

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

// login is how to reach a hypervisor.
type login struct {
	hypervisor.Config
	// arguments and advice are as in site, but for the URL.
	arguments []string
	advice    string
	// unread are the places of the arguments whose values cannot be worked out.
	unread []string
}

// providerBlock is a provider block with its overrides, or no block at all.
type providerBlock struct {
	parts []block
	scope *hcl.EvalContext
}

// providerBlocks returns m's blocks for a provider, by alias.
func (a *adoption) providerBlocks(m *module, source string) map[string]providerBlock {
	name, _ := m.providerName(source)
	blocks := map[string]providerBlock{}
	for _, b := range m.blocks("provider", 1) {
		if alias, _ := textOf(b.argument("alias"), nil); b.Labels[0] == name {
			p := providerBlock{parts: append(blocks[alias].parts, b)}
			if m == a.tree.root() {
				p.scope = a.scope
			}
			blocks[alias] = p
		}
	}
	return blocks
}

func (p providerBlock) argument(name string) (hcl.Expression, *file) {
	for _, b := range slices.Backward(p.parts) {
		if expr := b.argument(name); expr != nil {
			return expr, b.file
		}
	}
	return nil, nil
}

// read returns an argument's value, and notes in l if that cannot be known.
func (p providerBlock) read(l *login, name string) string {
	expr, _ := p.argument(name)
	text, known := textOf(expr, p.scope)
	if !known {
		l.unread = append(l.unread, name+" at "+position(expr.Range()))
	}
	return text
}

// reference returns an argument's expression, if another block of the root can
// repeat that without repeating a secret: if it holds no text of its own.
func (p providerBlock) reference(name string) string {
	expr, f := p.argument(name)
	native, _ := expr.(hclsyntax.Expression)
	if wrapped, is := native.(*hclsyntax.TemplateWrapExpr); is {
		native = wrapped.Wrapped
	}
	if _, is := native.(*hclsyntax.ScopeTraversalExpr); !is || p.scope == nil {
		return ""
	}
	return f.source(native.Range())
}

func (p providerBlock) nativeLogin() (l login, urlKnown bool) {
	l.URL = p.read(&l, "url")
	urlKnown = len(l.unread) == 0
	l.Token, l.User, l.Password = p.read(&l, "token"), p.read(&l, "user"), p.read(&l, "password")
	l.CAFile, l.Fingerprint = p.read(&l, "ca_file"), p.read(&l, "fingerprint")
	if insecure, err := strconv.ParseBool(p.read(&l, "insecure")); err == nil {
		l.Insecure = &insecure
	}
	if expr, _ := p.argument("endpoints"); expr != nil {
		if list, diags := expr.Value(p.scope); !diags.HasErrors() && list.IsWhollyKnown() && !list.IsNull() && list.CanIterateElements() {
			for _, endpoint := range list.AsValueSlice() {
				l.Endpoints = append(l.Endpoints, asText(endpoint))
			}
		}
	}
	return l, urlKnown
}

// oldLogin reads the block and the environment of another provider.
func (p providerBlock) oldLogin(d dialect) (l login, urlKnown bool) {
	get := func(s setting) string {
		unread := len(l.unread)
		if text := p.read(&l, s.argument); text != "" || len(l.unread) > unread {
			return text
		}
		return os.Getenv(s.env)
	}
	l.URL = get(d.url)
	if urlKnown = len(l.unread) == 0; d.token == nil {
		return l, urlKnown
	}
	// repeated is the expression for the new block, where the old one has any.
	repeated := func(s setting) string {
		if text, known := textOf(first(p.argument(s.argument)), p.scope); known && text == "" {
			return ""
		}
		return p.reference(s.argument)
	}
	export := func(name string, parts ...setting) {
		var words []string
		for _, s := range parts {
			words = append(words, "$"+s.env)
			if os.Getenv(s.env) == "" {
				words[len(words)-1] = "<" + s.argument + ">"
			}
		}
		if os.Getenv(name) == "" {
			l.advice = fmt.Sprintf(`adopt writes no secret into a file, so give guestform the login: export %s="%s"`, name, strings.Join(words, "="))
		}
	}

	var token []string
	for _, part := range d.token {
		token = append(token, get(part))
	}
	secret := d.token[len(d.token)-1]
	if !slices.Contains(token, "") {
		l.Token = strings.Join(token, "=")
	} else if password := get(d.password); password != "" {
		l.User, l.Password = get(d.user), password
	}
	switch expr := repeated(secret); {
	case expr != "" && len(d.token) == 1:
		l.arguments = []string{"token = " + expr}
	case expr != "" && repeated(d.token[0]) != "":
		l.arguments = []string{`token = "${` + repeated(d.token[0]) + "}=${" + expr + `}"`}
	case expr != "" && token[0] != "":
		l.arguments = []string{"token = " + strings.TrimSuffix(quote(token[0]+"="), `"`) + "${" + expr + `}"`}
	case l.Token != "":
		export("GUESTFORM_TOKEN", d.token...)
	case repeated(d.password) != "":
		l.arguments = []string{"user = " + cmp.Or(repeated(d.user), quote(get(d.user))), "password = " + repeated(d.password)}
	case l.Password != "" && os.Getenv("GUESTFORM_TOKEN") == "":
		l.arguments = []string{"user = " + cmp.Or(repeated(d.user), quote(l.User))}
		export("GUESTFORM_PASSWORD", d.password)
	}
	trusts := os.Getenv("GUESTFORM_CA_FILE")+os.Getenv("GUESTFORM_FINGERPRINT") != ""
	if insecure, _ := strconv.ParseBool(get(d.insecure)); insecure && !trusts {
		l.Insecure, l.arguments = &insecure, append(l.arguments, "insecure = "+cmp.Or(repeated(d.insecure), "true"))
	}
	return l, urlKnown
}

func first(expr hcl.Expression, _ *file) hcl.Expression { return expr }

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
	address := parseProvider(o.Provider)
	var p providerBlock
	if m, rest := a.tree.root().follow(hopsOf(address.module)); len(rest) == 0 {
		p = a.providerBlocks(m, address.source)[address.alias]
	}
	t, _ := guestTypeOf(o.Type)
	l, urlKnown := p.oldLogin(t.dialect)
	if l.URL = cmp.Or(a.URL, l.URL); l.URL == "" && !urlKnown {
		return nil, unreadURL(l)
	}
	if l.URL == "" && hypervisor.IsProxmox(a.defaultURL()) != (t.token != nil) {
		return nil, fmt.Errorf("nothing says which hypervisor has %s: give -url, or set %s", o.Address, t.url.env)
	}
	return a.site(ctx, l)
}

func (a *adoption) defaultURL() string {
	l, _ := a.providerBlocks(a.tree.root(), nativeSource)[""].nativeLogin()
	return canonical(l.URL)
}

func unreadURL(l login) error {
	return fmt.Errorf("adopt cannot work out %s: give its variables with -var or -var-file, or the hypervisor's address with -url", l.unread[0])
}

// site connects to the hypervisor of l, or to the project's default one if l has
// no URL. A provider block that the project has for it decides the login.
func (a *adoption) site(ctx context.Context, l login) (*site, error) {
	blocks, s := a.providerBlocks(a.tree.root(), nativeSource), &site{}
	own, urlKnown := blocks[""].nativeLogin()
	if l.URL == "" {
		if l.URL = own.URL; !urlKnown {
			return nil, unreadURL(own)
		}
	}
	wanted := canonical(l.URL)
	if known := a.sites[wanted]; known != nil {
		return known, nil
	}
	aliases := sortedKeys(blocks)
	i := slices.IndexFunc(aliases, func(alias string) bool {
		other, known := blocks[alias].nativeLogin()
		return known && wanted != "" && canonical(other.URL) == wanted
	})
	_, hasDefault := blocks[""]
	// A new default block would move the resources that do without one.
	relied := hasDefault || a.usesGuestform()
	switch {
	case i >= 0 || !urlKnown && a.URL != "":
		s.alias = aliases[max(i, 0)]
		theirs := l
		l, _ = blocks[s.alias].nativeLogin()
		l.URL = theirs.URL
		if l.Token+l.Password+os.Getenv("GUESTFORM_TOKEN")+os.Getenv("GUESTFORM_PASSWORD") == "" {
			l.Token, l.User, l.Password, s.advice = theirs.Token, theirs.User, theirs.Password, theirs.advice
			if s.advice == "" && l.Token+l.Password != "" {
				s.advice = "the provider block at " + position(blocks[s.alias].parts[0].DefRange) + " has no login: give it the old provider's, or set GUESTFORM_TOKEN"
			}
		}
	case relied && !hasDefault && wanted == canonical("") && len(l.arguments) == 0:
		s.advice = l.advice
	default:
		s.arguments, s.advice = append([]string{"url = " + quote(wanted)}, l.arguments...), l.advice
		taken := func(alias string) bool {
			_, written := blocks[alias]
			return written || slices.ContainsFunc(sortedKeys(a.sites), func(other string) bool { return a.sites[other].alias == alias })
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
		if len(l.unread) > 0 {
			err = fmt.Errorf("%w\nadopt could not work out %s: give the variables with -var or -var-file, or the login with GUESTFORM_TOKEN",
				err, strings.Join(l.unread, ", "))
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
