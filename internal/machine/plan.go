package machine

import (
	"fmt"

	"github.com/guestform/guestform/internal/size"
)

// Hints tell a driver what only the engine knows about the plan being made.
type Hints struct {
	// NewNetworks are made by this plan before the machine is.
	NewNetworks []string
	// CloudInitUnknown says that a cloud-init input is not known until apply,
	// so it must be taken as changed.
	CloudInitUnknown bool
	// UnknownVolumes counts the volumes that are attached, and not known until apply.
	UnknownVolumes int
	// Measure asks for the Footprint of a new machine.
	Measure bool
}

// Plan is what a change means for the user.
type Plan struct {
	// Replace names the arguments that cannot change in place.
	Replace []string
	// Restart names the arguments for which a running machine restarts.
	Restart []string
	// Unplug names the disks that leave a running machine. It restarts if the
	// guest does not let go of them.
	Unplug []string
	// Lost lists the disks whose data is deleted.
	Lost []LostDisk
	// Migrate is set when the machine moves to another node.
	Migrate *Migration
	// Boots says that the guest boots, so there is something to wait for.
	Boots bool
	// Readdress says that the machine's addresses may change.
	Readdress bool
	// Relogin says that the user, the user's keys or the host key may change.
	Relogin bool
	// Notes are whatever else the user should know.
	Notes []Note
	// Holder is set when something else has the name that is asked for. That
	// is an error unless the same plan deletes the holder first.
	Holder *NameTakenError
	// Footprint is that of a new machine or volume. It and Holder are set as far
	// as they are known, also beside an error.
	Footprint Footprint
}

// Notef adds a note.
func (p *Plan) Notef(summary, format string, a ...any) {
	p.Notes = append(p.Notes, Note{Summary: summary, Detail: fmt.Sprintf(format, a...)})
}

// Migration is a move between nodes. In a plan, To is a forecast wherever more
// than one node is allowed.
type Migration struct {
	From, To string
	// Live says that the machine runs throughout. Restart says that it is running
	// and must stop for the move. A stopped machine has neither.
	Live, Restart bool
}

// LostDisk is a disk whose data a change deletes.
type LostDisk struct {
	Name string
	Size size.Bytes
}

// Note is a warning.
type Note struct {
	Summary string
	Detail  string
}
