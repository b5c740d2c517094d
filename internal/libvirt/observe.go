package libvirt

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

// guest is a domain as it was when loaded.
type guest struct {
	dom   virt.Domain
	state machine.State
	// def is the persistent definition, and live that of the running domain.
	def, live *etree.Element
	// marker is worked out from def when the domain has none of its own.
	marker marker
	// startFlags are a dialect's, for the next start.
	startFlags virt.DomainCreateFlags
}

// hasAgent reports whether the guest's agent listens. Asking one that does not takes seconds.
func (g *guest) hasAgent() bool {
	return g.live != nil && xmldoc.AttrAt(g.live, "devices/channel/target[@name='"+agentChannel+"']", "state") == "connected"
}

func (g *guest) id() string { return idOf(g.dom) }

// definition includes secrets such as a VNC password, so that they survive an edit.
func (c *conn) definition(dom virt.Domain, flags virt.DomainXMLFlags) (*etree.Element, error) {
	text, err := c.rpc.DomainGetXMLDesc(dom, flags|virt.DomainXMLSecure)
	if err != nil {
		return nil, err
	}
	return xmldoc.Parse(text)
}

// domain looks a machine up by id. A libvirt UUID is never given out twice, so
// it is the machine's identity whatever has taken its name.
func (d *Driver) domain(ctx context.Context, id string) (*conn, virt.Domain, error) {
	parsed, err := uuid.Parse(id)
	if err != nil {
		return nil, virt.Domain{}, fmt.Errorf("%q is not the id of a libvirt machine, which is a UUID", id)
	}
	c, err := d.connect(ctx)
	if err != nil {
		return nil, virt.Domain{}, err
	}
	dom, err := c.rpc.DomainLookupByUUID(virt.UUID(parsed))
	if isCode(err, virt.ErrNoDomain) {
		c, dom, err = c.findContainer(ctx, parsed)
	}
	if isCode(err, virt.ErrNoDomain) {
		err = machine.ErrNotFound
	}
	if err != nil {
		return nil, dom, fmt.Errorf("machine %s on %s: %w", id, d.URL(), err)
	}
	return c, dom, nil
}

func (d *Driver) load(ctx context.Context, id string) (*conn, *guest, error) {
	c, dom, err := d.domain(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	g, err := c.observe(dom)
	return c, g, err
}

func (c *conn) observe(dom virt.Domain) (*guest, error) {
	g := &guest{dom: dom}
	if err := c.reread(g); err != nil {
		return nil, err
	}
	var marked bool
	var err error
	if g.marker, marked, err = readMarker[marker](g.def, g.id()); err != nil {
		return nil, fmt.Errorf("machine %q: %w", dom.Name, err)
	}
	if stored := g.marker; !marked {
		g.marker = c.inferMarker(g.def)
	} else if stored.Declared {
		g.marker = c.inferMarker(g.def)
		g.marker.Marker, g.marker.Declared, g.marker.Restarts = stored.Marker, true, stored.Restarts
	}
	return g, nil
}

// reread refreshes g's state and definitions.
func (c *conn) reread(g *guest) (err error) {
	g.live = nil
	if g.state, err = c.state(g.dom); err == nil {
		g.def, err = c.definition(g.dom, virt.DomainXMLInactive)
	}
	if err == nil && g.state != machine.Stopped && g.state != machine.Saved {
		g.live, err = c.definition(g.dom, 0)
	}
	if err != nil {
		return fmt.Errorf("cannot read machine %q: %w", g.dom.Name, err)
	}
	return nil
}

// inferMarker describes a domain made elsewhere. Its boot disk goes with it; its
// other disks count as attached volumes, so that nothing deletes them unasked.
func (c *conn) inferMarker(def *etree.Element) marker {
	m := marker{Adopted: true, Disks: map[string]slot{}, Console: c.ownLog(def)}
	m.Image = machine.UnknownImage
	disks := def.FindElements("./devices/disk[@device='disk']")
	if isContainer(def) {
		// Its root is some directory of the host's, and stays there.
		m.Root.Target, disks = "/", nil
	}
	slices.SortStableFunc(disks, func(a, b *etree.Element) int { return bootOrder(a) - bootOrder(b) })
	for i, disk := range disks {
		s := slot{Target: xmldoc.AttrAt(disk, "target", "dev")}
		v, inPool := c.volumeAt(c.sourcePath(disk.SelectElement("source")))
		if inPool {
			s.Volume = v.ref()
		}
		if i == 0 {
			s.Owned = inPool
			m.Root, m.Linked = s, v.file.backing != nil
		} else if inPool {
			m.Disks[s.Target] = s
		}
	}
	for _, iface := range def.FindElements("./devices/interface") {
		if l := linkOf(iface); l.Network != "" || l.Bridge != "" {
			m.Links = append(m.Links, l)
		}
	}
	return m
}

func bootOrder(disk *etree.Element) int {
	if order, err := strconv.Atoi(xmldoc.AttrAt(disk, "boot", "order")); err == nil {
		return order
	}
	return math.MaxInt32
}

func linkOf(iface *etree.Element) link {
	l := link{MAC: xmldoc.AttrAt(iface, "mac", "address")}
	l.VLAN, _ = strconv.Atoi(xmldoc.AttrAt(iface, "vlan/tag", "id"))
	switch iface.SelectAttrValue("type", "") {
	case "network":
		l.Network = xmldoc.AttrAt(iface, "source", "network")
	case "bridge":
		l.Bridge = xmldoc.AttrAt(iface, "source", "bridge")
	}
	return l
}

// links returns the NICs that guestform manages, as they are plugged in now.
func (g *guest) links() []link {
	var links []link
	for _, l := range g.marker.Links {
		if iface := findInterface(g.def, l.MAC); iface != nil {
			now := linkOf(iface)
			l.Network, l.Bridge, l.VLAN = now.Network, now.Bridge, now.VLAN
		} else if !l.userMode() {
			continue
		}
		links = append(links, l)
	}
	return links
}

// ownDevices returns the drives and NICs in g's definition that its marker lists.
func (g *guest) ownDevices() []*etree.Element {
	devices := []*etree.Element{findDrive(g.def, g.marker.Root.Target), findDrive(g.def, g.marker.Seed.Target)}
	for _, s := range g.marker.Disks {
		devices = append(devices, findDrive(g.def, s.Target))
	}
	if isContainer(g.def) {
		devices = append(devices, findDrive(g.def, cloudinit.ContainerLog))
	}
	for _, l := range g.marker.Links {
		devices = append(devices, findInterface(g.def, l.MAC))
	}
	return slices.DeleteFunc(devices, func(e *etree.Element) bool { return e == nil })
}

// attached reports whether the guest has the drive now and after a restart. One
// that is only half removed still counts.
func (g *guest) attached(s slot) bool {
	return s.in(g.def) && (g.live == nil || s.in(g.live) || s.Leaving)
}

// in reports whether def has the drive.
func (s slot) in(def *etree.Element) bool {
	drive := findDrive(def, s.Target)
	return drive != nil && (s.Serial == "" || xmldoc.TextAt(drive, "serial") == s.Serial)
}

// displaced reports whether another drive has the slot's target.
func (g *guest) displaced(s slot) bool {
	return findDrive(g.def, s.Target) != nil && !s.in(g.def) || findDrive(g.live, s.Target) != nil && !s.in(g.live)
}

// capacity returns the size of the disk in s.
func (c *conn) capacity(g *guest, s slot) size.Bytes {
	if c.containers {
		return s.Size
	}
	_, capacity, _, err := c.rpc.DomainGetBlockInfo(g.dom, s.Target, 0)
	if err == nil {
		return size.Bytes(capacity).RoundUp()
	}
	// A stopped domain cannot measure a disk that it names by pool and volume.
	if v, inPool := c.volumeAt(c.drivePath(g, s)); inPool {
		return v.capacity.RoundUp()
	}
	// Storage that cannot be read now is not a smaller disk.
	return s.Size
}

func firmwareOf(def *etree.Element) machine.Firmware {
	switch {
	case isContainer(def):
		return ""
	case xmldoc.AttrAt(def, "os", "firmware") != "efi" && xmldoc.AttrAt(def, "os/loader", "type") != "pflash":
		return machine.BIOS
	case xmldoc.AttrAt(def, "os/firmware/feature[@name='enrolled-keys']", "enabled") == "no":
		return machine.EFI
	case xmldoc.AttrAt(def, "os/firmware/feature[@name='secure-boot']", "enabled") == "yes", xmldoc.AttrAt(def, "os/loader", "secure") == "yes":
		return machine.EFISecure
	}
	return machine.EFI
}

// spec returns what g is, in the terms that the user writes.
func (c *conn) spec(g *guest) (machine.Spec, error) {
	autostart, err := c.autostarts(g)
	if err != nil {
		return machine.Spec{}, fmt.Errorf("cannot read machine %q: %w", g.dom.Name, err)
	}
	// libvirt always gives memory in KiB.
	kib, _ := strconv.ParseInt(xmldoc.TextAt(g.def, "memory"), 10, 64)
	cpus, _ := strconv.Atoi(strings.TrimSpace(xmldoc.TextAt(g.def, "vcpu")))
	m := g.marker
	spec := machine.Spec{
		Name: xmldoc.TextAt(g.def, "name"), Kind: c.kind(), Privileged: c.containers && rootOf(g.def).uid == 0, Image: m.Image,
		CPUs: cpus, Memory: (size.Bytes(kib) * size.KiB).RoundUp(),
		Disk: c.capacity(g, m.Root), Disks: map[string]machine.Disk{}, Storage: m.Root.Volume.Pool,
		Firmware: firmwareOf(g.def), Linked: m.Linked, DNS: m.DNS, Firewall: m.Firewall,
		Running: g.state == machine.Running, Autostart: &autostart, Description: new(xmldoc.TextAt(g.def, "description")),
		LibvirtXML: m.Fragment, Settings: m.Settings, Nodes: m.Cluster.Nodes, Spread: m.Cluster.Spread, Proxmox: m.Cluster.Proxmox,
	}
	for name, s := range m.Disks {
		switch {
		case !g.attached(s):
		case c.containers:
			spec.Disks[name] = machine.Disk{Size: s.Size, Path: s.Target}
		case s.Owned:
			spec.Disks[name] = machine.Disk{Size: c.capacity(g, s)}
		default:
			spec.Disks[name] = machine.Disk{Volume: s.Volume.String()}
		}
	}
	for _, l := range g.links() {
		spec.NICs = append(spec.NICs, l.nic())
	}
	return spec, nil
}

// Find implements machine.Machines.
func (d *Driver) Find(ctx context.Context, idOrName string) (string, error) {
	if _, dom, err := d.domain(ctx, idOrName); err == nil {
		return idOf(dom), nil
	} else if isAbsent(err) {
		return "", err
	}
	c, err := d.connect(ctx)
	if err != nil {
		return "", err
	}
	_, dom, err := c.named(idOrName)
	if err != nil {
		return "", fmt.Errorf("machine %q on %s: %w", idOrName, d.URL(), err)
	}
	return idOf(dom), nil
}

// Get implements machine.Machines.
func (d *Driver) Get(ctx context.Context, id string) (machine.Machine, error) {
	c, g, err := d.load(ctx, id)
	if err != nil {
		return machine.Machine{}, err
	}
	spec, err := c.spec(g)
	if err != nil {
		return machine.Machine{}, err
	}
	m := machine.Machine{
		Spec: spec, ID: g.id(), PublicID: g.id(), Node: c.host.name, State: g.state,
		Adopted: g.marker.Adopted, Declared: g.marker.Declared, InstanceID: g.marker.InstanceID, Reports: g.marker.Reports, Provisioned: g.marker.Provisioned,
	}
	m.Addresses, m.SSH = c.reach(g)
	m.Owner, m.Untidy = g.marker.Marker, c.untidy(ctx, g)
	if m.Unguarded, err = c.unguarded(g); err != nil {
		return m, err
	}
	m.Incomplete, err = c.incomplete(ctx, g)
	return m, err
}
