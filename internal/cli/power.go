package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/progress"
)

// powerChange is what start, stop or restart does to each machine.
type powerChange struct {
	stop, start        bool
	force, noWait      bool
	grace, waitTimeout time.Duration
}

func (a *app) startCommand() *cobra.Command {
	return a.powerCommand(&cobra.Command{Use: "start NAME...", Short: "Start machines and wait until they are ready"}, powerChange{start: true})
}

func (a *app) stopCommand() *cobra.Command {
	return a.powerCommand(&cobra.Command{
		Use: "stop NAME...", Short: "Shut machines down", SuggestFor: []string{"shutdown", "halt"},
		Long: "Shut machines down. The next apply starts them again, unless they have running = false.",
	}, powerChange{stop: true})
}

func (a *app) restartCommand() *cobra.Command {
	return a.powerCommand(&cobra.Command{
		Use: "restart NAME...", Short: "Shut machines down, then start them", SuggestFor: []string{"reboot"},
	}, powerChange{stop: true, start: true})
}

func (a *app) powerCommand(cmd *cobra.Command, p powerChange) *cobra.Command {
	if p.stop {
		cmd.Flags().BoolVar(&p.force, "force", false, "cut the power at once")
		cmd.Flags().DurationVar(&p.grace, "timeout", 0, "cut the power after this `duration`, such as 30s (default: the machine's shutdown timeout)")
	}
	if p.start {
		cmd.Flags().BoolVar(&p.noWait, "no-wait", false, "return as soon as the power is on")
		cmd.Flags().DurationVar(&p.waitTimeout, "wait-timeout", 0, "give up waiting after this `duration` (default: the machine's update timeout)")
	}
	cmd.Args = arity(1, unlimited)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		switch given := cmd.Flags().Changed; {
		case given("timeout") && p.force:
			return errors.New("-force cuts the power at once, so -timeout has no meaning: give one of them")
		case given("wait-timeout") && p.noWait:
			return errors.New("-no-wait does not wait, so -wait-timeout has no meaning: give one of them")
		case given("timeout") && p.grace <= 0:
			return errors.New("-timeout must be more than zero. To cut the power at once, use -force")
		case given("wait-timeout") && p.waitTimeout <= 0:
			return errors.New("-wait-timeout must be more than zero. To skip the wait, use -no-wait")
		}
		return nil
	}
	return a.fleetCommand(cmd, func(ctx context.Context, f *fleet, names []string) error {
		members, err := f.findAll(names)
		if err != nil {
			return err
		}
		defer a.display.Animate()()
		errs := make([]error, len(members))
		var all sync.WaitGroup
		for i, m := range members {
			all.Go(func() {
				v := f.look(ctx, m)
				if errs[i] = v.fault(); errs[i] != nil {
					return
				}
				outcome, err := a.switchPower(ctx, f, v, p)
				a.sink().Finish(v.live.Name, outcome, err == nil)
				if err != nil {
					errs[i] = fmt.Errorf("cannot %s machine %q: %w", cmd.Name(), v.Name, err)
				}
			})
		}
		all.Wait()
		return collect(errs)
	})
}

// switchPower makes the change to one machine, and says how that ended.
func (a *app) switchPower(ctx context.Context, f *fleet, v view, p powerChange) (string, error) {
	sink, name, settings := a.sink(), v.live.Name, v.live.Settings
	outcome := "already " + string(v.live.State)
	if p.stop && v.live.State != machine.Stopped {
		grace, step := cmp.Or(p.grace, settings.Timeouts.Shutdown, machine.DefaultShutdownTimeout), "shutting down"
		if p.force {
			grace, step = 0, "cutting the power"
		}
		sink.Step(name, step)
		forced, err := v.driver.Stop(ctx, v.Identity, grace)
		if err != nil {
			return "", err
		}
		if forced && !p.force {
			a.notify("", fmt.Sprintf("%s did not shut down within %s, so its power was cut. -timeout allows it longer.", name, grace))
		}
		outcome = "stopped"
	}
	if !p.start {
		return outcome, nil
	}
	if p.stop || v.live.State != machine.Running {
		sink.Step(name, "starting")
		if err := v.driver.Start(ctx, v.Identity); err != nil {
			return "", err
		}
		outcome = "started"
	}
	condition := cmp.Or(settings.WaitFor, machine.WaitCloudInit)
	if p.noWait || condition == machine.WaitNone {
		return outcome, nil
	}
	return "ready", a.await(ctx, f, v, condition, cmp.Or(p.waitTimeout, settings.Timeouts.Update, machine.DefaultUpdateTimeout), sink)
}

// await waits for a machine that is running, and passes on any doubts about it.
func (a *app) await(ctx context.Context, f *fleet, v view, condition machine.Condition, limit time.Duration, sink progress.Sink) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	warnings, err := a.Wait(ctx, v.driver, f.project, v.Identity, condition, sink)
	for _, warning := range warnings {
		a.notify("", strings.TrimSpace(warning.Summary+"\n"+warning.Detail))
	}
	return err
}
