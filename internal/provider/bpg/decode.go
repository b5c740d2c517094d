package bpg

import (
	"cmp"
	"slices"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// decoder reads a guest into a state. What the state has so far decides how much is read:
// of a clone, only what its files speak of.
type decoder struct {
	live             view
	clone, importing bool
}

// decode returns the top-level attributes that are read from the guest.
func (d decoder) decode(rows []arg, prior value) map[string]any {
	read := map[string]any{}
	for _, a := range rows {
		was := prior.Get(a.name)
		switch {
		case !a.isBound(), d.clone && a.isInherited(was):
		case a.shape == isBlock:
			read[a.name] = dialect.ListOf(d.blocks(a, was.Items(), "")).Raw
		case a.shape == isText && d.live.keys[a.key] == nil && a.has(computed):
		case a.shape == isText && a.has(onceSet) && was.IsUnset() && !d.importing:
		default:
			read[a.name] = d.scalar(a, was, a.key).Raw
		}
	}
	return read
}

func (d decoder) scalar(a arg, was value, key string) value {
	kept := a.parse(a.textOf(was))
	if a.shape == isList && !was.IsOpen() {
		// An element may hold the separator.
		kept = dialect.ListOf(was.Items())
	}
	unwritten := !a.has(computed) && a.written(was) == ""
	switch {
	case !a.isBound(), a.has(born), !a.fits(key), a.option == formatOption && was.Text() != "" && d.live.keys[key].Bool(blockOption):
		return kept
	case unwritten && !d.importing && (a.has(onceSet) || d.clone && a.option == wholeValue && !a.has(always)):
		return kept
	}
	text := d.live.keys[key][a.option]
	switch {
	case key == "machine" && proxmox.WithPin(api.Object{key: text, "ostype": d.live.keys["ostype"][wholeValue]}, a.written(was)) == text:
		return kept
	case text == "" && a.absent != nil:
		text = *a.absent
	case text == "":
		text = a.textOf(value{})
	case a.read != nil:
		text = a.read(text)
	}
	now := a.parse(text)
	// A disk of under 1 GiB has no size that the state can hold.
	if a.alike(was, now) && a.read == nil || a.shape == isList && a.alike(was, now) || a.option == sizeOption && now.Raw == 0 {
		return kept
	}
	return now
}

// object reads one block. It also reports whether anything in it is out of the ordinary.
func (d decoder) object(a arg, was value, key string) (now value, notable bool) {
	object := map[string]any{}
	for _, inner := range a.args {
		v := was.Get(inner.name)
		switch {
		case inner.shape != isBlock && a.speaker(inner, was) != inner.name:
			v = inner.parse(inner.textOf(v))
		case inner.shape != isBlock:
			v = d.scalar(inner, v, cmp.Or(inner.key, key))
			notable = notable || inner.isBound() && !inner.isDefault(v) && !inner.has(computed) && (d.importing || !inner.has(quiet))
		case inner.isBound():
			v = dialect.ListOf(d.blocks(inner, v.Items(), key))
			notable = notable || !v.IsUnset()
		}
		object[inner.name] = v.Raw
	}
	return dialect.TreeOf(object), notable
}

// speaker names the argument that inner's key is read into. Where a block has an older
// and a newer one for it, that is the newer unless only the older is given.
func (a arg) speaker(inner arg, item value) string {
	twins := slices.DeleteFunc(slices.Clone(a.args), func(other arg) bool { return other.key != inner.key || other.option != inner.option })
	if !inner.isBound() || len(twins) < 2 {
		return inner.name
	} else if older, newer := twins[0].name, twins[1].name; item.Get(older).IsUnset() || !item.Get(newer).IsUnset() {
		return newer
	}
	return twins[0].name
}

func (d decoder) blocks(a arg, was []value, outer string) []value {
	if a.naming != nil {
		return d.named(a, was)
	}
	count := len(was)
	if !d.clone || a.has(always) {
		count = max(count, d.live.count(a))
	}
	var items []value
	shown := 0
	for i := range count {
		key, prior := cmp.Or(d.live.slot(a, i), outer), dialect.ListOf(was).Item(i)
		present, listed := d.live.keys[key] != nil, i < len(was)
		now, notable := d.object(a, prior, key)
		switch {
		case !present && listed && (a.isOff(prior) || a.has(rider)):
			now, notable = known(a, prior), true
		case !a.has(device):
			notable = notable || listed || d.importing && a.has(kept)
		case !present:
			// It is listed only if a later one is.
			now, notable = a.switched(now, false), false
		default:
			now, notable = a.switched(now, true), notable || listed || d.importing || !a.has(quiet)
		}
		if items = append(items, now); notable {
			shown = len(items)
		}
	}
	return items[:shown]
}

func (a arg) switched(item value, on bool) value {
	if _, has := item.Attributes()["enabled"]; has {
		return item.With("enabled", dialect.TreeOf(on))
	}
	return item
}

// known returns a block with zero in place of what a plan has left open.
func known(a arg, item value) value {
	for _, inner := range a.args {
		if item.Get(inner.name).IsUnknown() {
			item = item.With(inner.name, inner.parse(""))
		}
	}
	return item
}

func (d decoder) named(a arg, was []value) (items []value) {
	all, listed := a.naming.all(d.live), d.live.slots(a, was)
	keys := listed
	if shown := all; !d.clone {
		if a.naming.shown != nil {
			shown = a.naming.shown(all, len(was), d.importing)
		}
		keys = slices.Concat(listed, slices.DeleteFunc(slices.Clone(shown), func(key string) bool { return slices.Contains(listed, key) }))
	}
	for i, key := range keys {
		if slices.Contains(all, key) {
			now, _ := d.object(a, dialect.ListOf(was).Item(i), key)
			if a.naming.place == nil {
				now = now.With(a.naming.by, dialect.TreeOf(key))
			}
			items = append(items, now)
		}
	}
	return items
}
