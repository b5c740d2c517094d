package sim

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// StorageType is a kind of storage, by its name in Proxmox.
type StorageType string

// The kinds of storage. NFS is a Directory that is always shared.
const (
	Directory StorageType = "dir"
	NFS       StorageType = "nfs"
	LVMThin   StorageType = "lvmthin"
	ZFS       StorageType = "zfspool"
)

// Storage describes a storage.
type Storage struct {
	Name string
	// Type defaults to Directory.
	Type   StorageType
	Shared bool
	// Content defaults to all that the type can hold.
	Content []string
	// Nodes defaults to all.
	Nodes []string
	// Size is in bytes and defaults to 1 TiB.
	Size int64
	// Path is a real directory to stand for the storage's own. What SSH puts in its
	// folder snippets is listed on every node.
	Path string
}

type storage struct {
	Storage
	disabled bool
	// volumes holds the volumes by node and name; under "" if shared.
	volumes map[string]map[string]*volume
}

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

func (c *Cluster) addStorage(spec Storage) error {
	spec.Type, spec.Size = cmp.Or(spec.Type, Directory), cmp.Or(spec.Size, 1024*gib)
	spec.Shared = spec.Shared || spec.Type == NFS
	s := &storage{Storage: spec, volumes: map[string]map[string]*volume{}}
	if !slices.Contains([]StorageType{Directory, NFS, LVMThin, ZFS}, s.Type) {
		return fmt.Errorf("storage %s: cannot simulate the type %q", s.Name, s.Type)
	}
	if _, err := c.findStorage(s.Name); err == nil || s.Name == "" {
		return fmt.Errorf("the storage name %q is empty or used twice", s.Name)
	}
	if s.Content == nil {
		s.Content = s.possibleContent()
	}
	if err := s.checkContent(s.Content); err != nil {
		return fmt.Errorf("storage %s: %w", s.Name, err)
	}
	c.storages = append(c.storages, s)
	return nil
}

func (s *storage) hasFiles() bool         { return s.Type == Directory || s.Type == NFS }
func (s *storage) holds(what string) bool { return slices.Contains(s.Content, what) }
func (s *storage) aclPath() string        { return "/storage/" + s.Name }

func (s *storage) possibleContent() []string {
	if s.hasFiles() {
		return []string{"backup", "images", "import", "iso", "rootdir", "snippets", "vztmpl"}
	}
	return []string{"images", "rootdir"}
}

func (s *storage) checkContent(content []string) error {
	for _, one := range content {
		if !slices.Contains(s.possibleContent(), one) {
			return die("storage does not support content type '%s'", one)
		}
	}
	return nil
}

func (s *storage) enabledOn(n *node) bool {
	return !s.disabled && (len(s.Nodes) == 0 || slices.Contains(s.Nodes, n.Name))
}

func (s *storage) root() string {
	switch {
	case s.Path != "":
		return s.Path
	case s.Name == "local":
		return "/var/lib/vz"
	case s.Type == NFS:
		return "/mnt/pve/" + s.Name
	}
	return "/mnt/" + s.Name
}

// on returns the volumes that n sees.
func (s *storage) on(n *node) map[string]*volume {
	place := n.Name
	if s.Shared {
		place = ""
	}
	if s.volumes[place] == nil {
		s.volumes[place] = map[string]*volume{}
	}
	s.readSnippets(s.volumes[place])
	return s.volumes[place]
}

// used counts what was written. Every simulated storage is thin.
func (s *storage) used(n *node) int64 {
	var sum int64
	for _, v := range s.on(n) {
		sum += v.used()
	}
	return sum
}

func (v *volume) used() int64 {
	if v.data == nil || v.base != nil {
		return 4 * kib
	}
	return v.data.size
}

// round gives the size that the storage makes of a wish.
func (s *storage) round(size int64) int64 {
	unit := int64(512)
	switch s.Type {
	case LVMThin:
		unit = 4 * mib
	case ZFS:
		unit = mib
	}
	return (size + unit - 1) / unit * unit
}

func (c *Cluster) findStorage(name string) (*storage, error) {
	for _, s := range c.storages {
		if s.Name == name {
			return s, nil
		}
	}
	return nil, die("storage '%s' does not exist", name)
}

func (c *Cluster) storageOn(name string, n *node) (*storage, error) {
	s, err := c.findStorage(name)
	switch {
	case err != nil:
		return nil, err
	case s.disabled:
		return nil, die("storage '%s' is disabled", name)
	case !s.enabledOn(n):
		return nil, die("storage '%s' is not available on node '%s'", name, n.Name)
	}
	return s, nil
}

var (
	fileName      = regexp.MustCompile(`^(iso|vztmpl|import|snippets|backup)/[^/]+$`)
	directoryDisk = regexp.MustCompile(`^(?:\d+/base-[^/]+/)?((\d+)/[^/\s]+\.(raw|qcow2|vmdk))$`)
	blockDisk     = regexp.MustCompile(`^(?:base(?:vol)?-[^/]+/)?((?:vm|base|subvol|basevol)-(\d+)-[^/\s]+)$`)
)

// parse returns what a volume's name says about it.
func (s *storage) parse(name string) (*volume, error) {
	if !s.hasFiles() {
		m := blockDisk.FindStringSubmatch(name)
		if m == nil {
			return nil, die("unable to parse %s volume name '%s'", map[StorageType]string{LVMThin: "lvm", ZFS: "zfs"}[s.Type], name)
		}
		v := &volume{store: s, name: m[1], content: "images", owner: atoi(m[2]), format: "raw"}
		if strings.HasPrefix(v.name, "subvol") || strings.HasPrefix(v.name, "basevol") {
			v.format = "subvol"
		}
		return v, nil
	}
	if m := directoryDisk.FindStringSubmatch(name); m != nil {
		return &volume{store: s, name: m[1], content: "images", owner: atoi(m[2]), format: m[3]}, nil
	}
	m := fileName.FindStringSubmatch(name)
	if m == nil {
		return nil, die("unable to parse directory volume name '%s'", name)
	}
	extension := strings.TrimPrefix(path.Ext(name), ".")
	format := cmp.Or(map[string]string{"iso": "iso", "snippets": "snippet", "vztmpl": "t" + extension}[m[1]], extension)
	return &volume{store: s, name: name, content: m[1], format: format}, nil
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

// formatSize writes a size in the largest unit that is exact.
func formatSize(size int64) string {
	unit := ""
	for _, next := range []string{"K", "M", "G", "T"} {
		if size%1024 != 0 {
			break
		}
		size, unit = size/1024, next
	}
	return strconv.FormatInt(size, 10) + unit
}

var sizeForm = regexp.MustCompile(`^(\d+(?:\.\d+)?)([KMGT]?)$`)

// parseSize reads a size. A bare number counts in bareUnit.
func parseSize(text string, bareUnit int64) (int64, bool) {
	m := sizeForm.FindStringSubmatch(text)
	if m == nil {
		return 0, false
	}
	n, err := strconv.ParseFloat(m[1], 64)
	unit := map[string]int64{"": bareUnit, "K": kib, "M": mib, "G": gib, "T": gib << 10}[m[2]]
	return int64(n * float64(unit)), err == nil
}
