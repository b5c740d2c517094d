package libvirt

import (
	"fmt"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/reconcile"
)

// facts are all that diff needs to know of a machine.
type facts struct {
	spec  machine.Spec
	state machine.State
	links []link
	// record is nil if the machine has no seed of ours.
	record  *seedRecord
	adopted bool
	// booted says that the machine has been powered on at least once.
	booted bool
	// sameImage says that the wanted image is the one it was made from.
	sameImage bool
	// freePorts counts the disks that can be hot-plugged.
	freePorts int
}

// change is the steps from a machine's facts to a Spec.
type change struct {
	machine.Plan

	rename, cpus, memory, firmware, fragment, links bool
	// move copies the machine's own disks to the wanted pool. flatten copies only
	// the boot disk, to free it from its base image.
	move, flatten bool
	growRoot      bool
	// add, grow and remove name data disks.
	add, grow, remove []string

	// inputs are the wanted cloud-init inputs. rewriteSeed records them, and
	// deliver has the guest act on them.
	inputs               cloudinit.Inputs
	rewriteSeed, deliver bool

	// powerOff says that the machine is stopped before the steps are made.
	powerOff bool
	// asleep says that it is paused or suspended, and stays so.
	asleep bool
}

// diff works out a change. It does no I/O, and so gives plan and apply the same
// answer. links are want's NICs, resolved.
func diff(have facts, want machine.Spec, links []link, hints machine.Hints) (change, error) {
	var ch change
	if !have.sameImage && !have.adopted {
		ch.Replace = append(ch.Replace, "image")
	}
	if want.Kind != have.spec.Kind {
		ch.Replace = append(ch.Replace, "kind")
	}
	if want.Privileged != have.spec.Privileged && want.Kind == machine.Container {
		ch.Replace = append(ch.Replace, "privileged")
	}
	reseed := ch.diffCloudInit(have, want, hints)
	if len(ch.Replace) > 0 {
		return change{Plan: machine.Plan{Replace: ch.Replace}}, nil
	}
	unplug, offline, err := ch.diffDisks(have, want, hints)
	if err != nil {
		return ch, err
	}

	ch.rename = want.Name != have.spec.Name
	ch.cpus = want.CPUs != have.spec.CPUs
	ch.memory = want.Memory != have.spec.Memory
	ch.firmware = want.Firmware != "" && want.Firmware != have.spec.Firmware
	ch.fragment = !sameFragment(want.LibvirtXML, have.spec.LibvirtXML)
	ch.move = want.Storage != "" && want.Storage != have.spec.Storage
	linkable := want.Kind != machine.Container
	ch.flatten = linkable && have.spec.Linked && !want.Linked && !ch.move
	if linkable && want.Linked && !have.spec.Linked {
		ch.Notef(fmt.Sprintf("Machine %q keeps its full disk", want.Name), "A disk that is a copy cannot be linked to its image again. linked takes effect if the machine is replaced.")
	}
	ch.links = !slices.EqualFunc(have.links, links, link.samePlug)
	ch.Readdress = !slices.EqualFunc(have.links, links, link.sameForGuest)
	dns := !slices.Equal(want.DNS, have.spec.DNS)
	// The guest reads its addresses from the seed at each boot.
	seeded := !have.adopted
	if !seeded && dns {
		return ch, machine.Argf("dns", "guestform did not make this machine, and cannot set its DNS servers: set them inside it")
	}
	ch.rewriteSeed = ch.rewriteSeed || seeded && (ch.Readdress || dns || have.record.hostname() != want.Name)

	var reasons []string
	for _, reason := range []struct {
		arg   string
		holds bool
	}{
		{"name", ch.rename}, {"cpus", ch.cpus}, {"memory", ch.memory}, {"firmware", ch.firmware}, {"libvirt", ch.fragment},
		{"storage", ch.move}, {"linked", ch.flatten}, {"disks", offline},
		{"networks", ch.links || seeded && ch.Readdress}, {"dns", dns}, {"cloud-init", reseed},
	} {
		if reason.holds {
			reasons = append(reasons, reason.arg)
		}
	}
	disks := ch.growRoot || len(ch.add)+len(ch.grow)+len(ch.remove) > 0
	if ch.asleep, err = reconcile.StaysAsleep(have.state, want, disks || len(reasons) > 0); ch.asleep || err != nil {
		return ch, err
	}
	on := have.state != machine.Stopped
	ch.powerOff = on && (len(reasons) > 0 || !want.Running)
	if on && want.Running {
		ch.Restart = reasons
		if !ch.powerOff {
			ch.Unplug = unplug
		}
	}
	ch.Boots = want.Running && (ch.powerOff || !on || have.state == machine.Crashed)
	return ch, nil
}

// diffDisks also returns the disks that can leave a running guest, and whether
// some step cannot be made on one.
func (ch *change) diffDisks(have facts, want machine.Spec, hints machine.Hints) (unplug []string, offline bool, err error) {
	disks, err := reconcile.DiffDisks(have.spec, want)
	ch.growRoot, ch.add, ch.grow, ch.remove, ch.Lost = disks.GrowRoot, disks.Add, disks.Grow, disks.Remove, disks.Lost
	for name, disk := range have.spec.Disks {
		// Only a new start opens the volume's new file.
		offline = offline || slices.Contains(want.FreshVolumes, disk.Volume) && want.Disks[name] == disk
		offline = offline || want.Disks[name].Path != disk.Path
	}
	if want.Kind == machine.Container {
		// libvirt mounts nothing in a running container.
		return nil, offline || len(ch.add) > 0, err
	}
	return disks.Unplug, offline || disks.Offline || len(ch.add)+hints.UnknownVolumes > have.freePorts, err
}

// diffCloudInit applies the change policy, and reports whether a running guest
// must restart for it.
func (ch *change) diffCloudInit(have facts, want machine.Spec, hints machine.Hints) bool {
	ch.inputs = want.CloudInit
	if have.adopted {
		reconcile.Unseeded(&ch.Plan, have.spec.CloudInit.User, want)
		return false
	}
	if have.record == nil {
		// The seed is gone, and the machine cannot start without one.
		ch.rewriteSeed = true
		if want.CloudInitChanged {
			ch.deliver = reconcile.DiffSeed(&ch.Plan, reconcile.Seeded{}, have.booted, want, hints).Deliver
		}
		ch.Relogin = ch.deliver || !have.booted
		return ch.deliver
	}
	old := have.record.Delivered
	seed := reconcile.DiffSeed(&ch.Plan, reconcile.Seeded{Declared: have.record.Declared, Delivered: old}, have.booted, want, hints)
	ch.inputs, ch.deliver, ch.rewriteSeed = seed.Inputs, seed.Deliver, seed.Changed || seed.Deliver
	ch.Relogin = ch.deliver && (hints.CloudInitUnknown || old.User != ch.inputs.User || !slices.Equal(old.SSHKeys, ch.inputs.SSHKeys) ||
		have.record.PrivateKey == "" || !pinsHostKey(old) || !pinsHostKey(ch.inputs))
	return ch.deliver
}

func (r *seedRecord) hostname() string {
	if r == nil {
		return ""
	}
	return r.Hostname
}

// sameFragment ignores how a fragment is laid out.
func sameFragment(a, b string) bool {
	layout := strings.NewReplacer("> <", "><")
	return layout.Replace(strings.Join(strings.Fields(a), " ")) == layout.Replace(strings.Join(strings.Fields(b), " "))
}
