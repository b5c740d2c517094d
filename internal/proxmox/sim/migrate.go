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

// migration is how a guest is to move.
type migration struct {
	target *node
	// storages maps a storage to its replacement; under "" for all others.
	storages map[string]string
	// localDisks allows a running VM to take its local disks along.
	localDisks bool
}

func (r *call) migrate(k kind) (reply, error) {
	m := migration{target: r.findNode(r.p["target"]), storages: map[string]string{}, localDisks: r.on("with-local-disks")}
	switch err := r.checkQuorum(); {
	case m.target == r.node:
		return nil, badParam("target", "target is local node.")
	case err != nil:
		return nil, err
	case m.target == nil:
		return nil, die("no such cluster node '%s'", r.p["target"])
	}
	g, err := r.load(k)
	if err != nil {
		return nil, err
	}
	switch err := r.checkUnlocked(g); {
	case err != nil:
		return nil, err
	case g.boot != nil && k == vm && !r.on("online"):
		return nil, die("can't migrate running VM without --online")
	case g.boot != nil && k == container && !r.on("online") && !r.on("restart"):
		return nil, die("can't migrate running container without --online or --restart")
	}
	for _, pair := range param.List(r.p[k.pick("targetstorage", "target-storage")]) {
		from, to, mapped := strings.Cut(pair, ":")
		if !mapped {
			from, to = "", pair
		}
		if to != "1" {
			if err := r.require("/storage/"+to, "Datastore.AllocateSpace"); err != nil {
				return nil, err
			}
			m.storages[from] = to
		}
	}
	for _, a := range r.attachments(g, g.conf) {
		if _, err := r.storageOn(m.storageFor(a), m.target); err != nil && k == vm {
			return nil, err
		}
	}
	if r.serviceOf(g) != nil {
		return r.askHA(g, "migrate", func(s *service) { s.target = m.target })
	}
	return r.forkLocked(k, k.pick("qmigrate", "vzmigrate"), func(r *call, g *guest) error {
		if k == container && g.boot != nil && !r.on("restart") {
			return die("lxc live migration is currently not implemented")
		}
		return r.move(g, m)
	})
}

func (m migration) storageFor(a attachment) string {
	if a.store.Shared {
		return a.store.Name
	}
	return cmp.Or(m.storages[a.store.Name], m.storages[""], a.store.Name)
}

func (r *call) note(format string, args ...any) { r.log(timestamp()+" "+format, args...) }

// move migrates a guest whose file lock is held.
func (r *call) move(g *guest, m migration) error {
	if m.target.state == Dead {
		r.note("ERROR: migration aborted (duration 00:00:00): Can't connect to destination address using public key")
		return die("migration aborted")
	}
	restart := g.kind == container && g.boot != nil
	if restart {
		r.note("shutdown %s", g)
		if err := r.powerDown(g, time.Duration(r.number("timeout", 180))*time.Second, true); err != nil {
			return err
		}
	}
	r.note("starting migration of %s to node '%s' (%s)", g, m.target.Name, m.target.Address)
	if cause := r.obstacle(g, m); cause != "" {
		r.note("ERROR: %s", cause)
		r.note("aborting phase 1 - cleanup resources")
		r.note("ERROR: migration aborted (duration 00:00:00): %s", cause)
		if restart {
			_ = r.powerOn(g) // the task has failed either way
		}
		return die("migration aborted")
	}
	g.conf["lock"] = "migrate"
	err := r.work()
	delete(g.conf, "lock")
	if err != nil {
		return err
	}
	if cause := r.liveObstacle(g, m.target); cause != "" {
		r.note("[%s] %s", m.target.Name, cause)
		r.note("ERROR: online migrate failure - remote command failed with exit code 255")
		r.note("ERROR: migration finished with problems (duration 00:00:01)")
		return die("migration problems")
	}
	r.relocate(g, m)
	if restart {
		r.note("start container on target node")
		if err := r.powerOn(g); err != nil {
			r.note("ERROR: %v", err)
			return die("migration problems")
		}
	}
	r.note("migration finished successfully (duration 00:00:01)")
	return nil
}

// obstacle returns why the guest's volumes cannot move, or "".
func (r *call) obstacle(g *guest, m migration) string {
	const scanning = "Problem found while scanning volumes - "
	if err := r.checkVolumes(g); err != nil {
		return scanning + err.Error()
	}
	for _, a := range r.attachments(g, g.conf) {
		switch s, err := r.storageOn(m.storageFor(a), m.target); {
		case err != nil:
			return err.Error()
		case a.store.Shared:
		case a.medium:
			r.note("can't migrate local disk '%s': local cdrom image", a.id())
			return scanning + "can't migrate VM - check log"
		case a.owner != g.id:
			r.note("can't migrate local disk '%s': owned by other VM (owner = VM %d)", a.id(), a.owner)
			return scanning + "can't migrate VM - check log"
		case a.base != nil:
			return fmt.Sprintf("%scan't migrate '%s' as it's a clone of '%s'", scanning, a.id(), path.Base(a.base.name))
		case !s.holds(g.kind.pick("images", "rootdir")):
			return fmt.Sprintf("content type '%s' is not available on storage '%s'", g.kind.pick("images", "rootdir"), s.Name)
		case g.boot != nil && !m.localDisks && !a.isCloudInit():
			r.note("can't migrate local disk '%s': can't live migrate attached local disks without with-local-disks option", a.id())
			return scanning + "can't migrate VM - check log"
		case g.boot != nil && len(g.snapshots) > 0 && !a.isCloudInit():
			r.note("can't migrate local disk '%s': online storage migration not possible if non-replicated snapshot exists", a.id())
			return scanning + "can't migrate VM - check log"
		}
	}
	return ""
}

// liveObstacle returns why a running VM cannot start on target, or "".
func (r *call) liveObstacle(g *guest, target *node) string {
	if g.boot == nil {
		return ""
	}
	for _, a := range r.attachments(g, g.conf) {
		if !a.store.Shared && g.parts(a.key)["ro"] == "1" {
			return g.String() + " qmp command 'block-export-add' failed - Cannot export read-only node as writable"
		}
	}
	for _, key := range g.keysOf("net") {
		if why := r.plugObstacle(g.parts(key), target); why != "" {
			return why
		}
	}
	return ""
}

// relocate puts a guest and its own local volumes on the target. A volume
// whose name is taken there gets the next free one.
func (c *Cluster) relocate(g *guest, m migration) {
	for _, a := range c.attachments(g, g.conf) {
		s, err := c.findStorage(m.storageFor(a))
		if err != nil || a.store.Shared || a.medium || a.owner != g.id {
			continue
		}
		a.remove(g.node)
		if s != a.store || s.on(m.target)[a.name] != nil {
			label := ""
			if a.isCloudInit() {
				label = "cloudinit"
			}
			a.store, a.format, a.size = s, s.nearest(g.kind.pick(a.format, "subvol")), s.round(a.size)
			a.name = s.diskName(m.target, g.id, label, a.format)
		}
		a.base = nil
		a.put(m.target)
		g.conf[a.key] = g.withVolume(a.key, a.volume)
	}
	g.node = m.target
}

func (r *call) migrationOutlook(g *guest) (reply, error) {
	disks, allowed, refused := []object{}, []string{}, object{}
	for _, a := range r.attachments(g, g.conf) {
		if a.store.Shared || a.isCloudInit() && r.opts.Version == 8 {
			continue
		}
		disk := object{
			"volid": a.id(), "drivename": a.key, "size": a.size, "cdrom": bit(a.medium || a.isCloudInit()), "shared": 0, "replicate": 1,
			"is_attached": bit(isDisk(a.key)), "is_unused": bit(!isDisk(a.key)), "is_tpmstate": bit(a.key == "tpmstate0"), "is_vmstate": 0,
		}
		if r.opts.Version == 9 {
			disk["is_cloudinit"] = bit(a.isCloudInit())
		}
		disks = append(disks, disk)
	}
	for _, n := range r.nodes {
		var missing []string
		for _, a := range r.attachments(g, g.conf) {
			if !a.store.enabledOn(n) && !slices.Contains(missing, a.store.Name) {
				missing = append(missing, a.store.Name)
			}
		}
		switch {
		case n == g.node:
		case missing == nil:
			allowed, refused[n.Name] = append(allowed, n.Name), object{}
		default:
			refused[n.Name] = object{"unavailable_storages": missing}
		}
	}
	o := object{
		"running": bit(g.boot != nil), "allowed_nodes": allowed, "not_allowed_nodes": refused, "local_disks": disks,
		"local_resources": []string{}, "mapped-resources": []string{}, "mapped-resource-info": object{},
	}
	if r.opts.Version == 9 {
		o["has-dbus-vmstate"] = 1
	}
	return o, nil
}
