package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/proxmox/api"
)

// These pass the server's own answers on to the dialects' data sources.

// VersionFacts returns what the server says of its release.
func (d *Driver) VersionFacts(ctx context.Context) (api.Object, error) {
	return api.Get[api.Object](ctx, d.api, "/version", nil)
}

// NodeFacts lists the nodes by name.
func (d *Driver) NodeFacts(ctx context.Context) ([]api.Object, error) {
	return d.nodes(ctx, time.Now())
}

// StorageFacts lists a node's storages by name. filter holds parameters of that request.
func (d *Driver) StorageFacts(ctx context.Context, node string, filter api.Params) ([]api.Object, error) {
	entries, err := api.Get[[]api.Object](ctx, d.api, api.Path("nodes", node, "storage"), filter)
	slices.SortFunc(entries, func(a, b api.Object) int { return strings.Compare(a["storage"], b["storage"]) })
	return entries, err
}

// NodeAddress returns a node's address on the interface that has a gateway, else on
// any, else its name.
func (d *Driver) NodeAddress(ctx context.Context, node string) (string, error) {
	interfaces, err := d.list(ctx, api.Path("nodes", node, "network"), nil, time.Time{})
	if err != nil {
		return "", fmt.Errorf("cannot find the address of node %s: %w", node, err)
	}
	interfaces = slices.SortedFunc(slices.Values(interfaces), func(a, b api.Object) int {
		return cmp.Or(cmp.Compare(a.Int("priority"), b.Int("priority")), strings.Compare(a["iface"], b["iface"]))
	})
	for _, keys := range [][2]string{{"gateway", "address"}, {"gateway6", "address6"}, {"address", "address"}} {
		for _, i := range interfaces {
			if address, _, _ := strings.Cut(i[keys[1]], "/"); i[keys[0]] != "" && address != "" {
				return address, nil
			}
		}
	}
	return node, nil
}
