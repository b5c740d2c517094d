#!/usr/bin/env bash
# Writes what goes with the program into DIR, laid out as /usr/share is: the man page, the shells'
# completions, the licence and the notices of what is linked in.
#
# usage: share.sh PROGRAM DIR
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
(($# == 2)) || die "usage: share.sh PROGRAM DIR"
program=$(realpath "$1") share=$(realpath -m "$2")
cd "$REPO"
umask 022
shopt -s extglob inherit_errexit nocaseglob

# into FILE COMMAND... writes the command's output to that file under DIR.
into() {
	mkdir -p "$(dirname "$share/$1")"
	"${@:2}" >"$share/$1"
}

# The man page is docs/cli.md without the links' targets. A terminal is too narrow for its tables,
# so each row becomes a tagged paragraph.
man_page() {
	{
		cat <<END
guestform 1 "$(git log -1 --format=%cs 2>/dev/null)" guestform "General Commands Manual"
===
# NAME
guestform - VMs and containers on Proxmox VE or libvirt, from a few lines of HCL
# DESCRIPTION
END
		sed -E -e 1d -e 's/\[(([^][]|\[[^]]*\])*)\]\([^)]*\)/\1/g' -e 's/^## (.*)/# \U\1/' docs/cli.md |
			awk -F ' *[|] *' '!/^[|]/ { row = 0; print; next }
				++row > 2 { print $2 (NF > 4 ? " (" $3 ")" : "") "\n: " $(NF - 1) "\n" }'
		printf '\n# SEE ALSO\nThe rest of the manual is the folder docs, in /usr/share/doc/guestform or beside the README.\n'
	} | go tool go-md2man
}

# legal_files lists "MODULE VERSION, tab, its folder, tab, FILE" for each licence or notice in or above a
# package that is linked in on any system.
legal_files() {
	local system module root dir file
	for system in linux darwin windows; do
		GOOS=$system CGO_ENABLED=0 go list -deps \
			-f $'{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}\t{{.Dir}}\t{{$.Dir}}{{end}}{{end}}' ./cmd/guestform
	done | sort -u | while IFS=$'\t' read -r module root dir; do
		compgen -G "$root/@(LICEN[CS]E|COPYING)*" >/dev/null || die "$module has no licence file. Find its terms before you ship it."
		while ((${#dir} >= ${#root})); do
			for file in "$dir"/@(LICEN[CS]E|COPYING|NOTICE|PATENTS)!(*.go); do
				[[ ! -f $file ]] || printf '%s\t%s\t%s\n' "$module" "$root" "${file#"$root"/}"
			done
			dir=${dir%/*}
		done
	done | LC_ALL=C sort -u
}

notices() {
	local files module root file
	files=$(legal_files)
	cat <<END
guestform contains the Go standard library and the Go modules below, unchanged and each under its own terms.
The source code of each, those under the Mozilla Public License 2.0 included, is at the address that is its
name, and \`go mod download MODULE@VERSION\` fetches it.
END
	# Some distributions take the licence out of GOROOT. The vendored modules there have the same one.
	root=$(go env GOROOT)
	[[ -f $root/LICENSE ]] || root=$root/src/vendor/golang.org/x/crypto
	while IFS=$'\t' read -r module root file; do
		printf '\n======== %s: %s ========\n\n' "$module" "$file"
		cat "$root/$file"
	done < <(printf 'Go standard library\t%s\t%s\n' "$root" LICENSE "$root" PATENTS && echo "$files")
}

into bash-completion/completions/guestform "$program" completion bash
into zsh/site-functions/_guestform "$program" completion zsh
into fish/vendor_completions.d/guestform.fish "$program" completion fish
into guestform/guestform.ps1 "$program" completion powershell
into man/man1/guestform.1 man_page
into doc/guestform/LICENSE cat LICENSE
into doc/guestform/THIRD_PARTY_NOTICES notices
