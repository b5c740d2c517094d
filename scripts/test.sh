#!/usr/bin/env bash
# Installs what the tests need and runs them all. RACE=1 adds the race detector, and
# LONG=1 the boots and repetitions that CI has no time for. PACKAGES narrows it to some Go packages.
#
# usage: test.sh [go test flags]
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$REPO"
read -ra packages <<<"${PACKAGES:-./...}"

install_test_packages() {
	local service fresh=()
	have sshd || fresh+=(ssh.socket ssh.service)
	package_installed postgresql || fresh+=(postgresql.service)
	install_libvirt
	install_packages "the test bed" openssh-server netcat-openbsd socat dbus polkitd nftables util-linux postgresql
	install_packages "running containers" libvirt-daemon-driver-lxc procps
	install_packages "checking seeds and images" busybox dash gdisk genisoimage gzip python3-yaml xz-utils zstd
	install_packages "the stylesheets of libvirt 0.8" xsltproc
	install_packages "the examples" git openssl
	install_packages "checking a release" gpg gpg-agent make
	have ansible-playbook || install_packages "running playbooks" ansible-core
	has_systemd || return 0
	for service in "${fresh[@]}"; do
		say "Turning off $service, which came with its package; the tests run their own"
		as_root systemctl disable --now "$service" || say "That failed, so it may still be running"
	done
}

# test_as_user gives root only the packages that use the test bed. Root keeps its own build cache,
# and only reads the user's modules and image.
test_as_user() {
	local package imports plain=() privileged=() status=0
	while read -r package imports; do
		if [[ "$package $imports" == */internal/testbed* ]]; then
			privileged+=("$package")
		else
			plain+=("$package")
		fi
	done < <(go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' "${packages[@]}")

	say "Running the test bed's packages as root: they create namespaces and start private daemons"
	local goroot peers
	mapfile -t peers < <(env | grep '^GUESTFORM_TEST_UPSTREAM_' || true)
	goroot=$(go env GOROOT)
	((${#privileged[@]} == 0)) || as_root env HOME=/root PATH="$goroot/bin:$PATH" CI="${CI:-}" CHECKPOINT_DISABLE=1 \
		GUESTFORM_DEV_CACHE="$DEV_CACHE" GOMODCACHE="$(go env GOMODCACHE)" GOPROXY=off GOFLAGS=-buildvcs=false \
		"${peers[@]}" "${go_test[@]}" "${privileged[@]}" "$@" || status=$?
	((${#plain[@]} == 0)) || env "${go_test[@]}" "${plain[@]}" "$@" || status=$?
	return $status
}

# Tests spend part of their time waiting, so more run at once than there are cores.
go_test=(GUESTFORM_TEST_LONG="${LONG:-}" GUESTFORM_BENCH_RECORD="${RECORD:-}" go test -count=1 -timeout=90m -parallel=$(($(nproc) + 2)))
if [[ ${RACE:-} == 1 ]]; then
	install_packages "the race detector" gcc libc6-dev
	go_test=(CGO_ENABLED=1 CC=gcc "${go_test[@]}" -race)
fi

install_test_packages
scripts/install-tools.sh go tofu terraform goreleaser
scripts/build-image.sh >/dev/null
scripts/build-stack.sh >/dev/null
go mod download # The tests build the binary where there is no network.

if ((EUID == 0)); then
	env "${go_test[@]}" "${packages[@]}" "$@"
else
	test_as_user "$@"
fi
