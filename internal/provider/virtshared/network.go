package virtshared

import (
	"context"
	"fmt"

	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/provider/dialect"
)

// RefreshNetwork reads a network by its UUID or name. No argument says whether it runs, so it warns of one that does not.
func RefreshNetwork(ctx context.Context, c *dialect.Call, uuidOrName string) (libvirt.DefinedNetwork, error) {
	found, err := Driver(c).ReadDefinedNetwork(ctx, uuidOrName)
	if err == nil && !found.Running {
		c.Warn(fmt.Sprintf("Network %q is stopped", found.Name), "Run `virsh net-start %s`. With autostart = true it starts with the host.", found.Name)
	}
	return found, err
}
