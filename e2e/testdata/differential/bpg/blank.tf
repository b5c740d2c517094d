resource "proxmox_virtual_environment_vm" "bare" {
  vm_id     = var.id + 1
  node_name = var.node
  started   = false
}

resource "proxmox_virtual_environment_vm" "uefi" {
  name            = "${var.name}-uefi"
  vm_id           = var.id + 2
  node_name       = var.node
  started         = false
  bios            = "ovmf"
  machine         = "q35"
  keyboard_layout = "de"
  tablet_device   = var.edited
  scsi_hardware   = "virtio-scsi-single"
  agent { enabled = var.edited }
  cpu {
    cores = 2
    type  = "host"
    flags = ["+aes"]
    units = 200
    limit = var.edited ? 0 : 1
  }
  memory { dedicated = 1024 }
  operating_system { type = var.edited ? "l26" : "l24" }
  efi_disk {
    datastore_id      = var.own
    type              = "4m"
    file_format       = "raw"
    pre_enrolled_keys = true
  }
  tpm_state {
    datastore_id = var.own
    version      = "v2.0"
  }
  disk {
    interface    = "virtio0"
    datastore_id = var.edited ? var.shared : var.own
    file_format  = "qcow2"
    size         = 1
    aio          = "threads"
    serial       = "system"
    replicate    = false
    speed { read = 100 }
  }
  dynamic "disk" {
    for_each = var.edited ? ["virtio1"] : []
    content {
      interface    = disk.value
      datastore_id = var.own
      size         = 1
    }
  }
  cdrom {
    interface = "ide0"
    file_id   = "none"
  }
  network_device {
    bridge       = "vmbr0"
    mtu          = 1400
    queues       = 2
    rate_limit   = 12.5
    disconnected = !var.edited
  }
  dynamic "network_device" {
    for_each = var.edited ? [] : ["vmbr0"]
    content { bridge = network_device.value }
  }
  initialization {
    datastore_id = var.own
    interface    = "scsi5"
    ip_config {
      ipv4 { address = "dhcp" }
    }
  }
  vga {
    type   = "qxl"
    memory = 32
  }
  smbios { serial = "ds=nocloud" }
  serial_device { device = "socket" }
}

resource "proxmox_virtual_environment_vm" "template" {
  name      = "${var.name}-made"
  vm_id     = var.id + 3
  node_name = var.node
  template  = true
  disk {
    interface    = "scsi0"
    datastore_id = var.shared
    size         = 1
  }
}
