package project

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// topLevel is the blocks of a module that matter to its evaluation.
func topLevel() []hcl.BlockHeaderSchema {
	one, two := []string{"name"}, []string{"type", "name"}
	return []hcl.BlockHeaderSchema{
		{Type: "terraform"}, {Type: "locals"}, {Type: "import"}, {Type: "variable", LabelNames: one}, {Type: "output", LabelNames: one},
		{Type: "provider", LabelNames: one}, {Type: "module", LabelNames: one}, {Type: "resource", LabelNames: two}, {Type: "data", LabelNames: two},
	}
}

// restateJSON restates a JSON file in the native syntax tree, so that one evaluator
// serves both. Only a schema tells a nested block from an object, so most become
// objects, which a Value reads alike.
func restateJSON(name string, written hcl.Body) (*hclsyntax.Body, hcl.Diagnostics) {
	if strings.HasSuffix(name, ".tfvars.json") {
		return jsonBody(jsonMembers(written), false), nil
	}
	content, _, diags := written.PartialContent(&hcl.BodySchema{Blocks: topLevel()})
	root := &hclsyntax.Body{}
	for _, block := range content.Blocks {
		at := block.TypeRange
		if n := len(block.LabelRanges); n > 0 {
			at = block.LabelRanges[n-1]
		}
		root.Blocks = append(root.Blocks, &hclsyntax.Block{
			Type: block.Type, Labels: block.Labels, TypeRange: at, Body: jsonBody(jsonMembers(block.Body), block.Type != "variable"),
		})
	}
	return root, diags
}

func jsonMembers(body hcl.Body) []*hcl.Attribute {
	attrs, _ := body.JustAttributes()
	return slices.SortedFunc(maps.Values(attrs), func(a, b *hcl.Attribute) int { return a.Range.Start.Byte - b.Range.Start.Byte })
}

func jsonProperties(expr hcl.Expression) (members []*hcl.Attribute) {
	pairs, _ := hcl.ExprMap(expr)
	for _, pair := range pairs {
		if key, _ := pair.Key.Value(nil); key.AsString() != "//" {
			members = append(members, &hcl.Attribute{Name: key.AsString(), NameRange: pair.Key.Range(), Expr: pair.Value})
		}
	}
	return members
}

// jsonObjects returns the elements of an array, or else expr itself.
func jsonObjects(expr hcl.Expression) []hcl.Expression {
	if items, diags := hcl.ExprList(expr); !diags.HasErrors() {
		return items
	}
	return []hcl.Expression{expr}
}

// jsonBody converts the members of an object. Without templates, strings are literal.
func jsonBody(members []*hcl.Attribute, templates bool) *hclsyntax.Body {
	body := &hclsyntax.Body{Attributes: hclsyntax.Attributes{}}
	add := func(kind string, m *hcl.Attribute, labels ...string) {
		for _, object := range jsonObjects(m.Expr) {
			body.Blocks = append(body.Blocks, &hclsyntax.Block{Type: kind, Labels: labels, TypeRange: m.NameRange, Body: jsonBody(jsonProperties(object), true)})
		}
	}
	for _, m := range members {
		switch {
		case templates && m.Name == "dynamic":
			for _, object := range jsonObjects(m.Expr) {
				for _, labelled := range jsonProperties(object) {
					add("dynamic", labelled, labelled.Name)
				}
			}
		case templates && (m.Name == "lifecycle" || m.Name == "required_providers" || holdsDynamic(m.Expr)):
			add(m.Name, m)
		default:
			body.Attributes[m.Name] = &hclsyntax.Attribute{Name: m.Name, NameRange: m.NameRange, SrcRange: m.NameRange, Expr: jsonExpression(m.Expr, templates)}
		}
	}
	return body
}

func holdsDynamic(expr hcl.Expression) bool {
	return slices.ContainsFunc(jsonObjects(expr), func(object hcl.Expression) bool {
		return slices.ContainsFunc(jsonProperties(object), func(m *hcl.Attribute) bool {
			return m.Name == "dynamic" && len(jsonProperties(m.Expr)) > 0 || holdsDynamic(m.Expr)
		})
	})
}

var interpolation = regexp.MustCompile(`[$%]\{[^}]*\}`)

func jsonExpression(expr hcl.Expression, templates bool) hclsyntax.Expression {
	at := expr.Range()
	if items, diags := hcl.ExprList(expr); !diags.HasErrors() {
		tuple := &hclsyntax.TupleConsExpr{SrcRange: at, OpenRange: at}
		for _, item := range items {
			tuple.Exprs = append(tuple.Exprs, jsonExpression(item, templates))
		}
		return tuple
	}
	if pairs, diags := hcl.ExprMap(expr); !diags.HasErrors() {
		object := &hclsyntax.ObjectConsExpr{SrcRange: at, OpenRange: at}
		for _, pair := range pairs {
			object.Items = append(object.Items, hclsyntax.ObjectConsItem{KeyExpr: jsonExpression(pair.Key, templates), ValueExpr: jsonExpression(pair.Value, templates)})
		}
		return object
	}
	value, _ := expr.Value(nil)
	if !templates || value.Type() != cty.String || !interpolation.MatchString(value.AsString()) {
		return &hclsyntax.LiteralValueExpr{Val: value, SrcRange: at}
	}
	template, diags := hclsyntax.ParseTemplate([]byte(value.AsString()), at.Filename, at.Start)
	if diags.HasErrors() {
		return &hclsyntax.LiteralValueExpr{Val: cty.DynamicVal, SrcRange: at}
	}
	// The string's own newlines are not lines of the file.
	visit(template, func(node hclsyntax.Node) {
		switch e := node.(type) {
		case *hclsyntax.TemplateExpr:
			e.SrcRange = at
		case *hclsyntax.ScopeTraversalExpr:
			e.SrcRange = at
		}
	})
	return template
}

func visit(root hclsyntax.Node, see func(hclsyntax.Node)) {
	_ = hclsyntax.VisitAll(root, func(node hclsyntax.Node) hcl.Diagnostics { see(node); return nil })
}

// unquoted returns the expression that a string spells, or else expr. JSON and
// old configurations put types and references in quotes.
func unquoted(expr hclsyntax.Expression) hclsyntax.Expression {
	if text, ok := Literal(expr); ok {
		if inner, diags := hclsyntax.ParseExpression([]byte(text), expr.Range().Filename, expr.Range().Start); !diags.HasErrors() {
			return inner
		}
	}
	return expr
}

// Literal returns the text of a string that is written out in full.
func Literal(expr hclsyntax.Expression) (string, bool) {
	switch e := expr.(type) {
	case *hclsyntax.LiteralValueExpr:
		if e.Val.Type() == cty.String && e.Val.IsKnown() && !e.Val.IsNull() {
			return e.Val.AsString(), true
		}
	case *hclsyntax.ObjectConsKeyExpr:
		if word := hcl.ExprAsKeyword(e.Wrapped); word != "" && !e.ForceNonLiteral {
			return word, true
		}
		return Literal(e.Wrapped)
	case *hclsyntax.TemplateExpr:
		var text strings.Builder
		for _, part := range e.Parts {
			piece, ok := Literal(part)
			if !ok {
				return "", false
			}
			text.WriteString(piece)
		}
		return text.String(), true
	}
	return "", false
}
