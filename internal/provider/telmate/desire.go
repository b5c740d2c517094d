package telmate

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// change is a request, with what it was translated from.
type change struct {
	pveguest.Request

	before, want *encoding
	// live is the guest, or what a new one is cloned from.
	live view
}

// translate returns the keys that differ between two sets of values. prior is null for a new guest.
func (t *guestType) translate(past history, prior, planned tree, live proxmox.Guest) *change {
	c := &change{before: encode(t.rows, prior), want: encode(t.rows, planned), live: viewOf(live)}
	c.Desired = proxmox.Desired{Kind: t.kind, Set: map[string]string{}, Disks: map[string]proxmox.Disk{}, Nodes: nodesOf(planned)}
	isNew := prior.IsNull()
	if c.Template = planned.Get("template").Bool(); t.numbersDisks() {
		c.live.findDisks(map[bool]tree{true: planned, false: prior}[isNew].Get("disk").Items())
	}
	for _, key := range c.before.union(c.want) {
		was, now := c.before.keys[key], c.want.keys[key]
		switch {
		case now.isIgnored(), now.open, key == "template", !isNew && was.means(t.kind, key, now):
		case isNew && live.Config != nil && now.traits&spare != 0 && proxmox.SameValue(t.kind, key, live.Config[key], pack(t.kind, key, now.options)):
		case now.exists():
			c.set(key, was, now)
		case c.want.partial:
		case isNew:
			// 3.x clears the settings that a clone's files do not give.
			if t.kind == machine.VM && t.release >= v3 && now.traits&stays == 0 && key != "args" && !proxmox.SameValue(t.kind, key, live.Config[key], "") {
				c.unset(key)
			}
		case !past.spares(key, was):
			c.unset(key)
		}
	}
	if t.numbersDisks() && !isNew {
		c.changeBuses()
	}
	for slot, disk := range c.Disks {
		if disk.CloudInit && t.release >= v3_0_1rc2 {
			disk.Format = "raw"
			c.Disks[slot] = disk
		}
	}
	c.remark(isNew)
	return c
}

func (c *change) set(key string, was, now setting) {
	switch text := now.options[wholeValue]; {
	case volumeKey.MatchString(key):
		c.Disks[c.live.at(key)] = c.disk(key, was.options, now.options)
	case key == powerKey:
		c.Power = map[string]proxmox.Power{"running": proxmox.PowerOn, "stopped": proxmox.PowerOff}[text]
	case key == poolKey:
		c.Pool = &text
	case key == haKey:
		c.HA = &proxmox.HA{State: now.options["state"], Group: now.options["group"]}
	default:
		// The options that no argument stands for stay, except those that say which device it is.
		options := maps.Collect(filled(c.live.keys[key]))
		for _, name := range []string{wholeValue, deviceOption, portOption, "", "macaddr", "hwaddr", "uuid", "host", "mapping"} {
			delete(options, name)
		}
		maps.Copy(options, now.options)
		c.Set[key] = pack(c.Kind, key, options)
	}
}

// unset takes a key away. A disk is kept as an unused one, as with upstream.
func (c *change) unset(key string) {
	switch {
	case volumeKey.MatchString(key):
		c.Detach = append(c.Detach, c.live.at(key))
	case key == poolKey:
		c.Pool = new("")
	case key == haKey:
		c.HA = &proxmox.HA{}
	default:
		c.Drop = append(c.Drop, key)
	}
}

func (c *change) disk(key string, was, now api.Object) proxmox.Disk {
	edited := func(option string) string {
		if now[option] == was[option] {
			return ""
		}
		return now[option]
	}
	disk := proxmox.Disk{Storage: now[storageOption], Size: pveguest.Bytes(now[sizeOption]), Format: edited(formatOption), Options: ownOptions(now)}
	switch {
	case now[typeOption] == aCloudInit, key == proxmox.AnySlot:
		return proxmox.Disk{CloudInit: true, Storage: disk.Storage}
	case now[typeOption] == aCDROM && now[directOption] != "":
		return proxmox.Disk{Volume: "cdrom", Options: api.Object{"media": "cdrom"}}
	case now[typeOption] == aCDROM, now[isoOption] != "", now["media"] == "cdrom":
		return proxmox.Disk{Volume: cmp.Or(now[isoOption], now[volumeOption], "none"), Options: api.Object{"media": "cdrom"}}
	case now[deviceOption] != "", strings.HasPrefix(now[volumeOption], "/"):
		return proxmox.Disk{Volume: cmp.Or(now[deviceOption], now[volumeOption]), Options: disk.Options}
	case key == "efidisk0" && c.live.keys[key] == nil:
		disk.Format, disk.Options["efitype"] = cmp.Or(now[formatOption], "raw"), cmp.Or(now["efitype"], "4m")
	case edited(storageOption) != "":
		// A move would otherwise take the new storage's own format.
		disk.Format = now[formatOption]
	}
	disk.Volume = edited(volumeOption)
	return disk
}

// changeBuses takes a disk along when its block is given another type.
func (c *change) changeBuses() {
	for i, old := range c.Detach {
		for key, disk := range c.Disks {
			if key == old {
				c.Detach[i] = ""
			} else if numberOf(key) == numberOf(old) && c.live.holdsDisk(old) && c.live.keys[key] == nil && disk.Volume == "" && !disk.CloudInit {
				disk.Volume = c.live.keys[old][volumeOption]
				c.Disks[key] = disk
			}
		}
	}
	c.Detach = slices.DeleteFunc(c.Detach, func(key string) bool { return key == "" })
}

// remark notes where the guest will differ from what its files seem to say.
func (c *change) remark(isNew bool) {
	for _, path := range c.want.misfits {
		if !slices.Contains(c.before.misfits, path) {
			c.Notef("An argument does not apply to its device", "%s has no effect on a device of that type, or in that slot. Remove it.", path)
		}
	}
	if !isNew || c.want.partial {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(c.live.elsewhere)) {
		c.Notef("A cloned disk stays on its bus", "The template has that disk in %s, so the block for %s stands for it, and no second one is made. "+
			"Set the block's type to %q.", c.live.at(key), key, pveguest.FamilyOf(c.live.at(key)))
	}
	blank := slices.ContainsFunc(slices.Collect(maps.Keys(c.Disks)), func(key string) bool { return c.Disks[key].Size > 0 && c.live.keys[key] == nil })
	for _, key := range c.live.Keys(buses()...) {
		if _, named := c.Disks[key]; blank && c.live.holdsDisk(key) && !named && !c.want.keys[key].exists() {
			c.Notef("A clone keeps a disk that its files do not name", "The template has a disk in %s, which stays beside the new, blank one. "+
				"If that was meant to be the template's, put its block in %[1]s.", key)
		}
	}
}

// argumentOf returns the argument behind what the driver calls name: a key, a slot or a word of its own.
func (c *change) argumentOf(name string) string {
	key := name
	for named, actual := range c.live.elsewhere {
		if actual == name {
			key = named
		}
	}
	for _, e := range []*encoding{c.want, c.before} {
		if s, found := e.keys[key]; found {
			return s.path
		}
	}
	return cmp.Or(map[string]string{"vm_id": "vmid", "nodes": "target_node", "ha": "hastate", "ssh-public-keys": "ssh_public_keys"}[name], name)
}

// nodesOf returns the nodes that a guest may be on, in order.
func nodesOf(values tree) (nodes []string) {
	for _, node := range append(values.Get("target_nodes").Items(), values.Get("target_node")) {
		if node.Text() != "" {
			nodes = append(nodes, node.Text())
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(nodes)))
}
