# What a guestform_machine makes, in the resources of dmacvicar/libvirt 0.9.

terraform {
  required_providers { libvirt = { source = "dmacvicar/libvirt" } }
}

variable "uri" { type = string }
variable "machines" { type = number }
variable "image" { type = string }
variable "key" { type = string }

provider "libvirt" { uri = var.uri }

resource "libvirt_volume" "image" {
  name   = "image.qcow2"
  pool   = "default"
  target = { format = { type = "qcow2" } }
  create = { content = { url = var.image } }
}

resource "libvirt_volume" "root" {
  count         = var.machines
  name          = "vm-${count.index}-root.qcow2"
  pool          = "default"
  capacity      = 1024 * 1024 * 1024
  target        = { format = { type = "qcow2" } }
  backing_store = { path = libvirt_volume.image.path, format = { type = "qcow2" } }
}

resource "libvirt_cloudinit_disk" "seed" {
  count     = var.machines
  name      = "vm-${count.index}"
  user_data = "#cloud-config\n${yamlencode({ ssh_authorized_keys = [var.key] })}"
  meta_data = yamlencode({ instance-id = "vm-${count.index}" })
}

resource "libvirt_volume" "seed" {
  count  = var.machines
  name   = "vm-${count.index}-seed.iso"
  pool   = "default"
  create = { content = { url = libvirt_cloudinit_disk.seed[count.index].path } }
}

resource "libvirt_domain" "vm" {
  count       = var.machines
  name        = "vm-${count.index}"
  type        = "qemu"
  memory      = 256
  memory_unit = "MiB"
  vcpu        = 1
  running     = false
  os          = { type = "hvm", type_machine = "q35" }

  devices = {
    disks = [
      {
        driver = { name = "qemu", type = "qcow2" }
        source = { volume = { pool = "default", volume = libvirt_volume.root[count.index].name } }
        target = { dev = "vda", bus = "virtio" }
      },
      {
        driver = { name = "qemu", type = "raw" }
        source = { volume = { pool = "default", volume = libvirt_volume.seed[count.index].name } }
        target = { dev = "vdb", bus = "virtio" }
      },
    ]
    interfaces = [{ model = { type = "virtio" }, source = { network = { network = "default" } } }]
  }
}
