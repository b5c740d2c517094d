package xmldoc

import (
	"slices"
	"strconv"
	"strings"

	"github.com/beevik/etree"
)

// Difference is a declared value that a definition does not have.
type Difference struct {
	// Path is such as "devices/disk/driver@cache".
	Path string `json:"path"`
	// Declared and Actual are the values, and Missing says that there is no actual one.
	Declared string `json:"declared,omitempty"`
	Actual   string `json:"actual,omitempty"`
	Missing  bool   `json:"missing,omitempty"`
}

// IsDevice reports whether a whole device is missing.
func (d Difference) IsDevice() bool {
	tag, found := strings.CutPrefix(d.Path, "devices/")
	return found && d.Missing && !strings.ContainsAny(tag, "/@")
}

// Observe returns a copy of declared that has actual's values wherever they differ in
// meaning, and those differences. It passes over those that excused accepts.
func Observe(declared, actual *etree.Element, excused func(Difference) bool) (*etree.Element, []Difference) {
	o := observer{root: actual, excused: excused}
	seen := declared.Copy()
	o.compare(seen, actual)
	return seen, o.found
}

type observer struct {
	root    *etree.Element
	excused func(Difference) bool
	found   []Difference
}

func (o *observer) counts(d Difference) bool {
	if o.excused != nil && o.excused(d) {
		return false
	}
	o.found = append(o.found, d)
	return true
}

func (o *observer) compare(seen, actual *etree.Element) {
	for _, key := range keys(seen) {
		declared, _ := value(seen, key)
		now, has := value(actual, key)
		if same(seen, actual, key) || !has && isDropped(seen, key, o.root) || !o.counts(Difference{pathOf(seen, key), declared, now, !has}) {
			continue
		}
		if !has {
			removeValue(seen, key)
		} else if !keepUnit(seen, actual, key) {
			copyValue(seen, actual, key)
		}
	}
	sequence, others := split(seen)
	actualSequence, actualOthers := split(actual)
	if len(sequence) > 0 && !sameSequence(sequence, actualSequence) &&
		o.counts(Difference{pathOf(sequence[0], text), spell(sequence), spell(actualSequence), len(actualSequence) == 0}) {
		setSequence(seen, actualSequence)
	}
	found := pair(others, actualOthers, always)
	for _, e := range others {
		if found[e] != nil || isGroup(e) {
			o.compare(e, found[e])
		} else if !isDropped(e, text, o.root) && o.counts(Difference{Path: pathOf(e, text), Declared: spell([]*etree.Element{e}), Missing: true}) {
			seen.RemoveChild(e)
		}
	}
}

// keepUnit gives seen the amount that actual has, if its own unit can say it.
func keepUnit(seen, actual *etree.Element, key string) bool {
	unit, _ := unitOf(seen)
	bytes := amount(actual, key)
	if !isAmount(seen, key) || UnitSize(actual.SelectAttrValue("unit", "")) == 0 || bytes%unit != 0 {
		return false
	}
	if n := strconv.FormatInt(bytes/unit, 10); key == text {
		seen.SetText(n)
	} else {
		seen.CreateAttr(key, n)
	}
	return true
}

// spell gives the values of some elements, which tell one difference from another.
func spell(elements []*etree.Element) (all string) {
	for _, e := range elements {
		for _, key := range slices.Sorted(slices.Values(keys(e))) {
			v, _ := value(e, key)
			all += key + "=" + v + " "
		}
	}
	return all
}
