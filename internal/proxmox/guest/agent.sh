#!/bin/sh
# Starts the QEMU guest agent, installing it if the image lacks it: Proxmox learns
# a VM's addresses in no other way. A failure here must not fail the boot.

export PATH="$PATH:/usr/sbin:/usr/bin:/sbin:/bin" DEBIAN_FRONTEND=noninteractive
has() { command -v "$1" >/dev/null 2>&1; }
bounded() { timeout 120 "$@" </dev/null; }

if has qemu-ga; then
	:
elif has apt-get; then
	bounded apt-get -qq -o Acquire::Retries=0 -o Acquire::http::Timeout=10 update
	bounded apt-get -qq -y -o DPkg::Lock::Timeout=60 --no-install-recommends install qemu-guest-agent
elif has dnf; then
	bounded dnf -q -y install qemu-guest-agent
elif has zypper; then
	bounded zypper -q -n install qemu-guest-agent
elif has apk; then
	bounded apk add -q qemu-guest-agent && rc-update add qemu-guest-agent
elif has pacman; then
	bounded pacman -Sy --noconfirm --needed qemu-guest-agent
fi

if [ -d /run/systemd/system ]; then
	systemctl start --no-block qemu-guest-agent
elif has rc-service; then
	rc-service qemu-guest-agent start
fi
exit 0
