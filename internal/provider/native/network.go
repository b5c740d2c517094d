package native

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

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
	_ resource.ResourceWithModifyPlan     = (*networkResource)(nil)
	_ resource.ResourceWithImportState    = (*networkResource)(nil)
	_ resource.ResourceWithValidateConfig = (*networkResource)(nil)
)

type networkModel struct {
	Name      types.String `tfsdk:"name"`
	Mode      types.String `tfsdk:"mode"`
	CIDR      types.String `tfsdk:"cidr"`
	DHCP      types.Bool   `tfsdk:"dhcp"`
	Domain    types.String `tfsdk:"domain"`
	Autostart types.Bool   `tfsdk:"autostart"`
	Isolate   types.Bool   `tfsdk:"isolate"`
	AllowFrom types.List   `tfsdk:"allow_from"`
	Uplink    types.String `tfsdk:"uplink"`
	VLAN      types.Int64  `tfsdk:"vlan"`
	Nodes     types.List   `tfsdk:"nodes"`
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
		MarkdownDescription: "A [private network](networks.md) on the hypervisor. On libvirt, changing `mode`, `cidr`, `dhcp` or `domain` restarts it, " +
			"which is refused while a machine is running on it.",
		Attributes: map[string]schema.Attribute{
			"name": required("The network's name. A change replaces it.", notEmpty()...),
			"mode": defaulted("`nat`, the default, lets machines reach out. `routed` forwards their own addresses, both ways. "+
				"`isolated` lets them reach only each other and the host. `bridged`, the default with `uplink`, leaves routing to another device. "+
				"Across several Proxmox nodes the default is `isolated`.",
				oneOf(machine.NAT, machine.Routed, machine.Isolated, machine.Bridged)),
			"cidr":      defaulted("An IPv4 subnet, from /16 to /29. Default: a free /24 in `10.213.0.0/16`.", checked{"a subnet", checkSubnet}),
			"dhcp":      flag("Whether to hand out the upper half of the subnet by DHCP. Default: `true` on libvirt without an `uplink`, else `false`."),
			"domain":    optional("A DNS domain in which its machines look each other up. Only on libvirt.", checked{"a domain", checkDomain}),
			"autostart": flag("Whether it starts with the host. Default: `true`."),
			"isolate":   flag("`true` refuses connections to its machines from other subnets, except where a machine's `firewall` names them. Default: `false`."),
			"allow_from": schema.ListAttribute{
				Optional: true, ElementType: types.StringType, MarkdownDescription: "Addresses and subnets that `isolate` takes for insiders, such as your own.",
			},
			"uplink":  optional("An existing bridge of the hosts for the subnet to lie on.", notEmpty()...),
			"vlan":    schema.Int64Attribute{Optional: true, MarkdownDescription: "The subnet's VLAN tag on `uplink`."},
			"nodes":   schema.ListAttribute{Optional: true, ElementType: types.StringType, MarkdownDescription: "The nodes that it spans. Default: all."},
			"id":      computed("The same as `name`."),
			"uuid":    computed("Its UUID."),
			"url":     urlAttribute(),
			"gateway": defaulted("Its router's address: the subnet's first, unless you set another on a `bridged` network. An `isolated` one on Proxmox has none."),
			"bridge":  computed("Its bridge on the host, or its Proxmox vnet."),
			"running": schema.BoolAttribute{Computed: true, MarkdownDescription: "Whether it is up. An apply starts one that is not."},
		},
	}
}

func (m networkModel) network() machine.Network {
	subnet, _ := netip.ParsePrefix(m.CIDR.ValueString())
	gateway, _ := netip.ParseAddr(m.Gateway.ValueString())
	return machine.Network{
		Isolate: m.Isolate.ValueBool(), AllowFrom: sourcesIn(m.AllowFrom), Gateway: gateway,
		Uplink: m.Uplink.ValueString(), VLAN: int(m.VLAN.ValueInt64()), Nodes: stringsIn(m.Nodes.Elements()),
		Name: m.Name.ValueString(), Mode: machine.NetworkMode(m.Mode.ValueString()), CIDR: subnet, DHCP: m.DHCP.ValueBool(),
		Domain: m.Domain.ValueString(), Autostart: m.Autostart.ValueBool(), UUID: m.UUID.ValueString(),
	}
}

// observed returns what the hypervisor says of n, in old's spelling wherever that still holds.
func (r *networkResource) observed(old networkModel, n machine.Network) networkModel {
	if n.Mode == machine.Bridged && old.Mode.ValueString() == "bridge" {
		// The first release imported it so. Its configuration has no uplink, which would now ask for NAT.
		n.Mode, n.Uplink, n.VLAN = "bridge", "", 0
	}
	m := networkModel{
		Name: text(n.Name), Mode: text(string(n.Mode)), DHCP: types.BoolValue(n.DHCP), Domain: text(n.Domain), Autostart: types.BoolValue(n.Autostart),
		ID: text(n.Name), UUID: text(n.UUID), URL: r.url(), Bridge: text(n.Bridge), Running: types.BoolValue(n.Running),
		Isolate: types.BoolValue(n.Isolate), Uplink: text(n.Uplink), AllowFrom: old.AllowFrom, Nodes: old.Nodes,
	}
	if n.CIDR.IsValid() {
		m.CIDR = text(n.CIDR.String())
	}
	if n.Gateway.IsValid() {
		m.Gateway = text(n.Gateway.String())
	}
	if n.VLAN != 0 {
		m.VLAN = types.Int64Value(int64(n.VLAN))
	}
	was := old.network()
	if !slices.Equal(was.AllowFrom, n.AllowFrom) {
		m.AllowFrom = sourcesValue(n.AllowFrom)
	}
	if !sameNames(was.Nodes, n.Nodes) {
		if m.Nodes = listOf(n.Nodes); len(n.Nodes) == 0 {
			m.Nodes = types.ListNull(types.StringType)
		}
	}
	return m
}

func sameNames(a, b []string) bool {
	return slices.Equal(slices.Compact(slices.Sorted(slices.Values(a))), slices.Compact(slices.Sorted(slices.Values(b))))
}

// networkDefaults are what the hypervisor gives a network without an uplink.
type networkDefaults struct {
	mode types.String
	dhcp types.Bool
	// isolatedGateway says whether an isolated network has a gateway.
	isolatedGateway types.Bool
}

func (r *networkResource) defaults(ctx context.Context, m networkModel) (networkDefaults, error) {
	adviser, clustered := r.driver.(machine.NetworkAdviser)
	yes, no := types.BoolValue(true), types.BoolValue(false)
	switch {
	case r.driver == nil:
		return networkDefaults{types.StringUnknown(), types.BoolUnknown(), types.BoolUnknown()}, nil
	case !clustered:
		return networkDefaults{text(string(machine.NAT)), yes, yes}, nil
	case !wholly(m.Nodes) || !m.Mode.IsNull() || !m.Uplink.IsNull():
		return networkDefaults{types.StringUnknown(), no, no}, nil
	}
	mode, err := adviser.DefaultMode(ctx, m.network().Nodes)
	return networkDefaults{text(string(mode)), no, no}, err
}

// settle fills in what a configuration leaves out, and keeps old's spelling.
func (m *networkModel) settle(old networkModel, usual networkDefaults) {
	bridged := text(string(machine.Bridged))
	mode, dhcp := old.Mode, old.DHCP
	switch {
	case m.Uplink.IsUnknown():
		mode, dhcp = types.StringUnknown(), types.BoolUnknown()
	case known(m.Uplink):
		mode, dhcp = bridged, types.BoolValue(false)
	case old.Mode.IsNull(), old.Mode.Equal(bridged):
		mode, dhcp = usual.mode, usual.dhcp
	}
	m.Mode, m.CIDR, m.DHCP, m.Autostart = or(m.Mode, mode), or(m.CIDR, old.CIDR), or(m.DHCP, dhcp), or(m.Autostart, old.Autostart)
	m.Isolate = or(m.Isolate, types.BoolValue(false))
	m.ID, m.UUID, m.URL, m.Bridge, m.Running = m.Name, old.UUID, old.URL, old.Bridge, types.BoolValue(true)
	if !m.Uplink.Equal(old.Uplink) || m.VLAN.IsNull() != old.VLAN.IsNull() || m.VLAN.IsUnknown() {
		m.Bridge = types.StringUnknown()
	}
	gateway := old.Gateway
	if !m.CIDR.Equal(old.CIDR) || !m.Mode.Equal(old.Mode) || m.CIDR.IsUnknown() {
		// Known early, so that a machine's gateway can refer to it.
		switch isolated := m.Mode.Equal(text(string(machine.Isolated))); {
		case isolated && usual.isolatedGateway.Equal(types.BoolValue(false)):
			gateway = types.StringNull()
		case known(m.CIDR) && (known(m.Mode) && !isolated || usual.isolatedGateway.ValueBool()):
			gateway = text(m.network().CIDR.Addr().Next().String())
		default:
			gateway = types.StringUnknown()
		}
	}
	m.Gateway = or(m.Gateway, gateway)
	if known(m.AllowFrom) && known(old.AllowFrom) && wholly(m.AllowFrom) && slices.Equal(sourcesIn(m.AllowFrom), sourcesIn(old.AllowFrom)) {
		m.AllowFrom = old.AllowFrom
	}
	if known(m.Nodes) && known(old.Nodes) && wholly(m.Nodes) && sameNames(m.network().Nodes, old.network().Nodes) {
		m.Nodes = old.Nodes
	}
}

// ModifyPlan implements resource.ResourceWithModifyPlan.
func (r *networkResource) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	diags := &resp.Diagnostics
	plan, state, ok := planInputs[networkModel](ctx, req, diags)
	adviser, clustered := r.driver.(machine.NetworkAdviser)
	if ok && plan == nil && state != nil && clustered && r.checking(diags) {
		fail(diags, r.cannot("destroy", state.Name), adviser.PlanDeleteNetwork(ctx, state.UUID.ValueString()))
	}
	if !ok || plan == nil {
		return
	}
	h := r.hear(req, resp)
	defer h.close()
	unknown, yes := types.StringUnknown(), types.BoolValue(true)
	old, verb := state, "change"
	if state == nil {
		old, verb = &networkModel{CIDR: unknown, Autostart: yes, UUID: unknown, URL: r.url(), Bridge: unknown}, "create"
	} else {
		r.noteManaged(state.ID)
	}
	usual, err := r.defaults(ctx, *plan)
	if fail(diags, r.cannot(verb, plan.Name), err) {
		return
	}
	plan.settle(*old, usual)
	if diags.Append(resp.Plan.Set(ctx, plan)...); resp.Plan.Raw.Equal(req.State.Raw) {
		return
	}
	r.noteNewNetwork(plan.Name.ValueString())
	if state != nil && !plan.Name.Equal(state.Name) {
		resp.RequiresReplace = path.Paths{path.Root("name")}
	} else if shaped := wholly(plan.Uplink) && wholly(plan.VLAN) && wholly(plan.Nodes) && wholly(plan.Mode); r.checking(diags) && (shaped || !clustered) {
		steps, err := r.driver.PlanNetwork(ctx, plan.network())
		h.accept(r.cannot(verb, plan.Name), steps, err)
	}
}

// Create implements resource.Resource.
func (r *networkResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	plan, ok := applyInput[networkModel](ctx, r.session, req.Plan.Get, &resp.Diagnostics)
	if !ok {
		return
	}
	n, err := r.driver.CreateNetwork(ctx, plan.network())
	if fail(&resp.Diagnostics, r.cannot("create", plan.Name), err); n.UUID != "" {
		resp.Diagnostics.Append(resp.State.Set(ctx, r.observed(plan, n))...)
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
	if r.journal.NoteRead(owner.Object{What: owner.Network, ID: cmp.Or(n.UUID, state.UUID.ValueString())}, gone); gone {
		resp.State.RemoveResource(ctx)
	} else if !fail(&resp.Diagnostics, r.cannot("read", state.ID), err) {
		resp.Diagnostics.Append(resp.State.Set(ctx, r.observed(state, n))...)
	}
}

// Update implements resource.Resource.
func (r *networkResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	plan, ok := applyInput[networkModel](ctx, r.session, req.Plan.Get, &resp.Diagnostics)
	if !ok {
		return
	}
	n, err := r.driver.UpdateNetwork(ctx, plan.network())
	if !fail(&resp.Diagnostics, r.cannot("change", plan.Name), err) {
		now := r.observed(plan, n)
		now.URL = plan.URL
		resp.Diagnostics.Append(resp.State.Set(ctx, now)...)
	}
}

// Delete implements resource.Resource.
func (r *networkResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	state, ok := applyInput[networkModel](ctx, r.session, req.State.Get, &resp.Diagnostics)
	if !ok {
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
		none := types.ListNull(types.StringType)
		resp.Diagnostics.Append(resp.State.Set(ctx, networkModel{ID: text(req.ID), URL: r.url(), AllowFrom: none, Nodes: none})...)
	}
}
