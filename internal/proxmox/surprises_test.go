package proxmox_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/proxmox/api"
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

func TestCloneOfAProtectedTemplateThatWasAMachine(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		golden := b.create(b.vm("golden"))
		b.set(golden, api.Params{"protection": "1"})
		b.byHand(http.MethodPost, b.path(golden)+"/template", nil)
		spec := b.vm("clone")
		spec.Image = "template:golden"
		id, seeds := b.create(spec), 0
		for _, value := range b.config(id) {
			seeds += strings.Count(value, "serial=guestform-seed")
		}
		same(b, "seeds", seeds, 1)
		same(b, "the seed is its own", strings.Contains(b.seed(id)["meta-data"], "clone"), true)
		b.tally()
		b.must(b.Delete(b.ctx(), id))
	})
}

func TestProtectedVMTakesANewSeed(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		spec := b.vm("before")
		spec.Proxmox = map[string]string{"protection": "1"}
		id := b.create(spec)
		spec.Name = "after"
		b.update(id, spec)
		same(b, "the seed is new", strings.Contains(b.seed(id)["meta-data"], "after"), true)
	})
}

func TestJoiningASpreadAnnouncesTheRestart(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		specs := map[string]machine.Spec{}
		for _, name := range []string{"one", "two"} {
			spec := b.container(name)
			spec.Running, spec.Nodes = true, []string{"pve1"}
			id := b.create(spec)
			spec.Nodes, spec.Spread = nil, "pair"
			specs[id] = spec
		}
		for id, spec := range specs {
			notes := b.plan(id, spec).Notes
			same(b, "the plan tells of a restart", len(notes) == 1 && strings.HasSuffix(notes[0].Summary, "may migrate and restart"), true)
		}
		restarts := 0
		for id, spec := range specs {
			done, err := b.Update(b.ctx(), id, spec)
			b.must(err)
			restarts += len(done.Restart)
		}
		same(b, "restarts", restarts, 1)
	})
}

func TestSizesThatLVMRoundsUpAreNoShrink(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		v, err := b.CreateVolume(b.ctx(), machine.Volume{Name: "odd", Size: 9 * size.MiB})
		b.must(err)
		same(b, "the volume", v.Size, 12*size.MiB)
		v.Size = 10 * size.MiB
		_, err = b.GrowVolume(b.ctx(), v)
		b.must(err)

		spec := b.vm("odd")
		spec.Disks = map[string]machine.Disk{"data": {Size: 9 * size.MiB}}
		id, err := b.Create(b.ctx(), spec)
		b.must(err)
		same(b, "the disk", b.get(id).Disks["data"].Size, 12*size.MiB)
		same(b, "the second plan", b.plan(id, spec), machine.Plan{})
	})
}

func TestHibernatedVMIsRefusedRatherThanWaitedFor(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		spec := b.vm("asleep")
		id := b.create(spec)
		b.must(b.sim.Configure(vmid(id), map[string]string{"lock": "suspended"}))
		spec.KeepPower, spec.Description = true, new("a note")
		_, err := b.PlanUpdate(b.ctx(), id, spec, machine.Hints{})
		b.refused(err, "hibernated", "guestform start asleep")
	})
}

func TestErasedNotesCostNoDisk(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		spec := b.vm("db")
		spec.Disks = map[string]machine.Disk{"postgresql-write-ahead-log": {Size: 8 * size.MiB}}
		id := b.create(spec)
		b.set(id, api.Params{"delete": "description"})
		same(b, "lost disks", b.update(id, spec).Lost, nil)
	})
}

func TestCloneLosesItsIDToAnotherNode(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		spec := b.vm("slower")
		spec.VMID, spec.Nodes = 300, []string{"pve1"}
		// The other clone starts after the driver's last look at the id.
		b.progress = func(e progress.Event) {
			if e.Subject == spec.Name && e.Text == "creating" {
				b.sim.Do("POST /nodes/pve2/qemu", "vmid=300")
				b.must(b.sim.Configure(300, map[string]string{"lock": "clone"}))
			}
		}
		id, err := b.fresh().Create(b.ctx(), spec)
		b.refused(err, "another guest has the id 300")
		same(b, "what was made", id, "")
	})
}
