package doctor

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/size"
)

// leastMemory is less than any cloud image boots with.
const leastMemory = 128 * size.MiB

var (
	// needsV2 matches the images of RHEL 9 and later, and its rebuilds.
	needsV2 = regexp.MustCompile(`(almalinux|alma|rockylinux|rocky|rhel|centos-stream|centos)[-_.a-z]*(9|10)(\D|$)`)
	// lacksSATA matches the images with Debian's cloud kernel.
	lacksSATA = regexp.MustCompile(`debian\S*genericcloud`)
	qcow2Name = regexp.MustCompile(`\.qcow2$|cloudimg\S*\.img$`)
	seedName  = regexp.MustCompile(`cloud-?_?init|cidata|seed`)
)

func (e *exam) checkLibvirtResource(r *project.Resource) {
	switch newer := r.Provider.Dialect == project.Libvirt09; {
	case kind(r) == "cloudinit_disk":
		e.checkSeed(r)
	case hasOwnSchema(r):
	case kind(r) == "volume":
		e.checkVolume(r, newer)
	// A domain in the older syntax has one finding for that.
	case kind(r) == "domain" && newer && !r.Get("disk").IsSet() && !r.Get("network_interface").IsSet():
		e.checkMemory(r, "memory")
		e.checkMemory(r, "current_memory")
		e.checkFirmware(r)
		e.checkCPU(r)
		for _, disk := range r.Get("devices").Each("disks") {
			e.checkDisk(r, disk)
		}
	}
}

func (e *exam) checkVolume(r *project.Resource, newer bool) {
	bytes := r.Get("size")
	if newer {
		bytes = r.Get("capacity")
	}
	n, known := bytes.Number()
	if known && n > 0 && n < float64(size.MiB) && !r.Get("capacity_unit").IsSet() && !r.Get("create", "content").IsSet() {
		// A disk that is smaller than its image cannot boot.
		overlay := r.Get("backing_store").IsSet() || r.Get("base_volume_id").IsSet() || r.Get("base_volume_name").IsSet()
		e.add(worse(overlay), SizeUnit, bytes.At, fmt.Sprintf("%s is %s bytes large.", r.Block(), bytes), setAt(bytes, fmt.Sprintf("Write %s * 1024 * 1024 * 1024 if GiB are meant.", bytes)))
	}
	if !newer && n > 0 && isGiven(r.Get("source")) {
		e.onlyUpstream(SourceAndSize, bytes.At, fmt.Sprintf("%s sets both source and size, which dmacvicar/libvirt refuses.", r.Block()),
			"Keep source on a volume of its own, and give this one size and base_volume_id = that volume's id.")
	}
}

func (e *exam) checkMemory(r *project.Resource, name string) {
	amount, unit := r.Get(name), r.Get(name+"_unit")
	if !amount.IsSet() || !unit.IsKnown() {
		return
	}
	n, known := amount.Number()
	factor := float64(xmldoc.UnitSize(cmp.Or(unit.String(), "KiB")))
	fix := fmt.Sprintf(`Set %s_unit = "MiB".`, name)
	if known && n < 128 {
		fix = fmt.Sprintf(`Set %s_unit = "GiB".`, name)
	}
	switch {
	case factor == 0:
		e.add(Error, MemoryUnit, unit.At, fmt.Sprintf("libvirt does not know the unit %q.", unit), setAt(unit, `Write "MiB" or "GiB".`))
	case !known && !unit.IsSet():
		e.add(Warning, MemoryUnit, amount.At, fmt.Sprintf("%s of %s has no unit, so it counts KiB.", name, r.Block()), fix)
	case !known || n*factor >= float64(leastMemory):
	case !unit.IsSet():
		e.add(Error, MemoryUnit, amount.At, fmt.Sprintf("%s of %s has no unit, so %s means %s, too little to boot.", name, r.Block(), amount, size.Bytes(n*factor)), fix)
	case n*factor < float64(16*size.MiB):
		e.add(Error, MemoryUnit, amount.At, fmt.Sprintf("%s of %s is %s %s, too little to boot.", name, r.Block(), amount, unit), fix)
	}
}

func (e *exam) checkFirmware(r *project.Resource) {
	system := r.Get("os")
	features := system.Get("firmware_info").Each("features")
	var names []string
	for _, feature := range features {
		name, known := feature.Get("name").Text()
		if !known {
			return
		}
		names = append(names, name)
	}
	if !slices.IsSorted(names) {
		e.onlyUpstream(FirmwareOrder, system.Get("firmware_info", "features").At,
			fmt.Sprintf(`libvirt gives the firmware features of %s back in another order, and dmacvicar/libvirt then fails with "inconsistent result".`, r.Block()),
			"List them by name: enrolled-keys before secure-boot.")
	}
	if strings.EqualFold(system.Get("firmware").String(), "efi") && len(names) == 0 && !system.Get("loader").IsSet() && !system.Get("loader_secure").IsSet() {
		e.add(Warning, SecureBoot, system.Get("firmware").At,
			fmt.Sprintf("%s leaves the choice of EFI firmware to libvirt, which prefers Secure Boot with Microsoft's keys. An unsigned kernel or module does not load then.", r.Block()),
			`Add to os: firmware_info = { features = [{ name = "enrolled-keys", enabled = "no" }, { name = "secure-boot", enabled = "no" }] }, or "yes" to ask for it.`)
	}
}

func (e *exam) checkCPU(r *project.Resource) {
	cpu, arch := r.Get("cpu"), r.Get("os", "type_arch")
	mode, model := cpu.Get("mode"), cpu.Get("model")
	basic := (!mode.IsSet() || mode.String() == "custom") && (!model.IsSet() || model.String() == "qemu64" || model.String() == "kvm64")
	if !basic || arch.IsSet() && arch.String() != "x86_64" {
		return
	}
	at, better := cpu.At, "host-passthrough"
	if model.IsSet() {
		at = model.At
	}
	if r.Get("type").String() == "qemu" {
		better = "maximum"
	}
	certain := needsV2.MatchString(e.imagesOf(r))
	effect := "RHEL 9 and its rebuilds do not boot on it"
	if certain {
		effect = "Its image needs x86-64-v2 or later, and does not boot"
	}
	e.add(worse(certain), CPUModel, at, fmt.Sprintf("%s gets the %s CPU, which lacks SSE4 and AES. %s.", r.Block(), cmp.Or(model.String(), "qemu64"), effect),
		fmt.Sprintf("Set cpu = { mode = %q }.", better))
}

func (e *exam) checkDisk(r *project.Resource, disk project.Value) {
	source := sourceOf(disk)
	volume := e.volumeAt(source)
	if isSeed(source, volume) {
		if bus := disk.Get("target", "bus"); strings.EqualFold(bus.String(), "sata") {
			e.add(worse(lacksSATA.MatchString(e.imagesOf(r))), SATASeed, bus.At,
				fmt.Sprintf("The cloud-init seed of %s is on SATA, for which Debian's cloud kernel has no driver. Such a guest boots with no user and no key.", r.Block()),
				`Attach the seed as a disk: drop device = "cdrom", and set target = { dev = "vdb", bus = "virtio" } or the next free name.`)
		}
		return
	}
	isQCOW2 := qcow2Name.MatchString(strings.ToLower(source.String()))
	if volume != nil {
		format := volume.Get("target", "format", "type")
		isQCOW2 = strings.EqualFold(format.String(), "qcow2") || !format.IsSet() &&
			(volume.Get("backing_store").IsSet() || qcow2Name.MatchString(strings.ToLower(volume.Get("create", "content", "url").String())))
	}
	const fix = `Set driver = { name = "qemu", type = "qcow2" } on this disk.`
	switch driver := disk.Get("driver", "type"); {
	case !isQCOW2:
	case !driver.IsSet():
		e.add(Error, DiskDriver, driver.At, fmt.Sprintf("A qcow2 disk of %s has no driver type, so libvirt presents the file as raw, and the guest finds nothing on it.", r.Block()), fix)
	case strings.EqualFold(driver.String(), "raw"):
		e.add(Error, DiskDriver, driver.At, fmt.Sprintf("A qcow2 disk of %s has the driver type raw, so the guest finds nothing on it.", r.Block()), fix)
	}
}

// sourceOf returns the volume's name or the file's path of a disk.
func sourceOf(disk project.Value) project.Value {
	if volume := disk.Get("source", "volume"); volume.IsSet() {
		return volume.Get("volume")
	}
	return disk.Get("source", "file", "file")
}

// volumeAt returns the project's volume that a name or a path stands for, or nil.
func (e *exam) volumeAt(v project.Value) *project.Resource {
	if text, known := v.Text(); known {
		return e.volumes[path.Base(text)]
	}
	candidates := v.Resources()
	if i := slices.IndexFunc(candidates, func(r *project.Resource) bool { return r.Type == "libvirt_volume" }); i >= 0 {
		return candidates[i]
	}
	return nil
}

func isSeed(source project.Value, volume *project.Resource) bool {
	if volume != nil {
		source = volume.Get("create", "content", "url")
	}
	name := strings.ToLower(path.Base(source.String()))
	return seedName.MatchString(name) && strings.HasSuffix(name, ".iso") ||
		slices.ContainsFunc(source.Resources(), func(r *project.Resource) bool { return r.Type == "libvirt_cloudinit_disk" })
}

// imagesOf returns the file names of the images behind a domain's disks, in lower case.
func (e *exam) imagesOf(domain *project.Resource) string {
	const longestChain = 8
	var names []string
	for _, disk := range domain.Get("devices").Each("disks") {
		source := sourceOf(disk)
		for range longestChain {
			volume := e.volumeAt(source)
			if volume == nil {
				break
			}
			if source = volume.Get("backing_store", "path"); !source.IsSet() {
				source = volume.Get("create", "content", "url")
				break
			}
		}
		names = append(names, path.Base(source.String()))
	}
	return strings.ToLower(strings.Join(names, " "))
}

// checkAddressSource finds addresses that are read before the guest has any.
func (e *exam) checkAddressSource(data *project.Resource) {
	if data.Type != "libvirt_domain_interface_addresses" {
		return
	}
	named := data.Get("domain")
	for _, domain := range e.Managed("libvirt_domain") {
		if name, known := named.Text(); !slices.Contains(named.Resources(), domain) && (!known || name != domain.Get("name").String()) {
			continue
		}
		nics := domain.Get("devices").Each("interfaces")
		if len(nics) > 0 && !slices.ContainsFunc(nics, func(nic project.Value) bool { return nic.Get("wait_for_ip").IsSet() }) {
			e.onlyUpstream(AddressWait, named.At, fmt.Sprintf("dmacvicar/libvirt reads %s as soon as %s starts, and so has no address after the first apply.", data.Block(), domain.Block()),
				fmt.Sprintf(`Add wait_for_ip = { source = "lease" } to the interface at %s.`, nics[0].At))
		}
	}
}
