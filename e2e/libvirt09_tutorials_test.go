//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/testbed"
)

// tutorial09 returns one of the 0.9 tutorials, changed only as emulation forces, beside a host
// with the usual pool and network.
func tutorial09(t *testing.T, engine, name string, image func(*lab) string, pairs ...string) *lab {
	t.Helper()
	l := libvirtProject(t, engine)
	l.copyShared("tutorials/"+name, append(pairs, `"kvm"`, `"qemu"`, `"host-passthrough"`, `"maximum"`)...)
	l.addDefaultPool()
	l.daemon.AddDefaultNetwork(t)
	l.exec("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key").exits(0)
	l.file("terraform.tfvars", fmt.Sprintf("base_image_path = %q\nssh_public_key_path = \"key.pub\"\nmemory_mb = 768\n", image(l)))
	return l
}

func TestLibvirt09Tutorials(t *testing.T) {
	t.Parallel()
	const keys, secure = `"enrolled-keys" },`, `"secure-boot" },`
	for _, tc := range []struct {
		name, engine, guests string
		pairs                []string
		always               bool
	}{
		{"libvirt-0.9", "tofu", "tf-kvm-01", nil, true},
		{"libvirt-0.9", "terraform", "tf-kvm-01", []string{keys, secure, secure, keys}, false},
		{"libvirt-0.9-count", "tofu", "tf-kvm-01-1 tf-kvm-01-2 tf-kvm-01-3", nil, false},
		{"libvirt-0.9-count", "terraform", "tf-kvm-01-1 tf-kvm-01-2 tf-kvm-01-3", nil, false},
	} {
		t.Run(tc.name+"/"+tc.engine, func(t *testing.T) {
			if !tc.always {
				onlyIfLong(t)
			}
			t.Parallel()
			l := tutorial09(t, tc.engine, tc.name, func(l *lab) string { return l.image }, tc.pairs...)
			l.env = append(l.env, "GUESTFORM_ADDRESS_WAIT=0")
			l.apply().omits("without effect", "did not keep")
			for name := range strings.FieldsSeq(tc.guests) {
				// Its firmware would use up a core.
				l.virsh("suspend", name)
			}
			l.planIsEmpty()
			l.destroyLeavesOnlyBases(0)
		})
	}
}

func TestBootTheLibvirt09TutorialToItsOwnSSHCommand(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	// The image's kernel sees no SATA, and there is no mirror to install packages from.
	l := tutorial09(t, "tofu", "libvirt-0.9", func(*lab) string { return testbed.BootableImage(t) },
		`device = "cdrom"`, "", `dev = "sda"`, `dev = "vdb"`, `"sata"`, `"virtio"`, "package_update: true", "", "packages:", "not_installed:")
	// An emulated boot can take longer than the default on a busy host.
	l.env = append(l.env, "GUESTFORM_ADDRESS_WAIT=12m")
	l.apply()
	command := l.run("output", "-raw", "ssh_command").stdout
	if !strings.HasPrefix(command, "ssh ubuntu@10.") {
		t.Fatalf("after the first apply, ssh_command is %q", command)
	}
	// The guest has its address before it has its user.
	login := command + " -i key -F none -o BatchMode=yes -o ConnectTimeout=20 -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null hostname"
	equal(t, "inside", l.exec("sh", "-c", "for try in $(seq 90); do "+login+" && exit; sleep 3; done; exit 1").exits(0).stdout, "tf-kvm-01\n")
	l.planIsEmpty()
	l.destroyLeavesOnlyBases(0)
}

func TestLibvirt09RecordedStatePlansEmpty(t *testing.T) {
	t.Parallel()
	l := libvirtProject(t, "tofu")
	l.copyShared("dialects/states/libvirt-0.9.7", "~/.ssh/id_ed25519.pub", "key.pub")
	l.file("key.pub", regexp.MustCompile(`ssh-ed25519 \S+ root@vm`).FindString(l.stateText())+"\n")
	l.addDefaultPool()
	l.daemon.AddDefaultNetwork(t)
	l.virsh("vol-create-as default ubuntu-24.04-base.qcow2 2147483648 --format qcow2; vol-create-as default tf-kvm-01-cloudinit.iso 45056; " +
		"vol-create-as default tf-kvm-01.qcow2 21474836480 --format qcow2 --backing-vol ubuntu-24.04-base.qcow2 --backing-vol-format qcow2")
	l.define(string(must(os.ReadFile(filepath.Join(l.dir, "dumpxml.xml")))))
	l.virsh("start", "tf-kvm-01", "--paused")
	bridge := regexp.MustCompile(`testbr\d+`).FindString(l.virsh("net-info", "default"))
	lease := `[{"ip-address": "192.168.122.216", "mac-address": "52:54:00:3e:ec:0d", "expiry-time": 9999999999}]`
	if err := os.WriteFile(l.daemon.HostPath("/var/lib/libvirt/dnsmasq/"+bridge+".status"), []byte(lease), 0o644); err != nil {
		t.Fatal(err)
	}
	// The node's data sources are tested on the way.
	l.file("node.tf", `data "libvirt_node_info" "host" {}
data "libvirt_node_devices" "all" { capability = "system" }
data "libvirt_node_device_info" "first" {
  name = one(data.libvirt_node_devices.all.devices)
  lifecycle {
    postcondition {
      condition     = self.id == "computer" && self.capability.type == "system" && data.libvirt_node_info.host.memory_total_kb > 0
      error_message = "That is not this host."
    }
  }
}`)
	before := l.everything()
	l.planIsEmpty()
	equal(t, "the host", l.everything(), before)
}

func TestLibvirt09ServesOlderReleasesButNotTheFirst(t *testing.T) {
	t.Parallel()
	l := libvirtProject(t, "tofu")
	// Up to 0.9.4 an audio device's id is computed, and later it is required.
	body := domain09("vm", "destroy = { timeout = 5 }\ndevices = { audios = [{ none = {} }] }")
	l.writeFor("0.9.0", body)
	l.try("plan").exits(1).says("from 0.9.1", "this project uses 0.9.0", "-upstream")

	l.writeFor("0.9.2", body)
	const id = "0b1f3c52-6f1e-4d5a-9c57-2f4d0e8a7b10"
	l.define(`<domain type="qemu"><name>vm</name><uuid>` + id + `</uuid><memory>131072</memory><os><type>hvm</type></os>
		<devices><audio id="1" type="none"/></devices></domain>`)
	l.file("terraform.tfstate", `{"version": 4, "serial": 1, "lineage": "old", "terraform_version": "1.6.0", "resources": [{"mode": "managed", "type": "libvirt_domain",
		"name": "vm", "provider": "provider[\"registry.opentofu.org/dmacvicar/libvirt\"]", "instances": [{"schema_version": 0, "attributes": {
		"name": "vm", "type": "qemu", "uuid": "`+id+`", "memory": 131072, "os": {"type": "hvm"}, "destroy": {"graceful": null, "timeout": 5},
		"devices": {"audios": [{"id": 1, "none": {}}]}}}]}]}`)
	l.planIsEmpty()
}
