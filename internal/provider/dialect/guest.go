package dialect

import (
	"context"
	"errors"
	"fmt"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/size"
)

// GuestType is what guestform must know of a resource type that is a guest.
//
// Each hook puts the guest's handle in Private.Identity as soon as the driver has given
// it. A later one may still find none: upstream drops it, and so does the engine when
// it replaces a tainted resource.
type GuestType struct {
	Kind machine.Kind
	// View reads a guest from its attributes in a state or a plan.
	View func(Values) Guest
	// Identify returns the handle of the guest with these attributes, for a state that
	// keeps none. It gives machine.ErrNotFound if its id is now another guest's.
	Identify func(ctx context.Context, driver machine.Driver, v Values) (string, error)
	// ImportID returns what Import takes for the guest with this public id.
	ImportID func(node, id string) string
	// Touch names an attribute that is computed, and that Update sets. It is planned
	// as unknown to have a guest updated whose arguments are unchanged.
	Touch string
	// KeepsDisks says that its disks are resources of their own, so that no data goes with it.
	KeepsDisks bool
	// UniqueName says that its hypervisor allows no other guest the same name.
	UniqueName bool
	// Login, if set, returns who logs in where another resource says so, or "". others
	// gives the state's resources of a type.
	Login func(guest Values, others func(typeName string) []Values) string
}

// Guest is a dialect's guest in common terms. What is not set or not known is zero.
type Guest struct {
	// ID is a VMID, or a libvirt UUID.
	ID         string
	Name, Node string
	// Running says that it is meant to run, and Protect that it may not be deleted.
	Running, Protect, Template bool
	Memory                     size.Bytes
	// Disks are those that are deleted with it, by slot.
	Disks map[string]size.Bytes
	NICs  []machine.NIC
	// User is who logs in. Address is the one that the attributes report.
	User, Address string
	Tags          []string
}

func (c *Call) object() owner.Object {
	return owner.Object{What: owner.Machine, ID: c.Private.Identity}
}

// gone reports whether err proves that the resource no longer exists. It does not if we
// asked another hypervisor than it was on, or if something else was not found.
func (c *Call) gone(ctx context.Context, err error) (bool, error) {
	if !errors.Is(err, machine.ErrNotFound) {
		return false, err
	}
	if was := c.Private.URL; was != "" && was != c.Driver.URL() {
		return false, fmt.Errorf("it was on %s, and the provider now points at %s, which does not have it. Point the provider "+
			"back; or, to give up on it, run: guestform state rm ADDRESS", was, c.Driver.URL())
	}
	if c.Private.Identity != "" {
		if _, again := c.Driver.PowerState(ctx, c.Private.Identity); !errors.Is(again, machine.ErrNotFound) {
			return false, err
		}
	}
	return true, nil
}

// journalled runs work on a guest so that the next plan takes it up if it is cut short.
func (c *Call) journalled(ctx context.Context, before Values, work func() error) error {
	if c.Guest == nil {
		return work()
	}
	var err error
	if c.Private.Identity == "" {
		if c.Private.Identity, err = c.Guest.Identify(ctx, c.Driver, before); err != nil {
			return err
		}
	}
	identity := c.Private.Identity
	finish, err := c.journal.BeginChange(c.Guest.View(before).Name, identity, false)
	if err != nil {
		return err
	}
	if err = work(); err != nil && !errors.Is(err, machine.ErrNotFound) {
		// After an interrupt or a lost connection, the driver could not tidy up.
		if _, unheard := c.Driver.PowerState(ctx, identity); unheard != nil || ctx.Err() != nil {
			return err
		}
	}
	if failed := finish(); err == nil {
		return failed
	}
	return err
}
