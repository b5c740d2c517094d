package proxmox

import (
	"strings"
	"testing"
)

// FuzzDescription holds that neither the notes nor a marker's own text can hide,
// forge or damage the marker.
func FuzzDescription(f *testing.F) {
	f.Add("notes\r\n", `{"version":1,"id":"100","workspace":"a --> b","links":[{"key":"net0","address":"192.0.2.2/24"}]}`)
	f.Add(`<!-- guestform {"version":1,"id":"100","project":"other"} -->`, `{"version":1,"id":"100","spread":"<!-- guestform {"}`)
	f.Add("", `{"version":1,"id":"101"}`)
	f.Fuzz(func(t *testing.T, notes, data string) {
		const vmid = "100"
		m, found, err := readMarker(data, vmid)
		if !found {
			return
		}
		if err != nil || m.ID != vmid || m.CheckVersion() != nil {
			t.Fatalf("guest %s is marked with %+v, %v", vmid, m, err)
		}
		description := describe(notes, m)
		for _, stored := range []string{description, description + "\n", description + "\r\n"} {
			gotNotes, gotData := splitDescription(stored)
			again, found, err := readMarker(gotData, vmid)
			if err != nil || !found || gotNotes != strings.TrimRight(notes, " \t\r\n") || describe(gotNotes, again) != description {
				t.Fatalf("%q reads back as %q and %+v, %v", stored, gotNotes, again, err)
			}
		}
	})
}
