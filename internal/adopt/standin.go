package adopt

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/guestform/guestform/internal/image"
)

// A stand-in is a value with the shape of a resource that has left, for what
// still refers to that. All are in one local value of the root, and each module
// gets its share through a variable.

func standInName(address string) string { return strings.Replace(address, ".", "_", 1) }

// standInsOf returns what holds the stand-ins inside m.
func (a *adoption) standInsOf(m *module) string {
	if m == a.tree.root() {
		return "local." + a.stem
	}
	return "var." + a.stem
}

// wanted reports whether m, or a module that it calls, refers to a stand-in.
func (r redirection) wanted(m *module, callers ...*module) bool {
	if m == nil || slices.Contains(callers, m) {
		return false
	}
	return slices.ContainsFunc(r.leaving, func(u *unit) bool { return u.module == m && r.needed[u] != nil }) ||
		slices.ContainsFunc(sortedKeys(m.calls), func(name string) bool { return r.wanted(m.calls[name].child, append(callers, m)...) })
}

func (r redirection) writeStandIns() {
	for _, m := range keep(r.tree, func(m *module) bool { return r.wanted(m) }) {
		if m == r.tree.root() {
			r.notef("The literals in local.%s are copied from the state, and will not follow the guests. Replace them with guestform_machine attributes when you can.", r.stem)
			r.add(m, r.stem+".tf", "# What the files still read of the old resources. A literal is the value that the state had.\n"+
				arguments{r.stem + " = " + r.standIns(m, r.objects, 0)}.block("locals"))
		} else {
			r.add(m, r.stem+".tf", arguments{
				"description = " + quote("What this module still reads of the resources that guestform adopted."), "type = any",
			}.block("variable "+quote(r.stem)))
		}
		for _, name := range sortedKeys(m.calls) {
			c := m.calls[name]
			if !r.wanted(c.child) {
				continue
			}
			line := r.stem + " = " + r.standInsOf(m) + "." + standInName("module."+name)
			if c.argument("count") != nil {
				line += "[count.index]"
			} else if c.argument("for_each") != nil {
				line += "[each.key]"
			}
			if c.syntax == nil {
				r.leftf(c.DefRange, "give this module the argument %s, which adopt cannot do in JSON", line)
			} else {
				c.addArgument(line)
			}
		}
	}
}

// standIns returns those of one instance of m. It has these objects, and lies
// depth calls below the root.
func (r redirection) standIns(m *module, objects []*object, depth int) string {
	var entries arguments
	for _, u := range keep(r.leaving, func(u *unit) bool { return u.module == m && r.needed[u] != nil }) {
		own := keep(objects, func(o *object) bool { return slices.Contains(u.objects, o) })
		entries.set(true, standInName(u.address), shaped(own, func(o *object) cty.Value { return o.key }, func(one []*object) string {
			return one[0].standIn(r.needed[u])
		}))
	}
	for _, name := range sortedKeys(m.calls) {
		if child := m.calls[name].child; r.wanted(child) {
			inside := keep(objects, func(o *object) bool { return len(o.hops) > depth && o.hops[depth].name == name })
			each := func(some []*object) string { return r.standIns(child, some, depth+1) }
			if c := m.calls[name]; len(inside) == 0 && c.argument("count") == nil && c.argument("for_each") == nil {
				entries.set(true, standInName("module."+name), each(nil))
			} else {
				entries.set(true, standInName("module."+name), shaped(inside, func(o *object) cty.Value { return o.hops[depth].key }, each))
			}
		}
	}
	return enclose("{", entries, "}")
}

// shaped groups objects by their keys, and writes the groups as one value, a list
// or a map, as count and for_each do.
func shaped(objects []*object, keyOf func(*object) cty.Value, write func([]*object) string) string {
	if len(objects) == 0 {
		return "[]"
	}
	groups := map[string][]*object{}
	for _, o := range objects {
		groups[asText(keyOf(o))] = append(groups[asText(keyOf(o))], o)
	}
	var lines []string
	switch keyOf(objects[0]).Type() {
	case cty.String:
		for _, key := range sortedKeys(groups) {
			lines = append(lines, objectKey(key)+" = "+write(groups[key]))
		}
		return enclose("{", lines, "}")
	case cty.Number:
		for key, group := range groups {
			index, _ := strconv.Atoi(key)
			for len(lines) <= index {
				lines = append(lines, "null,")
			}
			lines[max(index, 0)] = write(group) + ","
		}
		return enclose("[", lines, "]")
	}
	return write(objects)
}

func (o *object) standIn(needed map[string]bool) string {
	var entries arguments
	for _, name := range sortedKeys(needed) {
		if path := []string{name}; o.at(name) != cty.NilVal && !o.isSecret(path) {
			entries.set(true, objectKey(name), o.expression(path))
		}
	}
	return enclose("{", entries, "}")
}

// expression returns HCL for the value at path, without the secrets inside it.
func (o *object) expression(path []string) string {
	if twin := o.twin(path); twin != "" {
		return twin
	}
	var parts []string
	switch value := o.at(path...); {
	case value.Type().IsObjectType():
		for _, name := range sortedKeys(value.Type().AttributeTypes()) {
			if inner := append(slices.Clip(path), name); !o.isSecret(inner) {
				parts = append(parts, objectKey(name)+" = "+o.expression(inner))
			}
		}
		return enclose("{", parts, "}")
	case value.Type().IsTupleType():
		for i := range value.LengthInt() {
			if inner := append(slices.Clip(path), strconv.Itoa(i)); o.isSecret(inner) {
				parts = append(parts, "null")
			} else {
				parts = append(parts, o.expression(inner))
			}
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case value.Type() == cty.String:
		return quote(value.AsString())
	default:
		return string(hclwrite.TokensForValue(value).Bytes())
	}
}

var secretName = regexp.MustCompile(`passw|secret|token|private_key|^(user|vendor|meta)_data$|^(source_raw|content|xml|cmdline|environment_variables)$`)

// isSecret reports whether the value at path must stay out of the files.
func (o *object) isSecret(path []string) bool {
	value, joined := o.at(path...), strings.Join(path, ".")
	if value == cty.NilVal || value.IsNull() || value.RawEquals(cty.StringVal("")) {
		return false
	}
	text := asText(value)
	return slices.ContainsFunc(path, secretName.MatchString) || strings.Contains(text, "://") && image.Redact(text) != text ||
		slices.ContainsFunc(o.Sensitive, func(sensitive string) bool { return covers(sensitive, joined) })
}

// inRoot reports whether the root module can refer to g by its address.
func (g *guest) inRoot() bool {
	return g != nil && strings.HasPrefix(g.address, machineType+".") && !strings.Contains(g.address, "[")
}

// twin returns the native attribute that means what o's at path does, and has the
// very same value.
func (o *object) twin(path []string) string {
	value, g := o.at(path...), o.guest
	names := keep(path, func(step string) bool { _, err := strconv.Atoi(step); return err != nil })
	if value == cty.NilVal || len(names) == 0 || !g.inRoot() {
		return ""
	}
	native := map[string]cty.Value{
		"id": cty.StringVal(g.PublicID), "name": cty.StringVal(g.Name), "node": cty.StringVal(g.Node), "cpus": cty.NumberIntVal(int64(g.CPUs)),
	}
	if g.VMID != 0 {
		native["vm_id"] = cty.NumberIntVal(int64(g.VMID))
	}
	if len(g.Addresses) > 0 {
		native["address"] = cty.StringVal(g.Addresses[0].String())
	}
	candidates := twinsOf(names[len(names)-1])
	for i, nic := range g.NICs {
		mac := "networks[" + strconv.Itoa(i) + "].mac"
		native[mac], candidates = cty.StringVal(nic.MAC), append(candidates, mac)
	}
	for _, attribute := range candidates {
		if now, has := native[attribute]; has && now.RawEquals(value) {
			return g.address + "." + attribute
		}
	}
	return ""
}
