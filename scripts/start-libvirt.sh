#!/usr/bin/env bash
# Starts the system libvirt daemon unless it answers already: through systemd, or else by hand.
# It changes no configuration file and starts no network. Run it as root.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

answers() { virsh --connect qemu:///system uri >/dev/null 2>&1; }

# Without udev, /dev/kvm stays root's alone. libvirt then offers KVM, which its guests cannot open,
# and spends seconds probing QEMU again on every call.
kvm_is_root_only() { [[ -c /dev/kvm && $(stat -c %A /dev/kvm) != ????rw* ]]; }

start_without_kvm() {
	local dir=/run/guestform-libvirt
	mkdir -p $dir
	install -m 0 /dev/null $dir/kvm
	install -m 0600 /etc/libvirt/qemu.conf $dir/qemu.conf
	# The default list has /dev/kvm, which libvirt would fail to copy into each guest's own /dev.
	grep -q '^cgroup_device_acl' $dir/qemu.conf ||
		echo 'cgroup_device_acl = ["/dev/null", "/dev/full", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/ptmx"]' >>$dir/qemu.conf
	unshare --mount --propagation slave sh -ec "
		mount --bind $dir/kvm /dev/kvm
		mount --bind $dir/qemu.conf /etc/libvirt/qemu.conf
		exec env -i PATH=$system_path libvirtd --daemon"
}

start_by_hand() {
	say "Starting virtlogd and libvirtd, since no service manager does. They run until the next reboot."
	virt-admin --connect virtlogd:///system uri >/dev/null 2>&1 || env -i PATH=$system_path virtlogd --daemon
	if kvm_is_root_only && unshare --mount true 2>/dev/null; then
		say "Only root may open /dev/kvm, so libvirtd will not see it, and guests will be emulated"
		start_without_kvm
	else
		env -i PATH=$system_path libvirtd --daemon
	fi
}

system_path=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

((EUID == 0)) || die "starting the system daemon needs root. Run: sudo $0"
! answers || exit 0
if has_systemd; then
	say "Starting libvirtd through systemd"
	systemctl start libvirtd.service
else
	start_by_hand
fi
for _ in {1..60}; do
	! answers || exit 0
	sleep 0.5
done
die "libvirtd was started but does not answer. Run 'libvirtd' in a terminal to see why."
