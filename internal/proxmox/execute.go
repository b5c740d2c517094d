package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/size"
)

// course is what any change means for the user, and for the guest's power.
type course struct {
	machine.Plan
	// powerOff says that the machine is stopped before the steps are made.
	powerOff bool
}

// execution holds the steps of a change to one guest, whether that was worked out
// from a machine.Spec or from a Desired. Each looks at the guest before it acts, and
// checks it afterwards.
type execution struct {
	*Driver
	g *guest
	// made is amended with whatever the plan could not foresee.
	made *course
	// subject names the guest in messages.
	subject string
	// grace is how long it has to shut down, and graceArg the argument that says so.
	grace    time.Duration
	graceArg string
	// running says that it is to run afterwards.
	running bool
	// noRestart forbids a restart that the plan did not announce.
	noRestart bool
	// startTried keeps a failed start from being repeated.
	startTried bool
}

type step func(context.Context) error

func inTurn(ctx context.Context, steps ...step) error {
	for _, next := range steps {
		if err := next(ctx); err != nil {
			return err
		}
	}
	return nil
}

// perform runs a change. If that fails, a guest that it stopped is started again.
func (x *execution) perform(ctx context.Context, change step) error {
	wasRunning := x.g.state == machine.Running
	x.made.Notes = nil
	err := change(ctx)
	if err != nil && wasRunning && x.running && !x.startTried {
		ctx, cancel := afterwards(ctx)
		defer cancel()
		err = errors.Join(err, x.start(ctx, x.g))
	}
	return err
}

func (x *execution) quiesce(ctx context.Context) error {
	if !x.made.powerOff {
		return nil
	}
	grace := cmp.Or(x.grace, machine.DefaultShutdownTimeout)
	forced, err := x.stop(ctx, x.g, grace)
	if forced {
		x.made.Notef(fmt.Sprintf("Machine %q was powered off by force", x.subject),
			"It did not shut down within %s. Raise %s if it needs longer.", grace, x.graceArg)
	}
	return err
}

func (x *execution) powerOn(ctx context.Context) error {
	if !x.running {
		return nil
	}
	x.startTried = true
	return x.start(ctx, x.g)
}

// unprotectNew clears the flag that a clone takes from its template, with which it
// could be neither set up nor removed.
func (d *Driver) unprotectNew(ctx context.Context, g *guest) error {
	if !g.marker.Incomplete {
		return nil
	}
	return d.write(ctx, g, func(e *edit) { e.drop("protection") })
}

// unplug makes a write that takes devices away. A guest that will not let go of them
// is stopped, and the restart put down to reasons.
func (x *execution) unplug(ctx context.Context, reasons []string, compose func(*edit)) error {
	err := x.write(ctx, x.g, compose)
	if invalid, ok := errors.AsType[*api.Error](err); ok && len(invalid.Fields) > 0 && !api.Says(err, "hotplug") {
		return err
	}
	if err != nil && !x.noRestart && !x.g.isOff() && ctx.Err() == nil && !api.Is(err, api.Denied) && !api.Says(err, "protection") {
		x.made.powerOff, x.made.Boots, x.made.Restart = true, true, reasons
		if err = x.quiesce(ctx); err == nil {
			err = x.write(ctx, x.g, compose)
		}
	}
	return err
}

// dropVolumes adds to e the removal of the keys that still hold these volumes.
func (g *guest) dropVolumes(e *edit, volumes map[string]string) {
	for key, volume := range volumes {
		if g.drive(key).volume == volume {
			e.drop(key)
		}
	}
}

// deleteUnused deletes a volume that the guest lists as unused.
func (x *execution) deleteUnused(ctx context.Context, volume string) error {
	g := x.g
	err := x.write(ctx, g, func(e *edit) {
		for _, key := range keysLike(g.config, unusedKey) {
			if g.drive(key).volume == volume {
				e.drop(key)
			}
		}
	})
	if api.Says(err, "still in use") {
		x.made.Notef(fmt.Sprintf("Volume %s was left in place", volume),
			"A snapshot of machine %q needs it. Remove it from the machine's unused disks once that snapshot is gone.", x.subject)
	} else if api.Says(err, "protection mode") {
		x.made.Notef(fmt.Sprintf("Volume %s was left in place", volume),
			"Machine %q has Proxmox's protection flag. Clear that to remove it from the machine's unused disks.", x.subject)
	} else if err != nil {
		return fmt.Errorf("cannot delete %s, which it no longer uses: %w", volume, err)
	}
	return nil
}

// grow makes the disk under key at least this large, live if the guest runs.
func (d *Driver) grow(ctx context.Context, g *guest, key string, to size.Bytes) error {
	if g.drive(key).size() >= to {
		return nil
	}
	err := d.api.Repeat(ctx, func() error {
		err := d.onNode(ctx, g.node, func() error {
			return d.api.Run(ctx, http.MethodPut, g.path("resize"), api.Params{"disk": key, "size": fmt.Sprintf("%dM", to/size.MiB), "digest": g.config["digest"]})
		})
		if failure := d.reread(ctx, g); failure != nil || g.drive(key).size() >= to {
			return failure
		}
		return cmp.Or(err, fmt.Errorf("it still has %s", g.drive(key).size()))
	})
	if err != nil {
		return fmt.Errorf("cannot grow %s to %s: %w", key, to, err)
	}
	return nil
}

// conversionPatience bounds the wait for a conversion whose task is not known.
const conversionPatience = 2 * time.Minute

// makeTemplate converts a stopped guest, and checks that it is a template.
func (d *Driver) makeTemplate(ctx context.Context, g *guest) error {
	defer d.originals.forget()
	err := d.askConversion(ctx, g)
	if err == nil {
		// A container's task is not told, and the flag is set before the disks are renamed.
		err = d.awaitTasks(ctx, func(task api.Object) bool { return task["id"] == g.id() && strings.HasSuffix(task["type"], "template") })
	}
	if err != nil {
		return err
	}
	return d.await(ctx, "the conversion, whose task log in Proxmox says more", conversionPatience, func() (bool, error) {
		err := d.reread(ctx, g)
		return g.isTemplate(), err
	})
}

// askConversion has g made a template, which may still be under way when it returns.
func (d *Driver) askConversion(ctx context.Context, g *guest) error {
	return d.api.Repeat(ctx, func() error {
		if err := d.reread(ctx, g); err != nil || g.isTemplate() {
			return err
		}
		if err := d.api.Run(ctx, http.MethodPost, g.path("template"), nil); !api.Says(err, "template to a template") {
			return err
		}
		return nil
	})
}
