package sim

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
)

// Fault is a way for a request to fail.
type Fault string

// The faults. A 596 and a dropped connection each come in three kinds, which a
// client cannot tell apart: the request was lost, was done, or will be done late.
const (
	// Unreachable is a 595. Nothing happened.
	Unreachable Fault = "595"
	TimeoutLost Fault = "596, lost"
	TimeoutDone Fault = "596, done"
	TimeoutLate Fault = "596, done late"
	DropLost    Fault = "dropped, lost"
	DropDone    Fault = "dropped, done"
	DropLate    Fault = "dropped, done late"
	// LockTimeout is "can't lock file": a 500, or the error of a task if that
	// is where the guest is locked.
	LockTimeout Fault = "lock timeout"
	// StorageLock fails the allocation of a disk: with a cfs-lock error on
	// shared storage, and "can't lock file" on local storage.
	StorageLock Fault = "storage lock"
	// NoWorker is "got no worker upid". Nothing happened.
	NoWorker Fault = "no worker"
	// Vanished fails a list of VMs or of images, as one that is deleted meanwhile does.
	// Deleting a template makes such a list.
	Vanished Fault = "vanished"
)

// AllFaults returns every fault.
func AllFaults() []Fault {
	return []Fault{Unreachable, TimeoutLost, TimeoutDone, TimeoutLate, DropLost, DropDone, DropLate, LockTimeout, StorageLock, NoWorker, Vanished}
}

// Rule makes requests fail.
type Rule struct {
	// Match is a regular expression for "METHOD /path", such as
	// `^POST .*/clone$`. Empty matches every request.
	Match string
	// Faults are those to choose from, by default all. One that cannot befall
	// an endpoint, such as NoWorker for a read, is never chosen for it.
	Faults []Fault
	// Rate is the share of matching requests that fail. Zero means all.
	Rate float64
	// Skip lets this many matching requests pass first.
	Skip int
	// Times ends the rule after this many faults. Zero means never.
	Times int
}

var makesList = regexp.MustCompile(`^GET /nodes/[^/]+/(qemu|storage/[^/]+/content)$|^DELETE /nodes/[^/]+/qemu/\d+$`)

func errImageVanished() error {
	return die("qemu-img: Could not open '%s': Could not open '%[1]s': No such file or directory", "/var/lib/vz/images/999999/vm-999999-disk-0.qcow2")
}

type activeRule struct {
	Rule
	match *regexp.Regexp
	fired int
}

// Inject adds a rule. Of several rules, the first that fires decides.
func (c *Cluster) Inject(rule Rule) error {
	match, err := regexp.Compile(rule.Match)
	if err != nil {
		return fmt.Errorf("the rule's Match: %w", err)
	}
	if len(rule.Faults) == 0 {
		rule.Faults = AllFaults()
	}
	for _, f := range rule.Faults {
		if !slices.Contains(AllFaults(), f) {
			return fmt.Errorf("%q is not a fault", f)
		}
	}
	c.edit(func() { c.rules = append(c.rules, &activeRule{Rule: rule, match: match}) })
	return nil
}

// ClearFaults removes every rule.
func (c *Cluster) ClearFaults() { c.edit(func() { c.rules = nil }) }

// Injected counts the faults that struck.
func (c *Cluster) Injected() map[Fault]int {
	c.enter()
	defer c.leave()
	return maps.Clone(c.injected)
}

func (c *Cluster) chooseFault(rt *route, request string) Fault {
	for _, rule := range c.rules {
		possible := slices.DeleteFunc(slices.Clone(rule.Faults), func(f Fault) bool {
			return f == NoWorker && rt.traits&forks == 0 || f == LockTimeout && rt.traits&locks == 0 || f == StorageLock && rt.traits&allocates == 0 ||
				f == Vanished && !makesList.MatchString(request)
		})
		switch {
		case len(possible) == 0, rule.Times > 0 && rule.fired == rule.Times, !rule.match.MatchString(request):
		case rule.Skip > 0:
			rule.Skip--
		case rule.Rate == 0 || c.dice.Float64() < rule.Rate:
			rule.fired++
			return possible[c.dice.IntN(len(possible))]
		}
	}
	return ""
}

// strike reports, once, whether f is the fault chosen for this request.
func (r *call) strike(f Fault) bool {
	if r.fault != f {
		return false
	}
	r.fault = ""
	r.injected[f]++
	return true
}

func (r *call) runWithFault(rt *route) (reply, error) {
	timeout := bare(596, "Connection timed out")
	fault, err := r.fault, errDropped
	switch fault {
	case Unreachable:
		err = errUnreachable()
	case TimeoutLost, TimeoutDone, TimeoutLate:
		err = timeout
	case DropLost, DropDone, DropLate:
	default:
		return rt.handle(r)
	}
	r.strike(fault)
	switch fault {
	case TimeoutDone, DropDone:
		_, _ = rt.handle(r) // the reply is what gets lost
	case TimeoutLate, DropLate:
		late := *r
		late.runLate(rt)
	}
	return nil, err
}

// runLate does the request after its failure was reported. Like a real call
// that is still at work, it holds the lock of the guest in its path meanwhile.
func (r *call) runLate(rt *route) {
	unlock := func() {}
	if id := atoi(r.args["vmid"]); id != 0 && rt.traits&locks != 0 && r.locks[id] == nil {
		unlock = r.takeLock(id)
	}
	r.unfinished++
	r.background(func() {
		defer func() { r.unfinished-- }()
		err := r.pause(lateDelay)
		unlock()
		if err == nil {
			_, _ = rt.handle(r) // nobody is listening
		}
	})
}
