package adopt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/project"
)

// guest is a machine that is, or will be, a guestform_machine of the project.
type guest struct {
	machine.Machine
	listing machine.Listing
	inputs  cloudinit.Inputs
	site    *site
	// address is that of its guestform_machine.
	address string
	// was is the other provider's resource, if it had one.
	was            string
	preventDestroy bool
}

func describe(l machine.Listing) string { return fmt.Sprintf("%q (%s)", l.Name, l.PublicID) }

// chooseListed picks the guests that were named, or else all that are free.
func (a *adoption) chooseListed(ctx context.Context) error {
	s, err := a.site(ctx, login{Login: project.Login{Config: hypervisor.Config{URL: a.URL}}})
	if err != nil {
		return err
	}
	chosen, named := s.guests, len(a.Names) > 0
	if named {
		if chosen, err = s.find(a.Names); err != nil {
			return err
		}
	}
	var errs []error
	for _, l := range chosen {
		_, held := a.holder(l)
		switch old := slices.IndexFunc(a.objects, func(o *object) bool { return o.is(l) }); {
		case held != "":
			a.leaveOut(describe(l), held)
		case old >= 0 && !named:
			a.leaveOut(describe(l), fmt.Sprintf("it is in the state as %s: move it with -from-state", a.objects[old].Address))
		case old >= 0:
			errs = append(errs, fmt.Errorf("guest %s is in the state as %s, and two resources must not share a guest: add -from-state", describe(l), a.objects[old].Address))
		case unfit(l) != "" && named:
			errs = append(errs, fmt.Errorf("guest %s cannot be adopted: %s", describe(l), unfit(l)))
		case unfit(l) != "":
			a.leaveOut(describe(l), unfit(l))
		case a.foreign(l) && !named:
			a.leaveOut(describe(l), ownerOf(l)+" has marked it: name it to adopt it anyway")
		default:
			if _, err := a.take(ctx, s, l, l.Name); err != nil && (named || ctx.Err() != nil) {
				errs = append(errs, err)
			} else if err != nil {
				a.leaveOut(describe(l), err.Error())
			}
		}
	}
	return errors.Join(errs...)
}

// find returns the guests that words stand for, each once. An id beats a name.
func (s *site) find(words []string) (found []machine.Listing, err error) {
	var errs []error
	for _, word := range words {
		matches := keep(s.guests, func(l machine.Listing) bool { return strings.EqualFold(l.PublicID, word) || l.ID == word })
		if len(matches) == 0 {
			matches = keep(s.guests, func(l machine.Listing) bool { return l.Name == word })
		}
		if machines := keep(matches, func(l machine.Listing) bool { return !l.Template }); len(machines) > 0 {
			matches = machines
		}
		switch {
		case len(matches) == 0:
			errs = append(errs, fmt.Errorf("%s shows no guest with the name or id %q: check its spelling, the URL and the login's rights", s.driver.URL(), word))
		case len(matches) > 1:
			var ids []string
			for _, l := range matches {
				ids = append(ids, l.PublicID)
			}
			errs = append(errs, fmt.Errorf("%d guests are named %q: give one of the ids %s", len(ids), word, strings.Join(ids, ", ")))
		case !slices.ContainsFunc(found, func(l machine.Listing) bool { return l.ID == matches[0].ID }):
			found = append(found, matches[0])
		}
	}
	return found, errors.Join(errs...)
}

// unfit says why l cannot be a guestform_machine, if so.
func unfit(l machine.Listing) string {
	switch {
	case l.Template:
		return fmt.Sprintf(`it is a template: use it as image = "template:%s"`, l.PublicID)
	case l.Name == "":
		return "it has no name: give it one in Proxmox first"
	}
	return ""
}

func (a *adoption) foreign(l machine.Listing) bool {
	return l.Owner.Project != "" && !a.Project.Owns(l.Owner)
}

func ownerOf(l machine.Listing) string {
	return fmt.Sprintf("another guestform project or workspace (%s, %s)", l.Owner.Project, l.Owner.Workspace)
}

// holder returns the guestform_machine that has l already, and how it has it. The
// address is empty for an import into another provider's resource.
func (a *adoption) holder(l machine.Listing) (address, how string) {
	for _, o := range a.objects {
		if o.Type == machineType && o.is(l) {
			return o.Address, "it is in the state as " + o.Address
		}
	}
	for _, i := range a.config.Imports {
		to, _ := hclsyntax.ParseExpression([]byte(i.To), "", hcl.InitialPos)
		names := strings.Split(targetOf(to), ".")
		kind, id := names[max(len(names)-2, 0)], i.ID.String()
		switch _, old := guestTypeOf(kind); {
		case !i.ID.IsKnown():
			a.notef("The id of the import block at %s cannot be worked out: check that it is none of the guests above.", i.At)
		case id == "":
		case kind == machineType && (id == l.ID || id == l.Name || strings.EqualFold(id, l.PublicID)):
			return i.To, fmt.Sprintf("the import block at %s has it", i.At)
		case old && lastPart(id) == l.PublicID && !a.FromState:
			return "", fmt.Sprintf("the import block at %s has it", i.At)
		}
	}
	return "", ""
}

// take reads l and adds it to the guests to write, with a label made from name.
func (a *adoption) take(ctx context.Context, s *site, l machine.Listing, name string) (*guest, error) {
	g, err := s.read(ctx, l)
	if err != nil {
		return nil, err
	}
	if a.foreign(l) {
		a.notef("Guest %s is marked by %s. If that still has it, run `guestform state rm` there, or both will change it.", describe(l), ownerOf(l))
	}
	g.address = unique(machineType+"."+labelFor(name, string(l.Kind)), func(address string) bool {
		root := a.tree.root()
		return len(root.declarations(address)) > 0 ||
			slices.ContainsFunc(a.guests, func(other *guest) bool { return other.address == address }) ||
			slices.ContainsFunc(a.objects, func(o *object) bool { return o.declaredAs() == address }) ||
			slices.ContainsFunc(slices.Concat(root.blocks("import", 0), root.blocks("moved", 0), root.blocks("removed", 0)),
				func(b block) bool { return b.target("to") == address || b.target("from") == address })
	})
	a.guests = append(a.guests, g)
	return g, nil
}

func (s *site) read(ctx context.Context, l machine.Listing) (g *guest, err error) {
	g = &guest{listing: l, site: s}
	if g.Machine, err = s.driver.Get(ctx, l.ID); err == nil {
		g.inputs, err = s.driver.Inputs(ctx, l.ID)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read guest %s: %w", describe(l), err)
	}
	return g, nil
}
