resource "proxmox_pool" "pool" {
  poolid  = var.name
  comment = var.edited ? "Edited" : "A pool"
}

resource "proxmox_vm_qemu" "uefi" {
  name        = var.edited ? "${var.name}-renamed" : "${var.name}-uefi"
  vmid        = var.id + 1
  target_node = var.node
  pool        = proxmox_pool.pool.poolid
  power_state = "stopped"
  tags        = "lab"
  bios        = "ovmf"
  machine     = "q35"
  qemu_os     = var.edited ? "l26" : "l24"
  tablet      = var.edited
  hotplug     = "network,disk"
  memory      = 1024
  boot        = "order=virtio0;ide2"
  cpu { cores = 2 }
  startup_shutdown {}
  efidisk {
    storage = var.own
    efitype = "4m"
  }
  disk {
    slot = "ide2"
    type = "cdrom"
  }
  disk {
    slot    = "virtio0"
    type    = "disk"
    storage = var.own
    size    = "1G"
    format  = "qcow2"
    serial  = "system"
  }
  network {
    id        = 0
    model     = "virtio"
    bridge    = "vmbr0"
    mtu       = 1400
    queues    = 2
    rate      = 12
    link_down = !var.edited
  }
}
