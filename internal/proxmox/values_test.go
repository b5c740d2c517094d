package proxmox_test

import (
	"testing"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

func TestOnlyWindowsKeepsItsMachineVersion(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ system, have, asked, want string }{
		{"win11", "pc-q35-9.0+pve1", "q35,viommu=intel", "pc-q35-9.0+pve1,viommu=intel"}, {"w2k8", "pc-i440fx-8.1", "", "pc-i440fx-8.1"},
		{"win11", "pc-q35-9.0", "pc-q35-9.2", "pc-q35-9.2"}, {"win11", "pc-i440fx-9.0", "q35", "q35"}, {"l26", "pc-q35-9.0", "q35", "q35"},
	} {
		if got := proxmox.WithPin(api.Object{"ostype": c.system, "machine": c.have}, c.asked); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestSameValue(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		key, a, b string
		same      bool
	}{
		{"agent", "1", "enabled=true,type=virtio", true}, {"agent", "", "0", true}, {"agent", "", "1", false},
		{"net0", "virtio=BC:24:11:00:00:0A,firewall=0", "macaddr=bc:24:11:00:00:0a,model=virtio", true},
		{"net0", "virtio,bridge=on", "virtio,bridge=yes", false}, {"net0", "virtio,tag=7", "virtio", false},
		{"tags", "Web;lab", "lab,web,web", true}, {"nameserver", "1.1.1.1 9.9.9.9", "9.9.9.9 1.1.1.1", false},
		{"hotplug", "1", "usb,disk,network", true}, {"hotplug", "0", "", false}, {"memory", "current=512", "", true},
		{"cpu", "host,flags=+aes;-pcid", "flags=-pcid;+aes,cputype=host", true}, {"cpulimit", "1.50", "1.5", true},
		{"boot", "order=scsi0;net0", "order=net0;scsi0", false}, {"description", "a\n", "a", true}, {"name", "01", "1", false},
		{"sshkeys", "ssh-rsa%20A%2BB%0A", proxmox.EncodeSSHKeys("  ssh-rsa A+B"), true}, {"efidisk0", "efitype=2m", "", false},
		{"searchdomain", " ", "", true}, {"numa", "0", "", true}, {"ipconfig0", "ip=dhcp,ip6=auto", "ip6=auto,ip=dhcp", true},
	} {
		if got := proxmox.SameValue(machine.VM, c.key, c.a, c.b); got != c.same {
			t.Errorf("%s: %q and %q are the same: %t", c.key, c.a, c.b, got)
		}
	}
}

// Writing what was read, and reading that, changes nothing more.
func FuzzParseValue(f *testing.F) {
	f.Add("net0", "virtio=BC:24:11:00:00:0A,bridge=vmbr0")
	f.Add("scsi1", "volume=local:8,ssd=1")
	f.Add("startup", "3,up=10")
	f.Fuzz(func(t *testing.T, key, value string) {
		respell := func(value string) string {
			return proxmox.FormatValue(machine.VM, key, proxmox.ParseValue(machine.VM, key, value))
		}
		if once := respell(respell(value)); !proxmox.SameValue(machine.VM, key, once, respell(once)) {
			t.Errorf("%s: %q became %q", key, once, respell(once))
		}
	})
}
