resource "libvirt_pool" "pool" {
  name    = "own"
  type    = "dir"
  target  = { path = "/var/lib/libvirt/own", permissions = { mode = "0755" } }
  create  = { autostart = false }
  destroy = { delete = true }
}

resource "libvirt_volume" "disk" {
  name     = "disk.qcow2"
  pool     = libvirt_pool.pool.name
  capacity = 8 * 1024 * 1024
  target   = { format = { type = "qcow2" }, compat = "1.1", permissions = { mode = "0640" } }
}

resource "libvirt_cloudinit_disk" "seed" {
  name           = "seed"
  user_data      = "#cloud-config\nhostname: ${var.edited ? "b" : "a"}\n"
  meta_data      = "instance-id: one\n"
  network_config = "version: 2\nethernets: {}\n"
}

resource "libvirt_ignition" "ignition" {
  name    = "ignition"
  content = jsonencode({ ignition = { version = "3.4.0" } })
}

resource "libvirt_volume" "ignition" {
  name   = "config.ign"
  pool   = libvirt_pool.pool.name
  create = { content = { url = libvirt_ignition.ignition.path } }
}

resource "libvirt_combustion" "combustion" {
  name    = "script"
  content = "#!/bin/sh\n"
}
