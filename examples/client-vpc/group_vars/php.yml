---
base_packages: [nginx, php-fpm, php-mysql]
base_secrets: [database]
