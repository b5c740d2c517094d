//go:build linux

package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/guestform/guestform/internal/testbed"
)

func TestLibvirt08ReadsTheHostOverItsOwnSSHParameters(t *testing.T) {
	t.Parallel()
	onlyIfLong(t)
	l := libvirtProject(t, "tofu")
	server := testbed.StartSSHD(t, l.daemon)
	l.env = append(l.env, "KEYS="+filepath.Dir(server.KeyFile))
	declare := func(trust string) {
		l.writeFor("0.8.3", fmt.Sprintf(`provider "libvirt" { uri = "qemu+ssh://%s@127.0.0.1:%d/system?sshauth=privkey&keyfile=$KEYS/%s&%s" }
			data "libvirt_node_info" "host" {}
			data "libvirt_node_devices" "systems" { capability = "system" }
			data "libvirt_node_device_info" "system" { name = one(data.libvirt_node_devices.systems.devices) }
			output "kind" { value = data.libvirt_node_device_info.system.capability[0].type }
			output "memory" { value = data.libvirt_node_info.host.memory_total_kb > 65536 }`, server.User.Name, server.Port, filepath.Base(server.KeyFile), trust))
	}
	l.file("nobody", "")
	declare("knownhosts=" + filepath.Join(l.dir, "nobody"))
	l.try("plan").exits(1).says("Cannot reach the hypervisor")
	for _, trust := range []string{"knownhosts=" + server.KnownHosts, "no_verify=1"} {
		declare(trust)
		l.run("plan").says("memory = true", `kind = "system"`)
	}
}

func TestLibvirt08DomainOutlivesItsVolumesAndNetwork(t *testing.T) {
	t.Parallel()
	onlyIfLong(t)
	o := oldProject(t, "tofu")
	o.daemon.AddDefaultNetwork(t)
	declare := func(volume string) {
		o.declare("memory = 64\n"+oldDisks("a")+nested("disk", "volume_id = libvirt_volume.data.id; scsi = true")+
			nested("network_interface", `network_id = libvirt_network.lan.id; addresses = ["10.108.4.9"]`),
			`resource "libvirt_volume" "data" {`+"\nname = \""+volume+"\"\nsize = 8388608\n}",
			`resource "libvirt_network" "lan" {`+"\nname = \"lan\"\nbridge = \"old108d\"\naddresses = [\"10.108.4.0/24\"]\n}")
	}
	declare("one")
	o.apply()
	id, mac, boot := o.domain("vm").UUID, o.macs("vm"), o.boot()

	o.converge("-replace=libvirt_network.lan")
	o.isPluggedIn("vm", "old108d")
	o.shows("net-dumpxml lan", "<host mac='"+mac+"' name='vm' ip='10.108.4.9'/>")
	equal(t, "the guest's boot", o.boot(), boot)

	o.virsh("net-update", "lan", "delete", "ip-dhcp-host", "<host name='vm'/>", "--live", "--config")
	declare("two")
	o.converge("-allow-data-loss").says("1 to add, 1 to change, 1 to destroy")
	o.shows("dumpxml vm", id, mac, "<domain type='qemu' id=")
	o.shows("net-dumpxml lan", "10.108.4.9")
	equal(t, "the disks", o.drives("vm"), "vda=a sda=two")
	o.destroy()
}

func TestLibvirt08DomainThatTheStateLostIsTakenBack(t *testing.T) {
	t.Parallel()
	onlyIfLong(t)
	o := oldProject(t, "tofu")
	o.daemon.AddDefaultNetwork(t)
	o.declare("running = false\n" + nested("disk", `volume_id = "`+oldPool+`a"; scsi = true`) + nested("network_interface", `network_name = "default"`) +
		styledBy(`<xsl:template match="/domain/memory/text()">80</xsl:template>`))
	o.apply()
	before := o.everything()
	o.lose("terraform.tfstate")
	o.converge()
	equal(t, "the host", o.everything(), before)
	equal(t, "its id", o.state("vm").Attributes.ID, o.domain("vm").UUID)
}
