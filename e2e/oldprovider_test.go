//go:build linux

package e2e

import (
	"context"
	"fmt"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	providerschema "github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6/tf6server"
)

// serveOldProvider stands in for another provider, without which no engine plans
// a removed block. It reads back what the state has, and fails at any change.
func (p *project) serveOldProvider(source string, types ...string) {
	p.t.Helper()
	started, ended := channelFor(tf6server.WithDebug), make(chan struct{})
	go func() {
		_ = tf6server.Serve(source, providerserver.NewProtocol6(oldProvider(types)), // a failure closes ended
			tf6server.WithDebug(p.t.Context(), started, ended), tf6server.WithLoggingSink(p.t), tf6server.WithoutLogStderrOverride(),
			tf6server.WithGoPluginLogger(hclog.NewNullLogger()))
	}()
	select {
	case server := <-started:
		p.env = append(p.env, fmt.Sprintf(`TF_REATTACH_PROVIDERS={%q:{"Protocol":"grpc","ProtocolVersion":6,"Pid":%d,"Test":true,"Addr":{"Network":%q,"String":%q}}}`,
			source, server.Pid, server.Addr.Network(), server.Addr.String()))
	case <-ended:
		p.t.Fatal("the old provider did not start")
	}
}

// channelFor makes the channel that option takes, whose type is another module's.
func channelFor[T any](func(context.Context, chan T, chan struct{}) tf6server.ServeOpt) chan T {
	return make(chan T, 1)
}

type oldProvider []string

func (oldProvider) Metadata(context.Context, provider.MetadataRequest, *provider.MetadataResponse) {}

func (oldProvider) Schema(_ context.Context, _ provider.SchemaRequest, resp *provider.SchemaResponse) {
	resp.Schema.Attributes = map[string]providerschema.Attribute{}
	for name := range strings.FieldsSeq("uri endpoint api_token insecure pm_api_url pm_api_token_id pm_api_token_secret pm_tls_insecure") {
		resp.Schema.Attributes[name] = providerschema.StringAttribute{Optional: true}
	}
}

func (oldProvider) Configure(context.Context, provider.ConfigureRequest, *provider.ConfigureResponse) {
}

func (oldProvider) DataSources(context.Context) []func() datasource.DataSource { return nil }

func (types oldProvider) Resources(context.Context) (all []func() resource.Resource) {
	for _, name := range types {
		all = append(all, func() resource.Resource { return oldResource(name) })
	}
	return all
}

type oldResource string

func (r oldResource) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = string(r)
}

func (oldResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema.Attributes = map[string]schema.Attribute{
		"id": schema.StringAttribute{Computed: true}, "name": schema.StringAttribute{Optional: true}, "pool": schema.StringAttribute{Optional: true},
	}
}

func (oldResource) Read(context.Context, resource.ReadRequest, *resource.ReadResponse) {}

func (r oldResource) Create(_ context.Context, _ resource.CreateRequest, resp *resource.CreateResponse) {
	resp.Diagnostics.AddError("The old provider was asked to create", string(r))
}

func (r oldResource) Update(_ context.Context, _ resource.UpdateRequest, resp *resource.UpdateResponse) {
	resp.Diagnostics.AddError("The old provider was asked to change", string(r))
}

func (r oldResource) Delete(_ context.Context, _ resource.DeleteRequest, resp *resource.DeleteResponse) {
	resp.Diagnostics.AddError("The old provider was asked to destroy", string(r))
}
