package pveguest

import (
	"math"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/size"
)

var sizeForm = regexp.MustCompile(`(?i)^(\d+(?:\.\d+)?)(?:([kmgt])(?:i?b)?)?$`)

// Bytes reads a size as Proxmox writes it, or gives zero.
func Bytes(text string) size.Bytes {
	parts := sizeForm.FindStringSubmatch(text)
	if parts == nil {
		return 0
	}
	n, _ := strconv.ParseFloat(parts[1], 64) // the form allows nothing else
	if parts[2] != "" {
		n *= math.Pow(1024, float64(1+strings.Index("kmgt", strings.ToLower(parts[2]))))
	}
	return size.Bytes(math.Ceil(n))
}

// FamilyOf returns a key without its number: net for net0.
func FamilyOf(key string) string { return strings.TrimRight(key, "0123456789") }

// Words splits a list as Proxmox does.
func Words(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(",; \t\r\n", r) })
}

// Endpoint returns a provider's address without its path, or "" if it is not one of HTTPS.
// Without a port it has that of HTTPS, as behind a reverse proxy.
func Endpoint(address string) string {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Scheme != "https" || u.Host == "" {
		return ""
	} else if u.Port() == "" {
		u.Host += ":443"
	}
	return "https://" + u.Host
}
