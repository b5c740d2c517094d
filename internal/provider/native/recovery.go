package native

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

// Recovery is the provider's part in the CLI's recovery from interrupted runs.
type Recovery struct {
	// Run is the apply that the journal's entries belong to.
	Run *owner.Run
	// CutShort hears the identity of each protected machine that the engine taints
	// only because its create was interrupted.
	CutShort func(identity string)
}

// connect reaches the hypervisor, and lets it finish what an interrupted run asked
// of it. Until then, a guest that is being made cannot be seen.
func (s *session) connect(ctx context.Context, driver machine.Driver) (err error) {
	if err := driver.Connect(ctx); err != nil {
		return err
	}
	if s.journal, err = s.project.Entries(); err != nil {
		return err
	}
	run := s.project.Run
	open := slices.DeleteFunc(slices.Clone(s.journal), func(e owner.Entry) bool {
		return e.URL != driver.URL() || e.Finished && e.Run == "" || run != nil && e.Run == run.ID
	})
	if len(open) == 0 {
		return nil
	}
	return driver.Settle(ctx, open)
}

// noteRead tells the journal that the state has o, and whether o is gone. It returns
// the entries of interrupted changes to o. A journal that cannot be written is left
// for the next create to report.
func (s *session) noteRead(o owner.Object, gone bool) (interrupted []owner.Entry) {
	for _, e := range s.journal {
		switch {
		case !e.Describes(o):
		case gone:
			_ = s.project.Forget(e.Token)
		case e.What == owner.Change:
			interrupted = append(interrupted, e)
		case e.Run != "" || !e.Finished:
			e.Run, e.Finished = "", true
			_ = s.project.Save(e)
		}
	}
	return interrupted
}

func (m machineModel) object() owner.Object {
	return owner.Object{What: owner.Machine, ID: m.Identity.ValueString()}
}

// beginChange journals that a machine is about to be changed or deleted. Unless
// finish is called, the next plan has it changed again, even if no argument differs.
// running says that the next plan must start it if the change leaves it off.
func (s *session) beginChange(state machineModel, running bool) (finish func() error, err error) {
	entry, err := s.project.Note(owner.Change, state.Name.ValueString(), s.driver.URL(), state.Identity.ValueString())
	if entry.Running = running; err == nil && running {
		err = s.project.Save(entry)
	}
	return func() error {
		err := s.project.Forget(entry.Token)
		for _, earlier := range s.journal {
			if earlier.What == owner.Change && earlier.Describes(state.object()) {
				err = errors.Join(err, s.project.Forget(earlier.Token))
			}
		}
		return err
	}, err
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
