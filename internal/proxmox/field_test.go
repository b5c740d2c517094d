package proxmox_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/size"
)

func withShared() sim.Options {
	return sim.Options{Storages: []sim.Storage{{Name: "local"}, {Name: "nas", Type: sim.NFS}, {Name: "tank", Type: sim.ZFS}}}
}

func TestFiftyCreatesUnderFaults(t *testing.T) {
	if testing.Short() {
		t.Skip("makes 100 machines")
	}
	simulated(t, sim.Options{}, func(b *bed) {
		b.must(b.sim.Inject(sim.Rule{Rate: 0.1}))
		ids, specs := make([]string, 50), make([]machine.Spec, 50)
		atOnce(50, func(i int) {
			spec := b.vm(fmt.Sprint("m", i))
			if i%5 == 0 {
				spec = b.container(spec.Name)
			}
			spec.Running, spec.Disks = true, map[string]machine.Disk{"data": {Size: 8 * size.MiB, Path: map[bool]string{true: "/data"}[i%5 == 0]}}
			id, err := b.Create(b.ctx(), spec)
			if ids[i], specs[i] = id, spec; err != nil {
				b.Errorf("%s: %v", spec.Name, err)
			}
		})
		if machines, templates := b.tally(); machines != 50 || templates != 3 || len(b.sim.Injected()) < 6 {
			b.Fatalf("%d machines and %d templates after the faults %v", machines, templates, b.sim.Injected())
		}
		atOnce(10, func(i int) {
			specs[i].Name, specs[i].Disk = specs[i].Name+"b", size.GiB
			specs[i].Nodes = []string{b.sim.NodeNames()[i%3]}
			specs[i].Disks = map[string]machine.Disk{"other": specs[i].Disks["data"]}
			if _, err := b.Update(b.ctx(), ids[i], specs[i]); err != nil {
				b.Errorf("%s: %v", specs[i].Name, err)
			}
		})
		b.tally()
		b.sim.ClearFaults()
		for i := range 12 {
			b.settled(ids[i], specs[i])
		}

		b.sim.RefreshStats()
		b.sim.ForgetRequests()
		d := b.fresh()
		atOnce(50, func(i int) {
			if m, err := d.Get(b.ctx(), ids[i]); err != nil || !m.Running {
				b.Errorf("%s: running is %t: %v", specs[i].Name, m.Running, err)
			}
		})
		// None was waited for, so each is asked once for its addresses.
		same(b, "questions to guests", b.sim.Count(`interfaces$`), 50)
		if n := b.sim.Count(``) - 50; n > 60 {
			b.Errorf("a refresh took %d other requests", n)
		}

		b.must(b.sim.Inject(sim.Rule{Rate: 0.1}))
		atOnce(50, func(i int) {
			if err := b.Delete(b.ctx(), ids[i]); err != nil {
				b.Errorf("%s: %v", specs[i].Name, err)
			}
		})
		machines, _ := b.tally()
		same(b, "machines", machines, 0)
	})
}

func TestAbsentGuestsAreToldApart(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		spec := b.vm("a")
		spec.Nodes = []string{"pve2"}
		id := b.create(spec)
		stillThere := func(err error, words ...string) {
			if b.refused(err, words...); errors.Is(err, machine.ErrNotFound) {
				b.Errorf("taken for deleted: %v", err)
			}
		}

		blind := b.as(b.sim.NewToken("blind", map[string][]string{"/storage": {"Datastore.Audit"}}))
		_, err := blind.Get(b.ctx(), id)
		stillThere(err, "cannot see it", "VM.Audit on /vms/100")
		stillThere(blind.Delete(b.ctx(), id), "cannot see it")

		b.must(b.sim.SetNodeState("pve2", sim.Dead))
		_, err = b.fresh().Get(b.ctx(), id)
		stillThere(err, "pve2, which is offline")
		b.must(b.sim.SetNodeState("pve2", sim.Online))

		b.set(id, api.Params{"description": "someone rewrote the notes"})
		same(b, "a machine without its marker", b.get(id).Name, "a")

		b.must(b.sim.Recycle(vmid(id)))
		b.sim.ForgetRequests()
		_, readErr := b.Get(b.ctx(), id)
		_, updateErr := b.Update(b.ctx(), id, spec)
		_, stopErr := b.Stop(b.ctx(), id, 0)
		for _, err := range []error{readErr, updateErr, stopErr, b.Start(b.ctx(), id)} {
			if !errors.Is(err, machine.ErrNotFound) {
				b.Errorf("a recycled id gives %v", err)
			}
		}
		b.must(b.Delete(b.ctx(), id))
		same(b, "writes to the stranger", b.sim.Count(`^(POST|PUT|DELETE)`), 0)
	})
}

func TestAnotherVMsDeletionDoesNotFailARead(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		id := b.create(b.vm("stays"))
		b.must(b.sim.Inject(sim.Rule{Faults: []sim.Fault{sim.Vanished}, Times: 2}))
		_, err := b.fresh().Get(b.ctx(), id)
		b.must(err)
		same(b, "failed lists", b.sim.Injected()[sim.Vanished], 2)
	})
}

func TestAnotherImagesDeletionDoesNotFailAListOrADelete(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		id := b.create(b.vm("goes"))
		b.must(b.sim.Inject(sim.Rule{Match: `/content$`, Faults: []sim.Fault{sim.Vanished}, Times: 1}))
		b.must(b.Delete(b.ctx(), id))
		b.must(b.sim.Inject(sim.Rule{Match: `^DELETE`, Faults: []sim.Fault{sim.Vanished}, Times: 1}))
		b.must(b.UnpinImage(b.ctx(), "sha256:"+b.digest, ""))
		same(b, "faults, and guests left", []int{b.sim.Injected()[sim.Vanished], len(b.sim.Guests())}, []int{2, 0})
	})
}

func TestPools(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		b.sim.Do("POST /pools", "poolid=a")
		b.sim.Do("POST /pools", "poolid=b")
		spec := b.vm("pooled")
		spec.Pool = "a"
		id := b.create(spec)
		for _, spec.Pool = range []string{"b", ""} {
			b.update(id, spec)
			same(b, "pool", b.guest(id).Pool, spec.Pool)
		}
		b.must(b.Delete(b.ctx(), id))
		_, err := b.PruneImages(b.ctx())
		b.must(err)

		// Rights on one pool are enough.
		grants := map[string][]string{}
		for _, grant := range proxmox.Privileges(b.sim.Version()) {
			if path := strings.NewReplacer("/vms", "/pool/a", "/pool", "/pool/a").Replace(grant.Path); !grant.Optional {
				grants[path] = append(grants[path], grant.Privileges...)
			}
		}
		b.login.Token = b.sim.NewToken("scoped", grants)
		b.Driver, spec.Pool = b.fresh(), "a"
		id = b.create(spec)
		b.must(b.Delete(b.ctx(), id))
		if _, err := b.Get(b.ctx(), id); !errors.Is(err, machine.ErrNotFound) {
			b.Errorf("a destroyed guest gives %v", err)
		}
		spec.Pool, spec.HA = "", true
		_, err = b.PlanCreate(b.ctx(), spec, machine.Hints{})
		b.refused(err, "scoped@pve", "VM.Allocate, VM.Audit", "on /vms", "Sys.Console on /")
	})
}

func TestRefusalsComeBeforeAnyChange(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		b.handMade(300)
		b.sim.ForgetRequests()
		container := func(s *machine.Spec) { *s = b.container(s.Name) }
		for _, c := range []struct {
			arg, says string
			alter     func(*machine.Spec)
		}{
			{"name", "host names", func(s *machine.Spec) { s.Name = "a_b" }},
			{"name", "already exists", func(s *machine.Spec) { s.Name = "packer" }},
			{"vm_id", `belongs to "packer"`, func(s *machine.Spec) { s.VMID = 300 }},
			{"nodes", "pve1, pve2, pve3", func(s *machine.Spec) { s.Nodes = []string{"pve9"} }},
			{"storage", "local-lvm", func(s *machine.Spec) { s.Storage = "local" }},
			{"networks", "vmbr0", func(s *machine.Spec) { s.NICs[0].Bridge = "vmbr9" }},
			{"pool", "no pool", func(s *machine.Spec) { s.Pool = "none" }},
			{"tags", "a=b", func(s *machine.Spec) { s.Settings.Tags = []string{"a=b"} }},
			{"description", "too many", func(s *machine.Spec) { s.Description = new(strings.Repeat("x", 8000)) }},
			{"proxmox", "use cpus", func(s *machine.Spec) { s.Proxmox = map[string]string{"cores": "2"} }},
			{"proxmox", "only root@pam", func(s *machine.Spec) { s.Proxmox = map[string]string{"args": "-x"} }},
			{"privileged", "only a container", func(s *machine.Spec) { s.Privileged = true }},
			{"disks", "only a container", func(s *machine.Spec) { s.Disks = map[string]machine.Disk{"d": {Size: size.GiB, Path: "/d"}} }},
			{"disks", "no volume", func(s *machine.Spec) { s.Disks = map[string]machine.Disk{"d": {Volume: "pve1/local-lvm/x"}} }},
			{"image", "no template", func(s *machine.Spec) { s.Image = "template:777" }},
			{"image", "not a template", func(s *machine.Spec) { s.Image = "template:300" }},
			{"user_data", "no cloud-init", func(s *machine.Spec) { container(s); s.CloudInit.UserData = "#!/bin/sh" }},
			{"proxmox", "no token can", func(s *machine.Spec) { container(s); s.Proxmox = map[string]string{"features": "keyctl=1"} }},
			{"image", "appliance index", func(s *machine.Spec) { container(s); s.Image = "plan9:4" }},
		} {
			spec := b.vm("m")
			c.alter(&spec)
			_, err := b.Create(b.ctx(), spec)
			if arg := new(machine.ArgError); !errors.As(err, &arg) || arg.Arg != c.arg || !strings.Contains(err.Error(), c.says) {
				b.Errorf("want %s refused with %q, got %v", c.arg, c.says, err)
			}
		}
		same(b, "writes", b.sim.Count(`^(POST|PUT|DELETE)`), 0)

		b.sim.Do("PUT /storage/local", "content=iso,vztmpl")
		_, err := b.fresh().PlanCreate(b.ctx(), b.vm("m"), machine.Hints{})
		b.refused(err, `"import" content type`, "proxmox setup")
	})
}

func TestFailuresLeaveNothingBehind(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		b.sim.AllowInvalid()
		spec := b.vm("typo")
		spec.CloudInit.UserData, spec.Proxmox = "#cloud-config\npassword: hunter2\n", map[string]string{"vgaa": "std"}
		id, err := b.Create(b.ctx(), spec)
		b.refused(err, "vgaa")
		if _, secret, _ := strings.Cut(b.login.Token, "="); id != "" || strings.Contains(err.Error(), secret) || strings.Contains(err.Error(), "hunter2") {
			b.Errorf("got %q and %v", id, err)
		}
		machines, _ := b.tally()
		same(b, "machines", machines, 0)
	})
}

func TestSlowCloneIsRecordedAndFinishedLater(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		spec := b.vm("slow")
		spec.Nodes = []string{"pve1"}
		_, err := b.PinImage(b.ctx(), machine.ImageSpec{Source: b.image, Node: "pve1"}, "pin")
		b.must(err)
		b.sim.SetTaskTime("qmclone", time.Second)
		ctx, cancel := context.WithCancel(b.ctx())
		go func() {
			for b.sim.Count(`/clone$`) == 0 && ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			cancel()
		}()
		id, err := b.Create(ctx, spec)
		b.refused(err, "may have been made")
		journal, err := b.project.Journal()
		b.must(err)
		if len(journal) != 1 || journal[0].ID != "100" || journal[0].Finished {
			b.Fatalf("the journal is %+v", journal)
		}
		b.Driver = b.fresh()
		b.update(id, spec)
		if machines, _ := b.tally(); machines != 1 || b.seed(id)["meta-data"] == "" {
			b.Errorf("%d machines, with the seed %v", machines, b.seed(id))
		}
	})
}

func TestGuestThatHoldsOn(t *testing.T) {
	simulated(t, sim.Options{Nodes: []sim.Node{{Name: "pve1", NoKVM: true}}}, func(b *bed) {
		b.sim.SetSystem("", sim.System{Hung: true})
		spec := b.vm("hung")
		spec.Running, spec.Disks = true, map[string]machine.Disk{"a": {Size: size.GiB}, "b": {Size: size.GiB}}
		id := b.create(spec)
		same(b, "kvm", b.config(id)["kvm"], "0")
		kept := b.config(id)["scsi2"]

		delete(spec.Disks, "a")
		same(b, "unplug", b.plan(id, spec).Unplug, []string{"a"})
		done, err := b.Update(b.ctx(), id, spec)
		b.must(err)
		if len(done.Restart) != 1 || len(done.Notes) != 1 || !strings.Contains(done.Notes[0].Summary, "by force") {
			b.Errorf("the change was %+v", done)
		}
		b.settled(id, spec)
		same(b, "the other disk", b.config(id)["scsi2"], kept)

		// A disk that was detached by hand is put back, not made anew.
		_, err = b.Stop(b.ctx(), id, 0)
		b.must(err)
		b.set(id, api.Params{"delete": "scsi2"})
		b.update(id, spec)
		same(b, "the detached disk", b.config(id)["scsi2"], kept)
		b.tally()
	})
}
