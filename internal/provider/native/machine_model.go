package native

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/reconcile"
)

// machineModel is a guestform_machine's configuration, plan or state.
type machineModel struct {
	Name              types.String `tfsdk:"name"`
	Kind              types.String `tfsdk:"kind"`
	Image             types.String `tfsdk:"image"`
	CPUs              types.Int64  `tfsdk:"cpus"`
	Memory            types.String `tfsdk:"memory"`
	Disk              types.String `tfsdk:"disk"`
	Disks             types.Map    `tfsdk:"disks"`
	Storage           types.String `tfsdk:"storage"`
	Firmware          types.String `tfsdk:"firmware"`
	Linked            types.Bool   `tfsdk:"linked"`
	Networks          types.List   `tfsdk:"networks"`
	DNS               types.List   `tfsdk:"dns"`
	Firewall          types.List   `tfsdk:"firewall"`
	JumpHost          types.String `tfsdk:"jump_host"`
	User              types.String `tfsdk:"user"`
	SSHKeys           types.List   `tfsdk:"ssh_keys"`
	UserData          types.String `tfsdk:"user_data"`
	UserDataWO        types.String `tfsdk:"user_data_wo"`
	UserDataWOVersion types.Int64  `tfsdk:"user_data_wo_version"`
	VendorData        types.String `tfsdk:"vendor_data"`
	NetworkConfig     types.String `tfsdk:"network_config"`
	CloudInitDefaults types.Bool   `tfsdk:"cloud_init_defaults"`
	OnCloudInitChange types.String `tfsdk:"on_cloud_init_change"`
	WaitFor           types.String `tfsdk:"wait_for"`
	Running           types.Bool   `tfsdk:"running"`
	Autostart         types.Bool   `tfsdk:"autostart"`
	Protect           types.Bool   `tfsdk:"protect"`
	Tags              types.Set    `tfsdk:"tags"`
	Description       types.String `tfsdk:"description"`
	Libvirt           types.String `tfsdk:"libvirt"`
	Proxmox           types.Map    `tfsdk:"proxmox"`
	Nodes             types.List   `tfsdk:"nodes"`
	Spread            types.String `tfsdk:"spread"`
	HA                types.Bool   `tfsdk:"ha"`
	Pool              types.String `tfsdk:"pool"`
	VMID              types.Int64  `tfsdk:"vm_id"`
	Privileged        types.Bool   `tfsdk:"privileged"`
	Timeouts          types.Object `tfsdk:"timeouts"`

	ID         types.String `tfsdk:"id"`
	Identity   types.String `tfsdk:"identity"`
	URL        types.String `tfsdk:"url"`
	Node       types.String `tfsdk:"node"`
	Address    types.String `tfsdk:"address"`
	Addresses  types.List   `tfsdk:"addresses"`
	SSHPort    types.Int64  `tfsdk:"ssh_port"`
	SSHCommand types.String `tfsdk:"ssh_command"`
	HostKey    types.String `tfsdk:"host_key"`
}

// diskModel is an element of `disks`.
type diskModel struct{ Size, Volume, Path types.String }

func diskType() types.ObjectType {
	return types.ObjectType{AttrTypes: map[string]attr.Type{"size": types.StringType, "volume": types.StringType, "path": types.StringType}}
}

func (m machineModel) disks() map[string]diskModel {
	disks := map[string]diskModel{}
	for name, element := range m.Disks.Elements() {
		object, _ := element.(types.Object)
		disks[name] = diskModel{field(object, "size"), field(object, "volume"), field(object, "path")}
	}
	return disks
}

func disksValue(disks map[string]diskModel) types.Map {
	t, elements := diskType(), map[string]attr.Value{}
	for name, d := range disks {
		elements[name] = types.ObjectValueMust(t.AttrTypes, map[string]attr.Value{"size": d.Size, "volume": d.Volume, "path": d.Path})
	}
	return types.MapValueMust(t, elements)
}

// nicModel is an element of `networks`.
type nicModel struct {
	Name, Bridge, Address, Gateway, MAC types.String
	VLAN                                types.Int64
}

func nicType() types.ObjectType {
	s := types.StringType
	return types.ObjectType{AttrTypes: map[string]attr.Type{"name": s, "bridge": s, "address": s, "gateway": s, "mac": s, "vlan": types.Int64Type}}
}

func (m machineModel) nics() []nicModel {
	var nics []nicModel
	for _, element := range m.Networks.Elements() {
		o, _ := element.(types.Object)
		vlan, _ := o.Attributes()["vlan"].(types.Int64)
		nics = append(nics, nicModel{field(o, "name"), field(o, "bridge"), field(o, "address"), field(o, "gateway"), field(o, "mac"), vlan})
	}
	return nics
}

func nicsValue(nics []nicModel) types.List {
	t, elements := nicType(), []attr.Value{}
	for _, n := range nics {
		elements = append(elements, types.ObjectValueMust(t.AttrTypes, map[string]attr.Value{
			"name": n.Name, "bridge": n.Bridge, "address": n.Address, "gateway": n.Gateway, "mac": n.MAC, "vlan": n.VLAN,
		}))
	}
	return types.ListValueMust(t, elements)
}

// settled reports whether all is known about n but perhaps its MAC.
func (n nicModel) settled() bool {
	return !slices.ContainsFunc([]attr.Value{n.Name, n.Bridge, n.Address, n.Gateway, n.VLAN}, attr.Value.IsUnknown)
}

func (n nicModel) nic() machine.NIC {
	nic := machine.NIC{Network: n.Name.ValueString(), Bridge: n.Bridge.ValueString(), VLAN: int(n.VLAN.ValueInt64())}
	nic.Address, _ = netip.ParsePrefix(n.Address.ValueString())
	nic.Gateway, _ = netip.ParseAddr(n.Gateway.ValueString())
	nic.MAC, _ = parseMAC(n.MAC.ValueString())
	return nic
}

// respelt returns n, with old's spelling wherever the two say the same.
func (n nicModel) respelt(old nicModel) nicModel {
	n.Address = respelt(old.Address, n.Address, sameBy(netip.ParsePrefix))
	n.Gateway = respelt(old.Gateway, n.Gateway, sameBy(netip.ParseAddr))
	n.MAC = respelt(old.MAC, n.MAC, sameBy(parseMAC))
	return n
}

func parseMAC(s string) (string, error) {
	mac, err := net.ParseMAC(s)
	if err != nil || len(mac) != 6 {
		return "", fmt.Errorf(`%q is not a MAC address: write it like "52:54:00:12:34:56"`, s)
	}
	if mac[0]&1 != 0 {
		return "", fmt.Errorf("%s is a multicast address: make its first byte even, such as 52", s)
	}
	return mac.String(), nil
}

func parseTimeout(s string) (time.Duration, error) {
	d, err := time.ParseDuration(s)
	if err != nil || d <= 0 {
		return 0, fmt.Errorf(`%q is not a duration: write a positive number and a unit, such as "90s" or "20m"`, s)
	}
	return d, nil
}

func (m machineModel) timeouts() machine.Timeouts {
	limit := func(name string) time.Duration {
		d, _ := parseTimeout(field(m.Timeouts, name).ValueString())
		return d
	}
	return machine.Timeouts{Create: limit("create"), Update: limit("update"), Delete: limit("delete"), Shutdown: limit("shutdown")}
}

func timeoutsValue(t machine.Timeouts) types.Object {
	kinds, values := map[string]attr.Type{}, map[string]attr.Value{}
	for name, d := range map[string]time.Duration{"create": t.Create, "update": t.Update, "delete": t.Delete, "shutdown": t.Shutdown} {
		kinds[name], values[name] = types.StringType, types.StringNull()
		if d != 0 {
			values[name] = types.StringValue(d.String())
		}
	}
	if t == (machine.Timeouts{}) {
		return types.ObjectNull(kinds)
	}
	return types.ObjectValueMust(kinds, values)
}

func (m machineModel) dns() []netip.Addr {
	var servers []netip.Addr
	for _, s := range stringsIn(m.DNS.Elements()) {
		if addr, err := netip.ParseAddr(s); err == nil {
			servers = append(servers, addr)
		}
	}
	return servers
}

func (m machineModel) verbatim() bool { return m.CloudInitDefaults.Equal(types.BoolValue(false)) }

func (m machineModel) keys() []string {
	keys := stringsIn(m.SSHKeys.Elements())
	if !slices.ContainsFunc(keys, reconcile.IsSealed) {
		keys, _ = cloudinit.NormalizeKeys(keys)
	}
	return keys
}

// rawKeys returns the keys of `proxmox` that are known.
func (m machineModel) rawKeys() map[string]string {
	keys := map[string]string{}
	for key, element := range m.Proxmox.Elements() {
		if value, _ := element.(types.String); known(value) {
			keys[key] = value.ValueString()
		}
	}
	return keys
}

// spec translates a validated model. What is unknown becomes a zero value, or is
// left out of its collection.
func (m machineModel) spec() machine.Spec {
	spec := machine.Spec{
		Name: m.Name.ValueString(), Kind: machine.Kind(m.Kind.ValueString()), Image: m.Image.ValueString(),
		CPUs: int(m.CPUs.ValueInt64()), Memory: sizeOf(m.Memory), Disk: sizeOf(m.Disk), Disks: map[string]machine.Disk{},
		Storage: m.Storage.ValueString(), Firmware: machine.Firmware(m.Firmware.ValueString()), Linked: m.Linked.ValueBool(),
		DNS: m.dns(), Firewall: m.firewall(), Running: m.Running.ValueBool(), LibvirtXML: m.Libvirt.ValueString(),
		Description: new(strings.ReplaceAll(m.Description.ValueString(), "\r\n", "\n")),
		Proxmox:     m.rawKeys(), Spread: m.Spread.ValueString(), HA: m.HA.ValueBool(), Pool: m.Pool.ValueString(),
		VMID: int(m.VMID.ValueInt64()), Privileged: m.Privileged.ValueBool(),
		CloudInit: cloudinit.Inputs{
			User: m.User.ValueString(), SSHKeys: m.keys(), UserData: or(m.UserData, m.UserDataWO).ValueString(),
			VendorData: m.VendorData.ValueString(), NetworkConfig: m.NetworkConfig.ValueString(), Verbatim: m.verbatim(),
		},
		Settings: machine.Settings{
			OnCloudInitChange: machine.ChangePolicy(m.OnCloudInitChange.ValueString()), WaitFor: machine.Condition(m.WaitFor.ValueString()),
			Protect: m.Protect.ValueBool(), Tags: slices.Sorted(slices.Values(stringsIn(m.Tags.Elements()))),
			Timeouts: m.timeouts(), JumpHost: m.JumpHost.ValueString(), UserDataVersion: m.UserDataWOVersion.ValueInt64Pointer(),
		},
	}
	if wholly(m.Nodes) {
		spec.Nodes = stringsIn(m.Nodes.Elements())
	}
	if known(m.Autostart) {
		spec.Autostart = m.Autostart.ValueBoolPointer()
	}
	for name, d := range m.disks() {
		if (known(d.Size) || known(d.Volume)) && !d.Path.IsUnknown() {
			spec.Disks[name] = machine.Disk{Size: sizeOf(d.Size), Volume: d.Volume.ValueString(), Path: d.Path.ValueString()}
		}
	}
	for _, n := range m.nics() {
		if n.settled() {
			spec.NICs = append(spec.NICs, n.nic())
		}
	}
	return spec
}

// declared names the arguments that a configuration sets, among those that are
// left alone while it never has, and undone when it stops.
func (m machineModel) declared() []string {
	var names []string
	for name, value := range map[string]attr.Value{
		"description": m.Description, "disks": m.Disks, "dns": m.DNS, "ha": m.HA, "kind": m.Kind,
		"networks": m.Networks, "pool": m.Pool, "privileged": m.Privileged, "running": m.Running, "tags": m.Tags,
	} {
		if !value.IsNull() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
