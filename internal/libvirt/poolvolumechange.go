package libvirt

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

// UpdatePoolVolume grows a volume or writes a seed again.
func (d *Driver) UpdatePoolVolume(ctx context.Context, ch VolumeChange) (PoolVolume, []machine.Note, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return PoolVolume{}, nil, err
	}
	defer c.locks.lock("volume " + ch.Want.ref().String())()
	v, err := c.findPoolVolume(ctx, ch.ID)
	if err != nil {
		return v, nil, err
	}
	plan, err := c.diffVolume(ctx, ch, v)
	switch {
	case err != nil:
	case len(plan.Replace) > 0:
		err = machine.Argf(plan.Replace[0], "its %s has turned out to need a new volume, which the plan did not show: apply again", plan.Replace[0])
	case plan.Rewrite:
		v, err = c.refillSeed(ctx, v, ch.Want, &plan.Plan)
	case plan.Grow:
		if err = c.growAnywhere(ctx, volume{handle: v.handle, file: diskFile{path: v.Path}}, machine.Volume{Size: ch.Want.Size}); err == nil {
			v, err = c.checkGrown(v, ch.Want.Size)
		}
	}
	return v, plan.Notes, err
}

func (c *conn) checkGrown(v PoolVolume, to size.Bytes) (PoolVolume, error) {
	grown, err := c.describePoolVolume(v.handle)
	if err != nil {
		return v, err
	} else if grown.Size < to {
		err = fmt.Errorf("it has %s after it was grown to %s", grown.Size, to)
	}
	return grown, err
}

// refillSeed keeps the path, so that no domain needs to change. An ISO that fits is
// written over the old one, where every guest that has it open reads it. Anything else
// gets a new file, as libvirt cannot cut one short, and QEMU does not see one grow.
func (c *conn) refillSeed(ctx context.Context, v PoolVolume, want VolumeSpec, plan *machine.Plan) (PoolVolume, error) {
	from, err := c.openContent(ctx, want)
	if err != nil {
		return v, err
	} else if from.length > int64(maxSeed) {
		return v, errors.Join(from.done(), machine.Argf(VolumeSource, "its new content is no seed, but has %s: replace the volume with -replace", size.Bytes(from.length)))
	}
	data, err := io.ReadAll(io.NewSectionReader(from, 0, from.length))
	if err = errors.Join(err, from.done()); err != nil {
		return v, err
	}
	const isoSignature = 0x8001
	if isISO := bytes.HasPrefix(data[min(len(data), isoSignature):], []byte("CD001")); isISO && len(data) <= int(v.Size) && v.Size <= maxSeed {
		data = append(data, make([]byte, int(v.Size)-len(data))...)
		if err := c.streams.upload(ctx, v.handle, bytes.NewReader(data), 0, int64(len(data))); err != nil {
			return v, fmt.Errorf("cannot write volume %s: %w", v.ref(), err)
		}
		if err := c.eachDrive(ctx, v, func(g *guest) error { c.reloadMedia(g, v, true, plan); return nil }); err != nil {
			return v, err
		}
	} else {
		want.Source, want.Data = "", append([]byte{}, data...)
		if v, err = c.remakeSeed(ctx, v, want, plan); err != nil {
			return v, err
		}
	}
	if v, err = c.describePoolVolume(v.handle); err != nil {
		return v, err
	}
	written, err := c.ReadContent(ctx, v)
	if err == nil && !bytes.HasPrefix(written, data) {
		err = fmt.Errorf("volume %s does not hold what was written to it: check that its pool has room, and apply again", v.ref())
	}
	return v, err
}

func (c *conn) remakeSeed(ctx context.Context, old PoolVolume, want VolumeSpec, plan *machine.Plan) (PoolVolume, error) {
	p, err := c.lookupPool(old.Pool)
	if err == nil {
		err = c.deleteVolume(ctx, old.ref())
	}
	if err != nil {
		return old, err
	}
	v, err := c.makeVolume(ctx, p, want)
	if err != nil {
		return old, err
	}
	return v, c.handBack(ctx, v, plan)
}

// reloadMedia has a running guest see what v now holds. sameFile says that QEMU has the
// right file open already, so that only the guest's cache of a disc can be stale.
func (c *conn) reloadMedia(g *guest, v PoolVolume, sameFile bool, plan *machine.Plan) {
	for _, drive := range c.drivesWith(g.live, v.Path) {
		failure := errors.New("that is not a CD-ROM drive")
		if drive.SelectAttrValue("device", "") == "cdrom" {
			empty := drive.Copy()
			drop(empty, "source", "backingStore")
			change := func(to *etree.Element) error {
				return c.rpc.DomainUpdateDeviceFlags(g.dom, render(to), virt.DomainDeviceModifyLive|virt.DomainDeviceModifyForce)
			}
			if failure = change(empty); failure == nil {
				failure = change(drive)
			}
		}
		if failure != nil && (!sameFile || isAnswer(failure)) {
			plan.Notef("A running guest may still see the old content", "The medium in drive %s of machine %q cannot be changed (%s). "+
				"It has the new %s once it has been off: run `guestform restart %[2]s`.", xmldoc.AttrAt(drive, "target", "dev"), g.dom.Name, strings.TrimSpace(failure.Error()), v.Name)
		}
	}
}

// DeletePoolVolume deletes a volume that nothing needs. mayLose tells the domains that
// the plan provides for: the engine deletes a volume before it changes what refers to it.
// Such a domain is shut down if it could write to the volume, and started again when a
// new one takes its place.
func (d *Driver) DeletePoolVolume(ctx context.Context, id VolumeID, mayLose func(domainID string) bool) error {
	c, err := d.connect(ctx)
	if err != nil {
		return err
	}
	defer c.locks.lock("volume " + volumeRef{Pool: id.Pool, Name: id.Name}.String())()
	v, err := c.findPoolVolume(ctx, id)
	if err != nil {
		return err
	}
	users, err := c.usersOf(ctx, v)
	if err != nil {
		return err
	}
	for _, u := range users {
		if u.Domain == "" || u.Indirect || !mayLose(u.Domain) {
			return u.Refusal()
		}
	}
	c.storage.gone.Store(v.Path, true)
	err = c.eachDrive(ctx, v, func(g *guest) error {
		if !c.writesTo(g, v.Path) {
			return nil
		}
		c.cfg.Progress.Step(g.dom.Name, "shutting down, to let go of "+v.Name)
		forced, err := c.stop(ctx, g, g.grace())
		if c.cfg.Progress.Finish(g.dom.Name, "shut down", err == nil); forced {
			c.notify(g.dom.Name, "it did not shut down in time, and was powered off")
		}
		c.storage.halted.Store(g.id(), true)
		return err
	})
	if err = cmp.Or(err, ctx.Err()); err == nil {
		err = c.deleteVolume(ctx, v.ref())
	}
	if err != nil {
		return err
	}
	c.storage.made.Delete(v.ref())
	return c.cfg.Project.DropClaim(c.URL(), v.ref().claim())
}

// handBack mends the domains that had an earlier volume at v's path.
func (c *conn) handBack(ctx context.Context, v PoolVolume, plan *machine.Plan) error {
	return c.eachDrive(ctx, v, func(g *guest) error {
		c.reloadMedia(g, v, false, plan)
		if err := c.mendChains(g, v); err != nil {
			return err
		}
		for _, source := range g.def.FindElements("./devices/disk/source") {
			if _, awaited := c.storage.gone.Load(c.sourcePath(source)); awaited {
				return nil
			}
		}
		if _, halted := c.storage.halted.LoadAndDelete(g.id()); !halted {
			return nil
		}
		return c.start(g)
	})
}

// mendChains keeps a definition from naming the base of the volume that v replaces.
func (c *conn) mendChains(g *guest, v PoolVolume) error {
	made, err := c.describeVolume(v.handle)
	if err != nil {
		return err
	}
	stale := false
	for _, drive := range c.drivesWith(g.def, v.Path) {
		if named := chainPaths(drive); len(named) > 0 && !slices.Equal(named, c.chainBelow(made)) {
			drop(drive, "backingStore")
			stale = true
		}
	}
	if !stale {
		return nil
	}
	c.spellOutDrives(g.def)
	if _, err := c.rpc.DomainDefineXML(render(g.def)); err != nil {
		return fmt.Errorf("cannot tell machine %q of the new base of %s: %w", g.dom.Name, v.ref(), err)
	}
	return c.reread(g)
}
