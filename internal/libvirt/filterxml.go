package libvirt

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/beevik/etree"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
)

// libvirt turns a filter's rules for tcp, udp, icmp and all into iptables rules,
// which know connections, and those for mac, ip and ipv6 into ebtables rules,
// which do not. Two things follow from where it hooks in the former.
//
// A packet that the host routes or sends to a guest passes none of them. So such
// a connection is refused by dropping the guest's answers, and the datagrams that
// would do their work unanswered are dropped by their ports.
//
// What they let out of a guest is accepted ahead of the rules that keep libvirt's
// networks apart. So a filter has to keep them apart itself: see fenceElement.

const (
	// firstEphemeralPort is the lowest that Linux, Windows and macOS send from.
	firstEphemeralPort = 32768
	firstUserPort      = 1024
	fencePriority      = 200
)

// family names the elements that match one version of IP.
type family struct {
	is6 bool
	// packet is that of ebtables.
	packet string
	// The others are those of iptables.
	tcp, udp, icmp, all string
	// dhcpServer and dhcpClient are ports.
	dhcpServer, dhcpClient uint16
}

func families() []family {
	return []family{
		{false, "ip", "tcp", "udp", "icmp", "all", 67, 68},
		{true, "ipv6", "tcp-ipv6", "udp-ipv6", "icmpv6", "all-ipv6", 547, 546},
	}
}

func (f family) element(p machine.Protocol) string {
	return map[machine.Protocol]string{machine.TCP: f.tcp, machine.UDP: f.udp, machine.ICMP: f.icmp, machine.AnyProtocol: f.all}[p]
}

func (f family) only(all []netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(all), func(p netip.Prefix) bool { return p.Addr().Is6() != f.is6 })
}

// sources returns those of r in f. The zero prefix stands for any.
func (f family) sources(r machine.Rule) []netip.Prefix {
	if len(r.From) == 0 {
		return []netip.Prefix{{}}
	}
	return f.only(r.From)
}

// subnetAttrs and portAttrs match one side of a packet, "src" or "dst".
func subnetAttrs(side string, p netip.Prefix) []string {
	if p.Bits() <= 0 {
		return nil
	}
	return []string{side + "ipaddr", p.Masked().Addr().String(), side + "ipmask", strconv.Itoa(p.Bits())}
}

func portAttrs(side string, first, last uint16) []string {
	if first == 0 {
		return nil
	}
	return []string{side + "portstart", strconv.Itoa(int(first)), side + "portend", strconv.Itoa(int(last))}
}

// ruleList appends rules to a filter, each with a priority of its own stage.
type ruleList struct {
	filter   *etree.Element
	priority int
}

func (l ruleList) add(action, direction, match string, attrs ...[]string) *etree.Element {
	rule := add(l.filter, "rule", "action", action, "direction", direction, "priority", strconv.Itoa(l.priority))
	add(rule, match, slices.Concat(attrs...)...)
	return rule
}

func emptyFilter(name string) *etree.Element { return element("filter", "name", name, "chain", "root") }

// filterElement returns the filter that enforces inbound on a NIC on n, which is
// zero for a bridge of the host.
func filterElement(name string, inbound *machine.Firewall, n network) *etree.Element {
	filter := emptyFilter(name)
	add(filter, "filterref", "filter", fenceName)
	// The kernel shows iptables no frame with a VLAN tag, and a guest takes tag 0 for none.
	for _, tagged := range []string{"vlan", "0x88a8"} {
		ruleList{filter, 50}.add("drop", "in", "mac", []string{"protocolid", tagged})
	}
	for _, f := range families() {
		if own := f.only(n.hostAddresses()); len(own) > 0 {
			addConfinement(filter, f, n, own)
			addDatagramRules(filter, f, n, own, inbound)
		}
		addConnectionRules(filter, f, inbound)
	}
	return filter
}

// sideFilterElement returns the filter of a NIC on n that is open, but must not hand
// the host what comes from these subnets.
func sideFilterElement(name string, n network, subnets []netip.Prefix) *etree.Element {
	filter := emptyFilter(name)
	for _, subnet := range subnets {
		ruleList{filter, 150}.add("drop", "out", "ip", []string{"dstmacaddr", xmldoc.AttrAt(n.def, "mac", "address")}, subnetAttrs("src", subnet))
	}
	return filter
}

func addConnectionRules(filter *etree.Element, f family, inbound *machine.Firewall) {
	// Each of these also lets the answers pass, in the other direction.
	open := ruleList{filter, 500}
	open.add("accept", "out", f.all)
	open.add("accept", "in", f.udp, portAttrs("src", f.dhcpServer, f.dhcpServer), portAttrs("dst", f.dhcpClient, f.dhcpClient))
	for _, r := range inbound.Allow {
		for _, source := range f.sources(r) {
			open.add("accept", "in", f.element(r.Protocol), subnetAttrs("src", source), portAttrs("dst", r.Ports.First, r.Ports.Last))
		}
	}
	for _, direction := range []string{"in", "out"} {
		open.add("accept", direction, f.all, []string{"state", "RELATED"})
		if f.is6 {
			// The kernel tracks all of ICMPv6 but neighbour and multicast discovery.
			ruleList{filter, 600}.add("drop", direction, f.icmp, []string{"state", "NEW,ESTABLISHED,INVALID"})
		}
	}
	if f.is6 {
		ruleList{filter, 700}.add("accept", "inout", f.icmp).CreateAttr("statematch", "false")
	}
	ruleList{filter, 1000}.add("drop", "inout", f.all)
}

// addConfinement holds what the guest hands to the host to what n's mode allows.
func addConfinement(filter *etree.Element, f family, n network, own []netip.Prefix) {
	local := ruleList{filter, 100}
	local.add("accept", "out", f.packet, []string{"match", "no", "dstmacaddr", xmldoc.AttrAt(n.def, "mac", "address")})
	for _, subnet := range f.only(append(slices.Clone(own), netip.MustParsePrefix("fe80::/10"))) {
		local.add("accept", "out", f.packet, subnetAttrs("dst", subnet))
	}
	if routed := (ruleList{filter, 150}); n.Mode == machine.Isolated {
		routed.add("drop", "out", f.packet)
	} else if len(own) == 1 && (n.Mode == machine.NAT || n.Mode == machine.Routed) {
		routed.add("drop", "out", f.packet, []string{"match", "no"}, subnetAttrs("src", own[0]))
	}
}

// addDatagramRules drops the UDP from or through the host that no rule allows, and
// that by its ports cannot be an answer.
func addDatagramRules(filter *etree.Element, f family, n network, own []netip.Prefix, inbound *machine.Firewall) {
	udp := []string{"srcmacaddr", xmldoc.AttrAt(n.def, "mac", "address"), "protocol", "udp"}
	open := ruleList{filter, 300}
	for _, r := range inbound.Allow {
		if r.Protocol != machine.UDP && r.Protocol != machine.AnyProtocol {
			continue
		}
		sources, host := f.sources(r), own[0].Addr()
		covers := func(p netip.Prefix) bool { return !p.IsValid() || p.Contains(host) }
		if n.Mode == machine.Routed && len(sources) > 0 && !slices.ContainsFunc(sources, covers) {
			// A machine on a NAT network arrives under the host's address.
			sources = append(sources, netip.PrefixFrom(host, host.BitLen()))
		}
		for _, source := range sources {
			open.add("accept", "in", f.packet, udp, subnetAttrs("src", source), portAttrs("dst", r.Ports.First, r.Ports.Last))
		}
	}
	const ntp = 123
	for _, ports := range [][2]uint16{{f.dhcpServer, f.dhcpClient}, {ntp, ntp}} {
		open.add("accept", "in", f.packet, udp, portAttrs("src", ports[0], ports[0]), portAttrs("dst", ports[1], ports[1]))
	}
	shut := ruleList{filter, 400}
	shut.add("drop", "in", f.packet, udp, portAttrs("dst", 1, firstUserPort-1))
	shut.add("drop", "in", f.packet, udp, portAttrs("src", firstUserPort, 65535), portAttrs("dst", 1, firstEphemeralPort-1))
}

// fenceElement returns the filter that all of guestform's on a host refer to. It
// keeps guests out of the networks that libvirt routes nothing into.
func fenceElement(networks []network) *etree.Element {
	fence := emptyFilter(fenceName)
	for _, f := range families() {
		var closed []netip.Prefix
		for _, n := range networks {
			translated := n.Mode == machine.NAT && (!f.is6 || xmldoc.AttrAt(n.def, "forward/nat", "ipv6") == "yes")
			if n.Running && (translated || n.Mode == machine.Isolated) {
				closed = append(closed, f.only(n.hostAddresses())...)
			}
		}
		slices.SortFunc(closed, netip.Prefix.Compare)
		for _, subnet := range closed {
			ruleList{fence, fencePriority}.add("drop", "out", f.packet, subnetAttrs("dst", subnet))
		}
	}
	return fence
}

// gist returns what a filter does, however libvirt has laid it out.
func gist(e *etree.Element) string {
	var parts []string
	for _, a := range e.Attr {
		if addr, err := netip.ParseAddr(a.Value); err == nil {
			a.Value = addr.String()
		}
		parts = append(parts, a.Key+"="+a.Value)
	}
	slices.Sort(parts)
	for _, inner := range e.ChildElements() {
		if inner.Tag != "uuid" {
			parts = append(parts, gist(inner))
		}
	}
	return e.Tag + "(" + strings.Join(parts, " ") + ")"
}
