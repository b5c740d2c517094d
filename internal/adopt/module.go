package adopt

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/guestform/guestform/internal/project"
)

// module is a folder of the project, however many times it is called.
type module struct {
	dir   string
	files []*file
	calls map[string]*call
}

// call is a module block.
type call struct {
	block
	// child is nil for a module from outside the project's folder. Other projects
	// may use such a one, so it is never edited.
	child *module
}

// tree is the root module, which comes first, and the project's own modules.
type tree []*module

func (t tree) root() *module { return t[0] }

func (t *tree) load(dir string, tofu bool) (*module, error) {
	if i := slices.IndexFunc(*t, func(m *module) bool { return m.dir == dir }); i >= 0 {
		return (*t)[i], nil
	}
	names, err := project.ConfigFiles(dir, tofu)
	if err != nil {
		return nil, fmt.Errorf("cannot read the module in %s: %w", dir, err)
	}
	m := &module{dir: dir, calls: map[string]*call{}}
	*t = append(*t, m)
	for _, name := range names {
		f, err := readFile(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		m.files = append(m.files, f)
	}
	for _, b := range m.blocks("module", 1) {
		if m.calls[b.Labels[0]] == nil {
			m.calls[b.Labels[0]] = &call{block: b}
		}
		if expr := b.argument("source"); expr != nil {
			c := m.calls[b.Labels[0]]
			if inner, inside := within(dir, constant(expr)); !inside {
				c.child = nil
			} else if c.child, err = t.load(inner, tofu); err != nil {
				return nil, err
			}
		}
	}
	return m, nil
}

// within returns the folder that a module's source leads to from dir, if that is
// inside the working directory.
func within(dir, source string) (string, bool) {
	if !strings.HasPrefix(source, "./") && !strings.HasPrefix(source, "../") {
		return "", false
	}
	inner, err := filepath.EvalSymlinks(filepath.Join(dir, source))
	return inner, err == nil && filepath.IsLocal(inner)
}

func (m *module) blocks(kind string, labels int) (found []block) {
	for _, f := range m.files {
		found = append(found, f.blocksIn(f.body, kind, labels)...)
	}
	return found
}

// settings returns blocks from inside the terraform blocks.
func (m *module) settings(kind string, labels int) (found []block) {
	for _, b := range m.blocks("terraform", 0) {
		found = append(found, b.blocks(kind, labels)...)
	}
	return found
}

// declarations returns the blocks of TYPE.NAME or module.NAME, overrides included.
func (m *module) declarations(address string) []block {
	if name, isCall := strings.CutPrefix(address, "module."); isCall {
		return slices.DeleteFunc(m.blocks("module", 1), func(b block) bool { return b.Labels[0] != name })
	}
	return slices.DeleteFunc(m.blocks("resource", 2), func(b block) bool { return strings.Join(b.Labels, ".") != address })
}

// freeStem returns a name for adopt's file, local value and variable that none of
// the modules has yet.
func (t tree) freeStem() string {
	return unique("adopted", func(stem string) bool {
		return slices.ContainsFunc(t, func(m *module) bool {
			entries, _ := os.ReadDir(m.dir)
			return slices.ContainsFunc(entries, func(e os.DirEntry) bool {
				name, _, _ := strings.Cut(strings.ToLower(e.Name()), ".")
				return name == stem || name == stem+removedSuffix
			}) ||
				slices.ContainsFunc(m.blocks("variable", 1), func(b block) bool { return b.Labels[0] == stem }) ||
				slices.ContainsFunc(m.blocks("locals", 0), func(b block) bool { return b.argument(stem) != nil })
		})
	})
}

// hop is one module call in an address.
type hop struct {
	name string
	// key is cty.NilVal without count and for_each.
	key cty.Value
}

// hopsOf reads the address of a module instance, as the state has it.
func hopsOf(address string) (hops []hop) {
	traversal, _ := hclsyntax.ParseTraversalAbs([]byte(address), "", hcl.InitialPos)
	named := false
	for _, step := range traversal {
		switch step := step.(type) {
		case hcl.TraverseAttr:
			if named = !named; named {
				hops = append(hops, hop{name: step.Name})
			}
		case hcl.TraverseIndex:
			if len(hops) > 0 {
				hops[len(hops)-1].key = step.Key
			}
		}
	}
	return hops
}

// prefixOf returns hops as they start an address without keys.
func prefixOf(hops []hop) (prefix string) {
	for _, h := range hops {
		prefix += "module." + h.name + "."
	}
	return prefix
}

// follow returns the last of the project's own modules along hops, and the hops
// that are left.
func (m *module) follow(hops []hop) (*module, []hop) {
	if len(hops) == 0 || m.calls[hops[0].name] == nil || m.calls[hops[0].name].child == nil {
		return m, hops
	}
	return m.calls[hops[0].name].child.follow(hops[1:])
}
