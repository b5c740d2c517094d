//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/testbed"
)

const small = "memory = \"64MiB\"\n"

func TestLifecycle(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine string) {
		l := newLab(t, engine)
		l.daemon.AddDefaultNetwork(t)
		l.set(`memory = "128MiB"` + "\n" + `disk = "2GiB"`)
		l.converge().says("1 added")
		id, mac, first := l.state("vm").Attributes.ID, l.macs("vm"), l.boot()
		equal(t, "id", l.domain("vm").UUID, id)
		equal(t, "MAC in state", l.state("vm").Attributes.Networks[0].MAC, mac)
		equal(t, "memory", l.domain("vm").Memory.Value, 128<<10)
		equal(t, "disk", l.capacity("root"), 2*gib)
		if strings.Contains(l.stateText(), "PRIVATE KEY") || strings.Contains(l.virsh("dumpxml", "vm"), "PRIVATE KEY") {
			t.Fatal("a private key is in the state or the marker")
		}
		l.stamp("vm", "root")

		l.set(`memory = "0.125 gb"` + "\n" + `disk = "2048M"`)
		l.planIsEmpty()

		l.set(`memory = "128MiB"` + "\n" + `disk = "3GiB"`)
		l.converge().says("1 changed, 0 destroyed").omits("restart")
		equal(t, "disk", l.capacity("root"), 3*gib)
		equal(t, "boot after growing a disk", l.boot(), first)

		l.set(`memory = "256MiB"` + "\n" + `disk = "4GiB"` + "\ncpus = 2")
		l.converge().says(`Machine "vm" will restart`, "cpus and memory", "1 changed, 0 destroyed")
		dom := l.domain("vm")
		equal(t, "memory", dom.Memory.Value, 256<<10)
		equal(t, "cpus", dom.VCPU.Value, 2)
		equal(t, "disk", l.capacity("root"), 4*gib)
		equal(t, "id", dom.UUID, id)
		equal(t, "MAC", l.macs("vm"), mac)
		equal(t, "state", l.virsh("domstate", "vm"), "running")
		l.hasStamp(l.disk("vm", "root").Source.File.File)

		l.run("plan", "-destroy").says(`The data on disk "root" (4GiB) will be lost`)
		l.destroyLeavesOnlyBases(1)
	})
}

func TestAliasesEachGetTheirOwnGuests(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine string) {
		l, other := newLab(t, engine), testbed.Start(t)
		for run := range sized(3, 20) {
			machine := func(alias string) string {
				return fmt.Sprintf(`resource "guestform_machine" "%[1]s%[2]d" {
  provider = guestform.%[1]s
  name     = "%[1]s-%[2]d"
  image    = %[3]q
  running  = false
}
`, alias, run, l.image)
			}
			// Each run deletes the previous run's pair, so deletes are checked too.
			l.write("provider \"guestform\" {\n alias = \"a\"\n url = %q\n}\nprovider \"guestform\" {\n alias = \"b\"\n url = %q\n}\n%s%s",
				l.daemon.URI, other.URI, machine("a"), machine("b"))
			l.apply()
			equal(t, "guests of a", l.virsh("list", "--all", "--name"), fmt.Sprint("a-", run))
			equal(t, "guests of b", other.Virsh(t, "list", "--all", "--name"), fmt.Sprint("b-", run))
		}
	})
}

func TestShutdownIsForcedOnlyAfterItsTimeout(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	// Writes a sector through the BIOS, and halts.
	l.bootSector("\xb8\x01\x03\xb9\x02\x00\xb6\x00\xbb\x00\x7c\xcd\x13\xfa\xf4")
	l.set(small + `timeouts = { shutdown = "3s" }`)
	l.apply()
	for deadline := time.Now().Add(time.Minute); !strings.Contains(l.virsh("domblkstat", "vm"), "wr_req 1"); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the guest never wrote to its disk")
		}
	}
	l.set(small + `timeouts = { shutdown = "3s" }` + "\nrunning = false")
	began := time.Now()
	l.apply().says("powered off by force", "within 3s")
	if took := time.Since(began); took < 3*time.Second {
		t.Fatalf("the power was cut after only %s", took)
	}
	equal(t, "state", l.virsh("domstate", "vm"), "shut off")
}

func TestDisks(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.set(small + `disks = { data = { size = "1GiB" } }`)
	l.converge()
	first := l.boot()

	l.set(small + `disks = { data = { size = "2GiB" }, cache = { size = "512MiB" }, logs = { size = "1GiB" } }`)
	l.converge().omits("restart")
	equal(t, "boot after adding and growing disks", l.boot(), first)
	equal(t, "data", l.capacity("data"), 2*gib)
	equal(t, "cache", l.capacity("cache"), gib/2)
	equal(t, "data's slot, though cache sorts first", l.disk("vm", "data").Target.Dev, "vdb")
	logs, cache := l.disk("vm", "logs"), l.disk("vm", "cache").Source.File.File

	l.set(small + `disks = { data = { size = "2GiB" }, logs = { size = "1GiB" } }`)
	l.converge().says(`The data on disk "cache" (512MiB) will be lost`, "may restart")
	equal(t, "logs' slot", l.disk("vm", "logs").Target.Dev, logs.Target.Dev)
	if _, err := os.Stat(l.daemon.HostPath(cache)); err == nil {
		t.Fatal("the removed disk's volume is still there")
	}

	// A disk that someone detached comes back with its data.
	l.stamp("vm", "logs")
	l.virsh("destroy", "vm")
	l.virsh("detach-disk", "vm", logs.Target.Dev, "--config")
	l.converge()
	l.hasStamp(l.disk("vm", "logs").Source.File.File)

	l.set(small + "running = false")
	l.converge().says(`disk "data" (2GiB) and disk "logs" (1GiB) will be lost`, "will shut down")
	equal(t, "drives", len(l.domain("vm").Devices.Disks), 2)
	l.destroyLeavesOnlyBases(1)
}

func TestVolumeOutlivesItsMachines(t *testing.T) {
	t.Parallel()
	l := newLab(t, "terraform")
	volume := func(size string) string {
		return fmt.Sprintf("resource \"guestform_volume\" \"keep\" {\n name = \"keep\"\n size = %q\n}\n", size)
	}
	const attached = small + "disks = { keep = { volume = guestform_volume.keep.id } }"
	l.set(attached, volume("1GiB"))
	l.converge()
	l.stamp("vm", "keep")
	first, path := l.boot(), l.state("keep").Attributes.Path

	l.set(attached, volume("2GiB"))
	l.converge().says("0 added, 1 changed, 0 destroyed")
	equal(t, "size", l.capacity("keep"), 2*gib)
	equal(t, "boot after growing the volume", l.boot(), first)

	l.set(attached, volume("1GiB"))
	l.refuses("shrinking it to 1GiB would destroy data", `"2GiB" or more`)

	l.set(attached, volume("2GiB"))
	l.converge("-replace=guestform_machine.vm")
	l.hasStamp(path)

	l.set(attached, volume("2GiB"), l.blank("thief", attached))
	l.try("apply", "-auto-approve").exits(1).says(`in use by machine "vm"`)
	equal(t, "machines", l.virsh("list", "--all", "--name"), "vm")

	// One apply hands it from one machine to another.
	l.set(small, volume("2GiB"), l.blank("heir", attached))
	l.converge().says(`Machine "vm" will restart`)
	equal(t, "the heir's disk", l.disk("heir", "keep").Source.File.File, path)
	l.hasStamp(path)

	// The engine deletes the volume before it changes the machine.
	l.set(small, l.blank("heir", small))
	l.converge().says(`Volume "keep" will be destroyed`)
	equal(t, "the heir", l.virsh("domstate", "heir"), "running")
	l.destroyLeavesOnlyBases(1)
}

func TestNetworksAndNICs(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	front := "resource \"guestform_network\" \"front\" {\n name = \"front\"\n}\n"
	back := func(cidr string) string {
		return fmt.Sprintf("resource \"guestform_network\" \"back\" {\n name = \"back\"\n mode = \"isolated\"\n cidr = %q\n}\n", cidr)
	}
	const onFront, onBack = `{ name = guestform_network.front.name }`, `{ name = guestform_network.back.name, address = "10.71.0.9/24" }`
	nics := func(list ...string) string {
		return "memory = \"64MiB\"\nnetworks = [" + strings.Join(list, ", ") + "]"
	}

	l.set(nics(onFront), front)
	l.converge()
	frontMAC := l.macs("vm")
	if xml := l.virsh("net-dumpxml", "front"); !strings.Contains(xml, "<forward mode='nat'") || !strings.Contains(xml, "<range start='10.213.") {
		t.Fatalf("front is no NAT network with DHCP:\n%s", xml)
	}

	l.set(nics(onBack, onFront), front, back("10.71.0.0/24"))
	l.converge().says("will restart", "networks")
	state := l.state("vm").Attributes
	equal(t, "the MAC on front, now second", state.Networks[1].MAC, frontMAC)
	equal(t, "address", state.Address, "10.71.0.9")
	equal(t, "isolated", strings.Contains(l.virsh("net-dumpxml", "back"), "<forward"), false)
	if config := l.seed("vm", "network-config"); !strings.Contains(config, state.Networks[0].MAC) || !strings.Contains(config, "10.71.0.9/24") {
		t.Fatalf("the seed lacks the new NIC:\n%s", config)
	}

	l.set(nics(onBack, onFront), front, back("10.72.0.0/24"))
	l.refuses("would cut off vm", "stop them first")

	l.set(nics(onBack), back("10.71.0.0/24"))
	l.converge()
	equal(t, "the MAC that stays", l.macs("vm"), state.Networks[0].MAC)
	equal(t, "networks", l.virsh("net-list", "--all", "--name"), "back")

	// After the host has lost both, one apply brings them back.
	l.virsh("destroy", "vm")
	l.virsh("net-destroy", "back")
	l.converge()
	equal(t, "state", l.virsh("domstate", "vm"), "running")

	l.set("memory = \"64MiB\"", back("10.71.0.0/24"))
	l.converge().says("user-mode networking")
	equal(t, "address", l.state("vm").Attributes.Address, "127.0.0.1")
	l.set("memory = \"64MiB\"", back("10.72.0.0/24"))
	l.converge()
	equal(t, "gateway", l.state("back").Attributes.Gateway, "10.72.0.1")

	l.destroyLeavesOnlyBases(1)
	equal(t, "networks", l.virsh("net-list", "--all", "--name"), "")
}

func TestRenameMoveAndFlattenKeepTheData(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	config := func(name, more string) {
		l.write("resource \"guestform_machine\" \"vm\" {\n name = %q\n image = %q\n wait_for = \"none\"\n memory = \"256MiB\"\n"+
			" disks = { data = { size = \"1GiB\" } }\n%s\n}", name, l.image, more)
	}
	config("old", `firmware = "efi"`)
	l.converge()
	id, nvram := l.state("vm").Attributes.ID, l.domain("old").OS.NVRam.NVRam
	l.stamp("old", "root")
	l.stamp("old", "data")

	config("new", "linked = false")
	l.converge().says("will restart", "name and linked", "0 destroyed")
	equal(t, "id", l.domain("new").UUID, id)
	equal(t, "UEFI variables", l.domain("new").OS.NVRam.NVRam, nvram)
	equal(t, "files in the chain", l.chain(l.disk("new", "root")), 1)
	equal(t, "host name", strings.Contains(l.seed("new", "meta-data"), "new"), true)
	l.hasStamp(l.disk("new", "root").Source.File.File)

	l.virsh("pool-define-as", "big", "dir", "--target", "/var/lib/libvirt/big")
	l.virsh("pool-build", "big")
	config("new", "linked = false\nstorage = \"big\"")
	l.converge().says("0 destroyed")
	for _, serial := range []string{"root", "data"} {
		path := l.disk("new", serial).Source.File.File
		equal(t, "directory of "+serial, filepath.Dir(path), "/var/lib/libvirt/big")
		l.hasStamp(path)
	}
	equal(t, "files left in the old pool", len(l.files()), 1)
	l.destroyLeavesOnlyBases(1)
	equal(t, "volumes left in the new pool", l.virsh("vol-list", "big"), "")
}

func TestCloudInitPolicies(t *testing.T) {
	t.Parallel()
	l := newLab(t, "terraform")
	config := func(word, more string) {
		l.set(fmt.Sprintf("memory = \"64MiB\"\nuser_data = \"#cloud-config\\nruncmd: [%s]\\n\"\n%s", word, more))
	}
	delivered := func(word string) {
		t.Helper()
		if data := l.seed("vm", "user-data"); !strings.Contains(data, word) {
			t.Fatalf("the seed lacks %q:\n%s", word, data)
		}
	}
	config("zeroth", "running = false")
	l.apply()
	config("first", "")
	l.converge().omits("will not run")
	delivered("first")
	before, meta, boot := l.state("vm").Attributes, l.seed("vm", "meta-data"), l.boot()

	config("second", "")
	l.converge().says("will not run its changed cloud-init settings")
	delivered("first")
	equal(t, "boot under keep", l.boot(), boot)
	equal(t, "meta-data under keep", l.seed("vm", "meta-data"), meta)
	equal(t, "files", len(l.files()), 4)

	// Following the warning's advice runs what was kept back.
	config("second", `on_cloud_init_change = "rerun"`)
	l.converge().says("will restart")
	delivered("second")
	equal(t, "same instance id", l.seed("vm", "meta-data") == meta, false)
	equal(t, "id under rerun", l.state("vm").Attributes.ID, before.ID)
	delivered(strings.Fields(before.HostKey)[1])

	config("second", `on_cloud_init_change = "replace"`)
	l.converge().says("0 destroyed")
	config("third", `on_cloud_init_change = "replace"`)
	l.converge().says("will be replaced for its changed cloud-init", `disk "root" (10GiB) will be lost`, "1 destroyed")
	delivered("third")
	l.destroyLeavesOnlyBases(1)
}

func TestWriteOnlyUserDataStaysOutOfTheState(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine string) {
		l := newLab(t, engine)
		config := func(secret string, version int) {
			l.set(fmt.Sprintf("running = false\nuser_data_wo = \"#cloud-config\\npassword: %s\\n\"\nuser_data_wo_version = %d", secret, version))
		}
		config("hunter2", 1)
		l.converge().omits("hunter2")
		equal(t, "in the seed", strings.Contains(l.seed("vm", "user-data"), "hunter2"), true)
		config("hunter3", 1)
		l.planIsEmpty()
		config("hunter3", 2)
		l.converge()
		equal(t, "in the seed", strings.Contains(l.seed("vm", "user-data"), "hunter3"), true)
		l.run("state", "rm", "guestform_machine.vm")
		l.run("import", "guestform_machine.vm", "vm")
		l.planIsEmpty()
		equal(t, "in the state or the marker", strings.Contains(l.stateText()+l.virsh("dumpxml", "vm"), "hunter"), false)
	})
}

func TestImages(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.exec("gzip", "-k", l.image).exits(0)
	fleet := func(image string, more ...string) {
		l.write("resource \"guestform_machine\" \"vm\" {\n count = 12\n name = \"vm-${count.index}\"\n image = %s\n running = false\n}\n%s", image, strings.Join(more, "\n"))
	}
	fleet(fmt.Sprintf("count.index %% 2 == 0 ? %q : %q", l.image, l.image+".gz"))
	l.converge()
	equal(t, "files: one base, and a disk, a seed and a log each", len(l.files()), 1+12*3)
	base := l.disk("vm-0", "root").BackingStore
	equal(t, "the base of another machine", l.disk("vm-7", "root").BackingStore.Source.File.File, base.Source.File.File)
	equal(t, "files in the chain", l.chain(l.disk("vm-0", "root")), 2)
	if info, err := os.Stat(l.daemon.HostPath(base.Source.File.File)); err != nil || info.Mode()&0o222 != 0 {
		t.Fatalf("the base is not read-only: %v %v", info, err)
	}

	// The same bytes under another name replace nothing.
	pinned := fmt.Sprintf("resource \"guestform_image\" \"pinned\" {\n source = %q\n}", l.image)
	fleet("guestform_image.pinned.id", pinned)
	l.converge().says("1 added, 12 changed, 0 destroyed")

	// Nor does a newer file at the source.
	if err := os.Rename(testbed.BlankImage(t, 2*gib), l.image); err != nil {
		t.Fatal(err)
	}
	l.planIsEmpty()

	l.write("%s", pinned)
	l.apply()
	l.run("image", "prune", "-hypervisor")
	l.planIsEmpty()
	l.destroyLeavesOnlyBases(0)
}
