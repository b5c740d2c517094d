package native

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/access"
	"github.com/guestform/guestform/internal/machine"
)

// source is what the data sources have in common.
type source struct {
	*session
	name string
}

// Metadata implements datasource.DataSource.
func (s *source) Metadata(_ context.Context, req datasource.MetadataRequest, resp *datasource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_" + s.name
}

// Configure implements datasource.DataSourceWithConfigure.
func (s *source) Configure(_ context.Context, req datasource.ConfigureRequest, _ *datasource.ConfigureResponse) {
	s.session, _ = req.ProviderData.(*session)
}

func fact(doc string) schema.StringAttribute {
	return schema.StringAttribute{Computed: true, MarkdownDescription: doc}
}

func figure(doc string) schema.Int64Attribute {
	return schema.Int64Attribute{Computed: true, MarkdownDescription: doc}
}

// machineSource is the data source guestform_machine.
type machineSource struct{ source }

type machineFacts struct {
	Name      types.String `tfsdk:"name"`
	ID        types.String `tfsdk:"id"`
	Kind      types.String `tfsdk:"kind"`
	Node      types.String `tfsdk:"node"`
	State     types.String `tfsdk:"state"`
	CPUs      types.Int64  `tfsdk:"cpus"`
	Memory    types.String `tfsdk:"memory"`
	Address   types.String `tfsdk:"address"`
	Addresses types.List   `tfsdk:"addresses"`
	SSHPort   types.Int64  `tfsdk:"ssh_port"`
	HostKey   types.String `tfsdk:"host_key"`
	Tags      types.Set    `tfsdk:"tags"`
}

// Schema implements datasource.DataSource.
func (s *machineSource) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	resp.Schema = schema.Schema{
		MarkdownDescription: "Any machine on the hypervisor, whoever made it. Give either `name` or `id`.",
		Attributes: map[string]schema.Attribute{
			"name":      schema.StringAttribute{Optional: true, Computed: true, MarkdownDescription: "Its name."},
			"id":        schema.StringAttribute{Optional: true, Computed: true, MarkdownDescription: "Its libvirt UUID or Proxmox id."},
			"kind":      fact("`vm` or `container`."),
			"node":      fact("The host that it is on."),
			"state":     fact("`running`, `stopped`, `paused`, `saved` or `crashed`."),
			"cpus":      figure("Its virtual CPUs."),
			"memory":    fact("Its memory, as a size."),
			"address":   fact("Its first address, or null."),
			"addresses": schema.ListAttribute{Computed: true, ElementType: types.StringType, MarkdownDescription: "All its addresses."},
			"ssh_port":  figure("The port of SSH at `address`."),
			"host_key":  fact("Its public SSH host key, if guestform made it."),
			"tags":      schema.SetAttribute{Computed: true, ElementType: types.StringType, MarkdownDescription: "Its tags."},
		},
	}
}

// Read implements datasource.DataSource.
func (s *machineSource) Read(ctx context.Context, req datasource.ReadRequest, resp *datasource.ReadResponse) {
	var config machineFacts
	diags := &resp.Diagnostics
	if diags.Append(req.Config.Get(ctx, &config)...); diags.HasError() || !s.connected(diags) {
		return
	}
	if config.Name.IsNull() == config.ID.IsNull() {
		diags.AddError("Cannot look up a machine", "Give either name or id.")
		return
	}
	wanted := or(config.ID, config.Name).ValueString()
	m, err := s.lookUp(ctx, wanted)
	if fail(diags, fmt.Sprintf("Cannot look up machine %q", wanted), err) {
		return
	}
	facts := machineFacts{
		Name: or(config.Name, text(m.Name)), ID: or(config.ID, text(m.PublicID)), Kind: text(string(m.Kind)), Node: text(m.Node), State: text(string(m.State)),
		CPUs: types.Int64Value(int64(m.CPUs)), Memory: text(m.Memory.String()), Addresses: listOf(m.Addresses),
		SSHPort: types.Int64Value(int64(m.SSH.Port)), HostKey: text(m.SSH.HostKey), Tags: types.SetValueMust(types.StringType, stringValues(m.Settings.Tags)),
	}
	if len(m.Addresses) > 0 {
		facts.Address = text(m.Addresses[0].String())
	}
	diags.Append(resp.State.Set(ctx, facts)...)
}

// lookUp returns the machine with this name or id.
func (s *session) lookUp(ctx context.Context, nameOrID string) (machine.Machine, error) {
	id, err := s.driver.Find(ctx, nameOrID)
	if errors.Is(err, machine.ErrNotFound) {
		err = fmt.Errorf("%s has no machine with that name or id: check its spelling, and the provider's url", s.driver.URL())
	}
	if err != nil {
		return machine.Machine{}, err
	}
	return access.Locate(ctx, s.driver, s.project, id)
}

// nodesSource is the data source guestform_nodes.
type nodesSource struct{ source }

type nodesFacts struct {
	Names []string             `tfsdk:"names"`
	Nodes map[string]nodeFacts `tfsdk:"nodes"`
}

type nodeFacts struct {
	Online bool         `tfsdk:"online"`
	CPUs   types.Int64  `tfsdk:"cpus"`
	Memory types.String `tfsdk:"memory"`
}

// Schema implements datasource.DataSource.
func (s *nodesSource) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	resp.Schema = schema.Schema{
		MarkdownDescription: "The nodes of a Proxmox cluster, or the one host of a libvirt daemon.",
		Attributes: map[string]schema.Attribute{
			"names": schema.ListAttribute{
				Computed: true, ElementType: types.StringType,
				MarkdownDescription: "Their names, sorted. Those that are down are listed too, so that an outage moves no machine.",
			},
			"nodes": schema.MapNestedAttribute{
				Computed: true, MarkdownDescription: "Each node, by name.",
				NestedObject: schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
					"online": schema.BoolAttribute{Computed: true, MarkdownDescription: "Whether it is up."},
					"cpus":   figure("Its CPUs, or null if it does not say."),
					"memory": fact("Its memory as a size, or null if it does not say."),
				}},
			},
		},
	}
}

// Read implements datasource.DataSource.
func (s *nodesSource) Read(ctx context.Context, _ datasource.ReadRequest, resp *datasource.ReadResponse) {
	if !s.connected(&resp.Diagnostics) {
		return
	}
	nodes, err := s.driver.Nodes(ctx)
	if fail(&resp.Diagnostics, "Cannot list the nodes", err) {
		return
	}
	facts := nodesFacts{Nodes: map[string]nodeFacts{}}
	for _, node := range nodes {
		one := nodeFacts{Online: node.Online}
		if node.Memory != 0 {
			one.CPUs, one.Memory = types.Int64Value(int64(node.CPUs)), text(node.Memory.RoundUp().String())
		}
		facts.Names, facts.Nodes[node.Name] = append(facts.Names, node.Name), one
	}
	resp.Diagnostics.Append(resp.State.Set(ctx, facts)...)
}
