package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/size"
)

// revise changes an observed guest to match want. g's handle keeps leading to it.
func (d *Driver) revise(ctx context.Context, g *guest, want Desired, why occasion) (machine.Plan, error) {
	r, err := d.prepareRevision(ctx, g, want, why)
	if err != nil {
		return machine.Plan{}, err
	} else if len(r.Replace) > 0 {
		return machine.Plan{}, machine.Argf(r.Replace[0], "%s cannot change in place, and needs a new guest: plan again", strings.Join(r.Replace, " and "))
	}
	if !why.isNew() {
		d.cfg.Progress.Step(r.subject, "changing")
	}
	err = r.perform(ctx, func(ctx context.Context) error {
		return inTurn(ctx, r.wake, r.widenHandle, r.unprotect, r.leaveHA, r.quiesce, r.emptySlots, r.relocate, r.growKept,
			r.addCloudInit, r.configure, r.growNew, r.commit, r.convert, r.changePool, r.boot, r.joinHA)
	})
	return r.Plan, err
}

// wake resumes a guest whose memory must not meet other hardware, or that is to shut down.
func (r *revision) wake(ctx context.Context) error {
	if r.g.state == machine.Saved && r.runs || r.g.state == machine.Paused && (r.runs || r.powerOff) {
		return r.start(ctx, r.g)
	}
	return nil
}

// widenHandle adds to the handle the traits that the guest is about to have, if it keeps
// none. A name stands in for a MAC that Proxmox has yet to make up.
func (r *revision) widenHandle(context.Context) error {
	g, keys := r.g, map[string]string{}
	for _, key := range r.keys {
		keys[key], _ = r.value(g, key)
	}
	traits := g.bestTraits()
	if next := g.with(keys); !next.bearsAny(traits) {
		traits += next.bestTraits()
	}
	g.setTraits(traits, g.token())
	return r.journalTraits(g, traits)
}

// unprotect clears a flag that is to go, and for the time being that of a new guest.
func (r *revision) unprotect(ctx context.Context) error {
	if r.g.marker.Incomplete {
		r.protect = r.g.config["protection"]
		return r.unprotectNew(ctx, r.g)
	} else if !r.g.config.Bool("protection") || r.protected(r.g) {
		return nil
	}
	return r.write(ctx, r.g, func(e *edit) { e.putOrDrop("protection", r.want.Set["protection"]) })
}

func (r *revision) emptySlots(ctx context.Context) error {
	g := r.g
	if len(r.leaving) == 0 {
		return nil
	}
	slots := sortedNames(r.leaving)
	r.cfg.Progress.Step(r.subject, "removing "+strings.Join(slots, ", "))
	if err := r.unplug(ctx, slots, func(e *edit) { g.dropVolumes(e, r.leaving) }); err != nil {
		return machine.Argf(slots[0], "cannot remove %s: %w", strings.Join(slots, ", "), err)
	}
	for _, volume := range r.trash {
		if err := r.deleteUnused(ctx, volume); err != nil {
			return err
		}
	}
	return nil
}

func (r *revision) relocate(ctx context.Context) error {
	var moves []diskMove
	for _, key := range r.moves {
		m := diskMove{key: key, to: r.stores[key], arg: key}
		if m.to.holdsFiles() || r.g.drive(key).storage() == m.to.name {
			m.format = r.wantedFormat(r.g, key)
		}
		m.done = func(v drive) bool { return v.storage() == m.to.name && cmp.Or(m.format, v.format()) == v.format() }
		moves = append(moves, m)
	}
	return r.travel(ctx, moves)
}

// growKept comes before any option is left pending, with the size as it then is.
func (r *revision) growKept(ctx context.Context) error {
	for _, key := range r.grows {
		if err := r.grow(ctx, r.g, key, r.want.Disks[key].Size); err != nil {
			return &machine.ArgError{Arg: key, Err: err}
		}
	}
	return nil
}

// growNew checks that each slot was filled, and gives an imported disk its size.
func (r *revision) growNew(ctx context.Context) error {
	for _, key := range sortedNames(r.want.Disks) {
		disk, have := r.want.Disks[key], r.g.drive(key)
		if have.volume == "" {
			return machine.Argf(key, "Proxmox took the change, and yet %s is empty: apply again", key)
		} else if disk.Size == 0 || !have.isDisk() || isStateDisk(key) {
			continue
		}
		if imported := disk.ImportFrom != "" || disk.Import != nil; imported && !r.why.cloned && have.size() > disk.Size+4*size.MiB {
			return tooSmall(key, "its image", have.size(), disk.Size)
		} else if err := r.grow(ctx, r.g, key, disk.Size); err != nil {
			return &machine.ArgError{Arg: key, Err: err}
		}
	}
	return nil
}

// slotKey adds to e what is left to do for a slot.
func (r *revision) slotKey(e *edit, key string) {
	g, disk := r.g, r.want.Disks[key]
	have := g.drive(key)
	if have.volume == "" {
		e.put(key, disk.request(g.kind, key, r.stores[key]))
		return
	}
	next, changed := have.overlay(g.kind, key, disk.Options, r.why.cloned)
	if disk.Volume != "" && disk.Volume != have.volume && !have.holdsData() {
		next.volume = disk.Volume
		delete(next.options, "size")
		e.put(key, next.String())
	} else if len(changed) > 0 && !disk.CloudInit {
		e.put(key, next.String())
	}
}

// plainKeys adds to e what is left to do for the chosen keys outside the slots.
func (r *revision) plainKeys(e *edit, chosen func(key string) bool) {
	for _, key := range r.keys {
		if value, differs := r.value(r.g, key); differs && chosen(key) {
			e.putOrDrop(key, value)
		}
	}
}

// send writes an edit, and leaves pending what the plan said would be.
func (r *revision) send(ctx context.Context, compose func(*edit)) error {
	return r.writeLeaving(ctx, r.g, r.waiting, compose)
}

// addCloudInit makes the drive in a request of its own, so that a timeout can be put down to it.
// Proxmox fills it at once, so its data goes with it: the old may name a snippet that is gone.
func (r *revision) addCloudInit(ctx context.Context) error {
	for _, key := range r.fresh {
		if r.want.Disks[key].CloudInit {
			err := r.onStorage(ctx, r.stores[key], allocating, func() error {
				return r.send(ctx, func(e *edit) {
					r.slotKey(e, key)
					r.plainKeys(e, isCloudInitKey)
				})
			})
			if err != nil {
				return machine.Argf(key, "cannot make its cloud-init drive: %w", blameCloudInit(err, r.stores[key].name))
			}
		}
	}
	return nil
}

// blameCloudInit adds the likely cause to a timeout of a request that writes the
// cloud-init drive, if there is one on the storage named.
func blameCloudInit(err error, store string) error {
	if store == "" || !api.Says(err, "status 596") {
		return err
	}
	return fmt.Errorf("%w. That request writes the cloud-init drive, on storage %q, which may be slow or unable to hold it: "+
		"check that storage, or put the drive on a local one", err, store)
}

func (r *revision) blame(err error) error {
	return blameCloudInit(err, r.g.drive(r.g.cloudInitDrive()).storage())
}

// configure sends the slots and the other keys together, as the boot order names both.
func (r *revision) configure(ctx context.Context) error {
	g, queue, load := r.g, storage{}, allocating
	for _, key := range r.fresh {
		disk := r.want.Disks[key]
		if disk.Import != nil {
			r.cfg.Progress.Step(r.subject, "importing "+key)
			var err error
			if disk.Volume, err = disk.Import(ctx, g.node, g.vmid); err != nil {
				return machine.Argf(key, "cannot import the image for %s: %w", key, err)
			} else if err := r.reread(ctx, g); err != nil {
				return err
			}
			r.want.Disks[key] = disk
		} else if !disk.CloudInit && load == allocating {
			queue, load = r.stores[key], disk.ImportFrom != ""
		}
	}
	last := r.endsWithKeys()
	compose := func(e *edit) {
		for _, key := range r.slots {
			r.slotKey(e, key)
		}
		r.plainKeys(e, func(key string) bool { return key != "description" && key != "protection" })
		if last {
			r.closingKeys(e)
		}
	}
	err := r.onStorage(ctx, queue, load, func() error {
		nics := slices.DeleteFunc(slices.Clone(r.Unplug), func(key string) bool { return !netKey.MatchString(key) })
		if len(nics) > 0 {
			return r.unplug(ctx, nics, compose)
		}
		return r.send(ctx, compose)
	})
	if err != nil && last {
		// Its marker may have gone with the part of the write that was made.
		g.marker.Incomplete = true
	}
	if err == nil && r.reseed && !g.isOff() {
		// A start would write the drive again, and a reboot from inside does not.
		err = r.api.Repeat(ctx, func() error { return r.api.Do(ctx, http.MethodPut, g.path("cloudinit"), nil) })
	}
	if r.reseed {
		err = r.blame(err)
	}
	if invalid, ok := errors.AsType[*api.Error](err); ok && len(invalid.Fields) > 0 {
		return machine.Argf(slices.Min(slices.Collect(maps.Keys(invalid.Fields))), "cannot change its configuration: %w", err)
	} else if err != nil {
		return fmt.Errorf("cannot change its configuration: %w", err)
	}
	return nil
}

// commit writes the description, in place of a new guest's marker, and the protection flag.
func (r *revision) commit(ctx context.Context) error {
	g := r.g
	// From here on only its traits tell the guest.
	if g.setTraits(g.bestTraits(), g.token()); g.token() != "" {
		if err := r.journalTraits(g, g.bestTraits()); err != nil {
			return err
		}
	}
	if err := r.write(ctx, g, r.closingKeys); err != nil {
		return fmt.Errorf("cannot change its configuration: %w", err)
	}
	r.recent.noteName(g)
	return nil
}

func (r *revision) closingKeys(e *edit) {
	g := r.g
	if r.protect != "" {
		e.put("protection", r.protect)
	}
	if g.marker.Incomplete {
		e.putOrDrop("description", g.notes)
	}
	for _, key := range []string{"description", "protection"} {
		_, set := r.want.Set[key]
		if value, differs := r.value(g, key); (set || slices.Contains(r.want.Drop, key)) && (differs || g.marker.Incomplete) {
			e.putOrDrop(key, value)
		}
	}
}

// endsWithKeys reports whether a new VM is whole once it has its keys, so that commit's can
// go in the same write. It gets no disk from that, and nothing that would bar its removal.
func (r *revision) endsWithKeys() bool {
	return r.why.isNew() && r.g.isVM() && r.protect == "" && plain(cmp.Or(r.want.Set["protection"], "0")) != "1" &&
		!slices.ContainsFunc(r.fresh, func(key string) bool { return !r.want.Disks[key].CloudInit })
}

func (r *revision) convert(ctx context.Context) error {
	if !r.want.Template || r.g.isTemplate() {
		return nil
	}
	r.cfg.Progress.Step(r.subject, "converting to a template")
	if err := r.makeTemplate(ctx, r.g); err != nil {
		return machine.Argf("template", "cannot convert it to a template: %w", err)
	}
	return nil
}

func (r *revision) changePool(ctx context.Context) error {
	if r.want.Pool == nil {
		return nil
	}
	return r.setPool(ctx, r.g, *r.want.Pool)
}

func (r *revision) boot(ctx context.Context) error { return r.blame(r.powerOn(ctx)) }

func (r *revision) leaveHA(ctx context.Context) error {
	return r.setHA(ctx, r.g, r.g.ha && (r.want.HA == nil || r.want.HA.State != ""))
}

func (r *revision) joinHA(ctx context.Context) error {
	if r.want.HA == nil || r.want.HA.State == "" {
		return nil
	}
	return r.setHAEntry(ctx, r.g, *r.want.HA)
}
