package libvirt

import (
	"net/netip"
	"slices"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/machine"
)

// reach returns g's addresses, and the way to its SSH server.
func (c *conn) reach(g *guest) ([]netip.Addr, machine.SSH) {
	ssh := machine.SSH{
		User: g.marker.User, Port: machine.SSHPort, HostKey: g.marker.HostKey, Keys: g.marker.Keys,
		ProxyCommand: c.cfg.Target.ProxyCommand(),
	}
	finder := addressFinder{conn: c, guest: g, asked: map[virt.DomainInterfaceAddressesSource][]virt.DomainInterface{}}
	var all []netip.Addr
	for _, l := range g.links() {
		found := finder.of(l)
		if len(all) == 0 && len(found) > 0 {
			ssh.Host = found[0]
			ssh.Unroutable = !c.cfg.Target.Local() && ssh.ProxyCommand == nil && l.Bridge == ""
			if l.userMode() {
				ssh.Port = l.SSHPort
			}
		}
		all = append(all, found...)
	}
	return all, ssh
}

// addressFinder asks each source of addresses once at most.
type addressFinder struct {
	conn  *conn
	guest *guest
	asked map[virt.DomainInterfaceAddressesSource][]virt.DomainInterface
}

// of returns the addresses of one NIC. Those of a stopped machine are the last
// it reported, which DHCP gives it again.
func (f addressFinder) of(l link) []netip.Addr {
	switch {
	case l.userMode():
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	case l.Address.IsValid():
		return []netip.Addr{l.Address.Addr()}
	}
	reported := usable(f.guest.marker.Reported[l.MAC])
	if f.guest.state != machine.Running {
		return reported
	}
	sources := []virt.DomainInterfaceAddressesSource{virt.DomainInterfaceAddressesSrcLease}
	if f.guest.hasAgent() {
		sources = append(sources, virt.DomainInterfaceAddressesSrcAgent)
	}
	if l.Bridge != "" || f.guest.marker.Adopted {
		sources = append(sources, virt.DomainInterfaceAddressesSrcArp)
	}
	for _, source := range sources {
		found := f.ask(source, l.MAC)
		if len(found) > 0 && len(reported) > 0 && slices.Contains(found, reported[0]) {
			// Sources differ in what else they list. One answer keeps plans empty.
			return reported
		} else if len(found) > 0 {
			return found
		}
	}
	return reported
}

func (f addressFinder) ask(source virt.DomainInterfaceAddressesSource, mac string) []netip.Addr {
	ifaces, done := f.asked[source]
	if !done {
		// A source that fails has nothing to say, and there are others.
		ifaces, _ = f.conn.rpc.DomainInterfaceAddresses(f.guest.dom, uint32(source), 0)
		f.asked[source] = ifaces
	}
	var found []netip.Addr
	for _, iface := range ifaces {
		if !slices.Contains(iface.Hwaddr, mac) {
			continue
		}
		for _, a := range iface.Addrs {
			if addr, err := netip.ParseAddr(a.Addr); err == nil {
				found = append(found, addr)
			}
		}
	}
	return usable(found)
}

// usable drops link-local addresses and puts IPv4 first.
func usable(addrs []netip.Addr) []netip.Addr {
	addrs = slices.DeleteFunc(slices.Clone(addrs), func(a netip.Addr) bool { return !a.IsGlobalUnicast() })
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return slices.Compact(addrs)
}
