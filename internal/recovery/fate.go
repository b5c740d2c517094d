package recovery

import (
	"slices"

	"github.com/guestform/guestform/internal/owner"
)

// Fate is what becomes of an orphan that no resource matches.
type Fate int

const (
	// Held is for one that an import block takes, or that the state has under another URL.
	Held Fate = iota
	// Undecided is for one that a resource may yet turn out to mean.
	Undecided
	// Spared is for one that stays, unmanaged.
	Spared
	// Doomed is for one that the apply would delete, had it reached the state.
	Doomed
)

// Fate decides that of o. removed is what Removed returns.
func (p Plan) Fate(o *Orphan, state []owner.Object, removed []string) Fate {
	switch {
	case slices.ContainsFunc(p.Imports, o.is), slices.ContainsFunc(state, o.is),
		slices.ContainsFunc(state, func(held owner.Object) bool { return held.What == o.What && held.ID == o.ID }):
		return Held
	case slices.ContainsFunc(p.Wants, func(w Want) bool {
		// What an interrupted apply made is not waited for: its name may have come from a value that was lost too.
		return w.What == o.What && (w.URL == "" || w.IsVague() && !o.Lost || w.URL != o.URL && w.Name == o.Name && o.Name != "")
	}):
		return Undecided
	case !o.Lost || o.Protect || slices.Contains(removed, o.What) || slices.Contains(removed, wholeModule):
		return Spared
	}
	return Doomed
}
