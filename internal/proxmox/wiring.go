package proxmox

import (
	"context"
	"net/netip"
	"slices"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

var _ machine.Surveyor = (*Driver)(nil)

// Wiring implements machine.Surveyor. It takes a request for each node.
func (d *Driver) Wiring(ctx context.Context) (machine.Wiring, error) {
	w := machine.Wiring{Bridges: map[string]string{}, NamesBridges: true}
	nodes, err := d.onlineNodes(ctx, lately())
	if err != nil {
		return w, err
	}
	var names []string
	for _, node := range nodes {
		entries, err := d.bridgeEntries(ctx, node)
		if err != nil && !api.Is(err, api.Unreached) {
			return w, err
		}
		for _, entry := range entries {
			bridge := entry["iface"]
			names = append(names, bridge)
			// The default bridge is a node's way out, even where that is routed.
			if len(nodes) > 1 && bridge != defaultBridge && entry["type"] == "bridge" && entry["bridge_ports"] == "" {
				w.Islands = append(w.Islands, bridge)
			}
			for _, key := range []string{"cidr", "cidr6"} {
				if address, err := netip.ParsePrefix(entry[key]); err == nil {
					w.Hosts = append(w.Hosts, machine.HostAddress{Node: node, Bridge: bridge, Address: address})
				}
			}
		}
	}
	slices.Sort(names)
	if w.Bridges[""] = defaultBridge; len(slices.Compact(slices.Clone(names))) == 1 {
		w.Bridges[""] = names[0]
	}
	if !slices.Contains(names, defaultNetwork) {
		w.Bridges[defaultNetwork] = w.Bridges[""]
	}
	networks, _, err := d.records(ctx, lately())
	w.Subnets, w.Tagged = map[string]netip.Prefix{}, map[string]machine.VLAN{}
	for _, n := range networks {
		if w.Bridges[n.Name] = n.bridge(); n.Zone == vlanZone {
			w.Tagged[n.SDN] = machine.VLAN{Bridge: n.Uplink, Tag: n.Tag}
		} else if n.isRoutedByNode() && len(n.Span) == 1 {
			w.Subnets[n.Name] = n.CIDR
			w.Hosts = append(w.Hosts, machine.HostAddress{Node: n.Span[0], Bridge: n.SDN, Network: n.Name, Address: netip.PrefixFrom(n.Gateway, n.CIDR.Bits())})
		}
	}
	return w, err
}
