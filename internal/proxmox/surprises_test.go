package proxmox_test

import (
	"testing"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/size"
)

func TestRemadeVolumeIsOpenedAgain(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		v, err := b.CreateVolume(b.ctx(), machine.Volume{Name: "data", Size: 8 * size.MiB})
		b.must(err)
		spec := b.vm("user")
		spec.Running, spec.Disks = true, map[string]machine.Disk{"data": {Volume: v.ID}}
		id := b.create(spec)
		spec.FreshVolumes = []string{v.ID}
		done, err := b.Update(b.ctx(), id, spec)
		b.must(err)
		same(b, "the restart", done.Restart, []string{"disks"})
	})
}
