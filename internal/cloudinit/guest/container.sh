#!/bin/sh
# A container's first process. It sets the container up, and then becomes its init.
# container.go puts the variables and the write_ functions above this.
# shellcheck disable=SC2154

export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
log=/.guestform/console
state=/var/lib/guestform
seed=/var/lib/cloud/seed/nocloud
off=/etc/cloud/cloud-init.disabled
: >"$log"
exec 3>&1 >>"$log" 2>&1
echo "guestform: starting container $hostname"
began=$(date +%s.%6N)
problem=''

has() { command -v "$1" >/dev/null; }

# put FILE TEXT
put() { { mkdir -p "${1%/*}" && printf '%s' "$2" >"$1"; } || problem="cannot write $1"; }

# fresh NAME VALUE succeeds unless VALUE is what was last recorded.
fresh() { [ "$(cat "$state/$1" 2>/dev/null)" != "$2" ]; }

unit_dir=''
for dir in /lib/systemd /usr/lib/systemd; do
	[ -x "$dir/systemd" ] && unit_dir=$dir
done

# enable_unit UNIT TARGET
enable_unit() {
	mkdir -p "/etc/systemd/system/$2.wants" && ln -sf "$unit_dir/system/$1" "/etc/systemd/system/$2.wants/$1"
}

# device MAC prints the name of that interface.
device() {
	for file in /sys/class/net/*/address; do
		read -r mac <"$file" && [ "$mac" = "$1" ] && file=${file%/*} && echo "${file##*/}"
	done
}

use_networkd() {
	write_networkd
	enable_unit systemd-networkd.service multi-user.target
	enable_unit systemd-networkd-wait-online.service network-online.target
}

set_name_servers() {
	[ -z "$resolv_conf" ] || { rm -f /etc/resolv.conf && put /etc/resolv.conf "$resolv_conf"; }
}

set_network() {
	rm -f /etc/systemd/network/05-guestform-*.network /etc/NetworkManager/system-connections/guestform-*.nmconnection
	if ! $networked; then
		return
	elif [ -x "$unit_dir/systemd-networkd" ] && [ -x "$unit_dir/systemd-resolved" ]; then
		use_networkd
		enable_unit systemd-resolved.service multi-user.target
		[ -L /etc/resolv.conf ] || ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
	elif has NetworkManager; then
		(umask 077 && write_network_manager)
	elif has ifup; then
		write_ifupdown
		set_name_servers
		[ ! -d /etc/runlevels/boot ] || ln -sf /etc/init.d/networking /etc/runlevels/boot/networking
	elif [ -x "$unit_dir/systemd-networkd" ]; then
		use_networkd
		set_name_servers
	else
		problem='the image has none of systemd-networkd, NetworkManager and ifupdown, so it gets no address: use another image'
	fi
}

set_hostname() {
	put /etc/hostname "$hostname
"
	sed -i '/^127\.0\.1\.1[[:space:]]/d' /etc/hosts
	echo "127.0.1.1 $hostname" >>/etc/hosts
	put "$state/hostname" "$hostname"
}

# Every container from one archive would share these.
forget_the_image() {
	rm -f /etc/ssh/ssh_host_*
	[ ! -f /etc/machine-id ] || : >/etc/machine-id
	put "$state/made" ''
}

# With version 1 of cgroups and no systemd-machined on the host, libvirt leaves all containers in one
# group of systemd's hierarchy, where each would stop the others' services.
leave_shared_cgroup() {
	group=/sys/fs/cgroup/systemd$(sed -n 's/^[0-9]*:memory://p' /proc/1/cgroup)
	mkdir -p "$group" && echo 1 >"$group/cgroup.procs"
}

# procps cannot read the /proc/meminfo of some libvirts, which breaks ps and top too. A copy stays
# right about the total.
mend_meminfo() {
	if has free && ! free >/dev/null 2>&1; then
		cat /proc/meminfo >/dev/.meminfo && mount --bind /dev/.meminfo /proc/meminfo
	fi
}

hand_to_cloud_init() {
	has cloud-init || problem='the image has no cloud-init: use one that has, or remove user, user_data, vendor_data and network_config'
	! grep -qs guestform "$off" || rm "$off"
	rm -rf "$seed"
	mkdir -p "$seed" && chmod 700 "$seed" && write_seed
}

do_without_cloud_init() {
	[ ! -d /etc/cloud ] || [ -e "$off" ] || put "$off" 'guestform has given cloud-init nothing to do.'
	fresh instance "$instance" || return 0
	write_login
	chmod 600 /etc/ssh/ssh_host_ed25519_key
	[ -n "$problem" ] || put "$state/instance" "$instance"
}

# conclude reports a boot that cloud-init's reporter does not.
conclude() {
	errors=''
	[ -z "$problem" ] || errors="\"errors\": [
\"$problem\"
]"
	echo "{
$errors
}" >"$state/result.json"
	sh "$state/report.sh" "$instance" "$state/result.json"
}

await_address() {
	tries=0
	while $networked && has ip && [ "$tries" -lt 300 ] && ! ip -o addr show scope global | grep -q .; do
		tries=$((tries + 1))
		sleep 0.1 2>/dev/null || sleep 1
	done
}

# libvirt keeps no record of a container's console, so the boot's messages are copied to the log.
watch() {
	follower=''
	if [ -n "$unit_dir" ]; then
		until [ -S /run/systemd/private ] && [ -d /run/log/journal ]; do sleep 0.1; done
		journalctl --quiet --follow --no-tail --no-hostname --output=short-monotonic --since="@$began" &
		follower=$!
	elif $cloud; then
		tail -n 0 -F /var/log/cloud-init-output.log 2>/dev/null &
	fi
	if $verbatim; then
		(until [ -d /run/cloud-init ]; do sleep 1; done && sh "$state/report.sh" "$instance") &
	fi
	while [ -n "$unit_dir" ]; do
		case $(systemctl is-system-running --wait 2>/dev/null) in
		running | degraded | maintenance | stopping) break ;;
		*) sleep 0.2 ;;
		esac
	done
	if ! $cloud || [ -n "$problem" ]; then
		[ -n "$problem" ] || await_address
		conclude
	elif [ -n "$unit_dir" ] && [ ! -e /run/cloud-init/status.json ]; then
		# People switch cloud-init off once it has done its work.
		[ -e "/var/lib/cloud/instances/$instance/boot-finished" ] ||
			problem='cloud-init did not run: use an image in which it is enabled, with NoCloud in its datasource_list'
		conclude
	fi
	sleep 5
	[ -z "$follower" ] || kill "$follower"
}

if [ -n "$unit_dir" ] && [ -e /sys/fs/cgroup/systemd/tasks ]; then
	grep -q 'name=systemd:.*lxc' /proc/1/cgroup || leave_shared_cgroup
	# Or it would mount the host's version 2 beside them, and settle in the root of that.
	set -- systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1
fi
mend_meminfo
[ -e "$state/made" ] || forget_the_image
! fresh hostname "$hostname" || set_hostname
set_network
write_reporter
if $cloud; then hand_to_cloud_init; else do_without_cloud_init; fi
watch </dev/null 3>&- &
exec /sbin/init "$@" >&3 2>&3 3>&-
