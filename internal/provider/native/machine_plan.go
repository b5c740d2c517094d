package native

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/reconcile"
	"github.com/guestform/guestform/internal/wording"
)

// ModifyPlan implements resource.ResourceWithModifyPlan. It writes the whole plan
// itself, from the configuration and the state.
func (r *machineResource) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	diags := &resp.Diagnostics
	config, state := machineIn(ctx, diags, req.Config.Raw), machineIn(ctx, diags, req.State.Raw)
	destroys, creates := req.Plan.Raw.IsNull(), req.State.Raw.IsNull()
	h := r.hear(req, resp)
	defer h.close()
	switch {
	case diags.HasError(), destroys && creates:
	case destroys:
		if !h.keepsProtected(state.Protect, state.Name, "destroy") {
			warnOfLoss(diags, state, "be destroyed", state.ownDisks())
		}
	case creates && h.refusesSuccessor(ctx, config.Name):
	case creates:
		plan := newMachine(config, r.url())
		plan.store(ctx, diags, &resp.Plan.Raw)
		reportDocuments(diags, config, true)
		warnOfLockout(faults{diags}, plan, machineModel{})
		if r.checking(diags) {
			hints := r.hints()
			hints.Measure = h.reviewed
			steps, err := r.driver.PlanCreate(ctx, plan.spec(), hints)
			if config.Disk.IsUnknown() {
				steps.Footprint.Root = steps.Footprint.ImageSize
			}
			if config.Storage.IsUnknown() || config.Kind.IsUnknown() || config.Linked.IsUnknown() || config.HA.IsUnknown() {
				steps.Footprint = onlyNodes(steps.Footprint)
			}
			h.accept(r.cannot("create", plan.Name), steps, err)
		}
	default:
		r.noteManaged(state.ID)
		h.markProtected(ctx, state.Protect)
		kept := readMemo(ctx, req.Private)
		plan := changedMachine(config, state, kept)
		// An unknown output is what makes the engine apply a plan with no edit in it.
		// A replaced volume has its old id, so its attachment shows no edit.
		if plan.unknownVolumes() > 0 || len(r.freshVolumes(plan)) > 0 {
			plan.Node = types.StringUnknown()
		}
		if planRepair(diags, config, &plan, kept); kept.Incomplete {
			resp.RequiresReplace = path.Paths{path.Root("identity")}
			plan.store(ctx, diags, &resp.Plan.Raw)
		} else if plan.store(ctx, diags, &resp.Plan.Raw); !resp.Plan.Raw.Equal(req.State.Raw) {
			resp.RequiresReplace = r.planChange(ctx, h, config, &plan, state)
			plan.store(ctx, diags, &resp.Plan.Raw)
		}
	}
}

// planInputs returns a nil config for a destroy, and a nil state for a create.
func planInputs[M any](ctx context.Context, req resource.ModifyPlanRequest, diags *diag.Diagnostics) (config, state *M, ok bool) {
	if !req.Plan.Raw.IsNull() {
		diags.Append(req.Config.Get(ctx, &config)...)
	}
	diags.Append(req.State.Get(ctx, &state)...)
	return config, state, !diags.HasError() && (config != nil || state != nil)
}

// onlyNodes returns f for a machine whose storage is not known until apply.
func onlyNodes(f machine.Footprint) (open machine.Footprint) {
	for _, site := range f.Sites {
		open.Sites = append(open.Sites, machine.Site{Node: site.Node})
	}
	return open
}

// planUpdate returns every fault of a change. A driver stops at the first, so each
// argument that it blames is put back, and it is asked again.
func (r *machineResource) planUpdate(ctx context.Context, config, plan, state machineModel, hints machine.Hints) (machine.Plan, error) {
	undo := map[string]func(){
		"name": func() { plan.Name = state.Name }, "image": func() { plan.Image = state.Image },
		"cpus": func() { plan.CPUs = state.CPUs }, "memory": func() { plan.Memory = state.Memory },
		"disk": func() { plan.Disk = state.Disk }, "disks": func() { plan.Disks = state.Disks },
		"storage": func() { plan.Storage = state.Storage }, "firmware": func() { plan.Firmware = state.Firmware },
		"networks": func() { plan.Networks = state.Networks }, "nodes": func() { plan.Nodes = state.Nodes },
		"libvirt": func() { plan.Libvirt = state.Libvirt }, "proxmox": func() { plan.Proxmox = state.Proxmox },
		"pool": func() { plan.Pool = state.Pool }, "tags": func() { plan.Tags = state.Tags },
		"firewall": func() { plan.Firewall = state.Firewall },
	}
	var faults machine.Faults
	for {
		steps, err := r.driver.PlanUpdate(ctx, state.Identity.ValueString(), r.updateSpec(config, plan, state), hints)
		faults.Add(err)
		arg := machine.Blamed(err)
		if undo[arg] == nil {
			return steps, faults.Err()
		}
		undo[arg]()
		delete(undo, arg)
	}
}

// planChange asks the driver what plan means, tells the user, and marks what will
// not be known until it is applied. It returns the arguments that force a replacement.
func (r *machineResource) planChange(ctx context.Context, h *hearing, config machineModel, plan *machineModel, state machineModel) path.Paths {
	diags, summary := h.diags, r.cannot("change", state.Name)
	if r.opts.Unchecked || r.outage.Cause != nil && !r.online(diags) || !r.connected(diags) {
		return nil
	}
	var steps machine.Plan
	guess, open := assumeUnchanged(*plan, state)
	// The plan also has an unknown MAC where it only waits for a default.
	if slices.ContainsFunc(config.nics(), func(n nicModel) bool { return n.MAC.IsUnknown() }) && !slices.Contains(open, "networks") {
		open = append(open, "networks")
	}
	hints := r.hints()
	hints.UnknownVolumes = plan.unknownVolumes()
	hints.CloudInitUnknown = slices.ContainsFunc(plan.cloudInit(), func(a argument) bool { return !wholly(a.value) }) ||
		!plan.UserDataWOVersion.IsNull() && !plan.UserDataWOVersion.Equal(state.UserDataWOVersion) && config.UserDataWO.IsUnknown()
	if steps.Replace = fixedForLife(*plan, state); len(steps.Replace) == 0 {
		var err error
		steps, err = r.planUpdate(ctx, config, guess, state, hints)
		if !h.accept(summary, steps, err) {
			return nil
		}
	}
	if !plan.sameCloudInit(state) {
		reportDocuments(diags, config, true)
	}
	warnOfLockout(faults{diags}, *plan, state)

	if len(steps.Replace) > 0 {
		if !h.keepsProtected(state.Protect, state.Name, "replace") {
			warnOfLoss(diags, state, "be replaced for its changed "+wording.Series(steps.Replace), state.ownDisks())
		}
		return replacedBy(steps.Replace, *plan)
	}
	if h.Open = open; len(steps.Lost) > 0 && state.Protect.ValueBool() {
		h.refuse(r.cannot("delete a disk of", state.Name), errors.New("it has protect = true. If you mean to lose the disk, apply protect = false first, on its own"))
	} else if len(steps.Lost) > 0 {
		warnOfLoss(diags, state, "lose data", steps.Lost)
	}
	warnOfDowntime(diags, *plan, state, steps, open)

	if move := steps.Migrate; move != nil {
		diags.AddWarning(fmt.Sprintf("Machine %s will migrate", state.Name), describeMove(*move))
	}
	if steps.Migrate != nil || !plan.Nodes.Equal(state.Nodes) || !plan.Spread.Equal(state.Spread) {
		plan.Node = types.StringUnknown()
	}
	if steps.Readdress || slices.Contains(open, "networks") || state.Address.IsNull() && !plan.Running.Equal(types.BoolValue(false)) {
		if plan.forgetAddresses(); plan.keepsStaticAddress(state) {
			// Other machines' user-data may refer to it.
			plan.Address = state.Address
		}
	}
	if !plan.JumpHost.Equal(state.JumpHost) {
		plan.SSHCommand = types.StringUnknown()
	}
	if steps.Relogin || state.HostKey.IsNull() && !plan.Running.Equal(types.BoolValue(false)) {
		plan.HostKey, plan.SSHCommand = types.StringUnknown(), types.StringUnknown()
	}
	return nil
}

// fixedForLife names the arguments that replace a machine without a driver's say:
// another kind, or a value that only a new machine can take and that is not known.
func fixedForLife(plan, state machineModel) (args []string) {
	for _, arg := range []argument{{"image", plan.Image}, {"privileged", plan.Privileged}, {"vm_id", plan.VMID}} {
		if arg.value.IsUnknown() {
			args = append(args, arg.name)
		}
	}
	if !plan.Kind.Equal(state.Kind) {
		args = append(args, "kind")
	}
	return args
}

// updateSpec is what to ask the driver for, given a plan and the state it changes.
func (s *session) updateSpec(config, plan, state machineModel) machine.Spec {
	plan.UserDataWO = config.UserDataWO
	// Where the plan kept a seal, the configuration has what it stands for.
	for _, pair := range [][2]*types.String{{&plan.UserData, &config.UserData}, {&plan.VendorData, &config.VendorData}, {&plan.NetworkConfig, &config.NetworkConfig}} {
		if reconcile.IsSealed(pair[0].ValueString()) {
			*pair[0] = *pair[1]
		}
	}
	if slices.ContainsFunc(plan.keys(), reconcile.IsSealed) {
		plan.SSHKeys = or(config.SSHKeys, plan.SSHKeys)
	}
	spec := plan.spec()
	spec.KeepUserData = known(plan.UserDataWOVersion) && plan.UserDataWOVersion.Equal(state.UserDataWOVersion)
	spec.CloudInitChanged = !plan.sameCloudInit(state)
	spec.KeepPower = !spec.Running && state.Running.Equal(plan.Running)
	spec.FreshVolumes = s.freshVolumes(plan)
	return spec
}

func (m machineModel) sameCloudInit(other machineModel) bool {
	return slices.EqualFunc(m.cloudInit(), other.cloudInit(), func(a, b argument) bool { return a.value.Equal(b.value) })
}

func (m machineModel) unknownVolumes() (count int) {
	for _, disk := range m.disks() {
		if disk.Volume.IsUnknown() {
			count++
		}
	}
	return count
}

// keepsStaticAddress reports whether m's first NIC has the static address that
// state is reached at.
func (m machineModel) keepsStaticAddress(state machineModel) bool {
	nics := m.nics()
	return len(nics) > 0 && known(state.Address) && nics[0].nic().Address.Addr().String() == state.Address.ValueString()
}

type argument struct {
	name  string
	value attr.Value
}

// cloudInit returns the arguments that on_cloud_init_change governs.
func (m machineModel) cloudInit() []argument {
	return []argument{
		{"user", m.User}, {"ssh_keys", m.SSHKeys}, {"user_data", m.UserData}, {"user_data_wo_version", m.UserDataWOVersion},
		{"vendor_data", m.VendorData}, {"network_config", m.NetworkConfig}, {"cloud_init_defaults", m.CloudInitDefaults},
	}
}

func replacedBy(causes []string, plan machineModel) (paths path.Paths) {
	for _, cause := range causes {
		if cause != "cloud-init" {
			paths.Append(path.Root(cause))
			continue
		}
		// The engine picks out those that differ.
		for _, arg := range plan.cloudInit() {
			paths.Append(path.Root(arg.name))
		}
	}
	return paths
}

// assumeUnchanged returns plan with the state's value for each argument that is
// not known until apply, and the names of those that could restart the machine.
func assumeUnchanged(plan, state machineModel) (guess machineModel, open []string) {
	guess = plan
	assume := func(name string, unknown bool) bool {
		if unknown {
			open = append(open, name)
		}
		return unknown
	}
	for name, pair := range map[string][2]*types.String{
		"name": {&guess.Name, &state.Name}, "memory": {&guess.Memory, &state.Memory}, "storage": {&guess.Storage, &state.Storage},
		"firmware": {&guess.Firmware, &state.Firmware}, "libvirt": {&guess.Libvirt, &state.Libvirt},
		"on_cloud_init_change": {&guess.OnCloudInitChange, &state.OnCloudInitChange},
	} {
		if assume(name, pair[0].IsUnknown()) {
			*pair[0] = *pair[1]
		}
	}
	if assume("cpus", plan.CPUs.IsUnknown()) {
		guess.CPUs = state.CPUs
	}
	if assume("linked", plan.Linked.IsUnknown()) {
		guess.Linked = state.Linked
	}
	if assume("nodes", !wholly(plan.Nodes) || plan.Spread.IsUnknown()) {
		guess.Nodes, guess.Spread = state.Nodes, state.Spread
	}
	if assume("proxmox", !wholly(plan.Proxmox)) {
		guess.Proxmox = state.Proxmox
	}
	if assume("dns", !wholly(plan.DNS)) {
		guess.DNS = state.DNS
	}
	if assume("networks", plan.Networks.IsUnknown() || slices.ContainsFunc(plan.nics(), func(n nicModel) bool { return !n.settled() })) {
		guess.Networks = state.Networks
	}
	if assume("disks", plan.Disks.IsUnknown()) {
		guess.Disks = state.Disks
	}
	// An unknown size is taken to stay. An unknown volume is another volume, so
	// whatever had its name leaves.
	old, disks := state.disks(), guess.disks()
	for name, d := range disks {
		if d.Size.IsUnknown() && known(old[name].Size) && !d.Volume.IsUnknown() {
			d.Size = old[name].Size
		}
		if assume("the path of disk "+name, d.Path.IsUnknown()) && known(old[name].Path) {
			d.Path = old[name].Path
		}
		disks[name] = d
	}
	guess.Disks = disksValue(disks)
	if assume("running", plan.Running.IsUnknown()) {
		guess.Running = state.Running
	}
	if !wholly(plan.Firewall) {
		guess.Firewall = state.Firewall
	}
	guess.HA, guess.Pool = orIfUnknown(plan.HA, state.HA), orIfUnknown(plan.Pool, state.Pool)
	slices.Sort(open)
	return guess, open
}
