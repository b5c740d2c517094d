//go:build linux

package e2e

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// domain09 returns a libvirt_domain of the 0.9 line, named as its label. It gets an os if body has none.
func domain09(name, body string) string {
	if !strings.Contains(body, `"hvm"`) {
		body += "\nos = { type = \"hvm\" }"
	}
	if !strings.Contains(body, "memory = ") {
		body += "\nmemory = 131072"
	}
	return fmt.Sprintf("resource \"libvirt_domain\" %q {\nname = %[1]q\ntype = \"qemu\"\n%s\n}\n", name, body)
}

// editByHand changes a domain's definition as `virsh edit` would.
func (l *lab) editByHand(name string, pairs ...string) {
	l.t.Helper()
	before := l.virsh("dumpxml", "--inactive", name)
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(before, pairs[i]) {
			l.t.Fatalf("%s lacks %q:\n%s", name, pairs[i], before)
		}
	}
	l.define(strings.NewReplacer(pairs...).Replace(before))
}

// rewritten09 has, by name, domains that libvirt does not give back as they were defined.
func rewritten09(image string) map[string]string {
	const keys, secure = `{ enabled = "no", name = "enrolled-keys" }`, `{ enabled = "no", name = "secure-boot" }`
	efi := func(more string) string {
		return `features = { acpi = true }` + "\n" + `os = { type = "hvm", type_machine = "q35", ` + more + ` }`
	}
	const loader = `loader = "/usr/share/OVMF/OVMF_CODE_4M.fd", loader_readonly = "yes", loader_type = "pflash", ` +
		`nv_ram = { nv_ram = "/var/lib/libvirt/qemu/nvram/own.fd", template = "/usr/share/OVMF/OVMF_VARS_4M.fd" }`
	return map[string]string{
		"efi":         efi(`firmware = "efi", firmware_info = { features = [` + keys + `, ` + secure + `] }`),
		"efi-swapped": efi(`firmware = "efi", firmware_info = { features = [` + secure + `, ` + keys + `] }`),
		"loader":      efi(loader),
		"efi-loader":  efi(`firmware = "efi", ` + loader),
		"host-model":  `cpu = { mode = "host-model" }`,
		"maximum":     `cpu = { mode = "maximum" }`,
		"custom": `vcpu = 2
cpu = { mode = "custom", model = "Nehalem", topology = { sockets = 1, cores = 2, threads = 1 }, features = [{ name = "vmx", policy = "disable" }] }`,
		"units": `memory = 1
memory_unit = "GiB"
current_memory = 500
current_memory_unit = "MB"
description = ""
features = { acpi = true, pae = false, apic = {} }
metadata = { xml = "\n  <app:note xmlns:app='https://example.org/app'>\n <app:by>me &amp; you</app:by><app:empty></app:empty></app:note>\n" }
clock = { offset = "utc", timer = [{ name = "rtc", tick_policy = "catchup" }] }`,
		"defaults": `devices = {
  disks     = [{ source = { file = { file = "/var/tmp/other.img" } }, target = { dev = "sda" } }]
  serials   = [{ target = { port = 0, type = "isa-serial" } }]
  watchdogs = [{ model = "i6300esb" }]
}`,
		"devices": fmt.Sprintf(`os = { type = "hvm", type_arch = "x86_64", type_machine = "pc", boot_devices = [{ dev = "cdrom" }, { dev = "hd" }] }
devices = {
  disks = [
    { device = "cdrom", target = { dev = "sda", bus = "sata" } },
    { source = { file = { file = %q } }, driver = { type = "qcow2", cache = "default" }, target = { dev = "vdb", bus = "virtio" }, read_only = false },
    { source = { file = { file = "/var/tmp/other.img" } }, target = { dev = "vda" }, serial = "first" },
  ]
  interfaces = [
    { source = { bridge = { bridge = "br9" } }, mac = { address = "52:54:00:AB:CD:EF" }, wait_for_ip = { timeout = 5 } },
    { source = { user = {} }, model = { type = "e1000" } },
  ]
  controllers = [{ type = "scsi", model = "virtio-scsi" }]
  consoles    = [{ target = { type = "serial", port = 0 } }]
  channels    = [{ source = { unix = { mode = "bind" } }, target = { virt_io = { name = "org.qemu.guest_agent.0" } } }]
  graphics    = [{ vnc = { auto_port = true, listen = "127.0.0.1", passwd = "secret" } }, { spice = {} }]
  videos      = [{ model = { type = "vga" } }]
  inputs      = [{ type = "tablet", bus = "usb" }]
  rngs        = [{ model = "virtio", backend = { random = "/dev/urandom" } }]
  hostdevs    = []
}`, image),
	}
}

func TestLibvirt09SeesDriftButNotWhatLibvirtRewrites(t *testing.T) {
	t.Parallel()
	l := libvirtProject(t, "tofu")
	domains := rewritten09(l.image)
	var body, imports string
	for _, name := range slices.Sorted(maps.Keys(domains)) {
		body += domain09(name, domains[name])
		imports += fmt.Sprintf("import {\nto = libvirt_domain.%s\nid = %[1]q\n}\n", name)
	}
	l.writeFor("0.9.7", body)
	l.converge().omits("without effect", "did not keep")
	before := l.everything()

	if err := os.Remove(filepath.Join(l.dir, "terraform.tfstate")); err != nil {
		t.Fatal(err)
	}
	l.file("imports.tf", imports)
	l.apply().says(fmt.Sprintf("%d to import, 0 to add, 0 to change, 0 to destroy", len(domains)))
	equal(t, "the host after the import", l.everything(), before)

	if long() {
		// What an import has left out of the state must still be applied.
		l.edit("main.tf", `{ device = "cdrom", target = { dev = "sda", bus = "sata" } },`, "")
		l.edit("main.tf", `cpu = { mode = "maximum" }`, `cpu = { mode = "maximum" }`+"\n"+`on_reboot = "destroy"`)
		l.editByHand("host-model", "mode='host-model'", "mode='maximum'")
		l.apply().says("0 to add, 3 to change")
		equal(t, "disks", len(l.domain("devices").Devices.Disks), 2)
		equal(t, "on_reboot", l.domain("maximum").OnReboot, "destroy")
		equal(t, "cpu", l.domain("host-model").CPU.Mode, "host-model")
	}

	macs := l.macs("devices")
	l.editByHand("devices", "<serial>first</serial>", "<serial>other</serial>", "'br9'", "'br8'", "<input type='tablet'", "<input type='keyboard'")
	l.editByHand("custom", "Nehalem", "Penryn")
	l.apply().says("0 to add, 2 to change", `"first"`, `"br8" -> "br9"`, `"tablet"`, `"Penryn" -> "Nehalem"`)
	equal(t, "the disk", l.disk("devices", "first").Target.Dev, "vda")
	equal(t, "MACs", l.macs("devices"), macs)
}

func TestLibvirt09ChangesARunningDomainInPlace(t *testing.T) {
	t.Parallel()
	l := libvirtProject(t, "tofu")
	subnet := l.daemon.AddDefaultNetwork(t)
	// The guest is its NIC's boot ROM, which asks for an address and ignores the power button.
	l.writeFor("0.9.7", domain09("vm", `memory = 256
vcpu = 1
running = true
update = { shutdown = { timeout = 1 } }
os = { type = "hvm", boot_devices = [{ dev = "network" }] }
devices = { interfaces = [{ model = { type = "virtio" }, source = { network = { network = "default" } } }] }`)+`
data "libvirt_domain_interface_addresses" "vm" { domain = libvirt_domain.vm.uuid }
output "id" { value = libvirt_domain.vm.id }
output "address" { value = try(data.libvirt_domain_interface_addresses.vm.interfaces[0].addrs[0].addr, "none") }`)
	l.refuses("memory = 256 has no unit", `memory_unit = "MiB"`)
	l.edit("main.tf", "memory = 256", "memory = 256\nmemory_unit = \"MiB\"")
	l.apply()
	if address, err := netip.ParseAddr(l.run("output", "-raw", "address").stdout); err != nil || !subnet.Contains(address) {
		t.Fatalf("the first apply's address is %v (%v), want one in %s", address, err, subnet)
	}
	id, macs, boot := l.domain("vm").UUID, l.macs("vm"), l.boot()

	l.edit("main.tf", "memory = 256", "memory = 320")
	l.edit("main.tf", "vcpu = 1", "vcpu = 2\nautostart = true")
	l.apply().says("0 to add, 1 to change, 0 to destroy", "restart", "for the change to memory and vcpu")
	now := l.domain("vm")
	equal(t, "the domain", fmt.Sprint(now.UUID, l.macs("vm"), now.Memory.Value, now.CurrentMemory.Value, now.VCPU.Value), fmt.Sprint(id, macs, 320<<10, 320<<10, 2))
	equal(t, "autostart", l.virsh("list", "--autostart", "--name"), "vm")
	if !strings.Contains(l.stateText(), `"id":`+l.boot()+",") || l.boot() == boot {
		t.Fatalf("the domain's id went from %s to %s, and the state has:\n%s", boot, l.boot(), l.stateText())
	}

	if long() {
		for _, names := range [][2]string{{"vm", "web"}, {"web", "vm"}} {
			l.edit("main.tf", fmt.Sprintf("name = %q", names[0]), fmt.Sprintf("name = %q", names[1]))
			l.apply().says("0 to add, 1 to change, 0 to destroy", "for the change to name")
			equal(t, "the renamed domain", fmt.Sprint(l.domain(names[1]).UUID, l.macs(names[1]), l.virsh("domstate", names[1])), fmt.Sprint(id, macs, "running"))
		}
	}

	l.virsh("destroy vm; start vm --paused")
	l.planIsEmpty()
	l.virsh("destroy", "vm")
	l.run("plan").says("false -> true")
}

func TestLibvirt09KeepsADomainThatFailsInTheState(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	l := libvirtProject(t, "terraform")
	l.daemon.AddDefaultNetwork(t)
	l.env = append(l.env, "GUESTFORM_ADDRESS_WAIT=1s")
	const nic = `model = { type = "virtio" }, source = { network = { network = "default" } }`
	l.writeFor("0.9.7", domain09("broken", `running = true
devices = { disks = [{ source = { file = { file = "/var/tmp/missing.img" } }, target = { dev = "vda" } }] }`)+
		domain09("silent", "running = true\ndevices = { interfaces = [{ "+nic+", wait_for_ip = { timeout = 1 } }] }")+
		domain09("patient", "running = true\ndevices = { interfaces = [{ "+nic+" }] }")+
		`data "libvirt_domain_interface_addresses" "of" { domain = libvirt_domain.patient.name }`)
	l.try("apply", "-auto-approve").exits(1).says("missing.img", `"silent" has run for 1s, and it has no address`, `Warning: Domain "patient" has no address yet`)
	// A plain refresh does not wait, or this would take an hour.
	l.env = append(l.env, "GUESTFORM_ADDRESS_WAIT=1h")
	l.run("plan").says("libvirt_domain.broken is tainted", "libvirt_domain.silent is tainted", "2 to add, 0 to change, 2 to destroy")
	l.destroy()
	equal(t, "domains", l.virsh("list", "--all", "--name"), "")
}

func TestLibvirt09HeedsItsOptionsForStartsAndStops(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	l := libvirtProject(t, "terraform")
	l.daemon.AddDefaultNetwork(t)
	l.writeFor("0.9.7", domain09("held", "running = true\ncreate = { paused = true }")+domain09("vm", `running = true
title = "first"
destroy = { shutdown = { timeout = 1 } }
os = { type = "hvm", boot_devices = [{ dev = "network" }] }
devices = { interfaces = [{ model = { type = "virtio" }, source = { network = { network = "default" } }, wait_for_ip = { source = "lease" } }] }`))
	l.apply()
	equal(t, "held", l.virsh("domstate", "held"), "paused")
	equal(t, "leases", strings.Count(l.virsh("domifaddr", "vm"), "ipv4"), 1)

	boot := l.boot()
	l.edit("main.tf", `"first"`, `"second"`)
	l.converge()
	equal(t, "boot and title", l.boot()+l.domain("vm").Title, boot+"second")

	l.try("destroy", "-auto-approve").exits(1).says("did not shut down within 1s, and was left running")
	equal(t, "boot", l.boot(), boot)
	l.edit("main.tf", "{ shutdown = { timeout = 1 } }", "{ graceful = true }")
	l.apply()
	equal(t, "boot", l.boot(), boot)
	l.destroy()
	equal(t, "domains", l.virsh("list", "--all", "--name"), "")
}
