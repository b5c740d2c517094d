package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// addGuests declares what VMs and containers have in common.
func (t *router) addGuests(k kind) {
	at, audit := k.path(), needOnGuest("VM.Audit")
	bandwidth := k.pick("bwlimit:int(0,) ", "bwlimit:num(0,) ")
	bind := func(h func(*call, kind) (reply, error)) handler {
		return func(r *call) (reply, error) { return h(r, k) }
	}
	t.add("GET /nodes/{node}/"+string(k), k.pick("full:bool", ""), nil, bind((*call).listGuests))
	t.add("GET"+at+"/config", "current:bool", audit, withGuest(k, (*call).readConfig))
	t.add("GET"+at+"/pending", "", audit, withGuest(k, (*call).readPending))
	t.add("GET"+at+"/status/current", "", audit, withGuest(k, (*call).readStatus))
	t.add("GET"+at+"/snapshot", "", audit, withGuest(k, (*call).listSnapshots))
	t.add("POST"+at+"/snapshot", "snapname!:pve-configid description", needOnGuest("VM.Snapshot"), bind((*call).takeSnapshot), forks, locks)
	t.add("GET"+at+"/feature", "feature!:snapshot|clone|copy", audit, withGuest(k, (*call).hasFeature))
	t.add("DELETE"+at, "purge:bool destroy-unreferenced-disks:bool "+k.pick("skiplock:bool", "force:bool"),
		needOnGuest("VM.Allocate"), withGuest(k, (*call).destroy), forks, locks)
	t.add("POST"+at+"/template", "", needOnGuest("VM.Allocate"), withGuest(k, (*call).makeTemplate), forks, locks)
	t.add("PUT"+at+"/resize", "disk! size! digest:len(,40) "+k.pick("skiplock:bool", ""), needOnGuest("VM.Config.Disk"), bind((*call).resize), forks, locks)
	t.add("POST"+at+"/clone", "newid!:pve-vmid description full:bool pool:pve-poolid storage:pve-storage-id target:pve-node "+bandwidth+
		k.pick("name:dns-name format:raw|qcow2|vmdk", "hostname:dns-name"), (*call).mayClone, bind((*call).clone), forks, locks, allocates)
	t.add("POST"+at+"/migrate", "target!:pve-node online:bool "+bandwidth+
		k.pick("with-local-disks:bool targetstorage with-conntrack-state@9:bool migration_type:secure|insecure", "restart:bool timeout:int target-storage"),
		needOnGuest("VM.Migrate"), bind((*call).migrate), forks, locks)
	t.addPower(k)
	t.addConsole(k)
}

// shown gives a value the type that it has in a reply.
func (g *guest) shown(key, value string) reply {
	switch rule, _ := g.keys.Find(key); {
	case key == "cipassword":
		return "**********"
	case rule.Type == "integer" || rule.Type == "boolean":
		return atoi(value)
	}
	return value
}

func (r *call) readConfig(g *guest) (reply, error) {
	conf := g.wished()
	if r.on("current") {
		conf = g.conf
	}
	o := object{"digest": g.digest()}
	for key, value := range conf {
		o[key] = g.shown(key, value)
	}
	return o, nil
}

func (r *call) readPending(g *guest) (reply, error) {
	list := []object{{"key": "digest", "value": g.digest()}}
	for _, key := range sortedKeys(g.conf) {
		o := object{"key": key, "value": g.shown(key, g.conf[key])}
		if value, ok := g.pending[key]; ok {
			o["pending"] = g.shown(key, value)
		}
		if force, ok := g.drops[key]; ok {
			o["delete"] = 1 + bit(force)
		}
		list = append(list, o)
	}
	for _, key := range sortedKeys(g.pending) {
		if _, ok := g.conf[key]; !ok {
			list = append(list, object{"key": key, "pending": g.shown(key, g.pending[key])})
		}
	}
	return list, nil
}

// figures is what both a guest's status and the statistics say.
func (c *Cluster) figures(g *guest) object {
	var disk int64
	for _, key := range append(g.bootOrder(), "rootfs") {
		if parts := g.parts(key); isDisk(key) && parts["media"] != "cdrom" && disk == 0 {
			disk, _ = parseSize(parts["size"], 1)
		}
	}
	cpus := cmp.Or(atoi(g.conf["cores"]), 1) * cmp.Or(atoi(g.conf["sockets"]), 1)
	if g.kind == container && g.conf["cores"] == "" {
		cpus = cmp.Or(atoi(g.conf["cpulimit"]), g.node.CPUs)
	}
	o := object{
		"name": g.name(), "status": "stopped", "cpus": cpus, "maxmem": g.memory(), "maxdisk": disk,
		"cpu": 0, "mem": 0, "disk": 0, "netin": 0, "netout": 0, "uptime": 0,
	}
	if g.boot != nil {
		o["status"], o["mem"], o["uptime"] = "running", g.memory()/2, int(time.Since(g.boot.at).Seconds())
	}
	return o
}

func (c *Cluster) summary(g *guest) object {
	o := c.figures(g)
	o["vmid"] = g.id
	g.copyKeys(o, "tags", "lock")
	if g.isTemplate() {
		o["template"] = 1
	}
	if g.boot != nil {
		o["pid"] = g.boot.pid
	}
	if g.kind == container {
		o["type"], o["swap"], o["maxswap"], o["diskread"], o["diskwrite"] = container, 0, int64(atoi(g.conf["swap"]))*mib, 0, 0
		return o
	}
	if c.opts.Version == 9 {
		o["memhost"] = o["mem"]
	}
	if len(g.keysOf("serial")) > 0 {
		o["serial"] = 1
	}
	return o
}

// keysOf returns the keys in force of one family, in order.
func (g *guest) keysOf(name string) []string {
	var keys []string
	for key := range g.conf {
		if family(key) == name {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b string) int { return atoi(a[len(name):]) - atoi(b[len(name):]) })
	return keys
}

func (g *guest) bootOrder() []string {
	return strings.FieldsFunc(g.parts("boot")["order"], func(r rune) bool { return r == ';' })
}

func (r *call) listGuests(k kind) (reply, error) {
	if r.strike(Vanished) {
		return nil, die("Configuration file 'nodes/%s/qemu-server/999999.conf' does not exist", r.node.Name)
	}
	list := []object{}
	for _, g := range r.sortedGuests() {
		if g.kind == k && g.node == r.node && r.can(guestPath(g.id), "VM.Audit") {
			list = append(list, r.summary(g))
		}
	}
	return list, nil
}

func (r *call) readStatus(g *guest) (reply, error) {
	o := r.summary(g)
	o["ha"] = object{"managed": 0}
	if s := r.ha.services[g.serviceID()]; s != nil && s.managed() {
		o["ha"] = object{"managed": 1, "state": s.status()}
	}
	if g.kind == container {
		return o, nil
	}
	o["qmpstatus"] = o["status"]
	if g.parts("agent")["enabled"] == "1" {
		o["agent"] = 1
	}
	if g.boot == nil {
		return o, nil
	}
	if g.boot.paused {
		o["qmpstatus"] = "paused"
	}
	nics := object{}
	for _, key := range g.keysOf("net") {
		nics[fmt.Sprintf("tap%di%s", g.id, key[len("net"):])] = object{"netin": 0, "netout": 0}
		o["nics"] = nics
	}
	for _, resource := range byVersion(r.opts.Version, nil, []string{"cpu", "io", "memory"}) {
		o["pressure"+resource+"some"], o["pressure"+resource+"full"] = 0, 0
	}
	return o, nil
}

func (r *call) listSnapshots(g *guest) (reply, error) {
	var list []object
	for _, s := range g.snapshots {
		o := object{"name": s.name, "description": s.description, "snaptime": s.taken.Unix(), "vmstate": 0}
		if s.parent != "" {
			o["parent"] = s.parent
		}
		list = append(list, o)
	}
	current := object{"name": "current", "description": "You are here!", "digest": g.digest(), "running": bit(g.boot != nil)}
	g.copyKeys(current, "parent")
	return append(list, current), nil
}

// allDisks reports whether every disk of g passes the test.
func (c *Cluster) allDisks(g *guest, test func(*volume) bool) bool {
	for _, a := range c.attachments(g, g.conf) {
		if isDisk(a.key) && !a.medium && !a.isCloudInit() && !test(a.volume) {
			return false
		}
	}
	return true
}

func (r *call) takeSnapshot(k kind) (reply, error) {
	return r.forkLocked(k, k.task("snapshot"), func(r *call, g *guest) error {
		name := r.p["snapname"]
		for _, s := range g.snapshots {
			if s.name == name {
				return die("snapshot name '%s' already used", name)
			}
		}
		if !r.allDisks(g, (*volume).canSnapshot) {
			return die("snapshot feature is not available")
		}
		g.snapshots = append(g.snapshots, snapshot{name: name, description: r.p["description"], parent: g.conf["parent"], taken: time.Now()})
		g.conf["parent"] = name
		return nil
	})
}

func (r *call) hasFeature(g *guest) (reply, error) {
	has := r.allDisks(g, func(v *volume) bool {
		return r.p["feature"] == "copy" || r.p["feature"] == "snapshot" && v.canSnapshot() || r.p["feature"] == "clone" && g.canLink(v)
	})
	if g.kind == container {
		return object{"hasFeature": bit(has)}, nil
	}
	nodes := []string{}
	for _, n := range r.nodes {
		if n == g.node || r.allDisks(g, func(v *volume) bool { return v.store.Shared && v.store.enabledOn(n) }) {
			nodes = append(nodes, n.Name)
		}
	}
	return object{"hasFeature": bit(has), "nodes": nodes}, nil
}
