package proxmox_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
)

func allow(ports ...uint16) *machine.Firewall {
	f := new(machine.Firewall)
	for _, port := range ports {
		f.Allow = append(f.Allow, machine.Rule{Protocol: machine.TCP, Ports: machine.Ports{First: port, Last: port}})
	}
	return f
}

// inbound returns what Proxmox would let in to a guest: "NIC open" for a NIC that it
// does not filter, and otherwise each rule that accepts.
func (b *bed) inbound(path string) (open []string) {
	b.Helper()
	config, err := api.Get[api.Object](b.ctx(), b.admin, path+"/config", api.Params{"current": "1"})
	b.must(err)
	options, err := api.Get[api.Object](b.ctx(), b.admin, path+"/firewall/options", nil)
	b.must(err)
	rules, err := api.Get[[]api.Object](b.ctx(), b.admin, path+"/firewall/rules", nil)
	b.must(err)
	for key, value := range config {
		if !strings.HasPrefix(key, "net") {
			continue
		} else if !strings.Contains(value, "firewall=1") || !options.Bool("enable") || options["policy_in"] == "ACCEPT" {
			open = append(open, key+" open")
			continue
		}
		for _, r := range rules {
			if r["type"] == "in" && r["action"] == "ACCEPT" && r.Bool("enable") && r["errors"] == "" && or(r["iface"], key) == key {
				open = append(open, key+" "+or(strings.Join(strings.Fields(r["proto"]+" "+r["dport"]+" "+r["source"]), " "), "open"))
			}
		}
	}
	slices.Sort(open)
	return open
}

func (b *bed) accepts(id string, want ...string) {
	b.Helper()
	same(b, "what comes in", b.inbound(b.path(id)), slices.Sorted(slices.Values(want)))
	m, err := b.fresh().Get(b.ctx(), id)
	b.must(err)
	same(b, "unguarded", m.Unguarded, false)
}

func (b *bed) warns(plan machine.Plan, words ...string) {
	b.Helper()
	for _, word := range words {
		if !strings.Contains(fmt.Sprint(plan.Notes), word) {
			b.Errorf("no note has %q: %v", word, plan.Notes)
		}
	}
}

func TestFirewallChangesInPlace(t *testing.T) {
	anywhere(t, func(b *bed) {
		for _, kind := range []func(string) machine.Spec{b.vm, b.container} {
			spec := kind("guarded")
			spec.Running, spec.NICs = b.sim != nil, []machine.NIC{{}}
			id := b.create(spec)
			from := []netip.Prefix{subnet("10.0.0.0/8"), subnet("2001:db8::/32"), subnet("192.0.2.7/32")}
			for _, step := range []struct {
				firewall *machine.Firewall
				accepts  []string
			}{
				{allow(22, 22), []string{"net0 tcp 22"}},
				{&machine.Firewall{Allow: []machine.Rule{
					{Protocol: machine.UDP, Ports: machine.Ports{First: 8000, Last: 8100}, From: from}, {Protocol: machine.ICMP}, {Protocol: machine.AnyProtocol, From: from[:1]},
				}}, []string{"net0 udp 8000:8100 10.0.0.0/8,192.0.2.7", "net0 udp 8000:8100 2001:db8::/32", "net0 icmp", "net0 ipv6-icmp", "net0 10.0.0.0/8"}},
				{allow(), nil},
				{nil, []string{"net0 open"}},
			} {
				spec.Firewall = step.firewall
				same(b, "restarts", b.update(id, spec).Restart, nil)
				b.accepts(id, step.accepts...)
			}
			options, err := api.Get[api.Object](b.ctx(), b.admin, b.path(id)+"/firewall/options", nil)
			b.must(err)
			same(b, "options left, beside the digest, and the flag", fmt.Sprint(len(options), strings.Contains(b.config(id)["net0"], "firewall")), "1 false")
			b.must(b.Delete(b.ctx(), id))
		}
	})
}

func TestFirewallIsNeverOpenOnTheWay(t *testing.T) {
	watched(t, func(b *bed, onWrite func(string, int, func())) {
		b.sim.SetDatacenterFirewall(true)
		spec := b.container("ct")
		spec.Running, spec.Firewall = true, allow(22, 80)
		// waits checks that the node has time to load the rules, between a write and the start.
		waits := func(write string, work func()) {
			b.Helper()
			var gap atomic.Int64
			onWrite(write, 1, func() { gap.Store(time.Now().UnixNano()) })
			work()
			same(b, "a pause after "+write, gap.Load() != 0 && time.Since(time.Unix(0, gap.Load())) > 200*b.login.RetryDelay, true)
			writes := b.sim.Requests(`^(POST|PUT) .*(firewall|config|migrate|status/start)`)
			same(b, "the last write", strings.HasSuffix(writes[len(writes)-1].Path, "/start"), true)
		}
		var id string
		waits("/firewall/options", func() { id = b.create(spec) })
		spec.Nodes = []string{b.otherNode(id)}
		waits("/migrate", func() { b.update(id, spec) })

		b.login.RetryDelay = 100 * time.Microsecond
		for nth, died := 1, true; died; nth++ {
			died, spec.Firewall = false, allow(22, uint16(1000+nth), uint16(2000+nth))
			onWrite("", nth, func() { died = b.sim.Inject(sim.Rule{Faults: []sim.Fault{sim.Unreachable}}) == nil })
			_, _ = b.fresh().Update(b.ctx(), id, spec)
			onWrite("", 0, nil)
			b.sim.ClearFaults()
			if open := b.inbound(b.path(id)); slices.Contains(open, "net0 open") || !slices.Contains(open, "net0 tcp 22") {
				b.Errorf("after write %d it accepts %q", nth, open)
			}
			b.update(id, spec)
			b.accepts(id, "net0 tcp 22", fmt.Sprint("net0 tcp ", 1000+nth), fmt.Sprint("net0 tcp ", 2000+nth))
		}
	})
}

func TestRulesByHandAndDrift(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		spec := b.container("ct")
		id := b.create(spec)
		path := b.path(id)
		b.set(id, api.Params{"net0": b.config(id)["net0"] + ",firewall=1"})
		b.byHand(http.MethodPut, path+"/firewall/options", api.Params{"enable": "1", "policy_in": "REJECT"})
		b.byHand(http.MethodPost, path+"/firewall/rules", api.Params{"type": "in", "action": "ACCEPT", "enable": "1", "proto": "tcp", "dport": "25", "comment": "mail"})
		b.sim.ForgetRequests()
		spec.CPUs = 2
		b.update(id, spec)
		same(b, "requests about filters and networks", b.sim.Count("firewall|sdn|pools"), 0)
		b.accepts(id, "net0 tcp 25")

		spec.Firewall = allow(22)
		b.warns(b.update(id, spec), "added by hand", "dport=25", "rules are inert", "--policy_in ACCEPT")
		b.accepts(id, "net0 tcp 22")
		same(b, "the datacenter firewall", len(b.sim.DatacenterFirewall().Options), 0)
		b.sim.SetDatacenterFirewall(true)
		b.Driver = b.fresh()
		for _, drift := range []func(){
			func() { b.byHand(http.MethodPut, path+"/firewall/options", api.Params{"enable": "0"}) },
			func() { b.byHand(http.MethodPut, path+"/firewall/options", api.Params{"policy_in": "ACCEPT"}) },
			func() { b.byHand(http.MethodPut, path+"/firewall/rules/0", api.Params{"dport": "1:65535"}) },
			func() { b.byHand(http.MethodDelete, path+"/firewall/rules/0", nil) },
			func() {
				b.set(id, api.Params{"net0": strings.Replace(b.config(id)["net0"], "firewall=1", "firewall=0", 1)})
			},
		} {
			drift()
			same(b, "unguarded", b.get(id).Unguarded, true)
			same(b, "notes", b.update(id, spec).Notes, nil)
			b.accepts(id, "net0 tcp 22")
		}
		b.set(id, api.Params{"net5": "name=eth5,bridge=vmbr0"})
		b.update(id, spec)
		b.accepts(id, "net0 tcp 22", "net5 tcp 22")

		spec.Firewall = nil
		b.update(id, spec)
		same(b, "their policy", b.sim.GuestFirewall(vmid(id)).Options["policy_in"], "REJECT")
		same(b, "their rule", slices.Contains(b.inbound(path), "net5 open") && len(b.sim.GuestFirewall(vmid(id)).Rules) == 1, true)
	})
}

func TestInheritedRulesNeverApplyUnnoticed(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		leave := func(path string) {
			b.byHand(http.MethodPut, path+"/firewall/options", api.Params{"enable": "1", "policy_out": "DROP"})
			b.byHand(http.MethodPost, path+"/firewall/rules", api.Params{"type": "in", "action": "ACCEPT", "enable": "1"})
			b.byHand(http.MethodPost, path+"/firewall/ipset", api.Params{"name": "ipfilter-net0"})
		}
		leave("/nodes/pve1/lxc/100")
		ct := b.container("ct")
		b.sim.ForgetRequests()
		id := b.create(ct)
		same(b, "requests about the firewall of a machine that has none", b.sim.Count("firewall"), 0)
		ct.Firewall = allow(22)
		b.warns(b.plan(id, ct), "the outbound policy DROP", "the IP set ipfilter-net0")
		leave("/nodes/pve1/lxc/101")
		ct.Name = "heir"
		left := b.sim.GuestFirewall(vmid(b.create(ct)))
		same(b, "an earlier guest's policy, and the count of rules", fmt.Sprint(left.Options["policy_out"], len(left.Rules)), "1")

		b.byHand(http.MethodPost, "/nodes/pve1/qemu", api.Params{"vmid": "900", "scsi0": "local-lvm:0.015625", "net0": "virtio,bridge=vmbr0,firewall=1"})
		leave("/nodes/pve1/qemu/900")
		b.byHand(http.MethodPost, "/nodes/pve1/qemu/900/template", nil)
		for name, firewall := range map[string]*machine.Firewall{"gets": nil, "does-not-keep": allow(22)} {
			spec := b.vm(name)
			spec.Image, spec.Firewall = "template:900", firewall
			plan, err := b.PlanCreate(b.ctx(), spec, machine.Hints{})
			b.must(err)
			same(b, "a note on the template's firewall", strings.Contains(fmt.Sprint(plan.Notes), "firewall"), firewall != nil)
			id := b.create(spec)
			same(b, "the outbound policy is kept", b.sim.GuestFirewall(vmid(id)).Options["policy_out"] != "", firewall == nil)
			if firewall != nil {
				b.warns(plan, "does not keep its template's firewall")
				b.accepts(id, "net0 tcp 22")
				sets, err := api.Get[[]api.Object](b.ctx(), b.admin, b.path(id)+"/firewall/ipset", nil)
				b.must(err)
				same(b, "the address filters", sets, nil)
			}
		}
	})
}

func TestIsolationFollowsTheNetwork(t *testing.T) {
	onSDN(t, func(b *bed) {
		n := b.network("lan", machine.Isolated)
		n.CIDR = subnet("10.220.0.0/24")
		n = b.makeNetwork(n)
		db, proxy := b.container("db"), b.container("proxy")
		db.NICs, proxy.NICs, proxy.Firewall = []machine.NIC{at(n, 5), {}}, []machine.NIC{at(n, 6)}, allow(22)
		proxy.NICs[0].Network, proxy.NICs[0].Bridge = "", n.Bridge
		dbID, proxyID := b.create(db), b.create(proxy)
		b.set(dbID, api.Params{"net1": b.config(dbID)["net1"] + ",firewall=1"})
		other, guest := b.stranger(), b.container("guest")
		guest.NICs = []machine.NIC{at(n, 7)}
		guestID := other.create(guest)

		n.Isolate, n.AllowFrom = true, []netip.Prefix{subnet("192.0.2.0/24")}
		n, plan := b.changeNetwork(n)
		b.warns(plan, "leaves alone", guest.Name)
		b.accepts(dbID, "net0 10.220.0.0/24,192.0.2.0/24", "net1 open")
		b.accepts(proxyID, "net0 tcp 22 10.220.0.0/24,192.0.2.0/24")
		other.Driver = other.fresh()
		same(b, "another project's guest is unguarded", other.get(guestID).Unguarded, true)

		n.Isolate, n.AllowFrom = false, nil
		b.changeNetwork(n)
		b.accepts(dbID, "net0 open", "net1 open")
		b.accepts(proxyID, "net0 tcp 22")
		b.settled(dbID, db)
	})
}

func TestAnImportedGuestOnAnIsolatedVnetIsUnguarded(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		want := b.vlan("lan", 5)
		want.Isolate = true
		n := b.makeNetwork(want)
		b.byHand(http.MethodPost, "/nodes/pve1/qemu", api.Params{"vmid": "500", "name": "old", "scsi0": "local-lvm:1", "net0": "virtio,bridge=" + n.Bridge})
		b.refused(b.DeleteNetwork(b.ctx(), n.UUID), "old (500 on pve1)")
		id, err := b.Find(b.ctx(), "500")
		b.must(err)
		m := b.get(id)
		same(b, "unguarded", m.Unguarded, true)
		_, err = b.Update(b.ctx(), id, m.Spec)
		b.must(err)
		b.accepts(id, "net0 10.5.0.0/24")

		m.Firewall = allow(slices.Repeat([]uint16{443}, 100)...)
		_, err = b.PlanUpdate(b.ctx(), id, m.Spec, machine.Hints{})
		b.refused(err, "join ports into ranges")
	})
}
