package bpg

import (
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/proxmox"
)

func vmRows() []arg {
	return slices.Concat(commonRows(), vmSettings(), vmSystem(), vmDrives(), vmDevices(), []arg{cloudInitBlock()})
}

func vmOutputs() dialect.Fields {
	texts := dialect.List(dialect.String())
	return dialect.Fields{
		"ipv4_addresses": dialect.List(texts).Output(), "ipv6_addresses": dialect.List(texts).Output(), "network_interface_names": texts.Output(),
		"mac_addresses": texts.Computed().Note("If given, one for each network_device, they are those of a new VM. Change one with network_device.mac_address."),
	}
}

// vmSettings say how a VM is handled, and are not part of it.
func vmSettings() []arg {
	return []arg{
		cloneBlock(whole("retries").or(1).note("A clone that meets a lock is tried again until timeout_clone.")),
		flag("migrate").or(false).note("An edit to node_name always migrates."),
		flag("reboot").or(false),
		flag("reboot_after_update").or(true),
		flag("stop_on_destroy").or(false),
		flag("purge_on_destroy").or(true),
		flag("delete_unreferenced_disks_on_destroy").or(true),
		seconds("timeout_migrate", 1800),
		seconds("timeout_move_disk", 1800),
		seconds("timeout_reboot", 1800),
		seconds("timeout_shutdown_vm", 1800),
		seconds("timeout_start_vm", 1800),
		seconds("timeout_stop_vm", 300),
	}
}

func vmSystem() []arg {
	smbios := func(name string) arg { return text(name).or("").as(name).spelt(inBase64, nil) }
	return []arg{
		text("name").or("").in("name").check(hostName()),
		description(vmNotes),
		poolID(),
		flag("on_boot").or(true).in("onboot").unsetMeans("0").is(always),
		flag("protection").or(false).in("protection"),
		flag("acpi").or(true).in("acpi"),
		flag("tablet_device").or(true).in("tablet"),
		text("bios").or("seabios").in("bios").oneOf("seabios ovmf"),
		text("machine").or("").in("machine").check(shaped(`(?:pc|q35|virt)\S*`, `write "pc", "q35", or a version such as "pc-q35-9.0"`)),
		text("scsi_hardware").or("virtio-scsi-pci").in("scsihw").unsetMeans("lsi").oneOf("virtio-scsi-single virtio-scsi-pci lsi lsi53c810 megasas pvscsi"),
		text("keyboard_layout").or("en-us").in("keyboard").oneOf("da de de-ch en-gb en-us es fi fr fr-be fr-ca fr-ch hu is it ja lt mk nl no pl pt pt-br sl sv tr"),
		text("kvm_arguments").or("").in("args").means(strings.TrimSpace),
		text("hook_script_file_id").or("").in("hookscript").is(exclusive),
		text("hotplug").in("hotplug").is(computed).means(sortedWords).
			check(shaped(`[01]|(?:(?:cpu|disk|memory|network|usb|cloudinit)(?:,|$))+`, `write "0", "1", or some of cpu, disk, memory, network and usb with commas between them`)),
		list("boot_order", ";", dialect.String()).in("boot").as("order").is(computed),
		block("operating_system",
			text("type").or("other").in("ostype").oneOf("l26 l24 win11 win10 win8 win7 wvista wxp w2k8 w2k3 w2k solaris other"),
		).is(implied),
		block("agent",
			flag("enabled").or(false).as("enabled"),
			flag("trim").or(false).as("fstrim_cloned_disks"),
			text("type").or("virtio").as("type").oneOf("virtio isa"),
			text("timeout").or(defaultAgentTimeout).check(checkDuration).note("Bounds the wait for addresses after a boot. A refresh asks once, briefly."),
			waitForIP(flag("disabled").or(false)),
		).in("agent").is(implied),
		block("cpu",
			text("architecture").or("").in("arch").check(shaped(`x86_64|aarch64`, `write "x86_64" or "aarch64"`)),
			whole("cores").or(1).in("cores").between(1, 2304),
			whole("sockets").or(1).in("sockets").between(1, 16),
			whole("hotplugged").or(0).in("vcpus").is(lazy).between(0, 2304),
			decimal("limit").or(0.0).in("cpulimit").is(lazy).between(0, 128),
			whole("units").in("cpuunits").is(computed).between(0, 262144),
			flag("numa").or(false).in("numa").is(quiet),
			text("affinity").or("").in("affinity").is(quiet).check(shaped(`\d[\d,-]*`, `write numbers or ranges with commas between them, such as "0,4-7"`)),
			text("type").or("qemu64").in("cpu").as("cputype").check(shaped(`[\w.+-]+`, `name one model, such as "host" or "x86-64-v2-AES", and give its flags in flags`)),
			list("flags", ";", dialect.String()).in("cpu").as("flags").means(sortedWords),
		).is(implied),
		block("memory",
			whole("dedicated").or(512).in("memory").as("current").between(64, maxMemory),
			whole("floating").or(0).in("balloon").between(0, maxMemory),
			whole("shared").or(0).in("ivshmem").as("size").is(lazy).between(0, maxMemory),
			text("hugepages").or("").in("hugepages").check(shaped(`2|1024|any`, `write "2", "1024" or "any"`)),
			flag("keep_hugepages").or(false).in("keephugepages").is(lazy),
		).is(implied),
		blocks("numa", 0,
			text("device").required().check(shaped(`numa[0-7]`, "write one of numa0 to numa7")),
			text("cpus").required().as("cpus").check(ranges()),
			text("hostnodes").as("hostnodes").check(ranges()),
			whole("memory").required().as("memory").between(64, maxMemory),
			text("policy").or("preferred").as("policy").oneOf("preferred bind interleave"),
		).named(byDevice("numa")),
		block("smbios",
			smbios("family"), smbios("manufacturer"), smbios("product"), smbios("serial"), smbios("sku"),
			text("uuid").as("uuid").is(computed).means(strings.ToLower),
			smbios("version"),
		).in("smbios1").with("base64", "1"),
		block("amd_sev",
			text("type").or("std").as("type").oneOf("std es snp"),
			flag("allow_smt").or(true).as("allow-smt"),
			flag("kernel_hashes").or(false).as("kernel-hashes"),
			flag("no_debug").or(false).as("no-debug"),
			flag("no_key_sharing").or(false).as("no-key-sharing"),
		).in("amd-sev").is(device | quiet),
	}
}

func cloudInitBlock() arg {
	snippet := func(part string) arg {
		return text(part + "_data_file_id").in("cicustom").as(part).is(computed | clears).check(fileID())
	}
	return block("initialization",
		text("datastore_id").or("local-lvm").in(cloudInitKey).as(storageOption).coveredBy(anyIfUnset),
		text("interface").or("").in(cloudInitKey).as(slotOption).coveredBy(anyIfUnset).check(shaped(driveSlots,
			`it is the slot of the cloud-init drive, and not a network interface. Write "ide2", or another of ide0 to ide3, sata0 to sata5 and scsi0 to scsi30, or leave it out`)),
		fileFormat().in(cloudInitKey).as(formatOption),
		text("type").in("citype").is(computed).oneOf("nocloud configdrive2"),
		flag("upgrade").in("ciupgrade").is(computed).unsetMeans("1"),
		snippet("meta"), snippet("network"), snippet("user"), snippet("vendor"),
		dnsBlock(),
		ipConfigBlocks(8, "ipconfig#"),
		block("user_account",
			text("username").in("ciuser"),
			text("password").or("").in("cipassword").declared(dialect.Field.Sensitive),
			list("keys", "\n", dialect.String()).in("sshkeys").means(spaced).spelt(proxmox.EncodeSSHKeys, proxmox.DecodeSSHKeys),
		),
	).note("A change is made in place, and restarts a running VM as reboot_after_update allows.")
}
