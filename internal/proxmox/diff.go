package proxmox

import (
	"fmt"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/reconcile"
)

// facts are what diff needs to know beyond the guest itself.
type facts struct {
	// booted says that the machine has been powered on at least once.
	booted bool
	// sameImage says that the wanted image is the one it was made from.
	sameImage bool
	// node is where it should be, and links are the wanted NICs there.
	node  string
	links []link
	// tied says that its boot disk needs a template on its node's own storage.
	tied bool
}

// change is the steps from a guest to a Spec.
type change struct {
	course
	disks reconcile.Disks

	rename, cpus, memory, firmware, links, dns bool
	// raw names the escape hatch's keys that are set or dropped.
	raw []string
	// move takes the machine's own disks to the wanted storage. flatten frees them
	// from their template where they are.
	move, flatten bool

	seed reconcile.Seed
	// reseed says that the guest gets a new seed disk.
	reseed bool

	// asleep says that it is paused or suspended, and stays so.
	asleep bool
}

// diff works out a change. It does no I/O, and so gives plan and apply the same answer.
func diff(g *guest, known facts, want machine.Spec, hints machine.Hints) (ch change, err error) {
	have := g.spec()
	ch.Replace = holding(
		reason{"image", !known.sameImage}, reason{"kind", want.Kind != have.Kind},
		reason{"vm_id", want.VMID != 0 && want.VMID != have.VMID}, reason{"privileged", want.Kind == have.Kind && want.Privileged != have.Privileged},
	)
	ch.diffCloudInit(g, known.booted, want, hints)
	if len(ch.Replace) > 0 {
		return change{course: course{Plan: machine.Plan{Replace: ch.Replace}}}, nil
	}
	if ch.disks, err = reconcile.DiffDisks(have, want); err != nil {
		return ch, err
	}
	ch.Lost = ch.disks.Lost
	ch.rename = want.Name != have.Name
	ch.cpus = want.CPUs != 0 && want.CPUs != have.CPUs
	ch.memory = want.Memory != 0 && want.Memory != have.Memory
	ch.firmware = want.Firmware != "" && want.Firmware != have.Firmware
	ch.links = !slices.EqualFunc(g.links(), known.links, link.samePlug)
	ch.Readdress = !slices.EqualFunc(g.links(), known.links, link.sameForGuest)
	ch.dns = !slices.Equal(want.DNS, have.DNS)
	ch.raw = changedKeys(g.marker.Raw, have.Proxmox, want.Proxmox)
	ch.move = want.Storage != "" && want.Storage != have.Storage
	migrates := known.node != g.node
	ch.flatten = !ch.move && g.drive(g.marker.Root).isLinked() && (!want.Linked || migrates && known.tied)
	if want.Linked && !have.Linked && g.isVM() {
		ch.Notef(fmt.Sprintf("Machine %q keeps its full disk", want.Name), "A disk that is a copy cannot be linked to its image again. linked takes effect if the machine is replaced.")
	}
	if err := ch.diffSeed(g, known, want); err != nil {
		return ch, err
	}
	err = ch.diffPower(g, have, want, known.node)
	return ch, err
}

type reason struct {
	arg   string
	holds bool
}

func holding(reasons ...reason) (args []string) {
	for _, r := range reasons {
		if r.holds {
			args = append(args, r.arg)
		}
	}
	return args
}

func changedKeys(known map[string]rawKey, have, want map[string]string) (keys []string) {
	for _, key := range sortedNames(want) {
		if have[key] != want[key] {
			keys = append(keys, key)
		}
	}
	for _, key := range sortedNames(known) {
		if _, wanted := want[key]; !wanted {
			keys = append(keys, key)
		}
	}
	return keys
}

// diffCloudInit applies the change policy.
func (ch *change) diffCloudInit(g *guest, booted bool, want machine.Spec, hints machine.Hints) {
	switch record := g.marker.Seed; {
	case g.marker.Adopted:
		reconcile.Unseeded(&ch.Plan, record.User, want)
	case g.marker.Incomplete && g.isVM():
		ch.seed = reconcile.Seed{Inputs: want.CloudInit, Changed: true, Deliver: true}
	case g.isVM():
		ch.seed = reconcile.DiffSeed(&ch.Plan, record.seeded(), booted, want, hints)
	default:
		// Proxmox takes a container's keys only while it makes it.
		want.CloudInit.User = machine.ContainerUser
		var said machine.Plan
		ch.seed = reconcile.DiffSeed(&said, record.seeded(), true, want, hints)
		if ch.Replace = append(ch.Replace, said.Replace...); len(said.Notes) > 0 {
			ch.Notef(fmt.Sprintf("Container %q keeps the SSH keys that it has", want.Name), "Proxmox sets them only when it makes a container. "+
				`Edit /root/.ssh/authorized_keys inside it, or set on_cloud_init_change = "replace" for a new one.`)
		}
	}
	// The host's private key is only in the seed, which cannot be read back.
	ch.Relogin = ch.Relogin || ch.seed.Deliver
}

// diffSeed decides whether a VM needs a new seed, from which it reads its name
// and its addresses at each boot.
func (ch *change) diffSeed(g *guest, known facts, want machine.Spec) error {
	links := known.links
	switch record := g.marker.Seed; {
	case !g.isVM():
	case g.marker.Adopted && ch.dns:
		return machine.Argf("dns", "guestform did not make this machine, and cannot set its DNS servers: set them inside it")
	case g.marker.Adopted && slices.ContainsFunc(links, func(l link) bool { return l.Address.IsValid() }):
		return machine.Argf("networks", "guestform did not make this machine, and cannot set its addresses: remove address, and set it inside the machine")
	case !g.marker.Adopted:
		ch.reseed = ch.seed.Deliver || !g.hasSeed() || record.Network != networkDigest(want.Name, links, want.DNS)
		if ch.reseed && !known.booted {
			// It has yet to take its host key from the seed that is being replaced.
			ch.seed.Deliver, ch.Relogin = true, true
		}
		if ch.reseed && !ch.seed.Deliver && !reconcile.SameInputs(record.seeded().Delivered, ch.seed.Inputs) {
			ch.Notef(fmt.Sprintf("Machine %q gets a seed with its current cloud-init settings", want.Name),
				"Proxmox cannot give back the seed that it was made with. Only what runs at every boot, such as bootcmd, takes effect.")
		}
	}
	return nil
}

// takesEffectAtOnce reports whether a running guest follows a change to a raw key.
func takesEffectAtOnce(key string) bool {
	return slices.Contains([]string{"protection", "startup", "hookscript", "cpulimit", "cpuunits", "swap", "shares", "migrate_downtime", "migrate_speed", "vmstatestorage"}, key)
}

// hotplugs reports whether a running VM takes changes of a sort, such as "disk".
func (g *guest) hotplugs(feature string) bool {
	return g.isVM() && slices.Contains(strings.Fields(meaning(g.kind, "hotplug", g.config["hotplug"])), feature)
}

// diffPower works out whether the machine must stop, and for what.
func (ch *change) diffPower(g *guest, have, want machine.Spec, node string) (err error) {
	vm, migrates := g.isVM(), node != g.node
	plugs := len(ch.disks.Add)+len(ch.disks.Remove) > 0
	remounts := slices.ContainsFunc(sortedNames(have.Disks), func(name string) bool { return have.Disks[name].Path != want.Disks[name].Path })
	// Only a new start opens a volume that was deleted under it and made again.
	reopens := slices.ContainsFunc(sortedNames(have.Disks), func(name string) bool { return slices.Contains(want.FreshVolumes, have.Disks[name].Volume) })
	reasons := holding(
		reason{"name", ch.rename && (!vm || !g.marker.Adopted)}, reason{"cpus", ch.cpus && vm}, reason{"memory", ch.memory && vm},
		reason{"firmware", ch.firmware}, reason{"proxmox", slices.ContainsFunc(ch.raw, func(key string) bool { return !takesEffectAtOnce(key) })},
		// A running VM's disks can be copied, except for the firmware's and the TPM's.
		reason{"storage", ch.move && (!vm || g.hasStateDisks())}, reason{"linked", ch.flatten && (!vm || g.hasStateDisks())},
		reason{"disks", ch.disks.Offline || remounts || reopens || vm && plugs && !g.hotplugs("disk")},
		reason{"networks", ch.Readdress}, reason{"dns", ch.dns}, reason{"nodes", migrates && !vm},
	)
	if ch.seed.Deliver || ch.reseed && len(reasons) == 0 {
		reasons = append(reasons, "cloud-init")
	}
	hardware := len(reasons) > 0 || migrates || plugs || ch.disks.GrowRoot || len(ch.disks.Grow) > 0 || ch.move || ch.flatten
	if ch.asleep, err = reconcile.StaysAsleep(g.state, want, hardware); ch.asleep || err != nil {
		return err
	}
	on := g.state != machine.Stopped
	ch.powerOff = on && (len(reasons) > 0 || !want.Running)
	if on && want.Running {
		if ch.Restart = reasons; !ch.powerOff {
			ch.Unplug = ch.disks.Unplug
		}
	}
	ch.Boots = want.Running && (ch.powerOff || !on || g.state == machine.Crashed)
	if migrates {
		ch.Migrate = &machine.Migration{From: g.node, To: node, Live: on && !ch.powerOff, Restart: ch.powerOff && want.Running}
	}
	return nil
}

func (g *guest) hasStateDisks() bool { return g.config[efiKey] != "" || g.config[tpmKey] != "" }
