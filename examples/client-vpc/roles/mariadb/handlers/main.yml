---
- name: Restart MariaDB
  ansible.builtin.systemd:
    name: mariadb
    state: restarted
  # One server of a pair stays up.
  throttle: 1
