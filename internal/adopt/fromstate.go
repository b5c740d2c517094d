package adopt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/machine"
)

// unit is the least that can leave the state: a resource block, with every
// instance of it in every call of its module, or a whole module from elsewhere.
type unit struct {
	// module is where its removed block goes, and address what that names.
	module  *module
	address string
	objects []*object
}

func (u *unit) isCall() bool { return u.module.calls[strings.TrimPrefix(u.address, "module.")] != nil }

func (u *unit) guests() []*object { return keep(u.objects, (*object).isGuest) }

// String is the unit's address from the root.
func (u *unit) String() string {
	o := u.objects[0]
	if u.isCall() {
		before, _, _ := strings.Cut(o.declaredAs(), u.address+".")
		return before + u.address
	}
	return o.declaredAs()
}

func (a *adoption) units() (units []*unit) {
	for _, o := range a.objects {
		m, rest := a.tree.root().follow(o.hops)
		address := prefixOf(rest) + o.resource
		if len(rest) > 0 && m.calls[rest[0].name] != nil {
			address = "module." + rest[0].name
		}
		i := slices.IndexFunc(units, func(u *unit) bool { return u.module == m && u.address == address })
		if i < 0 {
			i, units = len(units), append(units, &unit{module: m, address: address})
		}
		units[i].objects = append(units[i].objects, o)
	}
	return units
}

// answersTo reports whether word is the name, the id or an address of o's guest.
func (o *object) answersTo(word string) bool {
	// A shell takes the quotes out of vm["a"].
	bare := strings.NewReplacer(`"`, "")
	address, prefix := bare.Replace(o.Address), bare.Replace(word)
	return word != "" && (word == o.guestName() || strings.EqualFold(word, o.guestID()) || word == o.declaredAs() ||
		address == prefix || strings.HasPrefix(address, prefix+"[") || strings.HasPrefix(address, prefix+"."))
}

func (o *object) isTemplate() bool { return o.isGuest() && o.text("template") == "true" }

// chooseFromState picks the other providers' guests, and the resources that must
// leave the state with them.
func (a *adoption) chooseFromState(ctx context.Context) error {
	units := a.units()
	chosen, err := a.namedUnits(units)
	if err != nil {
		return err
	}
	var errs []error
	for _, u := range chosen {
		if err := a.checkMovable(u); err != nil {
			errs = append(errs, err)
			continue
		}
		for _, o := range keep(u.guests(), func(o *object) bool { return !o.isTemplate() }) {
			s, err := a.siteOf(ctx, o)
			if err != nil {
				return err
			}
			errs = append(errs, a.takeOver(ctx, s, u, o))
		}
	}
	a.leaving = append(chosen, a.partsOf(chosen, units)...)
	for _, u := range a.leaving[len(chosen):] {
		errs = append(errs, a.checkMovable(u))
	}
	return errors.Join(append(errs, a.checkWorkspaces())...)
}

// namedUnits returns the units of the guests that were named, or of all.
func (a *adoption) namedUnits(units []*unit) (chosen []*unit, err error) {
	var errs []error
	all := keep(a.objects, (*object).isGuest)
	for _, word := range a.Names {
		if !slices.ContainsFunc(all, func(o *object) bool { return o.answersTo(word) }) {
			errs = append(errs, fmt.Errorf("no bpg, Telmate or libvirt guest in the state has the name, id or address %q: see `guestform state list`", word))
		}
	}
	if len(all) == 0 && len(errs) == 0 && !a.usesGuestform() {
		return nil, fmt.Errorf("the state of workspace %s has no guest of the bpg, Telmate or libvirt providers: "+
			"run this in the old project's folder, give -state, or leave out -from-state", a.Project.Workspace)
	}
	named := func(o *object) bool { return len(a.Names) == 0 || slices.ContainsFunc(a.Names, o.answersTo) }
	for _, u := range units {
		machines := keep(u.guests(), func(o *object) bool { return !o.isTemplate() })
		others := keep(machines, func(o *object) bool { return !named(o) })
		switch {
		case !slices.ContainsFunc(u.guests(), named):
		case len(machines) == 0:
			a.leaveOut(u.String(), "it is a template, and stays with its provider")
		case len(others) > 0:
			errs = append(errs, fmt.Errorf("a removed block covers all of %s, so its guests can only move together: also name %s", u, namesOf(others)))
		default:
			chosen = append(chosen, u)
		}
	}
	return chosen, errors.Join(errs...)
}

func namesOf(objects []*object) string {
	var names []string
	for _, o := range objects {
		names = append(names, fmt.Sprintf("%q (%s)", o.guestName(), o.Address))
	}
	return strings.Join(names, ", ")
}

// checkMovable refuses a unit that a removed block would not take out cleanly.
func (a *adoption) checkMovable(u *unit) error {
	for _, o := range u.objects {
		switch {
		case o.Deposed:
			return fmt.Errorf("%s has a deposed object from an unfinished replacement: finish that with an apply first", o.Address)
		case !o.isGuest() && !isPart(o.Type):
			return fmt.Errorf("%s comes from outside this folder, so it can only be removed whole, and it also has %s: "+
				"copy the module into this folder, and point its source there", u, o.Address)
		}
		for depth := range len(o.hops) + 1 {
			m, rest := a.tree.root().follow(o.hops[:depth])
			if len(rest) > 0 {
				break
			}
			relative := prefixOf(o.hops[depth:]) + o.resource
			for _, b := range m.blocks("moved", 0) {
				from, to := b.target("from"), b.target("to")
				if from == to || !covers(from, relative) && !covers(to, relative) {
					continue
				}
				// Without the block that it moves to, the engine would destroy it.
				if i := slices.IndexFunc(a.objects, func(old *object) bool { return covers(prefixOf(o.hops[:depth])+from, old.declaredAs()) }); i >= 0 {
					return fmt.Errorf("the moved block at %s has yet to move %s: apply first", position(b.DefRange), a.objects[i].Address)
				}
			}
			for _, b := range m.blocks("removed", 0) {
				if destroy := b.lifecycle("destroy"); covers(b.target("from"), relative) && destroy != "false" && (destroy != "" || !a.tofu()) {
					return fmt.Errorf("the removed block at %s destroys %s: give it lifecycle { destroy = false }", position(b.DefRange), o.Address)
				}
			}
		}
	}
	return nil
}

// covers reports whether inner is the address outer, or lies in that module.
func covers(outer, inner string) bool { return inner == outer || strings.HasPrefix(inner, outer+".") }

// takeOver finds o's guest, and gives it a guestform_machine unless it has one.
func (a *adoption) takeOver(ctx context.Context, s *site, u *unit, o *object) (err error) {
	fix := fmt.Sprintf("If that guest is gone, run `guestform state rm '%s'`; or name the other guests", o.Address)
	i := slices.IndexFunc(s.guests, func(l machine.Listing) bool { return l.PublicID == o.guestID() })
	if i < 0 {
		return fmt.Errorf("%s has the id %s, and %s shows no such guest: check the URL, the login's rights and that its node is up. %s", o.Address, o.guestID(), s.driver.URL(), fix)
	}
	l := s.guests[i]
	if why := o.differsFrom(l); why != "" {
		return fmt.Errorf("the id of %s seems to belong to another guest now: %s %s. If it was only edited, run `guestform apply -refresh-only`. %s", o.Address, describe(l), why, fix)
	} else if why := unfit(l); why != "" {
		return fmt.Errorf("%s cannot be adopted: %s", o.Address, why)
	} else if a.foreign(l) && len(a.Names) == 0 {
		return fmt.Errorf("%s has marked the guest of %s: name the guests to adopt, with or without this one", ownerOf(l), o.Address)
	}
	if i := slices.IndexFunc(a.guests, func(g *guest) bool { return g.site == s && g.ID == l.ID }); i >= 0 {
		o.guest = a.guests[i]
		return nil
	}
	if address, how := a.holder(l); how != "" {
		a.leaveOut(describe(l), how)
		if o.guest, err = s.read(ctx, l); err == nil {
			o.guest.address = address
		}
		return err
	}
	name := l.Name
	if len(o.hops) == 0 && len(o.Key) == 0 {
		_, name, _ = strings.Cut(o.resource, ".")
	}
	if o.guest, err = a.take(ctx, s, l, name); err == nil {
		o.guest.was = o.Address
		o.guest.preventDestroy = slices.ContainsFunc(u.module.declarations(u.address), func(b block) bool { return b.lifecycle("prevent_destroy") == "true" })
	}
	return err
}

// partsOf returns the units that the chosen guests need and no other guest does.
func (a *adoption) partsOf(chosen, units []*unit) (parts []*unit) {
	candidates := keep(units, func(u *unit) bool {
		return !slices.ContainsFunc(u.objects, func(o *object) bool { return !isPart(o.Type) })
	})
	// A template that stays needs nothing: it was made from its parts, and never runs.
	staying := keep(units, func(u *unit) bool {
		return !slices.Contains(chosen, u) && slices.ContainsFunc(u.guests(), func(o *object) bool { return !o.isTemplate() })
	})
	shared := neededBy(staying, candidates)
	for _, u := range neededBy(chosen, candidates) {
		if slices.Contains(shared, u) {
			a.notef("%s stays with its provider, since a guest that stays uses it too. Destroying it would hurt the adopted guests.", u)
		} else {
			parts = append(parts, u)
		}
	}
	return parts
}

// neededBy returns the candidates that users need, directly or through each other.
func neededBy(users, candidates []*unit) (needed []*unit) {
	for queue := slices.Clone(users); len(queue) > 0; queue = queue[1:] {
		for _, user := range queue[0].objects {
			texts := user.texts()
			for _, u := range candidates {
				if !slices.Contains(needed, u) && slices.ContainsFunc(u.objects, func(part *object) bool { return user.needs(part, texts) }) {
					needed, queue = append(needed, u), append(queue, u)
				}
			}
		}
	}
	return needed
}

// needs reports whether o, which holds these texts, uses part. A name that was
// typed out leaves no dependency in the state, so values count too.
func (o *object) needs(part *object, texts []string) bool {
	if isAttachment(part.Type) {
		return o.isGuest() && slices.ContainsFunc([]string{"vm_id", "resource_id", "container"}, func(attribute string) bool {
			return part.text(attribute) != "" && lastPart(part.text(attribute)) == o.guestID()
		})
	}
	if slices.Contains(o.Dependencies, part.declaredAs()) {
		return true
	}
	return engine.ParseProvider(o.Provider).Source == engine.ParseProvider(part.Provider).Source &&
		slices.ContainsFunc([]string{"id", "path", "name", "pool_id", "poolid"}, func(attribute string) bool {
			text := part.text(attribute)
			return text != "" && text != o.guestName() && slices.Contains(texts, text)
		})
}

// checkWorkspaces refuses to take a block away from another workspace's guests.
func (a *adoption) checkWorkspaces() error {
	states := localStates()
	for _, workspace := range sortedKeys(states) {
		if workspace == a.Project.Workspace || a.StateFile != "" {
			continue
		}
		data, _ := os.ReadFile(states[workspace])
		objects, _ := parseObjects(data)
		for _, u := range a.leaving {
			if slices.ContainsFunc(objects, func(o *object) bool { return covers(u.String(), o.declaredAs()) }) {
				return fmt.Errorf("workspace %s has %s too, and all workspaces share these files: give each workspace a folder of its own first", workspace, u)
			}
		}
	}
	return nil
}
