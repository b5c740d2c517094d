package proxmox

import (
	"strings"
	"testing"
)

func FuzzHandle(f *testing.F) {
	for _, seed := range []string{"100.0a1b2c3d4e", "999999999.0a.token2", "100..token", "100."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, id string) {
		h, err := parseHandle(id)
		// guestform never writes a VMID with a leading zero.
		if err != nil || strings.HasPrefix(id, "0") {
			return
		}
		if h.String() != id || h.print+h.token == "" {
			t.Fatalf("%q gives %#v, which is written %q", id, h, h)
		}
	})
}
