package libvirt09

import (
	"reflect"
	"slices"
	"strings"
	"unicode"

	"github.com/guestform/guestform/internal/provider/dialect"
)

// model ties the attributes of a resource to the fields of T, which is one of libvirtxml's documents.
type model[T any] struct{ *shape }

// shape is a struct of libvirtxml's, seen as an object.
type shape struct {
	members []member
	fields  dialect.Fields
}

// form is how a Go field is spelt as an attribute.
type form int

const (
	scalar form = iota
	// yesNo is a string that is a bool in the files.
	yesNo
	// presence is an empty element, which is there if a bool is true.
	presence
	object
	// flat is an element with text, such as memory. Its XML attributes stand beside it, as memory_unit does.
	flat
	list
)

type member struct {
	name  string
	index []int
	form  form
	// of is the shape of an object, or of the objects in a list. That of a flat element has its text first.
	of *shape
	// variant marks one of several kinds, such as those of a disk's source, of which the XML has one.
	variant bool
}

func derive[T any]() model[T] {
	d := deriver{done: map[reflect.Type]*shape{}}
	return model[T]{d.shape(reflect.TypeFor[T]())}
}

// deriver makes each struct's shape once. A field that leads back to a struct in the making is left out.
type deriver struct {
	done   map[reflect.Type]*shape
	making []reflect.Type
}

func (d *deriver) shape(t reflect.Type) *shape {
	if s := d.done[t]; s != nil {
		return s
	}
	s := &shape{fields: dialect.Fields{}}
	d.making = append(d.making, t)
	for _, f := range reflect.VisibleFields(t) {
		if tag := tagOf(f); f.IsExported() && !f.Anonymous && f.Name != "XMLName" && tag != "" {
			d.add(s, f, strings.Contains(tag, ",omitempty"))
		}
	}
	d.making, d.done[t] = d.making[:len(d.making)-1], s
	return s
}

func (d *deriver) add(s *shape, f reflect.StructField, omitted bool) {
	m, t := member{name: snakeCase(f.Name), index: f.Index, variant: tagOf(f) == "-" && f.Type.Kind() == reflect.Pointer}, pointee(f.Type)
	if t.Kind() == reflect.Slice {
		m.form, t = list, pointee(t.Elem())
	}
	needed := func(field dialect.Field) dialect.Field {
		if omitted || f.Type.Kind() == reflect.Pointer {
			return field
		}
		return field.Required()
	}
	var field dialect.Field
	switch isStruct := t.Kind() == reflect.Struct; {
	case isStruct && (t.Name() == "" || slices.Contains(d.making, t)):
		return
	case m.form == list && isStruct:
		m.of = d.shape(t)
		field = dialect.Objects(m.of.fields)
	case m.form == list:
		field = dialect.List(scalarField(t))
	case isStruct && isEmpty(t):
		m.form, field = presence, needed(dialect.Bool())
	case isStruct:
		if m.of = flattened(t, m.name); m.of == nil {
			m.form, m.of = object, d.shape(t)
			field = dialect.Object(m.of.fields)
			break
		}
		for name, beside := range m.of.fields {
			s.fields[name] = beside.Derived()
		}
		m.form, field = flat, needed(m.of.fields[m.name])
	case t.Kind() == reflect.String && slices.Contains([]string{"readonly", "autoport", "managed", "migratable"}, strings.ToLower(f.Name)):
		m.form, field = yesNo, needed(dialect.Bool())
	default:
		field = needed(scalarField(t))
	}
	s.members, s.fields[m.name] = append(s.members, m), field.Derived()
}

// flattened returns nil unless t has text, and otherwise only XML attributes.
func flattened(t reflect.Type, name string) *shape {
	s := &shape{fields: dialect.Fields{}}
	for f := range t.Fields() {
		m := member{name: name, index: f.Index}
		switch xmlName, options, _ := strings.Cut(f.Tag.Get("xml"), ","); {
		case f.Name == "XMLName" || xmlName == "-" || xmlName+options == "":
			continue
		case strings.Contains(options, "chardata"):
			s.members = slices.Insert(s.members, 0, m)
		case strings.Contains(options, "attr"):
			m.name += "_" + snakeCase(xmlName)
			s.members = append(s.members, m)
		default:
			return nil
		}
		s.fields[m.name] = scalarField(pointee(f.Type))
	}
	if _, hasText := s.fields[name]; !hasText {
		return nil
	}
	return s
}

// tagOf returns a field's XML tag. One in a namespace has it on its own type.
func tagOf(f reflect.StructField) string {
	if t := pointee(f.Type); f.Tag.Get("xml") == "" && t.Kind() == reflect.Struct {
		f, _ = t.FieldByName("XMLName")
	}
	return f.Tag.Get("xml")
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func isEmpty(t reflect.Type) bool {
	return t.NumField() == 0 || t.NumField() == 1 && t.Field(0).Name == "XMLName"
}

func scalarField(t reflect.Type) dialect.Field {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Bool:
		return dialect.Bool()
	case zero.CanInt() || zero.CanUint():
		return dialect.Int()
	case zero.CanFloat():
		return dialect.Float()
	}
	return dialect.String()
}

// snakeCase spells a Go name as upstream does, oddities such as io_thread_i_ds included.
func snakeCase(name string) string {
	if slices.Contains([]string{"IPs", "IPv4", "IPv6", "VCPUs", "CPUs", "TPMs", "RNGs"}, name) {
		return strings.ToLower(name)
	} else if rest, ok := strings.CutPrefix(name, "VMWare"); ok {
		return "vmware_" + snakeCase(rest)
	} else if rest, ok := strings.CutPrefix(name, "QEMU"); ok && rest != "" {
		return "qemu_" + snakeCase(rest)
	}
	var b strings.Builder
	isLower := func(i int) bool { return i < len(name) && unicode.IsLower(rune(name[i])) }
	for i, r := range name {
		if i > 0 && unicode.IsUpper(r) && (isLower(i-1) || i > 1 && unicode.IsUpper(rune(name[i-1])) && isLower(i+1)) {
			b.WriteByte('_')
		}
		b.WriteRune(unicode.ToLower(r))
	}
	return b.String()
}
