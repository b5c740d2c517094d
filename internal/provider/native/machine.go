package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/access"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/ready"
)

// machineResource is guestform_machine.
type machineResource struct{ base }

var (
	_ resource.ResourceWithModifyPlan     = (*machineResource)(nil)
	_ resource.ResourceWithValidateConfig = (*machineResource)(nil)
	_ resource.ResourceWithImportState    = (*machineResource)(nil)
)

// Create implements resource.Resource. A machine that exists goes into the state
// whatever happens next; with an error, the engine marks it as tainted.
func (r *machineResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	if !r.connected(&resp.Diagnostics) {
		return
	}
	diags := &resp.Diagnostics
	config, plan := machineIn(ctx, diags, req.Config.Raw), machineIn(ctx, diags, req.Plan.Raw)
	if diags.HasError() || fail(diags, r.cannot("create", plan.Name), r.settleKeys(&plan)) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(plan.timeouts().Create, machine.DefaultCreateTimeout))
	defer cancel()

	spec := r.updateSpec(config, plan, machineModel{})
	id, err := r.driver.Create(ctx, spec)
	fail(diags, r.cannot("create", plan.Name), explainTimeout(ctx, "create", err))
	if id == "" {
		r.opts.Progress.Finish(spec.Name, "", false)
		return
	}
	plan.Identity = text(id)
	if err == nil && spec.Running {
		r.await(ctx, diags, plan)
	}
	if diags.HasError() {
		r.noteCutShort(ctx, plan)
	}
	diags.Append(memo{Declared: config.declared(), Unready: diags.HasError()}.save(ctx, resp.Private)...)
	r.finish(ctx, diags, plan).store(ctx, diags, &resp.State.Raw)
	forgetUnknown(&resp.State)
}

// settleKeys picks the default keys, if the plan left them open.
func (r *machineResource) settleKeys(plan *machineModel) error {
	if !plan.SSHKeys.IsUnknown() {
		return nil
	}
	keys, err := access.DefaultKeys(r.project)
	plan.SSHKeys = listOf(keys)
	return err
}

func explainTimeout(ctx context.Context, which string, err error) error {
	switch {
	case err == nil || ctx.Err() == nil:
		return err
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("%w\nThe time allowed ran out: raise timeouts.%s", err, which)
	}
	return fmt.Errorf("interrupted; apply again to go on (%w)", err)
}

func (r *machineResource) await(ctx context.Context, diags *diag.Diagnostics, plan machineModel) {
	notes, err := ready.Wait(ctx, r.driver, r.project, plan.Identity.ValueString(), machine.Condition(plan.WaitFor.ValueString()), r.opts.Progress)
	warn(diags, notes)
	fail(diags, fmt.Sprintf("Machine %s exists, but is not ready", plan.Name), err)
}

// finish reads back a machine that plan was applied to, and returns its state.
func (r *machineResource) finish(ctx context.Context, diags *diag.Diagnostics, plan machineModel) machineModel {
	m, err := access.Locate(context.WithoutCancel(ctx), r.driver, r.project, plan.Identity.ValueString())
	if err != nil {
		if !diags.HasError() {
			fail(diags, r.cannot("read back", plan.Name), err)
		}
		r.opts.Progress.Finish(plan.Name.ValueString(), "", false)
		return plan
	}
	r.pin(diags, m)
	now := r.observed(plan, m)
	outcome := string(m.State)
	if m.Running && known(now.Address) {
		outcome += " at " + now.Address.ValueString()
	}
	r.opts.Progress.Finish(m.Name, outcome, !diags.HasError())
	if known(plan.Address) && known(now.Address) && (!plan.Address.Equal(now.Address) || known(plan.SSHPort) && !plan.SSHPort.Equal(now.SSHPort)) {
		diags.AddWarning(fmt.Sprintf("Machine %s has a new address", plan.Name),
			fmt.Sprintf("It is now at %s, port %s. Apply again to update the outputs.", now.Address, now.SSHPort))
	}
	return now.asPlanned(plan)
}

// pin writes the file that ssh_command trusts.
func (r *machineResource) pin(diags *diag.Diagnostics, m machine.Machine) {
	if err := access.Pin(r.project, m); err != nil {
		diags.AddWarning("Cannot record SSH host keys", fmt.Sprintf("ssh_command will not work from this folder: %v.", err))
	}
}

// Read implements resource.Resource.
func (r *machineResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	state := machineIn(ctx, &resp.Diagnostics, req.State.Raw)
	if resp.Diagnostics.HasError() || !r.online(&resp.Diagnostics) {
		return
	}
	r.noteManaged(state.ID)
	m, err := access.Locate(ctx, r.driver, r.project, state.Identity.ValueString())
	gone, err := r.gone(ctx, err, state)
	interrupted := r.journal.NoteRead(state.object(), gone)
	if gone {
		resp.State.RemoveResource(ctx)
	} else if !fail(&resp.Diagnostics, r.cannot("read", state.Name), err) {
		kept := readMemo(ctx, req.Private)
		kept.Interrupted, kept.Incomplete, kept.Unguarded = len(interrupted) > 0 || m.Untidy, m.Incomplete, m.Unguarded
		kept.WasRunning = slices.ContainsFunc(interrupted, func(e owner.Entry) bool { return e.Running })
		resp.Diagnostics.Append(kept.save(ctx, resp.Private)...)
		if m.Incomplete {
			// There is nothing left to protect, or not yet.
			state.Protect = types.BoolValue(false)
		}
		r.pin(&resp.Diagnostics, m)
		r.observed(state, m).store(ctx, &resp.Diagnostics, &resp.State.Raw)
	}
}

// Update implements resource.Resource.
func (r *machineResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	if !r.connected(&resp.Diagnostics) {
		return
	}
	diags := &resp.Diagnostics
	config, plan, state := machineIn(ctx, diags, req.Config.Raw), machineIn(ctx, diags, req.Plan.Raw), machineIn(ctx, diags, req.State.Raw)
	if diags.HasError() || fail(diags, r.cannot("change", state.Name), r.settleKeys(&plan)) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(plan.timeouts().Update, machine.DefaultUpdateTimeout))
	defer cancel()

	if fail(diags, r.cannot("change", state.Name), r.checkStillAsPlanned(ctx, state, plan)) {
		return
	}
	kept, spec := readMemo(ctx, req.Private), r.updateSpec(config, plan, state)
	finish, err := r.beginChange(state, kept.Adopted && spec.Running)
	if fail(diags, r.cannot("change", state.Name), err) {
		return
	}
	spec.Resume = kept.Interrupted
	done, err := r.driver.Update(ctx, state.Identity.ValueString(), spec)
	warn(diags, done.Notes)
	if fail(diags, r.cannot("change", state.Name), explainTimeout(ctx, "update", err)) {
		r.opts.Progress.Finish(state.Name.ValueString(), "", false)
		if !kept.Interrupted && !r.cutShort(ctx, state) {
			_ = finish() // the entry would only have the next apply look again
		}
		// Part of the change may have been made, and the state must say which.
		if m, err := access.Locate(context.WithoutCancel(ctx), r.driver, r.project, state.Identity.ValueString()); err == nil {
			r.observed(state, m).withStored(m).store(ctx, diags, &resp.State.Raw)
		}
		return
	}
	if plan.Running.ValueBool() && (done.Boots || kept.Unready || kept.Interrupted || r.lostVolume(state)) {
		r.await(ctx, diags, plan)
	}
	kept.Declared, kept.Unready = config.declared(), diags.HasError()
	kept.Interrupted, kept.WasRunning, kept.Unguarded = false, false, false
	fail(diags, r.cannot("change", state.Name), finish())
	diags.Append(kept.save(ctx, resp.Private)...)
	r.finish(ctx, diags, plan).store(ctx, diags, &resp.State.Raw)
	forgetUnknown(&resp.State)
}

// checkStillAsPlanned refuses a plan that the machine has outgrown. Applying it
// would undo someone's change, with a restart or a loss that it never mentioned.
func (r *machineResource) checkStillAsPlanned(ctx context.Context, state, plan machineModel) error {
	m, err := r.driver.Get(ctx, state.Identity.ValueString())
	if err != nil {
		return err
	}
	if outgrown(m, state, plan) {
		return errors.New("it was changed outside guestform since the state was last refreshed: plan again")
	}
	return nil
}

func outgrown(m machine.Machine, state, plan machineModel) bool {
	was, nodes := state.spec(), plan.spec().Nodes
	// A disk may have gone, as a volume that this apply deletes has.
	for name := range m.Disks {
		if _, seen := was.Disks[name]; !seen {
			return true
		}
	}
	strayed := m.Node != state.Node.ValueString() && len(nodes) > 0 && !slices.Contains(nodes, m.Node)
	return strayed || m.Name != was.Name || m.CPUs != was.CPUs || m.Memory != was.Memory || m.Firmware != was.Firmware || m.Storage != was.Storage ||
		!slices.Equal(m.NICs, was.NICs) || !slices.Equal(m.DNS, was.DNS) || !maps.Equal(m.Proxmox, was.Proxmox)
}

// gone is base.gone, which also takes another host behind the same URL for another hypervisor.
func (r *machineResource) gone(ctx context.Context, err error, state machineModel) (bool, error) {
	gone, err := r.base.gone(err, state.URL)
	// The id of an adopted container does not tell the driver where to look.
	if host, apart := r.driver.(interface{ CheckContainers(context.Context) error }); gone && apart && state.Kind.ValueString() == string(machine.Container) {
		if err := host.CheckContainers(ctx); err != nil {
			return false, err
		}
	}
	if host, single := r.driver.(machine.SingleHost); gone && single && known(state.Node) {
		if here, err := host.Node(ctx); err != nil {
			return false, err
		} else if here != state.Node.ValueString() {
			return false, fmt.Errorf("it was made on the host %s, and %s is now %q, which does not have it. Point url at that host; "+
				"or, to give up on this machine, run: guestform state rm ADDRESS", state.Node, r.driver.URL(), here)
		}
	}
	return gone, err
}

// Delete implements resource.Resource.
func (r *machineResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	if !r.connected(&resp.Diagnostics) {
		return
	}
	diags := &resp.Diagnostics
	state := machineIn(ctx, diags, req.State.Raw)
	if diags.HasError() || r.refuseProtected(diags, state.Protect, state.Name, "destroy") {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(state.timeouts().Delete, machine.DefaultDeleteTimeout))
	defer cancel()
	id := state.Identity.ValueString()
	_, err := r.driver.PowerState(ctx, id)
	if _, err = r.gone(ctx, err, state); err == nil {
		err = r.delete(ctx, state)
	}
	r.opts.Progress.Finish(state.Name.ValueString(), "destroyed", err == nil)
	if !fail(diags, r.cannot("destroy", state.Name), explainTimeout(ctx, "delete", err)) {
		access.Unpin(r.project, id)
	}
}

func (r *machineResource) delete(ctx context.Context, state machineModel) error {
	finish, err := r.beginChange(state, false)
	if err != nil {
		return err
	}
	if err = r.driver.Delete(ctx, state.Identity.ValueString()); err != nil && r.cutShort(ctx, state) {
		return err
	}
	return errors.Join(err, finish())
}

// ImportState implements resource.ResourceWithImportState. It takes an id or a name.
func (r *machineResource) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	if !r.connected(&resp.Diagnostics) {
		return
	}
	summary := r.cannot("import", text(req.ID))
	m, err := r.lookUp(ctx, req.ID)
	if fail(&resp.Diagnostics, summary, err) {
		return
	}
	inputs, err := r.driver.Inputs(ctx, m.ID)
	if fail(&resp.Diagnostics, summary, err) {
		return
	}
	resp.Diagnostics.Append(memo{Adopted: m.Adopted, Unready: r.recalled.Unready && m.Settings.WaitFor != machine.WaitNone}.save(ctx, resp.Private)...)
	r.observed(imported(m, inputs), m).store(ctx, &resp.Diagnostics, &resp.State.Raw)
}
