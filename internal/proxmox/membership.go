package proxmox

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

const haResources = "/cluster/ha/resources"

// service is the guest's name to the HA manager.
func (p place) service() string {
	if p.isVM() {
		return "vm:" + p.id()
	}
	return "ct:" + p.id()
}

// setHA puts g under the HA manager in its present power state, or takes it away.
func (d *Driver) setHA(ctx context.Context, g *guest, on bool) error {
	if g.ha == on {
		return nil
	}
	err := d.api.Repeat(ctx, func() (err error) {
		if state := "started"; on {
			if g.isOff() {
				state = "stopped"
			}
			err = d.api.Do(ctx, http.MethodPost, haResources, api.Params{"sid": g.service(), "state": state})
		} else {
			err = d.api.Do(ctx, http.MethodDelete, haResources+api.Path(g.service()), nil)
		}
		if failure := d.readStatus(ctx, g); failure != nil || g.ha == on {
			return failure
		} else if err == nil {
			err = fmt.Errorf("the cluster took the request, and %s is as it was", g.service())
		}
		return err
	})
	if err != nil {
		return machine.Argf("ha", "cannot change its HA membership: %w", err)
	}
	return nil
}

func (u *update) leaveHA(ctx context.Context) error { return u.setHA(ctx, u.g, u.g.ha && u.want.HA) }

func (u *update) joinHA(ctx context.Context) error { return u.setHA(ctx, u.g, u.want.HA) }

// noteHA warns of a machine that HA could not recover.
func (d *Driver) noteHA(ctx context.Context, plan *machine.Plan, node, store, name string) {
	if s, found, _ := d.storageOn(ctx, node, store); found && !s.shared {
		plan.Notef(fmt.Sprintf("Machine %q cannot fail over", name),
			"It has ha = true, and its disks are on %q, which belongs to one node. Set storage to a shared one, or replicate its disks.", store)
	}
}

// checkPool refuses a pool that is not there, or whose members cannot be seen.
func (d *Driver) checkPool(ctx context.Context, pool string) error {
	if pool == "" {
		return nil
	}
	if err := d.require(ctx, poolNeed(pool, "Pool.Audit")); err != nil {
		return &machine.ArgError{Arg: "pool", Err: err}
	}
	var names []string
	for _, since := range []time.Time{lately(), time.Now()} {
		pools, err := d.list(ctx, "/pools", nil, since)
		if err != nil {
			return fmt.Errorf("cannot list the pools: %w", err)
		}
		names = nil
		for _, entry := range pools {
			names = append(names, entry["poolid"])
		}
		if slices.Contains(names, pool) {
			return nil
		}
	}
	return machine.Argf("pool", "the cluster has no pool %q: make it under Datacenter > Permissions > Pools, or use %s", pool, oneOf(names))
}

func (u *update) changePool(ctx context.Context) error { return u.setPool(ctx, u.g, u.want.Pool) }

// setPool puts g in a pool, or in none.
func (d *Driver) setPool(ctx context.Context, g *guest, want string) error {
	if g.pool == want {
		return nil
	}
	params := api.Params{"poolid": want, "vms": g.id(), "allow-move": "1"}
	if want == "" {
		params = api.Params{"poolid": g.pool, "vms": g.id(), "delete": "1"}
	}
	err := d.api.Repeat(ctx, func() error {
		err := d.api.Do(ctx, http.MethodPut, "/pools", params)
		entries, failure := d.resources(ctx, time.Now())
		if failure != nil || withID(entries, g.vmid)["pool"] == want {
			return failure
		} else if err == nil {
			err = fmt.Errorf("the cluster took the request, and lists it in pool %q", withID(entries, g.vmid)["pool"])
		}
		return err
	})
	if err != nil {
		return machine.Argf("pool", "cannot change its pool: %w", err)
	}
	g.pool = want
	return nil
}
