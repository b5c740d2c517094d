#!/usr/bin/env bash
# Builds what examples/client-vpc needs where guests have no route out, unless it is cached, and prints its folder:
#
#   repository/   an apt repository of the Debian packages that the roles install
#   root.tar      the tests' container image, with that repository as its only source
#   address       where the image expects to find the repository served over HTTP
#
# usage: build-stack.sh [--path]
#   --path   print where the folder is or would be, and build nothing
#
# DEBIAN_MIRROR chooses the mirror, as it does for the image.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

address=10.79.0.1:8079
packages=$(sed -n 's/^base_packages: \[\(.*\)\]$/\1/p' "$REPO"/examples/client-vpc/group_vars/*.yml | tr , ' ' | xargs)
image=$("$REPO/scripts/build-image.sh" --container --path)
key=$({ echo "${image##*/} $packages" && cat "$0"; } | sha256sum | cut -c1-12)
stack=$DEV_CACHE/stack-$key

# download fetches what the packages need beyond the image. apt reads the image's sources and
# list of installed packages, and writes to none of the host's files.
download() {
	local apt=$work/apt
	mkdir -p "$apt"/{lists,cache,none} "$work/stack/repository"
	tar -xOf "$image" ./var/lib/dpkg/status >"$apt/status"
	tar -xOf "$image" ./etc/apt/sources.list >"$apt/sources.list"
	local apt_get=(apt-get -qq -o "Dir::State=$apt" -o "Dir::State::status=$apt/status" -o "Dir::Cache=$apt/cache"
		-o "Dir::Etc::sourcelist=$apt/sources.list" -o "Dir::Etc::sourceparts=$apt/none"
		-o "Dir::Etc::preferences=$apt/none/file" -o "Dir::Etc::preferencesparts=$apt/none"
		-o Dir::Etc::trusted=/usr/share/keyrings/debian-archive-keyring.gpg
		-o Acquire::Languages=none -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1)
	"${apt_get[@]}" update --error-on=any
	# shellcheck disable=SC2086 # one word for each package
	"${apt_get[@]}" install --download-only --no-install-recommends $packages
}

# index lists the packages without apt-utils, whose installation would upgrade the host's apt.
index() {
	local deb name
	for deb in "$work"/apt/cache/archives/*.deb; do
		name=$(dpkg-deb --field "$deb" Package).deb
		dpkg-deb --field "$deb"
		printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "$name" "$(stat -c %s "$deb")" "$(sha256sum <"$deb" | cut -d' ' -f1)"
		mv "$deb" "$work/stack/repository/$name"
	done >"$work/stack/repository/Packages"
}

derive_image() {
	local etc=$work/tree/etc/apt
	mkdir -p "$etc/apt.conf.d"
	echo "deb [trusted=yes] http://$address/ ./" >"$etc/stack.list"
	echo 'Dir::Etc::sourcelist "stack.list";' >"$etc/apt.conf.d/90stack"
	install -m 0644 "$image" "$work/stack/root.tar"
	tar --append -f "$work/stack/root.tar" --owner=0 --group=0 --mode=0644 -C "$work/tree" ./etc/apt/{stack.list,apt.conf.d/90stack}
	echo "$address" >"$work/stack/address"
}

build() {
	"$REPO/scripts/build-image.sh" >/dev/null
	install_packages "building a package repository" debian-archive-keyring
	say "Building a repository of $packages in $stack"
	work=$(mktemp -d "$DEV_CACHE/build.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	download >&2
	index
	derive_image
	mv "$work/stack" "$stack"
}

case "$*" in
--path) ;;
'')
	mkdir -p "$DEV_CACHE"
	exec 8>"$DEV_CACHE/build-stack.lock"
	flock 8
	[[ -e $stack ]] || build
	;;
*) die "unknown arguments '$*'. Usage: $0 [--path]" ;;
esac
echo "$stack"
