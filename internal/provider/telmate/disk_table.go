package telmate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
)

// These are the values of typeOption.
const (
	aDisk      = "disk"
	aCDROM     = "cdrom"
	aCloudInit = "cloudinit"
	ignored    = "ignore"
)

// busSlots returns how many slots each bus has.
func busSlots() map[string]int { return map[string]int{"ide": 4, "sata": 6, "scsi": 31, "virtio": 16} }

func buses() []string { return []string{"ide", "sata", "scsi", "virtio"} }

func diskRows(r release) []row {
	unused := dialect.Fields{"storage": dialect.String().Output(), "file": dialect.String().Output(), "slot": dialect.Int().Output()}
	rows := []row{other("unused_disk", dialect.Blocks(unused)).is(output)}
	if r < v3_0_1rc2 {
		rows = append(rows, numberedDisks(r),
			text("iso").in("ide2").as(isoOption).is(unread).excludes("clone").note("A change swaps the medium, and keeps the VM."),
			text("cloudinit_cdrom_storage").in(proxmox.AnySlot).as(storageOption).is(unread|stays),
		)
	} else {
		rows = append(rows, slottedDisks())
	}
	return append(rows, only(r >= v3, nestedDisks(),
		block("efidisk", text("storage").as(storageOption).required(), text("format").as(formatOption).is(computed).unset("raw"),
			text("efitype").as("efitype").is(computed).unset("2m").oneOf("2m 4m"), flag("pre_enrolled_keys").as("pre-enrolled-keys").is(computed),
		).in("efidisk0").is(device|computed|shown|stays),
		block("tpm_state", text("storage").as(storageOption).required(), text("version").as("version").or("v2.0").unset("v1.2").oneOf("v1.2 v2.0")).
			in("tpmstate0").is(device),
	)...)
}

// numberedDisks is the list of 2.x, where a block's type is its bus.
func numberedDisks(r release) row {
	toggle := func(name string) row { return since(r, v2_6_7, flag(name).or(false), whole(name).or(0)).opt() }
	rows := []row{
		text("type").as("@bus").required().oneOf(strings.Join(buses(), " ")),
		whole("slot").as("@number").is(computed).note("A new disk takes the number of its place in the list, as with upstream."),
		text("storage").as(storageOption).required(), sizeRow("KMG").required(), text("format").as(formatOption).is(computed).unset("raw"),
		text("volume").as(volumeOption).is(computed), text("file").as("@file").is(computed), text("storage_type").as("@plugin").is(output),
		text("media").opt().is(computed), text("cache").or("none").opt(), text("discard").opt().oneOf("on ignore"), text("aio").opt().oneOf("native threads io_uring"),
		since(r, v2_9_13, toggle("backup"), flag("backup").or(true).opt()), toggle("iothread"), toggle("replicate"), toggle("ssd"),
	}
	for limit := range strings.FieldsSeq("mbps mbps_rd mbps_rd_max mbps_wr mbps_wr_max iops iops_max iops_max_length " +
		"iops_rd iops_rd_max iops_rd_max_length iops_wr iops_wr_max iops_wr_max_length") {
		rows = append(rows, whole(limit).or(0).opt())
	}
	return blocks("disk", 0, rows...).of("disks").
		keyed(func(_ int, disk tree) string { return joined(disk.Get("type"), disk.Get("slot")) }, buses()...)
}

// fits reports whether a bus has an option.
func fits(bus, option string) bool {
	switch option {
	case "iothread", "ro":
		return bus == "scsi" || bus == "virtio"
	case "ssd":
		return bus != "virtio"
	}
	return true
}

// tuning returns the options that a disk of 3.x has, be it a volume or a device of the node.
func tuning() []row {
	rows := []row{
		text("asyncio").as("aio").oneOf("native threads io_uring"), text("cache").opt(), text("serial").opt(), text("wwn").opt(),
		flag("backup").or(true).opt(), flag("replicate").unset("1").opt(), flag("discard").opt().spelt(translated("1", "on", "0", "ignore")),
		flag("emulatessd").as("ssd").is(lazy), flag("iothread").opt(), flag("readonly").as("ro").is(lazy),
	}
	for way, proper := range map[string]string{"r": "rd", "wr": "wr"} {
		for limit, suffix := range map[string]string{"concurrent": "", "burst": "_max", "burst_length": "_max_length"} {
			if rows = append(rows, whole("iops_"+way+"_"+limit).or(0).as("iops_"+proper+suffix).is(lazy)); limit != "burst_length" {
				rows = append(rows, decimal("mbps_"+way+"_"+limit).or(0.0).as("mbps_"+proper+suffix).is(lazy))
			}
		}
	}
	return rows
}

func formatRow() row { return text("format").as(formatOption).unset("raw").oneOf("raw qcow2 vmdk") }

func diskNumbers() []row {
	return []row{whole("id").as("@id").is(output), whole("linked_disk_id").as("@base").is(output).unset("-1")}
}

// slottedDisks is the list of 3.x, where a block names its slot and says what is in it.
func slottedDisks() row {
	is := func(types ...string) func(tree) bool {
		return func(disk tree) bool {
			what := disk.Get("type").Text()
			if what == "" || what == aDisk {
				what = map[bool]string{false: aDisk, true: deviceOption}[disk.Get("passthrough").Bool()]
			}
			return slices.Contains(types, what)
		}
	}
	var slots []string
	for _, bus := range buses() {
		for i := range busSlots()[bus] {
			slots = append(slots, fmt.Sprint(bus, i))
		}
	}
	slot := text("slot").as("@key").required()
	rows := append(diskNumbers(),
		slot.declared(slot.field.Check(func(text string) error {
			if !slices.Contains(slots, text) {
				return fmt.Errorf("%q is not a slot: use ide0 to ide3, sata0 to sata5, scsi0 to scsi30 or virtio0 to virtio15", text)
			}
			return nil
		})),
		text("type").as(typeOption).or(aDisk).oneOf("disk cdrom cloudinit ignore"),
		flag("passthrough").as(directOption).or(false).is(lazy).when(is(aDisk, deviceOption, aCDROM)),
		text("storage").as(storageOption).when(is(aDisk, aCloudInit)), sizeRow("KMGT").is(computed).when(is(aDisk)), formatRow().orElse("raw").when(is(aDisk)),
		text("iso").as(isoOption).when(is(aCDROM)), text("disk_file").as(deviceOption).when(is(deviceOption)),
	)
	for _, r := range tuning() {
		rows = append(rows, r.when(func(disk tree) bool {
			return is(aDisk, deviceOption)(disk) && fits(pveguest.FamilyOf(disk.Get("slot").Text()), r.option)
		}))
	}
	return blocks("disk", 0, rows...).of("disks").when(given("disk")).excludes("disks").
		keyed(func(_ int, disk tree) string { return disk.Get("slot").Text() }, buses()...)
}

// nestedDisks has a block for each bus, in that one for each slot, and in that one for what it holds.
func nestedDisks() row {
	var all []row
	for _, bus := range buses() {
		options := slices.DeleteFunc(tuning(), func(r row) bool { return !fits(bus, r.option) })
		disk := block("disk", slices.Concat(options, diskNumbers(), []row{
			text("storage").as(storageOption).required(), sizeRow("KMGT").required(), formatRow().or("raw"),
		})...).holding(typeOption, aDisk)
		direct := block("passthrough", append(options, text("file").as(deviceOption).required(), sizeRow("KMGT").is(output))...).holding(directOption, "1")
		disk.fixed[directOption], direct.fixed[typeOption] = "", aDisk
		cdrom := block("cdrom", text("iso").as(isoOption), flag("passthrough").as(directOption).is(lazy)).holding(typeOption, aCDROM)
		contents := []row{disk, direct, cdrom, block("cloudinit", text("storage").as(storageOption).required()).holding(typeOption, aCloudInit)}
		if bus == "virtio" {
			contents = []row{disk, direct, cdrom.unsupported("A virtio slot cannot hold a CD-ROM: use ide, sata or scsi.")}
		}
		for i := range contents {
			contents[i] = contents[i].when(not(given("ignore")))
		}
		slot := block("", append(contents, flag("ignore").as(typeOption).is(unread).when(given("ignore")).spelt(translated("1", ignored)))...)
		all = append(all, block(bus, numbered(slot, bus, bus, busSlots()[bus])...))
	}
	return block("disks", all...).when(not(given("disk")))
}

// numbered returns a block under the names from prefix0 on, for the keys from family0 on.
func numbered(r row, prefix, family string, count int) (rows []row) {
	for i := range count {
		r.name, r.key = fmt.Sprint(prefix, i), fmt.Sprint(family, i)
		rows = append(rows, r)
	}
	return rows
}
