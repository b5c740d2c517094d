package native

import (
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/reconcile"
)

// withFixedDefaults fills in the arguments whose default does not depend on what
// the machine has now.
func (m machineModel) withFixedDefaults() machineModel {
	m.Kind = or(m.Kind, text(string(machine.VM)))
	m.CloudInitDefaults = or(m.CloudInitDefaults, types.BoolValue(true))
	m.OnCloudInitChange = or(m.OnCloudInitChange, text(string(machine.Keep)))
	m.WaitFor = or(m.WaitFor, text(string(machine.WaitCloudInit)))
	m.Protect = or(m.Protect, types.BoolValue(false))
	m.HA, m.Privileged = or(m.HA, types.BoolValue(false)), or(m.Privileged, types.BoolValue(false))
	m.UserDataWO = types.StringNull()
	return m
}

// newMachine returns the plan that creates config.
func newMachine(config machineModel, url types.String) machineModel {
	unknown := types.StringUnknown()
	p := config.withFixedDefaults()
	p.CPUs = or(p.CPUs, types.Int64Value(machine.DefaultCPUs))
	p.Memory = or(p.Memory, text(machine.DefaultMemory.String()))
	p.Disk, p.Storage, p.Firmware = or(p.Disk, unknown), or(p.Storage, unknown), or(p.Firmware, unknown)
	p.Disks = or(p.Disks, disksValue(nil))
	p.Linked = or(p.Linked, types.BoolValue(true))
	p.Networks = planNetworks(or(p.Networks, nicsValue([]nicModel{{}})), machineModel{})
	p.User, p.VMID = or(p.User, p.defaultUser()), or(p.VMID, types.Int64Unknown())
	p.SSHKeys = or(p.SSHKeys, p.defaultKeys())
	p.Running = or(p.Running, types.BoolValue(true))
	p.Autostart = or(p.Autostart, types.BoolUnknown())
	p.ID, p.Identity, p.URL, p.Node, p.HostKey = unknown, unknown, url, unknown, unknown
	p.forgetAddresses()
	return p
}

func (m machineModel) defaultUser() types.String {
	switch {
	case m.Kind.IsUnknown():
		return types.StringUnknown()
	case m.Kind.ValueString() == string(machine.Container):
		return text(machine.ContainerUser)
	}
	return text(machine.DefaultUser)
}

// defaultKeys is the plan for unset ssh_keys. They are looked for at apply, which
// may have to generate one.
func (m machineModel) defaultKeys() types.List {
	// Proxmox cannot give keys to a clone of a container.
	cloned := m.Kind.ValueString() == string(machine.Container) && strings.HasPrefix(strings.ToLower(m.Image.ValueString()), "template:")
	if m.verbatim() || cloned {
		return listOf[string](nil)
	}
	return types.ListUnknown(types.StringType)
}

func (m *machineModel) forgetAddresses() {
	m.Address, m.Addresses = types.StringUnknown(), types.ListUnknown(types.StringType)
	m.SSHPort, m.SSHCommand = types.Int64Unknown(), types.StringUnknown()
}

// changedMachine returns the plan that turns state into config. It equals state
// if the two mean the same. An argument that config leaves out keeps its value.
func changedMachine(config, state machineModel, kept memo) machineModel {
	p := config.inheriting(state, kept).withFixedDefaults()
	p.ID, p.Identity, p.URL, p.Node, p.HostKey = state.ID, state.Identity, state.URL, state.Node, state.HostKey
	if nodes := p.spec().Nodes; len(nodes) > 0 && !slices.Contains(nodes, state.Node.ValueString()) {
		// Someone has moved it where it may not be, which is a change by itself.
		p.Node = types.StringUnknown()
	}
	p.Address, p.Addresses, p.SSHPort, p.SSHCommand = state.Address, state.Addresses, state.SSHPort, state.SSHCommand

	if p.Image = respelt(state.Image, p.Image, image.SameSource); kept.Adopted {
		// Nobody knows what it was made from, so no image differs from that.
		p.Image = state.Image
	}
	p.CPUs = or(p.CPUs, state.CPUs)
	p.Memory = respelt(state.Memory, or(p.Memory, state.Memory), sameSize)
	p.Disk = respelt(state.Disk, or(p.Disk, state.Disk), sameSize)
	p.Storage, p.Firmware, p.Linked = or(p.Storage, state.Storage), or(p.Firmware, state.Firmware), or(p.Linked, state.Linked)
	p.Autostart, p.VMID = or(p.Autostart, state.Autostart), or(p.VMID, state.VMID)
	p.Running = or(p.Running, types.BoolValue(true))
	p.Description = respelt(state.Description, p.Description, sameText)
	p.Libvirt = respelt(state.Libvirt, p.Libvirt, func(a, b string) bool {
		return sameText(strings.TrimPrefix(a, "\ufeff"), strings.TrimPrefix(b, "\ufeff"))
	})
	p.Disks = planDisks(or(p.Disks, disksValue(nil)), state)
	p.Networks = planNetworks(or(p.Networks, nicsValue([]nicModel{{}})), state)

	if known(p.DNS) && wholly(p.DNS) && known(state.DNS) && slices.Equal(p.dns(), state.dns()) {
		p.DNS = state.DNS
	}
	if known(p.Firewall) && wholly(p.Firewall) && p.firewall().Equal(state.firewall()) {
		p.Firewall = state.Firewall
	}
	if known(p.Timeouts) && wholly(p.Timeouts) && known(state.Timeouts) && p.timeouts() == state.timeouts() {
		p.Timeouts = state.Timeouts
	}
	p.planCloudInit(state, kept)
	return p
}

// inheriting fills in from state the arguments that the configuration has never
// set. One that it has stopped setting stays null, and so gets its default.
func (m machineModel) inheriting(state machineModel, kept memo) machineModel {
	for arg, inherit := range map[string]func(){
		"description": func() { m.Description = or(m.Description, state.Description) },
		"disks":       func() { m.Disks = or(m.Disks, state.Disks) },
		"dns":         func() { m.DNS = or(m.DNS, state.DNS) },
		"ha":          func() { m.HA = or(m.HA, state.HA) },
		"kind":        func() { m.Kind = or(m.Kind, state.Kind) },
		"networks":    func() { m.Networks = or(m.Networks, state.Networks) },
		"pool":        func() { m.Pool = or(m.Pool, state.Pool) },
		"privileged":  func() { m.Privileged = or(m.Privileged, state.Privileged) },
		"tags":        func() { m.Tags = or(m.Tags, state.Tags) },
	} {
		if !slices.Contains(kept.Declared, arg) {
			inherit()
		}
	}
	// A machine that guestform made is meant to run.
	if kept.Adopted && !slices.Contains(kept.Declared, "running") {
		m.Running = or(m.Running, state.Running)
	}
	return m
}

func (m *machineModel) planCloudInit(state machineModel, kept memo) {
	m.User = or(m.User, state.User)
	switch {
	case m.SSHKeys.IsNull() && (kept.Adopted || m.CloudInitDefaults.Equal(state.CloudInitDefaults)):
		m.SSHKeys = state.SSHKeys
	case m.SSHKeys.IsNull():
		m.SSHKeys = m.defaultKeys()
	case wholly(m.SSHKeys) && known(state.SSHKeys) && reconcile.MatchesKeys(state.keys(), m.keys()):
		m.SSHKeys = state.SSHKeys
	}
	// Verbatim data is delivered byte for byte, so every byte counts. An import
	// from Proxmox leaves seals in the state, in place of the documents.
	merged := m.CloudInitDefaults.ValueBool() && state.CloudInitDefaults.ValueBool()
	same := func(old, next string) bool {
		return (merged || reconcile.IsSealed(old)) && reconcile.Matches(old, next)
	}
	m.UserData = respelt(state.UserData, m.UserData, same)
	m.VendorData = respelt(state.VendorData, m.VendorData, same)
	m.NetworkConfig = respelt(state.NetworkConfig, m.NetworkConfig, same)
}

// sameText ignores what a hypervisor does not keep: line ends, and space at the end.
func sameText(a, b string) bool {
	kept := func(s string) string { return strings.TrimRight(strings.ReplaceAll(s, "\r\n", "\n"), " \t\n") }
	return kept(a) == kept(b)
}

func planDisks(wanted types.Map, state machineModel) types.Map {
	if wanted.IsUnknown() {
		return wanted
	}
	// Each size is spelt the same whatever else is known, or the plan that the
	// engine makes again at apply would not match this one.
	old, elements := state.disks(), wanted.Elements()
	for name, d := range (machineModel{Disks: wanted}).disks() {
		if d.Size = respelt(old[name].Size, d.Size, sameSize); known(elements[name]) {
			elements[name] = disksValue(map[string]diskModel{name: d}).Elements()[name]
		}
	}
	return types.MapValueMust(diskType(), elements)
}

// planNetworks gives each NIC without a MAC that of the NIC in state which it
// continues, and an unknown one if it is new.
func planNetworks(wanted types.List, state machineModel) types.List {
	if wanted.IsUnknown() {
		return wanted
	}
	old, nics := state.nics(), machineModel{Networks: wanted}.nics()
	// Which NIC continues which is open while anything about any of them is.
	var matched []machine.NIC
	if wholly(wanted) {
		matched = machine.KeepMACs(state.spec().NICs, machineModel{Networks: wanted}.spec().NICs)
	}
	elements := wanted.Elements()
	for i, n := range nics {
		if elements[i].IsUnknown() {
			continue
		}
		if n.MAC.IsNull() && matched != nil {
			n.MAC = text(matched[i].MAC)
		}
		n.MAC = or(n.MAC, types.StringUnknown())
		if i < len(old) {
			n = n.respelt(old[i])
		}
		elements[i] = nicsValue([]nicModel{n}).Elements()[0]
	}
	return types.ListValueMust(nicType(), elements)
}
