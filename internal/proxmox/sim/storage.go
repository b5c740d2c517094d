package sim

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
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
