#!/usr/bin/env bash
# Builds a Debian cloud image from Debian's packages, unless it is cached, and prints its path.
# The same packages, less the kernel and boot loader, make a root archive for containers.
#
# usage: build-image.sh [--container] [--path]
#   --container  print the path of the root archive instead
#   --path       print where the image is or would be, and build nothing
#
# DEBIAN_MIRROR chooses a mirror other than mmdebstrap's default.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

recipe=$REPO/scripts/image
# Bookworm is the newest release that every supported host's archive keyring can verify.
suite=bookworm
packages=$(grep -v '^#' "$recipe/packages" | xargs | tr ' ' ,)
key=$(cat "$recipe"/{packages,configure.sh,init.sh,assemble.sh,container.sh} | sha256sum | cut -c1-12)
image=$DEV_CACHE/debian-$suite-$key.qcow2
archive=$DEV_CACHE/debian-$suite-$key.tar

can_unshare() {
	have newuidmap && grep -qE "^($(id -un)|$EUID):" /etc/subuid 2>/dev/null &&
		mmdebstrap --unshare-helper true 2>/dev/null
}

# root_tree writes the guest's files to standard output as a tar archive.
root_tree() {
	local run=(mmdebstrap --mode=unshare)
	if ((EUID == 0)) || ! can_unshare; then
		run=(as_root mmdebstrap --mode=root)
	fi
	# shellcheck disable=SC2016 # mmdebstrap gives each hook the tree as $1
	"${run[@]}" --variant=apt --format=tar --include="$packages" \
		--dpkgopt=force-unsafe-io \
		--dpkgopt='path-exclude=/usr/share/doc/*' \
		--dpkgopt='path-exclude=/usr/share/man/*' \
		--dpkgopt='path-exclude=/usr/share/locale/*' \
		--essential-hook='mkdir -p "$1/etc/kernel/postinst.d" && chroot "$1" dpkg-divert --quiet --no-rename /etc/kernel/postinst.d/initramfs-tools' \
		--customize-hook='upload init.sh /tmp/init.sh' \
		--customize-hook='upload configure.sh /tmp/configure.sh' \
		--customize-hook='chroot "$1" sh /tmp/configure.sh' \
		"$suite" - ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
}

build() {
	[[ $(uname -m) == x86_64 ]] ||
		die "the image recipe is for x86-64 hosts, and this one is $(uname -m). Use a published cloud image instead."
	install_packages "building a guest image" \
		mmdebstrap debian-archive-keyring fakeroot gdisk mtools e2fsprogs qemu-utils
	local log=$DEV_CACHE/build-image.log
	say "Building a Debian image with cloud-init. This takes a few minutes, once. Log: $log"
	work=$(mktemp -d "$DEV_CACHE/build.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	# shellcheck disable=SC2016 # one fakeroot session remembers the owners for both
	if ! (cd "$recipe" && root_tree | fakeroot bash -ec 'bash assemble.sh "$0"; bash container.sh "$0"' "$work") >"$log" 2>&1; then
		tail -n 20 "$log" >&2
		die "the image could not be built; $log has the whole story. If Debian's archive is out of reach, set DEBIAN_MIRROR."
	fi
	chmod 0444 "$work/disk.qcow2" "$work/root.tar"
	mv "$work/root.tar" "$archive"
	mv "$work/disk.qcow2" "$image"
}

wanted=$image
if [[ ${1:-} == --container ]]; then
	wanted=$archive
	shift
fi
case "$*" in
--path) ;;
'')
	mkdir -p "$DEV_CACHE"
	exec 9>"$DEV_CACHE/build-image.lock"
	flock 9
	[[ -e $image && -e $archive ]] || build
	;;
*) die "unknown arguments '$*'. Usage: $0 [--container] [--path]" ;;
esac
echo "$wanted"
