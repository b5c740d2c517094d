package owner

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/durable"
)

func newProject(t *testing.T) Project {
	t.Helper()
	return Project{Dir: t.TempDir(), Workspace: "default"}
}

func place(t *testing.T, path, fixture string, edit func([]byte) []byte) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", fixture))
	if err == nil {
		err = durable.Write(path, edit(data), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestFormat1Opens(t *testing.T) {
	p := newProject(t)
	// Version control on Windows gives the file other line ends.
	place(t, filepath.Join(p.Dir, IDFile), "v1/id", func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("\n"), []byte("\r\n")) })
	place(t, p.Path("journal", "entry.json"), "v1/entry.json", bytes.Clone)
	want := Entry{
		Version: 1, What: "machine", Name: "web", ID: "2aa880ef-0e6f-46cc-879b-631e4dbcc6e9", URL: "qemu:///system",
		Project: "7d0f4a52-3c1e-4b7a-9a55-0c2f6f0e8d11", Workspace: "default", Token: "q4n5xw2jz7k3m6p2r5t7v3y6ab",
		Started: time.Date(2026, 12, 25, 5, 0, 0, 0, time.UTC), Finished: true,
	}
	if entries, err := p.Journal(); err != nil || len(entries) != 1 || entries[0] != want {
		t.Fatalf("got %+v, %v", entries, err)
	}
	if id, err := p.ID(); id != want.Project || err != nil {
		t.Fatalf("got id %q, %v", id, err)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	p := newProject(t)
	place(t, p.Path("journal", "entry.json"), "v1/entry.json", func(b []byte) []byte { return bytes.Replace(b, []byte(": 1,"), []byte(": 2,"), 1) })
	place(t, filepath.Join(p.Dir, IDFile), "v1/id", func(b []byte) []byte { return bytes.Replace(b, []byte("v1 "), []byte("v2 "), 1) })
	_, journalErr := p.Journal()
	_, markerErr := p.NewMarker("x")
	for _, err := range []error{journalErr, markerErr, Marker{Version: 2}.CheckVersion()} {
		if err == nil || !strings.Contains(err.Error(), "upgrade guestform") {
			t.Errorf("got %v", err)
		}
	}
}

func TestConcurrentCreatesShareOneProjectID(t *testing.T) {
	p := newProject(t)
	markers := make([]Marker, 20)
	var wg sync.WaitGroup
	for i := range markers {
		wg.Go(func() { markers[i], _ = p.NewMarker("x") })
	}
	wg.Wait()
	tokens := map[string]bool{}
	for _, m := range markers {
		if tokens[m.Token] = true; !p.Owns(m) {
			t.Fatalf("%+v is not the project's", m)
		}
	}
	if len(tokens) != len(markers) {
		t.Fatalf("%d markers have %d tokens", len(markers), len(tokens))
	}
	if (Project{Dir: p.Dir, Workspace: "other"}).Owns(markers[0]) || newProject(t).Owns(Marker{Workspace: "default"}) {
		t.Fatal("another workspace or project owns the marker")
	}
}

func TestAnEntryStaysUntilItIsForgotten(t *testing.T) {
	p := newProject(t)
	m, _ := p.NewMarker("id")
	finished := func() (flags []bool) {
		entries, err := p.Journal()
		if err != nil {
			t.Fatal(err)
		}
		for _, e := range entries {
			flags = append(flags, e.Finished)
		}
		return flags
	}
	e, err := p.Begin("machine", "web", "qemu:///system", m)
	if got := finished(); err != nil || len(got) != 1 || got[0] {
		t.Fatalf("after Begin: %v, %v", got, err)
	}
	if err := p.Finish(e); err != nil || !finished()[0] {
		t.Fatalf("after Finish: %v, %v", finished(), err)
	}
	if err := p.Forget(e.Token); err != nil || len(finished()) != 0 || p.Forget(e.Token) != nil {
		t.Fatalf("after Forget: %v, %v", finished(), err)
	}
}

func TestTheWorkspaceIsTheEngines(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TF_WORKSPACE", "")
	t.Setenv("TF_DATA_DIR", "data")
	expect := func(want string) {
		t.Helper()
		if p, err := OpenProject(dir); p.Workspace != want || err != nil {
			t.Fatalf("got %q, %v; want %q", p.Workspace, err, want)
		}
	}
	expect("default")
	if err := durable.Write(filepath.Join(dir, "data", "environment"), []byte("staging\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	expect("staging")
	t.Setenv("TF_WORKSPACE", "prod")
	expect("prod")
}
