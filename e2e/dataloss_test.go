//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/testbed"
)

func TestAutoApproveLosesNoDataUnasked(t *testing.T) {
	onEitherEngine(t, func(t *testing.T, engine string) {
		l := newLab(t, engine)
		config := func(trigger, volume string) {
			l.set(off+`on_cloud_init_change = "replace"
disks = { data = { size = "2GiB" } }
lifecycle { replace_triggered_by = [terraform_data.trigger] }`,
				fmt.Sprintf("resource \"terraform_data\" \"trigger\" { input = %q }", trigger),
				fmt.Sprintf("resource \"guestform_volume\" \"v\" {\n name = %q\n size = \"3GiB\"\n}", volume))
		}
		const disks = `loses disk "root" (10GiB) loses disk "data" (2GiB)`
		config("1", "a")
		l.apply()
		before, state := l.everything(), l.stateText()

		config("2", "b")
		l.try("apply", "-auto-approve").faults(`machine "vm" would be replaced for its replace_triggered_by`, `volume "a" would be replaced for the change to name`).
			says(disks, `loses volume "a" (3GiB)`)
		equal(t, "the host", l.everything(), before)
		equal(t, "the state", l.stateText(), state)
		l.apply("-replace=guestform_machine.vm", "-replace", "guestform_volume.v").says(disks)

		// The machine's policy is about its cloud-init data, and not its image.
		l.image = testbed.BlankImage(t, 2*gib)
		config("2", "b")
		var kinds []string
		for line := range strings.Lines(l.try("apply", "-auto-approve", "-json").exits(1).says("-allow-data-loss", `"bytes":2147483648`).stdout) {
			var message struct{ Type string }
			if err := json.Unmarshal([]byte(line), &message); err != nil {
				t.Fatalf("%q is not JSON: %v", line, err)
			}
			kinds = append(kinds, message.Type)
		}
		equal(t, "the stream's end", strings.Join(kinds[len(kinds)-2:], " "), "guestform_effect diagnostic")
		if engine == "tofu" {
			l.apply("--allow-data-loss").says("for the change to image", "1 destroyed")
			l.run("taint", "guestform_machine.vm")
			l.try("apply").exits(1).says("it is tainted " + disks + " Apply this plan?")
			l.apply()
		} else {
			l.run("plan", "-out=saved").says(disks)
			l.apply("saved").says(disks, "1 destroyed")
		}
	})
}

func TestProtectHoldsUnderAPlainEngine(t *testing.T) {
	onEitherEngine(t, func(t *testing.T, engine string) {
		l := newLab(t, engine)
		const volume = "resource \"guestform_volume\" \"v\" {\n name = \"v\"\n size = \"1GiB\"\n protect = true\n}"
		l.set(off+"protect = true", volume)
		l.apply()
		id, before := l.domain("vm").UUID, l.everything()
		l.run("install")
		l.exec(l.engine, "init").exits(0)
		refused := func(args ...string) {
			t.Helper()
			l.exec(l.engine, append(args, "-auto-approve")...).exits(1).says("protect = true")
		}
		refused("destroy")
		l.set(off+"protect = true\nlifecycle { create_before_destroy = true }", volume)
		l.exec(l.engine, "plan", "-replace=guestform_machine.vm", "-replace=guestform_volume.v").faults(`Cannot replace machine "vm"`, `Cannot replace volume "v"`)
		// Lifting it in the very apply that replaces the machine is too late.
		l.set(off, volume)
		l.exec(l.engine, "taint", "guestform_machine.vm").exits(0)
		refused("apply")
		equal(t, "the host", l.everything(), before)

		// The successor is made, and the protected machine outlives it being deposed.
		l.write("%s%s", named(l.blank("vm", off+"lifecycle { create_before_destroy = true }"), "vm", "next"), volume)
		refused("apply")
		refused("apply")
		l.refuses("an earlier replacement left", "state rm")
		equal(t, "id", l.domain("vm").UUID, id)
		l.capacity("root")

		// A protected volume that is gone is made again, and that is no replacement.
		l.write("%s", strings.Replace(volume, "1GiB", "2GiB", 1))
		l.exec(l.engine, "apply", "-auto-approve", "-target=guestform_volume.v").exits(0)
		l.virsh("vol-delete", "v", "default")
		l.exec(l.engine, "plan", "-target=guestform_volume.v").exits(0).says("1 to add")
	})
}
