// Package size reads and writes amounts of memory and storage.
package size

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"
)

// Bytes is an amount of memory or storage.
type Bytes int64

// The units. Each is 1024 times the one before.
const (
	KiB Bytes = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// Max is the largest size that Parse accepts.
const Max = 1024 * TiB

var spelling = regexp.MustCompile(`^(\d+(?:\.\d*)?|\.\d+)[\s\x{a0}]*([a-z]*)$`)

// Parse reads a number and a unit, such as "2GiB", "2G" or "512 MB". Every
// spelling of a unit is binary, as it is in QEMU and Proxmox, so a respelt size
// never changes a machine. The result is rounded up to whole MiB, which both
// memory and disks can hold exactly.
func Parse(text string) (Bytes, error) {
	parts := spelling.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return 0, fmt.Errorf(`%q is not a size: write a number and a unit, such as "512MiB", "1.5GiB" or "20G"`, text)
	}
	number, _ := new(big.Rat).SetString(parts[1])
	if number.Sign() == 0 {
		return 0, fmt.Errorf(`%q is no size at all: write more than zero, such as "2GiB"`, text)
	}
	if parts[2] == "" {
		return 0, fmt.Errorf(`%q has no unit: write "%s%s" if that is what you mean`, text, parts[1], likelyUnit(number))
	}
	unit, ok := unitOf(parts[2])
	if !ok {
		return 0, fmt.Errorf(`%q has an unknown unit: use MiB, GiB or TiB (M, G, T, MB, GB and TB mean the same)`, text)
	}
	mebibytes := number.Mul(number, big.NewRat(int64(unit), int64(MiB)))
	if mebibytes.Cmp(big.NewRat(int64(Max/MiB), 1)) > 0 {
		return 0, fmt.Errorf("%q is more than the limit of %s: check the unit", text, Max)
	}
	whole, rest := new(big.Int).QuoRem(mebibytes.Num(), mebibytes.Denom(), new(big.Int))
	return Bytes(whole.Int64()+int64(rest.Sign())) * MiB, nil
}

func unitOf(name string) (Bytes, bool) {
	switch name {
	case "b":
		return 1, true
	case "k", "kb", "ki", "kib":
		return KiB, true
	case "m", "mb", "mi", "mib":
		return MiB, true
	case "g", "gb", "gi", "gib":
		return GiB, true
	case "t", "tb", "ti", "tib":
		return TiB, true
	}
	return 0, false
}

// likelyUnit guesses what someone who wrote a bare number had in mind.
func likelyUnit(number *big.Rat) string {
	switch value, _ := number.Float64(); {
	case value < 256:
		return "GiB"
	case value < 1<<19:
		return "MiB"
	case value < 1<<28:
		return "KiB"
	}
	return "B"
}

// RoundUp returns b rounded up to whole MiB, as Parse would read it.
func (b Bytes) RoundUp() Bytes { return (b + MiB - 1) / MiB * MiB }

// String writes b in the largest unit that holds it exactly.
func (b Bytes) String() string {
	for _, unit := range []Bytes{TiB, GiB, MiB, KiB} {
		if b != 0 && b%unit == 0 {
			return fmt.Sprintf("%d%s", b/unit, unit.name())
		}
	}
	return fmt.Sprintf("%dB", int64(b))
}

// Approx writes b to one decimal place, for people to read.
func (b Bytes) Approx() string {
	for _, unit := range []Bytes{TiB, GiB, MiB, KiB} {
		if b >= unit {
			return fmt.Sprintf("%.1f %s", float64(b)/float64(unit), unit.name())
		}
	}
	return fmt.Sprintf("%d B", int64(b))
}

func (b Bytes) name() string {
	return map[Bytes]string{KiB: "KiB", MiB: "MiB", GiB: "GiB", TiB: "TiB"}[b]
}
