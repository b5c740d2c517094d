//go:build linux

package libvirt

import (
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/testbed"
)

func TestOnlyHeavyWorkWaitsForABusyPool(t *testing.T) {
	t.Parallel()
	daemon, source := testbed.Start(t), testbed.BlankImage(t, 1<<20)
	var d *Driver
	var waited []string
	d = open(t, daemon, func(e progress.Event) {
		if strings.HasPrefix(e.Text, "waiting for its turn") {
			waited = append(waited, e.Subject)
			d.turns.of("pool default", heavyPerPool).Release(1)
		}
	})
	for _, name := range []string{"upload", "overlay", "copy"} {
		// Others take every place that is free.
		for d.turns.of("pool default", heavyPerPool).TryAcquire(1) {
		}
		spec := newSpec(name, source)
		spec.Linked = name != "copy"
		create(t, d, spec)
	}
	if got := strings.Join(waited, " "); got != "upload copy" {
		t.Errorf("these waited: %s", got)
	}
}
