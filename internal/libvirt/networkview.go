package libvirt

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"
)

// reloadPatience bounds the wait for dnsmasq to read its hosts again.
const reloadPatience = 5 * time.Second

// view is one definition of a network: the stored one or the running one. An edit
// by hand or an interruption can leave them unlike, so each is changed by itself.
type view struct {
	rpc    *virt.Libvirt
	n      network
	affect virt.NetworkUpdateFlags
}

func (c *conn) eachView(n network, change func(view) error) error {
	if err := change(view{c.rpc, n, virt.NetworkUpdateAffectConfig}); err != nil || !n.Running {
		return err
	}
	live, err := c.readNetwork(n.handle, 0)
	if err != nil {
		return err
	}
	return change(view{c.rpc, live, virt.NetworkUpdateAffectLive})
}

func (v view) update(command virt.NetworkUpdateCommand, section virt.NetworkUpdateSection, host *etree.Element) error {
	return v.rpc.NetworkUpdateCompat(v.n.handle, command, section, -1, render(host), v.affect)
}

// remove takes out those of guestform's entries that are doomed.
func (v view) remove(ctx context.Context, doomed func(entry) bool) error {
	for _, l := range v.n.reservations() {
		// An interruption in unnameLease leaves these.
		if taggedFor(l.Client) != "" && doomed(entry{l.Address, []string{l.Client}}) {
			if err := v.update(virt.NetworkUpdateCommandDelete, virt.NetworkSectionIPDhcpHost, element("host", "name", l.Client)); err != nil {
				return err
			}
			v.forget("./ip/dhcp/host[@name='" + l.Client + "']")
		}
	}
	for _, e := range v.n.entries() {
		if e.tag() == "" || !doomed(e) {
			continue
		}
		ip := e.address.String()
		if i := slices.IndexFunc(v.n.reservations(), e.reserves); i >= 0 {
			if err := v.update(virt.NetworkUpdateCommandDelete, virt.NetworkSectionIPDhcpHost, element("host", "mac", v.n.reservations()[i].MAC, "ip", ip)); err != nil {
				return err
			}
			v.forget("./ip/dhcp/host[@ip='" + ip + "']")
		}
		if err := v.update(virt.NetworkUpdateCommandDelete, virt.NetworkSectionDNSHost, element("host", "ip", ip)); err != nil {
			return err
		}
		v.forget("./dns/host[@ip='" + ip + "']")
		if err := v.unnameLease(ctx, e); err != nil {
			return err
		}
	}
	return nil
}

// unnameLease ends the name of a removed entry. dnsmasq copies it to the lease of
// the address, where it would resolve until that expires. So the lease is given the
// entry's tag for a name, by a reservation that lasts until dnsmasq has read it.
func (v view) unnameLease(ctx context.Context, e entry) error {
	if v.affect != virt.NetworkUpdateAffectLive {
		return nil
	}
	ip, mac := e.address.String(), ""
	unnamed := func() (bool, error) {
		leases, _, err := v.rpc.NetworkGetDhcpLeases(v.n.handle, nil, 1, 0)
		for _, l := range leases {
			if l.Ipaddr == ip && len(l.Mac) > 0 && len(l.Hostname) > 0 && l.Hostname[0] != e.tag() {
				mac = l.Mac[0]
				return false, nil
			}
		}
		return true, err
	}
	if done, err := unnamed(); done {
		return err
	}
	host := element("host", "mac", mac, "name", e.tag(), "ip", ip)
	if err := v.update(virt.NetworkUpdateCommandAddLast, virt.NetworkSectionIPDhcpHost, host); isCode(err, virt.ErrOperationInvalid) {
		// Another reservation has the address or the MAC.
		return nil
	} else if err != nil {
		return err
	}
	_, err := poll(ctx, reloadPatience, unnamed)
	return errors.Join(err, v.update(virt.NetworkUpdateCommandDelete, virt.NetworkSectionIPDhcpHost, host))
}

func (v view) forget(path string) {
	if e := v.n.def.FindElement(path); e != nil {
		e.Parent().RemoveChild(e)
	}
}

// add leaves alone an address that someone else has named.
func (v view) add(want entry, mac string) error {
	ip, entries := want.address.String(), v.n.entries()
	if i := slices.IndexFunc(entries, func(e entry) bool { return e.address == want.address }); i < 0 {
		host := element("host", "ip", ip)
		for _, name := range want.names {
			add(host, "hostname").SetText(name)
		}
		if err := v.update(virt.NetworkUpdateCommandAddLast, virt.NetworkSectionDNSHost, host); err != nil {
			return err
		}
	} else if !entries[i].equal(want) {
		return nil
	}
	if !v.n.lacksReservation(want.address, mac) {
		return nil
	}
	return v.update(virt.NetworkUpdateCommandAddLast, virt.NetworkSectionIPDhcpHost, element("host", "mac", mac, "ip", ip))
}
