package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/machine"
)

const (
	cloudInitLog = "/var/log/cloud-init-output.log"
	logInterval  = 250 * time.Millisecond
)

func (a *app) logsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "logs NAME", Short: "Show what a machine wrote on its console since it was powered on", Args: arity(1, 1)}
	follow := cmd.Flags().BoolP("follow", "f", false, "keep showing new lines until Ctrl-C")
	inGuest := cmd.Flags().Bool("cloud-init", false, "show the guest's "+cloudInitLog+" over SSH instead")
	return a.fleetCommand(cmd, func(ctx context.Context, f *fleet, args []string) error {
		v, err := f.get(ctx, args[0])
		if err != nil {
			return err
		}
		// Proxmox keeps no record of a console, so only the guest has a past to show.
		cluster := hypervisor.IsProxmox(v.URL) && v.live.Kind == machine.VM
		if *inGuest || cluster && !*follow {
			err = a.ssh(ctx, f, v, []string{"-n", "--", readAsRoot(*follow)})
		} else if err = showConsole(ctx, a.Stdout, v, *follow); errors.Is(err, machine.ErrNoConsoleLog) {
			advice := "Watch its console with: " + a.invocation() + " attach"
			if cluster {
				advice = "Follow its cloud-init log with: " + a.invocation() + " logs -f -cloud-init"
			}
			err = fmt.Errorf("%w. %s %s", err, advice, f.handle(v.member))
		}
		if *follow && ctx.Err() != nil {
			return nil //nolint:nilerr // Ctrl-C is how following ends
		}
		return err
	})
}

// readAsRoot returns a command that writes cloudInitLog, which most
// distributions let only root read. Alpine has doas where others have sudo.
func readAsRoot(follow bool) string {
	read := "cat " + cloudInitLog
	if follow {
		read = "tail -n +1 -f " + cloudInitLog
	}
	return fmt.Sprintf("sh -c 'if test -r %s; then %s; elif command -v sudo >/dev/null; then sudo -n %[2]s; else doas -n %[2]s; fi'", cloudInitLog, read)
}

func showConsole(ctx context.Context, out io.Writer, v view, follow bool) error {
	log, err := v.driver.ConsoleLog(ctx, v.Identity)
	// Only whole lines are cleaned, since a read can end inside an escape sequence.
	var pending []byte
	for err == nil {
		var fresh []byte
		if fresh, err = log.Next(ctx); err != nil {
			break
		}
		pending = append(pending, fresh...)
		whole := bytes.LastIndexByte(pending, '\n') + 1
		if !follow {
			whole = len(pending)
		}
		if _, err := io.WriteString(out, cleanLines(pending[:whole])); err != nil || !follow {
			return err
		}
		pending = pending[whole:]
		select {
		case <-ctx.Done():
			_, err = io.WriteString(out, cleanLines(pending))
			return err
		case <-time.After(logInterval):
		}
	}
	return fmt.Errorf("cannot read the console of machine %q: %w", v.Name, err)
}

// cleanLines returns raw console output as text that is empty or ends a line.
func cleanLines(raw []byte) string {
	text := string(cloudinit.ForReading(raw))
	if text != "" && text[len(text)-1] != '\n' {
		text += "\n"
	}
	return text
}
