package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/wording"
)

// reloadPatience is how long, in heartbeats, a node may take to start its reload.
const reloadPatience = 2

// interfaceError matches what a reload's log says of one interface.
var interfaceError = regexp.MustCompile(`(?m)^(\S+) : error: `)

// stagedEdits names the SDN edits that wait to be applied, but for those to the
// zones and vnets with these ids.
func (d *Driver) stagedEdits(ctx context.Context, but ...string) (edits []string, err error) {
	now := time.Now()
	note := func(what string, entries []api.Object, key string) {
		for _, e := range entries {
			if e["state"] != "" && (!slices.Contains(but, e[key]) || what != "zone" && what != "vnet") {
				edits = append(edits, fmt.Sprintf("%s %s (%s)", what, cmp.Or(e[key], e.Nested("pending")[key]), e["state"]))
			}
		}
	}
	var vnets []api.Object
	for _, what := range []string{"zone", "controller", "vnet"} {
		if vnets, err = d.sdnList(ctx, "/cluster/sdn/"+what+"s", pendingView, now); err != nil {
			return nil, err
		}
		note(what, vnets, what)
	}
	for _, vnet := range vnets {
		if vnet["state"] != "deleted" && !slices.Contains(but, vnet["vnet"]) {
			subnets, err := d.sdnList(ctx, subnetsPath(vnet["vnet"]), pendingView, now)
			if err != nil && !api.Is(err, api.Missing) {
				return nil, err
			}
			note("subnet", subnets, "subnet")
		}
	}
	if version, err := d.release(ctx); err != nil || version.Major < 9 {
		return edits, err
	}
	fabrics, err := api.Get[struct{ Fabrics, Nodes []api.Object }](ctx, d.api, "/cluster/sdn/fabrics/all", api.Params{pendingView: "1"})
	if failure, ok := errors.AsType[*api.Error](err); err != nil && (!ok || failure.Status != http.StatusNotImplemented) {
		return nil, fmt.Errorf("cannot read the cluster's SDN: %w", err)
	}
	note("fabric", fabrics.Fabrics, "id")
	note("fabric node", fabrics.Nodes, "node_id")
	return edits, nil
}

// interfaces returns a node's network interfaces, and whether edits to them are staged.
func (d *Driver) interfaces(ctx context.Context, node string) (all []api.Object, staged bool, err error) {
	reply, err := api.GetReply[struct {
		Data    []api.Object
		Changes string
	}](ctx, d.api, api.Path("nodes", node, "network"), nil)
	if err != nil {
		err = fmt.Errorf("cannot list the network interfaces of node %s: %w", node, err)
	}
	return reply.Data, reply.Changes != "", err
}

// checkUnstaged refuses to go on while applying the SDN would put anything into
// force but the edits to these ids. The reload also applies each node's own.
func (d *Driver) checkUnstaged(ctx context.Context, but ...string) error {
	nodes, err := d.onlineNodes(ctx, lately())
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if _, staged, err := d.interfaces(ctx, node); staged {
			return fmt.Errorf("node %s has staged edits to its own network, which applying the SDN would put into force as well: "+
				"have whoever made them apply or revert them under %[1]s > System > Network", node)
		} else if err != nil && !api.Is(err, api.Unreached) {
			return err
		}
	}
	edits, err := d.stagedEdits(ctx, but...)
	if len(edits) == 0 {
		return err
	}
	fix := "have whoever made them apply or undo them under Datacenter > SDN"
	all, _, _ := d.records(ctx, time.Now()) // they only add to the advice
	for _, n := range all {
		if n.Turn != nil && !slices.Contains(but, n.SDN) {
			fix += fmt.Sprintf(". Those to %s are from an apply of network %q that has not finished: apply its project again", n.SDN, n.Name)
		}
	}
	return fmt.Errorf("the SDN has staged edits by someone else, and Proxmox can only apply all of them at once: %s. To go on, %s", wording.Series(edits), fix)
}

// spanned returns those of the cluster's nodes that n is on.
func (d *Driver) spanned(ctx context.Context, n network, since time.Time) (up, down []string, err error) {
	nodes, err := d.nodes(ctx, since)
	for _, node := range nodes {
		if name := node["node"]; allows(n.Span, name) && node["status"] == "offline" {
			down = append(down, name)
		} else if allows(n.Span, name) {
			up = append(up, name)
		}
	}
	return up, down, err
}

// awaitReload waits for the reloads that an apply of the SDN leaves running.
func (d *Driver) awaitReload(ctx context.Context) error {
	return d.awaitTasks(ctx, func(task api.Object) bool {
		return task["type"] == "reloadnetworkall" || task["type"] == "srvreload" && task["id"] == "networking"
	})
}

// awaitUp checks that n has come up on each of its nodes. The task that applies
// the SDN ends well, and early, whatever becomes of it.
func (d *Driver) awaitUp(ctx context.Context, n network) error {
	waiting, down, err := d.spanned(ctx, n, time.Now())
	if err != nil {
		return err
	}
	faults := map[string]string{}
	for _, node := range down {
		faults[node] = "it is offline"
	}
	started := time.Now()
	err = d.await(ctx, "the nodes to reload their networks", 0, func() (bool, error) {
		// A node reports an error also while its reload is under way.
		if err := d.awaitReload(ctx); err != nil {
			return false, err
		}
		pending := false
		waiting = slices.DeleteFunc(waiting, func(node string) bool {
			vnets, err := api.Get[[]api.Object](ctx, d.api, api.Path("nodes", node, "sdn", "zones", n.SDN, "content"), nil)
			switch vnet := withKey(vnets, "vnet", n.SDN); {
			case err != nil:
				faults[node] = err.Error()
			case vnet["status"] == "available":
				if delete(faults, node); n.Zone != vlanZone {
					if err := d.checkReload(ctx, n, node); err != nil {
						faults[node] = err.Error()
					}
				}
				return true
			default:
				faults[node], pending = cmp.Or(vnet["statusmsg"], "it does not have the vnet"), pending || vnet["status"] != "error"
			}
			return false
		})
		return !pending || time.Since(started) > reloadPatience*d.cfg.Heartbeat, nil
	})
	if err != nil || len(faults) == 0 {
		return err
	}
	var lines []string
	for _, node := range sortedNames(faults) {
		lines = append(lines, fmt.Sprintf("node %s: %s", node, strings.TrimSuffix(faults[node], ".")))
	}
	hint := `/etc/network/interfaces has the line "source /etc/network/interfaces.d/*"`
	if n.DHCP {
		hint += ", that dnsmasq is installed"
	}
	if n.Mode == machine.NAT {
		hint += ", and that it has a default route"
	}
	return fmt.Errorf("it did not come up on:\n  %s\nRead the task \"SRV networking - Reload\" there, and check that %s", strings.Join(lines, "\n  "), hint)
}

// checkReload fails if a node's last reload did, unless that was for another
// interface. Outside a VLAN zone, a vnet that is down is still called available.
func (d *Driver) checkReload(ctx context.Context, n network, node string) error {
	tasks, err := api.Get[[]api.Object](ctx, d.api, api.Path("nodes", node, "tasks"), api.Params{"typefilter": "srvreload"})
	last := withKey(tasks, "id", "networking")
	if last == nil {
		return err
	}
	err = d.api.Wait(ctx, api.Task(last["upid"]))
	if failed, ok := errors.AsType[*api.TaskError](err); ok {
		log, _ := d.api.Log(ctx, failed.Task) // without it, the failure counts
		if text := strings.Join(log, "\n"); interfaceError.MatchString(text) && !strings.Contains(text, n.SDN) {
			return nil
		}
	}
	return err
}

// isUp reports whether n is as its record says, on each of its nodes that answers.
func (d *Driver) isUp(ctx context.Context, n network, since time.Time) (bool, error) {
	nodes, _, err := d.spanned(ctx, n, since)
	if err != nil || n.Incomplete || n.Turn != nil {
		return false, err
	}
	if n.Zone != "" {
		if err := d.require(ctx, need{job: JobNetworks, path: "/sdn/zones/" + n.SDN, privileges: []string{"SDN.Audit"}}); err != nil {
			return false, err
		}
		if have, err := d.readObjects(ctx, n.SDN, runningView, since); err != nil || !have.satisfies(n.objects()) {
			return false, err
		}
	}
	// A node that has joined the cluster is not yet a peer.
	if span, err := d.spanOf(ctx, n.Nodes); err != nil || n.Zone == vxlanZone && !slices.Equal(span, n.Span) {
		return false, err
	}
	for _, node := range nodes {
		if up, err := d.isUpOn(ctx, n, node, since); !up && !api.Is(err, api.Unreached) {
			return false, err
		}
	}
	return true, nil
}

func (d *Driver) isUpOn(ctx context.Context, n network, node string, since time.Time) (bool, error) {
	if n.Zone == "" {
		bridges, err := d.bridges(ctx, node)
		return slices.Contains(bridges, n.Uplink), err
	}
	zones, err := d.sdnList(ctx, api.Path("nodes", node, "sdn", "zones"), stagedView, since)
	status := withKey(zones, "zone", n.SDN)["status"]
	// Every zone is pending on a node that anyone's apply has yet to reload, or has missed.
	return status == "available" || status == "pending", err
}
