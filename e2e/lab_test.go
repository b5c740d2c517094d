//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/testbed"
)

const gib = 1 << 30

// lab is a project with a libvirt daemon of its own, which it inspects with
// virsh and QEMU's tools and never through guestform's driver.
type lab struct {
	*project
	daemon *testbed.Daemon
	// image is a blank 1 GiB disk.
	image string
}

func newLab(t *testing.T, engine string, opts ...testbed.Option) *lab {
	t.Helper()
	daemon := testbed.Start(t, opts...)
	return &lab{project: newProject(t, engine, daemon.URI), daemon: daemon, image: testbed.BlankImage(t, gib)}
}

// blank returns a machine resource, named as its label, that runs no system.
func (l *lab) blank(name, body string) string {
	return "resource \"guestform_machine\" \"" + name + "\" {\n  name = \"" + name + "\"\n  image = \"" + l.image + "\"\n  wait_for = \"none\"\n" + body + "\n}\n"
}

// set makes the configuration one blank machine named vm, and then more.
func (l *lab) set(body string, more ...string) {
	l.t.Helper()
	l.write("%s", l.blank("vm", body)+strings.Join(more, "\n"))
}

// bootSector makes the image a raw disk that boots into this machine code.
func (l *lab) bootSector(code string) {
	l.t.Helper()
	disk := make([]byte, 1<<20)
	copy(disk, code)
	copy(disk[510:], "\x55\xaa")
	if err := os.WriteFile(l.image, disk, 0o644); err != nil {
		l.t.Fatal(err)
	}
}

func (l *lab) virsh(args ...string) string { l.t.Helper(); return l.daemon.Virsh(l.t, args...) }

func (l *lab) define(xml string) {
	l.t.Helper()
	path := filepath.Join(l.t.TempDir(), "definition.xml")
	if err := os.WriteFile(path, []byte(xml), 0o644); err != nil {
		l.t.Fatal(err)
	}
	l.virsh("define", path)
}

// domain returns what is in force: the live definition of a machine that runs.
func (l *lab) domain(name string) libvirtxml.Domain {
	l.t.Helper()
	var dom libvirtxml.Domain
	if err := dom.Unmarshal(l.virsh("dumpxml", name)); err != nil {
		l.t.Fatal(err)
	}
	return dom
}

// boot is a number that changes whenever the machine vm is powered on.
func (l *lab) boot() string { l.t.Helper(); return l.virsh("domid", "vm") }

func (l *lab) macs(name string) string {
	l.t.Helper()
	var macs []string
	for _, iface := range l.domain(name).Devices.Interfaces {
		macs = append(macs, iface.MAC.Address)
	}
	return strings.Join(macs, " ")
}

// disk returns the drive with this serial number, or the seed's for "".
func (l *lab) disk(name, serial string) libvirtxml.DomainDisk {
	l.t.Helper()
	for _, disk := range l.domain(name).Devices.Disks {
		if disk.Serial == serial {
			return disk
		}
	}
	l.t.Fatalf("machine %s has no disk %q", name, serial)
	return libvirtxml.DomainDisk{}
}

// capacity returns the size of a disk of the machine vm.
func (l *lab) capacity(serial string) int64 {
	l.t.Helper()
	fields := strings.Fields(l.virsh("domblkinfo", "vm", l.disk("vm", serial).Target.Dev))
	capacity, err := strconv.ParseInt(fields[1], 10, 64)
	if err != nil {
		l.t.Fatal(err)
	}
	return capacity
}

// chain counts the files that make up a disk.
func (l *lab) chain(disk libvirtxml.DomainDisk) int {
	l.t.Helper()
	out, err := l.daemon.Command("qemu-img", "info", "-U", "--backing-chain", disk.Source.File.File).Output()
	if err != nil {
		l.t.Fatal(err)
	}
	return strings.Count(string(out), "\nvirtual size:")
}

// stamp writes a pattern to a disk of a running machine, as its guest would.
func (l *lab) stamp(name, serial string) {
	l.t.Helper()
	l.virsh("qemu-monitor-command", "--hmp", name, `qemu-io -d /machine/peripheral/`+l.disk(name, serial).Alias.Name+`/virtio-backend "write -f -P 0x5a 1M 64k"`)
	l.virsh("qemu-monitor-command", "--hmp", name, `qemu-io -d /machine/peripheral/`+l.disk(name, serial).Alias.Name+`/virtio-backend "flush"`)
	l.hasStamp(l.disk(name, serial).Source.File.File)
}

// hasStamp checks that the disk in a file of the daemon's still has that pattern.
func (l *lab) hasStamp(path string) {
	l.t.Helper()
	out, err := l.daemon.Command("qemu-io", "-U", "-r", "-c", "read -P 0x5a 1M 64k", path).CombinedOutput()
	if err != nil || strings.Contains(string(out), "failed") {
		l.t.Fatalf("the data in %s is gone: %v\n%s", path, err, out)
	}
}

// seed returns a file of the machine's cloud-init seed.
func (l *lab) seed(name, file string) string {
	l.t.Helper()
	iso := l.daemon.HostPath(l.disk(name, "").Source.File.File)
	out, err := exec.Command(testbed.Need(l.t, "isoinfo"), "-J", "-i", iso, "-x", "/"+file).Output()
	if err != nil || len(out) == 0 && file != cloudinit.VendorDataFile {
		l.t.Fatalf("cannot read %s from %s: %v", file, iso, err)
	}
	return string(out)
}

// files lists the default pool's directory.
func (l *lab) files() []string {
	entries, _ := os.ReadDir(l.daemon.HostPath("/var/lib/libvirt/images"))
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// everything describes the host, so that two moments can be compared.
func (l *lab) everything() string {
	l.t.Helper()
	text := l.virsh("list", "--all") + l.virsh("net-list", "--all") + l.virsh("pool-list", "--all") + strings.Join(l.files(), "\n")
	for _, name := range strings.Fields(l.virsh("list", "--all", "--name")) {
		text += l.virsh("dumpxml", "--inactive", name)
	}
	return text
}

// destroyLeavesOnlyBases destroys the project, and checks that nothing else is left.
func (l *lab) destroyLeavesOnlyBases(bases int) {
	l.t.Helper()
	l.destroy()
	equal(l.t, "machines", l.virsh("list", "--all", "--name"), "")
	files := l.files()
	if len(files) != bases || slices.ContainsFunc(files, func(name string) bool { return !strings.HasPrefix(name, "guestform-base-") }) {
		l.t.Fatalf("want %d base images and nothing else, got %q", bases, files)
	}
	for _, dir := range []string{filepath.Join(l.dir, ".guestform", "journal"), l.daemon.HostPath("/var/lib/libvirt/qemu/nvram")} {
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			l.t.Fatalf("%s still has %s", dir, left[0].Name())
		}
	}
}
