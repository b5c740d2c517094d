//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/sim"
)

const bpgKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEWZ3vAJYC0rHEwvlDrXkmUT2mZ1tmwdR0TMwyMzm0Vb test@example"

// attributesByName returns the attributes of the first instance of each resource in the state, by name.
func (p *project) attributesByName() map[string]map[string]any {
	p.t.Helper()
	var state struct {
		Resources []struct {
			Name      string
			Instances []struct{ Attributes map[string]any }
		}
	}
	if err := json.Unmarshal([]byte(p.stateText()), &state); err != nil {
		p.t.Fatal(err)
	}
	all := map[string]map[string]any{}
	for _, resource := range state.Resources {
		all[resource.Name] = resource.Instances[0].Attributes
	}
	return all
}

func (c *cluster) simGuest(id int) sim.Guest {
	c.t.Helper()
	g, found := c.sim.Guest(id)
	if !found {
		c.t.Fatalf("there is no guest %d", id)
	}
	return g
}

// hasKeys checks a guest's configuration against "KEY=PATTERN" pairs. An empty pattern is for an unset key.
func (c *cluster) hasKeys(id int, pairs ...string) {
	c.t.Helper()
	config := c.simGuest(id).Config
	for _, pair := range pairs {
		key, pattern, _ := strings.Cut(pair, "=")
		if !regexp.MustCompile("^(?:" + pattern + ")$").MatchString(config[key]) {
			c.t.Errorf("guest %d has %s=%q, want %q", id, key, config[key], pattern)
		}
	}
}

func (c *cluster) putFile(node, volume string, data []byte) {
	c.t.Helper()
	if err := c.sim.WriteVolume(node, volume, data); err != nil {
		c.t.Fatal(err)
	}
}

func TestBPGFleetTutorial(t *testing.T) {
	onEitherEngine(t, func(t *testing.T, engine string) {
		c := dialectProject(t, engine, sim.Options{Nodes: []sim.Node{{Name: "pve01"}}, Storages: []sim.Storage{
			{Name: "local"}, {Name: "local-lvm", Type: sim.LVMThin}, {Name: "vmdata", Type: sim.ZFS},
		}})
		c.copyShared("tutorials/bpg-fleet")
		c.mirrorLocalProvider()
		c.sim.Do("POST /nodes/pve01/qemu", "vmid=9100", "name=debian", "scsi0=vmdata:3", "ide2=vmdata:cloudinit", "serial0=socket", "vga=serial0", "net0=virtio,bridge=vmbr0")
		c.sim.Do("POST /nodes/pve01/qemu/9100/template")
		c.putFile("pve01", "local:snippets/base_vm.yaml", []byte("#cloud-config\n"))
		if err := os.Mkdir(filepath.Join(c.home, ".ssh"), 0o700); err != nil {
			t.Fatal(err)
		} else if err := os.WriteFile(filepath.Join(c.home, ".ssh/id_ed25519.pub"), []byte(bpgKey+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}

		before := c.writes()
		c.try("apply", "-auto-approve").exits(1).says(`write "60s" for seconds`, "needs type = string", "not a network interface", `Write "ide2"`)
		equal(t, "writes", c.writes(), before)

		// No engine takes "60s" for a number, so the variable's type has to change.
		c.edit("variables.tf", "\"agent_timeout\" {\n  type    = number", "\"agent_timeout\" {\n  type    = string")
		fixes := []string{"-var", "agent_timeout=60s", "-var", "cloud_init_interface=ide2"}
		c.apply(fixes...).says("ssh alex@10.0.100.20")
		c.hasKeys(100, "name=debian13-01", "description=Debian 13 VM", "cores=2", "memory=2048", "tags=debian13", "citype=nocloud", "ciuser=alex", "sshkeys=ssh-ed25519%20.*",
			"scsi0=vmdata:vm-100-disk-0,.*discard=on,iothread=1,.*size=20G.*", "ide2=local-lvm:vm-100-cloudinit,.*", "cicustom=vendor=local:snippets/base_vm.yaml",
			"ipconfig0=gw=10.0.100.1,ip=10.0.100.20/24", "nameserver=10.0.100.1", "serial0=socket", "vga=serial0")
		equal(t, "addresses", fmt.Sprint(c.attributesByName()["vm"]["ipv4_addresses"]), "[[127.0.0.1] [10.0.100.20]]")
		c.run(append([]string{"plan", "-detailed-exitcode"}, fixes...)...)
		c.run(append([]string{"destroy", "-auto-approve"}, fixes...)...)
		equal(t, "guests", len(c.sim.Guests()), 1)
	})
}

// TestBPGRecordedState has upstream's state plan empty, and then makes the same guests, and the same state.
func TestBPGRecordedState(t *testing.T) {
	t.Parallel()
	c, configs := recordedProject(t, "bpg-0.111.1")
	upstream, before := c.attributesByName(), c.writes()
	c.run("plan", "-detailed-exitcode").omits("Warning")
	// Release 0.77 wrote a state without these, and with cpu.units at its default.
	state := regexp.MustCompile(`"(amd_sev|hotplug|purge_on_destroy|delete_unreferenced_disks_on_destroy|timeout_move_disk|import_from|upgrade|idmap|wait_for_ip|ipv[46]|`+
		`environment_variables|entrypoint|host_managed|mknod|acl|quota|mount_options)":(null|true|false|1800|""|\{\}|\[\])`).ReplaceAllString(c.stateText(), `"absent_$1": null`)
	// Older ones left a VM's vm_id at -1, and an import still leaves a container's empty.
	state = strings.NewReplacer(`"units":0`, `"units":1024`, `"vm_id":100`, `"vm_id":-1`, `"vm_id":650`, `"vm_id":null`).Replace(state)
	equal(t, "guests without a vm_id", strings.Count(state, `"vm_id":-1`)+strings.Count(state, `"vm_id":null`), 2)
	c.file("terraform.tfstate", state)
	c.planIsEmpty()
	if long() {
		c.run("plan", "-detailed-exitcode", "-refresh=false")
	}
	equal(t, "writes", c.writes(), before)

	c.apply("-replace=proxmox_virtual_environment_vm.vm[0]", "-replace=proxmox_virtual_environment_container.ct").says("2 added", "2 destroyed")
	c.isAsRecorded(upstream, configs)
}

const bpgLab = `
terraform {
  required_providers { proxmox = { source = "bpg/proxmox" } }
}
resource "proxmox_virtual_environment_vm" "web" {
  name      = "web"
  vm_id     = 200
  node_name = "pve1" # web
  tags      = ["Web", "lab"]
  clone { vm_id = 9000 }
  agent { enabled = true }
  disk {
    interface    = "scsi0"
    datastore_id = "nas"
    size         = 10
  }
  #more disks
  cdrom {
    interface = "ide0"
    file_id   = "nas:iso/tools.iso"
  }
  initialization {
    datastore_id      = "nas"
    user_data_file_id = "nas:snippets/one.yaml"
    user_account { password = "first" }
  }
}
resource "proxmox_virtual_environment_vm" "pack" {
  count     = 3
  node_name = "pve2"
  started   = false
  clone {
    vm_id     = 9000
    node_name = "pve1"
  }
}
resource "proxmox_virtual_environment_vm" "mute" {
  name            = "mute"
  vm_id           = 201
  node_name       = "pve1"
  stop_on_destroy = true
  agent {
    enabled = true
    timeout = "1s"
  }
}
resource "proxmox_virtual_environment_container" "ct" {
  vm_id        = 300
  node_name    = "pve1" # ct
  unprivileged = true
  operating_system {
    template_file_id = "nas:vztmpl/debian.tar.gz"
    type             = "debian"
  }
  disk { datastore_id = "local-lvm" }
  network_interface { name = "eth0" }
  #more mounts
  mount_point {
    path   = "/data"
    volume = "local-lvm"
    size   = "2G"
  }
  initialization {
    hostname = "ct"
    ip_config {
      ipv4 { address = "dhcp" }
    }
    user_account { password = "secret" }
  }
}
`

// packerProject returns an empty project, beside a template of 10 GiB with devices of its own.
func packerProject(t *testing.T, version int) *cluster {
	c := dialectProject(t, engineFor(version), sim.Options{Version: version, Storages: []sim.Storage{{Name: "local-lvm", Type: sim.LVMThin}, {Name: "nas", Type: sim.NFS}}})
	for _, volume := range []string{"nas:vztmpl/debian.tar.gz", "nas:iso/tools.iso", "nas:snippets/one.yaml", "nas:snippets/two.yaml"} {
		c.putFile("pve1", volume, []byte("\x1f\x8b"))
	}
	c.sim.Do("POST /nodes/pve1/qemu", "vmid=9000", "name=packer", "scsi0=nas:10", "scsi5=nas:1", "scsihw=virtio-scsi-single", "net0=virtio,bridge=vmbr0",
		"vga=qxl", "serial0=socket", "cores=3", "ostype=l26", "description=built by Packer")
	c.sim.Do("POST /nodes/pve1/qemu/9000/template")
	c.sim.SetSystem("mute", sim.System{NoAgent: true})
	return c
}

// leastToken has no Sys privilege, and none that Proxmox 9 has dropped.
func (c *cluster) leastToken(version int) string {
	privileges := strings.Fields("VM.Allocate VM.Audit VM.Clone VM.Migrate VM.PowerMgmt VM.Config.CDROM VM.Config.CPU VM.Config.Cloudinit VM.Config.Disk VM.Config.HWType " +
		"VM.Config.Memory VM.Config.Network VM.Config.Options Datastore.Audit Datastore.AllocateSpace SDN.Use " + map[int]string{8: "VM.Monitor", 9: "VM.GuestAgent.Audit"}[version])
	return c.sim.NewToken("lab", map[string][]string{"/": privileges})
}

func TestBPGHasNoTraps(t *testing.T) {
	t.Parallel()
	for _, version := range []int{9, 8}[:sized(1, 2)] {
		t.Run(fmt.Sprint("pve", version), func(t *testing.T) {
			t.Parallel()
			c := packerProject(t, version)
			c.file("main.tf", bpgLab)
			c.env = append(c.env, "PROXMOX_VE_API_TOKEN="+c.leastToken(version))
			if long() {
				user := c.env
				c.env = append(user[:len(user):len(user)], "PROXMOX_VE_API_TOKEN="+c.sim.NewToken("blind", nil))
				c.try("apply", "-auto-approve").exits(1).says("privilege separation")
				c.env = user
			}
			c.edit("main.tf", "size         = 10", "size         = 8")
			c.refuses("shrink", "10GiB")
			c.edit("main.tf", "size         = 8", "size         = 10")

			// Parallel clones take ids of their own, through locks and lost replies.
			if err := c.sim.Inject(sim.Rule{Match: `^POST .*/clone$`, Faults: []sim.Fault{sim.LockTimeout, sim.TimeoutDone}, Times: 2}); err != nil {
				t.Fatal(err)
			}
			c.apply().says("VM 201 (mute) has reported no address", "qemu-guest-agent")
			equal(t, "guests", len(c.sim.Guests()), 7)
			if strings.Contains(c.stateText(), `"first"`) {
				t.Error("the state holds the cloud-init password")
			}
			data, boots := c.simGuest(300).Config["mp0"], c.simGuest(200).Boots

			// Guests that were moved are followed, and nothing inherited shows in the plan.
			for _, id := range []int{200, 300} {
				if err := c.sim.Move(id, "pve3"); err != nil {
					t.Fatal(err)
				}
			}
			c.sim.ForgetRequests()
			c.run("plan", "-detailed-exitcode").says("VM 200 (web) has moved to pve3", "Container 300 (ct) has moved to pve3")
			if calls := c.sim.Count("/200/agent/"); calls > 1 {
				t.Errorf("a refresh asked the agent %d times", calls)
			}

			// Disks grow and come, before the ones that are there, with no restart and no move.
			c.edit("main.tf", "size         = 10", "size         = 12")
			c.edit("main.tf", "clone { vm_id = 9000 }", "clone { vm_id = 9000 }\n  disk {\n    interface = \"scsi1\"\n    datastore_id = \"nas\"\n  }")
			c.edit("main.tf", "#more mounts", "mount_point {\n    path = \"/logs\"\n    volume = \"nas:1\"\n  }")
			c.apply().says("0 added, 2 changed, 0 destroyed")
			c.hasKeys(200, "scsi0=.*size=12G.*", "scsi1=.*size=8G.*", "scsi5=.+", "ide0=nas:iso/tools.iso,.*", "vga=qxl", "serial0=socket", "cores=3", "description=built by Packer", "scsihw=virtio-scsi-single")
			c.hasKeys(300, "mp0="+data, "mp1=nas:.*mp=/logs.*size=1G")
			equal(t, "boots", c.simGuest(200).Boots, boots)
			equal(t, "node", c.simGuest(200).Node, "pve3")

			// An edit of node_name migrates, also under HA, and one of cloud-init's inputs keeps the VM.
			c.sim.Do("POST /cluster/ha/resources", "sid=vm:200", "state=started")
			c.env = append(c.env, "PROXMOX_VE_API_TOKEN="+c.sim.Token())
			c.edit("main.tf", `"pve1" # web`, `"pve2"`)
			c.edit("main.tf", `"pve1" # ct`, `"pve2"`)
			c.edit("main.tf", "one.yaml", "two.yaml")
			c.edit("main.tf", `"first"`, `"second"`)
			c.edit("main.tf", `"secret"`, `"another"`)
			password := c.simGuest(200).Config["cipassword"]
			c.converge().says("0 added, 2 changed, 0 destroyed", "initialization.user_account.password matters only when a guest is made")
			c.hasKeys(200, "cicustom=user=nas:snippets/two.yaml")
			for _, id := range []int{200, 300} {
				if g := c.simGuest(id); g.Node != "pve2" || !g.Running {
					t.Errorf("guest %d is on %s, running: %t", id, g.Node, g.Running)
				}
			}
			if g := c.simGuest(200); g.Boots != boots+1 || g.Config["cipassword"] == password {
				t.Errorf("the VM booted %d times more, and has the password %q", g.Boots-boots, g.Config["cipassword"])
			}

			// What was imported is neither replaced nor changed.
			c.run("state", "rm", "proxmox_virtual_environment_vm.web", "proxmox_virtual_environment_container.ct")
			c.file("imports.tf", "import {\n  to = proxmox_virtual_environment_vm.web\n  id = \"pve2/200\"\n}\nimport {\n  to = proxmox_virtual_environment_container.ct\n  id = \"pve2/300\"\n}\n")
			before := c.writes()
			c.apply().says("2 imported, 0 added, 0 changed, 0 destroyed")
			equal(t, "writes", c.writes(), before)
			if long() {
				c.planIsEmpty()
			}

			// The ids of two guests go to strangers, which a destroy leaves alone.
			c.sim.Do("DELETE /cluster/ha/resources/vm:200")
			for _, id := range []int{100, 300} {
				if err := c.sim.Recycle(id); err != nil {
					t.Fatal(err)
				}
			}
			if long() {
				c.try("plan").says("id 300 now belongs to another guest")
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
