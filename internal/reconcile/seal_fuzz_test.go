package reconcile

import (
	"strings"
	"testing"
)

// FuzzSealMeaning holds that a BOM and CRLF do not change what a seal is made of.
func FuzzSealMeaning(f *testing.F) {
	for _, seed := range []string{"#cloud-config\na: &x [yes]\nb: *x\n", "version: 2\n", "#!/bin/sh\ntrue\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.ContainsAny(text, "\r\ufeff") {
			return
		}
		if clean, saved := meaning(text), meaning("\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")); clean != saved {
			t.Fatalf("%q means %q, but with a BOM and CRLF %q", text, clean, saved)
		}
	})
}
