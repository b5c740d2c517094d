//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/testbed"
)

const storeDir = "/var/lib/libvirt/store"

// seedIn reads a seed back from the host.
func seedIn(l *lab, path string) cloudinit.Plain {
	l.t.Helper()
	return must(cloudinit.ReadPlain(must(os.ReadFile(l.daemon.HostPath(path)))))
}

// storage08 and storage09 have one of each type, and then what more gives.
func storage08(l *lab, image string, gib int, greeting, more string) {
	l.writeFor("0.8.3", fmt.Sprintf(`
resource "libvirt_pool" "p" {
  name = "store"
  type = "dir"
  target { path = "%s/" }
}
resource "libvirt_volume" "base" {
  name   = "base.img"
  pool   = libvirt_pool.p.name
  source = %q
}
resource "libvirt_volume" "disk" {
  name           = "disk.qcow2"
  pool           = libvirt_pool.p.name
  base_volume_id = libvirt_volume.base.id
  size           = %d * 1024 * 1024 * 1024
}
resource "libvirt_cloudinit_disk" "init" {
  name      = "init.iso"
  pool      = libvirt_pool.p.name
  user_data = "#cloud-config\nfinal_message: %s\n"
}
resource "libvirt_ignition" "ign" {
  name    = "ign.json"
  pool    = libvirt_pool.p.name
  content = jsonencode({ say = "%[4]s" })
}
%s`, storeDir, image, gib, greeting, more))
}

func storage09(l *lab, image string, gib int, greeting, more string) {
	l.writeFor("0.9.7", fmt.Sprintf(`
resource "libvirt_pool" "p" {
  name   = "store"
  type   = "dir"
  target = { path = "%s/", permissions = { mode = "755" } }
}
resource "libvirt_volume" "base" {
  name   = "base.img"
  pool   = libvirt_pool.p.name
  create = { content = { url = %q } }
}
resource "libvirt_volume" "disk" {
  name          = "disk.qcow2"
  pool          = libvirt_pool.p.name
  capacity      = %d
  capacity_unit = "GiB"
  target        = { format = { type = "qcow2" }, permissions = { mode = "640" } }
  backing_store = { path = libvirt_volume.base.path }
}
resource "libvirt_cloudinit_disk" "init" {
  name      = "init"
  user_data = "#cloud-config\nfinal_message: %s\n"
  meta_data = ""
}
resource "libvirt_volume" "init" {
  name   = "init.iso"
  pool   = libvirt_pool.p.name
  create = { content = { url = libvirt_cloudinit_disk.init.path } }
}
resource "libvirt_ignition" "ign" {
  name    = "ign"
  content = jsonencode({ say = "%[4]s" })
}
resource "libvirt_volume" "ign" {
  name   = "ign.json"
  pool   = libvirt_pool.p.name
  create = { content = { url = libvirt_ignition.ign.path } }
}
%s`, storeDir, image, gib, greeting, more))
}

type storageFiles func(l *lab, image string, gib int, greeting, more string)

// onBothLines gives each test a temporary folder of its own, for the files of 0.9.
func onBothLines(t *testing.T, test func(t *testing.T, l *lab, line string, write storageFiles)) {
	t.Helper()
	for line, write := range map[string]storageFiles{"0.8": storage08, "0.9": storage09} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			l := libvirtProject(t, "tofu")
			l.env = append(l.env, "TMPDIR="+shortTempDir(t))
			test(t, l, line, write)
		})
	}
}

func TestLibvirtStorageChangesInPlaceOrNotAtAll(t *testing.T) {
	t.Parallel()
	onBothLines(t, func(t *testing.T, l *lab, _ string, write storageFiles) {
		image := testbed.BlankImage(t, 1<<30)
		write(l, image, 2, "a long first greeting", "")
		l.apply()
		disk := "driver=qcow2,backing=,file.filename=" + l.daemon.HostPath(storeDir+"/disk.qcow2")
		l.exec("qemu-io", "-c", "write -P 7 1M 64k", "--image-opts", disk).exits(0)

		// Neither the source nor the temporary folder is needed again.
		if err := os.Remove(image); err != nil {
			t.Fatal(err)
		}
		l.env = append(l.env, "TMPDIR="+shortTempDir(t))
		write(l, image, 3, "second", "")
		l.converge().says("0 to add", "0 to destroy", "will not run the new seed", `instance-id stays "nocloud"`, "will not run the new content")
		l.exec("qemu-io", "-c", "read -P 7 1M 64k", "-c", "read -P 0 3071M 1M", "--image-opts", disk).exits(0)
		equal(t, "user-data", seedIn(l, storeDir+"/init.iso").UserData, "#cloud-config\nfinal_message: second\n")
		equal(t, "ignition", string(must(os.ReadFile(l.daemon.HostPath(storeDir+"/ign.json")))), `{"say":"second"}`)

		write(l, image, 1, "second", "")
		l.refuses("libvirt_volume.disk", "shrinking it to 1GiB would destroy data", "3221225472 bytes or more")
		write(l, testbed.BlankImage(t, 1<<29), 1, "second", "")
		l.try("apply", "-auto-approve").exits(1).says(`volume "disk.qcow2" (3GiB)`, "-replace='libvirt_volume.disk'", "-replace='libvirt_volume.base'")

		l.destroy()
		equal(t, "pools", strings.TrimSpace(l.virsh("pool-list --all --name")), "")
	})
}

func TestLibvirtStorageSparesWhatOthersHave(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	onBothLines(t, func(t *testing.T, l *lab, line string, write storageFiles) {
		image := testbed.BlankImage(t, 1<<30)
		write(l, image, 2, "hello", "")
		l.converge()
		l.virsh("vol-create-as store theirs.qcow2 1G --format qcow2 --backing-vol base.img --backing-vol-format qcow2")
		l.try("destroy", "-auto-approve").exits(1).says("has changed nothing", "backing file of volume store/theirs.qcow2", "it still holds theirs.qcow2")

		volume := func(label, name string) string {
			return fmt.Sprintf("resource \"libvirt_volume\" %q {\n name = %q\n pool = \"store\"\n %s = 1073741824\n}\n", label, name, map[string]string{"0.8": "size", "0.9": "capacity"}[line])
		}
		write(l, image, 2, "hello", volume("a", "theirs.qcow2")+volume("b", "twin")+volume("c", "twin"))
		l.try("apply", "-auto-approve").exits(1).says("to = libvirt_volume.a", `id = "`+storeDir+`/theirs.qcow2"`, `libvirt_volume.b and libvirt_volume.c are both named "twin"`)
		l.virsh("vol-delete --pool store theirs.qcow2")

		// A replacement may be smaller, and one of the base takes the overlay with it.
		write(l, image, 1, "hello", "")
		l.converge("-replace=libvirt_volume.disk")
		write(l, testbed.BlankImage(t, 1<<29), 1, "hello", "")
		l.converge("-allow-data-loss")
		l.destroy()
	})
}

func TestLibvirtStorageImportsClean(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	onBothLines(t, func(t *testing.T, l *lab, line string, write storageFiles) {
		image := testbed.BlankImage(t, 1<<30)
		write(l, image, 2, "hello", "")
		l.converge()
		imports := map[string]string{"libvirt_pool.p": "store", "libvirt_volume.base": storeDir + "/base.img", "libvirt_volume.disk": "store/disk.qcow2"}
		if line == "0.8" {
			imports["libvirt_cloudinit_disk.init"], imports["libvirt_ignition.ign"] = "store/init.iso", "store/ign.json"
		}
		blocks := ""
		for address, id := range imports {
			l.run("state", "rm", address)
			blocks += fmt.Sprintf("import {\n to = %s\n id = %q\n}\n", address, id)
		}
		l.try("apply", "-auto-approve").exits(1).says(`a pool named "store" already exists`, `a volume named "disk.qcow2" already exists`)
		write(l, image, 2, "hello", blocks)
		l.converge().says("0 to add, 0 to change, 0 to destroy")
		write(l, image, 3, "hello", "")
		l.converge().says("0 to add, 1 to change, 0 to destroy")

		// What an apply has made, and its state has lost, is taken back.
		l.destroy()
		l.apply()
		if err := os.Remove(filepath.Join(l.dir, "terraform.tfstate")); err != nil {
			t.Fatal(err)
		}
		l.converge().says("is back in the state")
		l.destroy()
	})
}

func TestLibvirtStorageThatLeavesTheStateIsKept(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	onBothLines(t, func(t *testing.T, l *lab, line string, write storageFiles) {
		image := testbed.BlankImage(t, 1<<30)
		extra := func(label string) string {
			return fmt.Sprintf("resource \"libvirt_volume\" %q {\n name = \"extra\"\n pool = libvirt_pool.p.name\n %s = 1048576\n}\n", label, map[string]string{"0.8": "size", "0.9": "capacity"}[line])
		}
		write(l, image, 2, "hello", extra("old"))
		l.apply()
		// No refresh has seen these in the state yet.
		l.run("state", "rm", "libvirt_pool.p", "libvirt_volume.disk")
		l.try("apply", "-auto-approve").exits(1).says(`a pool named "store" already exists`, `a volume named "disk.qcow2" already exists`)

		imports := ""
		for address, id := range map[string]string{"libvirt_pool.p": "store", "libvirt_volume.disk": "store/disk.qcow2", "libvirt_volume.new": "store/extra"} {
			imports += fmt.Sprintf("import {\n to = %s\n id = %q\n}\n", address, id)
		}
		write(l, image, 2, "hello", extra("new")+imports)
		l.try("apply", "-auto-approve").exits(1).says("would take it from libvirt_volume.new", "state rm 'libvirt_volume.old'")
		l.run("state", "rm", "libvirt_volume.old")
		l.converge().says("0 to add, 0 to change, 0 to destroy")
		l.run("destroy", "-auto-approve").omits("leaves alone")

		write(l, image, 2, "hello", "")
		l.apply()
		if err := os.Remove(filepath.Join(l.dir, "terraform.tfstate")); err != nil {
			t.Fatal(err)
		}
		l.run("destroy", "-auto-approve").says("a destroy leaves alone", "pool store on", "store/disk.qcow2 on")
	})
}

func TestLibvirtIgnitionIsReplacedUnderItsDomain(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	onBothLines(t, func(t *testing.T, l *lab, line string, write storageFiles) {
		address, domain := "libvirt_ignition.ign", "resource \"libvirt_domain\" \"vm\" {\nname = \"vm\"\ntype = \"qemu\"\nrunning = false\ncoreos_ignition = libvirt_ignition.ign.id\n}\n"
		if line == "0.9" {
			address, domain = "libvirt_volume.ign", domain09("vm", `qemu_commandline = { args = [{ value = "-fw_cfg" }, { value = "name=opt/a,file=${libvirt_volume.ign.path}" }] }`)
		}
		write(l, testbed.BlankImage(t, 1<<30), 2, "hello", domain)
		l.apply()
		l.converge("-replace=" + address)
		l.run("state", "rm", "libvirt_domain.vm")
		l.try("destroy", "-auto-approve").exits(1).says(address, `machine "vm" still has it`)
	})
}

func TestFiftySeedsAreWhole(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	onBothLines(t, func(t *testing.T, l *lab, line string, _ storageFiles) {
		const seeds = 50
		for _, round := range []string{"first", strings.Repeat("longer", 2000)} {
			files := fmt.Sprintf("resource \"libvirt_cloudinit_disk\" \"s\" {\n count = %d\n name = \"s${count.index}\"\n meta_data = \"instance-id: i${count.index}\"\n"+
				" user_data = \"#cloud-config\\nfinal_message: %s${count.index}\"\n}\n", seeds, round)
			if line == "0.9" {
				files += fmt.Sprintf("resource \"libvirt_volume\" \"s\" {\n count = %d\n name = \"s${count.index}\"\n pool = \"default\"\n"+
					" create = { content = { url = libvirt_cloudinit_disk.s[count.index].path } }\n}\n", seeds)
			}
			l.writeFor(line+".3", files)
			l.converge().says("0 to destroy")
			for i := range seeds {
				want := cloudinit.Plain{UserData: fmt.Sprintf("#cloud-config\nfinal_message: %s%d", round, i), MetaData: fmt.Sprintf("instance-id: i%d", i)}
				equal(t, "seed", seedIn(l, fmt.Sprintf("/var/lib/libvirt/images/s%d", i)), want)
			}
		}
		l.destroy()
		equal(t, "volumes left", len(must(os.ReadDir(l.daemon.HostPath("/var/lib/libvirt/images")))), 0)
	})
}

// guestWith returns a running domain of a line with the seed, and with these volumes as its disks.
func guestWith(line string, volumes ...string) string {
	var disks string
	for i, volume := range volumes {
		if line == "0.8" {
			disks += fmt.Sprintf("disk { volume_id = libvirt_volume.%s.id }\n", volume)
			continue
		}
		disks += fmt.Sprintf(`{ driver = { type = "qcow2" }, source = { volume = { pool = "store", volume = libvirt_volume.%s.name } }, target = { dev = "vd%c" } },`+"\n", volume, 'a'+i)
	}
	if line == "0.8" {
		return "resource \"libvirt_domain\" \"vm\" {\nname = \"vm\"\ntype = \"qemu\"\nmemory = 128\ncloudinit = libvirt_cloudinit_disk.init.id\n" + disks + "}\n"
	}
	return domain09("vm", "running = true\ndevices = { disks = [\n"+disks+
		`{ device = "cdrom", source = { file = { file = libvirt_volume.init.path } }, target = { dev = "hdd", bus = "ide" } }] }`)
}

func TestLibvirtStorageUnderTheProjectsOwnGuest(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	onBothLines(t, func(t *testing.T, l *lab, line string, write storageFiles) {
		image := testbed.BlankImage(t, 1<<30)
		extra := "resource \"libvirt_volume\" \"extra\" {\nname = \"extra\"\npool = libvirt_pool.p.name\n" +
			map[string]string{"0.8": "size = 1048576", "0.9": "capacity = 1048576\ntarget = { format = { type = \"qcow2\" } }"}[line] + "\n}\n"
		write(l, image, 2, "hello", extra+guestWith(line, "disk", "extra"))
		l.apply()
		uuid, run := l.virsh("domuuid vm"), l.virsh("domid vm")

		write(l, image, 3, "again", extra+guestWith(line, "disk", "extra"))
		l.converge().says("0 to add", "0 to destroy").omits("libvirt_domain.vm will be", "may still see")
		equal(t, "its run", l.virsh("domid vm"), run)

		l.converge("-replace=libvirt_volume.disk").says(`machine "vm"`, "restart")
		equal(t, "its state", strings.TrimSpace(l.virsh("domstate vm")), "running")

		if line == "0.9" {
			write(l, image, 3, "again", strings.ReplaceAll(guestWith(line, "disk", "extra"), "libvirt_volume.extra.name", `"extra"`))
			l.refuses(`machine "vm" still has it`)
		}
		write(l, testbed.BlankImage(t, 1<<29), 3, "again", strings.ReplaceAll(guestWith(line, "disk"), "running = true", ""))
		l.converge("-allow-data-loss")
		equal(t, "its state", strings.TrimSpace(l.virsh("domstate vm")), "running")
		equal(t, "its id", l.virsh("domuuid vm"), uuid)
		l.destroy()
	})
}
