package pveguest

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/proxmox"
)

const (
	// seenNote is when the guest last gave its addresses, in Unix seconds.
	seenNote = "seen"
	// addressLife is how long a refresh trusts the addresses that a guest gave since it booted.
	addressLife = 10 * time.Minute
	// rounding is what an uptime and that note, both in whole seconds, may be off by together.
	rounding = 2 * time.Second
)

// HasAgent reports whether a VM's agent option is on.
func HasAgent(g proxmox.Guest) bool { return g.Value("agent").Bool("enabled") }

// Glance asks a running guest for its addresses, once and briefly. It reports false if the
// state's are to stand: they are recent, or it has some and the guest does not answer.
func Glance(ctx context.Context, c *dialect.Call, g proxmox.Guest, hasSome bool) (interfaces []proxmox.Interface, news bool) {
	seen, _ := strconv.ParseInt(c.Private.Notes[seenNote], 10, 64) // never, if there is no note
	if time.Since(time.Unix(seen, 0)) < min(g.Uptime+rounding, addressLife) {
		return nil, false
	}
	interfaces, err := Driver(c).Interfaces(ctx, g)
	return interfaces, err == nil || !hasSome
}

// Await waits for a guest's addresses. A guest that gives none is still made, so that is a warning.
func Await(ctx context.Context, c *dialect.Call, g proxmox.Guest, wait proxmox.AddressWait, fix string) []proxmox.Interface {
	wait.Timeout = max(wait.Timeout, time.Second)
	interfaces, err := Driver(c).AwaitAddresses(ctx, g, wait)
	if err != nil {
		c.Warn(Label(g)+" has reported no address", "%s. %s", strings.TrimRight(err.Error(), "."), fix)
	}
	return interfaces
}

// NoteAddresses records that the state now holds this answer. Only a complete one is trusted for a while.
func NoteAddresses(c *dialect.Call, interfaces []proxmox.Interface) {
	delete(c.Private.Notes, seenNote)
	if (proxmox.AddressWait{IPv4: true}).MetBy(interfaces) {
		c.Private.Notes[seenNote] = fmt.Sprint(time.Now().Unix())
	}
}
