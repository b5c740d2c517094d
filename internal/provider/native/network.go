package native

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"regexp"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

// networkResource is guestform_network.
type networkResource struct{ base }

var (
	_ resource.ResourceWithModifyPlan  = (*networkResource)(nil)
	_ resource.ResourceWithImportState = (*networkResource)(nil)
)

type networkModel struct {
	Name      types.String `tfsdk:"name"`
	Mode      types.String `tfsdk:"mode"`
	CIDR      types.String `tfsdk:"cidr"`
	DHCP      types.Bool   `tfsdk:"dhcp"`
	Domain    types.String `tfsdk:"domain"`
	Autostart types.Bool   `tfsdk:"autostart"`
	ID        types.String `tfsdk:"id"`
	UUID      types.String `tfsdk:"uuid"`
	URL       types.String `tfsdk:"url"`
	Gateway   types.String `tfsdk:"gateway"`
	Bridge    types.String `tfsdk:"bridge"`
	Running   types.Bool   `tfsdk:"running"`
}

// Schema implements resource.Resource.
func (r *networkResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema = schema.Schema{
		Version: schemaVersion,
		MarkdownDescription: "A private network on the hypervisor. Changing `mode`, `cidr`, `dhcp` or `domain` restarts it, " +
			"which is refused while a machine is running on it.",
		Attributes: map[string]schema.Attribute{
			"name": required("The network's name. A change replaces it.", notEmpty()...),
			"mode": defaulted("`nat`, the default, lets machines reach out. `isolated` lets them reach only each other and the host.",
				oneOf(machine.NAT, machine.Isolated)),
			"cidr":      defaulted("An IPv4 subnet, from /16 to /29. Default: a free /24 in `10.213.0.0/16`.", checked{"a subnet", checkSubnet}),
			"dhcp":      flag("Whether to hand out the upper half of the subnet by DHCP. Default: `true`."),
			"domain":    optional("A DNS domain in which machines that use DHCP can look each other up.", checked{"a domain", checkDomain}),
			"autostart": flag("Whether it starts with the host. Default: `true`."),
			"id":        computed("The same as `name`."),
			"uuid":      computed("Its UUID."),
			"url":       urlAttribute(),
			"gateway":   computed("The host's address on it, which is the subnet's first."),
			"bridge":    computed("Its bridge on the host."),
			"running":   schema.BoolAttribute{Computed: true, MarkdownDescription: "Whether it is up. An apply starts one that is not."},
		},
	}
}

func checkSubnet(s string) error {
	subnet, err := netip.ParsePrefix(s)
	switch {
	case err != nil || !subnet.Addr().Is4():
		return fmt.Errorf(`%q is not an IPv4 subnet: write one such as "10.10.0.0/24"`, s)
	case subnet != subnet.Masked():
		return fmt.Errorf("%q is an address, not a subnet: write %q", s, subnet.Masked())
	case subnet.Bits() < 16 || subnet.Bits() > 29:
		return fmt.Errorf("%q is too large or too small: use a prefix length from 16 to 29", s)
	}
	return nil
}

var domainName = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?$`)

func checkDomain(s string) error {
	if !domainName.MatchString(s) {
		return fmt.Errorf(`%q is not a domain: write one such as "lab.internal"`, s)
	}
	return nil
}

func (m networkModel) network() machine.Network {
	subnet, _ := netip.ParsePrefix(m.CIDR.ValueString())
	return machine.Network{
		Name: m.Name.ValueString(), Mode: machine.NetworkMode(m.Mode.ValueString()), CIDR: subnet, DHCP: m.DHCP.ValueBool(),
		Domain: m.Domain.ValueString(), Autostart: m.Autostart.ValueBool(), UUID: m.UUID.ValueString(),
	}
}

func (r *networkResource) observed(n machine.Network) networkModel {
	m := networkModel{
		Name: text(n.Name), Mode: text(string(n.Mode)), DHCP: types.BoolValue(n.DHCP), Domain: text(n.Domain), Autostart: types.BoolValue(n.Autostart),
		ID: text(n.Name), UUID: text(n.UUID), URL: r.url(), Bridge: text(n.Bridge), Running: types.BoolValue(n.Running),
	}
	if n.CIDR.IsValid() {
		m.CIDR, m.Gateway = text(n.CIDR.String()), text(n.Gateway.String())
	}
	return m
}

// ModifyPlan implements resource.ResourceWithModifyPlan.
func (r *networkResource) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	diags := &resp.Diagnostics
	plan, state, ok := planInputs[networkModel](ctx, req, diags)
	if !ok || plan == nil {
		return
	}
	h := r.hear(req, resp)
	defer h.close()
	unknown, yes := types.StringUnknown(), types.BoolValue(true)
	old, verb := state, "change"
	if state == nil {
		old, verb = &networkModel{Mode: text(string(machine.NAT)), CIDR: unknown, DHCP: yes, Autostart: yes, UUID: unknown, URL: r.url(), Bridge: unknown}, "create"
	} else {
		r.noteManaged(state.ID)
	}
	plan.Mode, plan.CIDR, plan.DHCP, plan.Autostart = or(plan.Mode, old.Mode), or(plan.CIDR, old.CIDR), or(plan.DHCP, old.DHCP), or(plan.Autostart, old.Autostart)
	plan.ID, plan.UUID, plan.URL, plan.Bridge, plan.Gateway, plan.Running = plan.Name, old.UUID, old.URL, old.Bridge, old.Gateway, yes
	if state == nil || !plan.CIDR.Equal(old.CIDR) {
		// Known early, so that a machine's gateway can refer to it.
		if plan.Gateway = unknown; known(plan.CIDR) {
			plan.Gateway = text(plan.network().CIDR.Addr().Next().String())
		}
	}
	if diags.Append(resp.Plan.Set(ctx, plan)...); resp.Plan.Raw.Equal(req.State.Raw) {
		return
	}
	r.noteNewNetwork(plan.Name.ValueString())
	if state != nil && !plan.Name.Equal(state.Name) {
		resp.RequiresReplace = path.Paths{path.Root("name")}
	} else if r.checking(diags) {
		steps, err := r.driver.PlanNetwork(ctx, plan.network())
		h.accept(r.cannot(verb, plan.Name), steps, err)
	}
}

// Create implements resource.Resource.
func (r *networkResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	if !r.connected(&resp.Diagnostics) {
		return
	}
	var plan networkModel
	if resp.Diagnostics.Append(req.Plan.Get(ctx, &plan)...); resp.Diagnostics.HasError() {
		return
	}
	n, err := r.driver.CreateNetwork(ctx, plan.network())
	if fail(&resp.Diagnostics, r.cannot("create", plan.Name), err); n.UUID != "" {
		resp.Diagnostics.Append(resp.State.Set(ctx, r.observed(n))...)
	}
}

// Read implements resource.Resource.
func (r *networkResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var state networkModel
	if resp.Diagnostics.Append(req.State.Get(ctx, &state)...); resp.Diagnostics.HasError() || !r.online(&resp.Diagnostics) {
		return
	}
	r.noteManaged(state.ID)
	// Only an import has no UUID yet.
	n, err := r.driver.GetNetwork(ctx, or(state.UUID, state.ID).ValueString())
	gone, err := r.gone(err, state.URL)
	if r.noteRead(owner.Object{What: owner.Network, ID: cmp.Or(n.UUID, state.UUID.ValueString())}, gone); gone {
		resp.State.RemoveResource(ctx)
	} else if !fail(&resp.Diagnostics, r.cannot("read", state.ID), err) {
		resp.Diagnostics.Append(resp.State.Set(ctx, r.observed(n))...)
	}
}

// Update implements resource.Resource.
func (r *networkResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	if !r.connected(&resp.Diagnostics) {
		return
	}
	var plan networkModel
	if resp.Diagnostics.Append(req.Plan.Get(ctx, &plan)...); resp.Diagnostics.HasError() {
		return
	}
	n, err := r.driver.UpdateNetwork(ctx, plan.network())
	if !fail(&resp.Diagnostics, r.cannot("change", plan.Name), err) {
		now := r.observed(n)
		now.URL = plan.URL
		resp.Diagnostics.Append(resp.State.Set(ctx, now)...)
	}
}

// Delete implements resource.Resource.
func (r *networkResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	if !r.connected(&resp.Diagnostics) {
		return
	}
	var state networkModel
	if resp.Diagnostics.Append(req.State.Get(ctx, &state)...); resp.Diagnostics.HasError() {
		return
	}
	_, err := r.driver.GetNetwork(ctx, state.UUID.ValueString())
	if _, err = r.gone(err, state.URL); err == nil {
		err = r.driver.DeleteNetwork(ctx, state.UUID.ValueString())
	}
	fail(&resp.Diagnostics, r.cannot("destroy", state.Name), err)
}

// ImportState implements resource.ResourceWithImportState. It takes a name or a UUID.
func (r *networkResource) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	if r.connected(&resp.Diagnostics) {
		resp.Diagnostics.Append(resp.State.Set(ctx, networkModel{ID: text(req.ID), URL: r.url()})...)
	}
}
