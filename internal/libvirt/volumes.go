package libvirt

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/beevik/etree"
	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

// PlanVolume implements machine.Volumes.
func (d *Driver) PlanVolume(ctx context.Context, want machine.Volume) (machine.Plan, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return machine.Plan{}, err
	}
	p, holder, err := c.checkNewVolume(ctx, want)
	return machine.Plan{Holder: holder, Footprint: machine.Footprint{Sites: []machine.Site{{Storage: p.name}}}}, err
}

func (c *conn) checkNewVolume(ctx context.Context, want machine.Volume) (pool, *machine.NameTakenError, error) {
	if err := c.checkNodes("node", want.Node); err != nil {
		return pool{}, nil, err
	}
	p, err := c.choosePool(want.Storage)
	if err != nil || want.Name == "" {
		return p, nil, err
	}
	if err := checkName(want.Name); err != nil {
		return p, nil, err
	}
	if _, isBase := cutBase(want.Name); isBase {
		return p, nil, machine.Argf("name", "names that start with %q are kept for base images: choose another", basePrefix)
	}
	if !p.active {
		return p, nil, nil
	}
	ref := p.ref(want.Name)
	if _, err := c.lookupVolume(ctx, ref); errors.Is(err, machine.ErrNotFound) {
		return p, nil, nil
	} else if err != nil {
		return p, nil, err
	}
	return p, &machine.NameTakenError{What: "volume", Name: want.Name, URL: c.URL(), ID: ref.String()}, nil
}

// CreateVolume implements machine.Volumes.
func (d *Driver) CreateVolume(ctx context.Context, want machine.Volume) (machine.Volume, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return machine.Volume{}, err
	}
	if _, err := c.usePool(want.Storage); err != nil {
		return machine.Volume{}, err
	}
	p, holder, err := c.checkNewVolume(ctx, want)
	if err != nil {
		return machine.Volume{}, err
	} else if holder != nil {
		return machine.Volume{}, &machine.ArgError{Arg: "name", Err: holder}
	}
	// A volume has no place for a marker: the journal is its only record.
	id := p.ref(want.Name).String()
	entry, err := c.cfg.Project.Note(owner.Volume, want.Name, c.URL(), id)
	if err != nil {
		return machine.Volume{}, err
	}
	if err := c.createDisk(p, want.Name, want.Size, nil); err != nil {
		if isAnswer(err) {
			_ = c.cfg.Project.Forget(entry.Token)
		}
		return machine.Volume{}, err
	}
	made, err := d.GetVolume(ctx, id)
	made.ID = id
	return made, errors.Join(err, c.cfg.Project.Finish(entry))
}

func (d *Driver) volume(ctx context.Context, id string) (*conn, volume, error) {
	ref, err := parseVolumeID(id)
	if err != nil {
		return nil, volume{}, err
	}
	c, err := d.connect(ctx)
	if err != nil {
		return nil, volume{}, err
	}
	v, err := c.openVolume(ctx, ref)
	return c, v, err
}

// GetVolume implements machine.Volumes.
func (d *Driver) GetVolume(ctx context.Context, id string) (machine.Volume, error) {
	c, v, err := d.volume(ctx, id)
	if err != nil {
		return machine.Volume{}, err
	}
	p, err := c.lookupPool(v.handle.Pool)
	return machine.Volume{
		ID: id, Name: v.handle.Name, Storage: p.name, StorageID: uuid.UUID(p.handle.UUID).String(),
		Format: v.file.format, Size: v.capacity.RoundUp(), Path: v.file.path,
	}, err
}

// GrowVolume implements machine.Volumes.
func (d *Driver) GrowVolume(ctx context.Context, want machine.Volume) (machine.Volume, error) {
	c, v, err := d.volume(ctx, want.ID)
	if err != nil {
		return machine.Volume{}, err
	}
	if have := v.capacity.RoundUp(); want.Size < have {
		return machine.Volume{}, machine.CheckGrowth("size", "the volume", have, want.Size)
	} else if want.Size > have {
		if err := c.growAnywhere(ctx, v, want); err != nil {
			return machine.Volume{}, err
		}
	}
	grown, err := d.GetVolume(ctx, want.ID)
	if err == nil && grown.Size < want.Size {
		err = fmt.Errorf("it has %s after it was grown to %s", grown.Size, want.Size)
	}
	return grown, err
}

// growAnywhere grows v through the machine that has it open, if one does.
func (c *conn) growAnywhere(ctx context.Context, v volume, want machine.Volume) error {
	users, err := c.takeCensus(ctx, false)
	if err != nil {
		return err
	}
	for _, u := range users[v.file.path] {
		if u.domain == nil {
			return fmt.Errorf("it is the backing file of %s, and must not change: grow that instead", u)
		}
	}
	for _, u := range users[v.file.path] {
		if grown, err := c.growInside(ctx, idOf(*u.domain), v, want); grown || err != nil {
			return err
		}
	}
	return c.growVolume(ctx, v.ref(), want.Size)
}

func (c *conn) growInside(ctx context.Context, id string, v volume, want machine.Volume) (bool, error) {
	defer c.locks.lock(id)()
	_, g, err := c.load(ctx, id)
	if err != nil {
		return false, err
	}
	if g.state == machine.Saved {
		return false, fmt.Errorf("machine %q was suspended with it attached: start that machine first", g.dom.Name)
	} else if g.live == nil {
		return false, nil
	}
	drives := g.live.FindElements("./devices/disk")
	i := slices.IndexFunc(drives, func(drive *etree.Element) bool { return c.sourcePath(drive.SelectElement("source")) == v.file.path })
	if i < 0 {
		return false, nil
	}
	return true, c.growDisk(ctx, g, slot{Target: xmldoc.AttrAt(drives[i], "target", "dev")}, want.Size)
}

// DeleteVolume implements machine.Volumes.
func (d *Driver) DeleteVolume(ctx context.Context, id string) error {
	c, v, err := d.volume(ctx, id)
	if errors.Is(err, machine.ErrNotFound) {
		return d.forget(owner.Volume, id)
	} else if err != nil {
		return err
	}
	users, err := c.takeCensus(ctx, true)
	if err != nil {
		return err
	}
	for _, u := range users[v.file.path] {
		if err := c.release(ctx, u, v); err != nil {
			return err
		}
	}
	if err := c.deleteVolume(ctx, v.ref()); err != nil {
		return err
	}
	return d.forget(owner.Volume, id)
}

// release takes v from one of this project's machines. When one apply drops a
// volume and its attachment, the engine deletes the volume first.
func (c *conn) release(ctx context.Context, u user, v volume) error {
	refusal := fmt.Errorf("%s still uses it: detach it there first", u)
	if u.domain == nil {
		return refusal
	}
	id := idOf(*u.domain)
	defer c.locks.lock(id)()
	_, g, err := c.load(ctx, id)
	if errors.Is(err, machine.ErrNotFound) {
		return nil
	} else if err != nil || !c.hasOpen(g, v.ref()) {
		return err
	}
	want, err := c.spec(g)
	if err != nil {
		return err
	}
	attached := len(want.Disks)
	maps.DeleteFunc(want.Disks, func(_ string, disk machine.Disk) bool { return disk.Volume == v.ref().String() })
	if len(want.Disks) == attached || !c.cfg.Project.Owns(g.marker.Marker) {
		return refusal
	}
	if want.CloudInit, err = c.Inputs(ctx, id); err != nil {
		return err
	}
	want.Image = ""
	done, err := c.updateLocked(ctx, id, want)
	for _, note := range done.Notes {
		c.notify(want.Name, note.Summary+". "+note.Detail)
	}
	c.cfg.Progress.Finish(want.Name, "detached "+v.ref().String(), err == nil)
	if err != nil {
		return fmt.Errorf("cannot detach it from %s: %w", u, err)
	}
	return nil
}

// lockVolumes keeps other machines of this apply from claiming the same volumes.
func (d *Driver) lockVolumes(disks map[string]machine.Disk) (unlock func()) {
	var ids []string
	for _, disk := range disks {
		if disk.Volume != "" {
			ids = append(ids, disk.Volume)
		}
	}
	slices.Sort(ids)
	var unlocks []func()
	for _, id := range slices.Compact(ids) {
		unlocks = append(unlocks, d.locks.lock("volume "+id))
	}
	return func() {
		if len(unlocks) > 0 {
			d.forgetCensus()
		}
		for _, unlock := range unlocks {
			unlock()
		}
	}
}
