#!/usr/bin/env bash
# Installs what the tests need and runs them all. RACE=1 adds the race detector. Of the
# end-to-end tests, which it slows most, it gets a few that do much at once.
#
# usage: test.sh [go test flags]
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$REPO"

install_test_packages() {
	local service fresh=()
	have sshd || fresh+=(ssh.socket ssh.service)
	package_installed postgresql || fresh+=(postgresql.service)
	install_libvirt
	install_packages "the test bed" openssh-server netcat-openbsd socat dbus polkitd nftables util-linux postgresql
	install_packages "checking seeds and images" busybox dash gdisk genisoimage gzip python3-yaml xz-utils zstd
	has_systemd || return 0
	for service in "${fresh[@]}"; do
		say "Turning off $service, which came with its package; the tests run their own"
		as_root systemctl disable --now "$service" || say "That failed, so it may still be running"
	done
}

# go_test RACE PACKAGE... -- [FLAG...] gives root only the packages that use the test bed. Root keeps
# its own build cache, and only reads the user's modules and image.
go_test() {
	local command=(CGO_ENABLED=0 go test -count=1 -timeout=40m) patterns=() package imports plain=() privileged=() status=0
	[[ $1 != 1 ]] || command=(CGO_ENABLED=1 CC=gcc go test -count=1 -timeout=40m -race)
	shift
	while [[ $1 != -- ]]; do
		patterns+=("$1")
		shift
	done
	shift
	while read -r package imports; do
		if ((EUID != 0)) && [[ "$package $imports" == */internal/testbed* ]]; then
			privileged+=("$package")
		else
			plain+=("$package")
		fi
	done < <(go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' "${patterns[@]}")

	if ((${#privileged[@]})); then
		say "Running the test bed's packages as root: they create namespaces and start private daemons"
		as_root env HOME=/root PATH="$(go env GOROOT)/bin:$PATH" CI="${CI:-}" CHECKPOINT_DISABLE=1 \
			GUESTFORM_DEV_CACHE="$DEV_CACHE" GOMODCACHE="$(go env GOMODCACHE)" GOPROXY=off GOFLAGS=-buildvcs=false \
			"${command[@]}" "${privileged[@]}" "$@" || status=$?
	fi
	((${#plain[@]} == 0)) || env "${command[@]}" "${plain[@]}" "$@" || status=$?
	return $status
}

[[ ${RACE:-} != 1 ]] || install_packages "the race detector" gcc libc6-dev
install_test_packages
scripts/install-tools.sh go tofu terraform
scripts/build-image.sh >/dev/null
go mod download # The tests build the binary where there is no network.

status=0
go_test "${RACE:-}" ./cmd/... ./internal/... -- "$@" || status=$?
# These tests spend part of their time waiting, so one more than there are cores runs at once.
go_test 0 ./e2e -- -parallel=$(($(nproc) + 1)) "$@" || status=$?
[[ ${RACE:-} != 1 ]] || go_test 1 ./e2e -- -run 'TestAliasesEach|TestVolumeOutlives|TestProxmoxSpreads|TestEveryFault|TestALostState' "$@" || status=$?
exit $status
