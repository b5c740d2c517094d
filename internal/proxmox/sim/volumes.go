package sim

import (
	"cmp"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"
)

type volume struct {
	store *storage
	// name is the volume's own: the id of a linked clone also names its base.
	name, content, format string
	owner                 int
	size                  int64
	base                  *volume
	data                  *blob
	made                  time.Time
}

func (v *volume) used() int64 {
	if v.data == nil || v.base != nil {
		return 4 * kib
	}
	return v.data.size
}

// parseVolume is parse for a whole volume id, on a storage that n can use.
func (c *Cluster) parseVolume(id string, n *node) (*volume, error) {
	store, name, ok := strings.Cut(id, ":")
	if !ok {
		return nil, die("unable to parse volume ID '%s'", id)
	}
	s, err := c.storageOn(store, n)
	if err != nil {
		return nil, err
	}
	return s.parse(name)
}

// findVolume returns the volume that n sees under id.
func (c *Cluster) findVolume(id string, n *node) (*volume, error) {
	named, err := c.parseVolume(id, n)
	if err != nil {
		return nil, err
	}
	if v := named.store.on(n)[named.name]; v != nil {
		return v, nil
	}
	return nil, die("volume '%s' does not exist", id)
}

func (v *volume) id() string {
	if v.base != nil {
		return v.store.Name + ":" + v.base.name + "/" + v.name
	}
	return v.store.Name + ":" + v.name
}

func (v *volume) path() string {
	switch {
	case v.store.Type == LVMThin:
		return "/dev/pve/" + v.name
	case v.store.Type == ZFS:
		return "/dev/zvol/rpool/data/" + v.name
	case v.content == "images":
		return v.store.root() + "/images/" + v.name
	}
	folder := cmp.Or(map[string]string{"iso": "template/iso", "vztmpl": "template/cache", "backup": "dump"}[v.content], v.content)
	return v.store.root() + "/" + folder + "/" + path.Base(v.name)
}

func (v *volume) isBase() bool      { return v.owner != 0 && strings.HasPrefix(path.Base(v.name), "base") }
func (v *volume) isCloudInit() bool { return strings.Contains(v.name, "-cloudinit") }
func (v *volume) put(n *node)       { v.made = time.Now(); v.store.on(n)[v.name] = v }
func (v *volume) remove(n *node)    { delete(v.store.on(n), v.name) }

// capacity is the size that a guest would see. The name of a file decides its
// format, whatever is in it.
func (v *volume) capacity() int64 {
	if v.content == "import" && v.format == "qcow2" {
		return v.data.virtual
	}
	return v.size
}

func (v *volume) hasClones(n *node) bool {
	for _, other := range v.store.on(n) {
		if other.base == v {
			return true
		}
	}
	return false
}

func (v *volume) canSnapshot() bool { return !v.store.hasFiles() || v.format == "qcow2" }

// makeBase renames the disk of a guest that becomes a template.
func (v *volume) makeBase(n *node) {
	v.remove(n)
	v.name = strings.Replace(strings.Replace(v.name, "subvol-", "basevol-", 1), "vm-", "base-", 1)
	v.put(n)
}

// diskName returns the name of a guest's disk; of the first free one if label is empty.
func (s *storage) diskName(n *node, owner int, label, format string) string {
	for i := 0; label == ""; i++ {
		label = "disk-" + strconv.Itoa(i)
		for _, v := range s.on(n) {
			if v.owner == owner && strings.HasSuffix(strings.TrimSuffix(v.name, "."+v.format), "-"+label) {
				label = ""
				break
			}
		}
	}
	switch {
	case s.hasFiles():
		return fmt.Sprintf("%d/vm-%[1]d-%s.%s", owner, label, format)
	case format == "subvol":
		return fmt.Sprintf("subvol-%d-%s", owner, label)
	}
	return fmt.Sprintf("vm-%d-%s", owner, label)
}

// nearest returns format if the storage supports it, and otherwise raw.
func (s *storage) nearest(format string) string {
	if s.hasFiles() && (format == "qcow2" || format == "vmdk") || s.Type == ZFS && format == "subvol" {
		return format
	}
	return "raw"
}

// allocate makes a blank disk on the request's node.
func (r *call) allocate(s *storage, owner int, label, format string, size int64) (*volume, error) {
	if s.nearest(format) != format {
		return nil, die("unsupported format '%s'", format)
	}
	return r.allocateNamed(s, s.diskName(r.node, owner, label, format), size)
}

func (r *call) allocateNamed(s *storage, name string, size int64) (*volume, error) {
	if err := r.lockStorage(s, 1); err != nil {
		return nil, err
	}
	v, err := s.parse(name)
	switch {
	case err != nil:
		return nil, err
	case s.on(r.node)[name] == nil:
		v.size = s.round(size)
		v.put(r.node)
		return v, nil
	case s.Type == LVMThin:
		return nil, die(`lvcreate 'pve/%s' error:   Logical Volume "%[1]s" already exists in volume group "pve"`, name)
	case s.Type == ZFS:
		return nil, die("zfs error: cannot create 'rpool/data/%s': dataset already exists", name)
	}
	return nil, die("disk image '%s' already exists", v.path())
}

// copyDisk makes a full copy of source, in format or else in the source's.
func (r *call) copyDisk(source *volume, s *storage, owner int, format string) (*volume, error) {
	label := ""
	if source.owner != 0 && source.isCloudInit() {
		label = "cloudinit"
	}
	v, err := r.allocate(s, owner, label, s.nearest(cmp.Or(format, source.format)), source.capacity())
	if err == nil {
		v.data = source.data
	}
	return v, err
}

// linkDisk makes a linked clone. On LVM-thin it does not depend on its base.
func (r *call) linkDisk(base *volume, owner int) (*volume, error) {
	format := base.format
	if base.store.hasFiles() {
		format = "qcow2"
	}
	v, err := r.copyDisk(base, base.store, owner, format)
	if err == nil && base.store.Type != LVMThin {
		v.base = base
	}
	return v, err
}

// mayUseVolume checks access to an existing volume on behalf of a guest.
func (r *call) mayUseVolume(id string, guestID int) (*volume, error) {
	if strings.HasPrefix(id, "/") {
		return nil, die("Only root can pass arbitrary filesystem paths. at /usr/share/perl5/PVE/Storage.pm line 651.")
	}
	v, err := r.parseVolume(id, r.node)
	switch {
	case err != nil:
		return nil, err
	case r.can(v.store.aclPath(), "Datastore.Allocate"), v.owner != 0 && v.owner == guestID:
		return v, nil
	case v.content == "iso" || v.content == "vztmpl" || v.content == "import":
		return v, r.require(v.store.aclPath(), "Datastore.AllocateSpace", "Datastore.Audit")
	case v.owner == 0:
		return nil, die("missing privileges to access %s", id)
	}
	return v, cmp.Or(r.require(v.store.aclPath(), "Datastore.Audit"), r.require(guestPath(v.owner), "VM.Config.Disk"))
}
