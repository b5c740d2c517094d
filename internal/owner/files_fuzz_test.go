package owner

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzProjectID(f *testing.F) {
	f.Add("# why\nv1 0A1B2C3D-0000-4000-8000-000000000000\n")
	f.Add("v2 other")
	p := Project{Dir: f.TempDir()}
	f.Fuzz(func(t *testing.T, text string) {
		read := func(text string) string {
			if err := os.WriteFile(filepath.Join(p.Dir, IDFile), []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
			id, err := p.ID()
			if (id == "") == (err == nil) {
				t.Fatalf("%q gives %q and %v", text, id, err)
			}
			return id
		}
		text = strings.TrimLeft(text, "\ufeff")
		id := read(text)
		if saved := read("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")); saved != id {
			t.Fatalf("%q gives %q, but with a BOM and CRLF %q", text, id, saved)
		}
		if id != "" && read("v1 "+strings.ToUpper(id)) != id {
			t.Fatalf("%q does not read back", id)
		}
	})
}

// FuzzJournal holds that an entry that can be read is written back inside the
// journal, whatever its token, and reads the same from there.
func FuzzJournal(f *testing.F) {
	f.Add(`{"version": 1, "what": "machine", "name": "a", "token": "abc", "started": "2026-01-02T03:04:05Z"}`)
	f.Add(`{"version": 1, "token": "../a"}`)
	f.Add(`{"version": 2}`)
	f.Fuzz(func(t *testing.T, text string) {
		p := Project{Dir: t.TempDir()}
		if err := os.MkdirAll(p.Path("journal"), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(p.entryPath("first"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		entries, err := p.Journal()
		if err != nil {
			return
		}
		e := entries[0]
		if path := p.entryPath(e.Token); filepath.Dir(path) != p.Path("journal") {
			t.Fatalf("token %q leads to %s", e.Token, path)
		}
		// Not every token can name a file.
		if p.Forget("first") != nil || !utf8.ValidString(text) || p.Save(e) != nil {
			return
		}
		again, err := p.Journal()
		if err != nil || !slices.EqualFunc(again, entries, func(a, b Entry) bool {
			a.Started, b.Started = a.Started.UTC(), b.Started.UTC()
			return a == b
		}) {
			t.Fatalf("%+v reads back as %+v, %v", e, again, err)
		}
	})
}
