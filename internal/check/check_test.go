package check

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/hosting"
	"github.com/guestform/guestform/internal/size"
)

const create, remove, update, noop = tfjson.ActionCreate, tfjson.ActionDelete, tfjson.ActionUpdate, tfjson.ActionNoop

// step is a planned change, and the provider's verdict on it.
type step struct {
	*tfjson.ResourceChange
	verdicts []hosting.Verdict
}

type steps = []step

// planned takes an address without "guestform_".
func planned(address string, before, after values, actions ...tfjson.Action) step {
	what, _, _ := strings.Cut(address, ".")
	return step{ResourceChange: &tfjson.ResourceChange{
		Address: "guestform_" + address, Type: "guestform_" + what, Mode: tfjson.ManagedResourceMode,
		Change: &tfjson.Change{Actions: actions, Before: before, After: after},
	}}
}

func (v values) fresh() values {
	v.ID, v.Node = "", ""
	return v
}

func made(address string, v values) step    { return planned(address, values{}, v.fresh(), create) }
func kept(address string, v values) step    { return planned(address, v, v, noop) }
func dropped(address string, v values) step { return planned(address, v, values{}, remove) }

func replaced(address string, v values, reason tfjson.ActionReason, causes ...string) step {
	s := planned(address, v, v.fresh(), remove, create)
	s.ActionReason = reason
	for _, cause := range causes {
		s.Change.ReplacePaths = append(s.Change.ReplacePaths, []string{cause})
	}
	return s
}

func (s step) judged(plan machine.Plan, faults ...error) step {
	v := hosting.Verdict{What: strings.TrimPrefix(s.Type, "guestform_"), Before: encode(s.Change.Before), After: encode(s.Change.After), Steps: plan}
	if !s.Change.Actions.Update() {
		v.Before = nil
	}
	for _, fault := range faults {
		v.Faults = append(v.Faults, hosting.Fault{Summary: "Cannot", Detail: fault.Error(), Err: fault})
	}
	s.verdicts = append(s.verdicts, v)
	return s
}

func vm(name string, nics ...nic) values {
	return values{ID: "id-" + name, Name: name, URL: "here", Kind: "vm", Node: "n1", Networks: nics}
}

func (v values) with(attributes string) values {
	if err := json.Unmarshal([]byte("{"+attributes+"}"), &v); err != nil {
		panic(err)
	}
	return v
}

// world is a hypervisor that counts the questions that it is asked.
type world struct {
	machine.Driver
	machine.Gauge
	asked int
}

func (w *world) List(context.Context) ([]machine.Listing, error) {
	w.asked++
	return []machine.Listing{
		{PublicID: "100", Name: "legacy", Node: "n1", NICs: []machine.NIC{{Bridge: "br-lan", MAC: "52:00:00:00:00:99", Address: netip.MustParsePrefix("10.0.0.99/24")}}},
		{PublicID: "101", Name: "roamer", Node: "n1", NICs: []machine.NIC{{Network: "lan", MAC: "52:00:00:00:00:98"}}},
		{PublicID: "102", Name: "gold", Template: true, NICs: []machine.NIC{{MAC: "52:00:00:00:00:97"}}},
	}, nil
}

func (w *world) Wiring(context.Context) (machine.Wiring, error) {
	w.asked++
	lease := func(address, mac string, reserved bool) machine.Lease {
		return machine.Lease{Network: "lan", Address: netip.MustParseAddr(address), MAC: "52:00:00:00:00:" + mac, Reserved: reserved}
	}
	return machine.Wiring{
		Bridges: map[string]string{"": "br-lan", "lan": "br-lan"}, Islands: []string{"nat"},
		Subnets: map[string]netip.Prefix{"lan": netip.MustParsePrefix("10.0.0.0/24")},
		Hosts:   []machine.HostAddress{{Bridge: "br-lan", Network: "lan", Address: netip.MustParsePrefix("10.0.0.1/24")}},
		Leases:  []machine.Lease{lease("10.0.0.200", "98", false), lease("10.0.0.201", "50", false), lease("10.0.0.202", "51", true)},
	}, nil
}

func (w *world) Capacity(context.Context, []string) (machine.Capacity, error) {
	w.asked++
	room := machine.Room{Total: 100 * size.GiB, Free: 10 * size.GiB}
	return machine.Capacity{Memory: map[string]machine.Room{"n1": room, "n2": room}, Stores: []machine.Store{
		{Name: "thin", Room: room}, {Name: "zfs", Room: room, Provisioning: machine.Reserving},
		{Name: "lvm", Node: "n1", Room: room, Provisioning: machine.Thick}, {Name: "lvm", Node: "n2", Room: room, Provisioning: machine.Thick},
	}}, nil
}

func review(t *testing.T, all steps, held ...machine.NameTakenError) (Report, *world) {
	plan, w := &tfjson.Plan{}, &world{}
	evidence := Evidence{Held: held, Open: func(string) (machine.Driver, error) { return w, nil }}
	for _, s := range all {
		plan.ResourceChanges, evidence.Verdicts = append(plan.ResourceChanges, s.ResourceChange), append(evidence.Verdicts, s.verdicts...)
	}
	return Plan(t.Context(), plan, evidence), w
}

// cases gives each plan the one fault or "warning: " that it must have, or "".
type cases map[string]struct {
	steps steps
	want  string
}

func (all cases) run(t *testing.T, held ...machine.NameTakenError) {
	t.Helper()
	for name, c := range all {
		report, _ := review(t, c.steps, held...)
		var got []string
		for _, fault := range report.Faults {
			got = append(got, fault.Error())
		}
		want, mild := strings.CutPrefix(c.want, "warning: ")
		got = append(got, report.Warnings...)
		if want == "" && len(got) != 0 || want != "" && (len(got) != 1 || !strings.Contains(got[0], want) || mild != (len(report.Faults) == 0)) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestNames(t *testing.T) {
	web := vm("web", nic{MAC: "52:00:00:00:00:01", Address: "10.0.0.5/24"})
	cases{
		"a replacement":         {steps{replaced("machine.a", web, "")}, ""},
		"one name on two hosts": {steps{kept("machine.a", web), made("machine.b", web.with(`"url":"there"`))}, ""},
		"names not yet known":   {steps{made("machine.a", vm("")), made("machine.b", vm(""))}, ""},
		"one name twice":        {steps{kept("machine.a", web), made("machine.b", vm("web"))}, "both named"},
		"one name thrice":       {steps{made("machine.a", vm("x")), made("machine.b", vm("x")), made("machine.c", vm("x"))}, "are all named"},
		"a rename onto a name":  {steps{kept("machine.a", web), planned("machine.b", vm("db"), vm("db").with(`"name":"web"`), update)}, "both named"},
		"an orphan":             {steps{made("machine.a", web)}, "to = guestform_machine.a\n    id = \"id-web\""},
		"create before destroy": {steps{planned("machine.a", web, web.fresh(), create, remove)}, "create_before_destroy"},
		"a relabelled resource": {steps{dropped("machine.a", web), made("machine.b", web)}, "moved { from = guestform_machine.a"},
		"protected and forced":  {steps{replaced("machine.a", web.with(`"protect":true`), "")}, "protect = true"},
	}.run(t, machine.NameTakenError{What: "machine", Name: "web", URL: "here", ID: "id-web", Ours: true})
}

func TestIDsAndMACs(t *testing.T) {
	mac := nic{MAC: "52:00:00:00:00:0A"}
	id := func(name string, id int) values { return vm(name).with(fmt.Sprint(`"vm_id":`, id)) }
	belongs := machine.Argf("vm_id", "the id belongs to a stranger")
	cases{
		"a MAC in two spellings":  {steps{made("machine.a", vm("a", mac)), made("machine.b", vm("b", nic{MAC: "52-00-00-00-00-0a"}))}, "both have the MAC"},
		"a MAC twice on one":      {steps{made("machine.a", vm("a", mac, mac))}, "more than once"},
		"its own MAC again":       {steps{planned("machine.a", vm("a", mac), vm("a", mac, mac), update)}, "more than once"},
		"an old clash":            {steps{replaced("machine.a", vm("a", mac), ""), kept("machine.b", vm("b", mac))}, ""},
		"a MAC that is freed":     {steps{dropped("machine.a", vm("a", mac)), made("machine.b", vm("b", mac))}, "still belongs to guestform_machine.a"},
		"a stranger's MAC":        {steps{made("machine.a", vm("a", nic{MAC: "52:00:00:00:00:99"}))}, `guest "legacy"`},
		"a template's MAC":        {steps{made("machine.a", vm("a", nic{MAC: "52:00:00:00:00:97"}))}, ""},
		"a MAC during an overlap": {steps{planned("machine.a", vm("a", mac), vm("b", mac).fresh(), create, remove)}, "warning: both have"},
		"an id twice":             {steps{kept("machine.a", id("a", 7)), made("machine.b", id("b", 7)).judged(machine.Plan{}, belongs)}, "both have the id 7"},
		"its own id":              {steps{replaced("machine.a", id("a", 7), "").judged(machine.Plan{}, belongs)}, ""},
		"an id during an overlap": {steps{planned("machine.a", id("a", 7), id("b", 7).fresh(), create, remove)}, "needs the id 7 twice"},
		"an orphan's id":          {steps{made("machine.a", id("a", 100))}, `guest "legacy"`},
		"a stranger's id":         {steps{made("machine.a", id("a", 100)).judged(machine.Plan{}, belongs)}, "belongs to a stranger"},
	}.run(t)
}

func TestAddresses(t *testing.T) {
	one := func(n nic) steps { return steps{made("machine.a", vm("a", n))} }
	two := func(a, b nic) steps { return append(one(a), made("machine.b", vm("b", b))) }
	const address = "10.0.0.5/24"
	adrift := two(nic{Address: address}, nic{Address: address})
	adrift[0].Change.AfterUnknown = json.RawMessage(`{"networks":[{"name":true}]}`)
	island := func(name, node string) step {
		return made("machine."+name, vm(name, nic{Bridge: "nat", Address: address}).with(`"nodes":[`+node+`]`))
	}
	astray := nic{Address: address, Gateway: "10.0.1.1"}
	network := func(name, cidr string) values {
		return values{ID: name, Name: name, URL: "here", CIDR: cidr, Running: true}
	}
	cases{
		"a network and its bridge":  {two(nic{Address: address}, nic{Bridge: "br-lan", Address: "10.0.0.5/16"}), "both have the address 10.0.0.5"},
		"two networks":              {two(nic{Name: "x", Address: address}, nic{Name: "y", Address: address}), ""},
		"two VLANs":                 {two(nic{Address: address}, nic{VLAN: 7, Address: address}), ""},
		"a network not yet known":   {adrift, ""},
		"two islands":               {steps{island("a", `"n1"`), island("b", `"n2"`)}, ""},
		"perhaps one island":        {steps{island("a", `"n1"`), island("b", "")}, "both have"},
		"a stranger's":              {one(nic{Name: "lan", Address: "10.0.0.99/24"}), `belongs to the guest "legacy"`},
		"a lease":                   {one(nic{Address: "10.0.0.200/24"}), `leased to the guest "roamer"`},
		"a lease without its guest": {one(nic{Address: "10.0.0.201/24"}), ""},
		"a reservation":             {one(nic{Address: "10.0.0.202/24"}), "warning: reserves 10.0.0.202"},
		"its own reservation":       {one(nic{Address: "10.0.0.202/24", MAC: "52:00:00:00:00:51"}), ""},
		"the host's":                {one(nic{Bridge: "br-lan", Address: "10.0.0.1/24"}), "host's own address"},
		"a new network's host":      {append(one(nic{Name: "x", Address: "10.9.0.1/24"}), made("network.x", network("x", "10.9.0.0/24"))), "host's own address"},
		"a gateway outside":         {one(astray), "outside 10.0.0.0/24"},
		"an old gateway outside":    {steps{replaced("machine.a", vm("a", astray), "")}, ""},
		"its own gateway":           {one(nic{Address: address, Gateway: "10.0.0.5"}), "own address"},
		"a routed address":          {one(nic{Address: "203.0.113.9/32", Gateway: "198.51.100.1"}), ""},
		"a link-local gateway":      {one(nic{Address: "2001:db8::5/64", Gateway: "fe80::1"}), ""},
		"one subnet on two NICs":    {steps{made("machine.a", vm("a", nic{Address: address}, nic{Name: "x", Address: "10.0.0.6/24"}))}, "warning: overlap"},
		"overlapping subnets":       {steps{made("network.x", network("x", "10.9.0.0/16")), made("network.y", network("y", "10.9.4.0/24"))}, "overlap"},
		"an orphan's subnet":        {steps{made("network.x", network("x", "10.0.0.0/16"))}, `of network "lan"`},
		"a subnet that is freed":    {steps{dropped("network.x", network("x", "10.9.0.0/24")), made("network.y", network("y", "10.9.0.0/24"))}, "still belongs"},
		"a subnet that grows":       {steps{planned("network.x", network("lan", "10.0.0.0/24"), network("lan", "10.0.0.0/23"), update)}, ""},
	}.run(t)
}

func TestRoom(t *testing.T) {
	on := func(storage string, nodes ...string) (plan machine.Plan) {
		for _, node := range nodes {
			plan.Footprint.Sites = append(plan.Footprint.Sites, machine.Site{Node: node, Storage: storage})
		}
		return plan
	}
	fleet := func(count int, attributes string, plan machine.Plan) (all steps) {
		for i := range count {
			all = append(all, made(fmt.Sprint("machine.m", i), vm(fmt.Sprint("m", i)).with(attributes)).judged(plan))
		}
		return all
	}
	image := func(copies bool) machine.Plan {
		return machine.Plan{Footprint: machine.Footprint{
			Sites: []machine.Site{{Node: "n1", Storage: "thin", Uploads: true, Copies: copies}}, Image: "x", ImageData: func() size.Bytes { return 4 * size.GiB },
		}}
	}
	old := vm("old").with(`"storage":"lvm","disk":"50G"`)
	cases{
		"sparse disks":           {fleet(9, `"disk":"90G"`, on("thin", "n1")), ""},
		"larger than a storage":  {fleet(1, `"disk":"1T"`, on("thin", "n1")), "warning: larger than the whole"},
		"one image, linked":      {fleet(9, "", image(false)), ""},
		"one image, copied":      {fleet(2, "", image(true)), "need 12.0 GiB of disk"},
		"thick disks":            {fleet(2, `"disk":"6G"`, on("lvm", "n1")), `10.0 GiB is free on storage "lvm" of n1`},
		"thick over two nodes":   {fleet(2, `"disk":"6G"`, on("lvm", "n1", "n2")), ""},
		"too much for two nodes": {fleet(4, `"disk":"6G"`, on("lvm", "n1", "n2")), "need 24.0 GiB"},
		"too large for each":     {fleet(1, `"disk":"15G"`, on("lvm", "n1", "n2")), "needs 15.0 GiB"},
		"a clone on ZFS":         {fleet(1, `"disk":"50G"`, on("zfs", "n1")), ""},
		"a blank disk on ZFS":    {fleet(1, `"disks":{"d":{"size":"50G"}}`, on("zfs", "n1")), "needs 50.0 GiB"},
		"a thick replacement":    {steps{replaced("machine.a", old, "").judged(on("lvm", "n1"))}, ""},
		"growth that fits":       {steps{planned("machine.a", old, old.with(`"disk":"60G"`), update)}, ""},
		"growth that does not":   {steps{planned("machine.a", old, old.with(`"disk":"61G"`), update)}, "needs 11.0 GiB"},
		"memory":                 {fleet(3, `"memory":"4G","running":true`, on("thin", "n1")), "warning: need 12.0 GiB of memory"},
		"memory over two nodes":  {fleet(3, `"memory":"4G","running":true`, on("thin", "n1", "n2")), ""},
		"memory while off":       {fleet(3, `"memory":"4G"`, on("thin", "n1")), ""},
	}.run(t)
}

func TestOneFaultOfManyResourcesIsReportedOnce(t *testing.T) {
	missing := errors.New("no such storage")
	cases{"two machines": {
		steps{made("machine.a", vm("a")).judged(machine.Plan{}, missing), made("machine.b", vm("b")).judged(machine.Plan{}, missing), made("machine.c", vm("c"))},
		"guestform_machine.a and guestform_machine.b: no such storage",
	}}.run(t)
}

func TestAPlanThatClaimsNothingAsksNothing(t *testing.T) {
	a := vm("a", nic{MAC: "52:00:00:00:00:01", Address: "10.0.0.5/24"}).with(`"vm_id":7,"memory":"1G","disk":"1G","running":true`)
	if _, w := review(t, steps{planned("machine.a", a, a.with(`"protect":true`), update), dropped("machine.b", a.with(`"id":"b"`))}); w.asked != 0 {
		t.Errorf("the hypervisor was asked %d times", w.asked)
	}
}

func TestConsent(t *testing.T) {
	const forced = tfjson.ActionReasonReplaceBecauseCannotUpdate
	plain, willing := vm("a"), vm("a").with(`"on_cloud_init_change":"replace"`)
	a := []string{"guestform_machine.a"}
	for name, c := range map[string]struct {
		step    step
		consent Consent
		stops   bool
	}{
		"a new image":             {replaced("machine.a", plain, forced, "image"), Consent{}, true},
		"a trigger":               {replaced("machine.a", willing, tfjson.ActionReasonReplaceByTriggers), Consent{}, true},
		"a trigger, and -replace": {replaced("machine.a", plain, tfjson.ActionReasonReplaceByTriggers), Consent{Replace: a}, false},
		"-replace of another":     {replaced("machine.b", plain, forced, "image"), Consent{Replace: a}, true},
		"the policy":              {replaced("machine.a", willing, forced, "user_data", "ssh_keys"), Consent{}, false},
		"the policy, and more":    {replaced("machine.a", willing, forced, "user_data", "image"), Consent{}, true},
		"the policy, recovered":   {replaced("machine.a", willing, forced, "user_data"), Consent{Recovered: a}, true},
		"tainted":                 {replaced("machine.a", plain, tfjson.ActionReasonReplaceBecauseTainted), Consent{}, false},
		"half made":               {replaced("machine.a", plain, forced, "identity"), Consent{Recovered: a}, false},
		"removed":                 {dropped("machine.a", plain), Consent{}, false},
		"a volume":                {replaced("volume.a", plain, forced, "name"), Consent{}, true},
		"a network":               {replaced("network.a", plain, forced, "name"), Consent{}, false},
	} {
		report, _ := review(t, steps{c.step})
		if got := report.Unasked(c.consent); (len(got) > 0) != c.stops {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
