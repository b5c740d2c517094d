package libvirt

import (
	"cmp"
	"net"
	"net/netip"
	"strconv"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

const dnsmasqNamespace = "http://libvirt.org/schemas/network/dnsmasq/1.0"

// networkMarker is a network's owner, and whatever about it its XML cannot say.
type networkMarker struct {
	owner.Marker
	Isolate   bool           `json:"isolate,omitempty"`
	AllowFrom []netip.Prefix `json:"allow_from,omitempty"`
	Nodes     []string       `json:"nodes,omitempty"`
	// libvirt takes none of these for a network on a bridge of the host.
	CIDR    netip.Prefix `json:"cidr,omitzero"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
	Domain  string       `json:"domain,omitempty"`
}

func markNetwork(mark owner.Marker, n machine.Network) networkMarker {
	m := networkMarker{Marker: mark, Isolate: n.Isolate, AllowFrom: n.AllowFrom, Nodes: n.Nodes}
	if n.Mode == machine.Bridged && n.CIDR.IsValid() {
		m.CIDR, m.Gateway, m.Domain = n.CIDR, cmp.Or(n.Gateway, machine.NthAddress(n.CIDR, 1)), n.Domain
	}
	return m
}

// isBare reports whether m holds nothing but an owner.
func (m networkMarker) isBare() bool {
	return !m.Isolate && len(m.AllowFrom)+len(m.Nodes) == 0 && !m.CIDR.IsValid()
}

// network is a libvirt network, of any kind.
type network struct {
	machine.Network
	handle virt.Network
	def    *etree.Element
	// tagsVLANs says that the network is not a plain Linux bridge.
	tagsVLANs bool
}

func networkOf(def *etree.Element) network {
	n := network{def: def, Network: machine.Network{
		Name: xmldoc.TextAt(def, "name"), UUID: xmldoc.TextAt(def, "uuid"), Mode: machine.Isolated,
		Bridge: xmldoc.AttrAt(def, "bridge", "name"), Domain: xmldoc.AttrAt(def, "domain", "name"),
	}}
	// A marker that cannot be read is not this project's.
	mark, _, _ := readMarker[networkMarker](def, n.UUID)
	n.Owner, n.Isolate, n.AllowFrom, n.Nodes = mark.Marker, mark.Isolate, mark.AllowFrom, mark.Nodes
	if forward := def.SelectElement("forward"); forward != nil {
		n.Mode = machine.NetworkMode(forward.SelectAttrValue("mode", string(machine.NAT)))
	}
	if n.Mode == "route" {
		n.Mode = machine.Routed
	} else if n.Mode == "bridge" && n.Bridge != "" {
		n.Mode, n.Uplink, n.CIDR, n.Gateway, n.Domain = machine.Bridged, n.Bridge, mark.CIDR, mark.Gateway, mark.Domain
		n.VLAN, _ = strconv.Atoi(xmldoc.AttrAt(def, "vlan/tag", "id"))
	}
	n.tagsVLANs = def.SelectElement("virtualport") != nil || n.Mode == "hostdev" || n.Mode == "passthrough"
	if ip := firstIPv4(def); ip != nil {
		host := hostAddress(ip)
		n.Gateway, n.CIDR, n.DHCP = host.Addr(), host.Masked(), ip.FindElement("dhcp/range") != nil
	}
	return n
}

// keepUplink leaves n on its bridge if want has libvirt's own name for that mode, and
// so says nothing of the bridge. The first release imported such a network that way.
func (n network) keepUplink(want machine.Network) machine.Network {
	if want.Mode == "bridge" && n.Mode == machine.Bridged {
		want.Mode, want.Uplink, want.VLAN = n.Mode, n.Uplink, n.VLAN
	}
	return want
}

// marked reports whether n is a guestform_network, of any project.
func (n network) marked() bool { return n.Owner.Project != "" }

// ownsBridge reports whether libvirt made the bridge for n.
func (n network) ownsBridge(name string) bool {
	return name != "" && name == n.Bridge && n.Mode != machine.Bridged
}

// hostAddress returns the address in an <ip>, with the length of its subnet.
func hostAddress(ip *etree.Element) netip.Prefix {
	addr, _ := netip.ParseAddr(ip.SelectAttrValue("address", ""))
	bits, err := strconv.Atoi(ip.SelectAttrValue("prefix", ""))
	if mask := net.ParseIP(ip.SelectAttrValue("netmask", "")); mask != nil {
		bits, _ = net.IPMask(mask.To4()).Size()
	} else if err != nil && addr.Is6() {
		bits = 64
	} else if err != nil {
		bits, _ = net.IP(addr.AsSlice()).DefaultMask().Size()
	}
	return netip.PrefixFrom(addr, bits)
}

// hostAddresses returns all that the host has on n.
func (n network) hostAddresses() (all []netip.Prefix) {
	if n.def != nil {
		for _, ip := range n.def.SelectElements("ip") {
			all = append(all, hostAddress(ip))
		}
	}
	return all
}

func firstIPv4(def *etree.Element) *etree.Element {
	for _, ip := range def.SelectElements("ip") {
		if ip.SelectAttrValue("family", "ipv4") == "ipv4" {
			return ip
		}
	}
	return nil
}

func newNetwork(name, uuid string) *etree.Element {
	def := element("network")
	add(def, "name").SetText(name)
	add(def, "uuid").SetText(uuid)
	return def
}

// setNetwork edits def, which is have, into want, touching only what differs.
func setNetwork(def *etree.Element, have, want machine.Network) {
	if want.Mode != have.Mode {
		drop(def, "forward")
		modes := map[machine.NetworkMode]string{machine.Routed: "route", machine.Bridged: "bridge"}
		if want.Mode != machine.Isolated {
			add(def, "forward", "mode", cmp.Or(modes[want.Mode], string(want.Mode)))
		}
	}
	switch {
	case !needsRestart(have, want):
	case want.Mode == machine.Bridged:
		drop(def, "bridge", "vlan", "mac", "ip", "dns", "domain", "route", "mtu", "dnsmasq:options")
		add(def, "bridge", "name", want.Uplink)
		if want.VLAN != 0 {
			add(add(def, "vlan"), "tag", "id", strconv.Itoa(want.VLAN))
		}
	case have.Mode == machine.Bridged || have.Mode == "":
		drop(def, "bridge", "vlan", "virtualport")
		// Spanning tree delays a guest's first lease by seconds, and there is no loop.
		add(def, "bridge", "stp", "off", "delay", "0")
		setSubnet(def, machine.Network{}, want)
	default:
		setSubnet(def, have, want)
	}
}

// tuneDnsmasq spares a new lease three seconds of pinging, and keeps a machine
// with a reservation from taking another name than that of its entry.
func tuneDnsmasq(def *etree.Element) {
	def.CreateAttr("xmlns:dnsmasq", dnsmasqNamespace)
	options := child(def, "dnsmasq:options")
	for _, option := range []string{"no-ping", "dhcp-ignore-names=tag:known"} {
		if options.FindElement("*[@value='"+option+"']") == nil {
			add(options, "dnsmasq:option", "value", option)
		}
	}
}

// setSubnet is setNetwork for one that the host serves.
func setSubnet(def *etree.Element, have, want machine.Network) {
	if findMarker(def) != nil {
		tuneDnsmasq(def)
	}
	if want.Domain != have.Domain {
		drop(def, "domain")
		if want.Domain != "" {
			add(def, "domain", "name", want.Domain, "localOnly", "yes")
		}
	}
	ip := firstIPv4(def)
	if want.CIDR != have.CIDR {
		if ip != nil {
			def.RemoveChild(ip)
		}
		ip = add(def, "ip", "address", machine.NthAddress(want.CIDR, 1).String(), "prefix", strconv.Itoa(want.CIDR.Bits()))
		have.DHCP = false
	}
	if ip == nil || want.DHCP == have.DHCP {
		return
	}
	drop(ip, "dhcp")
	if want.DHCP {
		first, last := machine.DHCPRange(want.CIDR)
		add(add(ip, "dhcp"), "range", "start", first.String(), "end", last.String())
	}
}
