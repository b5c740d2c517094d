package libvirt

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/wording"
)

// networksLock is held to change a network. A machine's lock is taken before it.
const networksLock = "networks"

// readNetwork returns one definition of a network, without its state.
func (c *conn) readNetwork(handle virt.Network, flags virt.NetworkXMLFlags) (network, error) {
	text, err := c.rpc.NetworkGetXMLDesc(handle, uint32(flags))
	if err != nil {
		return network{}, err
	}
	def, err := xmldoc.Parse(text)
	if err != nil {
		return network{}, err
	}
	n := networkOf(def)
	n.handle = handle
	return n, nil
}

func (c *conn) describeNetwork(handle virt.Network) (network, error) {
	n, err := c.readNetwork(handle, virt.NetworkXMLInactive)
	if err != nil {
		return n, err
	}
	active, err := c.rpc.NetworkIsActive(handle)
	if err != nil {
		return n, err
	}
	autostart, err := c.rpc.NetworkGetAutostart(handle)
	n.Running, n.Autostart = active == 1, autostart == 1
	return n, err
}

// checking returns c for one run of checks, which change nothing and so need each network once.
func (c *conn) checking() *conn {
	once := *c
	once.networks = map[string]network{}
	return &once
}

func (c *conn) lookupNetwork(uuidOrName string) (network, error) {
	if n, seen := c.networks[uuidOrName]; seen {
		return n, nil
	}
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
	} else if c.networks != nil {
		c.networks[uuidOrName] = n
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

func (c *conn) ownsNetwork(n network) bool { return c.cfg.Project.Owns(n.Owner) }

// members are the machines on a network.
type members struct {
	// running and foreign hold names: of those that run, and of those of other projects.
	running, foreign []string
	// own holds the ids of this project's.
	own []string
	// unlisted names those of own that are on it by its bridge, or by a NIC that is not in networks.
	unlisted []string
}

func (c *conn) networkUsers(n network) (users members, err error) {
	err = c.eachDomain(func(dom virt.Domain, def *etree.Element, live bool) {
		ifaces := slices.DeleteFunc(def.FindElements("./devices/interface"), func(iface *etree.Element) bool {
			return xmldoc.AttrAt(iface, "source", "network") != n.Name && !n.ownsBridge(xmldoc.AttrAt(iface, "source", "bridge"))
		})
		if len(ifaces) == 0 {
			return
		}
		if live {
			users.running = append(users.running, dom.Name)
		} else if mark, _, _ := readMarker[owner.Marker](def, idOf(dom)); c.cfg.Project.Owns(mark) {
			users.own = append(users.own, idOf(dom))
			// A marker that cannot be read lists no NIC.
			m, _, _ := readMarker[marker](def, idOf(dom))
			if slices.ContainsFunc(ifaces, func(iface *etree.Element) bool {
				now := linkOf(iface)
				return now.Network == "" || !slices.ContainsFunc(m.Links, func(l link) bool { return l.MAC == now.MAC })
			}) {
				users.unlisted = append(users.unlisted, dom.Name)
			}
		} else {
			users.foreign = append(users.foreign, dom.Name)
		}
	})
	slices.Sort(users.running)
	slices.Sort(users.foreign)
	slices.Sort(users.unlisted)
	return users, err
}

// CreateNetwork implements machine.Networks.
func (d *Driver) CreateNetwork(ctx context.Context, want machine.Network) (machine.Network, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return machine.Network{}, err
	}
	defer c.locks.lock(networksLock)()
	var plan machine.Plan
	if err = c.checkNewNetwork(&plan, want); plan.Holder != nil {
		err = &machine.ArgError{Arg: "name", Err: plan.Holder}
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
	entry, err := c.cfg.Project.Begin(owner.Network, want.Name, c.URL(), mark)
	if err != nil {
		return machine.Network{}, err
	}
	def := newNetwork(want.Name, want.UUID)
	putMarker(def, markNetwork(mark, want))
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
		if active, _ := c.rpc.NetworkIsActive(n.handle); active == 1 {
			return c.refreshFence()
		} else if n.Mode == machine.Bridged {
			return fmt.Errorf("network %q did not start; its uplink, %s, must be a bridge of the host: %w", n.Name, n.Uplink, err)
		}
		return fmt.Errorf("network %q did not start; the host needs dnsmasq and a firewall tool, and %s must be free there: %w", n.Name, n.CIDR, err)
	}
	return c.refreshFence()
}

// UpdateNetwork implements machine.Networks.
func (d *Driver) UpdateNetwork(ctx context.Context, want machine.Network) (machine.Network, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return machine.Network{}, err
	}
	now, err := c.changeNetwork(want)
	if err != nil {
		return now, err
	}
	users, err := c.networkUsers(network{Network: now})
	for _, id := range users.own {
		err = errors.Join(err, d.guardByID(ctx, id))
	}
	return now, err
}

func (c *conn) changeNetwork(want machine.Network) (machine.Network, error) {
	defer c.locks.lock(networksLock)()
	have, err := c.lookupNetwork(want.UUID)
	if err == nil {
		want = have.keepUplink(want)
		err = c.checkNetworkChange(new(machine.Plan), have, want)
	}
	if err != nil {
		return machine.Network{}, err
	}
	def := have.def.Copy()
	setNetwork(def, have.Network, want)
	if mark := markNetwork(have.Owner, want); have.marked() {
		putMarker(def, mark)
	} else if !mark.isBare() {
		// An imported network gets a marker once there is something to keep in it.
		if mark.Marker, err = c.cfg.Project.NewMarker(have.UUID); err != nil {
			return machine.Network{}, err
		}
		putMarker(def, mark)
	}
	if needsRestart(have.Network, want) && have.Running {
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
	defer c.locks.lock(networksLock)()
	// This project's own machines do not count: when one apply drops a network
	// and the NICs on it, the engine deletes the network first.
	if n, err := c.lookupNetwork(id); err == nil {
		users, err := c.networkUsers(n)
		if err != nil {
			return err
		} else if len(users.foreign) > 0 {
			return fmt.Errorf("machines that this project did not make are on it (%s): move them to another network first", wording.ListOrNone(users.foreign))
		}
		if len(users.running) > 0 {
			c.notify("network "+n.Name, fmt.Sprintf("it is going away under %s, which must restart to join another", wording.ListOrNone(users.running)))
		}
	}
	if err := c.dropFilters(ctx, "", nil); err != nil {
		return err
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
	if err := c.refreshFence(); err != nil {
		return err
	}
	return c.forget(owner.Network, id)
}
