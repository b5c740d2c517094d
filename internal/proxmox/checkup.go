package proxmox

import (
	"context"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/proxmox/api"
)

// Checkup is what a diagnosis needs to know of a cluster.
type Checkup struct {
	Version api.Version
	// Identity is the login's name, and GrantAdvice how to give it more privileges.
	Identity, GrantAdvice string
	// Quorate is the cluster's own word if QuorumKnown. That takes Sys.Audit on /;
	// without it, Quorate says whether most nodes are up.
	Quorate, QuorumKnown bool
	// FirewallOn is about the datacenter's, and known with the same privilege.
	FirewallOn, FirewallKnown bool
	Nodes                     []NodeState
	// Guests holds the names of the guests and templates that the login sees, by VMID.
	Guests map[string]string

	held rights
}

// NodeState is a node, with its active storages that the login sees.
type NodeState struct {
	Name string
	// Online is false for a node that is down or does not answer.
	Online   bool
	Storages []StorageState
}

// StorageState is a storage as one node sees it.
type StorageState struct {
	Name, Type string
	Content    []string
}

// Checkup describes the cluster, whatever its version, and changes nothing.
func (d *Driver) Checkup(ctx context.Context) (u Checkup, err error) {
	u = Checkup{Identity: d.api.Identity(), GrantAdvice: d.grantAdvice(), Guests: map[string]string{}}
	if u.Version, err = d.api.Version(ctx); err != nil {
		return u, err
	}
	if u.held, err = d.rights(ctx); err != nil {
		return u, err
	}
	nodes, err := d.nodes(ctx, lately())
	if err != nil {
		return u, err
	}
	up := 0
	for _, entry := range nodes {
		node := NodeState{Name: entry["node"]}
		if entry["status"] != "offline" {
			up++
			stores, err := d.storages(ctx, node.Name)
			if err != nil && !api.Is(err, api.Unreached) && !api.IsUncertain(err) {
				return u, err
			}
			node.Online = err == nil
			for _, s := range stores {
				node.Storages = append(node.Storages, StorageState{Name: s.name, Type: s.plugin, Content: slices.Sorted(slices.Values(s.content))})
			}
		}
		u.Nodes = append(u.Nodes, node)
	}
	u.Quorate, u.QuorumKnown = 2*up > len(nodes), u.held.has("/", "Sys.Audit")
	if u.QuorumKnown {
		status, err := d.list(ctx, "/cluster/status", nil, lately())
		if err != nil {
			return u, err
		}
		// A node on its own has no entry of this type.
		u.Quorate = !slices.ContainsFunc(status, func(e api.Object) bool { return e["type"] == "cluster" && !e.Bool("quorate") })
		options, err := d.datacenterFirewall(ctx)
		u.FirewallOn, u.FirewallKnown = options.Int("enable") != 0, err == nil
	}
	guests, err := d.list(ctx, "/cluster/resources", api.Params{"type": "vm"}, lately())
	for _, guest := range guests {
		u.Guests[guest["vmid"]] = guest["name"]
	}
	return u, err
}

// Holds reports whether the login has a privilege on exactly this path.
func (u Checkup) Holds(path, privilege string) bool { return u.held.has(path, privilege) }

// Lacks returns the privileges of a grant that the login holds neither on its
// path nor on a narrower one, such as one storage or, for guests, a pool.
func (u Checkup) Lacks(grant Grant) []string {
	return slices.DeleteFunc(slices.Clone(grant.Privileges), func(privilege string) bool {
		for path := range u.held {
			narrower := strings.HasPrefix(path, grant.Path+"/") || strings.HasPrefix(path, "/pool/") && (grant.Path == "/vms" || grant.Path == "/storage")
			if narrower && u.held.has(path, privilege) {
				return true
			}
		}
		return u.held.has(grant.Path, privilege)
	})
}
