//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
)

// TestBPGArguments gives guests nearly every argument, and takes most away again.
func TestBPGArguments(t *testing.T) {
	t.Parallel()
	c := dialectProject(t, "terraform", sim.Options{Storages: []sim.Storage{{Name: "nas", Type: sim.NFS}}})
	// Host devices and folders are for root's own login alone.
	c.env = append(c.env, "PROXMOX_VE_API_TOKEN=", "PM_VE_USERNAME=root@pam", "PROXMOX_VE_PASSWORD="+c.sim.Password())
	c.putFile("pve1", "nas:vztmpl/debian.tar.gz", []byte("\x1f\x8b"))
	files, err := os.ReadFile("testdata/bpg/everything.tf")
	if err != nil {
		t.Fatal(err)
	}
	c.file("main.tf", string(files))

	c.converge().omits("Warning")
	c.hasKeys(400, "agent=enabled=1,fstrim_cloned_disks=1,type=virtio", `cpu=cputype=host,flags=\+pcid;\+aes`, "cpulimit=1.5", "vcpus=3", "ivshmem=size=16,name=vm-400-ivshmem",
		"numa1=cpus=2-3,memory=512,policy=preferred", "boot=order=ide3;sata0;scsi0;net0", "scsi0=.*qcow2,.*iops_wr=500,.*mbps_rd=100,.*serial=scsi0,.*", "sata0=.*raw,.*",
		"net0=virtio=(?i:bc:24:11:00:00:aa),.*tag=10", "net1=", "net2=e1000=.*link_down=1.*", "hostpci2=host=0000:01:00,pcie=1,rombar=0,x-vga=0", "scsi1=.*cloudinit.*",
		"ipconfig0=", "ipconfig1=.*ip=dhcp.*", "smbios1=.*serial=ZHM9bm9jbG91ZDtoPWV2ZXJ5dGhpbmc=.*uuid=.{36}", "startup=order=3,up=0", "tags=(?i:a;b)", "ciupgrade=0")
	c.hasKeys(401, "features=keyctl=1,mount=nfs;cifs,nesting=1", "mp0=/srv,.*ro=1.*", "mp1=nas:.*mp=/data.*", "net1=name=eth1,.*ip=192.0.2.11/24,ip6=auto.*", "nameserver=192.0.2.1")
	c.hasKeys(403, "net0=name=eth0,bridge=vmbr0,.*ip=192.0.2.20/24.*", "unprivileged=1")
	uuid := c.attributesByName()["vm"]["smbios"].([]any)[0].(map[string]any)["uuid"].(string)

	if long() {
		// An import reads all that the files say, and the files that it writes say nothing else.
		imported := newProject(t, "tofu", "")
		imported.env = append(c.env[:len(c.env):len(c.env)], "GUESTFORM_ENGINE="+imported.engine)
		imported.file("main.tf", "terraform {\n  required_providers { proxmox = { source = \"bpg/proxmox\" } }\n}\n"+
			"import {\n  to = proxmox_virtual_environment_vm.vm\n  id = \"pve1/400\"\n}\nimport {\n  to = proxmox_virtual_environment_container.ct\n  id = \"401\"\n}\n")
		imported.run("plan", "-generate-config-out="+filepath.Join(imported.dir, "generated.tf"))
		imported.converge().says("2 imported, 0 added, 0 changed, 0 destroyed")
	}

	c.env = append(c.env, "TF_VAR_full=false")
	c.converge().says("0 added, 3 changed, 0 destroyed")
	c.hasKeys(400, "cpu=qemu64", "memory=512", "cores=1", "scsihw=virtio-scsi-pci", "scsi0=nas:400/.*size=1G,ssd=1", "smbios1=uuid="+uuid, "unused0=.+", "unused1=.+",
		"net0=virtio=(?i:bc:24:11:00:00:aa),bridge=vmbr0,firewall=0", "net2=", "numa0=", "hostpci2=", "usb0=", "audio0=", "watchdog=", "rng0=", "serial0=", "ivshmem=",
		"efidisk0=", "ide3=", "scsi1=", "cipassword=", "sshkeys=", "ipconfig1=", "startup=", "tags=", "args=", "description=", "vcpus=", "hugepages=")
	c.hasKeys(401, "features=", "mp0=", "mp1=nas:.*size=2G", "rootfs=nas:[^,]*,size=2G", "net0=name=eth0,bridge=vmbr0,hwaddr=[^,]*,type=veth", "net1=", "dev0=", "nameserver=")
	c.hasKeys(403, "net0=name=eth0,bridge=vmbr0,hwaddr=[^,]*,type=veth")
	if long() {
		c.destroy()
		equal(t, "guests", len(c.sim.Guests()), 0)
	}
}

const bpgImages = `
terraform {
  required_providers { proxmox = { source = "bpg/proxmox" } }
}
provider "proxmox" {
  random_vm_ids      = true
  random_vm_id_start = 5000
  random_vm_id_end   = 5999
}
resource "proxmox_virtual_environment_vm" "base" {
  name      = "base"
  node_name = "pve1"
  template  = true
  disk {
    interface    = "virtio0"
    datastore_id = "nas"
    import_from  = "nas:import/one.qcow2"
    size         = 2
  }
}
resource "proxmox_virtual_environment_vm" "copy" {
  node_name           = "pve2"
  pool_id             = "red"
  reboot              = true
  reboot_after_update = false
  clone {
    vm_id = proxmox_virtual_environment_vm.base.vm_id
    full  = false
  }
  memory { dedicated = 512 }
}
resource "proxmox_virtual_environment_vm" "imaged" {
  name      = "imaged"
  node_name = "pve1"
  started   = false
  disk {
    interface = "scsi0"
    file_id   = "nas:import/one.qcow2"
  }
}
`

// TestBPGImagesAndPolicies covers the arguments that say how a VM is made and handled.
func TestBPGImagesAndPolicies(t *testing.T) {
	t.Parallel()
	c := dialectProject(t, "tofu", sim.Options{Storages: []sim.Storage{{Name: "local-lvm", Type: sim.LVMThin}, {Name: "nas", Type: sim.NFS}}})
	for _, name := range []string{"one", "two"} {
		c.putFile("pve1", "nas:import/"+name+".qcow2", simtest.QCOW2(1<<30))
	}
	c.sim.Do("POST /pools", "poolid=red")
	c.sim.Do("POST /pools", "poolid=blue")
	c.file("main.tf", bpgImages)
	guest := func(name string) sim.Guest {
		id, _ := strconv.Atoi(c.state(name).Attributes.ID)
		return c.simGuest(id)
	}

	c.apply()
	if g := guest("copy"); g.ID/1000 != 5 || g.Pool != "red" || g.Boots != 2 || g.Node != "pve2" || !guest("base").Template {
		t.Errorf("the clone is %+v", g)
	}
	c.hasKeys(guest("copy").ID, `virtio0=nas:\d+/base-.*/vm-.*size=2G.*`)
	c.hasKeys(guest("imaged").ID, "scsi0=local-lvm:.*size=8G.*")

	c.edit("main.tf", `"red"`, `"blue"`)
	c.edit("main.tf", "512", "1024")
	c.edit("main.tf", `file_id   = "nas:import/one`, `file_id   = "nas:import/two`)
	c.converge("-allow-data-loss").says("1 added, 1 changed, 1 destroyed", "needs a restart")
	if g := guest("copy"); g.Pool != "blue" || g.Boots != 2 || g.Pending["memory"] != "1024" {
		t.Errorf("the clone is %+v", g)
	}
	if long() {
		c.destroy()
		equal(t, "guests", len(c.sim.Guests()), 0)
	}
}
