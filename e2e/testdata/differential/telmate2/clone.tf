# Upstream starts a VM with each edit.
locals { edited = var.edited && var.running }

resource "proxmox_vm_qemu" "full" {
  name         = "${var.name}-full"
  vmid         = var.id + 1
  target_node  = var.node
  clone        = "${var.name}-template"
  desc         = local.edited ? "Edited" : "A clone"
  tags         = local.edited ? "db;lab;web" : "lab;web"
  oncreate     = var.running
  onboot       = !local.edited
  agent        = 1
  os_type      = "cloud-init"
  qemu_os      = "l26"
  cpu          = "host"
  cores        = 2
  sockets      = 1
  memory       = local.edited ? 2048 : 1024
  balloon      = 512
  scsihw       = "virtio-scsi-single"
  boot         = "order=scsi0"
  ciuser       = "ops"
  cipassword   = "a password"
  sshkeys      = local.key
  nameserver   = "192.0.2.53"
  searchdomain = "lab.example"
  ipconfig0    = "ip=192.0.2.14/24,gw=192.0.2.1"
  disk {
    type     = "scsi"
    storage  = var.shared
    size     = local.edited ? "3G" : "2G"
    iothread = 1
    discard  = "on"
  }
  network {
    model  = "virtio"
    bridge = "vmbr0"
    tag    = 20
  }
  serial {
    id   = 0
    type = "socket"
  }
}
