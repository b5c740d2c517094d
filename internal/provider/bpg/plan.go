package bpg

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/reconcile"
	"github.com/guestform/guestform/internal/wording"
)

const passwordPath = "initialization.user_account.password"

// rewrite decides what has changed, and whether that needs a new guest.
func (t *guestType) rewrite(c *dialect.Call) ([]string, error) {
	config, planned := c.Config(), c.Planned()
	s := &settler{imported: c.Private.Notes[importedNote] != ""}
	if config.Get("cdrom.enabled").Raw == false && c.Prior().Get("cdrom.enabled").Raw != false {
		c.Warn("cdrom.enabled has no effect", "%s", emptyCDROM)
	}
	if c.Change.Prior == nil {
		planned = s.rows(t.rows, value{}, planned, config, "")
		c.Change.Planned = t.withListedMACs(planned, config).Attributes()
		return nil, t.checkNew(planned)
	}
	state := c.Prior()
	name, prior := fmt.Sprint("guest ", state.Get("id").Text()), state
	if !state.Has("clone") && config.Has("clone") {
		prior = disown(t.rows, state, planned, true)
		if left := t.differences(state, prior); len(left) > 0 {
			c.Warn("Some settings of "+name+" are taken as its template's", "Its files say that it is a clone, and leave out all or part of its %s. "+
				"Those stay as they are. The next change to the guest takes them out of the state.", wording.Series(left))
		}
		if s.imported {
			prior = prior.With("clone", planned.Get("clone"))
		} else {
			s.late = append(s.late, "clone")
		}
	}
	if t.kind == machine.VM && prior.Get(passwordPath).Text() == maskedPassword && keepsPassword(c.Private.Notes[passwordNote], planned.Get(passwordPath)) {
		planned = withPassword(planned, maskedPassword)
	}
	if planned.Get("template").Bool() && prior.Get("template").Bool() {
		planned = planned.With("started", prior.Get("started"))
	}
	planned = s.rows(t.rows, prior, planned, config, "")
	for _, output := range t.outputs.Names() {
		if output != "idmap" && (output != t.addresses[1] || !c.Private.Unfinished && !c.Private.Incomplete) {
			planned = planned.With(output, state.Get(output))
		}
	}
	if listed := config.Get("mac_addresses"); !listed.IsUnset() && !listed.IsOpen() && !containsMACs(state, listed) {
		c.Warn("mac_addresses changes nothing on "+name, "It lists an address that the VM does not have. Set network_device.mac_address to change one.")
	}
	if planned.Equal(prior) {
		c.Change.Planned = c.Change.Prior
		return nil, nil
	}
	c.Change.Planned = t.withOpenAddresses(prior, planned).Attributes()
	if id := planned.Get("vm_id"); id.IsUnknown() || id.Text() != prior.Get("vm_id").Text() && id.Text() != prior.Get("id").Text() {
		s.replace = append(s.replace, "vm_id")
	}
	if was, now := prior.Get("unprivileged"), planned.Get("unprivileged"); !now.Equal(was) && !planned.Has("clone") && !s.imported && !pveguest.IsConverted(c) {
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
		if one, other := x.Get(a.name), y.Get(a.name); !one.Equal(other) && (!one.IsUnset() || !other.IsUnset()) {
			names = append(names, a.name)
		}
	}
	return names
}

// keepsPassword reports whether a VM that has a password is to keep it. Without a seal,
// as in a state of upstream's, there is no telling a new one from the old.
func keepsPassword(seal string, want value) bool {
	return seal == "" || want.Text() == maskedPassword || !want.IsUnknown() && reconcile.MatchesSecret(seal, want.Text())
}

func withPassword(planned value, password string) value {
	init := planned.Get("initialization").Item(0)
	if !init.Has("user_account") {
		return planned
	}
	account := init.Get("user_account").Item(0).With("password", dialect.TreeOf(password))
	return planned.With("initialization", dialect.ListOf([]value{init.With("user_account", dialect.ListOf([]value{account}))}))
}

// withListedMACs gives a new VM's devices the addresses in mac_addresses, if that has one for each.
func (t *guestType) withListedMACs(planned, config value) value {
	devices, listed := planned.Get(t.nics).Items(), config.Get("mac_addresses").Items()
	if len(listed) == 0 || len(listed) != len(devices) {
		return planned
	}
	for i, device := range devices {
		if config.Get(t.nics).Item(i).Get("mac_address").IsUnset() && !listed[i].IsUnset() {
			devices[i] = device.With("mac_address", listed[i])
		}
	}
	return planned.With(t.nics, dialect.ListOf(devices))
}

func containsMACs(state, listed value) bool {
	have := state.Get("mac_addresses").Items()
	for _, device := range state.Get("network_device").Items() {
		have = append(have, device.Get("mac_address"))
	}
	return !slices.ContainsFunc(listed.Items(), func(mac value) bool {
		return !slices.ContainsFunc(have, func(other value) bool { return strings.EqualFold(mac.Text(), other.Text()) })
	})
}

// withOpenAddresses leaves the guest's addresses unknown if the change may give it others.
func (t *guestType) withOpenAddresses(prior, planned value) value {
	changed := func(path string) bool {
		was, now := prior.Get(path), planned.Get(path)
		return !was.Equal(now) && (!was.IsUnset() || !now.IsUnset())
	}
	if slices.ContainsFunc([]string{"started", "template", t.nics, "initialization.ip_config", "agent.enabled"}, changed) {
		for _, name := range t.addresses {
			planned = planned.With(name, dialect.UnknownTree())
		}
	}
	if t.kind == machine.VM && changed(t.nics) {
		planned = planned.With("mac_addresses", dialect.UnknownTree())
	}
	return planned
}

// checkNew refuses what no new guest can be made from.
func (t *guestType) checkNew(planned value) error {
	var faults machine.Faults
	account := planned.Get("initialization.user_account")
	switch cloned := planned.Has("clone"); {
	case t.kind != machine.Container:
	case planned.Get("clone").IsUnset() && planned.Get("operating_system").IsUnset():
		faults.Add(machine.Argf("operating_system", "a container is made from a template file or from another container: add an operating_system block or a clone block"))
	case cloned && !planned.Get("operating_system.template_file_id").IsUnset():
		faults.Add(machine.Argf("operating_system", "a clone has the system of its original: remove operating_system, or else clone"))
	case cloned && (!account.Get("keys").IsUnset() || !account.Get("password").IsUnset()):
		faults.Add(machine.Argf("initialization.0.user_account", "Proxmox cannot give a cloned container keys or a password: remove user_account, and put them in the original"))
	}
	faults.Add(checkDevices(planned))
	return faults.Err()
}

// checkFixed refuses the changes that neither the guest can take, nor replace it.
func checkFixed(prior, planned value) error {
	var faults machine.Faults
	if prior.Get("template").Bool() && planned.Get("template").Raw == false {
		faults.Add(machine.Argf("template", "it is a template, which Proxmox cannot turn back into a guest: set template = true; "+
			"or, to delete it and make a guest, run `guestform taint ADDRESS`"))
	}
	if was, now := prior.Get("unprivileged").Bool(), planned.Get("unprivileged"); now.Raw == !was && !planned.Has("clone") {
		faults.Add(pveguest.ErrPrivileges(was))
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
		for i, item := range planned.Get(list).Items() {
			slot := item.Get(by).Text()
			if other := taken[slot]; other != "" && slot != "" {
				faults.Add(machine.Argf(fmt.Sprint(list, ".", i, ".", by), "%s is taken by a %s block already: give this %s block another %s", slot, other, list, by))
			}
			taken[slot] = list
		}
	}
	for _, path := range []string{"hostpci.id", "usb.host"} {
		list, own, _ := strings.Cut(path, ".")
		for i, item := range planned.Get(list).Items() {
			if item.Get(own).IsUnset() && item.Get("mapping").IsUnset() {
				faults.Add(machine.Argf(fmt.Sprint(list, ".", i), "a %s block names no device: set %s or mapping", list, own))
			}
		}
	}
	return faults.Err()
}

// plan checks a create or a change against the cluster.
func (t *guestType) plan(ctx context.Context, c *dialect.Call, d *schema.ResourceDiff) (machine.Plan, error) {
	ref := t.ref(c.Private.Identity, dialect.Before(d))
	asked, err := t.request(ctx, c, ref)
	if err != nil {
		return machine.Plan{}, err
	}
	return asked.Plan(ctx, c, ref, asked.argumentOf)
}
