# shellcheck shell=bash
# What every script here shares: locations, messages, root access and package installs.

REPO=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
DEV_CACHE=${GUESTFORM_DEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/guestform-dev}
TOOLS_BIN=$REPO/.tools/bin
# shellcheck disable=SC2034 # for the scripts that source this file
readonly REPO DEV_CACHE TOOLS_BIN
export PATH=$TOOLS_BIN:$PATH:/usr/local/sbin:/usr/sbin:/sbin
export CHECKPOINT_DISABLE=1

say() { printf '==> %s\n' "$*" >&2; }

die() {
	printf 'error: %s\n' "$*" >&2
	exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() {
	if ((EUID == 0)); then
		"$@"
	elif have sudo; then
		sudo -- "$@"
	else
		die "'$*' needs root, and sudo is not installed. Install sudo, or run this as root."
	fi
}

package_installed() {
	[[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

# install_packages PURPOSE PACKAGE... installs those that are missing, and names them first.
install_packages() {
	local purpose=$1 package missing=()
	shift
	if ! have apt-get; then
		say "This is not Debian or Ubuntu, so nothing is installed. For $purpose you need the equivalents of: $*"
		return
	fi
	for package; do
		package_installed "$package" || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	say "Installing with apt, for $purpose: ${missing[*]}"
	# One unreachable third-party source fails the update but rarely the install.
	as_root apt-get -qq update >&2 || say "apt-get update failed; trying the install with the lists at hand"
	as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 \
		install --no-install-recommends "${missing[@]}" >&2 ||
		die "apt could not install ${missing[*]}. Fix what it reports above, then run this again."
}

has_systemd() { [[ -d /run/systemd/system ]]; }

# install_libvirt installs what it takes to run a guest and log in to it.
install_libvirt() {
	local emulator=(qemu-system-x86 ovmf)
	[[ $(uname -m) != aarch64 ]] || emulator=(qemu-system-arm qemu-efi-aarch64 ipxe-qemu)
	install_packages "running virtual machines" "${emulator[@]}" qemu-utils \
		libvirt-daemon-system libvirt-daemon-driver-qemu libvirt-clients \
		dnsmasq-base iproute2 iptables openssh-client
}
