package dialect

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/project"
)

// written returns a block of the files as a tree, and whether all of it is known.
func (f Fields) written(block project.Value) (object map[string]any, known bool) {
	object, known = map[string]any{}, block.IsKnown()
	for _, name := range block.Names() {
		field, declared := f[name]
		if !declared {
			continue
		}
		var list []any
		for _, part := range block.Each(name) {
			element, whole := field.written(part)
			list, known = append(list, element), known && whole
		}
		if (field.fields != nil || block.Get(name).IsList()) && (len(list) != 1 || list[0] != (Unknown{})) {
			object[name] = list
		} else if len(list) > 0 {
			object[name] = list[0]
		}
	}
	return object, known
}

func (f Field) written(v project.Value) (tree any, known bool) {
	switch {
	case f.fields != nil && (v.IsBlock() || v.IsObject()):
		return f.fields.written(v)
	case !v.IsKnown():
		return Unknown{}, false
	case v.IsObject():
		object, known := map[string]any{}, true
		for _, key := range v.Names() {
			object[key], known = v.Get(key).String(), known && v.Get(key).IsKnown()
		}
		return object, known
	}
	return v.String(), true
}

// RefusalsIn returns what a resource's block in the files uses that is not supported.
func (r *Resource) RefusalsIn(block project.Value) []Refusal {
	own := Fields{"id": String()}
	if r.Timeouts != nil {
		own["timeouts"] = Map(String())
	}
	return own.And(r.Fields).refusalsIn(block, project.IsMetaArgument)
}

// RefusalsIn is that of a Resource for the provider block.
func (p *Provider) RefusalsIn(block project.Value) []Refusal {
	return p.Fields.refusalsIn(block, func(name string) bool { return name == "alias" || name == "version" || name == "for_each" })
}

// undeclared returns the arguments in block that f lacks.
func (f Fields) undeclared(block project.Value, prefix string, isMeta func(string) bool) (found []Refusal) {
	for _, name := range block.Names() {
		field, declared := f[name]
		for _, part := range block.Each(name) {
			if !declared && (prefix != "" || !isMeta(name)) {
				found = append(found, Refusal{Path: prefix + name, Undeclared: true, At: part.At})
			} else if field.fields != nil && !field.unsupported && part.IsBlock() {
				found = append(found, field.fields.undeclared(part, prefix+name+".", isMeta)...)
			}
		}
	}
	return found
}

func (f Fields) refusalsIn(block project.Value, isMeta func(string) bool) []Refusal {
	object, _ := f.written(block)
	found := f.refusals(object, "")
	for i := range found {
		at, steps := block, strings.Split(found[i].Path, ".")
		for j := 0; j < len(steps); j++ {
			parts, index := at.Each(steps[j]), 0
			if j+1 < len(steps) {
				if n, err := strconv.Atoi(steps[j+1]); err == nil {
					index, j = n, j+1
				}
			}
			if index < len(parts) {
				at = parts[index]
			}
		}
		found[i].At = at.At
	}
	return append(found, f.undeclared(block, "", isMeta)...)
}

// SettingsIn is Settings for a provider block of the files. known is false if it takes
// the engine to work out some of the block.
func (p *Provider) SettingsIn(block project.Value) (settings Values, known bool, err error) {
	object, known := p.Fields.written(block)
	if !known {
		return Values{}, false, nil
	}
	data, _ := json.Marshal(object) // it holds only text
	settings, err = p.Settings(data)
	return settings, true, err
}
