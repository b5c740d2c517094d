resource "proxmox_virtual_environment_pool" "pool" {
  pool_id = var.name
  comment = var.edited ? "Edited" : "A pool"
}

resource "proxmox_virtual_environment_role" "role" {
  role_id    = var.name
  privileges = var.edited ? ["VM.Audit"] : ["VM.Audit", "VM.PowerMgmt"]
}

resource "proxmox_virtual_environment_user" "user" {
  user_id = "${var.name}@pve"
  comment = var.edited ? "Edited" : "A user"
  email   = "ops@lab.example"
  enabled = !var.edited
  acl {
    path      = "/pool/${proxmox_virtual_environment_pool.pool.id}"
    role_id   = proxmox_virtual_environment_role.role.role_id
    propagate = !var.edited
  }
}

resource "proxmox_virtual_environment_user_token" "token" {
  user_id               = proxmox_virtual_environment_user.user.user_id
  token_name            = "ci"
  comment               = var.edited ? "Edited" : "A token"
  privileges_separation = false
}

resource "proxmox_virtual_environment_vm" "member" {
  name      = "${var.name}-member"
  vm_id     = var.id + 1
  node_name = var.node
  pool_id   = proxmox_virtual_environment_pool.pool.id
  tags      = [var.name]
  started   = false
}

resource "proxmox_virtual_environment_haresource" "ha" {
  resource_id = "vm:${proxmox_virtual_environment_vm.member.vm_id}"
  state       = "ignored"
  comment     = var.edited ? "Edited" : "Watched"
  max_restart = 2
}

data "proxmox_virtual_environment_nodes" "nodes" {}

data "proxmox_virtual_environment_version" "version" {}

data "proxmox_virtual_environment_datastores" "datastores" { node_name = var.node }

data "proxmox_virtual_environment_vms" "tagged" {
  tags = proxmox_virtual_environment_vm.member.tags
  filter {
    name   = "name"
    values = [proxmox_virtual_environment_vm.member.name]
  }
  depends_on = [proxmox_virtual_environment_vm.member]
}

data "proxmox_virtual_environment_vm" "source" {
  node_name = var.node
  vm_id     = var.id
}
