package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/environ"
	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// session is an engine with our providers served to it.
type session struct {
	*app
	engine.Runner
	// flags are the user's. Commands run on their behalf take the ones that apply.
	flags engine.Flags
	// answers holds the variables that the user typed in, as TF_VAR_ settings.
	answers []string
	// recovered holds the addresses of the resources that this run has brought back
	// into a state that was lost.
	recovered []string
	// review is open while the engine plans a change, and verdicts are what it heard.
	review   hosting.Review
	verdicts []hosting.Verdict

	standIn standIn

	mu   sync.Mutex
	held []machine.NameTakenError
	// logins holds, by URL, how the provider blocks reach their hypervisors.
	logins map[string]hypervisor.Config
	// foreignLogins are those of the dialects' blocks.
	foreignLogins map[string]hypervisor.Config
	// ambiguous holds the URLs that provider blocks reach with different logins.
	ambiguous []string
}

func (a *app) openSession(ctx context.Context, flags engine.Flags) (*session, error) {
	found, err := engine.Find(a.origin)
	if errors.Is(err, engine.ErrNotFound) {
		if err = a.offerDownload(ctx, flags); err == nil {
			found, err = engine.Find(a.origin)
		}
	}
	if err != nil {
		return nil, err
	}
	s := &session{app: a, flags: flags, logins: map[string]hypervisor.Config{}, foreignLogins: map[string]hypervisor.Config{}}
	opts := hosting.Options{
		Progress: a.display.Send, NameHeld: s.nameHeld, Review: &s.review, Configured: s.configured,
		Unchecked: a.unchecked, Recovery: a.recovery,
	}
	server, err := engine.Serve(append(s.standIns(opts), a.Native(opts))...)
	if err != nil {
		return nil, err
	}
	s.Runner = engine.Runner{Engine: found, Server: server, Origin: a.origin, Chdir: a.chdir}
	s.chooseDialects(nil)
	return s, nil
}

func (s *session) close() { s.Server.Close() }

func (s *session) nameHeld(holder machine.NameTakenError) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = append(s.held, holder)
}

func (s *session) heldNames() []machine.NameTakenError {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.held)
}

func (a *app) offerDownload(ctx context.Context, flags engine.Flags) error {
	missing := fmt.Errorf("%w. Install OpenTofu or Terraform 1.6 or later, or point GUESTFORM_ENGINE at one", engine.ErrNotFound)
	if environ.Offline() {
		return fmt.Errorf("%w; GUESTFORM_OFFLINE forbids a download", missing)
	}
	missing = fmt.Errorf("%w, or download OpenTofu with `guestform install -engine`", missing)
	if input, err := mayAsk(flags); err != nil || !input || !a.interactive() {
		return missing
	}
	agreed, err := a.confirm(ctx, a.Stderr, fmt.Sprintf("guestform needs OpenTofu or Terraform, and neither is on PATH.\n"+
		"Download OpenTofu %s into guestform's cache? Its signature is checked.", engine.PinnedVersion))
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	} else if !agreed {
		return missing
	}
	return a.downloadEngine(ctx)
}

func (a *app) downloadEngine(ctx context.Context) error {
	defer a.display.Animate()()
	return engine.Download(ctx, engine.Mirror{URL: os.Getenv("GUESTFORM_ENGINE_MIRROR")}, a.display.Send)
}

// mayAsk reports whether -input and TF_INPUT allow questions.
func mayAsk(flags engine.Flags) (bool, error) {
	input, err := flags.Switch("input", true)
	setting := strings.ToLower(os.Getenv("TF_INPUT"))
	return input && setting != "0" && setting != "false", err
}

// earlyVariables returns the -var and -var-file arguments, for an engine that
// needs them to reach its backend and read its files.
func (s *session) earlyVariables() []string {
	if !s.Engine.EvaluatesEarly() {
		return nil
	}
	return s.flags.Only("var", "var-file").Args()
}

// noNextSteps keeps the engine from telling the user which of its commands to type next.
const noNextSteps = "TF_IN_AUTOMATION=1"

// initializer returns a function that runs init with extra arguments. It writes
// to standard error, as standard output belongs to the command that was asked for.
func (s *session) initializer(extra ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		args := slices.Concat([]string{"init"}, extra, s.flags.Only("input", "lock", "lock-timeout", "no-color").Args(), s.earlyVariables())
		var said bytes.Buffer
		out := io.MultiWriter(s.Stderr, &said)
		command := engine.Command{
			Args: args, Env: append([]string{noNextSteps}, s.answers...), Composed: true,
			Stdin: s.Stdin, Stdout: out, Stderr: out,
		}
		err := s.Run(ctx, command)
		// The modules that it has installed may need a real provider.
		if err == nil && s.chooseDialects(nil) {
			err = s.Run(ctx, command)
		}
		if errors.As(err, &engine.ExitError{}) && ctx.Err() == nil {
			return cmp.Or(engine.MissingSource(said.Bytes()), errors.New("this folder needs an init, and that failed as shown above. "+
				"To give init options, such as -upgrade or -migrate-state, run `guestform init` with them"))
		}
		return cmp.Or(err, s.refusal())
	}
}

// capture runs a command that reads, and returns its output.
func (s *session) capture(ctx context.Context, command []string, operands ...string) ([]byte, error) {
	var stdout, stderr bytes.Buffer
	err := s.RunInitialized(ctx, engine.Command{
		Args: slices.Concat(command, []string{"-no-color"}, s.earlyVariables(), operands),
		Env:  append([]string{"TF_INPUT=0"}, s.answers...), Composed: true, Stdout: &stdout, Stderr: &stderr,
	}, false, s.initializer())
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if errors.As(err, &engine.ExitError{}) {
		return nil, fmt.Errorf("%s failed at `%s`:\n\n%s", s.Engine.Product, strings.Join(command, " "), bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.Bytes(), err
}
