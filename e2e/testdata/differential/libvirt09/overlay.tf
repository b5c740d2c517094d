# Nothing here is edited: upstream fails to change a seed's volume, or a running domain.

resource "libvirt_volume" "base" {
  name   = "base.qcow2"
  pool   = "default"
  target = { format = { type = "qcow2" } }
  create = { content = { url = local.image } }
}

resource "libvirt_volume" "root" {
  name          = "root.qcow2"
  pool          = "default"
  capacity      = 2 * 1024 * 1024 * 1024
  target        = { format = { type = "qcow2" } }
  backing_store = { path = libvirt_volume.base.path, format = { type = "qcow2" } }
}

resource "libvirt_cloudinit_disk" "seed" {
  name      = "seed"
  user_data = "#cloud-config\nhostname: a\n"
  meta_data = "instance-id: one\n"
}

resource "libvirt_volume" "disc" {
  name   = "seed.iso"
  pool   = "default"
  create = { content = { url = libvirt_cloudinit_disk.seed.path } }
}

resource "libvirt_domain" "vm" {
  name        = "vm"
  type        = "qemu"
  memory      = 96
  memory_unit = "MiB"
  vcpu        = 1
  running     = true
  os          = { type = "hvm", type_machine = "q35" }
  features    = { acpi = true }
  devices = {
    disks = [
      {
        driver = { name = "qemu", type = "qcow2" }
        source = { volume = { pool = "default", volume = libvirt_volume.root.name } }
        target = { dev = "vda", bus = "virtio" }
      },
      {
        device = "cdrom"
        driver = { name = "qemu", type = "raw" }
        source = { volume = { pool = "default", volume = libvirt_volume.disc.name } }
        target = { dev = "sda", bus = "sata" }
      },
    ]
    interfaces = [{ model = { type = "virtio" }, source = { network = { network = "default" } } }]
    serials    = [{ target = { port = 0, type = "isa-serial" } }]
  }
}
