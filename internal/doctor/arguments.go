package doctor

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agext/levenshtein"

	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/provider/dialects"
)

// vocabulary holds the names that each resource and block takes, parted by spaces.
type vocabulary map[string]string

func (v vocabulary) names(path ...string) []string { return strings.Fields(v[strings.Join(path, ".")]) }

func vocabularyOf(dialect project.Dialect) vocabulary {
	if p := dialects.Of(dialect); p != nil {
		return declaredArguments(p)
	}
	return nil
}

func (e *exam) vocabulary(dialect project.Dialect) vocabulary {
	if _, made := e.vocabularies[dialect]; !made {
		e.vocabularies[dialect] = vocabularyOf(dialect)
	}
	return e.vocabularies[dialect]
}

// kind returns r's type without its provider's prefix.
func kind(r *project.Resource) string {
	// bpg's proxmox_vm is another resource than its proxmox_virtual_environment_vm.
	if r.Type == "proxmox_vm" {
		return r.Type
	}
	_, rest, _ := strings.Cut(r.Type, "_")
	return strings.TrimPrefix(rest, "virtual_environment_")
}

// hasOwnSchema reports whether r is for libvirt 0.9.0, which is unlike the rest of its line.
func hasOwnSchema(r *project.Resource) bool {
	return r.Provider.Dialect == project.Libvirt09 && r.Provider.Version == "0.9.0"
}

// checkArguments finds misspelt arguments. Releases differ, so a name that merely
// is not listed passes, unless it belongs to the other line of its provider.
func (e *exam) checkArguments(r *project.Resource) {
	dialect := r.Provider.Dialect
	known := e.vocabulary(dialect)
	if known == nil || hasOwnSchema(r) {
		return
	}
	other := map[project.Dialect]project.Dialect{
		project.Libvirt08: project.Libvirt09, project.Libvirt09: project.Libvirt08, project.Telmate2: project.Telmate3, project.Telmate3: project.Telmate2,
	}[dialect]
	var foreign []string
	var first project.Position
	r.Walk(func(path []string, v project.Value) {
		name := strings.TrimRight(path[len(path)-1], "0123456789")
		names := known.names(append([]string{kind(r)}, path[:len(path)-1]...)...)
		switch {
		case len(names) == 0 || slices.Contains(names, name):
		case len(path) == 1 && slices.Contains(e.vocabulary(other).names(kind(r)), name):
			e.explained[v.At] = true
			if foreign = append(foreign, name); first.File == "" || v.At.Line < first.Line {
				first = v.At
			}
		case dialect == project.Libvirt09 && len(path) > 1:
			// These are keys of objects, of which the engine hands a provider only those that it knows.
			fix := "Remove it."
			if meant := slipFor(name, names); meant != "" {
				fix = fmt.Sprintf("Write %s, or remove it.", meant)
			}
			e.explained[v.At] = true
			e.add(Warning, UnknownArgument, v.At, fmt.Sprintf("%s has no argument %s, and the engine drops it without a word.", r.Type, strings.Join(path, ".")), fix)
		case slipFor(name, names) != "":
			e.explained[v.At] = true
			e.add(Error, UnknownArgument, v.At, fmt.Sprintf("%s has no argument %s.", r.Type, strings.Join(path, ".")), fmt.Sprintf("Write %s.", slipFor(name, names)))
		}
	})
	if foreign != nil {
		pin := map[project.Dialect]string{project.Libvirt08: "~> 0.8.0", project.Libvirt09: "~> 0.9.1", project.Telmate2: "2.9.14", project.Telmate3: "3.0.2-rc09"}[other]
		e.add(Error, ProviderVersion, first, fmt.Sprintf("%s is written for %s (%s), and the project uses %s.", r.Block(), other, strings.Join(slices.Compact(foreign), ", "), dialect),
			fmt.Sprintf("Set version = %q in required_providers and run `guestform init -upgrade`, or rewrite the resource for %s.", pin, dialect))
	}
	if dialect != project.Libvirt09 {
		e.checkIgnored(r, known)
	}
}

// slipFor returns the name that word most likely stands for, or "".
func slipFor(word string, names []string) string {
	best, bound := "", min(2, len(word)/4)+1
	for _, name := range names {
		for _, form := range []string{name, strings.TrimSuffix(name, "_id"), strings.TrimSuffix(name, "_name"), strings.TrimSuffix(name, "s")} {
			if d := levenshtein.Distance(strings.ToLower(word), form, nil); d < bound {
				best, bound = name, d
			}
		}
	}
	return best
}

// checkIgnored finds a key where ignore_changes needs the index of a block.
func (e *exam) checkIgnored(r *project.Resource, known vocabulary) {
	for _, ignored := range r.IgnoredChanges() {
		block, mended, whole := []string{kind(r)}, "", ""
		for i, step := range ignored.Steps {
			if _, err := strconv.Atoi(step); err == nil {
				mended += "[" + step + "]"
				continue
			}
			if i > 0 && !strings.HasSuffix(mended, "]") && len(known.names(block...)) > 0 {
				if whole == "" {
					whole = mended[1:]
				}
				mended += "[0]"
			}
			block, mended = append(block, step), mended+"."+step
		}
		if whole != "" {
			e.add(Warning, IgnoreChanges, ignored.At,
				fmt.Sprintf("%s is a list of blocks, so a name cannot select from it: this ignores changes to all of %[1]s.", whole), fmt.Sprintf("Write %s.", mended[1:]))
		}
	}
}
