---
base_packages: []
# The names of the client's passwords that this machine needs. Later roles find them in base_passwords.
base_secrets: []
