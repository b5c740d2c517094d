package machine

import (
	"net/netip"

	"github.com/guestform/guestform/internal/owner"
)

// State is a machine's power state.
type State string

// The power states. Saved is a machine suspended to disk.
const (
	Running State = "running"
	Stopped State = "stopped"
	Paused  State = "paused"
	Saved   State = "saved"
	Crashed State = "crashed"
)

// Machine is a guest as it is now. Its Spec lacks CloudInit, which costs a
// download: see Machines.Inputs.
type Machine struct {
	Spec
	// ID is the opaque handle that a Driver's methods take. It never leads to a
	// later guest that was given the same PublicID. It is safe in file names.
	ID string
	// PublicID is the id that users see: a VMID, or a libvirt UUID.
	PublicID string
	Node     string
	State    State
	// Addresses come in the order of the NICs, IPv4 before IPv6 on each.
	Addresses []netip.Addr
	SSH       SSH

	// Owner is zero for a guest without a marker of its own.
	Owner owner.Marker
	// Incomplete marks a guest that was left half made or half deleted.
	Incomplete bool
	// Untidy marks one that an interrupted change has left work for the next on.
	Untidy bool
	// Unguarded marks one whose filters on the hypervisor are not what its Firewall
	// and its networks call for. An update puts them right.
	Unguarded bool
	// Adopted marks a guest that guestform did not make, and so never seeded.
	Adopted bool
	// Declared marks a libvirt dialect's guest, whose disks are resources of their own.
	Declared bool
	// InstanceID is the cloud-init instance id in the machine's seed.
	InstanceID string
	// Reports says that the seed makes the guest report on its console.
	Reports bool
	// Provisioned says that cloud-init was seen to finish for InstanceID.
	Provisioned bool
}

// SSH is the way in to a machine.
type SSH struct {
	User string
	// Host is the zero value while the machine has no known address.
	Host netip.Addr
	Port int
	// HostKey is the public key that the guest must show, if it is known.
	HostKey string
	// Keys are the SHA-256 fingerprints of the keys that User was given.
	Keys []string
	// ProxyCommand reaches Host through the hypervisor, where that is remote.
	ProxyCommand []string
	// Unroutable says that Host is private to a remote hypervisor and that no
	// proxy leads there.
	Unroutable bool
	// Jump is the way through Settings.JumpHost. Drivers leave it to access.Locate.
	Jump *Jump
}

// SSHPort is where a guest's own SSH server listens.
const SSHPort = 22

// Jump is a host that SSH goes through.
type Jump struct {
	Host string
	// Machine is set where Host names one of the project's.
	Machine *Machine
	// Fault is why there is no way through it now.
	Fault error
}

// Sighting is what a guest said about itself once it was ready.
type Sighting struct {
	HostKey string
	// Addresses are keyed by MAC.
	Addresses map[string][]netip.Addr
}
