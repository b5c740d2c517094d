#!/usr/bin/env bash
# Turns DIR/tree, which assemble.sh has finished with, into DIR/root.tar for containers. It takes out
# the packages that only a VM needs, and leaves dpkg's records true.
#
# usage: fakeroot container.sh DIR
set -euo pipefail
cd "$1/tree"

list=var/lib/dpkg/vm-only
while read -r package; do
	cat "var/lib/dpkg/info/$package"{,:amd64}.list 2>/dev/null || true
	rm -f "var/lib/dpkg/info/$package"{,:amd64}.{list,md5sums,conffiles,postinst,postrm,preinst,prerm,triggers,templates,config,shlibs,symbols}
done <$list | while read -r file; do
	[[ -d .$file ]] || printf '.%s\0' "$file"
done | xargs -0 rm -f
awk -v RS= -v ORS='\n\n' 'NR == FNR { for (i = 1; i <= NF; i++) gone[$i]; next } !($2 in gone)' $list var/lib/dpkg/status >../status
cat ../status >var/lib/dpkg/status
sed -i -E '/ (initramfs-tools|linux-image-[^ ]*)(\/noawait)?$/d' var/lib/dpkg/triggers/File
rm -rf $list boot/* usr/lib/modules usr/lib/grub usr/lib/udev/hwdb.{bin,d} vmlinuz* initrd.img* var/lib/dpkg/triggers/update-initramfs
: >etc/fstab
tar -c -f ../root.tar --numeric-owner --sort=name .
