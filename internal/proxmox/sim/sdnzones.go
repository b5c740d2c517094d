package sim

import (
	"cmp"
	"slices"
	"strings"
)

const (
	zoneWords = `nodes:pve-node-list mtu:int ipam dhcp:dnsmasq| dns reversedns dnszone:dns-name
		bridge bridge-disable-mac-learning:bool peers:ip-list vxlan-port:int(1,65536) `
	vnetWords = "alias:vnet-alias isolate-ports:bool vlanaware:bool "
	vnetKeys  = "zone! tag alias vlanaware isolate-ports"
)

// zoneKeys names the keys that a type of zone has.
func zoneKeys(version int, zoneType string) string {
	const common = "nodes mtu dns reversedns dnszone ipam "
	switch zoneType {
	case "vlan":
		return common + "bridge! bridge-disable-mac-learning"
	case "vxlan":
		return common + "vxlan-port " + byVersion(version, "peers!", "peers")
	}
	return common + "dhcp"
}

func (t *router) addZones() {
	const one = " /cluster/sdn/zones/{zone}"
	allocate := need("/sdn/zones/{zone}", "SDN.Allocate")
	t.add("GET /cluster/sdn/zones", sdnViewWords+"type:evpn|faucet|qinq|simple|vlan|vxlan", nil, (*call).listZones)
	t.add("POST /cluster/sdn/zones", zoneWords+sdnLockWords+"zone!:pve-sdn-zone-id type!:simple|vlan|vxlan", need("/sdn/zones", "SDN.Allocate"), (*call).createZone)
	t.add("GET"+one, sdnViewWords, allocate, func(r *call) (reply, error) { return r.readSDN(Zone) })
	t.add("PUT"+one, zoneWords+sdnEditWords, allocate, (*call).updateZone)
	t.add("DELETE"+one, sdnLockWords, allocate, (*call).deleteZone)
}

func (r *call) listZones() (reply, error) {
	return r.listSDN(Zone, func(id string, o object) bool {
		return r.can("/sdn/zones/"+id, "SDN.Audit", "SDN.Allocate") && (!r.has("type") || o["type"] == r.p["type"])
	}), nil
}

// checkZone knows one IPAM, the built-in one, and no DNS server.
func checkZone(zone section) error {
	for _, key := range []string{"dns", "reversedns"} {
		if zone[key] != "" {
			return badParam(key, "%s don't exist", zone[key])
		}
	}
	switch {
	case zone["dnszone"] != "":
		return badParam("dnszone", "missing dns server")
	case cmp.Or(zone["ipam"], "pve") != "pve":
		return badParam("ipam", "%s not existing", zone["ipam"])
	case zone["type"] == "vxlan" && zone["peers"] == "":
		const fault = "must have exactly one of peers / fabric defined"
		return badParams(section{"peers": fault, "fabric": fault})
	}
	return nil
}

func (r *call) createZone() (reply, error) {
	id := r.p["zone"]
	zone, err := r.sdnCreated(Zone, zoneKeys(r.opts.Version, r.p["type"]))
	if err = cmp.Or(err, r.checkQuorum()); err != nil {
		return nil, err
	}
	return r.editSDN("create", Zone, func(zones map[string]section) error {
		if zones[id] != nil {
			return die("sdn zone object ID '%s' already defined", id)
		}
		if err := checkZone(zone); err != nil {
			return err
		}
		zones[id] = zone
		return nil
	})
}

func (r *call) updateZone() (reply, error) {
	id := r.args["zone"]
	return r.editSDN("update", Zone, func(zones map[string]section) error {
		if zones[id] == nil {
			return errNoSDN(Zone, id)
		}
		zone, err := r.sdnUpdated(Zone, zones[id], zoneKeys(r.opts.Version, zones[id]["type"]))
		if err != nil {
			return err
		}
		hasSubnet := slices.ContainsFunc(sortedKeys(r.sdn.staged[Subnet]), func(subnet string) bool { return strings.HasPrefix(subnet, id+"-") })
		if zone["ipam"] != zones[id]["ipam"] && hasSubnet {
			return badParam("ipam", "can't change ipam if a subnet is already defined in this zone")
		}
		if err := checkZone(zone); err != nil {
			return err
		}
		zones[id] = zone
		return nil
	})
}

func (r *call) deleteZone() (reply, error) {
	id := r.args["zone"]
	return r.editSDN("delete", Zone, func(zones map[string]section) error {
		if zones[id] == nil {
			return errNoSDN(Zone, id)
		}
		if vnets := r.sdn.staged.having(Vnet, "zone", id); len(vnets) > 0 {
			return die("zone %s is used by vnet %s%s", id, vnets[0], r.perlLine("Network/SDN/Zones/Plugin", 159, 160))
		}
		delete(zones, id)
		return nil
	})
}

// having returns the ids of the objects whose key has this value.
func (s SDNConfig) having(kind SDNKind, key, value string) []string {
	return slices.DeleteFunc(sortedKeys(s[kind]), func(id string) bool { return s[kind][id][key] != value })
}

// zoneOf returns the keys of a vnet's zone, or nil.
func (s SDNConfig) zoneOf(vnet string) section { return s[Zone][s[Vnet][vnet]["zone"]] }

func zoneCovers(zone section, n *node) bool {
	return zone["nodes"] == "" || slices.Contains(strings.Split(zone["nodes"], ","), n.Name)
}

func (t *router) addVnets() {
	const one = " /cluster/sdn/vnets/{vnet}"
	words := vnetWords + byVersion(t.version, "tag:int ", "tag:int(1,16777215) ")
	t.add("GET /cluster/sdn/vnets", sdnViewWords, nil, (*call).listVnets)
	t.add("POST /cluster/sdn/vnets", words+sdnLockWords+"vnet!:pve-sdn-vnet-id zone! type:vnet|", need("/sdn/zones/{zone}", "SDN.Allocate"), (*call).createVnet)
	t.add("GET"+one, sdnViewWords, needOnVnet("SDN.Audit", "SDN.Allocate"), func(r *call) (reply, error) { return r.readSDN(Vnet) })
	t.add("PUT"+one, words+sdnEditWords+"zone", needOnVnet("SDN.Allocate"), (*call).updateVnet)
	t.add("DELETE"+one, sdnLockWords, needOnVnet("SDN.Allocate"), (*call).deleteVnet)
}

// needOnVnet finds the vnet among the staged ones, so one whose deletion is staged cannot be read even as it runs.
func needOnVnet(privileges ...string) guard {
	return func(r *call) error {
		id := r.args["vnet"]
		if r.sdn.staged[Vnet][id] == nil {
			return errNoSDN(Vnet, id)
		}
		return r.require(r.sdn.staged.bridgePath(id), privileges...)
	}
}

// bridgePath is the ACL path of a vnet, or else of a plain bridge.
func (s SDNConfig) bridgePath(name string) string {
	return "/sdn/zones/" + cmp.Or(s[Vnet][name]["zone"], "localnetwork") + "/" + name
}

func (r *call) listVnets() (reply, error) {
	return r.listSDN(Vnet, func(id string, o object) bool {
		zone, _ := o["zone"].(string)
		return r.can("/sdn/zones/"+cmp.Or(zone, r.sdn.staged[Vnet][id]["zone"])+"/"+id, "SDN.Audit", "SDN.Allocate")
	}), nil
}

func (r *call) checkVnet(id string, vnet section) error {
	staged, tag := r.sdn.staged, vnet["tag"]
	zoneType := staged[Zone][vnet["zone"]]["type"]
	switch limit := map[string]int{"vlan": 4096, "vxlan": 16777216}[zoneType]; {
	case zoneType == "":
		return die("cannot lookup undefined type!%s", r.perlLine("API2/Network/SDN/Vnets", 232, 326))
	case zoneType == "simple" && tag != "":
		return badParam("tag", "vlan tag is not allowed on simple zone")
	case limit > 0 && tag == "":
		return badParam("tag", "missing %s tag", zoneType)
	case limit > 0 && atoi(tag) > limit:
		return badParam("tag", "%s tag max value is %d", zoneType, limit)
	case vnet["vlanaware"] == "1" && len(staged.having(Subnet, "vnet", id)) > 0:
		return badParam("vlanaware", "vlanaware vnet is not compatible with subnets")
	}
	for _, other := range staged.having(Vnet, "tag", tag) {
		// A VLAN is unique only in its zone, even where two zones share a bridge.
		switch zone, otherType := staged[Vnet][other]["zone"], staged.zoneOf(other)["type"]; {
		case other == id:
		case zoneType == "vlan" && zone == vnet["zone"]:
			return badParam("tag", "tag %s already exist in vnet %s", tag, other)
		case zoneType == "vxlan" && (otherType == "vxlan" || otherType == "evpn"):
			return badParam("tag", "vxlan tag %s already exist in vnet %s in zone %s ", tag, other, zone)
		}
	}
	return nil
}

func (r *call) createVnet() (reply, error) {
	if err := r.checkQuorum(); err != nil {
		return nil, err
	}
	id := r.p["vnet"]
	return r.editSDN("create", Vnet, func(vnets map[string]section) error {
		vnet, err := r.sdnCreated(Vnet, vnetKeys)
		if err != nil {
			return err
		}
		if vnets[id] != nil {
			return die("sdn vnet object ID '%s' already defined", id)
		}
		if err := r.checkVnet(id, vnet); err != nil {
			return err
		}
		vnets[id] = vnet
		return nil
	})
}

func (r *call) updateVnet() (reply, error) {
	id := r.args["vnet"]
	return r.editSDN("update", Vnet, func(vnets map[string]section) error {
		vnet, err := r.sdnUpdated(Vnet, vnets[id], vnetKeys)
		if err != nil {
			return err
		}
		if vnet["zone"] != vnets[id]["zone"] && len(r.sdn.staged.having(Subnet, "vnet", id)) > 0 {
			return badParam("zone", "can't change zone if subnets exist")
		}
		if err := r.checkVnet(id, vnet); err != nil {
			return err
		}
		vnets[id] = vnet
		return nil
	})
}

// deleteVnet does not ask whether a guest uses the vnet.
func (r *call) deleteVnet() (reply, error) {
	id := r.args["vnet"]
	return r.editSDN("delete", Vnet, func(vnets map[string]section) error {
		if len(r.sdn.staged.having(Subnet, "vnet", id)) > 0 {
			return badParam("vnet", "Can't delete vnet if subnets exists")
		}
		delete(vnets, id)
		return nil
	})
}
