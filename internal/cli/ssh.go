package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/access"
	"github.com/guestform/guestform/internal/machine"
)

func (a *app) sshCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "ssh [flags] NAME [ssh options] [-- command]", Short: "Log in to a machine, or run a command in it",
		Long:    "Log in to a machine, or run a command in it, with the right user, key, port, jump host and host key.\nThe exit status is that of ssh.",
		Example: "  guestform ssh web\n  guestform ssh web -- uptime\n  guestform ssh web -L 8080:localhost:80",
		Args:    arity(1, unlimited), Annotations: map[string]string{commandFollows: "yes"},
	}
	cmd.Flags().SetInterspersed(false)
	return a.fleetCommand(cmd, func(ctx context.Context, f *fleet, args []string) error {
		v, err := f.get(ctx, args[0])
		if err != nil {
			return err
		}
		return a.ssh(ctx, f, v, args[1:])
	})
}

// needRunning gives the fix for a machine that is not running.
func (a *app) needRunning(f *fleet, v view) error {
	if v.live.State != machine.Running {
		return fmt.Errorf("machine %q is %s. Start it with: %s start %s", v.Name, v.live.State, a.invocation(), f.handle(v.member))
	}
	return nil
}

// ssh runs the user's ssh against v, with rest after the destination.
func (a *app) ssh(ctx context.Context, f *fleet, v view, rest []string) error {
	if err := a.needRunning(f, v); err != nil {
		return err
	}
	args, err := access.Args(f.project, v.live)
	if err != nil {
		return err
	}
	if v.live.SSH.Unroutable {
		a.notify(v.Name, fmt.Sprintf("%s is private to its hypervisor, so ssh needs a route there, or a jump_host", v.live.SSH.Host))
	}
	return a.runProgram(ctx, a.Stdout, "Install OpenSSH's client", "ssh", append(args, rest...)...)
}

func (a *app) sshConfigCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "ssh-config [NAME...]", Short: "Write the ssh configuration that reaches the machines",
		Example: "  guestform ssh-config > ssh_config\n  scp -F ssh_config notes.txt web:",
	}
	return a.fleetCommand(cmd, func(ctx context.Context, f *fleet, names []string) error {
		members, err := f.findAll(names)
		if err != nil {
			return err
		} else if len(names) == 0 {
			members = f.members
		}
		var blocks []string
		var errs []error
		written := map[string]bool{}
		for _, v := range f.survey(ctx, members) {
			block, err := a.hostBlock(f, v)
			if err == nil && written[v.Name] {
				err = fmt.Errorf("%s shares the name %q with another machine, and ssh would use the first. "+
					"Write it to a file of its own with: %s ssh-config %s", v.label(), v.Name, a.invocation(), f.handle(v.member))
			}
			switch {
			case err == nil:
				blocks, written[v.Name] = append(blocks, block), true
			case len(names) > 0 || ctx.Err() != nil:
				errs = append(errs, err)
			default:
				a.notify("left out", err.Error())
			}
		}
		fmt.Fprint(a.Stdout, strings.Join(blocks, "\n"))
		return collect(errs)
	})
}

func (a *app) hostBlock(f *fleet, v view) (string, error) {
	if err := v.fault(); err != nil {
		return "", err
	}
	if err := a.needRunning(f, v); err != nil && !v.live.SSH.Host.IsValid() {
		return "", err
	}
	return access.Config(f.project, v.live)
}
