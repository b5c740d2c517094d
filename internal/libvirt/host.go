package libvirt

import (
	"errors"
	"fmt"
	"slices"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

// Accelerator says how new machines run their CPUs.
type Accelerator string

// The accelerators. Auto is KVM where that works, else emulation.
const (
	Auto      Accelerator = "auto"
	KVM       Accelerator = "kvm"
	Emulation Accelerator = "emulation"
)

// libvirt's versions, as it numbers them.
const (
	versionResetNVRAM = 8_001_000
	versionKeptLoader = 9_002_000
	versionBridgeVLAN = 11_000_000
)

// host is what a hypervisor is and can do.
type host struct {
	name    string
	version uint64
	cpus    int
	memory  size.Bytes
	caps    libvirtxml.Caps
}

func readHost(rpc *virt.Libvirt) (h host, err error) {
	if h.name, err = rpc.ConnectGetHostname(); err != nil {
		return h, err
	}
	if h.version, err = rpc.ConnectGetLibVersion(); err != nil {
		return h, err
	}
	_, kib, cpus, _, _, _, _, _, err := rpc.NodeGetInfo()
	if err != nil {
		return h, err
	}
	h.cpus, h.memory = int(cpus), size.Bytes(kib)*size.KiB
	caps, err := rpc.ConnectGetCapabilities()
	if err != nil {
		return h, err
	}
	if err := h.caps.Unmarshal(caps); err != nil {
		return h, err
	}
	if h.caps.Host.CPU == nil {
		return h, errors.New("it does not name its architecture")
	}
	return h, nil
}

func (h host) arch() string { return h.caps.Host.CPU.Arch }

// imageArch is the host's architecture as image publishers spell it.
func (h host) imageArch() string {
	switch h.arch() {
	case "x86_64":
		return "amd64"
	case "aarch64":
		return "arm64"
	}
	return h.arch()
}

func (h host) hasSELinux() bool {
	return slices.ContainsFunc(h.caps.Host.SecModel, func(m libvirtxml.CapsHostSecModel) bool { return m.Name == "selinux" })
}

// offers reports whether the host has this domain type for its own architecture.
func (h host) offers(domainType string) bool {
	return slices.ContainsFunc(h.caps.Guests, func(g libvirtxml.CapsGuest) bool {
		return g.Arch.Name == h.arch() &&
			slices.ContainsFunc(g.Arch.Domains, func(d libvirtxml.CapsGuestDomain) bool { return d.Type == domainType })
	})
}

// platform is the kind of computer that a new machine is.
type platform struct {
	domainType, arch, machineType string
	// emulated says why KVM is not used, unless it is or the user chose so.
	emulated string
}

func (p platform) defaultFirmware() machine.Firmware {
	if p.arch == "aarch64" {
		return machine.EFI
	}
	return machine.BIOS
}

func (c *conn) platform() (platform, error) {
	p := platform{domainType: "qemu", arch: c.host.arch()}
	switch p.arch {
	case "x86_64":
		p.machineType = "q35"
	case "aarch64":
		p.machineType = "virt"
	default:
		return p, fmt.Errorf("%s is a %s host, and guestform makes machines on x86_64 and aarch64 only", c.URL(), p.arch)
	}
	switch hasKVM := c.host.offers("kvm"); {
	case c.cfg.Accelerator == Emulation:
	case c.cfg.Accelerator == KVM && !hasKVM:
		return p, fmt.Errorf(`the accelerator is "kvm", but %s offers no KVM: enable virtualization in its firmware, or use "auto"`, c.URL())
	case !hasKVM:
		p.emulated = "it has no KVM that libvirt may use"
	case c.cfg.Accelerator != KVM && !c.hasVirtualizationFlag():
		p.emulated = "it offers KVM on a CPU without hardware virtualization, where ordinary kernels barely run"
	default:
		p.domainType = "kvm"
	}
	if !c.host.offers(p.domainType) {
		return p, fmt.Errorf("%s has no QEMU for %s: install it there (qemu-system-x86 or qemu-system-arm on Debian, qemu-kvm on Fedora)", c.URL(), p.arch)
	}
	return p, nil
}

// hasVirtualizationFlag looks for VT-x or AMD-V. Software KVMs such as PVM have
// neither, and are far slower than emulation for an unmodified guest.
func (c *conn) hasVirtualizationFlag() bool {
	if c.host.arch() != "x86_64" {
		return true
	}
	// The capabilities leave out the features that the CPU's model implies.
	short, err := c.host.caps.Host.CPU.Marshal()
	if err != nil {
		return true
	}
	full, err := c.rpc.ConnectBaselineCPU([]string{short}, virt.ConnectBaselineCPUExpandFeatures)
	var cpu libvirtxml.DomainCPU
	if err != nil || cpu.Unmarshal(full) != nil {
		return true
	}
	return slices.ContainsFunc(cpu.Features, func(f libvirtxml.DomainCPUFeature) bool {
		return (f.Name == "vmx" || f.Name == "svm") && f.Policy != "disable"
	})
}

// checkHardware refuses CPUs and firmware that the platform lacks. Zero values
// are not checked.
func (c *conn) checkHardware(p platform, cpus int, firmware machine.Firmware) error {
	if cpus <= 1 && firmware == "" {
		return nil
	}
	text, err := c.rpc.ConnectGetDomainCapabilities(nil, []string{p.arch}, []string{p.machineType}, []string{p.domainType}, 0)
	var caps libvirtxml.DomainCaps
	if err == nil {
		err = caps.Unmarshal(text)
	}
	if err != nil {
		return fmt.Errorf("cannot read what machines on %s can have: %w", c.URL(), err)
	}
	if caps.VCPU != nil && cpus > int(caps.VCPU.Max) {
		return machine.Argf("cpus", "%s gives a machine at most %d CPUs, and %d were asked for", c.URL(), caps.VCPU.Max, cpus)
	}
	switch {
	case firmware == machine.BIOS && p.arch == "aarch64":
		return machine.Argf("firmware", `arm64 machines have no BIOS: use "efi"`)
	case firmware == "" || firmware == machine.BIOS || caps.OS == nil:
	case !enumHas(caps.OS.Enums, "firmware", "efi"):
		return machine.Argf("firmware", "%s has no UEFI firmware: install ovmf there (qemu-efi-aarch64 on arm64, edk2 on Fedora)", c.URL())
	case firmware == machine.EFISecure && p.arch == "x86_64" && (caps.OS.Loader == nil || !enumHas(caps.OS.Loader.Enums, "secure", "yes")):
		return machine.Argf("firmware", `%s has no firmware with Secure Boot for %s machines: use "efi"`, c.URL(), p.machineType)
	}
	return nil
}

func enumHas(enums []libvirtxml.DomainCapsEnum, name, value string) bool {
	return slices.ContainsFunc(enums, func(e libvirtxml.DomainCapsEnum) bool {
		return e.Name == name && slices.Contains(e.Values, value)
	})
}

// noteMemory warns of a machine that is larger than its host.
func (c *conn) noteMemory(plan *machine.Plan, spec machine.Spec) {
	if spec.Memory > c.host.memory {
		plan.Notef(fmt.Sprintf("Machine %q has more memory than its host", spec.Name),
			"It asks for %s and %s has %s, so it may fail to start or be killed. Check the unit.", spec.Memory, c.host.name, c.host.memory.Approx())
	}
}
