package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

// ledger counts what this driver has placed. The cluster's own figures show a
// machine's memory only once its guest has touched it, long after the next
// machine is placed.
type ledger struct {
	mu sync.Mutex
	// free is each node's free memory when it was first seen, less what was placed.
	free map[string]size.Bytes
	// members holds the project's machines that have a spread label, by token.
	members map[string]member
}

type member struct{ label, node string }

// allowedNodes returns the nodes that are up and that want may run on.
func (d *Driver) allowedNodes(ctx context.Context, want []string) ([]string, error) {
	nodes, err := d.nodes(ctx, lately())
	if err != nil {
		return nil, err
	}
	var all, allowed []string
	for _, node := range nodes {
		name := node["node"]
		if all = append(all, name); node["status"] != "offline" && allows(want, name) {
			allowed = append(allowed, name)
		}
	}
	for _, name := range want {
		if !slices.Contains(all, name) {
			return nil, machine.Argf("nodes", "the cluster has no node %q: use %s", name, oneOf(all))
		}
	}
	if len(allowed) == 0 {
		return nil, machine.Argf("nodes", "every node that it may run on is offline: bring one back, or allow another in nodes")
	}
	return allowed, nil
}

func allows(nodes []string, node string) bool { return len(nodes) == 0 || slices.Contains(nodes, node) }

// suitable returns the allowed nodes that pass check, or the first one's failure.
func (d *Driver) suitable(ctx context.Context, want []string, check func(node string) error) ([]string, error) {
	allowed, err := d.allowedNodes(ctx, want)
	if err != nil {
		return nil, err
	}
	var fit []string
	for _, node := range allowed {
		if failure := check(node); failure == nil {
			fit = append(fit, node)
		} else if err == nil {
			err = failure
		}
	}
	if len(fit) > 0 {
		return fit, nil
	}
	return nil, err
}

// bid asks for a node for a machine.
type bid struct {
	spec machine.Spec
	// token is its marker's, and current the node that it is on, if any.
	token, current string
	// book counts the choice against later ones.
	book bool
}

// choose picks the candidate with the fewest machines of the same spread, and
// then the most free memory. A machine stays unless its spread gains by a move.
func (d *Driver) choose(ctx context.Context, plan *machine.Plan, candidates []string, b bid) (string, error) {
	l := &d.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := d.openLedger(ctx, b.spec.Spread != ""); err != nil {
		return "", err
	}
	peers := map[string]int{}
	for token, m := range l.members {
		if m.label == b.spec.Spread && token != b.token {
			peers[m.node]++
		}
	}
	node := slices.MinFunc(candidates, func(x, y string) int {
		return cmp.Or(peers[x]-peers[y], ahead(x == b.current, y == b.current), cmp.Compare(l.free[y], l.free[x]))
	})
	if peers[node] > 0 {
		plan.Notef(fmt.Sprintf("Machines of spread %q share a node", b.spec.Spread),
			"There are more of them than nodes that can take them, so they are divided as evenly as they can be.")
	}
	if b.book && node != b.current {
		l.free[node] -= b.spec.Memory
	}
	if b.book && l.members != nil {
		if delete(l.members, b.token); b.spec.Spread != "" {
			l.members[b.token] = member{label: b.spec.Spread, node: node}
		}
	}
	return node, nil
}

// openLedger fills in what the ledger lacks. The caller holds its lock.
func (d *Driver) openLedger(ctx context.Context, members bool) error {
	l := &d.ledger
	nodes, err := d.nodes(ctx, lately())
	if err != nil {
		return err
	}
	if l.free == nil {
		l.free = map[string]size.Bytes{}
	}
	for _, node := range nodes {
		// Without Sys.Audit the figures are missing, and machines are dealt out evenly.
		if _, known := l.free[node["node"]]; !known && node["status"] != "offline" {
			l.free[node["node"]] = size.Bytes(node.Int("maxmem") - node.Int("mem"))
		}
	}
	if !members || l.members != nil {
		return nil
	}
	guests, err := d.census(ctx, time.Now())
	if err != nil {
		return err
	}
	l.members = map[string]member{}
	for _, g := range guests {
		if g.marker.Spread != "" && d.cfg.Project.Owns(g.marker.Marker) {
			l.members[g.marker.Token] = member{label: g.marker.Spread, node: g.node}
		}
	}
	return nil
}

// strike takes a machine that is gone out of its spread.
func (l *ledger) strike(token string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.members, token)
}

// noteMemory warns of a machine that is larger than its node.
func (d *Driver) noteMemory(ctx context.Context, plan *machine.Plan, node string, spec machine.Spec) {
	// A node that cannot be listed has failed an earlier check.
	nodes, _ := d.nodes(ctx, lately())
	for _, entry := range nodes {
		if total := size.Bytes(entry.Int("maxmem")); entry["node"] == node && total != 0 && spec.Memory > total {
			plan.Notef(fmt.Sprintf("Machine %q has more memory than its node", spec.Name),
				"It asks for %s, and node %s has %s, so it may not start.", spec.Memory, node, total.Approx())
		}
	}
}
