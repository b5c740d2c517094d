package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/proxmox/sim/param"
)

// SDNKind is a kind of SDN object.
type SDNKind string

// The kinds of SDN object. Controllers and fabrics can only be listed, and staged by StageSDN.
const (
	Zone       SDNKind = "zone"
	Vnet       SDNKind = "vnet"
	Subnet     SDNKind = "subnet"
	Controller SDNKind = "controller"
	Fabric     SDNKind = "fabric"
)

// section is the keys of one object in a config file.
type section = map[string]string

// SDNConfig holds the keys of each SDN object, by kind and id.
type SDNConfig map[SDNKind]map[string]map[string]string

func (s SDNConfig) clone() SDNConfig {
	copied := SDNConfig{}
	for _, kind := range []SDNKind{Zone, Vnet, Subnet, Controller, Fabric} {
		copied[kind] = map[string]section{}
		for id, keys := range s[kind] {
			copied[kind][id] = maps.Clone(keys)
		}
	}
	return copied
}

type sdnState struct {
	staged, running SDNConfig
	// version counts the applies.
	version   int
	lockToken string
	// leases holds what the built-in IPAM gave out, by MAC.
	leases map[string]sdnLease
}

func newSDNState() sdnState {
	return sdnState{staged: SDNConfig{}.clone(), running: SDNConfig{}.clone(), leases: map[string]sdnLease{}}
}

const (
	sdnViewWords = "pending:bool running:bool "
	sdnLockWords = "lock-token@9 "
	sdnEditWords = sdnLockWords + "delete:pve-configid-list digest "
)

func (t *router) addSDN() {
	allocate := need("/sdn", "SDN.Allocate")
	t.add("GET /cluster/sdn", "", need("/sdn", "SDN.Audit"), (*call).sdnIndex)
	t.add("PUT /cluster/sdn", sdnLockWords+"release-lock@9:bool", allocate, (*call).applySDN, forks)
	t.add("GET /cluster/sdn/controllers", sdnViewWords, nil, func(r *call) (reply, error) { return r.listOpaque(Controller), nil })
	if t.version == 9 {
		t.add("POST /cluster/sdn/lock", "allow-pending:bool", allocate, (*call).lockSDN)
		t.add("DELETE /cluster/sdn/lock", "lock-token force:bool", allocate, (*call).unlockSDN)
		t.add("POST /cluster/sdn/rollback", "lock-token release-lock:bool", allocate, (*call).rollBackSDN)
		t.add("GET /cluster/sdn/fabrics/all", sdnViewWords, nil, func(r *call) (reply, error) {
			return object{"fabrics": r.listOpaque(Fabric), "nodes": []object{}}, nil
		})
	}
	t.addZones()
	t.addVnets()
	t.addSubnets()
	t.addNodeNetwork()
}

func (r *call) sdnIndex() (reply, error) {
	var list []object
	for id := range strings.FieldsSeq("vnets zones controllers ipams dns" + byVersion(r.opts.Version, "", " fabrics")) {
		list = append(list, object{"id": id})
	}
	return list, nil
}

// perlLine is how Perl ends an error that has no newline of its own.
func (c *Cluster) perlLine(file string, eight, nine int) string {
	return fmt.Sprintf(" at /usr/share/perl5/PVE/%s.pm line %d.", file, byVersion(c.opts.Version, eight, nine))
}

// underSDNLock runs change if the global lock allows. Any error becomes a 500 that starts with what.
func (r *call) underSDNLock(what string, change func() error) error {
	var err error
	switch {
	case !r.quorate():
		err = die("cfs-lock 'domain-sdn' error: no quorum!")
	case r.sdn.lockToken != "" && r.p["lock-token"] != r.sdn.lockToken:
		err = die("invalid lock token provided!%s", r.perlLine("Network/SDN", 0, 281))
	default:
		err = change()
	}
	if err == nil {
		return nil
	}
	f := asFailure(err)
	if f.fields == nil {
		return die("%s: %v", what, err)
	}
	text := fmt.Sprint(f.code, " ", f.Error())
	for _, name := range sortedKeys(f.fields) {
		text += "\n" + name + ": " + f.fields[name]
	}
	return die("%s: %s", what, text)
}

// editSDN runs an edit of the staged objects of one kind.
func (r *call) editSDN(verb string, kind SDNKind, change func(staged map[string]section) error) (reply, error) {
	return nil, r.underSDNLock(fmt.Sprintf("%s sdn %s object failed", verb, kind), func() error { return change(r.sdn.staged[kind]) })
}

func errNoSDN(kind SDNKind, id string) error {
	if kind == Zone {
		return die("sdn '%s' does not exist", id)
	}
	return die("sdn %s '%s' does not exist", kind, id)
}

// sdnKeys returns the request's parameters as the keys of an object that may
// have those in allowed, where a required one ends in "!".
func (r *call) sdnKeys(kind SDNKind, allowed string) (section, error) {
	keys, options := section{}, param.Declare(r.opts.Version, allowed)
	for _, name := range sortedKeys(r.p) {
		value := r.p[name]
		if slices.Contains([]string{string(kind), "type", "lock-token", "digest", "delete"}, name) {
			continue
		}
		if _, ok := options[name]; !ok {
			return nil, die("unexpected property '%s'", name)
		}
		if strings.ContainsAny(value, "\r\n") {
			return nil, die("property contains a line feed")
		}
		if name == "nodes" {
			value = strings.Join(slices.Compact(slices.Sorted(slices.Values(param.List(value)))), ",")
		}
		keys[name] = strings.TrimSpace(value)
	}
	return keys, nil
}

// sdnCreated returns the keys of a new object.
func (r *call) sdnCreated(kind SDNKind, allowed string) (section, error) {
	keys, err := r.sdnKeys(kind, allowed)
	if err != nil {
		return nil, err
	}
	for name, rule := range param.Declare(r.opts.Version, allowed) {
		if rule.Required && !r.has(name) {
			return nil, die("missing value for required option '%s'", name)
		}
	}
	keys["type"] = cmp.Or(r.p["type"], string(kind))
	maps.DeleteFunc(keys, func(_, value string) bool { return value == "" })
	return keys, nil
}

// sdnUpdated returns the keys that an object would have after the request.
func (r *call) sdnUpdated(kind SDNKind, old section, allowed string) (section, error) {
	changes, err := r.sdnKeys(kind, allowed)
	if err = cmp.Or(r.checkDigest(r.sdnDigest(kind)), err); err != nil {
		return nil, err
	}
	keys, options := maps.Clone(old), param.Declare(r.opts.Version, allowed)
	for _, name := range param.List(r.p["delete"]) {
		switch rule, ok := options[name]; {
		case !ok:
			return nil, die("no such option '%s'", name)
		case rule.Required:
			return nil, die("unable to delete required option '%s'", name)
		case r.has(name):
			return nil, die("cannot set and delete property '%s' at the same time!", name)
		}
		delete(keys, name)
	}
	maps.Copy(keys, changes)
	maps.DeleteFunc(keys, func(_, value string) bool { return value == "" })
	return keys, nil
}

func (c *Cluster) sdnDigest(kind SDNKind) string {
	return digest(section{"": fmt.Sprint(c.sdn.staged[kind])})
}

func sdnValue(key, value string) reply {
	switch key {
	case "mtu", "tag", "vxlan-port", "vlanaware", "isolate-ports", "snat", "bridge-disable-mac-learning", "asn":
		if n, err := strconv.Atoi(value); err == nil {
			return n
		}
	case "dhcp-range":
		return strings.Split(value, "\x00")
	}
	return value
}

func sdnObject(keys section) object {
	o := object{}
	for key, value := range keys {
		o[key] = sdnValue(key, value)
	}
	return o
}

// pendingObject shows an object as it runs, and under "pending" how its staged form differs.
func pendingObject(running, staged section) object {
	o, pending := sdnObject(running), object{}
	if maps.Equal(running, staged) {
		return o
	}
	for key := range running {
		if _, kept := staged[key]; !kept && staged != nil {
			pending[key] = "deleted"
		}
	}
	for key, value := range staged {
		if key == "type" || key == "vnet" {
			o[key] = value
		} else if running[key] != value {
			pending[key] = sdnValue(key, value)
		}
	}
	o["pending"], o["state"] = pending, "changed"
	if running == nil {
		o["state"] = "new"
	} else if staged == nil {
		o["state"] = "deleted"
	}
	return o
}

// sdnView returns the objects of a kind as pending=1, running=1 or neither shows them.
func (r *call) sdnView(kind SDNKind) map[string]object {
	view, staged, running := map[string]object{}, r.sdn.staged[kind], r.sdn.running[kind]
	for _, id := range append(sortedKeys(staged), sortedKeys(running)...) {
		var o object
		var sum reply
		switch {
		case r.on("pending"):
			o = pendingObject(running[id], staged[id])
			if pending, _ := o["pending"].(object); r.opts.Version == 8 {
				if ranges, ok := pending["dhcp-range"].([]string); ok {
					pending["dhcp-range"] = strings.Join(slices.Sorted(slices.Values(ranges)), ",")
				}
			}
		case r.on("running") && running[id] != nil:
			o = sdnObject(running[id])
		case !r.on("running") && staged[id] != nil:
			o, sum = sdnObject(staged[id]), r.sdnDigest(kind)
		default:
			continue
		}
		o["digest"], view[id] = sum, o
		if kind == Fabric {
			o["id"] = id
		} else {
			o[string(kind)] = id
		}
	}
	return view
}

// listSDN returns the objects of a kind that pass keep, by id.
func (r *call) listSDN(kind SDNKind, keep func(id string, o object) bool) []object {
	list, view := []object{}, r.sdnView(kind)
	for _, id := range sortedKeys(view) {
		if keep(id, view[id]) {
			list = append(list, view[id])
		}
	}
	return list
}

func (r *call) readSDN(kind SDNKind) (object, error) {
	id := r.args[string(kind)]
	if o := r.sdnView(kind)[id]; o != nil {
		return o, nil
	}
	return nil, errNoSDN(kind, id)
}

func (r *call) listOpaque(kind SDNKind) []object {
	return r.listSDN(kind, func(id string, _ object) bool {
		return r.can(fmt.Sprintf("/sdn/%ss/%s", kind, id), "SDN.Audit", "SDN.Allocate")
	})
}

// hasEdits reports whether objects of a kind differ from what runs.
func (s *sdnState) hasEdits(kind SDNKind) bool {
	return !maps.EqualFunc(s.staged[kind], s.running[kind], maps.Equal)
}

func (r *call) lockSDN() (reply, error) {
	token := uuid.NewString()
	return token, r.underSDNLock("could not acquire lock for SDN config", func() error {
		// Proxmox does not look at fabrics here.
		if !r.on("allow-pending") && slices.ContainsFunc([]SDNKind{Zone, Vnet, Subnet, Controller}, r.sdn.hasEdits) {
			return die("configuration has pending changes%s", r.perlLine("API2/Network/SDN", 0, 146))
		}
		r.sdn.lockToken = token
		return nil
	})
}

func (r *call) unlockSDN() (reply, error) {
	if r.on("force") {
		r.sdn.lockToken = ""
	}
	return nil, r.underSDNLock("could not release lock", func() error { r.sdn.lockToken = ""; return nil })
}

// releaseSDN needs release-lock=1: the schema's default of 1 is never filled in.
func (r *call) releaseSDN() {
	if r.on("release-lock") {
		r.sdn.lockToken = ""
	}
}

func (r *call) rollBackSDN() (reply, error) {
	return nil, r.underSDNLock("could not rollback SDN configuration", func() error {
		r.sdn.staged = r.sdn.running.clone()
		r.releaseSDN()
		return nil
	})
}

// applySDN commits everyone's edits before it starts its task.
func (r *call) applySDN() (reply, error) {
	if err := r.underSDNLock("could not commit SDN config", func() error {
		r.sdn.running = r.sdn.staged.clone()
		r.sdn.version++
		r.releaseSDN()
		return nil
	}); err != nil {
		return nil, err
	}
	return r.fork("reloadnetworkall", "", (*call).reloadAllNodes)
}
