terraform {
  required_providers { proxmox = { source = "bpg/proxmox" } }
}

variable "machines" {}
variable "prefix" {}
variable "template" {}
variable "node" {}
variable "storage" {}
variable "key" {}

resource "proxmox_virtual_environment_vm" "vm" {
  count     = var.machines
  name      = "${var.prefix}${count.index}"
  vm_id     = var.template + 1 + count.index
  node_name = var.node
  started   = false

  clone {
    vm_id = var.template
  }
  memory {
    dedicated = 256
  }
  disk {
    interface    = "scsi0"
    datastore_id = var.storage
    size         = 2
  }
  network_device {
    bridge = "vmbr0"
  }
  initialization {
    datastore_id = var.storage
    ip_config {
      ipv4 {
        address = "dhcp"
      }
    }
    user_account {
      username = "bench"
      keys     = [var.key]
    }
  }
}
