package check

import "github.com/guestform/guestform/internal/machine"

// waitsForBoot reports whether the apply starts c's guest, and may then wait for it.
func (c *change) waitsForBoot() bool {
	return c.what == "machine" && c.after.Running && c.after.WaitFor != string(machine.WaitNone) && (c.creates() || c.verdict.Steps.Boots)
}

func boots(changes []*change) (count int) {
	for _, c := range changes {
		if c.waitsForBoot() {
			count++
		}
	}
	return count
}
