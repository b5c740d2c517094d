//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func volume(label string) string {
	return fmt.Sprintf("resource \"guestform_volume\" %q {\n name = %[1]q\n size = \"1GiB\"\n}\n", label)
}

func TestADiskBecomesAVolumeAndOutlivesItsMachine(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.set(small + `disks = { data = { size = "1GiB" } }`)
	l.apply()
	l.stamp("vm", "data")
	path, boot := l.disk("vm", "data").Source.File.File, l.boot()
	keep := fmt.Sprintf("resource \"guestform_volume\" \"keep\" {\n name = %q\n size = \"1GiB\"\n}\n", filepath.Base(path))
	l.set(small+`disks = { data = { volume = guestform_volume.keep.id } }`, keep)
	l.run("import", "guestform_volume.keep", "default/"+filepath.Base(path))
	l.converge().omits("will be lost", "restart")
	equal(t, "boot", l.boot(), boot)
	l.write("%s", keep)
	l.converge()
	l.hasStamp(path)
}

func TestANewVolumeOfTheSameNameReachesItsMachine(t *testing.T) {
	t.Parallel()
	l := newLab(t, "terraform")
	l.set(small + `disks = { data = { size = "1GiB" } }`)
	l.apply()
	// The size is respelt while the volume beside it is unknown.
	l.set(small+`disks = { data = { size = "1G" }, keep = { volume = guestform_volume.keep.id } }`, volume("keep"))
	l.converge()

	l.converge("-replace=guestform_volume.keep").says("will restart")
	l.stamp("vm", "keep")

	if err := os.Remove(l.daemon.HostPath(l.state("keep").Attributes.Path)); err != nil {
		t.Fatal(err)
	}
	l.converge().says("will restart")
	// What the guest writes must land in the new file, and not in the deleted one.
	l.stamp("vm", "keep")
}

func TestTwoMachinesCannotSwapVolumesInOneApply(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	config := func(first, second string) {
		with := func(label string) string {
			return "running = false\ndisks = { d = { volume = guestform_volume." + label + ".id } }"
		}
		l.set(with(first), l.blank("other", with(second)), volume("a"), volume("b"))
	}
	config("a", "b")
	l.apply()
	config("b", "a")
	l.try("apply", "-auto-approve").exits(1).says("in an apply of its own")
	config("a", "b")
	l.planIsEmpty()
}

func TestAStrangersDiskInOurSlotIsLeftAlone(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.set("running = false\n" + `disks = { data = { size = "2GiB" } }`)
	l.apply()
	ours := l.disk("vm", "data").Source.File.File
	l.virsh("vol-create-as", "default", "theirs.img", "1M")
	l.virsh("detach-disk", "vm", "vdb", "--config")
	l.virsh("attach-disk", "vm", "/var/lib/libvirt/images/theirs.img", "vdb", "--config")
	l.converge()
	equal(t, "our disk", l.disk("vm", "data").Source.File.File+" "+l.disk("vm", "data").Target.Dev, ours+" vdc")
	l.destroy()
	equal(t, "their disk", strings.Contains(l.virsh("vol-info", "--pool", "default", "theirs.img"), "1.00 MiB"), true)
}

func TestAnUndefinedPoolIsNotAnEmptyOne(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.set("running = false", volume("keep"))
	l.apply()
	state := l.stateText()
	l.virsh("pool-destroy", "default")
	l.virsh("pool-undefine", "default")
	l.refuses("cannot be seen", "pool-define-as")
	l.try("destroy", "-auto-approve", "-refresh=false").exits(1).says("cannot be seen")
	equal(t, "machines", l.virsh("list", "--all", "--name"), "vm")
	equal(t, "resources in the state", strings.Count(l.stateText(), `"schema_version"`), strings.Count(state, `"schema_version"`))
}
