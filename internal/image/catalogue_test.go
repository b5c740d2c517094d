package image

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestCatalogueIsConsistentAndDocumented(t *testing.T) {
	manual := string(must(os.ReadFile("../../docs/images.md")))
	taken := map[string]bool{}
	for _, entry := range Catalogue() {
		for _, name := range entry.spellings() {
			if taken[name] {
				t.Errorf("%s names two entries", name)
			}
			taken[name] = true
		}
		if !strings.Contains(manual, "`"+entry.Name+"`") {
			t.Errorf("docs/images.md does not list %s", entry.Name)
		}
		for _, arch := range []string{"amd64", "arm64"} {
			o := entry.Sources[arch]
			if !strings.HasPrefix(o.Dir, "https://") || (o.File == "") == (o.Pattern == "") || o.Checksums == "" {
				t.Errorf("%s for %s is incomplete: %+v", entry.Name, arch, o)
			}
		}
	}
	for _, entry := range Catalogue() {
		if distribution, _, _ := strings.Cut(entry.Name, ":"); !taken[distribution] {
			t.Errorf("%s alone names no entry", distribution)
		}
	}
}

func TestBuiltInPatternsPickTheNewestBuild(t *testing.T) {
	for _, c := range []struct {
		name, arch, file, sums string
		others                 []string
	}{
		{"fedora:45", "amd64", "Fedora-Cloud-Base-Generic-45-1.10.x86_64.qcow2", "Fedora-Cloud-45-1.10-x86_64-CHECKSUM", []string{
			"Fedora-Cloud-Base-Generic-45-1.4.x86_64.qcow2", "Fedora-Cloud-Base-UEFI-UKI-45-1.11.x86_64.qcow2",
		}},
		{"alpine:3.24", "amd64", "alpine-3.24.10-x86_64-cloudinit-r2.qcow2", "alpine-3.24.10-x86_64-cloudinit-r2.qcow2.sha512", []string{
			"generic_alpine-3.24.1-x86_64-bios-cloudinit-r0.qcow2", "alpine-3.24.10-x86_64-cloudinit-r0.qcow2",
			"alpine-3.24.9-x86_64-cloudinit-r3.qcow2", "alpine-3.24.11-x86_64-cloudinit-metal-r0.qcow2",
			"alpine-3.24.11-x86_64-tiny-r0.qcow2", "oci_alpine-3.24.11-x86_64-bios-cloudinit-r0.qcow2",
		}},
		{"alpine:3.23", "arm64", "alpine-3.23.8-aarch64-uefi-cloudinit-r0.qcow2", "alpine-3.23.8-aarch64-uefi-cloudinit-r0.qcow2.sha512", []string{
			"generic_alpine-3.23.4-aarch64-uefi-cloudinit-r0.qcow2", "alpine-3.23.9-x86_64-uefi-cloudinit-r0.qcow2",
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			server, data := newSite(t), noise(1, 4*kib)
			var page []byte
			for _, name := range append([]string{"../", c.file, c.sums}, c.others...) {
				page = fmt.Appendf(page, "<a href=\"%s\">%.20s..&gt;</a>\n", name, name)
			}
			entry, _ := findEntry(Catalogue(), c.name)
			origin := entry.Sources[c.arch]
			origin.Dir = server.put("/dir/", page)
			server.put("/dir/"+c.file, data)
			server.put("/dir/"+c.sums, []byte(sha512Hex(data)))
			opts := testOptions(t)
			opts.Catalogue = []Entry{{Name: c.name, Sources: map[string]Origin{c.arch: origin}}}
			req := Request{Source: c.name, Arch: c.arch}
			wantContent(t, fetch(t, NewStore(opts), req), data)

			server.put("/dir/", []byte("<html>moved</html>"))
			opts.Dir = t.TempDir()
			wantError(t, fetchError(t, NewStore(opts), req), "lists no file like")
		})
	}
}

func TestCatalogueImageFollowsItsPublisher(t *testing.T) {
	server, opts := newSite(t), testOptions(t)
	first, second := noise(1, 64*kib), noise(2, 64*kib)
	opts.Catalogue = server.publish(first)
	store, req := NewStore(opts), Request{Source: "TEST", Arch: "amd64"}

	if _, held, err := store.Peek(t.Context(), req); held || err != nil {
		t.Fatalf("Peek at an empty cache: %t, %v", held, err)
	}
	img := fetch(t, store, req)
	wantContent(t, img, first)
	if img.Source != "test:1" || img.Arch != "amd64" || img.Fetched.IsZero() || img.InPlace {
		t.Errorf("got %+v", img)
	}
	wantContent(t, fetch(t, store, req), first)
	server.wantRequests(t, "/pub/SHA512SUMS", 2)
	server.wantRequests(t, "/pub/disk.img", 1)

	server.publish(second)
	peeked, _, err := store.Peek(t.Context(), req)
	check(t, err)
	wantContent(t, peeked, first)
	check(t, offline(opts).Check(req))
	wantContent(t, fetch(t, offline(opts), req), first)
	server.wantRequests(t, "/pub/SHA512SUMS", 2)

	wantContent(t, fetch(t, store, req), second)
	wantContent(t, fetch(t, store, Request{Source: "sha256:" + img.Digest}), first)
}

func TestCachedCopyStandsInForAnUnavailablePublisher(t *testing.T) {
	for name, breakIt := range map[string]func(*site){
		"down":    func(s *site) { s.Close() },
		"portal":  func(s *site) { s.put("/pub/SHA512SUMS", []byte("<html>Log in</html>")) },
		"retired": func(s *site) { s.handle(func(w http.ResponseWriter, r *http.Request, _ int) { http.NotFound(w, r) }) },
	} {
		t.Run(name, func(t *testing.T) {
			server, opts, data := newSite(t), testOptions(t), noise(1, 4*kib)
			opts.Catalogue = server.publish(data)
			req := Request{Source: "test", Arch: "amd64"}
			fetch(t, NewStore(opts), req)
			breakIt(server)
			img := fetch(t, NewStore(opts), req)
			wantContent(t, img, data)
			if !strings.Contains(img.Warning, "out of date") {
				t.Errorf("warning is %q", img.Warning)
			}
			opts.Dir = t.TempDir()
			wantError(t, fetchError(t, NewStore(opts), req), "checksum file", "SHA512SUMS")
		})
	}
}

func TestCatalogueImageMustMatchItsChecksums(t *testing.T) {
	server, opts, data := newSite(t), testOptions(t), noise(1, 4*kib)
	opts.Catalogue = server.publish(data)
	store := NewStore(opts)

	wantError(t, fetchError(t, store, Request{Source: "test", Arch: "amd64", Checksum: sha512Hex(nil)}), "publisher now offers")
	server.wantRequests(t, "/pub/disk.img", 0)
	wantError(t, fetchError(t, store, Request{Source: "test", Arch: "amd64", Checksum: sha256Hex(nil)}), "does not match")

	pinned := Request{Source: "test", Arch: "amd64", Checksum: sha256Hex(data)}
	wantContent(t, fetch(t, store, pinned), data)
	server.publish(noise(2, 4*kib))
	server.put("/pub/disk.img", noise(3, 4*kib))
	wantError(t, fetchError(t, store, Request{Source: "test", Arch: "amd64"}), "does not match")
	wantContent(t, fetch(t, store, pinned), data)
}

func FuzzNewestLink(f *testing.F) {
	f.Add(`<a href="a-1.img"><A HREF='/x/a-99999999999999999999999.img'><a href=../a-3.img>`)
	pattern := regexp.MustCompile(`^a-.*\.img$`)
	f.Fuzz(func(t *testing.T, page string) {
		if name := newestLink(page, pattern); name != "" && (!pattern.MatchString(name) || strings.Contains(name, "/")) {
			t.Fatalf("picked %q", name)
		}
	})
}
