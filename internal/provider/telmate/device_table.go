package telmate

import (
	"slices"
	"strings"
)

// numberRow is an argument that gives a block's key its number.
func numberRow(name string, count float64) row {
	return whole(name).as("@number").required().between(0, count-1)
}

func deviceRows(r release) []row {
	serial := text("type").as(wholeValue)
	rows := []row{
		nicRow(r),
		blocks("serial", 0, numberRow("id", 4), since(r, v3, serial.required(), serial.or("socket"))).unordered().by("id", "serial"),
		blocks("vga", 0, text("type").as("type").or("std"), whole("memory").opt()).unordered().in("vga").is(device),
	}
	rows = slices.Concat(rows, usbRows(r), pciRows(r))
	if r < v3 {
		return rows
	}
	firmware := []row{text("uuid").opt().is(computed)}
	for name := range strings.FieldsSeq("family manufacturer product serial sku version") {
		firmware = append(firmware, text(name).opt())
	}
	return append(rows,
		blocks("smbios", 0, firmware...).in("smbios1").is(computed|shown|stays),
		block("rng", text("source").as("source").or("/dev/urandom").oneOf("/dev/urandom /dev/random /dev/hwrng"),
			whole("limit").as("max_bytes").or(1024), whole("period").opt()).in("rng0").is(device),
	)
}

func nicRow(r release) row {
	limit := since(r, v3_0_1rc5, computed, 0)
	tag := whole("tag").opt().spelt(positive, nil)
	rows := []row{
		text("model").as("model").required(), macRow("macaddr").spelt(nil, since(r, v3_0_1rc5, nil, strings.ToLower)),
		text("bridge").or("nat").opt(), since(r, v3_0_1rc5, tag.or(-1), tag), flag("firewall").or(false).opt(), flag("link_down").or(false).opt(),
		whole("rate").opt().is(limit), whole("queues").opt().is(limit),
		whole("mtu").opt().when(func(nic tree) bool { return nic.Get("model").Text() == "virtio" }),
	}
	if r < v3_0_1rc5 {
		return blocks("network", 0, rows...).inOrder("net")
	}
	return blocks("network", 32, append(rows, numberRow("id", 32))...).by("id", "net")
}

func usbRows(r release) []row {
	if r < v3_0_1rc5 {
		return []row{blocks("usb", 0, text("host").opt().required(), flag("usb3").opt()).inOrder("usb")}
	}
	const kind = "@usb"
	fast, id, port, mapping := flag("usb3").or(false).opt(), text("device_id").as(deviceOption), text("port_id").as(portOption), text("mapping_id").as("mapping")
	slot := block("",
		block("device", fast, id.required()).holding(kind, "device"), block("port", fast, port.required()).holding(kind, "port"),
		block("mapping", fast, mapping.required()).holding(kind, "mapping"), block("spice", fast).holding(kind, "spice"),
	)
	return []row{
		blocks("usb", 5, numberRow("id", 5), fast, mapping, text("host").opt().when(given("host")), id.when(not(given("host"))), port.when(not(given("host")))).
			by("id", "usb").of("usbs").when(given("usb")).excludes("usbs"),
		block("usbs", numbered(slot, "usb", "usb", 5)...).when(not(given("usb"))),
	}
}

func pciRows(r release) []row {
	host := text("host").opt()
	plain := func(most int, host row) row {
		return blocks("hostpci", most, host, whole("rombar").as("rombar").unset("1"), whole("pcie").as("pcie")).inOrder("hostpci")
	}
	if r < v3_0_1rc5 {
		return []row{plain(0, host)}
	}
	const kind = "@pci"
	options := []row{flag("pcie").or(false).opt(), flag("rombar").or(true).opt(), flag("primary_gpu").or(false).as("x-vga").is(lazy), text("mdev").or("").opt()}
	for name := range strings.FieldsSeq("vendor_id device_id sub_vendor_id sub_device_id") {
		options = append(options, text(name).or("").as(strings.ReplaceAll(name, "_", "-")).spelt(inHex, nil))
	}
	raw, mapping := text("raw_id").as("host"), text("mapping_id").as("mapping")
	with := func(more ...row) []row { return slices.Concat(options, more) }
	slot := block("", block("raw", with(raw.required())...).holding(kind, "raw"), block("mapping", with(mapping.required())...).holding(kind, "mapping"))
	return []row{
		plain(16, host.required()).of("pcis").when(given("hostpci")).excludes("pci", "pcis"),
		blocks("pci", 16, with(numberRow("id", 16), raw, mapping)...).by("id", "hostpci").of("pcis").when(given("pci")).excludes("pcis"),
		block("pcis", numbered(slot, "pci", "hostpci", 15)...).when(not(given("hostpci", "pci"))),
	}
}
