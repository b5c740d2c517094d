package telmate

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// decoder reads a guest into a state. The state so far, or the plan, says which spellings
// are in use and which devices are the resource's. An import takes every device.
type decoder struct {
	live      view
	importing bool
}

// decode returns the top-level attributes that are read from the guest.
func (d decoder) decode(rows []row, shape tree) map[string]any {
	read := map[string]any{}
	for _, r := range rows {
		switch was := shape.Get(r.name); {
		case r.has(blank) && was.IsNull() && (!r.isBound() || !r.counts(shape) || r.has(unread)):
			read[r.name] = r.parse("").Raw
		case !r.isBound(), r.has(unread), !r.counts(shape) && !was.IsUnknown():
		case r.isBlock():
			read[r.name] = dialect.ListOf(d.blocks(r, was, "")).Raw
		case r.has(nullable) && was.IsNull() && d.live.keys[r.key] == nil:
		default:
			read[r.name] = d.scalar(r, was, r.key).Raw
		}
	}
	return read
}

// scalar keeps the spelling that the state has, if that means what the guest has.
func (d decoder) scalar(r row, was tree, key string) tree {
	options := d.live.options(key)
	text, kept := options[r.option], r.parse(r.textOf(was))
	switch known := !was.IsUnknown() && !was.IsNull(); {
	case !known, r.has(output | respelt):
	case r.option == "@bus", text == "" && r.option == formatOption && !was.IsUnset():
		return kept
	case options[directOption] != "" && (r.option == storageOption || r.option == sizeOption):
		// A folder or a device of the node has neither.
		return kept
	case key == "machine" && proxmox.WithPin(d.live.Config, r.written(was)) == text:
		return kept
	case r.written(was) == text, strings.HasSuffix(r.option, "addr") && strings.EqualFold(r.written(was), text):
		return kept
	case r.option == wholeValue && !was.IsUnset() && r.written(was) != "" && proxmox.SameValue(d.live.Kind, key, r.written(was), text):
		return kept
	}
	if text == "" {
		return r.parse(r.absent)
	} else if r.read != nil {
		text = r.read(text)
	}
	return r.parse(text)
}

// object reads one block, and reports whether the guest has anything of it.
func (d decoder) object(r row, was tree, key string) (now tree, notable bool) {
	object := map[string]any{}
	for _, inner := range r.rows {
		v := was.Get(inner.name)
		switch reads := inner.counts(was) && !inner.has(unread); {
		case inner.isBlock():
			if reads {
				v = dialect.ListOf(d.blocks(inner, v, key))
			}
			notable = notable || !v.IsUnset()
		case reads, v.IsNull() && inner.option == "@number":
			v = d.scalar(inner, v, cmp.Or(inner.key, key))
			notable = notable || d.live.options(cmp.Or(inner.key, key))[inner.option] != ""
		default:
			v = inner.parse(inner.textOf(v))
		}
		object[inner.name] = v.Raw
	}
	return dialect.TreeOf(object), notable
}

func (d decoder) blocks(r row, was tree, outer string) []tree {
	if r.keyOf != nil {
		return d.list(r, was.Items())
	}
	key, listed := cmp.Or(r.key, outer), len(was.Items()) > 0
	// Within a slot that is the resource's, whatever it holds is read.
	if !listed && !d.importing && !r.has(shown|implied) && r.fixed == nil || r.has(device) && !r.matches(d.live.options(key)) {
		return nil
	}
	if now, notable := d.object(r, known(was.Item(0)), key); notable || listed || r.has(device|shown) {
		return []tree{now}
	}
	return nil
}

// known returns null for a block that a plan has left open.
func known(item tree) tree {
	if item.IsUnknown() {
		return tree{}
	}
	return item
}

// matches reports whether a device's block can stand for a key with these options.
func (r row) matches(options api.Object) bool {
	for name, text := range r.fixed {
		if options[name] != text {
			return false
		}
	}
	return options != nil
}

func (d decoder) list(r row, was []tree) (items []tree) {
	var keys []string
	for i, item := range was {
		keys = append(keys, r.keyOf(i, item))
	}
	if d.importing && len(was) == 0 {
		keys = d.everyKey(r)
	}
	present := 0
	for i, key := range keys {
		item, options := dialect.ListOf(was).Item(i), d.live.options(key)
		switch {
		case item.Get("type").Text() == ignored:
			for _, inner := range r.rows {
				item = item.With(inner.name, inner.parse(inner.textOf(item.Get(inner.name))))
			}
		case options != nil:
			if item.IsNull() {
				// What the block is decides which of its arguments count.
				item, _ = d.object(r, item, key)
			}
			item, _ = d.object(r, item, key)
		case r.has(positional):
			items = append(items, dialect.TreeOf(map[string]any{}))
			continue
		default:
			continue
		}
		items = append(items, item)
		present = len(items)
	}
	return items[:present]
}

// everyKey returns the keys that a list has in an import.
func (d decoder) everyKey(r row) (keys []string) {
	keys = d.live.Keys(r.families...)
	if len(r.families) > 1 {
		keys = slices.DeleteFunc(keys, func(key string) bool { return !d.live.holdsDisk(key) })
		slices.SortStableFunc(keys, func(a, b string) int { return cmp.Compare(index(a), index(b)) })
	} else if r.has(positional) && len(keys) > 0 {
		last := index(keys[len(keys)-1])
		for keys = nil; len(keys) <= last; {
			keys = append(keys, r.keyOf(len(keys), tree{}))
		}
	}
	return keys
}

func index(key string) int {
	n, _ := strconv.Atoi(numberOf(key)) // a key without a number is the first
	return n
}
