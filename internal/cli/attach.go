package cli

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// leaveKey is Ctrl-].
const leaveKey = 0x1d

// usualModes turns colours off, and wrapping and the cursor on. Firmware and
// boot loaders leave a terminal otherwise.
const usualModes = "\x1b[0m\x1b[?7h\x1b[?25h"

func (a *app) attachCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "attach NAME", Short: "Use a machine's serial console; Ctrl-] leaves it", Args: arity(1, 1)}
	return a.fleetCommand(cmd, func(ctx context.Context, f *fleet, args []string) error {
		v, err := f.get(ctx, args[0])
		if err != nil {
			return err
		}
		if err := a.needRunning(f, v); err != nil {
			return err
		}
		fmt.Fprintf(a.Stderr, "This is the console of %s. Press Enter for a prompt, and Ctrl-] to leave.\n", v.Name)
		defer fmt.Fprintln(a.Stderr)
		if a.display.Terminal() {
			defer fmt.Fprint(a.Stderr, usualModes)
		}
		if fd := int(a.Stdin.Fd()); a.interactive() {
			state, err := term.MakeRaw(fd)
			if err != nil {
				return fmt.Errorf("cannot pass this terminal's keys on: %w", err)
			}
			defer func() { _ = term.Restore(fd, state) }()
		}
		return v.driver.Attach(ctx, v.Identity, &untilLeaveKey{in: a.Stdin}, a.Stdout)
	})
}

// untilLeaveKey is a reader that ends at leaveKey.
type untilLeaveKey struct {
	in   io.Reader
	left bool
}

func (r *untilLeaveKey) Read(p []byte) (int, error) {
	if r.left {
		return 0, io.EOF
	}
	n, err := r.in.Read(p)
	if i := bytes.IndexByte(p[:n], leaveKey); i >= 0 {
		r.left = true
		return i, io.EOF
	}
	return n, err
}
