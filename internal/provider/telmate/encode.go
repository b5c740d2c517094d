package telmate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// setting is what the arguments say about one key.
type setting struct {
	// options has "" for one that is to be unset, and lacks those that no argument speaks for.
	options api.Object
	// traits are those of its rows. open says that a value is not known yet.
	traits trait
	open   bool
	// path leads to the argument or block.
	path string
}

func (s setting) exists() bool {
	return s.traits&device != 0 || s.open || len(maps.Collect(filled(s.options))) > 0
}

func (s setting) isIgnored() bool { return s.options[typeOption] == ignored }

// means reports whether a guest that has s already has want.
func (s setting) means(kind machine.Kind, key string, want setting) bool {
	if want.open || s.traits&device != want.traits&device {
		return false
	} else if strings.HasPrefix(key, "@") {
		return maps.Equal(maps.Collect(filled(s.options)), maps.Collect(filled(want.options)))
	} else if !volumeKey.MatchString(key) {
		return proxmox.SameValue(kind, key, pack(kind, key, s.options), pack(kind, key, want.options))
	}
	have := api.Object{"file": "-"}
	for name := range want.options {
		have[name] = s.options[name]
	}
	for _, name := range []string{typeOption, storageOption, sizeOption, formatOption, volumeOption, isoOption, directOption, deviceOption} {
		if have[name] != want.options[name] {
			return false
		}
	}
	wanted := ownOptions(want.options)
	wanted["file"] = "-"
	return proxmox.SameValue(kind, key, proxmox.FormatValue(kind, key, ownOptions(have)), proxmox.FormatValue(kind, key, wanted))
}

// encoding is a resource's values as keys.
type encoding struct {
	keys map[string]setting
	// partial says that whole blocks are not known yet, or where they go.
	partial bool
	// misfits are the paths of arguments that do not apply to their blocks.
	misfits []string
	faults  machine.Faults
}

func encode(rows []row, values tree) *encoding {
	e := &encoding{keys: map[string]setting{}}
	if !values.IsNull() {
		e.object(rows, values, "", "")
	}
	return e
}

// union returns the keys of both, in order.
func (e *encoding) union(other *encoding) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(e.keys)), maps.Keys(other.keys))
	return slices.Compact(slices.Sorted(slices.Values(keys)))
}

func (e *encoding) object(rows []row, object tree, key, prefix string) {
	for _, r := range rows {
		switch v := object.Get(r.name); {
		case !r.isBound() || r.has(output):
		case !r.counts(object):
			if prefix != "" && !r.has(computed) && !r.isBlock() && r.textOf(v) != r.textOf(tree{}) && r.textOf(v) != "0" {
				e.misfits = append(e.misfits, prefix+r.name)
			}
		case r.isBlock():
			e.blocks(r, v, key, prefix+r.name)
		case r.has(computed) && (v.IsUnknown() || v.IsUnset()):
		default:
			e.edit(cmp.Or(r.key, key), prefix+r.name, func(s *setting) {
				s.traits, s.open = s.traits|r.traits&(stays|spare), s.open || v.IsUnknown()
				if !v.IsUnknown() {
					s.options[r.option] = r.written(v)
				}
			})
		}
	}
}

func (e *encoding) blocks(r row, v tree, outer, path string) {
	e.partial = e.partial || v.IsUnknown() && !r.has(computed)
	items := v.Items()
	if v.IsUnset() && r.has(implied) {
		items = []tree{dialect.TreeOf(map[string]any{})}
	}
	for i, item := range items {
		key, at := r.slot(i, item, outer), fmt.Sprint(path, ".", i)
		if item.IsUnknown() || r.keyOf != nil && key == "" {
			e.partial = true
			continue
		} else if r.isGap(item) {
			continue
		}
		if r.has(device | stays) {
			e.edit(key, at, func(s *setting) {
				if s.traits&r.traits&device != 0 {
					e.faults.Add(machine.Argf(at, "%s is taken by %s already: give this block another slot or id", key, s.path))
				}
				s.traits |= r.traits & (device | stays)
				maps.Copy(s.options, r.fixed)
			})
		}
		e.object(r.rows, item, key, at+".")
	}
}

// isGap reports whether a block of a state only keeps the place of a device that is gone.
func (r row) isGap(item tree) bool {
	return r.has(positional) && !slices.ContainsFunc(r.rows, func(inner row) bool { return given(inner.name)(item) })
}

func (e *encoding) edit(key, path string, change func(*setting)) {
	s, found := e.keys[key]
	if !found {
		s = setting{options: api.Object{}, path: path}
	}
	change(&s)
	e.keys[key] = s
}
