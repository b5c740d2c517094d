package libvirt

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/machine"
)

// releasePatience is how long an address may take to be given up by another domain of the same apply.
const releasePatience = 15 * time.Second

// Reservation is what a network's DHCP host entries hold for one NIC. An entry for
// IPv6 can have no MAC, and is told by its name.
type Reservation struct {
	Network, MAC, Name string
	Addresses          []netip.Addr
}

// dhcpHost is one entry, in the <ip> with this index.
type dhcpHost struct {
	subnet    int
	mac, name string
	address   netip.Addr
}

func dhcpHosts(def *etree.Element) (hosts []dhcpHost) {
	for i, ip := range def.SelectElements("ip") {
		for _, e := range ip.FindElements("dhcp/host") {
			address, _ := netip.ParseAddr(e.SelectAttrValue("ip", "")) // libvirt has checked it
			hosts = append(hosts, dhcpHost{i, strings.ToLower(e.SelectAttrValue("mac", "")), e.SelectAttrValue("name", ""), address})
		}
	}
	return hosts
}

// clashes reports whether libvirt takes the two for one entry.
func (h dhcpHost) clashes(other dhcpHost) bool {
	return h.address == other.address || h.subnet == other.subnet && (h.name != "" && h.name == other.name || h.mac != "" && h.mac == other.mac)
}

func (h dhcpHost) send(v view, command virt.NetworkUpdateCommand) error {
	e := element("host", "ip", h.address.String())
	if h.mac != "" {
		e.CreateAttr("mac", h.mac)
	}
	if h.name != "" {
		e.CreateAttr("name", h.name)
	}
	return v.rpc.NetworkUpdateCompat(v.n.handle, command, virt.NetworkSectionIPDhcpHost, int32(h.subnet), render(e), v.affect)
}

func (r Reservation) owns(h dhcpHost) bool {
	if h.mac != "" {
		return strings.EqualFold(h.mac, r.MAC)
	}
	return h.address.Is6() && h.name == r.Name && slices.Contains(r.Addresses, h.address)
}

// Subnets returns those in which the host has an address on n.
func (n DefinedNetwork) Subnets() []netip.Prefix { return network{def: n.def}.hostAddresses() }

// Entries returns the addresses of r that n can hold: in each of its subnets, the last.
func (n DefinedNetwork) Entries(r Reservation) (addresses []netip.Addr) {
	for _, h := range r.hosts(network{def: n.def}) {
		addresses = append(addresses, h.address)
	}
	return addresses
}

func (r Reservation) hosts(n network) (hosts []dhcpHost) {
	for i, subnet := range n.hostAddresses() {
		for _, address := range slices.Backward(r.Addresses) {
			if subnet.Contains(address) {
				h := dhcpHost{subnet: i, name: r.Name, address: address}
				if address.Is4() {
					h.mac = strings.ToLower(r.MAC)
				}
				hosts = append(hosts, h)
				break
			}
		}
	}
	return hosts
}

// Reserved returns as much of r as n holds, with the name and any other address that it has for r's MAC.
func (n DefinedNetwork) Reserved(r Reservation) Reservation {
	held := Reservation{Network: n.Name, MAC: r.MAC}
	for _, h := range dhcpHosts(n.def) {
		if r.owns(h) {
			if held.Addresses = append(held.Addresses, h.address); h.name != "" {
				held.Name = h.name
			}
		}
	}
	return held
}

// Release removes r's entries, if its network is still there.
func (d *Driver) Release(ctx context.Context, r Reservation) error {
	c, err := d.connect(ctx)
	if err != nil {
		return err
	}
	defer c.locks.lock(networksLock)()
	n, err := c.lookupNetwork(r.Network)
	if err == nil {
		err = c.eachView(n, func(v view) error {
			for _, h := range dhcpHosts(v.n.def) {
				if r.owns(h) {
					if err := h.send(v, virt.NetworkUpdateCommandDelete); err != nil {
						return err
					}
				}
			}
			return nil
		})
	}
	if err != nil && !errors.Is(err, machine.ErrNotFound) {
		return fmt.Errorf("cannot take the DHCP entry of %s out of network %q: %w", r.MAC, r.Network, err)
	}
	return nil
}

// Reserve makes r's entries. It takes over those that no domain has a NIC for. A name
// that another NIC has is left out, and an address that one has is an error.
func (d *Driver) Reserve(ctx context.Context, r Reservation) error {
	c, err := d.connect(ctx)
	if err != nil {
		return err
	}
	var taken error
	done, err := poll(ctx, releasePatience, func() (bool, error) {
		var err error
		taken, err = c.reserve(r)
		return taken == nil, err
	})
	if err != nil {
		return fmt.Errorf("cannot give %s a DHCP entry in network %q: %w", r.MAC, r.Network, err)
	} else if !done {
		return taken
	}
	return nil
}

func (c *conn) reserve(r Reservation) (taken, err error) {
	defer c.locks.lock(networksLock)()
	n, err := c.lookupNetwork(r.Network)
	if err != nil {
		return nil, err
	}
	wanted := r.hosts(n)
	for i, want := range wanted {
		for _, h := range dhcpHosts(n.def) {
			if h.mac == "" || h.mac == want.mac || !h.clashes(want) {
				continue
			}
			holder, err := c.domainWithMAC(h.mac)
			switch {
			case err != nil:
				return nil, err
			case holder != "" && h.address == want.address:
				return fmt.Errorf("network %q keeps %s for domain %q: choose another address, or take it from that domain first", n.Name, h.address, holder), nil
			case holder != "":
				wanted[i].name = ""
			}
		}
	}
	return nil, c.eachView(n, func(v view) error {
		have := dhcpHosts(v.n.def)
		for _, want := range slices.DeleteFunc(slices.Clone(wanted), func(h dhcpHost) bool { return slices.Contains(have, h) }) {
			for _, h := range have {
				if h.clashes(want) {
					if err := h.send(v, virt.NetworkUpdateCommandDelete); err != nil {
						return err
					}
				}
			}
			if err := want.send(v, virt.NetworkUpdateCommandAddLast); err != nil {
				return err
			}
		}
		return nil
	})
}

// domainWithMAC names the domain that has a NIC with this MAC, or gives "".
func (c *conn) domainWithMAC(mac string) (name string, err error) {
	err = c.eachDomain(func(dom virt.Domain, def *etree.Element, _ bool) {
		if slices.ContainsFunc(def.FindElements("./devices/interface/mac"), func(e *etree.Element) bool { return e.SelectAttrValue("address", "") == mac }) {
			name = dom.Name
		}
	})
	return name, err
}
