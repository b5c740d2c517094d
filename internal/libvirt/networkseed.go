package libvirt

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
)

// seedNetwork is guestNetwork, with each NIC of a Named machine set to look up its
// neighbours in its network's domain.
func (c *conn) seedNetwork(m marker) ([]cloudinit.NIC, []netip.Addr, error) {
	nics, dns, err := c.guestNetwork(m.Links, m.DNS)
	if err != nil || !m.Named {
		return nics, dns, err
	}
	for i, l := range m.Links {
		if l.Network == "" {
			continue
		}
		n, err := c.lookupNetwork(l.Network)
		if err != nil {
			return nil, nil, err
		}
		nics[i].Search = n.Domain
		if addr := l.Address.Addr(); n.Domain != "" && len(m.DNS) == 0 && n.CIDR.Contains(addr) && addr != n.Gateway {
			nics[i].DNS = n.Gateway
		}
	}
	return nics, dns, nil
}

// networkDigest changes with anything that a guest is told of its networks.
func networkDigest(nics []cloudinit.NIC, dns []netip.Addr) string {
	sum := sha256.New()
	for _, nic := range nics {
		_, _ = fmt.Fprintln(sum, nic.MAC, nic.Address, nic.Gateway, nic.DNS, nic.Search)
	}
	_, _ = fmt.Fprintln(sum, dns)
	return hex.EncodeToString(sum.Sum(nil)[:8])
}

// seedIsStale reports whether a network's gateway or domain has changed under a
// machine that is about to boot anyway.
func (u *update) seedIsStale() bool {
	m := u.g.marker
	if !m.Named || u.record == nil || u.g.state != machine.Stopped && !u.powerOff {
		return false
	}
	nics, dns, err := u.seedNetwork(m)
	return err == nil && networkDigest(nics, dns) != u.record.Network
}
