package doctor

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func traps() map[string]tree {
	return map[string]tree{
		"pasted text": {"main.tf": usesNative + `resource "guestform_machine" "a" {
⟦` + "\u00a0\u00a0" + `¦  ⟧name = "a" ⟪error pasted-character⟫
⟦` + "\u00a0\u00a0" + `¦  ⟧image = ⟦“debian:13”¦"debian:13"⟧ ⟪error pasted-character⟫
  description = "no` + "\u00a0" + `break ${join(⟦\",\"¦","⟧, [{ a = "x" }[⟦\"a\"¦"a"⟧]])}" ⟪error escaped-quote⟫
  memory = ⟦2048¦"2gib"⟧ ⟪error size-unit⟫
}`},
		"syntax": {
			"main.tf": "variable \"a\" {\n  default = ⟦= ¦⟧1 ⟪error syntax⟫\n}\n", "b.tf": `output "a" { value = var.a }`,
			"c.tf.json": "{\n\"locals\": {\"b\": ⟦oops¦1⟧} ⟪error syntax⟫\n}",
		},
		"declared twice": {"main.tf": "variable \"a\" {}\nvariable \"⟦a¦b⟧\" {} ⟪error syntax⟫\n"},
		"references": {
			"main.tf": `⟦¦variable "gateway" {}⟧
variable "key" {}
locals {
  a = "${var.gateway}" ⟪error undeclared⟫
  b = local.⟦aa¦a⟧ ⟪error undeclared⟫
  c = [for var in [{ x = 1 }] : var.x]
  d = file("⟦absent¦run⟧.tpl") ⟪error missing-file⟫
  e = fileexists("absent") ? file("absent") : try(file("absent"), "")
  f = templatefile("run.tpl", {})
}
module "m" { source = "./⟦absent¦m⟧" } ⟪error missing-file⟫`,
			"m/main.tf": "", "run.tpl": "#!/bin/sh\necho ⟦¦$⟧${HOME} ⟪error template⟫\n",
			"prod.tfvars": "gateway = \"x\"\nkey = ⟦file(\"k.pub\")¦\"k.pub\"⟧ ⟪error tfvars-expression⟫\n",
		},
		"types of variables": {
			"main.tf": `variable "wait" { type = number }
resource "terraform_data" "a" {}
module "m" {
  source = "./m"
  names  = ⟦"a"¦["a"]⟧ ⟪error variable-type⟫
  whole  = terraform_data.a
}`,
			"m/main.tf":        "variable \"names\" { type = list(string) }\nvariable \"whole\" { type = object({ id = string }) }",
			"terraform.tfvars": `wait = ⟦"60s"¦"60"⟧ ⟪error variable-type⟫`,
		},
		"no source": {
			"main.tf":   usesLibvirt08 + `module "m" { source = "./m" }`,
			"m/main.tf": "⟦¦" + usesLibvirt08 + `⟧resource "libvirt_domain" "a" {} ⟪error provider-source⟫`,
		},
		"native": {"main.tf": usesNative + `provider "guestform" { accelerator = "⟦fast¦auto⟧" } ⟪error invalid-value⟫
variable "sizes" { default = { a = ⟦20¦"20G"⟧ } }
resource "guestform_volume" "v" { ⟪error invalid-value⟫
  ⟦¦name = "v"⟧
  size = ⟦50¦"50 GB"⟧ ⟪error size-unit⟫
}
resource "guestform_machine" "a" {
  count = 3
  name  = "a${count.index}"
  image = "debian:13"
  ⟦cpu¦cpus⟧ = 2 ⟪error unknown-argument⟫
  tags  = ⟦"web"¦["web", "web"]⟧ ⟪error invalid-value⟫
  ssh_keys = ["⟦ssh-rsa ...¦` + publicKey + `⟧"] ⟪error ssh-key⟫
  disks = {
    kept = { volume = guestform_volume.v.id }
    data = { size = var.sizes.a } ⟪error size-unit⟫
  }
  networks = [
    { bridge = "br0" },
    { address = "10.0.0.5⟦¦/24⟧" }, ⟪error invalid-value⟫
    { ⟦brige¦bridge⟧ = "br1" }, ⟪warning unknown-argument⟫
  ]
  timeouts ⟦¦= ⟧{ create = "5m" } ⟪error invalid-value⟫
  user_data = <<-EOT
    #cloud-config
    hostname: ${guestform_volume.v.id}
    ⟦pakages¦packages⟧: [vim] ⟪warning cloud-init⟫
    runcmd: ⟦reboot¦[reboot]⟧ ⟪error cloud-init⟫
  EOT
  lifecycle { prevent_destroy = true }
}`},
		"libvirt 0.9 in a module": {
			"main.tf": usesLibvirt09 + `variable "vms" { type = map(object({ ram = number })) }
module "vm" {
  source   = "./vm"
  for_each = var.vms
  ram      = each.value.ram
}`,
			"a.auto.tfvars": `vms = { a = { ram = 2048 }, b = { ram = 2048 } }`,
			"vm/main.tf": requires("kvm", "dmacvicar/libvirt", "") + `variable "ram" {}
resource "libvirt_volume" "root" {
  provider = kvm
  name     = "root"
  capacity = 20⟦¦ * 1024 * 1024 * 1024⟧ ⟪warning size-unit⟫
  target   = { format = { type = "qcow2" } }
}
resource "libvirt_cloudinit_disk" "init" { provider = kvm }
resource "libvirt_volume" "iso" {
  provider = kvm
  name     = "first-boot"
  create   = { content = { url = libvirt_cloudinit_disk.init.path } }
}
locals {
  disks = [for v in [libvirt_volume.root] : { ⟪error disk-driver⟫
    source = { file = { file = v.path } }
    ⟦¦driver = { type = "qcow2" }⟧
  }]
}
resource "libvirt_domain" "vm" { ⟪warning cpu-model⟫
  provider = kvm
  name     = "vm"
  memory   = var.ram ⟪error memory-unit⟫
  ⟦¦memory_unit = "mib"
  cpu = { mode = "host-model" }⟧
  os = {
    firmware = "efi" ⟪warning secure-boot⟫
    ⟦¦firmware_info = { features = [{ name = "enrolled-keys", enabled = "no" }] }⟧
  }
  devices = {
    disks = concat(local.disks, [
      { source = { file = { file = "/srv/install.iso" } }, target = { bus = "sata" } },
      {
        source = { volume = { volume = libvirt_volume.iso.name } }
        target = { bus = "⟦sata¦virtio⟧" } ⟪warning sata-seed⟫
      },
    ])
    interfaces = [{ ⟦¦wait_for_ip = {}⟧ }]
  }
}
data "libvirt_domain_interface_addresses" "vm" {
  provider = kvm
  domain   = libvirt_domain.vm.id ⟪info address-wait⟫
}`,
		},
		"libvirt 0.9 with images that cannot cope": {"main.tf": usesLibvirt09 + `resource "libvirt_volume" "base" {
  name   = "base"
  create = { content = { url = "images/Rocky-9-GenericCloud.x86_64.qcow2" } }
}
resource "libvirt_volume" "top" {
  name          = "top"
  capacity      = 20 ⟪error size-unit⟫
  ⟦¦capacity_unit = "GiB"⟧
  backing_store = { path = libvirt_volume.base.path }
}
resource "libvirt_domain" "rocky" {
  memory = 2097152
  cpu    = { model = "⟦qemu64¦Haswell⟧" } ⟪error cpu-model⟫
  os = {
    firmware      = "efi"
    firmware_info = { features = ⟦reverse¦tolist⟧([{ name = "enrolled-keys" }, { name = "secure-boot" }]) } ⟪info firmware-order⟫
  }
  devices = { disks = [{ source = { volume = { volume = "top" } }, driver = { type = "⟦raw¦qcow2⟧" } }] } ⟪error disk-driver⟫
}
resource "libvirt_domain" "debian" {
  os          = { type_arch = "aarch64" }
  memory      = 2
  memory_unit = "⟦gigs¦G⟧" ⟪error memory-unit⟫
  devices = { disks = [
    { source = { file = { file = "/srv/debian-12-genericcloud-arm64.raw" } } },
    { source = { file = { file = "/srv/seed.iso" } }, target = { bus = "⟦sata¦scsi⟧" } }, ⟪error sata-seed⟫
  ] }
}`},
		"interface names": {
			"main.tf": usesLibvirt09 + `variable "address" {}
resource "libvirt_cloudinit_disk" "inline" {
  network_config = "version: 2\nethernets:\n  ⟦eth0¦ens3⟧: {dhcp4: true}\n" ⟪warning interface-name⟫
}
resource "libvirt_cloudinit_disk" "heredoc" {
  network_config = <<-EOT
    version: 2
    ethernets:
      eth0: ⟪warning interface-name⟫
        ⟦¦match: {driver: virtio_net}⟧
        addresses: [${var.address}]
  EOT
}
resource "libvirt_cloudinit_disk" "encoded" {
  network_config = yamlencode({
    version = 2
    ethernets = {
      ⟦eth1¦enp1s0⟧ = { addresses = [var.address] } ⟪warning interface-name⟫
    }
  })
}
resource "libvirt_cloudinit_disk" "file" { network_config = file("${path.module}/v1.yaml") }
resource "libvirt_cloudinit_disk" "template" {
  network_config = templatefile("net.tftpl", { nic = "⟦eth0¦ens3⟧", address = var.address, dns = ["9.9.9.9", "1.1.1.1"] })
}
data "template_file" "old" {
  template = file("old.cfg")
  vars     = { address = var.address }
}
resource "libvirt_cloudinit_disk" "old" { network_config = data.template_file.old.rendered }`,
			"v1.yaml":   "network:\n  version: 1\n  config:\n    - type: physical\n      name: eth0 ⟪warning interface-name⟫\n⟦¦      mac_address: \"52:54:00:aa:00:01\"\n⟧",
			"net.tftpl": "%{ for server in dns ~}\n# ${server}\n%{ endfor ~}\n# eth0\nversion: 2\nethernets:\n  ${nic}: ⟪warning interface-name⟫\n    addresses: [${address}]\n",
			"old.cfg":   "version: 2\nethernets:\n  lan:\n    match:\n      name: ⟦eth0¦en*⟧ ⟪warning interface-name⟫\n    addresses: [${address}]\n",
		},
		"libvirt 0.8": {"main.tf": usesLibvirt08 + `resource "libvirt_volume" "a" {
  source = "base.img"
  size   = ⟦10737418240¦null⟧ ⟪info source-and-size⟫
}
resource "libvirt_cloudinit_disk" "a" {
  user_data = "⟦¦#cloud-config\n⟧hostname: a\n" ⟪error cloud-init⟫
}
resource "libvirt_cloudinit_disk" "talos" { user_data = "version: v1alpha1\nmachine: {}\n" }
resource "libvirt_domain" "a" { memory = 2048 }`},
		"the other line": {"main.tf": requires("libvirt", "dmacvicar/libvirt", "⟦0.9.7¦0.8.3⟧") + `resource "libvirt_domain" "a" {
  memory = 2048
  disk { volume_id = "x" } ⟪error provider-version⟫
  network_interface { network_name = "default" }
}`},
		"bpg": {
			"main.tf": usesBPG + `variable "slot" { default = "ide2" }
provider "proxmox" {
  api_token = "me@pve!tf=YOUR_SECRET"
  ⟦¦ssh { username = "root" }⟧
}
resource "proxmox_virtual_environment_file" "router" {
  content_type = "snippets" ⟪warning snippet-ssh⟫
  ⟦dtastore¦datastore_id⟧ = "local" ⟪error unknown-argument⟫
  source_file { path = "router.yml" }
}
resource "proxmox_virtual_environment_vm" "a" {
  ⟦from_a_later_release = true¦⟧ ⟪error unsupported⟫
  agent { timeout = ⟦60¦"1m30s"⟧ } ⟪error agent-timeout⟫
  dynamic "initialization" {
    for_each = [var.slot]
    iterator = slot
    content {
      interface = slot.value ⟪error cloud-init-slot⟫
      ⟦user¦vendor⟧_data_file_id = proxmox_virtual_environment_file.router.id
      user_account { keys = ["` + publicKey + `"] } ⟪warning account-overridden⟫
    }
  }
  lifecycle {
    ignore_changes = [
      disk, cpu[0].cores,
      initialization⟦["user_account"]¦[0].user_account⟧, ⟪warning ignore-changes⟫
    ]
  }
}
resource "proxmox_virtual_environment_vm" "off" {
  count = 0
  agent { timeout = 60 }
}`,
			"terraform.tfvars": `slot = "⟦enp6s18¦scsi30⟧"`,
			"router.yml": "#cloud-config\n⟦hostname: r¦write_files: []⟧ ⟪warning cloud-init⟫\nvyos_config_commands:\n" +
				"  - set system login user a authentication public-keys k key '⟦AAAA...¦" + strings.Fields(publicKey)[1] + "⟧' ⟪warning ssh-key⟫\n",
		},
		"Telmate": {"main.tf": usesTelmate + `resource "proxmox_vm_qemu" "a" {
  ipconfig12 = "ip=dhcp"
  sshkeys = <<⟦¦-⟧EOT
    ` + publicKey + `⟪warning ssh-key⟫
  EOT
}
resource "proxmox_lxc" "a" {
  count           = 2
  target_node     = "n${count.index}"
  ssh_public_keys = "⟦ssh-rsa ....¦` + publicKey + `⟧" ⟪error ssh-key⟫
}`},
		"what a dialect lacks": {
			"main.tf": usesBPG + `module "m" { source = "./m" }
resource "terraform_data" "a" {}
provider "proxmox" {
  otp = ⟦terraform_data.a.id¦null⟧ ⟪warning unsupported⟫
}`,
			"m/main.tf": usesBPG + `⟦resource "proxmox_virtual_environment_dns" "a" { count = 0 }¦⟧ ⟪error unsupported⟫
resource "proxmox_virtual_environment_container" "a" {
  dynamic "idmap" {
    for_each = [⟦"uid"¦⟧]
    content { type = idmap.value } ⟪error unsupported⟫
  }
}`,
		},
		"a release that is not served": {"main.tf": `terraform {
  required_providers {
    proxmox = { source = "bpg/proxmox", version = "⟦0.66.0¦0.77.0⟧" } ⟪error unsupported⟫
  }
}`},
		"JSON": {"main.tf.json": `{
"terraform": {"required_providers": {"proxmox": {"source": "bpg/proxmox"}, "libvirt": {"source": "dmacvicar/libvirt"}, "guestform": {"source": "guestform/guestform"}}},
"variable": {"t": {"type": "string", "default": "⟦60¦60s⟧"}},
"resource": {
  "guestform_machine": {"a": {"//": "a comment", "name": "a", "image": "debian:13", "depends_on": ["libvirt_domain.a"],
    "memory": ⟦2¦"2G"⟧}}, ⟪error size-unit⟫
  "libvirt_cloudinit_disk": {"a": {
    "network_config": "version: 2\nid: ${libvirt_domain.a.id}\nethernets:\n  ⟦eth0¦ens3⟧: {}\n"}}, ⟪warning interface-name⟫
  "libvirt_domain": {"a": {"cpu": {"mode": "maximum"}, "devices": {"disks": [
    {"source": {"file": {"file": "/a.qcow2"}}⟦¦, "driver": {"type": "qcow2"}⟧} ⟪error disk-driver⟫
  ]}}},
  "proxmox_virtual_environment_vm": {"a": {
    "agent": [{"timeout": "${var.t}"}], ⟪error agent-timeout⟫
    "description": "a\nb\n${var.⟦u¦t⟧}", ⟪error undeclared⟫
    "dynamic": {"initialization": {"for_each": ["⟦eth0¦ide0⟧"], "content": {
      "interface": "${initialization.value}"}}}, ⟪error cloud-init-slot⟫
    "lifecycle": {"ignore_changes": ["initialization⟦¦[0]⟧.dns"]} ⟪warning ignore-changes⟫
  }}
}}`},
	}
}

func TestTrapsAndTheirMendedTwins(t *testing.T) {
	source := regexp.MustCompile(`(source"? ?[=:] ")(\w+/\w+")`)
	spellings := map[string]func(name, text string) (string, string){
		"clean": func(name, text string) (string, string) { return name, text },
		"CRLF and BOM": func(name, text string) (string, string) {
			return name, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
		},
		".tofu with a registry host in capitals": func(name, text string) (string, string) {
			return regexp.MustCompile(`\.tf(\.json)?$`).ReplaceAllString(name, ".tofu$1"), source.ReplaceAllStringFunc(text, func(match string) string {
				parts := source.FindStringSubmatch(match)
				return parts[1] + "registry.example.org/" + strings.ToUpper(parts[2])
			})
		},
	}
	t.Setenv("GUESTFORM_ENGINE", "")
	for name, files := range traps() {
		t.Run(name, func(t *testing.T) {
			for spelling, respell := range spellings {
				respelt := tree{}
				for name, text := range files {
					name, text = respell(name, text)
					respelt[name] = text
				}
				for _, mended := range []bool{false, true} {
					plain, want := respelt.version(mended)
					expect(t, spelling, examineFiles(t, plain.write(t)), want...)
				}
			}
		})
	}
}

func TestFixSaysWhereTheValueComesFrom(t *testing.T) {
	plain, _ := traps()["bpg"].version(false)
	says(t, examineFiles(t, plain.write(t)), "The value comes from terraform.tfvars:1.", "Write datastore_id.", "Write initialization[0].user_account.", `Write "60s"`)
}

func TestDocsListEveryCode(t *testing.T) {
	found := func(pattern string, paths ...string) (codes []string) {
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
				codes = append(codes, match[1])
			}
		}
		return slices.Sorted(slices.Values(codes))
	}
	declared := found(`(?:Code|ProblemKind) = "(.*)"`, "codes.go", "../project/config.go")
	if documented := found("(?m)^\\| `([a-z-]+)` \\| (?:error|warning|info)", "../../docs/doctor.md"); !slices.Equal(declared, documented) {
		t.Errorf("declared   %q\ndocumented %q", declared, documented)
	}
}
