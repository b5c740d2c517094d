package machine

import (
	"net/netip"
	"strings"

	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/size"
)

// Node is a host. CPUs and Memory are zero where it does not tell.
type Node struct {
	Name   string
	Online bool
	CPUs   int
	Memory size.Bytes
}

// ImageSpec asks for an image to be kept on the hypervisor.
type ImageSpec struct {
	Source   string
	Checksum string
	Storage  string
	// Kind is the sort of guest that it is for; a VM by default.
	Kind Kind
	// Name and Node are those of a Proxmox template. Both are optional.
	Name, Node string
}

const digestPrefix = "sha256:"

// ImageID returns the ID of the image with this digest.
func ImageID(digest string) string { return digestPrefix + digest }

// DigestIn returns the digest that source names, if it is an image's ID.
func DigestIn(source string) (digest string, isID bool) {
	return strings.CutPrefix(strings.ToLower(source), digestPrefix)
}

// Image is a base image on the hypervisor.
type Image struct {
	// ID is "sha256:" and the digest of the unpacked bytes. It is a valid
	// Spec.Image. A Proxmox container template has its volume id instead.
	ID          string
	Storage     string
	Path        string
	Format      string
	FileSize    size.Bytes
	VirtualSize size.Bytes
	// Pins are the tokens that keep it. Only ListImages gives them.
	Pins []string

	Kind Kind
	// Name, Node and TemplateID describe a Proxmox template.
	Name, Node string
	TemplateID int
}

// Volume is a disk that outlives any machine.
type Volume struct {
	// ID is "storage/name", or "node/storage/name" on a Proxmox node's own
	// storage. It is a valid Disk.Volume.
	ID      string
	Name    string
	Storage string
	Format  string
	Size    size.Bytes
	Path    string
	// StorageID tells this storage from one of the same name on another host.
	StorageID string
	// Node is the Proxmox node that holds it. It is empty on shared storage.
	Node string
}

// NetworkMode says how a network reaches the outside.
type NetworkMode string

// The network modes. A Bridged network lies on an uplink, and has a router that
// is not the hypervisor's business.
const (
	NAT      NetworkMode = "nat"
	Routed   NetworkMode = "routed"
	Isolated NetworkMode = "isolated"
	Bridged  NetworkMode = "bridged"
)

// Network is a private network on the hypervisor.
type Network struct {
	Name string
	Mode NetworkMode
	// CIDR is the subnet. In a request, the zero value asks for a free one.
	CIDR      netip.Prefix
	DHCP      bool
	Domain    string
	Running   bool
	Autostart bool

	// Isolate keeps out connections from all but CIDR and AllowFrom: see Inbound.
	Isolate   bool
	AllowFrom []netip.Prefix
	// Uplink is the hosts' bridge that a Bridged network lies on, under the tag
	// VLAN unless that is zero.
	Uplink string
	VLAN   int
	// Nodes are those that it spans; all if there are none.
	Nodes []string
	// Gateway can be chosen only for a Bridged network. In a request, the zero value
	// asks for the subnet's first address. It stays zero where nothing routes.
	Gateway netip.Addr

	// The driver fills in the rest.
	UUID   string
	Bridge string
	Owner  owner.Marker
}
