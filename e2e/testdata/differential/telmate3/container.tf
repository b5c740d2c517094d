# Upstream never settles on a description with no newline at its end, or on a mount point with backup.
resource "proxmox_lxc" "ct" {
  hostname        = "${var.name}-ct"
  vmid            = var.id + 1
  target_node     = var.node
  ostemplate      = var.archive
  ostype          = "debian"
  description     = var.edited ? "Edited\n" : "A container\n"
  tags            = var.edited ? "ct" : "ct;lab"
  unprivileged    = true
  start           = var.running
  onboot          = var.edited
  cores           = var.edited ? 1 : 2
  memory          = var.edited ? 768 : 256
  swap            = 128
  cmode           = "shell"
  nameserver      = "192.0.2.53"
  searchdomain    = "lab.example"
  password        = "a password"
  ssh_public_keys = local.key
  features { nesting = true }
  rootfs {
    storage = var.own
    size    = var.edited ? "2G" : "1G"
  }
  mountpoint {
    key     = "0"
    slot    = 0
    mp      = "/data"
    storage = var.shared
    size    = "1G"
  }
  network {
    name     = "eth0"
    bridge   = "vmbr0"
    ip       = "192.0.2.21/24"
    gw       = "192.0.2.1"
    ip6      = "auto"
    firewall = true
  }
  network {
    name   = "eth1"
    bridge = "vmbr0"
    hwaddr = "02:00:00:00:00:04"
    ip     = "198.51.100.21/24"
    tag    = var.edited ? 21 : 20
  }
}
