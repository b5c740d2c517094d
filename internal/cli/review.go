package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/guestform/guestform/internal/check"
	"github.com/guestform/guestform/internal/doctor"
	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/recovery"
)

// readPlan returns the plan saved as file.
func (s *session) readPlan(ctx context.Context, file string) (*tfjson.Plan, error) {
	text, err := s.capture(ctx, []string{"show", "-json"}, file)
	if err != nil {
		return nil, err
	}
	var plan tfjson.Plan
	if err := json.Unmarshal(text, &plan); err != nil {
		return nil, fmt.Errorf("cannot read the plan that %s made; a newer guestform may: %w", s.Engine, err)
	}
	return &plan, nil
}

// planUnderReview runs the engine's plan. The provider hands its
// faults to check, and the engine goes on to make the whole plan.
func (c *change) planUnderReview(ctx context.Context, command engine.Command) error {
	c.openReview()
	err := c.RunInitialized(ctx, command, c.request.json, c.initializer())
	c.verdicts = c.review.Close()
	if errors.Is(err, engine.ExitError{Code: exitChanges}) || ctx.Err() != nil {
		return err
	}
	// Only now is a backend's state sure to be within reach.
	if again, refusal := c.reconsider(ctx, err); again {
		return c.planUnderReview(ctx, command)
	} else if refusal != nil {
		return refusal
	}
	// No check follows a plan that failed, or that has no changes.
	return cmp.Or(collect(check.Unplanned(c.verdicts)), err)
}

func (s *session) openReview() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = nil
	s.review.Open()
}

// check returns every fault of the plan saved as file. If it has none, check says
// what the plan disrupts, and stops an unattended apply short of losing data.
func (c *change) check(ctx context.Context, file string) error {
	plan, err := c.readPlan(ctx, file)
	if err != nil {
		return err
	}
	r, hosts := c.request, &hypervisors{session: c.session}
	defer hosts.close()
	var unchecked []string
	if r.planFile != "" {
		unchecked = c.replay(ctx, plan, hosts)
	}
	c.watch.deletes = recovery.ReadPlan(plan, c.planned(c.guestType, c.verdicts)).Deletes
	report := check.Plan(ctx, plan, check.Evidence{
		Held: c.heldNames(), Verdicts: c.verdicts, Guests: c.planned(c.servedGuestType, c.verdicts), Storage: c.servedStorageType, Open: hosts.open,
	})
	c.review.Provide(report.MayLose)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if r.planFile == "" {
		report.Faults = append(report.Faults, c.misspeltRules(plan)...)
	}
	if err := c.warn(append(unchecked, report.Warnings...)); err != nil {
		return err
	}
	if len(report.Faults) > 0 {
		fmt.Fprint(c.Stderr, "\nguestform refuses this plan, and has changed nothing.\n")
		if r.planFile != "" {
			fmt.Fprint(c.Stderr, "If it was applied before, or the hypervisor has changed since it was saved, plan again.\n")
		}
		fmt.Fprintln(c.Stderr)
		return collect(report.Faults)
	}
	if err := c.showEffects(report.Effects); err != nil {
		return err
	}
	if r.command != "plan" {
		c.widen(plan, report.Boots)
	}
	// Someone has read a saved plan, or will read this one before they answer.
	if r.command != "apply" || !r.autoApprove || r.planFile != "" || r.allowDataLoss {
		return nil
	}
	consent := check.Consent{Recovered: c.recovered}
	for _, flag := range r.flags.Only("replace") {
		consent.Replace = append(consent.Replace, flag.Value)
	}
	losses := report.Unasked(consent)
	if len(losses) > 0 {
		fmt.Fprint(c.Stderr, "\nguestform stops here, and has changed nothing: -auto-approve alone does not lose data.\n\n")
	}
	return collect(losses)
}

// misspeltRules reads the files, if plan makes or changes a machine that has a firewall.
func (c *change) misspeltRules(plan *tfjson.Plan) []error {
	if !slices.ContainsFunc(plan.ResourceChanges, func(rc *tfjson.ResourceChange) bool {
		after, _ := rc.Change.After.(map[string]any)
		return rc.Type == "guestform_machine" && !rc.Change.Actions.NoOp() && after["firewall"] != nil
	}) {
		return nil
	}
	config, err := project.EvaluateAs(c.Engine.Product == engine.OpenTofu, ".", projectInputs(c.request.flags.Only("var", "var-file"))...)
	if err != nil {
		return nil // the engine has read them
	}
	return doctor.MisspeltRules(config)
}

func (c *change) approve(ctx context.Context) error {
	question, refusal := "\nApply this plan", "Apply cancelled."
	if c.request.destroy {
		question, refusal = "\nDestroy everything listed above, for good", "Destroy cancelled."
	}
	if c.project.Workspace != "default" {
		question += fmt.Sprintf(", in workspace %q", c.project.Workspace)
	}
	return c.insist(ctx, "the plan", question+"?", refusal)
}

// agree asks question, unless -auto-approve has answered it. what is the thing to approve.
func (c *change) agree(ctx context.Context, what, question string) (bool, error) {
	if c.request.autoApprove {
		return true, nil
	}
	if c.request.input {
		if agreed, err := c.confirm(ctx, c.Stdout, question); !errors.Is(err, io.EOF) {
			return agreed, err
		}
	}
	return false, fmt.Errorf("%s needs approval, and there is no input to ask for it: add -auto-approve. Nothing was changed", what)
}

// insist is agree for a command that ends with refusal if the answer is no.
func (c *change) insist(ctx context.Context, what, question, refusal string) error {
	agreed, err := c.agree(ctx, what, question)
	if err == nil && !agreed {
		fmt.Fprintln(c.Stdout, refusal)
		return engine.ExitError{Code: 1}
	}
	return err
}
