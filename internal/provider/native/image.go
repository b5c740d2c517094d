package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

// imageResource is guestform_image. A changed id replaces every machine made from
// it, so the id outlasts everything but a new source or checksum.
type imageResource struct{ base }

var (
	_ resource.ResourceWithModifyPlan  = (*imageResource)(nil)
	_ resource.ResourceWithImportState = (*imageResource)(nil)
)

type imageModel struct {
	Source     types.String `tfsdk:"source"`
	Checksum   types.String `tfsdk:"checksum"`
	Storage    types.String `tfsdk:"storage"`
	Kind       types.String `tfsdk:"kind"`
	Name       types.String `tfsdk:"name"`
	Node       types.String `tfsdk:"node"`
	TemplateID types.Int64  `tfsdk:"template_id"`
	ID         types.String `tfsdk:"id"`
	URL        types.String `tfsdk:"url"`
	Path       types.String `tfsdk:"path"`
	Format     types.String `tfsdk:"format"`
	Size       types.String `tfsdk:"size"`
}

// Schema implements resource.Resource.
func (r *imageResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema = schema.Schema{
		Version: schemaVersion,
		MarkdownDescription: "One build of an image, kept on the hypervisor, so that machines made months apart start from the same bytes. " +
			"On Proxmox it is a template, which people can clone too. " +
			"Replacing it with other content replaces the machines that use its `id`.",
		Attributes: map[string]schema.Attribute{
			"source": required("A catalogue name, a URL or a local path. A change replaces the image, unless `checksum` is a hash that stays.", notEmpty()...),
			"checksum": optional("`sha256:HEX`, `sha512:HEX` or the URL of a checksum file, for the bytes as published. "+
				"Changing one checksum for another replaces the image.", notEmpty()...),
			"storage":     optional("The Proxmox storage, or the libvirt pool to upload it to unless the host has these bytes already.", notEmpty()...),
			"kind":        optional("`vm`, the default, or `container` for a container's root archive or Proxmox template. A change replaces the image.", oneOf(machine.VM, machine.Container)),
			"name":        optional("The name of the Proxmox template.", notEmpty()...),
			"node":        optional("The Proxmox node to put it on.", notEmpty()...),
			"template_id": schema.Int64Attribute{Computed: true, MarkdownDescription: "The id of the Proxmox template."},
			"id":          computed("`sha256:` and the digest of the unpacked image, or a Proxmox container template's volume id. Give it to a machine as `image`."),
			"url":         urlAttribute(),
			"path":        computed("Where it is on the host."),
			"format":      computed("Its format, such as `qcow2` or `raw`."),
			"size":        computed("The size of the disk in it, which is the least `disk` of a machine."),
		},
	}
}

func (m imageModel) spec() machine.ImageSpec {
	return machine.ImageSpec{
		Source: m.Source.ValueString(), Checksum: m.Checksum.ValueString(), Storage: m.Storage.ValueString(),
		Kind: machine.Kind(cmp.Or(m.Kind.ValueString(), string(machine.VM))), Name: m.Name.ValueString(), Node: m.Node.ValueString(),
	}
}

func (m imageModel) label() types.String {
	if !known(m.Source) {
		return m.Source
	}
	return text(image.Redact(m.Source.ValueString()))
}

func (r *imageResource) observed(m imageModel, img machine.Image) imageModel {
	m.ID, m.URL, m.Path, m.Format = text(img.ID), r.url(), text(img.Path), text(img.Format)
	m.Size, m.TemplateID = types.StringNull(), types.Int64Null()
	if img.VirtualSize != 0 {
		m.Size = text(img.VirtualSize.RoundUp().String())
	}
	if img.TemplateID != 0 {
		m.TemplateID = types.Int64Value(int64(img.TemplateID))
	}
	return m
}

// ModifyPlan implements resource.ResourceWithModifyPlan.
func (r *imageResource) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	diags := &resp.Diagnostics
	plan, state, ok := planInputs[imageModel](ctx, req, diags)
	if !ok || plan == nil {
		return
	}
	h := r.hear(req, resp)
	defer h.close()
	unknown := types.StringUnknown()
	if state == nil {
		plan.ID, plan.URL, plan.Path, plan.Format, plan.Size = unknown, r.url(), unknown, unknown, unknown
		plan.TemplateID = types.Int64Unknown()
		if r.checking(diags) && known(plan.Source) && !plan.Kind.IsUnknown() {
			id, err := r.driver.PlanImage(ctx, plan.spec())
			if gauge, ok := r.driver.(machine.Gauge); ok && err == nil && h.reviewed && req.Config.Raw.IsFullyKnown() {
				h.Steps.Footprint, err = gauge.ImageFootprint(ctx, plan.spec())
			}
			h.refuse(r.cannot("create", plan.label()), err)
			// A container template's id also depends on where it goes.
			if plan.spec().Kind != machine.Container || req.Config.Raw.IsFullyKnown() {
				plan.ID = or(text(id), unknown)
			}
		}
		diags.Append(resp.Plan.Set(ctx, plan)...)
		return
	}
	plan.ID, plan.URL, plan.Path, plan.Format, plan.Size, plan.TemplateID = state.ID, state.URL, state.Path, state.Format, state.Size, state.TemplateID
	if state.Path.IsNull() || !plan.Storage.Equal(state.Storage) || !plan.Node.Equal(state.Node) {
		plan.Path, plan.TemplateID = unknown, types.Int64Unknown()
	}
	if plan.Kind.IsUnknown() || plan.spec().Kind != state.spec().Kind {
		resp.RequiresReplace.Append(path.Root("kind"))
	}
	if plan.Source = respelt(state.Source, plan.Source, image.SameSource); state.Source.ValueString() == machine.UnknownImage {
		plan.Source = state.Source
	}
	plan.Checksum = respelt(state.Checksum, plan.Checksum, image.SameChecksum)
	// Under one hash, a mirror has the same bytes.
	if mirrored := plan.Checksum.Equal(state.Checksum) && image.IsHash(plan.Checksum.ValueString()); !mirrored && !plan.Source.Equal(state.Source) {
		resp.RequiresReplace.Append(path.Root("source"))
	}
	if !plan.Checksum.IsNull() && !state.Checksum.IsNull() && !plan.Checksum.Equal(state.Checksum) {
		resp.RequiresReplace.Append(path.Root("checksum"))
	}
	if on, _, isFile := strings.Cut(state.ID.ValueString(), ":vztmpl/"); isFile && len(resp.RequiresReplace) == 0 && !r.opts.Unchecked &&
		known(plan.Storage) && !plan.Storage.Equal(state.Storage) && plan.Storage.ValueString() != on {
		h.refuse(r.cannot("change", plan.label()), machine.Argf("storage",
			"a container template's id names its storage, so it stays on %q: put storage back, and add another guestform_image for %s", on, plan.Storage))
	}
	diags.Append(resp.Plan.Set(ctx, plan)...)
}

// Create implements resource.Resource.
func (r *imageResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	plan, ok := applyInput[imageModel](ctx, r.session, req.Plan.Get, &resp.Diagnostics)
	if !ok {
		return
	}
	entry, err := r.newPin(plan)
	var img machine.Image
	if err == nil {
		img, err = r.pin(ctx, plan.spec(), entry.ID, plan.ID)
	}
	if !fail(&resp.Diagnostics, r.cannot("create", plan.label()), err) {
		resp.Diagnostics.Append(memo{Pin: entry.ID}.save(ctx, resp.Private)...)
		resp.Diagnostics.Append(resp.State.Set(ctx, r.observed(plan, img))...)
		fail(&resp.Diagnostics, r.cannot("create", plan.label()), r.project.Finish(entry))
	}
}

// newPin journals a pin for the image, which is the entry's ID.
func (r *imageResource) newPin(plan imageModel) (owner.Entry, error) {
	pin, err := r.project.NewPin(plan.Source.ValueString())
	if err != nil {
		return owner.Entry{}, err
	}
	return r.project.Note(owner.Image, plan.label().ValueString(), r.driver.URL(), pin)
}

// pin puts an image on the hypervisor, provided that it has the id that was planned.
func (r *imageResource) pin(ctx context.Context, spec machine.ImageSpec, pin string, id types.String) (machine.Image, error) {
	img, err := r.driver.PinImage(ctx, spec, pin)
	if err == nil && known(id) && img.ID != id.ValueString() {
		err = errors.Join(
			fmt.Errorf("its source now holds other bytes than %s. To move to those, and replace the machines made from it, apply with -replace=ADDRESS", id.ValueString()),
			r.driver.UnpinImage(ctx, img.ID, pin))
	}
	return img, err
}

// templateKeeper is a driver that keeps a copy of an image on each storage.
type templateKeeper interface {
	GetTemplate(ctx context.Context, id string, templateID int) (machine.Image, error)
}

// get reads the copy that state is about. Another's template_id would replace
// the machines that are cloned from this one.
func (r *imageResource) get(ctx context.Context, state imageModel) (machine.Image, error) {
	if keeper, ok := r.driver.(templateKeeper); ok {
		return keeper.GetTemplate(ctx, state.ID.ValueString(), int(state.TemplateID.ValueInt64()))
	}
	return r.driver.GetImage(ctx, state.ID.ValueString())
}

// Read implements resource.Resource. An image that is gone only loses its path,
// and the next apply puts the same bytes back.
func (r *imageResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var state imageModel
	if resp.Diagnostics.Append(req.State.Get(ctx, &state)...); resp.Diagnostics.HasError() || !r.online(&resp.Diagnostics) {
		return
	}
	r.journal.NoteRead(owner.Object{What: owner.Image, ID: readMemo(ctx, req.Private).Pin}, false)
	img, err := r.get(ctx, state)
	switch gone, err := r.gone(err, state.URL); {
	case gone && state.Format.IsNull():
		// It is being imported, and was never there.
		resp.State.RemoveResource(ctx)
	case gone:
		resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("path"), types.StringNull())...)
	case !fail(&resp.Diagnostics, r.cannot("read", state.label()), err):
		resp.Diagnostics.Append(resp.State.Set(ctx, r.observed(state, img))...)
	}
}

// Update implements resource.Resource.
func (r *imageResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	if !r.connected(&resp.Diagnostics) {
		return
	}
	var config, plan, state imageModel
	diags := &resp.Diagnostics
	diags.Append(req.Config.Get(ctx, &config)...)
	diags.Append(req.State.Get(ctx, &state)...)
	if diags.Append(req.Plan.Get(ctx, &plan)...); diags.HasError() {
		return
	}
	kept := readMemo(ctx, req.Private)
	if kept.Pin == "" {
		entry, err := r.newPin(config)
		if fail(diags, r.cannot("change", plan.label()), err) {
			return
		}
		kept.Pin = entry.ID
	}
	byID := plan.spec()
	byID.Source, byID.Checksum = plan.ID.ValueString(), ""
	if known(plan.TemplateID) {
		// The default storage may be another by now.
		current, err := r.get(ctx, state)
		if fail(diags, r.cannot("change", plan.label()), err) {
			return
		}
		byID.Storage, byID.Node = current.Storage, current.Node
	}
	img, err := r.pin(ctx, byID, kept.Pin, plan.ID)
	// The source is needed if neither cache has the bytes, or to check a new checksum.
	if err != nil || known(plan.Checksum) && state.Checksum.IsNull() {
		img, err = r.pin(ctx, config.spec(), kept.Pin, plan.ID)
	}
	diags.Append(kept.save(ctx, resp.Private)...)
	if !fail(diags, r.cannot("change", plan.label()), err) {
		now := r.observed(plan, img)
		plan.Path, plan.TemplateID = orIfUnknown(plan.Path, now.Path), orIfUnknown(plan.TemplateID, now.TemplateID)
		diags.Append(resp.State.Set(ctx, plan)...)
	}
}

// Delete implements resource.Resource.
func (r *imageResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	state, ok := applyInput[imageModel](ctx, r.session, req.State.Get, &resp.Diagnostics)
	if !ok {
		return
	}
	pin := readMemo(ctx, req.Private).Pin
	if !fail(&resp.Diagnostics, r.cannot("destroy", state.label()), r.driver.UnpinImage(ctx, state.ID.ValueString(), pin)) {
		r.journal.NoteRead(owner.Object{What: owner.Image, ID: pin}, true)
	}
}

// ImportState implements resource.ResourceWithImportState. It takes the id.
func (r *imageResource) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	if r.connected(&resp.Diagnostics) {
		state := imageModel{Source: text(machine.UnknownImage), ID: text(req.ID), URL: r.url()}
		// The refresh that follows reports an image that cannot be read.
		if img, _ := r.driver.GetImage(ctx, req.ID); img.Kind == machine.Container || strings.Contains(req.ID, ":vztmpl/") {
			state.Kind = text(string(machine.Container))
		}
		if args := r.recalled; args.Image.Source != "" {
			state.Source, state.Checksum, state.Storage = text(args.Image.Source), text(args.Image.Checksum), text(args.Image.Storage)
			state.Kind, state.Name, state.Node = text(string(args.Image.Kind)), text(args.Image.Name), text(args.Image.Node)
			if args.TemplateID != 0 {
				state.TemplateID = types.Int64Value(int64(args.TemplateID))
			}
			resp.Diagnostics.Append(memo{Pin: args.Pin}.save(ctx, resp.Private)...)
		}
		resp.Diagnostics.Append(resp.State.Set(ctx, state)...)
	}
}
