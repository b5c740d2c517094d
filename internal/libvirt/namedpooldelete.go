package libvirt

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/wording"
)

// PoolVolumes returns the volumes in a running pool, and nothing of a stopped one.
func (d *Driver) PoolVolumes(ctx context.Context, id string) (volumes []VolumeID, _ error) {
	c, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	p, err := c.findPool(id)
	if err != nil || !p.Active {
		return nil, err
	}
	if err := c.refresh(ctx, pool{handle: p.handle, name: p.Name}); err != nil {
		return nil, err
	}
	handles, _, err := c.rpc.StoragePoolListAllVolumes(p.handle, 1, 0)
	for _, handle := range handles {
		volumes = append(volumes, VolumeID{Key: handle.Key, Pool: p.Name, Name: handle.Name})
	}
	slices.SortFunc(volumes, func(a, b VolumeID) int { return cmp.Compare(a.Name, b.Name) })
	return volumes, err
}

// PoolNotEmpty says why a pool with these volumes is not deleted.
func PoolNotEmpty(volumes []VolumeID) error {
	var names []string
	for _, v := range volumes {
		names = append(names, v.Name)
	}
	if most := 5; len(names) > most {
		names = append(names[:most-1], fmt.Sprintf("%d more", len(names)-most+1))
	}
	return fmt.Errorf("it still holds %s: move those away, or delete them with `virsh vol-delete --pool %s NAME`. "+
		"To keep the pool and only stop managing it, use `guestform state rm`", wording.Series(names), volumes[0].Pool)
}

// DeletePool undefines a pool. With wipe, or without a word on that if the storage came
// with the pool, it also removes the storage, which must be empty.
func (d *Driver) DeletePool(ctx context.Context, id string, wipe *bool) error {
	c, err := d.connect(ctx)
	if err != nil {
		return err
	}
	p, err := c.findPool(id)
	if err != nil {
		return err
	}
	if wipe == nil {
		wipe = new(ownsStorage(p.def))
	}
	// Only a running pool shows its volumes. libvirt removes no directory that has any.
	if *wipe && !p.Active {
		if err := c.rpc.StoragePoolCreate(p.handle, 0); err != nil && p.Type != "dir" {
			return fmt.Errorf("cannot start it to see that it is empty: %w", err)
		} else if p.Active = err == nil; !p.Active {
			wipe = new(false)
		}
	}
	volumes, err := d.PoolVolumes(ctx, p.ID)
	if err != nil {
		return err
	} else if *wipe && len(volumes) > 0 {
		return PoolNotEmpty(volumes)
	} else if len(volumes) > 0 {
		if err := c.checkPoolUnused(p, volumes); err != nil {
			return err
		}
	}
	if p.Active {
		if err := c.rpc.StoragePoolDestroy(p.handle); err != nil {
			return fmt.Errorf("cannot stop it: %w", err)
		}
	}
	if *wipe {
		if err := c.rpc.StoragePoolDelete(p.handle, 0); err != nil {
			return fmt.Errorf("cannot remove %s; empty it on the host, and try again: %w", p.Path, err)
		}
	}
	if err := c.rpc.StoragePoolUndefine(p.handle); err != nil {
		return fmt.Errorf("cannot undefine it: %w", err)
	}
	return c.cfg.Project.DropClaim(c.URL(), owner.PoolClaim(p.Name))
}

// checkPoolUnused refuses to take a pool from under a domain. Only a directory stays within reach without it.
func (c *conn) checkPoolUnused(p Pool, volumes []VolumeID) (refusal error) {
	err := c.eachDomain(func(dom virt.Domain, def *etree.Element, _ bool) {
		for _, source := range driveSources(def) {
			file := c.sourcePath(source)
			inside := slices.ContainsFunc(volumes, func(v VolumeID) bool { return file == path.Join(p.Path, v.Name) })
			if source.SelectAttrValue("pool", "") == p.Name || inside && p.Type != "dir" {
				refusal = fmt.Errorf("machine %q has a drive in it: take that out of the machine first. To keep the pool and only stop managing it, use `guestform state rm`", dom.Name)
			}
		}
	})
	return cmp.Or(err, refusal)
}
