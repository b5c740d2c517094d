---
# What the roles know of a machine's client. It all follows from the tags that modules/client sets.
client_name: "{{ guestform_tags | select('match', 'client-') | first | regex_replace('^client-', '') }}"
client_machines: "{{ groups['client_' ~ client_name | replace('-', '_')] | sort }}"
client_secrets: "{{ playbook_dir }}/secrets/{{ client_name }}"

client_balancer: "{{ client_machines | select('in', groups.haproxy) | first }}"
client_php_servers: "{{ client_machines | select('in', groups.php | default([])) | list }}"
client_primary: "{{ client_machines | select('in', groups.db_primary) | first }}"
client_replica: "{{ client_machines | select('in', groups.db_replica) | first }}"

client_database: app
client_database_user: app
