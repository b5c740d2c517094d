package native

import (
	"maps"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/access"
	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
)

// observed returns old with what the hypervisor says of m now, in old's spelling
// wherever that still holds.
func (s *session) observed(old machineModel, m machine.Machine) machineModel {
	now := old
	now.ID, now.Identity, now.URL, now.Node = text(m.PublicID), text(m.ID), s.url(), text(m.Node)
	now.Name, now.Kind = text(m.Name), text(string(m.Kind))
	now.CPUs, now.Memory = types.Int64Value(int64(m.CPUs)), sizeText(old.Memory, m.Memory)
	if m.Disk != 0 {
		now.Disk = diskSizeText(old.Disk, m.Disk)
	}
	now.Storage, now.Firmware, now.Linked = text(m.Storage), text(string(m.Firmware)), types.BoolValue(m.Linked)
	now.Running, now.Autostart = types.BoolValue(m.Running), types.BoolPointerValue(m.Autostart)
	if !sameText(old.Description.ValueString(), *m.Description) {
		now.Description = text(*m.Description)
	}
	now.HA, now.Pool, now.Privileged, now.VMID = types.BoolValue(m.HA), text(m.Pool), types.BoolValue(m.Privileged), types.Int64Null()
	if m.VMID != 0 {
		now.VMID = types.Int64Value(int64(m.VMID))
	}
	was := old.spec()
	if !slices.Equal(was.DNS, m.DNS) {
		now.DNS = listOf(m.DNS)
	}
	if !was.Firewall.Equal(m.Firewall) {
		now.Firewall = firewallValue(m.Firewall)
	}
	if !slices.Equal(was.Settings.Tags, m.Settings.Tags) {
		now.Tags = types.SetValueMust(types.StringType, stringValues(m.Settings.Tags))
	}
	if !maps.Equal(was.Proxmox, m.Proxmox) {
		now.Proxmox = mapOf(m.Proxmox)
	}

	oldDisks, disks := old.disks(), map[string]diskModel{}
	for name, disk := range m.Disks {
		d := diskModel{Volume: text(disk.Volume), Path: text(disk.Path)}
		if disk.Volume == "" {
			d.Size = diskSizeText(oldDisks[name].Size, disk.Size)
		}
		disks[name] = d
	}
	now.Disks = disksValue(disks)

	oldNICs, nics := old.nics(), make([]nicModel, len(m.NICs))
	for i, nic := range m.NICs {
		if nics[i] = nicModelOf(nic); i < len(oldNICs) {
			nics[i] = nics[i].respelt(oldNICs[i])
		}
	}
	now.Networks = nicsValue(nics)

	now.Address, now.Addresses = types.StringNull(), listOf(m.Addresses)
	if len(m.Addresses) > 0 {
		now.Address = text(m.Addresses[0].String())
	}
	now.SSHPort, now.HostKey = types.Int64Value(int64(m.SSH.Port)), text(m.SSH.HostKey)
	// The command names key files that differ from one user of a shared state to
	// the next, so it is kept for as long as it leads to the machine.
	if !access.Reaches(old.SSHCommand.ValueString(), m) || !old.URL.Equal(now.URL) {
		now.SSHCommand = text(access.Command(s.project, m))
	}
	return now
}

func nicModelOf(nic machine.NIC) nicModel {
	n := nicModel{Name: text(nic.Network), Bridge: text(nic.Bridge), MAC: text(nic.MAC)}
	if nic.VLAN != 0 {
		n.VLAN = types.Int64Value(int64(nic.VLAN))
	}
	if nic.Address.IsValid() {
		n.Address = text(nic.Address.String())
	}
	if nic.Gateway.IsValid() {
		n.Gateway = text(nic.Gateway.String())
	}
	return n
}

// asPlanned puts back the outputs that plan promised. The engine refuses any
// other value; one that has moved since shows at the next refresh.
func (m machineModel) asPlanned(plan machineModel) machineModel {
	m.URL, m.Node, m.HostKey = orIfUnknown(plan.URL, m.URL), orIfUnknown(plan.Node, m.Node), orIfUnknown(plan.HostKey, m.HostKey)
	m.Address, m.Addresses = orIfUnknown(plan.Address, m.Address), orIfUnknown(plan.Addresses, m.Addresses)
	m.SSHPort, m.SSHCommand = orIfUnknown(plan.SSHPort, m.SSHPort), orIfUnknown(plan.SSHCommand, m.SSHCommand)
	m.Running = plan.Running
	return m
}

// withStored returns m with the arguments that only the marker holds, and that a
// change may have stored before it failed.
func (m machineModel) withStored(stored machine.Machine) machineModel {
	if m.Libvirt.ValueString() != stored.LibvirtXML {
		m.Libvirt = text(stored.LibvirtXML)
	}
	if !slices.Equal(m.spec().Nodes, stored.Nodes) {
		m.Nodes = listOf(stored.Nodes)
	}
	m.Spread = text(stored.Spread)
	return m
}

// imported returns the arguments of m that a refresh does not read.
func imported(m machine.Machine, inputs cloudinit.Inputs) machineModel {
	state := machineModel{
		Image: text(m.Image),
		User:  text(inputs.User), UserData: text(inputs.UserData), VendorData: text(inputs.VendorData), NetworkConfig: text(inputs.NetworkConfig),
		CloudInitDefaults: types.BoolValue(!inputs.Verbatim), UserDataWOVersion: types.Int64PointerValue(m.Settings.UserDataVersion),
		OnCloudInitChange: text(string(m.Settings.OnCloudInitChange)), WaitFor: text(string(m.Settings.WaitFor)),
		Protect: types.BoolValue(m.Settings.Protect), Timeouts: timeoutsValue(m.Settings.Timeouts),
		SSHKeys: types.ListNull(types.StringType), DNS: listOf[string](nil), Tags: types.SetValueMust(types.StringType, nil),
		Nodes: types.ListNull(types.StringType), Proxmox: types.MapNull(types.StringType),
		Firewall: firewallValue(nil), JumpHost: text(m.Settings.JumpHost),
	}
	if m.Settings.UserDataVersion != nil {
		state.UserData = types.StringNull()
	}
	if !m.Adopted {
		state.SSHKeys = listOf(inputs.SSHKeys)
	}
	return state.withFixedDefaults().withStored(m)
}
