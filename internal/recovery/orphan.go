package recovery

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

// Orphan is something of the project's that the state lacks.
type Orphan struct {
	owner.Object
	// ImportID is what an import takes, and PublicID what users know it by.
	ImportID, PublicID  string
	Name, Node, Storage string
	Kind                machine.Kind
	// Entry is zero for one that was found by its marker.
	Entry owner.Entry
	// Lost says that an interrupted apply made it or was deleting it, so that nobody has let it go.
	Lost                bool
	Protect, Incomplete bool
	// Disks are those that would be deleted with it.
	Disks []machine.LostDisk
	// TemplateID is the copy of an image that holds the pin.
	TemplateID int
	// declared says that its disks are resources of their own.
	declared bool
}

func (o *Orphan) String() string {
	if o.What == owner.Image {
		return "image " + o.PublicID
	}
	return fmt.Sprintf("%s %q", o.What, o.Name)
}

// IsDebris reports whether o is half made, and so has never held data, or is half
// deleted and has not been let go since.
func (o *Orphan) IsDebris() bool { return o.Incomplete && (!o.Entry.Finished || o.Lost) }

// Delete removes the orphan, or releases an image.
func (o *Orphan) Delete(ctx context.Context, driver machine.Driver) error {
	switch o.What {
	case owner.Machine:
		if d, can := driver.(machine.Undefiner); can && o.declared {
			return d.Undefine(ctx, o.ID)
		}
		return driver.Delete(ctx, o.ID)
	case owner.Volume:
		return driver.DeleteVolume(ctx, o.ID)
	case owner.Network:
		return driver.DeleteNetwork(ctx, o.ID)
	}
	return driver.UnpinImage(ctx, o.ImportID, o.ID)
}

func machineOrphan(ctx context.Context, driver machine.Driver, id string) (*Orphan, owner.Marker, error) {
	id, err := driver.Find(ctx, id)
	if err != nil {
		return nil, owner.Marker{}, err
	}
	m, err := driver.Get(ctx, id)
	o := &Orphan{
		Object: owner.Object{What: owner.Machine, URL: driver.URL(), ID: id}, ImportID: id, PublicID: m.PublicID, Name: m.Name, Node: m.Node,
		Kind: m.Kind, Protect: m.Settings.Protect, Incomplete: m.Incomplete, Disks: []machine.LostDisk{{Name: "root", Size: m.Disk}},
	}
	for _, name := range slices.Sorted(maps.Keys(m.Disks)) {
		if disk := m.Disks[name]; disk.Volume == "" {
			o.Disks = append(o.Disks, machine.LostDisk{Name: name, Size: disk.Size})
		}
	}
	if m.Declared {
		o.declared, o.Disks = true, nil
	}
	return o, m.Owner, err
}

func networkOrphan(ctx context.Context, driver machine.Driver, uuidOrName string) (*Orphan, owner.Marker, error) {
	n, err := driver.GetNetwork(ctx, uuidOrName)
	return &Orphan{Object: owner.Object{What: owner.Network, URL: driver.URL(), ID: n.UUID}, ImportID: n.UUID, PublicID: n.UUID, Name: n.Name}, n.Owner, err
}

func volumeOrphan(ctx context.Context, driver machine.Driver, id string) (*Orphan, error) {
	v, err := driver.GetVolume(ctx, id)
	return &Orphan{
		Object: owner.Object{What: owner.Volume, URL: driver.URL(), ID: id}, ImportID: id, PublicID: id, Name: v.Name, Node: v.Node, Storage: v.Storage,
		Disks: []machine.LostDisk{{Name: v.Name, Size: v.Size}},
	}, err
}

func imageOrphans(ctx context.Context, driver machine.Driver, chosen func(pin string) bool) ([]*Orphan, error) {
	images, err := driver.ListImages(ctx)
	var found []*Orphan
	for _, img := range images {
		for _, pin := range img.Pins {
			if chosen(pin) {
				found = append(found, &Orphan{
					Object: owner.Object{What: owner.Image, URL: driver.URL(), ID: pin}, ImportID: img.ID, PublicID: img.ID,
					Node: img.Node, Storage: img.Storage, TemplateID: img.TemplateID,
				})
			}
		}
	}
	return found, err
}
