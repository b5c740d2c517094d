//go:build linux

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/testbed"
)

// copyOldTutorial changes only the image, and the accelerator.
func (l *lab) copyOldTutorial(image string) (subnet string) {
	l.t.Helper()
	l.addDefaultPool()
	l.copyShared("tutorials/libvirt-0.8", oldPool+"base.img", image, "  vcpu   = 2\n", "  vcpu   = 2\n  type   = \"qemu\"\n")
	l.file("outputs.tf", `output "ip" { value = libvirt_domain.vm.network_interface[0].addresses[0] }`)
	return strings.TrimSuffix(l.daemon.AddDefaultNetwork(l.t).Addr().String(), "0")
}

func TestLibvirt08Tutorial(t *testing.T) {
	onEitherEngine(t, func(t *testing.T, engine string) {
		l := libvirtProject(t, engine)
		address := l.copyOldTutorial(l.image) + "150"
		l.leaseSoon("my-vm", address)
		l.converge().says(`ip = "` + address + `"`)
		equal(t, "the drives", l.drives("my-vm"), "vda=vm.qcow2 hdd=my-vm-init.iso")
		l.shows("domblkinfo my-vm vda", "Capacity: 21474836480")
		l.shows("net-dumpxml default", "name='my-vm' ip='"+address+"'")
		l.destroy()
		equal(t, "what is left", l.virsh("list --all --name")+strings.Join(l.files(), " "), "")
		l.shows("net-dumpxml default", "!<host")
	})
}

func TestLibvirt08TutorialBoots(t *testing.T) {
	t.Parallel()
	onlyIfLong(t)
	l := libvirtProject(t, "tofu")
	subnet := l.copyOldTutorial(testbed.BootableImage(t))
	l.edit("main.tf", "  qemu_agent = true\n", "  qemu_agent = true\n"+nested("timeouts", `create = "15m"`))
	l.converge().says("waiting for an address", `ip = "`+subnet)
	l.shows("net-dhcp-leases default", l.macs("my-vm"), l.run("output", "-raw", "ip").stdout+"/24")
	l.destroy()
}

func TestLibvirt08RecordedStatePlansEmpty(t *testing.T) {
	t.Parallel()
	l := libvirtProject(t, "tofu")
	l.addDefaultPool()
	l.daemon.AddDefaultNetwork(t)
	l.copyShared("dialects/states/libvirt-0.8.3", "~/.ssh/", "")
	l.file("id_ed25519.pub", regexp.MustCompile(`ssh-ed25519 \S+ root@vm`).FindString(l.stateText())+"\n")
	var state struct {
		Resources []struct {
			Instances []struct{ Attributes map[string]json.RawMessage }
		}
	}
	seed := t.TempDir()
	err := json.Unmarshal([]byte(l.stateText()), &state)
	for _, name := range []string{"user_data", "meta_data", "network_config"} {
		var text string
		if err != nil || json.Unmarshal(state.Resources[0].Instances[0].Attributes[name], &text) != nil {
			t.Fatal("the state does not start with a seed", err)
		}
		err = os.WriteFile(filepath.Join(seed, strings.ReplaceAll(name, "_", "-")), []byte(text), 0o644)
	}
	l.virsh("vol-create-as default base-083.qcow2 2G --format qcow2; vol-create-as default tf-old-01.qcow2 20G --format qcow2 --backing-vol base-083.qcow2 --backing-vol-format qcow2")
	l.exec(testbed.Need(t, "genisoimage"), "-quiet", "-output", l.daemon.HostPath(oldPool+"tf-old-01-cloudinit.iso"), "-volid", "cidata", "-joliet", "-rock", seed).exits(0)
	l.virsh("pool-refresh default; define " + filepath.Join(l.dir, "dumpxml.xml") + "; start tf-old-01")
	before := l.everything()
	l.planIsEmpty()
	equal(t, "the host", l.everything(), before)

	if long() {
		l.edit("terraform.tfvars", "vm_name", "memory_mb = 128\nvm_name")
		l.virsh("destroy tf-old-01")
		l.leaseSoon("tf-old-01", "192.168.122.83")
		l.converge().says("1 to change, 0 to destroy")
		l.shows("dumpxml tf-old-01", "<memory unit='KiB'>131072<", "52:54:00:aa:ca:d5", "eea4e964-f55a-4890-9db6-b3e388de8ff5")
	}
}
