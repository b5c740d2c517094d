package bpg

import (
	"cmp"
	"encoding/base64"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// The tables treat these as keys, though a guest's configuration has none of them.
const (
	poolKey      = "@pool"
	runningKey   = "@running"
	cloudInitKey = "@cloudinit"
)

// And these as the options of a key that holds a volume.
const (
	storageOption = "@storage"
	sizeOption    = "@size"
	formatOption  = "@format"
	volumeOption  = "@volume"
	// blockOption marks a volume that is no file, and so has no format to choose.
	blockOption = "@block"
	// pathOption is the volume's name on its storage.
	pathOption = "@path"
	// imageOption and importOption name what fills a new disk.
	imageOption  = "@image"
	importOption = "@import"
	slotOption   = "@slot"
	// mountOption is a volume, or the storage on which to make one.
	mountOption = "@mount"
)

// view is a guest as the tables see it.
type view struct {
	keys map[string]api.Object
	// gaps says that empty slots count in every list, as some block is switched off.
	gaps bool
}

// viewOf reads g for the resource with these values.
func viewOf(g proxmox.Guest, values ...value) view {
	v := view{keys: map[string]api.Object{}}
	for key, text := range g.Config {
		v.keys[key] = g.Value(key)
		v.keys[key][wholeValue] = text
	}
	for slot, disk := range g.Disks() {
		options := v.keys[slot]
		name := strings.TrimPrefix(disk.Volume, disk.Storage+":")
		maps.Copy(options, api.Object{
			storageOption: disk.Storage, sizeOption: options["size"], formatOption: disk.Format, volumeOption: disk.Volume, mountOption: disk.Volume, pathOption: name,
		})
		if path.Ext(name) == "" {
			options[blockOption] = "1"
		}
		if disk.CloudInit {
			delete(v.keys, slot)
			v.keys[cloudInitKey] = api.Object{
				slotOption: slot, storageOption: disk.Storage, blockOption: options[blockOption], formatOption: cmp.Or(options["format"], strings.TrimPrefix(path.Ext(name), ".")),
			}
		}
	}
	if smbios := v.keys["smbios1"]; smbios.Bool("base64") {
		for name, text := range smbios {
			if plain, err := base64.StdEncoding.DecodeString(text); err == nil && name != "uuid" {
				smbios[name] = string(plain)
			}
		}
	}
	v.keys[poolKey] = api.Object{wholeValue: g.Pool}
	v.keys[runningKey] = api.Object{wholeValue: api.Flag(g.State == machine.Running || g.State == machine.Paused)}
	for _, resource := range values {
		v.gaps = v.gaps || slices.ContainsFunc(resource.Get("network_interface").Items(), func(nic value) bool { return nic.Get("enabled").Raw == false })
	}
	return v
}

// indexOf returns the number that a key ends in, or -1.
func indexOf(key string) int {
	if n, err := strconv.Atoi(strings.TrimPrefix(key, pveguest.FamilyOf(key))); err == nil {
		return n
	}
	return -1
}

// family returns the numbered keys with these names, net2 before net10.
func (v view) family(names ...string) []string {
	keys := slices.DeleteFunc(slices.Collect(maps.Keys(v.keys)), func(key string) bool { return indexOf(key) < 0 || !slices.Contains(names, pveguest.FamilyOf(key)) })
	slices.SortFunc(keys, func(a, b string) int {
		return cmp.Or(cmp.Compare(pveguest.FamilyOf(a), pveguest.FamilyOf(b)), indexOf(a)-indexOf(b))
	})
	return keys
}

// next returns the number after the last of a family.
func (v view) next(name string) int {
	if keys := v.family(name); len(keys) > 0 {
		return indexOf(keys[len(keys)-1]) + 1
	}
	return 0
}

// slot returns the key of a's block with this index, in a list that has no naming.
func (v view) slot(a arg, i int) string {
	name, numbered := strings.CutSuffix(a.key, "#")
	if !numbered {
		return a.key
	} else if keys := v.family(name); a.has(packed) && !v.gaps {
		if i < len(keys) {
			return keys[i]
		}
		i += v.next(name) - len(keys)
	}
	return name + strconv.Itoa(i)
}

// count returns how many of a's blocks it takes to reach the guest's last.
func (v view) count(a arg) int {
	name, numbered := strings.CutSuffix(a.key, "#")
	switch {
	case !numbered:
		return 1
	case a.has(packed) && !v.gaps:
		return len(v.family(name))
	}
	return v.next(name)
}

// naming is how the blocks of a list are told apart, where their order does not matter.
type naming struct {
	// by is the argument that does it.
	by string
	// all returns the guest's keys that such a block can stand for.
	all func(view) []string
	// shown returns those of all that a state with so many blocks must list; all if nil.
	shown func(all []string, listed int, importing bool) []string
	// place returns the key of each block, if that is not the value of by.
	place func(items []value, live view) []string
	// renamed reports whether a block that matches none is the old one in its position.
	renamed func(was, now value) bool
}

// slots returns the key of each of a's blocks.
func (v view) slots(a arg, items []value) []string {
	if a.naming != nil && a.naming.place != nil {
		return a.naming.place(items, v)
	}
	keys := make([]string, len(items))
	for i, item := range items {
		if keys[i] = v.slot(a, i); a.naming != nil {
			keys[i] = a.row(a.naming.by).textOf(item.Get(a.naming.by))
		}
	}
	return keys
}

// row returns the argument of a block with this name, which it must have.
func (a arg) row(name string) arg {
	return a.args[slices.IndexFunc(a.args, func(inner arg) bool { return inner.name == name })]
}

// pair returns, for each block of now, the index of the one that it was, or -1.
func (a arg) pair(was, now []value) []int {
	pairs := make([]int, len(now))
	for i := range now {
		if pairs[i] = i; a.naming != nil {
			by := a.row(a.naming.by)
			pairs[i] = slices.IndexFunc(was, func(old value) bool { return by.alike(old.Get(by.name), now[i].Get(by.name)) })
		} else if i >= len(was) {
			pairs[i] = -1
		}
	}
	for i := range min(len(was), len(now)) {
		if pairs[i] < 0 && a.naming.renamed != nil && !slices.Contains(pairs, i) && a.naming.renamed(was[i], now[i]) {
			pairs[i] = i
		}
	}
	return pairs
}

func byDevice(family string) naming {
	return naming{by: "device", all: func(v view) []string { return v.family(family) }}
}

func drives(v view, cdrom bool) []string {
	return slices.DeleteFunc(v.family("ide", "sata", "scsi", "virtio"), func(key string) bool {
		return (v.keys[key]["media"] == "cdrom" || v.keys[key][volumeOption] == "none") != cdrom
	})
}

// diskNaming leaves alone the disks that others attach beside the listed ones, as a CSI driver does.
func diskNaming() naming {
	return naming{by: "interface", all: func(v view) []string { return drives(v, false) }, shown: func(all []string, listed int, _ bool) []string {
		if listed > 0 {
			return nil
		}
		return all
	}}
}

func cdromNaming() naming {
	return naming{by: "interface", all: func(v view) []string { return drives(v, true) }, shown: func(all []string, listed int, importing bool) []string {
		switch {
		case listed == 0 && slices.Contains(all, defaultCDROM):
			return []string{defaultCDROM}
		case importing:
			return all[:min(len(all), 1)]
		}
		return nil
	}}
}

// mountNaming keeps each mount point in its slot, whatever is added or removed before it.
func mountNaming() naming {
	return naming{
		by: "path", all: func(v view) []string { return v.family("mp") }, place: placeMounts,
		renamed: func(was, now value) bool { return mountCovers(was.Get("volume").Text(), now.Get("volume").Text()) },
	}
}

func placeMounts(items []value, live view) []string {
	keys := make([]string, len(items))
	claim := func(matches func(item value, options api.Object) bool) {
		for i, item := range items {
			for _, key := range live.family("mp") {
				if keys[i] == "" && !slices.Contains(keys, key) && matches(item, live.keys[key]) {
					keys[i] = key
				}
			}
		}
	}
	claim(func(item value, o api.Object) bool { return rooted(o["mp"]) == rooted(item.Get("path").Text()) })
	claim(func(item value, o api.Object) bool { return o[volumeOption] == item.Get("path_in_datastore").Text() })
	for i, n := 0, live.next("mp"); i < len(keys); i++ {
		if keys[i] == "" {
			keys[i], n = "mp"+strconv.Itoa(n), n+1
		}
	}
	return keys
}
