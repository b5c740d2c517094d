package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/proxmox/sim/param"
)

// service is a guest under HA.
type service struct {
	guest    *guest
	settings map[string]string
	// target is where it was asked to move.
	target *node
	// grace is how long a stop waits for the guest.
	grace        time.Duration
	busy, failed bool
	// stuck is set by a failed move, which the manager does not try again unasked.
	stuck bool
}

func (s *service) wish() string {
	return strings.Replace(cmp.Or(s.settings["state"], "started"), "enabled", "started", 1)
}

func (s *service) managed() bool { return s.wish() != "ignored" }

func (s *service) status() string {
	running := s.guest.boot != nil
	switch wish := s.wish(); {
	case wish == "ignored":
		return wish
	case s.failed:
		return "error"
	case s.guest.node.state == Dead && wish == "started":
		return "fence"
	case s.target != nil && s.busy:
		return "migrate"
	case wish == "started" && !running:
		return "starting"
	case wish != "started" && running:
		return "request_stop"
	}
	return s.wish()
}

func (s *service) errorState() error {
	return die("service '%s' in error state, must be disabled and fixed first", s.guest.serviceID())
}

// serviceOf returns the service that manages g, or nil.
func (c *Cluster) serviceOf(g *guest) *service {
	if s := c.ha.services[g.serviceID()]; s != nil && s.managed() {
		return s
	}
	return nil
}

func (c *Cluster) manage(g *guest, settings map[string]string) {
	s := &service{guest: g, settings: settings, grace: time.Minute}
	c.ha.services[g.serviceID()] = s
	c.wake(s, haDelay)
}

// unmanage removes a service, also from the rules; a rule left empty goes.
func (c *Cluster) unmanage(sid string) {
	delete(c.ha.services, sid)
	for name, p := range c.ha.placements {
		if all := param.List(p["resources"]); slices.Contains(all, sid) {
			if p["resources"] = strings.Join(slices.DeleteFunc(all, func(s string) bool { return s == sid }), ","); p["resources"] == "" {
				delete(c.ha.placements, name)
			}
		}
	}
}

// askHA starts a task that ends as soon as the wish is recorded.
func (r *call) askHA(g *guest, action string, record func(*service)) (reply, error) {
	s := r.serviceOf(g)
	return r.fork("ha"+action, fmt.Sprint(g.id), func(r *call) error {
		if action == "migrate" {
			r.log("Requesting HA migration for %s to node %s", g, r.p["target"])
		} else {
			r.log("Requesting HA %s for %s", action, g)
		}
		if s.failed {
			r.log("%v", s.errorState())
			return die("command 'ha-manager set %s' failed: exit code 255", g.serviceID())
		}
		if err := r.checkQuorum(); err != nil {
			return err
		}
		record(s)
		r.wake(s, haDelay)
		return nil
	})
}

func (c *Cluster) wakeAll(delay time.Duration) {
	for _, s := range c.ha.services {
		c.wake(s, delay)
	}
}

// wake has the manager look at s after delay, until nothing is left to do.
func (c *Cluster) wake(s *service, delay time.Duration) {
	if c.ha.paused {
		return
	}
	c.unfinished++
	c.background(func() {
		defer func() { c.unfinished-- }()
		r := c.asRoot(s.guest)
		if r.pause(delay) != nil || s.busy {
			return
		}
		s.busy = true
		defer func() { s.busy = false }()
		for r.serviceOf(s.guest) == s && !s.failed && !c.ha.paused && c.quorate() {
			t := c.nextStep(s)
			if t == nil {
				return
			}
			if _, err := r.await(t.finished, forever); err != nil || r.pause(haDelay) != nil {
				return
			}
		}
	})
}

// asRoot returns a call that the cluster makes on its own about g.
func (c *Cluster) asRoot(g *guest) *call {
	return &call{Cluster: c, via: g.node, node: g.node, who: rootUser, p: map[string]string{}, args: map[string]string{"vmid": fmt.Sprint(g.id)}}
}

// nextStep starts the task that brings s nearer to its wish, if there is one.
func (c *Cluster) nextStep(s *service) *task {
	g := s.guest
	if g.node.state == Dead {
		best := c.bestNode(s)
		if best == nil || s.wish() == "disabled" {
			return nil
		}
		// Recovery moves the config alone: local disks stay behind.
		g.node, s.target = best, nil
	}
	step := func(kind string, do func(*call) error) *task {
		return c.asRoot(g).spawn(kind, fmt.Sprint(g.id), func(r *call) error {
			err := r.locked(g.kind, func(*guest) error { return do(r) })
			// A lock passes, and the manager tries again.
			s.failed = err != nil && kind == g.kind.task("start") && !strings.Contains(err.Error(), "lock")
			return err
		})
	}
	if s.target == nil && s.wish() == "started" && !s.stuck {
		s.target = c.bestNode(s)
	}
	switch target := s.target; {
	case target != nil && target != g.node:
		return step(g.kind.pick("qmigrate", "vzmigrate"), func(r *call) error {
			err := r.move(g, migration{target: target, localDisks: true})
			s.target, s.stuck = nil, err != nil
			return err
		})
	case s.wish() == "started" && g.boot == nil:
		s.target = nil
		return step(g.kind.task("start"), func(r *call) error { return r.workAndPowerOn(g) })
	case s.wish() != "started" && g.boot != nil:
		s.target = nil
		return step(g.kind.task("shutdown"), func(r *call) error { return r.powerDown(g, s.grace, true) })
	}
	s.target = nil
	return nil
}

// priorities reads a list such as "pve1:2,pve2".
func priorities(list string) map[string]int {
	all := map[string]int{}
	for _, item := range param.List(list) {
		name, priority, _ := strings.Cut(item, ":")
		all[name] = atoi(priority)
	}
	return all
}

// bestNode returns where the service's group or node affinity rule wants it:
// where it is, unless a live node ranks higher. It is nil if no node may have it.
func (c *Cluster) bestNode(s *service) *node {
	placement := c.ha.placements[s.settings["group"]]
	for _, p := range c.ha.placements {
		if p["type"] == "node-affinity" && p["disable"] != "1" && slices.Contains(param.List(p["resources"]), s.guest.serviceID()) {
			placement = p
		}
	}
	ranks, strict := priorities(placement["nodes"]), placement["restricted"] == "1" || placement["strict"] == "1"
	stays := placement["nofailback"] == "1" || s.settings["failback"] == "0"
	var best *node
	bestRank := 0
	for _, n := range append([]*node{s.guest.node}, c.nodes...) {
		rank, listed := ranks[n.Name]
		if n.state == Dead || strict && !listed {
			continue
		}
		if stays && n == s.guest.node {
			return n
		}
		if rank += bit(listed); best == nil || rank > bestRank {
			best, bestRank = n, rank
		}
	}
	return best
}
