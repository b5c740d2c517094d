package libvirt

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
)

var _ machine.Surveyor = (*Driver)(nil)

// Wiring implements machine.Surveyor.
func (d *Driver) Wiring(ctx context.Context) (machine.Wiring, error) {
	w := machine.Wiring{Bridges: map[string]string{}, Subnets: map[string]netip.Prefix{}}
	c, err := d.connect(ctx)
	if err != nil {
		return w, err
	}
	networks, err := c.listNetworks()
	if err != nil {
		return w, err
	}
	for _, n := range networks {
		if n.Bridge != "" {
			w.Bridges[n.Name] = n.Bridge
		}
		if n.Mode == machine.Bridged {
			// The host has no address on it, and gives out none.
			continue
		}
		if n.CIDR.IsValid() {
			w.Hosts = append(w.Hosts, machine.HostAddress{Node: c.host.name, Bridge: n.Bridge, Network: n.Name, Address: netip.PrefixFrom(n.Gateway, n.CIDR.Bits())})
		}
		// Those of guestform's machines go with them, or give way to a static address.
		w.Leases = append(w.Leases, slices.DeleteFunc(n.reservations(), n.madeReservation)...)
		if !n.Running || !n.CIDR.IsValid() {
			continue
		}
		w.Subnets[n.Name] = n.CIDR
		leases, err := c.leases(n)
		if err != nil {
			return w, err
		}
		w.Leases = append(w.Leases, leases...)
	}
	if bridge, exists := w.Bridges[defaultNetwork]; exists {
		w.Bridges[""] = bridge
	}
	return w, nil
}

func (n network) reservations() (all []machine.Lease) {
	for _, host := range n.def.FindElements("./ip/dhcp/host") {
		if address, err := netip.ParseAddr(host.SelectAttrValue("ip", "")); err == nil {
			all = append(all, machine.Lease{
				Network: n.Name, Address: address, Reserved: true,
				MAC: strings.ToLower(host.SelectAttrValue("mac", "")), Client: host.SelectAttrValue("name", ""),
			})
		}
	}
	return all
}

func (c *conn) leases(n network) (all []machine.Lease, err error) {
	leases, _, err := c.rpc.NetworkGetDhcpLeases(n.handle, nil, 1, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot list the DHCP leases of network %q: %w", n.Name, err)
	}
	for _, lease := range leases {
		if address, err := netip.ParseAddr(lease.Ipaddr); err == nil && len(lease.Mac) > 0 {
			all = append(all, machine.Lease{Network: n.Name, Address: address, MAC: strings.ToLower(lease.Mac[0])})
		}
	}
	return all, nil
}
