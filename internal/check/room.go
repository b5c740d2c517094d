package check

import (
	"cmp"
	"maps"
	"slices"

	"github.com/guestform/guestform/internal/size"
)

// demand is an amount that one resource needs in any one of some places.
type demand struct {
	address string
	places  []string
	amount  size.Bytes
}

// shortage is demands that cannot all be met, however they are placed.
type shortage struct {
	addresses, places []string
	needed, free      size.Bytes
}

// shortages compares each set of places with the demands that can go nowhere else.
func shortages(demands []demand, free map[string]size.Bytes) (found []shortage) {
	var open []demand
	for _, d := range demands {
		d.places = slices.Compact(slices.Sorted(slices.Values(d.places)))
		if d.amount > 0 && len(d.places) > 0 {
			open = append(open, d)
		}
	}
	slices.SortStableFunc(open, func(a, b demand) int { return cmp.Compare(len(a.places), len(b.places)) })
	for _, d := range slices.CompactFunc(slices.Clone(open), func(a, b demand) bool { return slices.Equal(a.places, b.places) }) {
		confined := func(other demand) bool {
			return !slices.ContainsFunc(other.places, func(place string) bool { return !slices.Contains(d.places, place) })
		}
		all := shortage{places: d.places}
		var roomiest string
		for _, place := range d.places {
			if all.free += free[place]; roomiest == "" || free[place] > free[roomiest] {
				roomiest = place
			}
		}
		names := map[string]bool{}
		var largest demand
		for _, other := range open {
			if confined(other) {
				if all.needed, names[other.address] = all.needed+other.amount, true; other.amount > largest.amount {
					largest = other
				}
			}
		}
		switch all.addresses = slices.Sorted(maps.Keys(names)); {
		case all.needed > all.free:
			found = append(found, all)
		case largest.amount > free[roomiest]:
			// One demand cannot be split over several places.
			found = append(found, shortage{[]string{largest.address}, []string{roomiest}, largest.amount, free[roomiest]})
		default:
			continue
		}
		open = slices.DeleteFunc(open, confined)
	}
	return found
}

func (s shortage) need() string {
	if len(s.addresses) == 1 {
		return s.addresses[0] + " needs " + s.needed.Approx()
	}
	return series(s.addresses) + " need " + s.needed.Approx()
}

func (h *host) checkRoom() {
	var storages []string
	wanted := false
	for _, c := range h.changes {
		wanted = wanted || c.moreMemory() > 0 && len(c.nodes()) > 0
		for _, site := range c.sites() {
			if site.Storage != "" && !slices.Contains(storages, site.Storage) {
				storages = append(storages, site.Storage)
			}
		}
	}
	if wanted || len(storages) > 0 {
		capacity := h.capacity(storages)
		h.checkDisk(capacity.Stores)
		h.checkMemory(capacity.Memory)
	}
}
