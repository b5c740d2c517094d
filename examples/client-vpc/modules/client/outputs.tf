output "url" {
  description = "Where the client's site is served."
  value       = "https://${local.addresses["lb"]}/"
}

output "subnet" {
  description = "The client's subnet."
  value       = guestform_network.this.cidr
}

output "addresses" {
  description = "Each machine's address, by its name."
  value       = { for key, machine in guestform_machine.this : machine.name => local.addresses[key] }
}
