package libvirt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/beevik/etree"
	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/wording"
)

// NetworkDefinition is a network as a dialect declares it.
type NetworkDefinition struct {
	// XML says what the files say. Whatever it leaves out is libvirt's to fill in, and stays.
	XML string
	// Autostart is left alone if it is nil.
	Autostart *bool
}

// DefinedNetwork is a network as it was found.
type DefinedNetwork struct {
	// ID is its UUID, and XML its persistent definition.
	ID, Name, XML      string
	Running, Autostart bool

	def *etree.Element
}

func (n network) defined() DefinedNetwork {
	return DefinedNetwork{n.UUID, n.Name, render(n.def), n.Running, n.Autostart, n.def}
}

// ReadDefinedNetwork returns the network with this UUID or name.
func (d *Driver) ReadDefinedNetwork(ctx context.Context, uuidOrName string) (DefinedNetwork, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return DefinedNetwork{}, err
	}
	n, err := c.lookupNetwork(uuidOrName)
	if err != nil {
		return DefinedNetwork{}, err
	}
	return n.defined(), nil
}

// Observed is to a network what Driver.Observed is to a domain.
func (n DefinedNetwork) Observed(declared, quirks string) (string, error) {
	want, err := parseNetwork(declared)
	if err != nil {
		return "", err
	}
	own, _ := withoutOthersHosts(n.def, want)
	if seen, differences := xmldoc.Observe(want, own, excusedBy(quirks)); len(differences) > 0 {
		return render(seen), nil
	}
	return declared, nil
}

// Quirks records what libvirt has made of a declaration that was just applied.
func (n DefinedNetwork) Quirks(declared string) string {
	want, err := parseNetwork(declared)
	if err != nil {
		return ""
	}
	_, differences := xmldoc.Observe(want, n.def, nil)
	return quirksOf(differences)
}

func parseNetwork(text string) (*etree.Element, error) {
	root, err := xmldoc.Parse(text)
	if err == nil && root.Tag != "network" {
		err = fmt.Errorf("its root is <%s>", root.Tag)
	}
	if err != nil {
		return nil, fmt.Errorf("its definition is not a network's XML: %w", err)
	}
	return root, nil
}

// CreateDefinedNetwork defines a network and starts it, or else leaves nothing. It never
// adopts. Running domains that name it, as after a replacement, are plugged into it.
func (d *Driver) CreateDefinedNetwork(ctx context.Context, want NetworkDefinition) (DefinedNetwork, []machine.Note, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return DefinedNetwork{}, nil, err
	}
	def, err := parseNetwork(want.XML)
	if err != nil {
		return DefinedNetwork{}, nil, err
	}
	if xmldoc.TextAt(def, "uuid") == "" {
		child(def, "uuid").SetText(uuid.NewString())
	}
	defer c.locks.lock(networksLock)()
	for _, key := range []string{"name", "uuid"} {
		// A definition would replace that of a network with the same name and UUID.
		if holder, err := c.lookupNetwork(xmldoc.TextAt(def, key)); err == nil {
			return DefinedNetwork{}, nil, &machine.ArgError{Arg: key, Err: &machine.NameTakenError{
				What: "network", Name: holder.Name, URL: c.URL(), ID: holder.UUID, Address: "libvirt_network.NAME",
			}}
		} else if !errors.Is(err, machine.ErrNotFound) {
			return DefinedNetwork{}, nil, err
		}
	}
	n, err := c.storeNetwork(def, want.Autostart)
	if err != nil {
		return DefinedNetwork{}, nil, errors.Join(err, c.deleteNetwork(xmldoc.TextAt(def, "uuid")))
	}
	notes, err := c.plugInAgain(n)
	return n.defined(), notes, err
}

// storeNetwork defines def, and starts the network unless it runs.
func (c *conn) storeNetwork(def *etree.Element, autostart *bool) (network, error) {
	handle, err := c.rpc.NetworkDefineXML(render(def))
	if err != nil {
		return network{}, fmt.Errorf("libvirt refused the network's definition: %w", err)
	}
	if autostart != nil {
		if err := c.rpc.NetworkSetAutostart(handle, boolToInt(*autostart)); err != nil {
			return network{}, fmt.Errorf("cannot set its autostart: %w", err)
		}
	}
	n, err := c.describeNetwork(handle)
	if err == nil && !n.Running {
		err = c.startNetwork(n)
		n.Running = err == nil
	}
	return n, err
}

// DeleteDefinedNetwork removes a network, unless a domain runs on it that is not known to
// be this project's. The notes name the domains that are left without it.
func (d *Driver) DeleteDefinedNetwork(ctx context.Context, id string) ([]machine.Note, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer c.locks.lock(networksLock)()
	n, err := c.lookupNetwork(id)
	if err != nil {
		return nil, err
	}
	users, err := c.networkUsers(n)
	if err != nil {
		return nil, err
	}
	// The project's own do not count: when one apply drops a network and the NICs on it, the engine deletes the network first.
	if cut := slices.DeleteFunc(slices.Clone(users.running), func(name string) bool { return !slices.Contains(users.foreign, name) }); len(cut) > 0 && n.Running {
		return nil, fmt.Errorf("that would cut off running domains that guestform has not made or changed for this project (%s): "+
			"stop them, or move them to another network first", wording.ListOrNone(cut))
	}
	if err := c.deleteNetwork(n.UUID); err != nil {
		return nil, err
	}
	var plan machine.Plan
	if left := slices.Concat(users.running, users.foreign); len(left) > 0 {
		slices.Sort(left)
		plan.Notef(fmt.Sprintf("Network %q was still in use", n.Name), "These domains have a NIC on it, and need a network of that name or another NIC: %s.",
			strings.Join(slices.Compact(left), ", "))
	}
	return plan.Notes, nil
}
