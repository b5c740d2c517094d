package dialect

import (
	"context"
	"errors"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"github.com/guestform/guestform/internal/machine"
)

// Plain has the hooks of a type that runs without the SDK, which is too slow for a
// large schema and cannot tell null from empty. Its schema is that of a Framework type.
// The hooks find its values in the Call's Prior, Config and Planned.
type Plain struct {
	// Validate checks a configuration, of which any part may be unknown.
	Validate func(config Tree) error
	// Customize returns the plan of a create or a change, without the hypervisor, and the
	// top-level arguments that force a replacement. Planned has the configuration, with what
	// is computed unknown in a create and kept in an update. Prior plans no change.
	Customize func(c *Call) (planned Tree, replace []string, err error)
	// Same reports whether what was imported is already as Planned says in other words.
	Same func(ctx context.Context, c *Call) (bool, error)
	// Plan is that of a Resource.
	Plan func(ctx context.Context, c *Call) (machine.Plan, error)
	// Create and Update return values, of which those are taken that the plan left unknown.
	// A Create that fails returns null unless the object exists. After a failed Update the
	// state keeps its old values. Without Update, every change is a replacement.
	Create, Update func(ctx context.Context, c *Call) (Tree, error)
	// Read returns all of the new state. A data source has its configuration in Prior.
	Read func(ctx context.Context, c *Call) (Tree, error)
	// Delete and Read give machine.ErrNotFound for an object that is surely gone.
	Delete func(ctx context.Context, c *Call) error
	// Import returns a state for Read to complete.
	Import func(ctx context.Context, c *Call, id string) (Tree, error)
}

// nameFrom has errors call the resource by the name in its values.
func (c *Call) nameFrom(tree map[string]any) {
	v := valuesOf(tree)
	c.name(v, v.Text("name"))
}

// readPlain refreshes a type that is Plain or has Refresh. private is the SDK's.
func (c *Call) readPlain(ctx context.Context, resp *tfprotov6.ReadResourceResponse, private []byte) {
	var state Tree
	gone, err := c.refresh(ctx, func() (err error) {
		if c.Plain == nil {
			c.name(FromTree(c.Change.Prior), c.Prior().Get("id").Text())
			state, err = c.redraft(ctx)
		} else {
			c.nameFrom(c.Change.Prior)
			state, err = c.Plain.Read(ctx, c)
		}
		return err
	})
	if c.fail(c.cannot("read"), err) {
		return
	} else if gone {
		state = Tree{}
	}
	if resp.Private = c.Private.into(private); !state.Equal(c.Prior()) {
		resp.NewState = c.pack(state.Attributes(), c.outer)
	}
}

func (c *Call) lookPlain(ctx context.Context, config *tfprotov6.DynamicValue) *tfprotov6.DynamicValue {
	c.behold(config, config, nil)
	state, err := c.Plain.Read(ctx, c)
	c.fail(c.cannot("read"), err)
	return c.pack(state.Attributes(), c.outer)
}

func (c *Call) applyPlain(ctx context.Context, resp *tfprotov6.ApplyResourceChangeResponse) {
	var (
		result Tree
		err    error
	)
	verb, values := "change", c.Change.Planned
	switch {
	case c.Change.Planned == nil:
		verb, values = "delete", c.Change.Prior
		_, err = c.gone(ctx, c.journalled(ctx, valuesOf(values), func() error { return c.Plain.Delete(ctx, c) }))
	case c.Change.Prior == nil:
		verb = "create"
		c.beginCreate()
		result, err = c.Plain.Create(ctx, c)
	case c.Plain.Update == nil:
		err = errors.New(notInPlace)
	default:
		err = c.journalled(ctx, valuesOf(c.Change.Prior), func() (err error) {
			result, err = c.Plain.Update(ctx, c)
			return err
		})
	}
	c.nameFrom(values)
	c.conclude(verb, valuesOf(values), "", err)
	if err == nil {
		c.Private.Unfinished, c.Private.Imported = false, false
	}
	if resp.Private = c.Private.into(nil); err == nil || verb == "create" && !result.IsNull() {
		resp.NewState = c.pack(c.Planned().settled(result).Attributes(), c.outer)
	}
}
