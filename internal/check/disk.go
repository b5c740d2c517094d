package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

const rootDisk = "root"

// ownDisks returns the sizes of a volume, or of the disks that live with a machine.
func (v values) ownDisks(what string) map[string]size.Bytes {
	disks := map[string]size.Bytes{}
	switch {
	case v.URL == "":
	case what == "volume":
		disks[v.Name] = sizeOf(v.Size)
	case what == "machine":
		disks[rootDisk] = sizeOf(v.Disk)
		for name, d := range v.Disks {
			if d.Size != "" && d.Volume == "" {
				disks[name] = sizeOf(d.Size)
			}
		}
	}
	return disks
}

// plannedDisks is ownDisks after the change, with the size that a new boot disk defaults to.
func (c *change) plannedDisks() map[string]size.Bytes {
	disks := c.after.ownDisks(c.what)
	if c.what == "machine" && c.creates() {
		disks[rootDisk] = cmp.Or(disks[rootDisk], c.verdict.Steps.Footprint.Root)
	}
	return disks
}

// keepsStorage reports whether a resource's disks stay where they are.
func (c *change) keepsStorage() bool { return c.stays() && c.before.Storage == c.after.Storage }

// sites returns where the change may make, grow or move disks.
func (c *change) sites() (sites []machine.Site) {
	if c.creates() {
		return c.verdict.Steps.Footprint.Sites
	} else if !c.actions.Update() || c.keepsStorage() && len(c.grown()) == 0 || c.what == "image" {
		return nil
	}
	for _, node := range c.nodes() {
		sites = append(sites, machine.Site{Node: node, Storage: c.after.Storage})
	}
	return sites
}

// grown names the disks that are new, or larger than they were.
func (c *change) grown() (names []string) {
	old, disks := c.before.ownDisks(c.what), c.plannedDisks()
	for _, name := range slices.Sorted(maps.Keys(disks)) {
		if disks[name] > old[name] || c.creates() {
			names = append(names, name)
		}
	}
	return names
}

// reserved is how much a storage sets aside for these disks of c's.
func (c *change) reserved(store machine.Store, disks map[string]size.Bytes) (sum size.Bytes) {
	kind := cmp.Or(c.after.Kind, c.before.Kind)
	for name, bytes := range disks {
		blank := c.what == "volume" || kind == string(machine.VM) && name != rootDisk
		if store.Provisioning == machine.Thick || store.Provisioning == machine.Reserving && blank {
			sum += bytes
		}
	}
	return sum
}

func storeLabel(s machine.Store) string {
	if s.Node == "" {
		return fmt.Sprintf("storage %q", s.Name)
	}
	return fmt.Sprintf("storage %q of %s", s.Name, s.Node)
}

// budget adds up what a plan surely takes from each storage, and may give back.
type budget struct {
	stores  []machine.Store
	free    map[string]size.Bytes
	demands []demand
	// uploaded holds the images that are counted, and data those that are measured.
	uploaded map[string]bool
	data     map[string]size.Bytes
}

func (b *budget) store(node, name string) (machine.Store, bool) {
	i := slices.IndexFunc(b.stores, func(s machine.Store) bool { return s.Name == name && (s.Node == "" || s.Node == node) })
	if i < 0 {
		return machine.Store{}, false
	}
	return b.stores[i], true
}

// checkDisk refuses a plan only for the bytes that it is sure to need.
func (h *host) checkDisk(stores []machine.Store) {
	b := &budget{stores: stores, free: map[string]size.Bytes{}, uploaded: map[string]bool{}, data: map[string]size.Bytes{}}
	for _, s := range stores {
		b.free[storeLabel(s)] = s.Free
	}
	// Where the disks of a dialect's guest lie is not known, and so neither what its deletion frees.
	frees := slices.ContainsFunc(h.changes, func(c *change) bool { return c.foreign != nil && c.deletes() })
	for _, c := range h.changes {
		if c.foreign != nil && frees {
			continue
		}
		b.release(c)
		var options []machine.Store
		sites := c.sites()
		for _, site := range sites {
			if s, measured := b.store(site.Node, site.Storage); measured {
				options = append(options, s)
			}
		}
		if len(options) == 0 || len(options) < len(sites) {
			continue
		}
		b.charge(c, sites, options)
		largest := slices.MaxFunc(options, func(a, b machine.Store) int { return cmp.Compare(a.Total, b.Total) })
		for _, name := range c.grown() {
			if bytes := c.plannedDisks()[name]; bytes > largest.Total && c.reserved(largest, map[string]size.Bytes{name: bytes}) == 0 {
				h.warnf("%s: disk %q (%s) is larger than the whole of %s (%s), which will be full before the disk is. Check the unit.",
					c.address, name, bytes, storeLabel(largest), largest.Total.Approx())
			}
		}
	}
	for _, s := range shortages(b.demands, b.free) {
		h.failf("%s of disk space at once, and only %s is free on %s. Free some, make the disks smaller, or choose another storage", s.need(), s.free.Approx(), series(s.places))
	}
}

// release gives back the most that c's old disks could hold.
func (b *budget) release(c *change) {
	s, measured := b.store(c.before.Node, c.before.Storage)
	if !measured || c.actions.CreateBeforeDestroy() || !c.deletes() && !c.actions.Update() {
		return
	}
	kept := c.after.ownDisks(c.what)
	for name, bytes := range c.before.ownDisks(c.what) {
		if _, stays := kept[name]; !stays || !c.keepsStorage() {
			b.free[storeLabel(s)] += bytes
		}
	}
}

// charge adds the least that c needs, whichever of its sites it gets.
func (b *budget) charge(c *change, sites []machine.Site, stores []machine.Store) {
	f := c.verdict.Steps.Footprint
	disks := c.plannedDisks()
	if c.keepsStorage() {
		for name, bytes := range c.before.ownDisks(c.what) {
			disks[name] = max(disks[name]-bytes, 0)
		}
	}
	// Measuring an image is slow, so it is left out where a site can do without.
	copies := !slices.ContainsFunc(sites, func(s machine.Site) bool { return !s.Copies })
	uploads := !slices.ContainsFunc(sites, func(s machine.Site) bool { return !s.Uploads }) && !b.uploaded[f.Image]
	b.uploaded[f.Image] = b.uploaded[f.Image] || uploads
	var places []string
	var own, shared []size.Bytes
	for _, s := range stores {
		var copied, uploaded size.Bytes
		if copies && s.Provisioning == machine.Thin {
			copied = b.written(f)
		}
		if uploads && s.Provisioning == machine.Thin {
			uploaded = b.written(f)
		} else if uploads && s.Provisioning == machine.Thick {
			uploaded = f.ImageSize
		}
		places, own, shared = append(places, storeLabel(s)), append(own, c.reserved(s, disks)+copied), append(shared, uploaded)
	}
	b.demands = append(b.demands, demand{c.address, places, slices.Min(own)}, demand{c.address, places, slices.Min(shared)})
}

func (b *budget) written(f machine.Footprint) size.Bytes {
	if _, measured := b.data[f.Image]; !measured && f.ImageData != nil {
		b.data[f.Image] = f.ImageData()
	}
	return b.data[f.Image]
}
