package bpg

import (
	"math"
	"slices"

	"github.com/guestform/guestform/internal/provider/dialect"
)

func containerRows() []arg {
	return slices.Concat(commonRows(), containerSystem(), containerDevices(), []arg{
		cloneBlock(),
		waitForIP(),
		seconds("timeout_update", 1800),
		seconds("timeout_delete", 60),
		seconds("timeout_start", 300),
	})
}

func containerOutputs() dialect.Fields {
	number := dialect.Int().Required()
	return dialect.Fields{
		"ipv4": dialect.Map(dialect.String()).Output(), "ipv6": dialect.Map(dialect.String()).Output(),
		"idmap": dialect.Blocks(dialect.Fields{"type": dialect.String().Required(), "container_id": number, "host_id": number, "size": number}).
			Unsupported().Note("Proxmox's API cannot set it."),
	}
}

func containerSystem() []arg {
	feature := func(name string) arg { return flag(name).or(false).as(name).is(lazy) }
	return []arg{
		description(containerNotes),
		poolID().is(onceSet),
		flag("start_on_boot").or(true).in("onboot").unsetMeans("0").is(always),
		flag("protection").or(false).in("protection").is(always),
		flag("unprivileged").or(false).in("unprivileged").note("A change replaces the container. For an imported one it is refused."),
		text("hook_script_file_id").or("").in("hookscript"),
		arg{name: "environment_variables", shape: isMap, separator: "\x00", field: dialect.Map(dialect.String())}.in("env").is(onceSet),
		block("operating_system",
			text("template_file_id").required().is(born|remakes).check(fileID()),
			text("type").or("unmanaged").in("ostype").oneOf("debian ubuntu alpine archlinux centos devuan fedora gentoo nixos opensuse unmanaged"),
		).is(kept | remakes),
		block("console",
			flag("enabled").or(true).in("console"),
			text("type").or("tty").in("cmode").oneOf("tty console shell"),
			whole("tty_count").or(2).in("tty").between(0, 6),
		).is(implied),
		block("cpu",
			text("architecture").or("amd64").in("arch").oneOf("amd64 arm64 armhf i386"),
			whole("cores").or(1).in("cores").between(1, 8192),
			decimal("limit").or(0.0).in("cpulimit").between(0, 8192),
			whole("units").in("cpuunits").is(computed).between(0, 500000),
		).is(implied),
		block("memory",
			whole("dedicated").or(512).in("memory").between(16, maxMemory),
			whole("swap").or(0).in("swap").between(0, maxMemory),
		).is(implied),
		block("features",
			feature("fuse"), feature("keyctl"),
			list("mount", ";", dialect.String().OneOf("nfs", "cifs")).as("mount").means(sortedWords),
			feature("nesting"), feature("mknod"),
		).in("features"),
		block("initialization",
			text("hostname").or("").in("hostname").is(onceSet).coveredBy(anyIfUnset).check(hostName()),
			text("entrypoint").or("").in("entrypoint").is(onceSet),
			dnsBlock(text("server").or("").in("nameserver").means(spaced)),
			ipConfigBlocks(10, "net#").is(packed|rider),
			block("user_account",
				list("keys", "\n", dialect.String()).is(born).means(spaced),
				text("password").or("").is(born).declared(dialect.Field.Sensitive),
			).is(born|kept).note("Proxmox sets these only when it makes a container. A later change gets a warning, and replaces nothing."),
		),
	}
}

func containerDevices() []arg {
	option := func(name, option string, def bool) arg { return flag(name).or(def).as(option).is(lazy) }
	mountOptions := list("mount_options", ";", dialect.String()).as("mountoptions").means(sortedWords)
	volume := text("path_in_datastore").as(volumeOption).is(output)
	return []arg{
		block("disk",
			text("datastore_id").or("local").as(storageOption),
			whole("size").or(4).as(sizeOption).is(quiet).spelt(withGiB, wholeGiB).between(0, 1<<20),
			volume.after("datastore_id"),
			option("acl", "acl", false), option("quota", "quota", false), option("replicate", "replicate", false),
			mountOptions,
		).in("rootfs").is(implied | kept).note("It moves and grows in place, and never shrinks."),
		blocks("mount_point", 256,
			text("path").required().as("mp").means(rooted),
			text("volume").required().as(mountOption).coveredBy(mountCovers),
			text("size").or("").as(sizeOption).means(inBytes).coveredBy(anyIfUnset).check(shaped(`(?i:\d+(?:\.\d+)?(?:[kmgt](?:i?b)?)?)`, `write a number and a unit, such as "8G"`)),
			volume.after("volume"),
			option("acl", "acl", false), option("backup", "backup", false), option("quota", "quota", false),
			option("read_only", "ro", false), option("replicate", "replicate", true), option("shared", "shared", false),
			mountOptions,
		).named(mountNaming()).note("Added, grown and moved in place. One whose block is removed is detached, and stays with the container as unused."),
		blocks("network_interface", 10,
			flag("enabled").or(true),
			text("name").required().as("name"),
			text("bridge").or("vmbr0").as("bridge").unsetMeans(""),
			option("firewall", "firewall", false),
			option("host_managed", "host-managed", false),
			macRow("hwaddr"),
			decimal("rate_limit").or(0.0).as("rate").is(lazy),
			whole("vlan_id").or(0).as("tag").is(lazy).between(0, 4094),
			whole("mtu").or(0).as("mtu").is(lazy).between(0, 65535),
		).in("net#").is(device | packed | exclusive),
		blocks("device_passthrough", 128,
			flag("deny_write").or(false).as("deny-write"),
			text("path").required().as("path"),
			whole("uid").as("uid").between(0, math.MaxInt32),
			whole("gid").as("gid").between(0, math.MaxInt32),
			text("mode").or("0660").as("mode").check(shaped(`0[0-7]{3}`, `write an octal mode such as "0660"`)),
		).in("dev#").is(device | packed),
	}
}
