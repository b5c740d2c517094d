package image

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"
	"unicode/utf16"
)

// maxTextSize bounds checksum files and directory indexes.
const maxTextSize = 8 * mib

var errTextTooLarge = fmt.Errorf("it is larger than %d MiB, too much for a checksum file or a directory index; check that it is not the image itself", maxTextSize/mib)

func readText(r io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxTextSize+1))
	if len(data) > maxTextSize {
		return "", errTextTooLarge
	}
	return decodeText(data), err
}

// decodeText also reads UTF-16, which Windows PowerShell writes for ">".
func decodeText(data []byte) string {
	var order binary.ByteOrder
	switch {
	case hasAt(data, 0, "\xff\xfe"):
		order = binary.LittleEndian
	case hasAt(data, 0, "\xfe\xff"):
		order = binary.BigEndian
	default:
		return string(data)
	}
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}

// sumLine is one entry of a checksum file. A bare hash has no name.
type sumLine struct {
	name string
	sum  checksum
}

var (
	bsdLinePattern = regexp.MustCompile(`^(?i:SHA)(?:2-)?(256|512) ?\((.*)\) ?= ?([[:xdigit:]]+)$`)
	gnuLinePattern = regexp.MustCompile(`^\\?([[:xdigit:]]{64,128})(?:[ \t]+\*?(.*))?$`)
)

// parseSumFile returns the SHA-256 and SHA-512 entries. Of a clearsigned file
// it reads only the signed part, without checking the signature.
func parseSumFile(text string) []sumLine {
	// Files that were joined have a byte order mark each.
	text = strings.NewReplacer("\ufeff", "", "\r", "\n").Replace(text)
	if _, signed, ok := strings.Cut(text, "-----BEGIN PGP SIGNED MESSAGE-----"); ok {
		text, _, _ = strings.Cut(signed, "\n-----BEGIN PGP SIGNATURE-----")
	}
	var lines []sumLine
	for line := range strings.Lines(text) {
		line = strings.TrimPrefix(strings.TrimSpace(line), "- ")
		var name, hash string
		if m := bsdLinePattern.FindStringSubmatch(line); m != nil {
			name, hash = m[2], "sha"+m[1]+":"+m[3]
		} else if m := gnuLinePattern.FindStringSubmatch(line); m != nil {
			name, hash = m[2], m[1]
		} else {
			continue
		}
		if sum, err := parseChecksum(hash); err == nil {
			lines = append(lines, sumLine{name: strings.TrimPrefix(name, "./"), sum: sum})
		}
	}
	return lines
}

// findChecksum returns the sum that a checksum file gives for the file at the
// slash-separated path.
func findChecksum(text, file string) (checksum, error) {
	lines := parseSumFile(text)
	if len(lines) == 0 {
		return "", errors.New("it holds no SHA-256 or SHA-512 checksum; point at a file such as SHA256SUMS, or give the hash itself")
	}
	var all, best checksums
	bestScore := 1
	for _, line := range lines {
		// Three distinct sums are enough to show that a set is ambiguous.
		if len(all) < 3 {
			all = all.with(line.sum)
		}
		switch score := matchScore(line.name, file); {
		case score > bestScore:
			best, bestScore = checksums{line.sum}, score
		case score == bestScore && len(best) < 3:
			best = best.with(line.sum)
		}
	}
	switch {
	case len(best) == 0 && len(all) == 1:
		// The file beside a "latest" link often names the build behind it.
		return all[0], nil
	case len(best) == 0:
		return "", fmt.Errorf("it has no entry for %s; use the checksum file published with this image, or give the hash itself", path.Base(file))
	case best.contradict(best...) != nil:
		return "", fmt.Errorf("it has conflicting entries for %s; give the hash itself", path.Base(file))
	}
	return best[0], nil
}

// matchScore is 0 if name is another file's, and grows with the length of path
// that the two share.
func matchScore(name, file string) int {
	switch {
	case name == "":
		return 0
	case strings.HasSuffix("/"+file, "/"+name):
		return 1 + len(name)
	case path.Base(name) == path.Base(file):
		return 1
	}
	return 0
}
