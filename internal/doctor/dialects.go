package doctor

import (
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/dialects"
)

// checkSupport reports what guestform would refuse of the providers that it serves.
// It comes after checkArguments, which says more of a slip.
func (e *exam) checkSupport() {
	mixed := e.Use(project.NativeSource).At.File != ""
	for _, source := range dialects.Sources() {
		if e.Use(source).At.File == "" {
			continue
		}
		for _, gap := range dialects.Choose(e.Config, source, nil).Gaps {
			switch {
			case gap.Undeclared && e.explained[gap.At]:
			case mixed:
				e.add(Info, Unsupported, gap.At, gap.Message, "None is needed: beside guestform's own resources, the real provider takes over.")
			case gap.Doubtful:
				e.add(Warning, Unsupported, gap.At, gap.Message+" The files do not show whether it is null.", gap.Fix)
			default:
				e.add(Error, Unsupported, gap.At, gap.Message, gap.Fix)
			}
		}
	}
}

// onlyUpstream reports a trap that the real provider has, and guestform in its place has not.
func (e *exam) onlyUpstream(code Code, at project.Position, message, fix string) {
	e.add(Info, code, at, message, "None is needed under guestform. With the real provider, "+strings.ToLower(fix[:1])+fix[1:])
}

// declaredArguments returns the vocabulary of a dialect that guestform serves.
func declaredArguments(p *dialect.Provider) vocabulary {
	v := vocabulary{}
	for _, r := range p.Resources {
		v.learn(kind(&project.Resource{Type: r.Names[0]}), r.Schema())
	}
	return v
}

func (v vocabulary) learn(name string, schema *tfprotov6.Schema) {
	var walk func(path string, t tftypes.Type)
	walk = func(path string, t tftypes.Type) {
		switch t := t.(type) {
		case tftypes.List:
			walk(path, t.ElementType)
		case tftypes.Set:
			walk(path, t.ElementType)
		case tftypes.Object:
			var names []string
			for name, inner := range t.AttributeTypes {
				names = append(names, strings.TrimRight(name, "0123456789"))
				walk(path+"."+name, inner)
			}
			slices.Sort(names)
			v[path] = strings.Join(slices.Compact(names), " ")
		}
	}
	walk(name, schema.ValueType())
}
