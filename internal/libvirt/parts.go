package libvirt

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/wording"
)

// Attachable is what a domain's definition says about a volume.
type Attachable struct{ Key, Pool, Name, Path, Format string }

// Attachable finds a volume by its key or its path. It gives machine.ErrNotFound.
func (d *Driver) Attachable(ctx context.Context, keyOrPath string) (Attachable, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return Attachable{}, err
	}
	var v volume
	handle, err := c.rpc.StorageVolLookupByKey(keyOrPath)
	if err == nil {
		v, err = c.describeVolume(handle)
	}
	if isCode(err, virt.ErrNoStorageVol) {
		var found bool
		if v, found = c.volumeAt(keyOrPath); !found {
			return Attachable{}, fmt.Errorf("volume %q on %s: %w", keyOrPath, c.URL(), machine.ErrNotFound)
		}
	} else if err != nil {
		return Attachable{}, fmt.Errorf("cannot look up volume %q: %w", keyOrPath, err)
	}
	return Attachable{v.handle.Key, v.handle.Pool, v.handle.Name, v.file.path, v.file.format}, nil
}

// VolumePath returns where a pool's volume is, or would be. It is "" if there is no such pool.
func (d *Driver) VolumePath(ctx context.Context, poolName, name string) (string, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return "", err
	}
	handle, err := c.rpc.StoragePoolLookupByName(poolName)
	if isCode(err, virt.ErrNoStoragePool) {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("cannot look up pool %q: %w", poolName, err)
	}
	if v, err := c.rpc.StorageVolLookupByName(handle, name); err == nil {
		return c.rpc.StorageVolGetPath(v)
	}
	p, err := c.describePool(handle)
	return p.path(name), err
}

// Architecture is one that a host can run domains of.
type Architecture struct {
	Name, Emulator string
	// Machines has each machine type, and the versioned one that it stands for.
	Machines map[string]string
}

// Architecture describes one by its name, or the host's own for "".
func (d *Driver) Architecture(ctx context.Context, name string) (Architecture, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return Architecture{}, err
	}
	arch := Architecture{Name: cmp.Or(name, c.host.arch()), Machines: map[string]string{}}
	var others []string
	for _, guest := range c.host.caps.Guests {
		if guest.Arch.Name != arch.Name {
			others = append(others, guest.Arch.Name)
			continue
		}
		machines := slices.Clone(guest.Arch.Machines)
		for _, domain := range guest.Arch.Domains {
			machines = append(machines, domain.Machines...)
		}
		for _, m := range machines {
			arch.Machines[m.Name] = cmp.Or(m.Canonical, m.Name)
		}
		arch.Emulator = guest.Arch.Emulator
		return arch, nil
	}
	return arch, machine.Argf("arch", "%s has no QEMU for %s (it has: %s): install it there, or correct arch", c.URL(), arch.Name, wording.ListOrNone(others))
}
