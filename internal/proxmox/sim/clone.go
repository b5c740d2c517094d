package sim

import (
	"cmp"
	"fmt"
	"maps"
	"strings"

	"github.com/google/uuid"
)

func (r *call) makeTemplate(g *guest) (reply, error) {
	noun := g.kind.noun()
	switch err := r.checkUnlocked(g); {
	case err != nil:
		return nil, err
	case len(g.snapshots) > 0:
		return nil, die("unable to create template, because %s contains snapshots", noun)
	case g.isTemplate():
		return nil, die("you can't convert a template to a template")
	case g.boot != nil:
		return nil, die("you can't convert a %s to template if %[1]s is running", noun)
	}
	upid, err := r.forkLocked(g.kind, g.kind.task("template"), func(r *call, g *guest) error {
		g.conf["template"] = "1"
		for _, a := range r.attachments(g, g.conf) {
			g.convertDisk(a)
		}
		return nil
	})
	if g.kind == container {
		// The task goes on, but its id is not told.
		return nil, err
	}
	return upid, err
}

func (g *guest) convertDisk(a attachment) {
	if isDisk(a.key) && !a.medium && !a.isCloudInit() && !a.isBase() && a.owner == g.id {
		a.makeBase(g.node)
		g.conf[a.key] = g.withVolume(a.key, a.volume)
	}
}

func (g *guest) canLink(v *volume) bool { return v.isBase() && (g.kind == vm || !v.store.hasFiles()) }

func (r *call) mayClone() error {
	return cmp.Or(r.require(guestPath(r.vmid()), "VM.Clone"), r.mayAllocate(r.number("newid", 0)))
}

// cloning is a clone that passed its checks.
type cloning struct {
	source *guest
	conf   map[string]string
	disks  []attachment
	full   bool
	// store is nil if each disk stays on its storage.
	store  *storage
	target *node
}

func (r *call) clone(k kind) (reply, error) {
	if err := r.checkQuorum(); err != nil {
		return nil, err
	}
	unlock, err := r.lockGuest(k, r.vmid())
	if err != nil {
		return nil, err
	}
	job, err := r.checkClone(k)
	unlock()
	if err != nil {
		return nil, err
	}
	g := r.newGuest(k, r.number("newid", 0), r.node, map[string]string{"lock": k.pick("clone", "create")})
	if k == vm {
		g.conf["description"] = " qmclone temporary file"
	}
	if rival := r.guests[g.id]; k == vm && rival != nil && rival.node != r.node && rival.conf["lock"] == "clone" {
		// A clone writes its config only in its task, so two nodes can both pass the check of the id.
		return r.fork("qmclone", fmt.Sprint(job.source.id), func(r *call) error {
			return die("close (rename) atomic file '/etc/pve/nodes/%s/qemu-server/%d.conf' failed: File exists", r.node.Name, g.id)
		})
	}
	if taken := r.checkFree(g.id); taken != nil {
		return nil, die("unable to create %s: %s", g, k.pick("config file already exists", taken.Error()))
	}
	upid, err := r.reserve(g, k.task("clone"), job.source.id, func(r *call) error {
		if k == container {
			defer delete(job.source.conf, "lock")
		}
		if err := r.buildClone(job, g); err != nil {
			delete(r.firewalls, guestFirewall(g.id))
			return die("clone failed: %v", err)
		}
		return nil
	})
	if err == nil {
		r.copyFirewall(job.source.id, g.id)
	}
	if err == nil && k == container {
		job.source.conf["lock"] = "disk"
	}
	return upid, err
}

func (r *call) checkClone(k kind) (cloning, error) {
	source, err := r.locate(k)
	if err != nil {
		return cloning{}, err
	}
	job := cloning{
		source: source, conf: maps.Clone(source.conf), disks: r.attachments(source, source.conf),
		full: r.number("full", bit(!source.isTemplate())) == 1, target: r.findNode(cmp.Or(r.p["target"], r.node.Name)),
	}
	if job.target == nil {
		return job, die("no such cluster node '%s'", r.p["target"])
	}
	if err := cmp.Or(r.checkUnlocked(source), r.checkVolumes(source)); err != nil {
		return job, err
	}
	for _, name := range []string{"storage", "format"} {
		if r.has(name) && !job.full {
			return job, die("parameter '%s' not allowed for linked clones", name)
		}
	}
	if k == container && job.full && source.boot != nil {
		return job, die("Full clone of a running container is only possible from a snapshot")
	}
	if r.has("storage") {
		if job.store, err = r.diskStorage(r.p["storage"], k); err != nil {
			return job, err
		}
		if job.target != r.node && !job.store.Shared {
			return job, die("can't clone to non-shared storage '%s'", job.store.Name)
		}
	}
	for _, key := range source.keysOf("net") {
		if err := r.mayUseBridge(source.parts(key)); err != nil {
			return job, err
		}
	}
	return job, r.checkCloneDisks(job)
}

func (r *call) checkCloneDisks(job cloning) error {
	k := job.source.kind
	for _, a := range job.disks {
		if !isDisk(a.key) || a.medium {
			continue
		}
		switch err := r.require(cmp.Or(job.store, a.store).aclPath(), "Datastore.AllocateSpace"); {
		case err != nil:
			return err
		case job.target != r.node && !a.store.Shared:
			return die("can't clone %s to node '%s' (%[1]s uses local storage)", k.noun(), job.target.Name)
		case job.full || a.isCloudInit() || job.source.canLink(a.volume):
		case k == vm:
			return die("Linked clone feature is not supported for '%s' (%s)", a.id(), a.key)
		default:
			return die("Linked clone feature for '%s' is not available", a.id())
		}
	}
	return nil
}

func (r *call) buildClone(job cloning, g *guest) error {
	built := r.newGuest(g.kind, g.id, job.target, job.conf)
	maps.DeleteFunc(built.conf, func(key, _ string) bool { return among(family(key), "template parent lock unused") })
	for _, a := range job.disks {
		if !isDisk(a.key) || a.medium {
			continue
		}
		v, err := r.cloneDisk(job, a, g.id)
		if err != nil {
			return err
		}
		built.conf[a.key] = built.withVolume(a.key, v)
	}
	if err := r.work(); err != nil {
		return die("copy failed: command '/usr/bin/qemu-img convert' failed: interrupted by signal")
	}
	for _, key := range built.keysOf("net") {
		nic := built.parts(key)
		delete(nic, g.kind.pick("macaddr", "hwaddr"))
		built.conf[key] = r.writeNIC(g.kind, nic)
	}
	if g.kind == vm {
		smbios := built.parts("smbios1")
		smbios["uuid"] = uuid.NewString()
		built.conf["smbios1"], built.conf["vmgenid"] = strings.TrimPrefix(join("", smbios), ","), uuid.NewString()
		built.conf["name"] = "Copy-of-VM-" + cmp.Or(built.conf["name"], fmt.Sprint(job.source.id))
	}
	for _, key := range []string{"name", "hostname", "description"} {
		if r.has(key) {
			built.set(key, r.p[key])
		}
	}
	g.conf, g.node, g.rootKeys = built.conf, job.target, job.source.rootKeys
	return nil
}

func (r *call) cloneDisk(job cloning, a attachment, owner int) (*volume, error) {
	what := job.source.kind.pick("drive", "mountpoint")
	if !job.full && !a.isCloudInit() && a.key != "tpmstate0" {
		r.log("create linked clone of %s %s (%s)", what, a.key, a.id())
		return r.linkDisk(a.volume, owner)
	}
	r.log("create full clone of %s %s (%s)", what, a.key, a.id())
	format := r.p["format"]
	if job.source.kind == container {
		format = "subvol"
	}
	return r.copyDisk(a.volume, cmp.Or(job.store, a.store), owner, format)
}
