package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// haPatience is how long the HA manager may take to act. Its tasks end as soon
// as a wish is recorded.
const haPatience = 5 * time.Minute

func (g *guest) isOff() bool { return g.state == machine.Stopped || g.state == machine.Saved }

func (g *guest) grace() time.Duration {
	return cmp.Or(g.marker.Settings.Timeouts.Shutdown, machine.DefaultShutdownTimeout)
}

// PowerState implements machine.Guests.
func (d *Driver) PowerState(ctx context.Context, id string) (machine.State, error) {
	g, err := d.load(ctx, id)
	if err != nil {
		return "", err
	}
	err = d.readStatus(ctx, g)
	return g.state, err
}

// Start implements machine.Guests.
func (d *Driver) Start(ctx context.Context, id string) error {
	return d.withGuest(ctx, id, func(g *guest) error {
		if err := d.start(ctx, g); err != nil || g.marker.Started || g.marker.Adopted {
			return err
		}
		return d.saveMarker(ctx, g, func(m *marker) { m.Started = true })
	})
}

// Stop implements machine.Guests.
func (d *Driver) Stop(ctx context.Context, id string, grace time.Duration) (forced bool, err error) {
	err = d.withGuest(ctx, id, func(g *guest) error {
		forced, err = d.stop(ctx, g, grace)
		return err
	})
	return forced, err
}

// power makes requests until the guest's status is as reached says. action names
// the next one from the status as it is then.
func (d *Driver) power(ctx context.Context, g *guest, reached func() bool, patience time.Duration, action func() (string, api.Params)) error {
	return d.api.Repeat(ctx, func() error {
		if err := d.readStatus(ctx, g); err != nil || reached() {
			return err
		}
		verb, params := action()
		d.cfg.Progress.Step(g.name(), map[string]string{"start": "starting", "resume": "resuming", "shutdown": "shutting down", "stop": "powering off"}[verb])
		err := d.api.Run(ctx, http.MethodPost, g.path("status", verb), params)
		if err == nil && g.ha {
			return d.await(ctx, "the HA manager to "+verb+" it; Datacenter > HA shows why it has not", haPatience+patience, func() (bool, error) {
				err := d.readStatus(ctx, g)
				return reached(), err
			})
		}
		// An earlier request of unknown outcome may have got there first.
		if failure := d.readStatus(ctx, g); failure != nil || reached() {
			return failure
		}
		return cmp.Or(err, fmt.Errorf("it is %s although the request to %s it succeeded: see its task log in Proxmox", g.state, verb))
	})
}

// start starts or resumes g, and checks that it runs.
func (d *Driver) start(ctx context.Context, g *guest) error {
	if g.state == machine.Crashed {
		if _, err := d.stop(ctx, g, 0); err != nil {
			return err
		}
	}
	run := func() error {
		return d.power(ctx, g, func() bool { return g.state == machine.Running }, 0, func() (string, api.Params) {
			if g.state == machine.Paused {
				return "resume", nil
			}
			return "start", nil
		})
	}
	err := run()
	if api.Says(err, "KVM virtualisation configured, but not available") && !d.cfg.NeedKVM && !g.marker.Adopted && g.marker.Raw["kvm"].Value == "" {
		if err = d.emulate(ctx, g); err == nil {
			err = run()
		}
	}
	if err != nil {
		return fmt.Errorf("cannot start it on node %s: %w", g.node, err)
	}
	return nil
}

// emulate has a VM run without KVM, which its node lacks.
func (d *Driver) emulate(ctx context.Context, g *guest) error {
	if !d.saidEmulation.Swap(true) {
		d.cfg.Progress.Send(progress.Event{Kind: progress.Notice, Subject: g.name(), Text: fmt.Sprintf(
			"node %s has no KVM, so its machines run under emulation and take minutes to boot; enable virtualisation in its firmware", g.node)})
	}
	return d.write(ctx, g, func(e *edit) {
		if e.put("kvm", "0"); g.config["cpu"] == "host" {
			e.put("cpu", portableCPU)
		}
	})
}

// stop asks g to shut down, and cuts the power after grace. It reports whether it
// cut the power of a working guest.
func (d *Driver) stop(ctx context.Context, g *guest, grace time.Duration) (forced bool, err error) {
	if grace > 0 {
		ask := api.Params{"timeout": fmt.Sprint(math.Ceil(grace.Seconds()))}
		err = d.power(ctx, g, func() bool { return g.state != machine.Running }, grace, func() (string, api.Params) { return "shutdown", ask })
		// Only a guest that was asked, and did not go, has its power cut.
		if ignored := new(api.TaskError); err != nil && (!errors.As(err, &ignored) || ignored.Kind != api.Refused) {
			return false, fmt.Errorf("cannot shut it down: %w", err)
		}
	}
	if grace == 0 || !g.isOff() {
		err = d.power(ctx, g, g.isOff, 0, func() (string, api.Params) {
			forced = g.state == machine.Running
			return "stop", nil
		})
		if err != nil {
			return false, fmt.Errorf("cannot power it off: %w", err)
		}
	}
	// Stopping puts pending changes into force.
	return forced, d.reread(ctx, g)
}
