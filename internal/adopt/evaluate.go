package adopt

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"

	"github.com/guestform/guestform/internal/engine"
)

// newScope returns what the root module's provider and import blocks can refer
// to. The engine would need the old provider's program to work that out. What
// cannot be known here is unknown.
func newScope(root *module, flags engine.Flags, workspace string) (*hcl.EvalContext, error) {
	variables, err := variablesOf(root, flags)
	if err != nil {
		return nil, err
	}
	here := cty.StringVal(".")
	scope := &hcl.EvalContext{Functions: functions(), Variables: map[string]cty.Value{
		"var":       cty.ObjectVal(variables),
		"path":      cty.ObjectVal(map[string]cty.Value{"module": here, "root": here}),
		"terraform": cty.ObjectVal(map[string]cty.Value{"workspace": cty.StringVal(workspace)}),
	}}
	exprs, locals := map[string]hcl.Expression{}, map[string]cty.Value{}
	for _, b := range root.blocks("locals", 0) {
		attrs, _ := b.Body.JustAttributes()
		for name, attr := range attrs {
			exprs[name], locals[name] = attr.Expr, cty.DynamicVal
		}
	}
	for progress := true; progress; {
		scope.Variables["local"], progress = cty.ObjectVal(locals), false
		for name, expr := range exprs {
			if value, diags := expr.Value(scope); !diags.HasErrors() && value.IsWhollyKnown() {
				locals[name], progress = value, true
				delete(exprs, name)
			}
		}
	}
	return scope, nil
}

// variablesOf gives each source of a value the precedence that the engine does.
func variablesOf(root *module, flags engine.Flags) (map[string]cty.Value, error) {
	values, types := map[string]cty.Value{}, map[string]hcl.Expression{}
	set := func(name string, expr hcl.Expression) {
		value, diags := expr.Value(nil)
		if values[name] = value; diags.HasErrors() {
			values[name] = cty.DynamicVal
		}
	}
	setText := func(name, text string) {
		values[name] = cty.StringVal(text)
		if types[name] == nil || slices.Contains([]string{"string", "number", "bool"}, hcl.ExprAsKeyword(types[name])) {
			return
		}
		values[name] = cty.DynamicVal
		if expr, diags := hclsyntax.ParseExpression([]byte(text), name, hcl.InitialPos); !diags.HasErrors() {
			set(name, expr)
		}
	}
	for _, b := range root.blocks("variable", 1) {
		name := b.Labels[0]
		if _, overrides := values[name]; !overrides {
			values[name] = cty.DynamicVal
		}
		if expr := b.argument("type"); expr != nil {
			types[name] = expr
		}
		if expr := b.argument("default"); expr != nil {
			set(name, expr)
		}
		if text, given := os.LookupEnv("TF_VAR_" + name); given {
			setText(name, text)
		}
	}
	for _, flag := range append(automaticFiles(), flags...) {
		if flag.Name == "var" {
			name, text, joined := strings.Cut(flag.Value, "=")
			if _, declared := values[name]; !joined || !declared {
				return nil, errors.New("-var sets no variable of this project: write -var NAME=VALUE, with the name of a variable block")
			}
			setText(name, text)
			continue
		}
		f, err := readFile(flag.Value)
		if err != nil {
			return nil, fmt.Errorf("cannot read variables: %w", err)
		}
		attrs, _ := f.body.JustAttributes()
		for name, attr := range attrs {
			set(name, attr.Expr)
		}
	}
	for name, expr := range types {
		if _, defaults, diags := typeexpr.TypeConstraintWithDefaults(expr); !diags.HasErrors() && defaults != nil {
			values[name] = defaults.Apply(values[name])
		}
	}
	return values, nil
}

// automaticFiles returns the files of variables that need no -var-file.
func automaticFiles() (flags engine.Flags) {
	plain, _ := filepath.Glob("terraform.tfvars*")
	automatic, _ := filepath.Glob("*.auto.tfvars*")
	for _, name := range append(plain, automatic...) {
		if strings.HasSuffix(strings.TrimSuffix(name, ".json"), ".tfvars") {
			flags = append(flags, engine.Flag{Name: "var-file", Value: name})
		}
	}
	return flags
}

// functions are those that addresses and logins are usually built with.
func functions() map[string]function.Function {
	onText := func(do func(string) (string, error)) function.Function {
		return function.New(&function.Spec{
			Params: []function.Parameter{{Type: cty.String}}, Type: function.StaticReturnType(cty.String),
			Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
				text, err := do(args[0].AsString())
				return cty.StringVal(text), err
			},
		})
	}
	expand := func(path string) (string, error) {
		if rest, found := strings.CutPrefix(path, "~/"); found {
			home, err := os.UserHomeDir()
			return filepath.Join(home, rest), err
		}
		return path, nil
	}
	read := func(path string) (string, error) {
		path, err := expand(path)
		if err != nil {
			return "", err
		}
		data, err := os.ReadFile(path)
		return string(data), err
	}
	return map[string]function.Function{
		"chomp": stdlib.ChompFunc, "file": onText(read), "format": stdlib.FormatFunc, "join": stdlib.JoinFunc,
		"jsondecode": stdlib.JSONDecodeFunc, "lookup": stdlib.LookupFunc, "lower": stdlib.LowerFunc, "merge": stdlib.MergeFunc,
		"pathexpand": onText(expand), "split": stdlib.SplitFunc, "tobool": stdlib.MakeToFunc(cty.Bool),
		"toset": stdlib.MakeToFunc(cty.Set(cty.DynamicPseudoType)), "tostring": stdlib.MakeToFunc(cty.String),
		"trimspace": stdlib.TrimSpaceFunc, "trimsuffix": stdlib.TrimSuffixFunc,
	}
}

// textOf returns the value of expr as text, and whether that can be known. No
// expression and null are both empty.
func textOf(expr hcl.Expression, scope *hcl.EvalContext) (string, bool) {
	if expr == nil {
		return "", true
	}
	value, diags := expr.Value(scope)
	if diags.HasErrors() || !value.IsKnown() {
		return "", false
	}
	text := asText(value)
	return text, text != "" || value.IsNull() || value.Type() == cty.String
}

// asText returns a string, number or bool as text, and anything else as "".
func asText(value cty.Value) string {
	if value == cty.NilVal || value.IsNull() || !value.IsKnown() {
		return ""
	}
	if text, err := convert.Convert(value, cty.String); err == nil {
		return text.AsString()
	}
	return ""
}
