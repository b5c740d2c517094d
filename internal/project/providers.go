package project

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// Provider is one configuration of a provider. Its Value is its block, and is
// unset for a provider that has none; At is then the first resource that uses it.
type Provider struct {
	Value
	// Source is NAMESPACE/TYPE in lower case, without a registry's host.
	Source string
	// Module starts the addresses in the module that has its block, as in
	// "module.app.". Key is empty without for_each, and otherwise as in `["a"]`.
	Module, Alias, Key string
	// Dialect is empty for a provider that makes no guests.
	Dialect Dialect
	// Version is the one that the lock file or an exact constraint names, if any.
	Version string
}

// requirement returns the source and version constraint behind a provider's local name.
func (m *module) requirement(name string) (source, constraint string) {
	source = "hashicorp/" + name
	attr := m.required[name]
	if attr == nil {
		return source, ""
	}
	constraint, _ = Literal(attr.Expr)
	if object, ok := attr.Expr.(*hclsyntax.ObjectConsExpr); ok {
		for _, item := range object.Items {
			text, _ := Literal(item.ValueExpr)
			switch key, _ := Literal(item.KeyExpr); key {
			case "source":
				source = text
			case "version":
				constraint = text
			}
		}
	}
	return canonicalSource(source), constraint
}

// ProviderName returns the root module's name for a source, and whether
// required_providers has it.
func (c *Config) ProviderName(source string) (name string, required bool) {
	for _, name := range slices.Sorted(maps.Keys(c.root.required)) {
		if other, _ := c.root.requirement(name); other == source {
			return name, true
		}
	}
	return path.Base(source), false
}

// ProviderBlock returns the block of a provider configuration that a state names. It is
// unset for a default that has none, and unknown for one that the files lack.
func (c *Config) ProviderBlock(module, source, alias, key string) Value {
	for _, p := range c.Providers {
		if p.IsBlock() && p.Module == module && p.Source == source && p.Alias == alias && p.Key == key {
			return p.Value
		}
	}
	if module != "" || alias != "" || c.root.broken {
		return unknownAt(Position{})
	}
	return Value{}
}

func canonicalSource(source string) string {
	parts := strings.Split(strings.ToLower(strings.TrimSpace(source)), "/")
	if len(parts) == 1 {
		return "hashicorp/" + parts[0]
	}
	return strings.Join(parts[len(parts)-2:], "/")
}

// configured returns the instances of a provider block.
func (in *instance) configured(block *hclsyntax.Block) expansion[*Provider] {
	id := block.Labels[0] + "." + aliasOf(block)
	if _, done := in.providers[id]; !done && !in.isProxy(block) {
		source, _ := in.module.requirement(block.Labels[0])
		in.providers[id] = expand(in, block, func(body Value, key string, _ bool) *Provider {
			return &Provider{Value: body, Source: source, Module: in.prefix, Alias: aliasOf(block), Key: key}
		})
		in.config.Providers = append(in.config.Providers, in.providers[id].items...)
	}
	return in.providers[id]
}

// isProxy reports whether a provider block only stands for one of the caller's.
func (in *instance) isProxy(block *hclsyntax.Block) bool {
	return in.parent != nil && !slices.ContainsFunc(in.scope.block(block).Names(), func(name string) bool { return name != "alias" && name != "version" })
}

// providerRef names a provider configuration within a module.
type providerRef struct{ name, alias, key string }

func (s *scope) providerRef(expr hclsyntax.Expression) providerRef {
	var key string
	if index, ok := unquoted(expr).(*hclsyntax.IndexExpr); ok {
		expr, key = index.Collection, s.value(index.Key).String()
	}
	steps := stepNames(expr)
	steps = append(steps, make([]string, 3)...)
	return providerRef{steps[0], steps[1], steps[2] + key}
}

func (in *instance) providerOf(r *Resource) *Provider {
	name, _, _ := strings.Cut(r.Type, "_")
	ref := providerRef{name: name}
	if attr := r.body.Attributes["provider"]; attr != nil {
		ref = r.scope.providerRef(attr.Expr)
	}
	source, _ := in.module.requirement(ref.name)
	return in.provider(source, ref, r.At)
}

// provider finds a configuration in this module, or else through its call. One
// that cannot be told is unknown.
func (in *instance) provider(source string, ref providerRef, user Position) *Provider {
	for _, block := range in.module.declared("provider") {
		if other, _ := in.module.requirement(block.Labels[0]); other == source && aliasOf(block) == ref.alias && !in.isProxy(block) {
			e := in.configured(block)
			if i := slices.Index(e.keys, ref.key); i >= 0 {
				return e.items[i]
			}
			return in.config.implied(source, user, false)
		}
	}
	if in.parent == nil {
		return in.config.implied(source, user, ref.alias == "" && !in.module.broken)
	}
	if attr := in.call.body.Attributes["providers"]; attr != nil {
		if passed, ok := attr.Expr.(*hclsyntax.ObjectConsExpr); ok {
			for _, item := range passed.Items {
				inner := in.call.scope.providerRef(item.KeyExpr)
				if other, _ := in.module.requirement(inner.name); other == source && inner.alias == ref.alias {
					return in.parent.provider(source, in.call.scope.providerRef(item.ValueExpr), user)
				}
			}
		}
	}
	return in.parent.provider(source, ref, user)
}

// implied returns the configuration of a provider that has no block: empty, or else unknown.
func (c *Config) implied(source string, user Position, empty bool) *Provider {
	for _, p := range c.Providers {
		if p.Source == source && !p.IsBlock() && p.IsKnown() == empty {
			return p
		}
	}
	p := &Provider{Value: Value{At: user}, Source: source}
	if !empty {
		p.Value = unknownAt(user)
	}
	c.Providers = append(c.Providers, p)
	return p
}
