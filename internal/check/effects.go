package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/guestform/guestform/internal/size"
)

// Action is what happens to a machine or volume.
type Action string

// The actions, from the mildest to the gravest.
const (
	MayRestart Action = "may restart"
	Restart    Action = "restart"
	ShutDown   Action = "shut down"
	Migrate    Action = "migrate"
	DeleteDisk Action = "delete disk"
	Replace    Action = "replace"
	Destroy    Action = "destroy"
)

// Effect is a disruption of a machine or volume that exists.
type Effect struct {
	Action   Action `json:"action"`
	Resource string `json:"resource"`
	// What is "machine" or "volume".
	What   string `json:"what"`
	Name   string `json:"name"`
	Reason string `json:"reason,omitempty"`
	Lost   []Loss `json:"lost,omitempty"`

	change *change
}

// Loss is a disk or a volume whose data is deleted.
type Loss struct {
	// What is "disk" or "volume".
	What string `json:"what"`
	Name string `json:"name"`
	// Size is zero if the state lacks it.
	Size size.Bytes `json:"bytes"`
}

func (l Loss) String() string {
	if l.Size == 0 {
		return fmt.Sprintf("%s %q", l.What, l.Name)
	}
	return fmt.Sprintf("%s %q (%s)", l.What, l.Name, l.Size)
}

// Subject says whom the action befalls, and why.
func (e Effect) Subject() string {
	text := fmt.Sprintf("%s %q (%s)", e.What, e.Name, e.Resource)
	if e.Reason != "" {
		text += ": " + e.Reason
	}
	return text
}

// effectsOf puts the gravest last, next to the prompt.
func effectsOf(changes []*change) (effects []Effect) {
	var doomed []values
	for _, c := range changes {
		if c.what == "volume" && c.deletes() {
			doomed = append(doomed, c.before)
		}
	}
	for _, c := range changes {
		add := func(action Action, reason string, lost ...Loss) {
			effects = append(effects, Effect{action, c.address, c.what, cmp.Or(c.before.Name, c.before.ID), reason, lost, c})
		}
		switch {
		case c.what != "machine" && c.what != "volume":
		case c.actions.Replace():
			add(Replace, c.whyReplaced(), c.losses()...)
		case c.deletes() && c.deposed:
			add(Destroy, "an earlier replacement left it behind", c.losses()...)
		case c.deletes():
			add(Destroy, "", c.losses()...)
		case c.what == "machine" && !c.creates():
			c.inPlace(doomed, add)
		}
	}
	sortEffects(effects)
	return effects
}

func sortEffects(effects []Effect) {
	order := []Action{MayRestart, Restart, ShutDown, Migrate, DeleteDisk, Replace, Destroy}
	slices.SortStableFunc(effects, func(a, b Effect) int {
		return cmp.Compare(slices.Index(order, a.Action), slices.Index(order, b.Action))
	})
}

func (c *change) losses() (lost []Loss) {
	if c.foreign != nil {
		return c.foreign.lost
	} else if c.what == "volume" {
		return []Loss{{"volume", c.before.Name, sizeOf(c.before.Size)}}
	}
	disks := c.before.ownDisks(c.what)
	lost = []Loss{{"disk", rootDisk, disks[rootDisk]}}
	for _, name := range slices.Sorted(maps.Keys(disks)) {
		if name != rootDisk {
			lost = append(lost, Loss{"disk", name, disks[name]})
		}
	}
	return lost
}

// unfinished reports whether a machine is replaced because it is not whole.
func (c *change) unfinished() bool {
	if c.foreign != nil {
		return c.foreign.remade
	}
	return c.what == "machine" && slices.Equal(c.causes, []string{"identity"})
}

func (c *change) whyReplaced() string {
	switch {
	case c.unfinished():
		return "an interrupted run left it half made or half deleted"
	case c.reason == tfjson.ActionReasonReplaceBecauseTainted:
		return "it is tainted"
	case len(c.causes) > 0:
		return "for the change to " + series(c.causes)
	case c.reason == tfjson.ActionReasonReplaceByTriggers:
		return "for its replace_triggered_by"
	case c.reason == tfjson.ActionReasonReplaceByRequest:
		return "as -replace asks"
	}
	return ""
}

// inPlace adds the effects on a machine that stays. doomed are the volumes that
// the plan deletes.
func (c *change) inPlace(doomed []values, add func(Action, string, ...Loss)) {
	steps := c.verdict.Steps
	var lost []Loss
	for _, d := range steps.Lost {
		lost = append(lost, Loss{"disk", d.Name, d.Size})
	}
	// The first is the boot disk, if any is its own.
	own := c.losses()
	own = own[min(1, len(own)):]
	if c.verdict.What == "" && c.after.Disks != nil {
		// Without the hypervisor's word, the plan still shows which disks leave.
		lost = slices.DeleteFunc(slices.Clone(own), func(l Loss) bool { return c.after.Disks[l.Name].Size != "" })
	}
	if len(lost) > 0 {
		add(DeleteDisk, "", lost...)
	} else if len(own) > 0 && slices.Contains(c.verdict.Open, "disks") {
		add(DeleteDisk, "only those that disks turns out to lack, which is not known until apply", own...)
	}
	if move := steps.Migrate; move != nil {
		how := map[bool]string{true: ", and keeps running"}[move.Live]
		if move.Restart {
			how = ", and is off meanwhile"
		}
		add(Migrate, fmt.Sprintf("from %s to %s%s", move.From, move.To, how))
	}
	loses := slices.IndexFunc(doomed, func(v values) bool {
		return v.URL == c.before.URL && slices.ContainsFunc(slices.Collect(maps.Values(c.before.Disks)), func(d disk) bool { return d.Volume != "" && d.Volume == v.ID })
	})
	switch open := c.verdict.Open; {
	case len(steps.Restart) > 0:
		add(Restart, "for the change to "+series(steps.Restart))
	case !c.before.Running:
	case c.actions.Update() && !c.after.Running && !slices.Contains(open, "running"):
		add(ShutDown, map[bool]string{true: "it has running = false"}[c.foreign == nil])
	case loses >= 0:
		add(Restart, fmt.Sprintf("to let go of volume %q", doomed[loses].Name))
	case len(open) > 0:
		add(MayRestart, "that depends on "+series(open)+", not known until apply")
	case len(steps.Unplug) > 0:
		add(MayRestart, "only if the guest does not let go of disk "+series(steps.Unplug))
	}
}
