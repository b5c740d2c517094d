package bpg

import (
	"encoding/json"
	"maps"
	"reflect"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/provider/dialect"
)

// value is any part of a state, a configuration or a plan. Unlike the SDK's readers
// it tells null from empty, and both from what is not known yet.
type value struct{ raw any }

func unknownValue() value { return value{dialect.Unknown{}} }

func listOf(items []value) value {
	raw := make([]any, len(items))
	for i, item := range items {
		raw[i] = item.raw
	}
	return value{raw}
}

func (v value) isNull() bool { return v.raw == nil }

func (v value) isUnknown() bool { return v.raw == dialect.Unknown{} }

// isUnset is true of null, "" and an empty list.
func (v value) isUnset() bool {
	list, isList := v.raw.([]any)
	return v.raw == nil || v.raw == "" || isList && len(list) == 0
}

func (v value) equal(other value) bool { return reflect.DeepEqual(v.raw, other.raw) }

func (v value) attributes() map[string]any {
	object, _ := v.raw.(map[string]any)
	return object
}

// get follows names with dots between them, through the first of each list.
func (v value) get(path string) value {
	for name := range strings.SplitSeq(path, ".") {
		if v.attributes() == nil {
			v = v.item(0)
		}
		if !v.isUnknown() {
			v = value{v.attributes()[name]}
		}
	}
	return v
}

// with returns a copy of an object in which one attribute differs.
func (v value) with(name string, attribute value) value {
	object := map[string]any{}
	maps.Copy(object, v.attributes())
	object[name] = attribute.raw
	return value{object}
}

func (v value) items() []value {
	list, _ := v.raw.([]any)
	items := make([]value, len(list))
	for i := range list {
		items[i] = value{list[i]}
	}
	return items
}

func (v value) item(i int) value {
	if list, _ := v.raw.([]any); i >= 0 && i < len(list) {
		return value{list[i]}
	} else if v.isUnknown() {
		return v
	}
	return value{}
}

// has reports whether there is at least one block at path.
func (v value) has(path string) bool { return len(v.get(path).items()) > 0 }

// text spells a string, number or bool as Proxmox does.
func (v value) text() string {
	switch raw := v.raw.(type) {
	case string:
		return raw
	case bool:
		return map[bool]string{false: "0", true: "1"}[raw]
	case int:
		return strconv.Itoa(raw)
	case float64:
		return strconv.FormatFloat(raw, 'f', -1, 64)
	case json.Number:
		n, _ := raw.Float64() // the engine has checked it
		return value{n}.text()
	}
	return ""
}

func (v value) bool() bool { return v.raw == true }

func (v value) int() int {
	n, _ := strconv.Atoi(v.text()) // what is no number counts as zero
	return n
}
