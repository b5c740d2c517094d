resource "libvirt_pool" "pool" {
  name   = "own"
  type   = "dir"
  target = { path = "/var/lib/libvirt/own" }
}

resource "libvirt_volume" "disk" {
  name     = "disk.raw"
  pool     = libvirt_pool.pool.name
  capacity = 8 * 1024 * 1024
}

resource "libvirt_network" "lan" {
  name      = "lan"
  autostart = var.edited
  forward   = { mode = "nat" }
  domain    = { name = "lan.test" }
  ips = [{
    address = "${local.net}.1"
    prefix  = 24
    dhcp    = { ranges = [{ start = "${local.net}.100", end = "${local.net}.200" }] }
  }]
}

resource "libvirt_domain" "vm" {
  name        = "vm"
  type        = "qemu"
  title       = "one machine"
  memory      = var.edited ? 128 : 96
  memory_unit = "MiB"
  vcpu        = var.edited ? 2 : 1
  autostart   = true
  cpu         = { mode = "maximum" }
  os          = { type = "hvm", boot_devices = [{ dev = "hd" }, { dev = "network" }] }
  devices = {
    disks      = [{ source = { file = { file = libvirt_volume.disk.path } }, target = { dev = "vda", bus = "virtio" } }]
    interfaces = [{ mac = { address = "52:54:00:00:00:01" }, model = { type = "virtio" }, source = { network = { network = libvirt_network.lan.name } } }]
    channels   = [{ source = { unix = {} }, target = { virt_io = { name = "org.qemu.guest_agent.0" } } }]
    rngs       = [{ model = "virtio", backend = { random = "/dev/urandom" } }]
  }
}
