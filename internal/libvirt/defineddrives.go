package libvirt

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/beevik/etree"
	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
)

// longestChain bounds the walk through backing files, which can form a loop.
const longestChain = 64

func (h host) hasAppArmor() bool {
	return slices.ContainsFunc(h.caps.Host.SecModel, func(m libvirtxml.CapsHostSecModel) bool { return m.Name == "apparmor" })
}

// respellDrives has each drive of actual name its file as the declaration does, by
// path or by pool and volume, if the two lead to the same.
func (c *conn) respellDrives(actual, declared *etree.Element) {
	if declared == nil {
		return
	}
	for _, want := range declared.FindElements("./devices/disk") {
		drive, source := findDrive(actual, xmldoc.AttrAt(want, "target", "dev")), want.SelectElement("source")
		if drive == nil || source == nil || drive.SelectElement("source") == nil {
			continue
		}
		have := drive.SelectElement("source")
		if (have.SelectAttr("volume") == nil) == (source.SelectAttr("volume") == nil) {
			continue
		}
		if file := c.sourcePath(source); file != "" && file == c.sourcePath(have) {
			drive.CreateAttr("type", want.SelectAttrValue("type", "file"))
			for _, key := range []string{"file", "dev", "pool", "volume"} {
				if have.RemoveAttr(key); source.SelectAttr(key) != nil {
					have.CreateAttr(key, source.SelectAttrValue(key, ""))
				}
			}
		}
	}
}

// spellOutDrives names each volume by its path, with its backing files, on a host with
// AppArmor: the profile that libvirt generates covers neither a pool's volume nor a chain
// that its generator may not read. Elsewhere a drive stays as it is declared.
func (c *conn) spellOutDrives(def *etree.Element) {
	if !c.host.hasAppArmor() {
		return
	}
	for _, drive := range def.FindElements("./devices/disk") {
		source := drive.SelectElement("source")
		file := c.sourcePath(source)
		if file == "" {
			continue
		}
		v, found := c.volumeAt(file)
		if !found {
			continue
		}
		if source.SelectAttr("volume") != nil {
			kind, key := "file", "file"
			if v.file.block {
				kind, key = "block", "dev"
			}
			drive.CreateAttr("type", kind)
			source.RemoveAttr("pool")
			source.RemoveAttr("volume")
			source.RemoveAttr("mode")
			source.CreateAttr(key, file)
		}
		// A guest can make a raw disk look like an overlay on any host file.
		if xmldoc.AttrAt(drive, "driver", "type") == formatQCOW2 && !slices.Equal(c.chainBelow(v), chainPaths(drive)) {
			drop(drive, "backingStore")
			store := drive
			for _, backing := range c.chainBelow(v) {
				store = add(store, "backingStore", "type", "file")
				add(store, "format", "type", backing.format)
				add(store, "source", "file", backing.path)
			}
		}
	}
}

// chainBelow returns the backing files of v, as far as pools have them. libvirt finds the rest.
func (c *conn) chainBelow(v volume) (chain []diskFile) {
	for found := true; found && v.file.backing != nil && len(chain) < longestChain; v, found = c.volumeAt(v.file.backing.path) {
		chain = append(chain, diskFile{path: v.file.backing.path, format: v.file.backing.format})
		if v.file.backing.format == "raw" {
			// Whatever header libvirt finds in it is a guest's data.
			break
		}
	}
	return chain
}

// chainPaths returns the backing files that a drive names.
func chainPaths(drive *etree.Element) (chain []diskFile) {
	for store := drive.SelectElement("backingStore"); store != nil && store.SelectElement("source") != nil; store = store.SelectElement("backingStore") {
		chain = append(chain, diskFile{path: xmldoc.AttrAt(store, "source", "file"), format: xmldoc.AttrAt(store, "format", "type")})
	}
	return chain
}

// hasStaleChain reports whether a drive of def names other backing files than its
// volume now has, as after that was made again. QEMU would use the old ones.
func (c *conn) hasStaleChain(def *etree.Element) bool {
	return c.host.hasAppArmor() && slices.ContainsFunc(def.FindElements("./devices/disk/backingStore/source/../.."), func(drive *etree.Element) bool {
		v, found := c.volumeAt(c.sourcePath(drive.SelectElement("source")))
		return found && xmldoc.AttrAt(drive, "driver", "type") == formatQCOW2 && !slices.Equal(c.chainBelow(v), chainPaths(drive))
	})
}

// ownLogSuffix ends the name of the console log that we give a declared domain.
func ownLogSuffix(def *etree.Element) string {
	return fmt.Sprintf("-console-%.8s.log", xmldoc.TextAt(def, "uuid"))
}

func isOwnLog(def *etree.Element, file string) bool {
	return strings.HasSuffix(file, ownLogSuffix(def))
}

// ownLog returns the console log that we gave def, or none.
func (c *conn) ownLog(def *etree.Element) volumeRef {
	file := xmldoc.AttrAt(def, "devices/serial/log", "file")
	if !isOwnLog(def, file) {
		return volumeRef{}
	}
	pools, _ := c.listPools()
	if p := poolAt(pools, "", path.Dir(file)); !p.missing {
		return p.ref(path.Base(file))
	}
	return volumeRef{}
}

// keepLog has def's serial port logged, unless it has none or the user logs it. old is the
// file that it had. The log stays out of the project's pools, which must be empty to be deleted.
// A domain runs as well without one, so a pool that cannot be made is no fault.
func (c *conn) keepLog(def *etree.Element, old string) {
	if def.FindElement("./devices/serial/log") != nil || def.FindElement("./devices/console/log") != nil {
		return
	}
	port := def.FindElement("./devices/serial")
	if console := def.FindElement("./devices/console"); port == nil && console != nil && slices.Contains([]string{"", "serial"}, xmldoc.AttrAt(console, "target", "type")) {
		port = console
	}
	if port == nil {
		return
	}
	if !isOwnLog(def, old) {
		p, err := c.logPool()
		if err != nil {
			return
		}
		old = p.path(strings.ReplaceAll(xmldoc.TextAt(def, "name"), "/", "-") + ownLogSuffix(def))
	}
	if setConsoleLog(def, old); port.SelectElement("log") == nil {
		add(port, "log", "file", old, "append", "off")
	}
}
