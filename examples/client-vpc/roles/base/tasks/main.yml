---
# The inventory leaves out a machine that is stopped, and the others' settings need its address.
- name: Check that the client's load balancer and databases are running
  ansible.builtin.assert:
    that: base_absent | length == 0
    fail_msg: Client {{ client_name }} has no running machine in {{ base_absent | join(', ') }}. Start it, or run guestform apply.
    quiet: true
  vars:
    base_present: "{{ client_machines | map('extract', hostvars, 'group_names') | flatten }}"
    base_absent: "{{ ['haproxy', 'db_primary', 'db_replica'] | difference(base_present) }}"

- name: Read the client's passwords, and generate those that are missing
  ansible.builtin.set_fact:
    base_passwords: "{{ dict(base_secrets | zip(query('ansible.builtin.password', *base_terms))) }}"
  vars:
    base_terms: "{{ base_secrets | product([base_options]) | map('join') | map('regex_replace', '^', client_secrets ~ '/') | list }}"
    base_options: ".password length=32 chars=ascii_letters,digits"
  when: base_secrets | length > 0
  # Machines of one client would wait a second each for the file's lock.
  throttle: 1
  no_log: true

- name: Check that the passwords need no quoting
  ansible.builtin.assert:
    that: base_passwords.values() | reject('match', '[A-Za-z0-9_-]{16,64}$') | list | length == 0
    fail_msg: A password in {{ client_secrets }} is not 16 to 64 letters, digits, hyphens and underscores. Change it, or delete its file to get a new one.
    quiet: true
  when: base_secrets | length > 0

# Far quicker than apt, so a run that has nothing to install needs no mirror.
- name: Look for missing packages
  ansible.builtin.command:
    argv: "{{ ['dpkg-query', '--show', '--showformat=${db:Status-Status}\n'] + base_packages }}"
  register: base_status
  changed_when: false
  failed_when: base_status.rc not in [0, 1]
  check_mode: false

- name: Install packages
  ansible.builtin.apt:
    name: "{{ base_packages }}"
    update_cache: true
    install_recommends: false
    # Each service first starts with its own configuration, not the package's.
    policy_rc_d: 101
  when: base_status.stdout_lines | select('eq', 'installed') | list | length != base_packages | length
