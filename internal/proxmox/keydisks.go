package proxmox

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/reconcile"
	"github.com/guestform/guestform/internal/size"
)

// diskSteps is what a keyChange does to the slots.
type diskSteps struct {
	// leaving holds the volume that is taken out of each slot. trash is those to delete.
	leaving map[string]string
	trash   []string
	// slots are those that are filled, or given other options; fresh, those among them
	// that get a new volume.
	slots, fresh []string
	// moves are the slots whose disks go to another storage or format, and grows those
	// whose disks grow.
	moves, grows []string
	// atRestart names the slots whose change a running guest keeps pending, and
	// whileOff those whose change it cannot.
	atRestart, whileOff []string
}

// cloudInitDrive returns the slot of Proxmox's own cloud-init drive, or "".
func (g *guest) cloudInitDrive() string {
	for _, key := range keysLike(g.config, diskKey) {
		if g.drive(key).isCloudInit() {
			return key
		}
	}
	return ""
}

// cloudInitSlot chooses the slot that AnySlot stands for.
func (g *guest) cloudInitSlot(want Desired) string {
	for _, key := range []string{g.cloudInitDrive(), "ide2", "ide0", "ide3", "ide1"} {
		if _, taken := want.Disks[key]; key != "" && !taken && !g.drive(key).isDisk() {
			return key
		}
	}
	return "scsi30"
}

func isStateDisk(key string) bool { return key == efiKey || key == tpmKey }

func (disk Disk) isMedium() bool { return disk.CloudInit || disk.Options["media"] == "cdrom" }

// holdsData reports whether v is a disk, a device or a folder, rather than nothing or a medium.
func (v drive) holdsData() bool {
	return v.volume != "" && v.options["media"] != "cdrom" && !v.isCloudInit()
}

// overlay returns v with the options laid over its own, and names those that change.
// Unless verbatim, one that would only be spelt another way is left.
func (v drive) overlay(kind machine.Kind, key string, options api.Object, verbatim bool) (drive, []string) {
	v.options = maps.Collect(maps.All(v.options))
	var changed []string
	for _, name := range sortedNames(options) {
		have, value, implied := v.options[name], options[name], impliedOption(kind, key, name)
		if have == value || !verbatim && plainOption(name, cmp.Or(have, implied)) == plainOption(name, cmp.Or(value, implied)) {
			continue
		}
		if changed, v.options[name] = append(changed, name), value; value == "" {
			delete(v.options, name)
		}
	}
	return v, changed
}

// diffSlots works out the steps for every slot, and refuses those that would lose data unasked.
func (ch *keyChange) diffSlots(g *guest, migrates bool) error {
	want := ch.want
	ch.leaving = map[string]string{}
	var faults machine.Faults
	for _, key := range keysLike(g.config, volumeKey) {
		have := g.drive(key)
		disk, wanted := want.Disks[key]
		switch {
		case slices.Contains(want.Detach, key):
			faults.Add(ch.takeOut(g, key, false))
		case slices.Contains(want.Drop, key) && wanted && ch.why.cloned && have.holdsData():
			faults.Add(machine.Argf(key, "%s would lose the disk that was cloned into it: use another slot for a new one", key))
		case slices.Contains(want.Drop, key) && (!wanted || !ch.why.isNew()):
			faults.Add(ch.takeOut(g, key, true))
		case have.isCloudInit() && !wanted:
			// A guest has one at most.
			if slices.ContainsFunc(sortedNames(want.Disks), func(other string) bool { return want.Disks[other].CloudInit }) {
				faults.Add(ch.takeOut(g, key, false))
			}
		case wanted:
			faults.Add(ch.diffOccupied(g, key, disk, migrates))
		}
	}
	for _, key := range sortedNames(want.Disks) {
		if _, left := ch.leaving[key]; left || g.config[key] == "" {
			faults.Add(ch.fill(g, key, want.Disks[key]))
		}
	}
	if clone := want.Source.Clone; ch.why.cloned && clone != nil && clone.Storage != "" {
		for _, key := range keysLike(g.config, volumeKey) {
			if _, left := ch.leaving[key]; !left && g.owns(key) && ch.home(key) != g.drive(key).storage() && !slices.Contains(ch.moves, key) {
				ch.moves = append(ch.moves, key)
			}
		}
	}
	return faults.Err()
}

// owns reports whether the volume under key is deleted with the guest.
func (g *guest) owns(key string) bool {
	return g.drive(key).storage() != "" && g.drive(key).owner() == g.vmid
}

// home names the storage that the disk in a slot should be on, if any.
func (ch *keyChange) home(key string) string {
	disk := ch.want.Disks[key]
	if clone := ch.want.Source.Clone; ch.why.cloned && clone != nil && disk.Volume == "" {
		return cmp.Or(disk.Storage, clone.Storage)
	} else if disk.Volume != "" {
		return ""
	}
	return disk.Storage
}

// takeOut empties a slot. With discard, a disk of the guest's own is deleted.
func (ch *keyChange) takeOut(g *guest, key string, discard bool) error {
	have := g.drive(key)
	if key == "rootfs" {
		return machine.Argf(key, "a container cannot do without its root disk, %s: keep it, or replace the container", have.volume)
	} else if have.holdsData() && ch.protected(g) {
		return machine.Argf(key, "guest %q has Proxmox's protection flag, which forbids removing %s: set protection to false", g.label(), key)
	}
	ch.leaving[key] = have.volume
	moved := slices.ContainsFunc(sortedNames(ch.want.Disks), func(other string) bool { return ch.want.Disks[other].Volume == have.volume })
	own := have.holdsData() && g.owns(key) && !moved
	if own && discard {
		ch.trash = append(ch.trash, have.volume)
		if !ch.why.isNew() {
			ch.Lost = append(ch.Lost, machine.LostDisk{Name: key, Size: have.size()})
		}
	} else if own {
		ch.Notef(fmt.Sprintf("Guest %q keeps %s as an unused disk", g.label(), have.volume), "It leaves %s, and is deleted only with the guest.", key)
	}
	switch {
	case unusedKey.MatchString(key):
	case !g.plugsSlot(key), key == g.bootDisk(), have.holdsData() && (!own || !discard):
		// Only a shutdown is sure to flush a file system that must survive.
		ch.whileOff = append(ch.whileOff, key)
	default:
		ch.Unplug = append(ch.Unplug, key)
	}
	return nil
}

// plugsSlot reports whether a running VM takes a device into this slot, and gives one up.
func (g *guest) plugsSlot(key string) bool {
	return (busOf(key) == "scsi" || busOf(key) == "virtio") && g.hotplugs("disk")
}

// diffOccupied compares what a slot holds with what it should.
func (ch *keyChange) diffOccupied(g *guest, key string, disk Disk, migrates bool) error {
	have := g.drive(key)
	switch {
	case disk.isMedium() && have.holdsData():
		return machine.Argf(key, "%s holds the disk %s, which a CD-ROM or cloud-init drive there would push out: use another slot, such as ide2", key, have.volume)
	case disk.CloudInit:
		if !have.isCloudInit() || cmp.Or(ch.home(key), have.storage()) != have.storage() || have.isFile() && cmp.Or(disk.Format, have.format()) != have.format() {
			// It holds nothing that Proxmox does not write again.
			return ch.takeOut(g, key, false)
		}
		return nil
	case disk.isMedium() && !have.isCloudInit() && disk.Volume != have.volume && (!migrates || have.storage() == ""):
		// A medium is changed under a running guest.
		ch.slots = append(ch.slots, key)
		return nil
	case disk.Volume != "" && disk.Volume != have.volume, disk.Volume == "" && !have.holdsData():
		return ch.takeOut(g, key, false)
	}
	_, changed := have.overlay(g.kind, key, disk.Options, ch.why.cloned)
	if _, meant := have.overlay(g.kind, key, disk.Options, false); isStateDisk(key) {
		if i := slices.IndexFunc(meant, func(name string) bool { return name == "efitype" || name == "version" }); i >= 0 && ch.why.isNew() {
			return machine.Argf(key, "the clone has its original's %s, whose %s is %s and cannot change: set it to that", key, meant[i],
				cmp.Or(have.options[meant[i]], impliedOption(g.kind, key, meant[i])))
		} else if !ch.why.isNew() && (i >= 0 || slices.Contains(meant, "pre-enrolled-keys")) {
			// These say how the volume was made.
			return ch.takeOut(g, key, true)
		}
	}
	if len(changed) > 0 {
		if ch.slots = append(ch.slots, key); !g.isVM() || slices.ContainsFunc(changed, needsReopening) {
			ch.atRestart = append(ch.atRestart, key)
		}
	}
	if ch.why.cloned && (disk.ImportFrom != "" || disk.Import != nil) {
		ch.Notef(fmt.Sprintf("No image is imported into %s", key), "The clone has its original's disk there, and keeps it. Use another slot for the image.")
	}
	return ch.diffVolume(g, key, disk)
}

// needsReopening is false for the options of a VM's disk that apply at once.
func needsReopening(option string) bool {
	return !slices.ContainsFunc([]string{"backup", "replicate", "shared", "mbps", "bps", "iops"}, func(live string) bool { return strings.HasPrefix(option, live) })
}

// isFile reports whether a VM's volume has a format that can be chosen.
func (v drive) isFile() bool { return strings.HasSuffix(v.volume, "."+v.format()) }

// wantedFormat returns the format that the disk in a slot should have, if it matters.
func (ch *keyChange) wantedFormat(g *guest, key string) string {
	disk := ch.want.Disks[key]
	if !g.isVM() || key == tpmKey || disk.Volume != "" {
		return ""
	} else if clone := ch.want.Source.Clone; ch.why.cloned && clone != nil {
		return cmp.Or(disk.Format, clone.Format)
	}
	return disk.Format
}

// diffVolume moves and grows the disk that a slot keeps.
func (ch *keyChange) diffVolume(g *guest, key string, disk Disk) error {
	have := g.drive(key)
	if !have.isDisk() {
		if disk.Volume == "" && disk.Storage != "" {
			return machine.Argf(key, "%s holds %s of the node, which a new disk there would push out: remove that first, or use another slot", key, have.volume)
		}
		return nil
	}
	if cmp.Or(ch.home(key), have.storage()) != have.storage() || have.isFile() && cmp.Or(ch.wantedFormat(g, key), have.format()) != have.format() {
		switch {
		case !g.owns(key):
			return machine.Argf(key, "%s holds %s, which belongs to another guest and cannot be moved from this one: put its storage back to %q", key, have.volume, have.storage())
		case g.config["parent"] != "":
			return machine.Argf(key, "moving %s would lose its snapshots: delete those first, or leave it on %q as %s", key, have.storage(), have.format())
		case !g.isVM() || isStateDisk(key):
			ch.whileOff = append(ch.whileOff, key)
		}
		ch.moves = append(ch.moves, key)
	}
	if disk.Size == 0 || isStateDisk(key) || reconcile.Fulfils(have.size(), disk.Size) {
		return nil
	} else if disk.Size > have.size() {
		ch.grows = append(ch.grows, key)
		return nil
	} else if ch.why.isNew() {
		return tooSmall(key, "its original's", have.size(), disk.Size)
	}
	return machine.CheckGrowth(key, key, have.size(), disk.Size)
}

func tooSmall(key, source string, least, want size.Bytes) error {
	return machine.Argf(key, "%s is to be %s, but %s is %s and a disk cannot shrink: make it %[4]s or more", key, want, source, least)
}

// fill puts something into a slot that is empty by then.
func (ch *keyChange) fill(g *guest, key string, disk Disk) error {
	imports := disk.ImportFrom != "" || disk.Import != nil
	if ch.slots = append(ch.slots, key); disk.Volume == "" {
		ch.fresh = append(ch.fresh, key)
	}
	switch {
	case ch.why.apply && disk.Volume == "" && disk.isMedium() && !disk.CloudInit:
		return machine.Argf(key, `the CD-ROM in %s needs an ISO, or "none"`, key)
	case ch.why.apply && g.isVM() && disk.Size == 0 && disk.Volume == "" && !imports && !disk.CloudInit && !isStateDisk(key):
		return machine.Argf(key, "the new disk in %s needs a size", key)
	case g.plugsSlot(key), busOf(key) == "mp":
	case imports:
		// A pending disk cannot be grown.
		ch.whileOff = append(ch.whileOff, key)
	default:
		ch.atRestart = append(ch.atRestart, key)
	}
	if disk.CloudInit {
		ch.atRestart = append(ch.atRestart, key)
	}
	return nil
}

// request returns the value that fills an empty slot. A new volume is made on store.
func (disk Disk) request(kind machine.Kind, key string, store storage) string {
	v := store.allocation(disk.Size, kind)
	v.options = api.Object{}
	if kind == machine.VM && key != tpmKey {
		v.options["format"] = disk.Format
	}
	switch {
	case disk.Volume != "":
		v = drive{volume: disk.Volume, options: api.Object{}}
		if kind == machine.Container && disk.Size != 0 && v.storage() != "" {
			// Proxmox looks up a VM's, and believes a container's.
			v.options["size"] = fmt.Sprintf("%dM", disk.Size/size.MiB)
		}
	case disk.CloudInit:
		v.volume = store.name + ":cloudinit"
	case disk.ImportFrom != "":
		v.volume, v.options["import-from"] = store.name+":0", disk.ImportFrom
	case isStateDisk(key):
		v.volume = store.name + ":1"
	}
	maps.Copy(v.options, disk.Options)
	maps.DeleteFunc(v.options, func(name, value string) bool { return value == "" || disk.CloudInit && name == "media" })
	return v.String()
}
