package machine

import "github.com/guestform/guestform/internal/owner"

// Listing is one guest in a list of all, whoever made it.
type Listing struct {
	// ID and PublicID are as in Machine.
	ID, PublicID string
	Name, Node   string
	Kind         Kind
	// Template marks a Proxmox template, which has an id and is no machine.
	Template bool
	// NICs has every interface's MAC, and what the hypervisor knows of the rest.
	NICs []NIC
	// Volumes are the ids of the attached disks that outlive it.
	Volumes []string
	// Owner is zero for a guest without a marker of its own, as a clone is.
	Owner owner.Marker
}
