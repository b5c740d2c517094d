package virtshared

import (
	"fmt"
	"strings"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
)

// SeedOf reads the documents of a libvirt_cloudinit_disk.
func SeedOf(values dialect.Tree) cloudinit.Plain {
	return cloudinit.Plain{UserData: values.Get("user_data").Text(), MetaData: values.Get("meta_data").Text(), NetworkConfig: values.Get("network_config").Text()}
}

// SeedNotes says what is wrong with the planned documents of a libvirt_cloudinit_disk,
// and what a guest makes of a change to them.
func SeedNotes(prior, planned dialect.Tree) []machine.Note {
	var plan machine.Plan
	name, was, want := planned.Get("name").Text(), SeedOf(prior), SeedOf(planned)
	report := func(arg string, problems []cloudinit.Problem) {
		for _, p := range problems {
			plan.Notef("cloud-init may not read "+arg+" as it is meant", "In %s of %q, %s.", arg, name, strings.TrimSuffix(p.String(), "."))
		}
	}
	if want.UserData != was.UserData {
		report("user_data", cloudinit.CheckPlainUserData(want.UserData))
	}
	if want.NetworkConfig != was.NetworkConfig && want.NetworkConfig != "" {
		report("network_config", cloudinit.CheckNetworkConfig(want.NetworkConfig))
	}
	open := planned.Get("user_data").IsUnknown() || planned.Get("network_config").IsUnknown()
	const newID = `To have it run, give instance-id a new value in meta_data, and restart the guest`
	switch subject := fmt.Sprintf("Seed %q is rewritten, and no machine or disk is replaced.", name); {
	case prior.IsNull():
	case planned.Get("meta_data").IsUnknown():
		plan.Notef("A guest may not run the new seed", "%s meta_data is not known until apply: a guest that has booted runs the seed at its next boot only if instance-id is no longer %q.", subject, was.InstanceID())
	case was.InstanceID() != want.InstanceID():
		plan.Notef("The guest will run the new seed at its next boot", "%s As instance-id goes from %q to %q, cloud-init then starts over, which includes new SSH host keys. "+
			"To have that now, run `guestform restart NAME` after the apply.", subject, was.InstanceID(), want.InstanceID())
	case open || was != want:
		plan.Notef("A guest that has booted will not run the new seed", "%s As instance-id stays %q, cloud-init repeats only what it does on every boot, such as bootcmd. %s.", subject, want.InstanceID(), newID)
	}
	return plan.Notes
}

// FirstBootNotes says what a guest makes of a change to a libvirt_ignition or a libvirt_combustion.
func FirstBootNotes(prior, planned dialect.Tree) []machine.Note {
	var plan machine.Plan
	if !prior.IsNull() && !prior.Get("content").Equal(planned.Get("content")) {
		plan.Notef("A guest that has booted will not run the new content", "%q is rewritten, and no machine or disk is replaced. It is read only at the first boot "+
			"of a disk: to have it run, -replace the guest's boot volume, which loses the data on that.", planned.Get("name").Text())
	}
	return plan.Notes
}
