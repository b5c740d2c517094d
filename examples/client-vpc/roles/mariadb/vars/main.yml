---
mariadb_is_replica: "{{ 'db_replica' in group_names }}"
# The client's /24, as MariaDB writes it in an account's name.
mariadb_client_hosts: "{{ guestform_address | regex_replace('[0-9]+$', '%') }}"
