package libvirt

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/size"
)

const (
	rootTarget = "vda"
	rootName   = "root"
	// unplugPatience is how long a guest gets to let go of a disk.
	unplugPatience = 30 * time.Second
	// handoverPatience is how long a volume's previous machine, which the same
	// apply may be changing, gets to release it.
	handoverPatience = machine.DefaultShutdownTimeout + time.Minute
)

// newVolumeName returns a name for one of a machine's volumes. The random part
// keeps it from ever meeting a volume that is someone else's.
func newVolumeName(machineName, role, extension string) string {
	return fmt.Sprintf("%s-%s-%s.%s", machineName, role, owner.NewToken()[:8], extension)
}

func (c *conn) newDiskName(machineName, disk string) string {
	if c.containers {
		return newVolumeName(machineName, disk, treeExtension)
	}
	return newVolumeName(machineName, disk, formatQCOW2)
}

func sortedNames[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// checkVolume refuses to attach a volume that is not there or not a plain disk.
func (c *conn) checkVolume(ctx context.Context, name, id string) (volume, error) {
	ref, err := parseVolumeID(id)
	var v volume
	if err == nil {
		v, err = c.openVolume(ctx, ref)
	}
	if errors.Is(err, machine.ErrNotFound) {
		err = fmt.Errorf("%s has no volume %s: refer to a guestform_volume by its id, so that it is made first", c.URL(), ref)
	} else if _, isBase := cutBase(ref.Name); err == nil && isBase {
		err = fmt.Errorf("%s is a base image, which other machines depend on: give it as image instead", ref)
	} else if err == nil && v.file.format == formatDir {
		err = fmt.Errorf("%s is a directory, such as a container's disk: attach a guestform_volume", ref)
	}
	if err != nil {
		return v, machine.Argf("disks", "disk %q: %w", name, err)
	}
	return v, nil
}

// claimVolume waits until no machine but self has v. Two that write to one disk
// would destroy its data.
func (c *conn) claimVolume(ctx context.Context, v volume, self virt.UUID, subject string) error {
	var holder user
	// Two machines that swap volumes would wait for each other.
	defer c.locks.lock("claim " + idOf(virt.Domain{UUID: self}))()
	// An apply that is going to release it starts on that at about the same time.
	patient := time.Now().Add(5 * time.Second)
	free, err := poll(ctx, handoverPatience, func() (bool, error) {
		users, err := c.takeCensus(ctx, false)
		others := slices.DeleteFunc(users[v.file.path], func(u user) bool { return u.domain != nil && u.domain.UUID == self })
		if err != nil || len(others) == 0 {
			return true, err
		}
		holder = others[0]
		c.cfg.Progress.Step(subject, fmt.Sprintf("waiting for %s to release %s", holder, v.ref()))
		if holder.domain != nil && c.locks.busy(idOf(*holder.domain)) && !c.locks.busy("claim "+idOf(*holder.domain)) {
			patient = time.Now().Add(time.Second)
		}
		if time.Now().After(patient) {
			return false, errInUse
		}
		return false, nil
	})
	if !free && (err == nil || errors.Is(err, errInUse)) {
		return machine.Argf("disks", "volume %s is in use by %s: detach it there first, in an apply of its own", v.ref(), holder)
	}
	return err
}

var errInUse = errors.New("in use")

// assignSlots gives each of the named disks a slot in m, and returns the files
// for their drives. The names of new volumes are made up, but not the volumes.
func (c *conn) assignSlots(ctx context.Context, g *guest, m *marker, p pool, spec machine.Spec, names []string) (map[string]diskFile, error) {
	taken := func(target string) bool {
		return findDrive(g.def, target) != nil || findDrive(g.live, target) != nil ||
			slices.ContainsFunc(slices.Collect(maps.Values(m.Disks)), func(s slot) bool { return s.Target == target })
	}
	files := map[string]diskFile{}
	for _, name := range names {
		disk := spec.Disks[name]
		s, known := m.Disks[name]
		if c.containers {
			s.Target = disk.Path
		} else if !known || g.displaced(s) {
			s.Target, s.Serial = freeTarget(taken), name
		}
		s.Size, s.Owned = disk.Size, disk.Volume == ""
		switch {
		case !s.Owned:
			v, err := c.checkVolume(ctx, name, disk.Volume)
			if err == nil {
				err = c.claimVolume(ctx, v, g.dom.UUID, spec.Name)
			}
			if err != nil {
				return nil, err
			}
			s.Volume, files[name] = v.ref(), v.file
			// A guest can make its raw disk look like an overlay on any host file.
			if v.file.backing != nil {
				if _, inPool := c.volumeAt(v.file.backing.path); !inPool {
					return nil, machine.Argf("disks", "disk %q: volume %s is backed by %s, which is in no pool: flatten it with `qemu-img convert`", name, v.ref(), v.file.backing.path)
				}
			}
		case known:
			// It was detached behind our back, and still has its data.
			v, err := c.openVolume(ctx, s.Volume)
			if err != nil {
				return nil, err
			}
			files[name] = v.file
		default:
			s.Volume = p.ref(c.newDiskName(spec.Name, name))
			files[name] = diskFile{path: p.path(s.Volume.Name), format: formatQCOW2}
		}
		m.Disks[name] = s
	}
	return files, nil
}

// growDisk grows the disk in s, live if g runs, and checks the result.
func (c *conn) growDisk(ctx context.Context, g *guest, s slot, to size.Bytes) error {
	s.Size = 0
	if c.capacity(g, s) >= to {
		return nil
	}
	if findDrive(g.live, s.Target) != nil {
		if err := c.rpc.DomainBlockResize(g.dom, s.Target, uint64(to), virt.DomainBlockResizeBytes); err != nil {
			return fmt.Errorf("cannot grow disk %s to %s: %w", s.Target, to, err)
		}
	} else {
		// After an external snapshot, the drive holds another file than the slot says.
		v, inPool := c.volumeAt(c.drivePath(g, s))
		if !inPool {
			return fmt.Errorf("disk %s is in no running storage pool, so it can grow only while the machine runs", s.Target)
		}
		if err := c.growVolume(ctx, v.ref(), to); err != nil {
			return err
		}
	}
	if now := c.capacity(g, s); now < to {
		return fmt.Errorf("disk %s has %s after it was grown to %s", s.Target, now, to)
	}
	return nil
}

// drivePath returns the file in a drive of the persistent definition, or "".
func (c *conn) drivePath(g *guest, s slot) string {
	if drive := findDrive(g.def, s.Target); drive != nil {
		return c.sourcePath(drive.SelectElement("source"))
	}
	return ""
}

// ownedChain returns the volumes that go when the disk in s does: its own, and
// the overlays that external snapshots put on it. It is empty if the drive no
// longer leads to that volume, as someone then has other plans for the data.
func (c *conn) ownedChain(g *guest, s slot) []volumeRef {
	if !s.Owned {
		return nil
	}
	path := c.drivePath(g, s)
	if p, err := c.lookupPool(s.Volume.Pool); err == nil && path == p.path(s.Volume.Name) {
		return []volumeRef{s.Volume}
	}
	var chain []volumeRef
	for v, found := c.volumeAt(path); found && !slices.Contains(chain, v.ref()); v, found = c.volumeAt(v.file.backing.path) {
		if chain = append(chain, v.ref()); v.ref() == s.Volume {
			return chain
		}
		if v.file.backing == nil {
			break
		}
	}
	return nil
}

// othersUsing returns something other than g and its doomed volumes that needs ref.
func (c *conn) othersUsing(ctx context.Context, g *guest, ref volumeRef, doomed []volumeRef) (*user, error) {
	p, err := c.lookupPool(ref.Pool)
	if errors.Is(err, machine.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	other := func(users census, err error) (*user, error) {
		for _, u := range users[p.path(ref.Name)] {
			if u.domain != nil && u.domain.UUID != g.dom.UUID || u.domain == nil && !slices.Contains(doomed, u.volume) {
				return &u, err
			}
		}
		return nil, err
	}
	if u, err := other(c.recentCensus(ctx)); u == nil {
		return nil, err
	}
	// That user may have gone since.
	return other(c.takeCensus(ctx, false))
}

// checkUnshared refuses to delete volumes that something else needs.
func (c *conn) checkUnshared(ctx context.Context, g *guest, doomed []volumeRef) error {
	for _, ref := range doomed {
		u, err := c.othersUsing(ctx, g, ref, doomed)
		if err != nil {
			return err
		} else if u != nil {
			return fmt.Errorf("its disk %s would be deleted, but %s uses it too: detach or remove that first", ref, u)
		}
	}
	return nil
}

// unplug takes a drive out of the running g, and reports whether the guest let go.
func (c *conn) unplug(ctx context.Context, g *guest, s slot) (bool, error) {
	drive := findDrive(g.live, s.Target)
	if drive == nil {
		return true, nil
	}
	if c.rpc.DomainDetachDeviceFlags(g.dom, render(drive), uint32(virt.DomainDeviceModifyLive)) != nil {
		return false, nil //nolint:nilerr // a restart takes the drive out instead
	}
	gone := false
	_, err := poll(ctx, unplugPatience, func() (bool, error) {
		err := c.reread(g)
		gone = findDrive(g.live, s.Target) == nil
		return gone || c.nothingToSave(g), err
	})
	return gone, err
}

// emptyTrash deletes the volumes that g no longer uses. One that the running
// guest or a clone still has open stays on the list.
func (c *conn) emptyTrash(ctx context.Context, g *guest) error {
	if len(g.marker.Trash) == 0 {
		return nil
	}
	var kept []volumeRef
	for _, ref := range g.marker.Trash {
		other, err := c.othersUsing(ctx, g, ref, g.marker.Trash)
		if err != nil {
			return err
		}
		if other != nil || c.hasOpen(g, ref) {
			kept = append(kept, ref)
		} else if err := c.deleteVolume(ctx, ref); err != nil {
			return err
		}
	}
	g.marker.Trash = kept
	return c.saveMarker(g)
}

// hasOpen reports whether a drive of g's, now or after a restart, holds ref.
func (c *conn) hasOpen(g *guest, ref volumeRef) bool {
	p, err := c.lookupPool(ref.Pool)
	if err != nil {
		return false
	}
	sources := driveSources(g.def)
	if g.live != nil {
		sources = append(sources, driveSources(g.live)...)
	}
	for _, source := range sources {
		if c.sourcePath(source) == p.path(ref.Name) {
			return true
		}
	}
	return false
}
