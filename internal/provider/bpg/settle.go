package bpg

import (
	"slices"
	"strings"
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
	settled := planned
	for _, a := range rows {
		was, now, given := prior.get(a.name), planned.get(a.name), config.get(a.name)
		switch {
		case a.shape == isBlock:
			now = s.blocks(a, was, now, given, prefix+a.name, !prior.isNull())
		case a.isLeftOpen(given) && prior.isNull():
			now = unknownValue()
		case a.isLeftOpen(given):
			now = was
		case a.has(computed):
			now = given
			fallthrough
		default:
			if !prior.isNull() {
				now = s.scalar(a, was, now, prefix+a.name)
			}
		}
		settled = settled.with(a.name, now)
	}
	first := settled
	for _, a := range rows {
		if a.isLeftOpen(config.get(a.name)) && slices.ContainsFunc(a.follows, func(name string) bool { return !first.get(name).equal(prior.get(name)) }) {
			settled = settled.with(a.name, unknownValue())
		}
	}
	return settled
}

// isLeftOpen reports whether the files leave an argument's value to the guest.
func (a arg) isLeftOpen(given value) bool {
	return a.has(output) || a.has(computed) && (given.isNull() || given.isUnset() && !a.has(clears) || a.shape == isWhole && given.text() != "" && given.int() <= 0)
}

func (s *settler) scalar(a arg, was, now value, path string) value {
	have, want := a.textOf(was), a.textOf(now)
	switch {
	case a.alike(was, now), !isOpen(now) && a.covers != nil && a.covers(have, want):
		return was
	case !a.has(born):
	case want == "" && !isOpen(now), have == "" && s.imported:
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
	case given.isUnknown() && old && a.has(remakes) && !was.isUnset() && !s.imported:
		s.replace = append(s.replace, path)
		return now
	case !old && given.isNull() && a.has(computed):
		return unknownValue()
	case given.isUnknown(), !old && given.isUnset():
		return now
	case given.isNull() && a.has(computed), given.isUnset() && (a.has(kept) || a.has(computed) && a.most == 1):
		return was
	case given.isUnset():
		if was.isUnset() {
			return was
		}
		return listOf(nil)
	case old && was.isUnset() && a.has(born) && s.imported:
		return was
	case old && was.isUnset() && a.has(born):
		s.late = append(s.late, path)
	}
	items := now.items()
	unchanged := len(items) == len(was.items())
	for i, j := range a.pair(was.items(), items) {
		items[i] = s.rows(a.args, was.item(j), items[i], given.item(i), path+".")
		unchanged = unchanged && items[i].equal(was.item(j))
	}
	if unchanged {
		return was
	}
	return listOf(items)
}

// disown returns the state of an imported guest without what its files, which say that
// it is a clone, leave to the template.
func disown(rows []arg, prior, planned value, top bool) value {
	for _, a := range rows {
		was, now := prior.get(a.name), planned.get(a.name)
		switch {
		case !a.isBound() || a.has(always|computed) || now.isUnknown():
		case a.shape == isBlock:
			var own []value
			for i, j := range a.pair(was.items(), now.items()) {
				if j >= 0 {
					own = append(own, disown(a.args, was.item(j), now.item(i), false))
				}
			}
			prior = prior.with(a.name, listOf(own))
		case top && a.isInherited(now), a.option == wholeValue && !isOpen(now) && a.written(now) == "":
			if !a.alike(was, now) {
				prior = prior.with(a.name, now)
			}
		}
	}
	return prior
}
