package dialect

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
)

// Values reads a block by type. A path is names with dots between them, and steps
// into the first of a list unless it gives an index: "disk.1.size", "cpu.cores".
// What is missing, or not known until apply, reads as zero.
type Values struct{ get func(name string) any }

// Of reads the values that a hook's ResourceData or ResourceDiff is to have.
func Of(d interface{ Get(string) any }) Values { return Values{d.Get} }

// Before reads the values that it has had until now.
func Before(d interface{ GetChange(string) (any, any) }) Values {
	return Values{func(name string) any {
		before, _ := d.GetChange(name)
		// The SDK keeps the id apart from the attributes.
		if resource, ok := d.(interface{ Id() string }); ok && name == "id" {
			return resource.Id()
		}
		return before
	}}
}

// FromJSON reads a resource's attributes in a state or a plan.
func FromJSON(data []byte) Values {
	object, _ := decodeObject(data) // anything else has no values
	return valuesOf(object)
}

// FromTree reads one of the trees of a Change.
func FromTree(tree map[string]any) Values { return valuesOf(tree) }

// IsUnknown reports whether a value in a Change, or a block above it, is not known until apply.
func (v Values) IsUnknown(path string) bool {
	for ; path != ""; path = path[:max(0, strings.LastIndex(path, "."))] {
		if _, open := v.at(path).(Unknown); open {
			return true
		}
	}
	return false
}

func decodeObject(data []byte) (object map[string]any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err = decoder.Decode(&object)
	return object, err
}

func valuesOf(block any) Values {
	object, _ := block.(map[string]any)
	return Values{func(name string) any { return object[name] }}
}

func elementsOf(value any) []any {
	if set, ok := value.(*schema.Set); ok {
		return set.List()
	}
	list, _ := value.([]any)
	return list
}

func (v Values) at(path string) any {
	if v.get == nil {
		return nil
	}
	steps := strings.Split(path, ".")
	value := v.get(steps[0])
	for _, step := range steps[1:] {
		list := elementsOf(value)
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(list) {
			value = list[i]
			continue
		} else if len(list) > 0 {
			value = list[0]
		}
		value = valuesOf(value).get(step)
	}
	return value
}

func textOf(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64)
	case bool, int, int64, uint64, json.Number:
		return fmt.Sprint(value)
	}
	return ""
}

// Has reports whether a block is given. In the provider's settings and in JSON, it
// also tells an attribute that is set from one that is null.
func (v Values) Has(path string) bool {
	switch value := v.at(path).(type) {
	case nil:
		return false
	case []any, *schema.Set:
		return len(elementsOf(value)) > 0
	}
	return true
}

// Text reads a string, or a number or bool as text.
func (v Values) Text(path string) string { return textOf(v.at(path)) }

// Bool reads a bool.
func (v Values) Bool(path string) bool { return v.Text(path) == "true" }

// Float reads a number.
func (v Values) Float(path string) float64 {
	n, _ := strconv.ParseFloat(v.Text(path), 64)
	return n
}

// Int reads a whole number.
func (v Values) Int(path string) int { return int(v.Float(path)) }

// Texts reads a list or a set.
func (v Values) Texts(path string) (texts []string) {
	for _, element := range elementsOf(v.at(path)) {
		texts = append(texts, textOf(element))
	}
	return texts
}

// Map reads a map.
func (v Values) Map(path string) map[string]string {
	object, _ := v.at(path).(map[string]any)
	texts := map[string]string{}
	for key, value := range object {
		texts[key] = textOf(value)
	}
	return texts
}

// Blocks reads each block of a name.
func (v Values) Blocks(path string) (blocks []Values) {
	for _, element := range elementsOf(v.at(path)) {
		blocks = append(blocks, valuesOf(element))
	}
	return blocks
}

// Block reads the first block of a name, which may be missing.
func (v Values) Block(path string) Values {
	if list := elementsOf(v.at(path)); len(list) > 0 {
		return valuesOf(list[0])
	}
	return valuesOf(v.at(path))
}

// Store sets attributes of d.
func Store(d State, attributes map[string]any) (err error) {
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		if failed := d.Set(name, attributes[name]); failed != nil {
			err = errors.Join(err, fmt.Errorf("cannot store %s, which is a bug in guestform: %w", name, failed))
		}
	}
	return err
}
