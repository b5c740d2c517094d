package libvirt08

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/beevik/etree"
	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/provider/virtshared"
)

// definition returns the domain's XML after its stylesheet.
func (s *site) definition(ctx context.Context, d domain) (string, error) {
	text, err := s.render(ctx, d)
	if err == nil {
		text, err = virtshared.Transform(ctx, only(d.XML).XSLT, text)
	}
	if err != nil {
		return "", err
	}
	return withoutIDE(text)
}

// withoutIDE moves to SATA the CD-ROMs of a q35 machine, which has no IDE.
func withoutIDE(text string) (string, error) {
	root, err := parseXML(text)
	if err != nil || !strings.Contains(xmldoc.AttrAt(root, "os/type", "machine"), "q35") {
		return text, err
	}
	for _, target := range root.FindElements("devices/disk[@device='cdrom']/target[@bus='ide']") {
		i := max(0, indexOfDrive(target.SelectAttrValue("dev", "")))
		for root.FindElement("devices/disk/target[@dev='"+driveName("sd", i)+"']") != nil {
			i++
		}
		target.CreateAttr("bus", "sata")
		target.CreateAttr("dev", driveName("sd", i))
	}
	return etree.NewDocumentWithRoot(root).WriteToString()
}

// render returns the XML that a stylesheet sees. Public stylesheets depend on its shape.
func (s *site) render(ctx context.Context, d domain) (string, error) {
	arch, err := s.driver.Architecture(ctx, d.Arch)
	if err != nil {
		return "", err
	}
	def := libvirtxml.Domain{
		Type: cmp.Or(os.Getenv("TERRAFORM_LIBVIRT_TEST_DOMAIN_TYPE"), d.Type), Name: d.Name, Description: d.Description,
		Memory: &libvirtxml.DomainMemory{Value: d.Memory, Unit: "MiB"}, VCPU: &libvirtxml.DomainVCPU{Value: d.VCPU},
		CPU: &libvirtxml.DomainCPU{Mode: only(d.CPU).Mode}, OS: d.system(arch.Name),
		Devices: &libvirtxml.DomainDeviceList{
			Emulator: cmp.Or(d.Emulator, arch.Emulator),
			Channels: []libvirtxml.DomainChannel{{
				Source: &libvirtxml.DomainChardevSource{UNIX: &libvirtxml.DomainChardevSourceUNIX{}},
				Target: &libvirtxml.DomainChannelTarget{VirtIO: &libvirtxml.DomainChannelTargetVirtIO{Name: "org.qemu.guest_agent.0"}},
			}},
			RNGs: []libvirtxml.DomainRNG{{Model: "virtio", Backend: &libvirtxml.DomainRNGBackend{
				Random: &libvirtxml.DomainRNGBackendRandom{Device: cmp.Or(os.Getenv("TF_LIBVIRT_RNG_DEV"), "/dev/urandom")},
			}}},
			Filesystems: mapped(d.Filesystems, filesystem.element), Interfaces: mapped(d.NICs, nic.element),
			Consoles: mapped(d.Consoles, console.element), TPMs: mapped(d.TPM, tpm.element),
			Videos: mapped(d.Video, func(v video) libvirtxml.DomainVideo {
				return libvirtxml.DomainVideo{Model: libvirtxml.DomainVideoModel{Type: v.Type}}
			}),
		},
	}
	if arch.Name != "s390x" {
		def.Features = &libvirtxml.DomainFeatureList{PAE: &libvirtxml.DomainFeature{}, ACPI: &libvirtxml.DomainFeature{}, APIC: &libvirtxml.DomainFeatureAPIC{}}
	}
	if host, err := s.driver.Architecture(ctx, ""); err != nil || hasDisplay(host.Name) {
		def.Devices.Graphics = []libvirtxml.DomainGraphic{d.display().element()}
	}
	if d.Ignition != "" && hasFirmwareConfig(arch.Name) {
		def.QEMUCommandline = &libvirtxml.DomainQEMUCommandline{Args: []libvirtxml.DomainQEMUCommandlineArg{
			{Value: "-fw_cfg"}, {Value: "name=" + cmp.Or(d.FwCfgName, defaultFirmwareConfig) + ",file=" + seedKey(d.Ignition)},
		}}
	}
	if def.Devices.Disks, err = s.drives(ctx, d, arch.Name); err != nil {
		return "", err
	}
	if slices.ContainsFunc(d.Disks, func(k disk) bool { return k.SCSI }) {
		def.Devices.Controllers = []libvirtxml.DomainController{{Type: "scsi", Model: "virtio-scsi"}}
	}
	return def.Marshal()
}

func mapped[A, B any](items []A, convert func(A) B) (all []B) {
	for _, item := range items {
		all = append(all, convert(item))
	}
	return all
}

// hasFirmwareConfig reports whether QEMU has fw_cfg for an architecture.
func hasFirmwareConfig(arch string) bool {
	return !strings.HasPrefix(arch, "s390") && !strings.HasPrefix(arch, "ppc64")
}

// hasDisplay reports whether upstream gives graphics to the domains of such a host.
func hasDisplay(arch string) bool { return arch != "aarch64" && hasFirmwareConfig(arch) }

func defaultMachine(arch string) string {
	return map[string]string{
		"x86_64": "pc", "i686": "pc", "aarch64": "virt", "armv7l": "virt", "s390x": "s390-ccw-virtio", "ppc64": "pseries", "ppc64le": "pseries",
	}[arch]
}

func (d domain) system(arch string) *libvirtxml.DomainOS {
	system := &libvirtxml.DomainOS{
		Type:   &libvirtxml.DomainOSType{Type: "hvm", Arch: arch, Machine: cmp.Or(d.Machine, defaultMachine(arch))},
		Kernel: d.Kernel, Initrd: d.Initrd, Cmdline: strings.Join(d.kernelWords(), " "),
		BootDevices: mapped(d.bootOrder(), func(dev string) libvirtxml.DomainBootDevice { return libvirtxml.DomainBootDevice{Dev: dev} }),
	}
	if d.Firmware != "" {
		system.Loader = &libvirtxml.DomainLoader{Path: d.Firmware, Readonly: "yes", Type: "pflash", Secure: "no"}
		if variables := only(d.NVRAM); variables != (nvram{}) {
			system.NVRam = &libvirtxml.DomainNVRam{NVRam: variables.File, Template: variables.Template}
		}
	} else if arch == "aarch64" {
		system.Firmware = "efi"
	}
	return system
}

// kernelWords are sorted, as upstream has them. The key "_" is for words without a value.
func (d domain) kernelWords() (words []string) {
	for _, pairs := range d.Cmdline {
		for key, value := range pairs {
			words = append(words, strings.TrimPrefix(key+"="+value, "_="))
		}
	}
	slices.Sort(words)
	return words
}

func (d domain) bootOrder() (order []string) {
	for _, block := range d.Boot {
		order = append(order, block.Dev...)
	}
	return order
}

// display returns the graphics that the domain has, without what is of no effect.
func (d domain) display() graphics {
	if len(d.Graphics) == 0 {
		return graphics{Type: "spice", AutoPort: true}
	}
	g := d.Graphics[0]
	if g.ListenType == "address" && g.ListenAddress == "" {
		// That is libvirt's default.
		g.ListenType = ""
	} else if !slices.Contains([]string{"address", "network", "socket"}, g.ListenType) {
		// What listens nowhere has no port to choose.
		g.ListenType, g.AutoPort = "none", true
	}
	if g.ListenType != "address" {
		g.ListenAddress = ""
	}
	if g.Type != "vnc" {
		g.WebSocket = 0
	}
	return g
}

func (g graphics) element() libvirtxml.DomainGraphic {
	listeners := map[string][]libvirtxml.DomainGraphicListener{
		"address": {{Address: &libvirtxml.DomainGraphicListenerAddress{Address: g.ListenAddress}}},
		"none":    {{}},
		"network": {{Network: &libvirtxml.DomainGraphicListenerNetwork{}}},
		"socket":  {{Socket: &libvirtxml.DomainGraphicListenerSocket{}}},
	}[g.ListenType]
	if g.Type == "vnc" {
		return libvirtxml.DomainGraphic{VNC: &libvirtxml.DomainGraphicVNC{AutoPort: yesNo(g.AutoPort), WebSocket: g.WebSocket, Listeners: listeners}}
	}
	return libvirtxml.DomainGraphic{Spice: &libvirtxml.DomainGraphicSpice{AutoPort: yesNo(g.AutoPort), Listeners: listeners}}
}

func (f filesystem) element() libvirtxml.DomainFilesystem {
	e := libvirtxml.DomainFilesystem{
		AccessMode: cmp.Or(f.AccessMode, "mapped"), Target: &libvirtxml.DomainFilesystemTarget{Dir: f.Target},
		Source: &libvirtxml.DomainFilesystemSource{Mount: &libvirtxml.DomainFilesystemSourceMount{Dir: f.Source}},
	}
	if f.ReadOnly {
		e.ReadOnly = &libvirtxml.DomainFilesystemReadOnly{}
	}
	return e
}

// plug is what a NIC is connected to: a network, a bridge, or a host's device in one of macvtap's modes.
type plug struct{ kind, name string }

const (
	toNetwork = "network"
	toBridge  = "host bridge"
)

// plug returns the first that n has, in upstream's order.
func (n nic) plug() plug {
	for _, p := range []plug{
		{toNetwork, cmp.Or(n.Network, n.NetworkID)}, {toBridge, n.Bridge},
		{"vepa", n.VEPA}, {"private", n.Private}, {"bridge", n.Macvtap}, {"passthrough", n.Passthrough},
	} {
		if p.name != "" {
			return p
		}
	}
	return plug{}
}

func (n nic) element() libvirtxml.DomainInterface {
	e := libvirtxml.DomainInterface{Model: &libvirtxml.DomainInterfaceModel{Type: "virtio"}}
	if n.MAC != "" {
		e.MAC = &libvirtxml.DomainInterfaceMAC{Address: strings.ToUpper(n.MAC)}
	}
	switch p := n.plug(); p.kind {
	case "":
	case toNetwork:
		e.Source = &libvirtxml.DomainInterfaceSource{Network: &libvirtxml.DomainInterfaceSourceNetwork{Network: p.name}}
	case toBridge:
		e.Source = &libvirtxml.DomainInterfaceSource{Bridge: &libvirtxml.DomainInterfaceSourceBridge{Bridge: p.name}}
	default:
		e.Source = &libvirtxml.DomainInterfaceSource{Direct: &libvirtxml.DomainInterfaceSourceDirect{Dev: p.name, Mode: p.kind}}
	}
	return e
}

// effective returns c as libvirt keeps it. That numbers the consoles by itself, and upstream
// takes any type but tcp and pty for a device, or for pty if there is no path.
func (c console) effective() console {
	kept := console{Type: "pty", TargetType: cmp.Or(c.TargetType, "serial")}
	if c.Type == "tcp" {
		kept.Type, kept.Host, kept.Service = c.Type, c.Host, c.Service
	} else if c.Type != "pty" && c.Path != "" {
		kept.Type, kept.Path = "dev", c.Path
	}
	return kept
}

func (c console) element() libvirtxml.DomainConsole {
	port, _ := strconv.ParseUint(c.TargetPort, 10, 16) // the schema has checked it
	e := libvirtxml.DomainConsole{Target: &libvirtxml.DomainConsoleTarget{Type: c.TargetType, Port: new(uint(port))}}
	switch kind := c.effective().Type; {
	case kind == "tcp":
		e.Source = &libvirtxml.DomainChardevSource{TCP: &libvirtxml.DomainChardevSourceTCP{Mode: "bind", Host: c.Host, Service: c.Service}}
		e.Protocol = &libvirtxml.DomainChardevProtocol{Type: "telnet"}
	case kind == "dev":
		e.Source = &libvirtxml.DomainChardevSource{Dev: &libvirtxml.DomainChardevSourceDev{Path: c.Path}}
	case c.Path != "":
		e.Source = &libvirtxml.DomainChardevSource{Pty: &libvirtxml.DomainChardevSourcePty{Path: c.Path}}
	}
	return e
}

func (t tpm) element() libvirtxml.DomainTPM {
	e := libvirtxml.DomainTPM{Model: t.Model, Backend: &libvirtxml.DomainTPMBackend{}}
	if t.Backend == "passthrough" {
		if e.Backend.Passthrough = (&libvirtxml.DomainTPMBackendPassthrough{}); t.Device != "" {
			e.Backend.Passthrough.Device = &libvirtxml.DomainTPMBackendDevice{Path: t.Device}
		}
		return e
	}
	if e.Backend.Emulator = (&libvirtxml.DomainTPMBackendEmulator{Version: t.Version}); t.Secret != "" {
		e.Backend.Emulator.Encryption = &libvirtxml.DomainTPMBackendEncryption{Secret: t.Secret}
	}
	if t.Persistent {
		e.Backend.Emulator.PersistentState = "yes"
	}
	return e
}
