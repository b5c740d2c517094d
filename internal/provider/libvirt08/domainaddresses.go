package libvirt08

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
)

// What a NIC's note in the private state says. One without a note has no DHCP entry of our making.
const (
	// fixedAddresses are those that the files give.
	fixedAddresses = "fixed"
	// pinnedLease is the first that the guest got, which DHCP then keeps for it.
	pinnedLease = "lease"
)

func (n nic) note() string { return "addresses " + strings.ToLower(n.MAC) }

func parseAddresses(texts []string) (addresses []netip.Addr) {
	for _, text := range texts {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func within[T comparable](some, all []T) bool {
	return !slices.ContainsFunc(some, func(item T) bool { return !slices.Contains(all, item) })
}

func (n nic) reservation() libvirt.Reservation {
	return libvirt.Reservation{Network: n.Network, MAC: n.MAC, Name: n.Hostname, Addresses: parseAddresses(n.Addresses)}
}

// networkOf returns the network that n is on, if it is on one that exists.
func (s *site) networkOf(ctx context.Context, n nic) (network libvirt.DefinedNetwork, found bool, err error) {
	if n.plug().kind != toNetwork {
		return network, false, nil
	}
	if network, err = s.network(ctx, n.plug().name); errors.Is(err, machine.ErrNotFound) {
		return network, false, nil
	}
	return network, err == nil, err
}

// readdressed reports whether n needs another DHCP entry than the NIC that it was.
func (n nic) readdressed(was nic) bool {
	return n.plug() != was.plug() || n.NetworkID != was.NetworkID || n.Hostname != was.Hostname || !slices.Equal(n.Addresses, was.Addresses)
}

// reserve brings the DHCP entries in line with the change, before the guest asks for an address.
func (u change) reserve(ctx context.Context, c *dialect.Call) error {
	fixed := map[string]bool{}
	for _, was := range u.had.NICs {
		fixed[was.note()] = c.Private.Notes[was.note()] == fixedAddresses
		if n := u.want.nicWith(was.MAC); n.readdressed(was) && (len(was.Addresses) > 0 || n.MAC == "") {
			if err := u.release(ctx, c, []nic{was}); err != nil {
				return err
			}
		}
	}
	for i, n := range u.want.NICs {
		was := u.had.nicWith(n.MAC)
		if len(n.Addresses) == 0 || !n.readdressed(was) {
			continue
		}
		given := fixed[n.note()] || !slices.Equal(n.Addresses, was.Addresses) || n.plug() != was.plug()
		if !given && n.Hostname+was.Hostname == "" {
			continue
		}
		c.Private.Notes[n.note()] = map[bool]string{true: fixedAddresses, false: pinnedLease}[given]
		if err := u.enter(ctx, &u.want.NICs[i], u.want.Name); err != nil {
			return &machine.ArgError{Arg: fmt.Sprintf("network_interface.%d.addresses", i), Err: err}
		}
	}
	return nil
}

// enter makes n's DHCP entries, if its network can hold any. They have the domain's name unless n has one.
func (s *site) enter(ctx context.Context, n *nic, domainName string) error {
	network, found, err := s.networkOf(ctx, *n)
	if !found || len(network.Entries(n.reservation())) == 0 {
		return err
	}
	// libvirt takes no name that starts with anything but a letter.
	if strings.IndexAny(strings.ToLower(domainName), "abcdefghijklmnopqrstuvwxyz") == 0 {
		n.Hostname = cmp.Or(n.Hostname, domainName)
	}
	return s.driver.Reserve(ctx, n.reservation())
}

// release removes the entries that were made for these NICs. Any other may be the network's own.
func (s *site) release(ctx context.Context, c *dialect.Call, nics []nic) error {
	for _, n := range nics {
		if c.Private.Notes[n.note()] != "" && n.Network != "" {
			if err := s.driver.Release(ctx, n.reservation()); err != nil {
				return err
			}
		}
		delete(c.Private.Notes, n.note())
	}
	return nil
}

func (d domain) addressSources() []libvirt.AddressSource {
	if d.Agent {
		return []libvirt.AddressSource{libvirt.Agent, libvirt.Lease}
	}
	return []libvirt.AddressSource{libvirt.Lease}
}

// addressesIn returns those of one NIC, IPv4 first.
func addressesIn(interfaces []libvirt.Interface, mac string) []string {
	var found []netip.Addr
	for _, iface := range interfaces {
		if strings.EqualFold(iface.MAC, mac) {
			found = append(found, mapped(iface.Addresses, netip.Prefix.Addr)...)
		}
	}
	slices.SortStableFunc(found, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return mapped(slices.Compact(found), netip.Addr.String)
}

// awaitAddresses waits for the NICs of d that ask for it, and gives their addresses to those that have none.
func (u change) awaitAddresses(ctx context.Context, c *dialect.Call, dom libvirt.Domain, d domain, limit time.Duration) error {
	if dom.State != machine.Running {
		return nil
	}
	query := libvirt.AddressQuery{Sources: d.addressSources(), Timeout: limit}
	for _, n := range d.NICs {
		if n.Wait && (u.driver.StartedLately(dom.ID) || len(n.Addresses) == 0) {
			query.Await = append(query.Await, strings.ToLower(n.MAC))
		}
	}
	if len(query.Await) > 0 {
		// A guest on a bridge, or with a static address, takes no lease.
		for _, source := range []libvirt.AddressSource{libvirt.Agent, libvirt.ARP} {
			if !slices.Contains(query.Sources, source) {
				query.Sources = append(query.Sources, source)
			}
		}
	}
	interfaces, err := u.driver.Interfaces(ctx, dom.ID, query)
	if err != nil {
		return fmt.Errorf("%w\nwait_for_lease waits as long as timeouts.create says", err)
	}
	planned := dialect.FromTree(c.Change.Planned)
	for i, n := range d.NICs {
		if !planned.IsUnknown(fmt.Sprintf("network_interface.%d.addresses", i)) {
			continue
		}
		if d.NICs[i].Addresses = addressesIn(interfaces, n.MAC); n.Wait {
			if err := u.pin(ctx, c, &d.NICs[i], d.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// pin has DHCP keep for n the IPv4 address that it has, unless an entry already does.
func (s *site) pin(ctx context.Context, c *dialect.Call, n *nic, domainName string) error {
	clear(s.networks)
	network, found, err := s.networkOf(ctx, *n)
	if !found {
		return err
	}
	if held := network.Reserved(n.reservation()); len(held.Addresses) > 0 && n.Hostname == "" {
		n.Hostname = held.Name
		return nil
	}
	leased := *n
	leased.Addresses = slices.DeleteFunc(slices.Clone(n.Addresses), func(text string) bool { return strings.Contains(text, ":") })
	c.Private.Notes[n.note()] = pinnedLease
	err = s.enter(ctx, &leased, domainName)
	n.Hostname = leased.Hostname
	return err
}

// refreshAddresses keeps an address that the files give or that DHCP holds, and the last
// ones of a guest that now reports none.
func (s *site) refreshAddresses(ctx context.Context, c *dialect.Call, dom libvirt.Domain, d *domain) (err error) {
	var interfaces []libvirt.Interface
	if dom.State == machine.Running && len(d.NICs) > 0 {
		if interfaces, err = s.driver.Interfaces(ctx, dom.ID, libvirt.AddressQuery{Sources: d.addressSources()}); err != nil {
			return err
		}
	}
	d.NICs = slices.Clone(d.NICs)
	for i := range d.NICs {
		n := &d.NICs[i]
		network, found, err := s.networkOf(ctx, *n)
		if err != nil {
			return err
		}
		var held libvirt.Reservation
		var due []netip.Addr
		if found {
			held, due = network.Reserved(n.reservation()), network.Entries(n.reservation())
		}
		n.Hostname = cmp.Or(held.Name, n.Hostname)
		reserved, reported := mapped(held.Addresses, netip.Addr.String), addressesIn(interfaces, n.MAC)
		switch {
		case c.Private.Notes[n.note()] == fixedAddresses:
			if !within(due, held.Addresses) {
				n.Addresses = reserved
			}
		case len(n.Addresses) > 0 && within(n.Addresses, reserved):
		case !within(reported, n.Addresses):
			n.Addresses = reported
		case len(n.Addresses) == 0:
			n.Addresses = reserved
		}
	}
	return nil
}
