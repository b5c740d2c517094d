package dialect

import (
	"context"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

// StorageType is what the checks of a whole plan must know of a type that is a volume or a pool.
type StorageType struct {
	// What is "volume" or "pool".
	What string
	// View reads one from its attributes in a state or a plan.
	View func(Values) Stored
	// Dependants returns what stands in the way of deleting one.
	Dependants func(ctx context.Context, driver machine.Driver, v Values) ([]Dependant, error)
}

// Stored is a volume or a pool in common terms. What is not known is zero.
type Stored struct {
	// ID is the hypervisor's.
	ID, Pool, Name string
	Size           size.Bytes
	// Data says that it may hold what the files cannot make again.
	Data bool
}

// Dependant is a guest or a volume that needs a Stored.
type Dependant struct {
	// Guest is the ID of a guest, and Volume that of a volume.
	Guest, Volume string
	// Stops says that the guest must shut down to let go.
	Stops bool
	// Refusal is the error, unless the plan provides for it.
	Refusal error
}

// reviewed reports whether the faults in a planned change go to the review.
func (r *Resource) reviewed() bool { return r.Guest != nil || r.Storage != nil }

// MayLose reports whether the plan that is being applied provides for a guest's loss of a volume.
func (c *Call) MayLose(volumeID, guestID string) bool {
	return c.opts.Review.MayLose(volumeID, guestID)
}
