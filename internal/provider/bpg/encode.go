package bpg

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// setting is what the arguments say about one key.
type setting struct {
	options api.Object
	// known lists the options that the arguments speak for, set or not, in the order of writing.
	known []string
	// device says that the key is wanted even without options, and open that one of them is not known yet.
	device, open bool
	// path leads to the argument or block.
	path string
}

func (s setting) exists() bool { return s.device || s.open || len(s.options) > 0 }

func (s setting) same(other setting) bool {
	return s.exists() == other.exists() && !other.open && maps.Equal(s.options, other.options)
}

// spell returns the value of key.
func (s setting) spell(key string) string {
	if text, plain := s.options[wholeValue]; plain {
		return text
	}
	var parts []string
	for _, name := range s.known {
		if text, set := s.options[name]; set && len(s.options) == 1 && (key == "cpu" && name == "cputype" || key == "memory") {
			return text
		} else if set {
			parts = append(parts, name+"="+text)
		}
	}
	return strings.Join(parts, ",")
}

// encoding is a resource's values as keys.
type encoding struct {
	keys map[string]setting
	// partial says that whole blocks are not known yet.
	partial bool
	// misfits are the arguments that their slot's bus does not have.
	misfits []string

	live view
}

// encode translates the rows of a table, given the resource's values. live decides the slots.
func encode(rows []arg, values value, live view) *encoding {
	e := &encoding{keys: map[string]setting{}, live: live}
	e.rows(rows, values, "", "")
	return e
}

func (e *encoding) rows(rows []arg, object value, key, prefix string) {
	for _, a := range rows {
		switch v := object.Get(a.name); {
		case !a.isBound() || a.has(output):
		case a.shape == isBlock:
			e.blocks(a, v, key, prefix+a.name)
		default:
			e.scalar(a, v, cmp.Or(a.key, key), prefix+a.name)
		}
	}
}

func (e *encoding) blocks(a arg, v value, outer, path string) {
	e.partial = e.partial || v.IsUnknown() && !a.has(computed)
	items := v.Items()
	for i, key := range e.live.slots(a, items) {
		if a.naming != nil && items[i].Get(a.naming.by).IsUnknown() {
			e.partial = true
			continue
		} else if a.isOff(items[i]) {
			continue
		}
		at := fmt.Sprint(path, ".", i)
		if key != "" {
			e.edit(key, at, func(s *setting) { s.device = s.device || a.has(device) })
		}
		for option, text := range a.fixed {
			e.edit(key, at, func(s *setting) { s.options[option], s.known = text, append(s.known, option) })
		}
		e.rows(a.args, items[i], cmp.Or(key, outer), at+".")
	}
}

func (e *encoding) scalar(a arg, v value, key, path string) {
	if !a.fits(key) {
		if !a.isDefault(v) {
			e.misfits = append(e.misfits, fmt.Sprintf("%s on %s", a.name, key))
		}
		return
	}
	e.edit(key, path, func(s *setting) {
		s.known = append(s.known, a.option)
		s.open = s.open || v.IsOpen() && !a.has(computed)
		if text := a.written(v); text != "" {
			s.options[a.option] = text
		}
	})
}

// written returns the text that v is sent as, which is empty if it is not sent.
func (a arg) written(v value) string {
	text := a.textOf(v)
	switch {
	case v.IsOpen(), a.has(computed) && (v.IsNull() || a.shape == isWhole && text == "0"), text == "":
		return a.fallback
	case a.has(lazy) && a.isDefault(v):
		return ""
	case a.write != nil:
		return a.write(text)
	}
	return text
}

func (e *encoding) edit(key, path string, change func(*setting)) {
	s, found := e.keys[key]
	if !found {
		s = setting{options: api.Object{}, path: path}
	}
	change(&s)
	e.keys[key] = s
}

// withImplied returns values with the blocks that count as given where they are left out.
func withImplied(rows []arg, values value, applies func(name string) bool) value {
	for _, a := range rows {
		if a.has(implied) && values.Get(a.name).IsUnset() && applies(a.name) {
			values = values.With(a.name, dialect.ListOf([]value{dialect.TreeOf(map[string]any{})}))
		}
	}
	return values
}

// isInherited reports whether a clone with this value of a top-level argument keeps its template's.
func (a arg) isInherited(v value) bool {
	return a.shape != isBlock && !a.has(always|computed) && !v.IsOpen() && a.isDefault(v)
}

// ownRows returns those rows that a new clone does not leave to its template.
func ownRows(rows []arg, values value) []arg {
	return slices.DeleteFunc(slices.Clone(rows), func(a arg) bool { return a.isInherited(values.Get(a.name)) })
}
