package libvirt

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

// Delete implements machine.Machines.
//
// The domain goes last, so that an interrupted delete still has the marker to
// say what is left.
func (d *Driver) Delete(ctx context.Context, id string) error {
	defer d.locks.lock(id)()
	c, g, err := d.load(ctx, id)
	if errors.Is(err, machine.ErrNotFound) {
		return errors.Join(d.release(ctx, id), d.forget(owner.Machine, id))
	} else if err != nil {
		return err
	}
	if err := c.finishRenames(id); err != nil {
		return err
	}
	// This also has libvirt notice the overlays of external snapshots.
	if _, err := c.recentCensus(ctx); err != nil {
		return err
	}
	var disks []volumeRef
	for _, s := range append(slices.Collect(maps.Values(g.marker.Disks)), g.marker.Root) {
		if s.Owned {
			// Disks that cannot be seen would be left behind, and reported as deleted.
			if _, err := c.lookupVolume(ctx, s.Volume); err != nil && !errors.Is(err, machine.ErrNotFound) {
				return err
			}
		}
		disks = append(disks, c.ownedChain(g, s)...)
	}
	if err := c.checkUnshared(ctx, g, disks); err != nil {
		return err
	}
	// Only an attached volume has any use for what a suspended guest holds.
	forced := false
	if g.state == machine.Paused && !g.hasVolumes() {
		_, err = c.stop(ctx, g, 0)
	} else if g.state != machine.Saved || g.hasVolumes() {
		forced, err = c.stop(ctx, g, g.grace())
	}
	if err != nil {
		return err
	} else if forced {
		c.notify(g.dom.Name, fmt.Sprintf("it did not shut down within %s, so its power was cut", g.grace()))
	}

	c.cfg.Progress.Step(g.dom.Name, "deleting")
	if err := c.claim(g); err != nil {
		return err
	}
	g.marker.Deleting = true
	if err := c.saveMarker(g); err != nil {
		return err
	}
	// Trash that is attached has been put back to use.
	trash := slices.DeleteFunc(g.marker.Trash, func(ref volumeRef) bool { return c.hasOpen(g, ref) })
	extras := slices.Concat(trash, c.consoleVolumes(g.marker.Console))
	if g.marker.Seed.Owned {
		extras = append(extras, g.marker.Seed.Volume)
	}
	for _, ref := range extras {
		// A clone keeps the seed of its original, and would not start without it.
		other, err := c.othersUsing(ctx, g, ref, slices.Concat(disks, extras))
		if err != nil {
			return err
		} else if other == nil {
			disks = append(disks, ref)
		}
	}
	for _, ref := range disks {
		if err := c.deleteVolume(ctx, ref); err != nil {
			return err
		}
	}
	if err := d.release(ctx, id); err != nil {
		return err
	}
	if err := c.undefine(g); err != nil || g.marker.Token == "" {
		return err
	}
	return c.cfg.Project.Forget(g.marker.Token)
}

func (c *conn) undefine(g *guest) error {
	c.recallNVRAM(g)
	flags := virt.DomainUndefineManagedSave | virt.DomainUndefineSnapshotsMetadata | virt.DomainUndefineCheckpointsMetadata | virt.DomainUndefineNvram
	if c.containers {
		flags = 0
	}
	if err := c.rpc.DomainUndefineFlags(g.dom, flags); err != nil && !isCode(err, virt.ErrNoDomain) {
		return fmt.Errorf("cannot remove the machine's definition: %w", err)
	}
	return nil
}

// hasVolumes reports whether g has disks that outlive it.
func (g *guest) hasVolumes() bool {
	owned := 0
	for _, s := range append(slices.Collect(maps.Values(g.marker.Disks)), g.marker.Root) {
		if s.Owned && g.attached(s) {
			owned++
		}
	}
	return len(g.def.FindElements("./devices/disk[@device='disk']")) > owned
}

// forget drops the journal's entries for something that is gone.
func (d *Driver) forget(what, id string) error {
	entries, err := d.cfg.Project.About(id)
	for _, e := range entries {
		if e.What == what && e.ID == id && e.URL == d.URL() {
			err = errors.Join(err, d.cfg.Project.Forget(e.Token))
		}
	}
	return err
}
