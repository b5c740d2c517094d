package project

import (
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/guestform/guestform/internal/home"
)

// Gap stands in a Document for what cannot be known.
const Gap = "guestform-unknown"

// Document is a text of many lines, such as user-data, with the way back from
// each line to where it is written.
type Document struct {
	Text string

	at      Position
	sources []excerpt
}

// excerpt is a part of a file that a document is made from.
type excerpt struct {
	file  string
	first int
	text  string
}

// fromFile marks a string with the name of a file that went into it.
type fromFile string

// Partial reports whether d has a Gap.
func (d Document) Partial() bool { return strings.Contains(d.Text, Gap) }

// Document returns v's text. A template of which only some parts are unknown has
// a Gap for each. It is false if v is unset, or nothing of it is known.
func (v Value) Document() (Document, bool) {
	d := Document{at: v.At}
	d.Text = d.draft(v, newFuel())
	return d, v.IsSet() && d.Text != Gap
}

// File returns the text of the file whose path v is.
func (v Value) File() (Document, bool) {
	path, ok := v.Text()
	if !ok || v.scope == nil {
		return Document{}, false
	}
	name := v.scope.in.config.nameOf(home.Expand(path))
	data, err := v.scope.in.config.read(name)
	return Document{Text: string(data), at: v.At, sources: []excerpt{{name, 1, string(data)}}}, err == nil
}

// rendered returns the result of a template_file data source.
func (r *Resource) rendered() (Document, bool) {
	d := Document{at: r.At}
	d.Text = d.draftTemplate(r.Get("template"), r.Get("vars"), newFuel())
	return d, d.Text != Gap
}

// draft returns v's text, and notes the sources that it comes from.
func (d *Document) draft(v Value, f *fuel) string {
	def := v.definition(f)
	d.noteSources(v, def)
	if text, ok := v.Text(); ok {
		return text
	}
	if !f.spend() {
		return Gap
	}
	switch e := def.expr.(type) {
	case *hclsyntax.TemplateExpr:
		var text strings.Builder
		for _, part := range e.Parts {
			if piece, ok := def.scope.value(part).Text(); ok {
				text.WriteString(piece)
			} else {
				text.WriteString(d.draft(def.scope.value(part), f))
			}
		}
		return text.String()
	case *hclsyntax.FunctionCallExpr:
		switch {
		case e.Name == "templatefile" && len(e.Args) == 2:
			if file, ok := def.scope.value(e.Args[0]).File(); ok {
				template := Value{val: cty.StringVal(file.Text).Mark(fromFile(file.sources[0].file)), scope: def.scope}
				return d.draftTemplate(template, def.scope.value(e.Args[1]), f)
			}
		case e.Name == "yamlencode" && len(e.Args) == 1:
			whole, _ := def.scope.value(e.Args[0]).val.UnmarkDeep()
			filled := guarded(func() cty.Value {
				value, _ := cty.Transform(whole, func(_ cty.Path, part cty.Value) (cty.Value, error) {
					if !part.IsKnown() {
						return cty.StringVal(Gap), nil
					}
					return part, nil
				})
				return value
			})
			if text, err := encodeYAML(filled); err == nil && whole.IsKnown() {
				return text
			}
		}
	case *hclsyntax.ScopeTraversalExpr, *hclsyntax.RelativeTraversalExpr:
		if from := v.Resources(); len(from) == 1 && from[0].Type == "template_file" {
			return d.draftTemplate(from[0].Get("template"), from[0].Get("vars"), f)
		}
	}
	return Gap
}

func (d *Document) draftTemplate(template, vars Value, f *fuel) string {
	text, ok := template.Text()
	expr, diags := hclsyntax.ParseTemplate([]byte(text), "", hcl.InitialPos)
	if !ok || diags.HasErrors() || template.scope == nil {
		return Gap
	}
	d.noteSources(template, template.definition(f))
	template.scope.in.config.noteNames(expr)
	s := &scope{in: template.scope.in, bound: map[string]Value{}}
	for _, ref := range expr.Variables() {
		if s.bound[ref.RootName()] = vars.Get(ref.RootName()); !s.bound[ref.RootName()].IsSet() {
			s.bound[ref.RootName()] = Value{val: cty.DynamicVal}
		}
	}
	return d.draft(s.value(expr), f)
}

func (d *Document) noteSources(v, def Value) {
	if v.scope == nil {
		return
	}
	sources := v.scope.in.config.sources
	var files []string
	for mark := range v.val.Marks() {
		if name, ok := mark.(fromFile); ok {
			files = append(files, string(name))
		}
	}
	slices.Sort(files)
	for _, name := range files {
		d.sources = append(d.sources, excerpt{name, 1, string(sources[name])})
	}
	if def.expr != nil {
		if at := def.expr.Range(); at.Filename != "" {
			d.sources = append(d.sources, excerpt{at.Filename, at.Start.Line, string(at.SliceBytes(sources[at.Filename]))})
		}
	}
}

var (
	directive = regexp.MustCompile(`[$%]\{.*\}`)
	keyword   = regexp.MustCompile(`[\w.-]{2,}`)
)

// Locate returns where a line of d, counted from 1, is written: the line of a
// file, template or heredoc that it resembles most, or else the argument.
func (d Document) Locate(line int) Position {
	lines := strings.Split(d.Text, "\n")
	if line < 1 || line > len(lines) {
		return d.at
	}
	for _, source := range d.sources {
		if source.text == d.Text {
			return Position{source.file, source.first + line - 1}
		}
	}
	best, places := 0, []Position{d.at}
	var pattern string
	for _, source := range d.sources {
		for i, written := range strings.Split(source.text, "\n") {
			switch score, at := likeness(written, lines[line-1]), (Position{source.file, source.first + i}); {
			case score > best:
				best, places, pattern = score, []Position{at}, written
			case score == best && score > 0 && !slices.Contains(places, at):
				places = append(places, at)
			}
		}
	}
	// Of lines that look alike, the nth in the text is the nth in the source.
	earlier := 0
	for _, other := range lines[:line-1] {
		if best > 0 && likeness(pattern, other) == best {
			earlier++
		}
	}
	return places[earlier%len(places)]
}

// likeness scores how well a line of a template explains a line of its result; 0 is not at all.
func likeness(written, result string) int {
	written, result = strings.TrimSpace(written), strings.TrimSpace(result)
	if written == "" || result == "" {
		return 0
	}
	if written == result {
		return 2 + len(written)
	}
	if at := directive.FindStringIndex(written); at != nil {
		before, after := written[:at[0]], written[at[1]:]
		if before+after != "" && strings.HasPrefix(result, before) && strings.HasSuffix(result, after) {
			return 1 + len(before) + len(after)
		}
	}
	// An object that yamlencode writes out shares only its keys with the result.
	if word := keyword.FindString(result); word != "" && word == keyword.FindString(written) {
		return 1
	}
	return 0
}
