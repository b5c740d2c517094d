// Package pveguest holds what the bpg and Telmate dialects do alike with a Proxmox guest.
package pveguest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/proxmox"
)

// Driver returns the call's driver, which the login has made sure is Proxmox's.
func Driver(c *dialect.Call) *proxmox.Driver { return c.Driver.(*proxmox.Driver) }

// Ref returns what a state knows of its guest.
func Ref(identity string, kind machine.Kind, g dialect.Guest, uuid, pool string) proxmox.Ref {
	ref := proxmox.Ref{ID: identity, Kind: kind, Name: g.Name, UUID: uuid, Pool: pool}
	ref.VMID, _ = strconv.Atoi(g.ID) // the driver refuses zero
	for _, nic := range g.NICs {
		if nic.MAC != "" {
			ref.MACs = append(ref.MACs, nic.MAC)
		}
	}
	return ref
}

// Identifier returns a dialect.GuestType's Identify, given how a type reads a Ref from a state.
func Identifier(ref func(identity string, v dialect.Values) proxmox.Ref) func(context.Context, machine.Driver, dialect.Values) (string, error) {
	return func(ctx context.Context, driver machine.Driver, v dialect.Values) (string, error) {
		g, err := driver.(*proxmox.Driver).ReadGuest(ctx, ref("", v))
		return g.ID, err
	}
}

// Refresh reads a state's guest, and warns if another has its id by now.
func Refresh(ctx context.Context, c *dialect.Call, ref proxmox.Ref) (proxmox.Guest, error) {
	g, err := Driver(c).ReadGuest(ctx, ref)
	if errors.Is(err, proxmox.ErrRecycled) {
		c.Warn(fmt.Sprintf("Guest %d is gone", ref.VMID), "%v", err)
	}
	return g, err
}

// WarnIfMoved warns of a guest that is on none of the nodes that an argument names.
func WarnIfMoved(c *dialect.Call, g proxmox.Guest, argument string, nodes ...string) {
	if len(nodes) > 0 && !slices.Contains(nodes, g.Node) {
		c.Warn(fmt.Sprintf("%s has moved to %s", Label(g), g.Node), "Its %s is %q. It is managed where it is now, and stays there. "+
			"Set %[1]s to %[3]q to end this warning; any other new value migrates it.", argument, strings.Join(nodes, ", "), g.Node)
	}
}

// Label names a guest at the start of a sentence.
func Label(g proxmox.Guest) string {
	what := map[machine.Kind]string{machine.VM: "VM", machine.Container: "Container"}[g.Kind]
	if g.Name() == "" {
		return fmt.Sprint(what, " ", g.VMID)
	}
	return fmt.Sprintf("%s %d (%s)", what, g.VMID, g.Name())
}

// Within bounds work, and names the argument to raise if the time runs out.
func Within(ctx context.Context, bound time.Duration, argument string, work func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, bound)
	defer cancel()
	err := work(bounded)
	if err != nil && ctx.Err() == nil && bounded.Err() != nil {
		return fmt.Errorf("%w. It had %s: raise %s if it needs longer", err, bound, argument)
	}
	return err
}
