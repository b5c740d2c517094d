package libvirt

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/wording"
)

const defaultNetwork = "default"

// resolveLinks decides what each wanted NIC is plugged into, given the links
// that the machine has now. It changes nothing.
func (c *conn) resolveLinks(plan *machine.Plan, have []link, want []machine.NIC, hints machine.Hints) ([]link, error) {
	links := make([]link, len(want))
	var faults machine.Faults
	for i, nic := range want {
		l := link{MAC: nic.MAC, Network: nic.Network, Bridge: nic.Bridge, VLAN: nic.VLAN, Address: nic.Address, Gateway: nic.Gateway}
		l.Default = l.Network == "" && l.Bridge == ""
		if l.MAC == "" {
			l.MAC = machine.NewMAC()
		}
		// A machine stays on the default that it was given, should that change.
		if old := slices.IndexFunc(have, func(o link) bool { return o.Default && (o.MAC == l.MAC || o.userMode()) }); l.Default && old >= 0 {
			l.Network, l.Bridge, l.SSHPort = have[old].Network, have[old].Bridge, have[old].SSHPort
		} else if l.Default {
			if err := c.plugDefault(plan, &l, hints); err != nil {
				return nil, err
			}
		}
		if !slices.ContainsFunc(have, l.sameForGuest) {
			if err := c.checkLink(plan, l, hints); err != nil {
				faults.Add(&machine.ArgError{Arg: "networks", Err: err})
			}
		}
		if l.userMode() && slices.ContainsFunc(links[:i], link.userMode) {
			faults.Add(machine.Argf("networks", "only one NIC can use user-mode networking: give the others a name or a bridge"))
		}
		links[i] = l
	}
	return links, faults.Err()
}

// plugDefault puts l on libvirt's default network if that is running, and
// otherwise on user-mode networking.
func (c *conn) plugDefault(plan *machine.Plan, l *link, hints machine.Hints) error {
	n, err := c.lookupNetwork(defaultNetwork)
	if err != nil && !errors.Is(err, machine.ErrNotFound) && !c.cfg.Target.Session() && !errors.Is(err, virt.ErrUnsupported) {
		return err
	}
	if err == nil && n.Running || slices.Contains(hints.NewNetworks, defaultNetwork) {
		l.Network = defaultNetwork
		return nil
	}
	if c.containers {
		return machine.Argf("networks", "%s has no running network named %q, and a container has no user-mode networking: "+
			"run `virsh net-start %[2]s`, or name a guestform_network or a bridge in networks", c.URL(), defaultNetwork)
	}
	l.SSHPort = c.freePort()
	if !c.saidUserMode.Swap(true) {
		plan.Notef("New machines use user-mode networking",
			"%s has no running network named %q. Machines can reach out, and SSH is forwarded to them from the host's loopback, "+
				"but they cannot reach each other. For that, name a guestform_network or a bridge in networks.", c.URL(), defaultNetwork)
	}
	return nil
}

// freePort picks a port below the ephemeral range. It may still turn out to be
// taken, and then start picks another.
func (c *conn) freePort() (port int) {
	for range 20 {
		port = 20000 + rand.IntN(12000)
		if !c.cfg.Target.Local() {
			break
		}
		if listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port)); err == nil {
			_ = listener.Close()
			break
		}
	}
	return port
}

func (c *conn) checkLink(plan *machine.Plan, l link, hints machine.Hints) error {
	switch {
	case l.userMode() && (l.Address.IsValid() || l.VLAN != 0):
		return fmt.Errorf("%s has no running network named %q, and user-mode networking takes no address or vlan: name a network or a bridge", c.URL(), defaultNetwork)
	case l.userMode():
		return nil
	case l.Bridge != "":
		return c.checkBridge(l)
	}
	n, err := c.lookupNetwork(l.Network)
	switch planned := slices.Contains(hints.NewNetworks, l.Network); {
	case planned:
		// guestform's networks are Linux bridges.
		return c.checkVLAN(l)
	case errors.Is(err, machine.ErrNotFound):
		return fmt.Errorf("%s has no network %q (it has: %s). Name one of those; or declare a guestform_network and "+
			"refer to it as guestform_network.NAME.name, so that it is made first", c.URL(), l.Network, wording.ListOrNone(c.networkNames()))
	case err != nil:
		return err
	}
	if addr := l.Address.Addr(); l.Address.IsValid() && n.CIDR.IsValid() && addr.Is4() {
		if addr == n.Gateway && n.Mode != machine.Bridged {
			return &machine.HostAddressError{Address: netip.PrefixFrom(addr, n.CIDR.Bits()), Network: n.Name}
		} else if !n.CIDR.Contains(addr) {
			plan.Notef(fmt.Sprintf("Address %s is outside network %q", addr, n.Name), "That network is %s, so the host will not reach the machine there.", n.CIDR)
		}
	}
	if n.tagsVLANs {
		return nil
	}
	return c.checkVLAN(l)
}

func (c *conn) checkVLAN(l link) error {
	if l.VLAN != 0 && c.host.version < versionBridgeVLAN {
		return fmt.Errorf("vlan on a Linux bridge needs libvirt 11, and %s has %d.%d. Use a bridge that carries only VLAN %d, "+
			"or name a libvirt network backed by Open vSwitch", c.URL(), c.host.version/1_000_000, c.host.version/1000%1000, l.VLAN)
	}
	return nil
}

// lacksBridge can tell only on a local host: libvirt's own list of interfaces
// depends on how it was built. Elsewhere, the start reports a missing bridge.
func (c *conn) lacksBridge(name string) bool {
	_, err := net.InterfaceByName(name)
	return err != nil && c.cfg.Target.Local() && !c.daemonHasInterface(name)
}

func (c *conn) checkBridge(l link) error {
	if c.lacksBridge(l.Bridge) {
		return fmt.Errorf("this host has no bridge %q: `ip link show type bridge` lists those it has. For a libvirt network, set name instead of bridge", l.Bridge)
	}
	return c.checkVLAN(l)
}

// daemonHasInterface covers a daemon in another network namespace than ours.
func (c *conn) daemonHasInterface(name string) bool {
	if _, err := c.rpc.InterfaceLookupByName(name); err == nil {
		return true
	}
	networks, _ := c.listNetworks()
	return slices.ContainsFunc(networks, func(n network) bool { return n.ownsBridge(name) })
}

// guestNetwork returns the network settings for a seed. Where every NIC is
// static and the user gave no gateway or DNS, the first network that can supplies
// them, as its DHCP would have.
func (c *conn) guestNetwork(links []link, dns []netip.Addr) ([]cloudinit.NIC, []netip.Addr, error) {
	nics := make([]cloudinit.NIC, len(links))
	routed, resolving := false, len(dns) > 0
	for i, l := range links {
		nics[i] = cloudinit.NIC{MAC: l.MAC, Address: l.Address, Gateway: l.Gateway}
		routed = routed || l.Gateway.IsValid() || !l.Address.IsValid()
		resolving = resolving || !l.Address.IsValid()
	}
	for i, l := range links {
		if l.Network == "" || routed && resolving {
			continue
		}
		n, err := c.lookupNetwork(l.Network)
		if err != nil {
			return nil, nil, err
		}
		if !n.CIDR.Contains(l.Address.Addr()) || l.Address.Addr() == n.Gateway {
			continue
		}
		if !routed && n.Mode != machine.Isolated {
			nics[i].Gateway, routed = n.Gateway, true
		}
		if !resolving {
			dns, resolving = []netip.Addr{n.Gateway}, true
		}
	}
	return nics, dns, nil
}
