package libvirt

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/beevik/etree"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/libvirt/xmldoc"
)

const (
	// An unprivileged container's ids start at mappedRoot on the host, above the
	// ranges that useradd, LXD and systemd give out.
	mappedRoot = 1_900_000_000
	mappedIDs  = 65536
	// cpuPeriod is the time, in microseconds, over which a container's CPU use is limited.
	cpuPeriod = 100_000
)

func isContainer(def *etree.Element) bool { return def.SelectAttrValue("type", "") == "lxc" }

// newContainer returns one with no name, CPUs, memory, mounts or NICs, whose first
// process is a shell with these arguments.
func newContainer(args ...string) *etree.Element {
	root := element("domain", "type", "lxc")
	os := add(root, "os")
	add(os, "type").SetText("exe")
	add(os, "init").SetText("/bin/sh")
	for _, arg := range args {
		add(os, "initarg").SetText(arg)
	}
	// Without this, a container that has no NIC is on the host's network.
	add(add(root, "features"), "privnet")
	add(add(root, "devices"), "console", "type", "pty")
	return root
}

func mapIDs(def *etree.Element) {
	idmap := add(def, "idmap")
	for _, tag := range []string{"uid", "gid"} {
		add(idmap, tag, "start", "0", "target", strconv.Itoa(mappedRoot), "count", strconv.Itoa(mappedIDs))
	}
}

// account is a user and a group of the host's.
type account struct{ uid, gid int }

// rootOf returns who a container's root is on the host.
func rootOf(def *etree.Element) (root account) {
	root.uid, _ = strconv.Atoi(xmldoc.AttrAt(def, "idmap/uid[@start='0']", "target"))
	root.gid, _ = strconv.Atoi(xmldoc.AttrAt(def, "idmap/gid[@start='0']", "target"))
	return root
}

// limitCPUs holds a container to the time of this many CPUs. <vcpu> alone does nothing.
func limitCPUs(def *etree.Element, cpus int) {
	tune := child(def, "cputune")
	child(tune, "period").SetText(strconv.Itoa(cpuPeriod))
	child(tune, "quota").SetText(strconv.Itoa(cpus * cpuPeriod))
}

// vethName names the host's end of a container's NIC. A filter needs that name
// before the start, where libvirt would make one up.
func vethName(mac string) string { return "gf" + strings.ReplaceAll(mac, ":", "") }

func mountElement(source, target string, readOnly bool) *etree.Element {
	mount := element("filesystem", "type", "mount")
	add(mount, "source", "dir", source)
	add(mount, "target", "dir", target)
	if readOnly {
		add(mount, "readonly")
	}
	return mount
}

// mounts returns the volume that a container with this marker has at each path.
func (m marker) mounts() map[string]volumeRef {
	mounts := map[string]volumeRef{m.Root.Target: m.Root.Volume, m.Seed.Target: m.Seed.Volume, cloudinit.ContainerLog: m.Console}
	for _, s := range m.Disks {
		mounts[s.Target] = s.Volume
	}
	maps.DeleteFunc(mounts, func(_ string, ref volumeRef) bool { return ref.isZero() })
	return mounts
}

// setMounts turns the mounts that old lists into those of next.
func (c *conn) setMounts(def *etree.Element, old, next marker) error {
	devices, wanted := child(def, "devices"), next.mounts()
	for target, ref := range old.mounts() {
		if mount := findDrive(def, target); mount != nil && wanted[target] != ref {
			devices.RemoveChild(mount)
		}
	}
	for target, ref := range wanted {
		if findDrive(def, target) != nil {
			continue
		}
		p, err := c.lookupPool(ref.Pool)
		if err != nil {
			return err
		}
		source := p.path(ref.Name)
		if isTree(ref.Name) {
			source = path.Join(source, treeContent)
		}
		devices.AddChild(mountElement(source, target, target == cloudinit.ContainerScript))
	}
	// libvirt mounts them in order, and an outer one would hide an inner.
	mounts := devices.SelectElements("filesystem")
	slices.SortStableFunc(mounts, func(a, b *etree.Element) int {
		return strings.Compare(xmldoc.AttrAt(a, "target", "dir"), xmldoc.AttrAt(b, "target", "dir"))
	})
	for _, mount := range mounts {
		devices.AddChild(mount)
	}
	return nil
}
