package proxmox_test

import (
	"errors"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/reconcile"
	"github.com/guestform/guestform/internal/size"
)

func TestLifeOfAVM(t *testing.T) {
	anywhere(t, func(b *bed) {
		spec := b.vm("web")
		spec.Description, spec.Settings.Tags = new("Größe: 50%\n\n# notes"), []string{"Web", "prod"}
		spec.Disks = map[string]machine.Disk{"data": {Size: 8 * size.MiB}}
		spec.Proxmox = map[string]string{"vga": "std", "tablet": "0", "cpuunits": "50"}
		id := b.create(spec)
		before := b.get(id)
		same(b, "tags", b.config(id)["tags"], "prod;web")
		if before.SSH.HostKey == "" || before.NICs[0].MAC == "" {
			b.Errorf("no host key or MAC: %+v", before)
		}

		spec.Name, spec.CPUs, spec.Memory, spec.Firmware = spec.Name+"2", 2, 128*size.MiB, machine.EFI
		spec.NICs = []machine.NIC{{VLAN: 7, Address: netip.MustParsePrefix("192.0.2.5/24")}, {}}
		spec.Disks = map[string]machine.Disk{"logs": {Size: 4 * size.MiB}}
		spec.Proxmox, spec.Settings.Tags, spec.Description = map[string]string{"vga": "qxl"}, nil, new("")
		plan := b.update(id, spec)
		same(b, "lost disks", plan.Lost, []machine.LostDisk{{Name: "data", Size: 8 * size.MiB}})
		same(b, "the MAC of the NIC that stayed", b.get(id).NICs[1].MAC, before.NICs[0].MAC)
		same(b, "the static address", b.get(id).SSH.Host.String(), "192.0.2.5")

		spec.Firmware = machine.BIOS
		b.update(id, spec)
		for key := range b.config(id) {
			if strings.HasPrefix(key, "unused") || key == "cpuunits" || key == "tags" || key == "efidisk0" {
				b.Errorf("%s was left behind", key)
			}
		}

		b.must(b.Delete(b.ctx(), id))
		if _, err := b.Get(b.ctx(), id); !errors.Is(err, machine.ErrNotFound) {
			b.Errorf("a deleted machine gives %v", err)
		}
		journal, err := b.project.Journal()
		b.must(err)
		same(b, "the journal", journal, nil)
	})
}

func TestSecureBoot(t *testing.T) {
	anywhere(t, func(b *bed) {
		spec := b.vm("secure")
		spec.Firmware = machine.EFI
		id := b.create(spec)
		spec.Firmware = machine.EFISecure
		b.update(id, spec)
		same(b, "the old variables", b.config(id)["unused0"], "")
	})
}

func TestRunningVMChangesWithoutRestart(t *testing.T) {
	anywhere(t, func(b *bed) {
		spec := b.vm("live")
		spec.Running, spec.Disks = true, map[string]machine.Disk{"a": {Size: 4 * size.MiB}}
		id := b.create(spec)
		b.set(id, api.Params{"tags": "by-hand", "cores": "7"})

		spec.Disk, spec.Settings.Tags = 48*size.MiB, []string{"ours"}
		spec.Disks = map[string]machine.Disk{"a": {Size: 8 * size.MiB}, "b": {Size: 4 * size.MiB}}
		plan := b.update(id, spec)
		same(b, "restart", plan.Restart, nil)
		same(b, "tags", b.config(id)["tags"], "by-hand;ours")
		same(b, "cores, with what is pending", b.config(id)["cores"], "1")

		spec.Memory = 96 * size.MiB
		same(b, "restart", b.update(id, spec).Restart, []string{"memory"})
		if b.sim != nil {
			same(b, "boots", b.guest(id).Boots, 2)
		}

		spec.Disk = 32 * size.MiB
		_, err := b.PlanUpdate(b.ctx(), id, spec, machine.Hints{})
		b.refused(err, "shrinking")
	})
}

func TestLifeOfAContainer(t *testing.T) {
	anywhere(t, func(b *bed) {
		spec := b.container("db")
		spec.Running, spec.Disks = true, map[string]machine.Disk{"data": {Size: 16 * size.MiB, Path: "/srv/data"}}
		id := b.create(spec)
		same(b, "unprivileged", b.config(id)["unprivileged"], "1")
		if b.sim != nil {
			same(b, "keys", strings.TrimSpace(b.guest(id).RootKeys), testKey)
		}

		spec.Disk = 640 * size.MiB
		spec.Disks = map[string]machine.Disk{"data": {Size: 32 * size.MiB, Path: "/srv/moved"}, "more": {Size: 16 * size.MiB, Path: "/more"}}
		spec.NICs = []machine.NIC{{Address: netip.MustParsePrefix("192.0.2.9/24"), Gateway: netip.MustParseAddr("192.0.2.1")}}
		spec.DNS = []netip.Addr{netip.MustParseAddr("192.0.2.53"), netip.MustParseAddr("192.0.2.54")}
		plan := b.update(id, spec)
		same(b, "the plan", [][]string{plan.Replace, plan.Restart}, [][]string{nil, {"disks", "networks", "dns"}})
		same(b, "DNS", b.config(id)["nameserver"], "192.0.2.53 192.0.2.54")

		delete(spec.Disks, "more")
		spec.Running = false
		same(b, "lost disks", b.update(id, spec).Lost, []machine.LostDisk{{Name: "more", Size: 16 * size.MiB}})
		same(b, "leftovers", b.config(id)["unused0"]+b.config(id)["mp1"], "")

		spec.Privileged = true
		same(b, "replace", b.plan(id, spec).Replace, []string{"privileged"})
	})
}

func TestRunningContainerGrowsWithoutRestart(t *testing.T) {
	anywhere(t, func(b *bed) {
		spec := b.container("grower")
		spec.Running = true
		id := b.create(spec)
		spec.CPUs, spec.Memory, spec.Disk = 2, 192*size.MiB, 640*size.MiB
		spec.Disks = map[string]machine.Disk{"data": {Size: 16 * size.MiB, Path: "/srv/data"}}
		same(b, "the plan", b.update(id, spec), machine.Plan{})
	})
}

// A snapshot holds on to the seed that a change replaces.
func TestNewSeedUnderASnapshot(t *testing.T) {
	if os.Getenv("GUESTFORM_TEST_PVE_URL") == "" {
		t.Skip("the simulator has no snapshots, and GUESTFORM_TEST_PVE_URL is not set")
	}
	b := realBed(t)
	spec := b.vm("snap")
	id := b.create(spec)
	err := b.admin.Run(b.ctx(), http.MethodPost, b.path(id)+"/snapshot", api.Params{"snapname": "before"})
	if api.Is(err, api.Denied) {
		t.Skip("the token lacks VM.Snapshot")
	}
	b.must(err)
	before := b.get(id).InstanceID
	spec.Name += "2"
	if b.update(id, spec); b.get(id).InstanceID == before {
		b.Error("the machine has its old seed")
	}
}

func TestMovedGuestsAreFollowedAndMigrated(t *testing.T) {
	for _, kind := range []machine.Kind{machine.VM, machine.Container} {
		t.Run(string(kind), func(t *testing.T) {
			anywhere(t, func(b *bed) {
				spec := b.vm("mover")
				if kind == machine.Container {
					spec = b.container("mover")
				}
				id := b.create(spec)
				home, away := b.get(id).Node, b.otherNode(id)
				b.byHand(http.MethodPost, b.path(id)+"/migrate", api.Params{"target": away})
				same(b, "node", b.get(id).Node, away)
				b.settled(id, spec)

				spec.Running = true
				b.update(id, spec)
				spec.Nodes = []string{home}
				plan := b.update(id, spec)
				same(b, "the move", plan.Migrate, &machine.Migration{From: away, To: home, Live: kind == machine.VM, Restart: kind == machine.Container})
				same(b, "node", b.get(id).Node, home)
			})
		})
	}
}

func TestCloudInitPolicies(t *testing.T) {
	anywhere(t, func(b *bed) {
		spec := b.vm("seeded")
		spec.CloudInit.UserData = "#cloud-config\npassword: hunter2\npackages: [git]\n"
		id := b.create(spec)
		if notes := b.config(id)["description"]; strings.Contains(notes, "hunter2") || strings.Contains(notes, "PRIVATE") {
			b.Errorf("the marker holds a secret: %s", notes)
		}
		first := b.get(id).InstanceID

		spec.CloudInit.UserData += "timezone: UTC\n"
		spec.Running = true
		b.update(id, spec)
		second := b.get(id).InstanceID
		if second == first {
			b.Error("a machine that never booted kept its old seed")
		}

		spec.CloudInit.UserData += "locale: C\n"
		plan := b.update(id, spec)
		if len(plan.Notes) != 1 || plan.Boots || b.get(id).InstanceID != second {
			b.Errorf("keep gave %+v", plan)
		}

		respelt := spec
		respelt.Settings.OnCloudInitChange = machine.Replace
		respelt.CloudInit.UserData = "#cloud-config\r\n# a comment\r\nlocale: C\r\ntimezone: 'UTC'\r\npackages:\r\n  - git\r\npassword: hunter2"
		same(b, "replace for a respelling", b.plan(id, respelt).Replace, nil)
		respelt.CloudInit.UserData += "3"
		same(b, "replace for a change", b.plan(id, respelt).Replace, []string{"cloud-init"})

		spec.Settings.OnCloudInitChange = machine.Rerun
		same(b, "restart", b.update(id, spec).Restart, []string{"cloud-init"})
		if b.get(id).InstanceID == second {
			b.Error("rerun kept the instance id")
		}
		if b.sim != nil && !strings.Contains(b.seed(id)["user-data"], "locale:") {
			b.Error("the seed lacks the change")
		}

		// An import gets seals, which plan as the documents do, and cannot be written.
		inputs, err := b.fresh().Inputs(b.ctx(), id)
		b.must(err)
		if !reconcile.IsSealed(inputs.UserData) || !reconcile.SameInputs(inputs, spec.CloudInit) {
			b.Errorf("Inputs gave %+v", inputs)
		}
		spec.CloudInit = inputs
		b.settled(id, spec)
		spec.Name += "2"
		_, err = b.Update(b.ctx(), id, spec)
		b.refused(err, "cannot give back the user_data")
		same(b, "state", b.get(id).State, machine.Running)
	})
}

func TestImagesAndVolumes(t *testing.T) {
	anywhere(t, func(b *bed) {
		want := machine.ImageSpec{Source: b.image, Name: b.prefix + "base"}
		planned, err := b.PlanImage(b.ctx(), want)
		b.must(err)
		img, err := b.PinImage(b.ctx(), want, "pin")
		b.must(err)
		b.Cleanup(func() { b.must(b.UnpinImage(b.ctx(), img.ID, "pin")) })
		same(b, "the image", []string{img.ID, img.Name, img.VirtualSize.String()}, []string{planned, want.Name, imageSize.String()})

		v, err := b.CreateVolume(b.ctx(), machine.Volume{Name: b.prefix + "keep", Size: 8 * size.MiB, Node: img.Node})
		b.must(err)
		b.Cleanup(func() { b.must(b.DeleteVolume(b.ctx(), v.ID)) })
		v.Size = 16 * size.MiB
		_, err = b.GrowVolume(b.ctx(), v)
		b.must(err)

		// The pinned template has a cloud-init drive for people, which machines drop.
		spec := b.vm("user")
		spec.Image, spec.Disks = img.ID, map[string]machine.Disk{"keep": {Volume: v.ID}}
		id := b.create(spec)
		same(b, "the template's drive", b.config(id)["ide2"], "")
		spec.Image = b.image
		same(b, "replace for the same bytes", b.plan(id, spec).Replace, nil)

		rival := spec
		rival.Name += "-rival"
		made, err := b.Create(b.ctx(), rival)
		b.refused(err, "has that volume attached")
		same(b, "the rival", made, "")

		v.Size = 24 * size.MiB
		_, err = b.GrowVolume(b.ctx(), v)
		b.must(err)
		b.must(b.Delete(b.ctx(), id))
		kept, err := b.GetVolume(b.ctx(), v.ID)
		b.must(err)
		same(b, "the volume's size", kept.Size, v.Size)

		b.must(b.UnpinImage(b.ctx(), img.ID, "another pin"))
		_, err = b.GetImage(b.ctx(), img.ID)
		b.must(err)
		b.must(b.UnpinImage(b.ctx(), img.ID, "pin"))
		b.must(b.DeleteVolume(b.ctx(), v.ID))
		_, imageErr := b.GetImage(b.ctx(), img.ID)
		if _, err := b.GetVolume(b.ctx(), v.ID); !errors.Is(err, machine.ErrNotFound) || !errors.Is(imageErr, machine.ErrNotFound) {
			b.Errorf("what was deleted gives %v and %v", err, imageErr)
		}
	})
}

func TestConcurrentCreatesFromTwoProcesses(t *testing.T) {
	anywhere(t, func(b *bed) {
		drivers, ids := []machine.Driver{b.fresh(), b.fresh()}, make([]string, 6)
		atOnce(len(ids), func(i int) {
			id, err := drivers[i%2].Create(b.ctx(), b.vm("n"+string(rune('a'+i))))
			if ids[i] = id; err != nil {
				b.Error(err)
			}
		})
		taken := map[int]bool{}
		for _, id := range ids {
			taken[vmid(id)] = true
		}
		same(b, "distinct ids", len(taken), len(ids))
		images, err := b.ListImages(b.ctx())
		b.must(err)
		places := map[string]bool{}
		for _, img := range images {
			if where := img.Node + "/" + img.Storage; img.ID == "sha256:"+b.digest && places[where] {
				b.Errorf("two templates on %s", where)
			} else if img.ID == "sha256:"+b.digest {
				places[where] = true
			}
		}
		atOnce(len(ids), func(i int) {
			if err := b.Delete(b.ctx(), ids[i]); err != nil {
				b.Error(err)
			}
		})
	})
}
