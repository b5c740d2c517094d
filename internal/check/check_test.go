package check

import (
	"errors"
	"strings"
	"testing"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/guestform/guestform/internal/machine"
)

func TestPlan(t *testing.T) {
	const create, remove, update, noop = tfjson.ActionCreate, tfjson.ActionDelete, tfjson.ActionUpdate, tfjson.ActionNoop
	old := values{ID: "1", Name: "web", URL: "here"}
	fresh := values{Name: "web", URL: "here"}
	held := []machine.NameTakenError{{What: "machine", Name: "web", URL: "here", ID: "1", Ours: true}}
	step := func(label string, before, after values, actions ...tfjson.Action) *tfjson.ResourceChange {
		return &tfjson.ResourceChange{
			Address: "guestform_machine." + label, Type: "guestform_machine", Mode: tfjson.ManagedResourceMode,
			Change: &tfjson.Change{Actions: actions, Before: before, After: after},
		}
	}
	type steps = []*tfjson.ResourceChange
	for name, c := range map[string]struct {
		steps steps
		held  []machine.NameTakenError
		want  string
	}{
		"a replacement":          {steps{step("a", old, fresh, remove, create)}, held, ""},
		"one name on two hosts":  {steps{step("a", values{}, fresh, create), step("b", values{}, values{Name: "web", URL: "there"}, create)}, nil, ""},
		"names not yet known":    {steps{step("a", values{}, values{URL: "here"}, create), step("b", values{}, values{URL: "here"}, create)}, nil, ""},
		"one name twice":         {steps{step("a", old, old, noop), step("b", values{}, fresh, create)}, held, "both named"},
		"a rename onto a name":   {steps{step("a", old, old, noop), step("b", values{ID: "2", Name: "db", URL: "here"}, fresh, update)}, held, "both named"},
		"an orphan":              {steps{step("a", values{}, fresh, create)}, held, "guestform import 'guestform_machine.a' 1"},
		"create before destroy":  {steps{step("a", old, fresh, create, remove)}, held, "create_before_destroy"},
		"a relabelled resource":  {steps{step("a", old, values{}, remove), step("b", values{}, fresh, create)}, held, "moved { from = guestform_machine.a"},
		"a protected and forced": {steps{step("a", values{ID: "1", Name: "web", URL: "here", Protect: true}, fresh, remove, create)}, held, "protect = true"},
	} {
		faults := Plan(&tfjson.Plan{ResourceChanges: c.steps}, c.held)
		if c.want == "" && len(faults) != 0 || c.want != "" && (len(faults) != 1 || !strings.Contains(faults[0].Error(), c.want)) {
			t.Errorf("%s: got %v, want %q", name, errors.Join(faults...), c.want)
		}
	}
}
