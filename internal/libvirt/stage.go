package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
)

// staged is the machine as it will be, while its volumes are being made.
type staged struct {
	marker marker
	// drives holds the new file of each drive that gets one, by target.
	drives map[string]diskFile
	log    string
}

// claim marks the machine as this project's, which an imported one is not yet.
func (c *conn) claim(g *guest) error {
	g.marker.Declared, g.marker.Restarts = false, 0
	if c.cfg.Project.Owns(g.marker.Marker) {
		return nil
	}
	mark, err := c.cfg.Project.NewMarker(g.id())
	mark.Token = cmp.Or(g.marker.Token, mark.Token)
	g.marker.Marker = mark
	return err
}

// reserve lists a volume as trash before it is made.
func (u *update) reserve(ref volumeRef) error {
	u.g.marker.Trash = append(u.g.marker.Trash, ref)
	return u.saveMarker(u.g)
}

// stage makes the new disks and seed, while the machine runs on as it was.
func (u *update) stage(ctx context.Context) (*staged, error) {
	if err := u.claim(u.g); err != nil {
		return nil, err
	}
	if u.pool.name != "" {
		var err error
		if u.pool, err = u.ensurePool(u.pool); err != nil {
			return nil, err
		}
	}
	next := &staged{marker: u.g.marker.clone(), drives: map[string]diskFile{}}
	m := &next.marker
	m.Links, m.DNS, m.Linked, m.Fragment, m.Settings = u.wantLinks, u.want.DNS, u.want.Linked, u.want.LibvirtXML, u.want.Settings
	m.Cluster, m.Deleting = cluster{u.want.Nodes, u.want.Spread, u.want.Proxmox}, false
	m.Firewall = u.want.Firewall
	m.FreshNVRAM = m.FreshNVRAM || u.firmware && u.want.Firmware != machine.BIOS
	if m.Adopted {
		m.User = u.want.CloudInit.User
	} else if u.want.Image != "" {
		m.SetImage(u.want.Image)
	}
	if u.Readdress {
		m.Reported = nil
	}
	m.Trash = append(m.Trash, u.doomed()...)
	if err := u.stageDisks(ctx, next); err != nil {
		return nil, err
	}
	if u.rewriteSeed || u.move && !m.Adopted {
		return next, u.stageSeed(ctx, next)
	}
	return next, nil
}

func (u *update) stageDisks(ctx context.Context, next *staged) error {
	m := &next.marker
	for name, s := range m.Disks {
		wanted, stays := u.want.Disks[name]
		if slices.Contains(u.remove, name) {
			delete(m.Disks, name)
		} else if u.g.attached(s) {
			continue
		} else if _, err := u.lookupVolume(ctx, s.Volume); !stays || s.Owned != (wanted.Volume == "") || errors.Is(err, machine.ErrNotFound) {
			// Someone else detached it, so its data is not ours to delete.
			if delete(m.Disks, name); s.Owned && err == nil {
				u.Notef(fmt.Sprintf("Volume %s was left in place", s.Volume), "It was disk %q of machine %q until it was detached outside guestform.", name, u.want.Name)
			}
		}
	}
	known := sortedNames(m.Disks)
	files, err := u.assignSlots(ctx, u.g, m, u.pool, u.want, u.add)
	if err != nil {
		return err
	}
	for _, name := range u.add {
		s := m.Disks[name]
		next.drives[s.Target] = files[name]
		if !s.Owned || slices.Contains(known, name) {
			continue
		}
		if err := u.reserve(s.Volume); err != nil {
			return err
		}
		if u.containers {
			err = u.createTree(ctx, u.g, u.pool, s.Volume.Name)
		} else {
			err = u.createDisk(u.pool, s.Volume.Name, s.Size, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (u *update) stageSeed(ctx context.Context, next *staged) error {
	m := &next.marker
	record := seedRecord{Delivered: u.inputs}
	if u.record != nil {
		record = *u.record
	}
	record.Hostname, record.Declared = u.want.Name, u.inputs
	if u.deliver || u.record == nil && !m.Started {
		if err := u.newInstance(m, &record, u.inputs); err != nil {
			return err
		}
	}
	iso, err := u.buildSeed(*m, record)
	if err != nil {
		return err
	}
	m.Trash = append(m.Trash, m.Seed.Volume)
	m.Seed.Volume = u.pool.ref(u.newSeedName(u.want.Name))
	next.drives[m.Seed.Target] = diskFile{path: u.pool.path(m.Seed.Volume.Name), format: formatRaw}
	if err := u.reserve(m.Seed.Volume); err != nil {
		return err
	}
	return u.createSeed(ctx, u.g, u.pool, m.Seed.Volume.Name, iso)
}

// copyDisks copies the disks of a stopped machine that move or leave their base.
func (u *update) copyDisks(ctx context.Context, next *staged) error {
	m := &next.marker
	for name, s := range u.copied(*m) {
		u.cfg.Progress.Step(u.g.dom.Name, fmt.Sprintf("copying disk %s to pool %s", name, u.pool.name))
		from, err := u.openVolume(ctx, s.Volume)
		if err != nil {
			return err
		}
		if format := xmldoc.AttrAt(findDrive(u.g.def, s.Target), "driver", "type"); format != from.file.format && !u.containers {
			return fmt.Errorf("disk %q is attached as %s, but its pool takes it for %s, so a copy could be wrong", name, format, from.file.format)
		}
		m.Trash = append(m.Trash, s.Volume)
		s.Volume = u.pool.ref(u.newDiskName(u.want.Name, name))
		if err := u.reserve(s.Volume); err != nil {
			return err
		}
		if u.containers {
			err = u.copyTree(ctx, u.g, u.pool, s.Volume.Name, from.file.path)
		} else {
			err = u.heavy(ctx, u.pool, u.g.dom.Name, func() error { return u.copyDisk(ctx, u.pool, s.Volume.Name, from) })
		}
		if err != nil {
			return err
		}
		next.drives[s.Target] = diskFile{path: u.pool.path(s.Volume.Name), format: formatQCOW2}
		if s.Target == m.Root.Target {
			m.Root = s
		} else {
			m.Disks[name] = s
		}
	}
	if !u.move || m.Console.isZero() {
		return nil
	}
	logs, err := u.consolePool(u.pool)
	if err == nil && logs.name != m.Console.Pool {
		m.Trash = append(m.Trash, u.consoleVolumes(m.Console)...)
		m.Console = logs.ref(newVolumeName(u.want.Name, "console", "log"))
		if !u.containers {
			next.log = logs.path(m.Console.Name)
		} else if err = u.reserve(m.Console); err == nil {
			err = u.createLog(ctx, u.g, m.Console)
		}
	}
	return err
}
