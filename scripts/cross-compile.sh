#!/usr/bin/env bash
# Compiles and links the program for the target that differs most from linux/amd64. LONG=1 adds
# macOS, which has no file of its own. No file of ours depends on the architecture.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$REPO"

scripts/install-tools.sh go
targets=(windows/arm64)
[[ ${LONG:-} != 1 ]] || targets+=(darwin/amd64)
for target in "${targets[@]}"; do
	say "Compiling for $target"
	# Nobody runs these, so the compiler spends no time on optimising, debug data or its own garbage.
	GOOS=${target%/*} GOARCH=${target#*/} CGO_ENABLED=0 GOGC=off GOMEMLIMIT=1GiB \
		go build -gcflags='all=-N -l -dwarf=false -c=1' -ldflags='-s -w' -o /dev/null ./cmd/guestform
done
