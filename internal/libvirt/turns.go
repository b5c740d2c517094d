package libvirt

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"
)

// heavyPerPool is how many disks are copied or uploaded into one pool at once. More would
// only share its disk, and the daemon works on five calls of a connection at most.
const heavyPerPool = 2

// loginsPerHost is how many logins to guests pass through a remote host at once. Beyond ten
// handshakes sshd drops connections, and the driver's own must get through too.
const loginsPerHost = 10 - maxStreams

// turns has a number of places for each name.
type turns struct{ places sync.Map }

func (t *turns) of(name string, places int) *semaphore.Weighted {
	found, _ := t.places.LoadOrStore(name, semaphore.NewWeighted(int64(places)))
	return found.(*semaphore.Weighted)
}

// heavy does work that writes a whole disk into p, when it is subject's turn.
func (c *conn) heavy(ctx context.Context, p pool, subject string, work func() error) error {
	done, err := c.awaitTurn(ctx, p, subject)
	if err != nil {
		return err
	}
	defer done()
	return work()
}

// awaitTurn returns once subject may write a whole disk into p.
func (c *conn) awaitTurn(ctx context.Context, p pool, subject string) (done func(), _ error) {
	places := c.turns.of("pool "+p.name, heavyPerPool)
	if !places.TryAcquire(1) {
		c.cfg.Progress.Step(subject, "waiting for its turn to write to pool "+p.name)
		if err := places.Acquire(ctx, 1); err != nil {
			return nil, fmt.Errorf("it was still waiting for other disks to be written to pool %q: %w", p.name, err)
		}
		c.cfg.Progress.Step(subject, "writing to pool "+p.name)
	}
	return func() { places.Release(1) }, nil
}

// AdmitLogin implements machine.Gateway.
func (d *Driver) AdmitLogin(ctx context.Context) (done func(), _ error) {
	if d.cfg.Target.ProxyCommand() == nil {
		return func() {}, nil
	}
	places := d.turns.of("logins", loginsPerHost)
	if err := places.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	return func() { places.Release(1) }, nil
}
