package cli

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"syscall"

	"github.com/guestform/guestform/internal/engine"
)

// runProgram hands the terminal to another program, and passes on its exit status.
// fix is the advice for one that does not start.
func (a *app) runProgram(ctx context.Context, stdout io.Writer, fix, name string, args ...string) error {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = a.Stdin, stdout, a.Stderr
	// Asked politely, it puts the terminal back as it was.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	err := cmd.Run()
	if ctx.Err() != nil {
		return ctx.Err()
	} else if cmd.ProcessState == nil {
		return fmt.Errorf("cannot run %s: %w. %s", name, err, fix)
	}
	return engine.Exit(cmd.ProcessState)
}
