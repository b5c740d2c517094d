package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/recovery"
	"github.com/guestform/guestform/internal/wording"
)

// exitChanges is how -detailed-exitcode says that a plan has changes.
const exitChanges = 2

// change is a plan, apply or destroy under way.
type change struct {
	*session
	request request
	module  project.Module
	// scratch is a private folder: a saved plan holds secrets in the clear.
	scratch string
	project owner.Project
	watch   *runWatch
	// slots is the parallelism that the apply gets, or 0 for the user's or the engine's own.
	slots int
}

func (a *app) runChange(ctx context.Context, r request) error {
	return a.withChange(ctx, r, (*change).run)
}

// withChange does work on the project in the current folder.
func (a *app) withChange(ctx context.Context, r request, work func(*change, context.Context) error) error {
	if len(r.flags.Only("no-color")) > 0 {
		a.display.NoColor()
	}
	scratch, err := os.MkdirTemp("", recovery.ScratchPrefix)
	if err != nil {
		return fmt.Errorf("there is nowhere to save the plan; the temporary folder must be writable: %w", err)
	}
	defer os.RemoveAll(scratch)
	if r.flags, err = copyPipedVarFiles(r.flags, scratch); err != nil {
		return err
	}
	here, err := owner.OpenProject(".")
	if err != nil {
		return err
	}
	watch := &runWatch{run: here.NewRun(r.flags.Value("state"), scratch)}
	a.unchecked, a.recovery, a.strict = r.destroy, watch.hooks(), true
	if r.planFile != "" {
		if asked := a.upstream; a.followSavedPlan(r.planFile) && asked {
			return fmt.Errorf("%s was planned without -%s, and cannot be applied with it: plan again", r.planFile, upstreamFlag)
		}
	}
	s, err := a.openSession(ctx, r.flags)
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.refusal(); err != nil {
		return err
	}
	module, err := project.Load(".", s.Engine.Product == engine.OpenTofu)
	if err != nil {
		return fmt.Errorf("cannot read the project's folder: %w", err)
	}
	if len(module.Files) == 0 && r.planFile == "" && !r.destroy {
		return fmt.Errorf("%s has no .tf files. Start a project with `guestform new`, or name its folder with -chdir=DIR", here.Dir)
	}
	return work(&change{session: s, request: r, module: module, scratch: scratch, project: here, watch: watch}, ctx)
}

func (c *change) run(ctx context.Context) error {
	r := c.request
	if c.module.Hosted {
		c.notify("", "guestform works on this computer, so a workspace in a cloud or remote backend must have the execution mode \"local\".")
	}
	if err := c.askVariables(ctx); err != nil {
		return err
	}
	if r.planFile != "" {
		if err := c.check(ctx, r.planFile); err != nil {
			return err
		}
		return c.apply(ctx, r.planFile)
	}

	if err := c.mindClaims(ctx); err != nil {
		return err
	}
	if r.command != "plan" {
		if err := c.heal(ctx); err != nil {
			return err
		}
	}
	file := filepath.Join(c.scratch, "plan")
	changes, err := c.plan(ctx, file)
	if err != nil {
		return err
	}
	if changes {
		if err := c.check(ctx, file); err != nil {
			return err
		}
	}
	if r.command == "plan" {
		return c.finishPlan(file, changes)
	}
	if changes {
		if err := c.approve(ctx); err != nil {
			return err
		}
	}
	// A plan without changes is applied too: that saves what the refresh found.
	c.Server.MuteRepeats()
	return c.apply(ctx, file)
}

// plan saves a plan as file, and reports whether it has changes.
func (c *change) plan(ctx context.Context, file string) (bool, error) {
	stdout := c.Stdout
	if c.request.json {
		lines := &lineWriter{out: stdout, edit: firstVersionOnly()}
		defer lines.flush()
		stdout = lines
	}
	err := c.planUnderReview(ctx, engine.Command{
		Args: c.request.planArgs(file), Env: append([]string{noNextSteps}, c.answers...), Composed: true,
		Stdin: c.Stdin, Stdout: stdout, Stderr: c.Stderr,
	})
	// Go programs exit with 2 when they crash, too.
	if _, unsaved := os.Stat(file); errors.Is(err, engine.ExitError{Code: exitChanges}) {
		if unsaved != nil {
			return false, fmt.Errorf("%s stopped without saving a plan; nothing was changed", c.Engine.Product)
		}
		return true, nil
	}
	return false, err
}

func (c *change) finishPlan(file string, changes bool) error {
	if out := c.flags.Value("out"); out != "" {
		data, err := os.ReadFile(file)
		if err == nil {
			err = os.WriteFile(out, engine.LabelPlan(data, c.planLabel()), 0o600)
		}
		if err != nil {
			return fmt.Errorf("cannot save the plan: %w. Give -out a path that can be written", err)
		}
		if changes && !c.request.json {
			fmt.Fprintf(c.Stdout, "\nSaved the plan to: %s\nApply exactly this plan with: %s apply %s\n", out, c.invocation(), wording.ShellWord(out))
		}
	}
	if changes && c.request.detailedExit {
		return engine.ExitError{Code: exitChanges}
	}
	return nil
}

func (c *change) apply(ctx context.Context, file string) error {
	if err := c.openRun(ctx); err != nil {
		return err
	}
	c.withdrawUnused()
	r := c.request
	r.flags = slices.Concat(r.flags, c.widened())
	edit := applyText(r.command == "destroy", c.display.Terminal() && sameFile(c.Stdout, c.Stderr))
	stop := func() {}
	if r.json {
		edit = applyJSON(r.command == "destroy", r.planFile == "")
	} else {
		stop = c.display.Animate()
	}
	stdout := &lineWriter{out: c.display.Above(c.Stdout), edit: edit}
	stderr := c.display.Above(c.Stderr)
	if sameFile(c.Stdout, c.Stderr) {
		// One pipe keeps the two streams in order.
		stderr = stdout
	}
	err := c.Run(ctx, engine.Command{
		Args: r.applyArgs(file, c.repeatsVariables()), Env: c.answers, Composed: true, Stdin: c.Stdin, Stdout: stdout, Stderr: stderr,
	})
	stdout.flush()
	stop()
	if failure := c.closeRun(ctx, err != nil); failure != nil {
		c.notify("", failure.Error())
	}
	if err != nil {
		return err
	}
	return c.handOver(ctx, cmp.Or(r.flags.Value("state-out"), r.flags.Value("state")))
}

func sameFile(a, b io.Writer) bool {
	stat := func(w io.Writer) os.FileInfo {
		if file, ok := w.(*os.File); ok {
			if info, err := file.Stat(); err == nil {
				return info
			}
		}
		return nil
	}
	return os.SameFile(stat(a), stat(b))
}
