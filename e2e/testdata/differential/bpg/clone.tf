resource "proxmox_virtual_environment_vm" "full" {
  name            = "${var.name}-full"
  vm_id           = var.id + 1
  node_name       = var.node
  description     = var.edited ? "Two\nlines" : "A clone"
  tags            = var.edited ? ["db", "lab", "web"] : ["lab", "web"]
  started         = var.running
  on_boot         = !var.edited
  stop_on_destroy = true
  machine         = "q35"
  scsi_hardware   = "virtio-scsi-single"
  boot_order      = ["scsi0", "net0"]
  clone {
    vm_id        = var.id
    datastore_id = var.own
    retries      = 2
  }
  agent {
    enabled = true
    trim    = true
    timeout = "1m"
  }
  cpu {
    cores   = var.edited ? 4 : 2
    sockets = 1
    type    = "x86-64-v2-AES"
    numa    = true
  }
  memory {
    dedicated = var.edited ? 2048 : 1024
    floating  = 512
  }
  operating_system { type = "l26" }
  startup {
    order      = 3
    up_delay   = var.edited ? 20 : 10
    down_delay = 30
  }
  disk {
    interface    = "scsi0"
    datastore_id = var.own
    size         = var.edited ? 3 : 2
    discard      = "on"
    iothread     = true
    ssd          = true
  }
  disk {
    interface    = "scsi1"
    datastore_id = var.shared
    file_format  = "raw"
    size         = 1
    cache        = var.edited ? "none" : "writeback"
    backup       = false
  }
  network_device {
    bridge      = "vmbr0"
    mac_address = "02:00:00:00:00:01"
    firewall    = true
  }
  network_device {
    bridge  = "vmbr0"
    model   = "e1000"
    vlan_id = var.edited ? 21 : 20
  }
  initialization {
    datastore_id = var.own
    dns {
      domain  = "lab.example"
      servers = var.edited ? ["192.0.2.53"] : ["192.0.2.53", "192.0.2.54"]
    }
    ip_config {
      ipv4 {
        address = var.edited ? "192.0.2.11/24" : "192.0.2.10/24"
        gateway = "192.0.2.1"
      }
      ipv6 {
        address = "2001:db8::10/64"
        gateway = "2001:db8::1"
      }
    }
    ip_config {
      ipv4 { address = "198.51.100.10/24" }
    }
    user_account {
      username = "ops"
      password = "a password"
      keys     = [local.key]
    }
  }
  serial_device {}
}

# This one inherits all that it can.
resource "proxmox_virtual_environment_vm" "linked" {
  name      = var.edited ? "${var.name}-renamed" : "${var.name}-linked"
  vm_id     = var.id + 2
  node_name = var.node
  started   = false
  clone {
    vm_id = var.id
    full  = false
  }
}
