package libvirt

import (
	"encoding/binary"
	"net"
	"net/netip"
	"strconv"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/machine"
)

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
		Name: textAt(def, "name"), UUID: textAt(def, "uuid"), Mode: machine.Isolated,
		Bridge: attrAt(def, "bridge", "name"), Domain: attrAt(def, "domain", "name"),
	}}
	if forward := def.SelectElement("forward"); forward != nil {
		n.Mode = machine.NetworkMode(forward.SelectAttrValue("mode", string(machine.NAT)))
	}
	n.tagsVLANs = def.SelectElement("virtualport") != nil || n.Mode == "hostdev" || n.Mode == "passthrough"
	if ip := firstIPv4(def); ip != nil {
		n.Gateway, _ = netip.ParseAddr(ip.SelectAttrValue("address", ""))
		bits, err := strconv.Atoi(ip.SelectAttrValue("prefix", ""))
		if mask := net.ParseIP(ip.SelectAttrValue("netmask", "")); mask != nil {
			bits, _ = net.IPMask(mask.To4()).Size()
		} else if err != nil {
			bits, _ = net.IP(n.Gateway.AsSlice()).DefaultMask().Size()
		}
		n.CIDR, n.DHCP = netip.PrefixFrom(n.Gateway, bits).Masked(), ip.FindElement("dhcp/range") != nil
	}
	return n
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
	// Spanning tree delays a guest's first lease by seconds, and there is no loop.
	add(def, "bridge", "stp", "off", "delay", "0")
	return def
}

// setNetwork edits def, which is have, into want, touching only what differs.
func setNetwork(def *etree.Element, have, want machine.Network) {
	if want.Mode != have.Mode {
		drop(def, "forward")
		if want.Mode != machine.Isolated {
			add(def, "forward", "mode", string(want.Mode))
		}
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
		ip = add(def, "ip", "address", nth(want.CIDR, 1).String(), "prefix", strconv.Itoa(want.CIDR.Bits()))
		have.DHCP = false
	}
	if ip == nil || want.DHCP == have.DHCP {
		return
	}
	drop(ip, "dhcp")
	if want.DHCP {
		// The lower half is left for static addresses.
		count := uint32(1) << (32 - want.CIDR.Bits())
		add(add(ip, "dhcp"), "range", "start", nth(want.CIDR, count/2).String(), "end", nth(want.CIDR, count-2).String())
	}
}

// nth returns the address n after the start of an IPv4 subnet.
func nth(subnet netip.Prefix, n uint32) netip.Addr {
	addr := subnet.Masked().Addr().As4()
	binary.BigEndian.PutUint32(addr[:], binary.BigEndian.Uint32(addr[:])+n)
	return netip.AddrFrom4(addr)
}
