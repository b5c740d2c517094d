---
mariadb_buffer_pool_size: 256M
mariadb_max_connections: 200
# A replica that is off for longer has to be copied afresh.
mariadb_binlog_days: 7
