#!/usr/bin/env bash
# Builds every file of a release into dist/, and publishes nothing. A clean checkout of a tag such as
# v1.2.3 gives that version, and any other a snapshot. GPG_FINGERPRINT names a key to sign with.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$REPO"

scripts/install-tools.sh go goreleaser
flags=()
if ! git describe --tags --exact-match --match 'v[0-9]*' &>/dev/null || [[ -n $(git status --porcelain) ]]; then
	say "This is no clean checkout of a tag, so it makes a snapshot"
	flags+=(--snapshot)
fi
if [[ -z ${GPG_FINGERPRINT:-} ]]; then
	say "GPG_FINGERPRINT is not set, so nothing is signed"
	flags+=(--skip=sign)
elif ! gpg --batch --list-secret-keys "$GPG_FINGERPRINT" >/dev/null; then
	die "gpg has no secret key $GPG_FINGERPRINT. Import it, or unset GPG_FINGERPRINT for an unsigned build."
fi

rm -rf dist bin/share
goreleaser release "${flags[@]}"

# GoReleaser writes one list of checksums, and gives the manifest its name only in an upload.
cd dist
mkdir cli provider
mv work/guestform_* cli
mv work/terraform-provider-* provider
rm -r work
stem=$(basename provider/*_SHA256SUMS _SHA256SUMS)
cp ../terraform-registry-manifest.json "provider/${stem}_manifest.json"
(cd provider && sha256sum --check --quiet "${stem}_SHA256SUMS")

cd cli
files=(*) sums=${stem#terraform-provider-}_SHA256SUMS
sha256sum "${files[@]}" >"$sums"
[[ -z ${GPG_FINGERPRINT:-} ]] || gpg --batch --local-user "$GPG_FINGERPRINT" --detach-sign "$sums"
say "Version ${stem##*_} is in dist/cli and dist/provider"
