package proxmox

import (
	"context"
	"errors"

	"github.com/guestform/guestform/internal/machine"
)

// ReadGuest finds a state's guest anywhere in the cluster. It gives machine.ErrNotFound
// only if the guest is surely gone, which it also is when another has its VMID.
func (d *Driver) ReadGuest(context.Context, Ref) (Guest, error) {
	return Guest{}, errors.ErrUnsupported
}

// ListGuests reads every guest that the login can see, on the nodes that are up.
func (d *Driver) ListGuests(context.Context) ([]Guest, error) { return nil, errors.ErrUnsupported }

// PlanCreateGuest checks that want can be made, and changes nothing.
func (d *Driver) PlanCreateGuest(context.Context, Desired) (machine.Plan, error) {
	return machine.Plan{}, errors.ErrUnsupported
}

// CreateGuest makes a guest. The result has an ID, with or without an error, whenever one now exists.
func (d *Driver) CreateGuest(context.Context, Desired) (Guest, error) {
	return Guest{}, errors.ErrUnsupported
}

// PlanUpdateGuest says what UpdateGuest would do, and changes nothing.
func (d *Driver) PlanUpdateGuest(context.Context, Ref, Desired) (machine.Plan, error) {
	return machine.Plan{}, errors.ErrUnsupported
}

// UpdateGuest changes a guest in place, and returns it with what was done.
func (d *Driver) UpdateGuest(context.Context, Ref, Desired) (Guest, machine.Plan, error) {
	return Guest{}, machine.Plan{}, errors.ErrUnsupported
}

// DeleteGuest deletes a guest and its own disks. One that is gone is no error.
func (d *Driver) DeleteGuest(context.Context, Ref, Removal) error { return errors.ErrUnsupported }

// Interfaces asks a running guest once, briefly.
func (d *Driver) Interfaces(context.Context, Guest) ([]Interface, error) {
	return nil, errors.ErrUnsupported
}

// AwaitAddresses asks until the guest has the addresses, or the time is up.
func (d *Driver) AwaitAddresses(context.Context, Guest, AddressWait) ([]Interface, error) {
	return nil, errors.ErrUnsupported
}
