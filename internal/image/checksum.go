package image

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"slices"
	"strings"
)

// checksum is "sha256:" or "sha512:" and lower-case hex.
type checksum string

func parseChecksum(text string) (checksum, error) {
	algorithm, digits, named := strings.Cut(strings.ToLower(text), ":")
	if !named {
		digits = algorithm
		algorithm = map[int]string{2 * sha256.Size: "sha256", 2 * sha512.Size: "sha512"}[len(digits)]
	}
	size, known := map[string]int{"sha256": sha256.Size, "sha512": sha512.Size}[algorithm]
	if !known {
		return "", errors.New(`it is neither SHA-256 nor SHA-512; give "sha256:" and 64 hex digits, "sha512:" and 128, or the URL of a checksum file`)
	}
	if raw, err := hex.DecodeString(digits); err != nil || len(raw) != size {
		return "", fmt.Errorf("%s takes exactly %d hex digits; copy it again from the publisher", algorithm, 2*size)
	}
	return checksum(algorithm + ":" + digits), nil
}

func (c checksum) algorithm() string {
	algorithm, _, _ := strings.Cut(string(c), ":")
	return algorithm
}

func (c checksum) hex() string {
	_, digits, _ := strings.Cut(string(c), ":")
	return digits
}

// checksums is a set of sums.
type checksums []checksum

func (cs checksums) has(c checksum) bool { return slices.Contains(cs, c) }

// with returns the union, leaving out empty sums.
func (cs checksums) with(more ...checksum) checksums {
	all := slices.Concat(cs, more)
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(c checksum) bool { return c == "" })
}

// contradict compares one file's sums with those wanted of it, where both have
// the same algorithm.
func (cs checksums) contradict(want ...checksum) error {
	for _, got := range cs {
		for _, w := range want {
			if got.algorithm() == w.algorithm() && got != w {
				return errMismatch(got, w)
			}
		}
	}
	return nil
}

func errMismatch(got, want checksum) error {
	return fmt.Errorf("the checksum does not match: expected %s, got %s; the file is incomplete, altered or another build, so fetch it again, "+
		"and if you gave the checksum, make sure it is this build's and covers the file as published, before decompression", want, got)
}

// hasher computes SHA-256, and SHA-512 too if that is wanted.
type hasher map[string]hash.Hash

func newHasher(want checksums) hasher {
	h := hasher{"sha256": sha256.New()}
	if slices.ContainsFunc(want, func(c checksum) bool { return c.algorithm() == "sha512" }) {
		h["sha512"] = sha512.New()
	}
	return h
}

func (h hasher) Write(p []byte) (int, error) {
	for _, each := range h {
		each.Write(p)
	}
	return len(p), nil
}

func (h hasher) digest() string { return hex.EncodeToString(h["sha256"].Sum(nil)) }

func (h hasher) sums() checksums {
	var all checksums
	for algorithm, each := range h {
		all = all.with(checksum(algorithm + ":" + hex.EncodeToString(each.Sum(nil))))
	}
	return all
}

// IsHash reports whether a Request.Checksum is a hash, and not a file of them.
func IsHash(text string) bool {
	_, err := parseChecksum(strings.TrimSpace(text))
	return err == nil
}

// SameChecksum reports whether a and b are two spellings of one Request.Checksum.
func SameChecksum(a, b string) bool {
	x, errX := parseChecksum(strings.TrimSpace(a))
	y, errY := parseChecksum(strings.TrimSpace(b))
	return a == b || errX == nil && errY == nil && x == y
}
