#!/bin/sh
# Waits for cloud-init's result and writes it to the serial port; bulletin.go
# describes the lines. The arguments are the instance id and, without
# cloud-init, a file that stands for its result. Guests may be emulated,
# where starting a process is slow, so this keeps to builtins where it can.

export LC_ALL=C PATH="$PATH:/usr/sbin:/usr/bin:/sbin:/bin"
trap '' HUP
instance=$1
result=${2:-/run/cloud-init/result.json}
log=/var/log/cloud-init.log
port=/dev/ttyS0
[ -e /dev/ttyAMA0 ] && port=/dev/ttyAMA0
[ -f /.guestform/console ] && port=/.guestform/console
read -r boot </proc/sys/kernel/random/boot_id
nl='
'
serial=0 previous='' repeats=0

# Sends its arguments as one bulletin, four times at most. The port is opened
# anew each time, because getty hangs it up, and by a subshell, which cannot
# become its owner.
send() {
	if [ "$*" != "$previous" ]; then
		previous=$* serial=$((serial + 1)) repeats=0
	fi
	repeats=$((repeats + 1))
	[ "$repeats" -le 4 ] || return 0
	out=$nl i=0
	for fact in "$@"; do
		i=$((i + 1))
		line="$instance ${boot%%-*}.$serial $i/$# $fact"
		out="${out}guestform<${#line} $line>$nl"
	done
	(printf '%s' "$out" >>"$port") 2>/dev/null
}

# cloud-init writes its result before it acts on power_state, and also when a
# shutdown interrupts it. Its log tells the three apart.
find_state() {
	state='done'
	case $(tail -c "+$((logged + 1))" "$log" 2>/dev/null | grep -aE 'cc_power_state_change|eceived (signal )?SIGTERM') in
	*SIGTERM*) state=stopping ;;
	*'condition not met'* | *'do not apply change'* | *'Unexpected error'*) ;;
	*'will execute: shutdown -r'* | *'will execute: reboot'*) state=reboot ;;
	*'will execute: '*) state=poweroff ;;
	esac
	[ "$state" = 'done' ] || return 0

	if [ -d /run/openrc/rc.stopping ]; then
		state=stopping
	elif [ -d /run/systemd/system ] && [ "$(systemctl is-system-running 2>/dev/null)" = stopping ]; then
		state=stopping
	elif [ -r /run/systemd/shutdown/scheduled ]; then
		# A script's "shutdown -r +1" is part of the set-up; a nightly reboot is not.
		mode='' due=0
		while IFS='=' read -r name value; do
			case $name in
			MODE) mode=$value ;;
			USEC) due=${value%??????} ;;
			esac
		done </run/systemd/shutdown/scheduled
		[ "$mode" = reboot ] && [ "$((due - $(date +%s)))" -le 300 ] && state=reboot
	fi
}

report() {
	find_state
	set -- "state $state"

	# The file has one value to a line, in ASCII.
	listing=false
	while read -r value; do
		case $value in
		'"errors": [') listing=true ;;
		']'*) listing=false ;;
		'"'*) $listing && [ $# -le 8 ] && set -- "$@" "error $(printf '%.400s' "$value")" ;;
		esac
	done <"$result"

	addresses=$(ip -o addr show 2>/dev/null)
	while read -r _ device _ address flags; do
		case " $flags" in
		*' temporary'* | *' dadfailed'*) ;;
		*' scope global'*)
			{ read -r mac <"/sys/class/net/${device%%@*}/address"; } 2>/dev/null &&
				[ $# -le 40 ] && set -- "$@" "address $mac ${address%/*}"
			;;
		esac
	done <<END
$addresses
END

	type='' key=''
	{ read -r type key _ </etc/ssh/ssh_host_ed25519_key.pub; } 2>/dev/null
	[ -n "$key" ] && set -- "$@" "key $type $key"
	send "$@"
}

logged=0
[ -r "$log" ] && logged=$(wc -c <"$log")
send 'state waiting'
until [ -s "$result" ]; do
	sleep 0.5 2>/dev/null || sleep 1
	[ "$repeats" -ge 2 ] || send 'state waiting'
done

# A pending reboot is watched until it comes or its condition calls it off.
round=0
while [ "$round" -lt 4 ]; do
	sleep_for=$((round + 1))
	report
	[ "$state" = reboot ] || round=$((round + 1))
	[ "$round" -ge 4 ] || sleep "$sleep_for"
done
