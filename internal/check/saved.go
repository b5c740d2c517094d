package check

import (
	"maps"
	"regexp"
	"slices"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/guestform/guestform/internal/provider/native"
)

// Work is what a saved plan makes and changes on one hypervisor.
type Work struct {
	Changes []native.SavedChange
	// Targets are the addresses of their resource blocks.
	Targets []string
}

const instanceKey = `\[("(\\.|[^"\\])*"|\d+)\]`

var anyKey, lastKey = regexp.MustCompile(instanceKey), regexp.MustCompile(instanceKey + "$")

// Saved returns, by URL, what the provider must plan again to give its verdicts on plan.
func Saved(plan *tfjson.Plan) map[string]Work {
	arguments := map[string][]string{}
	if plan.Config != nil {
		listArguments(plan.Config.RootModule, "", arguments)
	}
	work := map[string]Work{}
	for _, rc := range plan.ResourceChanges {
		what, ok := ours(rc.Type, rc.Mode)
		if !ok || rc.Change == nil {
			continue
		}
		url, update := decode[values](rc.Change.After).URL, rc.Change.Actions.Update()
		if url == "" || !update && !slices.Contains(rc.Change.Actions, tfjson.ActionCreate) {
			continue
		}
		saved := native.SavedChange{
			What: what, After: encode(rc.Change.After), AfterUnknown: encode(rc.Change.AfterUnknown),
			Arguments: arguments[anyKey.ReplaceAllString(rc.Address, "")],
		}
		if update {
			saved.Before = encode(rc.Change.Before)
		}
		w := work[url]
		w.Changes = append(w.Changes, saved)
		if target := lastKey.ReplaceAllString(rc.Address, ""); !slices.Contains(w.Targets, target) {
			w.Targets = append(w.Targets, target)
		}
		work[url] = w
	}
	return work
}

// listArguments records those that each resource block sets, by its address.
func listArguments(module *tfjson.ConfigModule, prefix string, into map[string][]string) {
	if module == nil {
		return
	}
	for _, r := range module.Resources {
		into[prefix+r.Address] = slices.Collect(maps.Keys(r.Expressions))
	}
	for name, call := range module.ModuleCalls {
		listArguments(call.Module, prefix+"module."+name+".", into)
	}
}
