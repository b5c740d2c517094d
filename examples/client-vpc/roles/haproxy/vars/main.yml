---
haproxy_stats: 127.0.0.1:8404
