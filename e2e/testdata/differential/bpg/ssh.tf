resource "proxmox_virtual_environment_download_file" "image" {
  node_name    = var.node
  datastore_id = var.own
  content_type = "iso"
  file_name    = "${var.name}.img"
  url          = var.image
}

resource "proxmox_virtual_environment_file" "user" {
  node_name    = var.node
  datastore_id = var.shared
  content_type = "snippets"
  source_raw {
    file_name = "${var.name}.yaml"
    data      = "#cloud-config\n"
  }
}

resource "proxmox_virtual_environment_vm" "vm" {
  name      = "${var.name}-vm"
  vm_id     = var.id + 1
  node_name = var.node
  started   = false
  disk {
    interface    = "virtio0"
    datastore_id = var.own
    file_id      = proxmox_virtual_environment_download_file.image.id
    iothread     = true
    discard      = "on"
    size         = var.edited ? 2 : 1
  }
  network_device { bridge = "vmbr0" }
  initialization {
    datastore_id      = var.own
    user_data_file_id = proxmox_virtual_environment_file.user.id
    ip_config {
      ipv4 { address = "dhcp" }
    }
  }
}
