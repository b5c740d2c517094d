package check

import (
	"slices"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

func (v values) memoryInUse() size.Bytes {
	if !v.Running {
		return 0
	}
	return sizeOf(v.Memory)
}

// stays reports whether a resource is the same one on the same node after the change.
func (c *change) stays() bool { return !c.creates() && !c.deletes() && c.verdict.Steps.Migrate == nil }

// moreMemory is what a machine asks of the node that it ends up on.
func (c *change) moreMemory() size.Bytes {
	if c.stays() {
		return c.after.memoryInUse() - c.before.memoryInUse()
	}
	return c.after.memoryInUse()
}

// nodes are those that a resource may end up on.
func (c *change) nodes() (nodes []string) {
	switch move := c.verdict.Steps.Migrate; {
	case c.creates() && c.foreign != nil && c.after.Node != "":
		return []string{c.after.Node}
	case c.creates():
		for _, site := range c.verdict.Steps.Footprint.Sites {
			nodes = append(nodes, site.Node)
		}
		return nodes
	case move != nil && len(c.after.Nodes) > 0:
		return c.after.Nodes
	case move != nil:
		return []string{move.To}
	}
	return []string{c.before.Node}
}

// checkMemory only warns: guests seldom touch all of their memory, and hosts swap.
func (h *host) checkMemory(nodes map[string]machine.Room) {
	free := map[string]size.Bytes{}
	for node, room := range nodes {
		free[node] = room.Free
	}
	var demands []demand
	for _, c := range h.all("machine") {
		if !c.stays() {
			free[c.before.Node] += c.before.memoryInUse()
		} else if c.moreMemory() < 0 {
			free[c.before.Node] -= c.moreMemory()
		}
		measured := !slices.ContainsFunc(c.nodes(), func(node string) bool { return nodes[node].Total == 0 })
		// The provider has warned of a machine that is larger than its host.
		fits := slices.ContainsFunc(c.nodes(), func(node string) bool { return sizeOf(c.after.Memory) <= nodes[node].Total })
		if measured && fits {
			demands = append(demands, demand{c.address, c.nodes(), c.moreMemory()})
		}
	}
	for _, s := range shortages(demands, free) {
		h.warnf("%s of memory, and only %s is free on %s. Machines may fail to start, or be killed: lower memory, or stop other guests.", s.need(), s.free.Approx(), series(s.places))
	}
}
