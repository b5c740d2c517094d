package testbed

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestMain(m *testing.M) { Main(m) }

func TestSandboxHasNoRouteOutAndNoHostLibvirt(t *testing.T) {
	needSandbox(t)
	if routes := run(t, exec.Command("ip", "route", "show", "default")); routes != "" {
		t.Errorf("the sandbox has a default route: %s", routes)
	}
	for _, dir := range libvirtDirs() {
		if entries, _ := os.ReadDir(dir); len(entries) > 0 {
			t.Errorf("%s shows %v", dir, entries)
		}
	}
}

func TestDaemonsShareNothing(t *testing.T) {
	t.Parallel()
	a, b := Start(t), Start(t)
	if subnet := a.AddDefaultNetwork(t); subnet.Overlaps(b.AddDefaultNetwork(t)) {
		t.Errorf("both daemons have %s", subnet)
	}

	a.Virsh(t, "pool-create-as", "default", "dir", "--target", "/var/lib/libvirt/images")
	a.Virsh(t, "vol-create-as", "default", "disk", "1M")
	if pools := b.Virsh(t, "pool-list", "--all"); pools != "" {
		t.Errorf("the other daemon has pools: %s", pools)
	}
	path := a.Virsh(t, "vol-path", "disk", "--pool", "default")
	if _, err := os.Stat(a.HostPath(path)); err != nil {
		t.Error(err)
	}
	for _, elsewhere := range []string{path, b.HostPath(path)} {
		if _, err := os.Stat(elsewhere); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("stat %s = %v, want no such file", elsewhere, err)
		}
	}
}

func TestStopEndsGuestsAndNetworks(t *testing.T) {
	t.Parallel()
	d := Start(t)
	d.AddDefaultNetwork(t)
	d.Virsh(t, "create", d.slot.write(t, "guest.xml", `<domain type="qemu">
		<name>short-lived</name><memory unit="MiB">32</memory><os><type>hvm</type></os>
		<devices><interface type="network"><source network="default"/></interface></devices>
	</domain>`, 0o644), "--paused")
	bridge := strings.Fields(d.Virsh(t, "net-info", "default"))
	if !processExists(t, "guest=short-lived") {
		t.Fatal("the guest's QEMU is not running")
	}

	d.Stop()
	if processExists(t, "guest=short-lived") {
		t.Error("QEMU outlived its daemon")
	}
	if _, err := net.InterfaceByName(bridge[len(bridge)-1]); err == nil {
		t.Error("the bridge outlived its daemon")
	}
}

func processExists(t *testing.T, argument string) bool {
	paths, err := filepath.Glob("/proc/[0-9]*/cmdline")
	must(t, err)
	for _, path := range paths {
		if cmdline, _ := os.ReadFile(path); strings.Contains(string(cmdline), argument) {
			return true
		}
	}
	return false
}

func TestVirshReachesTheDaemonByEveryURI(t *testing.T) {
	t.Parallel()
	d := Start(t, WithTLS(), WithTCP())
	d.Virsh(t, "pool-define-as", "marker", "dir", "--target", "/var/lib/libvirt/images")
	for _, uri := range []string{d.TLSURI, d.TCPURI, StartSSHD(t, d).URI} {
		if pools := run(t, exec.Command(d.virsh, "-q", "-c", uri, "pool-list", "--all", "--name")); pools != "marker" {
			t.Errorf("%s lists pools %q, want marker", uri, pools)
		}
	}
}

func TestSessionUserHasOnlyItsOwnDaemon(t *testing.T) {
	t.Parallel()
	u := Session(t)
	if uri := run(t, u.Command(Need(t, "virsh"), "uri")); uri != "qemu:///session" {
		t.Errorf("virsh chose %s", uri)
	}
	if _, err := output(u.Command(Need(t, "virsh"), "-c", Start(t).URI, "uri")); err == nil || !strings.Contains(err.Error(), "Permission denied") {
		t.Errorf("connecting to a system daemon: %v, want permission denied", err)
	}
}

func TestBlankImageHasTheVirtualSize(t *testing.T) {
	info := run(t, exec.Command(Need(t, "qemu-img"), "info", BlankImage(t, 3<<30)))
	if !strings.Contains(info, "file format: qcow2") || !strings.Contains(info, "(3221225472 bytes)") {
		t.Errorf("qemu-img info:\n%s", info)
	}
}
