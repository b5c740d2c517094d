resource "proxmox_virtual_environment_container" "ct" {
  vm_id         = var.id + 1
  node_name     = var.node
  description   = var.edited ? "Edited" : "A container"
  tags          = var.edited ? ["ct"] : ["ct", "lab"]
  unprivileged  = true
  started       = var.running
  start_on_boot = var.edited
  operating_system {
    template_file_id = var.archive
    type             = "debian"
  }
  cpu { cores = var.edited ? 1 : 2 }
  memory {
    dedicated = var.edited ? 768 : 256
    swap      = 128
  }
  features { nesting = true }
  console { type = "shell" }
  startup {
    order    = 2
    up_delay = 5
  }
  disk {
    datastore_id = var.own
    size         = var.edited ? 2 : 1
  }
  mount_point {
    path   = "/data"
    volume = var.shared
    size   = "1G"
    backup = true
  }
  mount_point {
    path      = "/srv"
    volume    = var.own
    size      = "1G"
    read_only = true
  }
  network_interface {
    name     = "eth0"
    bridge   = "vmbr0"
    firewall = var.edited
  }
  network_interface {
    name        = "eth1"
    mac_address = "02:00:00:00:00:02"
    vlan_id     = 20
    mtu         = 1400
  }
  initialization {
    hostname = var.edited ? "${var.name}-renamed" : "${var.name}-ct"
    dns {
      domain  = "lab.example"
      servers = ["192.0.2.53", "192.0.2.54"]
    }
    ip_config {
      ipv4 {
        address = "192.0.2.20/24"
        gateway = "192.0.2.1"
      }
      ipv6 { address = "2001:db8::20/64" }
    }
    ip_config {
      ipv4 { address = "198.51.100.20/24" }
    }
    user_account {
      password = "a password"
      keys     = [local.key]
    }
  }
}
