package proxmox

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// errTaken means that another guest has the id.
var errTaken = errors.New("the id is taken")

// maxCollisions bounds the search for an id that others keep taking first.
const maxCollisions = 200

// maker sends the request that makes a guest at a place, with this marker.
type maker func(at place, m marker) error

// claimFreeID journals and makes a guest, under a free id if want has none. With an
// error, it returns a guest that has only a handle if one may exist all the same.
func (d *Driver) claimFreeID(ctx context.Context, want place, name string, m marker, send maker) (*guest, owner.Entry, error) {
	return d.claimIn(ctx, IDRange{}, want, name, m, send)
}

// claimIn is claimFreeID, drawing the id at random if there is a range.
func (d *Driver) claimIn(ctx context.Context, ids IDRange, want place, name string, m marker, send maker) (*guest, owner.Entry, error) {
	for range maxCollisions {
		at := want
		if at.vmid == 0 {
			var err error
			if at.vmid, err = d.freeVMID(ctx, ids); err != nil {
				return nil, owner.Entry{}, errors.Join(err, d.cfg.Project.Forget(m.Token))
			}
		}
		m.ID = at.id()
		entry, err := d.cfg.Project.Begin(owner.Machine, name, d.URL(), m.Marker)
		if err != nil {
			return nil, entry, err
		}
		g, doubt, err := d.occupy(ctx, at, func() error { return send(at, m) }, func(g *guest) bool { return g.marker.Token == m.Token })
		switch {
		case err == nil:
			return g, entry, nil
		case doubt:
			return &guest{handle: handle{vmid: at.vmid, token: shortToken(m.Token)}.String()}, entry, fmt.Errorf("guest %d may have been made: %w", at.vmid, err)
		case errors.Is(err, errTaken) && want.vmid == 0:
			d.firstFree.forget()
			continue
		case errors.Is(err, errTaken):
			err = machine.Argf("vm_id", "another guest has the id %d: choose another, or remove vm_id to take a free one", at.vmid)
		}
		return nil, entry, errors.Join(err, d.cfg.Project.Forget(m.Token))
	}
	return nil, owner.Entry{}, errors.Join(fmt.Errorf("others took each of %d free ids first: apply again, or set vm_id", maxCollisions), d.cfg.Project.Forget(m.Token))
}

// freeVMID offers an id that is probably free. Proxmox reserves none, so the
// create itself is the reservation.
func (d *Driver) freeVMID(ctx context.Context, ids IDRange) (int, error) {
	next, err := d.firstFree.since("", lately(), func() (api.Number, error) { return api.Get[api.Number](ctx, d.api, "/cluster/nextid", nil) })
	if err != nil {
		return 0, fmt.Errorf("cannot get a free id: %w", err)
	}
	entries, err := d.resources(ctx, lately())
	if err != nil {
		return 0, err
	}
	listed := map[string]bool{}
	for _, entry := range entries {
		listed[entry["vmid"]] = true
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if count := ids.To - ids.From + 1; ids != (IDRange{}) {
		first := rand.N(count)
		for n := range count {
			if vmid := ids.From + (first+n)%count; !d.tried[vmid] && !listed[strconv.Itoa(vmid)] {
				d.tried[vmid] = true
				return vmid, nil
			}
		}
		return 0, machine.Argf("vm_id", "every id from %d to %d is taken: widen the range", ids.From, ids.To)
	}
	vmid := int(next)
	for d.tried[vmid] || vmid != int(next) && listed[strconv.Itoa(vmid)] {
		vmid++
	}
	d.tried[vmid] = true
	return vmid, nil
}

// spare keeps an id that a guest has asked for from those that take any.
func (d *Driver) spare(vmid int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tried[vmid] = true
}

// isCollision reports whether err says that another guest has the id. Nodes share no lock for
// an id, so two may pass Proxmox's check at once; the cluster's file system then refuses one.
func isCollision(err error) bool {
	return api.Says(err, "already exists on node") || api.Says(err, "config file already exists") || api.Says(err, ".conf' failed: File exists")
}

// occupy makes a guest with the given id through send, and returns it. After an
// unknown outcome it sends again with the same id, which cannot make a second
// guest; if that collides, mine tells whether with its own first attempt.
//
// doubt says that a guest may have been made although there is an error.
func (d *Driver) occupy(ctx context.Context, at place, send func() error, mine func(*guest) bool) (g *guest, doubt bool, err error) {
	err = d.api.Repeat(ctx, func() error {
		err := send()
		doubt = doubt || err == nil || api.IsUncertain(err)
		made := err == nil
		switch {
		case isCollision(err) && !doubt:
			return errTaken
		case made:
			d.notePlace(at)
		case !isCollision(err):
			return err
		}
		if g, err = d.openWhole(ctx, at.vmid, 0); errors.Is(err, errInvisible) {
			// A guest joins its pool, which may be all that the login sees, when it is whole.
			if err = d.awaitOwnTasks(ctx); err == nil {
				g, err = d.openWhole(ctx, at.vmid, 0)
			}
		}
		switch {
		case errors.Is(err, machine.ErrNotFound):
			return &api.Error{Kind: api.Uncertain, Message: fmt.Sprintf("the task that was making guest %d failed: see the cluster's task log", at.vmid)}
		case made && (errors.Is(err, errInvisible) || err == nil && !mine(g)):
			// Going on to the next id would make guest after guest.
			return fmt.Errorf("guest %d was made, and cannot be read back as it was sent: check that %s has VM.Audit on it", at.vmid, d.api.Identity())
		case errors.Is(err, errInvisible), err == nil && !mine(g):
			doubt = false
			return errTaken
		}
		return err
	})
	if failed := new(api.TaskError); errors.As(err, &failed) {
		// A task that fails removes what it made, and no earlier one held the id.
		doubt = false
	}
	return g, doubt, err
}

// awaitOwnTasks waits for the creates and clones that this login has under way.
func (d *Driver) awaitOwnTasks(ctx context.Context) error {
	return d.awaitTasks(ctx, func(task api.Object) bool {
		return slices.Contains([]string{"qmcreate", "qmclone", "vzcreate", "vzclone"}, task["type"])
	})
}
