---
base_packages: [haproxy]
