#!/usr/bin/env bash
# Makes sure that each named tool is there. One that is missing or too old is installed in the
# development cache and linked from .tools/bin.
#
# usage: install-tools.sh [go] [tofu] [terraform] [golangci-lint] [goreleaser]
#
# It tries conda-forge if micromamba is installed, then the maker's release (unless
# GUESTFORM_OFFLINE=1), then a build from source.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

declare -rA pinned=([go]=1.26.8 [tofu]=1.11.5 [terraform]=1.15.5 [golangci-lint]=2.12.2 [goreleaser]=2.11.2)

# at_least MINIMUM COMMAND... compares with the first version number that COMMAND prints.
at_least() {
	local minimum=$1 found
	shift
	found=$("$@" 2>/dev/null) && [[ $found =~ [0-9]+\.[0-9]+(\.[0-9]+)? ]] &&
		printf '%s\n' "$minimum" "${BASH_REMATCH[0]}" | sort -C -V
}

usable() {
	case $1 in
	go) (cd "$REPO" && at_least "$(awk '$1 == "go" { print $2 }' go.mod)" go env GOVERSION) ;;
	golangci-lint) at_least "${pinned[$1]}" golangci-lint version ;;
	# conda-forge's build does not know its own version.
	goreleaser) (cd "$REPO" && goreleaser check &>/dev/null) ;;
	*) at_least 1.6.0 "$1" version -json ;;
	esac
}

# Each from_ function takes TOOL VERSION DIR and leaves DIR/bin/TOOL, or fails.

from_conda() {
	have micromamba || return 1
	local spec=$1=$2
	case $1 in
	go) spec=go-nocgo=${2%.*} ;;
	tofu) spec=opentofu=$2 ;;
	esac
	say "Installing $spec from conda-forge into $3"
	micromamba create --quiet --yes --prefix "$3" --override-channels --channel conda-forge "$spec" >&2
}

# fetch_verified URL CHECKSUMS_URL FILE
fetch_verified() {
	local curl=(curl --fail --silent --show-error --location --connect-timeout 15) expected
	# The list has lines of "sum name", or is one bare sum.
	expected=$("${curl[@]}" "$2" | awk -v name="${1##*/}" 'NF == 1 || $2 == name { print $1 }') &&
		"${curl[@]}" --output "$3" "$1" || return 1
	[[ $(sha256sum <"$3") == "$expected  -" ]] || die "$1 does not match its checksum in $2. Try again later."
}

from_release() {
	[[ ${GUESTFORM_OFFLINE:-} != 1 && $(uname -s) == Linux ]] || return 1
	local version=$2 dir=$3 arch base archive sums
	case $(uname -m) in
	x86_64) arch=amd64 ;;
	aarch64) arch=arm64 ;;
	*) return 1 ;;
	esac
	case $1 in
	go)
		base=https://dl.google.com/go
		archive=go$version.linux-$arch.tar.gz sums=$archive.sha256
		;;
	tofu)
		base=https://github.com/opentofu/opentofu/releases/download/v$version
		archive=tofu_${version}_linux_$arch.tar.gz sums=tofu_${version}_SHA256SUMS
		;;
	terraform)
		base=https://releases.hashicorp.com/terraform/$version
		archive=terraform_${version}_linux_$arch.zip sums=terraform_${version}_SHA256SUMS
		;;
	golangci-lint)
		base=https://github.com/golangci/golangci-lint/releases/download/v$version
		archive=golangci-lint-$version-linux-$arch.tar.gz sums=golangci-lint-$version-checksums.txt
		;;
	goreleaser)
		base=https://github.com/goreleaser/goreleaser/releases/download/v$version
		archive=goreleaser_Linux_${arch/amd64/x86_64}.tar.gz sums=checksums.txt
		;;
	esac
	install_packages "downloading $1" ca-certificates curl unzip
	say "Installing $base/$archive into $dir"
	mkdir -p "$dir/bin" && fetch_verified "$base/$archive" "$base/$sums" "$dir/archive" || return 1
	case $1 in
	go) tar -xzf "$dir/archive" -C "$dir" --no-same-owner --strip-components=1 ;;
	tofu | goreleaser) tar -xzf "$dir/archive" -C "$dir/bin" --no-same-owner "$1" ;;
	terraform) unzip -q "$dir/archive" terraform -d "$dir/bin" ;;
	golangci-lint) tar -xzf "$dir/archive" -C "$dir/bin" --no-same-owner --strip-components=1 ;;
	esac && rm "$dir/archive"
}

from_source() {
	local -A packages=([golangci-lint]=github.com/golangci/golangci-lint/v2/cmd/golangci-lint [goreleaser]=github.com/goreleaser/goreleaser/v2)
	[[ $1 == tofu || -v packages[$1] ]] || return 1
	ensure go
	say "Building $1 $2 from source into $3. This takes several minutes."
	if [[ $1 != tofu ]]; then
		CGO_ENABLED=0 GOBIN=$3/bin go install "${packages[$1]}@v$2"
		return
	fi
	# go install refuses a module with replace directives, so build in the module's own directory.
	local module=github.com/opentofu/opentofu source
	source=$(go -C / mod download -json "$module@v$2" | awk -F'"' '$2 == "Dir" { print $4 }') &&
		CGO_ENABLED=0 go -C "$source" build -ldflags "-X $module/version.dev=no" -o "$3/bin/tofu" ./cmd/tofu
}

ensure() {
	local tool=$1 method
	[[ -v pinned[$tool] ]] || die "unknown tool '$tool'. Choose from: ${!pinned[*]}"
	! usable "$tool" || return 0
	local version=${pinned[$tool]}
	local dir=$DEV_CACHE/tools/$tool-$version
	for method in from_conda from_release from_source; do
		[[ ! -e $dir/.complete ]] || break
		rm -rf "$dir"
		if "$method" "$tool" "$version" "$dir"; then
			touch "$dir/.complete"
		fi
	done
	[[ -e $dir/.complete ]] || die "$tool could not be installed. Put $tool $version on PATH, then run this again."
	mkdir -p "$TOOLS_BIN"
	ln -sf "$dir/bin/$tool" "$TOOLS_BIN/$tool"
	hash -r
}

mkdir -p "$DEV_CACHE/tools"
for tool; do
	ensure "$tool"
done
