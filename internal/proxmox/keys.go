package proxmox

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/size"
)

const (
	efiKey = "efidisk0"
	tpmKey = "tpmstate0"
	// portableCPU migrates between any two nodes, and runs every current distribution.
	portableCPU = "x86-64-v2-AES"
	maxSerial   = 20
	maxMounts   = 256
)

// edit is one write to a configuration. It holds only what differs.
type edit struct {
	config api.Object
	set    api.Params
	remove []string
}

func newEdit(config api.Object) *edit { return &edit{config: config, set: api.Params{}} }

func (e *edit) put(key, value string) {
	e.remove = slices.DeleteFunc(e.remove, func(other string) bool { return other == key })
	if delete(e.set, key); strings.TrimSpace(e.config[key]) != value {
		e.set[key] = value
	}
}

func (e *edit) drop(keys ...string) {
	for _, key := range keys {
		delete(e.set, key)
		if _, set := e.config[key]; set && !slices.Contains(e.remove, key) {
			e.remove = append(e.remove, key)
		}
	}
}

// putOrDrop takes an empty value to mean none, which Proxmox does not.
func (e *edit) putOrDrop(key, value string) {
	if value == "" {
		e.drop(key)
	} else {
		e.put(key, value)
	}
}

func (e *edit) keys() []string { return append(sortedNames(e.set), e.remove...) }

// params returns e as the parameters of an update.
func (e *edit) params() api.Params {
	params := maps.Clone(e.set)
	if len(e.remove) > 0 {
		params["delete"] = strings.Join(e.remove, ",")
	}
	return params
}

// target is all that a guest's configuration should come to hold.
type target struct {
	want  machine.Spec
	links []link
	// slots holds the key of every wanted data disk.
	slots map[string]slot
	// volumes holds the volume id of each attached disk that is added.
	volumes map[string]string
	// store is where new disks go.
	store storage
	// defaults are the keys that a machine of guestform's gets if it lacks them.
	defaults api.Params
	// before is the marker as it was when the change began.
	before marker
	// seed is the upload to import to seedKey, in place of oldSeed.
	seed, seedKey, oldSeed string
}

// keys adds to e the writes that take g's hardware to t. It depends only on what
// g is now, so that a write of unknown outcome can be worked out again.
func (t target) keys(e *edit, g *guest) {
	want := t.want
	if want.Name != "" {
		e.put(g.nameKey(), want.Name)
	}
	if want.CPUs != 0 && (want.CPUs != g.cpus() || g.marker.Incomplete) {
		e.put("cores", strconv.Itoa(want.CPUs))
		if e.drop("vcpus"); g.config.Int("sockets") > 1 {
			e.put("sockets", "1")
		}
	}
	if mib := int64(want.Memory / size.MiB); mib != 0 && want.Memory != g.memory() {
		if e.put("memory", fmt.Sprint(mib)); g.config.Int("balloon") > mib {
			e.drop("balloon")
		}
	}
	if want.Autostart != nil && *want.Autostart != g.config.Bool("onboot") {
		e.put("onboot", api.Flag(*want.Autostart))
	}
	t.tagKey(e, g)
	t.netKeys(e, g)
	t.diskKeys(e, g)
	if g.isVM() {
		t.firmwareKeys(e, g)
		t.seedKeys(e, g)
	} else if !slices.Equal(want.DNS, g.dns()) {
		e.putOrDrop("nameserver", strings.Trim(fmt.Sprint(want.DNS), "[]"))
	}
	t.rawKeys(e, g)
}

// tagKey leaves alone the tags that others added, but not those of a template.
func (t target) tagKey(e *edit, g *guest) {
	have, tags := g.config.List("tags"), []string{}
	for _, tag := range have {
		if hasTag(t.want.Settings.Tags, tag) || !t.before.Incomplete && !hasTag(t.before.Settings.Tags, tag) {
			tags = append(tags, tag)
		}
	}
	for _, tag := range t.want.Settings.Tags {
		if !hasTag(tags, tag) {
			tags = append(tags, strings.ToLower(tag))
		}
	}
	if !slices.Equal(tags, have) {
		slices.Sort(tags)
		e.putOrDrop("tags", strings.Join(tags, ";"))
	}
}

func (t target) netKeys(e *edit, g *guest) {
	for _, old := range t.before.Links {
		if !slices.ContainsFunc(t.links, func(l link) bool { return l.Key == old.Key }) {
			e.drop(old.Key)
		}
	}
	for _, l := range t.links {
		now := g.readLink(l.Key)
		options, model := api.ParseProperties(g.config[l.Key], "model"), "virtio"
		// A container's NIC without an address does not ask DHCP unless told to.
		unaddressed := g.config[l.Key] == "" || g.marker.Incomplete && !l.Address.IsValid() && options["ip"] != "dhcp"
		if now.samePlug(l) && (g.isVM() || now.sameForGuest(l) && !unaddressed) {
			continue
		}
		for key, value := range options {
			if macValue.MatchString(value) {
				model = cmp.Or(options["model"], key)
				delete(options, key)
			}
		}
		maps.DeleteFunc(options, func(key, _ string) bool { return key == "model" || key == "tag" || key == "bridge" })
		if l.Bridge != "" {
			options["bridge"] = l.Bridge
		}
		if l.VLAN != 0 {
			options["tag"] = strconv.Itoa(l.VLAN)
		}
		if l.Tunnel && g.isVM() {
			// That is the bridge's, which version 8 does not tell a guest unasked.
			options["mtu"] = "1"
		} else if l.Tunnel {
			delete(options, "mtu")
		}
		// Sent without its MAC, a NIC would get a new one.
		mac := strings.ToUpper(l.MAC)
		if g.isVM() {
			options[""] = model + "=" + mac
		} else {
			options["hwaddr"], options["name"] = mac, cmp.Or(options["name"], "eth"+strings.TrimPrefix(l.Key, "net"))
			setAddress(options, now, l, unaddressed)
		}
		e.put(l.Key, options.Properties(""))
	}
}

// setAddress gives a container's NIC the address of to, in place of that of from.
func setAddress(options api.Object, from, to link, fresh bool) {
	if !fresh && from.Address == to.Address && from.Gateway == to.Gateway {
		return
	}
	version := func(l link) string {
		if l.Address.Addr().Is6() {
			return "6"
		}
		return ""
	}
	for _, v := range []string{version(from), version(to)} {
		delete(options, "ip"+v)
		delete(options, "gw"+v)
	}
	if options["ip"+version(to)] = "dhcp"; to.Address.IsValid() {
		options["ip"+version(to)] = to.Address.String()
	}
	if to.Gateway.IsValid() {
		options["gw"+version(to)] = to.Gateway.String()
	}
}

func (t target) diskKeys(e *edit, g *guest) {
	for name, s := range t.slots {
		want, disk := t.want.Disks[name], g.drive(s.Key)
		if disk.volume != "" {
			if disk.options["mp"] != want.Path {
				disk.options["mp"] = want.Path
				e.put(s.Key, disk.String())
			}
			continue
		}
		disk = t.store.allocation(want.Size, g.kind)
		if volume := t.volumes[name]; volume != "" {
			disk = drive{volume: volume, options: api.Object{}}
		}
		if g.isVM() {
			disk.options["serial"], disk.options["discard"] = s.Serial, "on"
		} else {
			disk.options["mp"], disk.options["backup"] = want.Path, "1"
		}
		e.put(s.Key, disk.String())
	}
}

func (t target) firmwareKeys(e *edit, g *guest) {
	switch want := t.want.Firmware; {
	case want == "":
	case want == machine.BIOS && g.firmware() != want:
		e.drop("bios", efiKey)
	case want != machine.BIOS:
		e.put("bios", "ovmf")
		secure, vars := want == machine.EFISecure, g.drive(efiKey)
		if vars.volume == "" && g.marker.Incomplete || g.firmware() != want && (vars.volume == "" || vars.options.Bool("pre-enrolled-keys") != secure) {
			vars = t.store.allocation(size.GiB, machine.VM)
			vars.options["efitype"], vars.options["pre-enrolled-keys"] = "4m", api.Flag(secure)
			e.put(efiKey, vars.String())
		}
	}
}

func (t target) seedKeys(e *edit, g *guest) {
	if t.seed != "" && g.drive(t.seedKey).volume == t.oldSeed {
		disk := t.store.importOf(t.seed)
		disk.options["serial"] = seedSerial
		e.put(t.seedKey, disk.String())
	}
	if !t.before.Incomplete {
		return
	}
	// A template's own cloud-init drive has the same label as the seed.
	e.drop("cicustom", "ciuser", "cipassword", "sshkeys")
	for key := range g.config {
		if busOf(key) == "ipconfig" || diskKey.MatchString(key) && g.drive(key).isCloudInit() {
			e.drop(key)
		}
	}
}

func (t target) rawKeys(e *edit, g *guest) {
	for key := range t.before.Raw {
		if _, wanted := t.want.Proxmox[key]; !wanted {
			e.putOrDrop(key, t.defaults[key])
		}
	}
	for key, value := range t.defaults {
		if t.before.Incomplete && g.config[key] == "" {
			e.put(key, value)
		}
	}
	have := g.raw()
	for key, value := range t.want.Proxmox {
		if have[key] == value || key == tpmKey && g.config[key] != "" {
			delete(e.set, key)
		} else {
			e.put(key, value)
		}
	}
}

// bus returns the bus for a VM's further disks, and how many it holds. Cloud
// kernels have drivers only for virtio.
func (g *guest) bus() (string, int) {
	if strings.HasPrefix(g.config["scsihw"], "virtio-scsi") && busOf(g.marker.Root) == "scsi" {
		return "scsi", 31
	}
	return "virtio", 16
}

// assignSlots returns a slot for each wanted disk, and one for the seed. A disk
// keeps the slot that it has. The seed takes the last, so that the guest's device
// names do not depend on it.
func assignSlots(g *guest, want machine.Spec, added []string) (slots map[string]slot, seedKey string, err error) {
	bus, count := g.bus()
	if !g.isVM() {
		bus, count = "mp", maxMounts
	}
	slots = g.dataDisks()
	maps.DeleteFunc(slots, func(name string, _ slot) bool {
		_, wanted := want.Disks[name]
		return !wanted || slices.Contains(added, name)
	})
	taken := map[string]bool{}
	free := func(key string) bool { return g.config[key] == "" && want.Proxmox[key] == "" && !taken[key] }
	if seedKey = g.marker.Seed.Key; g.isVM() && !g.marker.Adopted && !g.hasSeed() {
		for n := count - 1; seedKey == "" || !free(seedKey); n-- {
			if n < 0 {
				return nil, "", machine.Argf("disks", "all %d slots of its %s bus are taken, and its cloud-init seed needs one: remove a disk", count, bus)
			}
			seedKey = fmt.Sprint(bus, n)
		}
	}
	taken[seedKey] = true
	for _, name := range added {
		s := slot{Key: g.marker.Disks[name].Key, Attached: want.Disks[name].Volume}
		for n := 0; s.Key == "" || !free(s.Key); n++ {
			if n == count {
				return nil, "", machine.Argf("disks", "there is no free slot for disk %q: a guest has %d on its %s bus, so remove another", name, count, bus)
			}
			s.Key = fmt.Sprint(bus, n)
		}
		if g.isVM() {
			s.Serial = name[:min(len(name), maxSerial)]
		}
		slots[name], taken[s.Key] = s, true
	}
	return slots, seedKey, nil
}
