#!/bin/busybox sh
# shellcheck shell=dash
# The whole initramfs. Debian's own starts udev, which takes ten times as long under emulation.

busybox mount -t devtmpfs devtmpfs /dev
busybox mount -t proc proc /proc
while read -r module; do
	busybox insmod "$module"
done </modules
until root=$(busybox findfs LABEL=root 2>/dev/null); do
	echo "Waiting for the root disk"
	busybox sleep 1
done
busybox mount -t ext4 "$root" /root
busybox umount /proc
busybox mount --move /dev /root/dev
exec busybox switch_root /root /sbin/init
