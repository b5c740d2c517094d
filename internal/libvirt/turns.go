package libvirt

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// heavyPerPool is how many disks are copied or uploaded into one pool at once. More would
// only share its disk, and the daemon works on five calls of a connection at most.
const heavyPerPool = 2

// turns has a number of places for each name.
type turns struct{ places sync.Map }

func (t *turns) of(name string, places int) *semaphore.Weighted {
	found, _ := t.places.LoadOrStore(name, semaphore.NewWeighted(int64(places)))
	return found.(*semaphore.Weighted)
}

// heavy does work that writes a whole disk into p, when it is subject's turn.
func (c *conn) heavy(ctx context.Context, p pool, subject string, work func() error) error {
	places := c.turns.of("pool "+p.name, heavyPerPool)
	if !places.TryAcquire(1) {
		c.cfg.Progress.Step(subject, "waiting for its turn to write to pool "+p.name)
		if err := places.Acquire(ctx, 1); err != nil {
			return err
		}
		c.cfg.Progress.Step(subject, "writing to pool "+p.name)
	}
	defer places.Release(1)
	return work()
}
