package sim

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

// Pace is how long the work of a real cluster takes. A cluster that has one also
// makes work wait its turn where Proxmox does. Options.Scale applies to all of it.
type Pace struct {
	// Requests is by endpoint, as Endpoint spells it. "" stands for all others.
	Requests map[string]time.Duration
	// Tasks is by type, such as "qmclone". Others take half a second.
	Tasks map[string]time.Duration
	// Allocation is how long making a volume holds its storage's lock.
	Allocation time.Duration
}

// apiWorkers is how many processes a node's pveproxy has, and its pvedaemon too.
// Each answers one request at a time.
const apiWorkers = 3

// SetPace has the cluster work at this pace from now on.
func (c *Cluster) SetPace(p Pace) {
	c.edit(func() { c.pace, c.turns = &p, map[string][]time.Time{} })
}

// nextTurn returns where it is noted when the first of a queue's servers is free.
func (c *Cluster) nextTurn(queue string, servers int) *time.Time {
	if c.turns[queue] == nil {
		c.turns[queue] = make([]time.Time, servers)
	}
	slices.SortFunc(c.turns[queue], time.Time.Compare)
	return &c.turns[queue][0]
}

// occupy waits for all of turns, and then keeps them for d.
func (r *call) occupy(d time.Duration, turns ...*time.Time) error {
	start := time.Now()
	for _, free := range turns {
		if free.After(start) {
			start = *free
		}
	}
	end := start.Add(r.scaled(d))
	for _, free := range turns {
		*free = end
	}
	_, err := r.await(nil, time.Until(end))
	return err
}

// serve lets the time pass that a node takes to answer.
func (r *call) serve(rt *route) error {
	if r.pace == nil {
		return nil
	}
	d, known := r.pace.Requests[rt.String()]
	if !known {
		d = r.pace.Requests[""]
	}
	daemon := "pvedaemon "
	if rt.method == http.MethodGet && r.args["upid"] == "" {
		daemon = "pveproxy "
	}
	turns := []*time.Time{r.nextTurn(daemon+r.node.Name, apiWorkers)}
	if strings.HasSuffix(rt.String(), "/clone") {
		// The request holds the lock of the guest that is cloned.
		turns = append(turns, r.nextTurn("guest "+r.args["vmid"], 1))
	}
	return r.occupy(d, turns...)
}

// lockStorage waits for a storage's lock, and keeps it while so many volumes are made.
// That of a shared storage has no queue: each task sleeps and tries again.
func (r *call) lockStorage(s *storage, volumes int) error {
	timeout := die("can't lock file '/var/lock/pve-manager/pve-storage-%s' - got timeout", s.Name)
	queue := "storage " + s.Name + " " + r.node.Name
	if s.Shared {
		timeout, queue = die("cfs-lock 'storage-%s' error: got lock request timeout", s.Name), "storage "+s.Name
	}
	if r.strike(StorageLock) {
		return timeout
	} else if r.pace == nil {
		return nil
	}
	free := r.nextTurn(queue, 1)
	for left := lockPatience; s.Shared && time.Until(*free) > 0; {
		nap := max(left.Round(time.Second), time.Second) / 10
		if left -= nap; left <= 0 {
			return timeout
		} else if err := r.pause(nap); err != nil {
			return err
		}
	}
	if time.Until(*free) > r.scaled(lockPatience) {
		if err := r.pause(lockPatience); err != nil {
			return err
		}
		return timeout
	}
	d := time.Duration(volumes) * r.pace.Allocation
	if r.task != nil {
		r.task.spent += d
	}
	return r.occupy(d, free)
}
