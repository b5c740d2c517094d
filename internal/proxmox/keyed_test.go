package proxmox_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
	"github.com/guestform/guestform/internal/size"
)

func TestKeyedClone(t *testing.T) {
	keyedAnywhere(t, func(k *keyed) {
		base := k.template()
		want := k.cloneOf(base, "web")
		want.Disks["scsi0"] = proxmox.Disk{Size: 16 * size.MiB}
		_, err := k.PlanCreateGuest(k.ctx(), want)
		k.refused(err, "scsi0", "cannot shrink", "32MiB")
		want.Disks["scsi0"] = proxmox.Disk{CloudInit: true}
		_, err = k.PlanCreateGuest(k.ctx(), want)
		k.refused(err, "scsi0 holds the disk")

		want.Nodes, want.Source.Clone = []string{k.other}, &proxmox.Clone{Name: base.Name()}
		want.Set["net0"], want.Set["sshkeys"], want.Set["tags"] = "virtio,bridge=vmbr0,firewall=0", proxmox.EncodeSSHKeys(testKey), "web;Lab"
		want.Disks = disks{
			"scsi0": {Storage: k.shared, Size: 64 * size.MiB, Options: api.Object{"discard": "on", "ssd": "0"}},
			"ide2":  {CloudInit: true, Storage: k.shared},
		}
		g := k.make(want)
		root := g.Disks()["scsi0"]
		same(k.bed, "place", []string{g.Node, root.Storage, root.Size.String(), root.Format}, []string{k.other, k.shared, "64MiB", "qcow2"})
		same(k.bed, "options, as spelt", root.Options, api.Object{"discard": "on", "ssd": "0"})
		same(k.bed, "inherited", []string{g.Config["vga"], g.Config["description"]}, []string{"qxl", "Built by Packer"})
		same(k.bed, "drives", g.Keys("ide", "unused"), []string{"ide2"})
		same(k.bed, "the stored description", k.config(g.ID)["description"], "Built by Packer")

		want.Set["net0"], want.Set["cores"] = "model=virtio,tag=7,bridge=vmbr0", "1"
		mac := g.Value("net0")["macaddr"]
		k.revise(&g, want)
		same(k.bed, "NIC", g.Value("net0"), api.Object{"model": "virtio", "macaddr": mac, "bridge": "vmbr0", "tag": "7"})
		same(k.bed, "a key that was at its default", g.Config["cores"], "")

		linked := k.cloneOf(base, "thin")
		linked.Source.Clone.Linked, linked.Nodes = true, []string{k.other}
		_, err = k.PlanCreateGuest(k.ctx(), linked)
		k.refused(err, "linked to a template", "full clone")
		linked.Nodes, linked.Drop = []string{k.node}, []string{"description"}
		thin := k.make(linked)
		same(k.bed, "linked", strings.Contains(thin.Config["scsi0"], "base-"), true)
		same(k.bed, "description", k.config(thin.ID)["description"], "")
		for _, g := range []proxmox.Guest{g, thin, base, base} {
			k.must(k.DeleteGuest(k.ctx(), ref(g), proxmox.Removal{Unreferenced: true}))
		}
		entries, err := k.project.Entries()
		k.must(err)
		same(k.bed, "journal", entries, nil)
	})
}

func TestKeyedDisks(t *testing.T) {
	keyedAnywhere(t, func(k *keyed) {
		want := k.blank("db")
		want.Disks["scsi1"] = proxmox.Disk{Storage: k.own, Size: 8 * size.MiB}
		want.Disks["ide2"] = proxmox.Disk{Volume: "none", Options: api.Object{"media": "cdrom"}}
		g := k.make(want)
		same(k.bed, "boot order", g.Config["boot"], "order=scsi0;ide2;net0")

		want.Disks["scsi1"] = proxmox.Disk{Storage: k.own, Size: 4 * size.MiB}
		k.refusedUpdate(g, want, "scsi1", "shrinking")

		want.Disks["scsi1"] = proxmox.Disk{Storage: k.shared, Size: 16 * size.MiB, Format: "qcow2"}
		same(k.bed, "plan", k.revise(&g, want), machine.Plan{})
		data := g.Disks()["scsi1"]
		same(k.bed, "moved", []string{data.Storage, data.Format, data.Size.String()}, []string{k.shared, "qcow2", "16MiB"})

		delete(want.Disks, "scsi1")
		want.Drop, want.Disks["virtio3"] = []string{"scsi1"}, proxmox.Disk{Volume: data.Volume}
		same(k.bed, "lost by a change of slot", k.revise(&g, want).Lost, nil)
		same(k.bed, "volume", g.Disks()["virtio3"].Volume, data.Volume)

		delete(want.Disks, "virtio3")
		want.Drop, want.Detach = nil, []string{"virtio3"}
		same(k.bed, "lost by detaching", k.revise(&g, want).Lost, nil)
		same(k.bed, "unused", g.Config["unused0"], data.Volume)

		want.Detach, want.Disks["scsi2"], want.Set["protection"] = nil, proxmox.Disk{Volume: data.Volume}, "1"
		k.revise(&g, want)
		delete(want.Disks, "scsi2")
		want.Drop = []string{"scsi2"}
		k.refusedUpdate(g, want, "scsi2", "protection")
		k.refused(k.DeleteGuest(k.ctx(), ref(g), proxmox.Removal{}), "protection")
		want.Set["protection"] = "0"
		same(k.bed, "lost", k.revise(&g, want).Lost, []machine.LostDisk{{Name: "scsi2", Size: 16 * size.MiB}})
		same(k.bed, "slots", g.Keys("scsi", "virtio", "unused"), []string{"scsi0"})
	})
}

func TestKeyedFirmwareAndMedia(t *testing.T) {
	keyedSim(t, func(k *keyed) {
		const iso = "local:iso/tools.iso"
		k.must(k.sim.WriteVolume(k.node, iso, []byte("iso")))
		want := k.blank("win")
		want.Power, want.Set["bios"] = proxmox.PowerOn, "ovmf"
		want.Disks["efidisk0"] = proxmox.Disk{Storage: k.own, Options: api.Object{"efitype": "4m"}}
		want.Disks["tpmstate0"] = proxmox.Disk{Storage: k.own, Options: api.Object{"version": "v2.0"}}
		want.Disks["ide2"] = proxmox.Disk{Volume: "none", Options: api.Object{"media": "cdrom"}}
		plan, err := k.PlanCreateGuest(k.ctx(), want)
		k.must(err)
		same(k.bed, "footprint", plan.Footprint, machine.Footprint{Root: 32 * size.MiB, Sites: []machine.Site{{Node: k.node, Storage: k.own}}})
		g := k.make(want)

		want.Disks["ide2"] = proxmox.Disk{Volume: iso, Options: api.Object{"media": "cdrom"}}
		same(k.bed, "the plan for another ISO", k.revise(&g, want), machine.Plan{})
		same(k.bed, "medium", g.Disks()["ide2"].Volume, iso)
		want.Nodes, want.Migrate = []string{k.other}, true
		k.refusedUpdate(g, want, "nodes", iso)

		want.Nodes, want.Restart, want.Disks["tpmstate0"] = nil, proxmox.RestartLater, proxmox.Disk{Storage: k.shared}
		k.refusedUpdate(g, want, "tpmstate0", "must be off")
		want.Restart, want.Disks["efidisk0"] = proxmox.RestartNow, proxmox.Disk{Options: api.Object{"efitype": "2m"}}
		plan = k.revise(&g, want)
		same(k.bed, "restart", plan.Restart, []string{"efidisk0", "tpmstate0"})
		same(k.bed, "lost", plan.Lost, []machine.LostDisk{{Name: "efidisk0", Size: size.MiB}})
		same(k.bed, "afterwards", []string{g.Value("efidisk0")["efitype"], g.Disks()["tpmstate0"].Storage, string(g.State)}, []string{"2m", k.shared, "running"})

		twin := k.cloneOf(g, "twin")
		twin.Disks["tpmstate0"] = proxmox.Disk{Options: api.Object{"version": "v1.2"}}
		_, err = k.PlanCreateGuest(k.ctx(), twin)
		k.refused(err, "version is v2.0")
	})
}

func TestKeyedGuestThatHoldsOnToItsDevices(t *testing.T) {
	keyedSim(t, func(k *keyed) {
		k.sim.SetSystem("hung", sim.System{Hung: true})
		want := k.blank("hung")
		want.Power, want.Shutdown = proxmox.PowerOn, time.Millisecond
		g := k.make(want)
		want.Set["net0"], want.Restart = "", proxmox.RestartNever
		_, _, err := k.UpdateGuest(k.ctx(), ref(g), want)
		k.refused(err, "hot-unplug")
		same(k.bed, "the guest", k.read(g).Config["net0"], g.Config["net0"])

		want.Restart = proxmox.RestartNow
		g, done, err := k.UpdateGuest(k.ctx(), ref(g), want)
		k.must(err)
		same(k.bed, "unplugged, and restarted for", [][]string{done.Unplug, done.Restart}, [][]string{{"net0"}, {"net0"}})
		same(k.bed, "notes", summaries(done), []string{`Machine "hung" was powered off by force`})
		same(k.bed, "afterwards", g.Config["net0"]+string(g.State), "running")
	})
}

func TestKeyedContainer(t *testing.T) {
	keyedAnywhere(t, func(k *keyed) {
		want := k.box("php")
		want.Set["description"] = "A box"
		g := k.make(want)
		mac, root := g.Value("net0")["hwaddr"], g.Disks()["rootfs"].Volume
		want.Disks["mp0"] = proxmox.Disk{Storage: k.own, Size: 32 * size.MiB, Options: api.Object{"mp": "/srv"}}
		want.Set["net0"] = "name=eth0,bridge=vmbr0,ip=10.0.0.2/24"
		same(k.bed, "replaced", k.revise(&g, want).Replace, nil)
		same(k.bed, "kept", []string{g.Value("net0")["hwaddr"], g.Disks()["rootfs"].Volume, g.Value("mp0")["mp"]}, []string{mac, root, "/srv"})

		// Each of these leaves it none of the traits that it had.
		want.Set["net0"] += ",hwaddr=02:00:00:00:00:07"
		stale := ref(g)
		k.revise(&g, want)
		want.Set["net0"], want.Set["net1"] = "", "name=eth1,bridge=vmbr0"
		k.revise(&g, want)
		now, err := k.fresh().ReadGuest(k.ctx(), stale)
		k.must(err)
		same(k.bed, "the guest that a state which missed this finds", now.ID, g.ID)

		want.Nodes, want.Migrate = []string{k.other}, true
		same(k.bed, "migration", k.revise(&g, want).Migrate, &machine.Migration{From: k.node, To: k.other})
		want.Template = true
		k.revise(&g, want)
		same(k.bed, "template", []string{g.Node, g.Config["template"]}, []string{k.other, "1"})

		twin := proxmox.Desired{Kind: machine.Container, Nodes: want.Nodes, Source: proxmox.Source{Clone: &proxmox.Clone{VMID: g.VMID}}, Set: keys{"hostname": "twin"}}
		same(k.bed, "the clone's description", k.make(twin).Config["description"], "A box")
		twin.Source.Params = api.Params{"password": "swordfish"}
		_, err = k.PlanCreateGuest(k.ctx(), twin)
		k.refused(err, "cannot give a clone password")

		want.Template, want.Set["unprivileged"] = false, "0"
		plan, err := k.PlanUpdateGuest(k.ctx(), ref(g), want)
		k.must(err)
		same(k.bed, "replaced for", plan.Replace, []string{"template", "unprivileged"})
	})
}

func TestKeyedRestarts(t *testing.T) {
	keyedSim(t, func(k *keyed) {
		want := k.blank("app")
		want.Power, want.Disks[proxmox.AnySlot] = proxmox.PowerOn, proxmox.Disk{CloudInit: true, Storage: k.own}
		g := k.make(want)

		k.sim.ForgetRequests()
		want.Disks["scsi0"], want.Disks["scsi1"] = proxmox.Disk{Size: 64 * size.MiB}, proxmox.Disk{Storage: k.own, Size: size.MiB}
		want.Set["net1"], want.Set["tags"], want.Set["bios"] = "virtio,bridge=vmbr0", "a", "seabios"
		same(k.bed, "restart", k.revise(&g, want).Restart, nil)
		same(k.bed, "power requests", k.sim.Count("^POST .*/status/"), 0)

		want.Set["cores"], want.Restart = "2", proxmox.RestartNever
		k.refusedUpdate(g, want, "cores", "forbid a restart")
		want.Restart, want.Set["ciuser"] = proxmox.RestartLater, "ops"
		same(k.bed, "notes", summaries(k.revise(&g, want)), []string{`Guest "app" gets new cloud-init data`, `Guest "app" needs a restart`})
		same(k.bed, "pending", k.guest(g.ID).Pending, keys{"cores": "2"})
		same(k.bed, "cloud-init drives written", k.sim.Count("^PUT .*/cloudinit"), 1)

		want.Restart, want.Set["memory"], want.HA = proxmox.RestartNow, "128", &proxmox.HA{State: "started"}
		same(k.bed, "restart", k.revise(&g, want).Restart, []string{"memory"})
		want.Set["cpu"], want.Nodes, want.Migrate = "host", []string{k.other}, true
		want.Power, want.HA = proxmox.KeepPower, nil
		same(k.bed, "restart under HA", k.revise(&g, want).Restart, []string{"cpu"})
		same(k.bed, "afterwards", []string{string(g.State), g.Node, g.HA.State}, []string{"running", k.other, "started"})
		want.Nodes = []string{k.node}
		same(k.bed, "migration", k.revise(&g, want).Migrate, &machine.Migration{From: k.other, To: k.node, Live: true})

		k.byHand(http.MethodPost, "/pools", api.Params{"poolid": "lab"})
		want.HA, want.Pool = &proxmox.HA{State: "disabled"}, new("lab")
		k.revise(&g, want)
		same(k.bed, "afterwards", []string{string(g.State), g.Pool, g.HA.State}, []string{"stopped", "lab", "disabled"})
		want.HA, want.Pool = &proxmox.HA{}, new("")
		k.revise(&g, want)
		same(k.bed, "afterwards", g.Pool+g.HA.State, "")
		k.tally()
	})
}

func TestKeyedImports(t *testing.T) {
	keyedSim(t, func(k *keyed) {
		const image = "local:import/disk.qcow2"
		want := k.blank("img")
		want.Disks["scsi0"] = proxmox.Disk{Storage: k.own, Size: 8 * size.MiB, ImportFrom: image}
		_, err := k.PlanCreateGuest(k.ctx(), want)
		k.must(err)
		k.must(k.sim.WriteVolume(k.node, image, simtest.QCOW2(int64(imageSize))))
		_, err = k.PlanCreateGuest(k.ctx(), want)
		k.refused(err, "cannot shrink", "16MiB")

		want.Disks["scsi0"] = proxmox.Disk{Storage: k.own, Size: 32 * size.MiB, ImportFrom: image}
		want.Set["boot"], want.Set["cipassword"] = "order=scsi1;scsi0", "swordfish"
		want.Disks["scsi1"] = proxmox.Disk{Size: 8 * size.MiB, Import: func(context.Context, string, int) (string, error) { return "", errors.New("no SSH") }}
		g, err := k.CreateGuest(k.ctx(), want)
		k.refused(err, "scsi1", "no SSH")
		same(k.bed, "what is left", fmt.Sprint(g.ID, len(k.sim.Guests())), "0")

		want.Disks["scsi1"] = proxmox.Disk{Size: 8 * size.MiB, Import: func(ctx context.Context, node string, vmid int) (string, error) {
			return api.Call[string](ctx, k.admin, http.MethodPost, api.Path("nodes", node, "storage", k.own, "content"),
				api.Params{"vmid": fmt.Sprint(vmid), "filename": fmt.Sprintf("vm-%d-disk-9.raw", vmid), "size": "4M"})
		}}
		g = k.make(want)
		same(k.bed, "sizes", []size.Bytes{g.Disks()["scsi0"].Size, g.Disks()["scsi1"].Size}, []size.Bytes{32 * size.MiB, 8 * size.MiB})
		same(k.bed, "boot order", g.Config["boot"], "order=scsi1;scsi0")
		same(k.bed, "the password is hashed", strings.HasPrefix(k.guest(g.ID).Config["cipassword"], "$5$"), true)
	})
}

func TestKeyedCloneToAStorageThatOnlyItsNodeHas(t *testing.T) {
	keyedSim(t, func(k *keyed) {
		base := k.template()
		k.edit(base, api.Params{"protection": "1"})
		want := k.cloneOf(base, "far")
		want.Nodes, want.Source.Clone.Storage, want.RandomIDs = []string{k.other}, "far", proxmox.IDRange{From: 7000, To: 7000}
		g := k.make(want)
		same(k.bed, "guest", []string{fmt.Sprint(g.VMID), g.Node, g.Disks()["scsi0"].Storage, g.Disks()["ide0"].Storage, g.Config["protection"]},
			[]string{"7000", k.other, "far", "far", "1"})
		_, err := k.CreateGuest(k.ctx(), want)
		k.refused(err, "every id from 7000 to 7000")
		k.tally()
	})
}
