package native

import (
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// hearing is the planning of one change. It reports to the review if one is open,
// and otherwise to the engine.
type hearing struct {
	*base
	hosting.Verdict
	reviewed bool
	diags    *diag.Diagnostics
	req      resource.ModifyPlanRequest
	resp     *resource.ModifyPlanResponse
}

func (b *base) hear(req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) *hearing {
	return &hearing{base: b, reviewed: b.review.IsOpen(), diags: &resp.Diagnostics, req: req, resp: resp}
}

func (h *hearing) close() {
	if !h.reviewed || len(h.Faults) == 0 && h.resp.Plan.Raw.Equal(h.req.State.Raw) {
		return
	}
	h.What, h.Before, h.After = h.what, hosting.PlanJSON(h.req.State.Raw), hosting.PlanJSON(h.resp.Plan.Raw)
	h.review.Add(h.Verdict)
}

// refuse reports the faults in err, and whether there are any.
func (h *hearing) refuse(summary string, err error) bool {
	if !h.reviewed {
		return fail(h.diags, summary, err)
	}
	for _, fault := range machine.Split(err) {
		h.Faults = append(h.Faults, hosting.Fault{Summary: summary, Detail: hosting.Sentence(fault.Error()), Err: fault})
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
