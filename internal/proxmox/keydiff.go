package proxmox

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// occasion says why the change to a Desired is being worked out.
type occasion struct {
	// apply says that it will be made now, so that every value is known.
	apply bool
	// node is where a new guest goes, and cloned says that it is a clone.
	node   string
	cloned bool
}

func (o occasion) isNew() bool { return o.node != "" }

// keyChange is the steps from a guest to a Desired.
type keyChange struct {
	course
	diskSteps
	want Desired
	why  occasion
	// keys are those outside the slots that are set or dropped.
	keys []string
	// waiting names what is left pending for the next restart.
	waiting []string
	// reseed says that Proxmox's cloud-init drive gets other data.
	reseed bool
	// runs says that the guest is to run afterwards.
	runs bool
}

// normal checks want for what no cluster could honour, and returns it with each empty
// value as a drop and each cloud-init drive in a slot.
func (want Desired) normal(g *guest) (Desired, error) {
	var faults machine.Faults
	want.Set, want.Drop, want.Disks = maps.Clone(want.Set), slices.Clone(want.Drop), maps.Clone(want.Disks)
	for _, key := range slices.Concat(sortedNames(want.Set), want.Drop) {
		value, set := want.Set[key]
		switch {
		case !validKey.MatchString(key), slices.Contains([]string{"delete", "revert", "digest", "force", "skiplock", "lock", "vmid"}, key),
			key == "template" && plain(value) == "1", set && volumeKey.MatchString(key):
			faults.Add(machine.Argf(key, "%q is not a plain setting of a guest", key))
		case key == "description" && strings.Contains(value, markerOpen):
			faults.Add(machine.Argf(key, "%q starts guestform's own record in a guest's notes: take it out of the description", markerOpen))
		case key == "description":
			faults.Add(checkRoom(value, 0))
		case key == g.nameKey() && value != "":
			faults.Add(checkName(value))
		case key == "tags":
			faults.Add(checkTags(api.Object{key: value}.List(key)))
		}
		if set && strings.TrimSpace(value) == "" {
			delete(want.Set, key)
			want.Drop = append(want.Drop, key)
		}
	}
	if disk, found := want.Disks[AnySlot]; found {
		delete(want.Disks, AnySlot)
		want.Disks[g.cloudInitSlot(want)] = disk
	}
	for _, key := range slices.Concat(sortedNames(want.Disks), want.Detach) {
		if !volumeKey.MatchString(key) || unusedKey.MatchString(key) || g.isVM() == (key == "rootfs" || busOf(key) == "mp") {
			faults.Add(machine.Argf(key, "a %s has no slot %q: use one such as %s", g.kind, key, map[bool]string{true: "scsi0, virtio1 or ide2", false: "rootfs or mp0"}[g.isVM()]))
		}
	}
	if want.HA != nil {
		switch want.HA.State {
		case "started", "enabled":
			want.HA, want.Power = &HA{State: "started", Group: want.HA.Group}, PowerOn
		case "stopped", "disabled":
			want.Power = PowerOff
		case "", "ignored":
		default:
			faults.Add(machine.Argf("ha", "%q is not an HA state: use started, stopped, disabled or ignored", want.HA.State))
		}
	}
	if want.Template {
		want.Power = PowerOff
	}
	return want, faults.Err()
}

// diffKeys works out the change that takes g to want, on node. It does no I/O, and so
// gives plan and apply the same answer.
func diffKeys(g *guest, want Desired, why occasion, node string) (ch keyChange, err error) {
	ch.want, ch.why = want, why
	privileges, set := want.Set["unprivileged"]
	ch.Replace = holding(
		reason{"kind", want.Kind != g.kind}, reason{"vm_id", want.VMID != 0 && want.VMID != g.vmid && !why.isNew()},
		reason{"template", g.isTemplate() && !want.Template},
		reason{"unprivileged", set && !SameValue(g.kind, "unprivileged", privileges, g.config["unprivileged"])},
	)
	if len(ch.Replace) > 0 {
		return ch, nil
	}
	if err := ch.diffSlots(g, node != g.node); err != nil {
		return ch, err
	}
	for _, key := range slices.Compact(slices.Sorted(slices.Values(append(sortedNames(want.Set), want.Drop...)))) {
		if _, differs := ch.value(g, key); differs {
			ch.keys = append(ch.keys, key)
			ch.Readdress = ch.Readdress || netKey.MatchString(key) || busOf(key) == "ipconfig"
			ch.reseed = ch.reseed || g.isVM() && isCloudInitKey(key) && g.cloudInitDrive() != ""
		}
	}
	if ch.reseed && !why.isNew() {
		ch.Relogin = true
		ch.Notef(fmt.Sprintf("Guest %q gets new cloud-init data", g.label()),
			"It keeps its disks. At its next boot cloud-init may take it for a new instance, run its first-boot steps again and make new SSH host keys.")
	}
	return ch, ch.diffRestart(g, node)
}

// value returns what a key outside the slots should hold, and whether g's differs.
func (ch *keyChange) value(g *guest, key string) (string, bool) {
	value, have := ch.want.Set[key], g.config[key]
	if volumeKey.MatchString(key) || key == "unprivileged" {
		return have, false
	} else if key == "description" {
		have = g.notes
	} else if key == "machine" {
		value = WithPin(g.config, value)
	}
	// Proxmox would make up a new MAC, replug a NIC whose MAC changes case, and leave a VM without a UUID.
	own := map[string]string{"net": "macaddr", "smbios": "uuid"}[busOf(key)]
	if own != "" && !g.isVM() {
		own = "hwaddr"
	}
	if kept := ParseValue(g.kind, key, have)[own]; own != "" && kept != "" && (value != "" || own == "uuid") {
		if options := ParseValue(g.kind, key, value); options[own] == "" || options[own] != kept && strings.EqualFold(options[own], kept) && !ch.why.isNew() {
			options[own] = kept
			value = FormatValue(g.kind, key, options)
		}
	}
	switch {
	case key == "cipassword" && value != "":
		return value, true
	case ch.why.cloned:
		// A clone is given its settings as they are spelt, as a blank guest is.
		return value, value != strings.TrimSpace(have)
	}
	return value, !SameValue(g.kind, key, value, have)
}

func isCloudInitKey(key string) bool {
	return slices.Contains([]string{"cicustom", "cipassword", "citype", "ciupgrade", "ciuser", "ipconfig", "nameserver", "searchdomain", "sshkeys"}, busOf(key))
}

// sameOptions reports whether two values of a key agree on the named options.
func (g *guest) sameOptions(key, a, b string, names ...string) bool {
	x, y := ParseValue(g.kind, key, meaning(g.kind, key, a)), ParseValue(g.kind, key, meaning(g.kind, key, b))
	return !slices.ContainsFunc(names, func(name string) bool { return x[name] != y[name] })
}

// takesLive reports whether g, while it runs, follows a key outside the slots to value.
func (g *guest) takesLive(key, value string) bool {
	have := g.config[key]
	switch family := busOf(key); {
	case takesEffectAtOnce(key), slices.Contains([]string{"description", "tags", "onboot", "name"}, key):
		return true
	case !g.isVM():
		return key == "cores" || key == "memory" || family == "net"
	case isCloudInitKey(key):
		// The guest reads the drive when it boots.
		return g.cloudInitDrive() == ""
	case key == "balloon":
		return (have == "0") == (value == "0")
	case family == "net":
		return g.replugs(key, value) == "" || g.hotplugs("network")
	}
	feature, plugs := map[string]string{"tablet": "usb", "memory": "memory", "vcpus": "cpu"}[key]
	return plugs && g.hotplugs(feature)
}

// replugs says whether a VM's NIC is plugged "in", or "out" and perhaps in again, on
// its way to value. It is neither for a change of cable, such as another bridge.
func (g *guest) replugs(key, value string) string {
	switch have := g.config[key]; {
	case have == "":
		return "in"
	case value == "" || !g.sameOptions(key, have, value, "model", "macaddr", "queues", "mtu"):
		return "out"
	}
	return ""
}

// diffRestart works out whether the guest must stop, and applies the restart policy.
func (ch *keyChange) diffRestart(g *guest, node string) error {
	want, migrates := ch.want, node != g.node
	soft, hard := slices.Concat(ch.atRestart, want.RestartFor), ch.whileOff
	for _, key := range ch.keys {
		if value, _ := ch.value(g, key); !g.takesLive(key, value) {
			soft = append(soft, key)
		} else if g.isVM() && netKey.MatchString(key) && g.replugs(key, value) == "out" {
			ch.Unplug = append(ch.Unplug, key)
		}
	}
	if migrates && !g.isVM() {
		hard = append(hard, "nodes")
	}
	if g.state == machine.Saved && want.Power != PowerOn {
		if len(ch.keys)+len(ch.slots)+len(ch.leaving)+len(ch.moves)+len(ch.grows) > 0 || migrates || want.Template {
			return fmt.Errorf("guest %d is hibernated, and Proxmox keeps it locked meanwhile: start it first", g.vmid)
		}
		return nil
	}
	on := g.state != machine.Stopped
	ch.runs = want.Power == PowerOn || want.Power == KeepPower && on
	reasons := slices.Compact(slices.Sorted(slices.Values(slices.Concat(soft, hard))))
	switch {
	case !on || !ch.runs:
		ch.powerOff = on
	case len(reasons) == 0:
		// Nobody has asked to wake one that is paused.
		ch.runs = want.Power == PowerOn || g.state == machine.Running
	case want.Restart == RestartNow:
		ch.powerOff, ch.Restart = true, reasons
	case want.Restart == RestartLater && len(hard) == 0:
		ch.waiting = reasons
		ch.Notef(fmt.Sprintf("Guest %q needs a restart", g.label()),
			"Its settings forbid one, so the change to %s takes effect when it is next stopped and started.", strings.Join(reasons, ", "))
	default:
		if want.Restart == RestartLater {
			reasons = hard
		}
		return machine.Argf(reasons[0], "guest %q must be off for the change to %s, and its settings forbid a restart: allow one, or stop it first",
			g.label(), strings.Join(reasons, ", "))
	}
	if !on || ch.powerOff || want.Restart != RestartNow {
		ch.Unplug = nil
	}
	ch.Boots = ch.runs && (ch.powerOff || !on || g.state == machine.Crashed)
	if migrates {
		ch.Migrate = &machine.Migration{From: g.node, To: node, Live: on && !ch.powerOff, Restart: ch.powerOff && ch.runs}
	}
	return nil
}

// protected reports whether g has the protection flag throughout the change.
func (ch *keyChange) protected(g *guest) bool {
	value, set := ch.want.Set["protection"]
	if !set && !slices.Contains(ch.want.Drop, "protection") {
		value = g.config["protection"]
	}
	return !ch.why.isNew() && g.config.Bool("protection") && plain(cmp.Or(value, "0")) == "1"
}
