package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/proxmox/sim/param"
)

// edits returns the keys that an update sets and deletes.
func (r *call) edits(g *guest) (set map[string]string, deleted []string, err error) {
	set = r.settings(g.keys)
	deleted = param.List(r.p["delete"])
	if len(set) == 0 && len(deleted) == 0 && r.p["revert"] == "" {
		return nil, nil, die("no options specified")
	}
	for _, list := range []string{"delete", "revert"} {
		for _, key := range param.List(r.p[list]) {
			if _, twice := set[key]; twice {
				return nil, nil, badParam(list, "you can't use '-%s' and -%s %[1]s' at the same time", key, list)
			}
			if _, known := g.keys.Find(key); !known {
				return nil, nil, badParam(list, "unknown option '%s'", key)
			}
		}
	}
	return set, deleted, nil
}

// settings returns the parameters that are config keys.
func (r *call) settings(keys param.Set) map[string]string {
	set := maps.Clone(r.p)
	maps.DeleteFunc(set, func(key, _ string) bool { _, ok := keys.Find(key); return !ok })
	return set
}

// stageRemovals handles revert and delete. An unused volume is destroyed at once.
func (r *call) stageRemovals(g *guest, deleted []string) error {
	for _, key := range param.List(r.p["revert"]) {
		r.unstage(g, key)
	}
	for _, key := range deleted {
		value, isSet := g.wished()[key]
		if !isSet {
			continue
		}
		if (isDisk(key) || family(key) == "unused") && g.split(key, value)["media"] != "cdrom" {
			if err := g.checkUnprotected(fmt.Sprintf("can't remove %sdrive '%s'", g.kind.pick("", g.String()+" "), key)); err != nil {
				return err
			}
		}
		r.unstage(g, key)
		if family(key) == "unused" {
			r.destroyOwned(g, value)
			delete(g.conf, key)
		} else if _, inForce := g.conf[key]; inForce {
			g.drops[key] = r.on("force")
		}
		if order := g.wishedBootOrder(); slices.Contains(order, key) {
			g.pending["boot"] = writeBootOrder(slices.DeleteFunc(order, func(k string) bool { return k == key }))
		}
	}
	return nil
}

func (g *guest) wishedBootOrder() []string {
	return param.List(g.split("boot", g.wished()["boot"])["order"])
}

func writeBootOrder(order []string) string {
	if len(order) == 0 {
		return " "
	}
	return "order=" + strings.Join(order, ";")
}

// unstage forgets the pending change of key.
func (c *Cluster) unstage(g *guest, key string) {
	value, ok := g.pending[key]
	delete(g.pending, key)
	delete(g.drops, key)
	if ok {
		c.release(g, key, value, false)
	}
}

func (c *Cluster) stage(g *guest, key, value string) {
	old, replaces := g.pending[key]
	delete(g.drops, key)
	g.pending[key] = value
	if current, ok := g.conf[key]; ok && current == value {
		delete(g.pending, key)
	}
	if replaces {
		c.release(g, key, old, false)
	}
}

func (c *Cluster) destroyOwned(g *guest, id string) {
	if v, err := c.findVolume(id, g.node); err == nil && v.owner == g.id {
		v.remove(g.node)
	}
}

// release deals with the volume of a value that key no longer has. The guest's
// own becomes unusedN, unless it is to be destroyed or is the cloud-init drive.
func (c *Cluster) release(g *guest, key, value string, destroy bool) {
	id := g.volumeOf(key, value)
	v, err := c.findVolume(id, g.node)
	switch {
	case err != nil || v.owner != g.id || g.refersTo(id):
	case v.isCloudInit(), destroy && g.split(key, value)["media"] != "cdrom":
		v.remove(g.node)
	case g.split(key, value)["media"] != "cdrom":
		g.park(id)
	}
}

func (g *guest) refersTo(id string) bool {
	for _, conf := range []map[string]string{g.conf, g.pending} {
		for key, value := range conf {
			if g.volumeOf(key, value) == id {
				return true
			}
		}
	}
	return false
}

func (g *guest) park(id string) {
	for i := 0; ; i++ {
		if key := fmt.Sprint("unused", i); g.conf[key] == "" {
			g.conf[key] = id
			return
		}
	}
}

// apply puts the pending change of key in force.
func (c *Cluster) apply(g *guest, key string) {
	old := g.conf[key]
	destroy, dropped := g.drops[key]
	if dropped {
		delete(g.conf, key)
	} else {
		g.set(key, g.pending[key])
	}
	delete(g.pending, key)
	delete(g.drops, key)
	if isDisk(key) {
		id := g.volumeOf(key, g.conf[key])
		maps.DeleteFunc(g.conf, func(k, v string) bool { return family(k) == "unused" && v == id })
		c.release(g, key, old, destroy)
	}
}

func (g *guest) pendingKeys() []string { return append(sortedKeys(g.drops), sortedKeys(g.pending)...) }

func (c *Cluster) applyPending(g *guest) {
	for _, key := range g.pendingKeys() {
		c.apply(g, key)
	}
}

// plug is what it takes to change a key of a running guest.
type plug int

const (
	waitsForStop plug = iota
	atOnce
	// afterUnplug needs the guest's system to give up the old device.
	afterUnplug
)

// settle applies what can be applied now.
func (r *call) settle(g *guest) error {
	if g.boot == nil {
		r.applyPending(g)
		return nil
	}
	faults := map[string]string{}
	for _, key := range g.pendingKeys() {
		how := g.plugInContainer(key)
		if g.kind == vm {
			how = g.plugInVM(key)
		}
		obstacle := r.plugObstacle(g.split(key, g.pending[key]), g.node)
		switch {
		case how == waitsForStop:
		case how == afterUnplug && g.boot.system.Hung:
			faults[key] = "hotplug problem - error on hot-unplugging device '" + key + "'" + byVersion(r.opts.Version, "", " - still busy in guest?") + "\n"
		case obstacle != "":
			faults[key] = "hotplug problem - " + obstacle + "\n"
		default:
			r.apply(g, key)
		}
	}
	if len(faults) > 0 {
		return badParams(faults)
	}
	return nil
}

func plugIf(possible bool, how plug) plug {
	if possible {
		return how
	}
	return waitsForStop
}

func among(key, words string) bool { return slices.Contains(strings.Fields(words), key) }

func (g *guest) plugInVM(key string) plug {
	old, wish := g.parts(key), g.split(key, g.pending[key])
	same := func(names string) bool {
		return !slices.ContainsFunc(strings.Fields(names), func(name string) bool { return old[name] != wish[name] })
	}
	replace := afterUnplug
	if g.conf[key] == "" {
		replace = atOnce
	}
	switch name := family(key); {
	case isCloudInitKey(key), among(key, "description hookscript lock migrate_downtime migrate_speed name onboot protection shares startup tags "+
		"vmstatestorage cpulimit cpuunits"):
		return atOnce
	case key == "balloon":
		return plugIf((g.conf[key] == "0") == (g.pending[key] == "0"), atOnce)
	case key == "tablet":
		return plugIf(g.hotplugs("usb"), atOnce)
	case key == "memory":
		return plugIf(g.hotplugs("memory"), atOnce)
	case key == "vcpus":
		return plugIf(g.hotplugs("cpu"), atOnce)
	case name == "net" && same("model macaddr queues mtu"), old["media"] == "cdrom" && same("media"):
		return atOnce
	case name == "net":
		return plugIf(g.hotplugs("network"), replace)
	case isDisk(key) && same("file"):
		return plugIf(same("aio discard iothread queues cache ssd ro"), atOnce)
	case name == "scsi" || name == "virtio":
		return plugIf(g.hotplugs("disk"), replace)
	}
	return waitsForStop
}

func (g *guest) plugInContainer(key string) plug {
	return plugIf(among(family(key), "description onboot startup protection hostname hookscript cores tags lock memory swap cpulimit cpuunits net") ||
		family(key) == "mp" && g.conf[key] == "", atOnce)
}
