package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/wording"
)

// checkMove refuses a change that would cut off the guests on a network.
func (d *Driver) checkMove(ctx context.Context, plan *machine.Plan, have, n network) error {
	rewires := have.Zone != n.Zone || have.bridge() != n.bridge()
	if !rewires && slices.Equal(have.Span, n.Span) && (have.Gateway == n.Gateway || have.CIDR != n.CIDR) {
		return nil
	}
	users, err := d.users(ctx, have)
	if err != nil || len(users) == 0 {
		return err
	}
	if rewires {
		return fmt.Errorf("this change makes it another sort of network, which would cut off %s: give it a new name as well, and its machines move to the new one", nameGuests(users))
	}
	if have.Gateway != n.Gateway && have.CIDR == n.CIDR {
		plan.Notef(fmt.Sprintf("The machines on network %q keep their gateway for now", n.Name), "The next apply changes it in those that take it from the network, and restarts them.")
	}
	if users = slices.DeleteFunc(users, func(g *guest) bool { return allows(n.Span, g.node) }); len(users) > 0 {
		return machine.Argf("nodes", "it would no longer reach %s: move them first, in an apply of its own", nameGuests(users))
	}
	return nil
}

// users returns the guests on n. On a plain bridge only a marker tells them from the rest.
func (d *Driver) users(ctx context.Context, n network) ([]*guest, error) {
	guests, err := d.census(ctx, time.Now())
	return slices.DeleteFunc(slices.Clone(guests), func(g *guest) bool {
		return !slices.ContainsFunc(g.links(), func(l link) bool { return l.Net == n.Name }) &&
			(n.Zone == "" || !slices.ContainsFunc(g.allLinks(), func(l link) bool { return l.Bridge == n.SDN }))
	}), err
}

func nameGuests(guests []*guest) string {
	var names []string
	for _, g := range guests {
		names = append(names, fmt.Sprintf("%s (%d on %s)", cmp.Or(g.name(), "a guest"), g.vmid, g.node))
	}
	slices.Sort(names)
	return wording.Series(names)
}

// refiltered returns the guests whose filters change with their network: the
// project's machines, and the rest.
func (d *Driver) refiltered(ctx context.Context, was, n network) (own, others []*guest, err error) {
	if machine.Inbound(nil, was.model()).Equal(machine.Inbound(nil, n.model())) {
		return nil, nil, nil
	}
	users, err := d.users(ctx, n)
	for _, g := range users {
		if d.cfg.Project.Owns(g.marker.Marker) && !g.isTemplate() {
			own = append(own, g)
		} else {
			others = append(others, g)
		}
	}
	return own, others, err
}

// planReguard says what a change of isolation does to the guests on a network.
func (d *Driver) planReguard(ctx context.Context, plan *machine.Plan, was, n network) error {
	own, others, err := d.refiltered(ctx, was, n)
	if len(others) > 0 {
		plan.Notef(fmt.Sprintf("Network %q has guests whose filters this apply leaves alone", n.Name),
			"They are %s. Another project's follow at its next apply, and one made by hand is never filtered.", nameGuests(others))
	}
	for i := 0; i < len(own) && err == nil; i++ {
		g := own[i]
		var networks map[string]network
		if networks, _, err = networksOf(ctx, g.links(), d.foreseen); err == nil {
			var work guardWork
			work, err = d.readGuardWork(ctx, g, g.inbound(g.marker.Firewall, g.links(), networks))
			noteOthersRules(plan, g.name(), work)
		}
	}
	return err
}

// reguard brings the filters of the project's machines on n into line with it.
func (d *Driver) reguard(ctx context.Context, was, n network) error {
	own, _, err := d.refiltered(ctx, was, n)
	faults := make([]error, len(own))
	var all errgroup.Group
	all.SetLimit(censusWidth)
	for i, seen := range own {
		all.Go(func() error {
			err := d.withGuest(ctx, seen.handle, func(g *guest) error {
				networks, whole, err := networksOf(ctx, g.links(), d.recorded)
				if !whole || g.marker.Incomplete {
					return err
				}
				if err = d.readStatus(ctx, g); err == nil {
					_, err = d.enforce(ctx, g, g.inbound(g.marker.Firewall, g.links(), networks))
				}
				d.cfg.Progress.Finish(g.name(), "filters follow network "+n.Name, err == nil)
				return err
			})
			if err != nil && !errors.Is(err, machine.ErrNotFound) {
				faults[i] = fmt.Errorf("machine %q still has the filters of the network as it was: %w", seen.name(), err)
			}
			return nil
		})
	}
	return errors.Join(err, all.Wait(), errors.Join(faults...))
}

// checkUnused refuses a network that others' guests are on. The project's own do not
// count: when one apply drops a network and the NICs on it, the network goes first.
func (d *Driver) checkUnused(ctx context.Context, n network) error {
	if err := d.checkWholeView(ctx, 0); err != nil {
		return fmt.Errorf("cannot tell whether other guests are on it: %w", err)
	}
	users, err := d.users(ctx, n)
	if users = slices.DeleteFunc(users, func(g *guest) bool { return d.cfg.Project.Owns(g.marker.Marker) }); len(users) > 0 {
		return fmt.Errorf("guests that this project did not make are on it: %s. Move them to another network first", nameGuests(users))
	}
	return err
}
