package cloudinit

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

const (
	// nodeCost is charged per node beside its text, so that aliases of tiny
	// values run out of budget too.
	nodeCost = 8

	oddSpaceMessage = "this line has a non-breaking or invisible space, as text copied from a web page often does, and YAML does not take it for a space; retype the line's spaces"
)

// parseYAML reads one YAML document into a tree without aliases or merge
// keys. An empty document is an empty mapping. The tree is nil exactly when
// there are problems, all of which are errors.
func parseYAML(text string) (*yaml.Node, []Problem) {
	root, _, problems := parseYAMLWithin(text, MaxDocumentSize)
	return root, problems
}

// parseYAMLWithin also returns the size of the tree, which exceeds budget if the
// text is refused for a limit.
func parseYAMLWithin(text string, budget int) (_ *yaml.Node, cost int, _ []Problem) {
	if len(text) > MaxDocumentSize {
		return nil, budget + 1, []Problem{tooLarge()}
	}
	documents, err := decodeDocuments(text)
	switch {
	case err != nil && strings.Contains(err.Error(), "exceeded max depth"):
		return nil, budget + 1, []Problem{tooDeep(0)}
	case err != nil:
		return nil, 0, []Problem{syntaxProblem(text, err)}
	case len(documents) == 0:
		return mapping(), 0, nil
	case len(documents) > 1:
		return nil, 0, []Problem{errorAt(documents[1].Line, "a second YAML document starts here, and cloud-init reads only files with one; remove the --- line and join the two")}
	}

	e := expander{budget: budget, seen: map[Problem]bool{}}
	root := e.expand(documents[0].Content[0], 0)
	if len(e.problems) > 0 {
		root = nil
	}
	return root, budget - e.budget, e.problems
}

// decodeDocuments returns the documents that are not empty.
func decodeDocuments(text string) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		document := new(yaml.Node)
		if err := decoder.Decode(document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) == 1 && (document.Content[0].Kind != yaml.ScalarNode || document.Content[0].Value != "") {
			documents = append(documents, document)
		}
	}
}

var libraryErrorPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

// syntaxProblem explains a parser error. The library's own line is often
// that of the enclosing block, so the line is found by parsing ever shorter
// heads of the text for the shortest that fails in the same way.
func syntaxProblem(text string, failure error) Problem {
	lines := strings.SplitAfter(text, "\n")
	at := sort.Search(len(lines)-1, func(i int) bool {
		_, err := decodeDocuments(strings.Join(lines[:i+1], ""))
		return err != nil && err.Error() == failure.Error()
	})

	// An odd space turns a line into plain text, which may fail only on the next one.
	for i := at; i >= max(0, at-1); i-- {
		if hasOddSpace(lines[i]) {
			return errorAt(i+1, oddSpaceMessage)
		}
	}
	if strings.Contains(indentOf(lines[at]), "\t") || strings.HasPrefix(strings.TrimSpace(lines[at]), "-\t") {
		return errorAt(at+1, "this line is indented with a tab, which YAML forbids; use spaces")
	}

	cause := libraryErrorPrefix.ReplaceAllString(failure.Error(), "")
	fix := "check the indentation, and put values with special characters in quotes"
	switch {
	case strings.HasPrefix(lines[at], "```"):
		cause, fix = "this line is a Markdown fence, copied with the text", "remove both fences"
	case strings.Contains(cause, "anchor"):
		cause, fix = "a value starts with * or & but is no usable alias or anchor", "put it in quotes, or define the anchor further up"
	case strings.Contains(cause, "mapping values are not allowed"):
		cause, fix = "a colon stands where no key can", "line the key up with its neighbours, check that the line above has its colon, or quote a value that contains \": \""
	case containsAny(cause, "expected key", "expected '-' indicator", "sequence entries are not allowed"):
		cause, fix = "this line does not fit the block above it", "line it up with its neighbours, and check that its quotes enclose the whole value"
	case strings.Contains(cause, "expected ':'"):
		cause, fix = "this line is not of the form \"key: value\"", "add the colon and a space, or indent the line under its key"
	case containsAny(cause, "end of stream", "document indicator"):
		cause, fix = "a quote is never closed", "add the closing quote"
	case strings.Contains(cause, "expected ','"):
		cause, fix = "a [ or { is not closed, or a comma is missing", "complete it, or put the whole value in quotes"
	case strings.Contains(cause, "escape"):
		fix = "use single quotes around text with backslashes"
	case containsAny(cause, "control characters", "UTF-8", "Unicode"):
		fix = "remove the character and save the file as UTF-8"
	}
	return errorAt(at+1, "invalid YAML: "+cause+"; "+fix)
}

func isOddSpace(r rune) bool {
	return r > unicode.MaxASCII && (unicode.IsSpace(r) || r == '\u200b' || r == '\u2060' || r == '\ufeff')
}

// hasOddSpace finds a lookalike of a space where YAML needs a real one: in the
// indentation, after a dash, or after the first colon.
func hasOddSpace(line string) bool {
	_, afterColon, _ := strings.Cut(line, ":")
	return strings.IndexFunc(strings.TrimLeft(line, " \t-"), isOddSpace) == 0 || strings.IndexFunc(afterColon, isOddSpace) == 0
}

// expander copies a parsed tree, resolving aliases and merge keys so that a
// later change to one place cannot show up in another.
type expander struct {
	budget   int
	problems []Problem
	seen     map[Problem]bool
}

func (e *expander) fail(line int, message string) {
	if p := errorAt(line, message); !e.seen[p] {
		e.seen[p] = true
		e.problems = append(e.problems, p)
	}
}

func (e *expander) expand(n *yaml.Node, depth int) *yaml.Node {
	out := &yaml.Node{Kind: n.Kind, Line: n.Line}
	if e.budget < 0 {
		return out
	}
	// Indentation is written out too, so depth counts towards the size.
	e.budget -= nodeCost + depth + len(n.Value)
	switch {
	case depth > maxYAMLDepth:
		e.budget, e.problems = -1, append(e.problems, tooDeep(n.Line))
		return out
	case e.budget < 0:
		e.problems = append(e.problems, tooExpanded(n.Line))
		return out
	}
	if n.Style&yaml.TaggedStyle != 0 && !isStandardTag(n.Tag) {
		e.fail(n.Line, "a value starts with !, which YAML reads as a tag that cloud-init does not know; put the value in quotes")
	}

	switch n.Kind {
	case yaml.AliasNode:
		return e.expand(n.Alias, depth+1)
	case yaml.SequenceNode:
		for _, item := range n.Content {
			out.Content = append(out.Content, e.expand(item, depth+1))
		}
	case yaml.MappingNode:
		out.Content = e.expandPairs(n, depth+1)
	default:
		return e.copyScalar(n)
	}
	return out
}

func isStandardTag(tag string) bool {
	switch tag {
	case "!!str", "!!binary", "!!int", "!!float", "!!bool", "!!null", "!!timestamp", "!!seq", "!!map", "!!merge":
		return true
	}
	return false
}

func (e *expander) copyScalar(n *yaml.Node) *yaml.Node {
	if n.Style == 0 && hasOddSpace(n.Value) {
		e.fail(n.Line, oddSpaceMessage)
	}
	out := str(n.Value)
	switch {
	case n.Style&yaml.TaggedStyle != 0 && n.Tag != "!!str":
		out.Tag, out.Style = n.Tag, yaml.TaggedStyle|yaml.DoubleQuotedStyle
	case n.Style == 0 && n.Value == "":
		out.Value, out.Style = "null", 0
	case n.Style == 0 && plainShape(n.Value) != shapeText:
		out.Style = 0
	}
	out.Line = n.Line
	if n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		out.Line++ // the text starts below its | or >
	}
	return out
}

func (e *expander) expandPairs(n *yaml.Node, depth int) []*yaml.Node {
	var own, bases []*yaml.Node
	lineOf := map[string]int{}
	for rawKey, rawValue := range pairs(n) {
		key, value := e.expand(rawKey, depth), e.expand(rawValue, depth)
		switch {
		case e.budget < 0:
			return nil
		case rawKey.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			bases = append(bases, value.Content...)
		case rawKey.Tag == "!!merge":
			bases = append(bases, value)
		case key.Kind != yaml.ScalarNode:
			e.fail(rawKey.Line, "a list or mapping is used as a key, which is how YAML reads {{ ... }}; put the value in quotes, or make \"## template: jinja\" the first line")
		case lineOf[scalarIdentity(key)] != 0:
			e.fail(rawKey.Line, fmt.Sprintf("%s appears twice in one mapping, and cloud-init would silently drop the first; join the two", describeKey(key)))
		default:
			lineOf[scalarIdentity(key)] = rawKey.Line
			own = append(own, key, value)
		}
	}

	// A mapping's own keys beat merged ones, and earlier bases beat later ones.
	for _, base := range bases {
		if base.Kind != yaml.MappingNode {
			e.fail(base.Line, "<< can merge only mappings; point it at the anchor of a mapping")
		}
		for key, value := range pairs(base) {
			if lineOf[scalarIdentity(key)] == 0 {
				lineOf[scalarIdentity(key)] = key.Line
				own = append(own, key, value)
			}
		}
	}
	return own
}

var keyNamePattern = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_.-]{0,39}$`)

// describeKey names a key in a message, unless it looks like a stray value.
func describeKey(key *yaml.Node) string {
	if keyNamePattern.MatchString(key.Value) {
		return fmt.Sprintf("key %q", key.Value)
	}
	return "this key"
}
