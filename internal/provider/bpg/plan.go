package bpg

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/reconcile"
	"github.com/guestform/guestform/internal/wording"
)

const passwordPath = "initialization.user_account.password"

// rewrite decides what has changed, and whether that needs a new guest.
func (t *guestType) rewrite(c *dialect.Call) ([]string, error) {
	config, planned := value{c.Change.Config}, value{c.Change.Planned}
	s := &settler{imported: c.Private.Notes[importedNote] != ""}
	if config.get("cdrom.enabled").raw == false && (value{c.Change.Prior}).get("cdrom.enabled").raw != false {
		c.Warn("cdrom.enabled has no effect", "%s", emptyCDROM)
	}
	if c.Change.Prior == nil {
		planned = s.rows(t.rows, value{}, planned, config, "")
		c.Change.Planned = t.withListedMACs(planned, config).attributes()
		return nil, t.checkNew(planned)
	}
	state := value{c.Change.Prior}
	name, prior := fmt.Sprint("guest ", state.get("id").text()), state
	if !state.has("clone") && config.has("clone") {
		prior = disown(t.rows, state, planned, true)
		if left := t.differences(state, prior); len(left) > 0 {
			c.Warn("Some settings of "+name+" are taken as its template's", "Its files say that it is a clone, and leave out all or part of its %s. "+
				"Those stay as they are. The next change to the guest takes them out of the state.", wording.Series(left))
		}
		if s.imported {
			prior = prior.with("clone", planned.get("clone"))
		} else {
			s.late = append(s.late, "clone")
		}
	}
	if t.kind == machine.VM && prior.get(passwordPath).text() == maskedPassword && keepsPassword(c.Private.Notes[passwordNote], planned.get(passwordPath)) {
		planned = withPassword(planned, maskedPassword)
	}
	if planned.get("template").bool() && prior.get("template").bool() {
		planned = planned.with("started", prior.get("started"))
	}
	planned = s.rows(t.rows, prior, planned, config, "")
	for _, output := range t.outputs.Names() {
		if output != "idmap" && (output != t.addresses[1] || !c.Private.Unfinished && !c.Private.Incomplete) {
			planned = planned.with(output, state.get(output))
		}
	}
	if listed := config.get("mac_addresses"); !listed.isUnset() && !isOpen(listed) && !containsMACs(state, listed) {
		c.Warn("mac_addresses changes nothing on "+name, "It lists an address that the VM does not have. Set network_device.mac_address to change one.")
	}
	if planned.equal(prior) {
		c.Change.Planned = c.Change.Prior
		return nil, nil
	}
	c.Change.Planned = t.withOpenAddresses(prior, planned).attributes()
	if id := planned.get("vm_id"); id.isUnknown() || id.text() != prior.get("vm_id").text() && id.text() != prior.get("id").text() {
		s.replace = append(s.replace, "vm_id")
	}
	if was, now := prior.get("unprivileged"), planned.get("unprivileged"); !now.equal(was) && !planned.has("clone") && !s.imported && c.Private.Notes[convertedNote] == "" {
		s.replace = append(s.replace, "unprivileged")
	}
	if len(s.replace) > 0 {
		return s.replace, nil
	} else if len(s.late) > 0 {
		c.Warn("A change has no effect on "+name, "%s matters only when a guest is made, and this one is kept. To make it anew, apply with -replace.",
			wording.Series(slices.Compact(s.late)))
	}
	return nil, checkFixed(prior, planned)
}

// differences names the top-level arguments in which two states differ.
func (t *guestType) differences(x, y value) (names []string) {
	for _, a := range t.rows {
		if one, other := x.get(a.name), y.get(a.name); !one.equal(other) && (!one.isUnset() || !other.isUnset()) {
			names = append(names, a.name)
		}
	}
	return names
}

// keepsPassword reports whether a VM that has a password is to keep it. Without a seal,
// as in a state of upstream's, there is no telling a new one from the old.
func keepsPassword(seal string, want value) bool {
	return seal == "" || want.text() == maskedPassword || !want.isUnknown() && reconcile.MatchesSecret(seal, want.text())
}

func withPassword(planned value, password string) value {
	init := planned.get("initialization").item(0)
	if !init.has("user_account") {
		return planned
	}
	account := init.get("user_account").item(0).with("password", value{password})
	return planned.with("initialization", listOf([]value{init.with("user_account", listOf([]value{account}))}))
}

// withListedMACs gives a new VM's devices the addresses in mac_addresses, if that has one for each.
func (t *guestType) withListedMACs(planned, config value) value {
	devices, listed := planned.get(t.nics).items(), config.get("mac_addresses").items()
	if len(listed) == 0 || len(listed) != len(devices) {
		return planned
	}
	for i, device := range devices {
		if config.get(t.nics).item(i).get("mac_address").isUnset() && !listed[i].isUnset() {
			devices[i] = device.with("mac_address", listed[i])
		}
	}
	return planned.with(t.nics, listOf(devices))
}

func containsMACs(state, listed value) bool {
	have := state.get("mac_addresses").items()
	for _, device := range state.get("network_device").items() {
		have = append(have, device.get("mac_address"))
	}
	return !slices.ContainsFunc(listed.items(), func(mac value) bool {
		return !slices.ContainsFunc(have, func(other value) bool { return strings.EqualFold(mac.text(), other.text()) })
	})
}

// withOpenAddresses leaves the guest's addresses unknown if the change may give it others.
func (t *guestType) withOpenAddresses(prior, planned value) value {
	changed := func(path string) bool {
		was, now := prior.get(path), planned.get(path)
		return !was.equal(now) && (!was.isUnset() || !now.isUnset())
	}
	if slices.ContainsFunc([]string{"started", "template", t.nics, "initialization.ip_config", "agent.enabled"}, changed) {
		for _, name := range t.addresses {
			planned = planned.with(name, unknownValue())
		}
	}
	if t.kind == machine.VM && changed(t.nics) {
		planned = planned.with("mac_addresses", unknownValue())
	}
	return planned
}

// checkNew refuses what no new guest can be made from.
func (t *guestType) checkNew(planned value) error {
	var faults machine.Faults
	account := planned.get("initialization.user_account")
	switch cloned := planned.has("clone"); {
	case t.kind != machine.Container:
	case planned.get("clone").isUnset() && planned.get("operating_system").isUnset():
		faults.Add(machine.Argf("operating_system", "a container is made from a template file or from another container: add an operating_system block or a clone block"))
	case cloned && !planned.get("operating_system.template_file_id").isUnset():
		faults.Add(machine.Argf("operating_system", "a clone has the system of its original: remove operating_system, or else clone"))
	case cloned && (!account.get("keys").isUnset() || !account.get("password").isUnset()):
		faults.Add(machine.Argf("initialization.0.user_account", "Proxmox cannot give a cloned container keys or a password: remove user_account, and put them in the original"))
	}
	faults.Add(checkDevices(planned))
	return faults.Err()
}

// checkFixed refuses the changes that neither the guest can take, nor replace it.
func checkFixed(prior, planned value) error {
	var faults machine.Faults
	if prior.get("template").bool() && planned.get("template").raw == false {
		faults.Add(machine.Argf("template", "it is a template, which Proxmox cannot turn back into a guest: set template = true; "+
			"or, to delete it and make a guest, run `guestform taint ADDRESS`"))
	}
	if was, now := prior.get("unprivileged").bool(), planned.get("unprivileged"); now.raw == !was && !planned.has("clone") {
		faults.Add(machine.Argf("unprivileged", "the container has unprivileged = %t, which Proxmox cannot change: write that; "+
			"or, to delete it and make another, run `guestform taint ADDRESS`", was))
	}
	faults.Add(checkDevices(planned))
	return faults.Err()
}

// checkDevices refuses two devices in one slot, and a host device that names none.
func checkDevices(planned value) error {
	var faults machine.Faults
	taken := map[string]string{}
	for _, path := range []string{"disk.interface", "cdrom.interface", "initialization.interface", "hostpci.device", "numa.device", "mount_point.path"} {
		list, by, _ := strings.Cut(path, ".")
		for i, item := range planned.get(list).items() {
			slot := item.get(by).text()
			if other := taken[slot]; other != "" && slot != "" {
				faults.Add(machine.Argf(fmt.Sprint(list, ".", i, ".", by), "%s is taken by a %s block already: give this %s block another %s", slot, other, list, by))
			}
			taken[slot] = list
		}
	}
	for _, path := range []string{"hostpci.id", "usb.host"} {
		list, own, _ := strings.Cut(path, ".")
		for i, item := range planned.get(list).items() {
			if item.get(own).isUnset() && item.get("mapping").isUnset() {
				faults.Add(machine.Argf(fmt.Sprint(list, ".", i), "a %s block names no device: set %s or mapping", list, own))
			}
		}
	}
	return faults.Err()
}

// plan checks a create or a change against the cluster.
func (t *guestType) plan(ctx context.Context, c *dialect.Call, d *schema.ResourceDiff) (plan machine.Plan, err error) {
	var asked *change
	if c.Change.Prior == nil {
		if asked, err = t.creation(ctx, c); err != nil {
			return plan, err
		}
		plan, err = driverOf(c).PlanCreateGuest(ctx, asked.Desired)
	} else {
		ref := t.ref(c.Private.Identity, dialect.Before(d))
		if asked, err = t.alteration(ctx, c, ref); err != nil {
			return plan, err
		}
		plan, err = driverOf(c).PlanUpdateGuest(ctx, ref, asked.Desired)
	}
	plan.Restart, plan.Replace, plan.Notes = asked.arguments(plan.Restart), asked.arguments(plan.Replace), append(asked.notes, plan.Notes...)
	if err == nil && len(plan.Replace) > 0 {
		err = machine.Argf(plan.Replace[0], "Proxmox cannot change %s of a guest that exists: undo the edit; or, to delete it and make another, run `guestform taint ADDRESS`",
			wording.Series(plan.Replace))
		plan.Replace = nil
	}
	return plan, asked.blame(err)
}
