---
# One play installs on every machine at once. The rest follow the order in which the services need each other.
- name: Prepare the machines
  hosts: haproxy:php:mariadb
  gather_facts: false
  become: true
  roles: [base]

- name: Set up the databases
  hosts: mariadb
  gather_facts: false
  become: true
  roles: [mariadb]

- name: Set up the PHP servers
  hosts: php
  gather_facts: false
  become: true
  roles: [php]

- name: Set up the load balancers
  hosts: haproxy
  gather_facts: false
  become: true
  roles: [haproxy]
