#!/bin/sh
# Runs inside the new root tree and turns it into a cloud image that boots quickly and calls nobody.
set -eu

configure_cloud_init() {
	cat >/etc/cloud/cloud.cfg.d/99_image.cfg <<-'END'
		datasource_list: [NoCloud, None]
		apt: {preserve_sources_list: true}
		grub_dpkg: {enabled: false}
		locale: C.UTF-8
		ntp: {enabled: false}
		ssh_genkeytypes: [ed25519]
		ssh: {emit_keys_to_console: false}
	END
	# With the locale already set, cloud-init needs no locale-gen.
	echo LANG=C.UTF-8 >/etc/default/locale
	echo 'datasource_list: [NoCloud, None]' >/etc/cloud/cloud.cfg.d/90_dpkg.cfg
}

configure_services() {
	systemctl enable systemd-networkd
	systemctl set-default multi-user.target
	systemctl mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer \
		e2scrub_all.timer e2scrub_reap.service systemd-timesyncd.service \
		getty@tty1.service getty-static.service ldconfig.service \
		dev-hugepages.mount sys-kernel-debug.mount sys-kernel-tracing.mount \
		sys-kernel-config.mount sys-fs-fuse-connections.mount \
		modprobe@drm.service modprobe@configfs.service modprobe@fuse.service modprobe@efi_pstore.service \
		systemd-binfmt.service systemd-pstore.service systemd-repart.service
	mkdir -p /etc/systemd/resolved.conf.d /etc/systemd/system.conf.d
	printf '[Resolve]\nFallbackDNS=\nLLMNR=no\nMulticastDNS=no\n' >/etc/systemd/resolved.conf.d/quiet.conf
	# On a busy host, an emulated guest misses the usual 90 seconds.
	printf '[Manager]\nDefaultTimeoutStartSec=10min\nDefaultDeviceTimeoutSec=10min\n' >/etc/systemd/system.conf.d/patient.conf
}

build_initramfs() {
	tree=$(mktemp -d)
	mkdir "$tree/bin" "$tree/dev" "$tree/proc" "$tree/root"
	cp /bin/busybox "$tree/bin/"
	install -m 0755 /tmp/init.sh "$tree/init"
	modprobe --set-version "$(ls /lib/modules)" --all --show-depends virtio_pci virtio_blk virtio_scsi sd_mod |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }' >"$tree/modules"
	xargs cp --parents -t "$tree" <"$tree/modules"
	(cd "$tree" && find . | busybox cpio -o -H newc) >/boot/initramfs
	rm -r "$tree"
}

build_boot_loaders() {
	echo 'LABEL=root / ext4 defaults 0 0' >/etc/fstab
	mkdir -p /boot/grub
	cat >/boot/grub/grub.cfg <<-'END'
		linux /vmlinuz rw console=ttyS0 quiet systemd.show_status=true no_timer_check cryptomgr.notests
		initrd /boot/initramfs
		boot
	END
	cat >/tmp/early.cfg <<-'END'
		search --label root --set=root
		set prefix=($root)/boot/grub
	END
	set -- -c /tmp/early.cfg -p /boot/grub part_gpt ext2 search search_label linux normal configfile boot
	grub-mkimage -O i386-pc -o /boot/grub/core.img "$@" biosdisk
	grub-mkimage -O x86_64-efi -o /boot/grub/BOOTX64.EFI "$@" efi_gop
}

# container.sh takes these out.
list_vm_packages() {
	apt-get --simulate purge --auto-remove 'linux-image-*' 'grub-*' qemu-guest-agent |
		awk '$1 == "Purg" { print $2 }' >/var/lib/dpkg/vm-only
	grep -qx grub-common /var/lib/dpkg/vm-only
}

forget_the_builder() {
	rm -f /etc/ssh/ssh_host_* /var/lib/dbus/machine-id /tmp/early.cfg /tmp/init.sh /tmp/configure.sh
	: >/etc/machine-id
	echo debian >/etc/hostname
	printf '127.0.0.1 localhost\n::1 localhost\n' >/etc/hosts
	ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
}

configure_cloud_init
configure_services
build_initramfs
build_boot_loaders
list_vm_packages
forget_the_builder
