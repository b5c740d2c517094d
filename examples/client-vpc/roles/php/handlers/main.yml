---
- name: Reload PHP-FPM
  ansible.builtin.systemd:
    name: php{{ php_version }}-fpm
    state: reloaded

- name: Reload nginx
  ansible.builtin.systemd:
    name: nginx
    state: reloaded
