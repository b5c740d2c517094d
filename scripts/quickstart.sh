#!/usr/bin/env bash
# From a fresh Debian or Ubuntu machine to a command running in a real guest. Safe to repeat.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$REPO"

example=examples/first-vm
guestform() { "$REPO/bin/guestform" -chdir="$example" "$@"; }

# choose_image falls back to an image built here, through a variables file that later commands in
# the example read too. A machine that exists keeps its image, as another would replace it.
choose_image() {
	local variables=$example/quickstart.auto.tfvars image
	! grep -qs '"guestform_machine"' "$example/terraform.tfstate" || return 0
	rm -f "$variables"
	if [[ ${GUESTFORM_OFFLINE:-} != 1 ]] && guestform image pull debian:13; then
		return
	fi
	say "debian:13 cannot be downloaded, so the guest gets an image made from Debian's packages"
	image=$(scripts/build-image.sh)
	printf '# Written by make quickstart. Without this file, the image is debian:13.\nimage = "%s"\n' "$image" >"$variables"
}

install_libvirt
scripts/install-tools.sh go
[[ -n ${GUESTFORM_ENGINE:-} ]] || have tofu || have terraform || scripts/install-tools.sh tofu

# Other users need no system daemon: guestform starts one of their own.
if ((EUID == 0)) && [[ -z ${GUESTFORM_URL:-} ]]; then
	scripts/start-libvirt.sh
fi
if ((EUID != 0)) && [[ -c /dev/kvm && ! -w /dev/kvm && $(stat -c %G /dev/kvm) == kvm ]]; then
	say "For faster guests, run 'sudo usermod -aG kvm,libvirt $(id -un)' and log in again"
fi

say "Building bin/guestform"
CGO_ENABLED=0 go build -o bin/guestform ./cmd/guestform
choose_image

say "guestform -chdir=$example apply -auto-approve"
guestform apply -auto-approve

cat >&2 <<END

The machine keeps running. From $REPO:

  export PATH="\$PWD/bin:\$PWD/.tools/bin:\$PATH"
  guestform -chdir=$example ssh first-vm    # log in
  guestform -chdir=$example destroy         # remove it

END
say "guestform -chdir=$example ssh first-vm -- 'hostname; uname -a'"
guestform ssh first-vm -- 'hostname; uname -a'
