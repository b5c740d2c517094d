package project

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/go-version"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// Use is what a project asks of one provider.
type Use struct {
	// Source is as in Provider.
	Source  string
	Dialect Dialect
	// Guessed says that neither a version nor the syntax chose between two dialects.
	Guessed bool
	// Version is the one that the lock file or an exact constraint names, if any.
	Version     string
	Constraints []string
	// At is where a module first requires it. It is zero if none does.
	At Position
	// Blocks are its resource and data blocks, also those without instances.
	Blocks []Block
}

// Block is a resource or data block.
type Block struct {
	Type string
	Data bool
	At   Position
}

// Requires returns the sources that the project in dir names. It evaluates nothing.
func Requires(tofu bool, dir string) (sources []string) {
	c, err := load(tofu, dir)
	if err != nil {
		return nil
	}
	for _, m := range c.modules {
		for name := range m.required {
			source, _ := m.requirement(name)
			sources = append(sources, source)
		}
	}
	slices.Sort(sources)
	return slices.Compact(sources)
}

// Use returns what the project asks of the provider with this source.
func (c *Config) Use(source string) Use {
	u := Use{Source: source}
	constrain := func(text string) {
		if text != "" && !slices.Contains(u.Constraints, text) {
			u.Constraints = append(u.Constraints, text)
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(c.modules)) {
		m := c.modules[dir]
		for _, name := range slices.Sorted(maps.Keys(m.required)) {
			if other, constraint := m.requirement(name); other == source {
				if constrain(constraint); u.At.File == "" {
					u.At = positionOf(m.required[name].NameRange)
				}
			}
		}
		for _, block := range m.declared("resource", "data") {
			if other, _ := m.requirement(providerNameOf(block)); other == source {
				u.Blocks = append(u.Blocks, Block{block.Labels[0], block.Type == "data", positionOf(block.TypeRange)})
			}
		}
	}
	for _, p := range c.Providers {
		if p.Source == source {
			constrain(p.Get("version").String())
		}
	}
	// No init updates the lock of a provider that guestform serves, so it can be stale.
	if locked, err := version.NewVersion(c.lockedVersions()[source]); err == nil && u.Admits(locked) {
		u.Version = locked.Original()
	}
	for _, text := range u.Constraints {
		if exact := strings.TrimLeft(text, "= v"); u.Version == "" && exactVersion.MatchString(exact) {
			u.Version = exact
		}
	}
	c.chooseDialect(&u)
	return u
}

// Admits reports whether the constraints allow v. One that cannot be read allows any.
func (u Use) Admits(v *version.Version) bool {
	wanted, err := version.NewConstraint(strings.Join(u.Constraints, ","))
	return err != nil || !slices.ContainsFunc(wanted, func(c *version.Constraint) bool { return !c.Check(v) && !c.Check(v.Core()) })
}

func providerNameOf(block *hclsyntax.Block) string {
	if attr := block.Body.Attributes["provider"]; attr != nil {
		expr := unquoted(attr.Expr)
		if index, ok := expr.(*hclsyntax.IndexExpr); ok {
			expr = index.Collection
		}
		if steps := stepNames(expr); len(steps) > 0 {
			return steps[0]
		}
	}
	name, _, _ := strings.Cut(block.Labels[0], "_")
	return name
}
