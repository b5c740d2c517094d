// Package native is the guestform provider. It translates between the engine's
// values and the machine model, and leaves the hypervisor to a driver.
package native

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// Provider serves one provider block. The project is the working directory.
type Provider struct {
	opts hosting.Options
	// session is nil until the provider is configured.
	session atomic.Pointer[session]

	mu      sync.Mutex
	drivers []machine.Driver
}

var _ provider.Provider = (*Provider)(nil)

// New returns a provider that is not configured yet.
func New(opts hosting.Options) *Provider { return &Provider{opts: opts} }

// Close ends the provider's connections.
func (p *Provider) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var first error
	for _, driver := range p.drivers {
		if err := driver.Close(); first == nil {
			first = err
		}
	}
	p.drivers = nil
	return first
}

// Metadata implements provider.Provider.
func (p *Provider) Metadata(_ context.Context, _ provider.MetadataRequest, resp *provider.MetadataResponse) {
	resp.TypeName, resp.Version = "guestform", p.opts.Version
}

type providerModel struct {
	URL         types.String `tfsdk:"url"`
	Accelerator types.String `tfsdk:"accelerator"`
	Endpoints   types.List   `tfsdk:"endpoints"`
	Token       types.String `tfsdk:"token"`
	User        types.String `tfsdk:"user"`
	Password    types.String `tfsdk:"password"`
	CAFile      types.String `tfsdk:"ca_file"`
	Fingerprint types.String `tfsdk:"fingerprint"`
	Insecure    types.Bool   `tfsdk:"insecure"`
}

// Schema implements provider.Provider.
func (p *Provider) Schema(_ context.Context, _ provider.SchemaRequest, resp *provider.SchemaResponse) {
	resp.Schema = schema.Schema{
		MarkdownDescription: "The provider block is optional. Give each hypervisor a block with its own `alias`.",
		Attributes: map[string]schema.Attribute{
			"url": schema.StringAttribute{
				Optional: true,
				MarkdownDescription: "A Proxmox node, such as `https://pve1:8006`, or a libvirt URI, such as `qemu:///system` or `qemu+ssh://HOST/system`. " +
					"Default: `GUESTFORM_URL`, else the local system daemon if it can be reached, else the user's session.",
			},
			"endpoints": schema.ListAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "Other nodes of the Proxmox cluster, for when `url` cannot be reached. Default: `GUESTFORM_ENDPOINTS`, separated by commas.",
			},
			"token": schema.StringAttribute{
				Optional: true, Sensitive: true, MarkdownDescription: "A Proxmox API token, as `USER@REALM!NAME=SECRET`. Default: `GUESTFORM_TOKEN`.",
			},
			"user":        schema.StringAttribute{Optional: true, MarkdownDescription: "A Proxmox user, in place of a token. Default: `GUESTFORM_USER`."},
			"password":    schema.StringAttribute{Optional: true, Sensitive: true, MarkdownDescription: "That user's password. Default: `GUESTFORM_PASSWORD`."},
			"ca_file":     schema.StringAttribute{Optional: true, MarkdownDescription: "The certificate that signed those of the Proxmox nodes. Default: `GUESTFORM_CA_FILE`, else the system's."},
			"fingerprint": schema.StringAttribute{Optional: true, MarkdownDescription: "The SHA-256 fingerprint of the Proxmox node's certificate. Default: `GUESTFORM_FINGERPRINT`."},
			"insecure":    schema.BoolAttribute{Optional: true, MarkdownDescription: "`true` accepts any Proxmox certificate. Default: `GUESTFORM_INSECURE`."},
			"accelerator": schema.StringAttribute{
				Optional: true, Validators: []validator.String{oneOf("auto", "kvm", "emulation")},
				MarkdownDescription: "How new machines run: `kvm`, `emulation`, or `auto`, which is KVM where that works. " +
					"Default: `GUESTFORM_ACCELERATOR`, else `auto`.",
			},
		},
	}
}

// Configure implements provider.Provider. It leaves a failure to connect for the
// resources to report: Terraform would blame one of its own on a missing
// provider block.
func (p *Provider) Configure(ctx context.Context, req provider.ConfigureRequest, resp *provider.ConfigureResponse) {
	var config providerModel
	if resp.Diagnostics.Append(req.Config.Get(ctx, &config)...); resp.Diagnostics.HasError() {
		return
	}
	project, err := owner.OpenProject(".")
	if err != nil {
		fail(&resp.Diagnostics, "Cannot read the project", err)
		return
	}
	project.Run = p.opts.Recovery.Run
	s := &session{opts: p.opts, project: project, token: owner.NewToken()}
	resp.ResourceData, resp.DataSourceData = s, s
	p.session.Store(s)
	if !req.Config.Raw.IsFullyKnown() {
		return
	}
	cfg := hypervisor.Config{
		URL: config.URL.ValueString(), Endpoints: stringsIn(config.Endpoints.Elements()), Accelerator: config.Accelerator.ValueString(),
		Token: config.Token.ValueString(), User: config.User.ValueString(), Password: config.Password.ValueString(),
		CAFile: config.CAFile.ValueString(), Fingerprint: config.Fingerprint.ValueString(), Insecure: config.Insecure.ValueBoolPointer(),
		Project: project, Progress: p.opts.Progress,
	}
	driver, err := hypervisor.Open(cfg)
	if err == nil {
		if p.opts.Configured != nil {
			p.opts.Configured(driver.URL(), cfg)
		}
		p.mu.Lock()
		p.drivers = append(p.drivers, driver)
		p.mu.Unlock()
		s.journal, err = hosting.Connect(ctx, project, driver)
	}
	if s.outage.Cause = err; err == nil {
		s.driver = driver
	}
}

// Resources implements provider.Provider.
func (p *Provider) Resources(context.Context) []func() resource.Resource {
	return []func() resource.Resource{
		func() resource.Resource { return &machineResource{base{what: "machine", review: p.opts.Reviewer()}} },
		func() resource.Resource { return &imageResource{base{what: "image", review: p.opts.Reviewer()}} },
		func() resource.Resource { return &volumeResource{base{what: "volume", review: p.opts.Reviewer()}} },
		func() resource.Resource { return &networkResource{base{what: "network", review: p.opts.Reviewer()}} },
	}
}

// DataSources implements provider.Provider.
func (p *Provider) DataSources(context.Context) []func() datasource.DataSource {
	return []func() datasource.DataSource{
		func() datasource.DataSource { return &machineSource{source{name: "machine"}} },
		func() datasource.DataSource { return &nodesSource{source{name: "nodes"}} },
	}
}
