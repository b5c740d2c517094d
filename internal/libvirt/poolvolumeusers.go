package libvirt

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"

	"github.com/beevik/etree"

	"github.com/guestform/guestform/internal/machine"
)

// VolumeUser is a domain or an overlay that needs a volume.
type VolumeUser struct {
	// Domain is a domain's id, and Key an overlay's.
	Domain, Key string
	Name        string
	// Indirect says that the volume backs a file of the domain's that is in no pool.
	Indirect bool
	// Writes says that the domain runs, and may write to the volume.
	Writes bool
}

func (u VolumeUser) String() string {
	if u.Domain != "" {
		return fmt.Sprintf("machine %q", u.Name)
	}
	return "volume " + u.Name
}

// Refusal says why the volume that u needs is not deleted.
func (u VolumeUser) Refusal() error {
	const keep = "To keep it and only stop managing it, use `guestform state rm`"
	if u.Domain == "" || u.Indirect {
		return fmt.Errorf("it is the backing file of %s, which would lose its data: delete or -replace that too, or make it stand alone with `virsh blockpull` or `qemu-img rebase -b ''`. %s", u, keep)
	}
	return fmt.Errorf("%s still has it as a drive or a file to boot from: take it out of that machine, or delete the machine, first. %s", u, keep)
}

// VolumeUsers returns what needs a volume.
func (d *Driver) VolumeUsers(ctx context.Context, id VolumeID) ([]VolumeUser, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	v, err := c.findPoolVolume(ctx, id)
	if err != nil {
		return nil, err
	}
	return c.usersOf(ctx, v)
}

// usersOf looks again at each one that the census names, as it may have gone since.
func (c *conn) usersOf(ctx context.Context, v PoolVolume) (users []VolumeUser, _ error) {
	all, err := c.recentCensus(ctx)
	if err != nil {
		return nil, err
	}
	for _, u := range all[v.Path] {
		if u.domain == nil {
			if overlay, err := c.findPoolVolume(ctx, VolumeID{Pool: u.volume.Pool, Name: u.volume.Name}); err == nil && overlay.BasePath == v.Path {
				users = append(users, VolumeUser{Key: overlay.Key, Name: u.volume.String()})
			} else if err != nil && !errors.Is(err, machine.ErrNotFound) {
				return nil, err
			}
			continue
		}
		g, err := c.guestOf(ctx, u)
		if err != nil {
			return nil, err
		} else if g == nil {
			continue
		}
		indirect := c.backsLooseFile(g, v.Path)
		if indirect || c.hasDriveWith(g, v.Path) || slices.Contains(append(bootFiles(g.def), bootFiles(g.live)...), v.Path) {
			users = append(users, VolumeUser{Domain: g.id(), Name: g.dom.Name, Indirect: indirect, Writes: c.writesTo(g, v.Path)})
		}
	}
	return users, nil
}

// guestOf returns nil for a domain that is gone.
func (c *conn) guestOf(ctx context.Context, u user) (*guest, error) {
	_, g, err := c.load(ctx, idOf(*u.domain))
	if err != nil {
		// It may have gone between two questions.
		if _, _, again := c.domain(ctx, idOf(*u.domain)); errors.Is(again, machine.ErrNotFound) {
			return nil, nil
		}
	}
	return g, err
}

// drivesWith returns the drives and mounts of def, which may be nil, that hold a file.
func (c *conn) drivesWith(def *etree.Element, file string) []*etree.Element {
	if def == nil {
		return nil
	}
	drives := append(def.FindElements("./devices/disk"), def.FindElements("./devices/filesystem")...)
	return slices.DeleteFunc(drives, func(drive *etree.Element) bool { return c.sourcePath(drive.SelectElement("source")) != file })
}

func (c *conn) hasDriveWith(g *guest, file string) bool {
	return len(c.drivesWith(g.def, file))+len(c.drivesWith(g.live, file)) > 0
}

// writesTo also holds for a suspended guest, whose memory goes with what its disks held.
func (c *conn) writesTo(g *guest, file string) bool {
	def := g.live
	if g.state == machine.Saved {
		def = g.def
	}
	return slices.ContainsFunc(c.drivesWith(def, file), func(drive *etree.Element) bool { return drive.SelectElement("readonly") == nil })
}

// backsLooseFile reports whether file backs one of g's that is outside the pools. An
// overlay inside them speaks for itself, and a definition may outlive it.
func (c *conn) backsLooseFile(g *guest, file string) bool {
	for _, def := range []*etree.Element{g.def, g.live} {
		if def == nil {
			continue
		}
		for _, store := range def.FindElements("./devices/disk//backingStore") {
			if c.sourcePath(store.SelectElement("source")) == file {
				pools, _ := c.listPools() // without them, every file is outside
				if !poolAt(pools, "", path.Dir(c.sourcePath(store.Parent().SelectElement("source")))).active {
					return true
				}
			}
		}
	}
	return false
}

// eachDrive calls visit with each domain that has v in a drive, and holds that domain's lock.
func (c *conn) eachDrive(ctx context.Context, v PoolVolume, visit func(*guest) error) error {
	all, err := c.recentCensus(ctx)
	for _, u := range all[v.Path] {
		if u.domain == nil || err != nil {
			continue
		}
		unlock := c.locks.lock(idOf(*u.domain))
		var g *guest
		if g, err = c.guestOf(ctx, u); g != nil && c.hasDriveWith(g, v.Path) {
			err = visit(g)
		}
		unlock()
	}
	return err
}

// noteOverlay adds a new volume to the census, which a fleet could not afford to take again for each.
func (d *Driver) noteOverlay(v PoolVolume) {
	d.census.mu.Lock()
	defer d.census.mu.Unlock()
	if v.BasePath != "" && d.census.users != nil {
		users := maps.Clone(d.census.users)
		users[v.BasePath] = append(slices.Clone(users[v.BasePath]), user{volume: v.ref()})
		d.census.users = users
	}
}

// storageMemory is what one apply remembers between the halves of its replacements.
type storageMemory struct {
	// made holds the refs of the volumes that it has made, gone the paths of those that
	// it has deleted and not made again, and halted the ids of the domains that it has shut down for that.
	made, gone, halted sync.Map
}
