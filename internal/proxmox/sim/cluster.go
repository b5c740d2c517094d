package sim

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/proxmox/sim/param"
)

const (
	clusterName  = "simulated"
	repoID       = "0123456789abcdef"
	nodeDisk     = 100 * gib
	searchDomain = "lab.test"
	nameServer   = "127.0.0.1"
)

func (t *router) addCluster() {
	audit := need("/nodes/{node}", "Sys.Audit")
	t.add("GET /version", "", nil, (*call).readVersion)
	t.add("GET /cluster/status", "", need("/", "Sys.Audit"), (*call).clusterStatus)
	t.add("GET /cluster/resources", "type:vm|storage|node|sdn", nil, (*call).listResources)
	t.add("GET /cluster/nextid", "vmid:pve-vmid", nil, (*call).nextID)
	t.add("GET /cluster/options", "", nil, (*call).readOptions)
	t.add("PUT /cluster/options", "next-id tag-style delete", need("/", "Sys.Modify"), (*call).updateOptions)
	t.add("GET /nodes", "", nil, (*call).listNodes)
	t.add("GET /nodes/{node}/version", "", nil, (*call).readVersion)
	t.add("GET /nodes/{node}/status", "", audit, (*call).nodeStatus)
	t.add("GET /nodes/{node}/dns", "", audit, func(*call) (reply, error) { return object{"search": searchDomain, "dns1": nameServer}, nil })
}

func (c *Cluster) fullVersion() string { return byVersion(c.opts.Version, "8.4.21", "9.1.6") }

func (r *call) readVersion() (reply, error) {
	return object{"version": r.fullVersion(), "release": r.fullVersion()[:3], "repoid": repoID}, nil
}

func (c *Cluster) quorate() bool {
	alive := 0
	for _, n := range c.nodes {
		alive += bit(n.state != Dead)
	}
	return !c.quorumLost && 2*alive > len(c.nodes)
}

func (c *Cluster) checkQuorum() error {
	if !c.quorate() {
		return die("cluster not ready - no quorum?")
	}
	return nil
}

func (r *call) clusterStatus() (reply, error) {
	var list []object
	if len(r.nodes) > 1 {
		list = append(list, object{"type": "cluster", "id": "cluster", "name": clusterName, "nodes": len(r.nodes), "quorate": bit(r.quorate()), "version": 1})
	}
	for _, n := range r.nodes {
		list = append(list, object{
			"type": "node", "id": "node/" + n.Name, "name": n.Name, "nodeid": n.index + 1, "ip": n.Address,
			"level": "", "local": bit(n == r.via), "online": bit(n.state != Dead),
		})
	}
	return list, nil
}

func (c *Cluster) memoryInUse(n *node) int64 {
	used := n.MemoryUsed
	for _, g := range c.guests {
		if g.node == n && g.boot != nil {
			used += g.memory()
		}
	}
	return min(used, n.Memory)
}

// refreshStats does what each node's statistics daemon does every ten seconds.
// Figures are kept by id, so they outlive a guest and greet its successor.
func (c *Cluster) refreshStats() {
	for _, n := range c.nodes {
		n.reported = c.memoryInUse(n)
	}
	for id, g := range c.guests {
		if g.node.state == Dead {
			continue
		}
		o := c.figures(g)
		o["maxcpu"], o["template"], o["diskread"], o["diskwrite"] = o["cpus"], bit(g.isTemplate()), 0, 0
		if c.opts.Version == 9 {
			o["memhost"] = o["mem"]
		}
		delete(o, "cpus")
		c.stats[id] = o
	}
}

func (c *Cluster) uptime() int { return int(time.Since(c.started).Seconds()) + 1 }

func (r *call) nodeResource(n *node) object {
	o := object{"type": "node", "id": "node/" + n.Name, "node": n.Name, "level": "", "status": "online"}
	if n.state == Dead {
		o["status"] = "offline"
	}
	if r.can("/nodes/"+n.Name, "Sys.Audit") {
		o["maxcpu"], o["maxmem"], o["maxdisk"] = n.CPUs, n.Memory, nodeDisk
		if n.state != Dead {
			o["cpu"], o["mem"], o["disk"], o["uptime"] = 0.01, n.reported, nodeDisk/10, r.uptime()
		}
	}
	return o
}

func (r *call) listNodes() (reply, error) {
	var list []object
	for _, n := range r.nodes {
		o := r.nodeResource(n)
		o["ssl_fingerprint"] = n.cert.fingerprint()
		list = append(list, o)
	}
	return list, nil
}

// guestResource joins what is current at once with figures that lag.
func (r *call) guestResource(g *guest) object {
	o := object{"status": "unknown"}
	maps.Copy(o, r.stats[g.id])
	o["id"], o["type"], o["vmid"], o["node"] = fmt.Sprintf("%s/%d", g.kind, g.id), g.kind, g.id, g.node.Name
	g.copyKeys(o, "tags", "lock")
	if g.pool != "" && r.can("/pool/"+g.pool, "Pool.Audit") {
		o["pool"] = g.pool
	}
	if s := r.ha.services[g.serviceID()]; s != nil {
		o["hastate"] = s.status()
	}
	return o
}

func (r *call) listResources() (reply, error) {
	list := []object{}
	wanted := func(kind string) bool { return cmp.Or(r.p["type"], kind) == kind }
	for _, name := range sortedKeys(r.pools) {
		if wanted("pool") && r.can("/pool/"+name, "Pool.Audit") {
			list = append(list, object{"type": "pool", "id": "/pool/" + name, "pool": name})
		}
	}
	for _, g := range r.sortedGuests() {
		if wanted("vm") && r.can(guestPath(g.id), "VM.Audit") {
			list = append(list, r.guestResource(g))
		}
	}
	for _, n := range r.nodes {
		if wanted("node") {
			o := r.nodeResource(n)
			o["cgroup-mode"] = 2
			list = append(list, o)
		}
		list = append(list, r.zoneResources(n)...)
		for _, s := range r.storages {
			if wanted("storage") && s.enabledOn(n) && r.can(s.aclPath(), "Datastore.Audit") {
				list = append(list, s.resource(n))
			}
		}
	}
	return list, nil
}

// properties splits a property string whose keys are all named.
func properties(text string) map[string]string {
	values := map[string]string{}
	for part := range strings.SplitSeq(text, ",") {
		if key, value, ok := strings.Cut(part, "="); ok {
			values[key] = value
		}
	}
	return values
}

func (r *call) nextID() (reply, error) {
	if r.has("vmid") {
		if r.guests[r.vmid()] != nil {
			return nil, badParam("vmid", "VM %d already exists", r.vmid())
		}
		return r.p["vmid"], nil
	}
	limits := properties(r.datacenter["next-id"])
	lower, upper := cmp.Or(atoi(limits["lower"]), 100), cmp.Or(atoi(limits["upper"]), 1000000)
	for id := lower; id < upper; id++ {
		if r.guests[id] == nil {
			return strconv.Itoa(id), nil
		}
	}
	return nil, die("unable to get any free VMID in range [%d, %d]", lower, upper)
}

func (r *call) readOptions() (reply, error) {
	o := object{}
	for key, value := range r.datacenter {
		if key == "tag-style" || r.can("/", "Sys.Audit") {
			o[key] = properties(value)
		}
	}
	return o, nil
}

func (r *call) updateOptions() (reply, error) {
	maps.Copy(r.datacenter, r.p)
	for _, key := range append(param.List(r.p["delete"]), "delete") {
		delete(r.datacenter, key)
	}
	return nil, nil
}

func (r *call) nodeStatus() (reply, error) {
	n, used := r.node, r.memoryInUse(r.node)
	memory := object{"total": n.Memory, "used": used, "free": n.Memory - used}
	cpu := object{
		"cpus": n.CPUs, "cores": n.CPUs, "sockets": 1, "model": "Simulated CPU", "mhz": "3000.000", "user_hz": 100,
		"hvm": "1", "flags": "fpu sse sse2 ssse3 sse4_1 sse4_2 popcnt cx16 lahf_lm aes avx avx2 svm",
	}
	if n.NoKVM {
		cpu["hvm"], cpu["flags"] = "", "fpu sse sse2 ssse3 sse4_1 sse4_2 popcnt cx16 lahf_lm aes avx avx2"
	}
	if r.opts.Version == 9 {
		memory["available"], cpu["family"], cpu["vendor"] = n.Memory-used, "26", "AuthenticAMD"
	}
	return object{
		"memory": memory, "cpuinfo": cpu, "cpu": 0, "wait": 0, "idle": 0, "uptime": r.uptime(), "loadavg": []string{"0.00", "0.00", "0.00"},
		"swap": object{"total": 0, "used": 0, "free": 0}, "ksm": object{"shared": 0}, "boot-info": object{"mode": "legacy-bios"},
		"rootfs":         object{"total": nodeDisk, "used": nodeDisk / 10, "free": nodeDisk / 10 * 9, "avail": nodeDisk / 10 * 9},
		"current-kernel": object{"sysname": "Linux", "release": "6.14.0-sim", "version": "#1", "machine": "x86_64"},
		"kversion":       "Linux 6.14.0-sim #1", "pveversion": "pve-manager/" + r.fullVersion() + "/" + repoID,
	}, nil
}
