package proxmox

import (
	"context"
	"slices"
	"time"

	"github.com/guestform/guestform/internal/machine"
)

// List implements machine.Machines. It takes a request for each guest.
func (d *Driver) List(ctx context.Context) ([]machine.Listing, error) {
	guests, err := d.census(ctx, time.Now())
	if err != nil {
		return nil, err
	}
	entries, err := d.cfg.Project.Entries()
	if err != nil {
		return nil, err
	}
	var all []machine.Listing
	for _, g := range guests {
		l := g.listing()
		l.Owner = ownerOf(g, entries)
		all = append(all, l)
	}
	return all, nil
}

func (g *guest) listing() machine.Listing {
	l := machine.Listing{ID: g.handle, PublicID: g.id(), Name: g.name(), Node: g.node, Kind: g.kind, Template: g.isTemplate(), Owner: g.owner()}
	managed := g.links()
	// Without Proxmox's own cloud-init drive, ipconfigN reaches no guest.
	configured := g.cloudInitDrive() != ""
	for _, now := range g.allLinks() {
		if i := slices.IndexFunc(managed, func(known link) bool { return known.Key == now.Key }); i >= 0 {
			now.Address, now.Gateway = managed[i].Address, managed[i].Gateway
		}
		if configured && !now.Address.IsValid() {
			now.Address, now.Gateway = g.ipconfig(now.Key)
		}
		l.NICs = append(l.NICs, now.nic())
	}
	for _, name := range sortedNames(g.marker.Disks) {
		if s := g.marker.Disks[name]; s.Attached != "" {
			l.Volumes = append(l.Volumes, s.Attached)
		}
	}
	return l
}
