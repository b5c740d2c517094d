package native

import (
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/wording"
)

func describeMove(move machine.Migration) string {
	how := ""
	if move.Live {
		how = ", and keeps running"
	} else if move.Restart {
		how = ", and is off meanwhile"
	}
	return fmt.Sprintf("It moves from node %s to %s with its id and disks%s.", move.From, move.To, how)
}

// ownDisks returns the disks that are deleted with the machine.
func (m machineModel) ownDisks() []machine.LostDisk {
	lost := []machine.LostDisk{{Name: "root", Size: sizeOf(m.Disk)}}
	disks := m.disks()
	for _, name := range slices.Sorted(maps.Keys(disks)) {
		if known(disks[name].Size) {
			lost = append(lost, machine.LostDisk{Name: name, Size: sizeOf(disks[name].Size)})
		}
	}
	return lost
}

// The summaries of these warnings name the machine, because the engine shows only
// the first of those that share a summary.

func warnOfLoss(diags *diag.Diagnostics, m machineModel, fate string, lost []machine.LostDisk) {
	names := make([]string, len(lost))
	for i, disk := range lost {
		names[i] = fmt.Sprintf("disk %q (%s)", disk.Name, disk.Size)
	}
	diags.AddWarning(fmt.Sprintf("Machine %s will %s", m.Name, fate), "The data on "+wording.Series(names)+" will be lost.")
}

func warnOfDowntime(diags *diag.Diagnostics, plan, state machineModel, steps machine.Plan, open []string) {
	switch {
	case len(steps.Restart) > 0:
		diags.AddWarning(fmt.Sprintf("Machine %s will restart", state.Name),
			fmt.Sprintf("It must be off for the change to %s. Its disks, MAC addresses and identity stay.", wording.Series(steps.Restart)))
	case !state.Running.ValueBool():
	case plan.Running.Equal(types.BoolValue(false)):
		diags.AddWarning(fmt.Sprintf("Machine %s will shut down", state.Name), "It has running = false.")
	case len(open) > 0:
		diags.AddWarning(fmt.Sprintf("Machine %s may restart or shut down", state.Name),
			fmt.Sprintf("That depends on %s, not known until apply.", wording.Series(open)))
	case len(steps.Unplug) > 0:
		diags.AddWarning(fmt.Sprintf("Machine %s may restart", state.Name),
			fmt.Sprintf("It does so only if the guest does not let go of disk %s. Unmount that first, and take it out of /etc/fstab.", wording.Series(steps.Unplug)))
	}
	if own := state.ownDisks()[1:]; len(own) > 0 && slices.Contains(open, "disks") {
		warnOfLoss(diags, state, "lose any disk that disks turns out to lack", own)
	}
}
