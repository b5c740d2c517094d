terraform {
  required_providers {
    guestform = { source = "guestform/guestform" }
  }
}

variable "image" {
  description = "A catalogue name, a URL or a local path."
  default     = "debian:13"
}

resource "guestform_machine" "first" {
  name   = "first-vm"
  image  = var.image
  memory = "1GiB"
}

output "address" {
  value = guestform_machine.first.address
}

output "ssh_command" {
  value = guestform_machine.first.ssh_command
}
