//go:build linux

package libvirt

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
	"github.com/guestform/guestform/internal/testbed"
)

// edit changes a few arguments of spec, as a user might between two applies.
func edit(t *rapid.T, spec machine.Spec) machine.Spec {
	spec.Disks = maps.Clone(spec.Disks)
	name := rapid.SampledFrom([]string{"a", "b", "c"})
	edits := []func(){
		func() { spec.CPUs = rapid.IntRange(1, 3).Draw(t, "cpus") },
		func() { spec.Memory = size.Bytes(rapid.IntRange(48, 64).Draw(t, "memory")) * size.MiB },
		func() { spec.Disk += size.GiB },
		func() { spec.Running = !spec.Running },
		func() { spec.Linked = false },
		func() { n := name.Draw(t, "grow"); spec.Disks[n] = machine.Disk{Size: spec.Disks[n].Size + size.MiB} },
		func() { delete(spec.Disks, name.Draw(t, "remove")) },
		func() { spec.NICs = append(slices.Clone(spec.NICs), machine.NIC{MAC: machine.NewMAC()}) },
		func() { spec.NICs = spec.NICs[min(1, len(spec.NICs)):] },
		func() { spec.CloudInit.UserData = "#!/bin/sh\necho " + name.Draw(t, "user-data") },
		func() {
			spec.Settings.OnCloudInitChange = rapid.SampledFrom([]machine.ChangePolicy{machine.Keep, machine.Rerun}).Draw(t, "policy")
		},
		func() {
			spec.LibvirtXML = rapid.SampledFrom([]string{"", "<devices><watchdog model='i6300esb'/></devices>", "<title>x</title>"}).Draw(t, "fragment")
		},
	}
	for range rapid.IntRange(1, 4).Draw(t, "edits") {
		edits[rapid.IntRange(0, len(edits)-1).Draw(t, "edit")]()
	}
	return spec
}

func TestAnySequenceOfEditsKeepsThePromises(t *testing.T) {
	t.Parallel()
	daemon, source := testbed.Start(t), testbed.BlankImage(t, 1<<30)
	daemon.AddDefaultNetwork(t)
	d, ctx, runs := open(t, daemon, nil), t.Context(), 0
	rapid.Check(t, func(t *rapid.T) {
		must := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		runs++
		spec := newSpec(fmt.Sprint("vm", runs), source)
		spec.Disk, spec.NICs, spec.Running = size.GiB, []machine.NIC{{MAC: machine.NewMAC()}}, rapid.Bool().Draw(t, "running")
		files := func() []string { return poolFiles(daemon, spec.Name+"-*") }
		boot := func() string { id, _ := daemon.TryVirsh("domid", spec.Name); return id }
		id, err := d.Create(ctx, spec)
		must(err)

		for range 5 {
			old, filesBefore, bootBefore := spec, files(), boot()
			spec = edit(t, spec)
			plan, err := d.PlanUpdate(ctx, id, spec, machine.Hints{})
			must(err)
			_, err = d.Update(ctx, id, spec)
			must(err)

			now, err := d.Get(ctx, id)
			must(err)
			if now.CPUs != spec.CPUs || now.Memory != spec.Memory || now.Disk != spec.Disk || now.Running != spec.Running ||
				!maps.Equal(now.Disks, spec.Disks) || !slices.Equal(now.NICs, spec.NICs) {
				t.Fatalf("asked for %+v, got %+v", spec, now.Spec)
			}
			if restarted := boot() != bootBefore; old.Running && spec.Running && restarted != (len(plan.Restart) > 0) && len(plan.Unplug) == 0 {
				t.Fatalf("restarted: %t, after the plan %+v", restarted, plan)
			}
			for name := range old.Disks {
				i := slices.IndexFunc(filesBefore, func(f string) bool { return strings.Contains(f, spec.Name+"-"+name+"-") })
				if named := slices.ContainsFunc(plan.Lost, func(l machine.LostDisk) bool { return l.Name == name }); named == slices.Contains(files(), filesBefore[i]) {
					t.Fatalf("disk %s: the plan %+v led to %q", name, plan, files())
				}
			}
			if len(files()) != 3+len(spec.Disks) {
				t.Fatalf("a machine with %d data disks has the files %q", len(spec.Disks), files())
			}
			again, err := d.PlanUpdate(ctx, id, spec, machine.Hints{})
			if err != nil || again.Boots || again.Readdress || len(again.Restart)+len(again.Lost)+len(again.Notes) > 0 {
				t.Fatalf("the second plan is %+v (%v)", again, err)
			}
		}
		must(d.Delete(ctx, id))
		if len(files()) > 0 {
			t.Fatalf("a delete left %q", files())
		}
	})
}
