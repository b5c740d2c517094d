#!/bin/sh
# Finishes the account in the ways that depend on the distribution. The caller
# sets user, keys, keep_shell and keep_privileges.
# shellcheck disable=SC2154

found=false
while IFS=: read -r name _ uid gid _ home shell; do
	if [ "$name" = "$user" ]; then
		found=true
		break
	fi
done </etc/passwd
# Without the account cloud-init has an error of its own to report.
$found || exit 0

if ! $keep_shell && [ -x /bin/bash ]; then
	case $shell in
	'' | /bin/sh | /bin/ash)
		usermod -s /bin/bash "$user" 2>/dev/null || sed -i "/^$user:/s|[^:]*\$|/bin/bash|" /etc/passwd
		;;
	esac
fi

if ! $keep_privileges && [ "$uid" != 0 ] && command -v doas >/dev/null; then
	rules=/etc/doas.conf
	[ -d /etc/doas.d ] && rules=/etc/doas.d/guestform.conf
	rule="permit nopass $user"
	grep -qsxF "$rule" "$rules" || (umask 077 && echo "$rule" >>"$rules")
fi

# An sshd without PAM refuses keys for an account whose hash starts with "!".
# No password matches "*" either, but it does not count as locked.
if ! grep -qsiE '^[[:space:]]*UsePAM[[:space:]]+yes' /etc/ssh/sshd_config /etc/ssh/sshd_config.d/*.conf &&
	grep -qs "^$user:!" /etc/shadow; then
	echo "$user:*" | chpasswd -e
fi

file=$home/.ssh/authorized_keys
printf '%s\n' "$keys" | while IFS= read -r key; do
	data=${key#* AAAA}
	if [ -n "$key" ] && ! grep -qsF -e "${data%% *}" "$file"; then
		(umask 077 && mkdir -p "$home/.ssh" && printf '%s\n' "$key" >>"$file")
		chown "$uid:$gid" "$home/.ssh" "$file"
	fi
done
exit 0
