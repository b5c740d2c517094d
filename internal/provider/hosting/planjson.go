package hosting

import (
	"encoding/json"
	"math/big"
	"strconv"

	"github.com/hashicorp/terraform-plugin-go/tftypes"
)

// PlanJSON writes v as the engines write a planned value: what is unknown is left
// out of an object or map, and is null elsewhere.
func PlanJSON(v tftypes.Value) json.RawMessage {
	var (
		text     string
		flag     bool
		number   big.Float
		elements []tftypes.Value
		fields   map[string]tftypes.Value
		data     []byte
	)
	// None of these types can fail to marshal.
	switch {
	case !v.IsKnown() || v.IsNull():
		data = []byte("null")
	case v.As(&text) == nil:
		data, _ = json.Marshal(text)
	case v.As(&flag) == nil:
		data, _ = json.Marshal(flag)
	case v.As(&number) == nil:
		data = []byte(number.Text('f', -1))
	case v.As(&elements) == nil:
		list := make([]json.RawMessage, len(elements))
		for i, element := range elements {
			list[i] = PlanJSON(element)
		}
		data, _ = json.Marshal(list)
	case v.As(&fields) == nil:
		object := map[string]json.RawMessage{}
		for name, field := range fields {
			if field.IsKnown() {
				object[name] = PlanJSON(field)
			}
		}
		data, _ = json.Marshal(object)
	}
	return data
}

// PlannedValue undoes PlanJSON, given the plan's after_unknown.
func PlannedValue(t tftypes.Type, data, unknown json.RawMessage) (tftypes.Value, error) {
	if string(unknown) == "true" {
		return tftypes.NewValue(t, tftypes.UnknownValue), nil
	} else if len(data) == 0 || string(data) == "null" {
		return tftypes.NewValue(t, nil), nil
	}
	parts, open := members(data), members(unknown)
	kinds := map[string]tftypes.Type{}
	var element tftypes.Type
	switch t := t.(type) {
	case tftypes.Object:
		kinds = t.AttributeTypes
	case tftypes.Map:
		for name := range parts {
			kinds[name] = t.ElementType
		}
		for name := range open {
			kinds[name] = t.ElementType
		}
	case tftypes.List:
		element = t.ElementType
	case tftypes.Set:
		element = t.ElementType
	default:
		return tftypes.ValueFromJSONWithOpts(data, t, tftypes.ValueFromJSONOpts{})
	}
	var err error
	if element != nil {
		list := make([]tftypes.Value, len(parts))
		for i := range list {
			if list[i], err = PlannedValue(element, parts[strconv.Itoa(i)], open[strconv.Itoa(i)]); err != nil {
				return tftypes.Value{}, err
			}
		}
		return tftypes.NewValue(t, list), nil
	}
	fields := map[string]tftypes.Value{}
	for name, kind := range kinds {
		if fields[name], err = PlannedValue(kind, parts[name], open[name]); err != nil {
			return tftypes.Value{}, err
		}
	}
	return tftypes.NewValue(t, fields), nil
}

// members returns those of a JSON object, or of an array by index.
func members(data json.RawMessage) map[string]json.RawMessage {
	object := map[string]json.RawMessage{}
	var list []json.RawMessage
	if json.Unmarshal(data, &list) != nil {
		_ = json.Unmarshal(data, &object) // anything else has no members
	}
	for i, element := range list {
		object[strconv.Itoa(i)] = element
	}
	return object
}
