package proxmox

import (
	"context"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

// Nodes implements machine.Driver.
func (d *Driver) Nodes(ctx context.Context) ([]machine.Node, error) {
	entries, err := d.nodes(ctx, lately())
	nodes := make([]machine.Node, len(entries))
	for i, e := range entries {
		nodes[i] = machine.Node{Name: e["node"], Online: e["status"] != "offline", CPUs: int(e.Int("maxcpu")), Memory: size.Bytes(e.Int("maxmem"))}
	}
	return nodes, err
}
