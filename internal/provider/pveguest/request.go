package pveguest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/wording"
)

// Request is a create or an update on its way to the driver.
type Request struct {
	proxmox.Desired
	// Notes are what its translation has to tell the user.
	Notes []machine.Note
}

// Notef adds a note.
func (r *Request) Notef(summary, format string, a ...any) {
	r.Notes = append(r.Notes, machine.Note{Summary: summary, Detail: fmt.Sprintf(format, a...)})
}

// Plan checks r against the cluster. ref is the guest of the call's state, if it has one.
func (r *Request) Plan(ctx context.Context, c *dialect.Call, ref proxmox.Ref, argumentOf Naming) (plan machine.Plan, err error) {
	if c.Prior().IsNull() {
		plan, err = Driver(c).PlanCreateGuest(ctx, r.Desired)
	} else {
		plan, err = Driver(c).PlanUpdateGuest(ctx, ref, r.Desired)
	}
	plan.Notes = append(r.Notes, plan.Notes...)
	return argumentOf.plan(plan, err)
}

// Naming returns the path of the argument behind a key, a slot or a word of the driver's.
type Naming func(name string) string

// Blame points the driver's faults at the arguments behind them.
func (argumentOf Naming) Blame(err error) error {
	var faults machine.Faults
	for _, fault := range machine.Split(err) {
		if name := machine.Blamed(fault); name != "" {
			fault = &machine.ArgError{Arg: argumentOf(name), Err: fault}
		}
		faults.Add(fault)
	}
	return faults.Err()
}

// plan puts the driver's answer in terms of top-level arguments. What the driver could
// do only with a new guest is refused: a dialect decides on replacement before it asks.
func (argumentOf Naming) plan(plan machine.Plan, err error) (machine.Plan, error) {
	if fixed := argumentOf.tops(plan.Replace); err == nil && len(fixed) > 0 {
		err = machine.Argf(plan.Replace[0], "Proxmox cannot change %s of a guest that exists: undo the edit; or, to delete it and make another, run `guestform taint ADDRESS`",
			wording.Series(fixed))
	}
	plan.Restart, plan.Replace = argumentOf.tops(plan.Restart), nil
	return plan, argumentOf.Blame(err)
}

func (argumentOf Naming) tops(names []string) (tops []string) {
	for _, name := range names {
		if top, _, _ := strings.Cut(argumentOf(name), "."); !slices.Contains(tops, top) {
			tops = append(tops, top)
		}
	}
	return tops
}
