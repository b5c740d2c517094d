// Package dialects lists the upstream providers that guestform can stand in for.
package dialects

import (
	"maps"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/provider/bpg"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/libvirt08"
	"github.com/guestform/guestform/internal/provider/libvirt09"
	"github.com/guestform/guestform/internal/provider/telmate"
)

// declarations are made only when they are needed, as some are large.
func declarations() map[project.Dialect]func() *dialect.Provider {
	return map[project.Dialect]func() *dialect.Provider{
		// A provider is listed with all of its lines, or not at all.
		project.BPG:       bpg.Provider,
		project.Libvirt08: libvirt08.Provider,
		project.Libvirt09: libvirt09.Provider,
		project.Telmate2:  telmate.Line2,
		project.Telmate3:  telmate.Line3,
	}
}

// Of returns the declaration of a dialect, or nil if it is not served.
func Of(d project.Dialect) *dialect.Provider {
	if declare := declarations()[d]; declare != nil {
		return declare()
	}
	return nil
}

// All returns every declaration, in the order of their names.
func All() (all []*dialect.Provider) {
	for _, d := range slices.SortedFunc(maps.Keys(declarations()), func(a, b project.Dialect) int {
		return strings.Compare(strings.ToLower(string(a)), strings.ToLower(string(b)))
	}) {
		all = append(all, Of(d))
	}
	return all
}
