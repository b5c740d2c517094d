package adopt

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

// arguments are the lines of a block. An empty one ends a group.
type arguments []string

// set adds an argument if it is worth reading.
func (a *arguments) set(worth bool, name, value string) {
	if worth {
		*a = append(*a, name+" = "+value)
	}
}

func (a *arguments) text(name, value string) { a.set(value != "", name, quote(value)) }

func (a *arguments) gap() {
	if len(*a) > 0 && (*a)[len(*a)-1] != "" {
		*a = append(*a, "")
	}
}

func (a arguments) inline() string { return "{ " + strings.Join(a, ", ") + " }" }

func (a arguments) block(header string) string {
	for len(a) > 0 && a[len(a)-1] == "" {
		a = a[:len(a)-1]
	}
	return enclose(header+" {", a, "}")
}

// blocks returns g's resource and import blocks. provider is empty for the default.
//
// An argument that is left out of an imported machine keeps its value, so one
// that the provider would refuse as it stands is left out.
func (g *guest) blocks(provider string) []string {
	var a arguments
	a.set(provider != "", "provider", provider)
	a.gap()
	a.text("name", g.Name)
	a.set(g.Kind != machine.VM, "kind", quote(string(g.Kind)))
	a.set(g.VMID != 0, "vm_id", strconv.Itoa(g.VMID))
	a.text("image", g.Image)
	notes := strings.TrimRight(strings.ReplaceAll(*g.Description, "\r\n", "\n"), " \t\n")
	a.set(notes != "" && printable(notes), "description", quote(notes))
	a.set(len(g.Settings.Tags) > 0, "tags", quoteAll(g.Settings.Tags))
	a.text("pool", g.Pool)
	a.gap()

	a.set(g.CPUs > 0, "cpus", strconv.Itoa(g.CPUs))
	a.set(g.Memory >= 16*size.MiB, "memory", quote(g.Memory.String()))
	a.set(g.Disk > 0, "disk", quote(g.Disk.String()))
	a.text("storage", g.Storage)
	a.set(g.Firmware != "" && g.Firmware != machine.BIOS, "firmware", quote(string(g.Firmware)))
	a.set(g.Privileged, "privileged", "true")
	a.gap()
	g.writeDisks(&a)
	a.gap()
	g.writeNetworks(&a)
	g.writeFirewall(&a)
	a.gap()

	a.set(g.Kind == machine.VM && g.inputs.User != "" && cloudinit.CheckUser(g.inputs.User) == nil, "user", quote(g.inputs.User))
	// With running = false, the plan after a paused guest is resumed would stop it.
	a.set(g.State == machine.Running || g.State == machine.Stopped || !g.Adopted, "running", strconv.FormatBool(g.Running))
	a.set(g.Autostart != nil, "autostart", strconv.FormatBool(g.Autostart != nil && *g.Autostart))
	a.set(g.HA, "ha", "true")
	a.gap()
	g.writeStored(&a)
	a.gap()
	g.writeLifecycle(&a)

	resource := a.block("resource " + quote(machineType) + " " + quote(strings.TrimPrefix(g.address, machineType+".")))
	if g.was != "" {
		resource = "# Was " + g.was + ".\n" + resource
	}
	// Unlike a VMID, the identity never leads to a later guest.
	return []string{resource, arguments{"to = " + g.address, "id = " + quote(g.ID)}.block("import")}
}

func printable(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' || r == 0xfffe || r == 0xffff })
}

var diskName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,19}$`)

func (g *guest) writeDisks(a *arguments) {
	var lines, volumes []string
	for _, name := range sortedKeys(g.Disks) {
		disk := g.Disks[name]
		if !diskName.MatchString(name) || name == "root" || disk.Volume == "" && disk.Size == 0 || slices.Contains(volumes, disk.Volume) {
			*a = append(*a, "# Its data disks cannot be written as disks, and are left as they are.")
			return
		}
		var d arguments
		d.set(disk.Volume == "", "size", quote(disk.Size.String()))
		d.text("volume", disk.Volume)
		d.text("path", disk.Path)
		if lines = append(lines, objectKey(name)+" = "+d.inline()); disk.Volume != "" {
			volumes = append(volumes, disk.Volume)
		}
	}
	a.set(len(lines) > 0, "disks", enclose("{", lines, "}"))
}

func (g *guest) writeNetworks(a *arguments) {
	var lines, macs, servers []string
	for _, nic := range g.NICs {
		if !g.writable(nic) || slices.Contains(macs, nic.MAC) {
			*a = append(*a, "# Its interfaces cannot be written as networks, and are left as they are.")
			return
		}
		var n arguments
		n.text("name", nic.Network)
		n.text("bridge", nic.Bridge)
		n.set(nic.VLAN != 0, "vlan", strconv.Itoa(nic.VLAN))
		n.set(nic.Address.IsValid(), "address", quote(nic.Address.String()))
		n.set(nic.Gateway.IsValid(), "gateway", quote(nic.Gateway.String()))
		n.text("mac", nic.MAC)
		lines, macs = append(lines, n.inline()+","), append(macs, nic.MAC)
	}
	for _, nic := range g.listing.NICs {
		if !slices.Contains(macs, nic.MAC) {
			*a = append(*a, fmt.Sprintf("# The interface %s is on no network or bridge, and is left as it is.", nic.MAC))
		}
	}
	a.set(true, "networks", enclose("[", lines, "]"))
	for _, server := range g.DNS {
		servers = append(servers, server.String())
	}
	a.set(len(servers) > 0, "dns", quoteAll(servers))
}

func (g *guest) writeFirewall(a *arguments) {
	if g.Firewall == nil {
		return
	}
	var lines []string
	for _, rule := range g.Firewall.Allow {
		var r arguments
		r.text("port", rule.Ports.String())
		r.text("protocol", string(rule.Protocol))
		var sources []string
		for _, source := range rule.From {
			sources = append(sources, source.String())
		}
		r.set(len(sources) > 0, "from", quoteAll(sources))
		lines = append(lines, r.inline()+",")
	}
	a.set(true, "firewall", enclose("[", lines, "]"))
}

func (g *guest) writable(nic machine.NIC) bool {
	mac, err := net.ParseMAC(nic.MAC)
	address := nic.Address.Addr()
	isSubnet := address.Is4() && nic.Address.Bits() < 31 && nic.Address.Masked() == nic.Address
	return err == nil && mac[0]&1 == 0 && nic.VLAN <= 4094 && !isSubnet && (!nic.Gateway.IsValid() || nic.Gateway.Is4() == address.Is4())
}

// writeStored adds what only a guest with a marker has.
func (g *guest) writeStored(a *arguments) {
	s := g.Settings
	a.set(g.inputs.Verbatim, "cloud_init_defaults", "false")
	a.set(s.OnCloudInitChange != "" && s.OnCloudInitChange != machine.Keep, "on_cloud_init_change", quote(string(s.OnCloudInitChange)))
	a.set(s.WaitFor != "" && s.WaitFor != machine.WaitCloudInit, "wait_for", quote(string(s.WaitFor)))
	a.text("jump_host", s.JumpHost)
	a.set(s.Protect, "protect", "true")
	a.set(len(g.Nodes) > 0, "nodes", quoteAll(g.Nodes))
	a.text("spread", g.Spread)
	var limits arguments
	limit := func(name string, d time.Duration) { limits.set(d != 0, name, quote(d.String())) }
	limit("create", s.Timeouts.Create)
	limit("update", s.Timeouts.Update)
	limit("delete", s.Timeouts.Delete)
	limit("shutdown", s.Timeouts.Shutdown)
	a.set(len(limits) > 0, "timeouts", limits.inline())
}

// writeLifecycle has the engine keep the free-form arguments, which can hold secrets.
func (g *guest) writeLifecycle(a *arguments) {
	versioned := g.Settings.UserDataVersion != nil
	stored := map[string]bool{
		"user_data": g.inputs.UserData != "" && !versioned, "user_data_wo_version": versioned, "vendor_data": g.inputs.VendorData != "",
		"network_config": g.inputs.NetworkConfig != "", "libvirt": g.LibvirtXML != "", "proxmox": len(g.Proxmox) > 0,
	}
	var lifecycle arguments
	lifecycle.set(g.preventDestroy, "prevent_destroy", "true")
	if ignored := keep(sortedKeys(stored), func(name string) bool { return stored[name] }); len(ignored) > 0 {
		lifecycle = append(lifecycle, "# These can hold secrets. Set each above, and then take it off this list.")
		lifecycle.set(true, "ignore_changes", "["+strings.Join(ignored, ", ")+"]")
	}
	if len(lifecycle) > 0 {
		*a = append(*a, lifecycle.block("lifecycle"))
	}
}
