clients = {
  acme = { id = 1, php_count = 2 }
}

# On Proxmox:
# uplink    = "vmbr0"
# operators = ["192.168.1.0/24"]
