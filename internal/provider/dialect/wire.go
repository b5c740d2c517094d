package dialect

import (
	"bytes"
	"encoding/json"

	"github.com/hashicorp/terraform-plugin-go/tfprotov5"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"github.com/vmihailenco/msgpack/v5"
)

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
	if v == nil {
		return nil
	}
	return c.object(v.MsgPack, c.outer)
}

func (c *codec) object(data []byte, t tftypes.Type) map[string]any {
	tree, err := unpack(data, t)
	if c.keep(err); err != nil {
		return nil
	}
	object, _ := tree.(map[string]any)
	return object
}

func (c *codec) pack(tree map[string]any, t tftypes.Type) *tfprotov6.DynamicValue {
	var value any
	if tree != nil {
		value = tree
	}
	var data bytes.Buffer
	c.keep(writeTree(msgpack.NewEncoder(&data), value, t))
	return &tfprotov6.DynamicValue{MsgPack: data.Bytes()}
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
	object := c.object(v.MsgPack, c.inner)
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
