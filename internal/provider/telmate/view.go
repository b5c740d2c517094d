package telmate

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

var (
	volumeKey  = regexp.MustCompile(`^((ide|sata|scsi|virtio|efidisk|tpmstate|mp)\d+|rootfs|` + proxmox.AnySlot + `)$`)
	diskNumber = regexp.MustCompile(`-disk-(\d+)[^/]*$`)
	baseVolume = regexp.MustCompile(`base-(\d+)-disk-(\d+)[^/]*/`)
)

// view is a guest as the rows see it: the options of each key, with those whose names
// begin with @ taken out of Proxmox's own. pack is the reverse.
type view struct {
	proxmox.Guest
	keys map[string]api.Object
	// elsewhere holds, by the slot that a disk block names, the one in which its disk is.
	elsewhere map[string]string
}

func viewOf(g proxmox.Guest) view {
	v := view{Guest: g, keys: map[string]api.Object{}, elsewhere: map[string]string{}}
	if g.Config == nil {
		return v
	}
	for key, text := range g.Config {
		v.keys[key] = unpack(g.Kind, key, text)
	}
	for key, disk := range g.Disks() {
		if v.keys[key] = unpackDisk(disk); disk.CloudInit {
			v.keys[proxmox.AnySlot] = maps.Clone(v.keys[key])
		}
	}
	for key, options := range v.keys {
		options["@key"], options["@bus"], options["@number"] = key, pveguest.FamilyOf(key), numberOf(key)
	}
	v.keys[powerKey] = api.Object{wholeValue: map[bool]string{true: "stopped", false: "running"}[g.State == machine.Stopped || g.State == machine.Saved]}
	if g.Pool != "" {
		v.keys[poolKey] = api.Object{wholeValue: g.Pool}
	}
	if g.HA.State != "" {
		v.keys[haKey] = api.Object{"state": g.HA.State, "group": g.HA.Group}
	}
	return v
}

// at returns the slot that a block's key stands for.
func (v view) at(key string) string { return cmp.Or(v.elsewhere[key], key) }

// options is nil for a key that the guest lacks.
func (v view) options(key string) api.Object { return v.keys[v.at(key)] }

func (v view) holdsDisk(key string) bool { return v.keys[key][typeOption] == aDisk }

// findDisks follows 2.x in taking a block for the disk with its number, on whichever bus the template had it.
func (v view) findDisks(disks []tree) {
	named := func(disk tree) string { return joined(disk.Get("type"), disk.Get("slot")) }
	for _, disk := range disks {
		for _, bus := range buses() {
			key, volume := bus+disk.Get("slot").Text(), disk.Get("volume").Text()
			if v.keys[named(disk)] == nil && v.holdsDisk(key) && (volume == "" || volume == v.keys[key][volumeOption]) &&
				!slices.ContainsFunc(disks, func(other tree) bool { return named(other) == key }) {
				v.elsewhere[named(disk)] = key
			}
		}
	}
}

func unpack(kind machine.Kind, key, text string) api.Object {
	options := proxmox.ParseValue(kind, key, text)
	options[wholeValue] = text
	switch host := options["host"]; pveguest.FamilyOf(key) {
	case "cpu":
		for flag := range strings.SplitSeq(options["flags"], ";") {
			if flag != "" {
				options[flagOption+flag[1:]] = flag[:1]
			}
		}
		delete(options, "flags")
	case "usb":
		switch {
		case host == "":
			options["@usb"] = "mapping"
		case strings.Contains(host, ":"):
			options["@usb"], options[deviceOption] = "device", host
		case strings.Contains(host, "-"):
			options["@usb"], options[portOption] = "port", host
		default:
			options["@usb"] = "spice"
		}
	case "hostpci":
		options["@pci"] = map[bool]string{true: "mapping", false: "raw"}[host == ""]
	case "smbios":
		for name, text := range options {
			if plain, err := base64.StdEncoding.DecodeString(text); err == nil && name != "uuid" && options.Bool("base64") {
				options[name] = string(plain)
			}
		}
		delete(options, "base64")
	}
	return options
}

func unpackDisk(disk proxmox.Disk) api.Object {
	options := api.Object{typeOption: aDisk, storageOption: disk.Storage, volumeOption: disk.Volume}
	maps.Copy(options, disk.Options)
	_, options["@file"], _ = strings.Cut(disk.Volume, ":")
	if disk.Size > 0 {
		options[sizeOption] = fmt.Sprint(int64(disk.Size))
	}
	// Only a file has a format that can be chosen.
	if strings.HasSuffix(disk.Volume, "."+disk.Format) {
		options[formatOption] = disk.Format
	}
	if number := diskNumber.FindStringSubmatch(disk.Volume); number != nil {
		options["@id"] = number[1]
	}
	if base := baseVolume.FindStringSubmatch(disk.Volume); base != nil {
		options["@template"], options["@base"] = base[1], base[2]
	}
	switch medium := options["media"] == "cdrom"; {
	case disk.CloudInit:
		options[typeOption] = aCloudInit
	case medium && disk.Volume == "cdrom":
		options[typeOption], options[directOption] = aCDROM, "1"
	case medium && disk.Volume == "none":
		options[typeOption] = aCDROM
	case medium:
		options[typeOption], options[isoOption] = aCDROM, disk.Volume
	case disk.Storage == "":
		options[directOption], options[deviceOption] = "1", disk.Volume
	}
	return options
}

// pack spells the value of a key that holds no volume.
func pack(kind machine.Kind, key string, all api.Object) string {
	if text, plain := all[wholeValue]; plain {
		return text
	}
	options := ownOptions(all)
	switch pveguest.FamilyOf(key) {
	case "cpu":
		var flags []string
		for _, name := range slices.Sorted(maps.Keys(all)) {
			if flag, found := strings.CutPrefix(name, flagOption); found && all[name] != "" {
				flags = append(flags, all[name]+flag)
			}
		}
		options["flags"] = strings.Join(flags, ";")
	case "usb":
		if options["host"] = cmp.Or(all[deviceOption], all[portOption], all["host"]); options["host"]+options["mapping"] == "" {
			options["host"] = "spice"
		}
		return api.Object(maps.Collect(filled(options))).Properties("")
	case "smbios":
		encoded := ""
		for name, text := range filled(options) {
			if name != "uuid" {
				options[name], encoded = base64.StdEncoding.EncodeToString([]byte(text)), "1"
			}
		}
		options["base64"] = encoded
	}
	return proxmox.FormatValue(kind, key, options)
}

// ownOptions returns those that Proxmox has by their names.
func ownOptions(all api.Object) api.Object {
	options := api.Object{}
	for name, text := range all {
		if name != wholeValue && !strings.HasPrefix(name, "@") {
			options[name] = text
		}
	}
	return options
}

// filled yields the options that have a value.
func filled(options api.Object) func(func(name, text string) bool) {
	return func(yield func(name, text string) bool) {
		for name, text := range options {
			if text != "" && !yield(name, text) {
				return
			}
		}
	}
}
