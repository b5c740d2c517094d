#!/usr/bin/env bash
# Lints the Go code, tests included, the shell scripts and the Ansible roles.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$REPO"

install_packages "linting shell scripts" shellcheck
scripts/install-tools.sh go golangci-lint
shellcheck --external-sources scripts/*.sh scripts/image/*.sh .ci/run examples/*/roles/*/files/*.sh
golangci-lint run ./...
have ansible-lint || install_packages "linting Ansible roles" ansible-lint
for playbook in examples/*/site.yml; do
	(cd "${playbook%/*}" && ansible-lint --offline --strict --profile production </dev/null)
done
