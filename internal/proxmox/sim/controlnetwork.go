package sim

import (
	"maps"
	"slices"
	"strconv"

	"github.com/google/uuid"
)

// SDN is the state of software-defined networking as it really is.
type SDN struct {
	Staged, Running SDNConfig
	// Pending is true if the two differ, and Locked if someone holds version 9's lock.
	Pending, Locked bool
	Applies         int
}

// SDN returns a copy of the SDN config.
func (c *Cluster) SDN() SDN {
	c.enter()
	defer c.leave()
	return SDN{
		Staged: c.sdn.staged.clone(), Running: c.sdn.running.clone(), Applies: c.sdn.version, Locked: c.sdn.lockToken != "",
		Pending: slices.ContainsFunc(slices.Collect(maps.Keys(c.sdn.staged)), c.sdn.hasEdits),
	}
}

// StageSDN stages someone else's edit, unchecked and whoever holds the lock. It
// writes keys over those of the object; an empty value deletes its key, and nil
// keys the object. A new zone or controller needs a "type".
func (c *Cluster) StageSDN(kind SDNKind, id string, keys map[string]string) {
	c.edit(func() {
		staged := c.sdn.staged[kind]
		if keys == nil {
			delete(staged, id)
			return
		}
		if staged[id] == nil {
			staged[id] = section{"type": string(kind)}
		}
		maps.Copy(staged[id], keys)
		maps.DeleteFunc(staged[id], func(_, value string) bool { return value == "" })
	})
}

// SetSDNLock has someone else take version 9's lock, or breaks it. Version 8 has none.
func (c *Cluster) SetSDNLock(held bool) {
	c.edit(func() {
		if c.sdn.lockToken = ""; held && c.opts.Version == 9 {
			c.sdn.lockToken = uuid.NewString()
		}
	})
}

// StageBridge stages a bridge in a node's own network config, as an administrator
// who has not pressed "Apply" yet. Applying SDN puts it in force.
func (c *Cluster) StageBridge(nodeName, bridge string) error {
	return c.editNode(nodeName, func(n *node) error {
		n.stagedBridges = append(n.stagedBridges, bridge)
		return nil
	})
}

// SetVnetFault says how a vnet fails on a node from its next reload. The vnet ""
// stands for all.
func (c *Cluster) SetVnetFault(nodeName, vnet string, fault VnetFault) error {
	return c.editNode(nodeName, func(n *node) error {
		n.vnetFaults[vnet] = fault
		return nil
	})
}

// MissReloads makes a node that is otherwise well miss each SDN apply, as one does
// that is down just then. Its vnets are "pending" until an apply reaches it.
func (c *Cluster) MissReloads(nodeName string, misses bool) error {
	return c.editNode(nodeName, func(n *node) error {
		n.missesReloads = misses
		return nil
	})
}

// NodesWithBridge returns the nodes on which a bridge or vnet really works.
func (c *Cluster) NodesWithBridge(name string) []string {
	c.enter()
	defer c.leave()
	var names []string
	for _, n := range c.nodes {
		if slices.Contains(n.Bridges, name) || n.vnets[name] {
			names = append(names, n.Name)
		}
	}
	return names
}

// SetDatacenterFirewall switches the datacenter's firewall, which starts off.
func (c *Cluster) SetDatacenterFirewall(on bool) {
	c.edit(func() {
		f := c.firewalls[datacenterFirewall].clone()
		f.Options["enable"] = strconv.Itoa(bit(on))
		c.firewalls[datacenterFirewall] = f
	})
}

// DatacenterFirewall returns a copy of the datacenter's firewall file.
func (c *Cluster) DatacenterFirewall() Firewall { return c.copyOfFirewall(datacenterFirewall) }

// GuestFirewall returns a copy of the firewall file of an id, which need not have a guest.
func (c *Cluster) GuestFirewall(id int) Firewall { return c.copyOfFirewall(guestFirewall(id)) }

func (c *Cluster) copyOfFirewall(file string) Firewall {
	c.enter()
	defer c.leave()
	return c.firewalls[file].clone()
}
