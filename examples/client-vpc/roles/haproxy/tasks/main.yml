---
- name: Generate a key and a self-signed certificate, unless the client has its own
  ansible.builtin.shell:
    cmd: >-
      umask 077 && mkdir -p {{ client_secrets | quote }} && cd {{ client_secrets | quote }} &&
      openssl req -x509 -nodes -days 825 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -keyout tls.key -out tls.crt
      -subj {{ ('/CN=' ~ haproxy_domain) | quote }} -addext basicConstraints=critical,CA:FALSE
      -addext {{ ('subjectAltName=DNS:' ~ haproxy_domain ~ ',IP:' ~ guestform_address) | quote }}
  when: (client_secrets ~ '/tls.key') is not file
  changed_when: true
  delegate_to: localhost
  become: false

- name: Install the certificate and its key
  ansible.builtin.template:
    src: site.pem.j2
    dest: /etc/haproxy/site.pem
    mode: "0600"
  no_log: true
  diff: false
  notify: Reload HAProxy

- name: Configure HAProxy
  ansible.builtin.template:
    src: haproxy.cfg.j2
    dest: /etc/haproxy/haproxy.cfg
    mode: "0644"
    validate: /usr/sbin/haproxy -c -f %s
  notify: Reload HAProxy

- name: Bring the configuration into force
  ansible.builtin.meta: flush_handlers

- name: Keep HAProxy running
  ansible.builtin.systemd:
    name: haproxy
    state: started
    enabled: true

- name: Wait until every PHP server passes its health check
  ansible.builtin.uri:
    url: http://{{ haproxy_stats }}/;csv
    return_content: true
    use_proxy: false
  register: haproxy_report
  until: haproxy_report.content | default('') | regex_findall('(?m)^php,([^,]+),.*,L7OK,') | sort == client_php_servers
  retries: 30
  delay: 1
  when: not ansible_check_mode
