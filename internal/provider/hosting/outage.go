package hosting

import (
	"cmp"
	"errors"
	"sync/atomic"
)

// OutageSummary heads the errors of an Outage.
const OutageSummary = "Cannot reach the hypervisor"

// Outage is why a provider has no hypervisor to ask.
type Outage struct {
	// Cause is nil unless connecting has failed.
	Cause    error
	reported atomic.Bool
}

// Once returns the cause to its first caller only, which is enough to fail a whole plan.
func (o *Outage) Once() error {
	if o.Cause == nil || o.reported.Swap(true) {
		return nil
	}
	return o.Cause
}

// Reason is the error for work that cannot be skipped.
func (o *Outage) Reason() error {
	return cmp.Or(o.Cause, errors.New("the provider's arguments are not known until apply: apply what they depend on first, with -target"))
}
