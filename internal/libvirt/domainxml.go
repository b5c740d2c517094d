package libvirt

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/beevik/etree"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

const (
	// PCIe ports cannot be hot-plugged, and each disk needs one.
	pciePorts     = 14
	agentChannel  = "org.qemu.guest_agent.0"
	qemuNamespace = "http://libvirt.org/schemas/domain/qemu/1.0"
	userModeID    = "guestform-user"
	seedTarget    = "sda"
)

// newDomain returns a machine with no name, CPUs, memory, firmware, drives or NICs.
func newDomain(p platform) *etree.Element {
	root := element("domain", "type", p.domainType)
	os := add(root, "os")
	add(os, "type", "arch", p.arch, "machine", p.machineType).SetText("hvm")
	features := add(root, "features")
	add(features, "acpi")
	if p.domainType == "kvm" {
		add(root, "cpu", "mode", "host-passthrough")
	} else {
		// The default model lacks what x86-64-v2 and v3 distributions need.
		add(root, "cpu", "mode", "maximum")
	}
	add(root, "clock", "offset", "utc")

	devices := add(root, "devices")
	add(devices, "controller", "type", "pci", "index", "0", "model", "pcie-root")
	for range pciePorts {
		add(devices, "controller", "type", "pci", "model", "pcie-root-port")
	}
	// Cloud kernels have no AHCI driver, so the seed's drive is virtio-scsi.
	add(devices, "controller", "type", "scsi", "index", "0", "model", "virtio-scsi")
	add(devices, "serial", "type", "pty")
	add(add(devices, "channel", "type", "unix"), "target", "type", "virtio", "name", agentChannel)
	add(add(devices, "rng", "model", "virtio"), "backend", "model", "random").SetText("/dev/urandom")
	add(devices, "memballoon", "model", "virtio")
	if p.arch == "x86_64" {
		add(features, "apic")
		// Some cloud images' boot loaders reset a machine that has no display.
		add(add(devices, "video"), "model", "type", "vga")
	}
	return root
}

func setCPUs(root *etree.Element, cpus int) {
	vcpu := child(root, "vcpu")
	vcpu.RemoveAttr("current")
	vcpu.SetText(strconv.Itoa(cpus))
	drop(root, "vcpus")
	if isContainer(root) {
		limitCPUs(root, cpus)
	}
	// One socket: some guests ignore CPUs past the first few sockets.
	if topology := root.FindElement("./cpu/topology"); topology != nil {
		topology.Attr = element("", "sockets", "1", "cores", strconv.Itoa(cpus), "threads", "1").Attr
	}
}

func setMemory(root *etree.Element, memory size.Bytes) {
	for _, tag := range []string{"memory", "currentMemory"} {
		e := child(root, tag)
		e.CreateAttr("unit", "KiB")
		e.SetText(strconv.FormatInt(int64(memory/size.KiB), 10))
	}
}

func setFirmware(root *etree.Element, firmware machine.Firmware) {
	os := child(root, "os")
	os.RemoveAttr("firmware")
	drop(os, "firmware", "loader", "nvram", "bios")
	drop(child(root, "features"), "smm")
	if firmware == machine.BIOS {
		// "No bootable device" must reach the console log.
		add(os, "bios", "useserial", "yes")
		return
	}
	secure := "no"
	if firmware == machine.EFISecure {
		secure = "yes"
	}
	os.CreateAttr("firmware", "efi")
	wanted := add(os, "firmware")
	add(wanted, "feature", "enabled", secure, "name", "enrolled-keys")
	add(wanted, "feature", "enabled", secure, "name", "secure-boot")
}

func setDescription(root *etree.Element, description *string) {
	if description != nil {
		child(root, "description").SetText(*description)
	}
}

// setConsoleLog has the first serial port logged to path, anew at each power-on.
func setConsoleLog(root *etree.Element, path string) {
	// libvirt mirrors the port as a console, and refuses a pair that differs.
	for _, port := range []*etree.Element{root.FindElement("./devices/serial"), root.FindElement("./devices/console/target[@type='serial']/..")} {
		if port != nil {
			drop(port, "log")
			add(port, "log", "file", path, "append", "off")
		}
	}
}

// diskFile is what a drive holds.
type diskFile struct {
	path, format string
	block        bool
	backing      *diskFile
}

// setSource points a drive at file. It names files by path, and the backing file
// too, because AppArmor's generated profile covers neither pool references nor
// a chain that it cannot read.
func setSource(drive *etree.Element, file diskFile) {
	drop(drive, "source", "backingStore")
	driver := child(drive, "driver")
	driver.CreateAttr("name", "qemu")
	driver.CreateAttr("type", file.format)
	if file.block {
		drive.CreateAttr("type", "block")
		add(drive, "source", "dev", file.path)
		return
	}
	drive.CreateAttr("type", "file")
	add(drive, "source", "file", file.path)
	if file.backing != nil {
		backing := add(drive, "backingStore", "type", "file")
		add(backing, "format", "type", file.backing.format)
		add(backing, "source", "file", file.backing.path)
		add(backing, "backingStore")
	}
}

// diskElement returns a disk that Linux lists as /dev/disk/by-id/virtio-SERIAL.
func diskElement(target, serial string, file diskFile) *etree.Element {
	disk := element("disk", "device", "disk")
	setSource(disk, file)
	child(disk, "driver").CreateAttr("discard", "unmap")
	add(disk, "target", "dev", target, "bus", "virtio")
	add(disk, "serial").SetText(serial)
	return disk
}

func seedElement(target, path string) *etree.Element {
	drive := element("disk", "device", "cdrom")
	setSource(drive, diskFile{path: path, format: "raw"})
	add(drive, "target", "dev", target, "bus", "scsi")
	add(drive, "readonly")
	return drive
}

// findDrive returns the drive, or a container's mount, with this target, or nil. root may be nil.
func findDrive(root *etree.Element, target string) *etree.Element {
	if root == nil {
		return nil
	}
	for _, drive := range root.FindElements("./devices/disk") {
		if xmldoc.AttrAt(drive, "target", "dev") == target {
			return drive
		}
	}
	for _, mount := range root.FindElements("./devices/filesystem") {
		if isContainer(root) && xmldoc.AttrAt(mount, "target", "dir") == target {
			return mount
		}
	}
	return nil
}

// freeTarget returns the first virtio disk name that none of the definitions uses.
func freeTarget(taken func(target string) bool) string {
	for n := 1; ; n++ {
		target := "vd" + string(rune('a'+n%26))
		if n >= 26 {
			target = "vd" + string(rune('a'+n/26-1)) + target[2:]
		}
		if !taken(target) {
			return target
		}
	}
}

// freePorts counts the devices that can still be hot-plugged into a running domain.
func freePorts(live *etree.Element) int {
	if live.FindElement("./devices/controller[@model='pci-root']") != nil {
		return 31 - len(live.FindElements("./devices/*/address[@type='pci']"))
	}
	free := map[int64]bool{}
	for _, port := range live.FindElements("./devices/controller[@model='pcie-root-port']") {
		index, _ := strconv.ParseInt(port.SelectAttrValue("index", ""), 0, 0)
		free[index] = true
	}
	for _, address := range live.FindElements("./devices/*/address[@type='pci']") {
		bus, _ := strconv.ParseInt(address.SelectAttrValue("bus", ""), 0, 0)
		delete(free, bus)
	}
	return len(free)
}

func findInterface(root *etree.Element, mac string) *etree.Element {
	for _, iface := range root.FindElements("./devices/interface") {
		if xmldoc.AttrAt(iface, "mac", "address") == mac {
			return iface
		}
	}
	return nil
}

// setLinks turns the NICs in old into those in next. One that stays keeps its
// PCI address and whatever else was set on it.
func setLinks(root *etree.Element, old, next []link) {
	devices := child(root, "devices")
	for _, l := range old {
		stays := slices.ContainsFunc(next, func(n link) bool { return n.MAC == l.MAC && !n.userMode() })
		if iface := findInterface(root, l.MAC); iface != nil && !stays {
			devices.RemoveChild(iface)
		}
	}
	dropUserMode(root)
	for _, l := range next {
		iface := findInterface(root, l.MAC)
		switch {
		case l.userMode():
			addUserMode(root, l)
			continue
		case iface == nil:
			iface = add(devices, "interface")
			add(iface, "mac", "address", l.MAC)
			if isContainer(root) {
				add(iface, "target", "dev", vethName(l.MAC))
			} else {
				add(iface, "model", "type", "virtio")
			}
		case slices.ContainsFunc(old, l.samePlug):
			continue
		}
		drop(iface, "source", "vlan")
		if l.Bridge != "" {
			iface.CreateAttr("type", "bridge")
			add(iface, "source", "bridge", l.Bridge)
		} else {
			iface.CreateAttr("type", "network")
			add(iface, "source", "network", l.Network)
		}
		if l.VLAN != 0 {
			add(add(iface, "vlan"), "tag", "id", strconv.Itoa(l.VLAN))
		}
	}
}

// addUserMode adds a NIC as QEMU arguments. libvirt's own user-mode interface
// forwards ports only through passt, which many hosts lack, and a forward added
// through the monitor would be gone after a start that guestform did not make.
func addUserMode(root *etree.Element, l link) {
	root.CreateAttr("xmlns:qemu", qemuNamespace)
	line := child(root, "qemu:commandline")
	for _, arg := range []string{
		"-netdev", fmt.Sprintf("user,id=%s,hostfwd=tcp:127.0.0.1:%d-:22", userModeID, l.SSHPort),
		// libvirt fills the root bus from its first slot, and does not know of this one.
		"-device", fmt.Sprintf("virtio-net-pci,netdev=%s,mac=%s,addr=0x10,romfile=", userModeID, l.MAC),
	} {
		add(line, "qemu:arg", "value", arg)
	}
}

func dropUserMode(root *etree.Element) {
	args := root.FindElements("./qemu:commandline/qemu:arg")
	for i, arg := range args {
		if i > 0 && strings.Contains(arg.SelectAttrValue("value", ""), "="+userModeID+",") {
			line := arg.Parent()
			line.RemoveChild(args[i-1])
			line.RemoveChild(arg)
		}
	}
}
