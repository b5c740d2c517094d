package libvirt

import (
	"context"
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"
	"strings"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/machine"
)

// entry is what a guestform_network holds for one NIC: a DNS host, whose last
// name is the NIC's tag, and a DHCP reservation. libvirt gives an address to one
// DNS host only, so that is added first, as a claim, and removed last.
type entry struct {
	address netip.Addr
	names   []string
}

func (e entry) tag() string {
	if i := slices.IndexFunc(e.names, func(name string) bool { return taggedFor(name) != "" }); i >= 0 {
		return e.names[i]
	}
	return ""
}

// reserves reports whether l is e's reservation.
func (e entry) reserves(l machine.Lease) bool {
	return e.tag() != "" && l.Address == e.address && e.tag() == nicTag(taggedFor(e.tag()), l.MAC)
}

func (e entry) equal(o entry) bool { return e.address == o.address && slices.Equal(e.names, o.names) }

// entries includes the DNS hosts that others added, which have no tag.
func (n network) entries() (all []entry) {
	for _, host := range n.def.FindElements("./dns/host") {
		var e entry
		e.address, _ = netip.ParseAddr(host.SelectAttrValue("ip", ""))
		for _, name := range host.SelectElements("hostname") {
			e.names = append(e.names, name.Text())
		}
		all = append(all, e)
	}
	return all
}

func (n network) madeReservation(l machine.Lease) bool {
	return slices.ContainsFunc(n.entries(), func(e entry) bool { return e.reserves(l) })
}

// named reports whether the NIC gets an entry. The addresses of a machine made
// elsewhere are its own business.
func (p post) named(g *guest) bool {
	n := p.network
	if g.marker.Adopted || !n.marked() || n.Mode == machine.Bridged {
		return false
	}
	return n.CIDR.Contains(p.Address.Addr()) || n.DHCP && !p.Address.IsValid()
}

func (p post) entry(g *guest, address netip.Addr) entry {
	names := []string{g.dom.Name}
	// dnsmasq adds the domain only to names without a dot.
	if domain := p.network.Domain; domain != "" && strings.Contains(g.dom.Name, ".") && !strings.HasSuffix(g.dom.Name, "."+domain) {
		names = append(names, g.dom.Name+"."+domain)
	}
	return entry{address, append(names, p.tag)}
}

// lacksName reports whether the stored network lacks the NIC's entry, or part of it.
func (p post) lacksName(g *guest) bool {
	if !p.named(g) {
		return false
	}
	n := p.network
	i := slices.IndexFunc(n.entries(), func(e entry) bool { return e.tag() == p.tag || e.address == p.Address.Addr() })
	if i < 0 {
		return true
	}
	// An address that another has is no fault that an update could mend.
	e := n.entries()[i]
	return e.tag() == p.tag && (!e.equal(p.entry(g, e.address)) || n.lacksReservation(e.address, p.MAC))
}

// lacksReservation is false where someone has reserved the address, or another for the MAC.
func (n network) lacksReservation(address netip.Addr, mac string) bool {
	return n.DHCP && !slices.ContainsFunc(n.reservations(), func(l machine.Lease) bool { return l.Address == address || l.MAC == mac })
}

// placeNames gives g an entry on each of its networks, and none on any other.
func (c *conn) placeNames(ctx context.Context, g *guest, posts []post) error {
	posts = slices.DeleteFunc(slices.Clone(posts), func(p post) bool { return !p.named(g) })
	if len(posts) == 0 && g.marker.Incomplete {
		// A machine that is being made has no entry to drop.
		return nil
	} else if err := c.dropNames(ctx, g.id(), posts); err != nil {
		return err
	}
	defer c.locks.lock(networksLock)()
	for _, p := range posts {
		var err error
		// Another process may claim the same address at the same moment.
		for range 3 {
			if err = c.placeName(ctx, g, p); !isCode(err, virt.ErrOperationInvalid) {
				break
			}
		}
		if err != nil {
			return fmt.Errorf("cannot enter it in network %q: %w", p.Network, err)
		}
	}
	return nil
}

func (c *conn) placeName(ctx context.Context, g *guest, p post) error {
	n, err := c.describeNetwork(p.network.handle)
	if err != nil {
		return err
	}
	address := p.Address.Addr()
	if address.IsValid() {
		err = c.checkNotLent(ctx, n, address, g.id())
	} else {
		address, err = c.chooseAddress(n, p)
	}
	if err != nil {
		return err
	}
	want := p.entry(g, address)
	return c.eachView(n, func(v view) error {
		err := v.remove(ctx, func(e entry) bool {
			// The same name under another id is that of a machine removed behind guestform's back.
			namesake := e.names[0] == g.dom.Name && taggedFor(e.tag()) != g.id()
			return !e.equal(want) && (e.tag() == p.tag || e.address == address || namesake)
		})
		if err != nil {
			return err
		}
		return v.add(want, p.MAC)
	})
}

// checkNotLent refuses a static address that a running machine has from DHCP.
func (c *conn) checkNotLent(ctx context.Context, n network, address netip.Addr, id string) error {
	for _, e := range n.entries() {
		holder := taggedFor(e.tag())
		if e.address != address || holder == "" || holder == id {
			continue
		}
		// One that cannot be read does not run.
		if _, other, err := c.load(ctx, holder); err == nil && other.state != machine.Stopped &&
			slices.ContainsFunc(other.links(), func(l link) bool { return nicTag(holder, l.MAC) == e.tag() && !l.Address.IsValid() }) {
			return machine.Argf("networks", "DHCP has given %s to machine %q: choose an address in the lower half of %s, or stop that machine", address, other.dom.Name, n.CIDR)
		}
	}
	return nil
}

// chooseAddress returns the address that DHCP is to give a NIC: the one that it
// has, or else a free one.
func (c *conn) chooseAddress(n network, p post) (netip.Addr, error) {
	var pool []netip.Addr
	for _, span := range firstIPv4(n.def).FindElements("./dhcp/range") {
		last, _ := netip.ParseAddr(span.SelectAttrValue("end", ""))
		for a, _ := netip.ParseAddr(span.SelectAttrValue("start", "")); a.IsValid() && a.Compare(last) <= 0; a = a.Next() {
			pool = append(pool, a)
		}
	}
	taken := map[netip.Addr]bool{}
	for _, e := range n.entries() {
		if e.tag() == p.tag && slices.Contains(pool, e.address) {
			return e.address, nil
		}
		taken[e.address] = true
	}
	for _, l := range n.reservations() {
		if l.MAC == p.MAC && !n.madeReservation(l) {
			return l.Address, nil
		}
		taken[l.Address] = true
	}
	leases, err := c.leases(n)
	if err != nil {
		return netip.Addr{}, err
	}
	for _, l := range leases {
		if l.MAC == p.MAC && !taken[l.Address] && slices.Contains(pool, l.Address) {
			return l.Address, nil
		}
		taken[l.Address] = true
	}
	if pool = slices.DeleteFunc(pool, func(a netip.Addr) bool { return taken[a] }); len(pool) == 0 {
		return netip.Addr{}, machine.Argf("networks", "DHCP has no address left in %s, where a lease outlasts its machine by up to an hour: set an address, or use a larger subnet", n.CIDR)
	}
	return pool[uint64(crc32.ChecksumIEEE([]byte(p.MAC)))%uint64(len(pool))], nil
}

// dropNames removes the entries of machine id, but those of keep.
func (c *conn) dropNames(ctx context.Context, id string, keep []post) error {
	defer c.locks.lock(networksLock)()
	// A daemon that cannot list its networks has no driver for them.
	networks, _ := c.listNetworks()
	for _, n := range slices.DeleteFunc(networks, func(n network) bool { return !n.marked() }) {
		err := c.eachView(n, func(v view) error {
			return v.remove(ctx, func(e entry) bool {
				return taggedFor(e.tag()) == id && !slices.ContainsFunc(keep, func(p post) bool { return p.tag == e.tag() && p.Network == n.Name })
			})
		})
		if err != nil && !isCode(err, virt.ErrNoNetwork) {
			return fmt.Errorf("cannot take its name out of network %q: %w", n.Name, err)
		}
	}
	return nil
}
