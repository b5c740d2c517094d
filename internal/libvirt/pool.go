package libvirt

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/wording"
)

const (
	defaultPool     = "default"
	systemImagesDir = "/var/lib/libvirt/images"
	// SELinux lets the log daemon create files only under its own directory.
	logPoolName  = "guestform-logs"
	systemLogDir = "/var/log/libvirt/qemu/guestform"
)

// pool is a storage pool.
type pool struct {
	handle virt.StoragePool
	name   string
	kind   string
	dir    string
	active bool
	// missing marks a pool that ensurePool will define.
	missing bool
}

func (p pool) holdsFiles() bool { return p.kind == "dir" || p.kind == "fs" || p.kind == "netfs" }

func (p pool) ref(name string) volumeRef { return volumeRef{Pool: p.name, Name: name} }

func (p pool) path(name string) string { return path.Join(p.dir, name) }

func (c *conn) describePool(handle virt.StoragePool) (pool, error) {
	text, err := c.rpc.StoragePoolGetXMLDesc(handle, 0)
	if err != nil {
		return pool{}, err
	}
	var def libvirtxml.StoragePool
	if err := def.Unmarshal(text); err != nil {
		return pool{}, err
	}
	active, err := c.rpc.StoragePoolIsActive(handle)
	p := pool{handle: handle, name: def.Name, kind: def.Type, active: active == 1}
	if def.Target != nil {
		p.dir = def.Target.Path
	}
	return p, err
}

// lookupPool gives machine.ErrNotFound for a pool that is not defined.
func (c *conn) lookupPool(name string) (pool, error) {
	handle, err := c.rpc.StoragePoolLookupByName(name)
	if isCode(err, virt.ErrNoStoragePool) {
		return pool{}, fmt.Errorf("storage pool %q: %w", name, machine.ErrNotFound)
	} else if err != nil {
		return pool{}, fmt.Errorf("cannot look up storage pool %q: %w", name, err)
	}
	return c.describePool(handle)
}

func (c *conn) listPools() ([]pool, error) {
	handles, _, err := c.rpc.ConnectListAllStoragePools(1, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot list the storage pools of %s: %w", c.URL(), err)
	}
	var pools []pool
	for _, handle := range handles {
		p, err := c.describePool(handle)
		if isCode(err, virt.ErrNoStoragePool) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("cannot read storage pool %q: %w", handle.Name, err)
		}
		pools = append(pools, p)
	}
	slices.SortFunc(pools, func(a, b pool) int { return strings.Compare(a.name, b.name) })
	return pools, nil
}

// choosePool returns the pool that the `storage` argument means, and changes nothing.
func (c *conn) choosePool(name string) (pool, error) {
	pools, err := c.listPools()
	if err != nil {
		return pool{}, err
	}
	var names []string
	for _, p := range pools {
		if p.name == cmp.Or(name, defaultPool) {
			if !p.holdsFiles() {
				return p, machine.Argf("storage", "storage pool %q is of type %s, and guestform needs one that holds files: "+
					"set storage to a dir, fs or netfs pool", p.name, p.kind)
			}
			return p, nil
		}
		names = append(names, p.name)
	}
	if name != "" && name != defaultPool {
		return pool{}, machine.Argf("storage", "%s has no storage pool %q (it has: %s). Name one of those, or make it with: "+
			"virsh pool-define-as %[2]s dir --target DIR", c.URL(), name, wording.ListOrNone(names))
	}
	dir, err := c.imagesDir()
	if err != nil {
		return pool{}, err
	}
	p := poolAt(pools, defaultPool, dir)
	if name != "" && p.name != name {
		return p, machine.Argf("storage", "%s has no pool %q, and its usual directory belongs to pool %q: set storage = %[3]q", c.URL(), name, p.name)
	}
	return p, nil
}

// poolAt returns the pool for dir, which libvirt gives to one pool at most.
func poolAt(pools []pool, name, dir string) pool {
	for _, p := range pools {
		if p.holdsFiles() && path.Clean(p.dir) == dir {
			return p
		}
	}
	return pool{name: name, kind: "dir", dir: dir, missing: true}
}

// imagesDir is where libvirt's own tools put the default pool.
func (c *conn) imagesDir() (string, error) {
	if !c.cfg.Target.Session() {
		return systemImagesDir, nil
	}
	home, err := os.UserHomeDir()
	if err != nil || !c.cfg.Target.Local() {
		return "", machine.Argf("storage", "%s has no default storage pool, and its home directory is not known. "+
			"Make one there with: virsh pool-define-as default dir --target ~/.local/share/libvirt/images", c.URL())
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_DATA_HOME"), filepath.Join(home, ".local", "share")), "libvirt", "images"), nil
}

// usePool is choosePool, and then makes the pool ready for use.
func (c *conn) usePool(name string) (pool, error) {
	p, err := c.choosePool(name)
	if err != nil {
		return p, err
	}
	return c.ensurePool(p)
}

// ensurePool defines p if it is missing, and starts it. Another process may be
// doing the same, so a step that fails is judged by its outcome.
func (c *conn) ensurePool(p pool) (pool, error) {
	if p.active {
		return p, nil
	}
	defer c.locks.lock("pool " + p.name)()
	var failure error
	if p.missing {
		def := element("pool", "type", "dir")
		add(def, "name").SetText(p.name)
		add(add(def, "target"), "path").SetText(p.dir)
		handle, err := c.rpc.StoragePoolDefineXML(render(def), 0)
		if err == nil {
			err = c.rpc.StoragePoolSetAutostart(handle, 1)
		}
		failure = err
	}
	now, err := c.lookupPool(p.name)
	if err == nil && !now.active {
		var flags virt.StoragePoolCreateFlags
		if now.kind == "dir" && p.missing {
			flags = virt.StoragePoolCreateWithBuild
		}
		failure = c.rpc.StoragePoolCreate(now.handle, flags)
		now, err = c.lookupPool(p.name)
	}
	if err != nil || !now.active {
		return p, fmt.Errorf("cannot start storage pool %q; check that %s exists on the host: %w", p.name, p.dir, cmp.Or(failure, err))
	}
	return now, nil
}

// consolePool returns the pool for the console log of a machine stored in p.
func (c *conn) consolePool(p pool) (pool, error) {
	if !c.host.hasSELinux() || c.cfg.Target.Session() {
		return p, nil
	}
	return c.logPool()
}

// logPool returns the pool that holds nothing but console logs.
func (c *conn) logPool() (pool, error) {
	dir := systemLogDir
	if c.cfg.Target.Session() {
		images, err := c.imagesDir()
		if err != nil {
			return pool{}, err
		}
		dir = path.Join(path.Dir(images), logPoolName)
	}
	pools, err := c.listPools()
	if err != nil {
		return pool{}, err
	}
	return c.ensurePool(poolAt(pools, logPoolName, dir))
}
