---
- name: Configure MariaDB
  ansible.builtin.template:
    src: server.cnf.j2
    dest: /etc/mysql/mariadb.conf.d/70-client.cnf
    mode: "0644"
  notify: Restart MariaDB

- name: Bring the configuration into force
  ansible.builtin.meta: flush_handlers

- name: Keep MariaDB running
  ansible.builtin.systemd:
    name: mariadb
    state: started
    enabled: true

- name: Create the database and the accounts
  ansible.builtin.command:
    cmd: mariadb --batch --skip-column-names
    stdin: "{{ lookup('ansible.builtin.template', 'accounts.sql.j2') }}"
  register: mariadb_accounts
  changed_when: mariadb_accounts.stdout == 'changed'
  no_log: true

- name: Set up the replica
  when: mariadb_is_replica | bool
  block:
    - name: Store the login to the primary
      ansible.builtin.template:
        src: primary.cnf.j2
        dest: /etc/mysql/primary.cnf
        mode: "0600"
      no_log: true
      diff: false

    - name: Follow the primary
      ansible.builtin.script:
        cmd: follow-primary.sh /etc/mysql/primary.cnf {{ client_database | quote }}
      register: mariadb_follow
      changed_when: "'changed' in mariadb_follow.stdout_lines"
