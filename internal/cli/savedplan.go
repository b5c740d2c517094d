package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/guestform/guestform/internal/check"
	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/provider/hosting"
	"github.com/guestform/guestform/internal/provider/native"
	"github.com/guestform/guestform/internal/wording"
)

// replay gets the provider's verdicts on a plan that an earlier run saved. It
// returns a warning for each hypervisor that could not be asked.
func (c *change) replay(ctx context.Context, plan *tfjson.Plan, hosts *hypervisors) (warnings []string) {
	work := check.Saved(plan)
	if err := c.learnSavedLogins(ctx, plan, work); err != nil {
		warnings = append(warnings, fmt.Sprintf("the provider blocks could not be read, so the checks use only the GUESTFORM_ variables: %v", err))
	}
	c.openReview()
	for _, url := range slices.Sorted(maps.Keys(work)) {
		driver, err := hosts.open(url)
		if err == nil && slices.Contains(c.ambiguous, url) {
			err = errors.New("it has several logins, and a saved plan does not say which is whose")
		}
		if err == nil {
			err = driver.Connect(ctx)
		}
		if err == nil {
			err = native.Replay(ctx, hosting.Options{Review: &c.review, NameHeld: c.nameHeld}, driver, work[url].Changes)
		}
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("the saved plan was not checked again against %s, and its summary may lack restarts and migrations: %v", url, err))
		}
	}
	verdicts, warning := c.replayForeign(ctx, plan)
	c.verdicts = append(c.review.Close(), verdicts...)
	return append(warnings, warning...)
}

// learnSavedLogins is learnLogins with the variables that plan was made with.
func (c *change) learnSavedLogins(ctx context.Context, plan *tfjson.Plan, work map[string]check.Work) error {
	var args []string
	for url, w := range work {
		if hypervisor.IsProxmox(url) {
			for _, target := range w.Targets {
				args = append(args, "-target="+target)
			}
		}
	}
	if len(args) == 0 || !c.module.Configures {
		return nil
	}
	s, variables, err := c.sessionOf(ctx, plan, true)
	if err != nil {
		return err
	}
	s.configureProviders(ctx, slices.Concat(args, variables))
	s.close()
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.Copy(c.logins, s.logins)
	c.ambiguous = s.ambiguous
	return nil
}

// sessionOf returns a session of its own, whose plans will not be applied, and the
// arguments that give them the state and the variables of a saved plan.
func (c *change) sessionOf(ctx context.Context, plan *tfjson.Plan, unchecked bool) (*session, []string, error) {
	values := map[string]json.RawMessage{}
	for name, variable := range plan.Variables {
		if variable != nil && variable.Value != nil {
			values[name], _ = json.Marshal(variable.Value) // it came from JSON
		}
	}
	data, _ := json.Marshal(values)
	file := filepath.Join(c.scratch, "saved.tfvars.json")
	if err := os.WriteFile(file, data, 0o600); err != nil {
		return nil, nil, err
	}
	quiet := *c.app
	quiet.unchecked = unchecked
	s, err := quiet.openSession(ctx, c.flags)
	if err != nil {
		return nil, nil, err
	}
	s.answers = c.answers
	return s, append(c.flags.Only("state", "var", "var-file").Args(), "-var-file="+file), nil
}

// replayForeign is replay for the dialects' guests. Their hooks need the provider block
// and the private state, which only the engine has, so it plans them again.
func (c *change) replayForeign(ctx context.Context, plan *tfjson.Plan) (verdicts []hosting.Verdict, warnings []string) {
	saved := check.SavedGuests(plan, c.planned(c.servedGuestType, nil))
	if len(saved) == 0 {
		return nil, nil
	}
	s, args, err := c.sessionOf(ctx, plan, false)
	if err == nil {
		defer s.close()
		for _, g := range saved {
			if args = append(args, "-target="+g.Address); g.Replaced {
				args = append(args, "-replace="+g.Address)
			}
		}
		s.review.Open()
		_, err = s.capture(ctx, []string{"plan", "-lock=false"}, args...)
		verdicts = s.review.Close()
		c.mu.Lock()
		defer c.mu.Unlock()
		maps.Copy(c.foreignLogins, s.foreignLogins)
	}
	verdicts, missing := check.Matching(saved, verdicts)
	if len(missing) == 0 {
		return verdicts, nil
	}
	cause := "the files or the guests have changed since"
	if err != nil {
		cause = cmp.Or(firstEngineError(err), err.Error())
	}
	return verdicts, []string{fmt.Sprintf("the saved plan of %s was not checked again, and its summary may lack restarts and migrations: %s", wording.Series(missing), cause)}
}
