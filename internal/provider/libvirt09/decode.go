package libvirt09

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"reflect"
	"slices"

	"github.com/beevik/etree"

	"github.com/guestform/guestform/internal/provider/dialect"
)

// decode returns the values of all that a document has.
func (m model[T]) decode(document *T) dialect.Tree {
	return dialect.TreeOf(m.shape.decode(reflect.ValueOf(document).Elem()))
}

// values returns those of a definition.
func (m model[T]) values(text string) (dialect.Tree, error) {
	var document T
	if err := xml.Unmarshal([]byte(text), &document); err != nil {
		return dialect.Tree{}, fmt.Errorf("cannot read its XML: %w", err)
	}
	values := m.decode(&document)
	if metadata := values.Get("metadata.xml"); !metadata.IsNull() {
		tidy, _ := tidyMetadata(metadata.Text()) // it has just been parsed
		values = values.Set("metadata.xml", tidy)
	}
	return values, nil
}

// tidyMetadata gives one spelling to XML that differs only in layout.
func tidyMetadata(text string) (string, error) {
	document := etree.NewDocument()
	if err := document.ReadFromString(text); err != nil {
		return text, err
	}
	document.Unindent()
	return document.WriteToString()
}

// drift returns state with the values in which what is observed differs from what was declared.
func (m model[T]) drift(state dialect.Tree, declared, observed string) (dialect.Tree, error) {
	was, err := m.values(declared)
	if err != nil {
		return state, err
	}
	is, err := m.values(observed)
	if err != nil {
		return state, err
	}
	return drifted(state, was, is), nil
}

func (s *shape) decode(from reflect.Value) map[string]any {
	values := map[string]any{}
	for _, m := range s.members {
		v := from.FieldByIndex(m.index)
		if v.IsZero() && !s.fields[m.name].Facts().Required {
			continue
		}
		if m.form != flat {
			values[m.name] = m.decode(reflect.Indirect(v))
			continue
		}
		for name, value := range m.of.decode(reflect.Indirect(v)) {
			values[name] = value
		}
		// The element is there, even if its text is empty or zero.
		text := m.of.members[0]
		values[m.name] = text.decode(reflect.Indirect(v).FieldByIndex(text.index))
	}
	return values
}

func (m member) decode(from reflect.Value) any {
	switch {
	case m.form == yesNo:
		return from.String() == "yes"
	case m.form == presence:
		return true
	case m.form == object:
		return m.of.decode(from)
	case m.form == list:
		element := member{form: map[bool]form{false: scalar, true: object}[m.of != nil], of: m.of}
		items := make([]any, from.Len())
		for i := range items {
			items[i] = element.decode(reflect.Indirect(from.Index(i)))
		}
		return items
	case from.Kind() == reflect.Bool:
		return from.Bool()
	case from.Kind() == reflect.String:
		return from.String()
	}
	return json.Number(fmt.Sprint(from))
}

// drifted returns prior with the values of is wherever those differ from was. So it keeps
// the spelling of the files, and what they have that the XML has not.
func drifted(prior, was, is dialect.Tree) dialect.Tree {
	switch {
	case was.Equal(is):
		return prior
	case prior.Attributes() != nil && was.Attributes() != nil && is.Attributes() != nil:
		for _, side := range []dialect.Tree{was, is} {
			for name := range side.Attributes() {
				if before, after := attribute(was, name), attribute(is, name); !before.Equal(after) && (side.Equal(was) || before.IsNull()) {
					prior = prior.With(name, drifted(attribute(prior, name), before, after))
				}
			}
		}
		return prior
	case len(is.Items()) > 0 && len(prior.Items()) == len(was.Items()):
		before, items := was.Items(), is.Items()
		for i, item := range items {
			// Where items have come or gone, only one that is unchanged can be told.
			from := i
			if len(items) != len(before) {
				from = slices.IndexFunc(before, item.Equal)
			}
			if from >= 0 {
				items[i] = drifted(prior.Item(from), before[from], item)
			}
		}
		return dialect.ListOf(items)
	}
	return is
}

// narrowed returns is less what prior does not set.
func narrowed(is, prior dialect.Tree) dialect.Tree {
	switch {
	case prior.IsNull():
		return dialect.Tree{}
	case is.Attributes() != nil:
		values := map[string]any{}
		for name := range is.Attributes() {
			if kept := narrowed(attribute(is, name), attribute(prior, name)); !kept.IsNull() {
				values[name] = kept.Raw
			}
		}
		return dialect.TreeOf(values)
	case len(is.Items()) > 0:
		items := is.Items()
		for i := range min(len(items), len(prior.Items())) {
			items[i] = narrowed(items[i], prior.Item(i))
		}
		return dialect.ListOf(items)
	}
	return is
}
