package project

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// rootValues returns the values that the root module's variables are given.
func (c *Config) rootValues(root *instance, inputs []Input) (map[string]Value, error) {
	given := map[string]Value{}
	variables := root.module.declared("variable")
	for _, block := range variables {
		if text, ok := os.LookupEnv("TF_VAR_" + block.Labels[0]); ok {
			given[block.Labels[0]] = rawValue(block, text)
		}
	}
	// Every variables file is checked, though only some are read unasked.
	files := map[string]*hclsyntax.Body{}
	entries, _ := os.ReadDir(c.Dir)
	for _, entry := range entries {
		if name := entry.Name(); strings.HasSuffix(strings.TrimSuffix(name, ".json"), ".tfvars") && !entry.IsDir() && !strings.HasPrefix(name, ".") {
			files[name] = c.parseValues(name)
		}
	}
	var automatic []Input
	for _, path := range automaticFiles(c.Dir) {
		automatic = append(automatic, Input{File: path})
	}
	for _, input := range inputs {
		if input.File == "" {
			continue
		}
		// This one may be a pipe, as in -var-file=<(sops -d secrets.tfvars).
		data, err := os.ReadFile(c.Path(input.File))
		if err != nil {
			return nil, fmt.Errorf("cannot read the -var-file: %w", err)
		}
		c.sources[c.nameOf(input.File)] = bytes.TrimPrefix(data, []byte("\ufeff"))
	}
	for _, input := range append(automatic, inputs...) {
		if input.File == "" {
			name, text, ok := strings.Cut(input.Assignment, "=")
			block := root.module.blocks["variable."+name]
			switch {
			case !ok:
				return nil, fmt.Errorf("a -var has no %q: write -var NAME=VALUE", "=")
			case block != nil:
				given[name] = rawValue(block, text)
			case !root.module.broken:
				return nil, fmt.Errorf("-var sets %q, and the project declares no such variable: correct the name", name)
			}
			continue
		}
		name := c.nameOf(input.File)
		body, parsed := files[name]
		if !parsed {
			body = c.parseValues(name)
		}
		if body == nil {
			for _, block := range variables {
				given[block.Labels[0]] = Value{val: cty.DynamicVal}
			}
			continue
		}
		for key, attr := range body.Attributes {
			given[key] = root.scope.attribute(attr)
		}
	}
	return given, nil
}

// parseValues reads a variables file, in which the engine takes only constants.
func (c *Config) parseValues(name string) *hclsyntax.Body {
	body := c.parseFile(name)
	if body == nil {
		return nil
	}
	for _, block := range body.Blocks {
		c.report(Problem{Syntax, positionOf(block.TypeRange), "A .tfvars file holds only NAME = VALUE lines, and this is a block.",
			"Move a declaration to a .tf file; for a value, put = before the brace."})
	}
	for _, key := range slices.Sorted(maps.Keys(body.Attributes)) {
		attr := body.Attributes[key]
		var problem *Problem
		visit(attr.Expr, func(node hclsyntax.Node) {
			if call, ok := node.(*hclsyntax.FunctionCallExpr); ok && problem == nil {
				problem = &Problem{TfvarsExpression, positionOf(call.NameRange), fmt.Sprintf("The value of %s calls %s(), and a .tfvars file cannot call functions.", key, call.Name),
					"Write the result here, or give only the argument here and call the function in a .tf file."}
			}
		})
		if refs := attr.Expr.Variables(); problem == nil && len(refs) > 0 {
			problem = &Problem{TfvarsExpression, positionOf(refs[0].SourceRange()), fmt.Sprintf("The value of %s is a reference, and a .tfvars file holds only constants.", key),
				"Put text in quotes, or move the expression to a locals block in a .tf file."}
		}
		if problem != nil {
			c.report(*problem)
			attr.Expr = &hclsyntax.LiteralValueExpr{Val: cty.DynamicVal, SrcRange: attr.Expr.Range()}
		}
	}
	return body
}

// typeOf returns a variable's type, and false if it has none that can be read.
func typeOf(variable *hclsyntax.Block) (cty.Type, *typeexpr.Defaults, bool) {
	if attr := variable.Body.Attributes["type"]; attr != nil {
		if ty, defaults, diags := typeexpr.TypeConstraintWithDefaults(unquoted(attr.Expr)); !diags.HasErrors() {
			return ty, defaults, true
		}
	}
	return cty.DynamicPseudoType, nil, false
}

// rawValue reads a value from the command line or the environment.
func rawValue(variable *hclsyntax.Block, text string) Value {
	if ty, _, _ := typeOf(variable); variable.Body.Attributes["type"] == nil || ty.IsPrimitiveType() {
		return Value{val: cty.StringVal(text)}
	}
	expr, diags := hclsyntax.ParseExpression([]byte(text), "", hcl.InitialPos)
	if !diags.HasErrors() {
		if value, diags := expr.Value(nil); !diags.HasErrors() {
			return Value{val: value}
		}
	}
	return Value{val: cty.DynamicVal}
}

// variable returns the value of a variable in one instance of a module.
func (in *instance) variable(name string) Value {
	return in.once("var."+name, func() Value {
		block := in.module.blocks["variable."+name]
		if block == nil {
			return Value{val: cty.DynamicVal}
		}
		declaration := in.scope.block(block)
		v, given := in.given[name]
		if in.parent != nil {
			v, given = in.call.Get(name), in.call.body.Attributes[name] != nil
		}
		if nullable, set := declaration.Get("nullable").Bool(); !given || !v.IsSet() && set && !nullable {
			if block.Body.Attributes["default"] == nil {
				return Value{val: cty.DynamicVal}
			}
			v = declaration.Get("default")
		}
		if ty, defaults, ok := typeOf(block); ok {
			v.val = guarded(func() cty.Value {
				value := v.val
				if defaults != nil && !value.IsNull() {
					value = defaults.Apply(value)
				}
				converted, err := convert.Convert(value, ty)
				if err == nil {
					return converted
				}
				// A resource has only the attributes that the files select, so an
				// object that is made from a reference may lack some.
				if value.IsWhollyKnown() && (v.expr == nil || len(v.expr.Variables()) == 0 || value.Type().IsPrimitiveType()) {
					in.reportType(declaration, name, v.At, err)
				}
				return cty.DynamicVal
			})
			if !v.IsKnown() && v.expr != nil && len(v.expr.Variables()) == 0 {
				// The value is of the wrong type, so what is written says nothing.
				v.expr = nil
			}
		}
		return v
	})
}

// reportType reports a value that a variable's type refuses. It has no place if it
// comes from outside the files.
func (in *instance) reportType(declaration Value, name string, at Position, cause error) {
	declared, what := declaration.Get("type").At, "The value of var."+name
	if at.File == "" {
		at, what = declared, "The value that -var or TF_VAR_ gives var."+name
	}
	in.config.report(Problem{VariableType, at, fmt.Sprintf("%s does not fit its type: %v.", what, cause),
		fmt.Sprintf("Correct the value, or change the type at %s.", declared)})
}
