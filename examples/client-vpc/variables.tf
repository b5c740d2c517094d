variable "clients" {
  description = "The clients, by name. modules/client/variables.tf describes the settings."
  type = map(object({
    id        = number
    php_count = optional(number)
    sizes     = optional(map(object({ cpus = optional(number), memory = optional(string), disk = optional(string) })))
    protect   = optional(bool)
    image     = optional(string)
  }))

  validation {
    condition     = length(distinct([for client in var.clients : client.id])) == length(var.clients)
    error_message = "Two clients have the same id, and would share a subnet. Give the new one an id of its own."
  }
}

variable "image" {
  description = "The container image of clients that name none: Debian 12 or 13, and on libvirt a path or URL. A change replaces their machines."
  type        = string
  default     = "debian:13"
}

variable "address_space" {
  description = "The /16 in which each client has the /24 that its id numbers."
  type        = string
  default     = "10.80.0.0/16"
}

variable "operators" {
  description = "Subnets that may reach every client's SSH and databases. Ansible must run in one, or on the libvirt host."
  type        = list(string)
  default     = []
}

variable "mode" {
  description = "On libvirt: nat, the default, or routed."
  type        = string
  default     = null
}

variable "uplink" {
  description = "On Proxmox: the nodes' bridge that leads to the router, such as vmbr0."
  type        = string
  default     = null
}

variable "vlan_base" {
  description = "A client's VLAN on the uplink is this plus its id. With null, the subnets share the uplink untagged."
  type        = number
  default     = 100
}

variable "nodes" {
  description = "The Proxmox nodes to use. Default: all."
  type        = list(string)
  default     = null
}

variable "storage" {
  description = "The Proxmox storage or libvirt pool."
  type        = string
  default     = null
}

variable "dns" {
  description = "The machines' DNS servers. Default: the hypervisor's."
  type        = list(string)
  default     = null
}
