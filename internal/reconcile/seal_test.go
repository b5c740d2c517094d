package reconcile

import (
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/cloudinit"
)

func TestSealsCompareByMeaning(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"#cloud-config\na: [1, x]\nb: c\n", "\ufeff#cloud-config\r\n# why\r\nb: 'c'\r\na:\r\n  - 1\r\n  - x", true},
		{"version: 2\nethernets: {}", "ethernets: {}\nversion: 2\n", true},
		{"#!/bin/sh\nls\n", "#!/bin/sh\r\nls", true},
		{"#!/bin/sh\nls", "#!/bin/sh\nls # all", false},
		{"#cloud-config\na: [1, 2]", "#cloud-config\na: [2, 1]", false},
		{"#cloud-config\na: 1", "#cloud-config\na: '1'", false},
		{"#cloud-config\na: yes", "#cloud-config\na: 'yes'", false},
		{"#cloud-config\na: 1", "", false},
	} {
		sealed := Seal(cloudinit.Inputs{UserData: c.a}, "salt", 0)
		if !IsSealed(sealed.UserData) || SameInputs(sealed, cloudinit.Inputs{UserData: c.b}) != c.same {
			t.Errorf("%q and %q: want same = %t", c.a, c.b, c.same)
		}
	}
}

// Markers keep seals, so a release that made others would see every machine as changed.
func TestSealFormatIsStable(t *testing.T) {
	if got, want := seal("#cloud-config\na: [1, x]\n", "salt"), "sealed:v1:salt:5dcf11fe0935320d82962894e9a4edab"; got != want {
		t.Errorf("got %s", got)
	}
}

func TestLongKeyListsAreSealed(t *testing.T) {
	const key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"
	sealed := Seal(cloudinit.Inputs{SSHKeys: []string{key + " old"}}, "salt", 10).SSHKeys
	if strings.Contains(sealed[0], "AAAA") || !MatchesKeys(sealed, []string{key + " new"}) || !MatchesKeys(sealed, sealed) {
		t.Errorf("the seal %q does not match its key", sealed)
	}
	if MatchesKeys(sealed, []string{"restrict " + key}) || MatchesKeys(sealed, nil) {
		t.Error("the seal matches another grant")
	}
}
