package machine

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Protocol is what a firewall rule lets in.
type Protocol string

// The protocols. Only TCP and UDP have ports.
const (
	TCP         Protocol = "tcp"
	UDP         Protocol = "udp"
	ICMP        Protocol = "icmp"
	AnyProtocol Protocol = "any"
)

// Ports is a range of ports. The zero value is all of them.
type Ports struct {
	First uint16 `json:"first"`
	Last  uint16 `json:"last"`
}

// ParsePorts reads "443" or "8000-8100".
func ParsePorts(s string) (Ports, error) {
	low, high, isRange := strings.Cut(s, "-")
	if !isRange {
		high = low
	}
	first, errFirst := strconv.ParseUint(strings.TrimSpace(low), 10, 16)
	last, errLast := strconv.ParseUint(strings.TrimSpace(high), 10, 16)
	switch {
	case errFirst != nil || errLast != nil || first == 0 || last == 0:
		return Ports{}, fmt.Errorf(`%q is not a port: write a number from 1 to 65535 or a range such as "8000-8100", and give each other port a rule of its own`, s)
	case first > last:
		return Ports{}, fmt.Errorf(`%q runs backwards: write "%d-%d"`, s, last, first)
	}
	return Ports{uint16(first), uint16(last)}, nil
}

// String returns what ParsePorts reads, or "" for all ports.
func (p Ports) String() string {
	switch {
	case p == Ports{}:
		return ""
	case p.First == p.Last:
		return strconv.Itoa(int(p.First))
	}
	return fmt.Sprintf("%d-%d", p.First, p.Last)
}

// ParseSource reads a subnet, or one address.
func ParseSource(s string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(s); err == nil && addr.Zone() == "" {
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	subnet, err := netip.ParsePrefix(s)
	if err != nil {
		return subnet, fmt.Errorf(`%q is not an address or a subnet: write one such as "192.0.2.7" or "10.0.0.0/24"`, s)
	} else if subnet != subnet.Masked() {
		return subnet, fmt.Errorf("%q could mean two things: write %q for the subnet, or %q for the one address", s, subnet.Masked(), subnet.Addr())
	}
	return subnet, nil
}

// Rule lets in new connections.
type Rule struct {
	Protocol Protocol `json:"protocol"`
	Ports    Ports    `json:"ports,omitzero"`
	// From holds the sources. Empty means any, but see Inbound.
	From []netip.Prefix `json:"from,omitempty"`
}

// Equal reports whether r and other are written alike.
func (r Rule) Equal(other Rule) bool {
	return r.Protocol == other.Protocol && r.Ports == other.Ports && slices.Equal(r.From, other.From)
}

// Firewall drops every inbound connection that no rule allows. What the machine
// itself starts is answered, and DHCP, ARP and neighbour discovery pass.
type Firewall struct {
	Allow []Rule `json:"allow"`
}

// Equal reports whether f and other, of which either may be nil, are written alike.
func (f *Firewall) Equal(other *Firewall) bool {
	if f == nil || other == nil {
		return f == other
	}
	return slices.EqualFunc(f.Allow, other.Allow, Rule.Equal)
}

// Opens reports whether a TCP port is open to any source at all.
func (f *Firewall) Opens(port uint16) bool {
	return f == nil || slices.ContainsFunc(f.Allow, func(r Rule) bool {
		return (r.Protocol == TCP || r.Protocol == AnyProtocol) && (r.Ports == Ports{} || r.Ports.First <= port && port <= r.Ports.Last)
	})
}

// Inbound returns what a hypervisor must enforce on one NIC of a machine with
// firewall f, which is on network n: nil if nothing. For a NIC on a plain bridge
// n is zero. On a network with Isolate, "any source" means its insiders.
func Inbound(f *Firewall, n Network) *Firewall {
	if !n.Isolate {
		return f
	}
	insiders := append([]netip.Prefix{n.CIDR}, n.AllowFrom...)
	if f == nil {
		return &Firewall{Allow: []Rule{{Protocol: AnyProtocol, From: insiders}}}
	}
	rules := slices.Clone(f.Allow)
	for i := range rules {
		if len(rules[i].From) == 0 {
			rules[i].From = insiders
		}
	}
	return &Firewall{Allow: rules}
}
