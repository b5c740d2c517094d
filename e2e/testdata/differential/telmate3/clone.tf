resource "proxmox_vm_qemu" "full" {
  name               = "${var.name}-full"
  vmid               = var.id + 1
  target_node        = var.node
  clone              = "${var.name}-template"
  description        = var.edited ? "Edited" : "A clone"
  tags               = var.edited ? "db;lab;web" : "lab;web"
  power_state        = var.running ? "running" : "stopped"
  start_at_node_boot = !var.edited
  agent              = 1
  skip_ipv6          = true
  os_type            = "cloud-init"
  memory             = var.edited ? 2048 : 1024
  balloon            = 512
  scsihw             = "virtio-scsi-single"
  boot               = "order=scsi0;net0"
  ciuser             = "ops"
  cipassword         = "a password"
  ciupgrade          = true
  sshkeys            = local.key
  nameserver         = var.edited ? "192.0.2.53" : "192.0.2.53 192.0.2.54"
  searchdomain       = "lab.example"
  ipconfig0          = var.edited ? "ip=192.0.2.13/24,gw=192.0.2.1" : "ip=192.0.2.12/24,gw=192.0.2.1"
  ipconfig1          = "ip=198.51.100.11/24"
  cpu {
    cores   = var.edited ? 4 : 2
    sockets = 1
    type    = "x86-64-v2-AES"
    numa    = true
  }
  startup_shutdown {
    order         = 3
    startup_delay = 10
  }
  serial { id = 0 }
  vga { type = "serial0" }
  disks {
    scsi {
      scsi0 {
        disk {
          storage    = var.own
          size       = var.edited ? "3G" : "2G"
          format     = "qcow2"
          discard    = true
          iothread   = true
          emulatessd = true
        }
      }
      scsi1 {
        disk {
          storage = var.shared
          size    = 1
          cache   = var.edited ? "none" : "writeback"
          backup  = false
        }
      }
    }
    ide {
      ide0 {
        cloudinit { storage = var.own }
      }
    }
  }
  network {
    id       = 0
    model    = "virtio"
    bridge   = "vmbr0"
    macaddr  = "02:00:00:00:00:03"
    firewall = true
  }
  network {
    id     = 1
    model  = "e1000"
    bridge = "vmbr0"
    tag    = var.edited ? 21 : 20
  }
}
