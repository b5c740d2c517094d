package libvirt08

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
)

// rewriteDomain plans what the SDK cannot. That hands each computed value on by its place
// in a list, whatever has become of the block, and knows no two spellings of one thing.
func rewriteDomain(c *dialect.Call) (replace []string, err error) {
	had, err := load[domain](c.Change.Prior)
	if err != nil {
		return nil, err
	}
	given, err := load[domain](c.Change.Config)
	if err != nil {
		return nil, err
	}
	planned, config := c.Change.Planned, c.Config()
	if !config.Get("network_interface").IsUnknown() {
		planNICs(c, had, given)
	}
	if !config.Get("disk").IsUnknown() {
		planWWNs(c, had, given)
	}
	if had.ID == "" {
		return nil, nil
	}
	if given.Machine != "" && isVersionOf(had.Machine, given.Machine) {
		planned["machine"] = had.Machine
	}
	// What libvirt or the old stylesheet has chosen is chosen again.
	restyled := config.Get("xml").IsOpen() || !virtshared.SameStylesheet(only(had.XML).XSLT, only(given.XML).XSLT) && c.Private.Notes[importedNote] == ""
	if _, isBlock := planned["cpu"].([]any); isBlock && restyled && config.Get("cpu").IsUnset() {
		planned["cpu"] = []any{}
	}
	if config.Get("nvram").IsUnset() && given.Firmware == "" && had.Firmware != "" && !config.Get("firmware").IsUnknown() {
		planned["nvram"] = []any{}
	}
	if same, err := changesNothing(c, had); err != nil || !same {
		return nil, err
	}
	c.Change.Planned = c.Change.Prior
	return nil, nil
}

// matchNICs returns the NIC that each block has been, or the zero NIC: that with its MAC,
// else one with its plug, else the one that was in its place.
func matchNICs(had, given []nic) []nic {
	matched, taken := make([]nic, len(given)), map[int]bool{}
	for _, is := range []func(i, j int) bool{
		func(i, j int) bool { return strings.EqualFold(given[i].MAC, had[j].MAC) },
		func(i, j int) bool {
			return given[i].MAC == "" && given[i].isPluggedAs(had[j]) && len(given[i].Addresses) > 0 && slices.Equal(given[i].Addresses, had[j].Addresses) && len(given) != len(had)
		},
		func(i, j int) bool { return given[i].MAC == "" && given[i].isPluggedAs(had[j]) && i == j },
		func(i, j int) bool { return given[i].MAC == "" && given[i].isPluggedAs(had[j]) },
		func(i, j int) bool { return given[i].MAC == "" && i == j },
	} {
		for i := range given {
			for j := range had {
				if matched[i].MAC == "" && !taken[j] && had[j].MAC != "" && is(i, j) {
					matched[i], taken[j] = had[j], true
				}
			}
		}
	}
	return matched
}

// isPluggedAs compares a block in the files with one in the state, which has a network's name and its id.
func (n nic) isPluggedAs(had nic) bool {
	if n.Network == "" && n.NetworkID != "" {
		return strings.EqualFold(n.NetworkID, had.NetworkID)
	}
	return n.plug() == had.plug()
}

func planNICs(c *dialect.Call, had, given domain) {
	config, planned := c.Config(), c.Planned()
	boots := planned.Get("running").Raw != false && !had.Running
	for i, was := range matchNICs(had.NICs, given.NICs) {
		block, written := planned.Get("network_interface").Item(i).Attributes(), config.Get("network_interface").Item(i)
		if block == nil {
			continue
		}
		// choose plans an argument that the files leave out.
		choose := func(name string, keep bool, old any) {
			switch value := written.Get(name); {
			case value.IsUnknown(), !value.IsUnset() && name != "mac":
				block[name] = value.Raw
			case keep:
				block[name] = old
			case value.IsUnset():
				block[name] = dialect.Unknown{}
			}
		}
		n, exists := given.NICs[i], was.MAC != ""
		stays := exists && n.isPluggedAs(was)
		choose("mac", exists, was.MAC)
		if n.plug().kind == toNetwork || written.Get("network_name").IsUnknown() || written.Get("network_id").IsUnknown() {
			choose("network_name", stays, was.Network)
			choose("network_id", stays, was.NetworkID)
		} else {
			block["network_name"], block["network_id"] = "", ""
		}
		awaited := n.Wait && len(was.Addresses) == 0 && (boots || !was.Wait && had.Running && c.Private.Notes[importedNote] == "")
		freed := c.Private.Notes[was.note()] == fixedAddresses && len(was.Addresses) > 0
		choose("addresses", stays && !awaited && !freed, append([]any{}, mapped(was.Addresses, func(text string) any { return text })...))
		// An entry that has no name of its own gets the domain's.
		kept := !dialect.TreeOf(block["addresses"]).IsOpen() && (len(n.Addresses) == 0 || slices.Equal(n.Addresses, was.Addresses))
		choose("hostname", stays && kept && (was.Hostname != had.Name || given.Name == had.Name), was.Hostname)
	}
}

// planWWNs has a WWN follow its disk.
func planWWNs(c *dialect.Call, had, given domain) {
	config, planned := c.Config().Get("disk"), c.Planned().Get("disk")
	for i, k := range given.Disks {
		block := planned.Item(i).Attributes()
		if block == nil {
			continue
		}
		var was disk
		if j := slices.IndexFunc(had.Disks, func(other disk) bool { return other.source() == k.source() }); j >= 0 {
			was = had.Disks[j]
		}
		switch {
		case k.WWN != "" && sameWWN(k.WWN, was.WWN):
			block["wwn"] = was.WWN
		case !config.Item(i).Get("wwn").IsUnset():
			block["wwn"] = config.Item(i).Get("wwn").Raw
		case config.Item(i).IsOpen() || k.SCSI && !was.SCSI:
			block["wwn"] = dialect.Unknown{}
		case k.SCSI || !was.SCSI:
			block["wwn"] = was.WWN
		default:
			block["wwn"] = ""
		}
	}
}

// changesNothing reports whether the plan only respells the state. After an import, that
// also lacks what a domain does not record.
func changesNothing(c *dialect.Call, had domain) (bool, error) {
	want, err := load[domain](c.Change.Planned)
	if err != nil || c.Planned().IsOpen() || had.Running != want.Running || had.Autostart != want.Autostart {
		return false, err
	}
	sameSheet := virtshared.SameStylesheet(only(had.XML).XSLT, only(want.XML).XSLT)
	if c.Private.Notes[importedNote] == "" {
		return sameSheet && len(had.changedIn(want)) == 0 && had.Agent == want.Agent && had.CloudInit == want.CloudInit && had.Ignition == want.Ignition &&
			spell(had.NICs) == spell(want.NICs) && c.Prior().Get("timeouts").Equal(c.Planned().Get("timeouts")), nil
	}
	if c.Driver == nil || slices.ContainsFunc(want.NICs, func(n nic) bool { was := had.nicWith(n.MAC); return was.Network != "" && n.readdressed(was) }) {
		return false, nil
	} else if sameSheet && len(had.changedIn(want)) == 0 {
		return true, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookTimeout)
	defer cancel()
	u, err := prepare(ctx, c, "")
	if err != nil {
		return false, err
	}
	if !sameSheet {
		// The import took the stylesheet's work for arguments.
		u.Was.XML = ""
	}
	return u.driver.Satisfies(ctx, u.ID, u.Redefinition)
}

// changedIn names the arguments by which the XML of next differs from d's, before any stylesheet.
func (d domain) changedIn(next domain) []string {
	arguments := d.meanings().differ(next.meanings())
	if !slices.Equal(d.Disks, next.Disks) {
		arguments = append(arguments, "disk")
	}
	if !slices.EqualFunc(d.NICs, next.NICs, func(a, b nic) bool { return a.plug() == b.plug() && strings.EqualFold(a.MAC, b.MAC) }) {
		arguments = append(arguments, "network_interface")
	}
	slices.Sort(arguments)
	return arguments
}

func planDomain(ctx context.Context, c *dialect.Call, _ *schema.ResourceDiff) (machine.Plan, error) {
	u, err := prepare(ctx, c, "")
	if err == nil {
		err = u.check(ctx, c)
	}
	if err != nil {
		return machine.Plan{}, err
	}
	plan, err := u.driver.PlanDomain(ctx, u.Redefinition)
	if err != nil {
		return plan, err
	}
	changed := slices.DeleteFunc(u.had.changedIn(u.want), func(name string) bool { return name == "description" || name == "cloudinit" && u.had.CloudInit != "" })
	if sheet := c.Planned().Get("xml"); sheet.IsOpen() || !virtshared.SameStylesheet(only(u.had.XML).XSLT, only(u.want.XML).XSLT) {
		changed = append(slices.DeleteFunc(changed, func(name string) bool { return name == "cpu" && len(u.want.CPU) == 0 }), "xml")
	}
	if len(plan.Restart) > 0 && len(changed) > 0 {
		plan.Restart = changed
	}
	if u.ID != "" && slices.Contains(changed, "coreos_ignition") {
		plan.Notef(fmt.Sprintf("Domain %q will not run its new Ignition file", u.had.Name), "Ignition runs at a disk's first boot only. To run it, replace the domain's boot volume too.")
	}
	if slices.ContainsFunc(u.want.NICs, func(n nic) bool {
		was := u.had.nicWith(n.MAC)
		return was.Network != "" && len(n.Addresses) > 0 && !within(n.Addresses, was.Addresses)
	}) && u.had.Running && u.want.Running && len(plan.Restart) == 0 {
		plan.Notef(fmt.Sprintf("Domain %q keeps its old address for now", u.had.Name), "It gets the new one when it next asks DHCP. To hasten that, run `guestform restart %s`.", u.want.Name)
	}
	return plan, u.noteIdleArguments(ctx, c, &plan)
}

// check finds the faults that need no libvirt to be asked.
func (u change) check(ctx context.Context, c *dialect.Call) error {
	var faults machine.Faults
	config, styled := c.Config(), len(u.want.XML) > 0
	arch, err := u.driver.Architecture(ctx, u.want.Arch)
	if !faults.Add(err) && u.want.Machine != u.had.Machine && u.want.Machine != "" && arch.Machines[u.want.Machine] == "" && config.Get("emulator").IsUnset() {
		faults.Add(machine.Argf("machine", "%s has no machine type %q for %s: `virsh capabilities` lists those that it has", u.driver.URL(), u.want.Machine, arch.Name))
	}
	for i, k := range u.want.Disks {
		if k.source() == "" && !styled && !config.Get("disk").Item(i).IsOpen() {
			faults.Add(machine.Argf(fmt.Sprint("disk.", i), "this disk has no source: set volume_id, file, block_device or url"))
		}
	}
	for i, n := range u.want.NICs {
		at := fmt.Sprint("network_interface.", i)
		if n.plug().kind == "" && !styled && !config.Get("network_interface").Item(i).IsOpen() {
			faults.Add(machine.Argf(at, "this interface is connected to nothing: set network_name, network_id, bridge, macvtap, vepa, private or passthrough"))
		}
		for _, text := range n.Addresses {
			// Nothing but the state takes the addresses of a NIC that is on no network.
			if err := checkAddress(text); err != nil && n.plug().kind == toNetwork {
				faults.Add(&machine.ArgError{Arg: at + ".addresses", Err: err})
			}
		}
	}
	return faults.Err()
}

// noteIdleArguments warns of new values that upstream takes and nothing can act on.
func (u change) noteIdleArguments(ctx context.Context, c *dialect.Call, plan *machine.Plan) error {
	config := c.Config()
	idle := func(argument, format string, a ...any) {
		plan.Notef(fmt.Sprintf("%s of domain %q has no effect", argument, u.want.Name), format, a...)
	}
	if !config.Get("nvram").IsUnset() && config.Get("firmware").IsUnset() && only(u.want.NVRAM) != only(u.had.NVRAM) {
		idle("nvram", "It is used only with firmware.")
	}
	for i, n := range u.want.NICs {
		written := config.Get("network_interface").Item(i)
		if written.IsOpen() || !n.readdressed(u.had.nicWith(n.MAC)) {
			continue
		}
		network, found, err := u.networkOf(ctx, n)
		switch named, fixed := !written.Get("hostname").IsUnset(), !written.Get("addresses").IsUnset(); {
		case err != nil:
			return err
		case !named && !fixed:
		case n.plug().kind != toNetwork || found && len(network.Subnets()) == 0:
			idle(map[bool]string{true: "addresses", false: "hostname"}[fixed], "libvirt runs no DHCP for %s, so only the state has it. Set it in the guest too, as with network_config.", n.plug().name)
		case fixed && found:
			if left := outside(network, n.reservation()); len(left) > 0 {
				idle(left[0].String()+" in addresses", "DHCP gives a NIC one address in each subnet of network %q, which has %s.", network.Name, network.Subnets())
			}
		case len(n.Addresses) == 0 && !n.Wait:
			idle("hostname", "A DHCP entry needs an address: set addresses, or wait_for_lease = true.")
		}
	}
	return nil
}

func outside(network libvirt.DefinedNetwork, r libvirt.Reservation) []netip.Addr {
	held := network.Entries(r)
	return slices.DeleteFunc(r.Addresses, func(a netip.Addr) bool { return slices.Contains(held, a) })
}
