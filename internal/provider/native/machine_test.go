package native

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

// model decodes attributes written as JSON. Those left out are null.
func model(t *testing.T, attributes string) (m machineModel) {
	t.Helper()
	var resp resource.SchemaResponse
	new(machineResource).Schema(t.Context(), resource.SchemaRequest{}, &resp)
	raw, err := tftypes.ValueFromJSONWithOpts([]byte(attributes), resp.Schema.Type().TerraformType(t.Context()), tftypes.ValueFromJSONOpts{})
	if err != nil {
		t.Fatal(err)
	}
	if diags := (tfsdk.State{Schema: resp.Schema, Raw: raw}).Get(t.Context(), &m); diags.HasError() {
		t.Fatal(diags)
	}
	return m
}

type urlOnly struct{ machine.Driver }

func (urlOnly) URL() string                   { return "qemu:///system" }
func (urlOnly) Connect(context.Context) error { return nil }

// seesNoChange is a driver that finds nothing to do.
type seesNoChange struct{ urlOnly }

func (seesNoChange) PlanUpdate(context.Context, string, machine.Spec, machine.Hints) (machine.Plan, error) {
	return machine.Plan{}, nil
}

// existing returns the state of a machine that has a little of everything.
func existing() machineModel {
	m := machine.Machine{ID: "id", Node: "host", Addresses: []netip.Addr{netip.MustParseAddr("fd00::5")}, Spec: machine.Spec{
		Name: "web", Kind: machine.VM, Image: "debian:13", CPUs: 4, Memory: 2 * size.GiB, Disk: 20 * size.GiB, Storage: "fast", Firmware: machine.EFI,
		Disks: map[string]machine.Disk{"data": {Size: size.GiB}}, Running: true, Autostart: new(false), Description: new("two\nlines"),
		NICs: []machine.NIC{{Network: "lan", MAC: "52:00:00:00:00:aa", Address: netip.MustParsePrefix("fd00::5/64")}, {Bridge: "br0", MAC: "52:00:00:00:00:bb"}},
	}}
	return (&session{driver: urlOnly{}}).observed(imported(m, cloudinit.Inputs{User: "ops", UserData: "#cloud-config\npackages: [git]\n"}), m)
}

func TestWhatMeansTheSameIsNoChange(t *testing.T) {
	for name, config := range map[string]string{
		"left out": `{"name": "web", "image": "debian:13", "user_data": "#cloud-config\npackages: [git]\n"}`,
		"respelt": `{"name": "web", "image": "Debian:trixie", "memory": "2048 mb", "disk": "20g", "disks": {"data": {"size": "1024M"}},
			"networks": [{"name": "lan", "address": "FD00:0::5/64", "mac": "52-00-00-00-00-AA"}, {"bridge": "br0"}],
			"description": "two\r\nlines", "user_data": "\ufeff\r\n#cloud-config\r\n# a comment\r\npackages:\r\n  - git"}`,
	} {
		if diff := cmp.Diff(existing(), changedMachine(model(t, config), existing(), memo{})); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestAnArgumentThatWasSetIsUndoneWhenItGoes(t *testing.T) {
	plan := changedMachine(model(t, `{"name": "web", "image": "debian:13"}`), existing(), memo{Declared: []string{"description", "disks", "networks"}}).spec()
	if len(plan.Disks) != 0 || *plan.Description != "" || !slices.Equal(plan.NICs, []machine.NIC{{MAC: "52:00:00:00:00:aa"}}) {
		t.Fatalf("got %+v", plan)
	}
}

func TestUnknownArgumentsAreNotTakenForRemovals(t *testing.T) {
	config, state := model(t, `{"name": "web", "image": "debian:13"}`), existing()
	config.Memory = types.StringUnknown()
	config.Disks = disksValue(map[string]diskModel{"data": {Size: types.StringUnknown()}})
	config.Networks = types.ListValueMust(nicType(), []attr.Value{types.ObjectUnknown(nicType().AttrTypes), nicsValue([]nicModel{{Bridge: text("br0")}}).Elements()[0]})

	plan := changedMachine(config, state, memo{})
	if !plan.nics()[1].MAC.IsUnknown() {
		t.Error("a MAC was promised while the other NIC is unknown")
	}
	guess, open := assumeUnchanged(plan, state)
	got, want := guess.spec(), state.spec()
	if got.Memory != want.Memory || got.Disks["data"] != want.Disks["data"] || !slices.Equal(got.NICs, want.NICs) || !slices.Equal(open, []string{"memory", "networks"}) {
		t.Errorf("got %+v, with %q open", got, open)
	}
}

func TestAPlanIsRefusedOnceTheMachineHasOutgrownIt(t *testing.T) {
	state := existing()
	plan := state
	plan.Nodes = listOf([]string{"host", "other"})
	for name, c := range map[string]struct {
		change  func(*machine.Machine)
		refused bool
	}{
		"a disk is gone":        {func(m *machine.Machine) { clear(m.Disks) }, false},
		"on an allowed node":    {func(m *machine.Machine) { m.Node = "other" }, false},
		"a disk was added":      {func(m *machine.Machine) { m.Disks["scsi2"] = machine.Disk{Size: size.GiB} }, true},
		"on a forbidden node":   {func(m *machine.Machine) { m.Node = "third" }, true},
		"a raw key has changed": {func(m *machine.Machine) { m.Proxmox = map[string]string{"cpu": "host"} }, true},
	} {
		m := machine.Machine{Spec: state.spec(), Node: "host"}
		if c.change(&m); outgrown(m, state, plan) != c.refused {
			t.Errorf("%s: refused is %t", name, !c.refused)
		}
	}
}

func TestAnUnknownMACMayRestart(t *testing.T) {
	config, state := model(t, `{"name": "web", "image": "debian:13"}`), existing()
	nics := state.nics()
	nics[1].MAC = types.StringUnknown()
	config.Networks = nicsValue(nics)
	plan := changedMachine(config, state, memo{})
	var diags diag.Diagnostics
	r := machineResource{base{session: &session{driver: seesNoChange{}}}}
	r.planChange(t.Context(), &hearing{base: &r.base, diags: &diags}, config, &plan, state)
	if len(diags) != 1 || !strings.Contains(diags[0].Summary(), "may restart") || !plan.Addresses.IsUnknown() {
		t.Errorf("got %v, and the addresses %v", diags, plan.Addresses)
	}
}

func TestARoundedDiskKeepsTheSizeThatWasAskedFor(t *testing.T) {
	state := existing()
	state.Disk = text("1.1GiB")
	for have, want := range map[size.Bytes]string{1128 * size.MiB: "1.1GiB", 1132 * size.MiB: "1132MiB"} {
		m := machine.Machine{Spec: state.spec()}
		m.Disk = have
		if got := (&session{driver: urlOnly{}}).observed(state, m).Disk.ValueString(); got != want {
			t.Errorf("a disk of %s is stored as %q, want %q", have, got, want)
		}
	}
}

func TestACloneOfAContainerGetsNoDefaultKeys(t *testing.T) {
	plan := newMachine(model(t, `{"name": "ct", "kind": "container", "image": "template:golden"}`), text("https://pve1:8006"))
	if !known(plan.SSHKeys) || len(plan.keys()) > 0 {
		t.Errorf("ssh_keys is %v", plan.SSHKeys)
	}
}
