package native

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
)

const machineType = "guestform_machine"

// server hands the calls that an engine makes for each machine straight to the resource.
// The framework would walk every value a dozen times, for defaults, blocks, plan modifiers
// and semantic equality, and the schema has none of those: the resource writes the whole plan.
type server struct {
	tfprotov6.ProviderServer
	provider *Provider
}

// Server returns what serves p to an engine.
func (p *Provider) Server() tfprotov6.ProviderServer {
	return server{providerserver.NewProtocol6(p)(), p}
}

// machine returns nil for a call that is the framework's to answer.
func (s server) machine(typeName string) *machineResource {
	session := s.provider.session.Load()
	if typeName != machineType || session == nil {
		return nil
	}
	return &machineResource{base{session: session, what: "machine", review: s.provider.opts.Reviewer()}}
}

func (s server) UpgradeResourceState(ctx context.Context, req *tfprotov6.UpgradeResourceStateRequest) (*tfprotov6.UpgradeResourceStateResponse, error) {
	if req.TypeName == machineType && req.Version == schemaVersion && req.RawState != nil {
		// The framework deals with a state that has anything else in it.
		if state, err := req.RawState.Unmarshal(layout().object); err == nil {
			var x exchange
			return &tfprotov6.UpgradeResourceStateResponse{UpgradedState: x.encode(state)}, x.err
		}
	}
	return s.ProviderServer.UpgradeResourceState(ctx, req)
}

func (s server) ReadResource(ctx context.Context, req *tfprotov6.ReadResourceRequest) (*tfprotov6.ReadResourceResponse, error) {
	r := s.machine(req.TypeName)
	if r == nil {
		return s.ProviderServer.ReadResource(ctx, req)
	}
	var x exchange
	resp := resource.ReadResponse{State: x.decode(req.CurrentState)}
	if x.openPrivate(ctx, req.Private, allocate(&resp.Private)); x.err != nil {
		return nil, x.err
	}
	r.Read(ctx, resource.ReadRequest{State: resp.State, Private: resp.Private}, &resp)
	answer := &tfprotov6.ReadResourceResponse{NewState: x.encode(resp.State.Raw), Private: x.closePrivate(ctx, resp.Private), Diagnostics: diagnostics(resp.Diagnostics)}
	return answer, x.err
}

func (s server) PlanResourceChange(ctx context.Context, req *tfprotov6.PlanResourceChangeRequest) (*tfprotov6.PlanResourceChangeResponse, error) {
	r := s.machine(req.TypeName)
	if r == nil {
		return s.ProviderServer.PlanResourceChange(ctx, req)
	}
	var x exchange
	config, state := tfsdk.Config(x.decode(req.Config)), x.decode(req.PriorState)
	resp := resource.ModifyPlanResponse{Plan: tfsdk.Plan(x.decode(req.ProposedNewState))}
	if x.openPrivate(ctx, req.PriorPrivate, allocate(&resp.Private)); x.err != nil {
		return nil, x.err
	}
	r.ModifyPlan(ctx, resource.ModifyPlanRequest{Config: config, State: state, Plan: resp.Plan, Private: resp.Private}, &resp)
	answer := &tfprotov6.PlanResourceChangeResponse{
		PlannedState: x.encode(resp.Plan.Raw), PlannedPrivate: x.closePrivate(ctx, resp.Private), Diagnostics: diagnostics(resp.Diagnostics),
	}
	for _, cause := range resp.RequiresReplace {
		answer.RequiresReplace = append(answer.RequiresReplace, attributePath(cause))
	}
	return answer, x.err
}

// ApplyResourceChange takes only creates, which is what a large apply consists of.
func (s server) ApplyResourceChange(ctx context.Context, req *tfprotov6.ApplyResourceChangeRequest) (*tfprotov6.ApplyResourceChangeResponse, error) {
	r := s.machine(req.TypeName)
	if r == nil {
		return s.ProviderServer.ApplyResourceChange(ctx, req)
	}
	var x exchange
	config, plan := tfsdk.Config(x.decode(req.Config)), tfsdk.Plan(x.decode(req.PlannedState))
	resp := resource.CreateResponse{State: x.decode(req.PriorState)}
	if x.err != nil || !resp.State.Raw.IsNull() || plan.Raw.IsNull() {
		return s.ProviderServer.ApplyResourceChange(ctx, req)
	}
	allocate(&resp.Private)
	r.Create(ctx, resource.CreateRequest{Config: config, Plan: plan}, &resp)
	answer := &tfprotov6.ApplyResourceChangeResponse{NewState: x.encode(resp.State.Raw), Private: x.closePrivate(ctx, resp.Private), Diagnostics: diagnostics(resp.Diagnostics)}
	return answer, x.err
}

// exchange converts the values of one call, and keeps the first failure.
type exchange struct {
	err     error
	private map[string][]byte
}

func (x *exchange) decode(value *tfprotov6.DynamicValue) tfsdk.State {
	l := layout()
	if value == nil {
		return tfsdk.State{Schema: l.schema, Raw: tftypes.NewValue(l.object, nil)}
	}
	raw, err := value.Unmarshal(l.object)
	x.err = cmp.Or(x.err, err)
	return tfsdk.State{Schema: l.schema, Raw: raw}
}

func (x *exchange) encode(raw tftypes.Value) *tfprotov6.DynamicValue {
	value, err := tfprotov6.NewDynamicValue(layout().object, raw)
	x.err = cmp.Or(x.err, err)
	return &value
}

// allocate makes a value of a type that the framework does not export.
func allocate[T any](pointer **T) *T {
	*pointer = new(T)
	return *pointer
}

// openPrivate reads private data as the framework writes it. What does not parse is
// another provider's, and keys with a dot in front are the framework's own.
func (x *exchange) openPrivate(ctx context.Context, data []byte, into privateState) {
	if json.Unmarshal(data, &x.private) != nil {
		x.private = nil
	}
	for key, value := range x.private {
		if strings.HasPrefix(key, ".") || into.SetKey(ctx, key, value).HasError() {
			delete(x.private, key)
		}
	}
}

func (x *exchange) closePrivate(ctx context.Context, from privateState) []byte {
	if x.private == nil {
		x.private = map[string][]byte{}
	}
	for _, key := range []string{memoKey, protectedKey} {
		if value, _ := from.GetKey(ctx, key); len(value) > 0 {
			x.private[key] = value
		}
	}
	if len(x.private) == 0 {
		return nil
	}
	data, _ := json.Marshal(x.private) // this type always marshals
	return data
}

func diagnostics(diags diag.Diagnostics) (converted []*tfprotov6.Diagnostic) {
	for _, d := range diags {
		c := &tfprotov6.Diagnostic{Severity: tfprotov6.DiagnosticSeverityWarning, Summary: d.Summary(), Detail: d.Detail()}
		if d.Severity() == diag.SeverityError {
			c.Severity = tfprotov6.DiagnosticSeverityError
		}
		if at, ok := d.(diag.DiagnosticWithPath); ok {
			c.Attribute = attributePath(at.Path())
		}
		converted = append(converted, c)
	}
	return converted
}

// attributePath stops at a set, whose elements an engine cannot point at.
func attributePath(p path.Path) *tftypes.AttributePath {
	converted := tftypes.NewAttributePath()
	for _, step := range p.Steps() {
		switch step := step.(type) {
		case path.PathStepAttributeName:
			converted = converted.WithAttributeName(string(step))
		case path.PathStepElementKeyInt:
			converted = converted.WithElementKeyInt(int(step))
		case path.PathStepElementKeyString:
			converted = converted.WithElementKeyString(string(step))
		default:
			return converted
		}
	}
	return converted
}
