#!/usr/bin/env bash
# Turns a root tree, read as a tar archive from standard input, into DIR/disk.qcow2, which boots
# by BIOS and by UEFI. It mounts nothing, so fakeroot is all the privilege it needs.
#
# usage: fakeroot assemble.sh DIR
set -euo pipefail
cd "$1"

mkdir tree
tar -x -C tree --numeric-owner --exclude='./dev/*'

# In sectors. The root partition lies last so that growpart can extend it.
bios_start=2048 esp_start=4096 root_start=69632 root_size=4120576
truncate -s 2G disk.raw
sgdisk -n "14:$bios_start:$((esp_start - 1))" -t 14:ef02 \
	-n "15:$esp_start:$((root_start - 1))" -t 15:ef00 \
	-n "1:$root_start:+$root_size" -t 1:8300 disk.raw

# write_at OFFSET copies standard input into the disk at that byte.
write_at() { dd of=disk.raw bs=1M seek="$1" oflag=seek_bytes conv=notrunc status=none; }

# le16 N prints N as two bytes, low byte first.
le16() { printf '%b' "$(printf '\\x%02x\\x%02x' $(($1 % 256)) $(($1 / 256)))"; }

mke2fs -q -F -t ext4 -L root -d tree -E "offset=$((root_start * 512)),nodiscard,lazy_itable_init=0" \
	disk.raw "$((root_size / 2))k"

truncate -s $(((root_start - esp_start) * 512)) esp.raw
mformat -i esp.raw -v ESP ::
mmd -i esp.raw ::EFI ::EFI/BOOT
mcopy -i esp.raw tree/boot/grub/BOOTX64.EFI ::EFI/BOOT/
write_at $((esp_start * 512)) <esp.raw

# What grub-install would do: the MBR names core.img's first sector, and that sector names the rest.
head -c 440 tree/usr/lib/grub/i386-pc/boot.img | write_at 0
le16 $bios_start | write_at 92
write_at $((bios_start * 512)) <tree/boot/grub/core.img
le16 $((bios_start + 1)) | write_at $((bios_start * 512 + 500))

qemu-img convert -f raw -O qcow2 disk.raw disk.qcow2
