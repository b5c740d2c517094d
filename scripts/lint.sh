#!/usr/bin/env bash
# Lints the Go code, tests included, and the shell scripts.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$REPO"

install_packages "linting shell scripts" shellcheck
scripts/install-tools.sh go golangci-lint
shellcheck --external-sources scripts/*.sh scripts/image/*.sh .ci/run
golangci-lint run ./...
