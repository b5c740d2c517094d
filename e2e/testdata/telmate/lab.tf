terraform {
  required_providers { proxmox = { source = "Telmate/proxmox", version = "3.0.2-rc09" } }
}

resource "proxmox_vm_qemu" "web" {
  name        = "web"
  vmid        = 200
  target_node = "pve1" # web
  clone       = "packer"
  tags        = "web,lab"
  agent       = 1
  cores       = 3
  scsihw      = "virtio-scsi-single"
  cicustom    = "user=nas:snippets/one.yaml"
  cipassword  = "first"
  ipconfig0   = "ip=dhcp"
  #more disks
  disk {
    slot    = "scsi0"
    storage = "nas"
    size    = "10G"
  }
  disk {
    slot = "ide0"
    type = "cdrom"
    iso  = "nas:iso/tools.iso"
  }
  disk {
    slot    = "ide2"
    type    = "cloudinit"
    storage = "nas"
  }
}

resource "proxmox_vm_qemu" "pack" {
  count        = 2
  name         = "pack-${count.index}"
  target_nodes = ["pve2", "pve3"]
  clone_id     = 9000
  vm_state     = "stopped"
}

resource "proxmox_vm_qemu" "mute" {
  name          = "mute"
  vmid          = 201
  target_node   = "pve1"
  agent         = 1
  agent_timeout = 1
  network {
    id     = 0
    model  = "virtio"
    bridge = "vmbr0"
  }
}

resource "proxmox_lxc" "ct" {
  vmid         = 300
  hostname     = "ct"
  target_node  = "pve1" # ct
  ostemplate   = "nas:vztmpl/debian.tar.gz"
  password     = "secret"
  unprivileged = true
  start        = true
  rootfs {
    storage = "local-lvm"
    size    = "4G"
  }
  network {
    name   = "eth0"
    bridge = "vmbr0"
    ip     = "dhcp"
  }
  #more mounts
  mountpoint {
    key     = "data"
    slot    = 3
    mp      = "/data"
    storage = "local-lvm"
    size    = "2G"
  }
}
