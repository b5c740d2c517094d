package check

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// foreign is what a change has if its resource is a dialect's guest.
type foreign struct {
	*dialect.GuestType
	typeName string
	// lost are the disks that go with it.
	lost []Loss
	// remade says that it is replaced because it is not whole.
	remade bool
}

// foreignChange returns the change to a dialect's guest as one to a machine, or nil for
// any other resource. Its disks stay out of the values, which know one storage only.
func foreignChange(guests *dialect.Planned, provider, typeName string, mode tfjson.ResourceMode, before, after json.RawMessage) *change {
	t := guests.Type(provider, typeName)
	if t == nil || mode != tfjson.ManagedResourceMode {
		return nil
	}
	f, url := &foreign{GuestType: t, typeName: typeName}, guests.URL(t, typeName, before, after)
	disks := t.View(dialect.FromJSON(before)).Disks
	for _, slot := range slices.Sorted(maps.Keys(disks)) {
		f.lost = append(f.lost, Loss{"disk", slot, disks[slot]})
	}
	if f.lost == nil && !t.KeepsDisks {
		f.lost = []Loss{{What: "disk", Name: rootDisk}}
	}
	return &change{what: "machine", foreign: f, before: f.values(before, url), after: f.values(after, url)}
}

func (f *foreign) values(attributes json.RawMessage, url string) values {
	if string(attributes) == "null" || attributes == nil {
		return values{}
	}
	g := f.View(dialect.FromJSON(attributes))
	v := values{ID: g.ID, Name: g.Name, URL: url, Kind: string(f.Kind), Node: g.Node, Protect: g.Protect, Running: g.Running && !g.Template}
	v.VMID, _ = strconv.Atoi(g.ID) // a UUID is none
	if g.Memory > 0 {
		v.Memory = g.Memory.String()
	}
	if g.Template {
		// It is on no network, and its clones get addresses of their own.
		return v
	}
	for _, n := range g.NICs {
		link := nic{Name: n.Network, Bridge: n.Bridge, VLAN: n.VLAN, MAC: n.MAC}
		if n.Address.IsValid() {
			link.Address = n.Address.String()
		}
		if n.Gateway.IsValid() {
			link.Gateway = n.Gateway.String()
		}
		v.Networks = append(v.Networks, link)
	}
	return v
}

// sort is what a verdict on c has as its What.
func (c *change) sort() string {
	if c.foreign != nil {
		return c.foreign.typeName
	}
	return c.what
}

// valuesIn returns those of a verdict, with those of a dialect's guest read as its change's are.
func valuesIn(v hosting.Verdict, foreigners map[string]*foreign) (before, after values) {
	if f := foreigners[v.What]; f != nil {
		return f.values(v.Before, v.URL), f.values(v.After, v.URL)
	}
	return decode[values](v.Before), decode[values](v.After)
}

// sharesNames reports whether c is to a guest that may have another's name.
func (c *change) sharesNames() bool { return c.foreign != nil && !c.foreign.UniqueName }

// protection names the argument that keeps c's resource from being deleted.
func (c *change) protection() string {
	if c.foreign != nil {
		return "protection"
	}
	return "protect"
}
