package bpg

import (
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/provider/dialect"
)

// settler corrects the SDK's plan, which compares spellings and pairs blocks by position.
// What means the same keeps the state's value, and each block keeps its own computed values.
type settler struct {
	imported bool
	// replace lists the top-level arguments that need a new guest, and late the
	// changed ones that have had their only effect.
	replace, late []string
}

// rows settles an object. prior is null for one that is new.
func (s *settler) rows(rows []arg, prior, planned, config value, prefix string) value {
	settled := planned.Copy()
	for _, a := range rows {
		was, now, given := prior.Get(a.name), planned.Get(a.name), config.Get(a.name)
		switch {
		case a.shape == isBlock:
			now = s.blocks(a, was, now, given, prefix+a.name, !prior.IsNull())
		case a.isLeftOpen(given) && prior.IsNull():
			now = dialect.UnknownTree()
		case a.isLeftOpen(given):
			now = was
		case a.has(computed):
			now = given
			fallthrough
		default:
			if !prior.IsNull() {
				now = s.scalar(a, was, now, prefix+a.name)
			}
		}
		settled[a.name] = now.Raw
	}
	first := dialect.TreeOf(settled)
	result := first
	for _, a := range rows {
		if a.isLeftOpen(config.Get(a.name)) && slices.ContainsFunc(a.follows, func(name string) bool { return !first.Get(name).Equal(prior.Get(name)) }) {
			result = result.With(a.name, dialect.UnknownTree())
		}
	}
	return result
}

// isLeftOpen reports whether the files leave an argument's value to the guest.
func (a arg) isLeftOpen(given value) bool {
	return a.has(output) || a.has(computed) && (given.IsNull() || given.IsUnset() && !a.has(clears) || a.shape == isWhole && given.Text() != "" && given.Int() <= 0)
}

func (s *settler) scalar(a arg, was, now value, path string) value {
	have, want := a.textOf(was), a.textOf(now)
	switch {
	case a.alike(was, now), !now.IsOpen() && a.covers != nil && a.covers(have, want):
		return was
	case !a.has(born):
	case want == "" && !now.IsOpen(), have == "" && s.imported:
		return was
	case have != "" && a.has(remakes) && !s.imported:
		top, _, _ := strings.Cut(path, ".")
		s.replace = append(s.replace, top)
	default:
		s.late = append(s.late, path)
	}
	return now
}

// blocks settles a list. old says that what it is in is not new.
func (s *settler) blocks(a arg, was, now, given value, path string, old bool) value {
	switch {
	case given.IsUnknown() && old && a.has(remakes) && !was.IsUnset() && !s.imported:
		s.replace = append(s.replace, path)
		return now
	case !old && given.IsNull() && a.has(computed):
		return dialect.UnknownTree()
	case given.IsUnknown(), !old && given.IsUnset():
		return now
	case given.IsNull() && a.has(computed), given.IsUnset() && (a.has(kept) || a.has(computed) && a.most == 1):
		return was
	case given.IsUnset():
		if was.IsUnset() {
			return was
		}
		return dialect.ListOf(nil)
	case old && was.IsUnset() && a.has(born) && s.imported:
		return was
	case old && was.IsUnset() && a.has(born):
		s.late = append(s.late, path)
	}
	items := now.Items()
	unchanged := len(items) == len(was.Items())
	for i, j := range a.pair(was.Items(), items) {
		items[i] = s.rows(a.args, was.Item(j), items[i], given.Item(i), path+".")
		unchanged = unchanged && items[i].Equal(was.Item(j))
	}
	if unchanged {
		return was
	}
	return dialect.ListOf(items)
}

// disown returns the state of an imported guest without what its files, which say that
// it is a clone, leave to the template.
func disown(rows []arg, prior, planned value, top bool) value {
	for _, a := range rows {
		was, now := prior.Get(a.name), planned.Get(a.name)
		switch {
		case !a.isBound() || a.has(always|computed) || now.IsUnknown():
		case a.shape == isBlock:
			var own []value
			for i, j := range a.pair(was.Items(), now.Items()) {
				if j >= 0 {
					own = append(own, disown(a.args, was.Item(j), now.Item(i), false))
				}
			}
			prior = prior.With(a.name, dialect.ListOf(own))
		case top && a.isInherited(now), a.option == wholeValue && !now.IsOpen() && a.written(now) == "":
			if !a.alike(was, now) {
				prior = prior.With(a.name, now)
			}
		}
	}
	return prior
}
