package cloudinit

import (
	"strings"
	"testing"
	"unicode/utf8"
)

// FuzzSpellings holds that a BOM and CRLF change neither the findings nor the seed.
func FuzzSpellings(f *testing.F) {
	for _, seed := range []string{"#cloud-config\nruncmd:\n- |\n  a\n  b\n", "\n  #!/bin/sh\n  true", sampleMIME, "version: 2\nethernets: {}\n", base64Gzip("#cloud-config\n")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\x00\r"+byteOrderMark) {
			return
		}
		saved := byteOrderMark + strings.ReplaceAll(text, "\n", "\r\n")
		same(t, "same document", SameDocument(text, saved), true)
		same(t, "problems", CheckUserData(saved, false), CheckUserData(text, false))
		same(t, "network problems", CheckNetworkConfig(saved), CheckNetworkConfig(text))
		if files, err := testSeed(text, "").Files(); err == nil {
			same(t, "seed", must(testSeed(saved, "").Files()), files)
		}
	})
}
