package proxmox_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/ready"
	"github.com/guestform/guestform/internal/size"
)

// eventually waits for something that has to come.
func (b *bed) eventually(what string, met func() bool) {
	b.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !met(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatal("gave up waiting for " + what)
		}
	}
}

// cloneSpec returns a full clone of a template that it makes on node.
func (b *bed) cloneSpec(node string, id int) machine.Spec {
	b.sim.Do("POST /nodes/"+node+"/qemu", fmt.Sprint("vmid=", id), "scsi0=local-lvm:0.03125", "template=1")
	spec := b.vm("")
	spec.Image, spec.Nodes, spec.Storage, spec.Linked = fmt.Sprint("template:", id), []string{node}, "local-lvm", false
	return spec
}

func TestCopiesQueueForEachStorageOfEachNode(t *testing.T) {
	t.Parallel()
	b := simulatedBed(t, sim.Options{Version: 9})
	first, second := b.cloneSpec("pve1", 9001), b.cloneSpec("pve2", 9002)
	b.sim.SetTaskTime("qmclone", time.Hour)
	ctx, cancel := context.WithCancel(b.ctx())
	var all sync.WaitGroup
	defer all.Wait()
	defer cancel()
	for i := range 20 {
		spec := []machine.Spec{first, second}[i%2]
		spec.Name = fmt.Sprint("m", i)
		all.Go(func() { _, _ = b.Create(ctx, spec) }) // none ends before it is cancelled
	}
	// A create is journalled as the last thing before it asks for its turn.
	b.eventually("every create to queue", func() bool {
		entries, err := b.project.Entries()
		return err == nil && len(entries) == 20 && b.sim.Count(`/clone$`) >= 8
	})

	b.sim.SetTaskTime("qmclone", 0)
	first.Name, first.Linked = "linked", true
	b.create(first)
	same(b, "clones on each node, with the linked one", []int{b.sim.Count(`pve1/.*/clone$`), b.sim.Count(`pve2/.*/clone$`)}, []int{4 + 1, 4})
}

func TestMachinesBootSideBySide(t *testing.T) {
	t.Parallel()
	const machines = 20
	b := simulatedBed(t, sim.Options{Version: 9})
	spec := b.cloneSpec("pve1", 9001)
	b.sim.SetSystem("", sim.System{Hung: true})
	b.sim.SetSystem("quick", sim.System{})
	ctx, cancel := context.WithCancel(b.ctx())
	boot := func(name string) error {
		spec := spec
		spec.Name, spec.Running = name, true
		id, err := b.Create(ctx, spec)
		if err == nil {
			_, err = ready.Wait(ctx, b.Driver, b.project, id, machine.WaitAddress, nil)
		}
		return err
	}
	var all sync.WaitGroup
	defer all.Wait()
	defer cancel()
	for i := range machines {
		all.Go(func() {
			if err := boot(fmt.Sprint("m", i)); ctx.Err() == nil {
				b.Errorf("the wait for a machine that hangs has ended: %v", err)
			}
		})
	}
	b.eventually("every machine to be waited for", func() bool {
		asked := map[string]bool{}
		for _, r := range b.sim.Requests(`network-get-interfaces$`) {
			asked[r.Path] = true
		}
		return len(asked) == machines
	})
	b.must(boot("quick"))
}

func TestWhatADriverRemembersDoesNotMisleadIt(t *testing.T) {
	t.Parallel()
	b := simulatedBed(t, sim.Options{Version: 9})
	spec := b.cloneSpec("pve1", 9001)
	spec.Name = "one"
	id, err := b.Create(b.ctx(), spec)
	b.must(err)
	b.get(id)

	_, err = b.Create(b.ctx(), spec)
	b.refused(err, `"one"`, "already")

	b.byHand("PUT", "/nodes/pve1/qemu/100/config", api.Params{"cores": "3"})
	same(b, "its CPUs after a change by hand", b.get(id).CPUs, 3)

	// Someone else takes the id that comes next.
	b.sim.Do("POST /nodes/pve2/qemu", "vmid=101", "name=theirs")
	spec.Name = "two"
	if id = b.create(spec); !strings.HasPrefix(id, "102.") {
		b.Errorf("the next machine is %s", id)
	}
}

// How often tasks are asked after, and lists read again, depends on how long they take.
func TestRequestsThatMakeAGuest(t *testing.T) {
	t.Parallel()
	const guests, ofOne = 10, `/qemu/1\d\d/|/clone$|/upload$|/content/`
	b := simulatedBed(t, sim.Options{Version: 9})
	spec := b.cloneSpec("pve1", 9001)
	spec.Disk = size.GiB
	b.sim.ForgetRequests()
	atOnce(guests, func(i int) {
		spec := spec
		spec.Name = fmt.Sprint("m", i)
		id, err := b.Create(b.ctx(), spec)
		if m, failure := b.Get(b.ctx(), id); err != nil || failure != nil || m.Disk != size.GiB || m.Incomplete {
			b.Errorf("%v, %v: %+v", err, failure, m)
		}
	})
	same(b, "requests for native machines", b.sim.Count(ofOne), 10*guests)

	b.sim.ForgetRequests()
	atOnce(guests, func(i int) {
		g, err := b.CreateGuest(b.ctx(), proxmox.Desired{
			Kind: machine.VM, Nodes: spec.Nodes, Source: proxmox.Source{Clone: &proxmox.Clone{VMID: 9001}},
			Set:   map[string]string{"name": fmt.Sprint("d", i), "cores": "2", "description": "mine"},
			Disks: map[string]proxmox.Disk{"scsi0": {Size: size.GiB}},
		})
		if err != nil || g.Incomplete || g.Config["cores"] != "2" || g.Config["description"] != "mine" {
			b.Errorf("%v: %+v", err, g)
		}
	})
	same(b, "requests for a dialect's guests", b.sim.Count(ofOne), 6*guests)
}
