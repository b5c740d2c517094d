package pveguest

import (
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/proxmox"
)

// convertedNote marks a container whose privileges have changed outside the project, as a restore can do.
const convertedNote = "converted"

// NoteConversion keeps a plan from taking a container's own change for an edit, which would replace it.
func NoteConversion(c *dialect.Call, prior dialect.Tree, g proxmox.Guest) {
	if g.Kind == machine.Container && prior.Get("unprivileged").Bool() != g.Config.Bool("unprivileged") {
		c.Private.Notes[convertedNote] = "yes"
	}
}

// IsConverted reports whether a refresh has found such a change.
func IsConverted(c *dialect.Call) bool { return c.Private.Notes[convertedNote] != "" }

// ErrPrivileges refuses files that disagree with a container that must not be replaced for it.
func ErrPrivileges(unprivileged bool) error {
	return machine.Argf("unprivileged", "the container has unprivileged = %t, which Proxmox cannot change: write that; "+
		"or, to delete it and make another, run `guestform taint ADDRESS`", unprivileged)
}
