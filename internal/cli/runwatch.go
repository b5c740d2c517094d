package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// runWatch follows one apply, so that the next can mend what it leaves.
type runWatch struct {
	run *owner.Run
	// deletes are the addresses that the plan destroys or replaces.
	deletes []string

	mu sync.Mutex
	// cutShort holds the identities that hosting.Recovery.CutShort was given.
	cutShort []string
}

func (w *runWatch) hooks() hosting.Recovery {
	return hosting.Recovery{Run: w.run, CutShort: func(identity string) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.cutShort = append(w.cutShort, identity)
	}}
}

// openRun journals what the apply is about to delete.
func (c *change) openRun(ctx context.Context) error {
	if len(c.watch.deletes) == 0 {
		return nil
	}
	state, err := c.readStored(ctx, c.flags.Value("state"))
	if err != nil {
		return ctx.Err() // the engine says it better, or can do without
	}
	var objects []owner.Object
	for i, o := range state.objects {
		if slices.Contains(c.watch.deletes, state.addresses[i]) {
			objects = append(objects, o)
		}
	}
	return c.project.Condemn(c.watch.run, objects)
}

// closeRun ends the run's record, unless the engine failed and the state lacks something.
func (c *change) closeRun(ctx context.Context, failed bool) error {
	if !c.watch.run.Leave() {
		return nil
	} else if !failed {
		return c.project.ForgetRun(c.watch.run.ID)
	}
	ctx, stateFile := context.WithoutCancel(ctx), cmp.Or(c.flags.Value("state-out"), c.flags.Value("state"))
	if _, err := c.settleJournal(ctx, stateFile); err != nil {
		return err
	}
	c.watch.mu.Lock()
	defer c.watch.mu.Unlock()
	if len(c.watch.cutShort) == 0 {
		return nil
	}
	// protect forbids the replacement that a taint leads to. The next apply waits for them instead.
	state, err := c.readStored(ctx, stateFile)
	for i, o := range state.objects {
		if slices.Contains(c.watch.cutShort, o.ID) {
			_, failure := c.capture(ctx, append([]string{"untaint"}, c.flags.Only("lock", "lock-timeout", "state").Args()...), state.addresses[i])
			err = errors.Join(err, failure)
		}
	}
	return err
}
