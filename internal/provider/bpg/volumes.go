package bpg

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/size"
)

const (
	defaultCDROM     = "ide3"
	defaultCloudInit = "ide2"
	defaultDiskSize  = 8 * size.GiB
	defaultRootSize  = 4 * size.GiB
)

// volume takes a key that holds a volume from was to now.
func (c *change) volume(key string, was, now setting) error {
	live := c.live.keys[key]
	edited := func(option string) string {
		if was.options[option] == now.options[option] {
			return ""
		}
		return now.options[option]
	}
	disk := proxmox.Disk{Storage: edited(storageOption), Format: edited(formatOption), Size: pveguest.Bytes(edited(sizeOption)), Options: now.plain(was.known...)}
	switch family := pveguest.FamilyOf(key); {
	case key == cloudInitKey:
		return c.cloudInitDrive(now, disk)
	case !now.exists():
		if live != nil {
			c.Detach = append(c.Detach, key)
		}
		return nil
	case now.options["media"] == "cdrom":
		disk.Volume = now.options[volumeOption]
	case family == "efidisk" || family == "tpmstate":
		// Another option makes the volume anew, and what Proxmox means by none is not the default here.
		if disk.Storage = now.options[storageOption]; live != nil && maps.Equal(was.plain(), now.plain()) {
			disk.Options = nil
		} else if live == nil && family == "efidisk" {
			disk.Format = cmp.Or(now.options[formatOption], "raw")
		}
	case family == "rootfs":
		// A clone keeps a larger disk of its template's, unless a size is asked for.
		if c.isNew && disk.Size == defaultRootSize && pveguest.Bytes(live[sizeOption]) > disk.Size {
			disk.Size = 0
		}
	case family == "mp":
		var err error
		if disk, err = c.mountPoint(key, edited(mountOption), now, disk); err != nil {
			return err
		}
	case edited(pathOption) != "":
		volume := now.options[pathOption]
		if !strings.HasPrefix(volume, "/") && now.options[storageOption] != "" {
			volume = now.options[storageOption] + ":" + volume
		}
		disk = proxmox.Disk{Volume: volume, Options: disk.Options}
	case live == nil || live["media"] == "cdrom":
		disk = c.newDisk(key, now, disk.Options)
	}
	c.Disks[key] = disk
	return nil
}

// plain returns those of a volume's options that are Proxmox's own, with "" for each that is unset.
func (s setting) plain(more ...string) api.Object {
	options := api.Object{}
	for _, option := range slices.Concat(s.known, more) {
		if !strings.HasPrefix(option, "@") {
			options[option] = s.options[option]
		}
	}
	return options
}

func (c *change) cloudInitDrive(now setting, disk proxmox.Disk) error {
	slot := c.live.keys[cloudInitKey][slotOption]
	if !now.exists() {
		if slot != "" {
			c.Drop = append(c.Drop, slot)
		}
		return nil
	}
	if slot = cmp.Or(now.options[slotOption], slot, defaultCloudInit); c.want.keys[slot].exists() {
		return machine.Argf(c.want.keys[slot].path, "%s is taken by the cloud-init drive: use another interface here, or set initialization.interface to a free one", slot)
	}
	disk.CloudInit, disk.Storage = true, now.options[storageOption]
	c.Disks[slot] = disk
	return nil
}

func (c *change) newDisk(key string, now setting, options api.Object) proxmox.Disk {
	disk := proxmox.Disk{
		Storage: now.options[storageOption], Format: now.options[formatOption], Size: cmp.Or(pveguest.Bytes(now.options[sizeOption]), defaultDiskSize),
		ImportFrom: cmp.Or(now.options[imageOption], now.options[importOption]), Options: options,
	}
	if _, name, _ := strings.Cut(now.options[imageOption], ":"); strings.HasPrefix(name, "iso/") {
		c.images[key], disk.ImportFrom = disk.ImportFrom, ""
	}
	if now.options[imageOption] != "" {
		// A storage that has no files takes a copy as raw.
		disk.Format = cmp.Or(disk.Format, "qcow2")
	}
	return disk
}

// mountPoint reads a mount point's volume, which is empty here if it has not changed.
func (c *change) mountPoint(key, volume string, now setting, disk proxmox.Disk) (proxmox.Disk, error) {
	live := c.live.keys[key]
	storage, gib, allocates := allocation(volume)
	switch {
	case volume == "" && live[storageOption] == "":
		// A folder of the node has no size.
		disk.Size = 0
	case volume == "":
	case !allocates:
		disk.Volume, disk.Size = volume, 0
	default:
		disk.Storage, disk.Size = storage, cmp.Or(pveguest.Bytes(now.options[sizeOption]), pveguest.Bytes(gib+"G"))
		if live[storageOption] == "" && disk.Size == 0 {
			return disk, machine.Argf(now.path+".size", "the new mount point %s on storage %s has no size: set one, such as \"8G\"", now.options["mp"], storage)
		} else if live != nil && live[storageOption] == "" {
			c.Drop = append(c.Drop, key)
		}
	}
	return disk, nil
}

// allocation reads "STORAGE" and "STORAGE:GIB", which ask for a new volume.
func allocation(volume string) (storage, gib string, ok bool) {
	storage, gib, _ = strings.Cut(volume, ":")
	_, err := strconv.ParseFloat(gib, 64)
	return storage, gib, storage != "" && !strings.Contains(storage, "/") && (gib == "" || err == nil)
}

func mountCovers(have, want string) bool {
	storage, _, allocates := allocation(want)
	return have == want || allocates && strings.HasPrefix(have, storage+":")
}
