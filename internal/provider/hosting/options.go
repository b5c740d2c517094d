// Package hosting is what every provider of guestform's shares with the program
// that serves it: its options, the review of a whole plan, and the journal.
package hosting

import (
	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/progress"
)

// Options are what the program that hosts a provider gives it.
type Options struct {
	Version  string
	Progress progress.Sink
	// NameHeld hears of each planned name that is in use by something which the
	// plan may or may not delete. Only the whole plan can tell.
	NameHeld func(machine.NameTakenError)
	// Review, if not nil, takes the verdicts on planned changes while it is open.
	Review *Review
	// Configured hears how each provider block reaches its hypervisor.
	Configured func(url string, cfg hypervisor.Config)
	// Unchecked says that the engine's plan will not be applied, so a fault in it
	// must not stand in the way. It makes such a plan before each destroy.
	Unchecked bool
	Recovery  Recovery
}

// Recovery is the provider's part in the CLI's recovery from interrupted runs.
type Recovery struct {
	// Run is the apply that the journal's entries belong to.
	Run *owner.Run
	// CutShort hears the identity of each protected machine that the engine taints
	// only because its create was interrupted.
	CutShort func(identity string)
}

// Reviewer returns the review that hears of planned changes, or nil.
func (o Options) Reviewer() *Review {
	if o.Unchecked {
		return nil
	}
	return o.Review
}
