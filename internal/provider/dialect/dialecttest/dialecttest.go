// Package dialecttest compares a dialect's declarations with upstream's recorded
// schemas, and with what public projects use.
package dialecttest

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"github.com/guestform/guestform/internal/provider/dialect"
)

// Shared returns the path of a file in the folder of other people's material, which lies
// beside the repository. It skips the test without that folder, and outside CI without the file.
func Shared(t testing.TB, path ...string) string {
	t.Helper()
	_, here, _, _ := runtime.Caller(0)
	root := filepath.Join(filepath.Dir(here), "../../../../../shared")
	if _, err := os.Stat(root); err != nil {
		t.Skipf("there is no folder %s", root)
	}
	file := filepath.Join(root, filepath.Join(path...))
	if _, err := os.Stat(file); err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	return file
}

func read(t testing.TB, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(Shared(t, path...))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// node is a block or an attribute, as `providers schema -json` writes it.
type node struct {
	Version                                 int64
	Block                                   *node
	Attributes                              map[string]*node
	BlockTypes                              map[string]*node `json:"block_types"`
	NestedType                              *node            `json:"nested_type"`
	NestingMode                             string           `json:"nesting_mode"`
	MinItems                                int64            `json:"min_items"`
	MaxItems                                int64            `json:"max_items"`
	Type                                    any
	Required, Optional, Computed, Sensitive bool
}

// facts has a line about each field, by its path.
type facts map[string]string

func (f facts) attribute(path, kind string, required, optional, computed, sensitive bool) {
	f[path] = fmt.Sprintf("%s required=%t optional=%t computed=%t sensitive=%t", kind, required, optional, computed, sensitive)
}

func (f facts) block(path, nesting string, least, most int64) {
	f[path] = fmt.Sprintf("%s block min=%d max=%d", strings.ToLower(nesting), least, most)
}

func (f facts) recorded(prefix string, n *node) {
	for name, a := range n.Attributes {
		kind, _ := json.Marshal(a.Type)
		if a.NestedType != nil {
			kind = []byte("nested " + a.NestedType.NestingMode)
			f.recorded(prefix+name+".", a.NestedType)
		}
		f.attribute(prefix+name, string(kind), a.Required, a.Optional, a.Computed, a.Sensitive)
	}
	for name, b := range n.BlockTypes {
		f.block(prefix+name, b.NestingMode, b.MinItems, b.MaxItems)
		f.recorded(prefix+name+".", b.Block)
	}
}

func (f facts) declared(prefix string, block *tfprotov6.SchemaBlock) {
	for _, a := range block.Attributes {
		kind, _ := json.Marshal(a.Type)
		if a.NestedType != nil {
			kind = []byte("nested " + strings.ToLower(a.NestedType.Nesting.String()))
			f.declared(prefix+a.Name+".", &tfprotov6.SchemaBlock{Attributes: a.NestedType.Attributes})
		}
		f.attribute(prefix+a.Name, string(kind), a.Required, a.Optional, a.Computed, a.Sensitive)
	}
	for _, b := range block.BlockTypes {
		f.block(prefix+b.TypeName, b.Nesting.String(), b.MinItems, b.MaxItems)
		f.declared(prefix+b.TypeName+".", b.Block)
	}
}

// along returns the fields that a path leads through, and whether it leads to its end.
func along(fields dialect.Fields, path string) (through []dialect.Field, whole bool) {
	for step := range strings.SplitSeq(path, ".") {
		field, ok := fields[step]
		if !ok {
			return through, false
		}
		through, fields = append(through, field), field.Facts().Fields
	}
	return through, true
}

// Schema checks the provider block and each declared type against a recorded schema,
// such as "bpg-0.111.1". Only fields that are marked Unrecorded may differ, and only those that
// are Derived may be added.
func Schema(t testing.TB, p *dialect.Provider, release string) {
	t.Helper()
	var upstream struct {
		Provider  *node
		Resources map[string]*node `json:"resource_schemas"`
		Sources   map[string]*node `json:"data_source_schemas"`
	}
	if err := json.Unmarshal(read(t, "dialects", "schemas", release+".json"), &upstream); err != nil {
		t.Fatal(err)
	}
	compare(t, "provider", p.Fields, p.Schema(), upstream.Provider)
	for _, r := range p.Resources {
		for _, name := range r.Names {
			compare(t, name, r.Fields, r.Schema(), upstream.Resources[name])
		}
	}
	for _, r := range p.DataSources {
		for _, name := range r.Names {
			compare(t, "data."+name, r.Fields, r.Schema(), upstream.Sources[name])
		}
	}
}

func compare(t testing.TB, name string, fields dialect.Fields, ours *tfprotov6.Schema, theirs *node) {
	t.Helper()
	if theirs == nil {
		t.Errorf("upstream has no %s", name)
		return
	} else if ours.Version != theirs.Version {
		t.Errorf("%s has version %d, and upstream's %d", name, ours.Version, theirs.Version)
	}
	got, want := facts{}, facts{}
	got.declared("", ours.Block)
	want.recorded("", theirs.Block)
	all := maps.Clone(got)
	maps.Copy(all, want)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		through, _ := along(fields, path)
		exempt := got[path] != "" && slices.ContainsFunc(through, func(f dialect.Field) bool { return f.Facts().Unrecorded })
		if want[path] == "" && len(through) > 0 && through[len(through)-1].Facts().Derived {
			// A configuration for upstream must not lack it.
			_, inOld := want[path[:max(0, strings.LastIndex(path, "."))]]
			exempt = exempt || !strings.Contains(got[path], "required=true") || len(through) > 1 && !inOld
		}
		if got[path] != want[path] && !exempt {
			t.Errorf("%s: %s\n  declared: %s\n  upstream: %s", name, path, got[path], want[path])
		}
	}
}

// Usage checks that every argument and value which public projects give to a declared
// type is supported. line is "bpg", "telmate-2" or "telmate-3". except lists the
// "TYPE PATH" of those that no release of the line has.
func Usage(t testing.TB, p *dialect.Provider, line string, except ...string) {
	t.Helper()
	checked := 0
	for row := range strings.Lines(string(read(t, "dialects", "usage.tsv"))) {
		cells := strings.Split(row, "\t")
		if len(cells) < 3 || cells[0] != line {
			continue
		}
		r := p.Resource(cells[1])
		if name, isData := strings.CutPrefix(cells[1], "data."); isData {
			r = p.DataSource(name)
		} else if name == "provider" {
			r = &dialect.Resource{Fields: p.Fields}
		}
		path, value, hasValue := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(cells[2], "@dynamic:"), "@value:"), "=")
		if r == nil || strings.ContainsAny(path, "*@") || r.Timeouts != nil && strings.HasPrefix(path, "timeouts") || slices.Contains(except, cells[1]+" "+path) {
			continue
		}
		checked++
		switch through, whole := along(r.Fields, path); {
		case !whole:
			t.Errorf("%s: %s is used, and not declared", cells[1], path)
		case slices.ContainsFunc(through, func(f dialect.Field) bool { return f.Facts().Unsupported }):
			t.Errorf("%s: %s is used, and not supported", cells[1], path)
		case hasValue && through[len(through)-1].Refuses(value):
			t.Errorf("%s: %s = %s is used, and not supported", cells[1], path, value)
		}
	}
	if checked == 0 {
		t.Errorf("usage.tsv has nothing on %s", line)
	}
}
