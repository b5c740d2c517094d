package proxmox_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
)

func subnet(text string) netip.Prefix { return netip.MustParsePrefix(text) }

func (b *bed) network(name string, mode machine.NetworkMode, nodes ...string) machine.Network {
	return machine.Network{Name: b.prefix + name, Mode: mode, Autostart: true, Nodes: nodes}
}

func (b *bed) vlan(name string, tag int) machine.Network {
	n := b.network(name, machine.Bridged)
	n.Uplink, n.VLAN, n.CIDR = "vmbr0", tag, subnet(fmt.Sprintf("10.%d.0.0/24", tag))
	return n
}

// at is a NIC with the nth address of a network.
func at(n machine.Network, nth byte) machine.NIC {
	addr := n.CIDR.Addr().As4()
	addr[3] = nth
	return machine.NIC{Network: n.Name, Address: netip.PrefixFrom(netip.AddrFrom4(addr), n.CIDR.Bits())}
}

// makeNetwork plans and makes a network, and checks that a new process finds it up.
func (b *bed) makeNetwork(want machine.Network) machine.Network {
	b.Helper()
	_, err := b.PlanNetwork(b.ctx(), want)
	b.must(err)
	n, err := b.CreateNetwork(b.ctx(), want)
	if n.UUID != "" && b.sim == nil {
		b.dropLater(n)
	}
	b.must(err)
	b.isUp(n)
	return n
}

func (b *bed) dropLater(n machine.Network) {
	ctx := b.ctx()
	b.Cleanup(func() { b.must(b.DeleteNetwork(ctx, n.UUID)) })
}

func (b *bed) changeNetwork(want machine.Network) (machine.Network, machine.Plan) {
	b.Helper()
	plan, err := b.PlanNetwork(b.ctx(), want)
	b.must(err)
	n, err := b.UpdateNetwork(b.ctx(), want)
	b.must(err)
	b.isUp(n)
	return n, plan
}

func (b *bed) isUp(want machine.Network) {
	b.Helper()
	got, err := b.fresh().GetNetwork(b.ctx(), want.Name)
	b.must(err)
	want.Running = true
	same(b, "the network", fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))
}

func (b *bed) refusesNetwork(want machine.Network, arg string, words ...string) {
	b.Helper()
	_, err := b.fresh().PlanNetwork(b.ctx(), want)
	b.refused(err, words...)
	same(b, "the argument to blame", machine.Blamed(err), arg)
}

// sdn returns one of the SDN's running objects.
func (b *bed) sdn(kind, id string) api.Object {
	b.Helper()
	o, err := api.Get[api.Object](b.ctx(), b.admin, "/cluster/sdn/"+kind+"s/"+id, api.Params{"running": "1"})
	b.must(err)
	return o
}

// hasNetworks checks how many zones and records there are, and that nothing is staged or locked.
func (b *bed) hasNetworks(zones, records int) {
	b.Helper()
	b.must(b.sim.Settle(b.ctx()))
	pools, err := api.Get[[]api.Object](b.ctx(), b.admin, "/pools", nil)
	b.must(err)
	state := b.sim.SDN()
	same(b, "zones, records, staged edits and lock", fmt.Sprint(len(state.Running[sim.Zone]), len(pools), state.Pending, state.Locked), fmt.Sprint(zones, records, false, false))
}

// stranger returns the bed of another project on the same cluster.
func (b *bed) stranger() *bed {
	other := *b
	other.project = owner.Project{Dir: b.TempDir(), Workspace: "default"}
	other.Driver = other.fresh()
	return &other
}

// onSDN is anywhere, but on a real cluster only if its networks may be reloaded.
func onSDN(t *testing.T, test func(*bed)) {
	anywhere(t, func(b *bed) {
		if b.sim == nil && !mayReload() {
			b.Skip("GUESTFORM_TEST_PVE_SDN is not 1")
		}
		test(b)
	})
}

func TestVLANNetworkCarriesItsMachines(t *testing.T) {
	onSDN(t, func(b *bed) {
		n := b.makeNetwork(b.vlan("a-client-with-a-long-name", 207))
		same(b, "the zone", b.sdn("zone", n.Bridge)["bridge"]+" "+b.sdn("vnet", n.Bridge)["tag"], "vmbr0 207")
		spec := b.container("php")
		spec.NICs = []machine.NIC{at(n, 11)}
		id := b.create(spec)
		nic := api.ParseProperties(b.config(id)["net0"], "")
		same(b, "bridge, gateway and tag", []string{nic["bridge"], nic["gw"], nic["tag"]}, []string{n.Bridge, "10.207.0.1", ""})

		n.VLAN, n.Gateway = 208, netip.MustParseAddr("10.207.0.254")
		n, plan := b.changeNetwork(n)
		b.warns(plan, "keep their gateway")
		same(b, "the tag", b.sdn("vnet", n.Bridge)["tag"], "208")
		same(b, "a stale gateway shows", b.get(id).Unguarded, true)
		b.update(id, spec)
		same(b, "the gateway", api.ParseProperties(b.config(id)["net0"], "")["gw"], "10.207.0.254")

		plain := n
		plain.VLAN = 0
		b.refusesNetwork(plain, "", "cut off", spec.Name)
		b.stranger().refusesNetwork(b.vlan("rival", 208), "vlan", n.Name)
		b.refused(b.stranger().DeleteNetwork(b.ctx(), n.UUID), "did not make", spec.Name)
		b.must(b.Delete(b.ctx(), id))
		b.must(b.DeleteNetwork(b.ctx(), n.UUID))
		_, err := b.GetNetwork(b.ctx(), n.UUID)
		same(b, "gone", errors.Is(err, machine.ErrNotFound), true)
		entries, err := b.project.Entries()
		b.must(err)
		same(b, "the journal", entries, nil)
	})
}

func TestVXLANSpansTheNodesAndTellsGuestsItsMTU(t *testing.T) {
	onSDN(t, func(b *bed) {
		mode, err := b.DefaultMode(b.ctx(), nil)
		if b.must(err); mode != machine.Isolated {
			b.Skip("the cluster has one node")
		}
		b.refusesNetwork(b.network("lan", machine.NAT), "mode", "Set nodes to one", "uplink and vlan")
		n := b.makeNetwork(b.network("lan", mode))
		zone := b.sdn("zone", n.Bridge)
		same(b, "type, MTU and gateway", fmt.Sprint(zone["type"], zone["mtu"], n.Gateway.IsValid()), "vxlan1450false")
		same(b, "a peer for each node", len(zone.List("peers")), len(zone.List("nodes")))
		spec := b.vm("vm")
		spec.NICs = []machine.NIC{{Network: n.Name}}
		plan, err := b.PlanCreate(b.ctx(), spec, machine.Hints{})
		b.must(err)
		b.warns(plan, "no DHCP")
		spec.NICs[0] = at(n, 5)
		same(b, "the NIC's MTU", api.ParseProperties(b.config(b.create(spec))["net0"], "")["mtu"], "1")
	})
}

func TestMachinesStayOnTheNodesOfTheirNetwork(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		want := b.network("lan", machine.NAT, "pve3")
		want.DHCP, want.CIDR = true, subnet("10.9.0.0/23")
		spec := b.vm("vm")
		spec.NICs, spec.Running, spec.Nodes = []machine.NIC{at(want, 5)}, true, []string{"pve1"}
		_, err := b.PlanNetwork(b.ctx(), want)
		b.must(err)
		_, err = b.PlanCreate(b.ctx(), spec, machine.Hints{NewNetworks: []string{"lan"}})
		b.refused(err, "spans only pve3")

		n := b.makeNetwork(want)
		same(b, "where it is up", b.sim.NodesWithBridge(n.Bridge), []string{"pve3"})
		keys := b.sim.SDN().Running[sim.Subnet][n.Bridge+"-10.9.0.0-23"]
		same(b, "the subnet", []string{keys["gateway"], keys["snat"], keys["dhcp-range"]}, []string{"10.9.0.1", "1", "start-address=10.9.1.0,end-address=10.9.1.254"})
		elsewhere := b.container("ct")
		elsewhere.Nodes = []string{"pve1"}
		joiner := b.create(elsewhere)
		elsewhere.Nodes, elsewhere.NICs = nil, []machine.NIC{at(n, 6)}
		same(b, "the move of a machine that joins", b.update(joiner, elsewhere).Migrate, &machine.Migration{From: "pve1", To: "pve3"})
		b.must(b.Delete(b.ctx(), joiner))
		spec.Nodes = nil
		id := b.create(spec)
		same(b, "the node", b.get(id).Node, "pve3")
		same(b, "the gateway in the seed", strings.Contains(b.seed(id)["network-config"], "10.9.0.1"), true)
		spec.Nodes = []string{"pve1", "pve2"}
		_, err = b.PlanUpdate(b.ctx(), id, spec, machine.Hints{})
		b.refused(err, "spans only pve3")
		n.Nodes = []string{"pve2"}
		b.refusesNetwork(n, "nodes", "no longer reach vm")

		b.must(b.Delete(b.ctx(), id))
		n.Mode, n.DHCP, n.CIDR, n.Gateway = machine.Routed, false, subnet("10.8.0.0/24"), netip.Addr{}
		n, _ = b.changeNetwork(n)
		same(b, "the subnets", fmt.Sprint(b.sim.SDN().Running[sim.Subnet]), fmt.Sprintf("map[%s-10.8.0.0-24:map[gateway:10.8.0.1 type:subnet vnet:%[1]s]]", n.Bridge))
		n.Mode, n.Nodes = machine.Isolated, []string{"pve1", "pve2"}
		n, _ = b.changeNetwork(n)
		same(b, "where it is up", b.sim.NodesWithBridge(n.Bridge), n.Nodes)
		b.hasNetworks(1, 1)
	})
}

func TestSubnetOnABridgeNeedsNoSDN(t *testing.T) {
	nodes := []sim.Node{{Name: "pve1", Bridges: []string{"vmbr0", "vmbr1"}}, {Name: "pve2"}}
	simulated(t, sim.Options{Nodes: nodes}, func(b *bed) {
		b.login.Token = b.usualToken()
		b.Driver = b.fresh()
		b.refusesNetwork(b.vlan("lan", 7), "", "SDN.Allocate", "proxmox setup -networks")
		want := b.vlan("lan", 7)
		want.VLAN, want.Uplink = 0, "vmbr1"
		b.refusesNetwork(want, "uplink", `node pve2 has no bridge "vmbr1"`)
		want.Uplink, want.Isolate = "vmbr0", true
		plan, err := b.PlanNetwork(b.ctx(), want)
		b.must(err)
		b.warns(plan, "cannot tell")
		n := b.makeNetwork(want)
		spec := b.container("ct")
		spec.NICs = []machine.NIC{at(n, 9)}
		id := b.create(spec)
		b.accepts(id, "net0 10.7.0.0/24")
		b.refused(b.stranger().DeleteNetwork(b.ctx(), n.UUID), "ct (100")
		plan, err = b.stranger().PlanNetwork(b.ctx(), want)
		b.must(err)
		b.refused(plan.Holder, "another project")
		same(b, "applies", b.sim.SDN().Applies, 0)

		// A record that is out of sight is not gone, and its filters stay.
		blind := b.as(b.sim.NewToken("blind", map[string][]string{"/vms": {"VM.Audit"}}))
		_, err = blind.GetNetwork(b.ctx(), n.UUID)
		b.refused(err, "Pool.Audit")
		_, err = blind.Get(b.ctx(), id)
		b.refused(err, "Pool.Audit")
	})
}

// usualToken has what setup grants without flags.
func (b *bed) usualToken() string {
	grants := map[string][]string{}
	version, err := b.admin.Version(b.ctx())
	b.must(err)
	for _, grant := range proxmox.Privileges(version.Major) {
		if !grant.Optional {
			grants[grant.Path] = append(grants[grant.Path], grant.Privileges...)
		}
	}
	return b.sim.NewToken("usual", grants)
}

func TestRefusesNetworksThatProxmoxCannotMake(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		b.byHand(http.MethodPost, "/cluster/sdn/zones", api.Params{"zone": "theirs", "type": "vlan", "bridge": "vmbr0"})
		b.byHand(http.MethodPost, "/cluster/sdn/vnets", api.Params{"vnet": "office", "zone": "theirs", "tag": "7"})
		b.byHand(http.MethodPut, "/cluster/sdn", nil)
		for _, c := range []struct {
			arg, says string
			alter     func(*machine.Network)
		}{
			{"dhcp", "leave dhcp out", func(n *machine.Network) { n.DHCP = true }},
			{"domain", "leave domain out", func(n *machine.Network) { n.Domain = "lab.internal" }},
			{"autostart", "leave autostart out", func(n *machine.Network) { n.Autostart = false }},
			{"name", "63 letters", func(n *machine.Network) { n.Name = "a/b" }},
			{"name", "has a bridge or vnet named", func(n *machine.Network) { n.Name = "office" }},
			{"nodes", `no node "pve9"`, func(n *machine.Network) { n.Nodes = []string{"pve9"} }},
			{"vlan", `uplink = "office"`, func(n *machine.Network) { *n = b.vlan("lan", 7) }},
			{"cidr", "of vmbr0 on node pve1", func(n *machine.Network) {
				n.Mode, n.Nodes, n.CIDR = machine.NAT, []string{"pve1"}, subnet("127.0.0.0/16")
			}},
		} {
			want := b.network("lan", machine.Isolated)
			c.alter(&want)
			b.refusesNetwork(want, c.arg, c.says)
		}
		b.must(b.sim.SetNodeState("pve3", sim.Dead))
		for !slices.ContainsFunc(b.nodeList(), func(n machine.Node) bool { return !n.Online }) {
			time.Sleep(10 * time.Millisecond)
		}
		b.refusesNetwork(b.vlan("lan", 8), "nodes", "pve3 is offline")
	})
}

func (b *bed) nodeList() []machine.Node {
	nodes, err := b.fresh().Nodes(b.ctx())
	b.must(err)
	return nodes
}
