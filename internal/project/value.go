package project

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// Value is an argument, a block or a part of one. Blocks and objects are read
// alike. It may be unset or unknown, and every part of an unknown is unknown.
type Value struct {
	// At is where it is written. For one that is unset, it is where it is lacking.
	At Position

	val cty.Value
	// A block has a body, and a record fields. Others have an expr, if one is known.
	body   *hclsyntax.Body
	fields map[string]Value
	expr   hclsyntax.Expression
	scope  *scope
}

func record(fields map[string]Value) Value {
	values := map[string]cty.Value{}
	for name, field := range fields {
		values[name] = field.val
	}
	return Value{val: cty.ObjectVal(values), fields: fields}
}

func (v Value) plain() cty.Value {
	if v.val.Type() == cty.NilType {
		return cty.NullVal(cty.DynamicPseudoType)
	}
	value, _ := v.val.Unmark()
	return value
}

// IsSet reports whether v is other than absent or null. An unknown is set.
func (v Value) IsSet() bool { return !v.plain().IsNull() }

// IsKnown reports whether v can be read. Its parts may still be unknown.
func (v Value) IsKnown() bool { return v.plain().IsKnown() }

// IsBlock reports whether v is written as a block.
func (v Value) IsBlock() bool { return v.body != nil }

// IsObject reports whether v is a block, or a known object or map.
func (v Value) IsObject() bool {
	ty := v.plain().Type()
	return v.IsKnown() && v.IsSet() && (ty.IsObjectType() || ty.IsMapType())
}

// IsList reports whether v is a known list, tuple or set.
func (v Value) IsList() bool {
	return v.IsKnown() && v.IsSet() && v.plain().CanIterateElements() && !v.IsObject()
}

func (v Value) as(ty cty.Type) (cty.Value, bool) {
	if !v.IsKnown() || !v.IsSet() || !v.plain().Type().IsPrimitiveType() {
		return cty.NilVal, false
	}
	value, err := convert.Convert(v.plain(), ty)
	return value, err == nil
}

// Text returns v as a string, if it is set, known and can be one.
func (v Value) Text() (string, bool) {
	if value, ok := v.as(cty.String); ok {
		return value.AsString(), true
	}
	return "", false
}

// String is Text, with "" where that has none.
func (v Value) String() string {
	text, _ := v.Text()
	return text
}

// Number returns v as a number, if it is set, known and can be one.
func (v Value) Number() (float64, bool) {
	value, ok := v.as(cty.Number)
	if !ok {
		return 0, false
	}
	n, _ := value.AsBigFloat().Float64()
	return n, true
}

// Bool returns v as a boolean, if it is set, known and can be one.
func (v Value) Bool() (value, ok bool) {
	b, ok := v.as(cty.Bool)
	return ok && b.True(), ok
}

// Get returns the part of v at the end of a path of names. Of repeated blocks it takes the first.
func (v Value) Get(path ...string) Value {
	for _, name := range path {
		if v.IsList() {
			if items := v.Items(); len(items) > 0 {
				v = items[0]
			}
		}
		v = v.member(cty.StringVal(name), newFuel())
	}
	return v
}

// Each returns the blocks of this type in v, dynamic ones included, or the
// elements of the list with this name. A dynamic block whose for_each is unknown
// counts once, and so does an unknown list.
func (v Value) Each(name string) []Value {
	if v.body != nil && v.body.Attributes[name] == nil {
		return v.blocks(name)
	}
	switch part := v.Get(name); {
	case part.IsList():
		return part.Items()
	case part.IsSet():
		return []Value{part}
	}
	return nil
}

func (v Value) blocks(name string) (found []Value) {
	for _, block := range v.body.Blocks {
		if kindOf(block) != name {
			continue
		}
		whole := v.scope.block(block)
		if block.Type != "dynamic" || name == "dynamic" {
			found = append(found, whole)
			continue
		}
		iterator := name
		if attr := block.Body.Attributes["iterator"]; attr != nil {
			iterator = strings.Join(stepNames(attr.Expr), ".")
		}
		entries, ok := whole.Get("for_each").entries()
		if !ok {
			entries = []entry{{cty.DynamicVal, Value{val: cty.DynamicVal}}}
		}
		for _, e := range entries {
			inner := v.scope.with(iterator, record(map[string]Value{"key": {val: e.key}, "value": e.Value}))
			found = append(found, inner.block(block).Each("content")...)
		}
	}
	return found
}

// Items returns the elements of a list.
func (v Value) Items() (items []Value) {
	entries, _ := v.entries()
	for _, e := range entries {
		items = append(items, e.Value)
	}
	return items
}

// Names returns the names of the arguments and blocks in a block, or the keys of an object.
func (v Value) Names() (names []string) {
	switch {
	case v.body != nil:
		names = slices.Collect(maps.Keys(v.body.Attributes))
		for _, block := range v.body.Blocks {
			names = append(names, kindOf(block))
		}
	case v.IsObject():
		names = slices.Collect(maps.Keys(v.plain().AsValueMap()))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Walk calls see for everything in v, with the names that lead to it. It leaves
// out a resource's meta-arguments.
func (v Value) Walk(see func(path []string, part Value)) { v.walk(nil, see) }

func (v Value) walk(path []string, see func([]string, Value)) {
	for _, name := range v.Names() {
		if path == nil && IsMetaArgument(name) {
			continue
		}
		inner := append(slices.Clip(path), name)
		for _, part := range v.Each(name) {
			see(inner, part)
			part.walk(inner, see)
		}
	}
}

// Resources returns the resources whose computed attributes v is made of.
func (v Value) Resources() (found []*Resource) {
	for mark := range v.val.Marks() {
		if r, ok := mark.(*Resource); ok {
			found = append(found, r)
		}
	}
	slices.SortFunc(found, func(a, b *Resource) int { return strings.Compare(a.Address, b.Address) })
	return found
}

func unknownAt(at Position) Value { return Value{At: at, val: cty.DynamicVal} }
