package proxmox_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/size"
)

func TestKeyedGuestsAreFollowed(t *testing.T) {
	keyedSim(t, func(k *keyed) {
		for _, want := range []proxmox.Desired{k.blank("vm"), k.box("ct")} {
			want.Power = proxmox.PowerOn
			g := k.make(want)
			k.must(k.sim.Move(g.VMID, "pve3"))
			want.Set["tags"] = "moved"
			plan := k.revise(&g, want)
			same(k.bed, "notes", summaries(plan), []string{fmt.Sprintf("Guest %q is on node pve3", g.Name())})
			same(k.bed, "node", g.Node, "pve3")

			want.Nodes, want.Migrate = []string{k.other}, true
			vm := want.Kind == machine.VM
			same(k.bed, "migration", k.revise(&g, want).Migrate, &machine.Migration{From: "pve3", To: k.other, Live: vm, Restart: !vm})
			same(k.bed, "afterwards", []string{g.Node, string(g.State)}, []string{k.other, "running"})
		}
	})
}

func TestKeyedIdentity(t *testing.T) {
	keyedSim(t, func(k *keyed) {
		for _, want := range []proxmox.Desired{k.blank("vm"), k.box("ct")} {
			g := k.make(want)
			nic := g.Value("net0")
			foreign := proxmox.Ref{VMID: g.VMID, Kind: g.Kind, Name: "renamed", MACs: []string{strings.ToLower(nic["macaddr"] + nic["hwaddr"])}}
			for _, known := range []proxmox.Ref{foreign, {VMID: g.VMID}, {VMID: g.VMID, Name: g.Name()}} {
				now, err := k.fresh().ReadGuest(k.ctx(), known)
				k.must(err)
				same(k.bed, "handle", now.ID, g.ID)
			}
			_, err := k.as(k.sim.NewToken("blind"+g.Name(), nil)).ReadGuest(k.ctx(), ref(g))
			k.refused(err, "cannot see it", "VM.Audit")
			same(k.bed, "an invisible guest is gone", errors.Is(err, machine.ErrNotFound), false)

			// The same files, applied by someone else, make its successor.
			k.must(k.sim.Delete(g.VMID))
			elsewhere := *k.bed
			elsewhere.project, want.VMID = owner.Project{Dir: k.TempDir(), Workspace: "default"}, g.VMID
			heir, err := elsewhere.fresh().CreateGuest(k.ctx(), want)
			k.must(err)
			k.sim.ForgetRequests()
			for _, known := range []proxmox.Ref{ref(g), foreign} {
				_, _, err = k.UpdateGuest(k.ctx(), known, want)
				k.refused(err, "belongs to another guest")
				same(k.bed, "gone", errors.Is(err, machine.ErrNotFound), true)
				k.must(k.DeleteGuest(k.ctx(), known, proxmox.Removal{}))
			}
			foreign.Name = heir.Name()
			k.refused(k.DeleteGuest(k.ctx(), foreign, proxmox.Removal{}), "other hardware addresses", "import")
			same(k.bed, "writes", k.sim.Count("^(POST|PUT|DELETE)"), 0)
			_, err = k.CreateGuest(k.ctx(), want)
			k.refused(err, "another guest has the id")
		}
	})
}

func TestKeyedGuestWithOtherAddressesIsNotCalledGone(t *testing.T) {
	keyedSim(t, func(k *keyed) {
		// What a restore with "unique" does.
		restored := map[machine.Kind]keys{
			machine.VM:        {"net0": "virtio=BC:24:11:FF:00:01,bridge=vmbr0", "smbios1": "uuid=" + uuid.NewString(), "vmgenid": uuid.NewString()},
			machine.Container: {"net0": "name=eth0,bridge=vmbr0,hwaddr=BC:24:11:FF:00:02"},
		}
		for _, want := range []proxmox.Desired{k.blank("vm"), k.box("ct")} {
			g := k.make(want)
			state := ref(g)
			state.Name, want.VMID = g.Name(), g.VMID
			k.must(k.sim.Configure(g.VMID, restored[g.Kind]))
			_, err := k.fresh().ReadGuest(k.ctx(), state)
			k.refused(err, "other hardware addresses", "import")
			same(k.bed, "a restored guest is gone", errors.Is(err, machine.ErrNotFound), false)

			// A replacement that the state has missed is known by the journal.
			k.must(k.sim.Delete(g.VMID))
			k.make(want)
			_, err = k.fresh().ReadGuest(k.ctx(), state)
			same(k.bed, "a replaced guest is gone", errors.Is(err, proxmox.ErrRecycled), true)
		}
	})
}

func TestKeyedFailedCreateKeepsAVolumeThatWasThere(t *testing.T) {
	keyedSim(t, func(k *keyed) {
		const volume = "local:700/vm-700-disk-9.raw"
		k.sim.Do("POST /nodes/pve1/storage/local/content", "vmid=700", "filename=vm-700-disk-9.raw", "size=1M")
		want := k.blank("vm")
		want.VMID, want.Disks["scsi1"] = 700, proxmox.Disk{Volume: volume}
		want.Disks["scsi2"] = proxmox.Disk{Storage: k.own, Import: func(context.Context, string, int) (string, error) { return "", errors.New("no SSH") }}
		g, err := k.CreateGuest(k.ctx(), want)
		k.refused(err, "no SSH", "would delete "+volume)
		same(k.bed, "the guest for the state", g.VMID, 700)
		same(k.bed, "the volume is there", slices.ContainsFunc(k.sim.Volumes(), func(v sim.Volume) bool { return v.ID == volume }), true)
	})
}

func TestKeyedCreatesSurviveFaults(t *testing.T) {
	keyedSim(t, func(k *keyed) {
		base := k.template()
		k.must(k.sim.Inject(sim.Rule{Match: "^(POST|PUT|DELETE)", Rate: 0.15}))
		drivers, made := []*proxmox.Driver{k.fresh(), k.fresh()}, make([]proxmox.Guest, 6)
		atOnce(len(made), func(i int) {
			want := k.cloneOf(base, fmt.Sprint("web", i))
			if i%3 == 0 {
				want = k.blank(fmt.Sprint("web", i))
			}
			want.Power, want.Disks["scsi1"] = proxmox.PowerOn, proxmox.Disk{Storage: k.shared, Size: size.MiB}
			var err error
			if made[i], err = drivers[i%2].CreateGuest(k.ctx(), want); err != nil {
				k.Error(err)
			}
		})
		machines, _ := k.tally()
		same(k.bed, "machines", machines, len(made))
		atOnce(len(made), func(i int) {
			same(k.bed, "guest", k.guest(made[i].ID).Config["name"], fmt.Sprint("web", i))
			if err := k.DeleteGuest(k.ctx(), ref(made[i]), proxmox.Removal{}); err != nil {
				k.Error(err)
			}
		})
		machines, _ = k.tally()
		same(k.bed, "machines", machines, 0)
	})
}

func TestKeyedFailuresSayWhy(t *testing.T) {
	keyedSim(t, func(k *keyed) {
		base := k.template()
		want := k.cloneOf(base, "web")
		want.Disks["ide0"], want.Set["ciuser"] = proxmox.Disk{CloudInit: true, Storage: k.shared}, "ops"
		k.must(k.sim.Inject(sim.Rule{Match: "^POST .*/config$", Skip: 1, Faults: []sim.Fault{sim.TimeoutLost}}))
		g, err := k.CreateGuest(k.ctx(), want)
		k.refused(err, "596", `cloud-init drive, on storage "nas"`)
		same(k.bed, "what is left", fmt.Sprint(g.ID, len(k.sim.Guests())), "1")
		sent := k.sim.Requests("^POST .*/config$")[1].Params
		same(k.bed, "the drive and its data", []string{sent["ide0"], sent["ciuser"]}, []string{"nas:cloudinit", "ops"})
		k.sim.ClearFaults()

		want.Power, want.Set["net0"] = proxmox.PowerOn, "virtio,bridge=vmbr9"
		g, err = k.CreateGuest(k.ctx(), want)
		k.refused(err, "cannot start", "vmbr9")
		same(k.bed, "the guest that did not start", k.read(g).Name(), "web")

		want.Source.Clone = &proxmox.Clone{Name: "later"}
		plan, err := k.PlanCreateGuest(k.ctx(), want)
		k.must(err)
		same(k.bed, "notes", len(plan.Notes), 1)
		_, err = k.CreateGuest(k.ctx(), want)
		k.refused(err, `template "later"`, "not found")

		want.Source.Clone.Name = "base"
		limited := k.as(k.sim.NewToken("limited", map[string][]string{"/storage": {"Datastore.AllocateSpace"}}))
		_, err = limited.PlanCreateGuest(k.ctx(), want)
		k.refused(err, "can be seen", "privilege separation")
		_, err = limited.CreateGuest(k.ctx(), k.blank("mine"))
		k.refused(err, "VM.Allocate on /vms")
	})
}

func TestKeyedCreateIsFoundThroughTheJournal(t *testing.T) {
	keyedSim(t, func(k *keyed) {
		want := k.cloneOf(k.template(), "web")
		want.Set["ciuser"], want.Set["ipconfig0"] = "ops", "ip=10.0.0.9/24"
		trace := func() machine.Machine {
			entries, err := k.project.Entries()
			k.must(err)
			for _, e := range entries {
				if e.Name == "web" {
					id, err := k.fresh().Find(k.ctx(), e.ID)
					k.must(err)
					m := k.get(id)
					same(k.bed, "the token of its owner", m.Owner.Token, e.Token)
					return m
				}
			}
			k.Fatal("the journal has no entry")
			return machine.Machine{}
		}
		// A process that dies while its clone is made does nothing more.
		k.sim.SetTaskTime("qmclone", 100*time.Millisecond)
		ctx, die := context.WithCancel(k.ctx())
		go func() {
			for k.sim.Count("/clone$") == 0 && ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			die()
		}()
		g, err := k.CreateGuest(ctx, want)
		k.refused(err, "canceled")
		k.must(k.sim.Settle(k.ctx()))
		same(k.bed, "half made", trace().Incomplete && k.read(g).Incomplete, true)

		k.revise(&g, want)
		m := trace()
		same(k.bed, "half made", m.Incomplete, false)
		same(k.bed, "the stored description", k.config(g.ID)["description"], "Built by Packer")
		same(k.bed, "the way in", m.SSH.User+"@"+m.SSH.Host.String(), "ops@10.0.0.9")
		k.must(k.Start(k.ctx(), g.ID))
		same(k.bed, "state", k.get(g.ID).State, machine.Running)
		all, err := k.List(k.ctx())
		k.must(err)
		same(k.bed, "listed", fmt.Sprint(len(all), all[1].Owner == m.Owner), "2 true")
	})
}

func TestKeyedAddresses(t *testing.T) {
	keyedSim(t, func(k *keyed) {
		k.sim.SetSystem("mute", sim.System{NoAgent: true})
		start := func(want proxmox.Desired) proxmox.Guest {
			if want.Power = proxmox.PowerOn; want.Kind == machine.VM {
				want.Set["agent"] = "1"
			}
			return k.make(want)
		}
		vm := start(k.blank("vm"))
		for _, g := range []proxmox.Guest{vm, start(k.box("ct"))} {
			found, err := k.AwaitAddresses(k.ctx(), g, proxmox.AddressWait{IPv4: true, Timeout: time.Minute})
			k.must(err)
			nic := g.Value("net0")
			same(k.bed, "MAC", strings.ToUpper(found[1].MAC), nic["macaddr"]+nic["hwaddr"])
			same(k.bed, "prefix", found[1].Addresses[0].Bits() < 32, true)
		}
		mute := start(k.blank("mute"))
		k.sim.ForgetRequests()
		_, err := k.Interfaces(k.ctx(), mute)
		k.refused(err, "not running")
		_, err = k.as(k.sim.NewToken("audit", map[string][]string{"/vms": {"VM.Audit"}})).AwaitAddresses(k.ctx(), vm, proxmox.AddressWait{})
		k.refused(err, map[int]string{8: "VM.Monitor", 9: "VM.GuestAgent.Audit"}[k.sim.Version()])
		same(k.bed, "agent calls", k.sim.Count("/agent/"), 2)

		_, err = k.AwaitAddresses(k.ctx(), mute, proxmox.AddressWait{Timeout: time.Second})
		k.refused(err, "an address from its guest agent", "QEMU guest agent is not running", "Install")
	})
}

func TestKeyedRefreshOfFiftyGuests(t *testing.T) {
	keyedSim(t, func(k *keyed) {
		atOnce(50, func(i int) {
			node := api.Path("nodes", fmt.Sprint("pve", i%3+1), "qemu")
			if err := k.admin.Run(k.ctx(), http.MethodPost, node, api.Params{"vmid": fmt.Sprint(100 + i), "name": fmt.Sprint("web", i)}); err != nil {
				k.Error(err)
			}
		})
		k.sim.ForgetRequests()
		d := k.fresh()
		atOnce(50, func(i int) {
			if _, err := d.ReadGuest(k.ctx(), proxmox.Ref{VMID: 100 + i, Name: fmt.Sprint("web", i)}); err != nil {
				k.Error(err)
			}
		})
		if n := k.sim.Count(""); n > 60 {
			k.Errorf("the refresh took %d requests", n)
		}
		all, err := d.ListGuests(k.ctx())
		k.must(err)
		same(k.bed, "the last listed", []string{all[49].Name(), string(all[49].State)}, []string{"web49", "stopped"})
	})
}
