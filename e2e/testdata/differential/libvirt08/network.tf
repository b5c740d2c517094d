resource "libvirt_pool" "pool" {
  name = "own"
  type = "dir"
  target {
    path = "/var/lib/libvirt/own"
  }
}

resource "libvirt_volume" "disk" {
  name = "disk.qcow2"
  pool = libvirt_pool.pool.name
  size = 16 * 1024 * 1024
}

resource "libvirt_network" "lan" {
  name      = "lan"
  mode      = "nat"
  domain    = "lan.test"
  addresses = ["${local.net}.0/24"]
  autostart = true
  dhcp {
    enabled = true
  }
  dns {
    enabled    = true
    local_only = true
    hosts {
      hostname = var.edited ? "b" : "a"
      ip       = "${local.net}.9"
    }
  }
}

resource "libvirt_ignition" "ignition" {
  name    = "boot.ign"
  content = jsonencode({ ignition = { version = "3.3.0" } })
}

resource "libvirt_domain" "vm" {
  name            = "vm"
  type            = "qemu"
  memory          = 64
  coreos_ignition = libvirt_ignition.ignition.id

  disk {
    volume_id = libvirt_volume.disk.id
  }
  network_interface {
    network_id = libvirt_network.lan.id
    hostname   = "vm"
    addresses  = ["${local.net}.20"]
    mac        = "52:54:00:00:00:01"
  }
}
