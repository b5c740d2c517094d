package bpg

import (
	"encoding/base64"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/size"
)

// maskedPassword is what Proxmox shows, and a state holds, in place of a cloud-init password.
const maskedPassword = "**********"

func inBytes(text string) string { return fmt.Sprint(int64(pveguest.Bytes(text))) }

func withGiB(text string) string { return text + "G" }

func wholeGiB(text string) string { return fmt.Sprint(int64(pveguest.Bytes(text) / size.GiB)) }

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func sortedWords(text string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(pveguest.Words(text)))), ";")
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
