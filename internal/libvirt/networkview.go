package libvirt

import (
	"context"
	"slices"
	"time"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"
)

// reloadPatience bounds the wait for dnsmasq to read its hosts again.
const reloadPatience = 3 * time.Second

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
// the address, where it would resolve until that expires, unless the address gets
// another name meanwhile.
func (v view) unnameLease(ctx context.Context, e entry) error {
	ip := e.address.String()
	unnamed := func() (bool, error) {
		leases, _, err := v.rpc.NetworkGetDhcpLeases(v.n.handle, nil, 1, 0)
		return !slices.ContainsFunc(leases, func(l virt.NetworkDhcpLease) bool {
			return l.Ipaddr == ip && len(l.Hostname) > 0 && l.Hostname[0] != e.tag()
		}), err
	}
	if v.affect != virt.NetworkUpdateAffectLive {
		return nil
	} else if done, err := unnamed(); done || err != nil {
		return err
	}
	host := element("host", "ip", ip)
	add(host, "hostname").SetText(e.tag())
	if err := v.update(virt.NetworkUpdateCommandAddLast, virt.NetworkSectionDNSHost, host); err != nil {
		return err
	}
	if _, err := poll(ctx, reloadPatience, unnamed); err != nil {
		return err
	}
	return v.update(virt.NetworkUpdateCommandDelete, virt.NetworkSectionDNSHost, host)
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
