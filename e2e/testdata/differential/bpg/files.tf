resource "proxmox_virtual_environment_download_file" "image" {
  node_name    = var.node
  datastore_id = var.shared
  content_type = "import"
  file_name    = "${var.name}.qcow2"
  url          = var.image
  overwrite    = var.edited
}

resource "proxmox_download_file" "iso" {
  node_name           = var.node
  datastore_id        = var.own
  content_type        = "iso"
  file_name           = "${var.name}.img"
  url                 = var.image
  overwrite_unmanaged = true
}

resource "proxmox_virtual_environment_file" "tools" {
  node_name    = var.node
  datastore_id = var.shared
  content_type = "iso"
  source_file {
    path      = "tools.iso"
    file_name = "${var.name}-tools.iso"
  }
}

resource "proxmox_virtual_environment_vm" "imported" {
  name      = "${var.name}-imported"
  vm_id     = var.id + 1
  node_name = var.node
  started   = false
  disk {
    interface    = "scsi0"
    datastore_id = var.own
    import_from  = proxmox_virtual_environment_download_file.image.id
    size         = var.edited ? 2 : 1
  }
  cdrom { file_id = proxmox_virtual_environment_file.tools.id }
}

data "proxmox_virtual_environment_file" "found" {
  node_name    = var.node
  datastore_id = var.shared
  content_type = "import"
  file_name    = proxmox_virtual_environment_download_file.image.file_name
}
