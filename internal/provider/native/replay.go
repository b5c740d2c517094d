package native

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"golang.org/x/sync/errgroup"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// replayWidth is how many changes are planned at once.
const replayWidth = 8

// SavedChange is a create or an update, as the JSON of a saved plan has it.
type SavedChange struct {
	// What is as in Verdict. Before is empty for a create.
	What                        string
	Before, After, AfterUnknown json.RawMessage
	// Arguments names those that the configuration sets.
	Arguments []string
}

// Replay plans the changes of a saved plan again, against driver as it is now. It
// gives opts.Review and opts.NameHeld what the engine's planning would have.
func Replay(ctx context.Context, opts hosting.Options, driver machine.Driver, changes []SavedChange) error {
	s := &session{opts: opts, driver: driver}
	// Machines must hear of the networks that are made before them.
	for _, networks := range []bool{true, false} {
		var group errgroup.Group
		group.SetLimit(replayWidth)
		for _, change := range changes {
			if (change.What == "network") == networks {
				group.Go(func() error { return s.replay(ctx, change) })
			}
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) replay(ctx context.Context, change SavedChange) error {
	b := base{session: s, what: change.What, review: s.opts.Reviewer()}
	r := map[string]resource.ResourceWithModifyPlan{
		"machine": &machineResource{b}, "image": &imageResource{b}, "volume": &volumeResource{b}, "network": &networkResource{b},
	}[change.What]
	if r == nil {
		return fmt.Errorf("this release has no guestform_%s: plan again", change.What)
	}
	var described resource.SchemaResponse
	r.Schema(ctx, resource.SchemaRequest{}, &described)
	schema := described.Schema
	t := schema.Type().TerraformType(ctx)
	before, err := hosting.PlannedValue(t, change.Before, nil)
	if err != nil {
		return err
	}
	after, err := hosting.PlannedValue(t, change.After, change.AfterUnknown)
	if err != nil {
		return err
	}
	// The planned values stand for the configuration, but for those that wait for
	// the provider's own choice, and the one that is never saved.
	config, err := tftypes.Transform(after, func(at *tftypes.AttributePath, v tftypes.Value) (tftypes.Value, error) {
		name, _ := at.LastStep().(tftypes.AttributeName)
		switch set := slices.Contains(change.Arguments, string(name)); {
		case set && name == "user_data_wo":
			return tftypes.NewValue(v.Type(), tftypes.UnknownValue), nil
		case !v.IsKnown() && (!set && len(at.Steps()) == 1 || name == "mac"):
			return tftypes.NewValue(v.Type(), nil), nil
		}
		return v, nil
	})
	if err != nil {
		return err
	}
	plan := tfsdk.Plan{Schema: schema, Raw: after}
	resp := resource.ModifyPlanResponse{Plan: plan}
	r.ModifyPlan(ctx, resource.ModifyPlanRequest{
		Config: tfsdk.Config{Schema: schema, Raw: config}, State: tfsdk.State{Schema: schema, Raw: before}, Plan: plan,
	}, &resp)
	if failed := resp.Diagnostics.Errors(); len(failed) > 0 {
		return fmt.Errorf("%s: %s", failed[0].Summary(), failed[0].Detail())
	}
	return nil
}
