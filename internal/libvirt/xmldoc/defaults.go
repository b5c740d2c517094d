package xmldoc

import (
	"slices"
	"strings"

	"github.com/beevik/etree"
)

// isFilledIn reports whether libvirt adds e, as it is, to a definition that lacks it.
func isFilledIn(e *etree.Element) bool {
	root := rootOf(e)
	is := func(key string, options ...string) bool {
		v, _ := value(e, key)
		return slices.Contains(options, v)
	}
	if e.Tag == "address" && e.Parent().Parent().Tag == "devices" {
		return true
	}
	switch pathOf(e, text) {
	case "devices/emulator", "devices/controller/model", "devices/controller/target", "devices/serial/target/model", "devices/serial/target":
		return true
	case "currentMemory":
		return Bytes(e) == Bytes(root.SelectElement("memory"))
	case "vcpu":
		return is(text, "1") && is("placement", "", "static") && is("cpuset", "")
	case "on_poweroff", "on_crash":
		return is(text, "destroy")
	case "on_reboot":
		return is(text, "restart")
	case "clock":
		return is("offset", "utc") && len(e.ChildElements()) == 0
	case "cpu":
		return is("mode", "custom") && strings.TrimSpace(TextAt(e, "model")) == "qemu64" && len(e.ChildElements()) == 1
	case "os/boot":
		return is("dev", "hd") && len(e.Parent().SelectElements("boot")) == 1
	case "os/loader":
		return e.Parent().SelectAttr("firmware") != nil
	case "features/smm":
		return AttrAt(root, "os", "firmware") != ""
	case "devices/controller":
		return is("type", "pci", "usb", "sata", "ide", "fdc", "virtio-serial") && !is("model", "none") || is("model", "lsilogic")
	case "devices/input":
		return is("bus", "ps2")
	case "devices/audio":
		return is("id", "1") && is("type", "none", "spice")
	case "devices/memballoon":
		return is("model", "virtio")
	case "devices/watchdog":
		return is("model", "itco")
	case "devices/video":
		return AttrAt(e, "model", "type") == "cirrus" && root.FindElement("./devices/graphics") != nil
	case "devices/console":
		return AttrAt(e, "target", "type") == "serial" && root.FindElement("./devices/serial") != nil
	case "devices/graphics/listen":
		return is("type", "none") || is("type", "address") && is("address", "")
	case "devices/disk/readonly":
		return e.Parent().SelectAttrValue("device", "") == "cdrom"
	case "devices/disk/driver":
		return len(e.Attr) <= 2 && is("name", "qemu") && is("type", "raw", "")
	case "devices/interface/model":
		return is("type", "rtl8139")
	case "devices/disk/backingStore":
		return true
	}
	return false
}

// isIdentity reports whether the value at path is the machine's own. It stays when it leaves the files.
func isIdentity(path string) bool {
	return slices.Contains([]string{
		"uuid", "genid", "os/nvram", "os/type@machine", "os/type@arch", "devices/interface/mac",
		"devices/controller@index", "devices/disk/target@bus", "devices/input@bus", "devices/console/target@port", "devices/serial/target@port",
	}, path)
}

// isDefault reports whether libvirt takes e's value by key when there is none.
func isDefault(e *etree.Element, key string) bool {
	v, _ := value(e, key)
	return key != text && slices.Contains([]string{
		"vcpu@placement=static", "cpu@check=none", "cpu@check=partial", "cpu@match=exact", "cpu@migratable=on", "cpu@mode=custom", "cpu/model@fallback=allow",
		"cpu/topology@dies=1", "cpu/topology@clusters=1", "devices/disk@device=disk", "devices/disk/driver@name=qemu", "devices/disk/driver@cache=default",
		"devices/graphics@autoport=yes", "devices/graphics@port=-1", "devices/graphics@tlsPort=-1", "devices/video/model@heads=1", "devices/video/model@primary=yes",
		"devices/video/model@vram=16384", "devices/video/model@vgamem=16384", "devices/video/model@ram=65536", "devices/video/model@vram=65536",
		"devices/filesystem@accessmode=passthrough", "devices/hostdev@managed=no", "devices/console/target@port=0", "devices/serial/target@port=0",
		"devices/serial@type=pty", "devices/console@type=pty", "devices/disk@type=file", "devices/watchdog@action=reset",
	}, pathOf(e, key)+"="+v)
}

// isDropped reports whether libvirt leaves declared's value by key out of actual, the
// definition's root, although it has taken it in. With text for the key, it is about the element.
func isDropped(declared *etree.Element, key string, actual *etree.Element) bool {
	switch pathOf(declared, key) {
	case "os@firmware", "os/firmware", "os/firmware/feature":
		// The choice of a firmware gives way to the files that were chosen.
		return AttrAt(actual, "os/loader", "type") == "pflash"
	case "devices/graphics@autoport", "devices/graphics@port", "devices/graphics@tlsPort":
		// What listens nowhere has no port.
		return actual.FindElement("./devices/graphics/listen[@type='none']") != nil || isDefault(declared, key)
	case "devices/interface/target", "devices/interface/target@dev":
		return isGeneratedTap(declared.SelectAttrValue("dev", ""))
	case "devices/console/source", "devices/serial/source":
		return declared.Parent().SelectAttrValue("type", "pty") == "pty"
	case "devices/channel/source":
		// libvirt chooses the socket at each start.
		return declared.SelectAttr("path") == nil && declared.SelectAttrValue("mode", "bind") == "bind"
	case "@id":
		return true
	}
	return isDefault(declared, key) || key == text && isEmptyGroup(declared)
}

func isGeneratedTap(name string) bool {
	return slices.ContainsFunc([]string{"vnet", "macvtap", "macvlan"}, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// isGroup reports whether e only holds other settings, which come and go one by one.
func isGroup(e *etree.Element) bool {
	return slices.Contains([]string{"devices", "features", "metadata", "os"}, pathOf(e, text))
}

func isEmptyGroup(e *etree.Element) bool {
	// Unlike <acpi/>, these say nothing by being there.
	blank := slices.Contains([]string{"description", "title", "cmdline", "kernel", "initrd", "driver", "source", "wwn", "cpu"}, e.Tag)
	return len(keys(e))+len(e.ChildElements()) == 0 && (blank || isGroup(e))
}

// Essential returns a copy of a definition without what libvirt would fill in again.
func Essential(actual *etree.Element) *etree.Element {
	lean := actual.Copy()
	var filled []*etree.Element
	for _, e := range lean.FindElements(".//*") {
		if isFilledIn(e) {
			filled = append(filled, e)
		}
	}
	for _, e := range lean.FindElements(".//*") {
		for _, key := range keys(e) {
			if isDefault(e, key) && key != "mode" && key != "device" && key != "type" {
				removeValue(e, key)
			}
		}
	}
	// libvirt repeats a display's first address in the display's own element.
	for _, display := range lean.FindElements("./devices/graphics/listen[@address]/..") {
		display.RemoveAttr("listen")
	}
	for _, e := range filled {
		e.Parent().RemoveChild(e)
	}
	return lean
}
