package sim

import (
	"cmp"
	"slices"

	"github.com/guestform/guestform/internal/proxmox/sim/param"
)

// pool is a resource pool. Each guest knows the pool that it is in.
type pool struct {
	comment  string
	storages []string
}

func (t *router) addPools() {
	const words = "comment vms:pve-vmid-list storage:pve-storage-id-list allow-move:bool delete:bool "
	allocate := need("/pool/{poolid}", "Pool.Allocate")
	t.add("GET /pools", "poolid:pve-poolid type:qemu|lxc|storage", nil, (*call).listPools)
	t.add("POST /pools", "poolid!:pve-poolid comment", allocate, (*call).createPool)
	t.add("PUT /pools", words+"poolid!:pve-poolid", allocate, (*call).updatePool)
	t.add("DELETE /pools", "poolid!:pve-poolid", allocate, (*call).deletePool)
	t.add("GET /pools/{poolid}", "type:qemu|lxc|storage", nil, func(r *call) (reply, error) { return r.readPool() })
	t.add("PUT /pools/{poolid}", words, allocate, (*call).updatePool)
	t.add("DELETE /pools/{poolid}", "", allocate, (*call).deletePool)
}

// poolPaths returns the ACL paths of a pool's members.
func (c *Cluster) poolPaths(name string, p *pool) []string {
	var paths []string
	for _, g := range c.guests {
		if g.pool == name {
			paths = append(paths, guestPath(g.id))
		}
	}
	for _, s := range p.storages {
		paths = append(paths, "/storage/"+s)
	}
	return paths
}

func (p *pool) describe(name string) object {
	o := object{"poolid": name}
	if p.comment != "" {
		o["comment"] = p.comment
	}
	return o
}

func (r *call) listPools() (reply, error) {
	if r.has("poolid") {
		o, err := r.readPool()
		return []object{o}, err
	}
	list := []object{}
	for _, name := range sortedKeys(r.pools) {
		if r.can("/pool/"+name, "Pool.Audit") {
			list = append(list, r.pools[name].describe(name))
		}
	}
	return list, nil
}

func (r *call) readPool() (object, error) {
	name := r.value("poolid")
	if err := r.require("/pool/"+name, "Pool.Audit"); err != nil {
		return nil, err
	}
	p := r.pools[name]
	if p == nil {
		return nil, die("pool '%s' does not exist", name)
	}
	members := []object{}
	for _, g := range r.sortedGuests() {
		if g.pool == name && cmp.Or(r.p["type"], string(g.kind)) == string(g.kind) {
			members = append(members, r.guestResource(g))
		}
	}
	for _, s := range r.storages {
		if slices.Contains(p.storages, s.Name) && cmp.Or(r.p["type"], "storage") == "storage" {
			members = append(members, s.resource(r.via))
		}
	}
	o := p.describe(name)
	o["members"] = members
	return o, nil
}

func (r *call) createPool() (reply, error) {
	if err := r.editUsers("create pool"); err != nil {
		return nil, err
	}
	name := r.p["poolid"]
	if r.pools[name] != nil {
		return nil, die("create pool failed: pool '%s' already exists", name)
	}
	r.pools[name] = &pool{comment: r.p["comment"]}
	return nil, nil
}

func (r *call) editPool(action string) (*pool, error) {
	p := r.pools[r.value("poolid")]
	if p == nil {
		return nil, die("%s failed: pool '%s' does not exist", action, r.value("poolid"))
	}
	return p, r.editUsers(action)
}

func (r *call) updatePool() (reply, error) {
	p, err := r.editPool("update pools")
	if err != nil {
		return nil, err
	}
	name, remove := r.value("poolid"), r.on("delete")
	ids, storages := param.List(r.p["vms"]), param.List(r.p["storage"])
	for _, id := range ids {
		if err := r.require("/vms/"+id, "Permissions.Modify", "VM.Allocate"); err != nil {
			return nil, err
		}
		switch g := r.guests[atoi(id)]; {
		case g == nil:
			return nil, die("update pools failed: no such VMID '%s'", id)
		case remove && g.pool != name:
			return nil, die("update pools failed: VM %s is not a pool member", id)
		case !remove && g.pool == name:
			return nil, die("update pools failed: VM %s is already a pool member", id)
		case !remove && g.pool != "" && !r.on("allow-move"):
			return nil, die("update pools failed: VM %s belongs already to pool '%s' and 'allow-move' is not set", id, g.pool)
		}
	}
	for _, s := range storages {
		if err := r.require("/storage/"+s, "Permissions.Modify", "Datastore.Allocate"); err != nil {
			return nil, err
		}
	}
	p.storages = slices.DeleteFunc(p.storages, func(s string) bool { return slices.Contains(storages, s) })
	if remove {
		name = ""
	} else {
		p.storages = append(p.storages, storages...)
	}
	for _, id := range ids {
		r.guests[atoi(id)].pool = name
	}
	if r.has("comment") {
		p.comment = r.p["comment"]
	}
	return nil, nil
}

func (r *call) deletePool() (reply, error) {
	p, err := r.editPool("delete pool")
	if err != nil {
		return nil, err
	}
	name := r.value("poolid")
	for _, g := range r.sortedGuests() {
		if g.pool == name {
			return nil, die("delete pool failed: pool '%s' is not empty (contains VM %d)", name, g.id)
		}
	}
	if len(p.storages) > 0 {
		return nil, die("delete pool failed: pool '%s' is not empty (contains storage '%s')", name, p.storages[0])
	}
	delete(r.pools, name)
	r.dropACL(func(e aclEntry) bool { return e.path == "/pool/"+name })
	return nil, nil
}
