package sim

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

const subnetWords = "gateway:ip snat:bool dnszoneprefix:dns-name dhcp-range:array dhcp-dns-server:ip "

func (t *router) addSubnets() {
	const all = " /cluster/sdn/vnets/{vnet}/subnets"
	read, allocate := needOnVnet("SDN.Audit", "SDN.Allocate"), needOnVnet("SDN.Allocate")
	t.add("GET"+all, sdnViewWords, read, (*call).listSubnets)
	t.add("POST"+all, subnetWords+sdnLockWords+"subnet!:pve-sdn-subnet-id type!:subnet|", allocate, (*call).createSubnet)
	t.add("GET"+all+"/{subnet}", sdnViewWords, read, (*call).readSubnet)
	t.add("PUT"+all+"/{subnet}", subnetWords+sdnEditWords, allocate, (*call).updateSubnet)
	t.add("DELETE"+all+"/{subnet}", sdnLockWords, allocate, (*call).deleteSubnet)
	t.add("GET /cluster/sdn/ipams/{ipam}/status", "", nil, (*call).ipamStatus)
}

// splitSubnet takes apart an id such as "zone-10.9.0.0-24".
func splitSubnet(id string) (zone, cidr string) {
	zone, rest, _ := strings.Cut(id, "-")
	return zone, strings.Replace(rest, "-", "/", 1)
}

func describeSubnet(id string, o object) object {
	zone, cidr := splitSubnet(id)
	o["id"], o["zone"], o["cidr"] = id, zone, cidr
	o["network"], o["mask"], _ = strings.Cut(cidr, "/")
	texts, _ := o["dhcp-range"].([]string)
	ranges := []section{}
	for _, text := range texts {
		ranges = append(ranges, properties(text))
	}
	o["dhcp-range"] = ranges
	return o
}

func (r *call) listSubnets() (reply, error) {
	return r.listSDN(Subnet, func(id string, o object) bool { return describeSubnet(id, o)["vnet"] == r.args["vnet"] }), nil
}

func (r *call) readSubnet() (reply, error) {
	o, err := r.readSDN(Subnet)
	if err != nil {
		return nil, err
	}
	if o["vnet"] != r.args["vnet"] {
		return nil, badParam("vnet", "wrong vnet")
	}
	return describeSubnet(r.args["subnet"], o), nil
}

type addressRange struct{ first, last netip.Addr }

func dhcpRanges(subnet section) []addressRange {
	var ranges []addressRange
	for text := range strings.SplitSeq(subnet["dhcp-range"], "\x00") {
		if text != "" {
			first, _ := netip.ParseAddr(properties(text)["start-address"])
			last, _ := netip.ParseAddr(properties(text)["end-address"])
			ranges = append(ranges, addressRange{first, last})
		}
	}
	return ranges
}

// checkSubnet allows one that overlaps another, as Proxmox does.
func (r *call) checkSubnet(id string, subnet section) error {
	_, cidr := splitSubnet(id)
	prefix, _ := netip.ParsePrefix(cidr)
	if r.sdn.staged[Vnet][subnet["vnet"]]["vlanaware"] == "1" {
		return badParam("vnet", "you can't add a subnet on a vlanaware vnet")
	}
	if gateway, err := netip.ParseAddr(subnet["gateway"]); err == nil && !prefix.Contains(gateway) && (!gateway.Is4() || prefix.Bits() != 32) {
		return badParam("gateway", "%s is not in subnet %s", gateway, cidr)
	}
	ranges := dhcpRanges(subnet)
	for i, one := range ranges {
		overlaps := func(other addressRange) bool { return !one.last.Less(other.first) && !other.last.Less(one.first) }
		switch {
		case !one.first.IsValid() || !one.last.IsValid():
			return badParam("dhcp-range", "start-address or end-address is not a valid IP")
		case one.last.Less(one.first):
			return badParam("dhcp-range", "start-address %s must be smaller than end-address %s", one.first, one.last)
		case !prefix.Contains(one.first):
			return badParam("dhcp-range", "start-address %s is not in subnet %s", one.first, cidr)
		case !prefix.Contains(one.last):
			return badParam("dhcp-range", "end-address %s is not in subnet %s", one.last, cidr)
		case slices.ContainsFunc(ranges[:i], overlaps):
			return badParam("dhcp-range", "dhcp ranges must not overlap")
		}
	}
	return nil
}

func (r *call) createSubnet() (reply, error) {
	if err := r.checkQuorum(); err != nil {
		return nil, err
	}
	vnet := r.args["vnet"]
	id := r.sdn.staged[Vnet][vnet]["zone"] + "-" + strings.Replace(r.p["subnet"], "/", "-", 1)
	return r.editSDN("create", Subnet, func(subnets map[string]section) error {
		subnet, err := r.sdnCreated(Subnet, subnetWords)
		if err != nil {
			return err
		}
		if subnet["vnet"] = vnet; subnets[id] != nil {
			return die("sdn subnet object ID '%s' already defined", id)
		}
		if err := r.checkSubnet(id, subnet); err != nil {
			return err
		}
		subnets[id] = subnet
		return nil
	})
}

func (r *call) updateSubnet() (reply, error) {
	id := r.args["subnet"]
	return r.editSDN("update", Subnet, func(subnets map[string]section) error {
		if subnets[id] == nil {
			return errNoSDN(Subnet, id)
		}
		subnet, err := r.sdnUpdated(Subnet, subnets[id], subnetWords)
		if err != nil {
			return err
		}
		subnet["vnet"] = r.args["vnet"]
		if err := r.checkSubnet(id, subnet); err != nil {
			return err
		}
		subnets[id] = subnet
		return nil
	})
}

// deleteSubnet takes a subnet that does not exist, unless its zone has an IPAM.
func (r *call) deleteSubnet() (reply, error) {
	id := r.args["subnet"]
	return r.editSDN("delete", Subnet, func(subnets map[string]section) error {
		if subnets[id] == nil && r.sdn.staged.zoneOf(r.args["vnet"])["ipam"] != "" {
			return die("zone '' doesn't exist in IPAM DB")
		}
		for _, l := range r.sdnLeases() {
			if _, cidr := splitSubnet(id); l.subnet == id {
				return die("cannot delete subnet '%s', not empty", cidr)
			}
		}
		delete(subnets, id)
		return nil
	})
}

type sdnLease struct {
	vnet, subnet string
	guest        *guest
	address      netip.Prefix
}

func servesDHCP(zone section) bool { return zone["dhcp"] != "" && zone["ipam"] != "" }

// sdnLeases brings the leases in line with the guests' NICs and returns them by MAC.
func (c *Cluster) sdnLeases() map[string]sdnLease {
	if len(c.sdn.leases)+len(c.sdn.running.having(Zone, "dhcp", "dnsmasq")) == 0 {
		return nil
	}
	wanted := map[string]sdnLease{}
	var macs []string
	for _, g := range c.sortedGuests() {
		for _, key := range g.keysOf("net") {
			if nic := g.parts(key); servesDHCP(c.sdn.running.zoneOf(nic["bridge"])) {
				mac := strings.ToLower(cmp.Or(nic["macaddr"], nic["hwaddr"]))
				wanted[mac], macs = sdnLease{vnet: nic["bridge"], guest: g}, append(macs, mac)
			}
		}
	}
	maps.DeleteFunc(c.sdn.leases, func(mac string, l sdnLease) bool { return wanted[mac].vnet != l.vnet })
	for _, mac := range macs {
		if _, has := c.sdn.leases[mac]; !has {
			c.grantLease(mac, wanted[mac])
		}
	}
	return c.sdn.leases
}

func (c *Cluster) grantLease(mac string, l sdnLease) {
	for _, l.subnet = range c.sdn.running.having(Subnet, "vnet", l.vnet) {
		subnet := c.sdn.running[Subnet][l.subnet]
		_, cidr := splitSubnet(l.subnet)
		prefix, _ := netip.ParsePrefix(cidr)
		taken := map[string]bool{subnet["gateway"]: true}
		for _, other := range c.sdn.leases {
			if other.subnet == l.subnet {
				taken[other.address.Addr().String()] = true
			}
		}
		for _, one := range dhcpRanges(subnet) {
			for address := one.first; address.IsValid() && !one.last.Less(address); address = address.Next() {
				if !taken[address.String()] {
					l.address = netip.PrefixFrom(address, prefix.Bits())
					c.sdn.leases[mac] = l
					return
				}
			}
		}
	}
}

// ipamStatus lists only zones that serve DHCP.
func (r *call) ipamStatus() (reply, error) {
	if r.args["ipam"] != "pve" {
		return nil, die("Currently only PVE IPAM is supported!")
	}
	list, leases := []object{}, r.sdnLeases()
	for _, id := range sortedKeys(r.sdn.staged[Subnet]) {
		subnet := r.sdn.staged[Subnet][id]
		zone, cidr := splitSubnet(id)
		if !servesDHCP(r.sdn.staged[Zone][zone]) || !r.can(r.sdn.staged.bridgePath(subnet["vnet"]), "SDN.Audit", "SDN.Allocate") {
			continue
		}
		add := func(o object) {
			o["zone"], o["vnet"], o["subnet"] = zone, subnet["vnet"], cidr
			list = append(list, o)
		}
		if subnet["gateway"] != "" {
			add(object{"ip": subnet["gateway"], "gateway": 1})
		}
		for _, mac := range sortedKeys(leases) {
			if l := leases[mac]; l.subnet == id {
				add(object{"ip": l.address.Addr().String(), "mac": strings.ToUpper(mac), "vmid": strconv.Itoa(l.guest.id), "hostname": l.guest.name()})
			}
		}
	}
	return list, nil
}
