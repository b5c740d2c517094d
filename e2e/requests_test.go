//go:build linux

package e2e

import (
	"fmt"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/sim"
)

// A plan takes one request for each guest, running or not. What all guests share has to fit in
// the rest of the 70 that a plan of 50 may take.
func TestRequestsForAFleet(t *testing.T) {
	const shared = 20
	machines := sized(24, 50)
	for name, files := range map[string]string{
		"native": `terraform {
  required_providers { guestform = { source = "guestform/guestform" } }
}
resource "guestform_machine" "vm" {
  count    = %d
  name     = "vm-${count.index}"
  image    = "template:9000"
  nodes    = ["pve1"]
  wait_for = "address"
}`,
		"bpg": namesBPG + `resource "proxmox_virtual_environment_vm" "vm" {
  count     = %d
  name      = "vm-${count.index}"
  node_name = "pve1"
  clone { vm_id = 9000 }
  agent { enabled = true }
  disk {
    interface = "scsi0"
    size      = 2
  }
}`,
		"telmate": `terraform {
  required_providers { proxmox = { source = "Telmate/proxmox", version = "2.9.14" } }
}
resource "proxmox_vm_qemu" "vm" {
  count       = %d
  name        = "vm-${count.index}"
  target_node = "pve1"
  clone       = "base"
  agent       = 1
  disk {
    type    = "scsi"
    storage = "local-lvm"
    size    = "2G"
  }
  network {
    model  = "virtio"
    bridge = "vmbr0"
  }
}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := dialectProject(t, "tofu", sim.Options{})
			if name == "native" {
				c.env = append(c.env, "GUESTFORM_URL="+c.sim.URL, "GUESTFORM_TOKEN="+c.sim.Token())
			}
			c.sim.Do("POST /nodes/pve1/qemu", "vmid=9000", "name=base", "template=1", "scsi0=local-lvm:1", "net0=virtio,bridge=vmbr0")
			c.file("main.tf", fmt.Sprintf(files, machines))
			c.sim.ForgetRequests()
			c.apply()
			equal(t, "machines started", c.sim.Count(`/status/start$`), machines)
			for _, common := range []string{`/9000/config$`, `/cluster/resources$`, `/cluster/nextid$`, `/pve1/qemu$`} {
				if n := c.sim.Count(common); n >= machines {
					t.Errorf("an apply of %d asked for %s %d times", machines, common, n)
				}
			}

			c.sim.ForgetRequests()
			c.run("plan", "-detailed-exitcode")
			equal(t, "guests read by a plan", c.sim.Count(`/qemu/\d+/`), machines)
			if n := c.sim.Count(""); n > machines+shared {
				t.Errorf("a plan of %d took %d requests", machines, n)
			}
		})
	}
}
