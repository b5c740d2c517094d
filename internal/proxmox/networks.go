package proxmox

import (
	"context"
	"fmt"

	"github.com/guestform/guestform/internal/machine"
)

func (d *Driver) refuseNetwork() error {
	return fmt.Errorf("guestform_network works only on libvirt, and %s is Proxmox: make a bridge or an SDN vnet there, "+
		`and name it in a machine's networks, as in networks = [{ bridge = "vmbr1" }]`, d.URL())
}

// PlanNetwork implements machine.Networks by refusing.
func (d *Driver) PlanNetwork(context.Context, machine.Network) (machine.Plan, error) {
	return machine.Plan{}, d.refuseNetwork()
}

// CreateNetwork implements machine.Networks by refusing.
func (d *Driver) CreateNetwork(context.Context, machine.Network) (machine.Network, error) {
	return machine.Network{}, d.refuseNetwork()
}

// GetNetwork implements machine.Networks by refusing.
func (d *Driver) GetNetwork(context.Context, string) (machine.Network, error) {
	return machine.Network{}, d.refuseNetwork()
}

// UpdateNetwork implements machine.Networks by refusing.
func (d *Driver) UpdateNetwork(context.Context, machine.Network) (machine.Network, error) {
	return machine.Network{}, d.refuseNetwork()
}

// DeleteNetwork implements machine.Networks by refusing.
func (d *Driver) DeleteNetwork(context.Context, string) error { return d.refuseNetwork() }
