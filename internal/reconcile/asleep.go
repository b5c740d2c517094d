package reconcile

import (
	"fmt"

	"github.com/guestform/guestform/internal/machine"
)

// StaysAsleep reports whether a paused or suspended machine is to be left so.
// Such a machine counts as not running, but nobody has asked to stop it, and its
// hardware cannot change under it.
func StaysAsleep(state machine.State, want machine.Spec, hardwareChanges bool) (bool, error) {
	if !want.KeepPower || state != machine.Paused && state != machine.Saved {
		return false, nil
	}
	if hardwareChanges {
		return false, fmt.Errorf("it is %s, and this change needs it running or off: use `guestform start %s` or `guestform stop %[2]s` first", state, want.Name)
	}
	return true, nil
}
