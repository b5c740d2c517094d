terraform {
  required_providers { guestform = { source = "guestform/guestform" } }
}

variable "memory" {
  default = "64MiB"
}

resource "guestform_machine" "vm" {
  name        = "old"
  image       = "./blank.qcow2"
  memory      = var.memory
  disk        = "1GiB"
  disks       = { data = { size = "1GiB" } }
  dns         = ["9.9.9.9"]
  ssh_keys    = ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"]
  user_data   = "#cloud-config\npackages: [git]\n"
  tags        = ["web"]
  description = "made by the first release"
  running     = false
  timeouts    = { shutdown = "10s" }

  on_cloud_init_change = "replace"
}
