package check

import (
	"encoding/json"
	"net"
	"net/netip"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/hosting"
	"github.com/guestform/guestform/internal/size"
)

// values are the attributes that the checks read. Unknown ones are empty.
type values struct {
	ID       string          `json:"id"`
	Name     string          `json:"name"`
	URL      string          `json:"url"`
	Kind     string          `json:"kind"`
	Image    string          `json:"image"`
	Source   string          `json:"source"`
	Storage  string          `json:"storage"`
	Node     string          `json:"node"`
	Nodes    []string        `json:"nodes"`
	VMID     int             `json:"vm_id"`
	Protect  bool            `json:"protect"`
	Running  bool            `json:"running"`
	WaitFor  string          `json:"wait_for"`
	Policy   string          `json:"on_cloud_init_change"`
	Memory   string          `json:"memory"`
	Disk     string          `json:"disk"`
	Disks    map[string]disk `json:"disks"`
	Size     string          `json:"size"`
	Networks []nic           `json:"networks"`
	CIDR     string          `json:"cidr"`
	Mode     string          `json:"mode"`
	Gateway  string          `json:"gateway"`
	Uplink   string          `json:"uplink"`
	VLAN     int             `json:"vlan"`
}

type disk struct {
	Size   string `json:"size"`
	Volume string `json:"volume"`
}

type nic struct {
	Name    string `json:"name"`
	Bridge  string `json:"bridge"`
	VLAN    int    `json:"vlan"`
	Address string `json:"address"`
	Gateway string `json:"gateway"`
	MAC     string `json:"mac"`
}

func (n nic) prefix() netip.Prefix {
	prefix, _ := netip.ParsePrefix(n.Address)
	return prefix
}

func (n nic) gateway() netip.Addr {
	gateway, _ := netip.ParseAddr(n.Gateway)
	return gateway.WithZone("")
}

// mac returns the MAC in one spelling, or "".
func (n nic) mac() string {
	mac, _ := net.ParseMAC(n.MAC)
	return mac.String()
}

func (v values) subnet() netip.Prefix {
	subnet, _ := netip.ParsePrefix(v.CIDR)
	return subnet
}

func (v values) hasMAC(mac string) bool {
	return mac != "" && slices.ContainsFunc(v.Networks, func(n nic) bool { return n.mac() == mac })
}

// sizeOf returns 0 for a size that is unknown.
func sizeOf(text string) size.Bytes {
	b, _ := size.Parse(text)
	return b
}

// change is what a plan does to one of our resources, which may be nothing.
type change struct {
	address, what string
	actions       tfjson.Actions
	reason        tfjson.ActionReason
	// causes names the arguments that force a replacement.
	causes []string
	// deposed marks what an unfinished create_before_destroy has left.
	deposed       bool
	before, after values
	// adrift marks, by index, the NICs whose network is not known until apply.
	adrift  map[int]bool
	verdict hosting.Verdict
	foreign *foreign
}

func (c *change) creates() bool { return slices.Contains(c.actions, tfjson.ActionCreate) }
func (c *change) deletes() bool { return slices.Contains(c.actions, tfjson.ActionDelete) }

// ours returns the sort of resource that a type is, if it is one that we manage.
func ours(resourceType string, mode tfjson.ResourceMode) (what string, ok bool) {
	what, ok = strings.CutPrefix(resourceType, "guestform_")
	return what, ok && mode == tfjson.ManagedResourceMode
}

// changeOf returns nil for a resource that is neither ours nor a dialect's guest.
func changeOf(guests *dialect.Planned, provider, resourceType string, mode tfjson.ResourceMode, before, after json.RawMessage) *change {
	if what, ok := ours(resourceType, mode); ok {
		return &change{what: what, before: decode[values](before), after: decode[values](after)}
	}
	return foreignChange(guests, provider, resourceType, mode, before, after)
}

// describe takes what the engine does to the resource, and why.
func (c *change) describe(rc *tfjson.ResourceChange) {
	c.address, c.actions, c.reason, c.deposed, c.adrift = rc.Address, rc.Change.Actions, rc.ActionReason, rc.DeposedKey != "", map[int]bool{}
	for _, path := range decode[[][]string](rc.Change.ReplacePaths) {
		if len(path) > 0 && !slices.Contains(c.causes, path[0]) {
			c.causes = append(c.causes, path[0])
		}
	}
}

func changesOf(plan *tfjson.Plan, guests *dialect.Planned) []*change {
	var changes []*change
	planned := map[string]bool{}
	for _, rc := range plan.ResourceChanges {
		if rc.Change == nil {
			continue
		}
		c := changeOf(guests, rc.ProviderName, rc.Type, rc.Mode, encode(rc.Change.Before), encode(rc.Change.After))
		if c == nil {
			continue
		}
		c.describe(rc)
		for i, unknown := range decode[struct {
			Networks []struct{ Name, Bridge, VLAN bool }
		}](rc.Change.AfterUnknown).Networks {
			c.adrift[i] = unknown.Name || unknown.Bridge || unknown.VLAN
		}
		changes, planned[rc.Address+" "+rc.DeposedKey] = append(changes, c), true
	}
	if plan.PriorState != nil && plan.PriorState.Values != nil {
		changes = append(changes, untargeted(plan.PriorState.Values.RootModule, planned, guests)...)
	}
	return changes
}

// untargeted returns the resources of the state that -target keeps out of the plan.
func untargeted(module *tfjson.StateModule, planned map[string]bool, guests *dialect.Planned) (changes []*change) {
	if module == nil {
		return nil
	}
	for _, r := range module.Resources {
		if planned[r.Address+" "+r.DeposedKey] {
			continue
		}
		v := encode(r.AttributeValues)
		if c := changeOf(guests, r.ProviderName, r.Type, r.Mode, v, v); c != nil {
			c.address, c.actions, c.deposed = r.Address, tfjson.Actions{tfjson.ActionNoop}, r.DeposedKey != ""
			changes = append(changes, c)
		}
	}
	for _, child := range module.ChildModules {
		changes = append(changes, untargeted(child, planned, guests)...)
	}
	return changes
}

// decode reads a value that terraform-json left untyped. A part of another shape,
// such as the true that stands for an unknown list, stays zero.
func decode[T, Raw any](raw Raw) (v T) {
	_ = json.Unmarshal(encode(raw), &v)
	return v
}

// encode cannot fail, as raw came from JSON.
func encode[Raw any](raw Raw) json.RawMessage {
	data, _ := json.Marshal(raw)
	return data
}
