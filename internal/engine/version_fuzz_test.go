package engine

import (
	"strings"
	"testing"
)

// FuzzBanner holds that CRLF changes nothing, and that the memo reads back.
func FuzzBanner(f *testing.F) {
	f.Add("OpenTofu v1.11.4\non linux_amd64\n")
	f.Add("a shim's notice\nTerraform v1.12.0-rc1")
	f.Fuzz(func(t *testing.T, text string) {
		e, ok := parseBanner("engine", []byte(text))
		if !ok {
			return
		}
		for _, spelling := range []string{e.String() + "\n", strings.ReplaceAll(text, "\n", "\r\n")} {
			if again, ok := parseBanner("engine", []byte(spelling)); !ok || again != e {
				t.Fatalf("%q gives %v, but %q gives %v", text, e, spelling, again)
			}
		}
	})
}
