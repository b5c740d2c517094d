package libvirt

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/wording"
)

// NetworkRedefinition is a change of a network's declaration.
type NetworkRedefinition struct {
	ID string
	// Was has no XML if nothing was declared before. Nothing is removed then.
	Was, Want NetworkDefinition
	// Partial says that Want lacks values which are not known until apply.
	Partial bool
}

// networkChange is a NetworkRedefinition, merged into the present definition.
type networkChange struct {
	*conn
	have    network
	next    *etree.Element
	restart bool
}

// liveSections are the parts that libvirt changes in a running network, by their path from
// the root or from an <ip>.
func liveSections() map[string]virt.NetworkUpdateSection {
	return map[string]virt.NetworkUpdateSection{
		"dns/host": virt.NetworkSectionDNSHost, "dns/txt": virt.NetworkSectionDNSTxt, "dns/srv": virt.NetworkSectionDNSSrv,
		"portgroup": virt.NetworkSectionPortgroup, "dhcp/host": virt.NetworkSectionIPDhcpHost, "dhcp/range": virt.NetworkSectionIPDhcpRange,
	}
}

func (d *Driver) prepareNetworkChange(ctx context.Context, r NetworkRedefinition) (u networkChange, err error) {
	var was, want *etree.Element
	if want, err = parseNetwork(r.Want.XML); err == nil && r.Was.XML != "" {
		was, err = parseNetwork(r.Was.XML)
	}
	if err == nil {
		u.conn, err = d.connect(ctx)
	}
	if err == nil {
		u.have, err = u.lookupNetwork(r.ID)
	}
	if err != nil {
		return u, err
	}
	own, others := withoutOthersHosts(u.have.def, was, want)
	u.next, _ = xmldoc.Merge(own, was, want)
	keepOneMask(own, u.next)
	addHosts(u.next, others)
	if mode := xmldoc.AttrAt(u.next, "forward", "mode"); mode != xmldoc.AttrAt(u.have.def, "forward", "mode") {
		dropFilledIn(u.next, want, mode == "bridge", u.have.Mode == machine.Bridged)
	}
	u.restart = u.have.Running && (!xmldoc.Equivalent(startupPart(u.have.def), startupPart(u.next)) || repeatsAName(u.have.def, u.next))
	return u, nil
}

// keepOneMask leaves a subnet that has come to have both a netmask and a prefix with the
// new one, or with the old if they are the same.
func keepOneMask(have, next *etree.Element) {
	for _, e := range next.FindElements("*[@netmask][@prefix]") {
		older, newer := "netmask", "prefix"
		if have.FindElement(e.Tag+"[@netmask='"+e.SelectAttrValue("netmask", "")+"']") == nil {
			older, newer = newer, older
		}
		if bits := strconv.Itoa(hostAddress(e).Bits()); bits == e.SelectAttrValue("prefix", "") {
			older = newer
		}
		e.RemoveAttr(older)
	}
}

// dropFilledIn takes out what libvirt has chosen for a network's old mode, and refuses in the new one.
func dropFilledIn(next, want *etree.Element, toHostBridge, fromHostBridge bool) {
	if toHostBridge && want.SelectElement("mac") == nil {
		drop(next, "mac")
	}
	if bridge := next.SelectElement("bridge"); bridge != nil && toHostBridge {
		bridge.RemoveAttr("stp")
		bridge.RemoveAttr("delay")
	} else if bridge != nil && fromHostBridge && xmldoc.AttrAt(want, "bridge", "name") == "" {
		bridge.RemoveAttr("name")
	}
}

// withoutOthersHosts returns a copy of def without the DHCP entries that are in no
// declaration, such as those of domains, and those entries.
func withoutOthersHosts(def *etree.Element, declarations ...*etree.Element) (_ *etree.Element, others []*etree.Element) {
	var declared []dhcpHost
	for _, declaration := range declarations {
		if declaration != nil {
			declared = append(declared, dhcpHosts(declaration)...)
		}
	}
	def = def.Copy()
	hosts := dhcpHosts(def)
	for i, e := range def.FindElements("ip/dhcp/host") {
		if !slices.ContainsFunc(declared, hosts[i].clashes) {
			others = append(others, e.Parent().RemoveChild(e).(*etree.Element))
		}
	}
	return def, others
}

// addHosts gives def the entries that fit one of its subnets.
func addHosts(def *etree.Element, hosts []*etree.Element) {
	for _, host := range hosts {
		address, _ := netip.ParseAddr(host.SelectAttrValue("ip", "")) // libvirt has checked it
		subnets := def.SelectElements("ip")
		if i := slices.IndexFunc(subnets, func(ip *etree.Element) bool { return hostAddress(ip).Contains(address) }); i >= 0 {
			child(subnets[i], "dhcp").AddChild(host)
		}
	}
}

// startupPart returns what libvirt takes up only when a network starts.
func startupPart(def *etree.Element) *etree.Element {
	def = def.Copy()
	drop(def, "title", "description", "metadata")
	for path := range liveSections() {
		for _, e := range slices.Concat(def.FindElements(path), def.FindElements("ip/"+path)) {
			e.Parent().RemoveChild(e)
		}
	}
	return withoutDefaults(def)
}

// withoutDefaults returns a copy of def without what means the same when it is left out.
func withoutDefaults(def *etree.Element) *etree.Element {
	def = def.Copy()
	for path, key := range map[string]string{"dns[@enable='yes']": "enable", "*[@family='ipv4']": "family", "forward[@mode='nat']": "mode"} {
		for _, e := range def.FindElements(path) {
			e.RemoveAttr(key)
		}
	}
	for _, e := range slices.Concat(def.FindElements("dns"), def.FindElements("ip/dhcp"), def.FindElements("options")) {
		if len(e.ChildElements()) == 0 && (len(e.Attr) == 0 || e.Tag == "options") {
			e.Parent().RemoveChild(e)
		}
	}
	return def
}

// repeatsAName reports whether a new DNS host has another's name, which libvirt does not add to a running network.
func repeatsAName(have, next *etree.Element) bool {
	for _, host := range lacking(have.FindElements("dns/host"), next.FindElements("dns/host")) {
		for _, name := range host.SelectElements("hostname") {
			if slices.ContainsFunc(next.FindElements("dns/host/hostname"), func(other *etree.Element) bool { return other.Parent() != host && other.Text() == name.Text() }) {
				return true
			}
		}
	}
	return false
}

// lacking returns those of wanted that have no equivalent in have.
func lacking(have, wanted []*etree.Element) []*etree.Element {
	return slices.DeleteFunc(slices.Clone(wanted), func(e *etree.Element) bool {
		return slices.ContainsFunc(have, func(other *etree.Element) bool { return xmldoc.Equivalent(e, other) })
	})
}

// PlanDefinedNetwork says what UpdateDefinedNetwork would do, and changes nothing.
func (d *Driver) PlanDefinedNetwork(ctx context.Context, r NetworkRedefinition) (plan machine.Plan, err error) {
	u, err := d.prepareNetworkChange(ctx, r)
	if err != nil || !u.restart && !r.Partial {
		return plan, err
	}
	users, err := u.networkUsers(u.have)
	if len(users.running) > 0 && u.have.Running {
		verb := map[bool]string{false: "will", true: "may"}[r.Partial]
		plan.Notef(fmt.Sprintf("Network %q %s restart under running domains", u.have.Name, verb),
			"That drops the links of %s for a moment. A guest takes up a new subnet or domain when it next asks DHCP, and a new MTU when it restarts.",
			wording.ListOrNone(users.running))
	}
	return plan, err
}

// SatisfiesNetwork reports whether r would leave the network's definition as it is.
func (d *Driver) SatisfiesNetwork(ctx context.Context, r NetworkRedefinition) (bool, error) {
	u, err := d.prepareNetworkChange(ctx, r)
	return err == nil && !r.Partial && xmldoc.Equivalent(withoutDefaults(u.have.def), withoutDefaults(u.next)), err
}

// UpdateDefinedNetwork changes a network in place, and starts it if it is stopped. If it
// must restart, it gets its guests back; if it then does not start, its old definition too.
func (d *Driver) UpdateDefinedNetwork(ctx context.Context, r NetworkRedefinition) (DefinedNetwork, []machine.Note, error) {
	defer d.locks.lock(networksLock)()
	u, err := d.prepareNetworkChange(ctx, r)
	if err != nil {
		return DefinedNetwork{}, nil, err
	}
	// The stored definition changes last, so that a plan shows the change until it is in force.
	if u.restart {
		err = u.stopIfAccepted()
	} else if u.have.Running {
		err = u.changeLive()
	}
	if err != nil {
		return DefinedNetwork{}, nil, err
	}
	n, err := u.storeNetwork(u.next, r.Want.Autostart)
	if err != nil {
		var again error
		if n, again = u.storeNetwork(u.have.def, &u.have.Autostart); again != nil {
			return DefinedNetwork{}, nil, errors.Join(err, fmt.Errorf("it does not start with its old definition either: %w", again))
		}
		err = fmt.Errorf("%w\nIt runs with its old definition", err)
	}
	if !u.restart && u.have.Running {
		return n.defined(), nil, err
	}
	notes, unplugged := u.plugInAgain(n)
	return n.defined(), notes, errors.Join(err, unplugged)
}

// stopIfAccepted lets libvirt see the new definition first, so that one which it refuses costs no restart.
func (u networkChange) stopIfAccepted() error {
	if _, err := u.rpc.NetworkDefineXML(render(u.next)); err != nil {
		return fmt.Errorf("libvirt refused the network's definition: %w", err)
	}
	_, err := u.rpc.NetworkDefineXML(render(u.have.def))
	if err == nil {
		err = u.rpc.NetworkDestroy(u.have.handle)
	}
	if err != nil {
		return fmt.Errorf("cannot stop it: %w", err)
	}
	return nil
}

func (u networkChange) changeLive() error {
	live, err := u.readNetwork(u.have.handle, 0)
	if err != nil {
		return err
	}
	err = u.changeSections(-1, live.def, u.have.def, u.next)
	running, stored, next := live.def.SelectElements("ip"), u.have.def.SelectElements("ip"), u.next.SelectElements("ip")
	for i := 0; err == nil && i < min(len(running), len(stored), len(next)); i++ {
		err = u.changeSections(i, running[i], stored[i], next[i])
	}
	return err
}

// changeSections does to the running network what tells next from stored. They are its root, or its <ip> with this index.
func (u networkChange) changeSections(index int, running, stored, next *etree.Element) error {
	for path, section := range liveSections() {
		send := func(command virt.NetworkUpdateCommand, e *etree.Element) error {
			if err := u.rpc.NetworkUpdateCompat(u.have.handle, command, section, int32(index), render(e), virt.NetworkUpdateAffectLive); err != nil {
				return fmt.Errorf("libvirt refused the change to %s in the running network: %w", render(e), err)
			}
			return nil
		}
		now, before, after := running.FindElements(path), stored.FindElements(path), next.FindElements(path)
		for _, e := range lacking(lacking(now, before), lacking(after, before)) {
			if section == virt.NetworkSectionDNSHost {
				// libvirt would also match another host that shares a name with it.
				e = element("host", "ip", e.SelectAttrValue("ip", ""))
			}
			if err := send(virt.NetworkUpdateCommandDelete, e); err != nil {
				return err
			}
		}
		for _, e := range lacking(now, lacking(before, after)) {
			if err := send(virt.NetworkUpdateCommandAddLast, e); err != nil {
				return err
			}
		}
	}
	return nil
}

// plugInAgain connects running domains to a network that has just started, whose new
// bridge lacks their taps. The notes name those for which that failed.
func (c *conn) plugInAgain(n network) ([]machine.Note, error) {
	var plan machine.Plan
	err := c.eachOfKind(func(dom virt.Domain, def *etree.Element, live bool) {
		for _, iface := range def.FindElements("./devices/interface") {
			byName := xmldoc.AttrAt(iface, "source", "network") == n.Name
			if !live || n.Bridge == "" || !byName && !n.ownsBridge(xmldoc.AttrAt(iface, "source", "bridge")) {
				continue
			}
			if err := c.replug(dom, iface, n, byName); err != nil {
				plan.Notef(fmt.Sprintf("Domain %q is cut off from network %q", dom.Name, n.Name), "Power it off and on to connect it again. libvirt said: %s", err)
			}
		}
	})
	return plan.Notes, err
}

// replug has a NIC name the network in the other of two ways, and then in its own: libvirt
// moves a tap only when its source changes. The link is down meanwhile, as a hint to the guest.
func (c *conn) replug(dom virt.Domain, iface *etree.Element, n network, byName bool) error {
	for _, step := range []struct{ byName, down bool }{{!byName, true}, {byName, false}} {
		e := iface.Copy()
		kind, name := "bridge", n.Bridge
		if step.byName {
			kind, name = "network", n.Name
		}
		drop(e, "source")
		e.CreateAttr("type", kind)
		add(e, "source", kind, name)
		if step.down {
			child(e, "link").CreateAttr("state", "down")
		}
		if err := c.rpc.DomainUpdateDeviceFlags(dom, render(e), virt.DomainDeviceModifyLive); err != nil {
			return err
		}
	}
	return nil
}
