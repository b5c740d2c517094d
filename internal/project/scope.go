package project

import (
	"errors"
	"maps"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// scope is where an expression is evaluated.
type scope struct {
	in *instance
	// bound holds count, each, iterators and the variables of a template.
	bound map[string]Value
	done  map[hclsyntax.Expression]cty.Value
}

func (s *scope) with(name string, v Value) *scope {
	bound := map[string]Value{}
	maps.Copy(bound, s.bound)
	bound[name] = v
	return &scope{in: s.in, bound: bound}
}

func (s *scope) block(b *hclsyntax.Block) Value {
	return Value{At: positionOf(b.TypeRange), val: cty.EmptyObjectVal, body: b.Body, scope: s}
}

func (s *scope) attribute(attr *hclsyntax.Attribute) Value {
	v := s.value(attr.Expr)
	v.At = positionOf(attr.NameRange)
	return v
}

// value evaluates expr. What fails is unknown, since the fault may be in what
// we lack; only a fault in a file that it reads is certain, and reported.
func (s *scope) value(expr hclsyntax.Expression) Value {
	if _, ok := s.done[expr]; !ok {
		result := guarded(func() cty.Value {
			value, diags := expr.Value(s.context(expr))
			s.reportFiles(diags)
			switch expr.(type) {
			case *hclsyntax.ObjectConsExpr, *hclsyntax.TupleConsExpr:
				// The elements that did not fail are still good.
			default:
				if diags.HasErrors() {
					return cty.DynamicVal
				}
			}
			return value
		})
		if s.done == nil {
			s.done = map[hclsyntax.Expression]cty.Value{}
		}
		s.done[expr] = result
	}
	return Value{At: positionOf(expr.Range()), val: s.done[expr], expr: expr, scope: s}
}

// guarded makes an unknown of a panic, which is how cty refuses an operand.
func guarded(compute func() cty.Value) (value cty.Value) {
	defer func() {
		if recover() != nil {
			value = cty.DynamicVal
		}
	}()
	return compute()
}

func (s *scope) reportFiles(diags hcl.Diagnostics) {
	for _, diag := range diags {
		var fault *fileError
		if call, ok := hcl.DiagnosticExtra[hclsyntax.FunctionCallDiagExtra](diag); ok && errors.As(call.FunctionCallError(), &fault) {
			problem := fault.Problem
			if problem.At.File == "" {
				problem.At = positionOf(*diag.Subject)
			}
			s.in.config.report(problem)
		}
	}
}

// context holds just what expr refers to.
func (s *scope) context(expr hclsyntax.Expression) *hcl.EvalContext {
	in := s.in
	vars := map[string]cty.Value{}
	members, data, outputs := map[string]map[string]cty.Value{}, map[string]map[string]cty.Value{}, map[string][]string{}
	set := func(in map[string]map[string]cty.Value, group, name string, v cty.Value) {
		if in[group] == nil {
			in[group] = map[string]cty.Value{}
		}
		in[group][name] = v
	}
	for _, ref := range expr.Variables() {
		root := ref.RootName()
		if v, ok := s.bound[root]; ok {
			vars[root] = v.val
			continue
		}
		if vars[root] = cty.DynamicVal; len(ref) < 2 {
			continue
		}
		switch name := stepName(ref[1]); root {
		case "var":
			set(members, root, name, in.variable(name).val)
		case "local":
			set(members, root, name, in.local(name).val)
		case "path", "terraform", "tofu":
			set(members, root, name, in.setting(root+"."+name))
		case "data":
			if len(ref) > 2 {
				set(data, name, stepName(ref[2]), in.resourceValue("data."+name+"."+stepName(ref[2])))
			}
		case "module":
			wanted, seen := outputs[name]
			output := slices.IndexFunc(ref[2:], func(step hcl.Traverser) bool { _, ok := step.(hcl.TraverseAttr); return ok })
			if outputs[name] = nil; output >= 0 && (!seen || wanted != nil) {
				outputs[name] = append(wanted, stepName(ref[2+output]))
			}
		default:
			set(members, root, name, in.resourceValue("resource."+root+"."+name))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(outputs)) {
		set(members, "module", name, in.outputs(name, outputs[name]))
	}
	for kind, names := range data {
		set(members, "data", kind, cty.ObjectVal(names))
	}
	for root, names := range members {
		vars[root] = cty.ObjectVal(names)
	}
	return &hcl.EvalContext{Variables: vars, Functions: in.config.functions}
}

func (in *instance) setting(name string) cty.Value {
	switch name {
	case "path.module":
		return cty.StringVal(in.module.dir)
	case "path.root":
		return cty.StringVal(".")
	case "path.cwd":
		return cty.StringVal(in.config.Dir)
	case "terraform.workspace", "tofu.workspace":
		return cty.StringVal(in.config.workspace)
	}
	return cty.DynamicVal
}
