package api

import (
	"slices"
	"strings"
	"testing"
)

func FuzzEndpoint(f *testing.F) {
	for _, seed := range []string{"https://PVE1", "HTTPS://[::1]:443/api2/json/", "https://pve:8006/#v1:0:18", "https://[fe80::1%25eth0]", "https://pve:08006", "https://pve:99999"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		endpoint, err := ParseEndpoint(text)
		if err != nil {
			return
		}
		for _, spelling := range []string{endpoint, endpoint + apiRoot + "/", " " + text + "\r\n"} {
			if again, err := ParseEndpoint(spelling); err != nil || again != endpoint {
				t.Fatalf("%q gives %q, but %q gives %q, %v", text, endpoint, spelling, again, err)
			}
		}
	})
}

// FuzzToken holds that a token is read the same from a file, and that its name,
// which messages show, ends before its secret.
func FuzzToken(f *testing.F) {
	for _, seed := range []string{"me@pve!ci=0000-1111", "PVEAPIToken=a@b.example@ldap!x=y=z", "me@pve=secret!a=b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, token string) {
		l, err := newLogin(Config{Token: token})
		if err != nil {
			return
		}
		if l.name+"="+l.secret() != l.token || strings.Contains(l.name, "=") {
			t.Fatalf("%q is split into %q and %q", token, l.name, l.secret())
		}
		for _, spelling := range []string{"PVEAPIToken=" + l.token, "\ufeff" + token + "\r\n"} {
			if again, err := newLogin(Config{Token: spelling}); err != nil || again.token != l.token {
				t.Fatalf("%q is not read as %q: %v", spelling, token, err)
			}
		}
	})
}

func FuzzFingerprints(f *testing.F) {
	f.Add("SHA256:" + strings.Repeat("aB", 32) + ", " + strings.Repeat("0F:", 31) + "0f")
	f.Fuzz(func(t *testing.T, list string) {
		pins, err := parsePins(list)
		if err != nil {
			return
		}
		for _, spelling := range []string{strings.Join(pins, ","), strings.ToLower(list), "\ufeff" + list + "\r\n"} {
			if again, err := parsePins(spelling); err != nil || !slices.Equal(again, pins) {
				t.Fatalf("%q gives %q, but %q gives %q, %v", list, pins, spelling, again, err)
			}
		}
	})
}
