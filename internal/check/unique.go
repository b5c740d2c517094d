package check

import (
	"slices"
	"strconv"

	"github.com/guestform/guestform/internal/machine"
)

// use is one resource's use of a value that nothing else may have.
type use[V any] struct {
	*change
	value V
}

// unique is a sort of value that only one resource may have at a time.
type unique[V any] struct {
	// arg is the argument that holds it.
	arg string
	// before and after are its uses around the apply.
	before, after []use[V]
	clash         func(a, b V) bool
	// same says that a resource which goes from a to b asks for nothing new.
	same func(a, b V) bool
	// shared words the fault of several uses, and label names a value.
	shared func(uses []use[V]) string
	label  func(V) string
	// exclusive says that the hypervisor refuses a second use, even for a moment.
	exclusive bool
	// outside checks a new use against what the state does not have.
	outside func(use[V])
}

// isNew reports whether u asks for something that its resource does not have yet.
func (q unique[V]) isNew(u use[V]) bool {
	return !slices.ContainsFunc(q.before, func(old use[V]) bool { return old.change == u.change && q.same(old.value, u.value) })
}

// check reports each clash that the plan brings about. One that is there already
// does not stand in its way.
func (q unique[V]) check(h *host) {
	reported := map[int]bool{}
	for i, u := range q.after {
		if !q.isNew(u) {
			q.checkOverlap(h, u)
			continue
		}
		var rivals []use[V]
		for j, other := range q.after {
			if i == j || q.clash(u.value, other.value) {
				rivals = append(rivals, other)
			}
		}
		freed := slices.IndexFunc(q.before, func(old use[V]) bool { return old.address != u.address && q.clash(u.value, old.value) })
		switch {
		case len(rivals) > 1:
			if u.overrule(q.arg); !reported[i] {
				h.failf("%s", q.shared(rivals))
			}
			for j, other := range q.after {
				reported[j] = reported[j] || q.clash(u.value, other.value)
			}
		case freed >= 0:
			// The engine orders nothing between the two, so either could win.
			if u.overrule(q.arg); !h.namesake(u.change, q.before[freed].before.ID) {
				h.failf("%s: %s still belongs to %s. Free it in an apply of its own first", u.address, q.label(q.before[freed].value), q.before[freed].address)
			}
		default:
			q.outside(u)
		}
	}
}

// checkOverlap looks at a value that a replacement takes over from its predecessor.
func (q unique[V]) checkOverlap(h *host, u use[V]) {
	if !u.creates() || !slices.ContainsFunc(q.before, func(old use[V]) bool { return old.change == u.change && q.same(old.value, u.value) }) {
		return
	}
	switch u.overrule(q.arg); {
	case !u.actions.CreateBeforeDestroy() || u.before.Name == u.after.Name:
	case q.exclusive:
		h.failf("%s: create_before_destroy needs %s twice at once. Change %s too, or remove create_before_destroy", u.address, q.label(u.value), q.arg)
	default:
		h.warnf("%s: under create_before_destroy, the old and the new machine both have %s until the old one is gone.", u.address, q.label(u.value))
	}
}

func equal[V comparable](a, b V) bool { return a == b }

// sharing words the fault of uses that have one value.
func sharing[V any](label func(V) string, fix string) func([]use[V]) string {
	return func(uses []use[V]) string {
		var names []string
		for _, u := range uses {
			names = append(names, u.address)
		}
		if names = slices.Compact(names); len(names) == 1 {
			return names[0] + " has " + label(uses[0].value) + " more than once. " + fix
		}
		return together(names, "both have ", "all have ") + label(uses[0].value) + ". " + fix
	}
}

func (h *host) checkIDs() {
	label := func(id int) string { return "the id " + strconv.Itoa(id) }
	q := unique[int]{
		arg: "vm_id", clash: equal[int], same: equal[int], label: label, exclusive: true,
		shared: sharing(label, "Give each its own vm_id, or leave vm_id out for a free one"),
		outside: func(u use[int]) {
			// The provider has refused the id of any guest but this project's own.
			if u.blames("vm_id") {
				if h.namesake(u.change, strconv.Itoa(u.value)) {
					u.overrule("vm_id")
				}
				return
			}
			for _, g := range h.strangers() {
				if g.PublicID == strconv.Itoa(u.value) && !h.namesake(u.change, g.PublicID) {
					h.failf("%s: %s belongs to %s. Choose another, or leave vm_id out for a free one", u.address, label(u.value), describeGuest(g))
				}
			}
		},
	}
	for _, c := range h.all("machine") {
		if c.before.VMID != 0 {
			q.before = append(q.before, use[int]{c, c.before.VMID})
		}
		if c.after.VMID != 0 {
			q.after = append(q.after, use[int]{c, c.after.VMID})
		}
	}
	q.check(h)
}

func (h *host) checkMACs() {
	label := func(mac string) string { return "the MAC address " + mac }
	q := unique[string]{
		arg: "mac", clash: equal[string], same: equal[string], label: label,
		shared: sharing(label, "Give each interface its own, or leave mac out"),
		outside: func(u use[string]) {
			for _, g := range h.strangers() {
				// A template never runs, and its clones get MACs of their own.
				if !g.Template && hasMAC(g, u.value) && !h.namesake(u.change, g.PublicID) {
					h.failf("%s: %s belongs to %s. Choose another, or leave mac out", u.address, label(u.value), describeGuest(g))
				}
			}
		},
	}
	macs := func(c *change, v values) (uses []use[string]) {
		for _, n := range v.Networks {
			if n.mac() != "" {
				uses = append(uses, use[string]{c, n.mac()})
			}
		}
		return uses
	}
	for _, c := range h.all("machine") {
		q.before, q.after = append(q.before, macs(c, c.before)...), append(q.after, macs(c, c.after)...)
		// A machine that had a MAC once can still come to have it twice.
		for _, u := range macs(c, c.after) {
			if count(macs(c, c.after), u) > max(1, count(macs(c, c.before), u)) && c.before.hasMAC(u.value) {
				h.failf("%s", q.shared([]use[string]{u}))
			}
		}
	}
	q.check(h)
}

func count[V comparable](all []V, one V) int {
	return len(all) - len(slices.DeleteFunc(slices.Clone(all), func(v V) bool { return v == one }))
}

func hasMAC(g machine.Listing, mac string) bool {
	return mac != "" && slices.ContainsFunc(g.NICs, func(n machine.NIC) bool { return n.MAC == mac })
}
