package native

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/size"
)

// volumeResource is guestform_volume.
type volumeResource struct{ base }

var (
	_ resource.ResourceWithModifyPlan  = (*volumeResource)(nil)
	_ resource.ResourceWithImportState = (*volumeResource)(nil)
)

type volumeModel struct {
	Name    types.String `tfsdk:"name"`
	Size    types.String `tfsdk:"size"`
	Storage types.String `tfsdk:"storage"`
	Node    types.String `tfsdk:"node"`
	Protect types.Bool   `tfsdk:"protect"`
	ID      types.String `tfsdk:"id"`
	URL     types.String `tfsdk:"url"`
	Format  types.String `tfsdk:"format"`
	Path    types.String `tfsdk:"path"`
}

// Schema implements resource.Resource.
func (r *volumeResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema = schema.Schema{
		Version:             schemaVersion,
		MarkdownDescription: "A disk that outlives any machine. Attach it through a machine's `disks`.",
		Attributes: map[string]schema.Attribute{
			"name":    required("The volume's name in its pool. A change replaces it with an empty one.", notEmpty()...),
			"size":    required("A size, such as `50GiB`. It grows while in use, and never shrinks.", sizeOfAtLeast(size.MiB)...),
			"storage": defaulted("The libvirt pool or Proxmox storage. Default: on libvirt `default`; on Proxmox a shared one if there is one. A change replaces the volume with an empty one.", notEmpty()...),
			"node":    defaulted("The Proxmox node whose own storage holds it. A change replaces the volume with an empty one.", notEmpty()...),
			"protect": flag("`true` refuses to destroy or replace the volume. Default: `false`."),
			"id":      computed("`STORAGE/NAME`, or `NODE/STORAGE/NAME` on a Proxmox node's own storage."),
			"url":     urlAttribute(),
			"format":  computed("Its format, such as `qcow2` or `raw`."),
			"path":    computed("Where it is on the host."),
		},
	}
}

func (m volumeModel) volume() machine.Volume {
	return machine.Volume{ID: m.ID.ValueString(), Name: m.Name.ValueString(), Storage: m.Storage.ValueString(), Node: m.Node.ValueString(), Size: sizeOf(m.Size)}
}

// onOneNode reports whether the volume's id names a node.
func (m volumeModel) onOneNode() bool { return strings.Count(m.ID.ValueString(), "/") == 2 }

func (r *volumeResource) observed(old volumeModel, v machine.Volume) volumeModel {
	// Shared storage is on no one node, so there the argument only said where to ask.
	node := or(text(v.Node), orIfUnknown(old.Node, types.StringNull()))
	return volumeModel{
		Node: node, Name: text(v.Name), Size: diskSizeText(old.Size, v.Size), Storage: text(v.Storage), Protect: or(old.Protect, types.BoolValue(false)),
		ID: text(v.ID), URL: r.url(), Format: text(v.Format), Path: text(v.Path),
	}
}

// ModifyPlan implements resource.ResourceWithModifyPlan.
func (r *volumeResource) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	diags := &resp.Diagnostics
	plan, state, ok := planInputs[volumeModel](ctx, req, diags)
	h := r.hear(req, resp)
	defer h.close()
	if !ok {
		return
	} else if plan == nil {
		r.planLoss(h, *state, "destroy", "destroyed")
		return
	}
	plan.Protect = or(plan.Protect, types.BoolValue(false))
	if state == nil && h.refusesSuccessor(ctx, plan.Name) {
		return
	} else if state == nil {
		// An unknown id is what makes a machine attach the new volume.
		unknown := types.StringUnknown()
		placed := !plan.Storage.IsUnknown() && !plan.Node.IsUnknown()
		plan.Storage, plan.ID, plan.URL, plan.Format, plan.Path = or(plan.Storage, unknown), unknown, r.url(), unknown, unknown
		plan.Node = or(plan.Node, unknown)
		diags.Append(resp.Plan.Set(ctx, plan)...)
		if want := plan.volume(); r.checking(diags) {
			if !placed {
				// The name cannot be looked up while its pool may be unknown.
				want.Name = ""
			}
			steps, err := r.driver.PlanVolume(ctx, want)
			if !placed {
				steps.Footprint = machine.Footprint{}
			}
			h.accept(r.cannot("create", plan.Name), steps, err)
		}
		return
	}
	r.noteManaged(state.ID)
	h.markProtected(ctx, state.Protect)
	plan.Size, plan.Storage = respelt(state.Size, plan.Size, sameSize), or(plan.Storage, state.Storage)
	plan.Node = or(plan.Node, state.Node)
	plan.ID, plan.URL, plan.Format, plan.Path = state.ID, state.URL, state.Format, state.Path
	diags.Append(resp.Plan.Set(ctx, plan)...)
	if r.opts.Unchecked {
		return
	}
	if !plan.Name.Equal(state.Name) || !plan.Storage.Equal(state.Storage) || state.onOneNode() && !plan.Node.Equal(state.Node) {
		resp.RequiresReplace = path.Paths{path.Root("name"), path.Root("storage"), path.Root("node")}
		r.planLoss(h, *state, "replace", "replaced")
	} else if known(plan.Size) {
		h.refuse(r.cannot("change", state.Name), machine.CheckGrowth("size", "the volume", sizeOf(state.Size), sizeOf(plan.Size)))
	}
}

func (r *volumeResource) planLoss(h *hearing, state volumeModel, verb, fate string) {
	if !h.keepsProtected(state.Protect, state.Name, verb) {
		h.diags.AddWarning(fmt.Sprintf("Volume %s will be %s", state.Name, fate),
			fmt.Sprintf("The data on it (%s) will be lost. A machine that still has it attached restarts without it first.", sizeOf(state.Size)))
	}
}

// Create implements resource.Resource.
func (r *volumeResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	plan, ok := applyInput[volumeModel](ctx, r.session, req.Plan.Get, &resp.Diagnostics)
	if !ok {
		return
	}
	v, err := r.driver.CreateVolume(ctx, plan.volume())
	if fail(&resp.Diagnostics, r.cannot("create", plan.Name), err); v.ID != "" {
		r.noteVolume(&r.newVolumes, v.ID)
		resp.Diagnostics.Append(memo{StorageID: v.StorageID}.save(ctx, resp.Private)...)
		resp.Diagnostics.Append(resp.State.Set(ctx, r.observed(plan, v))...)
		if plan.Protect.ValueBool() {
			fail(&resp.Diagnostics, r.cannot("create", plan.Name), r.project.Protect(owner.Object{What: owner.Volume, URL: r.driver.URL(), ID: v.ID}))
		}
	}
}

// get finds the volume in state. Its id is only a name, so under another URL it
// counts only if it is in the very same pool.
func (r *volumeResource) get(ctx context.Context, state volumeModel, kept memo) (v machine.Volume, gone bool, err error) {
	v, err = r.driver.GetVolume(ctx, state.ID.ValueString())
	if err == nil && !state.URL.Equal(r.url()) && v.StorageID != kept.StorageID {
		err = machine.ErrNotFound
	}
	gone, err = r.gone(err, state.URL)
	return v, gone, err
}

// Read implements resource.Resource.
func (r *volumeResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var state volumeModel
	if resp.Diagnostics.Append(req.State.Get(ctx, &state)...); resp.Diagnostics.HasError() || !r.online(&resp.Diagnostics) {
		return
	}
	r.noteManaged(state.ID)
	v, gone, err := r.get(ctx, state, readMemo(ctx, req.Private))
	if r.journal.NoteRead(owner.Object{What: owner.Volume, URL: state.URL.ValueString(), ID: state.ID.ValueString()}, gone); gone {
		resp.State.RemoveResource(ctx)
	} else if !fail(&resp.Diagnostics, r.cannot("read", state.Name), err) {
		resp.Diagnostics.Append(memo{StorageID: v.StorageID}.save(ctx, resp.Private)...)
		resp.Diagnostics.Append(resp.State.Set(ctx, r.observed(state, v))...)
	}
}

// Update implements resource.Resource.
func (r *volumeResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	plan, ok := applyInput[volumeModel](ctx, r.session, req.Plan.Get, &resp.Diagnostics)
	if !ok {
		return
	}
	v, gone, err := r.get(ctx, plan, readMemo(ctx, req.Private))
	if gone {
		err = errors.New("it was deleted after the plan was made: plan again")
	} else if err == nil {
		v, err = r.driver.GrowVolume(ctx, plan.volume())
	}
	if !fail(&resp.Diagnostics, r.cannot("change", plan.Name), err) {
		plan.Size = diskSizeText(plan.Size, v.Size)
		resp.Diagnostics.Append(resp.State.Set(ctx, plan)...)
	}
}

// Delete implements resource.Resource.
func (r *volumeResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	if !r.connected(&resp.Diagnostics) {
		return
	}
	var state volumeModel
	diags := &resp.Diagnostics
	if diags.Append(req.State.Get(ctx, &state)...); diags.HasError() || r.refuseProtected(diags, state.Protect, state.Name, "destroy") {
		return
	}
	_, _, err := r.get(ctx, state, readMemo(ctx, req.Private))
	if err == nil {
		r.noteVolume(&r.oldVolumes, state.ID.ValueString())
		err = r.driver.DeleteVolume(ctx, state.ID.ValueString())
	}
	fail(diags, r.cannot("destroy", state.Name), err)
}

// ImportState implements resource.ResourceWithImportState. It takes the id.
func (r *volumeResource) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	if r.connected(&resp.Diagnostics) {
		args := r.recalled
		resp.Diagnostics.Append(resp.State.Set(ctx, volumeModel{ID: text(req.ID), URL: r.url(), Protect: types.BoolValue(args.Protect), Node: text(args.Node)})...)
	}
}
