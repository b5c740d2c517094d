package dialect

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/hashicorp/terraform-plugin-go/tfprotov5"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// catalogue is what the servers of one provider share. A type is compiled when it is first used.
type catalogue struct {
	*Provider
	block              func() *compiled
	resources, sources map[string]func() *compiled
	schemas            func() tfprotov6.GetProviderSchemaResponse
}

func newCatalogue(p *Provider) *catalogue {
	lazily := func(r *Resource) func() *compiled { return sync.OnceValue(func() *compiled { return compile(r) }) }
	return &catalogue{
		Provider: p, block: lazily(&Resource{Fields: p.Fields, Framework: true}),
		resources: byName(p.Resources, lazily), sources: byName(p.DataSources, lazily),
		schemas: sync.OnceValue(func() tfprotov6.GetProviderSchemaResponse {
			return tfprotov6.GetProviderSchemaResponse{
				ServerCapabilities: capabilities(), Provider: p.Schema(),
				ResourceSchemas: byName(p.Resources, (*Resource).Schema), DataSourceSchemas: byName(p.DataSources, (*Resource).Schema),
			}
		}),
	}
}

func byName[T any](types []*Resource, of func(*Resource) T) map[string]T {
	all := map[string]T{}
	for _, r := range types {
		value := of(r)
		for _, name := range r.Names {
			all[name] = value
		}
	}
	return all
}

func capabilities() *tfprotov6.ServerCapabilities {
	return &tfprotov6.ServerCapabilities{GetProviderSchemaOptional: true, MoveResourceState: true}
}

// Serve returns the provider for an engine. The project is the working directory.
func (p *Provider) Serve(opts hosting.Options) engine.Provider {
	shared := newCatalogue(p)
	return engine.Provider{Source: p.Source, New: func() (tfprotov6.ProviderServer, io.Closer) {
		s := &server{catalogue: shared, session: &Session{opts: opts, Progress: opts.Progress}}
		return s, s
	}}
}

// server serves one connection, and so one provider block.
type server struct {
	*catalogue
	absent
	session *Session
}

func (s *server) Close() error { return s.session.close() }

func (s *server) call(types map[string]func() *compiled, name string) (*Call, error) {
	if types[name] == nil {
		return nil, fmt.Errorf("guestform serves %s, and does not support %s. %s", s.Source, name, UpstreamFix)
	}
	return s.callOn(types[name](), name), nil
}

func (s *server) callOn(r *compiled, name string) *Call {
	return &Call{Session: s.session, Type: name, Private: Private{Notes: map[string]string{}}, codec: codec{compiled: r}, source: s.Source, subject: name}
}

func (s *server) GetMetadata(context.Context, *tfprotov6.GetMetadataRequest) (*tfprotov6.GetMetadataResponse, error) {
	resp := &tfprotov6.GetMetadataResponse{ServerCapabilities: capabilities()}
	for name := range s.resources {
		resp.Resources = append(resp.Resources, tfprotov6.ResourceMetadata{TypeName: name})
	}
	for name := range s.sources {
		resp.DataSources = append(resp.DataSources, tfprotov6.DataSourceMetadata{TypeName: name})
	}
	return resp, nil
}

func (s *server) GetProviderSchema(context.Context, *tfprotov6.GetProviderSchemaRequest) (*tfprotov6.GetProviderSchemaResponse, error) {
	return new(s.schemas()), nil
}

// validate refuses what is unsupported, and has the SDK check the rest. The engine asks
// again when it knows more values, and before ignore_changes has put the state's among them.
func (c *Call) validate(ctx context.Context, config *tfprotov6.DynamicValue) []*tfprotov6.Diagnostic {
	tree := c.tree(config)
	for _, refusal := range c.Fields.refusals(tree, "") {
		if !refusal.Unknown {
			c.refuse(refusal)
		}
	}
	if c.Plain != nil {
		c.validatePlain(Tree{tree})
		return c.report()
	}
	resp, err := c.sdk.ValidateResourceTypeConfig(ctx, &tfprotov5.ValidateResourceTypeConfigRequest{TypeName: sdkName, Config: c.down(config)})
	if c.keep(err); err == nil {
		c.hear(resp.Diagnostics)
	}
	return c.report()
}

const providerBlock = "the provider block"

func (s *server) ValidateProviderConfig(ctx context.Context, req *tfprotov6.ValidateProviderConfigRequest) (*tfprotov6.ValidateProviderConfigResponse, error) {
	return &tfprotov6.ValidateProviderConfigResponse{PreparedConfig: req.Config, Diagnostics: s.callOn(s.block(), providerBlock).validate(ctx, req.Config)}, nil
}

// ConfigureProvider leaves a failure to connect for the resources to report, as the
// native provider does.
func (s *server) ConfigureProvider(ctx context.Context, req *tfprotov6.ConfigureProviderRequest) (*tfprotov6.ConfigureProviderResponse, error) {
	c := s.callOn(s.block(), providerBlock)
	config := c.value(req.Config)
	var err error
	c.Project, err = owner.OpenProject(".")
	c.fail("Cannot read the project", err)
	c.Project.Run = c.opts.Recovery.Run
	c.Settings, err = s.Settings(hosting.PlanJSON(config))
	if c.fail("Cannot configure "+s.Source, err); !c.failed() && config.IsFullyKnown() {
		c.outage.Cause = c.connect(ctx, s.Provider)
	}
	return &tfprotov6.ConfigureProviderResponse{Diagnostics: c.report()}, nil
}

// StopProvider has nothing to do: the protocol's server cancels each call's context.
func (s *server) StopProvider(context.Context, *tfprotov6.StopProviderRequest) (*tfprotov6.StopProviderResponse, error) {
	return &tfprotov6.StopProviderResponse{}, nil
}

func (s *server) ValidateResourceConfig(ctx context.Context, req *tfprotov6.ValidateResourceConfigRequest) (*tfprotov6.ValidateResourceConfigResponse, error) {
	c, err := s.call(s.resources, req.TypeName)
	if err != nil {
		return nil, err
	}
	return &tfprotov6.ValidateResourceConfigResponse{Diagnostics: c.validate(ctx, req.Config)}, nil
}

func (s *server) ValidateDataResourceConfig(ctx context.Context, req *tfprotov6.ValidateDataResourceConfigRequest) (*tfprotov6.ValidateDataResourceConfigResponse, error) {
	c, err := s.call(s.sources, req.TypeName)
	if err != nil {
		return nil, err
	}
	return &tfprotov6.ValidateDataResourceConfigResponse{Diagnostics: c.validate(ctx, req.Config)}, nil
}

func (s *server) ReadDataSource(ctx context.Context, req *tfprotov6.ReadDataSourceRequest) (*tfprotov6.ReadDataSourceResponse, error) {
	c, err := s.call(s.sources, req.TypeName)
	if err != nil {
		return nil, err
	} else if !c.connected() {
		return &tfprotov6.ReadDataSourceResponse{Diagnostics: c.report()}, nil
	} else if c.Plain != nil {
		state := c.lookPlain(ctx, req.Config)
		return &tfprotov6.ReadDataSourceResponse{State: state, Diagnostics: c.report()}, nil
	}
	resp, err := c.sdk.ReadDataSource(c.in(ctx), &tfprotov5.ReadDataSourceRequest{TypeName: sdkName, Config: c.down(req.Config)})
	if err != nil {
		return nil, err
	}
	c.hear(resp.Diagnostics)
	state := c.up(resp.State, req.Config)
	return &tfprotov6.ReadDataSourceResponse{State: state, Diagnostics: c.report()}, nil
}
