#!/usr/bin/env bash
# Runs each fuzz target for FUZZTIME, or those whose names match FUZZ. Arguments go to go test.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$REPO"

scripts/install-tools.sh go
mapfile -t targets < <(grep -rEo --include='*_test.go' '^func Fuzz\w+' cmd internal |
	sed -E 's|^(.*)/[^/]*:func |./\1 |' | grep -E -- "${FUZZ:-.}" | sort)
((${#targets[@]})) || die "No fuzz target matches FUZZ=${FUZZ:-}. Give part of a target's name or of its package's path."

failed=()
for target in "${targets[@]}"; do
	say "$target"
	# -short keeps the packages that use the test bed out of its sandbox.
	go test "${target% *}" -short -run '^$' -fuzz "^${target#* }\$" -fuzztime "${FUZZTIME:-10s}" -fuzzminimizetime 100x "$@" ||
		failed+=("$target")
done
((${#failed[@]} == 0)) || die "These failed, and each input is now under its package's testdata/fuzz:$(printf '\n  %s' "${failed[@]}")"
