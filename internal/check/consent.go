package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/guestform/guestform/internal/machine"
)

// Consent is what the user has asked for, beside the files.
type Consent struct {
	// Replace holds the addresses that -replace names.
	Replace []string
	// Recovered holds the addresses of the resources that this run has brought back
	// into a state that was lost. What differs there may not be the user's edit.
	Recovered []string
}

// Unasked returns an error for each replacement that loses data, and that nobody
// has asked for.
func (r Report) Unasked(consent Consent) []error {
	var faults []error
	for _, e := range r.Effects {
		if e.Action != Replace || len(e.Lost) == 0 || consent.covers(e.change) {
			continue
		}
		var lost []string
		for _, loss := range e.Lost {
			lost = append(lost, loss.String())
		}
		why := cmp.Or(e.Reason, "as the plan shows")
		if e.change.byPolicy() {
			why += " since its state was recovered"
		}
		faults = append(faults, fmt.Errorf("%s: %s %q would be replaced %s, and the data on %s lost. If you mean that, add -replace='%[1]s', "+
			"or -allow-data-loss for every such replacement. If not, undo the change", e.Resource, e.What, e.Name, why, series(lost)))
	}
	return faults
}

func (consent Consent) covers(c *change) bool {
	// A trigger hides -replace in the plan's reason.
	named := slices.ContainsFunc(consent.Replace, func(address string) bool { return strings.TrimSpace(address) == c.address })
	return named || c.unfinished() || c.reason == tfjson.ActionReasonReplaceBecauseTainted || c.reason == tfjson.ActionReasonReplaceByRequest ||
		c.byPolicy() && !slices.Contains(consent.Recovered, c.address)
}

// byPolicy reports whether on_cloud_init_change alone replaces a machine.
func (c *change) byPolicy() bool {
	governed := []string{"user", "ssh_keys", "user_data", "user_data_wo_version", "vendor_data", "network_config", "cloud_init_defaults"}
	return cmp.Or(c.after.Policy, c.before.Policy) == string(machine.Replace) && len(c.causes) > 0 &&
		!slices.ContainsFunc(c.causes, func(arg string) bool { return !slices.Contains(governed, arg) })
}
