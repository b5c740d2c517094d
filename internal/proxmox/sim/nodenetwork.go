package sim

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// VnetFault is a way in which a vnet fails on a node.
type VnetFault int

// The faults of a vnet.
const (
	VnetWorks VnetFault = iota
	// VnetNotGenerated leaves the vnet out of the node's config. The node's
	// reload task ends OK, and its status of the vnet is "error".
	VnetNotGenerated
	// VnetNotUp has the kernel refuse the vnet's port, which fails the node's reload
	// task. The bridge is there, so guests start, and are cut off. Its status is
	// "error" in a VLAN zone, and "available" in any other.
	VnetNotUp
)

// nodeNetwork is what a node made of the SDN config when it last reloaded.
type nodeNetwork struct {
	sdnVersion int
	// vnets holds each vnet that was generated, and whether it came up.
	vnets map[string]bool
	// stagedBridges wait in the node's interfaces.new.
	stagedBridges []string
	vnetFaults    map[string]VnetFault
	missesReloads bool
}

func (t *router) addNodeNetwork() {
	t.add("GET /nodes/{node}/network", "type", nil, (*call).listInterfaces)
	t.add("PUT /nodes/{node}/network", "", need("/nodes/{node}", "Sys.Modify"), func(r *call) (reply, error) {
		return r.fork("srvreload", "networking", (*call).reloadNode)
	}, forks)
	t.add("GET /nodes/{node}/sdn/zones", "", nil, (*call).listNodeZones)
	t.add("GET /nodes/{node}/sdn/zones/{zone}/content", "", need("/sdn/zones/{zone}", "SDN.Audit"), (*call).listZoneContent)
}

func (n *node) hasBridge(name string) bool {
	_, generated := n.vnets[name]
	return generated || slices.Contains(n.Bridges, name)
}

// plugObstacle returns why a NIC cannot be plugged in on a node, or "".
func (c *Cluster) plugObstacle(nic map[string]string, n *node) string {
	bridge := nic["bridge"]
	vnet := c.sdn.running[Vnet][bridge]
	switch {
	case bridge == "":
	case !n.hasBridge(bridge):
		return "bridge '" + bridge + "' does not exist"
	case vnet != nil && !zoneCovers(c.sdn.staged.zoneOf(bridge), n):
		return "vnet " + bridge + " is not allowed on this node"
	case vnet != nil && vnet["vlanaware"] != "1" && nic["tag"]+nic["trunks"] != "":
		return "vm vlans are not allowed on vnet " + bridge
	}
	return ""
}

// reloadAllNodes reloads one node after another, and ends OK whatever becomes of them.
func (r *call) reloadAllNodes() error {
	if err := r.work(); err != nil {
		return err
	}
	for _, n := range r.nodes {
		r.log("%s: reloading network config", n.Name)
		if n.state == Dead || n.missesReloads {
			r.log("proxy handler failed: ssh: connect to host %s port 22: No route to host", n.Address)
			r.log("command 'pvesh set /nodes/%s/network%s' failed: exit code 255", n.Name, byVersion(r.opts.Version, "", " --regenerate-frr 0"))
			continue
		}
		root := &call{Cluster: r.Cluster, via: n, node: n, who: rootUser}
		reload := root.spawn("srvreload", "networking", (*call).reloadNode)
		if _, err := r.await(reload.finished, forever); err != nil {
			return err
		}
		if reload.exit != "OK" {
			r.log("%s", reload.exit)
		}
	}
	return nil
}

// reloadNode also puts in force whatever is staged for the node's own interfaces.
func (r *call) reloadNode() error {
	if err := r.work(); err != nil {
		return err
	}
	n, running := r.node, r.sdn.running
	n.Bridges, n.stagedBridges = slices.Concat(n.Bridges, n.stagedBridges), nil
	n.sdnVersion, n.vnets = r.sdn.version, map[string]bool{}
	var err error
	for _, id := range sortedKeys(running[Vnet]) {
		if !zoneCovers(running.zoneOf(id), n) {
			continue
		}
		if why := r.generationObstacle(id, n); why != "" {
			r.log("zone %s : vnet %s : %s", running[Vnet][id]["zone"], id, why)
			continue
		}
		if n.vnets[id] = n.vnetFault(id) != VnetNotUp; !n.vnets[id] {
			r.log("%s : error: %[1]s: bridge port %s%[1]s does not exist ", id, map[string]string{"vxlan": "vxlan_", "vlan": "ln_"}[running.zoneOf(id)["type"]])
			err = die("command 'ifreload -a' failed: exit code 1")
		}
	}
	return err
}

func (n *node) vnetFault(id string) VnetFault { return cmp.Or(n.vnetFaults[id], n.vnetFaults[""]) }

func (c *Cluster) generationObstacle(id string, n *node) string {
	running := c.sdn.running
	zone := running.zoneOf(id)
	snat := slices.ContainsFunc(running.having(Subnet, "vnet", id), func(subnet string) bool { return running[Subnet][subnet]["snat"] == "1" })
	switch {
	case zone["type"] == "vlan" && !slices.Contains(n.Bridges, zone["bridge"]):
		return "can't find bridge " + zone["bridge"]
	case zone["type"] == "simple" && snat && n.Unrouted, n.vnetFault(id) == VnetNotGenerated:
		return "command '/sbin/ip route get 8.8.8.8' failed: exit code 2"
	}
	return ""
}

// vnetStatus judges a running vnet by a node's own config, as the node does.
func (c *Cluster) vnetStatus(id string, n *node) (status string, message reply) {
	zone := c.sdn.running.zoneOf(id)
	switch up, generated := n.vnets[id]; {
	case n.sdnVersion == 0:
		return "pending", "local sdn network configuration is not yet generated, please reload"
	case n.sdnVersion < c.sdn.version:
		return "pending", "local sdn network configuration is too old, please reload"
	case zone["type"] == "vlan" && !slices.Contains(n.Bridges, zone["bridge"]):
		return "error", "missing " + zone["bridge"]
	case !generated:
		return "error", "vnet is not generated. Please check the 'reload network' task log."
	case !up && zone["type"] == "vlan":
		return "error", "error " + id
	}
	return "available", nil
}

// zoneStatuses returns the status of each running zone that covers a node.
func (c *Cluster) zoneStatuses(n *node) map[string]string {
	statuses := map[string]string{}
	for id, zone := range c.sdn.running[Zone] {
		if !zoneCovers(zone, n) {
			continue
		}
		if statuses[id] = "available"; n.sdnVersion < c.sdn.version {
			statuses[id] = "pending"
		}
		for _, vnet := range c.sdn.running.having(Vnet, "zone", id) {
			if status, _ := c.vnetStatus(vnet, n); status == "error" {
				statuses[id] = status
			}
		}
	}
	return statuses
}

// listNodeZones is not filtered by permission, whatever Proxmox's description of it says.
func (r *call) listNodeZones() (reply, error) {
	list, statuses := []object{}, r.zoneStatuses(r.node)
	for _, id := range sortedKeys(statuses) {
		list = append(list, object{"zone": id, "status": statuses[id]})
	}
	return list, nil
}

// listZoneContent is empty for a zone that does not exist or does not cover the node.
func (r *call) listZoneContent() (reply, error) {
	list := []object{}
	for _, id := range r.sdn.running.having(Vnet, "zone", r.args["zone"]) {
		if zoneCovers(r.sdn.running.zoneOf(id), r.node) {
			status, message := r.vnetStatus(id, r.node)
			list = append(list, object{"vnet": id, "status": status, "statusmsg": message})
		}
	}
	return list, nil
}

// zoneResources returns a node's zones as /cluster/resources lists them.
func (r *call) zoneResources(n *node) []object {
	var list []object
	statuses := r.zoneStatuses(n)
	statuses["localnetwork"] = "ok"
	for _, id := range sortedKeys(statuses) {
		o := byVersion(r.opts.Version,
			object{"type": "sdn", "id": "sdn/" + n.Name + "/" + id, "sdn": id},
			object{"type": "network", "id": "network/" + n.Name + "/zone/" + id, "network": id, "network-type": "zone"})
		if zone := r.sdn.running[Zone][id]; zone != nil && r.opts.Version == 9 {
			o["zone-type"] = zone["type"]
		}
		if o["node"], o["status"] = n.Name, statuses[id]; r.can("/sdn/zones/"+id, "SDN.Audit") && (!r.has("type") || o["type"] == r.p["type"]) {
			list = append(list, o)
		}
	}
	return list
}

// seesBridge also accepts a privilege on one of the bridge's VLANs.
func (r *call) seesBridge(path string) bool {
	return r.can(path, "SDN.Audit", "SDN.Use") || slices.ContainsFunc(r.acl, func(e aclEntry) bool {
		return strings.HasPrefix(e.path, path+"/") && r.can(e.path, "SDN.Audit", "SDN.Use")
	})
}

func (n *node) describeBridge(index int, name string) object {
	o := object{
		"iface": name, "type": "bridge", "autostart": 1, "priority": index + 3 + bit(!n.Unrouted), "families": []string{"inet"},
		"method": "manual", "method6": "manual", "bridge_ports": "", "bridge_stp": "off", "bridge_fd": "0",
	}
	if n.hasBridge(name) {
		o["active"] = 1
	}
	if n.VLANAware {
		o["bridge_vlan_aware"], o["bridge_vids"] = 1, "2-4094"
	}
	if index == 0 && !n.Unrouted {
		gateway := netip.MustParseAddr(n.Address).As4()
		gateway[3] = 254
		o["method"], o["address"], o["netmask"], o["cidr"] = "static", n.Address, "24", n.Address+"/24"
		o["gateway"], o["bridge_ports"] = netip.AddrFrom4(gateway).String(), "eno1"
	}
	return o
}

// listInterfaces calls a vnet active if the running config gives it to the node, whether or not it came up.
func (r *call) listInterfaces() (reply, error) {
	list, n, kind := []object{}, r.node, r.p["type"]
	if !n.Unrouted && slices.Contains([]string{"", "eth", "include_sdn"}, kind) {
		list = append(list, object{"iface": "eno1", "type": "eth", "active": 1, "priority": 3, "families": []string{"inet"}, "method": "manual", "method6": "manual"})
	}
	for i, name := range slices.Concat(n.Bridges, n.stagedBridges) {
		if slices.Contains([]string{"", "bridge", "any_bridge", "any_local_bridge", "include_sdn"}, kind) && r.seesBridge("/sdn/zones/localnetwork/"+name) {
			list = append(list, n.describeBridge(i, name))
		}
	}
	running := r.sdn.running
	for _, id := range sortedKeys(running[Vnet]) {
		wanted := kind == "any_bridge" || r.opts.Version == 9 && (kind == "vnet" || kind == "include_sdn")
		if vnet, zone := running[Vnet][id], running.zoneOf(id); wanted && zoneCovers(zone, n) && r.seesBridge(running.bridgePath(id)) {
			o := object{"iface": id, "type": "vnet", "active": "1", "ipam": bit(zone["ipam"] != ""), "vlanaware": atoi(vnet["vlanaware"]), "comments": nil}
			if vnet["alias"] != "" {
				o["comments"] = vnet["alias"]
			}
			list = append(list, o)
		}
	}
	if len(n.stagedBridges) > 0 {
		r.changes = "--- /etc/network/interfaces\n+++ /etc/network/interfaces.new\n"
		for _, name := range n.stagedBridges {
			r.changes += fmt.Sprintf("+auto %s\n+iface %[1]s inet manual\n", name)
		}
	}
	return list, nil
}
