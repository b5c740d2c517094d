// Package reconcile holds the decisions that are the same on every hypervisor:
// what a change does to disks, to the image and to cloud-init. It does no I/O.
package reconcile

import (
	"fmt"
	"maps"
	"slices"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

// Disks is the steps from one set of disks to another.
type Disks struct {
	GrowRoot bool
	// Add, Grow and Remove name data disks. One that is swapped for another of
	// its name is in both Remove and Add.
	Add, Grow, Remove []string
	// Lost are the removed disks whose data is deleted. Unplug names them, as
	// they can leave a running guest.
	Lost   []machine.LostDisk
	Unplug []string
	// Offline says that some step needs the machine to be off.
	Offline bool
}

// extent is the unit in which LVM allocates.
const extent = 4 * size.MiB

// Fulfils reports whether a disk of size have is what a storage makes of want.
func Fulfils(have, want size.Bytes) bool {
	return have == want || have == (want+extent-1)/extent*extent
}

// DiffDisks works out the steps, and refuses to shrink a disk.
func DiffDisks(have, want machine.Spec) (Disks, error) {
	if want.Disk != 0 && want.Disk < have.Disk && !Fulfils(have.Disk, want.Disk) {
		return Disks{}, machine.CheckGrowth("disk", "the disk", have.Disk, want.Disk)
	}
	d := Disks{GrowRoot: want.Disk > have.Disk}
	for _, name := range slices.Sorted(maps.Keys(have.Disks)) {
		old := have.Disks[name]
		next, wanted := want.Disks[name]
		switch {
		case !wanted || next.Volume != old.Volume:
			d.Remove = append(d.Remove, name)
			if old.Volume == "" {
				d.Lost = append(d.Lost, machine.LostDisk{Name: name, Size: old.Size})
				d.Unplug = append(d.Unplug, name)
			} else {
				// Only a shutdown is sure to flush a file system that must survive.
				d.Offline = true
			}
		case Fulfils(old.Size, next.Size):
		case next.Size < old.Size:
			return Disks{}, machine.CheckGrowth("disks", fmt.Sprintf("disk %q", name), old.Size, next.Size)
		case next.Size > old.Size:
			d.Grow = append(d.Grow, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(want.Disks)) {
		if _, has := have.Disks[name]; !has || slices.Contains(d.Remove, name) {
			d.Add = append(d.Add, name)
		}
	}
	return d, nil
}
