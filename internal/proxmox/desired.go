package proxmox

import (
	"context"
	"net/netip"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/size"
)

// Desired is a guest in Proxmox's own terms, as a dialect asks for it. Whatever it
// does not mention is left as it is, or as the template had it.
//
// Plans and errors name a key or a slot where one is at fault, and otherwise one of
// "vm_id", "nodes", "clone", "storage", "template", "pool" and "ha".
type Desired struct {
	Kind machine.Kind
	// VMID is the id to take. Zero takes a free one, or keeps the one it has.
	VMID int
	// RandomIDs, unless zero, is where a free id is drawn from at random.
	RandomIDs IDRange

	// Nodes are where a new guest may go; anywhere if there are none.
	Nodes []string
	// Migrate says that the user has edited Nodes, so that a guest which is on none
	// of them moves. Without it such a guest stays, and the plan has a note.
	Migrate bool

	// Source matters only to a new guest.
	Source Source

	// Set holds whole values for keys that hold no volume, and Drop the keys to
	// unset. An empty value unsets too. A NIC keeps its MAC, and smbios1 its UUID,
	// unless the value has one. Only what differs in meaning is written; cipassword
	// cannot be read back, and so is written whenever it is here.
	Set map[string]string
	// Drop may name slots. The guest's own disk there is deleted, and the plan names
	// it as lost, unless Disks attaches its volume elsewhere. A slot that is also in
	// Disks gets a new disk.
	Drop []string
	// Detach names slots whose disks are kept, as unused ones.
	Detach []string
	// Disks are by slot: scsi0, ide2, efidisk0, tpmstate0, rootfs, mp0...
	Disks map[string]Disk

	// Template converts the guest, which then does not run. There is no way back:
	// without it, the plan for a template has "template" in Replace.
	Template bool
	Power    Power
	Restart  RestartPolicy
	// RestartFor holds the caller's own reasons to restart a running guest.
	RestartFor []string
	// Shutdown is how long the guest has to shut down before its power is cut;
	// machine.DefaultShutdownTimeout if zero. The context bounds everything else.
	Shutdown time.Duration

	// Pool and HA are left alone if nil. An empty pool or state means none.
	Pool *string
	HA   *HA
}

// IDRange is the VMIDs from From to To.
type IDRange struct{ From, To int }

// Source is what a new guest is made from. The zero value is a blank VM.
type Source struct {
	Clone *Clone
	// Archive is the volume id of a container template.
	Archive string
	// Params go with the request that makes a guest which is no clone, and never
	// read back: password, ssh-public-keys, bwlimit, restore...
	Params api.Params
	// Unknown says, in a plan, that the source is not known until apply.
	Unknown bool
}

// Clone is a copy of a template, or of another guest.
type Clone struct {
	// VMID or else Name finds the original, on whichever node it is. Node only
	// decides between several of one name.
	VMID       int
	Name, Node string
	// Linked shares the template's blocks, and takes no Storage or Format.
	Linked bool
	// Storage and Format are for the disks that Desired.Disks gives none.
	Storage, Format string
}

// Disk is what a slot holds. A disk that is already there, cloned or not, is never
// swapped for a blank one: it is moved, grown and given the options.
type Disk struct {
	// Storage is where the disk is made, or moved to. Empty leaves it where it is.
	Storage string
	// Size zero leaves the size alone. EFI, TPM and cloud-init drives have none.
	Size size.Bytes
	// Format is raw, qcow2 or vmdk. A VM's disk file of another is converted.
	Format string

	// ImportFrom is a volume whose copy fills the slot, if that is empty.
	ImportFrom string
	// Import does the same for an image that the API cannot import. It returns the
	// id of a volume that it has made for the guest.
	Import func(ctx context.Context, node string, vmid int) (volume string, err error)
	// Volume attaches what exists: a volume id, a device or folder of the node, or
	// with the option media=cdrom an ISO, "none" or "cdrom". A disk of the guest's
	// that it displaces is kept as unused. Storage and Format do not apply to it.
	Volume string
	// CloudInit asks for Proxmox's cloud-init drive, in place of one in any other slot.
	CloudInit bool

	// Options such as discard or mp are laid over those that the slot has. An empty
	// value unsets one.
	Options api.Object
}

// AnySlot, in Desired.Disks, is the slot that the cloud-init drive has, or else a free one.
const AnySlot = "cloudinit"

// Power is the state that a guest is left in.
type Power int

// The power states. With KeepPower a new guest stays off.
const (
	KeepPower Power = iota
	PowerOn
	PowerOff
)

// RestartPolicy says what becomes of a change that a running guest cannot take.
type RestartPolicy int

// The restart policies.
const (
	// RestartNow stops the guest, changes it and starts it.
	RestartNow RestartPolicy = iota
	// RestartLater leaves the change pending, with a note. What Proxmox cannot
	// keep pending, such as moving a container, is refused.
	RestartLater
	// RestartNever refuses the change.
	RestartNever
)

// HA is a guest's entry with the high-availability manager.
type HA struct {
	// State is started, stopped, disabled or ignored. All but the last overrule Power.
	State string
	Group string
}

// Removal says how a guest is deleted.
type Removal struct {
	// Shutdown is how long it has to shut down. Zero cuts the power at once.
	Shutdown time.Duration
	// KeepJobs leaves its id in backup and replication jobs.
	KeepJobs bool
	// Unreferenced also deletes the volumes with its id that it does not list.
	Unreferenced bool
}

// Ref is what a state knows of its guest. ID decides if it is set. A state that
// another provider wrote has none, and then the guest with the VMID must bear out the
// rest: the UUID or a MAC, or the name if the state has neither. With only a VMID, as
// in an import, any guest of the kind will do.
type Ref struct {
	// ID is the last Guest.ID.
	ID   string
	VMID int
	// Kind may be empty for either.
	Kind       machine.Kind
	Name, UUID string
	MACs       []string
	// Pool is taken to hold still if the login may not see its members.
	Pool string
}

// Guest is a VM or container as it is now.
type Guest struct {
	// ID is an opaque handle, which the methods of machine.Driver take too. It never
	// leads to a later guest with the same VMID. Keep the latest: it follows the hardware.
	ID   string
	VMID int
	Node string
	Kind machine.Kind
	// Config shows pending changes as though they were in force. Its values have no
	// white space around them, except at the start of a description.
	Config api.Object
	State  machine.State
	// Uptime tells whether addresses that were seen earlier are of this boot.
	Uptime time.Duration
	Pool   string
	HA     HA
	// Incomplete marks one whose create was interrupted. An update finishes it.
	Incomplete bool
}

// Interface is a network interface as the guest lists it, loopback included.
type Interface struct {
	Name string
	// MAC is spelt as the guest does.
	MAC       string
	Addresses []netip.Prefix
}

// AddressWait says what AwaitAddresses waits for: an address on a NIC, not
// link-local, of each family that is set, or of either if none is.
type AddressWait struct {
	IPv4, IPv6 bool
	Timeout    time.Duration
}
