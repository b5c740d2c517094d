package dialect

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/project"
)

// UpstreamFix ends the refusal of whatever a dialect lacks.
const UpstreamFix = "Remove it, or add -upstream to use the real provider."

// Refusal is the use of something that a dialect lacks.
type Refusal struct {
	// Path leads to the argument, with the index of each block in a list.
	Path string
	// Value is set if other values of the argument are supported.
	Value, Note string
	// Unknown says that the argument's value is not known yet, and may be null.
	Unknown bool
	// Undeclared says that no release which the dialect knows has the argument.
	Undeclared bool
	// At is set for one that was found in the files.
	At project.Position
}

// Message says what is refused, in a type of this provider's.
func (r Refusal) Message(source, typeName string) string {
	what := strings.Join(slices.DeleteFunc(strings.Split(r.Path, "."), func(step string) bool {
		_, err := strconv.Atoi(step)
		return err == nil
	}), ".")
	if r.Value != "" {
		what += " = " + strconv.Quote(r.Value)
	}
	return strings.TrimSpace(fmt.Sprintf("guestform serves %s, and does not support %s in %s. %s", source, what, typeName, r.Note))
}

// Refuses reports whether an attribute may not have this value, given as text. To
// set an unsupported one to what it is anyway asks for nothing.
func (f Field) Refuses(text string) bool {
	if !f.unsupported {
		return slices.Contains(f.refused, text)
	} else if f.sdk.Default != nil {
		return text != textOf(f.sdk.Default)
	}
	zero := map[schema.ValueType]string{schema.TypeBool: "false", schema.TypeInt: "0", schema.TypeFloat: "0"}[f.sdk.Type]
	return text != "" && (f.sdk.Computed || text != zero)
}

// refusals returns what block uses of the unsupported.
func (f Fields) refusals(block any, prefix string) (found []Refusal) {
	object, _ := block.(map[string]any)
	for _, name := range f.Names() {
		field := f[name]
		refusal := Refusal{Path: prefix + name, Note: field.note}
		var refused bool
		switch value := object[name].(type) {
		case nil:
		case Unknown:
			refused, refusal.Unknown = field.unsupported, true
		case map[string]any:
			if refused = field.unsupported && len(value) > 0; !refused {
				found = append(found, field.fields.refusals(value, refusal.Path+".")...)
			}
		case []any:
			if refused = field.unsupported && len(value) > 0; refused {
				break
			}
			for i, element := range value {
				found = append(found, field.fields.refusals(element, fmt.Sprintf("%s.%d.", refusal.Path, i))...)
				if text := textOf(element); slices.Contains(field.refused, text) {
					refused, refusal.Value = true, text
				}
			}
		default:
			if refused = field.Refuses(textOf(value)); !field.unsupported {
				refusal.Value = textOf(value)
			}
		}
		if refused {
			found = append(found, refusal)
		}
	}
	return found
}
