package libvirt08

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/beevik/etree"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
)

// decode reads a definition as the arguments that would give it. Disks are left to
// attachedIn, and networks are known only by name.
func decode(root *etree.Element) domain {
	number := func(text string) uint {
		n, _ := strconv.ParseUint(strings.TrimSpace(text), 10, 0) // anything else is a stylesheet's, and differs
		return uint(n)
	}
	d := domain{
		Name: xmldoc.TextAt(root, "name"), Description: xmldoc.TextAt(root, "description"), Type: xmldoc.AttrAt(root, ".", "type"),
		VCPU: number(xmldoc.TextAt(root, "vcpu")), Memory: number(xmldoc.TextAt(root, "memory")),
		Arch: xmldoc.AttrAt(root, "os/type", "arch"), Machine: xmldoc.AttrAt(root, "os/type", "machine"), Emulator: xmldoc.TextAt(root, "devices/emulator"),
		Kernel: xmldoc.TextAt(root, "os/kernel"), Initrd: xmldoc.TextAt(root, "os/initrd"), Cmdline: splitCmdline(xmldoc.TextAt(root, "os/cmdline")),
		FwCfgName:   defaultFirmwareConfig,
		Filesystems: mapped(root.FindElements("devices/filesystem"), decodeFilesystem), NICs: mapped(root.FindElements("devices/interface"), decodeNIC),
		Consoles: mapped(root.FindElements("devices/console"), decodeConsole),
	}
	if xmldoc.AttrAt(root, "memory", "unit") != "MiB" {
		d.Memory /= 1024
	}
	if mode := xmldoc.AttrAt(root, "cpu", "mode"); mode != "" {
		d.CPU = cpus{{mode}}
	}
	if xmldoc.AttrAt(root, "os", "firmware") == "" {
		d.Firmware = xmldoc.TextAt(root, "os/loader")
	}
	if e := root.FindElement("os/nvram"); e != nil {
		d.NVRAM = []nvram{{strings.TrimSpace(e.Text()), e.SelectAttrValue("template", "")}}
	}
	if order := mapped(root.FindElements("os/boot"), func(e *etree.Element) string { return e.SelectAttrValue("dev", "") }); len(order) > 0 {
		d.Boot = []bootDevice{{order}}
	}
	if e := root.FindElement("devices/graphics"); e != nil {
		d.Graphics = []graphics{decodeGraphics(e)}
	}
	if model := xmldoc.AttrAt(root, "devices/video/model", "type"); model != "" {
		d.Video = []video{{model}}
	}
	if e := root.FindElement("devices/tpm"); e != nil {
		d.TPM = []tpm{{
			Model: xmldoc.AttrAt(e, ".", "model"), Backend: xmldoc.AttrAt(e, "backend", "type"), Device: xmldoc.AttrAt(e, "backend/device", "path"),
			Secret: xmldoc.AttrAt(e, "backend/encryption", "secret"), Version: xmldoc.AttrAt(e, "backend", "version"), Persistent: xmldoc.AttrAt(e, "backend", "persistent_state") == "yes",
		}}
	}
	d.CloudInit = xmldoc.AttrAt(root, "devices/disk[serial='"+cloudInitSerial+"']/source", "file")
	d.Ignition = xmldoc.AttrAt(root, "devices/disk[serial='"+ignitionSerial+"']/source", "file")
	arguments := mapped(root.FindElements("commandline/arg"), func(e *etree.Element) string { return e.SelectAttrValue("value", "") })
	if i := slices.Index(arguments, "-fw_cfg"); i >= 0 && i+1 < len(arguments) {
		if name, file, found := strings.Cut(arguments[i+1], ",file="); found {
			d.FwCfgName, d.Ignition = strings.TrimPrefix(name, "name="), file
		}
	}
	return d
}

// splitCmdline starts another map where a key comes again.
func splitCmdline(line string) (all []map[string]string) {
	for word := range strings.FieldsSeq(line) {
		key, value, found := strings.Cut(word, "=")
		if !found {
			key, value = "_", word
		}
		if len(all) == 0 || all[len(all)-1][key] != "" {
			all = append(all, map[string]string{})
		}
		all[len(all)-1][key] = value
	}
	return all
}

func decodeFilesystem(e *etree.Element) filesystem {
	return filesystem{xmldoc.AttrAt(e, ".", "accessmode"), xmldoc.AttrAt(e, "source", "dir"), xmldoc.AttrAt(e, "target", "dir"), e.SelectElement("readonly") != nil}
}

func decodeNIC(e *etree.Element) nic {
	n := nic{MAC: strings.ToUpper(xmldoc.AttrAt(e, "mac", "address"))}
	switch xmldoc.AttrAt(e, ".", "type") {
	case "network":
		n.Network = xmldoc.AttrAt(e, "source", "network")
	case "bridge":
		n.Bridge = xmldoc.AttrAt(e, "source", "bridge")
	case "direct":
		if mode := map[string]*string{"vepa": &n.VEPA, "private": &n.Private, "bridge": &n.Macvtap, "passthrough": &n.Passthrough}[xmldoc.AttrAt(e, "source", "mode")]; mode != nil {
			*mode = xmldoc.AttrAt(e, "source", "dev")
		}
	}
	return n
}

func decodeConsole(e *etree.Element) console {
	return console{
		Type: cmp.Or(xmldoc.AttrAt(e, ".", "type"), "pty"), Path: xmldoc.AttrAt(e, "source", "path"),
		Host: cmp.Or(xmldoc.AttrAt(e, "source", "host"), "127.0.0.1"), Service: cmp.Or(xmldoc.AttrAt(e, "source", "service"), "0"),
		TargetPort: cmp.Or(xmldoc.AttrAt(e, "target", "port"), "0"), TargetType: xmldoc.AttrAt(e, "target", "type"),
	}
}

func decodeGraphics(e *etree.Element) graphics {
	g := graphics{Type: xmldoc.AttrAt(e, ".", "type"), AutoPort: xmldoc.AttrAt(e, ".", "autoport") == "yes", ListenType: "none", ListenAddress: "127.0.0.1"}
	g.WebSocket, _ = strconv.Atoi(xmldoc.AttrAt(e, ".", "websocket")) // there may be none
	switch kind := xmldoc.AttrAt(e, "listen", "type"); kind {
	case "address", "":
		g.ListenType, g.ListenAddress = "address", xmldoc.AttrAt(e, "listen", "address")
	case "network", "socket":
		g.ListenType = kind
	default:
		g.AutoPort = true
	}
	return g
}

// attachedIn returns the drives of a definition.
func (s *site) attachedIn(ctx context.Context, root *etree.Element) (drives []drive, err error) {
	for _, e := range root.FindElements("devices/disk") {
		a := drive{
			source: cmp.Or(xmldoc.AttrAt(e, "source", "file"), xmldoc.AttrAt(e, "source", "dev")), kind: xmldoc.AttrAt(e, ".", "type"), device: xmldoc.AttrAt(e, ".", "device"),
			dev: xmldoc.AttrAt(e, "target", "dev"), bus: xmldoc.AttrAt(e, "target", "bus"), format: xmldoc.AttrAt(e, "driver", "type"), serial: xmldoc.TextAt(e, "serial"), wwn: xmldoc.TextAt(e, "wwn"),
		}
		switch a.kind {
		case "volume":
			if a.source, err = s.driver.VolumePath(ctx, xmldoc.AttrAt(e, "source", "pool"), xmldoc.AttrAt(e, "source", "volume")); err != nil {
				return nil, err
			}
		case "network":
			a.source = networkSource(xmldoc.AttrAt(e, "source", "protocol"), xmldoc.AttrAt(e, "source/host", "name"), xmldoc.AttrAt(e, "source/host", "port"), xmldoc.AttrAt(e, "source", "name"))
		}
		drives = append(drives, a)
	}
	return drives, nil
}

// isDisk reports whether a disk block could have made a.
func (a drive) isDisk() bool {
	return a.source != "" && a.serial != cloudInitSerial && a.serial != ignitionSerial
}

// diskOf returns the block that would give a.
func (s *site) diskOf(ctx context.Context, a drive) (disk, error) {
	k := disk{SCSI: a.bus == "scsi", WWN: a.wwn}
	if a.kind == "network" {
		k.URL = a.source
		return k, nil
	}
	v, err := s.volume(ctx, a.source)
	switch {
	case v.Key != "" && a.device != "cdrom":
		k.VolumeID = v.Key
	case a.kind == "block":
		k.BlockDevice = a.source
	default:
		k.File = a.source
	}
	return k, err
}

// meanings covers all that is in the XML but the disks, the NICs and the stylesheet.
func (d domain) meanings() meanings {
	order, words := d.bootOrder(), strings.Fields(strings.Join(d.kernelWords(), " "))
	if slices.Sort(words); len(order) == 0 {
		order = []string{"hd"}
	}
	m := meanings{
		"name": d.Name, "description": d.Description, "type": d.Type, "vcpu": spell(d.VCPU), "memory": spell(d.Memory), "cpu": only(d.CPU).Mode,
		"arch": d.Arch, "machine": d.Machine, "emulator": d.Emulator, "firmware": d.Firmware, "nvram": spell(only(d.NVRAM)),
		"kernel": d.Kernel, "initrd": d.Initrd, "cmdline": spell(words), "boot_device": spell(order),
		"cloudinit": seedKey(d.CloudInit), "coreos_ignition": seedKey(d.Ignition), "fw_cfg_name": "",
		"filesystem": spell(d.Filesystems), "graphics": spell(d.display()), "video": cmp.Or(only(d.Video).Type, "cirrus"),
		"console": spell(mapped(d.Consoles, console.effective)), "tpm": spell(mapped(d.TPM, tpm.effective)),
	}
	if d.Ignition != "" {
		m["fw_cfg_name"] = cmp.Or(d.FwCfgName, defaultFirmwareConfig)
	}
	return m
}

// effective returns t with libvirt's defaults.
func (t tpm) effective() tpm {
	if t.Model = cmp.Or(t.Model, "tpm-tis"); t.Backend == "passthrough" {
		return tpm{Model: t.Model, Backend: t.Backend, Device: cmp.Or(t.Device, "/dev/tpm0")}
	}
	t.Device, t.Version = "", cmp.Or(t.Version, "2.0")
	return t
}

// isVersionOf reports whether a machine type is the other, or what that has stood for.
func isVersionOf(versioned, alias string) bool {
	family := cmp.Or(map[string]string{"pc": "pc-i440fx", "ubuntu": "pc-i440fx", "q35": "pc-q35", "ubuntu-q35": "pc-q35"}[alias], alias)
	return versioned == alias || strings.HasPrefix(versioned, family+"-")
}
