package check

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// stored is what a plan does to a dialect's volume or pool.
type stored struct {
	*change
	*dialect.StorageType
	typeName string
	values   dialect.Values
	was, is  dialect.Stored
}

// holder is a dialect's guest, with its attributes around the apply.
type holder struct {
	*tfjson.ResourceChange
	name          string
	before, after []byte
}

// storage is the dialects' volumes and pools in a plan, and the guests that may have them.
type storage struct {
	all    []*stored
	guests map[string]holder
}

func storageOf(plan *tfjson.Plan, evidence Evidence) storage {
	s := storage{guests: map[string]holder{}}
	for _, rc := range plan.ResourceChanges {
		if rc.Change == nil || rc.Mode != tfjson.ManagedResourceMode || evidence.Storage == nil {
			continue
		}
		if t := evidence.Storage(rc.ProviderName, rc.Type); t != nil {
			c := &change{what: t.What}
			c.describe(rc)
			before := dialect.FromJSON(encode(rc.Change.Before))
			s.all = append(s.all, &stored{c, t, rc.Type, before, t.View(before), t.View(dialect.FromJSON(encode(rc.Change.After)))})
		}
	}
	if !slices.ContainsFunc(s.all, func(v *stored) bool { return v.deletes() }) {
		return s
	}
	for _, rc := range plan.ResourceChanges {
		if t := evidence.Guests.Type(rc.ProviderName, rc.Type); t != nil && rc.Change != nil && rc.Mode == tfjson.ManagedResourceMode {
			before := encode(rc.Change.Before)
			g := t.View(dialect.FromJSON(before))
			s.guests[g.ID] = holder{rc, g.Name, before, encode(rc.Change.After)}
		}
	}
	return s
}

// doomed returns the one with this id that the plan deletes, or nil.
func (s storage) doomed(id string) *stored {
	if i := slices.IndexFunc(s.all, func(v *stored) bool { return v.was.ID == id && v.deletes() }); i >= 0 {
		return s.all[i]
	}
	return nil
}

// mayLose reports whether a guest goes too, stops naming the volume, or gets another of its name.
func (s storage) mayLose(volumeID, guestID string) bool {
	v := s.doomed(volumeID)
	g, known := s.guests[guestID]
	if v == nil || !known {
		return false
	}
	names := func(attributes []byte) bool {
		id := strings.Trim(string(encode(v.was.ID)), `"`)
		// A seed's id is its volume's, a semicolon and more. An argument of QEMU's has the path as an option.
		return slices.ContainsFunc([]string{string(encode(v.was.Name)), `"` + id + `"`, `"` + id + ";", "=" + id + `"`, "=" + id + ","},
			func(spelling string) bool { return bytes.Contains(attributes, []byte(spelling)) })
	}
	remade := slices.ContainsFunc(s.all, func(o *stored) bool { return o.creates() && o.what == v.what && o.is.Name == v.was.Name })
	return slices.Contains(g.Change.Actions, tfjson.ActionDelete) || names(g.before) && (remade || !names(g.after))
}

// check adds to r, whose effects on the machines it completes.
func (s storage) check(ctx context.Context, verdicts []hosting.Verdict, evidence Evidence, r *Report) {
	r.MayLose = s.mayLose
	s.judge(verdicts, r)
	for _, v := range s.all {
		loss := []Loss{{v.what, v.was.Name, v.was.Size}}
		if v.was.Data && v.actions.Replace() {
			r.Effects = append(r.Effects, Effect{Replace, v.address, v.what, v.was.Name, v.whyReplaced(), loss, v.change})
		} else if v.was.Data && v.deletes() {
			r.Effects = append(r.Effects, Effect{Destroy, v.address, v.what, v.was.Name, "", loss, v.change})
		}
	}
	// With several hosts the plan does not say which has what, and the apply refuses instead.
	if url := evidence.Guests.SoleHost(); url != "" {
		r.Faults = slices.Concat(r.Faults, s.twins(url), s.stillWanted())
		s.checkDependants(ctx, url, evidence, r)
	}
	sortEffects(r.Effects)
}

// judge reports the provider's faults, but for those in changing what is replaced anyway.
func (s storage) judge(verdicts []hosting.Verdict, r *Report) {
	var changes []*change
	for _, verdict := range verdicts {
		before, after := dialect.FromJSON(verdict.Before), dialect.FromJSON(verdict.After)
		for _, v := range s.all {
			if v.typeName != verdict.What || len(verdict.Faults) == 0 && verdict.Steps.Holder == nil {
				continue
			}
			was, is := v.View(before), v.View(after)
			if was.ID == "" && v.creates() && v.is.Name == is.Name && v.is.Pool == is.Pool || was.ID != "" && was.ID == v.was.ID && !v.deletes() {
				if !slices.Contains(changes, v.change) {
					v.verdict, changes = verdict, append(changes, v.change)
					r.Faults = append(r.Faults, s.nameFault(v)...)
				}
			}
		}
	}
	r.Faults = append(r.Faults, providerFaults(changes)...)
}

func (s storage) nameFault(v *stored) []error {
	if v.verdict.Steps.Holder == nil {
		return nil
	}
	held := *v.verdict.Steps.Holder
	held.Address = v.address
	old := s.doomed(held.ID)
	if v.was.ID == held.ID && v.deletes() {
		// Another host may have one with the same path.
		old = v
	}
	switch {
	case old == nil:
		return []error{fmt.Errorf("%s: %w", v.address, &held)}
	case old.address != v.address:
		// The engine orders nothing between the two, so either could win.
		return []error{fmt.Errorf("%s: the name %q still belongs to %s. If it is the same %s, keep it with: moved { from = %[3]s  to = %[1]s }. "+
			"If not, free the name in an apply of its own first", v.address, held.Name, old.address, v.what)}
	case v.actions.CreateBeforeDestroy():
		return []error{fmt.Errorf("%s: create_before_destroy needs two %ss named %q at once. Change the name too, or remove create_before_destroy", v.address, v.what, held.Name)}
	}
	return nil
}

func (s storage) twins(url string) (faults []error) {
	bearers := map[[3]string][]*change{}
	for _, v := range s.all {
		if v.is.Name != "" && (v.is.Pool != "" || v.what == "pool") {
			key := [3]string{v.what, v.is.Pool, v.is.Name}
			bearers[key] = append(bearers[key], v.change)
		}
	}
	for _, v := range s.all {
		if same := bearers[[3]string{v.what, v.is.Pool, v.is.Name}]; len(same) > 1 && same[0] == v.change && slices.ContainsFunc(same, (*change).creates) {
			faults = append(faults, fmt.Errorf("%s named %q on %s. Give each its own name, with count.index or each.key for example",
				together(addresses(same), "are both", "are all"), v.is.Name, url))
		}
	}
	return faults
}

// stillWanted refuses to delete what another resource keeps or imports. Upstream gives one volume to all that ask for its name.
func (s storage) stillWanted() (faults []error) {
	for _, kept := range s.all {
		if kept.was.ID == "" || kept.deletes() || kept.is.Name == "" {
			continue
		}
		if v := s.doomed(kept.was.ID); v != nil {
			faults = append(faults, fmt.Errorf("%s: deleting %s %q would take it from %s, which is the same %[2]s. Let go of it here instead, with: guestform state rm '%[1]s'",
				v.address, v.what, v.was.Name, kept.address))
		}
	}
	return faults
}

// checkDependants leaves what it cannot find out to the apply, which looks again.
func (s storage) checkDependants(ctx context.Context, url string, evidence Evidence, r *Report) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, v := range s.all {
		if !v.deletes() {
			continue
		}
		driver, err := evidence.Open(url)
		if err != nil {
			return
		}
		dependants, _ := v.Dependants(ctx, driver, v.values)
		for _, d := range dependants {
			if d.Guest == "" && s.doomed(d.Volume) == nil || d.Guest != "" && !s.mayLose(v.was.ID, d.Guest) {
				verb := map[bool]string{true: "replace", false: "destroy"}[v.actions.Replace()]
				r.Faults = append(r.Faults, fmt.Errorf("%s: Cannot %s %s %q: %w", v.address, verb, v.what, cmp.Or(v.was.Name, v.was.ID), d.Refusal))
				break
			} else if g := s.guests[d.Guest]; d.Stops && !slices.Contains(g.Change.Actions, tfjson.ActionDelete) {
				r.restarts(g, fmt.Sprintf("to let go of volume %q", v.was.Name))
			}
		}
	}
}

// restarts adds that effect on g, unless it is known to stop anyway.
func (r *Report) restarts(g holder, reason string) {
	r.Effects = slices.DeleteFunc(r.Effects, func(e Effect) bool { return e.Resource == g.Address && e.Action == MayRestart })
	if !slices.ContainsFunc(r.Effects, func(e Effect) bool { return e.Resource == g.Address && (e.Action == Restart || e.Action == ShutDown) }) {
		r.Effects = append(r.Effects, Effect{Action: Restart, Resource: g.Address, What: "machine", Name: g.name, Reason: reason})
	}
}
