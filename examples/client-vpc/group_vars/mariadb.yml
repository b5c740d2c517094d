---
base_packages: [mariadb-server]
base_secrets: [database, replication]
