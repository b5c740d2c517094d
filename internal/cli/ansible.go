package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/durable"
	"github.com/guestform/guestform/internal/machine"
)

const (
	// playbookFlag is guestform's own flag of apply, which the engine never sees.
	playbookFlag    = "playbook"
	playbookProgram = "ansible-playbook"
	// loginTimeout bounds the wait for a machine that cannot say when it has booted.
	loginTimeout = 5 * time.Minute
)

func (a *app) ansibleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "ansible [flags] PLAYBOOK [ansible-playbook arguments]", Short: "Run a playbook on the machines",
		Long:    "Run ansible-playbook with the project's machines as its inventory.\nThe exit status is that of Ansible.",
		Example: "  guestform ansible site.yml\n  guestform ansible site.yml --limit web --check",
		Args:    arity(1, unlimited), Annotations: map[string]string{commandFollows: "yes"},
		ValidArgsFunction: cobra.FixedCompletions([]string{"yml", "yaml"}, cobra.ShellCompDirectiveFilterFileExt),
		PreRunE:           func(*cobra.Command, []string) error { return needAnsible() },
	}
	cmd.Flags().SetInterspersed(false)
	return a.fleetCommand(cmd, func(ctx context.Context, f *fleet, args []string) error {
		if len(args) > 1 && args[1] == "--" {
			args = slices.Delete(args, 1, 2)
		}
		return a.runPlaybook(ctx, f, f.survey(ctx, f.current()), a.Stdout, args)
	})
}

func needAnsible() error {
	if _, err := exec.LookPath(playbookProgram); err != nil {
		return errors.New(playbookProgram + " is not on PATH: install ansible-core")
	}
	return nil
}

// checkPlaybooks refuses, before any change, what could not run after the apply.
func checkPlaybooks(files []string) error {
	if len(files) == 0 {
		return nil
	}
	for _, file := range files {
		if info, err := os.Stat(file); err != nil {
			return fmt.Errorf("cannot read the playbook %q: %w. Give its path from the project's folder", file, errors.Unwrap(err))
		} else if info.IsDir() {
			return fmt.Errorf("%s is a folder: give -%s a file, such as site.yml", file, playbookFlag)
		}
	}
	return needAnsible()
}

func (a *app) runPlaybook(ctx context.Context, f *fleet, views []view, stdout io.Writer, args []string) error {
	inv, err := a.inventory(ctx, f, views)
	if err != nil {
		return err
	} else if len(inv.Hosts) == 0 {
		return fmt.Errorf("no machine of %s (workspace %s) is running with an address, so the playbook was not run. `%s ls` shows them",
			f.project.Dir, f.project.Workspace, a.invocation())
	}
	// The folder lasts, since playbooks keep passwords under inventory_dir.
	file := f.project.Path("inventory", f.project.Workspace, "hosts.yml")
	if err := durable.Write(file, inv.YAML(), 0o600); err != nil {
		return fmt.Errorf("cannot write the inventory: %w", err)
	}
	return a.runProgram(ctx, stdout, "Install ansible-core", playbookProgram, append([]string{"-i", file}, args...)...)
}

// configure runs the playbooks of an apply, once every machine is ready.
func (c *change) configure(ctx context.Context, f *fleet, views []view) error {
	views = slices.DeleteFunc(views, func(v view) bool { return v.deposed })
	errs := make([]error, len(views))
	var waits sync.WaitGroup
	stop := c.display.Animate()
	for i, v := range views {
		if v.unawaited() {
			waits.Go(func() {
				errs[i] = c.awaitLogin(ctx, f, v)
				c.sink().Finish(v.Name, "ready", errs[i] == nil)
				views[i] = f.look(ctx, v.member)
			})
		}
	}
	waits.Wait()
	stop()
	if err := collect(errs); err != nil {
		c.notify("", "the apply succeeded, but the playbook was not run.")
		return err
	}
	stdout := c.Stdout
	if c.request.json {
		stdout = c.Stderr
	}
	return c.runPlaybook(ctx, f, views, stdout, append([]string{"--"}, c.request.playbooks...))
}

// unawaited reports whether an apply may have left the machine booting.
func (v view) unawaited() bool {
	m := v.live
	if v.err != nil || m.State != machine.Running || len(m.NICs) == 0 || !m.Firewall.Opens(machine.SSHPort) {
		return false
	}
	return m.Settings.WaitFor != machine.WaitCloudInit && (m.Settings.WaitFor != machine.WaitSSH || m.Reports && !m.Provisioned)
}

func (c *change) awaitLogin(ctx context.Context, f *fleet, v view) error {
	if v.live.Reports && !v.live.Provisioned {
		if err := c.await(ctx, f, v, machine.WaitCloudInit, cmp.Or(v.live.Settings.Timeouts.Create, machine.DefaultCreateTimeout), c.sink()); err != nil {
			return fmt.Errorf("machine %q: %w", v.Name, err)
		}
		return nil
	}
	// It may run no SSH server at all, and the playbook may leave it out.
	err := c.await(ctx, f, v, machine.WaitSSH, cmp.Or(v.live.Settings.Timeouts.Create, loginTimeout), c.sink())
	if err != nil && ctx.Err() == nil {
		c.notify(v.Name, fmt.Sprintf("going on without SSH to it: %v", err))
	}
	return ctx.Err()
}
