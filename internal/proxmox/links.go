package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

const (
	defaultBridge = "vmbr0"
	// defaultNetwork is libvirt's name for the network that needs no choosing.
	defaultNetwork = "default"
	maxNICs        = 32
)

// bridgeEntries lists the bridges and SDN vnets of a node that the login can see.
func (d *Driver) bridgeEntries(ctx context.Context, node string) ([]api.Object, error) {
	entries, err := d.list(ctx, api.Path("nodes", node, "network"), api.Params{"type": "any_bridge"}, lately().Add(-5*shelfLife))
	if err != nil {
		return nil, fmt.Errorf("cannot list the bridges of node %s: %w", node, err)
	}
	return entries, nil
}

// bridges names them.
func (d *Driver) bridges(ctx context.Context, node string) ([]string, error) {
	entries, err := d.bridgeEntries(ctx, node)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		names = append(names, entry["iface"])
	}
	slices.Sort(names)
	return names, nil
}

// resolveLinks gives each wanted NIC its bridge on node, its MAC and its key. g
// has the NICs that they continue. Proxmox itself checks a bridge only at start.
func (d *Driver) resolveLinks(ctx context.Context, g *guest, node string, want []machine.NIC) ([]link, error) {
	have := g.links()
	var old []machine.NIC
	for _, l := range have {
		old = append(old, l.nic())
	}
	var links []link
	var gateways []netip.Addr
	var faults machine.Faults
	for _, nic := range machine.KeepMACs(old, want) {
		l := link{MAC: nic.MAC, VLAN: nic.VLAN, Network: nic.Network, Default: nic.Network == "" && nic.Bridge == "", Address: nic.Address, Gateway: nic.Gateway}
		var before link
		if i := slices.IndexFunc(have, func(o link) bool { return o.MAC == nic.MAC }); i >= 0 {
			before = have[i]
		}
		name := cmp.Or(nic.Bridge, nic.Network)
		if was := before.nic(); before.Key != "" && was.Bridge == nic.Bridge && was.Network == nic.Network {
			name = before.Bridge
		}
		l.Key, l.MAC, l.Bridge = before.Key, cmp.Or(l.MAC, machine.NewMAC()), name
		n, found, err := d.networkFor(ctx, node, nic, before)
		if found {
			err = d.join(ctx, node, &l, n)
		} else if err == nil && (before.Key == "" || name != before.Bridge || node != g.node) {
			l.Bridge, err = d.chooseBridge(ctx, node, name)
		}
		faults.Add(err)
		links, gateways = append(links, l), append(gateways, n.Gateway)
	}
	implyGateway(links, gateways)
	faults.Add(assignNetKeys(g, links))
	return links, faults.Err()
}

func assignNetKeys(g *guest, links []link) error {
	holds := func(key string) func(link) bool { return func(l link) bool { return l.Key == key } }
	for i := range links {
		for n := 0; links[i].Key == ""; n++ {
			key := fmt.Sprint("net", n)
			if n == maxNICs {
				return machine.Argf("networks", "a guest has room for %d network interfaces: remove some", maxNICs)
			}
			if (g.config[key] == "" || slices.ContainsFunc(g.links(), holds(key))) && !slices.ContainsFunc(links, holds(key)) {
				links[i].Key = key
			}
		}
	}
	return nil
}

func (d *Driver) chooseBridge(ctx context.Context, node, name string) (string, error) {
	all, err := d.bridges(ctx, node)
	unnamed := name == "" || name == defaultNetwork
	switch {
	case err != nil:
		return "", err
	case slices.Contains(all, name):
		return name, nil
	case unnamed && slices.Contains(all, defaultBridge):
		return defaultBridge, nil
	case unnamed && len(all) == 1:
		return all[0], nil
	case unnamed:
		name = defaultBridge
	}
	if err := d.require(ctx, bridgeNeed(name)); err != nil {
		return "", &machine.ArgError{Arg: "networks", Err: err}
	}
	return "", machine.Argf("networks", "node %s has no bridge or vnet %q: set bridge to %s, or name to that of a guestform_network", node, name, oneOf(all))
}

func bridgeNeed(bridge string) need {
	return need{job: JobBridges, path: "/sdn/zones/localnetwork/" + bridge, privileges: []string{"SDN.Use"}}
}
