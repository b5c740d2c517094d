package inventory

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"unicode"
	"unicode/utf8"
)

var (
	// Ansible reads ranges, ports and patterns into the other characters.
	notInHost  = regexp.MustCompile(`[^\w.-]`)
	notInGroup = regexp.MustCompile(`[^\p{L}\p{Nd}_]`)
)

// nameHosts returns a distinct name for each member: its own, unless another has that too,
// or a group of other hosts. Ansible would take the host where a play means the group.
func (inv *Inventory) nameHosts(members []Member) []string {
	names, uses := make([]string, len(members)), map[string]int{}
	for i, m := range members {
		names[i] = notInHost.ReplaceAllString(m.Name, "_")
		uses[names[i]]++
		for _, l := range labelsOf(m) {
			if l.group() != names[i] {
				uses[l.group()]++
			}
		}
	}
	for i, m := range members {
		if uses[names[i]] > 1 || isReserved(names[i]) {
			names[i] += "_" + digest(m.Resource, 3)
			inv.Notes = append(inv.Notes, fmt.Sprintf("%s is host %s, because the name %q is taken. A name of its own would be easier to use.", m.Resource, names[i], m.Name))
		}
	}
	return names
}

func isReserved(name string) bool {
	return slices.Contains([]string{"all", "ungrouped", "_meta"}, name)
}

// label is what a group is made from: a tag, a kind or a node.
type label struct{ what, text string }

func labelsOf(m Member) []label {
	labels := []label{{"kind", string(m.Kind)}, {"node", m.Node}}
	for _, tag := range m.Settings.Tags {
		labels = append(labels, label{"tag", tag})
	}
	return labels
}

// spelt returns the label before any character is replaced.
func (l label) spelt() string {
	first, _ := utf8.DecodeRuneInString(l.text)
	if l.what == "tag" && !unicode.IsDigit(first) && !isReserved(notInGroup.ReplaceAllString(l.text, "_")) {
		return l.text
	}
	return l.what + "_" + l.text
}

func (l label) group() string { return notInGroup.ReplaceAllString(l.spelt(), "_") }

// keeps reports whether l keeps a name that rivals, which include it, all come to. A
// kind or node goes before a tag, and a name that was valid before one that was not.
func (l label) keeps(rivals []label) bool {
	rank := func(l label) (n int) {
		if l.what != "tag" {
			n += 4
		}
		if l.group() == l.text {
			n += 2
		}
		if l.group() == l.spelt() {
			n++
		}
		return n
	}
	return !slices.ContainsFunc(rivals, func(other label) bool { return other != l && rank(other) >= rank(l) })
}

// group makes the groups. Two labels never share one, or a play would run on
// hosts that it was not meant for.
func (inv *Inventory) group(members []Member) {
	hosts, rivals := map[label][]string{}, map[string][]label{}
	for i, m := range members {
		for _, l := range labelsOf(m) {
			if l.text == "" || slices.Contains(hosts[l], inv.Hosts[i].Name) {
				continue
			} else if hosts[l] == nil {
				rivals[l.group()] = append(rivals[l.group()], l)
			}
			hosts[l] = append(hosts[l], inv.Hosts[i].Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(rivals)) {
		for _, l := range rivals[name] {
			g := Group{name, hosts[l]}
			if !l.keeps(rivals[name]) {
				g.Name += "_" + digest(l.what+" "+l.text, 3)
				inv.Notes = append(inv.Notes, fmt.Sprintf("The %s %q is group %s, because %s would stand for more than it. Rename one of them.", l.what, l.text, g.Name, name))
			}
			inv.Groups = append(inv.Groups, g)
		}
	}
}
