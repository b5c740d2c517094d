package proxmox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/wording"
)

const (
	ethernetMTU = 1500
	vxlanHeader = 50
	// VXLAN ids are taken from above those that people choose.
	firstVNI, vniCount = 1 << 20, 1 << 23
)

var (
	networkName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)
	// ownVnet matches the ids that nameHash leads to.
	ownVnet = regexp.MustCompile(`^gf[a-z2-7]{6}$`)
)

func isUUID(text string) bool { return uuid.Validate(text) == nil }

// nameHash gives a network of any name an SDN id, and a VXLAN id to start from. A
// network that is made again gets the same ones.
func nameHash(name string) (id string, vni int) {
	sum := sha256.Sum256([]byte(name))
	return "gf" + strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:6]), firstVNI + int(binary.BigEndian.Uint32(sum[8:])%vniCount)
}

// DefaultMode implements machine.NetworkAdviser.
func (d *Driver) DefaultMode(ctx context.Context, nodes []string) (machine.NetworkMode, error) {
	span, err := d.spanOf(ctx, nodes)
	if len(span) == 1 {
		return machine.NAT, err
	}
	return machine.Isolated, err
}

// spanOf returns these nodes in order, or all of them.
func (d *Driver) spanOf(ctx context.Context, nodes []string) ([]string, error) {
	if len(nodes) > 0 {
		return slices.Compact(slices.Sorted(slices.Values(nodes))), nil
	}
	all, err := d.nodes(ctx, lately())
	for _, node := range all {
		nodes = append(nodes, node["node"])
	}
	return nodes, err
}

// draft returns the record that want leads to, as far as that takes only the list of nodes.
func (d *Driver) draft(ctx context.Context, have network, want machine.Network) (n network, err error) {
	n = network{
		Marker: have.Marker, Name: want.Name, Mode: want.Mode, CIDR: cmp.Or(want.CIDR, have.CIDR), Gateway: want.Gateway, DHCP: want.DHCP,
		Isolate: want.Isolate, AllowFrom: want.AllowFrom, Uplink: want.Uplink, Tag: want.VLAN, Nodes: slices.Compact(slices.Sorted(slices.Values(want.Nodes))),
	}
	n.SDN, _ = nameHash(n.Name)
	if n.Span = n.Nodes; n.Uplink != "" {
		if n.Mode = machine.Bridged; n.Tag != 0 {
			n.Zone = vlanZone
		}
		return n.withGateway(), nil
	}
	// What was made for a node on its own stays there when others join it.
	if n.Span = have.Span; have.Zone != simpleZone || len(have.Nodes)+len(n.Nodes) > 0 {
		n.Span, err = d.spanOf(ctx, n.Nodes)
	}
	if n.Zone = vxlanZone; len(n.Span) == 1 {
		n.Zone = simpleZone
	}
	if n.Mode == "" && err == nil {
		n.Mode, err = d.DefaultMode(ctx, n.Span)
	}
	return n.withGateway(), err
}

func (n network) withGateway() network {
	if n.Mode == machine.Isolated {
		n.Gateway = netip.Addr{}
	} else if !n.Gateway.IsValid() && n.CIDR.IsValid() {
		n.Gateway = n.CIDR.Addr().Next()
	}
	return n
}

// validateNetwork refuses what Proxmox cannot do.
func validateNetwork(n network, want machine.Network) (faults machine.Faults) {
	if n.Name != "" && (!networkName.MatchString(n.Name) || isUUID(n.Name)) {
		faults.Add(machine.Argf("name", `%q cannot name a network on Proxmox: use up to 63 letters, digits, ".", "_" and "-", starting with a letter or digit`, n.Name))
	}
	if n.Zone == vxlanZone && n.isRoutedByNode() {
		faults.Add(machine.Argf("mode", "a %s network has its gateway on one node, and this one would span %s. Set nodes to one of them; or give it a router, "+
			`with uplink and vlan; or set mode = "isolated"`, n.Mode, wording.Series(n.Span)))
	} else if n.DHCP && !n.isRoutedByNode() {
		faults.Add(machine.Argf("dhcp", "Proxmox serves DHCP only on a nat or routed network of one node: leave dhcp out, and give each machine an address"))
	}
	if want.Domain != "" {
		faults.Add(machine.Argf("domain", "Proxmox serves no names on a network: leave domain out"))
	}
	if !want.Autostart {
		faults.Add(machine.Argf("autostart", "Proxmox brings up every network when a node starts: leave autostart out"))
	}
	return faults
}

func sdnNeeds() []need {
	privileges := []string{"SDN.Allocate", "SDN.Audit"}
	// Every staged edit must be in sight, and so must the nodes' reloads.
	return []need{
		{job: JobNetworks, path: "/sdn/*", privileges: privileges}, {job: JobNetworks, path: "/sdn/zones/*", privileges: privileges},
		{job: "watch the nodes reload their networks", path: "/nodes/*", privileges: []string{"Sys.Audit"}},
	}
}

// design returns the record that want leads to from have, or every fault of the change.
func (d *Driver) design(ctx context.Context, plan *machine.Plan, have network, want machine.Network) (network, error) {
	if err := d.Connect(ctx); err != nil {
		return network{}, err
	}
	n, err := d.draft(ctx, have, want)
	if err != nil {
		return n, err
	}
	faults, needs := validateNetwork(n, want), []need{recordNeed("Pool.Allocate", "Pool.Audit")}
	if n.Zone != "" || have.Zone != "" {
		needs = append(needs, sdnNeeds()...)
	}
	if n.Zone == vxlanZone {
		needs = append(needs, surveyNeed())
	}
	if _, err := d.allowedNodes(ctx, n.Nodes); faults.Add(d.require(ctx, needs...)) || faults.Add(err) {
		return n, faults.Err()
	}
	others, _, err := d.records(ctx, time.Now())
	if err != nil {
		return n, err
	}
	others = slices.DeleteFunc(others, func(other network) bool { return other.Name == n.Name })
	faults.Add(d.fitNodes(ctx, have, &n))
	faults.Add(d.fitSDN(ctx, have, &n, others))
	faults.Add(d.checkNeighbours(n, others, false))
	if have.ID != "" {
		faults.Add(d.checkMove(ctx, plan, have, n))
	}
	if n.Isolate && !have.Isolate {
		d.noteInert(ctx, plan)
	}
	if n.Zone == vxlanZone && have.Zone != vxlanZone {
		d.noteTunnel(ctx, plan, n)
	}
	return n, faults.Err()
}

// fitNodes checks n against each of its nodes, and gives a VXLAN its peers and MTU.
func (d *Driver) fitNodes(ctx context.Context, have network, n *network) error {
	up, down, err := d.spanned(ctx, *n, lately())
	if err != nil {
		return err
	}
	moves := have.ID == "" || have.Zone != n.Zone || have.Uplink != n.Uplink || !slices.Equal(have.Span, n.Span)
	if len(down) > 0 && (moves || have.Incomplete) {
		return machine.Argf("nodes", "%s is offline, so the network cannot be set up and checked there: bring it back, or list the others in nodes", wording.Series(down))
	}
	var faults machine.Faults
	for _, node := range up {
		entries, err := d.bridgeEntries(ctx, node)
		if err != nil {
			return err
		}
		if have.ID == "" && withKey(entries, "iface", n.Name) != nil {
			return machine.Argf("name", "node %s has a bridge or vnet named %q, which machines join by that name: choose another", node, n.Name)
		}
		if uplink := withKey(entries, "iface", n.Uplink); n.Uplink != "" && uplink == nil {
			if err := d.require(ctx, bridgeNeed(n.Uplink)); err != nil {
				return &machine.ArgError{Arg: "uplink", Err: err}
			}
			faults.Add(machine.Argf("uplink", "node %s has no bridge %q: make it there, or list the nodes that have it in nodes", node, n.Uplink))
		} else if n.Zone == vlanZone && uplink["type"] == "vnet" {
			return machine.Argf("uplink", "%s is a vnet, and a VLAN needs a bridge of the nodes' own: name one, or leave vlan out", n.Uplink)
		} else if len(up) > 1 && n.Uplink != defaultBridge && uplink["type"] == "bridge" && uplink["bridge_ports"] == "" {
			faults.Add(machine.Argf("uplink", "bridge %s has no ports on node %s, so it does not lead to the other nodes: name another, or set nodes to one node", n.Uplink, node))
		}
		for _, entry := range entries {
			if own, err := netip.ParsePrefix(entry["cidr"]); err == nil && n.isRoutedByNode() && own.Overlaps(n.CIDR) {
				faults.Add(machine.Argf("cidr", "%s overlaps %s of %s on node %s: choose another subnet, or leave cidr unset for a free one", n.CIDR, own.Masked(), entry["iface"], node))
			}
		}
	}
	if n.Zone == vxlanZone {
		if n.Peers, n.MTU = have.Peers, have.MTU; len(down) == 0 {
			faults.Add(d.fitTunnel(ctx, n))
		}
	}
	return faults.Err()
}

// fitTunnel runs a VXLAN between the addresses that the nodes have in the cluster.
func (d *Driver) fitTunnel(ctx context.Context, n *network) error {
	members, err := d.list(ctx, "/cluster/status", nil, lately())
	if err != nil {
		return fmt.Errorf("cannot read the nodes' addresses: %w", err)
	}
	members = slices.DeleteFunc(slices.Clone(members), func(m api.Object) bool { return m["type"] != "node" })
	n.Peers, n.MTU = nil, ethernetMTU
	for _, node := range n.Span {
		peer, err := netip.ParseAddr(withKey(members, "name", node)["ip"])
		if err != nil || !peer.Is4() {
			return machine.Argf("nodes", "node %s has no IPv4 address in the cluster, which a VXLAN between nodes takes: set uplink and vlan instead", node)
		}
		all, _, err := d.interfaces(ctx, node)
		if err != nil {
			return err
		}
		carrier := withKey(all, "address", peer.String())
		n.Peers, n.MTU = append(n.Peers, peer.String()), min(n.MTU, cmp.Or(int(carrier.Int("mtu")), ethernetMTU)-vxlanHeader)
	}
	return nil
}

// fitSDN checks n against the SDN's other objects, and gives a VXLAN a free id.
func (d *Driver) fitSDN(ctx context.Context, have network, n *network, others []network) error {
	if n.Zone == "" || n.Name == "" {
		return nil
	}
	now := time.Now()
	zones, err := d.sdnList(ctx, zonesPath, stagedView, now)
	if err != nil {
		return err
	}
	vnets, err := d.sdnList(ctx, vnetsPath, stagedView, now)
	if err != nil {
		return err
	}
	// A vnet that bears the network's name has lost its record, and is taken back.
	if vnet := withKey(vnets, "vnet", n.SDN); have.ID == "" && vnet != nil && vnet["alias"] != n.alias() {
		return machine.Argf("name", "its vnet would have the id %s, which another has: choose another name", n.SDN)
	}
	vnets = slices.DeleteFunc(slices.Clone(vnets), func(vnet api.Object) bool {
		// The plan may be about to remove one of the project's own.
		return vnet["vnet"] == n.SDN || n.Zone == vlanZone && slices.ContainsFunc(others, func(o network) bool { return o.Zone != "" && o.SDN == vnet["vnet"] })
	})
	if n.Zone == vxlanZone {
		if _, n.Tag = nameHash(n.Name); have.Zone == vxlanZone {
			n.Tag = have.Tag
		}
		for withKey(vnets, "tag", strconv.Itoa(n.Tag)) != nil {
			n.Tag++
		}
	}
	for _, vnet := range vnets {
		zone := withKey(zones, "zone", vnet["zone"])
		if n.Zone == vlanZone && zone["bridge"] == n.Uplink && int(cmp.Or(zone.Int("tag"), vnet.Int("tag"))) == n.Tag {
			return machine.Argf("vlan", "VLAN %d on %s belongs to vnet %s: choose another tag, or lie on that vnet with uplink = %[3]q and no vlan", n.Tag, n.Uplink, vnet["vnet"])
		}
	}
	return nil
}

// checkNeighbours refuses a VLAN or a subnet that another network has. Until it is
// applying, the project's own are passed over: the plan may be about to remove them.
func (d *Driver) checkNeighbours(n network, others []network, applying bool) error {
	for _, other := range others {
		if other.Name == n.Name || !applying && d.cfg.Project.Owns(other.Marker) {
			continue
		}
		sameWire := n.Uplink != "" && n.Uplink == other.Uplink && n.Tag == other.Tag
		if sameWire && n.Zone == vlanZone {
			return machine.Argf("vlan", "VLAN %d on %s belongs to network %q: choose another tag", n.Tag, n.Uplink, other.Name)
		}
		if sameRouter := n.isRoutedByNode() && other.isRoutedByNode() && slices.Equal(n.Span, other.Span); sameRouter && n.CIDR.Overlaps(other.CIDR) {
			return machine.Argf("cidr", "%s overlaps %s of network %q: choose another subnet, or leave cidr unset for a free one", n.CIDR, other.CIDR, other.Name)
		}
	}
	return nil
}

// networkHolder returns the error for a network name that is in use, or nil.
func (d *Driver) networkHolder(ctx context.Context, name string) (*machine.NameTakenError, error) {
	n, err := d.record(ctx, name, time.Now())
	if errors.Is(err, machine.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &machine.NameTakenError{What: "network", Name: name, URL: d.URL(), ID: name, Ours: d.cfg.Project.Owns(n.Marker), Marked: true}, nil
}
