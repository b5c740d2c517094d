package dialect

import (
	"encoding/json"
	"math/big"
	"strconv"
	"strings"

	"github.com/hashicorp/terraform-plugin-go/tfprotov5"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
)

// unknown stands in a tree for a value that is not known until apply.
type unknown struct{}

// treeOf returns v as decoded JSON would have it.
func treeOf(v tftypes.Value) any {
	var (
		text     string
		flag     bool
		number   big.Float
		elements []tftypes.Value
		fields   map[string]tftypes.Value
	)
	switch {
	case !v.IsKnown():
		return unknown{}
	case v.IsNull():
	case v.As(&fields) == nil:
		object := make(map[string]any, len(fields))
		for name, field := range fields {
			object[name] = treeOf(field)
		}
		return object
	case v.As(&elements) == nil:
		list := make([]any, len(elements))
		for i, element := range elements {
			list[i] = treeOf(element)
		}
		return list
	case v.As(&text) == nil:
		return text
	case v.As(&flag) == nil:
		return flag
	case v.As(&number) == nil:
		return json.Number(number.Text('f', -1))
	}
	return nil
}

// valueOf undoes treeOf, as a value of type t. It fits the tree to that type: an object
// and a list of one stand for each other, text and numbers do, and what is left is null.
func valueOf(tree any, t tftypes.Type) tftypes.Value {
	if _, ok := tree.(unknown); ok {
		return tftypes.NewValue(t, tftypes.UnknownValue)
	}
	object, isObject := tree.(map[string]any)
	list, isList := tree.([]any)
	var element tftypes.Type
	fields := map[string]tftypes.Value{}
	switch t := t.(type) {
	case tftypes.Object:
		if len(list) > 0 {
			return valueOf(list[0], t)
		} else if !isObject {
			return tftypes.NewValue(t, nil)
		}
		for name, kind := range t.AttributeTypes {
			fields[name] = valueOf(object[name], kind)
		}
		return tftypes.NewValue(t, fields)
	case tftypes.Map:
		if !isObject {
			return tftypes.NewValue(t, nil)
		}
		for key, value := range object {
			fields[key] = valueOf(value, t.ElementType)
		}
		return tftypes.NewValue(t, fields)
	case tftypes.List:
		element = t.ElementType
	case tftypes.Set:
		element = t.ElementType
	default:
		return primitiveOf(tree, t)
	}
	if isObject {
		list = []any{object}
	} else if !isList {
		return tftypes.NewValue(t, nil)
	}
	elements := make([]tftypes.Value, len(list))
	for i := range list {
		elements[i] = valueOf(list[i], element)
	}
	return tftypes.NewValue(t, elements)
}

func primitiveOf(tree any, t tftypes.Type) tftypes.Value {
	text := textOf(tree)
	switch {
	case t.Is(tftypes.Bool):
		if flag, err := strconv.ParseBool(text); err == nil {
			return tftypes.NewValue(t, flag)
		}
	case t.Is(tftypes.Number):
		if flag, ok := tree.(bool); ok {
			text = map[bool]string{false: "0", true: "1"}[flag]
		}
		if number, _, err := big.ParseFloat(text, 10, 512, big.ToNearestEven); err == nil {
			return tftypes.NewValue(t, number)
		}
	case text != "" || tree == "":
		return tftypes.NewValue(t, text)
	}
	return tftypes.NewValue(t, nil)
}

// codec moves the values of one call between the engine and the SDK. It keeps the first error.
type codec struct {
	*compiled
	err error
}

func (c *codec) keep(err error) {
	if c.err == nil {
		c.err = err
	}
}

// value returns what the engine has sent or will be sent.
func (c *codec) value(v *tfprotov6.DynamicValue) tftypes.Value {
	if v == nil {
		return tftypes.NewValue(c.outer, nil)
	}
	value, err := v.Unmarshal(c.outer)
	if c.keep(err); err != nil {
		return tftypes.NewValue(c.outer, nil)
	}
	return value
}

// tree returns nil for a null value.
func (c *codec) tree(v *tfprotov6.DynamicValue) map[string]any {
	object, _ := treeOf(c.value(v)).(map[string]any)
	return object
}

func (c *codec) pack(tree map[string]any, t tftypes.Type) *tfprotov6.DynamicValue {
	value := tftypes.NewValue(t, nil)
	if tree != nil {
		value = valueOf(tree, t)
	}
	packed, err := tfprotov6.NewDynamicValue(t, value)
	c.keep(err)
	return &packed
}

// down returns v for the SDK.
func (c *codec) down(v *tfprotov6.DynamicValue) *tfprotov5.DynamicValue {
	if v == nil || c.Framework {
		v = c.pack(c.tree(v), c.inner)
	}
	return &tfprotov5.DynamicValue{MsgPack: v.MsgPack}
}

// up returns v for the engine. written has the arguments as the user spelled them.
func (c *codec) up(v *tfprotov5.DynamicValue, written *tfprotov6.DynamicValue) *tfprotov6.DynamicValue {
	if v == nil {
		return nil
	} else if !c.Framework {
		return &tfprotov6.DynamicValue{MsgPack: v.MsgPack}
	}
	value, err := v.Unmarshal(c.inner)
	if c.keep(err); err != nil {
		return nil
	}
	object, _ := treeOf(value).(map[string]any)
	c.Fields.nullEmpty(object, c.tree(written))
	return c.pack(object, c.outer)
}

// nullEmpty undoes the SDK's writing of a zero value where the framework has null.
func (f Fields) nullEmpty(object map[string]any, written any) {
	spelled := valuesOf(written)
	for name, value := range object {
		field, declared := f[name]
		was := spelled.get(name)
		if list := elementsOf(value); field.single && len(list) > 0 {
			inner, _ := list[0].(map[string]any)
			field.fields.nullEmpty(inner, was)
		}
		if declared && field.sdk.Optional && !field.sdk.Computed && field.sdk.Default == nil && isEmpty(value) && (was == nil || value == "" && was != "") {
			object[name] = nil
		}
	}
}

func isEmpty(tree any) bool {
	switch tree := tree.(type) {
	case []any:
		return len(tree) == 0
	case map[string]any:
		return len(tree) == 0
	}
	return tree == "" || tree == false || tree == json.Number("0")
}

// pathTo returns as much of a dotted path as an engine can point at.
func (f Fields) pathTo(dotted string) *tftypes.AttributePath {
	path, indexed := tftypes.NewAttributePath(), true
	for step := range strings.SplitSeq(dotted, ".") {
		if i, err := strconv.Atoi(step); err == nil && !indexed {
			path, indexed = path.WithElementKeyInt(i), true
			continue
		}
		field, ok := f[step]
		if !ok {
			break
		} else if !indexed {
			path = path.WithElementKeyInt(0)
		}
		if path, f, indexed = path.WithAttributeName(step), field.fields, field.single; !field.isBlock() || field.sdk.Type == schema.TypeSet {
			break
		}
	}
	if len(path.Steps()) == 0 {
		return nil
	}
	return path
}
