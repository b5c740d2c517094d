package sim

import (
	"cmp"
	"time"
)

// How long things take on a real cluster.
const (
	refusalDelay  = 3 * time.Second
	lockPatience  = 10 * time.Second
	statsInterval = 10 * time.Second
	agentPatience = 3 * time.Second
	workTime      = 500 * time.Millisecond
	bootTime      = 5 * time.Second
	lateDelay     = 5 * time.Second
	haDelay       = 5 * time.Second
	fenceDelay    = 2 * time.Minute
)

// forever is the limit of a wait that something else is sure to end.
const forever = 1000 * time.Hour

func (c *Cluster) scaled(d time.Duration) time.Duration {
	return time.Duration(float64(d) * c.opts.Scale)
}

// enter takes the cluster's mutex. Nothing changed since it was last held, so
// this is also the moment to catch up on a refresh of the statistics.
func (c *Cluster) enter() {
	c.mu.Lock()
	if now := time.Now(); !now.Before(c.nextStats) {
		interval := max(c.scaled(statsInterval), 1)
		c.nextStats = now.Add(interval - now.Sub(c.started)%interval)
		if !c.statsFrozen {
			c.refreshStats()
		}
	}
}

func (c *Cluster) leave() { c.mu.Unlock() }

// background runs work once the caller has given up the mutex.
func (c *Cluster) background(work func()) {
	select {
	case <-c.done:
	default:
		c.workers.Go(func() {
			c.enter()
			defer c.leave()
			work()
		})
	}
}

// await gives up the mutex until event or for d, and reports whether event came.
func (r *call) await(event <-chan struct{}, d time.Duration) (bool, error) {
	var cancelled chan struct{}
	if r.task != nil {
		cancelled = r.task.cancelled
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	r.leave()
	defer r.enter()
	select {
	case <-event:
		return true, nil
	case <-timer.C:
		return false, nil
	case <-cancelled:
	case <-r.done:
	}
	return false, errInterrupted
}

// pause lets d of a real cluster's time pass.
func (r *call) pause(d time.Duration) error {
	_, err := r.await(nil, r.scaled(d))
	return err
}

// work lets the time pass that the body of a task takes.
func (r *call) work() error {
	d := r.scaled(workTime)
	if r.task != nil {
		if r.pace != nil {
			d = r.scaled(cmp.Or(r.pace.Tasks[r.task.kind], workTime) - r.task.spent)
		}
		d += r.task.extra
	}
	_, err := r.await(nil, d)
	return err
}
