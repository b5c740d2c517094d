variable "name" {
  description = "Begins the name of everything that a case makes."
  type        = string
}
variable "id" {
  description = "The template's VMID. The next nine are the case's."
  type        = number
}
variable "node" { type = string }
variable "own" {
  description = "A directory storage of the node's."
  type        = string
}
variable "shared" {
  description = "A shared directory storage."
  type        = string
}
variable "archive" {
  description = "A container template."
  type        = string
}
variable "image" {
  description = "The URL of a qcow2 image."
  type        = string
}
variable "running" {
  description = "Whether guests start. They have no system, so they do only on the simulator."
  type        = bool
}
variable "edited" {
  description = "False for the first apply, and true for the second."
  type        = bool
  default     = false
}

locals {
  key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEWZ3vAJYC0rHEwvlDrXkmUT2mZ1tmwdR0TMwyMzm0Vb test@example"
}
