package libvirt08

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"time"

	"github.com/beevik/etree"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/provider/dialect"
)

// lookTimeout bounds a question to the hypervisor in a hook that is given no context.
const lookTimeout = time.Minute

// importedNote is in the private state from an import until the first update.
const importedNote = "imported"

// stylesheet is an xml block.
type stylesheet struct {
	XSLT string `json:"xslt,omitempty"`
}

// only returns the block of a name that is given once at most, or its zero value.
func only[T any](blocks []T) (block T) {
	if len(blocks) > 0 {
		return blocks[0]
	}
	return block
}

// load reads a resource's values into the struct that mirrors them. What is unknown is zero.
func load[T domain | network](tree map[string]any) (model T, err error) {
	data, err := json.Marshal(withoutUnknown(tree))
	if err == nil {
		err = json.Unmarshal(data, &model)
	}
	if err != nil {
		return model, fmt.Errorf("one of its values does not fit its type: %w", err)
	}
	return model, nil
}

func withoutUnknown(value any) any {
	switch value := value.(type) {
	case dialect.Unknown:
		return nil
	case []any:
		known := make([]any, len(value))
		for i := range value {
			known[i] = withoutUnknown(value[i])
		}
		return known
	case map[string]any:
		known := make(map[string]any, len(value))
		for name := range value {
			known[name] = withoutUnknown(value[name])
		}
		return known
	}
	return value
}

// loadChange reads the values that a resource has had, and those that it is to have.
func loadChange[T domain | network](c *dialect.Call) (prior, planned T, err error) {
	if prior, err = load[T](c.Change.Prior); err == nil {
		planned, err = load[T](c.Change.Planned)
	}
	return prior, planned, err
}

// attributesOf undoes load. It leaves out what is zero.
func attributesOf[T domain | network](model T) (attributes map[string]any) {
	_ = json.Unmarshal([]byte(spell(model)), &attributes) // it has just been written
	return attributes
}

// spell returns plain values as text that can be compared.
func spell(value any) string {
	data, _ := json.Marshal(value) // plain values cannot fail
	if text := string(data); text != "null" && text != "[]" {
		return text
	}
	return ""
}

// overlay returns base with some arguments of another.
func overlay[T domain | network](base, from T, arguments []string) (T, error) {
	attributes, others := attributesOf(base), attributesOf(from)
	for _, name := range arguments {
		attributes[name] = others[name]
	}
	return load[T](attributes)
}

// store writes the attributes in which now differs from had, or which the plan left unknown.
func store[T domain | network](c *dialect.Call, d *schema.ResourceData, had, now T) error {
	before, after, changed := attributesOf(had), attributesOf(now), map[string]any{}
	for _, names := range []map[string]any{before, after, c.Change.Planned} {
		for name := range maps.Keys(names) {
			if name != "id" && (!reflect.DeepEqual(before[name], after[name]) || dialect.TreeOf(c.Change.Planned[name]).IsOpen()) {
				changed[name] = after[name]
			}
		}
	}
	if blocks, differs := changed["cpu"].([]any); differs && isMap(d.Get("cpu")) {
		changed["cpu"] = only(blocks)
	}
	return dialect.Store(d, changed)
}

func isMap(value any) bool {
	_, is := value.(map[string]any)
	return is
}

// meanings hold, by argument, text that is equal wherever libvirt would see no difference.
type meanings map[string]string

// differ names the arguments whose meaning is another in other.
func (m meanings) differ(other meanings) (arguments []string) {
	for name, meaning := range m {
		if other[name] != meaning {
			arguments = append(arguments, name)
		}
	}
	return arguments
}

// isOpen reports whether any argument is not known until apply.
func isOpen(c *dialect.Call) bool { return c.Config().IsOpen() }

func parseXML(text string) (*etree.Element, error) {
	root, err := xmldoc.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("its XML cannot be read: %w", err)
	}
	return root, nil
}

func yesNo(flag bool) string {
	if flag {
		return "yes"
	}
	return "no"
}
