package cloudinit

import (
	"fmt"
	"iter"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The trees in this package come from parseYAML or from the constructors
// below. They hold no aliases, merge keys or comments, and a scalar has a tag
// only if the user wrote one. Its type is what shapeOf says: cloud-init reads
// YAML 1.1, where yes and 12:30 are not text, and the library reads 1.2.

// shape is a set of YAML 1.1 types.
type shape uint8

const (
	shapeNull shape = 1 << iota
	shapeBool
	shapeNumber
	shapeDate
	shapeText
	shapeList
	shapeMap
)

func (s shape) String() string {
	var names []string
	for i, name := range []string{"empty", "true or false", "a number", "a date", "text", "a list", "a mapping"} {
		if s&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " or ")
}

var (
	numberPattern = regexp.MustCompile(`^(?:[-+]?(?:0b[01_]+|0x[0-9a-fA-F_]+|0[0-7_]*|[1-9][0-9_]*(?::[0-5]?[0-9])*` +
		`|[0-9][0-9_]*\.[0-9_]*(?:[eE][-+][0-9]+)?|[0-9][0-9_]*(?::[0-5]?[0-9])+\.[0-9_]*|\.(?:inf|Inf|INF))` +
		`|\.[0-9][0-9_]*(?:[eE][-+][0-9]+)?|\.(?:nan|NaN|NAN))$`)
	datePattern = regexp.MustCompile(`^\d{4}-(?:\d\d-\d\d|\d\d?-\d\d?(?:[Tt]|[ \t]+)\d\d?:\d\d:\d\d(?:\.\d*)?(?:[ \t]*(?:Z|[-+]\d\d?(?::\d\d)?))?)$`)
	// Text that every YAML version reads as text without quotes, booleans and null aside.
	barePattern = regexp.MustCompile(`^[A-Za-z/][A-Za-z0-9_./-]+$`)
)

func shapeOf(n *yaml.Node) shape {
	switch {
	case n == nil:
		return shapeNull
	case n.Kind == yaml.MappingNode:
		return shapeMap
	case n.Kind == yaml.SequenceNode:
		return shapeList
	case n.Tag == "!!str", n.Tag == "!!binary", n.Tag == "" && n.Style != 0:
		return shapeText
	}
	return plainShape(n.Value)
}

func plainShape(value string) shape {
	switch value {
	case "", "~", "null", "Null", "NULL":
		return shapeNull
	case "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON",
		"no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF":
		return shapeBool
	}
	switch {
	case numberPattern.MatchString(value):
		return shapeNumber
	case datePattern.MatchString(value):
		return shapeDate
	}
	return shapeText
}

// truth reads a scalar the way cloud-init reads a switch, quoted or not.
func truth(n *yaml.Node) (value, ok bool) {
	if n == nil {
		return false, false
	}
	switch strings.ToLower(n.Value) {
	case "yes", "true", "on", "1":
		return true, true
	case "no", "false", "off", "0":
		return false, true
	}
	return false, false
}

func isFalse(n *yaml.Node) bool {
	value, ok := truth(n)
	return ok && !value
}

// scalarIdentity is equal for scalars of equal meaning.
func scalarIdentity(n *yaml.Node) string {
	switch s := shapeOf(n); {
	case s == shapeNull:
		return "null"
	case s == shapeBool:
		return strconv.FormatBool(!isFalse(n))
	case n.Tag == "!!binary":
		return "binary " + strings.Join(strings.Fields(n.Value), "")
	default:
		return s.String() + " " + n.Value
	}
}

// str makes a scalar that stays text whatever it looks like.
func str(value string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Value: value, Style: yaml.DoubleQuotedStyle}
	switch {
	case barePattern.MatchString(value) && plainShape(value) == shapeText:
		n.Style = 0
	case fitsLiteralBlock(value):
		n.Style = yaml.LiteralStyle
	}
	return n
}

// fitsLiteralBlock keeps scripts readable in the guest. The library's block
// output is not faithful for text that starts with white space or holds
// unusual line breaks, so such text is quoted.
func fitsLiteralBlock(value string) bool {
	unusual := func(r rune) bool { return r != '\n' && (r < ' ' || r > '~') }
	return strings.Contains(value, "\n") && value[0] > ' ' &&
		!strings.HasSuffix(value, "\n\n") && !strings.ContainsFunc(value, unusual)
}

func boolean(value bool) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Value: strconv.FormatBool(value)}
}

func integer(value int) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Value: strconv.Itoa(value)}
}

func list(items ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.SequenceNode, Content: items}
}

func strList(values ...string) *yaml.Node {
	n := list()
	for _, value := range values {
		n.Content = append(n.Content, str(value))
	}
	return n
}

type field struct {
	key   string
	value *yaml.Node
}

func mapping(fields ...field) *yaml.Node {
	n := &yaml.Node{Kind: yaml.MappingNode}
	for _, f := range fields {
		n.Content = append(n.Content, str(f.key), f.value)
	}
	return n
}

// pairs yields the keys and values of a mapping, and nothing for other nodes.
func pairs(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		if n == nil || n.Kind != yaml.MappingNode {
			return
		}
		for i := 0; i+1 < len(n.Content); i += 2 {
			if !yield(n.Content[i], n.Content[i+1]) {
				return
			}
		}
	}
}

// items returns the entries of a list, and none for other nodes.
func items(n *yaml.Node) []*yaml.Node {
	if n == nil || n.Kind != yaml.SequenceNode {
		return nil
	}
	return n.Content
}

// get returns the value of a key, or nil if n is no mapping or lacks it.
func get(n *yaml.Node, key string) *yaml.Node {
	for k, value := range pairs(n) {
		if k.Value == key {
			return value
		}
	}
	return nil
}

// getText returns the scalar under a key as written, or "".
func getText(n *yaml.Node, key string) string {
	if value := get(n, key); value != nil {
		return value.Value
	}
	return ""
}

func set(n *yaml.Node, key string, value *yaml.Node) {
	for i := 0; i+1 < len(n.Content); i += 2 {
		if n.Content[i].Value == key {
			n.Content[i+1] = value
			return
		}
	}
	n.Content = append(n.Content, str(key), value)
}

func encodeYAML(root *yaml.Node) (string, error) {
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := encoder.Encode(root)
	if err == nil {
		err = encoder.Close()
	}
	if err != nil {
		return "", fmt.Errorf("writing the seed's YAML: %w", err)
	}
	return out.String(), nil
}
