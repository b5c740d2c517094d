package proxmox

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/reconcile"
)

// A marker is the last line of a guest's description, as JSON in a comment that
// the web interface does not show.
const (
	markerOpen     = "<!-- guestform "
	markerClose    = " -->"
	maxDescription = 8192
)

// marker says who owns a guest, and whatever about the machine its configuration
// cannot. Anyone who can see the guest can read it, so it holds no secret.
type marker struct {
	owner.Marker
	Handle string `json:"handle,omitempty"`
	// Created is when guestform made it, in Unix seconds.
	Created int64 `json:"created,omitempty"`
	// Adopted marks a guest that guestform imported rather than made.
	Adopted bool `json:"adopted,omitempty"`
	// Incomplete is set from the claim of the id until the guest is set up.
	Incomplete bool `json:"incomplete,omitempty"`

	reconcile.Origin
	// Content identifies what Image led to: see source.content.
	Content string `json:"content,omitempty"`
	Linked  bool   `json:"linked,omitempty"`

	// Root is the key of the boot disk.
	Root  string          `json:"root,omitempty"`
	Disks map[string]slot `json:"disks,omitempty"`
	// Trash lists the volumes to delete once they are detached.
	Trash []string `json:"trash,omitempty"`

	Links []link       `json:"links,omitempty"`
	DNS   []netip.Addr `json:"dns,omitempty"`
	Seen  sighting     `json:"seen,omitzero"`

	// Firewall is the machine's own, as it was declared.
	Firewall *machine.Firewall `json:"firewall,omitempty"`
	Guard    *guardRecord      `json:"guard,omitempty"`

	Seed        seedRecord `json:"seed,omitzero"`
	Provisioned bool       `json:"provisioned,omitempty"`
	// Started says that guestform has powered the machine on at least once.
	Started bool `json:"started,omitempty"`

	Nodes    []string          `json:"nodes,omitempty"`
	Spread   string            `json:"spread,omitempty"`
	HA       bool              `json:"ha,omitempty"`
	Raw      map[string]rawKey `json:"raw,omitempty"`
	Settings machine.Settings  `json:"settings"`
}

// slot is a data disk of the machine.
type slot struct {
	Key string `json:"key"`
	// Volume is what was last seen there. Serial tells the disk from another one
	// in its place, whatever storage it has been moved to.
	Volume string `json:"volume,omitempty"`
	Serial string `json:"serial,omitempty"`
	// Attached is the Disk.Volume of one that outlives the machine.
	Attached string `json:"attached,omitempty"`
}

// link is a NIC and what it is plugged into.
type link struct {
	Key    string `json:"key"`
	MAC    string `json:"mac"`
	Bridge string `json:"bridge,omitempty"`
	VLAN   int    `json:"vlan,omitempty"`
	// Network is the name that led to Bridge. Default says that none was given.
	Network string       `json:"network,omitempty"`
	Default bool         `json:"default,omitempty"`
	Address netip.Prefix `json:"address,omitzero"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
	// Net is the guestform_network that it is on. Implied says that Gateway is that
	// network's, and Tunnel that the network has a small MTU.
	Net     string `json:"net,omitempty"`
	Implied bool   `json:"implied,omitempty"`
	Tunnel  bool   `json:"tunnel,omitempty"`
}

// samePlug reports whether the hypervisor sees no difference between the two.
func (l link) samePlug(o link) bool {
	return l.Key == o.Key && l.MAC == o.MAC && l.Bridge == o.Bridge && l.VLAN == o.VLAN
}

// sameForGuest reports whether the guest, too, sees no difference.
func (l link) sameForGuest(o link) bool {
	return l.samePlug(o) && l.Address == o.Address && l.Gateway == o.Gateway
}

// nic returns l as the user would write it.
func (l link) nic() machine.NIC {
	nic := machine.NIC{Network: l.Network, VLAN: l.VLAN, Address: l.Address, Gateway: l.Gateway, MAC: l.MAC}
	if !l.Default && l.Network == "" {
		nic.Bridge = l.Bridge
	}
	if l.Implied {
		nic.Gateway = netip.Addr{}
	}
	return nic
}

// rawKey is a key that the user set through the escape hatch. Proxmox respells
// values, so it counts as unchanged for as long as it reads back the same.
type rawKey struct {
	Value string `json:"value"`
	// Stored is how it read back, if not as Value.
	Stored string `json:"stored,omitempty"`
}

func (m marker) clone() marker {
	m.Disks, m.Raw = maps.Collect(maps.All(m.Disks)), maps.Collect(maps.All(m.Raw))
	m.Trash, m.Links = slices.Clone(m.Trash), slices.Clone(m.Links)
	return m
}

// describe returns a description that holds the user's notes and a marker.
func describe[T marker | imageMarker](notes string, mark T) string {
	// These types always marshal, and with every ">" escaped.
	data, _ := json.Marshal(mark)
	if notes = strings.TrimRight(notes, " \t\r\n"); notes != "" {
		notes += "\n\n"
	}
	return notes + markerOpen + string(data) + markerClose
}

// checkRoom refuses a description that leaves fewer than spare characters.
func checkRoom(description string, spare int) error {
	if over := utf8.RuneCountInString(description) + spare - maxDescription; over > 0 {
		return machine.Argf("description", "Proxmox keeps %d characters of notes for a guest, and its description and guestform's "+
			"record of it take %d too many: shorten description", maxDescription, over)
	}
	return nil
}

// splitDescription separates the user's notes from the marker's JSON.
func splitDescription(description string) (notes, data string) {
	if i := strings.LastIndex(description, markerOpen+"{"); i >= 0 {
		data, after, _ := strings.Cut(description[i+len(markerOpen):], markerClose)
		return strings.TrimRight(strings.TrimRight(description[:i], "\n")+after, " \t\r\n"), data
	}
	return strings.TrimRight(description, " \t\r\n"), ""
}

// readMarker returns the marker of the guest with this VMID. There is none on a
// guest made by hand, nor on a clone, whose marker names another id.
func readMarker(data, vmid string) (m marker, found bool, err error) {
	if data == "" {
		return m, false, nil
	}
	var head owner.Marker
	if err = json.Unmarshal([]byte(data), &head); err == nil {
		if head.ID != vmid {
			return m, false, nil
		}
		if err := head.CheckVersion(); err != nil {
			return m, false, err
		}
		err = json.Unmarshal([]byte(data), &m)
	}
	if err != nil {
		return marker{}, false, fmt.Errorf("its guestform marker is damaged; undo any edit to the last line of its notes: %w", err)
	}
	return m, true, nil
}
