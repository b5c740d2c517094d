package bpg

import (
	"cmp"
	"math"

	"github.com/guestform/guestform/internal/provider/dialect"
)

const emptyCDROM = `The drive is there for as long as its block is: for an empty one, set file_id = "none".`

func datastore() arg { return text("datastore_id").or("local-lvm").as(storageOption) }

func fileFormat() arg {
	return text("file_format").as(formatOption).is(computed).oneOf("raw qcow2 vmdk").after("datastore_id")
}

func vmDrives() []arg {
	limit := func(name, option string) arg { return whole(name).or(0).as(option).is(lazy).between(0, math.MaxInt32) }
	return []arg{
		blocks("disk", 31,
			text("interface").required().check(shaped(driveSlots+`|virtio(?:\d|1[0-5])`, `write a bus and a number, such as "scsi0" or "virtio1"`)),
			datastore().coveredBy(anyIfUnset),
			fileFormat().after("datastore_id", "path_in_datastore"),
			text("path_in_datastore").as(pathOption).is(computed).after("datastore_id", "file_format"),
			whole("size").as(sizeOption).is(computed).spelt(withGiB, wholeGiB).between(0, 1<<20).after("path_in_datastore").note("A disk grows in place, and never shrinks."),
			text("file_id").or("").as(imageOption).is(born|remakes).check(fileID()).note("An image stored as iso content needs SSH to the node."),
			text("import_from").or("").as(importOption).is(born).check(fileID()),
			text("aio").or("io_uring").as("aio").oneOf("io_uring native threads"),
			text("cache").or("none").as("cache").oneOf("none writethrough writeback unsafe directsync"),
			text("discard").or("ignore").as("discard").oneOf("on ignore"),
			text("serial").or("").as("serial").check(shaped(`.{1,20}`, "a serial number has at most 20 characters")),
			flag("backup").or(true).as("backup"),
			flag("replicate").or(true).as("replicate"),
			flag("iothread").or(false).as("iothread").on("scsi", "virtio"),
			flag("ssd").or(false).as("ssd").on("scsi", "sata", "ide"),
			limit("queues", "queues").on("scsi"),
			block("speed",
				limit("iops_read", "iops_rd"), limit("iops_read_burstable", "iops_rd_max"),
				limit("iops_write", "iops_wr"), limit("iops_write_burstable", "iops_wr_max"),
				limit("read", "mbps_rd"), limit("read_burstable", "mbps_rd_max"),
				limit("write", "mbps_wr"), limit("write_burstable", "mbps_wr_max"),
			),
		).named(diskNaming()).note("A disk whose block is removed is detached, and stays with the VM as unused."),
		block("cdrom",
			text("interface").or(defaultCDROM).check(shaped(driveSlots, `write a bus and a number, such as "ide3"`)),
			text("file_id").or("").as(volumeOption).orElse("cdrom").means(func(id string) string { return cmp.Or(id, "cdrom") }).
				check(shaped(`none|cdrom|[\w.-]+:.+`, `write "none" for an empty drive, or an ISO such as "local:iso/debian.iso"`)),
			flag("enabled").or(false).note("As upstream, it has no effect, and false gets a warning. "+emptyCDROM),
		).named(cdromNaming()).with("media", "cdrom"),
		block("efi_disk",
			datastore(),
			fileFormat(),
			text("type").or("2m").as("efitype").oneOf("2m 4m"),
			flag("pre_enrolled_keys").or(false).as("pre-enrolled-keys"),
		).in("efidisk0").is(device | quiet).note("Another type or pre_enrolled_keys gives the VM new EFI variables."),
		block("tpm_state",
			datastore(),
			text("version").or("v2.0").as("version").oneOf("v2.0 v1.2"),
		).in("tpmstate0").is(device | quiet).note("Another version gives the VM a new, empty TPM."),
	}
}

func vmDevices() []arg {
	return []arg{
		blocks("network_device", 32,
			flag("enabled").or(true),
			text("model").or("virtio").as("model").oneOf("virtio e1000 e1000e rtl8139 vmxnet3"),
			text("bridge").or("vmbr0").as("bridge").unsetMeans(""),
			flag("firewall").or(false).as("firewall"),
			flag("disconnected").as("link_down").is(lazy),
			macRow("macaddr"),
			whole("queues").or(0).as("queues").is(lazy).between(0, 64),
			decimal("rate_limit").or(0.0).as("rate").is(lazy),
			whole("vlan_id").or(0).as("tag").is(lazy).between(0, 4094),
			whole("mtu").or(0).as("mtu").is(lazy).between(0, 65520),
			text("trunks").as("trunks").means(sortedWords).check(ranges()),
		).in("net#").is(device | computed | always | exclusive).declared(dialect.Field.AsAttribute),
		blocks("serial_device", 4,
			text("device").or("socket").as(wholeValue).check(shaped(`socket|/dev/.+`, `write "socket", or a device of the node such as "/dev/ttyS0"`)),
		).in("serial#").is(device | exclusive),
		block("vga",
			text("clipboard").or("").as("clipboard").check(shaped(`vnc`, `write "vnc", or leave it out`)),
			whole("memory").or(16).as("memory").between(4, 512),
			text("type").or("std").as("type").oneOf("std cirrus vmware virtio virtio-gl qxl qxl2 qxl3 qxl4 serial0 serial1 serial2 serial3 none"),
		).in("vga").is(computed | always),
		blocks("hostpci", 16,
			text("device").required().check(shaped(`hostpci(?:\d|1[0-5])`, "write one of hostpci0 to hostpci15, and give the PCI address in id")),
			text("id").as("host"),
			text("mapping").as("mapping"),
			text("mdev").as("mdev"),
			flag("pcie").as("pcie"),
			flag("rombar").as("rombar").unsetMeans("1"),
			text("rom_file").as("romfile"),
			flag("xvga").as("x-vga"),
		).named(byDevice("hostpci")),
		blocks("usb", 0, text("host").as("host"), text("mapping").as("mapping"), flag("usb3").as("usb3")).in("usb#").is(device | packed),
		blocks("virtiofs", 8,
			text("mapping").required().as("dirid"),
			text("cache").or("auto").as("cache").oneOf("auto always metadata never"),
			flag("direct_io").or(false).as("direct-io"),
			flag("expose_acl").or(false).as("expose-acl"),
			flag("expose_xattr").or(false).as("expose-xattr"),
		).in("virtiofs#").is(device | packed),
		block("audio_device",
			flag("enabled").or(true),
			text("device").or("intel-hda").as("device").oneOf("intel-hda ich9-intel-hda AC97"),
			text("driver").or("spice").as("driver").oneOf("spice none"),
		).in("audio0").is(device),
		blocks("rng", 0,
			text("source").required().as("source").oneOf("/dev/urandom /dev/random /dev/hwrng"),
			whole("max_bytes").as("max_bytes").is(computed).orElse("1024").between(1, math.MaxInt32),
			whole("period").as("period").is(computed).orElse("1000").between(1, math.MaxInt32),
		).in("rng#").is(device),
		block("watchdog",
			flag("enabled").or(false),
			text("model").or("i6300esb").as("model").oneOf("i6300esb ib700"),
			text("action").or("none").as("action").oneOf("none reset shutdown poweroff pause debug"),
		).in("watchdog").is(device),
	}
}
