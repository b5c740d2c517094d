package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/guestform/guestform/internal/access"
	"github.com/guestform/guestform/internal/machine"
)

const (
	// lookTimeout bounds one question to a hypervisor, connecting included.
	lookTimeout = 30 * time.Second
	// perHost is how many machines of one hypervisor are looked at together.
	perHost = 8
)

// view is a member and what its hypervisor says of it, or why it says nothing.
type view struct {
	member
	driver machine.Driver
	live   machine.Machine
	err    error
}

func (v view) reachable() bool {
	return v.err == nil && v.live.State == machine.Running && v.live.SSH.Host.IsValid()
}

// look asks m's hypervisor about it.
func (f *fleet) look(ctx context.Context, m member) view {
	v := view{member: m}
	if m.foreign != nil && m.foreign.unplaced != nil {
		v.err = m.foreign.unplaced
	} else if v.driver, v.err = f.drivers[m.URL](); v.err == nil && m.foreign != nil && m.Identity == "" {
		v.Identity, v.err = m.foreign.identify(ctx, v.driver)
	}
	if v.err == nil {
		v.live, v.err = access.Locate(ctx, v.driver, f.project, v.Identity)
	}
	if v.err == nil && m.foreign != nil {
		m.foreign.describe(&v.live)
	}
	return v
}

// get returns the live machine that word stands for.
func (f *fleet) get(ctx context.Context, word string) (view, error) {
	m, err := f.find(word)
	if err != nil {
		return view{}, err
	}
	v := f.look(ctx, m)
	return v, v.fault()
}

// fault explains why nothing is known of the machine, if that is so.
func (v view) fault() error {
	switch {
	case errors.Is(v.err, machine.ErrNotFound):
		return fmt.Errorf("machine %q is in the state, but no longer on %s. `guestform apply` makes it again", v.Name, v.URL)
	case v.err != nil:
		return fmt.Errorf("machine %q: %w", v.Name, v.err)
	}
	return nil
}

// survey looks at members together. A silent hypervisor delays no other, and
// costs one timeout however many machines it has.
func (f *fleet) survey(ctx context.Context, members []member) []view {
	views := make([]view, len(members))
	var hosts sync.WaitGroup
	for url := range f.drivers {
		hosts.Go(func() {
			silence := fmt.Errorf("no answer within %s: check that the host is up", lookTimeout)
			ctx, giveUp := context.WithCancelCause(ctx)
			defer giveUp(nil)
			var looks errgroup.Group
			looks.SetLimit(perHost)
			for i, m := range members {
				if m.URL != url {
					continue
				}
				looks.Go(func() error {
					defer time.AfterFunc(lookTimeout, func() { giveUp(silence) }).Stop()
					if views[i] = f.look(ctx, m); views[i].err != nil {
						views[i].err = cmp.Or(context.Cause(ctx), views[i].err)
					}
					return nil
				})
			}
			_ = looks.Wait() // each view has its own error
		})
	}
	hosts.Wait()
	return views
}
