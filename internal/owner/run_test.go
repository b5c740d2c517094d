package owner

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/durable"
)

func TestRunFormat1Opens(t *testing.T) {
	const id = "c2m7w4xq6z3k5n2p7r4t6v3y5b"
	p := newProject(t)
	place(t, p.runPath(id, ".json"), "v1/run.json", bytes.Clone)
	runs, err := p.Runs()
	if r := runs[id]; err != nil || r == nil || r.ID != id || r.Alive || r.Scratch != "/tmp/guestform-plan-1234567890" {
		t.Fatalf("got %+v, %v", r, err)
	}
	place(t, p.runPath(id, ".json"), "v1/run.json", func(b []byte) []byte { return bytes.Replace(b, []byte(":1,"), []byte(":2,"), 1) })
	if _, err := p.Runs(); err == nil || !strings.Contains(err.Error(), "upgrade guestform") {
		t.Fatalf("a newer format gives %v", err)
	}
}

func TestARunIsRecordedFromItsFirstEntry(t *testing.T) {
	p := newProject(t)
	p.Run = p.NewRun("", "")
	expect := func(p Project, want string) {
		t.Helper()
		runs, err := p.Runs()
		got := "none"
		if r := runs[p.Run.ID]; r != nil {
			got = map[bool]string{true: "alive", false: "dead"}[r.Alive]
		}
		if got != want || err != nil {
			t.Fatalf("got %s, %v; want %s", got, err, want)
		}
	}
	expect(p, "none")
	if e, err := p.Note(Volume, "data", "qemu:///system", "default/data"); err != nil || e.Run != p.Run.ID || e.State != p.StateKey("") {
		t.Fatalf("got %+v, %v", e, err)
	}
	expect(p, "alive")
	expect(Project{Dir: p.Dir, Workspace: "other", Run: p.Run}, "none")
	p.Run.Leave()
	expect(p, "dead")
	if err := p.ForgetRun(p.Run.ID); err != nil {
		t.Fatal(err)
	}
	if left, _ := os.ReadDir(p.Path("runs")); len(left) > 0 {
		t.Fatalf("%v is left", left)
	}
}

func TestEachStateHasOneKey(t *testing.T) {
	t.Setenv("TF_DATA_DIR", "")
	p := newProject(t)
	type use struct{ backend, stateFile, schema string }
	seen := map[string]bool{}
	for _, spellings := range [][]use{
		{{}, {stateFile: "./terraform.tfstate"}, {backend: `"type": "local", "config": {"path": null}`}},
		{{stateFile: "a"}, {stateFile: filepath.Join(p.Dir, "a")}, {backend: `"type": "local", "config": {"path": "a"}`}},
		{{backend: `"type": "s3", "hash": 1, "config": {"key": "prod", "token": "1"}`}, {backend: `"type": "s3", "hash": 2, "config": {"key": "prod", "token": "2", "acl": null}`}},
		{{backend: `"type": "s3", "hash": 1, "config": {"key": "dev", "token": "1"}`}},
		{{backend: `"type": "pg"`, schema: "prod"}},
		{{backend: `"type": "pg"`, schema: "dev"}},
	} {
		var first string
		for i, u := range spellings {
			t.Setenv("PG_SCHEMA_NAME", u.schema)
			if err := durable.Write(filepath.Join(dataDir(p.Dir), "terraform.tfstate"), []byte(`{"backend": {`+u.backend+`}}`), 0o600); err != nil {
				t.Fatal(err)
			}
			switch key := p.StateKey(u.stateFile); {
			case i == 0 && !seen[key]:
				first, seen[key] = key, true
			case key != first:
				t.Errorf("%+v has the key %q, and %+v has %q", u, key, spellings[0], first)
			}
		}
	}
}
