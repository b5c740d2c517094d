package check

import (
	"errors"
	"fmt"
	"slices"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// verdictKey tells an update by what it changes, and a create by its values.
func verdictKey(what string, before, after values) string {
	if before.ID != "" {
		return string(encode([]string{what, before.URL, before.ID, before.Source, before.Name, before.Node}))
	}
	after.ID = ""
	return what + string(encode(after))
}

// attach gives each change its verdict. It returns the names that strangers hold,
// and the verdicts that belong to no change.
//
// A replacement takes the verdict on its create. What the provider said of changing
// the old resource in place no longer matters.
func attach(changes []*change, verdicts []hosting.Verdict) (held []machine.NameTakenError, strays []hosting.Verdict) {
	owners, foreigners := map[string][]*change{}, map[string]*foreign{}
	for _, c := range changes {
		foreigners[c.sort()] = c.foreign
		if c.creates() {
			key := verdictKey(c.sort(), values{}, c.after)
			owners[key] = append(owners[key], c)
		}
		if c.before.ID != "" {
			key := verdictKey(c.sort(), c.before, c.after)
			owners[key] = append(owners[key], c)
		}
	}
	for _, v := range verdicts {
		before, after := valuesIn(v, foreigners)
		found := owners[verdictKey(v.What, before, after)]
		if len(found) == 0 {
			strays = append(strays, v)
		}
		for _, c := range found {
			if v.Remade {
				c.foreign.remade = true
			}
			if before.ID != "" && (c.deletes() || c.creates()) {
				continue
			}
			if c.foreign != nil && v.Steps.Holder != nil {
				held = append(held, *v.Steps.Holder)
			}
			faults := c.verdict.Faults
			for _, fault := range v.Faults {
				if holder, isName := errors.AsType[*machine.NameTakenError](fault.Err); isName {
					held = append(held, *holder)
				} else if !slices.ContainsFunc(faults, func(f hosting.Fault) bool { return f.Detail == fault.Detail }) {
					faults = append(faults, fault)
				}
			}
			c.verdict, c.verdict.Faults = v, faults
		}
	}
	return held, strays
}

// blames reports whether the provider has found a fault in this argument.
func (c *change) blames(arg string) bool {
	return slices.ContainsFunc(c.verdict.Faults, func(f hosting.Fault) bool { return machine.Blamed(f.Err) == arg })
}

// overrule drops the provider's faults in an argument, of which the plan says more.
func (c *change) overrule(arg string) {
	c.verdict.Faults = slices.DeleteFunc(c.verdict.Faults, func(f hosting.Fault) bool { return machine.Blamed(f.Err) == arg })
}

// providerFaults returns each fault once, however many resources it stops.
func providerFaults(changes []*change) []error {
	var distinct []hosting.Fault
	stopped := map[string][]string{}
	for _, c := range changes {
		for _, fault := range c.verdict.Faults {
			if stopped[fault.Detail] = append(stopped[fault.Detail], c.address); len(stopped[fault.Detail]) == 1 {
				distinct = append(distinct, fault)
			}
		}
	}
	var faults []error
	for _, fault := range distinct {
		if addresses := stopped[fault.Detail]; len(addresses) == 1 {
			faults = append(faults, fmt.Errorf("%s: %s. %s", addresses[0], fault.Summary, fault.Detail))
		} else {
			faults = append(faults, fmt.Errorf("%s: %w", series(addresses), fault.Err))
		}
	}
	return faults
}

// Unplanned returns the faults in verdicts that have no plan to go with them.
func Unplanned(verdicts []hosting.Verdict) []error {
	var faults []error
	seen := map[string]bool{}
	for _, v := range verdicts {
		for _, fault := range v.Faults {
			if !seen[fault.Detail] {
				faults, seen[fault.Detail] = append(faults, fmt.Errorf("%s. %s", fault.Summary, fault.Detail)), true
			}
		}
	}
	return faults
}
