package native

import (
	"encoding/json"
	"slices"
	"sync"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/machine"
)

// Review collects the provider's verdicts on the changes of one plan. While it is
// open, a fault does not fail the engine's plan, which would hide the faults that
// only the whole plan shows. Whoever opens it must refuse the plan instead.
type Review struct {
	mu       sync.Mutex
	open     bool
	verdicts []Verdict
}

// Verdict is what the provider makes of one planned change. The engine does not
// tell it the resource's address.
type Verdict struct {
	// What is "machine", "volume", "network" or "image".
	What string
	// Before and After are the resource's values as a plan's JSON has them. Before
	// is null for a create, and for the second half of a replacement.
	Before, After json.RawMessage
	Steps         machine.Plan
	// Open names the arguments that are not known until apply, and could restart a machine.
	Open   []string
	Faults []Fault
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

func (r *Review) isOpen() bool {
	if r == nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.open
}

func (o Options) review() *Review {
	if o.Unchecked {
		return nil
	}
	return o.Review
}

// hearing is the planning of one change. It reports to the review if one is open,
// and otherwise to the engine.
type hearing struct {
	*base
	Verdict
	reviewed bool
	diags    *diag.Diagnostics
	req      resource.ModifyPlanRequest
	resp     *resource.ModifyPlanResponse
}

func (b *base) hear(req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) *hearing {
	return &hearing{base: b, reviewed: b.review.isOpen(), diags: &resp.Diagnostics, req: req, resp: resp}
}

func (h *hearing) close() {
	if !h.reviewed || len(h.Faults) == 0 && h.resp.Plan.Raw.Equal(h.req.State.Raw) {
		return
	}
	h.What, h.Before, h.After = h.what, planJSON(h.req.State.Raw), planJSON(h.resp.Plan.Raw)
	h.review.mu.Lock()
	defer h.review.mu.Unlock()
	h.review.verdicts = append(h.review.verdicts, h.Verdict)
}

// refuse reports the faults in err, and whether there are any.
func (h *hearing) refuse(summary string, err error) bool {
	if !h.reviewed {
		return fail(h.diags, summary, err)
	}
	for _, fault := range machine.Split(err) {
		h.Faults = append(h.Faults, Fault{Summary: summary, Detail: sentence(fault.Error()), Err: fault})
	}
	return err != nil
}

// accept reports a driver's answer, and whether that was to accept the change.
func (h *hearing) accept(summary string, steps machine.Plan, err error) bool {
	var faults machine.Faults
	faults.Add(h.checkHolder(steps.Holder))
	faults.Add(err)
	if h.Steps = steps; h.refuse(summary, faults.Err()) {
		return false
	}
	warn(h.diags, steps.Notes)
	return true
}

// keepsProtected is refuseProtected for a plan. A review sees every deletion,
// also those that the provider is not asked about, and refuses them itself.
func (h *hearing) keepsProtected(protect types.Bool, name types.String, verb string) bool {
	if h.reviewed {
		return protect.ValueBool()
	}
	return h.refuseProtected(h.diags, protect, name, verb)
}
