resource "libvirt_pool" "pool" {
  name = "own"
  type = "dir"
  target { path = "/var/lib/libvirt/own" }
}

resource "libvirt_volume" "base" {
  name   = "base.img"
  pool   = libvirt_pool.pool.name
  source = local.image
}

resource "libvirt_volume" "overlay" {
  name             = "overlay.qcow2"
  base_volume_name = libvirt_volume.base.name
  base_volume_pool = libvirt_pool.pool.name
}

resource "libvirt_volume" "raw" {
  name   = "disk.raw"
  format = "raw"
  size   = (var.edited ? 16 : 8) * 1024 * 1024
}

resource "libvirt_cloudinit_disk" "seed" {
  name           = "seed.iso"
  user_data      = "#cloud-config\nhostname: ${var.edited ? "b" : "a"}\n"
  network_config = var.edited ? "version: 2\nethernets: {}\n" : null
}

resource "libvirt_ignition" "ignition" {
  name    = "config.ign"
  content = jsonencode({ ignition = { version = var.edited ? "3.4.0" : "3.3.0" } })
}

resource "libvirt_combustion" "combustion" {
  name    = "script"
  content = "#!/bin/sh\n"
}
