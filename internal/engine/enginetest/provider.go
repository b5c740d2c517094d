// Package enginetest helps tests drive real engines without a hypervisor or a network.
package enginetest

import (
	"cmp"
	"context"
	"io"
	"os"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	providerschema "github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/progress"
)

// Provider returns a stand-in for the native provider. Its guestform_machine
// exists only in the state, under the id "id-NAME", and its name decides what
// else happens:
//
//	taken  the plan reports the name to held
//	warns  the plan gives a warning
//	panics the create panics
//	hangs  the create makes the file "hanging", and ends a second after it is cancelled
func Provider(sink progress.Sink, held func(machine.NameTakenError)) engine.Provider {
	return engine.Provider{Source: "guestform/guestform", New: func() (tfprotov6.ProviderServer, io.Closer) {
		return providerserver.NewProtocol6(&fake{sink: sink, held: held})(), io.NopCloser(nil)
	}}
}

type fake struct {
	sink progress.Sink
	held func(machine.NameTakenError)
	url  string
}

func (*fake) Metadata(_ context.Context, _ provider.MetadataRequest, resp *provider.MetadataResponse) {
	resp.TypeName = "guestform"
}

func (*fake) Schema(_ context.Context, _ provider.SchemaRequest, resp *provider.SchemaResponse) {
	resp.Schema.Attributes = map[string]providerschema.Attribute{"url": providerschema.StringAttribute{Optional: true}}
}

func (f *fake) Configure(ctx context.Context, req provider.ConfigureRequest, resp *provider.ConfigureResponse) {
	var url types.String
	resp.Diagnostics.Append(req.Config.GetAttribute(ctx, path.Root("url"), &url)...)
	f.url = cmp.Or(url.ValueString(), "fake://default")
}

func (*fake) DataSources(context.Context) []func() datasource.DataSource { return nil }

func (f *fake) Resources(context.Context) []func() resource.Resource {
	return []func() resource.Resource{func() resource.Resource { return fakeMachine{f} }}
}

type fakeMachine struct{ *fake }

type model struct {
	Name string       `tfsdk:"name"`
	ID   types.String `tfsdk:"id"`
	Kind types.String `tfsdk:"kind"`
	URL  types.String `tfsdk:"url"`
}

func (m fakeMachine) named(name string) model {
	return model{name, types.StringValue("id-" + name), types.StringValue("vm"), types.StringValue(m.url)}
}

func (fakeMachine) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = "guestform_machine"
}

func (fakeMachine) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	computed := schema.StringAttribute{Computed: true}
	resp.Schema.Attributes = map[string]schema.Attribute{
		"name": schema.StringAttribute{Required: true}, "id": computed, "kind": computed, "url": computed,
	}
}

func (m fakeMachine) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	if req.Plan.Raw.IsNull() {
		return
	}
	var planned model
	resp.Diagnostics.Append(req.Plan.Get(ctx, &planned)...)
	resp.Diagnostics.Append(resp.Plan.Set(ctx, m.named(planned.Name))...)
	switch planned.Name {
	case "taken":
		m.held(machine.NameTakenError{What: "machine", Name: planned.Name, URL: m.url, ID: "foreign"})
	case "warns":
		resp.Diagnostics.AddWarning("Mind the gap", "It is wide.")
	}
}

func (m fakeMachine) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var planned model
	resp.Diagnostics.Append(req.Plan.Get(ctx, &planned)...)
	m.sink.Step(planned.Name, "booting")
	switch planned.Name {
	case "panics":
		panic("out of cheese")
	case "hangs":
		if err := os.WriteFile("hanging", nil, 0o600); err != nil {
			resp.Diagnostics.AddError("Cannot hang", err.Error())
			return
		}
		<-ctx.Done()
		time.Sleep(time.Second)
		resp.Diagnostics.AddError("Cancelled", "The machine exists, but is not ready.")
	}
	// The instance that creates decides the URL, which shows a mix-up of aliases.
	resp.Diagnostics.Append(resp.State.Set(context.WithoutCancel(ctx), m.named(planned.Name))...)
	m.sink.Finish(planned.Name, "ready", !resp.Diagnostics.HasError())
}

func (fakeMachine) Update(_ context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	resp.State.Raw = req.Plan.Raw
}

func (m fakeMachine) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	resp.Diagnostics.Append(resp.State.Set(ctx, m.named(req.ID))...)
}

func (fakeMachine) Read(context.Context, resource.ReadRequest, *resource.ReadResponse)       {}
func (fakeMachine) Delete(context.Context, resource.DeleteRequest, *resource.DeleteResponse) {}
