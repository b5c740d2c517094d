//go:build linux

package e2e

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
)

const opsUserData = `"#cloud-config\nusers:\n  - name: ops\n    ssh_authorized_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAINUu4iVdW16p4qmOuz2XUJ4xAO1nVewlIGYOcX6aorst]\n"`

// libvirtLine is one line of dmacvicar/libvirt, and a VM with its disk and seed in that line's words.
type libvirtLine struct{ release, vm string }

// with returns the VM's resources under a label, with the name, MAC and memory given.
func (line libvirtLine) with(label, name, mac string, mib int) string {
	return strings.NewReplacer("LABEL", label, "NAME", name, "MAC", mac, "MEMORY", fmt.Sprint(mib), "USERDATA", opsUserData).Replace(line.vm)
}

func onBothLibvirtLines(t *testing.T, test func(t *testing.T, l *lab, line libvirtLine)) {
	t.Parallel()
	for engine, line := range map[string]libvirtLine{"terraform": line08(), "tofu": line09()} {
		t.Run(line.release, func(t *testing.T) {
			t.Parallel()
			l := libvirtProject(t, engine)
			l.addDefaultPool()
			l.daemon.AddDefaultNetwork(t)
			test(t, l, line)
		})
	}
}

func line08() libvirtLine {
	return libvirtLine{"0.8.3", `
resource "libvirt_volume" "LABEL" {
  name = "LABEL.qcow2"
  size = 8388608
}

resource "libvirt_cloudinit_disk" "LABEL" {
  name      = "LABEL.iso"
  user_data = USERDATA
}

resource "libvirt_domain" "LABEL" {
  name      = "NAME"
  type      = "qemu"
  memory    = MEMORY
  cloudinit = libvirt_cloudinit_disk.LABEL.id
  disk {
    volume_id = libvirt_volume.LABEL.id
  }
  network_interface {
    network_name = "default"
    mac          = "MAC"
  }
  console {
    type        = "pty"
    target_port = "0"
  }
}
`}
}

func line09() libvirtLine {
	return libvirtLine{"0.9.7", `
resource "libvirt_volume" "LABEL" {
  name     = "LABEL.qcow2"
  pool     = "default"
  capacity = 8388608
  target   = { format = { type = "qcow2" } }
}

resource "libvirt_cloudinit_disk" "LABEL" {
  name      = "LABEL"
  user_data = USERDATA
  meta_data = "instance-id: LABEL"
}

resource "libvirt_volume" "LABEL_seed" {
  name   = "LABEL.iso"
  pool   = "default"
  create = { content = { url = libvirt_cloudinit_disk.LABEL.path } }
}

resource "libvirt_domain" "LABEL" {
  name        = "NAME"
  type        = "qemu"
  memory      = MEMORY
  memory_unit = "MiB"
  running     = true
  os          = { type = "hvm", bios = { use_serial = "yes" } }
  devices = {
    disks = [
      { driver = { type = "qcow2" }, source = { volume = { pool = "default", volume = libvirt_volume.LABEL.name } }, target = { dev = "vda" } },
      { source = { file = { file = libvirt_volume.LABEL_seed.path } }, target = { dev = "vdb" } },
    ]
    interfaces = [{ mac = { address = "MAC" }, source = { network = { network = "default" } } }]
    serials    = [{ target = { port = 0 } }]
  }
}
`}
}

const webMAC = "52:54:00:00:00:01"

func TestLibvirtDialectGuestsAreCheckedAndReached(t *testing.T) {
	onBothLibvirtLines(t, func(t *testing.T, l *lab, line libvirtLine) {
		l.define(`<domain type='qemu'><name>theirs</name><memory unit='MiB'>64</memory><os><type>hvm</type></os></domain>`)
		l.writeFor(line.release, line.with("web", "web", webMAC, 64)+line.with("twin", "web", webMAC, 64)+line.with("late", "theirs", "52:54:00:00:00:02", 64))
		l.try("apply", "-auto-approve").exits(1).says(`are both named "web"`, "both have the MAC address "+webMAC, `named "theirs" already exists`, "to = libvirt_domain.late")
		equal(t, "the volumes", len(l.files()), 0)

		l.writeFor(line.release, line.with("web", "web", webMAC, 64))
		l.run("doctor", "-offline").omits("error")
		const address = "10.1.2.3"
		l.leaseSoon("web", address)
		l.apply().says("guestform serves dmacvicar/libvirt", "web vm running")
		eventually(t, "whether it is listed with its address", "true", func() string { return fmt.Sprint(strings.Contains(l.run("ls").stdout, address)) })
		l.run("ssh-config").says("Host web", "HostName "+address, "User ops")
		l.run("inventory", "-format=ini").says("ansible_host="+address, "ansible_user=ops")
		l.run("logs", "web")
		if line == line09() {
			eventually(t, "whether the firmware's words are logged", "true", func() string {
				return fmt.Sprint(strings.Contains(l.run("logs", "web").stdout, "SeaBIOS"))
			})
		}
		l.run("stop", "web")
		l.run("ls").says("web vm stopped")
		l.run("start", "web")
		l.planIsEmpty()

		l.writeFor(line.release, line.with("web", "web", webMAC, 96))
		l.run("plan").says(`restart machine "web"`, "for the change to memory")
		l.run("plan", "-replace=libvirt_domain.web").says(`replace machine "web"`).omits("disk \"root\"")
		l.run("plan", "-destroy").says(`destroy machine "web"`, `volume "web.qcow2"`)
	})
}

func TestALibvirtDialectsGuestIsAdoptedWhileItRuns(t *testing.T) {
	onlyIfLong(t)
	onBothLibvirtLines(t, func(t *testing.T, l *lab, line libvirtLine) {
		l.writeFor(line.release, line.with("vm", "vm", webMAC, 64))
		l.apply()
		before, boot := l.everything(), l.boot()
		l.run("adopt", "-from-state")
		l.onlyImports(1)
		l.text("terraform.tfstate").omits("dmacvicar")
		equal(t, "the host", l.everything(), before)
		equal(t, "the boot", l.boot(), boot)

		t.Log("From then on it is a native machine, with the same disk")
		l.edit("adopted.tf", `"64MiB"`, `"96MiB"`)
		l.converge()
		equal(t, "the MAC", l.macs("vm"), webMAC)
		l.destroy()
		equal(t, "what is left", strings.Join(l.files(), " "), "vm.iso")
	})
}

func TestAKilledLibvirtDialectApplyMakesNothingTwice(t *testing.T) {
	onlyIfLong(t)
	onBothLibvirtLines(t, func(t *testing.T, l *lab, line libvirtLine) {
		wire := new(tripwire)
		r := newRelay(t, must(url.Parse(l.daemon.URI)).Query().Get("socket"), wire)
		l.env = append(l.env, "LIBVIRT_DEFAULT_URI="+r.uri)
		h := newHost(t, l.project, libvirtAdmin{l, r}, wire)
		apply, destroy := []string{"apply", "-auto-approve"}, []string{"destroy", "-auto-approve"}
		random, points := dice(t), make([][]int, 3)
		// The first life counts the writes of each stage, and each later one is cut short in all three.
		for life := 0; life == 0 || len(points[0])+len(points[1])+len(points[2]) > 0; life++ {
			var id string
			for stage, args := range [][]string{apply, apply, destroy} {
				l.writeFor(line.release, line.with("vm", "vm", webMAC, 64+32*min(stage, 1)))
				at := point{write: -1}
				if left := points[stage]; len(left) > 0 {
					at, points[stage] = point{write: left[0]/2 + 1, late: left[0]%2 == 1}, left[1:]
				}
				first, writes, fired := h.strike(kill, at, args...)
				if life == 0 {
					points[stage] = random.Perm(2*writes - 1)
				}
				if fired {
					t.Logf("stage %d was killed %s", stage, at)
					l.run(args...)
				} else {
					first.exits(0)
				}
				if stage == 2 {
					equal(t, "what is left", l.virsh("list", "--all", "--name")+strings.Join(l.files(), " "), "")
					continue
				} else if stage == 0 {
					id = l.domain("vm").UUID
				}
				l.planIsEmpty()
				equal(t, "the domain", l.domain("vm").UUID+" "+l.virsh("domstate", "vm"), id+" running")
				equal(t, "the memory that it runs with", strings.Contains(l.virsh("dumpxml", "vm"), fmt.Sprint(">", (64+32*stage)<<10, "</memory>")), true)
			}
		}
	})
}
