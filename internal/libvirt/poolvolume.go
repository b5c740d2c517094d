package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

// A pool volume is one that a dialect's user has named. Unlike a machine's disks it is
// listed in no marker, and may be of any format and in any kind of pool.

const formatISO = "iso"

// The arguments of a VolumeSpec, as errors and plans name them.
const (
	VolumeName        = "name"
	VolumePool        = "pool"
	VolumeSize        = "size"
	VolumeFormat      = "format"
	VolumeSource      = "source"
	VolumeBase        = "base"
	VolumeDetails     = "details"
	VolumePermissions = "permissions"
)

// VolumeID finds a volume by its key, or by its pool and name, or by all three.
type VolumeID struct{ Key, Pool, Name string }

// VolumeSpec is a pool volume as the files describe it. What they leave open is zero.
type VolumeSpec struct {
	Pool, Name, Format string
	Size               size.Bytes
	// Source is the path or URL of its first content, and Data the content itself.
	Source string
	Data   []byte
	// Seed says that it holds only what it was given, so new content is written in its place.
	Seed bool
	// Base backs it. Its key may be the path of a file that is in no pool.
	Base       VolumeID
	BaseFormat string
	// Details is a <volume> with whatever else is set, such as the permissions.
	Details string
	// Restyle, if set, has the last word on the XML of a new volume.
	Restyle func(xml string) (string, error) `json:"-"`
}

func (s VolumeSpec) ref() volumeRef { return volumeRef{Pool: s.Pool, Name: s.Name} }

func (s VolumeSpec) hasContent() bool { return s.Source != "" || s.Data != nil }

// PoolVolume is a pool volume as it is.
type PoolVolume struct {
	VolumeID
	Path, Format, BasePath, BaseFormat string
	// Size is that of the disk in it, Physical that of its file, and Allocation what that takes up.
	Size, Physical, Allocation size.Bytes
	XML                        string

	handle virt.StorageVol
	block  bool
}

// SameFormat reports whether two names stand for one format. libvirt calls a raw volume
// an ISO once it has looked inside.
func SameFormat(a, b string) bool {
	plain := func(format string) bool { return format == formatRaw || format == formatISO }
	return a == b || plain(a) && plain(b)
}

// Holds reports whether v's size is asked, but for the host's rounding up.
func (v PoolVolume) Holds(asked size.Bytes) bool {
	step := size.Bytes(1 << 10)
	if v.block {
		step = 4 * size.MiB
	}
	return asked <= v.Size && v.Size < asked+step
}

// As returns v as one that was made in this format. A guest can write anything to a raw
// disk, a qcow2 header too, and that must not pass for a change to the volume.
// A block device has no format, so it is of whichever was asked for.
func (v PoolVolume) As(format string) PoolVolume {
	if v.block {
		format = cmp.Or(format, v.Format)
	} else if SameFormat(format, formatRaw) && !SameFormat(v.Format, formatRaw) {
		v.Size, v.BasePath = cmp.Or(v.Physical, v.Size), ""
	} else if !SameFormat(format, v.Format) {
		return v
	}
	v.Format = format
	return v
}

func (v PoolVolume) ref() volumeRef { return volumeRef{Pool: v.Pool, Name: v.Name} }

func (c *conn) describePoolVolume(handle virt.StorageVol) (PoolVolume, error) {
	text, err := c.rpc.StorageVolGetXMLDesc(handle, 0)
	var def libvirtxml.StorageVolume
	if err == nil {
		err = def.Unmarshal(text)
	}
	if err != nil {
		return PoolVolume{}, fmt.Errorf("cannot read volume %s/%s: %w", handle.Pool, handle.Name, err)
	}
	bytes := func(s *libvirtxml.StorageVolumeSize) size.Bytes {
		return size.Bytes(cmp.Or(s, new(libvirtxml.StorageVolumeSize)).Value)
	}
	v := PoolVolume{
		VolumeID: VolumeID{Key: handle.Key, Pool: handle.Pool, Name: handle.Name}, Format: formatRaw, XML: text,
		Size: bytes(def.Capacity), Physical: bytes(def.Physical), Allocation: bytes(def.Allocation), handle: handle, block: def.Type == "block",
	}
	if t := def.Target; t != nil {
		if v.Path = t.Path; t.Format != nil && !v.block {
			v.Format = t.Format.Type
		}
	}
	if b := def.BackingStore; b != nil {
		if v.BasePath = b.Path; b.Format != nil {
			v.BaseFormat = b.Format.Type
		}
	}
	return v, nil
}

// findPoolVolume gives machine.ErrNotFound only for a volume that is surely not there.
func (c *conn) findPoolVolume(ctx context.Context, id VolumeID) (PoolVolume, error) {
	if id.Key != "" {
		if handle, err := c.rpc.StorageVolLookupByKey(id.Key); err == nil {
			if v, err := c.describePoolVolume(handle); err == nil {
				return v, nil
			}
		} else if !isAnswer(err) {
			return PoolVolume{}, fmt.Errorf("cannot look up volume %s: %w", id.Key, err)
		}
	}
	if id.Name == "" {
		if v, found := c.volumeAt(id.Key); found {
			return c.describePoolVolume(v.handle)
		}
		return PoolVolume{}, fmt.Errorf("volume %s in the running pools of %s: %w", id.Key, c.URL(), machine.ErrNotFound)
	}
	// A pool that does not start with the host would hide all of its volumes.
	if p, err := c.lookupPool(id.Pool); err == nil {
		if _, err := c.ensurePool(p); err != nil {
			return PoolVolume{}, err
		}
	}
	handle, err := c.lookupVolume(ctx, volumeRef{Pool: id.Pool, Name: id.Name})
	if err != nil {
		return PoolVolume{}, err
	} else if id.Key != "" && handle.Key != id.Key {
		return PoolVolume{}, fmt.Errorf("volume %s: %w", id.Key, machine.ErrNotFound)
	}
	return c.describePoolVolume(handle)
}

// ReadPoolVolume returns a volume that the state has.
func (d *Driver) ReadPoolVolume(ctx context.Context, id VolumeID) (PoolVolume, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return PoolVolume{}, err
	}
	v, err := c.findPoolVolume(ctx, id)
	if err == nil {
		// A folder that cannot be written is left for the next create to report.
		_ = c.cfg.Project.DropClaim(c.URL(), v.ref().claim())
	}
	return v, err
}

// FindPoolVolume returns the volume that an import names by its key, its path or "POOL/NAME".
func (d *Driver) FindPoolVolume(ctx context.Context, text string) (PoolVolume, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return PoolVolume{}, err
	}
	v, err := c.findPoolVolume(ctx, VolumeID{Key: text})
	if poolName, name, _ := strings.Cut(text, "/"); errors.Is(err, machine.ErrNotFound) && poolName != "" && name != "" {
		v, err = c.findPoolVolume(ctx, VolumeID{Pool: poolName, Name: name})
	}
	if errors.Is(err, machine.ErrNotFound) {
		return v, fmt.Errorf(`%s has no volume %q: give the path that "virsh vol-list POOL" shows, or POOL/NAME`, c.URL(), text)
	} else if err != nil {
		return v, err
	}
	return v, c.checkWhole(ctx, v)
}

// maxSeed bounds what is read into memory.
const maxSeed = 64 * size.MiB

// ReadContent returns what a seed holds.
func (d *Driver) ReadContent(ctx context.Context, v PoolVolume) ([]byte, error) {
	if v.Size > maxSeed {
		return nil, fmt.Errorf("volume %s has %s, which is too much for a seed: check that it is the right one", v.ref(), v.Size)
	} else if v.Size == 0 {
		return nil, nil
	}
	data, err := d.streams.download(ctx, v.handle, 0, int64(cmp.Or(v.Physical, v.Size)))
	if err != nil {
		return nil, fmt.Errorf("cannot read volume %s: %w", v.ref(), err)
	}
	return data, nil
}
