---
- name: Find the version of PHP, which is part of its paths
  ansible.builtin.command:
    argv: [php, -r, 'echo PHP_MAJOR_VERSION, ".", PHP_MINOR_VERSION;']
  register: php_release
  changed_when: false
  check_mode: false

- name: Install the placeholder page
  ansible.builtin.copy:
    src: index.php
    dest: /srv/placeholder/
    mode: "0644"
    directory_mode: "0755"

- name: Configure PHP-FPM
  ansible.builtin.template:
    src: pool.conf.j2
    dest: /etc/php/{{ php_version }}/fpm/pool.d/www.conf
    mode: "0600"
    validate: /usr/sbin/php-fpm{{ php_version }} --test --fpm-config %s
  no_log: true
  diff: false
  notify: Reload PHP-FPM

- name: Configure nginx
  ansible.builtin.template:
    src: nginx.conf.j2
    dest: /etc/nginx/nginx.conf
    mode: "0644"
    validate: /usr/sbin/nginx -t -c %s
  notify: Reload nginx

- name: Bring the configuration into force
  ansible.builtin.meta: flush_handlers

- name: Keep PHP-FPM and nginx running
  ansible.builtin.systemd:
    name: "{{ item }}"
    state: started
    enabled: true
  loop:
    - php{{ php_version }}-fpm
    - nginx
