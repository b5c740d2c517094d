package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/wording"
)

// forecast holds the networks that the plan being made will make or change, by name.
type forecast struct {
	mu       sync.Mutex
	networks map[string]network
}

func (f *forecast) put(n network) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, known := f.networks[n.Name]; n.Name == "" || known && n.vague {
		return
	} else if f.networks == nil {
		f.networks = map[string]network{}
	}
	f.networks[n.Name] = n
}

// hint notes the networks that may have been planned without the driver.
func (f *forecast) hint(hints machine.Hints) {
	for _, name := range hints.NewNetworks {
		id, _ := nameHash(name)
		f.put(network{Name: name, Zone: vlanZone, SDN: id, vague: true})
	}
}

func (f *forecast) drop(name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.networks, name)
}

func (f *forecast) get(name string) (network, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n, found := f.networks[name]
	return n, found
}

// foreseen returns a network as it will be once the plan is applied.
func (d *Driver) foreseen(ctx context.Context, name string) (network, error) {
	planned, found := d.expected.get(name)
	if found && !planned.vague {
		return planned, nil
	}
	n, err := d.record(ctx, name, lately())
	if found && errors.Is(err, machine.ErrNotFound) {
		return planned, nil
	}
	return n, err
}

// networkFor returns the guestform_network that a NIC asks for, if it asks for one.
// before is the NIC that it continues.
func (d *Driver) networkFor(ctx context.Context, node string, nic machine.NIC, before link) (n network, found bool, err error) {
	name := nic.Network
	switch was := before.nic(); {
	case before.Key != "" && was.Network == nic.Network && was.Bridge == nic.Bridge && (before.Net != "" || !ownVnet.MatchString(before.Bridge)):
		name = before.Net
	case ownVnet.MatchString(nic.Bridge + nic.Network):
		owner, err := d.networkBehind(ctx, nic.Bridge+nic.Network)
		if name = cmp.Or(owner, name); err != nil {
			return n, false, err
		}
	case name != "":
		if bridges, err := d.bridges(ctx, node); err != nil || slices.Contains(bridges, name) {
			return n, false, err
		}
	}
	if name == "" {
		return n, false, nil
	}
	n, err = d.foreseen(ctx, name)
	_, unseen := errors.AsType[*denial](err)
	switch gone := errors.Is(err, machine.ErrNotFound); {
	case gone && name == before.Net:
		return n, false, machine.Argf("networks", "network %q no longer exists: make it again, or name another", name)
	case gone, unseen && name == defaultNetwork:
		return n, false, nil
	case unseen && name != before.Net:
		return n, false, machine.Argf("networks", "node %s has no bridge or vnet %q, and %w", node, name, err)
	}
	return n, err == nil, err
}

// networkBehind names the network whose vnet a bridge is, if there is one. Naming the
// vnet is no way around its isolation.
func (d *Driver) networkBehind(ctx context.Context, bridge string) (string, error) {
	if !ownVnet.MatchString(bridge) {
		return "", nil
	}
	all, _, err := d.records(ctx, lately())
	if i := slices.IndexFunc(all, func(n network) bool { return n.Zone != "" && n.SDN == bridge }); i >= 0 {
		return all[i].Name, nil
	}
	return "", err
}

// checkSpan refuses g's own node if one of the wanted networks does not reach it.
// Other faults are left for resolveLinks.
func (d *Driver) checkSpan(ctx context.Context, g *guest, want []machine.NIC) error {
	for _, nic := range want {
		if n, found, _ := d.networkFor(ctx, g.node, nic, link{}); found && !allows(n.Span, g.node) {
			return n.offSpan(g.node)
		}
	}
	return nil
}

func (n network) offSpan(node string) error {
	return machine.Argf("nodes", "network %q spans only %s, and not node %s: allow one of its nodes in nodes, or widen the network's", n.Name, wording.Series(n.Span), node)
}

// join plugs l into n on node.
func (d *Driver) join(ctx context.Context, node string, l *link, n network) error {
	l.Net, l.Bridge, l.Tunnel = n.Name, n.bridge(), n.Zone == vxlanZone
	switch {
	case l.VLAN != 0:
		return machine.Argf("networks", "network %q decides the VLAN of its machines: leave vlan out here, and set it on the network", n.Name)
	case !allows(n.Span, node):
		return n.offSpan(node)
	case l.Address.IsValid() && l.Address.Addr() == n.Gateway && n.isRoutedByNode():
		return &machine.ArgError{Arg: "networks", Err: &machine.HostAddressError{Address: netip.PrefixFrom(n.Gateway, n.CIDR.Bits()), Network: n.Name}}
	case n.Zone == "":
		_, err := d.chooseBridge(ctx, node, n.Uplink)
		return err
	}
	return d.require(ctx, need{job: JobBridges, path: "/sdn/zones/" + n.SDN + "/" + n.SDN, privileges: []string{"SDN.Use"}})
}

// implyGateway gives a machine that would have no default route that of its first
// network with one. gateways holds each link's.
func implyGateway(links []link, gateways []netip.Addr) {
	if slices.ContainsFunc(links, func(l link) bool { return l.Gateway.IsValid() || !l.Address.IsValid() }) {
		return
	}
	for i, gateway := range gateways {
		// A machine that has the gateway's address is the router.
		if l := &links[i]; l.Address.Contains(gateway) && l.Address.Addr() != gateway {
			l.Gateway, l.Implied = gateway, true
			return
		}
	}
}

// noteLinks warns of what will not work on the networks that a machine joins.
func (d *Driver) noteLinks(ctx context.Context, plan *machine.Plan, spec machine.Spec, links []link) {
	for _, l := range links {
		if l.Net == "" {
			continue
		}
		// A network that cannot be read has failed an earlier check.
		n, _ := d.foreseen(ctx, l.Net)
		switch addr := l.Address.Addr(); {
		case !n.CIDR.IsValid():
		case addr.Is4() && !n.CIDR.Contains(addr):
			plan.Notef(fmt.Sprintf("Address %s is outside network %q", addr, n.Name), "That network is %s.", n.CIDR)
		case !addr.IsValid() && !n.DHCP && n.Uplink == "" && spec.CloudInit.NetworkConfig == "":
			plan.Notef(fmt.Sprintf("Machine %q may get no address on network %q", spec.Name, n.Name),
				"That network has no DHCP. Unless one of its machines serves that, give this one an address in %s.", n.CIDR)
		}
		if all, _ := d.spanOf(ctx, nil); spec.HA && len(n.Span) > 0 && len(n.Span) < len(all) {
			plan.Notef(fmt.Sprintf("HA could move machine %q off network %q", spec.Name, n.Name), "Keep it to %s with an HA rule or group.", wording.Series(n.Span))
		}
	}
}

// networksOf returns the networks that links are on, by name. whole is false if
// one of them is gone.
func networksOf(ctx context.Context, links []link, find func(context.Context, string) (network, error)) (all map[string]network, whole bool, err error) {
	all = map[string]network{}
	for _, l := range links {
		if l.Net == "" {
			continue
		}
		if all[l.Net], err = find(ctx, l.Net); errors.Is(err, machine.ErrNotFound) {
			return all, false, nil
		} else if err != nil {
			return nil, false, err
		}
	}
	return all, true, nil
}

// recorded returns a network as it is now.
func (d *Driver) recorded(ctx context.Context, name string) (network, error) {
	return d.record(ctx, name, lately())
}

// inspectNetworking fills in what of m takes more than its configuration to know.
// That is no request for a machine without filters and networks.
func (d *Driver) inspectNetworking(ctx context.Context, g *guest, m *machine.Machine) (err error) {
	links := g.links()
	for i, l := range links {
		// An imported machine has no marker to say what its bridge is.
		if l.Net == "" {
			if links[i].Net, err = d.networkBehind(ctx, l.Bridge); err != nil {
				return err
			}
		}
	}
	networks, whole, err := networksOf(ctx, links, d.recorded)
	if !whole || g.marker.Incomplete {
		return err
	}
	due, gateways := slices.Clone(links), make([]netip.Addr, len(links))
	for i, l := range links {
		if gateways[i] = networks[l.Net].Gateway; l.Implied {
			due[i].Gateway = netip.Addr{}
		}
	}
	if g.marker.Token != "" {
		implyGateway(due, gateways)
	}
	work, err := d.readGuardWork(ctx, g, g.inbound(g.marker.Firewall, links, networks))
	// A gateway that is no longer its network's is also put right by an update.
	m.Unguarded = !work.isDone() || !slices.EqualFunc(links, due, link.sameForGuest)
	return err
}
