package native

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/owner"
)

func (m machineModel) object() owner.Object {
	return owner.Object{What: owner.Machine, ID: m.Identity.ValueString()}
}

func (s *session) beginChange(state machineModel, running bool) (finish func() error, err error) {
	return s.journal.BeginChange(state.Name.ValueString(), state.Identity.ValueString(), running)
}

// planRepair plans what an earlier apply left undone. An unknown output is what makes
// the engine apply a plan with no edit in it.
func planRepair(diags *diag.Diagnostics, config machineModel, plan *machineModel, kept memo) {
	if kept.WasRunning && config.Running.IsNull() {
		// An imported machine otherwise keeps the power state that it is found in.
		plan.Running = types.BoolValue(true)
	}
	switch {
	case kept.Incomplete:
		plan.Identity = types.StringUnknown()
		diags.AddWarning(fmt.Sprintf("Machine %s will be made again", plan.Name), "An earlier apply left it half made or half deleted.")
	case kept.Unready && plan.Running.ValueBool():
		plan.Node = types.StringUnknown()
		diags.AddWarning(fmt.Sprintf("Machine %s was not ready after its last change", plan.Name),
			`The apply waits for it again. Mend the guest and restart it, or set wait_for = "none" to accept it as it is.`)
	case kept.Interrupted:
		plan.Node = types.StringUnknown()
		diags.AddWarning(fmt.Sprintf("The last change to machine %s did not finish", plan.Name), "The apply completes it, and removes what it left.")
	case kept.Unguarded:
		plan.Node = types.StringUnknown()
		diags.AddWarning(fmt.Sprintf("The firewall of machine %s is not as configured", plan.Name),
			"Its filters on the hypervisor differ from what its firewall and its networks call for. The apply puts them right, with no restart.")
	}
}

// cutShort reports whether work on a machine has failed for an interrupt, a timeout
// or a lost connection, so that the driver could not tidy up after it.
func (s *session) cutShort(ctx context.Context, m machineModel) bool {
	if ctx.Err() != nil {
		return true
	}
	_, err := s.driver.PowerState(ctx, m.Identity.ValueString())
	return err != nil
}

// noteCutShort tells the CLI of a protected machine whose create was interrupted.
func (s *session) noteCutShort(ctx context.Context, plan machineModel) {
	tell := s.opts.Recovery.CutShort
	if tell != nil && plan.Protect.ValueBool() && !errors.Is(ctx.Err(), context.DeadlineExceeded) && s.cutShort(ctx, plan) {
		tell(plan.Identity.ValueString())
	}
}
