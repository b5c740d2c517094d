package sim

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"
)

// controls is what a test has set.
type controls struct {
	latency                 time.Duration
	taskTimes               map[string]time.Duration
	systems                 map[string]System
	published               map[string]*blob
	quorumLost, statsFrozen bool
	tokenConsoles           bool
	rules                   []*activeRule
	dice                    *rand.Rand
	injected                map[Fault]int
	// pace is nil unless it is set. turns then holds when each server of a queue is free.
	pace  *Pace
	turns map[string][]time.Time
	// unfinished counts the work that goes on outside any task.
	unfinished int
}

func newControls(version int, seed uint64) controls {
	return controls{
		tokenConsoles: version == 8,
		taskTimes:     map[string]time.Duration{}, systems: map[string]System{}, published: map[string]*blob{},
		dice: rand.New(rand.NewPCG(seed, 2)), injected: map[Fault]int{},
	}
}

func (c *Cluster) edit(change func()) {
	c.enter()
	defer c.leave()
	change()
}

func (c *Cluster) editGuest(id int, change func(*guest) error) error {
	c.enter()
	defer c.leave()
	if c.guests[id] == nil {
		return fmt.Errorf("there is no guest %d", id)
	}
	return change(c.guests[id])
}

func (c *Cluster) editNode(name string, change func(*node) error) error {
	c.enter()
	defer c.leave()
	if c.findNode(name) == nil {
		return fmt.Errorf("there is no node %q", name)
	}
	return change(c.findNode(name))
}

// SetLatency delays every request by d, which is not scaled.
func (c *Cluster) SetLatency(d time.Duration) { c.edit(func() { c.latency = d }) }

// SetTaskTime adds d, which is not scaled, to the tasks of a type, such as "qmclone", that start from now on.
func (c *Cluster) SetTaskTime(taskType string, d time.Duration) {
	c.edit(func() { c.taskTimes[taskType] = d })
}

// SetSystem says how guests of this name behave from their next start. The
// name "" stands for all others.
func (c *Cluster) SetSystem(guestName string, s System) { c.edit(func() { c.systems[guestName] = s }) }

// Publish lets nodes download data from url, with no traffic at all. With nil
// data they get a 404.
func (c *Cluster) Publish(url string, data []byte) {
	c.edit(func() { c.published[url] = blobOf(data) })
}

// SetTokenConsoles says whether a token may open a guest's console. Proxmox
// allows it from qemu-server 8.4.7 and 9.1.7, so by default the simulated 8,
// with 8.4.10, does, and the simulated 9, with 9.1.5, does not.
func (c *Cluster) SetTokenConsoles(allowed bool) { c.edit(func() { c.tokenConsoles = allowed }) }

// SetQuorum takes quorum away or gives it back. Losing half of the nodes loses it too.
func (c *Cluster) SetQuorum(has bool) {
	c.edit(func() {
		c.quorumLost = !has
		c.wakeAll(haDelay)
	})
}

// FreezeStats stops or resumes the refresh of what lags in /cluster/resources.
func (c *Cluster) FreezeStats(frozen bool) { c.edit(func() { c.statsFrozen = frozen }) }

// RefreshStats brings /cluster/resources up to date now.
func (c *Cluster) RefreshStats() { c.edit(c.refreshStats) }

// PauseHA stops or resumes the HA manager. Wishes are still recorded.
func (c *Cluster) PauseHA(paused bool) {
	c.edit(func() {
		c.ha.paused = paused
		c.wakeAll(haDelay)
	})
}

// NodeState is the health of a node.
type NodeState int

// The states of a node.
const (
	Online NodeState = iota
	// Dead is a node without power. Its guests and tasks end, and HA recovers
	// its services on other nodes after two minutes, scaled.
	Dead
	// ProxyDown is a node that looks online and whose API cannot be reached.
	ProxyDown
	// DaemonDown is a node that answers reads and gives 595 for the rest.
	DaemonDown
)

// SetNodeState changes the health of a node. One that comes back from the dead
// starts its guests that have onboot.
func (c *Cluster) SetNodeState(name string, state NodeState) error {
	return c.editNode(name, func(n *node) error {
		dies, returns := state == Dead, n.state == Dead && state != Dead
		n.state = state
		for _, t := range c.tasks {
			if dies && t.node == n {
				t.cancel()
			}
		}
		for _, g := range c.guests {
			s := c.serviceOf(g)
			switch {
			case dies && g.node == n && s != nil:
				c.powerOff(g)
				c.wake(s, fenceDelay)
			case dies && g.node == n:
				c.powerOff(g)
			case returns && s != nil:
				c.wake(s, haDelay)
			case returns && g.node == n && g.conf["onboot"] == "1":
				_ = c.asRoot(g).powerOn(g) // one that cannot start stays stopped
			}
		}
		return nil
	})
}

// Settle waits until no task, late request or HA action is under way. An open
// console does not count.
func (c *Cluster) Settle(ctx context.Context) error {
	for {
		var busy bool
		c.edit(func() {
			busy = c.unfinished > 0 || slices.ContainsFunc(c.tasks, func(t *task) bool { return t.exit == "" && t.kind != "vncproxy" })
		})
		if !busy {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("the simulated cluster is still at work: %w", ctx.Err())
		case <-time.After(max(c.scaled(workTime), time.Millisecond)):
		}
	}
}

// Guest is a VM or container as it really is.
type Guest struct {
	ID                           int
	Node, Name, Pool             string
	Container, Template, Running bool
	// Boots counts its starts. A live migration is not one.
	Boots int
	// Config is in force, and Pending waits for a stop: a deletion as "".
	Config, Pending map[string]string
	// HA is the state that HA was asked for, or "".
	HA string
	// RootKeys are the ssh-public-keys that a container was created with.
	RootKeys string
}

// Guests returns every guest, by id.
func (c *Cluster) Guests() []Guest {
	c.enter()
	defer c.leave()
	var list []Guest
	for _, g := range c.sortedGuests() {
		one := Guest{
			ID: g.id, Node: g.node.Name, Name: g.name(), Pool: g.pool, Container: g.kind == container, Template: g.isTemplate(),
			Running: g.boot != nil, Boots: g.boots, Config: maps.Clone(g.conf), Pending: maps.Clone(g.pending), RootKeys: g.rootKeys,
		}
		for key := range g.drops {
			one.Pending[key] = ""
		}
		if s := c.ha.services[g.serviceID()]; s != nil {
			one.HA = s.wish()
		}
		list = append(list, one)
	}
	return list
}

// Guest returns one guest, and whether it exists.
func (c *Cluster) Guest(id int) (Guest, bool) {
	for _, g := range c.Guests() {
		if g.ID == id {
			return g, true
		}
	}
	return Guest{}, false
}

// Move puts a guest and its local disks on another node at once, as an
// administrator might. A linked clone on local storage becomes a full one.
func (c *Cluster) Move(id int, nodeName string) error {
	return c.editGuest(id, func(g *guest) error {
		target := c.findNode(nodeName)
		if target == nil {
			return fmt.Errorf("there is no node %q", nodeName)
		}
		if target != g.node {
			c.relocate(g, migration{target: target})
		}
		return nil
	})
}

// Delete removes a guest and its own disks at once, whatever its state.
func (c *Cluster) Delete(id int) error {
	return c.editGuest(id, func(g *guest) error {
		c.erase(g, false)
		return nil
	})
}

// Recycle deletes a guest and gives its id to an empty one of the same kind on
// the same node, named "stranger".
func (c *Cluster) Recycle(id int) error {
	return c.editGuest(id, func(g *guest) error {
		c.erase(g, false)
		c.guests[id] = c.newGuest(g.kind, id, g.node, map[string]string{g.kind.pick("name", "hostname"): "stranger"})
		return nil
	})
}

// Configure writes keys straight into a guest's config, as root might with an
// editor. It can set "lock". An empty value deletes its key.
func (c *Cluster) Configure(id int, keys map[string]string) error {
	return c.editGuest(id, func(g *guest) error {
		maps.Copy(g.conf, keys)
		maps.DeleteFunc(g.conf, func(_, value string) bool { return value == "" })
		return nil
	})
}

// SetPower starts or stops a guest at once.
func (c *Cluster) SetPower(id int, on bool) error {
	return c.editGuest(id, func(g *guest) error {
		if s := c.serviceOf(g); s != nil {
			c.wake(s, haDelay)
		}
		if on {
			return c.asRoot(g).powerOn(g)
		}
		c.powerOff(g)
		return nil
	})
}

// Volume is a disk or a file on a storage.
type Volume struct {
	// Node is empty on shared storage.
	ID, Node string
	// Content is "images" for any disk, and otherwise the type of the file.
	Content, Format string
	Size            int64
	// Owner is the guest id in a disk's name.
	Owner int
	// Attached is true if a guest that can see it has it in its config.
	Attached bool
}

// Volumes returns every volume. A stray is one that is not Attached.
func (c *Cluster) Volumes() []Volume {
	c.enter()
	defer c.leave()
	attached := map[*volume]bool{}
	for _, g := range c.guests {
		for _, a := range append(c.attachments(g, g.conf), c.attachments(g, g.pending)...) {
			attached[a.volume] = true
		}
	}
	var list []Volume
	for _, s := range c.storages {
		for place, volumes := range s.volumes {
			for _, v := range volumes {
				list = append(list, Volume{ID: v.id(), Node: place, Content: v.content, Format: v.format, Size: v.size, Owner: v.owner, Attached: attached[v]})
			}
		}
	}
	slices.SortFunc(list, func(a, b Volume) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Node, b.Node)) })
	return list
}

// ReadVolume returns the bytes of a file, or of the file that a disk was imported
// from, such as a seed. Of an upload, 8 MiB are kept. A blank disk has no bytes.
func (c *Cluster) ReadVolume(nodeName, id string) ([]byte, error) {
	var data []byte
	err := c.editNode(nodeName, func(n *node) error {
		v, err := c.findVolume(id, n)
		if err == nil && v.data != nil {
			data = v.data.start()
		}
		return err
	})
	return data, err
}

// WriteVolume puts a file such as "local:snippets/a.yaml" on a node.
func (c *Cluster) WriteVolume(nodeName, id string, data []byte) error {
	return c.editNode(nodeName, func(n *node) error {
		v, err := c.parseVolume(id, n)
		if err == nil {
			v.data, v.size = blobOf(data), int64(len(data))
			v.put(n)
		}
		return err
	})
}
