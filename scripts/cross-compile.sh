#!/usr/bin/env bash
# Compiles and links the program for the fewest targets that, with linux/amd64, cover each system
# and architecture of a release. No file of ours depends on the architecture.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$REPO"

scripts/install-tools.sh go
for target in darwin/arm64 windows/amd64; do
	say "Compiling for $target"
	# Nobody runs these, so the compiler spends no time on optimising, debug data or its own garbage.
	GOOS=${target%/*} GOARCH=${target#*/} CGO_ENABLED=0 GOGC=off GOMEMLIMIT=1GiB \
		go build -gcflags='all=-N -l -dwarf=false -c=1' -ldflags='-s -w' -o /dev/null ./cmd/guestform
done
