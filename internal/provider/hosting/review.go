package hosting

import (
	"encoding/json"
	"slices"
	"sync"

	"github.com/guestform/guestform/internal/machine"
)

// Review collects the provider's verdicts on the changes of one plan. While it is
// open, a fault does not fail the engine's plan, which would hide the faults that
// only the whole plan shows. Whoever opens it must refuse the plan instead.
type Review struct {
	mu       sync.Mutex
	open     bool
	verdicts []Verdict
	mayLose  func(volumeID, guestID string) bool
}

// Verdict is what the provider makes of one planned change. The engine does not
// tell it the resource's address.
type Verdict struct {
	// What is "machine", "volume", "network" or "image", or a dialect's resource type.
	What string
	// URL is the hypervisor of a dialect's resource, whose values do not name it.
	URL string
	// Before and After are the resource's values as a plan's JSON has them. Before
	// is null for a create, and for the second half of a replacement.
	Before, After json.RawMessage
	Steps         machine.Plan
	// Open names the arguments that are not known until apply, and could restart a machine.
	Open   []string
	Faults []Fault
	// Remade says that a guest of a dialect is replaced because it is not whole.
	Remade bool
	// Storage says that it is about a dialect's volume or pool.
	Storage bool
}

// Fault is a reason to refuse a change.
type Fault struct {
	// Summary and Detail are as the engine would show them.
	Summary, Detail string
	Err             error
}

// Open starts the review of a plan.
func (r *Review) Open() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open, r.verdicts = true, nil
}

// Close ends it, and returns the verdicts. From then on a fault is an error again.
func (r *Review) Close() []Verdict {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open = false
	return slices.Clone(r.verdicts)
}

// IsOpen is false for a nil Review.
func (r *Review) IsOpen() bool {
	if r == nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.open
}

// Add records a verdict.
func (r *Review) Add(v Verdict) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.verdicts = append(r.verdicts, v)
}

// Provide tells the apply which guests its plan lets lose which volumes. The provider sees
// one resource at a time, and cannot tell a stranger's guest from one that is changed next.
func (r *Review) Provide(mayLose func(volumeID, guestID string) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mayLose = mayLose
}

// MayLose is false without a plan that was checked.
func (r *Review) MayLose(volumeID, guestID string) bool {
	if r == nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.mayLose != nil && r.mayLose(volumeID, guestID)
}
