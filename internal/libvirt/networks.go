package libvirt

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"slices"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/wording"
)

func (c *conn) describeNetwork(handle virt.Network) (network, error) {
	text, err := c.rpc.NetworkGetXMLDesc(handle, uint32(virt.NetworkXMLInactive))
	if err != nil {
		return network{}, err
	}
	def, err := parse(text)
	if err != nil {
		return network{}, err
	}
	n := networkOf(def)
	// A marker that cannot be read is not this project's.
	n.Owner, _, _ = readMarker[owner.Marker](def, n.UUID)
	active, err := c.rpc.NetworkIsActive(handle)
	if err != nil {
		return n, err
	}
	autostart, err := c.rpc.NetworkGetAutostart(handle)
	n.handle, n.Running, n.Autostart = handle, active == 1, autostart == 1
	return n, err
}

func (c *conn) lookupNetwork(uuidOrName string) (network, error) {
	var handle virt.Network
	id, err := uuid.Parse(uuidOrName)
	if err == nil {
		handle, err = c.rpc.NetworkLookupByUUID(virt.UUID(id))
	} else {
		handle, err = c.rpc.NetworkLookupByName(uuidOrName)
	}
	var n network
	if err == nil {
		n, err = c.describeNetwork(handle)
	}
	if isCode(err, virt.ErrNoNetwork) {
		err = machine.ErrNotFound
	}
	if err != nil {
		return n, fmt.Errorf("network %q on %s: %w", uuidOrName, c.URL(), err)
	}
	return n, nil
}

func (c *conn) listNetworks() ([]network, error) {
	handles, _, err := c.rpc.ConnectListAllNetworks(1, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot list the networks of %s: %w", c.URL(), err)
	}
	var networks []network
	for _, handle := range handles {
		if n, err := c.describeNetwork(handle); err == nil {
			networks = append(networks, n)
		} else if !isCode(err, virt.ErrNoNetwork) {
			return nil, fmt.Errorf("cannot read network %q: %w", handle.Name, err)
		}
	}
	return networks, nil
}

func (c *conn) networkNames() []string {
	networks, _ := c.listNetworks()
	var names []string
	for _, n := range networks {
		names = append(names, n.Name)
	}
	slices.Sort(names)
	return names
}

// GetNetwork implements machine.Networks.
func (d *Driver) GetNetwork(ctx context.Context, uuidOrName string) (machine.Network, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return machine.Network{}, err
	}
	n, err := c.lookupNetwork(uuidOrName)
	return n.Network, err
}

// PlanNetwork implements machine.Networks.
func (d *Driver) PlanNetwork(ctx context.Context, want machine.Network) (machine.Plan, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return machine.Plan{}, err
	}
	if want.UUID == "" {
		holder, err := c.checkNewNetwork(want)
		return machine.Plan{Holder: holder}, err
	}
	have, err := c.lookupNetwork(want.UUID)
	if err == nil {
		_, err = c.checkNetworkChange(have, want)
	}
	return machine.Plan{}, err
}

func (c *conn) checkNewNetwork(want machine.Network) (*machine.NameTakenError, error) {
	if c.cfg.Target.Session() {
		return nil, fmt.Errorf("%s cannot make networks, which takes root: use qemu:///system, or leave networks unset for user-mode networking", c.URL())
	}
	if want.Name == "" {
		return nil, nil
	}
	if err := checkName(want.Name); err != nil {
		return nil, err
	}
	n, err := c.lookupNetwork(want.Name)
	if errors.Is(err, machine.ErrNotFound) {
		return nil, c.checkSubnet(want, true)
	} else if err != nil {
		return nil, err
	}
	return &machine.NameTakenError{What: "network", Name: want.Name, URL: c.URL(), ID: want.Name, Ours: c.ownsNetwork(n), Marked: n.Owner.Project != ""}, nil
}

func (c *conn) ownsNetwork(n network) bool { return c.cfg.Project.Owns(n.Owner) }

// checkSubnet refuses a subnet that a running network has. While planning, this
// project's own are passed over: the plan may be about to remove them.
func (c *conn) checkSubnet(want machine.Network, planning bool) error {
	networks, err := c.listNetworks()
	for _, n := range networks {
		if n.Running && n.UUID != want.UUID && n.CIDR.Overlaps(want.CIDR) && (!planning || !c.ownsNetwork(n)) {
			return machine.Argf("cidr", "%s overlaps %s of network %q: choose another subnet, or leave cidr unset for a free one", want.CIDR, n.CIDR, n.Name)
		}
	}
	return err
}

// checkNetworkChange reports whether the network must be restarted for a change.
func (c *conn) checkNetworkChange(have network, want machine.Network) (bool, error) {
	if want.Mode == have.Mode && want.CIDR == have.CIDR && want.DHCP == have.DHCP && want.Domain == have.Domain {
		return false, nil
	}
	if err := c.checkSubnet(want, true); err != nil {
		return false, err
	}
	running, _, err := c.networkUsers(have)
	if err == nil && len(running) > 0 {
		err = fmt.Errorf("this change restarts the network, which would cut off %s: stop them first, with `guestform stop`", wording.ListOrNone(running))
	}
	return true, err
}

// networkUsers names the machines on n: those that run, and those of other projects.
func (c *conn) networkUsers(n network) (running, foreign []string, err error) {
	err = c.eachDomain(func(dom virt.Domain, def *etree.Element, live bool) {
		if !slices.ContainsFunc(def.FindElements("./devices/interface"), func(iface *etree.Element) bool {
			return attrAt(iface, "source", "network") == n.Name || n.Bridge != "" && attrAt(iface, "source", "bridge") == n.Bridge
		}) {
			return
		}
		if live {
			running = append(running, dom.Name)
		} else if mark, _, _ := readMarker[owner.Marker](def, idOf(dom)); !c.cfg.Project.Owns(mark) {
			foreign = append(foreign, dom.Name)
		}
	})
	slices.Sort(running)
	slices.Sort(foreign)
	return running, foreign, err
}

// freeSubnet picks a /24 that neither libvirt nor this computer uses. The name
// decides where the search starts, so a network made again gets the same one.
func (c *conn) freeSubnet(name string) (netip.Prefix, error) {
	networks, err := c.listNetworks()
	if err != nil {
		return netip.Prefix{}, err
	}
	var used []netip.Prefix
	for _, n := range networks {
		used = append(used, n.CIDR)
	}
	local, _ := net.InterfaceAddrs()
	for _, addr := range local {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			used = append(used, prefix)
		}
	}
	start := crc32.ChecksumIEEE([]byte(name))
	for i := range uint32(256) {
		subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 213, byte(start + i), 0}), 24)
		if !slices.ContainsFunc(used, subnet.Overlaps) {
			return subnet, nil
		}
	}
	return netip.Prefix{}, machine.Argf("cidr", "no subnet of 10.213.0.0/16 is free: set cidr")
}

// CreateNetwork implements machine.Networks.
func (d *Driver) CreateNetwork(ctx context.Context, want machine.Network) (machine.Network, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return machine.Network{}, err
	}
	defer c.locks.lock("networks")()
	holder, err := c.checkNewNetwork(want)
	if holder != nil {
		err = &machine.ArgError{Arg: "name", Err: holder}
	} else if err == nil && !want.CIDR.IsValid() {
		want.CIDR, err = c.freeSubnet(want.Name)
	}
	if err == nil {
		err = c.checkSubnet(want, false)
	}
	if err != nil {
		return machine.Network{}, err
	}
	want.UUID = uuid.NewString()
	mark, err := c.cfg.Project.NewMarker(want.UUID)
	if err != nil {
		return machine.Network{}, err
	}
	entry, err := c.cfg.Project.Begin("network", want.Name, c.URL(), mark)
	if err != nil {
		return machine.Network{}, err
	}
	def := newNetwork(want.Name, want.UUID)
	putMarker(def, mark)
	setNetwork(def, machine.Network{}, want)
	made, err := c.defineNetwork(def, want)
	if err != nil {
		if c.deleteNetwork(want.UUID) != nil {
			return want, err
		}
		return machine.Network{}, err
	}
	return made, c.cfg.Project.Finish(entry)
}

// defineNetwork stores def, starts the network and reads it back.
func (c *conn) defineNetwork(def *etree.Element, want machine.Network) (machine.Network, error) {
	handle, err := c.rpc.NetworkDefineXML(render(def))
	if err == nil {
		err = c.rpc.NetworkSetAutostart(handle, boolToInt(want.Autostart))
	}
	if err != nil {
		return want, fmt.Errorf("libvirt refused the network's definition: %w", err)
	}
	n, err := c.lookupNetwork(want.UUID)
	if err == nil && !n.Running {
		if err = c.startNetwork(n); err == nil {
			n, err = c.lookupNetwork(want.UUID)
		}
	}
	return n.Network, err
}

func (c *conn) startNetwork(n network) error {
	if err := c.rpc.NetworkCreate(n.handle); err != nil {
		// Another machine may have started it meanwhile.
		if active, _ := c.rpc.NetworkIsActive(n.handle); active != 1 {
			return fmt.Errorf("network %q did not start; the host needs dnsmasq and a firewall tool, and %s must be free there: %w", n.Name, n.CIDR, err)
		}
	}
	return nil
}

// UpdateNetwork implements machine.Networks.
func (d *Driver) UpdateNetwork(ctx context.Context, want machine.Network) (machine.Network, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return machine.Network{}, err
	}
	defer c.locks.lock("networks")()
	have, err := c.lookupNetwork(want.UUID)
	if err != nil {
		return machine.Network{}, err
	}
	restart, err := c.checkNetworkChange(have, want)
	if err != nil {
		return machine.Network{}, err
	}
	def := have.def.Copy()
	setNetwork(def, have.Network, want)
	if restart && have.Running {
		if err := c.rpc.NetworkDestroy(have.handle); err != nil {
			return machine.Network{}, fmt.Errorf("cannot stop it: %w", err)
		}
	}
	now, err := c.defineNetwork(def, want)
	if err != nil && have.Running {
		_, failure := c.defineNetwork(have.def, have.Network)
		err = errors.Join(err, failure)
	}
	return now, err
}

// DeleteNetwork implements machine.Networks.
func (d *Driver) DeleteNetwork(ctx context.Context, id string) error {
	c, err := d.connect(ctx)
	if err != nil {
		return err
	}
	defer c.locks.lock("networks")()
	// This project's own machines do not count: when one apply drops a network
	// and the NICs on it, the engine deletes the network first.
	if n, err := c.lookupNetwork(id); err == nil {
		running, foreign, err := c.networkUsers(n)
		if err != nil {
			return err
		} else if len(foreign) > 0 {
			return fmt.Errorf("machines that this project did not make are on it (%s): move them to another network first", wording.ListOrNone(foreign))
		}
		if len(running) > 0 {
			c.notify("network "+n.Name, fmt.Sprintf("it is going away under %s, which must restart to join another", wording.ListOrNone(running)))
		}
	}
	return c.deleteNetwork(id)
}

func (c *conn) deleteNetwork(id string) error {
	n, err := c.lookupNetwork(id)
	if err == nil && n.Running {
		err = c.rpc.NetworkDestroy(n.handle)
	}
	if err == nil {
		err = c.rpc.NetworkUndefine(n.handle)
	}
	if err != nil && !errors.Is(err, machine.ErrNotFound) {
		return fmt.Errorf("cannot delete it: %w", err)
	}
	return c.forget("network", id)
}
