---
# The application's document root. The default is the placeholder page.
php_root: /srv/placeholder
php_max_children: 10
php_max_upload: 16M
