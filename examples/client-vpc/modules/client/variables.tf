variable "client" {
  description = "The client's name, with which its machines' names start."
  type        = string

  validation {
    condition     = can(regex("^[a-z]([a-z0-9-]{0,30}[a-z0-9])?$", var.client))
    error_message = "A client's name is part of host names. Use up to 32 lower-case letters, digits and inner hyphens, and start with a letter."
  }
}

variable "client_id" {
  description = "Numbers the client's subnet. It stays for as long as the client does."
  type        = number

  validation {
    condition     = contains(range(1, 255), var.client_id)
    error_message = "A client's id is the third number of its subnet. Use a whole number from 1 to 254."
  }
}

variable "php_count" {
  description = "How many PHP servers the client has."
  type        = number
  default     = 2
  nullable    = false

  validation {
    condition     = contains(range(1, 151), var.php_count)
    error_message = "The subnet has room for 150 PHP servers. Set php_count to a whole number from 1 to 150."
  }
}

variable "sizes" {
  description = "Other sizes than the defaults, for haproxy, php or mariadb."
  type        = map(object({ cpus = optional(number), memory = optional(string), disk = optional(string) }))
  default     = {}
  nullable    = false

  validation {
    condition     = length(setsubtract(keys(var.sizes), ["haproxy", "php", "mariadb"])) == 0
    error_message = "Sizes are given by service. Use the keys haproxy, php and mariadb."
  }
}

variable "protect" {
  description = "Refuses to destroy or replace the two database servers."
  type        = bool
  default     = false
  nullable    = false
}

variable "image" {
  description = "A container image of Debian 12 or 13. A change replaces every machine."
  type        = string
}

variable "address_space" {
  description = "The /16 in which the client has a /24."
  type        = string
  default     = "10.80.0.0/16"

  validation {
    condition     = can(cidrhost(var.address_space, 0)) && can(regex("^[0-9]+\\.[0-9]+\\.0\\.0/16$", var.address_space))
    error_message = "Each client gets one /24 of address_space. Write an IPv4 /16, such as \"10.80.0.0/16\"."
  }
}

variable "operators" {
  description = "Subnets besides the client's own that may reach SSH and the databases."
  type        = list(string)
  default     = []
}

variable "mode" {
  description = "On libvirt: nat, the default, or routed."
  type        = string
  default     = null
}

variable "uplink" {
  description = "On Proxmox: the nodes' bridge that leads to the router, which has the subnet's first address."
  type        = string
  default     = null
}

variable "vlan" {
  description = "The subnet's VLAN tag on the uplink."
  type        = number
  default     = null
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
