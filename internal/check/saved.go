package check

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/hosting"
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

// SavedGuest is a dialect's guest that a saved plan makes or changes.
type SavedGuest struct {
	Address  string
	Replaced bool
	key      string
}

// SavedGuests returns them.
func SavedGuests(plan *tfjson.Plan, guests *dialect.Planned) (saved []SavedGuest) {
	for _, rc := range plan.ResourceChanges {
		if rc.Change == nil || rc.Mode != tfjson.ManagedResourceMode || guests.Type(rc.ProviderName, rc.Type) == nil {
			continue
		}
		if actions := rc.Change.Actions; actions.Update() || slices.Contains(actions, tfjson.ActionCreate) {
			saved = append(saved, SavedGuest{rc.Address, actions.Replace(), rc.Type + canonical(rc.Change.After)})
		}
	}
	return saved
}

// Matching returns the verdicts of a later plan that are about the very changes that
// were saved, and the addresses of those that have none.
func Matching(saved []SavedGuest, verdicts []hosting.Verdict) (matching []hosting.Verdict, missing []string) {
	wanted, found := map[string]bool{}, map[string]bool{}
	for _, g := range saved {
		wanted[g.key] = true
	}
	for _, v := range verdicts {
		if key := v.What + canonical(decode[any](v.After)); wanted[key] || v.Remade {
			matching, found[key] = append(matching, v), true
		}
	}
	for _, g := range saved {
		if !found[g.key] {
			missing = append(missing, g.Address)
		}
	}
	return matching, missing
}

// canonical spells decoded JSON without what is empty, and with each list in order. The
// engine sorts sets in a way of its own.
func canonical(value any) string {
	var parts []string
	switch value := value.(type) {
	case map[string]any:
		for name, member := range value {
			if text := canonical(member); text != "" {
				parts = append(parts, name+"="+text)
			}
		}
	case []any:
		for _, element := range value {
			parts = append(parts, canonical(element))
		}
	default:
		if value == nil || value == "" || value == false || value == 0.0 {
			return ""
		}
		return string(encode(value))
	}
	if slices.Sort(parts); len(parts) == 0 {
		return ""
	}
	return "{" + strings.Join(parts, ",") + "}"
}
