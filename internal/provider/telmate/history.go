package telmate

import (
	"maps"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
)

// These are the notes in a guest's private state.
const (
	// importedNote is justImported until the first read, and goes with the first change.
	importedNote = "imported"
	justImported = "now"
	// inheritedNote lists the keys that the guest had, and its files did not, when it
	// was last made, changed or imported.
	inheritedNote = "inherited"
)

// history says which of a guest's keys are not its files' to remove.
type history struct {
	imported bool
	// isGuess says that upstream wrote the state, and left no list.
	isGuess  bool
	inherits func(key string) bool
}

func (t *guestType) historyOf(c *dialect.Call) history {
	keys, noted := c.Private.Notes[inheritedNote]
	past := history{imported: c.Private.Notes[importedNote] != "", isGuess: !noted}
	past.inherits = func(key string) bool {
		switch {
		case noted:
			return slices.Contains(strings.Fields(keys), key)
		case t.kind == machine.Container || strings.HasPrefix(key, "@"):
			return false
		}
		// 2.x removes nothing from a VM, so its state may hold anything of the template's. 3.x leaves only args.
		return t.release < v3 || key == "args"
	}
	return past
}

// spares reports whether a key stays as it is when the files do not have it.
func (past history) spares(key string, was setting) bool {
	return !was.exists() || was.traits&stays != 0 || was.isIgnored() || key == powerKey || past.inherits(key)
}

// noteInherited records the keys of a guest that its files do not speak of.
func noteInherited(c *dialect.Call, live view, want *encoding) {
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(live.keys)), func(key string) bool { return want.keys[key].exists() })
	c.Private.Notes[inheritedNote] = strings.Join(keys, " ")
}
