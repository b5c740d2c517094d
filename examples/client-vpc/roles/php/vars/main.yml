---
php_version: "{{ php_release.stdout }}"
php_socket: /run/php/site.sock
