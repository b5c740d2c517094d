package libvirt

import (
	"context"
	"errors"
	"fmt"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

var _ machine.Gauge = (*Driver)(nil)

// Capacity implements machine.Gauge. Every disk is a sparse file, so every pool is thin.
func (d *Driver) Capacity(ctx context.Context, storages []string) (machine.Capacity, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return machine.Capacity{}, err
	}
	capacity := machine.Capacity{Memory: map[string]machine.Room{}}
	if free, told := c.freeMemory(); told {
		capacity.Memory[c.host.name] = machine.Room{Total: c.host.memory, Free: free}
	}
	for _, name := range storages {
		p, err := c.lookupPool(name)
		if err != nil && !errors.Is(err, machine.ErrNotFound) {
			return capacity, err
		}
		// The figures are those of the last refresh, which fails while the pool is busy.
		if !p.active || c.rpc.StoragePoolRefresh(p.handle, 0) != nil {
			continue
		}
		_, total, _, free, err := c.rpc.StoragePoolGetInfo(p.handle)
		if err != nil {
			return capacity, fmt.Errorf("cannot measure storage pool %q: %w", name, err)
		} else if total > 0 {
			capacity.Stores = append(capacity.Stores, machine.Store{Name: name, Room: machine.Room{Total: size.Bytes(total), Free: size.Bytes(free)}})
		}
	}
	return capacity, nil
}

// freeMemory counts the host's caches as free. Only Linux tells their size.
func (c *conn) freeMemory() (free size.Bytes, told bool) {
	const allCells, fields = -1, 4
	stats, _, err := c.rpc.NodeGetMemoryStats(fields, allCells, 0)
	for _, stat := range stats {
		if stat.Field == "free" || stat.Field == "buffers" || stat.Field == "cached" {
			free += size.Bytes(stat.Value) * size.KiB
		}
	}
	return free, err == nil && free > 0
}

// ImageFootprint implements machine.Gauge.
func (d *Driver) ImageFootprint(ctx context.Context, spec machine.ImageSpec) (machine.Footprint, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return machine.Footprint{}, err
	}
	p, err := c.choosePool(spec.Storage)
	if err != nil {
		return machine.Footprint{}, err
	}
	img, err := c.locate(ctx, c.imageRequest(spec.Source, spec.Checksum, spec.Kind), false, "")
	if err != nil {
		return machine.Footprint{}, err
	}
	return c.footprint(ctx, p, img, false)
}

// footprint describes img in p, and with copies a full copy of it too.
func (c *conn) footprint(ctx context.Context, p pool, img located, copies bool) (machine.Footprint, error) {
	site := machine.Site{Node: c.host.name, Storage: p.name, Copies: copies}
	f := machine.Footprint{Image: img.digest, ImageSize: img.virtualSize}
	if img.base != nil {
		_, _, allocated, err := c.rpc.StorageVolGetInfo(img.base.handle)
		if err != nil {
			return f, fmt.Errorf("cannot measure base image %s: %w", img.base.ref(), err)
		}
		f.ImageData = func() size.Bytes { return size.Bytes(allocated) }
	} else if img.digest != "" {
		_, found, err := c.findBase(ctx, img.digest)
		if err != nil {
			return f, err
		}
		site.Uploads, f.ImageData = !found, img.local.DataSize
	}
	f.Sites = []machine.Site{site}
	return f, nil
}
