package engine

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/guestform/guestform/internal/environ"
)

// Runner runs an engine's commands with a Server's providers attached.
type Runner struct {
	Engine Engine
	Server *Server
	// Chdir is the engine's -chdir, which starts at Origin. It must lead to
	// this process's working directory. The engine shows Origin as path.cwd.
	Origin, Chdir string
}

// Command is one run of the engine.
type Command struct {
	Args []string
	// Env adds to the environment.
	Env []string
	// Composed says that the user did not type this command, so TF_CLI_ARGS and
	// its relatives do not apply. Only TF_CLI_ARGS_init still does.
	Composed       bool
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// ExitError is the failure of a program that has already said what went wrong.
type ExitError struct{ Code int }

func (e ExitError) Error() string { return fmt.Sprintf("exit status %d", e.Code) }

// Exit returns the ExitError of a finished process, or nil if it succeeded. Death
// by a signal gets the code that a shell would give it.
func Exit(state *os.ProcessState) error {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return ExitError{128 + int(status.Signal())}
	}
	if !state.Success() {
		return ExitError{state.ExitCode()}
	}
	return nil
}

// Run runs c to its end. An interrupt, or the end of ctx, asks the engine to
// stop, and Run still waits while it saves its state.
func (r Runner) Run(ctx context.Context, c Command) error {
	env, err := r.environment(c)
	if err != nil {
		return err
	}
	args := c.Args
	if r.Chdir != "" {
		args = append([]string{"-chdir=" + r.Chdir}, args...)
	}
	cmd := exec.Command(r.Engine.Path, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = r.Origin, env, diesWithUs()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Stdin, c.Stdout, c.Stderr
	// A daemon that a provisioner left behind may hold the output open.
	cmd.WaitDelay = 10 * time.Second

	signals := newRelay()
	defer signals.close()
	if err := ctx.Err(); err != nil {
		return err
	}
	// diesWithUs watches the thread that starts the child, not the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("cannot start %s: %w", r.Engine, err)
	}
	exited := make(chan struct{})
	go func() {
		err = cmd.Wait()
		close(exited)
	}()
	signals.run(ctx, cmd.Process, exited)
	if cmd.ProcessState == nil {
		return fmt.Errorf("lost track of %s: %w", r.Engine, err)
	}
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() && status.Signal() == syscall.SIGKILL {
		return fmt.Errorf("%s was killed, perhaps for want of memory, and may not have saved its state", r.Engine)
	}
	return Exit(cmd.ProcessState)
}

func (r Runner) environment(c Command) ([]string, error) {
	reattach, err := r.Server.reattach(os.Getenv("TF_REATTACH_PROVIDERS"))
	if err != nil {
		return nil, err
	}
	env := os.Environ()
	if c.Composed {
		env = withoutCLIArgs(env, "TF_CLI_ARGS_init")
	}
	if environ.Offline() {
		env = append(env, "CHECKPOINT_DISABLE=1")
	}
	return slices.Concat(env, c.Env, []string{"TF_REATTACH_PROVIDERS=" + reattach}), nil
}

func withoutCLIArgs(env []string, except string) []string {
	return slices.DeleteFunc(env, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(name, "TF_CLI_ARGS") && name != except
	})
}
