//go:build linux

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/testbed"
)

func TestBadInputGivesOneErrorAndChangesNothing(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.handMade()
	const good = "running = false\ndisk = \"4GiB\"\n"
	l.set(good)
	l.apply()
	before, state := l.everything(), l.stateText()

	l.exec("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "secret").exits(0)
	private := l.exec("cat", "secret").stdout
	truncated := filepath.Join(l.dir, "truncated.qcow2")
	l.exec("sh", "-c", `qemu-img create -q -f qcow2 "$0" 1G && qemu-io -c 'write 0 4M' "$0" && truncate -s 2M "$0"`, truncated).exits(0)
	other := func(name, image, body string) string {
		return fmt.Sprintf("resource \"guestform_machine\" \"other\" {\n name = %q\n image = %q\n%s\n}", name, image, body)
	}
	for _, c := range []struct {
		name, vm, more string
		want           []string
	}{
		{"unitless memory", good + "memory = 2048", "", []string{"has no unit", `"2048MiB"`}},
		{"unitless disk", "disk = 20", "", []string{"has no unit", `"20GiB"`}},
		{"memory in the wrong unit", good + `memory = "2048K"`, "", []string{"check the unit"}},
		{"smaller disk", `disk = "3GiB"`, "", []string{"would destroy data", `"4GiB" or more`}},
		{"disk smaller than the image", good, other("other", l.image, `disk = "512MiB"`), []string{"the image needs 1GiB", `"1GiB" or more`}},
		{"unknown image", good, other("other", "debain:13", ""), []string{"debain:13", "debian:13"}},
		{"missing file", good, other("other", "./nothing.qcow2", ""), []string{"nothing.qcow2"}},
		{"truncated image", good, other("other", truncated, ""), []string{"truncated.qcow2"}},
		{"download while offline", good, other("other", "debian:13", ""), []string{"GUESTFORM_OFFLINE"}},
		{"unknown network", good + `networks = [{ name = "lan" }]`, "", []string{`no network "lan" (it has: default)`, "guestform_network"}},
		{"unknown bridge", good + `networks = [{ bridge = "br-none" }]`, "", []string{`no bridge "br-none"`}},
		{"address without a prefix", good + `networks = [{ address = "10.0.0.5" }]`, "", []string{`"10.0.0.5/24"`}},
		{"a misspelt firewall rule", good + `firewall = [{ port = 22, source = ["10.0.0.0/8"] }]`, "", []string{`main.tf:10: a firewall rule of guestform_machine.vm has "source"`}},
		{"unknown pool", good, other("other", l.image, `storage = "fast"`), []string{`no storage pool "fast" (it has: default)`}},
		{"unknown volume", good + `disks = { a = { volume = "default/none" } }`, "", []string{"no volume default/none"}},
		{"a stranger's name", good, other("legacy", l.image, ""), []string{`"legacy" already exists`, "Choose another name"}},
		{"a name twice", good, other("vm", l.image, ""), []string{`both named "vm"`}},
		{"a new name twice", good, other("twin", l.image, "count = 2"), []string{`both named "twin"`, "count.index"}},
		{"a stranger's volume", good, "resource \"guestform_volume\" \"v\" {\n name = \"photos.qcow2\"\n size = \"1G\"\n}", []string{"already exists", "default/photos.qcow2"}},
		{"a stranger's network", good, "resource \"guestform_network\" \"n\" {\n name = \"default\"\n}", []string{"already exists"}},
		{"broken YAML", good + "user_data = <<-E\n  #cloud-config\n  packages:\n    - git\n  runcmd: [a\n  E", "", []string{"Line 4 of user_data"}},
		{"a private key", good + "ssh_keys = [<<E\n" + private + "E\n]", "", []string{"private key", ".pub"}},
		{"broken XML", good + `libvirt = "<devices>\n<sound></devices>"`, "", []string{"not XML", "line 2"}},
		{"a container with no LXC driver", good, other("other", l.image, `kind = "container"`), []string{"libvirt-daemon-driver-lxc"}},
		{"unreachable daemon", good, "provider \"guestform\" {\n url = \"qemu+unix:///system?socket=" + l.dir + "/none\"\n}", []string{"Cannot reach the hypervisor", l.dir + "/none"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := *l.project
			p.t = t
			p.write("%s", l.blank("vm", c.vm)+c.more)
			r := p.refuses(c.want...).omits(strings.Split(private, "\n")[2])
			if testing.Verbose() {
				t.Log(r.all[strings.Index(r.all, "Error:"):])
			}
			equal(t, "the host", l.everything(), before)
			equal(t, "the state", l.stateText(), state)
		})
	}
}

func TestAFailedCreateLeavesNothingAndAFailedStartStaysInState(t *testing.T) {
	t.Parallel()
	l := newLab(t, "terraform")
	l.set(`libvirt = "<devices><gadget/></devices>"`)
	l.refuses("does not accept the domain with this fragment")
	equal(t, "machines", l.virsh("list", "--all", "--name"), "")
	equal(t, "files", len(l.files()), 1)

	l.set(`libvirt = "<qemu:commandline><qemu:arg value='-no-such-option'/></qemu:commandline>"`)
	l.refuses("did not start", "no-such-option")
	equal(t, "status", l.state("vm").Status, "tainted")
	l.set(`memory = "64MiB"`)
	l.converge()
	l.destroyLeavesOnlyBases(1)
}

func TestAStuckBootNamesItsCauseAndStaysInState(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.write("resource \"guestform_machine\" \"vm\" {\n name = \"vm\"\n image = %q\n memory = \"64MiB\"\n timeouts = { create = \"2m\" }\n}", l.image)
	l.refuses("exists, but is not ready", "did not boot", "The console's last lines", "No bootable device")
	equal(t, "status", l.state("vm").Status, "tainted")
	l.run("logs", "vm").says("No bootable device")
	l.destroyLeavesOnlyBases(1)
}

func TestAWaitIsBoundedAndSaysWhatFor(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.daemon.AddDefaultNetwork(t)
	// This boot sector halts, so the machine stays silent and never asks for a lease.
	l.bootSector("\xfa\xf4")
	l.write("resource \"guestform_machine\" \"vm\" {\n name = \"vm\"\n image = %q\n memory = \"64MiB\"\n wait_for = \"address\"\n timeouts = { create = \"20s\" }\n}", l.image)
	l.refuses("Gave up waiting for an address after", "raise timeouts")
	equal(t, "the format of the base", l.disk("vm", "root").BackingStore.Format.Type, "raw")
	l.destroyLeavesOnlyBases(1)
}

func TestADaemonThatIsDownDeletesNothingFromTheState(t *testing.T) {
	t.Parallel()
	l := newLab(t, "terraform")
	l.set("running = false", l.blank("second", "running = false"))
	l.apply()
	state := l.stateText()
	l.daemon.Stop()
	l.refuses("Cannot reach the hypervisor")
	equal(t, "the state", l.stateText(), state)
}

func TestNamesThatLookLikeOtherThingsStayText(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.write("resource \"guestform_machine\" \"vm\" {\n for_each = toset([\"no\", \"1e3\", \"007\"])\n name = each.key\n image = %q\n running = false\n}", l.image)
	l.converge()
	for _, name := range []string{"no", "1e3", "007"} {
		cmd := l.cmd("/usr/bin/python3", "-c", "import sys, yaml; print(repr(yaml.safe_load(sys.stdin)['local-hostname']))")
		cmd.Stdin = strings.NewReader(l.seed(name, "meta-data"))
		out, err := cmd.CombinedOutput()
		if err != nil {
			testbed.Need(t, "python3")
			t.Fatalf("%v: %s", err, out)
		}
		equal(t, "host name", strings.TrimSpace(string(out)), "'"+name+"'")
	}
}
