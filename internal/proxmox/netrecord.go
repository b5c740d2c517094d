package proxmox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// A network's record is the comment of an empty resource pool. SDN objects have no
// room for one, and change only with a reload of every node's network. A pool's
// name is unique, and it is there before the SDN objects are and after they have gone.
const (
	recordPrefix = "guestform-network-"
	recordLead   = "guestform's record of a network. Do not edit or remove: "
)

// zoneType is the sort of SDN zone that a network has. One on a plain bridge has none.
type zoneType string

const (
	simpleZone zoneType = "simple"
	vlanZone   zoneType = "vlan"
	vxlanZone  zoneType = "vxlan"
)

// network is a guestform_network, as its record has it.
type network struct {
	owner.Marker
	Name      string              `json:"name"`
	Mode      machine.NetworkMode `json:"mode"`
	CIDR      netip.Prefix        `json:"cidr"`
	Gateway   netip.Addr          `json:"gateway,omitzero"`
	DHCP      bool                `json:"dhcp,omitempty"`
	Isolate   bool                `json:"isolate,omitempty"`
	AllowFrom []netip.Prefix      `json:"allow_from,omitempty"`
	Uplink    string              `json:"uplink,omitempty"`
	// Nodes are as the user gave them, and Span those that it is on. Either is empty for all.
	Nodes []string `json:"nodes,omitempty"`
	Span  []string `json:"span,omitempty"`

	Zone zoneType `json:"zone,omitempty"`
	// SDN is the id of both its zone and its vnet.
	SDN string `json:"sdn,omitempty"`
	// Tag is its VLAN or its VXLAN id.
	Tag   int      `json:"tag,omitempty"`
	Peers []string `json:"peers,omitempty"`
	MTU   int      `json:"mtu,omitempty"`

	// Incomplete is set while the SDN may not be as the record says. Strays are the
	// other subnets that its vnet may have meanwhile.
	Incomplete bool           `json:"incomplete,omitempty"`
	Strays     []netip.Prefix `json:"strays,omitempty"`
	// Turn is set while a process may be staging edits for it.
	Turn *turnMark `json:"turn,omitempty"`

	// vague marks one that a plan will make, and of which only the name is known.
	vague bool
}

func (n network) pool() string { return recordPrefix + n.Name }

// bridge is what its NICs are plugged into.
func (n network) bridge() string {
	if n.Zone == "" {
		return n.Uplink
	}
	return n.SDN
}

// isRoutedByNode reports whether a node has its gateway.
func (n network) isRoutedByNode() bool { return n.Mode == machine.NAT || n.Mode == machine.Routed }

func (n network) model() machine.Network {
	m := machine.Network{
		Name: n.Name, Mode: n.Mode, CIDR: n.CIDR, DHCP: n.DHCP, Running: !n.Incomplete, Autostart: true, Isolate: n.Isolate, AllowFrom: n.AllowFrom,
		Uplink: n.Uplink, Nodes: n.Nodes, Gateway: n.Gateway, UUID: n.ID, Bridge: n.bridge(), Owner: n.Marker,
	}
	if n.Zone == vlanZone {
		m.VLAN = n.Tag
	}
	return m
}

func (n network) comment() string {
	// This type always marshals.
	data, _ := json.Marshal(n)
	return recordLead + string(data)
}

func readRecord(pool api.Object) (n network, err error) {
	_, data, _ := strings.Cut(pool["comment"], recordLead)
	if err = json.Unmarshal([]byte(data), &n.Marker); err == nil {
		if err := n.CheckVersion(); err != nil {
			return n, fmt.Errorf("pool %s: %w", pool["poolid"], err)
		}
		err = json.Unmarshal([]byte(data), &n)
	}
	if err == nil && n.pool() != pool["poolid"] {
		err = fmt.Errorf("it is that of network %q", n.Name)
	}
	if err != nil {
		return n, fmt.Errorf("the comment of pool %s is not guestform's record of a network; undo any edit to it: %w", pool["poolid"], err)
	}
	return n, nil
}

// records returns the networks that the login can see, and by name the faults of
// those that cannot be read.
func (d *Driver) records(ctx context.Context, since time.Time) (all []network, damaged map[string]error, err error) {
	pools, err := d.list(ctx, "/pools", nil, since)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot list the pools, which hold the records of networks: %w", err)
	}
	damaged = map[string]error{}
	for _, pool := range pools {
		if name, ours := strings.CutPrefix(pool["poolid"], recordPrefix); ours {
			if n, err := readRecord(pool); err == nil {
				all = append(all, n)
			} else {
				damaged[name] = err
			}
		}
	}
	slices.SortFunc(all, func(a, b network) int { return strings.Compare(a.Name, b.Name) })
	return all, damaged, nil
}

// record finds a network. One that may be out of sight does not count as gone.
func (d *Driver) record(ctx context.Context, uuidOrName string, since time.Time) (network, error) {
	all, damaged, err := d.records(ctx, since)
	if err != nil {
		return network{}, err
	} else if i := slices.IndexFunc(all, func(n network) bool { return n.ID == uuidOrName || n.Name == uuidOrName }); i >= 0 {
		return all[i], nil
	}
	for _, name := range sortedNames(damaged) {
		if name == uuidOrName || isUUID(uuidOrName) {
			return network{}, damaged[name]
		}
	}
	if err := d.require(ctx, recordNeed("Pool.Audit")); err != nil {
		return network{}, fmt.Errorf("no network %q can be seen, though there may be one: %w", uuidOrName, err)
	}
	return network{}, fmt.Errorf("network %q on %s: %w", uuidOrName, d.URL(), machine.ErrNotFound)
}

func recordNeed(privileges ...string) need {
	return need{job: "keep the records of networks", path: "/pool/" + recordPrefix + "*", privileges: privileges}
}

// addRecord makes n's pool. It gives errTaken if another network has the name.
func (d *Driver) addRecord(ctx context.Context, n network) error {
	defer d.listed.forget()
	err := d.api.Repeat(ctx, func() error {
		return d.api.Do(ctx, http.MethodPost, "/pools", api.Params{"poolid": n.pool(), "comment": n.comment()})
	})
	if !api.Is(err, api.Exists) {
		return err
	}
	// An attempt of unknown outcome may have made it.
	holder, err := d.record(ctx, n.Name, time.Now())
	if err == nil && holder.ID != n.ID {
		return errTaken
	}
	return err
}

func (d *Driver) saveRecord(ctx context.Context, n network) error {
	defer d.listed.forget()
	err := d.api.Repeat(ctx, func() error {
		return d.api.Do(ctx, http.MethodPut, "/pools", api.Params{"poolid": n.pool(), "comment": n.comment()})
	})
	if err != nil {
		return fmt.Errorf("cannot write the record of network %q: %w", n.Name, err)
	}
	return nil
}

func (d *Driver) dropRecord(ctx context.Context, n network) error {
	defer d.listed.forget()
	err := d.api.Repeat(ctx, func() error {
		if _, err := d.record(ctx, n.ID, time.Now()); err != nil {
			return err
		}
		return d.api.Do(ctx, http.MethodDelete, "/pools", api.Params{"poolid": n.pool()})
	})
	if err != nil && !errors.Is(err, machine.ErrNotFound) {
		return fmt.Errorf("cannot delete its record, which is the pool %s and must be empty: %w", n.pool(), err)
	}
	return nil
}
