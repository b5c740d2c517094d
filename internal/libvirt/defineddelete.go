package libvirt

import (
	"context"
	"errors"
	"fmt"
	"time"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

// Removal says how a declared domain is deleted.
type Removal struct {
	// Grace is how long the guest gets to shut down. With 0, its power is cut at once.
	Grace time.Duration
	// Patient has the delete fail, rather than cut the power, after that time.
	Patient bool
	// Flags are those for cutting the power.
	Flags virt.DomainDestroyFlagsValues
}

// DeleteDomain removes a domain, with its firmware's variables and our log. Its disks stay.
func (d *Driver) DeleteDomain(ctx context.Context, id string, how Removal) error {
	defer d.locks.lock(id)()
	c, g, err := d.load(ctx, id)
	if errors.Is(err, machine.ErrNotFound) {
		return d.forget(owner.Machine, id)
	} else if err != nil {
		return err
	}
	if g.state == machine.Running && how.Grace > 0 {
		c.cfg.Progress.Step(g.dom.Name, "shutting down")
		off, err := c.askToStop(ctx, g, how.Grace)
		if err != nil {
			return err
		} else if !off && how.Patient && !c.nothingToSave(g) {
			return fmt.Errorf("domain %q did not shut down within %s, and was left running: stop it, or allow it longer", g.dom.Name, how.Grace)
		}
	}
	c.cfg.Progress.Step(g.dom.Name, "deleting")
	if err := c.rpc.DomainDestroyFlags(g.dom, how.Flags); err != nil && !isCode(err, virt.ErrOperationInvalid) {
		return fmt.Errorf("cannot power off domain %q: %w", g.dom.Name, err)
	}
	for _, ref := range c.consoleVolumes(c.ownLog(g.def)) {
		if err := c.deleteVolume(ctx, ref); err != nil {
			return err
		}
	}
	if !g.marker.Declared && g.marker.Project != "" {
		if err := d.release(ctx, id); err != nil {
			return err
		}
	}
	if err := c.undefine(g); err != nil {
		return err
	}
	d.forgetCensus()
	if g.marker.Token == "" {
		return nil
	}
	return c.cfg.Project.Forget(g.marker.Token)
}

// Undefine implements machine.Undefiner.
func (d *Driver) Undefine(ctx context.Context, id string) error {
	return d.DeleteDomain(ctx, id, Removal{Grace: machine.DefaultShutdownTimeout})
}
