package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// ReadGuest finds a state's guest anywhere in the cluster. It gives machine.ErrNotFound
// only if the guest is surely gone, which it also is when another has its VMID. The
// first read of a guest takes one request, beyond a few that all guests share.
func (d *Driver) ReadGuest(ctx context.Context, ref Ref) (Guest, error) {
	g, err := d.observeRef(ctx, ref, false)
	if err != nil {
		return Guest{}, err
	}
	return g.export(), nil
}

// ListGuests reads every guest that the login can see, on the nodes that are up, in
// the order of their VMIDs. It takes a request for each, and shows no pending changes.
func (d *Driver) ListGuests(ctx context.Context) ([]Guest, error) {
	since := time.Now()
	guests, err := d.census(ctx, since)
	if err != nil {
		return nil, err
	}
	var all []Guest
	for _, shared := range guests {
		g := *shared
		g.setTraits(g.bestTraits(), "")
		if err := d.readStanding(ctx, &g, since, true); errors.Is(err, machine.ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		all = append(all, g.export())
	}
	slices.SortFunc(all, func(a, b Guest) int { return a.VMID - b.VMID })
	return all, nil
}

// FindOriginal reads the guest that a clone for this node would be made from.
func (d *Driver) FindOriginal(ctx context.Context, clone Clone, kind machine.Kind, node string) (Guest, error) {
	if err := d.Connect(ctx); err != nil {
		return Guest{}, err
	}
	g, err := d.findOriginal(ctx, clone, kind, node)
	if err != nil {
		return Guest{}, err
	}
	return g.export(), nil
}

// StorageType returns a storage's plugin, such as "dir", or "" if the login cannot see it.
func (d *Driver) StorageType(ctx context.Context, node, name string) (string, error) {
	s, _, err := d.storageOn(ctx, node, name)
	return s.plugin, err
}

// observeRef is observe for a Ref.
func (d *Driver) observeRef(ctx context.Context, ref Ref, exact bool) (*guest, error) {
	asked := time.Now()
	g, err := d.resolve(ctx, ref)
	if err != nil {
		return nil, err
	}
	first := !exact && !d.wasLoaded(g.vmid)
	if d.noteLoaded(g.vmid); first {
		asked = lately()
	}
	if err := d.readStanding(ctx, g, asked, first); err != nil {
		return nil, err
	}
	if g.pool == "" && ref.Pool != "" && d.hidesPool(ctx, ref.Pool) {
		g.pool = ref.Pool
	}
	return g, nil
}

// readStanding is fillStatus with g's HA entry.
func (d *Driver) readStanding(ctx context.Context, g *guest, since time.Time, shared bool) error {
	if err := d.fillStatus(ctx, g, since, shared); err != nil {
		return err
	}
	return d.readHAEntry(ctx, g, since)
}

func (g *guest) export() Guest {
	config := api.Object{}
	for key, value := range g.config {
		// Proxmox gives back an empty value as one space.
		if value = strings.TrimSpace(value); value != "" {
			config[key] = value
		}
	}
	if config["description"] = g.notes; g.notes == "" {
		delete(config, "description")
	}
	return Guest{
		ID: g.handle, VMID: g.vmid, Node: g.node, Kind: g.kind, Config: config,
		State: g.state, Uptime: g.uptime, Pool: g.pool, HA: g.haEntry, Incomplete: g.marker.Incomplete,
	}
}

// PlanUpdateGuest says what UpdateGuest would do, and changes nothing.
func (d *Driver) PlanUpdateGuest(ctx context.Context, ref Ref, want Desired) (machine.Plan, error) {
	g, err := d.observeRef(ctx, ref, true)
	if err != nil {
		return machine.Plan{}, err
	}
	r, err := d.prepareRevision(ctx, g, want, occasion{})
	if err != nil {
		return machine.Plan{}, err
	}
	return r.Plan, nil
}

// UpdateGuest changes a guest in place, and returns it with what was done. With an
// error, the result has only the ID that now leads to it, if it was found. An
// interrupted change is finished by making it again.
func (d *Driver) UpdateGuest(ctx context.Context, ref Ref, want Desired) (now Guest, done machine.Plan, err error) {
	err = d.holdRef(ctx, ref, func() error {
		g, err := d.observeRef(ctx, ref, true)
		if err != nil {
			return err
		}
		done, err = d.revise(ctx, g, want, occasion{apply: true})
		now, err = d.outcome(ctx, g, err)
		return err
	})
	return now, done, err
}

// outcome returns what a create or an update that ended with err gives its caller.
func (d *Driver) outcome(ctx context.Context, g *guest, err error) (Guest, error) {
	if err == nil {
		var now Guest
		if now, err = d.ReadGuest(ctx, Ref{ID: g.handle, Pool: g.pool}); err == nil {
			return now, nil
		}
	}
	return Guest{ID: g.handle, VMID: g.vmid, Node: g.node, Kind: g.kind}, err
}

func (ref Ref) vmid() int {
	// A handle that cannot be read fails where it is used.
	h, _ := parseHandle(ref.ID)
	return cmp.Or(h.vmid, ref.VMID)
}

// holdRef runs work on a guest that nothing else in this process is changing.
func (d *Driver) holdRef(ctx context.Context, ref Ref, work func() error) error {
	defer d.originals.forget()
	return d.locks.hold(ctx, fmt.Sprint("guest ", ref.vmid()), work)
}

// DeleteGuest deletes a guest, which may be a template, and its own disks. One that is
// gone is no error, and whichever guest has its VMID since is left alone.
func (d *Driver) DeleteGuest(ctx context.Context, ref Ref, how Removal) error {
	h, _ := parseHandle(ref.ID)
	token := h.token
	err := d.holdRef(ctx, ref, func() error {
		g, err := d.resolve(ctx, ref)
		if err != nil {
			return err
		}
		token = g.token()
		return d.remove(ctx, g, how)
	})
	if err != nil && !errors.Is(err, machine.ErrNotFound) {
		return err
	}
	return d.forget(owner.Machine, strconv.Itoa(ref.vmid()), token)
}

func (d *Driver) remove(ctx context.Context, g *guest, how Removal) error {
	if err := d.unprotectNew(ctx, g); err != nil {
		return err
	} else if g.config.Bool("protection") {
		return machine.Argf("protection", "guest %d has Proxmox's protection flag: if you mean to lose it, set protection to false and apply that first", g.vmid)
	}
	if err := d.shutDownForGood(ctx, g, how.Shutdown); err != nil {
		return err
	}
	d.cfg.Progress.Step(g.label(), "deleting")
	return d.destroyAs(ctx, g, how)
}

// label names g in messages.
func (g *guest) label() string { return cmp.Or(g.name(), g.id()) }

// with returns a copy of g that has these keys too.
func (g *guest) with(keys map[string]string) *guest {
	other := *g
	other.config = maps.Clone(g.config)
	maps.Copy(other.config, keys)
	return &other
}
