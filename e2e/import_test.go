//go:build linux

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/testbed"
)

const publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl someone@example"

func TestImportOfOurOwnPlansClean(t *testing.T) {
	onEitherEngine(t, func(t *testing.T, engine string) {
		l := newLab(t, engine)
		l.set(`
  cpus        = 2
  memory      = "64 mb"
  disk        = "2G"
  firmware    = "efi"
  disks       = { data = { size = "1g" }, keep = { volume = guestform_volume.keep.id } }
  networks    = [{ name = guestform_network.lan.name, address = "${cidrhost(guestform_network.lan.cidr, 9)}/24" }, { mac = "52:54:00:AB:CD:EF" }]
  dns         = ["9.9.9.9"]
  user        = "ops"
  ssh_keys    = ["  `+publicKey+`\n"]
  user_data   = "\r\n#cloud-config\r\npackages: [htop]\r\n"
  vendor_data = "#cloud-config\ntimezone: UTC\n"
  tags        = ["web", "Prod & <co>"]
  description = "  </description> & \"quotes\"\r\n\tyes: no\n"
  autostart   = false
  libvirt     = "<devices><watchdog model='i6300esb' action='reset'/></devices>"
  timeouts    = { create = "600s" }

  on_cloud_init_change = "replace"`,
			"resource \"guestform_volume\" \"keep\" {\n name = \"keep\"\n size = \"1024M\"\n}",
			"resource \"guestform_network\" \"lan\" {\n name = \"lan\"\n domain = \"lab.internal\"\n cidr = \"10.73."+map[string]string{"tofu": "1", "terraform": "2"}[engine]+".0/24\"\n}",
			"resource \"guestform_image\" \"base\" {\n source = \""+l.image+"\"\n}")
		l.converge()
		equal(t, "description", l.domain("vm").Description, "  </description> & \"quotes\"\n\tyes: no\n")
		imageID, before := l.state("base").Attributes.ID, l.everything()

		for _, name := range []string{"terraform.tfstate", "terraform.tfstate.backup", ".guestform"} {
			if err := os.RemoveAll(filepath.Join(l.dir, name)); err != nil {
				t.Fatal(err)
			}
		}
		l.file("imports.tf", "import {\n to = guestform_machine.vm\n id = \"vm\"\n}\nimport {\n to = guestform_volume.keep\n id = \"default/keep\"\n}\n"+
			"import {\n to = guestform_network.lan\n id = \"lan\"\n}\nimport {\n to = guestform_image.base\n id = \""+imageID+"\"\n}\n")
		l.converge().says("4 imported, 0 added, 0 changed, 0 destroyed")
		equal(t, "the host", l.everything(), before)
	})
}

// handMade defines a machine as someone with virsh might: on an older machine
// type, with pool references, a VNC password and a second disk.
func (l *lab) handMade() {
	l.t.Helper()
	l.daemon.AddDefaultNetwork(l.t)
	l.virsh("pool-define-as", "default", "dir", "--target", "/var/lib/libvirt/images")
	l.virsh("pool-start", "default", "--build")
	l.virsh("vol-create-as", "default", "legacy.qcow2", "2G", "--format", "qcow2")
	l.virsh("vol-create-as", "default", "photos.qcow2", "1G", "--format", "qcow2")
	l.define(`<domain type='qemu'><name>legacy</name><description>do not touch</description>
<memory unit='MiB'>96</memory><vcpu>2</vcpu><os><type machine='pc'>hvm</type></os>
<cpu><topology sockets='2' cores='1' threads='1'/></cpu><devices>
<disk type='volume'><driver type='qcow2'/><source pool='default' volume='legacy.qcow2'/><target dev='vda'/><serial>root</serial></disk>
<disk type='file'><driver type='qcow2'/><source file='/var/lib/libvirt/images/photos.qcow2'/><target dev='vdb'/></disk>
<interface type='network'><source network='default'/><model type='e1000'/></interface>
<graphics type='vnc' passwd='sesame'><listen type='none'/></graphics></devices></domain>`)
}

func TestImportOfAHandMadeMachine(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.handMade()
	config := func(body string) {
		l.write("resource \"guestform_machine\" \"vm\" {\n name = \"legacy\"\n image = \"debian:13\"\n%s\n}", body)
	}
	config("")
	before, mac := l.everything(), l.macs("legacy")
	l.run("import", "guestform_machine.vm", "legacy")
	l.planIsEmpty()
	equal(t, "the host", l.everything(), before)

	config("cpus = 3\nmemory = \"128MiB\"\ndisk = \"3GiB\"\nuser_data = \"#cloud-config\\n{}\"\non_cloud_init_change = \"replace\"")
	l.converge().says("will not run", "1 changed, 0 destroyed")
	dom := l.domain("legacy")
	equal(t, "cpus", dom.VCPU.Value, 3)
	equal(t, "disk", strings.Contains(l.virsh("vol-info", "--pool", "default", "legacy.qcow2"), "3.00 GiB"), true)
	equal(t, "description", dom.Description, "do not touch")
	equal(t, "MAC", l.macs("legacy"), mac)
	equal(t, "state", l.virsh("domstate", "legacy"), "shut off")
	equal(t, "the VNC password is kept", strings.Contains(l.virsh("dumpxml", "--security-info", "legacy"), "sesame"), true)

	l.destroy()
	equal(t, "what is left", strings.Join(l.files(), " "), "photos.qcow2")
}

func TestOwnership(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.set("running = false")
	l.run("workspace", "new", "staging")
	l.apply()
	var marker, entry struct {
		Version                       int
		Project, Workspace, Token, ID string
	}
	text := l.virsh("metadata", "vm", "https://github.com/guestform/guestform")
	if err := json.Unmarshal([]byte(text[strings.Index(text, "{"):strings.LastIndex(text, "}")+1]), &marker); err != nil {
		t.Fatal(err, text)
	}
	equal(t, "version", marker.Version, 1)
	equal(t, "workspace", marker.Workspace, "staging")
	equal(t, "id", marker.ID, l.domain("vm").UUID)
	l.exec("cat", ".guestform.id").says("v1 " + marker.Project)
	if err := json.Unmarshal([]byte(l.exec("cat", ".guestform/journal/"+marker.Token+".json").exits(0).stdout), &entry); err != nil {
		t.Fatal(err)
	}
	equal(t, "the journal's entry", entry, marker)

	before := l.everything()
	l.run("workspace", "select", "default")
	l.refuses(`machine named "vm" already exists`, "another project or workspace", "Choose another name").omits("import {")

	// A marker alone is not enough, as a copy of the project has the same id.
	l.run("workspace", "select", "staging")
	l.run("state", "rm", "guestform_machine.vm")
	l.exec("rm", "-r", ".guestform").exits(0)
	l.refuses("guestform recover", `import { to = guestform_machine.vm id = "`+marker.ID+`" }`)
	equal(t, "the host", l.everything(), before)
}

func TestAGuestIsItsIdentity(t *testing.T) {
	t.Parallel()
	l := newLab(t, "terraform")
	l.set("running = false")
	l.apply()

	l.virsh("domrename", "vm", "renamed")
	l.virsh("setmaxmem", "renamed", "2G", "--config")
	l.converge().says("0 added, 1 changed, 0 destroyed")
	equal(t, "memory", l.domain("vm").Memory.Value, 2<<20)

	// Another hypervisor's silence about it does not mean that it was deleted.
	here := l.env
	l.env = append(l.env[:len(l.env):len(l.env)], "GUESTFORM_URL="+testbed.Start(t).URI)
	l.refuses("It was made on "+l.daemon.URI, "Set url or GUESTFORM_URL back")
	l.try("destroy", "-auto-approve", "-refresh=false").exits(1).says("It was made on")
	l.env = here

	// A stranger that takes its name is never touched.
	l.virsh("undefine", "vm")
	l.define(`<domain type='qemu'><name>vm</name><memory unit='MiB'>64</memory><os><type>hvm</type></os></domain>`)
	before := l.everything()
	l.refuses("already exists")
	l.destroy()
	equal(t, "the host", l.everything(), before)
}

func TestDestroySparesADiskThatAnotherMachineUses(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.set("running = false")
	l.apply()
	l.define(`<domain type='qemu'><name>rescue</name><memory unit='MiB'>64</memory><os><type>hvm</type></os><devices>
<disk type='file'><driver type='qcow2'/><source file='` + l.disk("vm", "root").Source.File.File + `'/><target dev='vda'/></disk></devices></domain>`)
	before := l.everything()
	l.try("destroy", "-auto-approve").exits(1).says(`machine "rescue" uses it too`)
	equal(t, "the host", l.everything(), before)

	// Its own snapshots go with it.
	l.virsh("undefine", "rescue")
	l.virsh("snapshot-create-as", "vm", "outside", "--disk-only")
	l.set("running = false\ndisk = \"11GiB\"")
	l.converge()
	l.destroyLeavesOnlyBases(1)
}

func TestProtect(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	const protected = "running = false\nprotect = true\n"
	l.set(protected + `disks = { data = { size = "1GiB" } }`)
	l.apply()
	before := l.everything()
	l.try("destroy", "-auto-approve").exits(1).says("protect = true")
	l.try("apply", "-auto-approve", "-replace=guestform_machine.vm").exits(1).says("protect = true")
	l.set(protected)
	l.refuses("Cannot delete a disk of", "protect = true")
	l.image = testbed.BlankImage(t, 2*gib)
	l.set("running = false")
	l.refuses("Cannot replace", "apply protect = false first")
	equal(t, "the host", l.everything(), before)
}
