package sim

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/proxmox/sim/param"
)

const storagePath = " /nodes/{node}/storage/{storage}"

func (t *router) addStorage() {
	see := need("/storage/{storage}", "Datastore.Audit", "Datastore.AllocateSpace")
	t.add("GET /storage", "type", nil, (*call).listStorageConfigs)
	t.add("GET /storage/{storage}", "", need("/storage/{storage}", "Datastore.Allocate"), (*call).readStorageConfig)
	t.add("PUT /storage/{storage}", "content:pve-storage-content-list nodes:pve-node-list disable:bool digest",
		need("/storage", "Datastore.Allocate"), (*call).updateStorageConfig)
	t.add("GET /nodes/{node}/storage", "storage:pve-storage-id content:pve-storage-content-list enabled:bool target:pve-node", nil, (*call).listStorages)
	t.add("GET"+storagePath+"/status", "", see, withStorage(func(r *call, s *storage) (reply, error) { return s.status(r.node), nil }))
	t.add("GET"+storagePath+"/content", "content:pve-storage-content vmid:pve-vmid", see, withStorage((*call).listContent))
	t.add("POST"+storagePath+"/content", "filename! vmid!:pve-vmid size! format:raw|qcow2|subvol|vmdk",
		need("/storage/{storage}", "Datastore.AllocateSpace"), withStorage((*call).createVolume), allocates)
	t.add("GET"+storagePath+"/content/{volume}", "", nil, (*call).readVolume)
	t.add("DELETE"+storagePath+"/content/{volume}", "delay:int(1,30)", need("/storage/{storage}", "Datastore.Allocate"), (*call).deleteVolume, forks)
}

func withStorage(h func(*call, *storage) (reply, error)) handler {
	return func(r *call) (reply, error) {
		s, err := r.storageOn(r.value("storage"), r.node)
		if err != nil {
			return nil, err
		}
		return h(r, s)
	}
}

func (c *Cluster) storageDigest() string {
	settings := map[string]string{}
	for _, s := range c.storages {
		settings[s.Name] = fmt.Sprint(s.Storage, s.disabled)
	}
	return digest(settings)
}

func (c *Cluster) storageConfig(s *storage) object {
	o := object{"storage": s.Name, "type": s.Type, "content": strings.Join(s.Content, ","), "digest": c.storageDigest()}
	switch s.Type {
	case LVMThin:
		o["vgname"], o["thinpool"] = "pve", "data"
	case ZFS:
		o["pool"], o["sparse"] = "rpool/data", 1
	case NFS:
		o["path"], o["server"], o["export"] = s.root(), "127.0.0.1", "/"+s.Name
	default:
		o["path"] = s.root()
	}
	if s.Shared {
		o["shared"] = 1
	}
	if s.disabled {
		o["disable"] = 1
	}
	if len(s.Nodes) > 0 {
		o["nodes"] = strings.Join(s.Nodes, ",")
	}
	return o
}

func (r *call) sees(s *storage) bool {
	return r.can(s.aclPath(), "Datastore.Audit", "Datastore.AllocateSpace")
}

func (r *call) listStorageConfigs() (reply, error) {
	list := []object{}
	for _, s := range r.storages {
		if r.sees(s) && cmp.Or(StorageType(r.p["type"]), s.Type) == s.Type {
			list = append(list, r.storageConfig(s))
		}
	}
	return list, nil
}

func (r *call) readStorageConfig() (reply, error) {
	s, err := r.findStorage(r.args["storage"])
	if err != nil {
		return nil, err
	}
	return r.storageConfig(s), nil
}

func (r *call) updateStorageConfig() (reply, error) {
	s, err := r.findStorage(r.args["storage"])
	if err == nil {
		err = cmp.Or(r.checkQuorum(), r.checkDigest(r.storageDigest()), s.checkContent(param.List(r.p["content"])))
	}
	if err != nil {
		return nil, die("update storage failed: %v", err)
	}
	if r.has("content") {
		s.Content = param.List(r.p["content"])
	}
	if r.has("nodes") {
		s.Nodes = param.List(r.p["nodes"])
	}
	s.disabled = r.number("disable", bit(s.disabled)) == 1
	return object{"storage": s.Name, "type": s.Type}, nil
}

func (s *storage) status(n *node) object {
	o := object{
		"type": s.Type, "content": strings.Join(s.Content, ","), "shared": bit(s.Shared),
		"enabled": bit(s.enabledOn(n)), "active": bit(s.enabledOn(n)), "total": 0, "used": 0, "avail": 0,
	}
	if s.enabledOn(n) {
		o["total"], o["used"], o["avail"] = s.Size, s.used(n), max(s.Size-s.used(n), 0)
	}
	return o
}

func (s *storage) resource(n *node) object {
	o := object{
		"type": "storage", "id": "storage/" + n.Name + "/" + s.Name, "storage": s.Name, "node": n.Name, "plugintype": s.Type,
		"content": strings.Join(s.Content, ","), "shared": bit(s.Shared), "status": "available", "disk": s.used(n), "maxdisk": s.Size,
	}
	if n.state == Dead {
		o["status"] = "unknown"
	}
	return o
}

func (r *call) listStorages() (reply, error) {
	list := []object{}
	target := cmp.Or(r.findNode(r.p["target"]), r.node)
	for _, s := range r.storages {
		switch content := param.List(r.p["content"]); {
		case !r.sees(s), cmp.Or(r.p["storage"], s.Name) != s.Name, r.on("enabled") && !s.enabledOn(r.node),
			len(content) > 0 && !slices.ContainsFunc(content, s.holds), target != r.node && (!s.Shared || !s.enabledOn(target)):
			continue
		}
		o := s.status(r.node)
		if o["storage"] = s.Name; s.enabledOn(r.node) {
			o["used_fraction"] = float64(s.used(r.node)) / float64(s.Size)
		}
		list = append(list, o)
	}
	return list, nil
}

func (r *call) listContent(s *storage) (reply, error) {
	if r.strike(Vanished) {
		return nil, errImageVanished()
	}
	list := []object{}
	volumes := s.on(r.node)
	for _, name := range sortedKeys(volumes) {
		v := volumes[name]
		content := v.content
		if g := r.guests[v.owner]; g != nil && g.kind == container {
			content = "rootdir"
		}
		if _, err := r.mayUseVolume(v.id(), 0); err != nil || !s.holds(content) || cmp.Or(r.p["content"], content) != content {
			continue
		}
		// A filter by guest does not hide snippets or files to import.
		if r.has("vmid") && v.owner != r.vmid() && !among(content, "import snippets") {
			continue
		}
		o := object{"volid": v.id(), "content": content, "format": v.format, "size": v.size}
		if s.Type != ZFS {
			o["ctime"] = v.made.Unix()
		}
		if v.owner != 0 {
			o["vmid"] = v.owner
			if s.hasFiles() {
				o["used"], o["parent"] = v.used(), nil
			}
		}
		if v.base != nil && s.hasFiles() {
			o["parent"] = "../" + v.base.name
		} else if v.base != nil {
			o["parent"] = v.base.name + "@__base__"
		}
		list = append(list, o)
	}
	return list, nil
}

func (r *call) createVolume(s *storage) (reply, error) {
	name, extension := r.p["filename"], strings.TrimPrefix(path.Ext(r.p["filename"]), ".")
	size, ok := parseSize(r.p["size"], kib)
	switch format := cmp.Or(r.p["format"], "raw"); {
	case !ok || strings.ContainsAny(r.p["size"], ".KT"):
		return nil, badParam("size", "value does not match the regex pattern")
	case s.hasFiles() && s.nearest(extension) != extension:
		return nil, die("unable to parse volume filename '%s'", name)
	case s.hasFiles() && r.has("format") && format != extension:
		return nil, badParam("format", "different storage formats (%s != %s)", format, extension)
	case s.hasFiles():
		name = r.p["vmid"] + "/" + name
	case s.nearest(format) != format:
		return nil, die("unsupported format '%s'", format)
	case format == "subvol" && !strings.HasPrefix(name, "subvol-"+r.p["vmid"]+"-"):
		return nil, die("illegal name '%s' - should be 'subvol-%d-*'", name, r.vmid())
	case format != "subvol" && !strings.HasPrefix(name, "vm-"+r.p["vmid"]+"-"):
		return nil, die("illegal name '%s' - should be 'vm-%d-*'", name, r.vmid())
	}
	v, err := r.allocateNamed(s, name, size)
	if err != nil {
		return nil, err
	}
	return v.id(), nil
}

// volumeArg returns the id of the volume in the path, which may lack its storage.
func (r *call) volumeArg() string {
	prefix := r.args["storage"] + ":"
	return prefix + strings.TrimPrefix(r.args["volume"], prefix)
}

func (r *call) readVolume() (reply, error) {
	if _, err := r.mayUseVolume(r.volumeArg(), 0); err != nil {
		return nil, err
	}
	v, err := r.findVolume(r.volumeArg(), r.node)
	if err != nil {
		return nil, die("volume_size_info on '%s' failed - no format", r.volumeArg())
	}
	return object{"path": v.path(), "format": v.format, "size": v.capacity(), "used": v.used()}, nil
}

func (r *call) deleteVolume() (reply, error) {
	id := r.volumeArg()
	named, err := r.parseVolume(id, r.node)
	if err = cmp.Or(err, r.canFork()); err != nil {
		return nil, err
	}
	subject := named.store.Name
	if named.owner != 0 {
		subject = fmt.Sprintf("%d@%s", named.owner, subject)
	}
	return r.linger(r.spawn("imgdel", subject, func(r *call) error {
		if err := cmp.Or(r.work(), r.lockStorage(named.store, 0)); err != nil {
			return err
		}
		switch v := named.store.on(r.node)[named.name]; {
		case v == nil && named.store.Type == ZFS:
			return die("zfs error: cannot open 'rpool/data/%s': dataset does not exist", named.name)
		case v == nil && named.store.hasFiles():
			r.log("disk image '%s' does not exist", named.path())
		case v != nil && v.hasClones(r.node):
			return die("base volume '%s' is still in use by linked clones", id)
		}
		named.removeSnippet()
		named.remove(r.node)
		r.log("Removed volume '%s'", id)
		return nil
	}), "delay")
}

// linger waits for t as long as the named parameter says. It returns nothing
// if the task ended in that time, and otherwise the UPID.
func (r *call) linger(t *task, name string) (reply, error) {
	if !r.has(name) {
		return t.upid, nil
	}
	ended, err := r.await(t.finished, r.scaled(time.Duration(r.number(name, 0))*time.Second))
	switch {
	case err != nil || !ended:
		return t.upid, err
	case t.exit != "OK" && t.warnings == 0:
		return nil, die("%s", t.exit)
	}
	return nil, nil
}
