package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/project"
)

// checkPoolAt checks a pool of a local daemon whose computer has the files in root.
func checkPoolAt(t *testing.T, root, dir, config string, labels map[string]string) Report {
	t.Helper()
	c, err := project.Evaluate(tree{"main.tf": config}.write(t))
	if err != nil {
		t.Fatal(err)
	}
	e := newExam(c)
	e.root = root
	d := daemon{host: &host{exam: e, users: c.Resources}, Checkup: libvirt.Checkup{Local: true, Labels: labels}}
	d.checkDirectory(libvirt.PoolState{Name: "fast", Dir: dir, Active: true, HoldsFiles: true}, project.Position{})
	return e.report
}

func TestAppArmorRule(t *testing.T) {
	const local, shipped = "etc/apparmor.d/local/abstractions/libvirt-qemu", "etc/apparmor.d/abstractions/libvirt-qemu"
	byVolume := usesLibvirt09 + `resource "libvirt_domain" "a" { devices = { disks = [{ source = { volume = {} } }] } }`
	check := func(root tree, dir, config string) Report {
		return checkPoolAt(t, root.write(t), dir, config, map[string]string{"apparmor": ""})
	}
	report := check(tree{local: "# /data/vms/** rwk,\n/data/vms/** r,\n/data/vm/** rwk,\n/data/* rwk,\n"}, "/data/vms/", byVolume)
	expect(t, "no rule", report, ":0 warning apparmor")
	says(t, report, "`\"/data/vms/**\" rwk,` to /"+local)
	expect(t, "the rule", check(tree{local: `"/data/vms/**" rwk,`}, "/data/vms", byVolume))
	expect(t, "a wider rule", check(tree{shipped + ".d/x": "  /data/** rwk,\n"}, "/data/vms", byVolume))
	says(t, check(tree{shipped: "include if exists <abstractions/libvirt-qemu.d>"}, "/data/vms", byVolume), "libvirt-qemu.d/pools")
	expect(t, "disks by path", check(nil, "/data/vms", ""), ":0 info apparmor")
	expect(t, "a hidden folder", check(nil, "/home/me/.vms", ""), ":0 warning apparmor")
	expect(t, "the usual folder", check(nil, imagesDir, ""))
	expect(t, "not confined", checkPoolAt(t, t.TempDir(), "/data/vms", byVolume, nil))
}

func TestSELinuxRule(t *testing.T) {
	check := func(enforce, contexts, dir string) Report {
		root := tree{"sys/fs/selinux/enforce": enforce, "etc/selinux/targeted/contexts/files/file_contexts.local": contexts}.write(t)
		return checkPoolAt(t, root, dir, "", map[string]string{"selinux": ""})
	}
	report := check("1", "/other(/.*)? system_u:object_r:virt_image_t:s0\n", "/data/vms.d")
	expect(t, "no rule", report, ":0 warning selinux")
	says(t, report, `sudo semanage fcontext -a -t virt_image_t '/data/vms\.d(/.*)?' && sudo restorecon -R /data/vms.d`)
	expect(t, "the rule", check("1", `/data/vms\.d(/.*)?    system_u:object_r:virt_image_t:s0`, "/data/vms.d"))
	expect(t, "the usual folder", check("1", "", imagesDir+"/more"))
	expect(t, "permissive", check("0", "", "/data/vms"))
}

func TestAccessControlListOpensTheWay(t *testing.T) {
	root := tree{"home/me/vms/disk": ""}.write(t)
	home, qemu := filepath.Join(root, "home/me"), map[string]string{"dac": "+64999:+64999"}
	for dir, mode := range map[string]os.FileMode{filepath.Dir(home): 0o755, home: 0o750, home + "/vms": 0o711} {
		if err := os.Chmod(dir, mode); err != nil {
			t.Fatal(err)
		}
	}
	report := checkPoolAt(t, root, "/home/me/vms", "", qemu)
	expect(t, "closed", report, ":0 error pool-permissions")
	says(t, report, "sudo setfacl -m u:64999:x /home/me`")

	// This is what that command stores.
	entry := func(tag, rights byte, id string) string { return fmt.Sprintf("%c\x00%c\x00%s", tag, rights, id) }
	const none = "\xff\xff\xff\xff"
	acl := "\x02\x00\x00\x00" + entry(1, 7, none) + entry(2, 1, "\xe7\xfd\x00\x00") + entry(4, 5, none) + entry(0x10, 5, none) + entry(0x20, 0, none)
	if err := unix.Setxattr(home, "system.posix_acl_access", []byte(acl), 0); err != nil {
		t.Skipf("this file system has no access control lists: %v", err)
	}
	expect(t, "opened", checkPoolAt(t, root, "/home/me/vms", "", qemu))
}

func TestKVMAndFirmware(t *testing.T) {
	const efi = `resource "libvirt_domain" "a" { os = { firmware = "efi" } }`
	for name, c := range map[string]struct {
		config      string
		facts       libvirt.Checkup
		accelerator libvirt.Accelerator
		want        []string
	}{
		"usable":          {facts: libvirt.Checkup{OffersKVM: true, HardwareKVM: true}},
		"offered, slow":   {facts: libvirt.Checkup{OffersKVM: true}, want: []string{":0 warning kvm"}},
		"absent":          {want: []string{":0 warning kvm"}},
		"absent, asked":   {accelerator: libvirt.KVM, want: []string{":0 error kvm"}},
		"absent, allowed": {accelerator: libvirt.Emulation},
		"EFI on 9.0":      {config: efi, facts: libvirt.Checkup{HardwareKVM: true, Version: 9_000_000}, want: []string{"main.tf:1 info efi-read-back"}},
		"EFI on 10":       {config: efi, facts: libvirt.Checkup{HardwareKVM: true, Version: 10_000_000}},
	} {
		config, err := project.Evaluate(tree{"main.tf": c.config}.write(t))
		if err != nil {
			t.Fatal(err)
		}
		d := daemon{host: &host{exam: newExam(config), provider: &project.Provider{Dialect: project.Native}, users: config.Resources}, Checkup: c.facts}
		d.checkKVM(c.accelerator)
		d.checkEFI()
		expect(t, name, d.report, c.want...)
	}
}

func TestFiltersThatTheKernelIgnores(t *testing.T) {
	const dir = "proc/sys/net/bridge/bridge-nf-call-"
	const isolated, walled = `resource "guestform_network" "a" { isolate = true }`, `resource "guestform_machine" "a" { firewall = [] }`
	off, found := tree{dir + "iptables": "1\n", dir + "ip6tables": "0\n"}, []string{"main.tf:1 error network"}
	for name, c := range map[string]struct {
		config string
		host   tree
		want   []string
	}{
		"isolate":        {isolated, off, found},
		"firewall":       {walled, off, found},
		"no filters":     {`resource "guestform_network" "a" { isolate = false }`, off, nil},
		"on":             {walled, tree{dir + "iptables": "1\n", dir + "ip6tables": "1\n"}, nil},
		"not loaded yet": {walled, tree{}, nil},
	} {
		config, err := project.Evaluate(tree{"main.tf": c.config}.write(t))
		if err != nil {
			t.Fatal(err)
		}
		d := daemon{host: &host{exam: newExam(config), provider: &project.Provider{Dialect: project.Native}, users: config.Resources}, Checkup: libvirt.Checkup{Local: true}}
		d.root = c.host.write(t)
		d.checkFilters()
		expect(t, name, d.report, c.want...)
	}
}

func FuzzHostFiles(f *testing.F) {
	f.Add("\"/data/**\" rwk,\n/data(/.*)? system_u:object_r:virt_image_t:s0\n")
	f.Add("\x02\x00\x00\x00\x02\x00\x01\x00\x01\x00\x00\x00\x04")
	f.Fuzz(func(t *testing.T, text string) {
		grants(text, "/data")
		labelsAsImages(text, "/data")
		qemuAccount(text)
		if (fileRights{mode: 0o700, acl: []byte(text)}).letsSearch(account{uid: 1, groups: []uint32{0}}) {
			t.Error("a list gave more than its mask")
		}
	})
}
