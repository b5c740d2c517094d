#!/usr/bin/env bash
# Makes this server a GTID replica, and fails unless it then replicates. Prints "changed" if it did anything.
# It never overwrites data: only an empty database gets a copy of the primary's.
#
# usage: follow-primary.sh LOGIN_FILE DATABASE
set -euo pipefail
login=$1 database=$2
host=$(sed -n 's/^host=//p' "$login")
user=$(sed -n 's/^user=//p' "$login")
password=$(sed -n 's/^password=//p' "$login")

# Statements go through standard input, where no other process sees a password.
sql() { mariadb --batch --skip-column-names <<<"$1"; }

read_status() { status=$(mariadb --vertical <<<'SHOW REPLICA STATUS'); }
field() { sed -n "s/^ *$1: //p" <<<"$status"; }

copy_primary() {
	if [[ -n $(sql "SHOW TABLES FROM \`$database\`") ]]; then
		echo "This server follows no primary, yet its database $database has tables. If they can go, drop the database and run this again."
		exit 1
	fi
	{
		echo 'SET sql_log_bin = 0;'
		mariadb-dump --defaults-file="$login" --single-transaction --master-data --gtid --routines --events --databases "$database"
	} | mariadb
}

follow() {
	sql "STOP REPLICA;
		CHANGE MASTER TO MASTER_HOST = '$host', MASTER_USER = '$user', MASTER_PASSWORD = '$password',
			MASTER_USE_GTID = slave_pos, MASTER_CONNECT_RETRY = 2;
		START REPLICA"
	echo changed
}

# Only master.info tells the password in use, on the line after the host and the user.
has_login() {
	[[ $(sed -n 4,6p "$(sql 'SELECT @@datadir')/master.info") == "$host"$'\n'"$user"$'\n'"$password" ]]
}

# MariaDB notices a primary that was made anew only at that server's first write. A GTID ends in a count.
refuse_a_new_primary() {
	local here there
	here=$(sql 'SELECT @@gtid_slave_pos')
	there=$(mariadb --defaults-file="$login" --batch --skip-column-names <<<'SELECT @@gtid_binlog_pos')
	if [[ ${here##*-} -gt ${there##*-} ]]; then
		echo "The primary $host lacks data that this replica has, so it may be new. Restore it from a dump of this server before you replace this one."
		exit 1
	fi
}

read_status
if [[ -z $(field Master_Host) ]]; then
	copy_primary
	follow
else
	refuse_a_new_primary
	if ! has_login; then
		follow
	fi
fi

# A replica that has stopped is left so, as only a person can tell which server has the right data.
for _ in {1..150}; do
	read_status
	case $(field Slave_IO_Running)/$(field Slave_SQL_Running) in
	Yes/Yes) exit 0 ;;
	No/* | */No) break ;;
	esac
	sleep 0.2
done
echo "This server does not replicate from $host. $(field Last_IO_Error) $(field Last_SQL_Error)"
echo "Mend the cause and run START REPLICA here, or replace this machine if the primary has all the data."
exit 1
