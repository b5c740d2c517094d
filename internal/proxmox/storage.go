package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/size"
)

// The content types of a storage.
const (
	contentDisks    = "images"
	contentRoots    = "rootdir"
	contentImports  = "import"
	contentArchives = "vztmpl"
)

// storage is a storage as one node sees it.
type storage struct {
	name, node, plugin string
	content            []string
	shared             bool
	total, free        size.Bytes
}

// holdsFiles reports whether its disks are files, which need qcow2 for snapshots.
func (s storage) holdsFiles() bool {
	return slices.Contains([]string{"dir", "nfs", "cifs", "glusterfs"}, s.plugin)
}

// isThin reports whether it clones and snapshots without qcow2.
func (s storage) isThin() bool {
	return slices.Contains([]string{"lvmthin", "zfspool", "zfs", "rbd", "btrfs"}, s.plugin)
}

// keepsLinksFree reports whether a linked clone on it is not tied to one node of a
// cluster that has this many. A thin LVM clone does not depend on its template.
func (s storage) keepsLinksFree(nodes int) bool {
	return s.shared || s.plugin == "lvmthin" || nodes == 1
}

// scope is the same for every node that sees the same volumes.
func (s storage) scope() string {
	if s.shared {
		return s.name
	}
	return s.node + "/" + s.name
}

// allocation returns the drive that asks for a new volume of this size.
func (s storage) allocation(bytes size.Bytes, kind machine.Kind) drive {
	v := drive{volume: s.name + ":" + strconv.FormatFloat(float64(bytes)/float64(size.GiB), 'f', -1, 64), options: api.Object{}}
	if s.holdsFiles() && kind == machine.VM {
		v.options["format"] = "qcow2"
	}
	return v
}

// importOf returns the drive that asks for a copy of an uploaded image.
func (s storage) importOf(volume string) drive {
	v := s.allocation(0, machine.VM)
	v.options["import-from"] = volume
	return v
}

func (s storage) path(parts ...string) string {
	return api.Path("nodes", s.node, "storage", s.name) + api.Path(parts...)
}

func diskContent(kind machine.Kind) string {
	if kind == machine.Container {
		return contentRoots
	}
	return contentDisks
}

// storages lists the active storages of a node that the login can see.
func (d *Driver) storages(ctx context.Context, node string) ([]storage, error) {
	return d.stores.since(node, lately().Add(-5*shelfLife), func() ([]storage, error) {
		entries, err := api.Get[[]api.Object](ctx, d.api, api.Path("nodes", node, "storage"), nil)
		if err != nil {
			return nil, fmt.Errorf("cannot list the storages of node %s: %w", node, err)
		}
		var all []storage
		for _, e := range entries {
			if e.Bool("active") {
				all = append(all, storage{
					name: e["storage"], node: node, plugin: e["type"], content: e.List("content"), shared: e.Bool("shared"),
					total: size.Bytes(e.Int("total")), free: size.Bytes(e.Int("avail")),
				})
			}
		}
		slices.SortFunc(all, func(a, b storage) int { return strings.Compare(a.name, b.name) })
		return all, nil
	})
}

// storageOn returns a node's storage by name, whatever it holds.
func (d *Driver) storageOn(ctx context.Context, node, name string) (s storage, found bool, err error) {
	all, err := d.storages(ctx, node)
	if i := slices.IndexFunc(all, func(s storage) bool { return s.name == name }); i >= 0 {
		return all[i], true, nil
	}
	return storage{}, false, err
}

// chooseStorage returns the named storage if it can hold this content. Without
// a name it picks one: shared if that is preferred, then thin, then the emptiest.
func (d *Driver) chooseStorage(ctx context.Context, node, name, content string, preferShared bool) (storage, error) {
	all, err := d.storages(ctx, node)
	if err != nil {
		return storage{}, err
	}
	held, err := d.rights(ctx)
	if err != nil {
		return storage{}, err
	}
	fit := slices.DeleteFunc(slices.Clone(all), func(s storage) bool { return !slices.Contains(s.content, content) })
	var names []string
	for _, s := range fit {
		if names = append(names, s.name); s.name == name {
			return s, nil
		}
	}
	privilege := "Datastore.AllocateSpace"
	if content == contentImports || content == contentArchives {
		privilege = "Datastore.AllocateTemplate"
	}
	if name == "" && len(fit) > 0 {
		return slices.MinFunc(fit, func(a, b storage) int {
			return cmp.Or(
				ahead(held.has("/storage/"+a.name, privilege), held.has("/storage/"+b.name, privilege)),
				ahead(a.shared == preferShared, b.shared == preferShared), ahead(a.isThin(), b.isThin()), cmp.Compare(b.free, a.free))
		}), nil
	}
	seen := slices.ContainsFunc(all, func(s storage) bool { return s.name == name })
	if !seen && (name != "" || len(all) == 0) {
		if err := d.require(ctx, need{job: JobStorage, path: strings.TrimSuffix("/storage/"+name, "/"), privileges: []string{privilege}}); err != nil {
			return storage{}, &machine.ArgError{Arg: "storage", Err: err}
		}
	}
	switch {
	case name == "" && content == contentImports:
		return storage{}, fmt.Errorf("no storage of node %s takes the %q content type, through which images and cloud-init seeds get there: "+
			"run `guestform proxmox setup`, or tick Import under Datacenter > Storage > local > Content", node, content)
	case name == "":
		return storage{}, machine.Argf("storage", "no storage of node %s takes the %q content type: enable it under Datacenter > Storage", node, content)
	case seen:
		return storage{}, machine.Argf("storage", "storage %q does not take the %q content type: enable that under Datacenter > Storage, or use %s", name, content, oneOf(names))
	}
	return storage{}, machine.Argf("storage", "node %s has no active storage %q: use %s", node, name, oneOf(names))
}

// ahead orders that which has a quality before that which lacks it.
func ahead(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

func oneOf(names []string) string {
	if len(names) == 0 {
		return "another, once there is one"
	}
	return "one of " + strings.Join(names, ", ")
}

// inbox returns the storage through which uploads reach a node.
func (d *Driver) inbox(ctx context.Context, node string) (storage, error) {
	s, err := d.chooseStorage(ctx, node, "", contentImports, false)
	if err != nil {
		return s, err
	}
	return s, d.require(ctx, uploadNeed(s.name))
}

// contents lists a storage's volumes of one content type.
func (d *Driver) contents(ctx context.Context, s storage, params api.Params) ([]api.Object, error) {
	entries, err := api.Get[[]api.Object](ctx, d.api, s.path("content"), params)
	if err != nil {
		return nil, fmt.Errorf("cannot list storage %q of node %s: %w", s.name, s.node, err)
	}
	return entries, nil
}

// removeVolume deletes a volume or an uploaded file, if it is there.
func (d *Driver) removeVolume(ctx context.Context, s storage, volume string) error {
	err := d.api.Repeat(ctx, func() error { return d.api.Run(ctx, http.MethodDelete, s.path("content", volume), nil) })
	if err != nil && !api.Is(err, api.Missing) {
		return fmt.Errorf("cannot delete %s from node %s: %w", volume, s.node, err)
	}
	return nil
}
