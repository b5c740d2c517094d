package adopt

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"

	"github.com/guestform/guestform/internal/project"
)

const byteOrderMark = "\ufeff"

// file is one of the user's files, and the edits that are planned for it.
type file struct {
	path string
	// stored is what is on disk, and text that without a byte order mark.
	stored, text []byte
	body         hcl.Body
	edits        []edit
}

// edit replaces the bytes from start to end.
type edit struct {
	start, end int
	text       string
}

func readFile(path string) (*file, error) {
	stored, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	f := &file{path: path, stored: stored, text: bytes.TrimPrefix(stored, []byte(byteOrderMark))}
	if f.body, err = f.parse(f.text); err != nil {
		return nil, fmt.Errorf("%w Correct that first", err)
	}
	return f, nil
}

func (f *file) isJSON() bool { return strings.HasSuffix(f.path, ".json") }

func (f *file) parse(text []byte) (hcl.Body, error) {
	body, diags := project.ParseAsWritten(f.path, text)
	if diags.HasErrors() {
		return nil, diags[0]
	}
	return body, nil
}

func (f *file) source(r hcl.Range) string { return string(r.SliceBytes(f.text)) }

func (f *file) replace(r hcl.Range, text string) {
	f.edits = append(f.edits, edit{r.Start.Byte, r.End.Byte, text})
}

func (f *file) insert(at hcl.Pos, text string) { f.replace(hcl.Range{Start: at, End: at}, text) }

// removeElement takes an element out of a list, with its comma and no comment.
func (f *file) removeElement(element, list hcl.Range) {
	f.replace(element, "")
	rest, _ := hclsyntax.LexExpression(f.text[element.End.Byte:list.End.Byte], f.path, element.End)
	if i := slices.IndexFunc(rest, func(t hclsyntax.Token) bool { return t.Type == hclsyntax.TokenComma }); i >= 0 {
		f.replace(rest[i].Range, "")
	}
}

// edited returns the file with its edits, in its own line ends. One that was
// formatted stays so.
func (f *file) edited() ([]byte, error) {
	slices.SortStableFunc(f.edits, func(a, b edit) int { return cmp.Compare(a.start, b.start) })
	crlf := bytes.Contains(f.text, []byte("\r\n"))
	var out []byte
	done := 0
	for _, e := range f.edits {
		if crlf {
			e.text = strings.ReplaceAll(strings.ReplaceAll(e.text, "\r\n", "\n"), "\n", "\r\n")
		}
		out, done = append(append(out, f.text[done:e.start]...), e.text...), e.end
	}
	out = append(out, f.text[done:]...)
	if _, err := f.parse(out); err != nil {
		return nil, fmt.Errorf("%s would not parse once edited (%w): run `guestform fmt`, and try again", f.path, err)
	}
	if !f.isJSON() && bytes.Equal(hclwrite.Format(f.text), f.text) {
		out = hclwrite.Format(out)
	}
	return slices.Concat(f.stored[:len(f.stored)-len(f.text)], out), nil
}

// block is a block of a file.
type block struct {
	*hcl.Block
	file *file
	// syntax is nil in a JSON file.
	syntax *hclsyntax.Block
}

// blocksIn returns the blocks of one type, which has this many labels.
func (f *file) blocksIn(body hcl.Body, kind string, labels int) []block {
	var found []block
	if native, ok := body.(*hclsyntax.Body); ok {
		for _, b := range native.Blocks {
			if b.Type == kind && len(b.Labels) == labels {
				found = append(found, block{b.AsHCLBlock(), f, b})
			}
		}
		return found
	}
	content, _, _ := body.PartialContent(&hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{{Type: kind, LabelNames: make([]string, labels)}}})
	for _, b := range content.Blocks {
		found = append(found, block{Block: b, file: f})
	}
	return found
}

func (b block) blocks(kind string, labels int) []block { return b.file.blocksIn(b.Body, kind, labels) }

// argument returns nil if b does not set it.
func (b block) argument(name string) hcl.Expression {
	content, _, _ := b.Body.PartialContent(&hcl.BodySchema{Attributes: []hcl.AttributeSchema{{Name: name}}})
	if attr := content.Attributes[name]; attr != nil {
		return attr.Expr
	}
	return nil
}

// lifecycle returns the constant value of a lifecycle argument, as text.
func (b block) lifecycle(name string) string {
	for _, inner := range b.blocks("lifecycle", 0) {
		return constant(inner.argument(name))
	}
	return ""
}

// constant returns the text of an expression that refers to nothing, or "".
func constant(expr hcl.Expression) string {
	if expr == nil {
		return ""
	}
	value, _ := expr.Value(nil) // what fails is unknown
	return asText(value)
}

// target returns the address that an argument such as `to` names, without keys.
func (b block) target(name string) string { return targetOf(b.argument(name)) }

func targetOf(expr hcl.Expression) string {
	for {
		switch e := expr.(type) {
		case nil:
			return ""
		case *hclsyntax.IndexExpr:
			expr = e.Collection
		case *hclsyntax.RelativeTraversalExpr:
			return strings.Join(append(project.NamesIn(firstTraversal(e.Source)), project.NamesIn(e.Traversal)...), ".")
		default:
			return strings.Join(project.NamesIn(firstTraversal(expr)), ".")
		}
	}
}

func firstTraversal(expr hcl.Expression) hcl.Traversal {
	if traversal, diags := hcl.AbsTraversalForExpr(expr); !diags.HasErrors() {
		return traversal
	} else if all := expr.Variables(); len(all) > 0 {
		return all[0]
	}
	return nil
}

// commentOut turns b into a comment under a heading.
func (b block) commentOut(heading string) {
	lines := []string{"# " + heading}
	for line := range strings.SplitSeq(b.file.source(b.syntax.Range()), "\n") {
		lines = append(lines, strings.TrimRight("# "+line, " \t\r"))
	}
	b.file.replace(b.syntax.Range(), strings.Join(lines, "\n"))
}

// addArgument puts a line at the end of a block in the native syntax.
func (b block) addArgument(line string) {
	opening, closing := b.syntax.OpenBraceRange, b.syntax.CloseBraceRange
	before := string(b.file.text[:closing.Start.Byte])
	indent := before[strings.LastIndexByte(before, '\n')+1:]
	if strings.TrimSpace(indent) == "" {
		b.file.insert(closing.Start, "  "+line+"\n"+indent)
		return
	}
	// Only a block with one argument at most may be on one line.
	indent = indent[:len(indent)-len(strings.TrimLeft(indent, " \t"))]
	if opening.End.Line == closing.Start.Line && len(b.syntax.Body.Attributes) > 0 {
		b.file.insert(opening.End, "\n"+indent+" ")
	}
	end := hcl.Pos{Byte: len(strings.TrimRight(before, " \t"))}
	b.file.replace(hcl.Range{Start: end, End: closing.Start}, "\n"+indent+"  "+line+"\n"+indent)
}

func position(r hcl.Range) string { return fmt.Sprintf("%s:%d", r.Filename, r.Start.Line) }
