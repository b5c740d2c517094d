// Package check finds the faults that only a whole plan shows. The provider
// cannot: it sees one resource at a time, and a replacement looks to it like a
// second resource with the same name.
package check

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/guestform/guestform/internal/machine"
)

// values are the attributes that the checks read. Unknown ones are empty.
type values struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	URL     string `json:"url"`
	Storage string `json:"storage"`
	Node    string `json:"node"`
	Protect bool   `json:"protect"`
	Running bool   `json:"running"`

	Networks []struct {
		Name string `json:"name"`
	} `json:"networks"`
}

// change is a planned change to a machine, volume or network.
type change struct {
	address, what string
	actions       tfjson.Actions
	before, after values
}

func (c change) deletes() bool { return slices.Contains(c.actions, tfjson.ActionDelete) }

// claims reports whether the change gives something a name that it lacks now.
func (c change) claims() bool {
	return slices.Contains(c.actions, tfjson.ActionCreate) || c.after.Name != c.before.Name
}

// Plan returns every fault of plan. held lists the names that the plan asks for
// and that the provider found in use.
func Plan(plan *tfjson.Plan, held []machine.NameTakenError) []error {
	changes := changesOf(plan)
	return slices.Concat(protected(changes), duplicates(changes), taken(changes, held), cutOff(changes))
}

func changesOf(plan *tfjson.Plan) []change {
	var changes []change
	for _, rc := range plan.ResourceChanges {
		what, ours := strings.CutPrefix(rc.Type, "guestform_")
		if !ours || what == "image" || rc.Mode != tfjson.ManagedResourceMode || rc.Change == nil {
			continue
		}
		changes = append(changes, change{rc.Address, what, rc.Change.Actions, decode(rc.Change.Before), decode(rc.Change.After)})
	}
	return changes
}

// decode reads a value that terraform-json left untyped. It came from JSON in
// our own schema, so neither step can fail.
func decode(raw any) values {
	var v values
	data, _ := json.Marshal(raw)
	_ = json.Unmarshal(data, &v)
	return v
}

// protected catches -replace and tainted resources, which the engine does not
// show to the provider until it is time to delete.
func protected(changes []change) []error {
	var faults []error
	for _, c := range changes {
		if c.deletes() && c.before.Protect {
			faults = append(faults, fmt.Errorf("%s: the plan would delete %s %q, which has protect = true. If you mean that, "+
				"apply protect = false first. If it is only tainted, keep it with: guestform untaint '%s'", c.address, c.what, c.before.Name, c.address))
		}
	}
	return faults
}

// cutOff refuses to make a network anew under a machine that keeps running. Its
// NIC would stay plugged into the old one, and nothing would show it.
func cutOff(changes []change) []error {
	var faults []error
	for _, n := range changes {
		if n.what != "network" || !n.actions.Replace() || n.before.Name != n.after.Name {
			continue
		}
		for _, m := range changes {
			for _, nic := range m.after.Networks {
				if nic.Name == n.before.Name && m.before.URL == n.before.URL && m.before.Running && m.after.Running && !m.deletes() {
					faults = append(faults, fmt.Errorf("%s: replacing the network would cut off machine %q. Stop that first with: guestform stop %[2]s", n.address, m.before.Name))
				}
			}
		}
	}
	return faults
}

func duplicates(changes []change) []error {
	type key struct{ what, url, storage, name string }
	first := map[key]change{}
	var faults []error
	for _, c := range changes {
		k := key{what: c.what, url: c.after.URL, name: c.after.Name}
		if c.what == "volume" {
			k.storage = c.after.Node + "/" + c.after.Storage
		}
		if k.name == "" || k.url == "" {
			continue
		}
		if other, seen := first[k]; !seen {
			first[k] = c
		} else if c.claims() || other.claims() {
			faults = append(faults, fmt.Errorf("%s and %s are both named %q on %s. Give each its own name, "+
				"with count.index or each.key for example", other.address, c.address, k.name, k.url))
		}
	}
	return faults
}

func taken(changes []change, held []machine.NameTakenError) []error {
	var faults []error
	for _, c := range changes {
		i := slices.IndexFunc(held, func(h machine.NameTakenError) bool {
			return h.What == c.what && h.Name == c.after.Name && h.URL == c.after.URL
		})
		if i < 0 || !c.claims() {
			continue
		}
		holder := held[i]
		j := slices.IndexFunc(changes, func(o change) bool { return o.what == c.what && o.before.ID == holder.ID && o.before.URL == holder.URL })
		switch {
		case j < 0:
			faults = append(faults, fmt.Errorf("%s: %s", c.address, strings.Replace(holder.Error(), "guestform_"+c.what+".NAME", "'"+c.address+"'", 1)))
		case changes[j].address == c.address && c.actions.CreateBeforeDestroy():
			faults = append(faults, fmt.Errorf("%s: create_before_destroy needs two %ss named %q at once. "+
				"Change the name too, or remove create_before_destroy", c.address, c.what, holder.Name))
		case changes[j].address != c.address && changes[j].after.Name != holder.Name:
			// The engine orders nothing between the two, so either could win.
			faults = append(faults, fmt.Errorf("%s: the name %q still belongs to %s. If it is the same %s, keep it with: "+
				"moved { from = %s  to = %s }. If not, free the name in an apply of its own first",
				c.address, holder.Name, changes[j].address, c.what, changes[j].address, c.address))
		}
	}
	return faults
}
