package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/guestform/guestform/internal/check"
	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/owner"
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

// check returns every fault of the plan saved as file.
func (c *change) check(ctx context.Context, file string) error {
	plan, err := c.readPlan(ctx, file)
	if err != nil {
		return err
	}
	found := check.Plan(plan, c.heldNames())
	if len(found) > 0 {
		fmt.Fprint(c.Stderr, "\nguestform refuses this plan, and has changed nothing.\n\n")
	}
	return collect(found)
}

func (c *change) approve(ctx context.Context) error {
	unasked := errors.New("the plan needs approval, and there is no input to ask for it: add -auto-approve. Nothing was changed")
	if !c.request.input {
		return unasked
	}
	question, refusal := "\nApply this plan", "Apply cancelled."
	if c.request.destroy {
		question, refusal = "\nDestroy everything listed above, for good", "Destroy cancelled."
	}
	if p, err := owner.OpenProject("."); err == nil && p.Workspace != "default" {
		question += fmt.Sprintf(", in workspace %q", p.Workspace)
	}
	agreed, err := c.confirm(ctx, c.Stdout, question+"?")
	switch {
	case errors.Is(err, io.EOF):
		return unasked
	case err == nil && !agreed:
		fmt.Fprintln(c.Stdout, refusal)
		return engine.ExitError{Code: 1}
	}
	return err
}
