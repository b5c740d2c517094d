package machine

import (
	"net/netip"

	"github.com/guestform/guestform/internal/size"
)

// ImageSpec asks for an image to be kept on the hypervisor.
type ImageSpec struct {
	Source   string
	Checksum string
	Storage  string
}

// Image is a base image on the hypervisor.
type Image struct {
	// ID is "sha256:" and the digest of the unpacked bytes. It is a valid
	// Spec.Image.
	ID          string
	Storage     string
	Path        string
	Format      string
	FileSize    size.Bytes
	VirtualSize size.Bytes
}

// Volume is a disk that outlives any machine.
type Volume struct {
	// ID is "storage/name". It is a valid Disk.Volume.
	ID      string
	Name    string
	Storage string
	Format  string
	Size    size.Bytes
	Path    string
	// StorageID tells this storage from one of the same name on another host.
	StorageID string
}

// NetworkMode says how a network reaches the outside.
type NetworkMode string

// The network modes.
const (
	NAT      NetworkMode = "nat"
	Isolated NetworkMode = "isolated"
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

	// The driver fills in the rest.
	UUID    string
	Gateway netip.Addr
	Bridge  string
}
