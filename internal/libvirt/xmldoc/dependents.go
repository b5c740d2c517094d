package xmldoc

import (
	"slices"
	"strings"

	"github.com/beevik/etree"
)

// chipset is the path of an edit that changes a machine's whole family.
const chipset = "os/type@machine/family"

// dependents returns what libvirt has filled in, or made, for the old value at a path.
// They are paths from the edited device, or from the root if they start with a slash.
func dependents(path string) []string {
	under := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(p string) bool {
			return path == p || strings.HasPrefix(path, p+"/") || strings.HasPrefix(path, p+"@")
		})
	}
	switch {
	case path == chipset:
		return []string{"/devices/*/address", "/devices/controller", "/devices/watchdog[@model='itco']"}
	case path == "@type", path == "os/type@arch":
		return []string{"/devices/emulator"}
	case under("memory"):
		return []string{"/currentMemory"}
	case under("vcpu"):
		return []string{"/vcpus", "/cpu/topology", "@current"}
	case path == "cpu@mode":
		return []string{"model", "vendor", "@match", "@check", "@migratable"}
	case under("os@firmware", "os/firmware"):
		return []string{"loader", "firmware", "nvram@template", "nvram@templateFormat", "/features/smm"}
	case under("devices/disk/source", "devices/disk@type", "devices/disk/driver@type"):
		return []string{"backingStore"}
	case under("devices/disk/target", "devices/disk@device", "devices/interface/model", "devices/controller@model"):
		return []string{"address"}
	case under("devices/interface@type"):
		return []string{"source@network", "source@bridge", "source@dev", "source@mode", "target"}
	case under("devices/video/model@type"):
		return []string{"model@ram", "model@vram", "model@vgamem", "address"}
	case under("devices/graphics@listen"):
		return []string{"listen"}
	case under("devices/graphics/listen"):
		return []string{"@listen"}
	case under("devices/serial/target@type"):
		return []string{"target/model", "address"}
	}
	return nil
}

// release drops the dependents of an edit that the declaration does not have.
func (m *merger) release(edit Edit) {
	for _, dependent := range dependents(edit.Path) {
		from := edit.Within
		if strings.HasPrefix(dependent, "/") {
			from = m.root
		}
		path, key := "./"+strings.TrimPrefix(dependent, "/"), text
		if at := strings.LastIndex(path, "@"); at >= 0 && !strings.HasSuffix(path, "]") {
			path, key = strings.TrimSuffix(path[:at], "/"), path[at+1:]
		}
		for _, e := range from.FindElements(path) {
			if _, wanted := value(m.declared[e], key); key != text && !wanted {
				e.RemoveAttr(key)
			} else if key == text && m.declared[e] == nil && (e.Tag != "controller" || isFilledIn(e)) {
				e.Parent().RemoveChild(e)
			}
		}
	}
}

// restore gives an edited part what is still declared of it, and libvirt had dropped for the
// sake of its old values: the ports of a display that listened nowhere, or the choice of a
// firmware whose loader was named.
func (m *merger) restore(e *etree.Element) {
	want := m.declared[e]
	if want == nil || e.Tag != "graphics" && (e.Tag != "os" || e.SelectElement("loader") != nil) {
		return
	}
	for _, key := range keys(want) {
		if _, has := value(e, key); !has {
			copyValue(e, want, key)
		}
	}
	if wishes := want.SelectElement("firmware"); wishes != nil && e.SelectElement("firmware") == nil {
		addCopy(e, wishes)
	}
}

// reconcileDevices drops what libvirt has filled in, and would now refuse or prefer to what is declared.
func (m *merger) reconcileDevices() {
	edited := func(prefix string) bool {
		return slices.ContainsFunc(m.edits, func(e Edit) bool { return strings.HasPrefix(e.Path, prefix) })
	}
	has := func(path string) bool { return m.root.FindElement(path) != nil }
	for path, stale := range map[string]bool{
		"./os/boot":                      has("./devices/*/boot"),
		"./os/nvram":                     edited("os") && !has("./os[@firmware='efi']") && !has("./os/loader"),
		"./devices/audio[@type='spice']": !has("./devices/graphics[@type='spice']"),
		"./devices/video/model[@type='cirrus']/..":    edited("devices/graphics") && !has("./devices/graphics"),
		"./devices/serial[1]":                         edited("devices/console"),
		"./devices/console/target[@type='serial']/..": edited("devices/serial"),
	} {
		for _, e := range m.root.FindElements(path) {
			if stale && m.declared[e] == nil {
				e.Parent().RemoveChild(e)
			}
		}
	}
}
