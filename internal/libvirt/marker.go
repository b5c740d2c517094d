package libvirt

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/reconcile"
	"github.com/guestform/guestform/internal/size"
)

const (
	markerNamespace = "https://github.com/guestform/guestform"
	markerPrefix    = "guestform"
	markerTag       = "marker"
)

// marker is what a domain's metadata holds, as JSON: its owner, and whatever
// about the machine its XML cannot say. Anyone who can list domains can read it,
// so it holds no secret.
type marker struct {
	owner.Marker
	// Adopted marks a domain that guestform imported rather than made.
	Adopted bool `json:"adopted,omitempty"`
	// Declared marks a dialect's domain. Nothing but its owner and Restarts is stored with
	// that: its disks are not its own, and the native resources take it for one made elsewhere.
	Declared bool `json:"declared,omitempty"`
	// Restarts is the runtime id under which the domain runs with an older definition.
	Restarts int32 `json:"restarts,omitempty"`
	// Incomplete is set from the domain's definition until its disks exist.
	Incomplete bool `json:"incomplete,omitempty"`
	// Deleting is set before the first of its disks is deleted.
	Deleting bool `json:"deleting,omitempty"`

	reconcile.Origin
	ImageDigest string `json:"image_digest,omitempty"`
	Linked      bool   `json:"linked,omitempty"`

	Root    slot            `json:"root"`
	Disks   map[string]slot `json:"disks,omitempty"`
	Seed    slot            `json:"seed,omitzero"`
	Console volumeRef       `json:"console,omitzero"`
	// Trash lists volumes of this machine's that it does not use: new ones until
	// they are attached, and old ones until they are deleted.
	Trash []volumeRef `json:"trash,omitempty"`

	Links []link       `json:"links,omitempty"`
	DNS   []netip.Addr `json:"dns,omitempty"`
	// Firewall is as declared. The filters also follow from the networks.
	Firewall *machine.Firewall `json:"firewall,omitempty"`
	// Named says that it was made to have a name on its networks, and to search their domains.
	Named bool `json:"named,omitempty"`
	// Reported are the addresses that the guest last gave, by MAC.
	Reported map[string][]netip.Addr `json:"reported,omitempty"`

	InstanceID  string   `json:"instance_id,omitempty"`
	User        string   `json:"user,omitempty"`
	Keys        []string `json:"keys,omitempty"`
	HostKey     string   `json:"host_key,omitempty"`
	Reports     bool     `json:"reports,omitempty"`
	Provisioned bool     `json:"provisioned,omitempty"`
	// Started says that guestform has powered the machine on at least once.
	Started bool `json:"started,omitempty"`

	// NVRAM is the file of UEFI variables, which outlasts a change to BIOS.
	NVRAM string `json:"nvram,omitempty"`
	// FreshNVRAM asks the next start to discard the firmware's variables.
	FreshNVRAM bool             `json:"fresh_nvram,omitempty"`
	Fragment   string           `json:"fragment,omitempty"`
	Settings   machine.Settings `json:"settings"`
	// Cluster holds the arguments that matter only on one, for an import to give back.
	Cluster cluster `json:"cluster,omitzero"`
}

type cluster struct {
	Nodes   []string          `json:"nodes,omitempty"`
	Spread  string            `json:"spread,omitempty"`
	Proxmox map[string]string `json:"proxmox,omitempty"`
}

// slot is a drive of the machine.
type slot struct {
	Target string `json:"target"`
	// Serial tells the drive from another that has taken its target. An imported
	// one has none.
	Serial string `json:"serial,omitempty"`
	// Volume is zero for an imported boot disk that is in no pool.
	Volume volumeRef `json:"volume,omitzero"`
	// Owned says that the volume is deleted with the machine.
	Owned bool `json:"owned,omitempty"`
	// Leaving is set before it is unplugged, and tells that from a removal by hand.
	Leaving bool `json:"leaving,omitempty"`
	// Size stands in for the volume's while that cannot be read.
	Size size.Bytes `json:"size,omitempty"`
}

// link is a NIC and what it is plugged into. Exactly one of Network, Bridge and
// SSHPort is set.
type link struct {
	MAC     string `json:"mac"`
	Network string `json:"network,omitempty"`
	Bridge  string `json:"bridge,omitempty"`
	// SSHPort is where user-mode networking forwards SSH from, on loopback.
	SSHPort int `json:"ssh_port,omitempty"`
	VLAN    int `json:"vlan,omitempty"`
	// Default says that the user named no network, and this was the default.
	Default bool         `json:"default,omitempty"`
	Address netip.Prefix `json:"address,omitzero"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
}

func (l link) userMode() bool { return l.SSHPort != 0 }

// samePlug reports whether the hypervisor sees no difference between the two.
func (l link) samePlug(o link) bool {
	return l.MAC == o.MAC && l.Network == o.Network && l.Bridge == o.Bridge && l.VLAN == o.VLAN && l.SSHPort == o.SSHPort
}

// sameForGuest reports whether the guest, too, sees no difference.
func (l link) sameForGuest(o link) bool {
	return l.samePlug(o) && l.Address == o.Address && l.Gateway == o.Gateway
}

// nic returns l as the user would write it.
func (l link) nic() machine.NIC {
	nic := machine.NIC{VLAN: l.VLAN, Address: l.Address, Gateway: l.Gateway, MAC: l.MAC}
	if !l.Default {
		nic.Network, nic.Bridge = l.Network, l.Bridge
	}
	return nic
}

// stored returns what is written of m.
func (m marker) stored() marker {
	if m.Declared {
		return marker{Marker: m.Marker, Declared: true, Restarts: m.Restarts}
	}
	return m
}

func (m marker) clone() marker {
	m.Disks = maps.Collect(maps.All(m.Disks))
	m.Trash = slices.Clone(m.Trash)
	m.Links = slices.Clone(m.Links)
	return m
}

// markerElement returns the metadata element that holds v.
func markerElement[T marker | networkMarker | owner.Marker](v T) *etree.Element {
	data, _ := json.Marshal(v) // these types always marshal
	e := element(markerPrefix+":"+markerTag, "xmlns:"+markerPrefix, markerNamespace)
	e.SetText(string(data))
	return e
}

func findMarker(root *etree.Element) *etree.Element {
	for _, e := range root.FindElements("./metadata/*") {
		if e.Tag == markerTag && e.NamespaceURI() == markerNamespace {
			return e
		}
	}
	return nil
}

func putMarker[T marker | networkMarker | owner.Marker](root *etree.Element, v T) {
	if old := findMarker(root); old != nil {
		old.Parent().RemoveChild(old)
	}
	child(root, "metadata").AddChild(markerElement(v))
}

// readMarker returns the marker of the object with this id. There is none on an
// object made by hand, nor on a clone, whose marker names another id.
func readMarker[T marker | networkMarker | owner.Marker](root *etree.Element, id string) (v T, found bool, err error) {
	e := findMarker(root)
	if e == nil {
		return v, false, nil
	}
	data := []byte(e.Text())
	var head owner.Marker
	if err = json.Unmarshal(data, &head); err == nil {
		if head.ID != id {
			return v, false, nil
		}
		if err := head.CheckVersion(); err != nil {
			return v, false, err
		}
		err = json.Unmarshal(data, &v)
	}
	if err != nil {
		return v, false, fmt.Errorf("its guestform marker is damaged; undo any edit to its <metadata>: %w", err)
	}
	return v, true, nil
}

// saveMarker stores g's marker and leaves the rest of the domain alone.
func (c *conn) saveMarker(g *guest) error {
	e := markerElement(g.marker.stored())
	// libvirt adds the namespace itself.
	e.Space, e.Attr = "", nil
	err := c.rpc.DomainSetMetadata(g.dom, int32(virt.DomainMetadataElement),
		[]string{render(e)}, []string{markerPrefix}, []string{markerNamespace}, virt.DomainAffectConfig)
	if err != nil {
		return fmt.Errorf("cannot update its marker: %w", err)
	}
	return nil
}
