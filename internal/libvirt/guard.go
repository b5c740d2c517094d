package libvirt

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
)

// post is a NIC, and the filter that it should have.
type post struct {
	link
	tag string
	// network is zero if the NIC is on none.
	network network
	// inbound is nil if the NIC takes every connection.
	inbound *machine.Firewall
	// beside are the subnets of the machine's other NICs whose answers must not leave by this one.
	beside []netip.Prefix
}

// posts looks up the networks of g's NICs. A NIC whose network is gone is left
// out, so that it stays as it is.
func (c *conn) posts(g *guest) (all []post, err error) {
	for _, l := range g.links() {
		p := post{link: l, tag: nicTag(g.id(), l.MAC)}
		if l.Network != "" {
			handle, err := c.rpc.NetworkLookupByName(l.Network)
			if err == nil {
				p.network, err = c.readNetwork(handle, virt.NetworkXMLInactive)
			}
			if isCode(err, virt.ErrNoNetwork) {
				continue
			} else if err != nil {
				return nil, fmt.Errorf("cannot read network %q: %w", l.Network, err)
			}
		}
		if p.inbound = machine.Inbound(g.marker.Firewall, p.network.Network); !l.userMode() {
			all = append(all, p)
		}
	}
	for i, p := range all {
		for _, other := range all {
			if other.inbound != nil && other.network.Mode == machine.Routed && p.isWayRound(g) {
				all[i].beside = append(all[i].beside, other.network.CIDR)
			}
		}
	}
	return all, nil
}

// isWayRound reports whether a guest could answer by this NIC, through the host, a
// connection that another's filter refuses. A filter of the user's own is left in place.
func (p post) isWayRound(g *guest) bool {
	return p.inbound == nil && len(p.network.hostAddresses()) > 0 && checkRoomForFilter(g, p.link) == nil
}

func (p post) filtered() bool { return p.inbound != nil || len(p.beside) > 0 }

// filter returns the filter of a NIC that needs one.
func (p post) filter(networks []network) *etree.Element {
	n := p.network
	if p.inbound == nil {
		return sideFilterElement(p.tag, n, p.beside)
	}
	if i := slices.IndexFunc(networks, func(n network) bool { return n.ownsBridge(p.Bridge) }); i >= 0 {
		n = networks[i]
	}
	return filterElement(p.tag, p.inbound, n)
}

// refersRightly reports whether def has the NIC's filter if and only if it needs one.
func (p post) refersRightly(def *etree.Element) bool {
	iface := findInterface(def, p.MAC)
	return iface == nil || (xmldoc.AttrAt(iface, "filterref", "filter") == p.tag) == p.filtered()
}

// refer makes that so, and reports whether it had to change def.
func (p post) refer(def *etree.Element) bool {
	if p.refersRightly(def) {
		return false
	}
	iface := findInterface(def, p.MAC)
	if drop(iface, "filterref"); p.filtered() {
		add(iface, "filterref", "filter", p.tag)
		if isContainer(def) && xmldoc.AttrAt(iface, "target", "dev") == "" {
			child(iface, "target").CreateAttr("dev", vethName(p.MAC))
		}
	}
	return true
}

// port returns the host's end of the NIC, or "" while it has none.
func (p post) port(g *guest) string {
	if g.live == nil || findInterface(g.live, p.MAC) == nil {
		return ""
	}
	return xmldoc.AttrAt(findInterface(g.live, p.MAC), "target", "dev")
}

// guard gives g the names and filters that its marker and its networks call for,
// whatever state it is in and without a restart.
func (c *conn) guard(g *guest) error {
	if c.cfg.Target.Session() || g.marker.Project == "" || g.marker.Declared {
		return nil
	}
	posts, err := c.posts(g)
	if err != nil {
		return err
	}
	// Its steps are short, and it has nothing to wait for.
	ctx := context.Background()
	if err := c.placeNames(ctx, g, posts); err != nil {
		return err
	}
	if err := c.placeFilters(ctx, g, posts); err != nil {
		return err
	}
	return c.confirmFilters(g)
}

func (d *Driver) guardByID(ctx context.Context, id string) error {
	defer d.locks.lock(id)()
	c, g, err := d.load(ctx, id)
	if errors.Is(err, machine.ErrNotFound) || err == nil && g.marker.Deleting {
		return nil
	} else if err != nil {
		return err
	}
	if err = c.checkGuard(new(machine.Plan), g, machine.Spec{Firewall: g.marker.Firewall}, g.links(), machine.Hints{}); err == nil {
		err = c.guard(g)
	}
	if err != nil {
		return fmt.Errorf("machine %q: %w", g.dom.Name, err)
	}
	return nil
}

// placeFilters makes a filter before anything refers to it, and removes it after.
func (c *conn) placeFilters(ctx context.Context, g *guest, posts []post) error {
	if nics, _ := c.listFilters(); !slices.ContainsFunc(posts, post.filtered) && !strings.Contains(render(g.def), tagPrefix+g.id()) &&
		!slices.ContainsFunc(nics, func(f virt.Nwfilter) bool { return taggedFor(f.Name) == g.id() }) {
		return nil
	}
	networks, err := c.listNetworks()
	if err != nil {
		return err
	}
	for _, p := range posts {
		if p.filtered() {
			if _, err := c.putFilter(p.filter(networks)); err != nil {
				return err
			}
		}
	}
	if err := c.refreshFence(); err != nil {
		return err
	}
	if referAll(g.def, posts) {
		if err := c.define(g); err != nil {
			return err
		}
	}
	if g.state == machine.Saved {
		err = c.filterSaved(g, posts)
	} else if g.live != nil {
		err = c.filterLive(g, posts)
	}
	if err != nil {
		return err
	}
	return c.tidyFilters(ctx, g)
}

func referAll(def *etree.Element, posts []post) (changed bool) {
	for _, p := range posts {
		changed = p.refer(def) || changed
	}
	return changed
}

// filterSaved changes the definition that a suspended machine wakes with.
func (c *conn) filterSaved(g *guest, posts []post) error {
	var def *etree.Element
	text, err := c.rpc.DomainManagedSaveGetXMLDesc(g.dom, virt.DomainXMLSecure)
	if err == nil {
		def, err = xmldoc.Parse(text)
	}
	if err == nil && referAll(def, posts) {
		err = c.rpc.DomainManagedSaveDefineXML(g.dom, []string{render(def)}, 0)
	}
	if err != nil {
		return fmt.Errorf("cannot change its filters while it is suspended; start it first: %w", err)
	}
	return nil
}

func (c *conn) filterLive(g *guest, posts []post) (err error) {
	for _, p := range posts {
		// libvirt changes no NIC of a running container, but does bind a filter to its port.
		if !c.containers && p.refer(g.live) {
			iface := render(findInterface(g.live, p.MAC))
			if err := insist(isAnswer, func() error { return c.rpc.DomainUpdateDeviceFlags(g.dom, iface, virt.DomainDeviceModifyLive) }); err != nil {
				return fmt.Errorf("cannot change the filter of its NIC %s; the host needs iptables and ebtables: %w", p.MAC, err)
			}
		}
		if port := p.port(g); port != "" && p.filtered() {
			err = c.bind(g, port, p.MAC, p.tag)
		} else if !p.refersRightly(g.live) {
			// A container that reboots itself looks for the filter that it started with.
			_, err = c.putFilter(emptyFilter(p.tag))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// tidyFilters removes the filters of g that it no longer refers to.
func (c *conn) tidyFilters(ctx context.Context, g *guest) error {
	keep, bound := filterRefs(g.def), []string(nil)
	// libvirt does not end a binding that it did not make, and would not start the NIC over it.
	if g.live != nil {
		keep = append(keep, filterRefs(g.live)...)
		bound = keep
	}
	if err := c.unbind(g.id(), bound); err != nil {
		return err
	}
	return c.dropFilters(ctx, g.id(), keep)
}

func filterRefs(def *etree.Element) (names []string) {
	for _, ref := range def.FindElements("./devices/interface/filterref") {
		names = append(names, ref.SelectAttrValue("filter", ""))
	}
	return names
}

// release removes the names and filters of a machine that is stopped or gone.
func (d *Driver) release(ctx context.Context, id string) error {
	c, err := d.connect(ctx)
	if err != nil || c.cfg.Target.Session() {
		return err
	}
	if err := c.dropNames(ctx, id, nil); err != nil {
		return err
	}
	if err := c.unbind(id, nil); err != nil {
		return err
	}
	return c.dropFilters(ctx, id, nil)
}

// unguarded reports whether guard has work to do. Of a machine without filters it
// reads only the networks.
func (c *conn) unguarded(g *guest) (bool, error) {
	if c.cfg.Target.Session() || g.marker.Incomplete {
		return false, nil
	}
	posts, err := c.posts(g)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(posts, func(p post) bool { return !p.refersRightly(g.def) || g.marker.Named && p.lacksName(g) }) {
		return true, nil
	}
	var networks []network
	var filters []*etree.Element
	if slices.ContainsFunc(posts, post.filtered) {
		if networks, err = c.listNetworks(); err != nil {
			return false, err
		}
		filters = append(filters, fenceElement(networks))
	}
	for _, p := range posts {
		if p.filtered() {
			filters = append(filters, p.filter(networks))
		} else if g.live != nil && !p.refersRightly(g.live) {
			filters = append(filters, emptyFilter(p.tag))
		}
		if port := p.port(g); port != "" && p.filtered() {
			if bound, _, err := c.boundFilter(port); err != nil || bound != p.tag {
				return err == nil, err
			}
		}
	}
	for _, filter := range filters {
		if has, err := c.hasFilter(filter); !has {
			return err == nil, err
		}
	}
	inert := c.confirmFilters(g) != nil
	return inert || g.marker.Firewall != nil && strayNIC(g) != "", nil //nolint:nilerr // the update that follows gives the cause
}
