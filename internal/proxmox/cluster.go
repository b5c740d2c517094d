package proxmox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// censusWidth is how many configurations are read at once.
const censusWidth = 8

// place is where a guest is.
type place struct {
	vmid int
	node string
	kind machine.Kind
}

func placeOf(entry api.Object) place {
	return place{vmid: int(entry.Int("vmid")), node: entry["node"], kind: kindOf(entry)}
}

func kindOf(entry api.Object) machine.Kind {
	if entry["type"] == "lxc" {
		return machine.Container
	}
	return machine.VM
}

// collection is the API path of the guests of a kind on a node.
func collection(node string, kind machine.Kind) string {
	if kind == machine.Container {
		return api.Path("nodes", node, "lxc")
	}
	return api.Path("nodes", node, "qemu")
}

func (p place) id() string { return strconv.Itoa(p.vmid) }

func (p place) path(parts ...string) string {
	return collection(p.node, p.kind) + api.Path(p.id()) + api.Path(parts...)
}

func (p place) isVM() bool { return p.kind == machine.VM }

func (d *Driver) list(ctx context.Context, path string, params api.Params, since time.Time) ([]api.Object, error) {
	entries, _, err := d.datedList(ctx, path, params, since)
	return entries, err
}

func (d *Driver) datedList(ctx context.Context, path string, params api.Params, since time.Time) ([]api.Object, time.Time, error) {
	return d.listed.dated(fmt.Sprint(path, params), since, func() ([]api.Object, error) {
		return api.Get[[]api.Object](ctx, d.api, path, params)
	})
}

// resources lists the guests that the login can see. Only their existence, node,
// type and pool are current; the rest may be that of an earlier guest.
func (d *Driver) resources(ctx context.Context, since time.Time) ([]api.Object, error) {
	if err := d.Connect(ctx); err != nil {
		return nil, err
	}
	return d.list(ctx, "/cluster/resources", api.Params{"type": "vm"}, since)
}

// withID returns the entry of a guest, or nil.
func withID(entries []api.Object, vmid int) api.Object {
	id := strconv.Itoa(vmid)
	if i := slices.IndexFunc(entries, func(e api.Object) bool { return e["vmid"] == id }); i >= 0 {
		return entries[i]
	}
	return nil
}

// nodes lists the cluster's nodes by name.
func (d *Driver) nodes(ctx context.Context, since time.Time) ([]api.Object, error) {
	nodes, err := d.list(ctx, "/nodes", nil, since)
	return slices.SortedFunc(slices.Values(nodes), func(a, b api.Object) int { return strings.Compare(a["node"], b["node"]) }), err
}

// onlineNodes names the nodes that are up.
func (d *Driver) onlineNodes(ctx context.Context, since time.Time) ([]string, error) {
	nodes, err := d.nodes(ctx, since)
	var names []string
	for _, node := range nodes {
		if node["status"] != "offline" {
			names = append(names, node["node"])
		}
	}
	return names, err
}

// named returns the guests with this name, templates among them. It asks their
// nodes, as the cluster's own list lags.
func (d *Driver) named(ctx context.Context, name string, since time.Time) ([]*guest, error) {
	entries, err := d.resources(ctx, since)
	if err != nil {
		return nil, err
	}
	online, err := d.onlineNodes(ctx, lately())
	if err != nil {
		return nil, err
	}
	candidates, asked := d.recent.called(name), map[place]bool{}
	for _, entry := range entries {
		at := place{node: entry["node"], kind: kindOf(entry)}
		if asked[at] || !slices.Contains(online, at.node) {
			continue
		}
		asked[at] = true
		live, err := d.list(ctx, collection(at.node, at.kind), nil, since)
		if api.Is(err, api.Unreached) {
			// One silent node is no reason to stop work on the others.
			online = slices.DeleteFunc(online, func(node string) bool { return node == at.node })
		} else if err != nil {
			return nil, err
		}
		for _, g := range live {
			if g["name"] == name {
				candidates = append(candidates, int(g.Int("vmid")))
			}
		}
	}
	slices.Sort(candidates)
	var found []*guest
	for _, vmid := range slices.Compact(candidates) {
		g, err := d.open(ctx, vmid, inForce)
		if err != nil && !errors.Is(err, machine.ErrNotFound) {
			return nil, err
		} else if err == nil && g.name() == name {
			found = append(found, g)
		}
	}
	return found, nil
}

// census reads every guest on a node that is up. It takes a request for each.
func (d *Driver) census(ctx context.Context, since time.Time) ([]*guest, error) {
	return d.configs.since("", since, func() ([]*guest, error) {
		return d.survey(ctx, func(place) bool { return true })
	})
}

func (d *Driver) survey(ctx context.Context, wanted func(place) bool) ([]*guest, error) {
	entries, err := d.resources(ctx, time.Now())
	if err != nil {
		return nil, err
	}
	online, err := d.onlineNodes(ctx, lately())
	if err != nil {
		return nil, err
	}
	guests := make([]*guest, len(entries))
	var reads errgroup.Group
	reads.SetLimit(censusWidth)
	for i, entry := range entries {
		if at := placeOf(entry); wanted(at) && slices.Contains(online, at.node) {
			reads.Go(func() error {
				config, err := d.readConfig(ctx, at)
				if api.Is(err, api.Missing) || api.Is(err, api.Denied) {
					return nil
				}
				// A marker that cannot be read is its own guest's problem.
				guests[i], _ = newGuest(at, config)
				return err
			})
		}
	}
	err = reads.Wait()
	return slices.DeleteFunc(guests, func(g *guest) bool { return g == nil }), err
}

// checkWholeView fails if a guest with this VMID or a higher one may be out
// of the login's sight.
func (d *Driver) checkWholeView(ctx context.Context, from int) error {
	entries, err := d.resources(ctx, lately())
	if err != nil {
		return err
	}
	online, err := d.onlineNodes(ctx, lately())
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if at := placeOf(entry); at.vmid >= from && !slices.Contains(online, at.node) {
			return fmt.Errorf("node %s is offline: bring it back", at.node)
		}
	}
	return d.require(ctx, need{job: JobGuests, path: "/vms", privileges: []string{"VM.Audit"}})
}
