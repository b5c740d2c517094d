package project

// Import is one instance of an import block.
type Import struct {
	At Position
	// To is the address as it is written, which may have expressions for keys.
	To string
	ID Value
}

func (in *instance) collectImports() {
	c := in.config
	for _, block := range in.module.imports {
		attr := block.Body.Attributes["to"]
		if attr == nil {
			continue
		}
		to, quoted := Literal(attr.Expr)
		if place := attr.Expr.Range(); !quoted {
			to = string(place.SliceBytes(c.sources[place.Filename]))
		}
		c.Imports = append(c.Imports, expand(in, block, func(body Value, _ string, _ bool) Import { return Import{body.At, to, body.Get("id")} }).items...)
	}
}
