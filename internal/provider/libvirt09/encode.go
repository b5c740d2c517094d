package libvirt09

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
)

// encode returns the document that values stand for, less what is not known yet.
func (m model[T]) encode(values dialect.Tree) (*T, error) {
	document := new(T)
	return document, m.shape.encode(values, reflect.ValueOf(document).Elem(), "")
}

// rivals returns a fault for each object in values that has two variants. It is for a
// configuration only: a state that upstream wrote may have both, and must still be read.
func (s *shape) rivals(values dialect.Tree, prefix string) error {
	var faults machine.Faults
	chosen := ""
	for _, m := range s.members {
		value, path := attribute(values, m.name), prefix+m.name
		if !isSet(value) || m.form == presence && !value.Bool() {
			continue
		}
		if m.variant && chosen != "" {
			faults.Add(machine.Argf(path, "%s and %s exclude each other: remove one of them", chosen, path))
		} else if m.variant {
			chosen = path
		}
		if m.form == object {
			faults.Add(m.of.rivals(value, path+"."))
		} else if m.form == list && m.of != nil {
			for i, item := range value.Items() {
				faults.Add(m.of.rivals(item, path+"."+strconv.Itoa(i)+"."))
			}
		}
	}
	return faults.Err()
}

func attribute(values dialect.Tree, name string) dialect.Tree {
	return dialect.TreeOf(values.Attributes()[name])
}

func isSet(value dialect.Tree) bool { return !value.IsNull() && !value.IsUnknown() }

// made returns what v points to, after making that, or else v.
func made(v reflect.Value) reflect.Value {
	if v.Kind() == reflect.Pointer && v.IsNil() {
		v.Set(reflect.New(v.Type().Elem()))
	}
	return reflect.Indirect(v)
}

func (s *shape) encode(values dialect.Tree, into reflect.Value, prefix string) error {
	for _, m := range s.members {
		var err error
		if value := attribute(values, m.name); m.form == flat {
			err = m.encodeFlat(values, into.FieldByIndex(m.index), prefix)
		} else if isSet(value) {
			err = m.encode(value, into.FieldByIndex(m.index), prefix+m.name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m member) encode(value dialect.Tree, into reflect.Value, path string) error {
	switch m.form {
	case yesNo:
		made(into).SetString(map[bool]string{false: "no", true: "yes"}[value.Bool()])
	case presence:
		if value.Bool() {
			made(into)
		}
	case object:
		return m.of.encode(value, made(into), path+".")
	case list:
		into = made(into)
		element := member{form: map[bool]form{false: scalar, true: object}[m.of != nil], of: m.of}
		for i, item := range value.Items() {
			if !isSet(item) {
				continue
			}
			into.Set(reflect.Append(into, reflect.Zero(into.Type().Elem())))
			if err := element.encode(item, into.Index(into.Len()-1), path+"."+strconv.Itoa(i)); err != nil {
				return err
			}
		}
	default:
		if err := setScalar(made(into), value); err != nil {
			return machine.Argf(path, "%s is %v: %s", path, value.Raw, err)
		}
	}
	return nil
}

// encodeFlat writes an element with text. Without that, upstream passes over its XML attributes.
func (m member) encodeFlat(values dialect.Tree, into reflect.Value, prefix string) error {
	text := attribute(values, m.name)
	first := slices.IndexFunc(m.of.members, func(part member) bool {
		return isSet(attribute(values, part.name)) && !strings.HasSuffix(part.name, "_unit")
	})
	switch {
	case first < 0 || text.IsUnknown():
		return nil
	case text.IsNull():
		path := prefix + m.of.members[first].name
		return machine.Argf(path, "%s has no effect without %s: set that too, or remove it", path, prefix+m.name)
	}
	return m.of.encode(values, made(into), prefix)
}

func setScalar(into reflect.Value, value dialect.Tree) error {
	// Tree.Text would round a number of 64 bits.
	switch text := fmt.Sprint(value.Raw); {
	case into.Kind() == reflect.Bool:
		into.SetBool(value.Bool())
	case into.CanInt():
		n, err := strconv.ParseInt(text, 10, into.Type().Bits())
		if err != nil {
			return fmt.Errorf("use a whole number that fits in %d bits", into.Type().Bits())
		}
		into.SetInt(n)
	case into.CanUint():
		n, err := strconv.ParseUint(text, 10, into.Type().Bits())
		if err != nil {
			return fmt.Errorf("use a whole number that is not negative, and fits in %d bits", into.Type().Bits())
		}
		into.SetUint(n)
	case into.CanFloat():
		n, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return errors.New("use a number")
		}
		into.SetFloat(n)
	default:
		into.SetString(text)
	}
	return nil
}
