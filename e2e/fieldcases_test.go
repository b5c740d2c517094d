//go:build linux

package e2e

// These are scenarios that break other libvirt providers. More of them are in
// the other files: growing and shrinking disks and volumes, imports, changed
// cloud-init data, and waits with and without a guest agent.

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/testbed"
)

func TestWhatLibvirtFillsInIsNoDrift(t *testing.T) {
	onEitherEngine(t, func(t *testing.T, engine string) {
		l := newLab(t, engine)
		l.set(`memory = "256MiB"` + "\n" + `firmware = "efi"` + "\n" + `libvirt = "<cpu mode='host-model'/><devices><watchdog model='i6300esb' action='poweroff'/></devices>"`)
		l.converge()
		stored := func() string { return l.virsh("dumpxml", "--inactive", "vm") }
		equal(t, "CPU mode", strings.Contains(stored(), "<cpu mode='host-model'"), true)
		equal(t, "loader", l.domain("vm").OS.Loader.Type, "pflash")
		equal(t, "Secure Boot under efi", l.domain("vm").OS.Loader.Secure == "yes", false)

		l.set(`memory = "256MiB"` + "\n" + `firmware = "efi-secure"`)
		l.converge().says("will restart", "firmware and libvirt", "0 destroyed")
		equal(t, "Secure Boot", l.domain("vm").OS.Loader.Secure, "yes")
		equal(t, "the fragment's CPU mode", strings.Contains(stored(), "<cpu mode='host-model'"), false)
		equal(t, "the fragment's device", strings.Contains(stored(), "i6300esb"), false)

		l.set(`memory = "256MiB"` + "\n" + `firmware = "bios"`)
		l.converge()
		equal(t, "loader", l.domain("vm").OS.Loader == nil, true)
		l.destroyLeavesOnlyBases(1)
	})
}

func TestDevicesAddedByHandAreLeftAlone(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.daemon.AddDefaultNetwork(t)
	l.set(small + `disks = { data = { size = "1GiB" } }`)
	l.apply()
	l.virsh("vol-create-as", "default", "tools.iso", "1M")
	l.virsh("vol-create-as", "default", "extra.img", "1M")
	l.virsh("attach-disk", "vm", "/var/lib/libvirt/images/tools.iso", "sdc", "--type", "cdrom", "--targetbus", "scsi", "--persistent")
	l.virsh("attach-disk", "vm", "/var/lib/libvirt/images/extra.img", "vdc", "--persistent")
	l.virsh("attach-interface", "vm", "network", "default", "--model", "virtio", "--persistent")
	l.virsh("desc", "vm", "--config", "written by hand")
	l.planIsEmpty()

	l.set(`memory = "96MiB"` + "\n" + `disks = { data = { size = "2GiB" }, more = { size = "1GiB" } }`)
	l.converge()
	dom := l.domain("vm")
	equal(t, "drives", len(dom.Devices.Disks), 6)
	equal(t, "the new disk's slot", l.disk("vm", "more").Target.Dev, "vdd")
	equal(t, "NICs", len(dom.Devices.Interfaces), 2)
	equal(t, "description", dom.Description, "written by hand")
	l.destroy()
	equal(t, "what is left, but for the base", strings.Join([]string{l.files()[0], l.files()[2]}, " "), "extra.img tools.iso")
}

func TestAppArmorsProfileCoversEveryDisk(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.set("running = false\ndisks = { keep = { volume = guestform_volume.keep.id } }", "resource \"guestform_volume\" \"keep\" {\n name = \"keep\"\n size = \"1G\"\n}")
	l.apply()
	// This is the program that writes a guest's profile on a host with AppArmor.
	helper := l.daemon.Command(testbed.Need(t, "/usr/lib/libvirt/virt-aa-helper"), "--create", "--dryrun", "--uuid", "libvirt-"+l.domain("vm").UUID)
	helper.Stdin = strings.NewReader(l.virsh("dumpxml", "vm"))
	profile, err := helper.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, profile)
	}
	root := l.disk("vm", "root")
	for _, rule := range []string{
		root.Source.File.File + `" rwk`, root.BackingStore.Source.File.File + `" rk`,
		l.disk("vm", "keep").Source.File.File + `" rwk`, l.disk("vm", "").Source.File.File + `" rk`,
	} {
		if !bytes.Contains(profile, []byte(rule)) {
			t.Errorf("the profile lacks %s:\n%s", rule, profile)
		}
	}
	equal(t, "a label that turns confinement off", strings.Contains(l.virsh("dumpxml", "vm"), "seclabel"), false)
}

func TestARefreshDoesNotWaitForAnAbsentAgent(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.daemon.AddDefaultNetwork(t)
	l.set(small)
	l.apply()
	log := filepath.Join(l.dir, "calls.log")
	admin := func(args ...string) {
		t.Helper()
		if out, err := l.daemon.Command("virt-admin", args...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	admin("daemon-log-filters", "1:libvirt.domain")
	admin("daemon-log-outputs", "1:file:"+log)
	l.planIsEmpty()
	calls := l.exec("grep", "virDomainInterfaceAddresses", log).exits(0).stdout
	equal(t, "questions to the lease table", strings.Count(calls, "source=0"), 1)
	equal(t, "questions to the agent", strings.Count(calls, "source=1"), 0)
}

func TestRemoteHosts(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu", testbed.WithTLS())
	l.set(small + `disks = { data = { size = "1GiB" } }`)
	local := l.env
	use := func(url string, sshd *testbed.SSHD) {
		l.env = append(local[:len(local):len(local)], "GUESTFORM_URL="+url)
		if sshd != nil {
			l.env = append(l.env, "PATH="+filepath.Dir(sshd.Client)+":"+os.Getenv("PATH"))
		}
	}
	appendTo := func(path, text string) {
		old, err := os.ReadFile(path)
		if err == nil {
			err = os.WriteFile(path, append(old, text...), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}

	t.Log("by an alias of the user's, through a jump host, to an sshd that forbids forwarding")
	jump, host := testbed.StartSSHD(t, l.daemon), testbed.StartSSHD(t, l.daemon, "DisableForwarding yes")
	appendTo(host.ClientConfig, fmt.Sprintf("\nHost lab\n HostName 127.0.0.1\n Port %d\n User %s\n ProxyJump %s@127.0.0.1:%d\nHost *\n IdentityFile %s\n",
		host.Port, host.User.Name, jump.User.Name, jump.Port, jump.KeyFile))
	appendTo(host.KnownHosts, l.exec("cat", jump.KnownHosts).stdout)
	use("qemu+ssh://lab/system", host)
	l.converge()
	id := l.domain("vm").UUID

	t.Log("an unknown host key is shown, with the way to trust it")
	if err := os.Truncate(jump.KnownHosts, 0); err != nil {
		t.Fatal(err)
	}
	use(jump.URI, nil)
	l.refuses("SHA256:", "ssh ")

	t.Log("the same machine over TLS")
	use(l.daemon.TLSURI, nil)
	l.converge().says("0 added, 0 changed, 0 destroyed")
	equal(t, "id", l.state("vm").Attributes.ID, id)
	l.run("logs", "vm")
	l.destroyLeavesOnlyBases(1)
}

func TestAnImageIsDownloadedOnceAndVerified(t *testing.T) {
	t.Parallel()
	l := newLab(t, "terraform")
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	if _, err := zip.Write([]byte(l.exec("cat", l.image).stdout)); err != nil || zip.Close() != nil {
		t.Fatal(err)
	}
	var downloads atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		downloads.Add(1)
		http.ServeContent(w, r, "", time.Unix(1e9, 0), bytes.NewReader(packed.Bytes()))
	}))
	defer server.Close()
	l.env = append(l.env, "GUESTFORM_OFFLINE=")
	config := func(sum [32]byte) {
		l.write(`resource "guestform_image" "base" {
  source   = "%s/disk.img.gz"
  checksum = "sha256:%x"
}
resource "guestform_machine" "vm" {
  count   = 3
  name    = "vm-${count.index}"
  image   = guestform_image.base.id
  running = false
}`, server.URL, sum)
	}
	config(sha256.Sum256(nil))
	l.refuses("checksum")
	equal(t, "files", len(l.files()), 0)

	downloads.Store(0)
	config(sha256.Sum256(packed.Bytes()))
	l.converge()
	equal(t, "downloads", downloads.Load(), 1)
	equal(t, "format, from the bytes", l.disk("vm-0", "root").BackingStore.Format.Type, "qcow2")
	l.destroyLeavesOnlyBases(0)
}

func TestEveryExampleIsValid(t *testing.T) {
	onEitherEngine(t, func(t *testing.T, engine string) {
		files, _ := filepath.Glob("../examples/*/main.tf")
		if len(files) == 0 {
			t.Fatal("there are no examples")
		}
		for _, file := range files {
			p := newProject(t, engine, "")
			testbed.CopyExample(t, filepath.Base(filepath.Dir(file)), p.dir)
			p.run("validate").says("valid")
			p.run("fmt", "-check", "-recursive")
		}
	})
}
