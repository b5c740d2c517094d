package recovery

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/provider/hosting"
)

const url = "qemu:///system"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// killed returns a project whose apply has died in the create of a volume.
func killed(t *testing.T) (owner.Project, owner.Object) {
	t.Helper()
	p := owner.Project{Dir: t.TempDir(), Workspace: "default"}
	p.Run = p.NewRun("", "")
	_, err := p.Note(owner.Volume, "data", url, "default/data")
	check(t, err)
	p.Run.Leave()
	return p, owner.Object{What: owner.Volume, URL: url, ID: "default/data"}
}

func settled(t *testing.T, p owner.Project, stateFile string, state ...owner.Object) *Journal {
	t.Helper()
	j, err := ReadJournal(p, stateFile)
	check(t, err)
	check(t, j.Settle(state))
	return j
}

func TestAnEntryBelongsToOneFolderAndState(t *testing.T) {
	p, volume := killed(t)
	expect := func(what string, j *Journal, want int) {
		t.Helper()
		if got := len(j.Open(false)); got != want {
			t.Errorf("%s has %d open entries, want %d", what, got, want)
		}
	}
	copied := owner.Project{Dir: t.TempDir(), Workspace: p.Workspace}
	check(t, os.CopyFS(copied.Dir, os.DirFS(p.Dir)))
	expect("a copy", settled(t, copied, ""), 0)
	expect("another state", settled(t, p, "other"), 0)
	expect("its own", settled(t, p, ""), 1)

	settled(t, p, "migrated", volume)
	expect("the state that it has left", settled(t, p, ""), 0)
	expect("the state that it was last seen in", settled(t, p, "migrated"), 1)
}

func TestWhatAStateHasHadIsNeverDeleted(t *testing.T) {
	p, volume := killed(t)
	if open := settled(t, p, "").Open(true); len(open) != 1 || !(&Orphan{Incomplete: true, Entry: open[0]}).IsDebris() {
		t.Fatalf("a destroy looks into %+v", open)
	}
	settled(t, p, "", volume)
	j := settled(t, p, "")
	if e := j.Open(false)[0]; len(j.Open(true)) > 0 || j.lost(e) || (&Orphan{Incomplete: true, Entry: e}).IsDebris() {
		t.Fatalf("after a state rm, %+v can be deleted", e)
	}

	check(t, j.Release(j.Open(false)[0]))
	settled(t, p, "", volume)
	if len(settled(t, p, "").Open(false)) != 1 {
		t.Fatal("an entry stays released after its object has come back")
	}
}

// pool is a hypervisor that has every volume.
type pool struct {
	machine.Driver
	guests []machine.Listing
}

func (pool) URL() string                                       { return url }
func (p pool) List(context.Context) ([]machine.Listing, error) { return p.guests, nil }
func (pool) GetVolume(_ context.Context, id string) (machine.Volume, error) {
	return machine.Volume{ID: id}, nil
}

func TestAVolumeThatAStrangerUsesIsNotOurs(t *testing.T) {
	p, volume := killed(t)
	ours, err := p.NewMarker("id")
	check(t, err)
	j := settled(t, p, "")
	for mark, want := range map[owner.Marker]bool{ours: true, {}: false} {
		o, err := j.Trace(t.Context(), pool{guests: []machine.Listing{{Owner: mark, Volumes: []string{volume.ID}}}}, j.Open(false)[0])
		if err != nil || (o != nil) != want {
			t.Errorf("attached to a guest with the marker %+v: got %v, %v", mark, o, err)
		}
	}
}

func TestFate(t *testing.T) {
	object := owner.Object{What: owner.Machine, URL: url, ID: "id"}
	lost, kept := Orphan{Object: object, Name: "web", Lost: true}, Orphan{Object: object, Name: "web"}
	wanting := func(url, name string) Plan { return Plan{Wants: []Want{{What: owner.Machine, URL: url, Name: name}}} }
	for name, c := range map[string]struct {
		orphan  Orphan
		plan    Plan
		removed string
		want    Fate
	}{
		"lost":                         {lost, wanting(url, "db"), "volume", Doomed},
		"lost with its name's source":  {lost, wanting(url, ""), "", Doomed},
		"let go":                       {kept, Plan{}, "", Spared},
		"protected":                    {Orphan{Object: object, Lost: true, Protect: true}, Plan{}, "", Spared},
		"in a removed block":           {lost, Plan{}, "machine", Spared},
		"in a removed module":          {lost, Plan{}, wholeModule, Spared},
		"in an import block":           {lost, Plan{Imports: []owner.Object{object}}, "", Held},
		"wanted on another hypervisor": {lost, wanting("qemu:///session", "web"), "", Undecided},
		"wanted on an unknown one":     {lost, wanting("", "db"), "", Undecided},
		"wanted by an unknown name":    {kept, wanting(url, ""), "", Undecided},
	} {
		if got := c.plan.Fate(&c.orphan, nil, []string{c.removed}); got != c.want {
			t.Errorf("%s: got fate %d, want %d", name, got, c.want)
		}
	}
}

func TestRemoved(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Mkdir(filepath.Join(dir, "m"), 0o755))
	for name, text := range map[string]string{
		"a.tf":      "\ufeffremoved {\r\n from = module.x.guestform_machine.a\r\n}\r\nmodule \"m\" { source = \"./m\" }",
		"b.tf.json": `{"removed": [{"from": "module.x"}]}`,
		"m/c.tf":    "removed {\n from = guestform_volume.module\n lifecycle { destroy = false }\n}",
	} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	if got, err := Removed(dir); err != nil || !slices.Equal(got, []string{"machine", wholeModule, "volume"}) {
		t.Fatalf("got %v, %v", got, err)
	}
}

func TestAGraftChangesOnlyItsOwnInstance(t *testing.T) {
	const state = `{"version": 4, "serial": 7, "lineage": "l", "outputs": {"n": {"value": 12345678901234567890}}, "resources": [
		{"mode": "data", "type": "guestform_machine", "name": "a", "instances": [{"index_key": 0, "attributes": "data"}]},
		{"mode": "managed", "type": "guestform_machine", "name": "a", "provider": "old", "instances": [
			{"index_key": 0, "attributes": "gone"}, {"index_key": 0, "deposed": "d", "attributes": "deposed"}, {"index_key": 1, "attributes": "stays"}]}]}`
	graft := func(module string, key json.RawMessage) Graft {
		return Graft{Want{What: owner.Machine, place: place{module: module, name: "a", provider: "new", key: key}}, hosting.Imported{Attributes: json.RawMessage(`"back"`)}}
	}
	data, err := Grafted([]byte(state), []Graft{graft("", json.RawMessage("0")), graft("module.m", nil)})
	check(t, err)
	resources, err := engine.ParseResources(data)
	check(t, err)
	var got []string
	for _, r := range resources {
		for _, o := range r.Objects {
			got = append(got, fmt.Sprintf("%s %s %s", o.Address, o.Provider, o.Attributes))
		}
	}
	if want := []string{
		`guestform_machine.a[0] old "deposed"`, `guestform_machine.a[1] old "stays"`, `guestform_machine.a[0] old "back"`, `module.m.guestform_machine.a new "back"`,
	}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	for _, part := range []string{`"serial":8`, `"lineage":"l"`, "12345678901234567890", `"attributes":"data"`} {
		if !strings.Contains(string(data), part) {
			t.Errorf("%s lacks %s", data, part)
		}
	}
}
