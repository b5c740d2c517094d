terraform {
  required_providers { proxmox = { source = "Telmate/proxmox", version = "~> 2.9" } }
}

variable "full" {
  type    = bool
  default = true
}

locals {
  full = var.full ? [1] : []
  bare = var.full ? [] : [1]
}

resource "proxmox_vm_qemu" "clone" {
  name                    = "clone"
  vmid                    = 400
  target_node             = "pve1"
  clone                   = "packer"
  cores                   = 2
  cloudinit_cdrom_storage = "nas"
  oncreate                = false
  desc                    = var.full ? "Some words\n" : null
  balloon                 = var.full ? 256 : null
  vcpus                   = var.full ? 1 : null
  numa                    = var.full ? true : null
  startup                 = var.full ? "order=2" : null
  tags                    = var.full ? "b,a" : null
  args                    = var.full ? "-no-hpet" : null
  cipassword              = var.full ? "first" : null
  ipconfig1               = var.full ? "ip=dhcp" : null
  hastate                 = var.full ? "stopped" : null
  machine                 = var.full ? "q35" : null
  disk {
    type    = "virtio"
    storage = "nas"
    size    = "11G"
    cache   = var.full ? "writeback" : null
    backup  = var.full ? false : null
    discard = var.full ? "on" : null
    iops_rd = var.full ? 100 : null
  }
  dynamic "disk" {
    for_each = local.full
    content {
      type    = "virtio"
      storage = "local-lvm"
      size    = "2048M"
      slot    = 1
    }
  }
  network {
    model    = "virtio"
    bridge   = "vmbr0"
    macaddr  = var.full ? "bc:24:11:00:00:aa" : null
    firewall = var.full ? true : null
    mtu      = var.full ? 1400 : null
    queues   = var.full ? 2 : null
    rate     = var.full ? 5 : null
    tag      = var.full ? 10 : null
  }
  dynamic "network" {
    for_each = local.full
    content {
      model     = "e1000"
      link_down = true
    }
  }
  dynamic "vga" {
    for_each = local.full
    content {
      memory = 16
    }
  }
  dynamic "serial" {
    for_each = local.full
    content {
      id   = 1
      type = "socket"
    }
  }
  dynamic "usb" {
    for_each = local.full
    content {
      host = "1234:5678"
      usb3 = true
    }
  }
  dynamic "hostpci" {
    for_each = local.full
    content {
      host = "0000:01:00"
    }
  }
}

resource "proxmox_vm_qemu" "installer" {
  name        = "installer"
  vmid        = 401
  target_node = "pve1"
  oncreate    = false
  iso         = var.full ? "nas:iso/tools.iso" : null
  disk {
    type    = var.full ? "sata" : "scsi"
    storage = "nas"
    size    = "1G"
  }
}

resource "proxmox_lxc" "base" {
  hostname     = "base"
  vmid         = 402
  target_node  = "pve1"
  ostemplate   = "nas:vztmpl/debian.tar.gz"
  unprivileged = true
  template     = true
  rootfs {
    storage = "nas"
    size    = "1G"
  }
}

resource "proxmox_lxc" "copy" {
  hostname    = "copy"
  vmid        = 403
  target_node = "pve1"
  clone       = proxmox_lxc.base.vmid
  full        = true
  rootfs {
    storage = "local-lvm"
    size    = "2G"
  }
}
