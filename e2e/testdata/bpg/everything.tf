terraform {
  required_providers { proxmox = { source = "bpg/proxmox" } }
}

variable "storage" { default = "nas" }
variable "archive" { default = "nas:vztmpl/debian.tar.gz" }
variable "first_id" { default = 400 }

# Turning this off takes away most of what can be taken away.
variable "full" { default = true }

locals {
  once = var.full ? [1] : []
}

resource "proxmox_virtual_environment_vm" "vm" {
  node_name       = "pve1"
  vm_id           = var.first_id
  name            = "everything"
  description     = var.full ? "Two\r\nlines\n" : null
  tags            = var.full ? ["b", "A"] : null
  started         = false
  on_boot         = !var.full
  acpi            = !var.full
  tablet_device   = !var.full
  bios            = var.full ? "ovmf" : null
  machine         = var.full ? "q35" : null
  scsi_hardware   = var.full ? "virtio-scsi-single" : null
  keyboard_layout = var.full ? "de" : null
  kvm_arguments   = var.full ? "-no-reboot" : null
  hotplug         = "usb,disk"

  dynamic "operating_system" {
    for_each = local.once
    content { type = "l26" }
  }
  dynamic "agent" {
    for_each = local.once
    content {
      enabled = true
      trim    = true
      wait_for_ip { ipv4 = true }
    }
  }
  dynamic "cpu" {
    for_each = local.once
    content {
      type       = "host"
      flags      = ["+pcid", "+aes"]
      cores      = 2
      sockets    = 2
      hotplugged = 3
      limit      = 1.5
      units      = 200
      numa       = true
      affinity   = "0-1"
    }
  }
  dynamic "memory" {
    for_each = local.once
    content {
      dedicated      = 1024
      floating       = 512
      shared         = 16
      hugepages      = "2"
      keep_hugepages = true
    }
  }
  dynamic "numa" {
    for_each = var.full ? [1, 0] : []
    content {
      device = "numa${numa.value}"
      cpus   = "${numa.value * 2}-${numa.value * 2 + 1}"
      memory = 512
    }
  }
  dynamic "disk" {
    for_each = var.full ? ["virtio1", "scsi0", "sata0"] : ["scsi0"]
    content {
      interface    = disk.value
      datastore_id = var.storage
      file_format  = disk.value == "sata0" ? "raw" : "qcow2"
      size         = 1
      discard      = var.full ? "on" : null
      serial       = var.full ? disk.value : null
      iothread     = disk.value != "sata0"
      ssd          = disk.value != "virtio1"
      dynamic "speed" {
        for_each = local.once
        content {
          read       = 100
          iops_write = 500
        }
      }
    }
  }
  dynamic "cdrom" {
    for_each = local.once
    content { file_id = "none" }
  }
  dynamic "efi_disk" {
    for_each = local.once
    content {
      datastore_id = var.storage
      type         = "4m"
    }
  }
  network_device {
    mac_address = "bc:24:11:00:00:aa"
    vlan_id     = var.full ? 10 : null
    rate_limit  = var.full ? 1.5 : null
    mtu         = var.full ? 1400 : null
    queues      = var.full ? 2 : null
    firewall    = var.full
  }
  network_device { enabled = false }
  network_device {
    enabled      = var.full
    model        = "e1000"
    disconnected = true
    trunks       = "20;30"
  }
  dynamic "serial_device" {
    for_each = local.once
    content {}
  }
  vga { type = var.full ? "serial0" : "std" }
  dynamic "hostpci" {
    for_each = local.once
    content {
      device = "hostpci2"
      id     = "0000:01:00"
      pcie   = true
    }
  }
  dynamic "usb" {
    for_each = local.once
    content { host = "spice" }
  }
  audio_device { enabled = var.full }
  watchdog {
    enabled = var.full
    action  = "reset"
  }
  dynamic "rng" {
    for_each = local.once
    content { source = "/dev/urandom" }
  }
  dynamic "smbios" {
    for_each = local.once
    content {
      serial = "ds=nocloud;h=everything"
      sku    = "one, two"
    }
  }
  dynamic "startup" {
    for_each = local.once
    content {
      order    = 3
      up_delay = 0
    }
  }
  dynamic "initialization" {
    for_each = local.once
    content {
      datastore_id = var.storage
      interface    = "scsi1"
      upgrade      = false
      dns {
        domain  = "example.test"
        servers = ["192.0.2.1", "2001:db8::1"]
      }
      ip_config {}
      ip_config {
        ipv4 { address = "dhcp" }
        ipv6 {
          address = "2001:db8::10/64"
          gateway = "2001:db8::1"
        }
      }
      user_account {
        username = "ops"
        password = "secret"
        keys     = ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEWZ3vAJYC0rHEwvlDrXkmUT2mZ1tmwdR0TMwyMzm0Vb test@example\n"]
      }
    }
  }
}

resource "proxmox_virtual_environment_container" "ct" {
  node_name     = "pve1"
  vm_id         = var.first_id + 1
  description   = var.full ? "Notes" : null
  tags          = var.full ? ["b", "a"] : []
  started       = false
  start_on_boot = !var.full
  unprivileged  = true

  operating_system {
    template_file_id = var.archive
    type             = "debian"
  }
  dynamic "console" {
    for_each = local.once
    content {
      type      = "shell"
      tty_count = 1
    }
  }
  dynamic "cpu" {
    for_each = local.once
    content {
      cores = 2
      limit = 0.5
      units = 50
    }
  }
  dynamic "memory" {
    for_each = local.once
    content {
      dedicated = 256
      swap      = 128
    }
  }
  dynamic "features" {
    for_each = local.once
    content {
      nesting = true
      keyctl  = true
      mount   = ["nfs", "cifs"]
    }
  }
  disk {
    datastore_id  = var.storage
    size          = var.full ? 1 : 2
    acl           = var.full
    mount_options = var.full ? ["nosuid", "noatime"] : null
  }
  dynamic "mount_point" {
    for_each = local.once
    content {
      path      = "/host"
      volume    = "/srv"
      read_only = true
      shared    = true
    }
  }
  mount_point {
    path   = var.full ? "/data" : "/data/"
    volume = var.storage
    size   = var.full ? "1024M" : "2G"
    backup = var.full
  }
  network_interface {
    name       = "eth0"
    rate_limit = var.full ? 2.5 : null
    firewall   = var.full
  }
  network_interface {
    name    = "eth1"
    enabled = var.full
  }
  dynamic "device_passthrough" {
    for_each = local.once
    content { path = "/dev/null" }
  }
  initialization {
    hostname = "everything"
    dynamic "dns" {
      for_each = local.once
      content { server = "192.0.2.1" }
    }
    dynamic "ip_config" {
      for_each = var.full ? [10, 11] : []
      content {
        ipv4 { address = "192.0.2.${ip_config.value}/24" }
        ipv6 { address = "auto" }
      }
    }
  }
}

resource "proxmox_virtual_environment_container" "template" {
  node_name    = "pve1"
  vm_id        = var.first_id + 2
  template     = true
  unprivileged = true
  operating_system { template_file_id = var.archive }
  disk {
    datastore_id = var.storage
    size         = 1
  }
  network_interface { name = "eth0" }
}

resource "proxmox_virtual_environment_container" "clone" {
  node_name = "pve1"
  vm_id     = var.first_id + 3
  started   = false
  clone { vm_id = proxmox_virtual_environment_container.template.id }
  initialization {
    hostname = "clone"
    dynamic "ip_config" {
      for_each = local.once
      content {
        ipv4 { address = "192.0.2.20/24" }
      }
    }
  }
}
