package libvirt08

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/beevik/etree"
)

// decode reads a definition as the arguments that would give it. Disks are left to
// attachedIn, and networks are known only by name.
func decode(root *etree.Element) domain {
	number := func(text string) uint {
		n, _ := strconv.ParseUint(strings.TrimSpace(text), 10, 0) // anything else is a stylesheet's, and differs
		return uint(n)
	}
	d := domain{
		Name: textAt(root, "name"), Description: textAt(root, "description"), Type: attrAt(root, ".", "type"),
		VCPU: number(textAt(root, "vcpu")), Memory: number(textAt(root, "memory")),
		Arch: attrAt(root, "os/type", "arch"), Machine: attrAt(root, "os/type", "machine"), Emulator: textAt(root, "devices/emulator"),
		Kernel: textAt(root, "os/kernel"), Initrd: textAt(root, "os/initrd"), Cmdline: splitCmdline(textAt(root, "os/cmdline")),
		FwCfgName:   defaultFirmwareConfig,
		Filesystems: mapped(root.FindElements("devices/filesystem"), decodeFilesystem), NICs: mapped(root.FindElements("devices/interface"), decodeNIC),
		Consoles: mapped(root.FindElements("devices/console"), decodeConsole),
	}
	if attrAt(root, "memory", "unit") != "MiB" {
		d.Memory /= 1024
	}
	if mode := attrAt(root, "cpu", "mode"); mode != "" {
		d.CPU = cpus{{mode}}
	}
	if attrAt(root, "os", "firmware") == "" {
		d.Firmware = textAt(root, "os/loader")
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
	if model := attrAt(root, "devices/video/model", "type"); model != "" {
		d.Video = []video{{model}}
	}
	if e := root.FindElement("devices/tpm"); e != nil {
		d.TPM = []tpm{{
			Model: attrAt(e, ".", "model"), Backend: attrAt(e, "backend", "type"), Device: attrAt(e, "backend/device", "path"),
			Secret: attrAt(e, "backend/encryption", "secret"), Version: attrAt(e, "backend", "version"), Persistent: attrAt(e, "backend", "persistent_state") == "yes",
		}}
	}
	d.CloudInit = attrAt(root, "devices/disk[serial='"+cloudInitSerial+"']/source", "file")
	d.Ignition = attrAt(root, "devices/disk[serial='"+ignitionSerial+"']/source", "file")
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
	return filesystem{attrAt(e, ".", "accessmode"), attrAt(e, "source", "dir"), attrAt(e, "target", "dir"), e.SelectElement("readonly") != nil}
}

func decodeNIC(e *etree.Element) nic {
	n := nic{MAC: strings.ToUpper(attrAt(e, "mac", "address"))}
	switch attrAt(e, ".", "type") {
	case "network":
		n.Network = attrAt(e, "source", "network")
	case "bridge":
		n.Bridge = attrAt(e, "source", "bridge")
	case "direct":
		if mode := map[string]*string{"vepa": &n.VEPA, "private": &n.Private, "bridge": &n.Macvtap, "passthrough": &n.Passthrough}[attrAt(e, "source", "mode")]; mode != nil {
			*mode = attrAt(e, "source", "dev")
		}
	}
	return n
}

func decodeConsole(e *etree.Element) console {
	return console{
		Type: cmp.Or(attrAt(e, ".", "type"), "pty"), Path: attrAt(e, "source", "path"),
		Host: cmp.Or(attrAt(e, "source", "host"), "127.0.0.1"), Service: cmp.Or(attrAt(e, "source", "service"), "0"),
		TargetPort: cmp.Or(attrAt(e, "target", "port"), "0"), TargetType: attrAt(e, "target", "type"),
	}
}

func decodeGraphics(e *etree.Element) graphics {
	g := graphics{Type: attrAt(e, ".", "type"), AutoPort: attrAt(e, ".", "autoport") == "yes", ListenType: "none", ListenAddress: "127.0.0.1"}
	g.WebSocket, _ = strconv.Atoi(attrAt(e, ".", "websocket")) // there may be none
	switch kind := attrAt(e, "listen", "type"); kind {
	case "address", "":
		g.ListenType, g.ListenAddress = "address", attrAt(e, "listen", "address")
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
			source: cmp.Or(attrAt(e, "source", "file"), attrAt(e, "source", "dev")), kind: attrAt(e, ".", "type"), device: attrAt(e, ".", "device"),
			dev: attrAt(e, "target", "dev"), bus: attrAt(e, "target", "bus"), format: attrAt(e, "driver", "type"), serial: textAt(e, "serial"), wwn: textAt(e, "wwn"),
		}
		switch a.kind {
		case "volume":
			if a.source, err = s.driver.VolumePath(ctx, attrAt(e, "source", "pool"), attrAt(e, "source", "volume")); err != nil {
				return nil, err
			}
		case "network":
			a.source = networkSource(attrAt(e, "source", "protocol"), attrAt(e, "source/host", "name"), attrAt(e, "source/host", "port"), attrAt(e, "source", "name"))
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
