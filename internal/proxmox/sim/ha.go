package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/proxmox/sim/param"
)

type haState struct {
	services map[string]*service
	// placements holds the groups of version 8 or the rules of version 9.
	placements map[string]map[string]string
	paused     bool
}

func newHAState() haState {
	return haState{services: map[string]*service{}, placements: map[string]map[string]string{}}
}

func (t *router) addHA() {
	const (
		resources = " /cluster/ha/resources"
		words     = "comment:len(,4096) group:pve-configid max_relocate:int(0,) max_restart:int(0,) failback@9:bool state:started|stopped|enabled|disabled|ignored "
		editing   = " delete:pve-configid-list digest:len(,64)"
	)
	audit, console := need("/", "Sys.Audit"), need("/", "Sys.Console")
	t.add("GET"+resources, "type:ct|vm", audit, (*call).listServices)
	t.add("POST"+resources, words+"sid!:pve-ha-resource-or-vm-id type:ct|vm", console, (*call).createService)
	t.add("GET"+resources+"/{sid}", "", audit, withService("no such resource '%s'", func(r *call, s *service) (reply, error) {
		return r.describeService(s), nil
	}))
	t.add("PUT"+resources+"/{sid}", words+editing, console, withService("no such resource '%s'", (*call).updateService))
	t.add("DELETE"+resources+"/{sid}", "purge@9:bool", console, withService("cannot delete service '%s', not HA managed!", func(r *call, s *service) (reply, error) {
		if err := r.checkQuorum(); err != nil {
			return nil, err
		}
		r.unmanage(s.guest.serviceID())
		return nil, nil
	}))
	t.add("POST"+resources+"/{sid}/migrate", "node!:pve-node", console, withService("no such resource '%s'", (*call).migrateService))
	t.add("GET /cluster/ha/status/current", "", audit, (*call).haStatus)

	id := byVersion(t.version, "group", "rule")
	at := " /cluster/ha/" + id + "s"
	settings := byVersion(t.version, "comment nodes restricted:bool nofailback:bool",
		"type!:node-affinity|resource-affinity comment nodes resources:pve-ha-resource-id-list strict:bool disable:bool affinity:positive|negative")
	t.add("GET"+at, "type@9 resource@9", audit, (*call).listPlacements)
	t.add("POST"+at, settings+" type@8:group| nodes!@8 resources!@9:pve-ha-resource-id-list "+id+"!:pve-configid", console, (*call).createPlacement)
	at += "/{" + id + "}"
	t.add("GET"+at, "", audit, withPlacement(func(r *call, name string) (reply, error) { return r.describePlacement(name), nil }))
	t.add("PUT"+at, settings+editing, console, withPlacement((*call).updatePlacement))
	t.add("DELETE"+at, "", console, withPlacement((*call).deletePlacement))
	if t.version == 9 {
		for pattern, verb := range map[string]string{"GET": "index groups", "POST": "create group"} {
			t.add(pattern+" /cluster/ha/groups", map[string]string{"POST": "group! nodes! comment restricted:bool nofailback:bool"}[pattern], audit,
				func(*call) (reply, error) { return nil, die("cannot %s: ha groups have been migrated to rules", verb) })
		}
	}
}

// guestOf returns the guest that a resource id, or a bare guest id, names.
func (c *Cluster) guestOf(sid string) *guest {
	g := c.guests[atoi(sid[strings.Index(sid, ":")+1:])]
	if g == nil || strings.Contains(sid, ":") && sid != g.serviceID() {
		return nil
	}
	return g
}

func withService(missing string, h func(*call, *service) (reply, error)) handler {
	return func(r *call) (reply, error) {
		g := r.guestOf(r.args["sid"])
		if g == nil || r.ha.services[g.serviceID()] == nil {
			return nil, die(missing, r.args["sid"])
		}
		return h(r, r.ha.services[g.serviceID()])
	}
}

func describeSettings(settings map[string]string) object {
	o := object{}
	for key, value := range settings {
		if o[key] = value; among(key, "max_relocate max_restart failback restricted nofailback strict disable") {
			o[key] = atoi(value)
		}
	}
	return o
}

func (c *Cluster) servicesDigest() string {
	all := map[string]string{}
	for sid, s := range c.ha.services {
		all[sid] = digest(s.settings)
	}
	return digest(all)
}

func (c *Cluster) describeService(s *service) object {
	o := describeSettings(s.settings)
	o["sid"], o["type"], o["digest"] = s.guest.serviceID(), s.guest.kind.pick("vm", "ct"), c.servicesDigest()
	return o
}

func (r *call) listServices() (reply, error) {
	list := []object{}
	for _, sid := range sortedKeys(r.ha.services) {
		if strings.HasPrefix(sid, r.p["type"]) {
			list = append(list, r.describeService(r.ha.services[sid]))
		}
	}
	return list, nil
}

// edited returns settings with the request's changes.
func (r *call) edited(settings map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, settings)
	maps.Copy(all, r.p)
	for _, key := range append(param.List(r.p["delete"]), "delete", "digest", "sid", "rule") {
		delete(all, key)
	}
	return all
}

func (r *call) checkService() error {
	switch group := r.p["group"]; {
	case group != "" && r.opts.Version == 9:
		return die("invalid parameter 'group': ha groups have been migrated to rules")
	case group != "" && r.ha.placements[group] == nil && !r.has("sid"):
		return die("HA group '%s' does not exist", group)
	}
	return cmp.Or(r.checkQuorum(), r.checkDigest(r.servicesDigest()))
}

func (r *call) createService() (reply, error) {
	g := r.guestOf(r.p["sid"])
	switch err := r.checkService(); {
	case err != nil:
		return nil, err
	case g == nil:
		return nil, die("resource '%s' does not exist in cluster", r.p["sid"])
	case r.ha.services[g.serviceID()] != nil:
		return nil, die("create resource failed: resource ID '%s' already defined", g.serviceID())
	}
	r.manage(g, r.edited(nil))
	return nil, nil
}

func (r *call) updateService(s *service) (reply, error) {
	if err := r.checkService(); err != nil {
		return nil, err
	}
	s.settings = r.edited(s.settings)
	s.failed = s.failed && s.wish() != "disabled"
	r.wake(s, haDelay)
	return nil, nil
}

func (r *call) migrateService(s *service) (reply, error) {
	if s.failed {
		return nil, s.errorState()
	}
	s.target = r.findNode(r.p["node"])
	r.wake(s, haDelay)
	return byVersion[reply](r.opts.Version, nil, object{"sid": s.guest.serviceID(), "requested-node": r.p["node"]}), nil
}

func (r *call) haStatus() (reply, error) {
	quorum := object{"id": "quorum", "type": "quorum", "node": r.via.Name, "quorate": bit(r.quorate()), "status": "OK"}
	if !r.quorate() {
		quorum["status"] = "No quorum on node '" + r.via.Name + "'!"
	}
	list := []object{quorum}
	for _, sid := range sortedKeys(r.ha.services) {
		s := r.ha.services[sid]
		list = append(list, object{
			"id": "service:" + sid, "type": "service", "sid": sid, "node": s.guest.node.Name, "state": s.status(), "crm_state": s.status(),
			"request_state": s.wish(), "status": fmt.Sprintf("%s (%s, %s)", sid, s.guest.node.Name, s.status()),
		})
	}
	return list, nil
}

func (c *Cluster) placementKey() string { return byVersion(c.opts.Version, "group", "rule") }

func withPlacement(h func(*call, string) (reply, error)) handler {
	return func(r *call) (reply, error) {
		name := r.args[r.placementKey()]
		if r.ha.placements[name] == nil {
			return nil, die("no such ha %s '%s'", r.placementKey(), name)
		}
		return h(r, name)
	}
}

func (c *Cluster) placementsDigest() string {
	return digest(map[string]string{"": fmt.Sprint(c.ha.placements)})
}

func (c *Cluster) describePlacement(name string) object {
	o := describeSettings(c.ha.placements[name])
	o[c.placementKey()], o["digest"], o["type"] = name, c.placementsDigest(), cmp.Or(c.ha.placements[name]["type"], "group")
	return o
}

func (r *call) listPlacements() (reply, error) {
	list := []object{}
	for _, name := range sortedKeys(r.ha.placements) {
		p := r.ha.placements[name]
		if cmp.Or(r.p["type"], p["type"]) == p["type"] && (!r.has("resource") || slices.Contains(param.List(p["resources"]), r.p["resource"])) {
			list = append(list, r.describePlacement(name))
		}
	}
	return list, nil
}

func (r *call) createPlacement() (reply, error) {
	name := r.p[r.placementKey()]
	if r.ha.placements[name] != nil {
		return nil, die(byVersion(r.opts.Version, "create group failed: ha group ID '%s' already defined",
			"create ha rule failed: HA rule '%s' already defined"), name)
	}
	return r.updatePlacement(name)
}

func (r *call) updatePlacement(name string) (reply, error) {
	if err := cmp.Or(r.checkQuorum(), r.checkDigest(r.placementsDigest())); err != nil {
		return nil, err
	}
	p := r.edited(r.ha.placements[name])
	for _, sid := range param.List(p["resources"]) {
		if r.ha.services[sid] == nil {
			return nil, die("cannot use unmanaged resource(s) %s.", sid)
		}
	}
	for node := range priorities(p["nodes"]) {
		if r.findNode(node) == nil && r.opts.Version == 9 {
			return nil, die("cannot use non-existent node(s) %s.", node)
		}
	}
	r.ha.placements[name] = p
	r.wakeAll(haDelay)
	return nil, nil
}

func (r *call) deletePlacement(name string) (reply, error) {
	for _, sid := range sortedKeys(r.ha.services) {
		if r.ha.services[sid].settings["group"] == name {
			return nil, die("delete group failed: ha group is used by service '%s'", sid)
		}
	}
	delete(r.ha.placements, name)
	return nil, nil
}
