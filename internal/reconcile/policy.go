package reconcile

import (
	"fmt"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
)

// Seeded is what a machine remembers of its cloud-init inputs, whole or sealed.
type Seeded struct {
	// Delivered is what the guest was given. Declared is what the configuration
	// says, which differs after a change under the "keep" policy.
	Delivered cloudinit.Inputs `json:"delivered,omitzero"`
	Declared  cloudinit.Inputs `json:"declared,omitzero"`
}

// Seed is what the change policy makes of the wanted cloud-init inputs.
type Seed struct {
	Inputs cloudinit.Inputs
	// Changed says that Inputs must be recorded as declared, and Deliver that the
	// guest must act on them as a new instance.
	Changed, Deliver bool
}

// DiffSeed applies want's change policy, adding a replacement or a note to plan.
// booted says that the machine has been powered on at least once.
func DiffSeed(plan *machine.Plan, have Seeded, booted bool, want machine.Spec, hints machine.Hints) Seed {
	seed := Seed{Inputs: want.CloudInit}
	if want.KeepUserData {
		seed.Inputs.UserData = have.Declared.UserData
	}
	seed.Changed = hints.CloudInitUnknown || !SameInputs(have.Declared, seed.Inputs)
	switch policy := want.Settings.OnCloudInitChange; {
	case !hints.CloudInitUnknown && SameInputs(have.Delivered, seed.Inputs):
	case !booted, policy == machine.Rerun:
		seed.Deliver = true
	case seed.Changed && policy == machine.Replace:
		plan.Replace = append(plan.Replace, "cloud-init")
	case seed.Changed:
		plan.Notef(willNotRun(want), `cloud-init has already run there, and on_cloud_init_change is "keep". `+
			`Set it to "rerun" to restart the machine and run them, or to "replace" for a new machine.`)
	}
	return seed
}

// Unseeded is DiffSeed for a machine that guestform did not make. user is the
// one that it is logged in to as.
func Unseeded(plan *machine.Plan, user string, want machine.Spec) {
	plan.Relogin = want.CloudInit.User != user
	if in := want.CloudInit; in.UserData != "" || in.VendorData != "" || in.NetworkConfig != "" || len(in.SSHKeys) > 0 {
		plan.Notef(willNotRun(want), "guestform did not make it, and gives it no seed. They take effect if the machine is replaced.")
	}
}

func willNotRun(want machine.Spec) string {
	return fmt.Sprintf("Machine %q will not run its changed cloud-init settings", want.Name)
}
