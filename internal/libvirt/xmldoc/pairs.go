package xmldoc

import (
	"maps"
	"slices"
	"strings"

	"github.com/beevik/etree"
)

// pairs gives each child of one element its counterpart among those of another.
type pairs map[*etree.Element]*etree.Element

func children(e *etree.Element) []*etree.Element {
	if e == nil {
		return nil
	}
	return e.ChildElements()
}

func sameTag(a, b *etree.Element) bool {
	return a.Tag == b.Tag && (a.Space == "" && b.Space == "" || a.NamespaceURI() == b.NamespaceURI())
}

// identity returns the places of the values that tell e from its siblings.
func identity(e *etree.Element) []string {
	if e.Parent().Tag != "devices" {
		if slices.Contains([]string{"feature", "timer", "entry", "cell", "env", "parameter", "portgroup", "vcpu"}, e.Tag) {
			return []string{".@name", ".@id"}
		}
		return nil
	}
	return map[string][]string{
		"disk": {"target@dev"}, "interface": {"mac@address"}, "controller": {".@type", ".@index"}, "input": {".@type"}, "graphics": {".@type"},
		"channel": {"target@name"}, "filesystem": {"target@dir"}, "audio": {".@id"}, "hostdev": {".@type"},
	}[e.Tag]
}

// kinship says whether a and b are surely one thing, or surely two.
func kinship(a, b *etree.Element) (one, two bool) {
	if !sameTag(a, b) {
		return false, true
	}
	places := identity(a)
	matches := 0
	for _, place := range places {
		path, key, _ := strings.Cut(place, "@")
		x, y := a.FindElement(path), b.FindElement(path)
		_, inA := value(x, key)
		_, inB := value(y, key)
		if same(x, y, key) {
			matches++
		} else if inA && inB {
			return false, true
		}
	}
	return matches > 0 && matches == len(places) && a.Tag != "hostdev", false
}

// likeness counts the values on which a and b agree, and those on which they do not.
func likeness(a, b *etree.Element) (agree, differ int) {
	for _, key := range keys(a) {
		if _, has := value(b, key); same(a, b, key) {
			agree++
		} else if has {
			differ++
		}
	}
	for x, y := range pair(children(a), children(b), always) {
		more, less := likeness(x, y)
		agree, differ = agree+more, differ+less
	}
	return agree, differ
}

func always(_, _ *etree.Element) bool { return true }

// pair matches by identity, then those that do not contradict each other, and then, if
// loose allows, the most alike of the rest. Among equals, the order decides.
func pair(ours, theirs []*etree.Element, loose func(a, b *etree.Element) bool) pairs {
	type candidate struct {
		a, b *etree.Element
		rank int
	}
	const compatible, identical = 1 << 20, 1 << 21
	var candidates []candidate
	for _, a := range ours {
		for _, b := range theirs {
			one, two := kinship(a, b)
			if two {
				continue
			}
			agree, differ := likeness(a, b)
			rank := agree - differ
			switch {
			case one:
				rank += identical
			case differ == 0:
				rank += compatible
			case !loose(a, b):
				continue
			}
			candidates = append(candidates, candidate{a, b, rank})
		}
	}
	slices.SortStableFunc(candidates, func(x, y candidate) int { return y.rank - x.rank })
	found, taken := pairs{}, map[*etree.Element]bool{}
	for _, c := range candidates {
		if found[c.a] == nil && !taken[c.b] {
			found[c.a], taken[c.b] = c.b, true
		}
	}
	return found
}

// pairByPlace matches two declarations. What is unchanged in its place is paired first, so
// that an edit to one of several like devices, such as NICs without a MAC, goes to that one.
func pairByPlace(next, old []*etree.Element) pairs {
	found, rest, others := pairs{}, slices.Clone(next), slices.Clone(old)
	placeOf := func(e *etree.Element) int { return slices.Index(e.Parent().SelectElements(e.FullTag()), e) }
	for _, n := range next {
		place := placeOf(n)
		if i := slices.IndexFunc(old, func(o *etree.Element) bool { return sameTag(n, o) && placeOf(o) == place }); i >= 0 && Equivalent(n, old[i]) {
			found[n], rest, others = old[i], without(rest, n), without(others, old[i])
		}
	}
	maps.Copy(found, pair(rest, others, always))
	return found
}

// isSequence reports whether e is in a list whose order is its meaning.
func isSequence(e *etree.Element) bool {
	parent := e.Parent().Tag
	return parent == "os" && (e.Tag == "boot" || e.Tag == "initarg") || parent == "commandline" && e.Tag == "arg" || parent == "oemStrings"
}

// split separates e's children that are in sequences from the others.
func split(e *etree.Element) (sequence, others []*etree.Element) {
	for _, c := range children(e) {
		if isSequence(c) {
			sequence = append(sequence, c)
		} else {
			others = append(others, c)
		}
	}
	return sequence, others
}

func sameSequence(a, b []*etree.Element) bool {
	return slices.EqualFunc(a, b, func(x, y *etree.Element) bool {
		_, differ := likeness(x, y)
		return sameTag(x, y) && differ == 0
	})
}

// setSequence gives e copies of to in place of its own sequence.
func setSequence(e *etree.Element, to []*etree.Element) {
	old, _ := split(e)
	for _, item := range old {
		e.RemoveChild(item)
	}
	for _, item := range to {
		addCopy(e, item)
	}
}

// addCopy keeps e in its namespace, which it may have had from a parent that spells it another way.
func addCopy(parent, e *etree.Element) *etree.Element {
	added := e.Copy()
	if parent.AddChild(added); added.NamespaceURI() != e.NamespaceURI() {
		added.CreateAttr(strings.TrimSuffix("xmlns:"+e.Space, ":"), e.NamespaceURI())
	}
	return added
}
