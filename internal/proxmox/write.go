package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/proxmox/api"
)

// withGuest runs work on a guest that nothing else in this process is changing.
func (d *Driver) withGuest(ctx context.Context, id string, work func(*guest) error) error {
	return d.locks.hold(ctx, "guest "+id, func() error {
		// It stays one that was made in no pool, and is no longer as it was then.
		d.recent.recall(id)
		g, err := d.load(ctx, id)
		if err != nil {
			return err
		}
		return work(g)
	})
}

// write sends the edit that compose makes of g, and reads g back. The digest
// keeps it from another guest and from a configuration that has since changed.
// It also makes a write safe to repeat: if the first one took effect, the second
// is refused, and compose looks again at what is left to do.
func (d *Driver) write(ctx context.Context, g *guest, compose func(*edit)) error {
	return d.writeLeaving(ctx, g, nil, compose)
}

// writeLeaving is write, where a running guest may keep the waiting keys pending.
func (d *Driver) writeLeaving(ctx context.Context, g *guest, waiting []string, compose func(*edit)) error {
	var sent []string
	again := false
	err := d.api.Repeat(ctx, func() error {
		if again {
			if err := d.reread(ctx, g); err != nil {
				return err
			}
		}
		again = true
		e := newEdit(g.config)
		if compose(e); len(e.keys()) == 0 {
			return nil
		}
		sent = append(sent, e.keys()...)
		if err := d.send(ctx, g, e); err != nil {
			return err
		}
		return d.reread(ctx, g)
	})
	sent = slices.DeleteFunc(sent, func(key string) bool { return key == "description" || err == nil && slices.Contains(waiting, key) })
	if len(sent) == 0 || err == nil && g.isOff() {
		return err
	}
	// A write is not atomic: what failed, and what a running guest would not
	// take, waits to surprise it at its next start.
	ctx, cancel := afterwards(ctx)
	defer cancel()
	left, failure := d.revert(ctx, g, func(key string) bool { return slices.Contains(sent, key) })
	if err == nil && len(left) > 0 {
		err = fmt.Errorf("the running guest did not take the change to %s: stop it, and apply again", strings.Join(left, ", "))
	}
	return errors.Join(err, failure)
}

func (d *Driver) send(ctx context.Context, g *guest, e *edit) error {
	params := e.params()
	if err := checkRoom(params["description"], 0); err != nil {
		return err
	}
	params["digest"] = g.config["digest"]
	if g.isTemplate() {
		defer d.originals.forget()
	}
	method := http.MethodPut
	if g.isVM() && slices.ContainsFunc(e.keys(), volumeKey.MatchString) {
		// Storage can take longer than the server's proxy waits, so this needs a task.
		method = http.MethodPost
	}
	err := d.api.Run(ctx, method, g.path("config"), params)
	if api.Says(err, "Configuration file") && api.Is(err, api.Missing) {
		return &api.Error{Kind: api.Stale, Message: fmt.Sprintf("guest %d left node %s while it was being changed", g.vmid, g.node)}
	}
	return err
}

// revert drops the pending changes to the chosen keys, and names them.
func (d *Driver) revert(ctx context.Context, g *guest, chosen func(key string) bool) ([]string, error) {
	var keys []string
	err := d.api.Repeat(ctx, func() error {
		entries, err := api.Get[[]api.Object](ctx, d.api, g.path("pending"), nil)
		if err != nil {
			return err
		}
		var now []string
		digest := ""
		for _, entry := range entries {
			_, changed := entry["pending"]
			if entry["key"] == "digest" {
				digest = entry["value"]
			} else if (changed || entry.Int("delete") != 0) && chosen(entry["key"]) {
				now = append(now, entry["key"])
			}
		}
		if len(now) == 0 {
			return nil
		}
		if err := d.reread(ctx, g); err != nil {
			return err
		} else if digest != "" && digest != g.config["digest"] {
			return &api.Error{Kind: api.Stale, Message: "its configuration keeps changing"}
		}
		keys = now
		if err := d.api.Do(ctx, http.MethodPut, g.path("config"), api.Params{"revert": strings.Join(now, ","), "digest": g.config["digest"]}); err != nil {
			return err
		}
		return d.reread(ctx, g)
	})
	if err != nil {
		return keys, fmt.Errorf("cannot clear its pending changes: %w", err)
	}
	return keys, nil
}

// mark adds to e a change to g's marker.
func (g *guest) mark(e *edit, alter func(*marker)) {
	m := g.marker.clone()
	alter(&m)
	e.put("description", describe(g.notes, m))
}

// saveMarker changes g's marker and leaves the rest of the guest alone.
func (d *Driver) saveMarker(ctx context.Context, g *guest, alter func(*marker)) error {
	return d.write(ctx, g, func(e *edit) { g.mark(e, alter) })
}
