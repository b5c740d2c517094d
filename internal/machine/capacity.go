package machine

import (
	"context"

	"github.com/guestform/guestform/internal/size"
)

// Gauge is a Driver that can tell how much room it has.
type Gauge interface {
	// Capacity measures the nodes, and the storages with these names. It leaves
	// out whatever gives no figures.
	Capacity(ctx context.Context, storages []string) (Capacity, error)
	// ImageFootprint says where PinImage would put an image.
	ImageFootprint(ctx context.Context, spec ImageSpec) (Footprint, error)
}

// Capacity is the room that a hypervisor has now.
type Capacity struct {
	// Memory is keyed by node.
	Memory map[string]Room
	Stores []Store
}

// Room is an amount of memory or storage.
type Room struct{ Total, Free size.Bytes }

// Store is a storage.
type Store struct {
	Room
	// Node is empty if every node sees the same storage.
	Name, Node   string
	Provisioning Provisioning
}

// Provisioning says how much of a storage a new disk takes.
type Provisioning int

const (
	// Thin storage gives a disk only what is written to it.
	Thin Provisioning = iota
	// Thick storage gives every disk its whole size.
	Thick
	// Compressed storage is thin, and what is written may take any less.
	Compressed
	// Reserving storage is Compressed, except that it sets aside the whole size
	// of a VM's blank disk.
	Reserving
)

// Footprint says where something new may go, and what it brings.
type Footprint struct {
	// Sites are the alternatives, of which the create picks one.
	Sites []Site
	// Root is the size of a machine's boot disk.
	Root size.Bytes
	// Image is the same for all that one upload serves. ImageSize is the size of the
	// disk in the image. Both are zero for one that has yet to be downloaded.
	Image     string
	ImageSize size.Bytes
	// ImageData, if not nil, measures how much of that is written. It may read
	// the whole image.
	ImageData func() size.Bytes
}

// Site is a storage on a node.
type Site struct {
	Node, Storage string
	// Uploads says that the image must be put there first, and Copies that the
	// boot disk is a full copy of it.
	Uploads, Copies bool
}
