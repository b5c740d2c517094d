package dialect

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/hashicorp/terraform-plugin-go/tfprotov5"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
)

func (s *server) ReadResource(ctx context.Context, req *tfprotov6.ReadResourceRequest) (*tfprotov6.ReadResourceResponse, error) {
	c, err := s.call(s.resources, req.TypeName)
	if err != nil {
		return nil, err
	}
	resp := &tfprotov6.ReadResourceResponse{NewState: req.CurrentState, Private: req.Private}
	if private := c.open(req.Private); c.online() && !c.failed() {
		if c.behold(req.CurrentState, nil, nil); c.Plain != nil || c.Refresh != nil {
			c.readPlain(ctx, resp, private)
			resp.Diagnostics = c.report()
			return resp, nil
		}
		read, err := c.sdk.ReadResource(c.in(ctx), &tfprotov5.ReadResourceRequest{TypeName: sdkName, CurrentState: c.down(req.CurrentState), Private: private})
		if err != nil {
			return nil, err
		}
		if c.hear(read.Diagnostics); !c.failed() {
			resp.NewState, resp.Private = c.up(read.NewState, req.CurrentState), c.Private.into(read.Private)
		}
	}
	resp.Diagnostics = c.report()
	return resp, nil
}

func (s *server) ImportResourceState(ctx context.Context, req *tfprotov6.ImportResourceStateRequest) (*tfprotov6.ImportResourceStateResponse, error) {
	c, err := s.call(s.resources, req.TypeName)
	if err != nil {
		return nil, err
	}
	if c.Import == nil && (c.Plain == nil || c.Plain.Import == nil) {
		c.fail(c.cannot("import"), errors.New("this type has no import"))
	}
	if c.failed() || !c.connected() {
		return &tfprotov6.ImportResourceStateResponse{Diagnostics: c.report()}, nil
	}
	state, private := c.stub(ctx, req.ID)
	if c.failed() {
		return &tfprotov6.ImportResourceStateResponse{Diagnostics: c.report()}, nil
	}
	imported := &tfprotov6.ImportedResource{TypeName: req.TypeName, State: c.pack(state, c.outer), Private: c.Private.into(private)}
	return &tfprotov6.ImportResourceStateResponse{ImportedResources: []*tfprotov6.ImportedResource{imported}, Diagnostics: c.report()}, nil
}

// stub returns what an import gives to the read that follows it.
func (c *Call) stub(ctx context.Context, id string) (state map[string]any, private []byte) {
	if c.Plain != nil {
		c.Private.Imported = true
		found, err := c.Plain.Import(ctx, c, id)
		c.fail(c.cannot("import"), err)
		return found.Attributes(), nil
	}
	found, err := c.sdk.ImportResourceState(c.in(ctx), &tfprotov5.ImportResourceStateRequest{TypeName: sdkName, ID: id})
	if c.keep(err); err != nil {
		return nil, nil
	} else if c.hear(found.Diagnostics); c.failed() {
		return nil, nil
	}
	state = c.tree(c.up(found.ImportedResources[0].State, nil))
	maps.DeleteFunc(state, func(_ string, value any) bool { return value == nil })
	if c.Fields.fill(state); c.Refresh != nil {
		// The SDK's is a note for its own read.
		return state, nil
	}
	return state, found.ImportedResources[0].Private
}

func (s *server) PlanResourceChange(ctx context.Context, req *tfprotov6.PlanResourceChangeRequest) (*tfprotov6.PlanResourceChangeResponse, error) {
	c, err := s.call(s.resources, req.TypeName)
	if err != nil {
		return nil, err
	}
	private, config, prior := c.open(req.PriorPrivate), c.tree(req.Config), c.tree(req.PriorState)
	for _, refusal := range c.Fields.refusals(config, "") {
		if refusal.Unknown {
			c.refuse(refusal)
		}
	}
	var (
		resp    *tfprotov6.PlanResourceChangeResponse
		ask     *tfprotov5.PlanResourceChangeRequest
		changed bool
	)
	if c.Plain != nil {
		c.Change = Change{Prior: prior, Config: config}
		resp, changed = c.draftPlain(ctx, req)
	} else if resp = c.planUnchanged(req, prior, config); resp == nil {
		ask = &tfprotov5.PlanResourceChangeRequest{
			TypeName: sdkName, PriorState: c.down(req.PriorState), ProposedNewState: c.down(c.withDefaults(req.ProposedNewState, config)),
			Config: c.down(req.Config), PriorPrivate: private,
		}
		resp = c.plan(ctx, ask, req)
		c.rewrite(req, resp)
		changed = !c.failed() && !c.value(resp.PlannedState).Equal(c.value(req.PriorState))
	}
	remade := prior != nil && c.Guest != nil && c.Private.Incomplete
	replaced := prior != nil && len(resp.RequiresReplace) > 0
	checked := c.Plan != nil || c.Plain != nil && c.Plain.Plan != nil
	if c.checking = changed && !remade && !replaced && checked && len(c.verdict.Faults) == 0 && !c.opts.Unchecked && c.online(); c.checking {
		if c.Plain != nil {
			c.checkPlain(ctx)
		} else if again := c.plan(ctx, ask, req); c.Rewrite == nil {
			// Only the SDK's answer tells a change from a difference in spelling, so it is asked twice.
			resp = again
		}
	}
	switch {
	case remade:
		c.verdict.Steps.Replace = []string{c.Guest.Touch}
		c.Warn(c.subject+" will be made again", "An earlier apply left it half made or half deleted.")
	case prior != nil && c.Private.Unfinished:
		c.Warn("The last change to "+c.subject+" did not finish", "The apply completes it, and removes what it left.")
	}
	for _, arg := range c.verdict.Steps.Replace {
		if path := c.Fields.pathTo(arg); path != nil {
			resp.RequiresReplace = append(resp.RequiresReplace, tftypes.NewAttributePathWithSteps(path.Steps()[:1]))
		}
	}
	if changed && !replaced {
		c.warnOfDropped(prior, c.tree(resp.PlannedState))
	}
	if review := c.opts.Review; review.IsOpen() && !c.failed() && (c.Guest != nil || c.Storage != nil && (changed || len(c.verdict.Faults) > 0)) {
		c.verdict.What, c.verdict.Before = c.Type, planJSON(prior)
		if c.verdict.After = c.verdict.Before; resp.PlannedState != req.PriorState {
			c.verdict.After = planJSON(c.tree(resp.PlannedState))
		}
		c.verdict.Remade, c.verdict.URL, c.verdict.Storage = remade, c.url, c.Storage != nil
		review.Add(c.verdict)
	}
	resp.Diagnostics = c.report()
	return resp, nil
}

func (c *Call) plan(ctx context.Context, ask *tfprotov5.PlanResourceChangeRequest, req *tfprotov6.PlanResourceChangeRequest) *tfprotov6.PlanResourceChangeResponse {
	planned, err := c.planner().PlanResourceChange(c.in(ctx), ask)
	if c.keep(err); err != nil {
		return &tfprotov6.PlanResourceChangeResponse{}
	}
	c.hear(planned.Diagnostics)
	resp := &tfprotov6.PlanResourceChangeResponse{
		PlannedState: req.PriorState, RequiresReplace: planned.RequiresReplace, PlannedPrivate: c.Private.into(planned.PlannedPrivate),
		UnsafeToUseLegacyTypeSystem: true, //nolint:staticcheck // the SDK's values need it
	}
	if planned.PlannedState != nil && !slices.Equal(planned.PlannedState.MsgPack, ask.PriorState.MsgPack) {
		resp.PlannedState = c.up(planned.PlannedState, req.Config)
	}
	return resp
}

// withDefaults has an argument of a Framework type return to its default. As the
// engine takes it for computed, it proposes the old value.
func (c *Call) withDefaults(proposed *tfprotov6.DynamicValue, config map[string]any) *tfprotov6.DynamicValue {
	if !c.Framework || config == nil {
		return proposed
	}
	object := c.tree(proposed)
	for name, field := range c.Fields {
		if field.sdk.Default != nil && config[name] == nil && object != nil {
			object[name] = field.sdk.Default
		}
	}
	return c.pack(object, c.outer)
}

// warnOfDropped names the unsupported arguments that upstream has applied, and that
// have left the files since.
func (c *Call) warnOfDropped(before, after any) {
	kept := c.Fields.refusals(after, "")
	for _, was := range c.Fields.refusals(before, "") {
		if was.Value == "" && !slices.ContainsFunc(kept, func(r Refusal) bool { return r.Path == was.Path }) {
			c.Warn("Left as it is on the hypervisor", "%s To undo what it did to %s, apply with -upstream.", was.Message(c.source, c.Type), c.subject)
		}
	}
}

func (s *server) ApplyResourceChange(ctx context.Context, req *tfprotov6.ApplyResourceChangeRequest) (*tfprotov6.ApplyResourceChangeResponse, error) {
	c, err := s.call(s.resources, req.TypeName)
	if err != nil {
		return nil, err
	}
	resp := &tfprotov6.ApplyResourceChangeResponse{
		NewState: req.PriorState, Private: req.PlannedPrivate,
		UnsafeToUseLegacyTypeSystem: c.Plain == nil, //nolint:staticcheck // the SDK's values need it
	}
	if c.Plain != nil {
		if c.open(req.PlannedPrivate); !c.failed() && c.connected() {
			c.behold(req.PriorState, req.Config, req.PlannedState)
			c.applyPlain(ctx, resp)
		}
		resp.Diagnostics = c.report()
		return resp, nil
	}
	ask := &tfprotov5.ApplyResourceChangeRequest{
		TypeName: sdkName, PriorState: c.down(req.PriorState), PlannedState: c.down(req.PlannedState), Config: c.down(req.Config), PlannedPrivate: c.open(req.PlannedPrivate),
	}
	if !c.failed() && c.connected() {
		c.behold(req.PriorState, req.Config, req.PlannedState)
		applied, err := c.sdk.ApplyResourceChange(c.in(ctx), ask)
		if err != nil {
			return nil, err
		}
		c.hear(applied.Diagnostics)
		// The SDK answers a delete with null, even one that has failed.
		if state := c.up(applied.NewState, req.PlannedState); !c.failed() || !c.value(state).IsNull() {
			resp.NewState, resp.Private = state, c.Private.into(applied.Private)
		}
	}
	resp.Diagnostics = c.report()
	return resp, nil
}
