package xmldoc

import (
	"slices"
	"strings"

	"github.com/beevik/etree"
)

// Edit is one value or element that a merge has set, added or removed.
type Edit struct {
	// Path is such as "devices/disk/source@file".
	Path string
	// Within is the device, or else the child of the root, that has it or is it.
	Within *etree.Element
}

// Merge returns a copy of actual, changed as the declaration has from was to want, and
// what it did. What neither of them has stays, unless it depends on what has changed.
// With nil for was, nothing is removed, and actual gets whatever it lacks.
func Merge(actual, was, want *etree.Element) (*etree.Element, []Edit) {
	m := merger{root: actual.Copy(), want: want, declared: map[*etree.Element]*etree.Element{}, first: was == nil}
	m.patch(m.root, was, want)
	for _, edit := range m.edits {
		m.release(edit)
	}
	for _, edit := range m.edits {
		m.restore(edit.Within)
	}
	m.reconcileDevices()
	return m.root, m.edits
}

type merger struct {
	root, want *etree.Element
	// declared has the counterpart in want of each element that has one.
	declared map[*etree.Element]*etree.Element
	first    bool
	edits    []Edit
}

func (m *merger) note(e *etree.Element, key string) {
	within := e
	for within != m.root && within.Parent() != m.root && pathOf(within.Parent(), text) != "devices" {
		within = within.Parent()
	}
	m.edits = append(m.edits, Edit{pathOf(e, key), within})
}

// patch changes e. Either of was and want may be nil.
func (m *merger) patch(e, was, want *etree.Element) {
	m.declared[e] = want
	m.patchValues(e, was, want)

	oldSequence, old := split(was)
	newSequence, next := split(want)
	sequence, present := split(e)
	if !sameSequence(oldSequence, newSequence) && !sameSequence(sequence, newSequence) && (len(newSequence) > 0 || len(sequence) > 0 && !isFilledIn(sequence[0])) {
		setSequence(e, newSequence)
		m.edits = append(m.edits, Edit{pathOf(slices.Concat(newSequence, oldSequence)[0], text), e})
	}
	if sequence, _ = split(e); len(sequence) == len(newSequence) {
		for i, item := range sequence {
			m.declared[item] = newSequence[i]
		}
	}

	had, became := pair(old, present, always), pairByPlace(next, old)
	m.rematchNICs(next, present, had, became)
	kept := map[*etree.Element]bool{}
	for _, before := range became {
		kept[before] = true
	}
	for _, before := range old {
		if gone := had[before]; gone != nil {
			if present = without(present, gone); !kept[before] && m.retire(gone, before) {
				// Something new may take over what libvirt would put there anyway.
				present = append(present, gone)
			}
		}
	}
	fresh := slices.DeleteFunc(slices.Clone(next), func(n *etree.Element) bool { return had[became[n]] != nil })
	taken := pair(fresh, present, func(_, theirs *etree.Element) bool { return isFilledIn(theirs) || isSingle(theirs) })
	for _, n := range next {
		switch before := became[n]; {
		case had[before] != nil:
			m.patch(had[before], before, n)
		case taken[n] != nil:
			m.patch(taken[n], nil, n)
		case before != nil && Equivalent(before, n), (m.first || isEmptyGroup(n) || n.Tag == "source") && isDropped(n, text, m.root):
			// libvirt has dropped it before.
		default:
			m.add(e, n)
		}
	}
}

// rematchNICs lets a declared MAC choose its NIC, though the earlier declaration named none.
func (m *merger) rematchNICs(next, present []*etree.Element, had, became pairs) {
	for _, n := range next {
		for before, e := range had {
			if one, _ := kinship(n, e); one && n.Tag == "interface" && became[n] != before && slices.Contains(present, e) {
				for other, theirs := range became {
					if theirs == before {
						became[other] = became[n]
					}
				}
				became[n] = before
			}
		}
	}
}

func without(all []*etree.Element, e *etree.Element) []*etree.Element {
	return slices.DeleteFunc(all, func(other *etree.Element) bool { return other == e })
}

// isSingle reports whether e is a setting, of which there is one, and not one of a list.
func isSingle(e *etree.Element) bool {
	if e.Parent().Tag == "devices" {
		return slices.Contains([]string{"emulator", "memballoon", "iommu", "vsock", "video", "tpm"}, e.Tag)
	}
	lists := []string{"host", "ip", "route", "forwarder", "txt", "srv", "range", "option", "hostname", "seclabel", "page", "vcpupin", "tag", "sysinfo"}
	return len(e.Parent().SelectElements(e.FullTag())) == 1 && !slices.Contains(lists, e.Tag)
}

// Equivalent reports whether a and b say the same, and neither says more.
func Equivalent(a, b *etree.Element) bool {
	sequenceA, othersA := split(a)
	sequenceB, othersB := split(b)
	found := pair(othersA, othersB, always)
	return len(keys(a)) == len(keys(b)) && len(othersA) == len(othersB) && sameSequence(sequenceA, sequenceB) &&
		!slices.ContainsFunc(keys(a), func(key string) bool { return !same(a, b, key) }) &&
		!slices.ContainsFunc(othersA, func(e *etree.Element) bool { return found[e] == nil || !Equivalent(e, found[e]) })
}

func (m *merger) patchValues(e, was, want *etree.Element) {
	if want != nil {
		for _, a := range want.Attr {
			if a.Space == "xmlns" && e.SelectAttr(a.FullKey()) == nil {
				e.CreateAttr(a.FullKey(), a.Value)
			}
		}
	}
	for _, key := range keys(want) {
		_, has := value(e, key)
		idle := m.first || key == "firmware" && strings.TrimSpace(TextAt(want, "loader")) != ""
		if same(want, was, key) && !repins(want, was, key) || same(want, e, key) || !has && (isDefault(want, key) || idle && isDropped(want, key, m.root)) {
			continue
		}
		before, _ := value(e, key)
		copyValue(e, want, key)
		m.note(e, key)
		if after, _ := value(e, key); key == "machine" && MachineFamily(before) != MachineFamily(after) {
			m.edits = append(m.edits, Edit{chipset, e})
		}
	}
	for _, key := range keys(was) {
		_, wanted := value(want, key)
		if _, has := value(e, key); has && !wanted && !isDefault(e, key) && !isIdentity(pathOf(e, key)) {
			removeValue(e, key)
			m.note(e, key)
		}
	}
}

// repins reports whether an alias for a machine type gives way to a version of it.
func repins(want, was *etree.Element, key string) bool {
	next, _ := value(want, key)
	before, _ := value(was, key)
	return key == "machine" && next != before
}

// retire takes out what has left the declaration, and reports whether e stays.
func (m *merger) retire(e, was *etree.Element) (stays bool) {
	switch {
	case isGroup(e):
		m.patch(e, was, nil)
	case isFirstPort(e) && slices.ContainsFunc(m.want.FindElements("./devices/*"), func(other *etree.Element) bool { return other.Tag != e.Tag && isFirstPort(other) }):
	case m.isRespelt(e):
	case isFirstPort(e) || isChoice(was) || !isFilledIn(e) && !isIdentity(pathOf(e, text)):
		m.note(e, text)
		e.Parent().RemoveChild(e)
		return false
	}
	return true
}

// isChoice reports whether a declared element looks like libvirt's own, and yet may differ from what that would fill in.
func isChoice(declared *etree.Element) bool {
	path := pathOf(declared, text)
	return path == "devices/emulator" || path == "devices/graphics/listen" && declared.SelectAttrValue("type", "") == "none"
}

// isRespelt reports whether e is a display's address that is now declared in the display's own element.
func (m *merger) isRespelt(e *etree.Element) bool {
	address, has := value(m.declared[e.Parent()], "listen")
	return has && e.Tag == "listen" && e.SelectAttrValue("address", "") == address
}

// isFirstPort reports whether e is the first serial port or its console, which are two views of one device.
func isFirstPort(e *etree.Element) bool {
	return e.Parent().Tag == "devices" && e.Parent().SelectElement(e.Tag) == e &&
		(e.Tag == "serial" || e.Tag == "console" && slices.Contains([]string{"", "serial"}, AttrAt(e, "target", "type")))
}

func (m *merger) add(parent, want *etree.Element) {
	e := addCopy(parent, want)
	m.declared[e] = want
	for _, part := range e.FindElements(".//*") {
		m.declared[part] = part
	}
	m.note(e, text)
}
