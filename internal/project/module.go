package project

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// module is the declarations in one folder, with overrides applied.
type module struct {
	dir string
	// blocks holds the labelled blocks by identity, such as "variable.size", and
	// order their identities as they are written.
	blocks  map[string]*hclsyntax.Block
	order   []string
	locals  hclsyntax.Attributes
	imports []*hclsyntax.Block
	// required holds the entries of required_providers.
	required hclsyntax.Attributes
	// calls holds the modules that it calls and that could be read.
	calls map[string]*module
	// broken says that a file could not be read, and may declare anything.
	broken, loading bool
}

// loadModule reads dir and all that it calls. key is the module's in an init's manifest.
func (c *Config) loadModule(dir, key string) *module {
	canonical, err := filepath.EvalSymlinks(c.Path(dir))
	if err != nil {
		canonical = c.Path(dir)
	}
	if m := c.modules[canonical]; m != nil {
		return m
	}
	m := &module{
		dir: dir, blocks: map[string]*hclsyntax.Block{}, locals: hclsyntax.Attributes{}, required: hclsyntax.Attributes{},
		calls: map[string]*module{}, loading: true,
	}
	c.modules[canonical] = m
	names, _ := ConfigFiles(c.Path(dir), c.tofu)
	for _, name := range names {
		body := c.parseFile(path.Join(dir, name))
		if body == nil {
			m.broken = true
			continue
		}
		c.noteNames(body)
		for _, block := range body.Blocks {
			c.declare(m, block, isOverride(name))
		}
	}
	for _, block := range m.declared("module") {
		c.loadCall(m, block, strings.TrimPrefix(key+"."+block.Labels[0], "."))
	}
	c.checkReferences(m)
	m.loading = false
	return m
}

func (c *Config) loadCall(m *module, block *hclsyntax.Block, key string) {
	attr := block.Body.Attributes["source"]
	if attr == nil {
		return
	}
	source, _ := Literal(attr.Expr)
	dir := c.installed[key]
	if source = strings.ReplaceAll(source, `\`, "/"); strings.HasPrefix(source, "./") || strings.HasPrefix(source, "../") {
		dir = path.Join(m.dir, source)
		if _, err := os.Stat(c.Path(dir)); err != nil {
			c.report(Problem{MissingFile, positionOf(attr.NameRange), fmt.Sprintf("The folder of module %q, %s, is not there.", block.Labels[0], dir),
				"Correct source, which starts from the folder of this file."})
			return
		}
	}
	if dir == "" {
		return
	}
	// One that is still loading calls itself.
	if called := c.loadModule(dir, key); !called.loading {
		m.calls[block.Labels[0]] = called
	}
}

// installedModules returns the folders that an init has filled, by the modules' keys.
func (c *Config) installedModules() map[string]string {
	var manifest struct{ Modules []struct{ Key, Dir string } }
	data, _ := ReadFile(c.Path(filepath.Join(cmp.Or(os.Getenv("TF_DATA_DIR"), ".terraform"), "modules", "modules.json")))
	_ = json.Unmarshal(data, &manifest) // without one, such modules are unknown
	dirs := map[string]string{}
	for _, m := range manifest.Modules {
		dirs[m.Key] = c.nameOf(m.Dir)
	}
	return dirs
}

func (c *Config) declare(m *module, block *hclsyntax.Block, override bool) {
	i := slices.IndexFunc(topLevel(), func(h hcl.BlockHeaderSchema) bool { return h.Type == block.Type })
	if i < 0 {
		return
	}
	at := positionOf(block.TypeRange)
	if want := topLevel()[i].LabelNames; len(want) != len(block.Labels) {
		m.broken = true
		c.report(Problem{Syntax, at, fmt.Sprintf("A %s block takes %d labels, and this has %d.", block.Type, len(want), len(block.Labels)),
			fmt.Sprintf("Write: %s {", strings.Join(append([]string{block.Type}, strings.Fields(strings.ToUpper(strings.Join(want, " ")))...), " "))})
		return
	}
	switch block.Type {
	case "locals":
		maps.Copy(m.locals, block.Body.Attributes)
		return
	case "import":
		m.imports = append(m.imports, block)
		return
	case "terraform":
		for _, inner := range block.Body.Blocks {
			if inner.Type == "required_providers" {
				maps.Copy(m.required, inner.Body.Attributes)
			}
		}
		return
	}
	id := block.Type + "." + strings.Join(block.Labels, ".")
	if alias := aliasOf(block); alias != "" {
		id += "." + alias
	}
	switch earlier := m.blocks[id]; {
	case earlier == nil:
		m.blocks[id], m.order = block, append(m.order, id)
	case override:
		maps.Copy(earlier.Body.Attributes, block.Body.Attributes)
		kept := slices.DeleteFunc(earlier.Body.Blocks, func(old *hclsyntax.Block) bool {
			return slices.ContainsFunc(block.Body.Blocks, func(b *hclsyntax.Block) bool { return kindOf(b) == kindOf(old) })
		})
		earlier.Body.Blocks = append(kept, block.Body.Blocks...)
	default:
		c.report(Problem{Syntax, at, fmt.Sprintf("%s is already declared at %s.", id, positionOf(earlier.TypeRange)), "Rename or remove one of the two."})
	}
}

func aliasOf(block *hclsyntax.Block) (alias string) {
	if attr := block.Body.Attributes["alias"]; attr != nil && block.Type == "provider" {
		alias, _ = Literal(attr.Expr)
	}
	return alias
}

// kindOf returns the type of the blocks that a nested block stands for.
func kindOf(block *hclsyntax.Block) string {
	if block.Type == "dynamic" && len(block.Labels) == 1 {
		return block.Labels[0]
	}
	return block.Type
}

func (m *module) declared(types ...string) (found []*hclsyntax.Block) {
	for _, id := range m.order {
		if block := m.blocks[id]; slices.Contains(types, block.Type) {
			found = append(found, block)
		}
	}
	return found
}

// noteNames records the attributes that root selects, and makes the functions
// that it calls and we lack give an unknown, which try() does not take for an error.
func (c *Config) noteNames(root hclsyntax.Node) {
	note := func(steps hcl.Traversal) {
		for _, step := range steps {
			c.selected[stepName(step)] = true
		}
	}
	visit(root, func(node hclsyntax.Node) {
		switch e := node.(type) {
		case *hclsyntax.ScopeTraversalExpr:
			note(e.Traversal[1:])
		case *hclsyntax.RelativeTraversalExpr:
			note(e.Traversal)
		case *hclsyntax.FunctionCallExpr:
			if _, ok := c.functions[e.Name]; !ok {
				c.functions[e.Name] = unknownFunction()
			}
		}
	})
}

// checkReferences reports the first use of each variable or local that m does not declare.
func (c *Config) checkReferences(m *module) {
	if m.broken {
		return
	}
	names := map[string][]string{"var": {}, "local": slices.AppendSeq([]string{}, maps.Keys(m.locals))}
	slices.Sort(names["local"])
	for _, block := range m.declared("variable") {
		names["var"] = append(names["var"], block.Labels[0])
	}
	var uses []*hclsyntax.ScopeTraversalExpr
	gather := func(node hclsyntax.Node) {
		attr, ok := node.(*hclsyntax.Attribute)
		if !ok {
			return
		}
		// Variables leaves out the names that a for expression binds.
		free := attr.Expr.Variables()
		visit(attr.Expr, func(node hclsyntax.Node) {
			e, ok := node.(*hclsyntax.ScopeTraversalExpr)
			if ok && len(e.Traversal) > 1 && names[e.Traversal.RootName()] != nil &&
				slices.ContainsFunc(free, func(t hcl.Traversal) bool { return t.SourceRange() == e.Traversal.SourceRange() }) {
				uses = append(uses, e)
			}
		})
	}
	visit(m.locals, gather)
	for _, block := range m.declared("resource", "data", "module", "provider", "output") {
		visit(block.Body, gather)
	}
	slices.SortFunc(uses, func(a, b *hclsyntax.ScopeTraversalExpr) int {
		return cmp.Or(strings.Compare(a.SrcRange.Filename, b.SrcRange.Filename), a.SrcRange.Start.Byte-b.SrcRange.Start.Byte)
	})
	seen := map[string]bool{}
	for _, use := range uses {
		root, name := use.Traversal.RootName(), stepName(use.Traversal[1])
		if slices.Contains(names[root], name) || seen[root+"."+name] {
			continue
		}
		seen[root+"."+name] = true
		fix := fmt.Sprintf("Add variable %q {} to this module; a value in a .tfvars file does not declare it.", name)
		if root == "local" {
			fix = fmt.Sprintf("Add locals { %s = ... } to this module.", name)
		}
		if i := slices.IndexFunc(names[root], func(n string) bool { return levenshtein.Distance(n, name, nil) <= min(2, len(name)/4) }); i >= 0 {
			fix += fmt.Sprintf(" Or write %s.%s, if that is meant.", root, names[root][i])
		}
		c.report(Problem{Undeclared, positionOf(use.SrcRange), fmt.Sprintf("%s.%s is used but never declared.", root, name), fix})
	}
}
