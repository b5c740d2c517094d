package telmate

import (
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/wording"
)

// rewrite decides what has changed, and whether that needs a new guest. The SDK's plan
// compares spellings, and pairs blocks by position.
func (t *guestType) rewrite(c *dialect.Call) ([]string, error) {
	state, config := c.Prior(), c.Config()
	planned := t.withComputed(c, state, c.Planned(), config)
	if state.IsNull() {
		c.Change.Planned = planned.Attributes()
		return nil, t.check(planned, true)
	}
	past, name := t.historyOf(c), "guest "+state.Get("vmid").Text()
	prior := t.adopt(past, state, planned)
	if past.imported && t.kind == machine.Container && config.Get("unprivileged").IsNull() {
		planned = planned.With("unprivileged", prior.Get("unprivileged"))
	}
	if was, now := prior.Get("unprivileged").Bool(), planned.Get("unprivileged"); now.Raw == !was && !given("clone")(planned) && (past.imported || pveguest.IsConverted(c)) {
		return nil, pveguest.ErrPrivileges(was)
	}
	planned, changed, left := t.settle(past, prior, planned)
	if len(left) > 0 && past.isGuess {
		c.Warn("Some settings of "+name+" are left as they are", "Its files do not have its %s, which may be its template's. "+
			"To be rid of one, remove it in Proxmox.", wording.Series(left))
	}
	if len(changed) == 0 && !c.Private.Unfinished && !c.Private.Incomplete {
		c.Change.Planned = c.Change.Prior
		return nil, nil
	}
	c.Change.Planned = t.withOpenOutputs(planned, changed).Attributes()
	replace, late := t.consequences(prior, planned, changed)
	if len(replace) > 0 {
		return replace, nil
	} else if len(late) > 0 {
		c.Warn("A change has no effect on "+name, "%s matters only when a guest is made, and this one is kept. To make it anew, apply with -replace.", wording.Series(late))
	}
	return nil, t.check(planned, false)
}

// withComputed gives each block in a list the computed values of the one that had its key.
func (t *guestType) withComputed(c *dialect.Call, prior, planned, config tree) tree {
	if t.numbersDisks() {
		planned = planned.With("disk", numberDisks(c, prior.Get("disk"), planned.Get("disk"), config.Get("disk")))
	}
	completed := planned.Copy()
	for _, r := range t.rows {
		was, now := prior.Get(r.name), planned.Get(r.name)
		switch asked := config.Get(r.name); {
		case r.has(computed) && !r.has(output) && !prior.IsNull() && (asked.IsUnset() || r.name == "vmid" && !asked.IsUnknown() && asked.Int() <= 0):
			now = was
		case r.name == "vmid" && asked.Int() <= 0:
			now = dialect.UnknownTree()
		case r.keyOf != nil && !now.IsUnknown():
			items := now.Items()
			for i, item := range items {
				var old tree
				for j, candidate := range was.Items() {
					if r.keyOf(j, candidate) == r.keyOf(i, item) && !r.isGap(candidate) {
						old = candidate
					}
				}
				items[i] = r.inherit(old, item, asked.Item(i))
			}
			now = dialect.ListOf(items)
		}
		completed[r.name] = now.Raw
	}
	return dialect.TreeOf(completed)
}

func (r row) inherit(old, item, asked tree) tree {
	for _, inner := range r.rows {
		if !inner.has(computed) || !asked.Get(inner.name).IsUnset() || inner.name == "slot" {
			continue
		} else if item = item.With(inner.name, old.Get(inner.name)); old.IsNull() {
			item = item.With(inner.name, dialect.UnknownTree())
		}
	}
	return item
}

// numberDisks gives each disk of 2.x the number of its place, unless it names a slot that the state has,
// or the state has just as many.
func numberDisks(c *dialect.Call, was, now, asked tree) tree {
	if now.IsUnknown() {
		return now
	}
	disks := now.Items()
	for i, disk := range disks {
		slot := asked.Item(i).Get("slot")
		isOld := func(old tree) bool { return joined(old.Get("type"), old.Get("slot")) == joined(disk.Get("type"), slot) }
		if slot.IsNull() && len(was.Items()) == len(disks) {
			slot = was.Item(i).Get("slot")
		}
		if !slices.ContainsFunc(was.Items(), isOld) {
			if asked.Item(i).Get("slot").Text() != "" && slot.Int() != i {
				c.Warn("A disk's slot has no effect", "Disk block number %d has slot = %d, and is slot %d: upstream goes by the order of the blocks too.", i+1, slot.Int(), i)
			}
			slot = dialect.TreeOf(i)
		}
		disks[i] = disk.With("slot", slot)
	}
	return dialect.ListOf(disks)
}

// adopt returns the state of an imported guest with what only its files can tell.
func (t *guestType) adopt(past history, prior, planned tree) tree {
	if !past.imported {
		return prior
	}
	for _, r := range t.rows {
		now := planned.Get(r.name)
		switch {
		case now.IsOpen() && !r.has(born), r.has(computed), r.name == "force_recreate_on_change_of", r.name == "target_node":
		case r.name == "target_nodes":
			if slices.Contains(nodesOf(planned), prior.Get("target_node").Text()) && !now.IsUnset() {
				prior = prior.With(r.name, now).With("target_node", planned.Get("target_node"))
			}
		case !r.isBound(), r.has(unread) && past.inherits(r.key):
			prior = prior.With(r.name, now)
		}
	}
	return prior.With("timeouts", planned.Get("timeouts"))
}

// settle keeps the state's values for each group that means the same. It names the other
// groups, and the keys that the files lack and that stay.
func (t *guestType) settle(past history, prior, planned tree) (settled tree, changed, left []string) {
	attributes := planned.Copy()
	for _, rows := range t.groups() {
		same, kept := t.compare(past, rows, prior, planned)
		if left = append(left, kept...); !same {
			changed = append(changed, rows[0].groupName())
			continue
		}
		for _, r := range rows {
			if !r.has(output) || r.name != t.touch {
				attributes[r.name] = prior.Get(r.name).Raw
			}
		}
	}
	if !prior.Get("timeouts").Equal(planned.Get("timeouts")) {
		changed = append(changed, "timeouts")
	}
	return dialect.TreeOf(attributes), changed, left
}

func (t *guestType) compare(past history, rows []row, prior, planned tree) (same bool, left []string) {
	if r := rows[0]; !r.isBound() {
		was, now := prior.Get(r.name), planned.Get(r.name)
		if r.name == "target_nodes" {
			return !now.IsOpen() && slices.Equal(nodesOf(prior), nodesOf(planned)) || was.IsUnset() && now.IsUnset(), nil
		}
		return r.has(output) || !now.IsUnknown() && (r.textOf(was) == r.textOf(now) || r.has(born) && now.IsUnset()), nil
	}
	before, want := encode(rows, prior), encode(rows, planned)
	same = !want.partial
	for _, key := range before.union(want) {
		switch was, now := before.keys[key], want.keys[key]; {
		case now.isIgnored(), was.means(t.kind, key, now):
		case now.exists(), !past.spares(key, was):
			same = false
		case past.inherits(key) && was.traits&stays == 0 && key != powerKey:
			left = append(left, strings.TrimPrefix(key, "@"))
		}
	}
	return same, left
}

// consequences returns the changed arguments that need a new guest, and those that have had their only effect.
func (t *guestType) consequences(prior, planned tree, changed []string) (replace, late []string) {
	for _, r := range t.rows {
		switch {
		case !slices.Contains(changed, r.name):
		case r.name == "vmid", r.has(remakes) && given(r.name)(prior) && given(r.name)(planned):
			replace = append(replace, r.name)
		case r.has(born):
			late = append(late, r.name)
		}
	}
	return replace, late
}

// withOpenOutputs leaves unknown what the changed groups may give another value.
func (t *guestType) withOpenOutputs(planned tree, changed []string) tree {
	for names, causes := range map[string]string{
		"current_node":            "target_node target_nodes",
		"unused":                  "mountpoint",
		"unused_disk linked_vmid": "disks tpm_state",

		"default_ipv4_address default_ipv6_address ssh_host ssh_port": "power_state hastate network ipconfig0 agent define_connection_info " +
			"skip_ipv4 skip_ipv6 ssh_forward_ip",
	} {
		for name := range strings.FieldsSeq(names) {
			if _, declared := planned.Attributes()[name]; declared && slices.ContainsFunc(strings.Fields(causes), func(cause string) bool { return slices.Contains(changed, cause) }) {
				planned = planned.With(name, dialect.UnknownTree())
			}
		}
	}
	return planned
}

// check refuses what no guest can be given.
func (t *guestType) check(planned tree, isNew bool) error {
	want := encode(t.rows, planned)
	faults := want.faults
	if isNew && t.kind == machine.Container && !given("clone", "ostemplate")(planned) {
		faults.Add(machine.Argf("ostemplate", "a container is made from a template file or from another container: set ostemplate or clone"))
	}
	if planned.Get("hastate").Text() == "started" && want.keys[powerKey].options[wholeValue] == "stopped" {
		faults.Add(machine.Argf("hastate", `HA keeps a VM running that is to be stopped: set hastate = "stopped", or let it run`))
	}
	for _, key := range want.union(want) {
		if s := want.keys[key]; s.options[typeOption] == aDisk && !s.open && s.options[directOption] != "" && s.options[deviceOption] == "" {
			faults.Add(machine.Argf(s.path, "the passthrough disk in %s names no device: set disk_file", key))
		} else if pveguest.FamilyOf(key) == "hostpci" && !s.open && s.options["host"]+s.options["mapping"] == "" {
			faults.Add(machine.Argf(s.path, "%s names no device: set %s", key, since(t.release, v3_0_1rc5, "host", "raw_id or mapping_id")))
		}
	}
	return faults.Err()
}
