package dialect

import (
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
)

// Unknown stands in a Change for a value that is not known until apply.
type Unknown struct{}

// Change holds a resource's values as decoded JSON would.
// Prior is nil for a create. A read has only Prior. In an apply, Config has not been
// through ignore_changes.
type Change struct{ Prior, Config, Planned map[string]any }

// Prior is the state, which is null in a create.
func (c *Call) Prior() Tree { return Tree{c.Change.Prior} }

// Config is the configuration.
func (c *Call) Config() Tree { return Tree{c.Change.Config} }

// Planned is what the state is to be.
func (c *Call) Planned() Tree { return Tree{c.Change.Planned} }

// behold fills in c.Change.
func (c *Call) behold(prior, config, planned *tfprotov6.DynamicValue) {
	c.Change = Change{Prior: c.tree(prior), Config: c.tree(config), Planned: c.tree(planned)}
}

// rewrite has the type correct the SDK's plan.
func (c *Call) rewrite(req *tfprotov6.PlanResourceChangeRequest, resp *tfprotov6.PlanResourceChangeResponse) {
	if c.behold(req.PriorState, req.Config, resp.PlannedState); c.Guest != nil && c.Change.Planned != nil {
		c.name(FromTree(c.Change.Planned), FromTree(c.Change.Prior).Text("id"))
	}
	if c.Rewrite == nil || c.Change.Planned == nil || c.failed() {
		return
	}
	replace, err := c.Rewrite(c)
	c.reject(c.cannotPlan(c.Change.Prior != nil), err)
	resp.PlannedState = c.pack(c.Change.Planned, c.outer)
	for _, name := range replace {
		resp.RequiresReplace = append(resp.RequiresReplace, tftypes.NewAttributePath().WithAttributeName(name))
	}
}
