package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// Update implements machine.Machines.
//
// Every step looks at the guest before it acts, and the marker records what the
// user asked for only once it is so. An interrupted change is finished by
// making it again.
func (d *Driver) Update(ctx context.Context, id string, spec machine.Spec) (done machine.Plan, err error) {
	err = d.locks.hold(ctx, "guest "+id, func() error {
		d.recent.changing(id)
		g, _, err := d.observe(ctx, id, true)
		if err != nil {
			return err
		}
		done, err = d.converge(ctx, g, spec, "")
		return err
	})
	return done, err
}

// converge changes an observed guest to match spec. node is where a new one goes.
func (d *Driver) converge(ctx context.Context, g *guest, spec machine.Spec, node string) (machine.Plan, error) {
	u, err := d.prepare(ctx, g, spec, intent{apply: true, node: node})
	switch {
	case err != nil:
		return machine.Plan{}, err
	case len(u.Replace) > 0:
		return machine.Plan{}, fmt.Errorf("%s changed after the plan was made, and now needs a new machine: plan again", strings.Join(u.Replace, " and "))
	case u.Holder != nil:
		return machine.Plan{}, &machine.ArgError{Arg: "name", Err: u.Holder}
	}
	err = u.perform(ctx, func(ctx context.Context) error { return u.run(ctx, node != "") })
	return u.Plan, err
}

func (u *update) run(ctx context.Context, fresh bool) error {
	if !fresh {
		u.cfg.Progress.Step(u.want.Name, "changing")
		if err := u.settle(ctx); err != nil {
			return err
		}
	}
	leave, err := u.reserveVolumes(ctx)
	if err != nil {
		return err
	}
	defer leave()
	err = inTurn(ctx, u.unprotect, u.leaveHA, u.quiesce, u.removeDisks, u.relocate, u.configure, u.guard, u.growDisks, u.emptyTrash)
	if err = errors.Join(err, u.tidying.Wait()); err != nil {
		return err
	}
	return inTurn(ctx, u.commit, u.changePool, u.powerOn, u.joinHA)
}

// settle readies an existing guest for the change: it is woken, marked as this
// project's, and rid of pending changes that would undo the wanted ones.
func (u *update) settle(ctx context.Context) error {
	g := u.g
	if u.want.Resume {
		if err := u.sweepSeed(ctx, g); err != nil {
			return err
		}
	}
	if u.reseed {
		// Nothing is stopped for a seed that cannot be written.
		if _, _, err := u.buildSeed(); err != nil {
			return err
		}
	}
	if !u.asleep && (g.state == machine.Saved || g.state == machine.Paused && !u.powerOff) {
		// Its memory must not meet other hardware than it knew.
		if err := u.start(ctx, g); err != nil {
			return err
		}
	}
	if _, err := u.revert(ctx, g, u.manages); err != nil || u.cfg.Project.Owns(u.before.Marker) {
		return err
	}
	mark, err := u.cfg.Project.NewMarker(g.id())
	if err != nil {
		return err
	}
	mark.Token = cmp.Or(u.before.Token, mark.Token)
	u.before.Marker, u.before.Handle, u.next.Marker = mark, g.handle, mark
	return u.saveMarker(ctx, g, func(m *marker) { *m = u.before })
}

// manages reports whether the machine's arguments decide a key.
func (u *update) manages(key string) bool {
	_, raw := u.want.Proxmox[key]
	return raw || slices.Contains([]string{"cores", "sockets", "memory", "bios", u.g.nameKey(), u.before.Root, u.before.Seed.Key}, key) ||
		slices.ContainsFunc(slices.Concat(u.before.Links, u.target.links), func(l link) bool { return l.Key == key }) ||
		slices.ContainsFunc(slices.Collect(maps.Values(u.before.Disks)), func(s slot) bool { return s.Key == key })
}

func (u *update) unprotect(ctx context.Context) error { return u.unprotectNew(ctx, u.g) }

// removeDisks detaches the departing disks, and lists the machine's own as trash.
func (u *update) removeDisks(ctx context.Context) error {
	if len(u.disks.Remove) == 0 {
		return nil
	}
	g, leaving := u.g, map[string]string{}
	var trash []string
	for _, name := range u.disks.Remove {
		s := u.before.Disks[name]
		if leaving[s.Key] = g.drive(s.Key).volume; s.Attached == "" {
			trash = append(trash, leaving[s.Key])
		}
	}
	u.cfg.Progress.Step(u.want.Name, "removing disk "+strings.Join(u.disks.Remove, ", "))
	err := u.unplug(ctx, []string{"disks"}, func(e *edit) {
		g.dropVolumes(e, leaving)
		g.mark(e, func(m *marker) { m.addTrash(trash...) })
	})
	if err != nil {
		return &machine.ArgError{Arg: "disks", Err: fmt.Errorf("cannot remove disk %s: %w", strings.Join(u.disks.Remove, ", "), err)}
	}
	return u.emptyTrash(ctx)
}

func (m *marker) addTrash(volumes ...string) {
	for _, volume := range volumes {
		if volume != "" && !slices.Contains(m.Trash, volume) {
			m.Trash = append(m.Trash, volume)
		}
	}
}

// emptyTrash deletes the detached volumes that the marker lists, and no others.
func (u *update) emptyTrash(ctx context.Context) error {
	g := u.g
	for _, volume := range g.marker.Trash {
		if err := u.deleteUnused(ctx, volume); err != nil {
			return err
		}
	}
	if len(g.marker.Trash) == 0 {
		return nil
	}
	// Proxmox gives a deleted volume's name to the next new one.
	return u.saveMarker(ctx, g, func(m *marker) { m.Trash = nil })
}

// configure sends the hardware, and the seed with it.
func (u *update) configure(ctx context.Context) error {
	g := u.g
	var trash []string
	if u.reseed {
		remove, failure := u.uploadSeed(ctx)
		defer u.tidying.Go(remove)
		if failure != nil {
			return failure
		}
		u.oldSeed = g.drive(u.seedKey).volume
		trash = append(trash, u.oldSeed)
	}
	if u.firmware {
		trash = append(trash, g.drive(efiKey).volume)
	}
	compose := func(e *edit) {
		if u.keys(e, g); len(e.keys()) == 0 {
			return
		}
		// What the write adds must be findable, however far it gets.
		g.mark(e, func(m *marker) {
			m.Handle, m.Disks = g.handle, u.slots
			if m.addTrash(trash...); u.reseed {
				m.Seed.Key, m.Seed.Network = u.seedKey, ""
			}
			for _, l := range u.target.links {
				if !slices.ContainsFunc(m.Links, func(old link) bool { return old.Key == l.Key }) {
					m.Links = append(m.Links, l)
				}
			}
		})
	}
	err := u.onStorage(ctx, u.store, allocating, func() error { return u.write(ctx, g, compose) })
	if invalid := new(api.Error); errors.As(err, &invalid) && slices.ContainsFunc(u.raw, func(key string) bool { return invalid.Fields[key] != "" }) {
		return machine.Argf("proxmox", "Proxmox does not take these keys: %w", err)
	} else if err != nil {
		return fmt.Errorf("cannot change its configuration: %w", err)
	}
	return nil
}

func (u *update) growDisks(ctx context.Context) error {
	if u.want.Disk != 0 && u.g.marker.Root != "" {
		if err := u.grow(ctx, u.g, u.g.marker.Root, u.want.Disk); err != nil {
			return &machine.ArgError{Arg: "disk", Err: err}
		}
	}
	for _, name := range sortedNames(u.slots) {
		if u.g.drive(u.slots[name].Key).volume == "" {
			return machine.Argf("disks", "Proxmox took the change, and yet disk %q is not attached: apply again", name)
		}
		if err := u.grow(ctx, u.g, u.slots[name].Key, u.want.Disks[name].Size); err != nil {
			return &machine.ArgError{Arg: "disks", Err: err}
		}
	}
	return nil
}

// commit records the finished change in the marker.
func (u *update) commit(ctx context.Context) error {
	g, m := u.g, u.next.clone()
	if u.reseed && (!g.hasSeed() || g.drive(u.seedKey).volume == u.oldSeed) {
		return errors.New("the node took its cloud-init seed, and yet has not attached it: apply again")
	}
	for name, s := range m.Disks {
		s.Volume = g.drive(s.Key).volume
		m.Disks[name] = s
	}
	for key, raw := range m.Raw {
		if stored := g.config[key]; stored != raw.Value {
			m.Raw[key] = rawKey{Value: raw.Value, Stored: stored}
		}
	}
	if err := u.write(ctx, g, func(e *edit) { e.put("description", describe(u.notes(), m)) }); err != nil {
		return fmt.Errorf("cannot update its marker: %w", err)
	}
	if u.recent.noteName(g); u.rename && !u.before.Incomplete {
		u.cfg.Progress.Finish(u.oldName, "renamed to "+u.want.Name, true)
	}
	return nil
}
