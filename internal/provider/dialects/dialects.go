// Package dialects lists the upstream providers that guestform can stand in for.
package dialects

import (
	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/provider/bpg"
	"github.com/guestform/guestform/internal/provider/dialect"
)

// declarations are made only when they are needed, as some are large.
func declarations() map[project.Dialect]func() *dialect.Provider {
	return map[project.Dialect]func() *dialect.Provider{
		// A provider is listed with all of its lines, or not at all.
		project.BPG: bpg.Provider,
	}
}

// Of returns the declaration of a dialect, or nil if it is not served.
func Of(d project.Dialect) *dialect.Provider {
	if declare := declarations()[d]; declare != nil {
		return declare()
	}
	return nil
}
