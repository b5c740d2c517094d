package native

import (
	"context"
	"fmt"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

// Recovery is the provider's part in the CLI's recovery from interrupted runs.
type Recovery struct {
	// Run goes into the journal's entries.
	Run string
}

func connect(ctx context.Context, driver machine.Driver, _ owner.Project) error {
	return driver.Connect(ctx)
}

// planRepair plans what an earlier apply left undone.
func planRepair(diags *diag.Diagnostics, plan *machineModel, state machineModel, kept memo) (replace path.Paths) {
	if kept.Unready && plan.Running.ValueBool() {
		plan.Node = types.StringUnknown()
		diags.AddWarning(fmt.Sprintf("Machine %s was not ready after its last change", state.Name),
			`The apply waits for it again. Mend the guest and restart it, or set wait_for = "none" to accept it as it is.`)
	}
	return nil
}
