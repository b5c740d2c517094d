//go:build linux

package e2e

import (
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/testbed"
)

// inside runs a command in a guest, through `guestform ssh`.
func (p *project) inside(name, command string) string {
	p.t.Helper()
	return strings.TrimSpace(p.run("ssh", name, "--", command).stdout)
}

func (p *project) rootGiB(name string) float64 {
	p.t.Helper()
	bytes, err := strconv.ParseFloat(strings.TrimSpace(p.inside(name, "df -B1 --output=size / | tail -n 1")), 64)
	if err != nil {
		p.t.Fatal(err)
	}
	return bytes / gib
}

// This is the one VM that boots without LONG=1. Containers cover what is not a VM's own.
func TestBootARealGuest(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	subnet := l.daemon.AddDefaultNetwork(t)
	l.exec("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "deploy").exits(0)
	userData := func(word string) {
		l.file("user-data.yaml", strings.ReplaceAll("\ufeff\n#cloud-config\nusers:\n  - name: extra\nbootcmd:\n  - touch /run/own-bootcmd\nruncmd:\n  - echo "+word+" >> /var/tmp/ran\n", "\n", "\r\n"))
	}
	config := func(body string) {
		l.write(`resource "guestform_machine" "vm" {
  name      = "web-1"
  image     = %q
  user      = "ops"
  ssh_keys  = ["   ${file("deploy.pub")}"]
  user_data = file("user-data.yaml")
%s
}
resource "guestform_network" "back" {
  name = "back"
  mode = "isolated"
  cidr = "10.74.0.0/24"
}
output "address" { value = guestform_machine.vm.address }
`, testbed.BootableImage(t), body)
	}
	userData("first")
	config(`disk = "4GiB"`)
	l.apply().says("waiting for cloud-init").omits("could not be confirmed", "with warnings")
	before := l.state("vm").Attributes
	if address, err := netip.ParseAddr(l.run("output", "-raw", "address").stdout); err != nil || !subnet.Contains(address) {
		t.Fatalf("the first apply's address is %v (%v), want one in %s", address, err, subnet)
	}
	equal(t, "inside", l.inside("web-1", "hostname; whoami; sudo whoami; cat /var/tmp/ran; id -un extra; ls /run/own-bootcmd /run/cloud-init/result.json"),
		"web-1\nops\nroot\nfirst\nextra\n/run/cloud-init/result.json\n/run/own-bootcmd")
	equal(t, "host key, by ssh_command", strings.TrimSpace(l.exec("sh", "-c", before.SSHCommand+` sudo cut -d'" "' -f1,2 /etc/ssh/ssh_host_ed25519_key.pub`).exits(0).stdout), before.HostKey)
	if got := l.rootGiB("web-1"); got < 3.5 || got > 4 {
		t.Fatalf("the root file system has %.1f GiB on a 4 GiB disk", got)
	}
	l.planIsEmpty()
	l.run("logs", "web-1").says("Cloud-init v.").omits("guestform<")
	l.run("ls", "-json").says(`"state": "running"`, before.Address)
	l.try("ssh", "web-1", "--", "exit 7").exits(7)

	if !long() {
		l.run("stop", "web-1").omits("cut the power")
		l.destroyLeavesOnlyBases(1)
		return
	}

	t.Log("disks grow, come and go while it runs")
	bootID := l.inside("web-1", "cat /proc/sys/kernel/random/boot_id")
	config("disk = \"6GiB\"\ndisks = { data = { size = \"1GiB\" }, scratch = { size = \"1GiB\" } }")
	l.converge().omits("restart")
	equal(t, "sizes", l.inside("web-1", "sudo udevadm settle; until test -e /dev/disk/by-id/virtio-scratch; do sleep 1; done; sudo blockdev --getsize64 /dev/vda /dev/disk/by-id/virtio-data"), "6442450944\n1073741824")
	const disks = "disk = \"6GiB\"\ndisks = { data = { size = \"1GiB\" } }\n"
	config(disks)
	l.converge()
	equal(t, "boot", l.inside("web-1", "cat /proc/sys/kernel/random/boot_id"), bootID)
	// Linux names disks in the order that it finds them.
	equal(t, "disks", l.inside("web-1", "cat /sys/block/vd*/serial | sed s/root//"), "data")

	t.Log("a restart is graceful, and a new NIC is configured without running user-data again")
	l.inside("web-1", "echo unflushed > note")
	userData("second")
	const larger = disks + "memory = \"768MiB\"\nnetworks = [{}, { name = guestform_network.back.name, address = \"10.74.0.9/24\" }]\n"
	config(larger)
	l.converge().says("will restart", "will not run").omits("by force")
	equal(t, "inside", l.inside("web-1", "cat note /var/tmp/ran; ip -o address | grep -o 10.74.0.9/24"), "unflushed\nfirst\n10.74.0.9/24")
	if got := l.rootGiB("web-1"); got < 5.5 {
		t.Fatalf("the root file system has %.1f GiB on a 6 GiB disk", got)
	}

	t.Log("rerun runs it, with the same host key")
	config(larger + `on_cloud_init_change = "rerun"`)
	l.converge()
	equal(t, "inside", l.inside("web-1", "cat note /var/tmp/ran"), "unflushed\nfirst\nsecond")
	after := l.state("vm").Attributes
	equal(t, "identity", after.ID+after.HostKey+after.Address+after.Networks[0].MAC, before.ID+before.HostKey+before.Address+before.Networks[0].MAC)
	l.destroyLeavesOnlyBases(1)
}

// The example, unchanged, as a plain user who has no libvirt network and no key.
func TestBootTheExampleInASession(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	user := testbed.Session(t)
	p := newProject(t, "terraform", "")
	p.dir, p.command, p.binary = filepath.Join(user.Home, "project"), user.Command, user.Install(t, p.binary)
	p.env = append(append(p.env, user.Env...), "GUESTFORM_ENGINE="+user.Install(t, p.engine), "TF_VAR_image="+user.Install(t, testbed.BootableImage(t)))
	example, err := os.ReadFile("../examples/first-vm/main.tf")
	if err == nil {
		err = os.Mkdir(p.dir, 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
	p.file("main.tf", string(example))
	user.Own(t, p.dir)

	p.converge().says("user-mode networking", "qemu:///session").omits("could not be confirmed", "with warnings")
	equal(t, "inside", p.inside("first-vm", "hostname; whoami"), "first-vm\nguestform")
	p.exec("sh", "-c", p.run("output", "-raw", "ssh_command").stdout+" true").exits(0)

	t.Log("power by name")
	p.run("stop", "first-vm").omits("cut the power")
	p.run("ls", "-json").says(`"state": "stopped"`)
	p.try("ssh", "first-vm").exits(1).says("guestform start first-vm")
	p.run("start", "first-vm")
	equal(t, "inside", p.inside("first-vm", "hostname"), "first-vm")
	p.planIsEmpty()
	p.destroy()
}

func TestBootWithAFailingScriptOnARemoteHost(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	l := newLab(t, "terraform")
	l.daemon.AddDefaultNetwork(t)
	l.env = append(l.env, "GUESTFORM_URL="+testbed.StartSSHD(t, l.daemon).URI)
	l.write(`resource "guestform_machine" "vm" {
  name      = "broken"
  image     = %q
  firmware  = "efi"
  user_data = "#!/bin/sh\necho the database is missing\nexit 3\n"
}`, testbed.BootableImage(t))
	l.refuses("exists, but is not ready", "cloud-init failed", "scripts", "The console's last lines", "the database is missing")
	equal(t, "status", l.state("vm").Status, "tainted")
	// It can be looked into, through the host.
	equal(t, "inside", l.inside("broken", "hostname; ls -d /sys/firmware/efi"), "broken\n/sys/firmware/efi")
	l.run("ssh-config").says("ProxyCommand")
	l.destroyLeavesOnlyBases(1)
}

func TestBootThatNeverSeesItsSeed(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	l := newLab(t, "tofu")
	l.write("resource \"guestform_machine\" \"vm\" {\n name = \"deaf\"\n image = %q\n running = false\n}", testbed.BootableImage(t))
	l.apply()
	l.virsh("change-media", "deaf", "sda", "--eject", "--config")
	l.try("start", "deaf").exits(1).says("never read its cloud-init seed", "The console's last lines")
	l.destroyLeavesOnlyBases(1)
}
