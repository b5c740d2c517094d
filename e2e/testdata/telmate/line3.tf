terraform {
  required_providers { proxmox = { source = "Telmate/proxmox", version = "3.0.2-rc09" } }
}

variable "full" {
  type    = bool
  default = true
}

locals {
  full = var.full ? [1] : []
  bare = var.full ? [] : [1]
}

provider "proxmox" {
  pm_log_enable = true
  pm_log_file   = "requests.log"
}

resource "proxmox_pool" "pool" {
  poolid  = "lab"
  comment = var.full ? "Some words" : null
}

resource "proxmox_cloud_init_disk" "seed" {
  name      = "vm"
  pve_node  = "pve1"
  storage   = "nas"
  user_data = "#cloud-config\nhostname: ${var.full ? "one" : "two"}\n"
  meta_data = "instance-id: vm\n"
}

resource "proxmox_vm_qemu" "vm" {
  pool               = var.full ? proxmox_pool.pool.poolid : null
  name               = "vm"
  vmid               = 400
  target_node        = "pve1"
  power_state        = "stopped"
  bios               = "ovmf"
  machine            = "q35"
  start_at_node_boot = var.full ? true : null
  nameserver         = var.full ? "192.0.2.1,192.0.2.2" : null
  ipconfig2          = var.full ? "gw=192.0.2.1,ip=192.0.2.9/24" : null
  dynamic "cpu" {
    for_each = local.full
    content {
      cores    = 2
      vcores   = 1
      limit    = 2
      units    = 200
      affinity = "0-1"
      flags {
        aes      = "on"
        md_clear = "off"
      }
    }
  }
  dynamic "startup_shutdown" {
    for_each = local.full
    content {
      order         = 0
      startup_delay = 5
    }
  }
  disks {
    sata {
      sata0 {
        cdrom { iso = proxmox_cloud_init_disk.seed.id }
      }
    }
    scsi {
      scsi0 {
        disk {
          storage           = "nas"
          size              = 1
          format            = "qcow2"
          asyncio           = var.full ? "native" : null
          backup            = var.full ? false : null
          cache             = var.full ? "writeback" : null
          discard           = var.full ? true : null
          iops_wr_burst     = var.full ? 9 : null
          iothread          = var.full ? true : null
          mbps_r_concurrent = var.full ? 1.5 : null
          serial            = var.full ? "root" : null
          emulatessd        = var.full ? true : null
          replicate         = var.full ? true : null
        }
      }
    }
    dynamic "virtio" {
      for_each = local.full
      content {
        virtio3 {
          disk {
            storage  = "local-lvm"
            size     = "512M"
            readonly = true
          }
        }
      }
    }
    dynamic "ide" {
      for_each = local.full
      content {
        ide0 {
          cdrom { iso = "nas:iso/tools.iso" }
        }
        ide1 {
          cdrom {}
        }
        ide2 {
          cloudinit { storage = "nas" }
        }
        ide3 { ignore = true }
      }
    }
  }
  dynamic "efidisk" {
    for_each = local.full
    content {
      storage = "nas"
    }
  }
  tpm_state { storage = "nas" }
  dynamic "network" {
    for_each = local.full
    content {
      id     = 0
      model  = "virtio"
      bridge = "vmbr0"
    }
  }
  network {
    id     = 2
    model  = "virtio"
    bridge = "vmbr0"
    tag    = var.full ? 7 : null
  }
  dynamic "usbs" {
    for_each = local.full
    content {
      usb1 {
        port {
          port_id = "1-2"
          usb3    = true
        }
      }
      usb2 {
        spice {}
      }
    }
  }
  dynamic "pcis" {
    for_each = local.full
    content {
      pci3 {
        raw {
          raw_id    = "0000:01:00"
          pcie      = true
          vendor_id = "10DE"
        }
      }
    }
  }
  dynamic "rng" {
    for_each = local.full
    content {
    }
  }
  smbios { serial = "ds=nocloud" }
}

resource "proxmox_vm_qemu" "renamed" {
  name               = "renamed"
  vmid               = 401
  target_node        = "pve1"
  clone_id           = 9000
  full_clone         = false
  cores              = var.full ? 2 : null
  desc               = var.full ? "old words" : null
  onboot             = var.full ? true : null
  startup            = var.full ? "order=1" : null
  vm_state           = var.full ? "stopped" : null
  description        = var.full ? null : "old words"
  start_at_node_boot = var.full ? null : true
  power_state        = var.full ? null : "stopped"
  dynamic "cpu" {
    for_each = local.bare
    content {
      cores = 2
    }
  }
  dynamic "startup_shutdown" {
    for_each = local.bare
    content {
      order = 1
    }
  }
  dynamic "usb" {
    for_each = local.full
    content {
      id   = 0
      host = "1234:5678"
    }
  }
  dynamic "usbs" {
    for_each = local.bare
    content {
      usb0 {
        device { device_id = "1234:5678" }
      }
    }
  }
}

resource "proxmox_lxc" "ct" {
  hostname    = "ct"
  vmid        = 402
  target_node = "pve1"
  ostemplate  = "nas:vztmpl/debian.tar.gz"
  description = var.full ? "Some words" : null
  tags        = var.full ? "a;b" : null
  nameserver  = var.full ? "192.0.2.1" : null
  startup     = var.full ? "order=1" : null
  cores       = var.full ? 2 : null
  onboot      = var.full ? true : null
  swap        = var.full ? 128 : null
  rootfs {
    storage = "nas"
    size    = "1G"
  }
  dynamic "features" {
    for_each = local.full
    content {
      nesting = true
      mount   = "nfs"
    }
  }
  dynamic "mountpoint" {
    for_each = local.full
    content {
      key     = "0"
      slot    = 0
      mp      = "/srv"
      volume  = "/srv"
      storage = "/srv"
      size    = "8G"
    }
  }
  mountpoint {
    key     = "1"
    slot    = 1
    mp      = "/data"
    storage = "nas"
    size    = var.full ? "1G" : "2G"
    backup  = true
  }
  network {
    name   = "eth0"
    bridge = "vmbr0"
  }
  dynamic "network" {
    for_each = local.full
    content {
      name   = "eth1"
      bridge = "vmbr0"
      ip6    = "auto"
      tag    = 3
    }
  }
}
