package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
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
		if d.hidesPool(ctx, cmp.Or(want, g.pool)) {
			// Only the reply can tell.
			if api.Says(err, "already a pool member") || api.Says(err, "not a pool member") {
				return nil
			}
			return err
		}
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

// hidesPool reports whether the login may not see which guests are in a pool.
func (d *Driver) hidesPool(ctx context.Context, pool string) bool {
	_, denied := errors.AsType[*denial](d.require(ctx, poolNeed(pool, "Pool.Audit")))
	return denied && pool != ""
}

// readHAEntry fills in what the HA manager was told about g, from a list that all
// guests share. A login that may not read that has what the manager last did.
func (d *Driver) readHAEntry(ctx context.Context, g *guest, since time.Time) error {
	services, err := d.haEntries.since("", since, func() ([]api.Object, error) {
		services, err := api.Get[[]api.Object](ctx, d.api, haResources, nil)
		if !api.Is(err, api.Denied) {
			return services, err
		}
		entries, err := d.resources(ctx, since)
		for _, entry := range entries {
			if state := entry["hastate"]; slices.Contains([]string{"stopped", "disabled", "ignored"}, state) {
				services = append(services, api.Object{"sid": placeOf(entry).service(), "state": state})
			} else if state != "" {
				services = append(services, api.Object{"sid": placeOf(entry).service()})
			}
		}
		return services, err
	})
	if err != nil {
		return fmt.Errorf("cannot list the HA resources: %w", err)
	}
	g.haEntry = HA{}
	for _, service := range services {
		if service["sid"] == g.service() {
			g.haEntry = HA{State: strings.Replace(cmp.Or(service["state"], "started"), "enabled", "started", 1), Group: service["group"]}
		}
	}
	return nil
}

// setHAEntry puts g under the HA manager with these settings. Its power state must
// already agree with them.
func (d *Driver) setHAEntry(ctx context.Context, g *guest, want HA) error {
	if err := d.setHA(ctx, g, true); err != nil {
		return err
	}
	err := d.api.Repeat(ctx, func() error {
		if err := d.readHAEntry(ctx, g, time.Now()); err != nil || g.haEntry == want {
			return err
		}
		params := api.Params{"state": want.State}
		if want.Group != "" {
			params["group"] = want.Group
		} else if g.haEntry.Group != "" {
			params["delete"] = "group"
		}
		return d.api.Do(ctx, http.MethodPut, haResources+api.Path(g.service()), params)
	})
	if err != nil {
		return machine.Argf("ha", "cannot change its HA settings: %w", err)
	}
	return nil
}
