---
# The name in a generated certificate, besides the load balancer's address.
haproxy_domain: "{{ client_name }}.example"
haproxy_max_connections: 2000
