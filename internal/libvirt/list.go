package libvirt

import (
	"context"
	"slices"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/machine"
)

// List implements machine.Machines.
func (d *Driver) List(ctx context.Context) ([]machine.Listing, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	var all []machine.Listing
	err = c.eachDomain(func(dom virt.Domain, def *etree.Element, live bool) {
		if !live {
			all = append(all, c.listing(dom, def))
		}
	})
	return all, err
}

func (c *conn) listing(dom virt.Domain, def *etree.Element) machine.Listing {
	// A marker that cannot be read is its own machine's problem.
	mark, _, _ := readMarker[marker](def, idOf(dom))
	l := machine.Listing{ID: idOf(dom), PublicID: idOf(dom), Name: dom.Name, Node: c.host.name, Kind: machine.VM, Owner: mark.Marker}
	if isContainer(def) {
		l.Kind = machine.Container
	}
	for _, iface := range def.FindElements("./devices/interface") {
		now := linkOf(iface)
		if i := slices.IndexFunc(mark.Links, func(known link) bool { return known.MAC == now.MAC }); i >= 0 {
			now.Address, now.Gateway = mark.Links[i].Address, mark.Links[i].Gateway
		}
		l.NICs = append(l.NICs, now.nic())
	}
	for _, name := range sortedNames(mark.Disks) {
		if s := mark.Disks[name]; !s.Owned {
			l.Volumes = append(l.Volumes, s.Volume.String())
		}
	}
	return l
}
