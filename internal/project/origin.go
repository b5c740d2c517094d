package project

import (
	"cmp"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"
)

// fuel bounds the search for where a value is written, as references can form a cycle.
type fuel struct{ left int }

func newFuel() *fuel { return &fuel{left: 2000} }

func (f *fuel) spend() bool {
	f.left--
	return f.left > 0
}

// Origin returns where v's value is written: through variables, locals, module
// calls and for_each. It is false for a value from outside the files, or one
// that is computed.
func (v Value) Origin() (at Position, literal bool) {
	switch d := v.definition(newFuel()); d.expr.(type) {
	case *hclsyntax.LiteralValueExpr:
		return positionOf(d.expr.Range()), true
	case *hclsyntax.TemplateExpr:
		_, literal = Literal(d.expr)
		return positionOf(d.expr.Range()), literal
	}
	return v.At, false
}

// Reference returns v's expression if that is a plain reference, such as var.token,
// which means the same anywhere in its module. Otherwise it returns "".
func (v Value) Reference() string {
	expr := v.expr
	if wrapped, is := expr.(*hclsyntax.TemplateWrapExpr); is {
		expr = wrapped.Wrapped
	}
	if e, is := expr.(*hclsyntax.ScopeTraversalExpr); is {
		if _, bound := v.scope.bound[e.Traversal.RootName()]; !bound {
			return string(hclwrite.TokensForTraversal(e.Traversal).Bytes())
		}
	}
	return ""
}

// definition follows references for as long as they lead to an expression.
func (v Value) definition(f *fuel) Value {
	for v.expr != nil && f.spend() {
		next := v.referent(f)
		if next.expr == nil && next.fields == nil {
			break
		}
		v = next
	}
	return v
}

// referent returns the value that v's expression only passes on, if there is one.
func (v Value) referent(f *fuel) Value {
	s := v.scope
	descend := func(from Value, steps hcl.Traversal) Value {
		for _, step := range steps {
			key := cty.StringVal(stepName(step))
			if index, ok := step.(hcl.TraverseIndex); ok {
				key = index.Key
			}
			from = from.member(key, f)
		}
		return from
	}
	switch e := v.expr.(type) {
	case *hclsyntax.ParenthesesExpr:
		return s.value(e.Expression)
	case *hclsyntax.TemplateWrapExpr:
		return s.value(e.Wrapped)
	case *hclsyntax.ConditionalExpr:
		if holds, ok := s.value(e.Condition).Bool(); holds {
			return s.value(e.TrueResult)
		} else if ok {
			return s.value(e.FalseResult)
		}
	case *hclsyntax.RelativeTraversalExpr:
		return descend(s.value(e.Source), e.Traversal)
	case *hclsyntax.IndexExpr:
		return s.value(e.Collection).member(s.value(e.Key).plain(), f)
	case *hclsyntax.FunctionCallExpr:
		if len(e.Args) == 1 && slices.Contains([]string{"tolist", "tomap", "tostring", "sensitive", "nonsensitive"}, e.Name) {
			return s.value(e.Args[0])
		}
	case *hclsyntax.ScopeTraversalExpr:
		root, steps := e.Traversal.RootName(), e.Traversal[1:]
		switch bound, isBound := s.bound[root]; {
		case isBound:
			return descend(bound, steps)
		case root == "var" && len(steps) > 0:
			return descend(s.in.variable(stepName(steps[0])), steps[1:])
		case root == "local" && len(steps) > 0:
			return descend(s.in.local(stepName(steps[0])), steps[1:])
		}
	}
	return Value{}
}

// entry is an element of a collection.
type entry struct {
	key cty.Value
	Value
}

// entries returns the elements of a collection, or false if v is not known to be one.
func (v Value) entries() ([]entry, bool) {
	return v.elements(newFuel()), v.isCollection()
}

func (v Value) isCollection() bool {
	if !v.IsList() && !v.IsObject() {
		return false
	}
	return !v.plain().Type().IsSetType() || v.plain().IsWhollyKnown()
}

func (v Value) elements(f *fuel) (entries []entry) {
	if !v.isCollection() {
		return nil
	}
	var written map[string]Value
	if !v.plain().Type().IsSetType() {
		written = byKey(v.written(f))
	}
	for key, value := range v.plain().Elements() {
		entries = append(entries, entry{key, v.part(written[Value{val: key}.String()], value)})
	}
	return entries
}

func byKey(entries []entry) map[string]Value {
	values := map[string]Value{}
	for _, e := range entries {
		if key, ok := (Value{val: e.key}).Text(); ok {
			values[key] = e.Value
		}
	}
	return values
}

// part returns an element of v, at the place where it is written if that is known.
func (v Value) part(written Value, value cty.Value) Value {
	if written.At.File == "" {
		written.At = v.At
	}
	written.val, written.scope = value.WithSameMarks(v.val), cmp.Or(written.scope, v.scope)
	return written
}

// member returns v[key].
func (v Value) member(key cty.Value, f *fuel) Value {
	name, ok := Value{val: key}.Text()
	switch unset := (Value{At: v.At, val: cty.NullVal(cty.DynamicPseudoType)}); {
	case !ok:
		return Value{At: v.At, val: cty.DynamicVal}
	case !v.IsSet():
		return unset
	case v.fields != nil:
		return v.fields[name]
	case v.body != nil && v.body.Attributes[name] != nil:
		return v.scope.attribute(v.body.Attributes[name])
	case v.body != nil:
		if blocks := v.blocks(name); len(blocks) > 0 {
			return blocks[0]
		}
		return unset
	case !v.IsKnown():
		return v.part(Value{}, cty.DynamicVal)
	default:
		value, diags := hcl.Index(v.plain(), key, nil)
		if diags.HasErrors() {
			return unset
		}
		return v.part(byKey(v.written(f))[name], value)
	}
}

// written returns the elements of v as the files spell them, where they do.
func (v Value) written(f *fuel) (entries []entry) {
	d := v.definition(f)
	if !f.spend() {
		return nil
	}
	push := func(element Value) { entries = append(entries, entry{cty.NumberIntVal(int64(len(entries))), element}) }
	// An element's own value comes from its collection, so it is not evaluated here.
	spelt := func(s *scope, expr hclsyntax.Expression, at hcl.Range) Value {
		return Value{At: positionOf(at), val: cty.DynamicVal, expr: expr, scope: s}
	}
	switch e := d.expr.(type) {
	case *hclsyntax.TupleConsExpr:
		for _, item := range e.Exprs {
			push(spelt(d.scope, item, item.Range()))
		}
	case *hclsyntax.ObjectConsExpr:
		for _, item := range e.Items {
			entries = append(entries, entry{d.scope.value(item.KeyExpr).plain(), spelt(d.scope, item.ValueExpr, item.KeyExpr.Range())})
		}
	case *hclsyntax.FunctionCallExpr:
		if e.ExpandFinal || e.Name != "merge" && e.Name != "concat" {
			break
		}
		for _, arg := range e.Args {
			for _, inner := range d.scope.value(arg).elements(f) {
				if e.Name == "merge" {
					entries = append(entries, inner)
				} else {
					push(inner.Value)
				}
			}
		}
	case *hclsyntax.ForExpr:
		for _, each := range d.scope.value(e.CollExpr).elements(f) {
			if e.Group || !f.spend() {
				break
			}
			s := d.scope.with(e.ValVar, each.Value).with(e.KeyVar, Value{val: each.key})
			if e.CondExpr != nil {
				if keep, _ := s.value(e.CondExpr).Bool(); !keep {
					continue
				}
			}
			if element := spelt(s, e.ValExpr, e.ValExpr.Range()); e.KeyExpr != nil {
				entries = append(entries, entry{s.value(e.KeyExpr).plain(), element})
			} else {
				push(element)
			}
		}
	}
	return entries
}
