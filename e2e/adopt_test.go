//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// text returns one of the project's files.
func (p *project) text(name string) result { p.t.Helper(); return p.exec("cat", name).exits(0) }

// onlyImports applies what adopt wrote, and checks that it was all imports.
func (p *project) onlyImports(count int) {
	p.t.Helper()
	p.exec(p.engine, "fmt", "-check", "-diff", "adopted.tf").exits(0)
	p.converge().says(fmt.Sprintf("%d to import, 0 to add, 0 to change, 0 to destroy", count))
}

// oldState writes a state of resources, which are JSON objects that lack their
// mode, and have PROVIDER for the address of source.
func (p *project) oldState(source string, resources ...string) {
	p.t.Helper()
	host := "registry.terraform.io"
	if filepath.Base(p.engine) == "tofu" {
		host = "registry.opentofu.org"
	}
	all := strings.ReplaceAll(`{"mode":"managed",`+strings.Join(resources, `},{"mode":"managed",`)+"}", "PROVIDER", `"provider":"provider[\"`+host+"/"+source+`\"]"`)
	p.file("terraform.tfstate", `{"version":4,"terraform_version":"1.6.0","serial":1,"lineage":"old","outputs":{},"resources":[`+all+`]}`)
}

// dependent is a resource in the state that any other value than this replaces.
func dependent(name, value string) string {
	return fmt.Sprintf(`"type":"terraform_data","name":%q,"provider":"provider[\"terraform.io/builtin/terraform\"]",
		"instances":[{"attributes":{"id":"1","triggers_replace":{"value":%q,"type":"string"}}}]`, name, value)
}

func TestAdoptHandMadeDomains(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.handMade()
	l.virsh("start", "legacy")
	for _, name := range []string{"outside", "outside-data"} {
		if out, err := l.daemon.Command("qemu-img", "create", "-f", "qcow2", "/var/lib/libvirt/"+name+".qcow2", "1000001K").CombinedOutput(); err != nil {
			t.Fatal(err, string(out))
		}
	}
	l.define(`<domain type='qemu'><name>1 "My" ${vm}</name><description>a "b" ${c} $${d} %{e} \n
	second line </description><memory unit='KiB'>100001</memory><vcpu current='1'>2</vcpu><os firmware='efi'><type machine='q35'>hvm</type></os>
<features><acpi/></features><devices>
<disk type='file' device='cdrom'><target dev='sda' bus='sata'/></disk>
<disk type='file'><driver type='qcow2'/><source file='/var/lib/libvirt/outside.qcow2'/><target dev='vda'/></disk>
<disk type='file'><driver type='qcow2'/><source file='/var/lib/libvirt/outside-data.qcow2'/><target dev='vdb'/></disk>
<interface type='direct'><mac address='52:54:00:00:00:01'/><source dev='eth0' mode='bridge'/></interface>
<interface type='user'/><interface type='bridge'><source bridge='br7'/></interface></devices></domain>`)
	l.define(`<domain type='qemu'><name>Legacy</name><memory unit='MiB'>8</memory><os><type>hvm</type></os></domain>`)

	other := &lab{project: newProject(t, "tofu", l.daemon.URI), daemon: l.daemon, image: l.image}
	other.set(`running = false
  user_data = "#cloud-config\npassword: sesame\n"
  protect   = true
  timeouts  = { create = "600s" }
  networks  = [{}]
  disks     = { data = { size = "1g" } }`)
	other.apply()
	host := func() string {
		text := l.virsh("list", "--all") + strings.Join(l.files(), " ")
		for id := range strings.FieldsSeq(l.virsh("list", "--all", "--uuid")) {
			text += l.virsh("dumpxml", "--inactive", id)
		}
		return text
	}
	before := host()

	l.try("adopt", "legacy", "nobody").exits(1).says(`no guest with the name or id "nobody"`)
	l.exec("ls", "-A").omits(".")
	l.run("adopt").says(`guestform_machine.legacy_2: "legacy"`, "guestform_machine.vm_1_my_vm", `"vm" (`, "another guestform project", "Wrote adopted.tf")
	l.text("adopted.tf").says(`memory = "96MiB"`, `vdb = { volume = "default/photos.qcow2" }`, l.macs("legacy"), "52:54:00:00:00:01 is on no network")
	l.run("adopt").says("the import block at adopted.tf:", "nothing to adopt")
	l.run("adopt", "vm").says("guestform state rm", "Wrote adopted_2.tf")
	l.text("adopted_2.tf").omits("sesame", "provider")
	l.onlyImports(4)
	equal(t, "the host", host(), before)
	l.run("adopt").says("it is in the state as guestform_machine.legacy", "nothing to adopt")
}

func TestAdoptOnProxmox(t *testing.T) {
	simulated(t, func(c *cluster) {
		c.sim.Do("POST /nodes/pve1/qemu", "vmid=300", "name=web", "scsi0=local-lvm:10", "scsi1=local-lvm:1,serial=root", "scsi2=local-lvm:1,serial=logs",
			"ide2=local-lvm:cloudinit", "ide0=none,media=cdrom", "bios=ovmf", "efidisk0=local-lvm:1,efitype=4m,pre-enrolled-keys=1",
			"net0=e1000,bridge=vmbr0,tag=7", "sockets=2", "cores=2", "tags=b;a", "ciuser=admin", "cipassword=sesame", "onboot=1",
			"ipconfig0=ip=192.0.2.7/24", "description=${one}\n\"two\"\n")
		c.sim.Do("POST /nodes/pve1/qemu/300/status/start")
		c.sim.Do("POST /nodes/pve2/qemu", "vmid=301", "name=web")
		c.sim.Do("POST /nodes/pve2/qemu", "vmid=302")
		c.sim.Do("POST /nodes/pve1/qemu", "vmid=9000", "name=golden", "scsi0=local-lvm:1")
		c.sim.Do("POST /nodes/pve1/qemu/9000/template")
		c.sim.Do("POST /nodes/pve1/qemu/9000/clone", "newid=303", "name=linked")
		c.sim.Do("POST /nodes/pve1/lxc", "vmid=304", "hostname=old", "ostemplate="+c.archive, "rootfs=local-lvm:4", "mp0=local-lvm:2,mp=/srv", "unprivileged=0",
			"net0=name=eth0,bridge=vmbr0,ip=192.0.2.8/24,gw=192.0.2.1,ip6=auto", "nameserver=192.0.2.53")
		c.sim.Do("POST /pools", "poolid=lab")
		c.sim.Do("PUT /pools/lab", "vms=304")
		if err := c.sim.Configure(304, map[string]string{"mp1": "/mnt/media,mp=/media"}); err != nil {
			c.t.Fatal(err)
		}
		c.file("versions.tf", "terraform {\n  required_providers {}\n}\n")
		writes := c.writes()

		c.try("adopt", "web", "9000").exits(1).says("give one of the ids 300, 301")
		c.run("adopt").says("it is a template", "it has no name", "Edited versions.tf")
		c.text("adopted.tf").says("cpus = 4", `firmware = "efi-secure"`, `mp0 = { size = "2GiB", path = "/srv" }`, `scsi1 = { size = "1GiB" }`,
			`pool = "lab"`, `tags = ["a", "b"]`, "privileged = true").omits("sesame", "token")
		c.onlyImports(4)
		equal(c.t, "writes", c.writes(), writes)
	})
}

func TestAdoptFromLibvirtState(t *testing.T) {
	onEitherEngine(t, func(t *testing.T, engine string) {
		l := newLab(t, engine)
		l.handMade()
		l.virsh("start", "legacy")
		ids := map[string]string{"legacy": l.domain("legacy").UUID}
		for _, name := range []string{"a", "b"} {
			l.define(`<domain type='qemu'><name>` + name + `</name><memory unit='MiB'>64</memory><os><type>hvm</type></os></domain>`)
			ids[name] = l.domain(name).UUID
		}
		const requirement = "terraform {\n  required_providers {\n    libvirt = { source = \"dmacvicar/libvirt\" }\n  }\n}\n"
		l.file("main.tf", requirement+`
variable "uri" {}

provider "libvirt" {
  uri = var.uri
}

resource "libvirt_pool" "images" {
  name = "default"
}

resource "libvirt_volume" "disk" {
  name = "legacy.qcow2"
  pool = "default"
}

resource "libvirt_domain" "vm" {
  name = "legacy"
  disk {
    volume_id = libvirt_volume.disk.id
  }
}

module "node" {
  source   = "./node"
  for_each = toset(["a", "b"])
  name     = each.key
}

resource "terraform_data" "dns" {
  triggers_replace = "${libvirt_domain.vm.id} ${libvirt_volume.disk.id} ${module.node["b"].ids[0]}"
  depends_on       = [libvirt_domain.vm, libvirt_volume.disk]
}
`)
		l.file("site.auto.tfvars", fmt.Sprintf("uri = %q\n", l.daemon.URI))
		if err := os.Mkdir(filepath.Join(l.dir, "node"), 0o755); err != nil {
			t.Fatal(err)
		}
		l.file("node/main.tf", requirement+`
variable "name" {}

resource "libvirt_domain" "this" {
  count = 1
  name  = var.name
}

output "ids" {
  value = [for vm in libvirt_domain.this : vm.uuid]
}
`)
		inModule := func(name string) string {
			return fmt.Sprintf(`"module":"module.node[\"%s\"]","type":"libvirt_domain","name":"this",PROVIDER,
				"instances":[{"index_key":0,"attributes":{"id":3,"uuid":%q,"name":%[1]q}}]`, name, ids[name])
		}
		const disk = "/var/lib/libvirt/images/legacy.qcow2"
		l.oldState("dmacvicar/libvirt", inModule("a"), inModule("b"), dependent("dns", ids["legacy"]+" "+disk+" "+ids["b"]),
			`"type":"libvirt_pool","name":"images",PROVIDER,"instances":[{"attributes":{"id":"p","name":"default"}}]`,
			`"type":"libvirt_volume","name":"disk",PROVIDER,"instances":[{"attributes":{"id":"`+disk+`","name":"legacy.qcow2","pool":"default"}}]`,
			`"type":"libvirt_domain","name":"vm",PROVIDER,"instances":[{"attributes":{"id":"`+ids["legacy"]+`","name":"legacy"},"dependencies":["libvirt_volume.disk"]}]`)
		before, state, main := l.everything(), l.stateText(), l.text("main.tf").stdout

		l.run("adopt").says("move it with -from-state", "nothing to adopt")
		l.try("adopt", "-from-state", "a").exits(1).says("covers all of module.node.libvirt_domain.this", `also name "b"`)
		l.run("adopt", "-from-state", "legacy").says("libvirt_pool.images", "libvirt_domain.vm.id is now guestform_machine.vm.id", "needs the provider dmacvicar/libvirt")
		equal(t, "the backup", l.text(".guestform/before_adopt/main.tf").stdout, main)
		l.run("adopt", "-from-state").says("Wrote adopted_2.tf, node/adopted_2.tf")
		l.run("adopt", "-from-state").says("nothing to adopt")
		equal(t, "the state", l.stateText(), state)
		l.exec(l.engine, "fmt", "-check", "-diff", "-recursive").exits(0)

		l.onlyImports(3)
		l.text("terraform.tfstate").omits("dmacvicar")
		equal(t, "the host", l.everything(), before)
	})
}

func TestAdoptFromProxmoxState(t *testing.T) {
	simulated(t, func(c *cluster) {
		c.sim.Do("POST /nodes/pve2/qemu", "vmid=100", "name=web", "scsi0=local-lvm:2", "net0=virtio=BC:24:11:00:00:01,bridge=vmbr0")
		c.sim.Do("POST /nodes/pve1/lxc", "vmid=101", "hostname=ct", "ostemplate="+c.archive, "rootfs=local-lvm:1")
		// Only the old provider's settings lead to the cluster.
		c.env = slices.DeleteFunc(c.env, func(s string) bool {
			return strings.HasPrefix(s, "GUESTFORM_TOKEN=") || strings.HasPrefix(s, "SSL_CERT_FILE=") || strings.HasPrefix(s, "GUESTFORM_URL=")
		})
		id, secret, _ := strings.Cut(c.sim.Token(), "=")
		c.env = append(c.env, "TF_VAR_secret="+secret)
		source, vm, container, pool, vmID := "bpg/proxmox", "proxmox_virtual_environment_vm", "proxmox_virtual_environment_container", "proxmox_virtual_environment_pool", "100"
		settings := fmt.Sprintf("endpoint = %q\n insecure = true\n api_token = local.token\n}\nlocals {\n token = \"%s=${var.secret}\"", c.sim.URL+"/", id)
		if filepath.Base(c.engine) == "terraform" {
			source, vm, container, pool, vmID = "telmate/proxmox", "proxmox_vm_qemu", "proxmox_lxc", "proxmox_pool", "pve1/qemu/100"
			settings = fmt.Sprintf("pm_tls_insecure = true\n pm_api_token_id = %q\n pm_api_token_secret = var.secret", id)
			c.env = append(c.env, "PM_API_URL="+c.sim.URL+"/api2/json")
		}
		c.file("main.tf", fmt.Sprintf(`terraform {
 required_providers { proxmox = { source = %q } }
 backend "local" {}
}
variable "secret" {}
provider "proxmox" {
 %s
}
resource %q "vm" {
 for_each = toset(["web"])
 lifecycle { prevent_destroy = true }
}
resource %q "ct" {}
resource %q "lab" {}
resource "terraform_data" "dns" { triggers_replace = join(",", values(%[3]s.vm)[*].id) }
`, source, settings, vm, container, pool))
		state := func(mac string) {
			c.oldState(source, dependent("dns", vmID),
				`"type":"`+vm+`","name":"vm",PROVIDER,"instances":[{"index_key":"web","attributes":{"id":"`+vmID+`","vm_id":100,"node_name":"pve2","name":"web","pool":"lab","network":[{"macaddr":"`+mac+`"}]}}]`,
				`"type":"`+container+`","name":"ct",PROVIDER,"instances":[{"attributes":{"id":"101","vm_id":101,"node_name":"pve1","hostname":"ct"}}]`,
				`"type":"`+pool+`","name":"lab",PROVIDER,"instances":[{"attributes":{"id":"lab"}}]`)
		}
		writes := c.writes()

		state("BC:24:11:00:00:02")
		c.try("adopt", "-from-state", "-state=terraform.tfstate").exits(1).says("belong to another guest", "none of the MAC addresses")
		c.exec("ls").omits("adopted")
		state("bc:24:11:00:00:01")
		c.run("adopt", "-from-state").says(pool + ".lab").omits("To do")
		c.text("adopted.tf").says("prevent_destroy = true", "insecure = true").omits(secret)
		c.onlyImports(2)
		c.text("terraform.tfstate").omits(source)
		equal(c.t, "writes", c.writes(), writes)
	})
}
