package cli

import (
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
	c.verdicts = c.review.Close()
	return warnings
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
	values := map[string]json.RawMessage{}
	for name, variable := range plan.Variables {
		if variable != nil && variable.Value != nil {
			values[name], _ = json.Marshal(variable.Value) // it came from JSON
		}
	}
	data, _ := json.Marshal(values)
	file := filepath.Join(c.scratch, "saved.tfvars.json")
	if err := os.WriteFile(file, data, 0o600); err != nil {
		return err
	}
	// A session of its own, as this plan will not be applied.
	quiet := *c.app
	quiet.unchecked = true
	s, err := quiet.openSession(ctx, c.flags)
	if err != nil {
		return err
	}
	s.answers = c.answers
	s.configureProviders(ctx, slices.Concat(args, c.flags.Only("state", "var", "var-file").Args(), []string{"-var-file=" + file}))
	s.close()
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.Copy(c.logins, s.logins)
	c.ambiguous = s.ambiguous
	return nil
}
