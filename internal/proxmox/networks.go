package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/wording"
)

// maxLooks bounds the wait for a still picture of the SDN.
const maxLooks = 20

var _ machine.NetworkAdviser = (*Driver)(nil)

// GetNetwork implements machine.Networks. It is Running only if an update would
// have nothing to mend.
func (d *Driver) GetNetwork(ctx context.Context, uuidOrName string) (machine.Network, error) {
	n, err := d.record(ctx, uuidOrName, lately())
	if err != nil {
		return machine.Network{}, err
	}
	m := n.model()
	m.Running, err = d.isUp(ctx, n, lately())
	return m, err
}

// PlanNetwork implements machine.Networks. Machines that are planned later see the
// network as it will be.
func (d *Driver) PlanNetwork(ctx context.Context, want machine.Network) (plan machine.Plan, err error) {
	var have network
	if want.UUID != "" {
		if have, err = d.record(ctx, want.UUID, time.Now()); err != nil {
			return plan, err
		}
	}
	n, err := d.design(ctx, &plan, have, want)
	if d.expected.put(n); err != nil {
		return plan, err
	}
	if want.UUID == "" && want.Name != "" {
		if plan.Holder, err = d.networkHolder(ctx, want.Name); err != nil {
			return plan, err
		}
	}
	reloads, err := d.reloads(ctx, have, n)
	if reloads && err == nil {
		err = d.planApply(ctx)
	}
	if want.UUID != "" && err == nil {
		err = d.planReguard(ctx, &plan, have, n)
	}
	return plan, err
}

// PlanDeleteNetwork implements machine.NetworkAdviser.
func (d *Driver) PlanDeleteNetwork(ctx context.Context, id string) error {
	n, err := d.record(ctx, id, lately())
	if errors.Is(err, machine.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	} else if n.Zone == "" {
		return d.require(ctx, recordNeed("Pool.Allocate"))
	}
	if err := d.require(ctx, append(sdnNeeds(), recordNeed("Pool.Allocate"))...); err != nil {
		return err
	}
	return d.planApply(ctx)
}

// planApply refuses what an apply of the SDN would. That waits for the edits of a
// turn that is under way, and takes back those that the project has abandoned.
func (d *Driver) planApply(ctx context.Context) error {
	var before []network
	var refusal error
	// Turns come and go while the edits are being read, and each changes a record.
	for tries := range maxLooks {
		all, _, err := d.records(ctx, time.Now())
		if err != nil {
			return err
		} else if tries > 0 && reflect.DeepEqual(all, before) {
			break
		}
		var passing []string
		for _, n := range all {
			if n.Turn != nil && (d.cfg.Project.Owns(n.Marker) || !d.isAbandoned(n.Turn)) {
				passing = append(passing, n.SDN)
			}
		}
		if before, refusal = all, d.checkUnstaged(ctx, passing...); refusal == nil {
			break
		}
	}
	return refusal
}

// reloads reports whether going from have to n takes an apply of the SDN.
func (d *Driver) reloads(ctx context.Context, have, n network) (bool, error) {
	if have.Zone == "" || !reflect.DeepEqual(have.objects(), n.objects()) {
		return have.Zone != "" || n.Zone != "", nil
	}
	up, err := d.isUp(ctx, have, time.Now())
	return !up, err
}

// CreateNetwork implements machine.Networks.
func (d *Driver) CreateNetwork(ctx context.Context, want machine.Network) (made machine.Network, err error) {
	d.expected.drop(want.Name)
	err = d.alone(ctx, func() error {
		n, entry, err := d.claimNetwork(ctx, want)
		if entry.Token == "" {
			return err
		}
		var found sdnObjects
		if err == nil && n.Zone != "" {
			found, err = d.readObjects(ctx, n.SDN, runningView, time.Now())
		}
		// A vnet that has lost its record may have guests on it, and outlives a failure.
		fresh := err == nil && found.vnet == nil
		if err == nil {
			err = d.realise(ctx, &n, n)
		}
		if err == nil {
			made = n.model()
			return errors.Join(d.cfg.Project.Finish(entry), d.reguard(ctx, network{}, n))
		}
		ctx, cancel := afterwards(ctx)
		defer cancel()
		if failure := d.removeNetwork(ctx, n.ID, fresh); failure != nil {
			made = n.model()
			return errors.Join(err, fmt.Errorf("what was made so far could not be removed: %w", failure))
		}
		return err
	})
	return made, err
}

// claimNetwork journals and makes the record of a new network. The entry is zero
// if no record can have been made.
func (d *Driver) claimNetwork(ctx context.Context, want machine.Network) (n network, entry owner.Entry, err error) {
	all, _, err := d.records(ctx, time.Now())
	if err == nil && !want.CIDR.IsValid() {
		want.CIDR, err = d.freeSubnet(ctx, want.Name, all)
	}
	if err == nil {
		n, err = d.design(ctx, new(machine.Plan), network{}, want)
	}
	if err == nil {
		err = d.checkNeighbours(n, all, true)
	}
	if err == nil {
		n.Marker, err = d.cfg.Project.NewMarker(uuid.NewString())
	}
	if err == nil {
		entry, err = d.cfg.Project.Begin(owner.Network, n.Name, d.URL(), n.Marker)
	}
	if err != nil {
		return n, owner.Entry{}, err
	}
	n.Incomplete = true
	if err = d.addRecord(ctx, n); errors.Is(err, errTaken) {
		if holder, _ := d.networkHolder(ctx, n.Name); holder != nil {
			err = &machine.ArgError{Arg: "name", Err: holder}
		}
	}
	return n, entry, err
}

func (d *Driver) freeSubnet(ctx context.Context, name string, all []network) (netip.Prefix, error) {
	w, err := d.Wiring(ctx)
	if err != nil {
		return netip.Prefix{}, err
	}
	var used []netip.Prefix
	for _, n := range all {
		used = append(used, n.CIDR)
	}
	for _, host := range w.Hosts {
		used = append(used, host.Address)
	}
	return machine.FreeSubnet(name, used)
}

// realise makes the SDN what next says, and next the record in place of stored.
func (d *Driver) realise(ctx context.Context, stored *network, next network) error {
	next.Incomplete, next.Strays = false, nil
	reloads, err := d.reloads(ctx, *stored, next)
	if err != nil {
		return err
	} else if !reloads {
		*stored = next
		return d.saveRecord(ctx, next)
	}
	return d.withTurn(ctx, stored, func(t turn) error {
		before, err := d.readObjects(ctx, next.SDN, runningView, time.Now())
		if err != nil {
			return err
		}
		was := *stored
		want, err := d.keepingOthers(ctx, was, before, next.objects())
		if err != nil {
			return err
		}
		// From here on, a record without a zone would hide one.
		if stored.Incomplete, stored.Strays = true, append(slices.Clone(stored.Strays), next.CIDR); stored.Zone == "" {
			stored.Zone = next.Zone
		}
		if err := d.saveRecord(ctx, *stored); err != nil {
			return err
		}
		if err := t.apply(ctx, want); err != nil {
			return err
		}
		if next.Zone != "" {
			if err := d.awaitUp(ctx, next); err != nil && was.Incomplete {
				return err
			} else if err != nil {
				return errors.Join(err, t.revertTo(ctx, was, before))
			}
		}
		next.Turn = stored.Turn
		*stored = next
		return nil
	})
}

// revertTo puts back a network that worked, after a change with which it does not.
func (t turn) revertTo(ctx context.Context, was network, objects sdnObjects) error {
	ctx, cancel := afterwards(ctx)
	defer cancel()
	if err := t.apply(ctx, objects); err != nil {
		return fmt.Errorf("it could not be put back as it was: %w", err)
	}
	*t.n = was
	return nil
}

// keepingOthers adds to want the subnets that someone has added to n's vnet. It
// refuses a change that would delete them, or a zone with someone's vnet.
func (d *Driver) keepingOthers(ctx context.Context, n network, have, want sdnObjects) (sdnObjects, error) {
	vnets, err := d.sdnList(ctx, vnetsPath, runningView, lately())
	if err != nil {
		return want, err
	}
	var others []string
	for _, vnet := range vnets {
		if vnet["zone"] == n.SDN && vnet["vnet"] != n.SDN {
			others = append(others, "vnet "+vnet["vnet"])
		}
	}
	for cidr, subnet := range have.subnets {
		if cidr != n.CIDR && !slices.Contains(n.Strays, cidr) && want.subnets[cidr] == nil {
			if others = append(others, "subnet "+cidr.String()); want.subnets != nil {
				want.subnets[cidr] = subnet
			}
		}
	}
	if slices.Sort(others); len(others) > 0 && remakesZone(have, want) {
		return want, fmt.Errorf("someone has added %s to its SDN zone %s: remove that under Datacenter > SDN first", wording.Series(others), n.SDN)
	}
	return want, nil
}

// UpdateNetwork implements machine.Networks. It also brings the filters of the
// project's machines into line.
func (d *Driver) UpdateNetwork(ctx context.Context, want machine.Network) (now machine.Network, err error) {
	d.expected.drop(want.Name)
	err = d.alone(ctx, func() error {
		stored, err := d.record(ctx, want.UUID, time.Now())
		if err != nil {
			return err
		}
		was := stored
		next, err := d.design(ctx, new(machine.Plan), was, want)
		if err != nil {
			return err
		}
		all, _, err := d.records(ctx, lately())
		if err := errors.Join(err, d.checkNeighbours(next, all, true)); err != nil {
			return err
		}
		if err := d.realise(ctx, &stored, next); err != nil {
			return err
		}
		now = stored.model()
		return d.reguard(ctx, was, stored)
	})
	return now, err
}

// DeleteNetwork implements machine.Networks.
func (d *Driver) DeleteNetwork(ctx context.Context, id string) error {
	return d.alone(ctx, func() error {
		n, err := d.record(ctx, id, time.Now())
		if err == nil {
			err = d.checkUnused(ctx, n)
		}
		if err != nil && !errors.Is(err, machine.ErrNotFound) {
			return err
		}
		return d.removeNetwork(ctx, id, true)
	})
}

// removeNetwork deletes a network's record and its journal entry, and with objects what it has in the SDN.
func (d *Driver) removeNetwork(ctx context.Context, id string, objects bool) error {
	n, err := d.record(ctx, id, time.Now())
	if err == nil && objects {
		err = d.removeObjects(ctx, n)
	} else if err == nil {
		err = turn{d, &n}.end(ctx)
	}
	if err == nil {
		err = d.dropRecord(ctx, n)
	}
	if err != nil && !errors.Is(err, machine.ErrNotFound) {
		return err
	}
	return d.forget(owner.Network, id, "")
}

func (d *Driver) removeObjects(ctx context.Context, n network) error {
	if n.Zone == "" && n.Turn == nil {
		return nil
	}
	if err := d.require(ctx, sdnNeeds()...); err != nil {
		return err
	}
	// One that never came into force needs no apply, which others' edits could forbid.
	have, err := d.readObjects(ctx, n.SDN, runningView, time.Now())
	if err != nil || have.zone == nil && n.Turn == nil {
		return err
	}
	return d.realise(ctx, &n, network{Marker: n.Marker, Name: n.Name, Mode: n.Mode, CIDR: n.CIDR, SDN: n.SDN, Incomplete: true})
}
