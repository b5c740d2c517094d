resource "libvirt_volume" "base" {
  name   = "base.qcow2"
  source = local.image
}

resource "libvirt_volume" "root" {
  name           = "root.qcow2"
  base_volume_id = libvirt_volume.base.id
  size           = 2 * 1024 * 1024 * 1024
}

resource "libvirt_volume" "data" {
  name   = "data.raw"
  format = "raw"
  size   = 8 * 1024 * 1024
}

resource "libvirt_cloudinit_disk" "seed" {
  name           = "seed.iso"
  user_data      = "#cloud-config\nhostname: ${var.edited ? "b" : "a"}\n"
  meta_data      = "instance-id: one\n"
  network_config = "version: 2\n"
}

resource "libvirt_domain" "vm" {
  name        = "vm"
  type        = "qemu"
  description = "one machine"
  memory      = var.edited ? 128 : 96
  vcpu        = var.edited ? 2 : 1
  autostart   = var.edited
  cloudinit   = libvirt_cloudinit_disk.seed.id

  disk {
    volume_id = libvirt_volume.root.id
  }
  disk {
    volume_id = libvirt_volume.data.id
  }
  network_interface {
    network_name = "default"
  }
  console {
    type        = "pty"
    target_type = "serial"
    target_port = "0"
  }
}
