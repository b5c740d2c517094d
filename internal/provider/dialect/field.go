package dialect

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
)

// Fields are the attributes and blocks of a block, by name.
type Fields map[string]Field

// Field is an attribute or a block. It is optional and supported until one of its
// methods, each of which returns a copy, says otherwise.
type Field struct {
	sdk    schema.Schema
	fields Fields
	// nested marks a nested attribute, and single one that is an object and no list.
	nested, single bool
	env            []string

	unsupported bool
	// refused are the values that are unsupported, of an argument that is not.
	refused []string
	// note says why it is unsupported, or how it differs from upstream's.
	note       string
	unrecorded bool
	derived    bool
}

func of(t schema.ValueType) Field { return Field{sdk: schema.Schema{Type: t, Optional: true}} }

// String declares a string.
func String() Field { return of(schema.TypeString) }

// Int declares a whole number.
func Int() Field { return of(schema.TypeInt) }

// Float declares a number.
func Float() Field { return of(schema.TypeFloat) }

// Bool declares a bool.
func Bool() Field { return of(schema.TypeBool) }

func collection(t schema.ValueType, element Field) Field {
	f := of(t)
	element.sdk.Optional = false
	f.sdk.Elem = &element.sdk
	return f
}

// List declares a list of values.
func List(element Field) Field { return collection(schema.TypeList, element) }

// Set declares a set of values.
func Set(element Field) Field { return collection(schema.TypeSet, element) }

// Map declares a map of values.
func Map(element Field) Field { return collection(schema.TypeMap, element) }

// Blocks declares a block that can be repeated.
func Blocks(fields Fields) Field {
	f := of(schema.TypeList)
	f.fields = fields
	return f
}

// Block declares a block that is given once at most.
func Block(fields Fields) Field { return Blocks(fields).Max(1) }

// BlockSet declares a block that can be repeated, in no order.
func BlockSet(fields Fields) Field {
	return Blocks(fields).With(func(s *schema.Schema) { s.Type = schema.TypeSet })
}

// Objects declares a nested attribute of a Framework type that is a list.
func Objects(fields Fields) Field {
	f := Blocks(fields).AsAttribute()
	f.nested = true
	return f
}

// Object declares a nested attribute of a Framework type. Hooks see a list of one.
func Object(fields Fields) Field {
	f := Objects(fields).Max(1)
	f.single = true
	return f
}

// With changes the SDK's schema of the field.
func (f Field) With(change func(*schema.Schema)) Field {
	change(&f.sdk)
	return f
}

// Required makes it required.
func (f Field) Required() Field {
	return f.With(func(s *schema.Schema) { s.Required, s.Optional = true, false })
}

// Computed lets the provider choose its value when none is given.
func (f Field) Computed() Field { return f.With(func(s *schema.Schema) { s.Computed = true }) }

// Output makes it computed, and no argument.
func (f Field) Output() Field {
	return f.With(func(s *schema.Schema) { s.Computed, s.Optional = true, false })
}

// Sensitive hides its value.
func (f Field) Sensitive() Field { return f.With(func(s *schema.Schema) { s.Sensitive = true }) }

// ForceNew makes a change to it replace the resource.
func (f Field) ForceNew() Field { return f.With(func(s *schema.Schema) { s.ForceNew = true }) }

// Default gives its value for when it is not set: a string, int, float64 or bool.
func (f Field) Default(value any) Field { return f.With(func(s *schema.Schema) { s.Default = value }) }

// Min is the least number of its elements.
func (f Field) Min(n int) Field { return f.With(func(s *schema.Schema) { s.MinItems = n }) }

// Max is the greatest number of its elements.
func (f Field) Max(n int) Field { return f.With(func(s *schema.Schema) { s.MaxItems = n }) }

// AsAttribute makes a block an attribute that can still be written as blocks.
func (f Field) AsAttribute() Field {
	return f.With(func(s *schema.Schema) { s.ConfigMode = schema.SchemaConfigModeAttr })
}

// Same hides a change between two spellings of one meaning.
func (f Field) Same(same func(a, b string) bool) Field {
	return f.With(func(s *schema.Schema) {
		s.DiffSuppressFunc = func(_, a, b string, _ *schema.ResourceData) bool { return same(a, b) }
	})
}

// Check validates a value, which it is given as text. Its error says what to write.
func (f Field) Check(check func(text string) error) Field {
	return f.With(func(s *schema.Schema) {
		s.ValidateFunc = func(value any, path string) ([]string, []error) {
			if err := check(textOf(value)); err != nil {
				return nil, []error{fmt.Errorf("%s: %w", path, err)}
			}
			return nil, nil
		}
	})
}

// OneOf lists the valid values.
func (f Field) OneOf(values ...string) Field {
	return f.Check(func(text string) error {
		if slices.Contains(values, text) {
			return nil
		}
		return fmt.Errorf(`%q is not valid: use one of "%s"`, text, strings.Join(values, `", "`))
	})
}

// Between gives the range of a number.
func (f Field) Between(least, most float64) Field {
	return f.Check(func(text string) error {
		if n, err := strconv.ParseFloat(text, 64); err == nil && n >= least && n <= most {
			return nil
		}
		return fmt.Errorf("%s is out of range: use %s to %s", text, textOf(least), textOf(most))
	})
}

// Env names the variables that an argument of the provider block falls back on, in order.
func (f Field) Env(names ...string) Field {
	f.env = names
	return f
}

// Unsupported has the field refused by name, unless it is set to its default.
func (f Field) Unsupported() Field {
	f.unsupported = true
	return f
}

// UnsupportedValues has these values refused.
func (f Field) UnsupportedValues(values ...string) Field {
	f.refused = values
	return f
}

// Note is a sentence for the page of what is supported, and for a refusal.
func (f Field) Note(text string) Field {
	f.note = text
	return f
}

// Unrecorded marks a field that another release of the line has, or has differently,
// than the one whose schema the tests compare with.
func (f Field) Unrecorded() Field {
	f.unrecorded = true
	return f
}

// Derived marks a field that mirrors a library's, of which upstream may have an older
// release. The page of what is supported does not list it.
func (f Field) Derived() Field {
	f.derived = true
	return f
}

// At returns a copy of f in which the field at a path of names is changed, or added.
func (f Fields) At(path string, change func(Field) Field) Fields {
	name, rest, deeper := strings.Cut(path, ".")
	field := f[name]
	if deeper {
		field.fields = field.fields.At(rest, change)
	} else {
		field = change(field)
	}
	return f.And(Fields{name: field})
}

// And returns the fields of f and of others.
func (f Fields) And(others ...Fields) Fields {
	all := Fields{}
	for _, fields := range append([]Fields{f}, others...) {
		maps.Copy(all, fields)
	}
	return all
}

// Names returns the names in order.
func (f Fields) Names() []string { return slices.Sorted(maps.Keys(f)) }

// Facts is what a declaration says about a field.
type Facts struct {
	// Fields is nil for a plain attribute.
	Fields                                     Fields
	Argument, Unsupported, Unrecorded, Derived bool
	// Nullable says that it is null unless it is set.
	Nullable, Required     bool
	UnsupportedValues, Env []string
	Note                   string
}

// Facts returns them.
func (f Field) Facts() Facts {
	return Facts{
		Fields: f.fields, Argument: f.sdk.Optional || f.sdk.Required, Unsupported: f.unsupported, Unrecorded: f.unrecorded,
		Nullable: f.sdk.Optional && !f.sdk.Computed && f.sdk.Default == nil,
		Required: f.sdk.Required, Derived: f.derived, UnsupportedValues: f.refused, Env: f.env, Note: f.note,
	}
}
