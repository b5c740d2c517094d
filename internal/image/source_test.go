package image

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/environ"
)

func TestSameSource(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	t.Chdir(home)
	abs := filepath.Join(home, "my disk.qcow2")
	digest := sha256Hex(nil)
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"debian:13", "Debian:trixie", true},
		{"debian", "debian:13", true},
		{"ubuntu", "ubuntu:26.04", true},
		{"debian:12", "debian:13", false},
		{"./my disk.qcow2", abs, true},
		{"my disk.qcow2", "~/my disk.qcow2", true},
		{"file://./my disk.qcow2", abs, true},
		{(&url.URL{Scheme: "file", Path: filepath.ToSlash(abs)}).String(), abs, true},
		{"./debian", "debian", false},
		{"https://u:p@Example.test:443/a#x", "HTTPS://example.test/a", true},
		{"https://example.test/a?id=1", "https://example.test/a?id=2", false},
		{"https://example.test/a", "https://example.test/A", false},
		{"sha256:" + digest, "SHA256:" + strings.ToUpper(digest), true},
		{"template:9000", "template:9000", true},
		{"template:9000", "template:9001", false},
	} {
		if SameSource(c.a, c.b) != c.same || SameSource(c.b, c.a) != c.same {
			t.Errorf("SameSource(%q, %q) is not %t", c.a, c.b, c.same)
		}
	}
}

func TestCheckRefuses(t *testing.T) {
	t.Chdir(t.TempDir())
	opts := testOptions(t)
	opts.Catalogue = nil
	store := offline(opts)
	good := writeFile(t, make([]byte, mib))
	for _, c := range []struct {
		req  Request
		want string
	}{
		{Request{}, "no source"},
		{Request{Source: "debain:13"}, `did you mean "debian:13"?`},
		{Request{Source: "ubuntu-24.04"}, `did you mean "ubuntu:24.04"?`},
		{Request{Source: "noble"}, `did you mean "ubuntu:24.04"?`},
		{Request{Source: "windows:11"}, "one of debian:13, debian:12, "},
		{Request{Source: "debian:13", Arch: "riscv64"}, "offered for amd64 and arm64"},
		{Request{Source: good, Arch: "x86"}, "use amd64 or arm64"},
		{Request{Source: "debian:13"}, "GUESTFORM_OFFLINE"},
		{Request{Source: "http://127.0.0.1/a.img"}, "GUESTFORM_OFFLINE"},
		{Request{Source: good, Checksum: "http://127.0.0.1/SUMS"}, "forbids downloading the checksum file"},
		{Request{Source: "template:9000"}, "needs Proxmox"},
		{Request{Source: "missing.qcow2"}, "there is no file"},
		{Request{Source: t.TempDir()}, "is a directory"},
		{Request{Source: writeFile(t, nil)}, "is empty"},
		{Request{Source: "ftp://127.0.0.1/a.img"}, "ftp URLs are not supported"},
		{Request{Source: "https:///a.img"}, "no host"},
		{Request{Source: "https://127.0.0.1:99999/a.img"}, "out of range"},
		{Request{Source: "https://a b/"}, "malformed"},
		{Request{Source: "sha256:abc"}, "64 hex digits"},
		{Request{Source: "sha256:" + sha256Hex(nil)}, "no image with this digest"},
		{Request{Source: good, Checksum: "md5:d41d8cd98f00b204e9800998ecf8427e"}, "neither SHA-256 nor SHA-512"},
		{Request{Source: good, Checksum: "sha512:" + sha256Hex(nil)}, "exactly 128 hex digits"},
		{Request{Source: "debian:13", Checksum: "http://127.0.0.1/SUMS"}, "publisher's checksum file"},
		{Request{Source: strings.Repeat("x", mib)}, "longer than"},
	} {
		t.Run(c.want, func(t *testing.T) {
			wantError(t, store.Check(c.req), c.want, "image "+`"`)
			wantError(t, fetchError(t, offline(Options{Dir: t.TempDir()}), c.req), c.want)
		})
	}
	check(t, store.Check(Request{Source: good}))
	check(t, NewStore(opts).Check(Request{Source: "Rocky:9", Arch: "arm64"}))
	if _, err := os.Stat(opts.Dir); err == nil {
		t.Error("Check created the cache directory")
	}
}

func TestMalformedURLsKeepTheirSecrets(t *testing.T) {
	store := offline(testOptions(t))
	for _, source := range []string{
		"https://user:SECRET@127.0.0.1:port/a.img",
		"https://user:SECRET%zz@127.0.0.1/a.img",
		"https://user:x/SECRET@127.0.0.1/a.img",
		"https://user:SECRET?x@127.0.0.1/a.img",
		"https://127.0.0.1/%zz?sig=SECRET",
		"https://127.0.0.1/%zz?by=a@b&sig=SECRET",
		"https:/user:SECRET@127.0.0.1/a.img?sig=SECRET",
		"ftp://user:SECRET@127.0.0.1/a.img",
		"file://user:SECRET@host/a.img",
	} {
		for _, req := range []Request{{Source: source}, {Source: "http://127.0.0.1/a.img", Checksum: source}} {
			if err := store.Check(req); err == nil || strings.Contains(err.Error(), "SECRET") {
				t.Errorf("%+v: %v", req, err)
			}
		}
	}
}

func TestURLsMayHoldAnAtSign(t *testing.T) {
	store := NewStore(testOptions(t))
	for _, source := range []string{"http://127.0.0.1:8080/me@example.test/a.img", "http://127.0.0.1:8080/a.img?by=me@example.test/x"} {
		check(t, store.Check(Request{Source: source}))
	}
}

func TestDefaultOptions(t *testing.T) {
	t.Setenv(environ.CacheDirName, "elsewhere")
	t.Setenv(envMaxSize, "256")
	for value, want := range map[string]bool{"": false, "0": false, "False": false, "1": true, "true": true} {
		t.Setenv(environ.OfflineName, value)
		opts := must(DefaultOptions())
		if opts.Offline != want || opts.Dir != must(filepath.Abs("elsewhere/images")) || opts.MaxSize != 256*gib {
			t.Errorf("with %s=%q: %+v", environ.OfflineName, value, opts)
		}
	}
	t.Setenv(envMaxSize, "1TB")
	_, err := DefaultOptions()
	wantError(t, err, envMaxSize, "whole number")
}

func FuzzParseSource(f *testing.F) {
	for _, seed := range []string{"Debian:trixie", "https://u:p@h:443/a b?q#f", "file:///a%20b", "~/x", "sha256:" + sha256Hex(nil)} {
		f.Add(seed)
	}
	catalogue := Catalogue()
	f.Fuzz(func(t *testing.T, text string) {
		if shown := Redact(text); len(shown) > 400 {
			t.Fatalf("Redact gave %d bytes", len(shown))
		}
		src, err := parseSource(text, catalogue)
		if err != nil || src.kind == kindFile {
			return
		}
		if strings.Contains(src.name, "?") || src.kind == kindURL && must(url.Parse(src.name)).User != nil {
			t.Fatalf("the name %q holds a query or credentials", src.name)
		}
		if src.kind != kindURL && !SameSource(text, src.name) {
			t.Fatalf("%q is not the same source as its name %q", text, src.name)
		}
	})
}
