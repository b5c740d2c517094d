package project

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/ext/tryfunc"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
	ctyjson "github.com/zclconf/go-cty/cty/json"
	"go.yaml.in/yaml/v3"

	"github.com/guestform/guestform/internal/home"
)

// functionTable returns the engine's functions that are evaluated. Any other gives an unknown.
func (c *Config) functionTable() map[string]function.Function {
	same := pure(1, func(args []cty.Value) (cty.Value, error) { return args[0], nil })
	return map[string]function.Function{
		"abs": stdlib.AbsoluteFunc, "ceil": stdlib.CeilFunc, "floor": stdlib.FloorFunc, "log": stdlib.LogFunc, "max": stdlib.MaxFunc,
		"min": stdlib.MinFunc, "parseint": stdlib.ParseIntFunc, "pow": stdlib.PowFunc, "signum": stdlib.SignumFunc,

		"chomp": stdlib.ChompFunc, "format": stdlib.FormatFunc, "formatlist": stdlib.FormatListFunc, "indent": stdlib.IndentFunc,
		"join": stdlib.JoinFunc, "lower": stdlib.LowerFunc, "regex": stdlib.RegexFunc, "regexall": stdlib.RegexAllFunc,
		"split": stdlib.SplitFunc, "strrev": stdlib.ReverseFunc, "substr": stdlib.SubstrFunc, "title": stdlib.TitleFunc,
		"trim": stdlib.TrimFunc, "trimprefix": stdlib.TrimPrefixFunc, "trimspace": stdlib.TrimSpaceFunc,
		"trimsuffix": stdlib.TrimSuffixFunc, "upper": stdlib.UpperFunc, "replace": pure(3, replace),
		"startswith": textTest(strings.HasPrefix), "endswith": textTest(strings.HasSuffix), "strcontains": textTest(strings.Contains),

		"chunklist": stdlib.ChunklistFunc, "coalescelist": stdlib.CoalesceListFunc, "compact": stdlib.CompactFunc,
		"concat": stdlib.ConcatFunc, "contains": stdlib.ContainsFunc, "distinct": stdlib.DistinctFunc, "element": stdlib.ElementFunc,
		"flatten": stdlib.FlattenFunc, "keys": stdlib.KeysFunc, "merge": stdlib.MergeFunc, "range": stdlib.RangeFunc,
		"reverse": stdlib.ReverseListFunc, "setintersection": stdlib.SetIntersectionFunc, "setproduct": stdlib.SetProductFunc,
		"setsubtract": stdlib.SetSubtractFunc, "setunion": stdlib.SetUnionFunc, "slice": stdlib.SliceFunc, "sort": stdlib.SortFunc,
		"values": stdlib.ValuesFunc, "zipmap": stdlib.ZipmapFunc,
		"coalesce": pure(1, coalesce), "length": pure(1, length), "lookup": pure(2, lookup), "index": pure(2, index), "one": pure(1, one), "sum": pure(1, sum),

		"tobool": stdlib.MakeToFunc(cty.Bool), "tonumber": stdlib.MakeToFunc(cty.Number), "tostring": stdlib.MakeToFunc(cty.String),
		"tolist": stdlib.MakeToFunc(cty.List(cty.DynamicPseudoType)), "toset": stdlib.MakeToFunc(cty.Set(cty.DynamicPseudoType)),
		"tomap": stdlib.MakeToFunc(cty.Map(cty.DynamicPseudoType)),
		"try":   tryfunc.TryFunc, "can": tryfunc.CanFunc, "sensitive": same, "nonsensitive": same,

		"csvdecode": stdlib.CSVDecodeFunc, "jsondecode": stdlib.JSONDecodeFunc, "jsonencode": stdlib.JSONEncodeFunc,
		"yamldecode": pure(1, decodeYAML), "yamlencode": pure(1, func(args []cty.Value) (cty.Value, error) {
			whole, marks := args[0].UnmarkDeep()
			if !whole.IsWhollyKnown() {
				return cty.DynamicVal, nil
			}
			text, err := encodeYAML(whole)
			return cty.StringVal(text).WithMarks(marks), err
		}),
		"base64encode": textEdit(func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }),
		"base64decode": pure(1, func(args []cty.Value) (cty.Value, error) {
			data, err := base64.StdEncoding.DecodeString(textOf(args[0]))
			return cty.StringVal(string(data)), err
		}),
		"md5":    textEdit(func(s string) string { return fmt.Sprintf("%x", md5.Sum([]byte(s))) }),
		"sha1":   textEdit(func(s string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(s))) }),
		"sha256": textEdit(func(s string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(s))) }),

		"cidrhost": pure(2, cidrHost), "cidrsubnet": pure(3, cidrSubnet), "cidrnetmask": pure(1, cidrNetmask),

		"abspath": textEdit(c.Path), "basename": textEdit(path.Base), "dirname": textEdit(path.Dir), "pathexpand": textEdit(home.Expand),
		"file": pure(1, c.file), "fileexists": pure(1, c.fileExists), "templatefile": pure(2, c.templateFile),
	}
}

// pure makes a function of at least some arguments. It gives an unknown unless
// each is known, though their elements need not be. An argument of the wrong type
// may make call panic, which cty turns into an error.
func pure(least int, call func(args []cty.Value) (cty.Value, error)) function.Function {
	return function.New(&function.Spec{
		VarParam: &function.Parameter{Type: cty.DynamicPseudoType, AllowNull: true, AllowUnknown: true, AllowDynamicType: true, AllowMarked: true},
		Type:     function.StaticReturnType(cty.DynamicPseudoType),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			if len(args) < least {
				return cty.DynamicVal, errors.New("too few arguments")
			}
			plain, marks := make([]cty.Value, len(args)), make([]cty.ValueMarks, len(args))
			for i, arg := range args {
				plain[i], marks[i] = arg.Unmark()
			}
			if slices.ContainsFunc(plain[:least], func(v cty.Value) bool { return !v.IsKnown() }) {
				return cty.DynamicVal.WithMarks(marks...), nil
			}
			result, err := call(plain)
			if err != nil {
				return cty.DynamicVal, err
			}
			return result.WithMarks(marks...), nil
		},
	})
}

func unknownFunction() function.Function {
	return pure(0, func([]cty.Value) (cty.Value, error) { return cty.DynamicVal, nil })
}

func textOf(v cty.Value) string {
	if text, ok := (Value{val: v}).Text(); ok {
		return text
	}
	return v.AsString()
}

func textEdit(edit func(string) string) function.Function {
	return pure(1, func(args []cty.Value) (cty.Value, error) { return cty.StringVal(edit(textOf(args[0]))), nil })
}

func textTest(test func(s, part string) bool) function.Function {
	return pure(2, func(args []cty.Value) (cty.Value, error) {
		return cty.BoolVal(test(textOf(args[0]), textOf(args[1]))), nil
	})
}

func replace(args []cty.Value) (cty.Value, error) {
	text, old, with := textOf(args[0]), textOf(args[1]), textOf(args[2])
	if len(old) < 2 || old[0] != '/' || old[len(old)-1] != '/' {
		return cty.StringVal(strings.ReplaceAll(text, old, with)), nil
	}
	pattern, err := regexp.Compile(old[1 : len(old)-1])
	if err != nil {
		return cty.DynamicVal, err
	}
	return cty.StringVal(pattern.ReplaceAllString(text, with)), nil
}

func coalesce(args []cty.Value) (cty.Value, error) {
	for _, arg := range args {
		if !arg.IsNull() && !arg.RawEquals(cty.StringVal("")) {
			return arg, nil
		}
	}
	return cty.DynamicVal, errors.New("every argument is null or empty")
}

func length(args []cty.Value) (cty.Value, error) {
	switch ty := args[0].Type(); {
	case ty == cty.String:
		return stdlib.Strlen(args[0])
	case ty.IsObjectType():
		return cty.NumberIntVal(int64(len(ty.AttributeTypes()))), nil
	}
	return args[0].Length(), nil
}

func lookup(args []cty.Value) (cty.Value, error) {
	if value, ok := args[0].AsValueMap()[textOf(args[1])]; ok {
		return value, nil
	}
	if len(args) < 3 {
		return cty.DynamicVal, errors.New("no such key")
	}
	return args[2], nil
}

func index(args []cty.Value) (cty.Value, error) {
	for i, element := range args[0].AsValueSlice() {
		if same, _ := element.Equals(args[1]).Unmark(); !same.IsKnown() {
			return cty.DynamicVal, nil
		} else if same.True() {
			return cty.NumberIntVal(int64(i)), nil
		}
	}
	return cty.DynamicVal, errors.New("no such element")
}

func one(args []cty.Value) (cty.Value, error) {
	switch elements := args[0].AsValueSlice(); len(elements) {
	case 0:
		return cty.NullVal(cty.DynamicPseudoType), nil
	case 1:
		return elements[0], nil
	}
	return cty.DynamicVal, errors.New("more than one element")
}

func sum(args []cty.Value) (cty.Value, error) {
	total := cty.Zero
	for _, element := range args[0].AsValueSlice() {
		total = total.Add(element)
	}
	return total, nil
}

func decodeYAML(args []cty.Value) (cty.Value, error) {
	var root yaml.Node
	if err := yaml.Unmarshal([]byte(textOf(args[0])), &root); err != nil {
		return cty.DynamicVal, err
	}
	return fromYAML(&root, &fuel{left: 1 << 20}), nil
}

// fromYAML spends fuel, as aliases can multiply without end.
func fromYAML(node *yaml.Node, f *fuel) cty.Value {
	if !f.spend() {
		return cty.DynamicVal
	}
	switch node.Kind {
	case yaml.DocumentNode:
		return fromYAML(node.Content[0], f)
	case yaml.AliasNode:
		f.left -= 100
		return fromYAML(node.Alias, f)
	case yaml.SequenceNode:
		var items []cty.Value
		for _, item := range node.Content {
			items = append(items, fromYAML(item, f))
		}
		return cty.TupleVal(items)
	case yaml.MappingNode:
		values := map[string]cty.Value{}
		for pair := range slices.Chunk(node.Content, 2) {
			if pair[0].Value == "<<" {
				return cty.DynamicVal
			}
			values[pair[0].Value] = fromYAML(pair[1], f)
		}
		return cty.ObjectVal(values)
	}
	var number float64
	switch tag := node.ShortTag(); {
	case tag == "!!null":
		return cty.NullVal(cty.DynamicPseudoType)
	case tag == "!!bool":
		return cty.BoolVal(strings.EqualFold(node.Value, "true"))
	case (tag == "!!int" || tag == "!!float") && node.Decode(&number) == nil:
		return cty.NumberFloatVal(number)
	case node.Style == 0 && slices.Contains([]string{"y", "n", "yes", "no", "on", "off"}, strings.ToLower(node.Value)):
		// The versions of YAML disagree on whether these are booleans.
		return cty.DynamicVal
	}
	return cty.StringVal(node.Value)
}

// encodeYAML writes block style with every string quoted, as the engine does.
func encodeYAML(value cty.Value) (string, error) {
	data, err := ctyjson.SimpleJSONValue{Value: value}.MarshalJSON()
	if err != nil {
		return "", err
	}
	var root yaml.Node
	if err := yaml.Unmarshal(data, &root); err != nil {
		return "", err
	}
	var unfold func(*yaml.Node)
	unfold = func(node *yaml.Node) {
		node.Style &^= yaml.FlowStyle
		for _, inner := range node.Content {
			unfold(inner)
		}
	}
	unfold(&root)
	data, err = yaml.Marshal(&root)
	return string(data), err
}
