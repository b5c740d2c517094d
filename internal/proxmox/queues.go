package proxmox

import "context"

// The engine may ask for many machines at once. These bound what a node or a storage
// is given at a time. A guest that boots holds no place in any of them.
const (
	// copyWidth is how many disks are filled on one storage. More only share its bandwidth.
	copyWidth = 4
	// allocationWidth is how many small or empty disks are made on a node's own storage, whose
	// lock is a queue. A shared one's is polled and soon times out, so it gets copyWidth.
	allocationWidth = 8
	// choreWidth is how many short tasks that make no disk run on one node.
	choreWidth = 8
	// questionWidth is how many of a node's booting VMs are asked something. An agent
	// that does not answer keeps one of the node's three API workers for 3 seconds.
	questionWidth = 2
)

// weight is what some work asks of a storage.
type weight bool

const (
	// allocating makes disks that are empty, linked or tiny.
	allocating weight = false
	// copying fills disks, which can take minutes.
	copying weight = true
)

// onStorage runs work that makes disks on s, in its turn. The zero storage has no queue.
func (d *Driver) onStorage(ctx context.Context, s storage, w weight, work func() error) error {
	switch {
	case s.name == "":
		return work()
	case w == copying:
		return d.locks.share(ctx, "copying "+s.scope(), copyWidth, work)
	case s.shared:
		return d.locks.share(ctx, "allocating "+s.scope(), copyWidth, work)
	}
	return d.locks.share(ctx, "allocating "+s.scope(), allocationWidth, work)
}

// onNode runs a short task on a node, in its turn.
func (d *Driver) onNode(ctx context.Context, node string, work func() error) error {
	return d.locks.share(ctx, "chores "+node, choreWidth, work)
}

// onAgent puts a question to a guest that may still be booting, in its turn.
func (d *Driver) onAgent(ctx context.Context, g *guest, ask func() error) error {
	if !g.isVM() {
		return ask()
	}
	return d.locks.share(ctx, "agents "+g.node, questionWidth, ask)
}
