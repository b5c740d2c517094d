//go:build linux

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

// testdata/format1 is what version 1 of the state, the markers and the seed record
// look like. Every later release must open it, so it is never regenerated.
func format1(name string) string {
	return string(must(os.ReadFile(filepath.Join("testdata/format1", name))))
}

// opensFormat1 checks the machine from its state, and then from its marker alone.
func (p *project) opensFormat1(driver, id string) {
	p.t.Helper()
	p.file("main.tf", format1("main.tf"))
	p.file("terraform.tfstate", format1(driver+"/state.json"))
	p.planIsEmpty()
	p.run("state", "rm", "guestform_machine.vm")
	p.run("import", "guestform_machine.vm", id)
	p.planIsEmpty()
	p.env = append(p.env, "TF_VAR_memory=96MiB")
	p.converge().says("0 added, 1 changed, 0 destroyed")
}

func TestFormat1OpensOnLibvirt(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.virsh("pool-define-as", "default", "dir", "--target", "/var/lib/libvirt/images")
	l.virsh("pool-start", "default", "--build")
	l.file("guestform.json", format1("libvirt/record.json"))
	for _, path := range regexp.MustCompile(`/var/lib/libvirt/images/[\w-]+\.(qcow2|iso)`).FindAllString(format1("libvirt/domain.xml"), -1) {
		if filepath.Ext(path) == ".iso" {
			l.exec("genisoimage", "-quiet", "-V", "cidata", "-J", "-o", l.daemon.HostPath(path), "guestform.json").exits(0)
		} else {
			l.virsh("vol-create-as", "default", filepath.Base(path), "1G", "--format", "qcow2")
		}
	}
	l.define(format1("libvirt/domain.xml"))
	l.opensFormat1("libvirt", "old")
	l.destroyLeavesOnlyBases(1)
}

func TestFormat1OpensOnProxmox(t *testing.T) {
	simulated(t, func(c *cluster) {
		var config map[string]string
		c.sim.Do("POST /nodes/pve1/qemu", "vmid=100", "scsi0=local-lvm:1", "scsi1=local-lvm:1", "scsi30=local-lvm:0.004")
		err := json.Unmarshal([]byte(format1("proxmox/config.json")), &config)
		if err == nil {
			err = c.sim.Configure(100, config)
		}
		if err != nil {
			c.t.Fatal(err)
		}
		c.opensFormat1("proxmox", "100")
		c.destroyLeavesNothing()
	})
}
