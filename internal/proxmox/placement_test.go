package proxmox_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/size"
)

func TestHA(t *testing.T) {
	simulated(t, withShared(), func(b *bed) {
		spec := b.vm("ha")
		spec.HA, spec.Running = true, true
		id := b.create(spec)
		same(b, "storage", b.get(id).Storage, "nas")

		spec.Nodes, spec.Settings.Tags = []string{b.otherNode(id)}, []string{"moved"}
		if plan := b.update(id, spec); !plan.Migrate.Live {
			b.Errorf("the move is %+v", plan.Migrate)
		}
		spec.CPUs = 2
		b.update(id, spec)
		g := b.guest(id)
		same(b, "the guest", fmt.Sprint(g.Node, " ", g.HA, " ", g.Running, g.Boots), spec.Nodes[0]+" started true 2")

		spec.HA = false
		b.update(id, spec)
		spec.HA = true
		b.update(id, spec)
		b.must(b.Delete(b.ctx(), id))
		machines, _ := b.tally()
		same(b, "machines", machines, 0)
	})
}

func TestPlacement(t *testing.T) {
	nodes := []sim.Node{{Name: "big", Memory: 16 << 30}, {Name: "mid", Memory: 13 << 30}, {Name: "small", Memory: 4 << 30, Bridges: []string{"lan"}}}
	simulated(t, sim.Options{Nodes: nodes}, func(b *bed) {
		var placed []string
		for i := range 3 {
			spec := b.vm(fmt.Sprint("m", i))
			spec.Memory = 2 * size.GiB
			placed = append(placed, b.get(b.create(spec)).Node)
		}
		same(b, "by free memory", placed, []string{"big", "big", "mid"})

		used := map[string]string{}
		for i := range 3 {
			spec := b.vm(fmt.Sprint("s", i))
			spec.Spread, b.Driver = "db", b.fresh()
			id := b.create(spec)
			used[b.get(id).Node] = api.ParseProperties(b.config(id)["net0"], "")["bridge"]
		}
		same(b, "spread over runs, and default bridges", used, map[string]string{"big": "vmbr0", "mid": "vmbr0", "small": "lan"})
	})
}

func TestLinkedDisksNeverTieAMachineToItsNode(t *testing.T) {
	simulated(t, withShared(), func(b *bed) {
		spec := b.vm("zfs")
		spec.Storage = "tank"
		id := b.create(spec)
		spec.Nodes = []string{b.otherNode(id)}
		b.update(id, spec)

		spec = b.vm("nas")
		spec.Storage, spec.Running = "nas", true
		id = b.create(spec)
		if disk := b.config(id)["scsi0"]; !strings.Contains(disk, "base-") {
			b.Errorf("not linked on shared storage: %s", disk)
		}
		removed, err := b.PruneImages(b.ctx())
		b.must(err)
		same(b, "pruned templates", len(removed), 1)
		spec.Linked = false
		b.update(id, spec)
		if disk := b.config(id)["scsi0"]; strings.Contains(disk, "base-") || !strings.Contains(disk, ".qcow2") {
			b.Errorf("not flattened: %s", disk)
		}
		spec.Storage = "tank"
		same(b, "restart", b.update(id, spec).Restart, nil)
		b.tally()
	})
}
