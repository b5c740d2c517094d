package check

import (
	"fmt"
	"slices"

	"github.com/guestform/guestform/internal/machine"
)

// claimsName reports whether the change gives something a name that it lacks now.
func (c *change) claimsName() bool { return c.creates() || c.after.Name != c.before.Name }

// place tells apart the volumes that may share a name.
func (c *change) place() string {
	if c.what != "volume" {
		return ""
	}
	storage := c.after.Storage
	if sites := c.verdict.Steps.Footprint.Sites; storage == "" && len(sites) == 1 {
		storage = sites[0].Storage
	}
	return c.after.Node + "/" + storage
}

func duplicates(changes []*change) []error {
	type key struct{ what, url, place, name string }
	var keys []key
	bearers := map[key][]*change{}
	for _, c := range changes {
		// Proxmox allows two templates one name, and its other providers any two guests.
		if k := (key{c.what, c.after.URL, c.place(), c.after.Name}); k.name != "" && k.url != "" && c.what != "image" && !c.sharesNames() {
			if bearers[k] = append(bearers[k], c); len(bearers[k]) == 2 {
				keys = append(keys, k)
			}
		}
	}
	var faults []error
	for _, k := range keys {
		if slices.ContainsFunc(bearers[k], (*change).claimsName) {
			faults = append(faults, fmt.Errorf("%s named %q on %s. Give each its own name, with count.index or each.key for example",
				together(addresses(bearers[k]), "are both", "are all"), k.name, k.url))
		}
	}
	return faults
}

func addresses(changes []*change) (all []string) {
	for _, c := range changes {
		all = append(all, c.address)
	}
	return all
}

// together names several things, and goes on with the words for two or for more.
func together(names []string, two, more string) string {
	if len(names) == 2 {
		return series(names) + " " + two
	}
	return series(names) + " " + more
}

// holderOf returns what has the name that c asks for.
func holderOf(c *change, held []machine.NameTakenError) (holder machine.NameTakenError, found bool) {
	if c.what == "volume" && c.verdict.What != "" {
		// A volume of that name may be in the way on one storage, and not on another.
		held = nil
		if own := c.verdict.Steps.Holder; own != nil {
			held = append(held, *own)
		}
	}
	i := slices.IndexFunc(held, func(h machine.NameTakenError) bool {
		return h.What == c.what && h.Name == c.after.Name && h.URL == c.after.URL
	})
	if i < 0 || !c.claimsName() || c.sharesNames() {
		return holder, false
	}
	return held[i], true
}

func taken(changes []*change, held []machine.NameTakenError) []error {
	var faults []error
	for _, c := range changes {
		holder, found := holderOf(c, held)
		if !found {
			continue
		}
		j := slices.IndexFunc(changes, func(o *change) bool {
			return o.what == c.what && o.before.ID == holder.ID && o.before.URL == holder.URL
		})
		switch {
		case j < 0:
			holder.Address = c.address
			faults = append(faults, fmt.Errorf("%s: %w", c.address, &holder))
		case changes[j].address == c.address && c.actions.CreateBeforeDestroy():
			faults = append(faults, fmt.Errorf("%s: create_before_destroy needs two %ss named %q at once. "+
				"Change the name too, or remove create_before_destroy", c.address, c.what, holder.Name))
		case changes[j].address == c.address:
		case changes[j].after.Name != holder.Name:
			// The engine orders nothing between the two, so either could win.
			faults = append(faults, fmt.Errorf("%s: the name %q still belongs to %s. If it is the same %s, keep it with: "+
				"moved { from = %s  to = %s }. If not, free the name in an apply of its own first",
				c.address, holder.Name, changes[j].address, c.what, changes[j].address, c.address))
		case changes[j].place() != c.place():
			// One of the two leaves its node to the default, so duplicates sees no pair.
			faults = append(faults, fmt.Errorf("%s and %s are both volume %s. Give each its own name", changes[j].address, c.address, holder.ID))
		}
	}
	return faults
}
