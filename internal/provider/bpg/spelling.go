package bpg

import (
	"encoding/base64"
	"fmt"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/size"
)

// maskedPassword is what Proxmox shows, and a state holds, in place of a cloud-init password.
const maskedPassword = "**********"

var sizeForm = regexp.MustCompile(`(?i)^(\d+(?:\.\d+)?)(?:([kmgt])(?:i?b)?)?$`)

// bytesOf reads a size as Proxmox writes it, or gives zero.
func bytesOf(text string) size.Bytes {
	parts := sizeForm.FindStringSubmatch(text)
	if parts == nil {
		return 0
	}
	n, _ := strconv.ParseFloat(parts[1], 64) // the form allows nothing else
	if parts[2] != "" {
		n *= math.Pow(1024, float64(1+strings.Index("kmgt", strings.ToLower(parts[2]))))
	}
	return size.Bytes(min(math.Ceil(n), float64(size.Max)))
}

func inBytes(text string) string { return fmt.Sprint(int64(bytesOf(text))) }

func withGiB(text string) string { return text + "G" }

func wholeGiB(text string) string { return fmt.Sprint(int64(bytesOf(text) / size.GiB)) }

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func words(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(",; \t\r\n", r) })
}

func sortedWords(text string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(words(text)))), ";")
}

// tagSet follows Proxmox, which by default stores tags in lower case.
func tagSet(text string) string { return sortedWords(strings.ToLower(text)) }

func spaced(text string) string { return strings.Join(strings.Fields(text), " ") }

func rooted(text string) string { return path.Join("/", text) }

// vmNotes and containerNotes spell a description as Proxmox gives it back.
func vmNotes(text string) string { return strings.ReplaceAll(strings.TrimSpace(text), "\r\n", "\n") }

func containerNotes(text string) string {
	if text = vmNotes(text); text != "" {
		text += "\n"
	}
	return text
}

// anyIfUnset is for an argument that leaves the guest alone while it is empty.
func anyIfUnset(_, want string) bool { return want == "" }
