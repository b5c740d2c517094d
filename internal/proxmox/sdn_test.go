package proxmox_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
)

func mayReload() bool { return os.Getenv("GUESTFORM_TEST_PVE_SDN") == "1" }

// hurry has each wait for a node or for someone's turn run out at its first look, so that
// the speed of the machine decides nothing.
func (b *bed) hurry() {
	b.heartbeat = time.Nanosecond
	b.Driver = b.fresh()
}

// watched runs test on each version. onWrite has act called once, before the reply
// to the nth write from then on that matches.
func watched(t *testing.T, test func(b *bed, onWrite func(path string, nth int, act func()))) {
	t.Parallel()
	for _, version := range []int{8, 9} {
		t.Run(fmt.Sprint("pve", version), func(t *testing.T) {
			t.Parallel()
			var mu sync.Mutex
			var path string
			var left int
			var act func()
			b := simulatedBed(t, sim.Options{Version: version, Scale: 0.0005, Observe: func(r sim.Request) {
				mu.Lock()
				defer mu.Unlock()
				if r.Method != http.MethodGet && strings.Contains(r.Path, path) {
					if left--; left == 0 {
						act()
					}
				}
			}})
			test(b, func(p string, nth int, a func()) {
				mu.Lock()
				defer mu.Unlock()
				path, left, act = p, nth, a
			})
		})
	}
}

func TestNeverAppliesOthersStagedEdits(t *testing.T) {
	watched(t, func(b *bed, onWrite func(string, int, func())) {
		n := b.makeNetwork(b.vlan("old", 5))
		refused := func(words ...string) {
			b.Helper()
			b.refusesNetwork(b.vlan("new", 6), "", words...)
			_, err := b.CreateNetwork(b.ctx(), b.vlan("new", 6))
			b.refused(err, words...)
			b.refused(b.PlanDeleteNetwork(b.ctx(), n.UUID), words...)
			b.refused(b.DeleteNetwork(b.ctx(), n.UUID), words...)
		}
		edits := map[sim.SDNKind]map[string]string{sim.Zone: {"type": "simple"}, sim.Controller: {"type": "evpn"}, sim.Vnet: {"zone": n.Bridge, "tag": "99"}}
		if version, _ := b.admin.Version(b.ctx()); version.Major == 9 {
			edits[sim.Fabric] = map[string]string{"protocol": "ospf"}
		}
		for kind, keys := range edits {
			b.sim.StageSDN(kind, "theirs", keys)
			refused(string(kind) + " theirs (new)")
			b.sim.StageSDN(kind, "theirs", nil)
		}
		b.sim.StageSDN(sim.Subnet, n.Bridge+"-10.5.0.0-24", map[string]string{"snat": "1"})
		refused("subnet " + n.Bridge + "-10.5.0.0-24 (changed)")
		// A change that is only to the record takes no apply.
		n.Isolate = true
		b.changeNetwork(n)
		b.sim.StageSDN(sim.Subnet, n.Bridge+"-10.5.0.0-24", map[string]string{"snat": ""})

		onWrite("/subnets", 1, func() { b.sim.StageSDN(sim.Zone, "late", map[string]string{"type": "simple"}) })
		_, err := b.CreateNetwork(b.ctx(), b.vlan("new", 6))
		b.refused(err, "zone late (new)")
		b.sim.StageSDN(sim.Zone, "late", nil)
		b.must(b.sim.StageBridge("pve2", "vmbr9"))
		refused("node pve2 has staged edits")
		same(b, "applies", b.sim.SDN().Applies, 1)
		b.hasNetworks(1, 1)
	})
}

func TestLeavesOthersLockAndAdditionsAlone(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		b.hurry()
		n := b.makeNetwork(b.vlan("lan", 5))
		if b.sim.SetSDNLock(true); b.sim.SDN().Locked {
			b.refused(b.DeleteNetwork(b.ctx(), n.UUID), "someone else's lock", "--force")
			same(b, "locked", b.sim.SDN().Locked, true)
			b.sim.SetSDNLock(false)
		}
		b.byHand(http.MethodPost, "/cluster/sdn/vnets/"+n.Bridge+"/subnets", api.Params{"subnet": "10.77.0.0/24", "type": "subnet"})
		b.byHand(http.MethodPut, "/cluster/sdn/vnets/"+n.Bridge, api.Params{"tag": "66", "isolate-ports": "1"})
		b.byHand(http.MethodPut, "/cluster/sdn", nil)
		drifted, err := b.fresh().GetNetwork(b.ctx(), n.UUID)
		b.must(err)
		same(b, "running under another tag", drifted.Running, false)
		b.changeNetwork(n)
		vnet := b.sdn("vnet", n.Bridge)
		same(b, "our key, their key and the subnets", fmt.Sprint(vnet["tag"], vnet["isolate-ports"], len(b.sim.SDN().Running[sim.Subnet])), "512")
		b.refused(b.DeleteNetwork(b.ctx(), n.UUID), "subnet 10.77.0.0/24")
		b.isUp(n)
	})
}

func TestNamesTheNodeWhereANetworkFails(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		b.hurry()
		fails := func(want machine.Network, says string) {
			b.Helper()
			n, err := b.CreateNetwork(b.ctx(), want)
			b.refused(err, "node pve2: "+says)
			same(b, "what is left, and other nodes named", fmt.Sprint(n.UUID, strings.Contains(err.Error(), "pve1")), "false")
			b.hasNetworks(0, 0)
		}
		b.must(b.sim.SetVnetFault("pve2", "", sim.VnetNotGenerated))
		fails(b.vlan("lan", 5), "vnet is not generated")
		b.must(b.sim.SetVnetFault("pve2", "", sim.VnetNotUp))
		fails(b.network("lan", machine.Isolated), "command 'ifreload -a' failed")
		b.must(b.sim.MissReloads("pve2", true))
		fails(b.vlan("lan", 5), "local sdn network configuration is too old")

		b.must(b.sim.MissReloads("pve2", false))
		n := b.makeNetwork(b.network("lan", machine.NAT, "pve1"))
		moved := n
		moved.Nodes = []string{"pve2"}
		_, err := b.UpdateNetwork(b.ctx(), moved)
		b.refused(err, "node pve2")
		b.isUp(n)
		// Another vnet's failure is not this one's.
		b.must(b.sim.SetVnetFault("pve1", n.Bridge, sim.VnetNotUp))
		b.makeNetwork(b.network("other", machine.NAT, "pve1"))
	})
}

func TestAVnetThatLostItsRecordOutlivesAFailedCreate(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		n := b.makeNetwork(b.vlan("lan", 5))
		b.byHand(http.MethodDelete, "/pools", api.Params{"poolid": "guestform-network-lan"})
		b.must(b.sim.SetVnetFault("pve2", "", sim.VnetNotGenerated))
		_, err := b.fresh().CreateNetwork(b.ctx(), b.vlan("lan", 5))
		b.refused(err, "node pve2")
		same(b, "where it is up", b.sim.NodesWithBridge(n.Bridge), []string{"pve1", "pve3"})
		b.hasNetworks(1, 0)
	})
}

func TestProjectsTakeTurnsAtTheSDN(t *testing.T) {
	onSDN(t, func(b *bed) {
		// Two projects, and a second provider in the first.
		alias := *b
		alias.Driver = b.fresh()
		beds, made := []*bed{b, b.stranger(), &alias}, make([]machine.Network, 5)
		faults := make([]error, len(made))
		atOnce(len(made), func(i int) {
			p, want := beds[i%len(beds)], b.network(fmt.Sprint("net", i), machine.Isolated)
			if _, faults[i] = p.PlanNetwork(b.ctx(), want); faults[i] == nil {
				made[i], faults[i] = p.CreateNetwork(b.ctx(), want)
			}
		})
		b.must(errors.Join(faults...))
		for _, n := range made {
			b.isUp(n)
		}
		atOnce(len(made), func(i int) { faults[i] = beds[i%len(beds)].DeleteNetwork(b.ctx(), made[i].UUID) })
		if b.must(errors.Join(faults...)); b.sim != nil {
			b.hasNetworks(0, 0)
		}
	})
}

// settleNetwork does what the next apply would with whatever is left of a network.
func (b *bed) settleNetwork(want machine.Network) machine.Network {
	b.Helper()
	b.Driver = b.fresh()
	have, err := b.GetNetwork(b.ctx(), want.Name)
	if errors.Is(err, machine.ErrNotFound) {
		return b.makeNetwork(want)
	}
	b.must(err)
	if want.UUID = have.UUID; !have.Running || have.CIDR != want.CIDR {
		have, _ = b.changeNetwork(want)
	}
	return have
}

func TestNetworksConvergeAfterADeathAtAnyWrite(t *testing.T) {
	watched(t, func(b *bed, onWrite func(string, int, func())) {
		b.login.RetryDelay = 100 * time.Microsecond
		b.hurry()
		// dies reports whether work got as far as its nth write, of which it never hears.
		dies := func(nth int, work func()) (died bool) {
			onWrite("", nth, func() { died = b.sim.Inject(sim.Rule{Faults: []sim.Fault{sim.Unreachable}}) == nil })
			work()
			onWrite("", 0, nil)
			b.sim.ClearFaults()
			return died
		}
		first, second := b.vlan("lan", 5), b.vlan("lan", 6)
		// Without time for every write, every fourth is tried.
		nth, stride := 4, 4
		if os.Getenv("GUESTFORM_TEST_LONG") == "1" {
			nth, stride = 1, 1
		}
		for more := true; more; nth += stride {
			more = dies(nth, func() { _, _ = b.CreateNetwork(b.ctx(), first) })
			// Another network of the project is not held up.
			if nth%8 == 0 {
				b.Driver = b.fresh()
				b.must(b.DeleteNetwork(b.ctx(), b.makeNetwork(b.vlan("other", 9)).UUID))
			}
			changed := second
			changed.UUID = b.settleNetwork(first).UUID
			b.hasNetworks(1, 1)
			more = dies(nth, func() { _, _ = b.UpdateNetwork(b.ctx(), changed) }) || more
			n := b.settleNetwork(second)
			b.hasNetworks(1, 1)
			same(b, "tag and subnets", fmt.Sprint(b.sdn("vnet", n.Bridge)["tag"], len(b.sim.SDN().Running[sim.Subnet])), "61")
			more = dies(nth, func() { _ = b.DeleteNetwork(b.ctx(), n.UUID) }) || more
			b.must(b.fresh().DeleteNetwork(b.ctx(), n.UUID))
			b.hasNetworks(0, 0)
		}
		same(b, "enough writes were tried", nth > 9, true)
	})
}

func TestNetworksAndFiltersOutlastLostReplies(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		b.hurry()
		spec := b.container("ct")
		id := b.create(spec)
		lost := []sim.Fault{sim.TimeoutDone, sim.TimeoutLost, sim.DropDone, sim.Unreachable}
		b.must(b.sim.Inject(sim.Rule{Match: `^POST /cluster/sdn/lock`, Faults: []sim.Fault{sim.DropDone}, Times: 1}))
		b.must(b.sim.Inject(sim.Rule{Match: `^(POST|PUT|DELETE) .*(sdn|pools|firewall)`, Faults: lost, Rate: 0.25}))
		n := b.makeNetwork(b.vlan("lan", 5))
		for _, ports := range [][]uint16{{22, 80, 443}, {80, 8080}} {
			spec.Firewall = allow(ports...)
			b.update(id, spec)
		}
		b.accepts(id, "net0 tcp 80", "net0 tcp 8080")
		b.must(b.DeleteNetwork(b.ctx(), n.UUID))
		b.hasNetworks(0, 0)
	})
}
