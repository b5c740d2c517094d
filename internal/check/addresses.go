package check

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// gateways refuses a gateway that a NIC could not reach.
func gateways(changes []*change) []error {
	var faults []error
	for _, c := range changes {
		for _, n := range c.after.Networks {
			address, gateway := n.prefix(), n.gateway()
			// Hosting companies route single addresses, and every link has the link-local ones.
			if !address.IsValid() || !gateway.IsValid() || address.IsSingleIP() || gateway.IsLinkLocalUnicast() ||
				slices.ContainsFunc(c.before.Networks, func(old nic) bool { return old.prefix() == address && old.gateway() == gateway }) {
				continue
			}
			if gateway == address.Addr() {
				faults = append(faults, fmt.Errorf("%s: the gateway %s is the machine's own address. Give the router's, or leave gateway out", c.address, gateway))
			} else if !address.Contains(gateway) {
				faults = append(faults, fmt.Errorf("%s: the gateway %s is outside %s, the subnet of address %s. Correct one of the two; or, if the address is "+
					"routed to it through that gateway, write it as %q", c.address, gateway, address.Masked(), address, netip.PrefixFrom(address.Addr(), gateway.BitLen())))
			}
		}
	}
	return faults
}

// segment is a network on which NICs hear each other.
type segment struct {
	// Either bridge is set, or network, for one that has no bridge yet.
	bridge, network string
	vlan            int
}

func (h *host) segment(network, bridge string, vlan int) segment {
	w := h.wiring()
	for _, n := range h.all("network") {
		if bridge == "" && network != "" && n.after.Name == network && n.after.Uplink != "" {
			return segment{bridge: n.after.Uplink, vlan: cmp.Or(n.after.VLAN, vlan)}
		}
	}
	if bridge == "" {
		bridge = w.Bridges[network]
	}
	if bridge == "" && w.NamesBridges {
		bridge = network
	}
	if trunk, tagged := w.Tagged[bridge]; tagged {
		return segment{bridge: trunk.Bridge, vlan: trunk.Tag}
	} else if bridge != "" {
		return segment{bridge: bridge, vlan: vlan}
	}
	return segment{network: cmp.Or(network, "default"), vlan: vlan}
}

// plug is a NIC with a static address.
type plug struct {
	nic
	addr netip.Addr
	// nodes are where it may be; anywhere if there are none.
	nodes []string
}

func plugs(c *change, v values, adrift map[int]bool) (uses []use[plug]) {
	nodes := v.Nodes
	if v.Node != "" {
		nodes = []string{v.Node}
	} else if slices.Contains(nodes, "") {
		nodes = nil
	}
	for i, n := range v.Networks {
		if n.prefix().IsValid() && !adrift[i] {
			uses = append(uses, use[plug]{c, plug{n, n.prefix().Addr(), nodes}})
		}
	}
	return uses
}

// collide reports whether two NICs would answer for one address.
func (h *host) collide(a, b plug) bool {
	if a.addr != b.addr {
		return false
	}
	on := h.segment(a.Name, a.Bridge, a.VLAN)
	mayMeet := len(a.nodes) == 0 || len(b.nodes) == 0 || slices.ContainsFunc(a.nodes, func(node string) bool { return slices.Contains(b.nodes, node) })
	return on == h.segment(b.Name, b.Bridge, b.VLAN) && (mayMeet || !slices.Contains(h.wiring().Islands, on.bridge))
}

func (h *host) checkAddresses() {
	label := func(p plug) string {
		text := fmt.Sprintf("the address %s on %s", p.addr, cmp.Or(p.Bridge, p.Name, "the default network"))
		if p.VLAN != 0 {
			text += fmt.Sprintf(", VLAN %d", p.VLAN)
		}
		return text
	}
	q := unique[plug]{
		arg: "address", clash: h.collide, label: label, shared: sharing(label, "Give each interface its own, with cidrhost() for example"),
		same: func(a, b plug) bool {
			return a.addr == b.addr && (a.Name == b.Name && a.Bridge == b.Bridge && a.VLAN == b.VLAN || h.collide(a, b))
		},
		outside: func(u use[plug]) {
			if holder := h.addressHolder(u); holder != "" {
				h.failf("%s: %s %s", u.address, label(u.value), holder)
			} else if !h.checkHostAddress(u) {
				h.checkReservations(u)
			}
		},
	}
	for _, c := range h.all("machine") {
		q.before, q.after = append(q.before, plugs(c, c.before, nil)...), append(q.after, plugs(c, c.after, c.adrift)...)
	}
	q.check(h)
	h.checkRoutes(q)
}

// checkRoutes warns of a machine with one subnet behind two of its networks.
func (h *host) checkRoutes(q unique[plug]) {
	for i, a := range q.after {
		for _, b := range q.after[:i] {
			x, y := a.value, b.value
			if a.change == b.change && x.prefix().Overlaps(y.prefix()) && !x.addr.IsLinkLocalUnicast() && (q.isNew(a) || q.isNew(b)) &&
				h.segment(x.Name, x.Bridge, x.VLAN) != h.segment(y.Name, y.Bridge, y.VLAN) {
				h.warnf("%s: %s and %s overlap, but are on different networks, so the guest reaches that subnet through only one of them.", a.address, y.prefix(), x.prefix())
			}
		}
	}
}

// leasesOf returns the leases and reservations of u's address that are not u's own.
func (h *host) leasesOf(u use[plug]) (leases []machine.Lease) {
	for _, l := range h.wiring().Leases {
		own := u.before.hasMAC(l.MAC) || u.after.hasMAC(l.MAC) || l.MAC == "" && l.Client == u.after.Name
		if !own && h.collide(u.value, plug{nic: nic{Name: l.Network}, addr: l.Address}) {
			leases = append(leases, l)
		}
	}
	return leases
}

// addressHolder words the fault of an address that a guest has, from outside the
// state or by DHCP. A lease that has outlived its guest is in nobody's way.
func (h *host) addressHolder(u use[plug]) string {
	leases := h.leasesOf(u)
	given := func(l machine.Lease) string {
		if l.Reserved {
			return "is reserved for"
		}
		return "is leased to"
	}
	for _, g := range h.strangers() {
		if g.Template || h.namesake(u.change, g.PublicID) {
			continue
		}
		for _, n := range g.NICs {
			// User-mode networking is a network of one.
			if n.Network+n.Bridge != "" && h.collide(u.value, plug{nic{Name: n.Network, Bridge: n.Bridge, VLAN: n.VLAN}, n.Address.Addr(), []string{g.Node}}) {
				return "belongs to " + describeGuest(g) + ". Choose another"
			}
		}
		if i := slices.IndexFunc(leases, func(l machine.Lease) bool { return hasMAC(g, l.MAC) }); i >= 0 {
			return given(leases[i]) + " " + describeGuest(g) + ". Choose one that DHCP does not give out"
		}
	}
	for _, c := range h.all("machine") {
		i := slices.IndexFunc(leases, func(l machine.Lease) bool {
			// A NIC that has since been given a static address has no use for its lease.
			return slices.ContainsFunc(c.before.Networks, func(n nic) bool { return n.Address == "" && l.MAC != "" && n.mac() == l.MAC })
		})
		if i >= 0 && !h.namesake(u.change, c.before.ID) {
			return given(leases[i]) + " " + c.address + ". Choose one that DHCP does not give out"
		}
	}
	return ""
}

// checkReservations warns of one for a client that does not exist, which is also
// how people keep an address free for static use.
func (h *host) checkReservations(u use[plug]) {
	for _, l := range h.leasesOf(u) {
		if l.Reserved {
			h.warnf("%s: network %q reserves %s for %s, which will collide with this machine if it ever asks for it.", u.address, l.Network, l.Address, cmp.Or(l.MAC, l.Client))
		}
	}
}

// checkHostAddress refuses an address that the hypervisor has, or will have on a
// network of this plan's, and reports whether it did.
func (h *host) checkHostAddress(u use[plug]) bool {
	if slices.ContainsFunc(u.verdict.Faults, func(f hosting.Fault) bool {
		said, ok := errors.AsType[*machine.HostAddressError](f.Err)
		return ok && said.Address.Addr() == u.value.addr
	}) {
		return true
	}
	hosts := slices.Clone(h.wiring().Hosts)
	for _, n := range h.all("network") {
		if n.before.CIDR == n.after.CIDR && !n.creates() {
			continue
		}
		hosts = slices.DeleteFunc(hosts, func(a machine.HostAddress) bool { return a.Network != "" && a.Network == n.before.Name })
		// The router of a bridged network may well be one of the machines.
		hostless := n.after.Uplink != "" || n.after.Mode == string(machine.Isolated) && n.after.Gateway == ""
		if subnet := n.after.subnet(); subnet.IsValid() && n.after.Name != "" && !hostless {
			hosts = append(hosts, machine.HostAddress{Network: n.after.Name, Address: netip.PrefixFrom(subnet.Addr().Next(), subnet.Bits())})
		}
	}
	for _, a := range hosts {
		if h.collide(u.value, plug{nic{Name: a.Network, Bridge: a.Bridge}, a.Address.Addr(), []string{a.Node}}) {
			h.failf("%s: %w", u.address, &machine.HostAddressError{Address: a.Address, Network: cmp.Or(a.Network, a.Bridge)})
			return true
		}
	}
	return false
}
