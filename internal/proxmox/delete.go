package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// Delete implements machine.Machines.
func (d *Driver) Delete(ctx context.Context, id string) error {
	err := d.withGuest(ctx, id, func(g *guest) error {
		if g.isTemplate() {
			return fmt.Errorf("guest %d has been turned into a template, which others may use: let go of it with `guestform state rm ADDRESS`", g.vmid)
		} else if err := d.unprotectNew(ctx, g); err != nil {
			return err
		} else if g.config.Bool("protection") {
			return fmt.Errorf("guest %d has Proxmox's protection flag: clear it under Options if you mean to lose the machine", g.vmid)
		}
		if err := d.shutDownForGood(ctx, g, g.grace()); err != nil {
			return err
		}
		d.cfg.Progress.Step(g.name(), "deleting")
		if err := d.sweepSeed(ctx, g); err != nil {
			return err
		}
		d.ledger.strike(g.marker.Token)
		return d.destroy(ctx, g)
	})
	if err != nil && !errors.Is(err, machine.ErrNotFound) {
		return err
	}
	h, _ := parseHandle(id)
	return d.forget(owner.Machine, strconv.Itoa(h.vmid), h.token)
}

func (d *Driver) shutDownForGood(ctx context.Context, g *guest, grace time.Duration) error {
	if err := d.readStatus(ctx, g); err != nil {
		return err
	}
	// Without the right to release it, it is stopped through the HA manager.
	if g.ha && d.require(ctx, haNeed()) == nil {
		if err := d.setHA(ctx, g, false); err != nil {
			return err
		}
	}
	if g.state == machine.Saved {
		// Proxmox keeps a hibernated guest locked.
		if err := d.start(ctx, g); err != nil {
			return err
		}
	}
	if g.isOff() {
		return nil
	}
	if g.marker.Incomplete {
		grace = 0
	}
	_, err := d.stop(ctx, g, grace)
	return err
}

// sweepSeed deletes the upload that an interrupted change may have left.
func (d *Driver) sweepSeed(ctx context.Context, g *guest) error {
	if !g.isVM() || g.marker.Adopted {
		return nil
	}
	return d.sweepUpload(ctx, g.node, seedFile(g))
}

// sweepUpload deletes a file from whichever storage of the node it was uploaded to.
func (d *Driver) sweepUpload(ctx context.Context, node, name string) error {
	stores, err := d.storages(ctx, node)
	if err != nil {
		return err
	}
	for _, s := range stores {
		if !slices.Contains(s.content, contentImports) {
			continue
		}
		files, err := d.contents(ctx, s, api.Params{"content": contentImports})
		if err != nil {
			return err
		}
		volume := s.name + ":import/" + name
		if slices.ContainsFunc(files, func(file api.Object) bool { return file["volid"] == volume }) {
			if err := d.removeVolume(ctx, s, volume); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *Driver) destroy(ctx context.Context, g *guest) error { return d.destroyAs(ctx, g, Removal{}) }

// destroyAs deletes a stopped guest and checks that it is gone. The request takes
// no digest, so each attempt first makes sure that the id is still this guest's.
func (d *Driver) destroyAs(ctx context.Context, g *guest, how Removal) error {
	defer d.listed.forget()
	defer d.firstFree.forget()
	defer d.originals.forget()
	params := api.Params{"purge": api.Flag(!how.KeepJobs)}
	// Volumes that the configuration does not list may be an earlier guest's.
	if how.Unreferenced {
		params["destroy-unreferenced-disks"] = "1"
	}
	err := d.api.Repeat(ctx, func() error {
		if err := d.reread(ctx, g); err != nil {
			return err
		}
		err := d.api.Run(ctx, http.MethodDelete, g.path(), params)
		switch failure := d.reread(ctx, g); {
		case errors.Is(failure, machine.ErrNotFound):
			return failure
		case err == nil && failure == nil:
			return errors.New("it is still there after its task succeeded")
		default:
			// After a success, a guest that cannot be read is a new one with its id.
			return err
		}
	})
	if err != nil && !errors.Is(err, machine.ErrNotFound) {
		return fmt.Errorf("cannot delete guest %d: %w", g.vmid, err)
	}
	return nil
}

// forget drops the journal's entries for something that is gone. A machine's have
// a token that starts with token; an imported machine has none.
func (d *Driver) forget(what, id, token string) error {
	if what == owner.Machine && token == "" {
		return nil
	}
	entries, err := d.cfg.Project.About(id)
	for _, e := range entries {
		if e.What == what && e.ID == id && (token != "" || e.URL == d.URL()) && strings.HasPrefix(e.Token, token) {
			err = errors.Join(err, d.cfg.Project.Forget(e.Token))
		}
	}
	return err
}
