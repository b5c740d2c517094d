//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/proxmox/sim"
)

func (c *cluster) move(node string, ids ...int) {
	c.t.Helper()
	for _, id := range ids {
		if err := c.sim.Move(id, node); err != nil {
			c.t.Fatal(err)
		}
	}
}

func (c *cluster) telmateFiles(name string) {
	c.t.Helper()
	files, err := os.ReadFile("testdata/telmate/" + name + ".tf")
	if err != nil {
		c.t.Fatal(err)
	}
	c.file("main.tf", string(files))
}

func TestTelmateVMsTutorial(t *testing.T) {
	onEitherEngine(t, func(t *testing.T, engine string) {
		c := dialectProject(t, engine, sim.Options{Nodes: []sim.Node{{Name: "pve01"}}, Storages: []sim.Storage{{Name: "local", Type: sim.NFS}}})
		c.copyShared("tutorials/telmate-vms")
		c.env = append(c.env, "PM_API_TOKEN_ID=", "TF_VAR_ssh_key="+bpgKey)
		c.sim.Do("POST /nodes/pve01/qemu", "vmid=9000", "name=centos-8-stream-template", "scsi0=local:8,format=qcow2", "ide2=local:cloudinit",
			"serial0=socket", "vga=serial0", "net0=virtio,bridge=vmbr0", "ciuser=centos")
		c.sim.Do("POST /nodes/pve01/qemu/9000/template")

		c.converge()
		c.hasKeys(100, `name=server-\d`, "description=My terraformed server", "cores=2", "cpu=host", "memory=2048", "onboot=1", "ostype=l26", "boot=cdn", "bootdisk=scsi0",
			"scsi0=local:100/.*qcow2,iothread=1,size=10G", "scsi1=local:100/.*,iothread=1,size=100G", "unused0=", "ide2=.*cloudinit.*", "vga=serial0", "ciuser=centos",
			`ipconfig0=.*ip=192.168.1.1\d/24.*`, "sshkeys=(%20)+ssh-ed25519%20.*")
		if state := c.attributesByName()["my_servers"]; state["ssh_host"] != "192.168.1.10" || !strings.HasPrefix(fmt.Sprint(state["id"]), "pve01/qemu/10") {
			t.Errorf("the first VM has the id %v and the ssh_host %v", state["id"], state["ssh_host"])
		}

		c.edit("vm.tf", "    network {", "    disk {\n      size = \"50G\"\n      type = \"scsi\"\n      storage = \"local\"\n    }\n    network {")
		c.apply().says("0 added, 3 changed, 0 destroyed")
		for id := 100; id < 103; id++ {
			c.hasKeys(id, "scsi0=.*size=10G", "scsi1=.*size=100G", "scsi2=local:.*size=50G")
			equal(t, "boots", c.simGuest(id).Boots, 1)
		}
		if long() {
			c.planIsEmpty()
		}
		c.destroy()
		equal(t, "guests", len(c.sim.Guests()), 1)
	})
}

func TestTelmateLXCTutorial(t *testing.T) {
	onEitherEngine(t, func(t *testing.T, engine string) {
		c := dialectProject(t, engine, sim.Options{Nodes: []sim.Node{{Name: "pve-01"}, {Name: "pve-02"}, {Name: "pve-03"}}})
		c.copyShared("tutorials/telmate-lxc")
		for _, node := range []string{"pve-01", "pve-02", "pve-03"} {
			c.putFile(node, "local:vztmpl/debian-12-standard_12.7-1_amd64.tar.zst", []byte("\x28\xb5\x2f\xfd"))
		}
		c.apply()
		for _, g := range c.sim.Guests() {
			n := g.Name[len(g.Name)-1:]
			equal(t, "node", g.Node, "pve-0"+n)
			c.hasKeys(g.ID, "cores=4", "memory=4096", "swap=0", "unprivileged=1", "rootfs=local-lvm:.*size=20G", "net0=.*gw=10.0.42.1,.*ip=10.0.42.1"+n+"/24.*")
			if n == "1" {
				c.move("pve-02", g.ID)
			}
		}
		c.run("plan", "-detailed-exitcode").says("(acme-php-1) has moved to pve-02")
		// A restore can make a container privileged, which is no reason to replace it.
		if err := c.sim.Configure(c.sim.Guests()[0].ID, map[string]string{"unprivileged": "0"}); err != nil {
			t.Fatal(err)
		}
		c.try("apply", "-auto-approve", "-allow-data-loss").exits(1).says("has unprivileged = false, which Proxmox cannot change")
		equal(t, "guests", len(c.sim.Guests()), 3)
		c.destroy()
		equal(t, "guests", len(c.sim.Guests()), 0)
	})
}

// TestTelmateRecordedState has upstream's state plan empty, and then makes the same guests, and the same state.
func TestTelmateRecordedState(t *testing.T) {
	t.Parallel()
	c, configs := recordedProject(t, "telmate-3.0.2-rc09")
	upstream, before := c.attributesByName(), c.writes()
	c.run("plan", "-detailed-exitcode").omits("Warning")
	equal(t, "writes", c.writes(), before)

	if long() {
		c.apply("-replace=proxmox_vm_qemu.vm[0]", "-replace=proxmox_lxc.ct").says("2 added", "2 destroyed")
		c.isAsRecorded(upstream, configs)
	}
}

func TestTelmateHasNoTraps(t *testing.T) {
	t.Parallel()
	for _, version := range []int{9, 8}[:sized(1, 2)] {
		t.Run(fmt.Sprint("pve", version), func(t *testing.T) {
			t.Parallel()
			c := packerProject(t, version)
			c.telmateFiles("lab")
			useToken := func(token string) {
				id, secret, _ := strings.Cut(token, "=")
				c.env = append(c.env, "PM_API_TOKEN_ID="+id, "PM_API_TOKEN_SECRET="+secret)
			}
			if long() {
				useToken(c.sim.NewToken("blind", nil))
				c.try("apply", "-auto-approve").exits(1).says("privilege separation")
			}
			useToken(c.leastToken(version))
			c.edit("main.tf", `"10G"`, `"8G"`)
			c.refuses("shrink", "10GiB")
			c.edit("main.tf", `"8G"`, `"10G"`)

			// Parallel clones take ids of their own, through locks and lost replies.
			if err := c.sim.Inject(sim.Rule{Match: `^POST .*/clone$`, Faults: []sim.Fault{sim.LockTimeout, sim.TimeoutDone}, Times: 2}); err != nil {
				t.Fatal(err)
			}
			c.apply().says("VM 201 (mute) has reported no address", "qemu-guest-agent")
			equal(t, "guests", len(c.sim.Guests()), 6)
			if state := c.attributesByName()["web"]; state["ssh_host"] == "" || state["ssh_host"] != state["default_ipv4_address"] || state["ssh_port"] != "22" {
				t.Errorf("the VM is reached at %v, port %v", state["ssh_host"], state["ssh_port"])
			}
			data, boots := c.simGuest(300).Config["mp3"], c.simGuest(200).Boots

			// Guests that were moved are followed, and nothing inherited shows in the plan.
			c.move("pve3", 200, 300)
			c.sim.ForgetRequests()
			c.run("plan", "-detailed-exitcode").says("VM 200 (web) has moved to pve3", "Container 300 (ct) has moved to pve3")
			if calls := c.sim.Count("/200/agent/"); calls > 1 {
				t.Errorf("a refresh asked the agent %d times", calls)
			}

			// Disks grow and come, before the ones that are there, with no restart and no move.
			c.edit("main.tf", `"10G"`, `"12G"`)
			c.edit("main.tf", "#more disks", "disk {\n    slot = \"scsi1\"\n    storage = \"nas\"\n    size = 8\n  }")
			c.edit("main.tf", "#more mounts", "mountpoint {\n    key = \"1\"\n    slot = 1\n    mp = \"/logs\"\n    storage = \"nas\"\n    size = \"1G\"\n  }")
			c.apply().says("0 added, 2 changed, 0 destroyed")
			c.hasKeys(200, "scsi0=.*size=12G.*", "scsi1=.*size=8G.*", "scsi5=.+", "ide0=nas:iso/tools.iso,.*", "vga=qxl", "serial0=socket", "unused0=")
			c.hasKeys(300, "mp3="+data, "mp1=nas:.*mp=/logs.*size=1G")
			equal(t, "boots", c.simGuest(200).Boots, boots)
			equal(t, "node", c.simGuest(200).Node, "pve3")

			// An edit of target_node migrates, also under HA, and one of cloud-init's inputs keeps the VM.
			useToken(c.sim.Token())
			c.edit("main.tf", `"pve1" # web`, "\"pve2\"\n  hastate = \"started\"")
			c.edit("main.tf", `"pve1" # ct`, `"pve2"`)
			c.edit("main.tf", "one.yaml", "two.yaml")
			c.edit("main.tf", `"secret"`, `"another"`)
			c.apply().says("0 added, 2 changed, 0 destroyed", "assword matters only when a guest is made")
			c.hasKeys(200, "cicustom=user=nas:snippets/two.yaml")
			for _, id := range []int{200, 300} {
				if g := c.simGuest(id); g.Node != "pve2" || !g.Running {
					t.Errorf("guest %d is on %s, running: %t", id, g.Node, g.Running)
				}
			}
			equal(t, "boots", c.simGuest(200).Boots, boots+1)
			equal(t, "id", fmt.Sprint(c.attributesByName()["ct"]["id"]), "pve2/lxc/300")

			// What was imported is neither replaced nor changed.
			c.run("state", "rm", "proxmox_vm_qemu.web", "proxmox_lxc.ct")
			c.file("imports.tf", "import {\n  to = proxmox_vm_qemu.web\n  id = \"pve2/qemu/200\"\n}\nimport {\n  to = proxmox_lxc.ct\n  id = \"pve2/lxc/300\"\n}\n")
			before := c.writes()
			c.apply().says("2 imported, 0 added, 0 changed, 0 destroyed")
			equal(t, "writes", c.writes(), before)
			if long() {
				c.edit("main.tf", `"12G"`, `"13G"`)
				c.converge().says("0 added, 1 changed, 0 destroyed")
				c.hasKeys(200, "scsi0=.*size=13G.*", "scsi5=.+", "vga=qxl", "serial0=socket", "unused0=")
			}

			// The ids of two guests go to strangers, which a destroy leaves alone.
			for _, id := range []int{100, 300} {
				if err := c.sim.Recycle(id); err != nil {
					t.Fatal(err)
				}
			}
			c.destroy()
			var left []string
			for _, g := range c.sim.Guests() {
				left = append(left, g.Name)
			}
			equal(t, "guests", fmt.Sprint(left), "[stranger stranger packer]")
		})
	}
}

// TestTelmateArguments gives guests nearly every argument of each line, and takes most away again.
func TestTelmateArguments(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, version int, files string) *cluster {
		t.Parallel()
		c := packerProject(t, version)
		// Host devices and folders are for root's own login alone.
		c.env = append(c.env, "PM_API_TOKEN_ID=", "PM_USER=root@pam", "PM_PASS="+c.sim.Password())
		c.telmateFiles(files)
		return c
	}
	t.Run("2", func(t *testing.T) {
		onlyIfLong(t)
		c := start(t, 8, "line2")
		c.converge().says("The template has that disk in scsi0")
		c.hasKeys(400, "scsi0=nas:400/.*,backup=0,cache=writeback,discard=on,iops_rd=100,.*size=11G.*", "virtio0=", "virtio1=local-lvm:.*size=2G", "scsi5=.+", "ide2=nas:.*cloudinit.*",
			"net0=virtio=(?i:bc:24:11:00:00:aa),bridge=vmbr0,firewall=1,mtu=1400,queues=2,rate=5,tag=10", "net1=e1000=.*link_down=1", "vga=std,memory=16", "serial1=socket",
			"usb0=host=1234:5678,usb3=1", "hostpci0=.*0000:01:00.*rombar=0", "balloon=256", "vcpus=1", "numa=1", "startup=order=2", "tags=a;b", "args=-no-hpet", "ostype=l26", "cores=2")
		c.hasKeys(401, "ide2=nas:iso/tools.iso,media=cdrom.*", "sata0=nas:.*size=1G")
		c.hasKeys(403, "hostname=copy", "rootfs=local-lvm:.*size=2G", "unprivileged=1")
		equal(t, "running", c.simGuest(401).Running, false)
		volume, _, _ := strings.Cut(c.simGuest(401).Config["sata0"], ",")

		c.env = append(c.env, "TF_VAR_full=false")
		c.converge().says("0 added, 2 changed, 0 destroyed")
		c.hasKeys(400, "scsi0=nas:[^,]*,size=11G", "virtio1=", "unused0=local-lvm:.*", "scsi5=.+", "serial0=socket", "net0=virtio=(?i:bc:24:11:00:00:aa),bridge=vmbr0,queues=2,rate=5",
			"net1=", "vga=", "serial1=", "usb0=", "hostpci0=", "balloon=", "vcpus=", "startup=", "tags=", "args=", "cipassword=")
		c.hasKeys(401, "ide2=", "sata0=", "scsi0="+volume+",size=1G", "unused0=")
	})
	t.Run("3", func(t *testing.T) {
		c := start(t, 9, "line3")
		c.converge().omits("does not apply", "no effect")
		c.hasKeys(400, `cpu=host,flags=\+aes;-md-clear`, "cores=2", "vcpus=1", "cpulimit=2", "cpuunits=200", "affinity=0-1", "startup=order=0,up=5", "onboot=1", "ciupgrade=0",
			"scsi0=nas:.*qcow2,aio=native,backup=0,cache=writeback,discard=on,iops_wr_max=9,iothread=1,mbps_rd=1.5,serial=root,size=1G,ssd=1", "virtio3=local-lvm:.*,replicate=0,ro=1,size=512M",
			"ide0=nas:iso/tools.iso,media=cdrom.*", "ide1=none,media=cdrom", "ide2=nas:.*cloudinit.*", "efidisk0=nas:.*efitype=4m.*", "tpmstate0=nas:.*version=v2.0",
			"net2=virtio=.*tag=7", "usb1=host=1-2,usb3=1", "usb2=host=spice", "hostpci3=0000:01:00,pcie=1,vendor-id=0x10de", "rng0=.*max_bytes=1024.*",
			"smbios1=.*serial=ZHM9bm9jbG91ZA==,uuid=.{36}", "nameserver=192.0.2.1 192.0.2.2", "description=Managed by Terraform.")
		c.hasKeys(401, "cores=2", "cpu=host", "description=old words", "onboot=1", "startup=order=1", "scsi0=nas:9000/base.*", "usb0=host=1234:5678")
		c.hasKeys(402, "features=mount=nfs,nesting=1", "mp0=/srv,.*mp=/srv.*", "mp1=nas:.*backup=1.*", "net1=name=eth1,.*ip6=auto.*tag=3.*", "nameserver=192.0.2.1", "startup=order=1")
		equal(t, "linked_vmid", fmt.Sprint(c.attributesByName()["renamed"]["linked_vmid"]), "9000")
		equal(t, "pool", c.simGuest(400).Pool, "lab")
		equal(t, "pool's id", fmt.Sprint(c.attributesByName()["pool"]["id"]), "pools/lab")
		c.text("requests.log").says("POST /api2/json/pools: 200").omits(c.sim.Password())
		mac := strings.Split(c.simGuest(400).Config["net2"], ",")[0]
		if !long() {
			return
		}

		// The second VM's arguments get their new names, which changes nothing.
		c.env = append(c.env, "TF_VAR_full=false")
		c.converge().says("0 added, 4 changed, 0 destroyed")
		equal(t, "pool", c.simGuest(400).Pool, "")
		iso, err := c.sim.ReadVolume("pve1", "nas:iso/tf-ci-vm.iso")
		if files, bad := cloudinit.ReadISO(iso); err != nil || bad != nil || len(files) != 2 || string(files["user-data"]) != "#cloud-config\nhostname: two\n" {
			t.Errorf("the cloud-init disk holds %q: %v, %v", files, err, bad)
		}
		c.hasKeys(400, "sata0=nas:iso/tf-ci-vm.iso,media=cdrom.*", "cpu=host", "cores=1", "vcpus=", "cpulimit=", "affinity=", "startup=", "onboot=", "scsi0=nas:[^,]*,replicate=0,size=1G", "virtio3=", "ide0=", "ide2=",
			"efidisk0=.+", "net0=", "net2="+mac+",bridge=vmbr0", "usb1=", "hostpci3=", "rng0=", "nameserver=")
		c.hasKeys(402, "features=", "mp0=", "mp1=nas:.*size=2G", "net1=", "nameserver=", "startup=")
		c.destroy()
		if _, err := c.sim.ReadVolume("pve1", "nas:iso/tf-ci-vm.iso"); err == nil || len(c.sim.Guests()) != 1 || len(c.list("/pools", nil)) != 0 {
			t.Error("a destroy has left a guest, the pool or the cloud-init disk")
		}
	})
}
