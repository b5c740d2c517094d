package telmate

import (
	"slices"

	"github.com/guestform/guestform/internal/provider/dialect"
)

func containerRows(r release) []row {
	cores := whole("cores").same().is(lazy)
	if r >= v2_9_10 && r < v3 {
		cores = whole("cores").same().or(1).unset("0")
	}
	const kept = "A change has no effect on a container that exists, and does not replace it."
	return slices.Concat(commonRows(r), mountRows(r), []row{
		text("ostemplate").is(born | remakes), text("clone").is(born | remakes), text("clone_storage").is(born), flag("full").is(born),
		text("password").is(born).secret().note(kept), text("ssh_public_keys").is(born).note(kept),
		whole("bwlimit").is(born | blank), flag("ignore_unpack_errors").is(born | blank), flag("restore").is(born | blank), flag("unique").is(born | blank),
		flag("force").is(blank).note("A container that is already there is never overwritten."),
		text("lock").is(blank).unsupported("A locked container cannot be managed."),
		flag("start").or(false), flag("template").same().is(lazy),
		// A clone is as its original.
		flag("unprivileged").same().or(false).when(not(given("clone"))),

		text("hostname").same().is(stays), text("description").same(), text("pool").in(poolKey).is(nullable), text("ostype").same().is(computed | stays),
		text("arch").same().or("amd64"), text("cmode").same().or("tty"), flag("console").same().or(true), whole("tty").same().or(2),
		cores, whole("cpulimit").same().or(0), whole("cpuunits").same().or(1024),
		whole("memory").same().or(512), whole("swap").same().or(since(r, v2_9_10, 512, 0)).unset("512"),
		flag("onboot").same().or(false), text("startup").same(), flag("protection").same().or(false), text("hookscript").same(),
		text("nameserver").same(), text("searchdomain").same(),
		block("features", flag("fuse").or(false).opt(), flag("keyctl").or(false).opt(), flag("mknod").or(false).opt(),
			flag("nesting").or(false).opt(), text("mount").or("").opt()).unordered().in("features"),
		blocks("network", 0, append(only(r >= v3, whole("id").as("@number").is(output)),
			text("name").opt().required(), text("bridge").opt(), macRow("hwaddr"), flag("firewall").opt(), whole("mtu").opt(), whole("rate").opt(),
			text("ip").opt(), text("gw").opt(), text("ip6").opt(), text("gw6").opt(),
			whole("tag").opt().is(computed).spelt(positive, nil), text("trunks").opt().is(computed), text("type").opt().is(computed),
		)...).inOrder("net"),
		other("unused", dialect.List(dialect.String())).is(output),
	})
}

func mountRows(r release) []row {
	storage, size, volume := text("storage").as(storageOption), sizeRow("KMGT"), text("volume").as(volumeOption)
	toggle := func(name string) row { return flag(name).or(false).opt() }
	return []row{
		block("rootfs", storage.required().note("A change moves the disk, and keeps the container."), size.required(), volume.is(output),
			flag("acl").opt(), flag("quota").opt(), flag("replicate").opt(), flag("ro").opt(), flag("shared").opt(),
		).in("rootfs").is(device | shown | stays),
		blocks("mountpoint", 0, numberRow("slot", 256), text("key").as("@number").is(unread).required(), text("mp").opt().required(),
			since(r, v3, storage.required(), storage), since(r, v3, size.required(), size), volume.is(computed), text("file").as("@file").is(computed),
			flag("backup").or(false).as("backup"), toggle("acl"), toggle("quota"), toggle("replicate"), toggle("shared"),
		).by("slot", "mp"),
	}
}
