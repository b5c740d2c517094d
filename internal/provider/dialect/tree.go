package dialect

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
)

// Tree is any part of a state, a configuration or a plan. Unlike Values it tells null
// from empty, and both from what is not known yet. The zero Tree is null.
type Tree struct{ Raw any }

// TreeOf wraps a value as a Change holds it.
func TreeOf(raw any) Tree { return Tree{raw} }

// UnknownTree is a value that is not known until apply.
func UnknownTree() Tree { return Tree{Unknown{}} }

// ListOf is a list of the items.
func ListOf(items []Tree) Tree {
	raw := make([]any, len(items))
	for i, item := range items {
		raw[i] = item.Raw
	}
	return Tree{raw}
}

// Tree returns an object of the named attributes.
func (v Values) Tree(names ...string) Tree {
	object := map[string]any{}
	for _, name := range names {
		object[name] = v.at(name)
		if set, ok := object[name].(*schema.Set); ok {
			object[name] = set.List()
		}
	}
	return Tree{object}
}

// IsNull reports whether t is null, or missing.
func (t Tree) IsNull() bool {
	object, isObject := t.Raw.(map[string]any)
	return t.Raw == nil || isObject && object == nil
}

// IsUnknown reports whether t itself is not known yet.
func (t Tree) IsUnknown() bool { return t.Raw == Unknown{} }

// IsOpen reports whether any of t is not known yet.
func (t Tree) IsOpen() bool {
	return t.IsUnknown() || slices.ContainsFunc(t.Items(), Tree.IsOpen) ||
		slices.ContainsFunc(slices.Collect(maps.Values(t.Attributes())), func(raw any) bool { return Tree{raw}.IsOpen() })
}

// IsUnset is true of null, "" and an empty list.
func (t Tree) IsUnset() bool {
	list, isList := t.Raw.([]any)
	return t.Raw == nil || t.Raw == "" || isList && len(list) == 0
}

// Equal compares spellings.
func (t Tree) Equal(other Tree) bool { return reflect.DeepEqual(t.Raw, other.Raw) }

// Attributes is nil unless t is an object or a map.
func (t Tree) Attributes() map[string]any {
	object, _ := t.Raw.(map[string]any)
	return object
}

// Get follows names with dots between them, through the first of each list.
func (t Tree) Get(path string) Tree {
	for name := range strings.SplitSeq(path, ".") {
		if t.Attributes() == nil {
			t = t.Item(0)
		}
		if !t.IsUnknown() {
			t = Tree{t.Attributes()[name]}
		}
	}
	return t
}

// Copy returns an object's attributes, to be edited.
func (t Tree) Copy() map[string]any {
	if t.Attributes() == nil {
		return map[string]any{}
	}
	return maps.Clone(t.Attributes())
}

// With returns a copy of an object in which one attribute differs.
func (t Tree) With(name string, attribute Tree) Tree {
	object := t.Copy()
	object[name] = attribute.Raw
	return Tree{object}
}

// Set is With at a path of names and indexes. It makes the objects that are missing on the way.
func (t Tree) Set(path string, value any) Tree {
	step, rest, deeper := strings.Cut(path, ".")
	at := func(was Tree) Tree {
		if deeper {
			return was.Set(rest, value)
		} else if tree, ok := value.(Tree); ok {
			return tree
		}
		return Tree{value}
	}
	if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(t.Items()) {
		items := t.Items()
		items[i] = at(items[i])
		return ListOf(items)
	}
	return t.With(step, at(Tree{t.Attributes()[step]}))
}

// Items are those of a list or a set.
func (t Tree) Items() []Tree {
	list, _ := t.Raw.([]any)
	items := make([]Tree, len(list))
	for i := range list {
		items[i] = Tree{list[i]}
	}
	return items
}

// Item is null for an index that the list lacks.
func (t Tree) Item(i int) Tree {
	if list, _ := t.Raw.([]any); i >= 0 && i < len(list) {
		return Tree{list[i]}
	} else if t.IsUnknown() {
		return t
	}
	return Tree{}
}

// Has reports whether there is at least one block at path.
func (t Tree) Has(path string) bool { return len(t.Get(path).Items()) > 0 }

// Text spells a string or a number, and a bool as 0 or 1.
func (t Tree) Text() string {
	switch raw := t.Raw.(type) {
	case bool:
		return map[bool]string{false: "0", true: "1"}[raw]
	case json.Number:
		n, _ := raw.Float64() // the engine has checked it
		return textOf(n)
	}
	return textOf(t.Raw)
}

// Bool is false of anything but true.
func (t Tree) Bool() bool { return t.Raw == true }

// Int is zero for what is no whole number.
func (t Tree) Int() int {
	n, _ := strconv.Atoi(t.Text())
	return n
}

// planJSON is hosting.PlanJSON for a tree.
func planJSON(tree any) json.RawMessage {
	data, _ := json.Marshal(known(tree)) // a tree has nothing that JSON has not
	return data
}

// known returns tree with what is unknown left out of an object, and null in a list.
func known(tree any) any {
	switch tree := tree.(type) {
	case Unknown:
		return nil
	case []any:
		list := make([]any, len(tree))
		for i, element := range tree {
			list[i] = known(element)
		}
		return list
	case map[string]any:
		object := maps.Clone(tree)
		for name, value := range tree {
			if object[name] = known(value); value == (Unknown{}) {
				delete(object, name)
			}
		}
		return object
	}
	return tree
}

// settled returns t with the values of result in place of those that are unknown.
func (t Tree) settled(result Tree) Tree {
	switch raw := t.Raw.(type) {
	case Unknown:
		if result.IsOpen() {
			return result.settled(Tree{})
		}
		return result
	case map[string]any:
		if raw == nil {
			return t
		}
		object := make(map[string]any, len(raw))
		for name, value := range raw {
			object[name] = Tree{value}.settled(Tree{result.Attributes()[name]}).Raw
		}
		return Tree{object}
	case []any:
		items := t.Items()
		for i := range items {
			items[i] = items[i].settled(result.Item(i))
		}
		return ListOf(items)
	}
	return t
}
