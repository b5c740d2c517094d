package libvirt

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

// startPatience bounds the wait for a start that a dead process asked for.
const startPatience = 2 * time.Minute

// Settle implements machine.Driver. A domain that is starting shows as paused.
func (d *Driver) Settle(ctx context.Context, entries []owner.Entry) error {
	for _, e := range entries {
		if e.What != owner.Machine && e.What != owner.Change {
			continue
		}
		_, err := poll(ctx, startPatience, func() (bool, error) {
			c, dom, err := d.domain(ctx, e.ID)
			if err != nil {
				return true, err
			}
			// This call waits for the job that the domain is busy with.
			_, _, _, _, _, _ = c.rpc.DomainBlockStats(dom, "")
			state, reason, err := c.rpc.DomainGetState(dom, 0)
			return virt.DomainState(state) != virt.DomainPaused || virt.DomainPausedReason(reason) != virt.DomainPausedStartingUp, err
		})
		if err != nil && !errors.Is(err, machine.ErrNotFound) && !isCode(err, virt.ErrNoDomain) {
			return err
		}
	}
	return nil
}

// incomplete reports whether g has yet to get its disks, or has lost one to a
// delete. A delete that ended before that has done no harm.
func (c *conn) incomplete(ctx context.Context, g *guest) (bool, error) {
	if !g.marker.Deleting {
		return g.marker.Incomplete, nil
	}
	for _, s := range append(slices.Collect(maps.Values(g.marker.Disks)), g.marker.Root) {
		if !s.Owned || !g.attached(s) {
			continue
		}
		// A tree is deleted file by file, so one that is there may not be whole.
		if _, err := c.lookupVolume(ctx, s.Volume); errors.Is(err, machine.ErrNotFound) || err == nil && c.containers {
			return true, nil
		} else if err != nil {
			return false, err
		}
	}
	return g.marker.Incomplete, nil
}

// untidy reports whether a change to g, even an empty one, has work to do.
func (c *conn) untidy(ctx context.Context, g *guest) bool {
	if c.containers {
		if _, err := c.rpc.DomainLookupByName(standInPrefix + g.id()); err == nil {
			return true
		}
	}
	leaving := slices.ContainsFunc(slices.Collect(maps.Values(g.marker.Disks)), func(s slot) bool { return s.Leaving })
	return g.marker.Deleting || leaving || slices.ContainsFunc(g.marker.Trash, func(ref volumeRef) bool {
		if c.hasOpen(g, ref) {
			return false
		}
		other, err := c.othersUsing(ctx, g, ref, g.marker.Trash)
		return err == nil && other == nil
	})
}
