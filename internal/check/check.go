// Package check finds the faults that only a whole plan shows, and says what the
// plan disrupts. The provider cannot: it sees one resource at a time, and a
// replacement looks to it like a second resource with the same name.
package check

import (
	"context"
	"fmt"
	"slices"
	"time"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/hosting"
	"github.com/guestform/guestform/internal/wording"
)

// Evidence is what is known beside the plan itself.
type Evidence struct {
	// Held lists the names that the plan asks for and that the provider found in use.
	Held     []machine.NameTakenError
	Verdicts []hosting.Verdict
	// Guests tells those of the dialects that guestform serves.
	Guests *dialect.Planned
	// Storage tells their volumes and pools, given the provider's address in the plan.
	Storage func(provider, typeName string) *dialect.StorageType
	// Open returns the driver of a hypervisor. It is called only if the plan asks
	// for something that the hypervisor may lack or have given away.
	Open func(url string) (machine.Driver, error)
}

// Report is the outcome of a check.
type Report struct {
	Faults   []error
	Warnings []string
	Effects  []Effect
	// MayLose reports whether the plan provides for a dialect's guest to lose a volume.
	MayLose func(volumeID, guestID string) bool
	// Boots counts the guests that the apply starts and may wait for.
	Boots int
}

// patience bounds the questions to one hypervisor.
const patience = 2 * time.Minute

// Plan checks plan.
func Plan(ctx context.Context, plan *tfjson.Plan, evidence Evidence) Report {
	changes := changesOf(plan, evidence.Guests)
	verdicts := map[bool][]hosting.Verdict{}
	for _, v := range evidence.Verdicts {
		verdicts[v.Storage] = append(verdicts[v.Storage], v)
	}
	held, strays := attach(changes, verdicts[false])
	held = append(held, evidence.Held...)
	r := Report{Faults: slices.Concat(protected(changes), duplicates(changes), taken(changes, held), gateways(changes), cutOff(changes))}
	var urls []string
	for _, c := range changes {
		if url := c.after.URL; url != "" && !slices.Contains(urls, url) {
			urls = append(urls, url)
		}
	}
	for _, url := range urls {
		ctx, cancel := context.WithTimeout(ctx, patience)
		h := newHost(ctx, url, changes, held, evidence.Open, &r)
		h.checkIDs()
		h.checkMACs()
		h.checkAddresses()
		h.checkSubnets()
		h.checkVLANs()
		h.checkRoom()
		cancel()
	}
	r.Faults = slices.Concat(r.Faults, providerFaults(changes), Unplanned(strays))
	r.Effects, r.Boots = effectsOf(changes), boots(changes)
	storageOf(plan, evidence).check(ctx, verdicts[true], evidence, &r)
	return r
}

// protected catches -replace and tainted resources too, which the engine does not
// show to the provider until it is time to delete.
func protected(changes []*change) []error {
	var faults []error
	for _, c := range changes {
		if !c.deletes() || !c.before.Protect {
			continue
		}
		if c.deposed {
			faults = append(faults, fmt.Errorf("%s: an earlier replacement left %s %q (id %s) behind, and it has %s = true. Let go of both it and its "+
				"successor with: guestform state rm '%[1]s'. Then import the one that you want to keep", c.address, c.what, c.before.Name, c.before.ID, c.protection()))
			continue
		}
		verb, keep := "destroy", ""
		if c.actions.Replace() {
			verb = "replace"
		}
		if c.reason == tfjson.ActionReasonReplaceBecauseTainted {
			keep = fmt.Sprintf(". As it is only tainted, you can keep it with: guestform untaint '%s'", c.address)
		}
		faults = append(faults, fmt.Errorf("%s: Cannot %s %s %q. It has %s = true. If you mean to lose it, "+
			"apply %[5]s = false first, on its own%s", c.address, verb, c.what, c.before.Name, c.protection(), keep))
	}
	return faults
}

// cutOff refuses to make a network anew under a machine that keeps running. Its
// NIC would stay plugged into the old one, and nothing would show it.
func cutOff(changes []*change) []error {
	var faults []error
	for _, n := range changes {
		if n.what != "network" || !n.actions.Replace() || n.before.Name != n.after.Name {
			continue
		}
		for _, m := range changes {
			plugged := slices.ContainsFunc(m.after.Networks, func(nic nic) bool { return nic.Name == n.before.Name })
			if plugged && m.before.URL == n.before.URL && m.before.Running && m.after.Running && !m.deletes() {
				faults = append(faults, fmt.Errorf("%s: replacing the network would cut off machine %q. Stop that first with: guestform stop %[2]s", n.address, m.before.Name))
			}
		}
	}
	return faults
}

// series joins words as a sentence would, and only counts the rest of a long list.
func series(words []string) string {
	const most = 5
	if len(words) > most {
		words = append(slices.Clone(words[:most-1]), fmt.Sprintf("%d more", len(words)-most+1))
	}
	return wording.Series(words)
}
