package machine

import (
	"context"
	"io"
	"time"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/owner"
)

// Driver is one hypervisor. It connects at first use and is safe for concurrent
// use. Whatever is asked for and surely does not exist gives ErrNotFound.
type Driver interface {
	Machines
	Guests
	Images
	Volumes
	Networks
	// URL is the hypervisor's canonical address, without secrets.
	URL() string
	// Connect checks that the hypervisor can be reached.
	Connect(ctx context.Context) error
	// Nodes returns the hosts that machines can be on, by name.
	Nodes(ctx context.Context) ([]Node, error)
	// Settle waits for the work that a dead process of this project's, which wrote
	// entries, has left running on the hypervisor. It changes nothing.
	Settle(ctx context.Context, entries []owner.Entry) error
	Close() error
}

// Machines manages the life of machines.
type Machines interface {
	// Find returns the id of the machine with this id, public id or name.
	Find(ctx context.Context, idOrName string) (string, error)
	Get(ctx context.Context, id string) (Machine, error)
	// List returns every guest that the login can see, on the nodes that are up.
	List(ctx context.Context) ([]Listing, error)
	// Inputs returns the cloud-init inputs that the machine last recorded. A
	// driver that cannot read its seeds back gives seals in place of the
	// documents, and of a long list of keys: see reconcile.Matches.
	Inputs(ctx context.Context, id string) (cloudinit.Inputs, error)

	// PlanCreate checks that spec can be made, and changes nothing. It skips
	// the parts of spec that are zero, as they may not be known yet.
	PlanCreate(ctx context.Context, spec Spec, hints Hints) (Plan, error)
	// Create makes the machine and starts it if asked, without waiting for the
	// guest. It never adopts. An id comes back, with or without an error,
	// whenever a machine now exists.
	Create(ctx context.Context, spec Spec) (id string, err error)
	// PlanUpdate says what Update would do, and changes nothing.
	PlanUpdate(ctx context.Context, id string, spec Spec, hints Hints) (Plan, error)
	// Update changes the machine in place and returns what it did.
	Update(ctx context.Context, id string, spec Spec) (Plan, error)
	// Delete removes the machine and the disks that live with it.
	Delete(ctx context.Context, id string) error
}

// Guests operates on what runs inside machines.
type Guests interface {
	PowerState(ctx context.Context, id string) (State, error)
	// Start starts or resumes the machine. A running one is left alone.
	Start(ctx context.Context, id string) error
	// Stop asks the guest to shut down and cuts the power after grace; at once
	// if grace is 0. It reports whether it cut the power of a working guest.
	Stop(ctx context.Context, id string, grace time.Duration) (forced bool, err error)
	// ConsoleLog opens the record of the serial console since the last
	// power-on. It gives ErrNoConsoleLog for a machine that keeps none.
	ConsoleLog(ctx context.Context, id string) (ConsoleLog, error)
	// Attach joins in and out to the serial console until ctx ends, in ends or
	// the machine stops.
	Attach(ctx context.Context, id string, in io.Reader, out io.Writer) error
	// MarkProvisioned records that cloud-init finished, and what the guest said.
	MarkProvisioned(ctx context.Context, id string, seen Sighting) error
}

// SingleHost is a Driver whose URL, such as qemu:///system, can mean another
// host to each user of a shared state.
type SingleHost interface {
	Node(ctx context.Context) (string, error)
}

// Undefiner is a Driver that can remove a Declared machine, and leave its disks.
type Undefiner interface {
	Undefine(ctx context.Context, id string) error
}

// Gateway is a Driver whose guests may be reached through its host's SSH server.
type Gateway interface {
	// AdmitLogin waits until that server can take one more login.
	AdmitLogin(ctx context.Context) (done func(), err error)
}

// Agent is a Driver that can ask a running guest through its agent.
type Agent interface {
	// ReadGuestFile gives fs.ErrNotExist if the agent answers and finds no such
	// file, and ErrAgentRefused if it will never give it.
	ReadGuestFile(ctx context.Context, id, path string) ([]byte, error)
	// NoteAddresses records the addresses that the guest has now, so that a refresh need not ask it.
	NoteAddresses(ctx context.Context, id string) error
}

// ConsoleLog is a growing record of a serial console. Where the hypervisor keeps
// none, it starts when it is opened, and ends with the context that opened it.
type ConsoleLog interface {
	// Next returns, without waiting, what was written since the previous call.
	Next(ctx context.Context) ([]byte, error)
}

// Images manages the base images on a hypervisor.
type Images interface {
	// PlanImage checks spec, and returns the image's id if that is certain
	// without a download.
	PlanImage(ctx context.Context, spec ImageSpec) (id string, err error)
	// PinImage puts the image on the hypervisor and keeps it there until the
	// pin, a token of the caller's, is released.
	PinImage(ctx context.Context, spec ImageSpec, pin string) (Image, error)
	GetImage(ctx context.Context, id string) (Image, error)
	// UnpinImage releases pin, and removes the image if nothing else needs it.
	UnpinImage(ctx context.Context, id, pin string) error
	ListImages(ctx context.Context) ([]Image, error)
	// DiscardUpload removes what is left of the upload that a dead process journalled.
	DiscardUpload(ctx context.Context, upload owner.Entry) error
	// PruneImages removes the images that no disk and no pin needs.
	PruneImages(ctx context.Context) ([]Image, error)
}

// Volumes manages disks that outlive machines.
type Volumes interface {
	PlanVolume(ctx context.Context, want Volume) (Plan, error)
	CreateVolume(ctx context.Context, want Volume) (Volume, error)
	GetVolume(ctx context.Context, id string) (Volume, error)
	// GrowVolume grows want.ID to want.Size, live if a running machine has it.
	GrowVolume(ctx context.Context, want Volume) (Volume, error)
	DeleteVolume(ctx context.Context, id string) error
}

// Networks manages private networks. An existing one is known by its UUID.
type Networks interface {
	// PlanNetwork checks a new network, or a change to want.UUID.
	PlanNetwork(ctx context.Context, want Network) (Plan, error)
	// CreateNetwork returns a UUID, with or without an error, whenever a
	// network now exists.
	CreateNetwork(ctx context.Context, want Network) (Network, error)
	GetNetwork(ctx context.Context, uuidOrName string) (Network, error)
	UpdateNetwork(ctx context.Context, want Network) (Network, error)
	DeleteNetwork(ctx context.Context, uuid string) error
}

// NetworkAdviser is a Driver whose networks span the nodes of a cluster. They have
// no DHCP unless it is asked for, and an Isolated one has no gateway.
type NetworkAdviser interface {
	// DefaultMode is that of a network without an uplink on these nodes, or on all.
	DefaultMode(ctx context.Context, nodes []string) (NetworkMode, error)
	// PlanDeleteNetwork checks that the network could be deleted once it is empty.
	PlanDeleteNetwork(ctx context.Context, uuid string) error
}
