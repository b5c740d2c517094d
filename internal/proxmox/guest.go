package proxmox

import (
	"cmp"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/size"
)

// What Proxmox gives a guest whose configuration is silent.
const impliedMemory = 512 * size.MiB

var (
	netKey    = regexp.MustCompile(`^net\d+$`)
	diskKey   = regexp.MustCompile(`^((scsi|virtio|sata|ide|mp)\d+|rootfs)$`)
	unusedKey = regexp.MustCompile(`^unused\d+$`)
	// volumeKey matches every key that can hold a volume.
	volumeKey = regexp.MustCompile(`^((scsi|virtio|sata|ide|mp|unused|efidisk|tpmstate)\d+|rootfs)$`)
	macValue  = regexp.MustCompile(`^[0-9A-Fa-f]{2}(:[0-9A-Fa-f]{2}){5}$`)
)

// guest is a VM or container as it was when read. Its methods do no I/O.
type guest struct {
	place
	// config is what is in force, without pending changes.
	config api.Object
	notes  string
	// marker is worked out from config when the guest has none of its own.
	marker marker
	handle string
	status
}

// status is what a guest's configuration does not say.
type status struct {
	state  machine.State
	uptime time.Duration
	ha     bool
	pool   string
	// haEntry is read only for a dialect.
	haEntry HA
}

// newGuest returns a guest even with an error, which is about its marker.
func newGuest(at place, config api.Object) (*guest, error) {
	g := &guest{place: at, config: config}
	notes, data := splitDescription(config["description"])
	mark, marked, err := readMarker(data, at.id())
	g.notes, g.marker = notes, mark
	if !marked || g.isVM() && g.isCopy() {
		g.marker = g.inferMarker()
	} else if mark.Incomplete && mark.Root == "" {
		// A fresh clone has the boot disk and the NICs of its template.
		g.marker.Root, g.marker.Links = g.bootDisk(), g.allLinks()
		// If that was once a machine, the guest would also read its seed.
		for _, key := range keysLike(config, diskKey) {
			if g.drive(key).options["serial"] == seedSerial {
				g.marker.Seed.Key = key
			}
		}
	}
	g.handle = g.ownHandle()
	return g, err
}

// usableName matches the serial numbers that can name a disk in a configuration.
var usableName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,19}$`)

// inferMarker describes a guest made elsewhere.
func (g *guest) inferMarker() marker {
	m := marker{Adopted: true, Root: g.bootDisk(), Disks: map[string]slot{}, Links: g.allLinks()}
	m.Image, m.Linked = machine.UnknownImage, g.drive(m.Root).isLinked()
	m.Settings.Tags = slices.Compact(slices.Sorted(slices.Values(g.config.List("tags"))))
	m.Seed.User = strings.TrimSpace(g.config["ciuser"])
	if !g.isVM() {
		m.Seed.User = machine.ContainerUser
	}
	for _, key := range keysLike(g.config, diskKey) {
		disk := g.drive(key)
		if key == m.Root || !disk.isDisk() || disk.options["serial"] == seedSerial {
			continue
		}
		s, name := slot{Key: key, Volume: disk.volume}, cmp.Or(disk.options["serial"], key)
		if disk.owner() != g.vmid {
			s.Attached = disk.volume
		}
		// A serial such as "scsi2" could take the name that a later disk falls back on.
		if _, taken := m.Disks[name]; taken || !usableName.MatchString(name) || name == "root" || diskKey.MatchString(name) {
			name = key
		}
		m.Disks[name] = s
	}
	return m
}

// keysLike returns the matching keys, with net2 before net10.
func keysLike(config api.Object, pattern *regexp.Regexp) []string {
	keys := slices.DeleteFunc(slices.Collect(maps.Keys(config)), func(key string) bool { return !pattern.MatchString(key) })
	slices.SortFunc(keys, func(a, b string) int {
		return cmp.Or(strings.Compare(busOf(a), busOf(b)), len(a)-len(b), strings.Compare(a, b))
	})
	return keys
}

func busOf(key string) string { return strings.TrimRight(key, "0123456789") }

func sortedNames[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func (g *guest) nameKey() string {
	if g.isVM() {
		return "name"
	}
	return "hostname"
}

func (g *guest) name() string { return g.config[g.nameKey()] }

func (g *guest) isTemplate() bool { return g.config.Bool("template") }

// isShell reports whether the guest is being made, restored or destroyed, and so
// shows nothing of its own.
func (g *guest) isShell() bool {
	// One that boots from the network has no disk at other times either.
	whole := []string{"", "backup", "migrate", "snapshot", "snapshot-delete", "suspended", "suspending"}
	return g.marker.Token == "" && !slices.Contains(whole, g.config["lock"]) && g.bootDisk() == ""
}

// bootDisk returns the key of the disk that the guest starts from, if it has one.
func (g *guest) bootDisk() string {
	order := api.ParseProperties(g.config["boot"], "legacy").List("order")
	for _, key := range slices.Concat(order, []string{"rootfs", g.config["bootdisk"], "scsi0", "virtio0"}, keysLike(g.config, diskKey)) {
		if diskKey.MatchString(key) && g.drive(key).isDisk() {
			return key
		}
	}
	return ""
}

// dataDisks returns the marker's slots that hold the disk they should.
func (g *guest) dataDisks() map[string]slot {
	slots := map[string]slot{}
	for name, s := range g.marker.Disks {
		disk := g.drive(s.Key)
		if disk.isDisk() && (s.Serial == "" || s.Serial == disk.options["serial"] || s.Volume == disk.volume) {
			slots[name] = s
		}
	}
	return slots
}

// readLink returns what the configuration says of a NIC.
func (g *guest) readLink(key string) link {
	options := api.ParseProperties(g.config[key], "model")
	l := link{Key: key, Bridge: options["bridge"], VLAN: int(options.Int("tag"))}
	for _, value := range options {
		if macValue.MatchString(value) {
			l.MAC = strings.ToLower(value)
		}
	}
	if !g.isVM() {
		l.Address, l.Gateway = staticAddress(options)
	}
	return l
}

func staticAddress(options api.Object) (netip.Prefix, netip.Addr) {
	for _, version := range []string{"", "6"} {
		if address, err := netip.ParsePrefix(options["ip"+version]); err == nil {
			gateway, _ := netip.ParseAddr(options["gw"+version])
			return address, gateway
		} else if options["ip"+version] == "dhcp" {
			break
		}
	}
	return netip.Prefix{}, netip.Addr{}
}

func (g *guest) allLinks() []link {
	var links []link
	for _, key := range keysLike(g.config, netKey) {
		links = append(links, g.readLink(key))
	}
	return links
}

// links returns the NICs that guestform manages, as they are plugged in now.
func (g *guest) links() []link {
	var links []link
	for _, known := range g.marker.Links {
		if g.config[known.Key] == "" {
			continue
		}
		now := g.readLink(known.Key)
		if now.Bridge == known.Bridge {
			now.Network, now.Default, now.Net, now.Tunnel = known.Network, known.Default, known.Net, known.Tunnel
		}
		if g.isVM() {
			now.Address, now.Gateway = known.Address, known.Gateway
		}
		now.Implied = known.Implied && now.Gateway == known.Gateway
		links = append(links, now)
	}
	return links
}

func (g *guest) cpus() int {
	if !g.isVM() {
		// Zero is a container without a limit.
		return int(g.config.Int("cores"))
	}
	return int(cmp.Or(g.config.Int("vcpus"), max(g.config.Int("cores"), 1)*max(g.config.Int("sockets"), 1)))
}

func (g *guest) memory() size.Bytes {
	return cmp.Or(size.Bytes(api.ParseProperties(g.config["memory"], "current").Int("current"))*size.MiB, impliedMemory)
}

func (g *guest) firmware() machine.Firmware {
	switch {
	case !g.isVM():
		return ""
	case g.config["bios"] != "ovmf":
		return machine.BIOS
	case g.drive(efiKey).options.Bool("pre-enrolled-keys"):
		return machine.EFISecure
	}
	return machine.EFI
}

func (g *guest) dns() []netip.Addr {
	if g.isVM() {
		return g.marker.DNS
	}
	var servers []netip.Addr
	for _, text := range g.config.List("nameserver") {
		if addr, err := netip.ParseAddr(text); err == nil {
			servers = append(servers, addr)
		}
	}
	return servers
}

// raw returns the escape hatch's keys, as the user spelt those that are unchanged.
func (g *guest) raw() map[string]string {
	if len(g.marker.Raw) == 0 {
		return nil
	}
	keys := map[string]string{}
	for key, known := range g.marker.Raw {
		switch now, set := g.config[key]; {
		case set && (now == cmp.Or(known.Stored, known.Value) || key == tpmKey):
			keys[key] = known.Value
		case set:
			keys[key] = now
		}
	}
	return keys
}

func hasTag(tags []string, tag string) bool {
	return slices.ContainsFunc(tags, func(other string) bool { return strings.EqualFold(tag, other) })
}

// spec returns what g is, in the terms that the user writes.
func (g *guest) spec() machine.Spec {
	m, root := g.marker, g.drive(g.marker.Root)
	spec := machine.Spec{
		Name: g.name(), Kind: g.kind, Image: m.Image, CPUs: g.cpus(), Memory: g.memory(),
		Disk: root.size(), Disks: map[string]machine.Disk{}, Storage: root.storage(),
		Firmware: g.firmware(), Linked: m.Linked, DNS: g.dns(), Firewall: m.Firewall,
		Running: g.state == machine.Running, Autostart: new(g.config.Bool("onboot")), Description: new(g.notes),
		Proxmox: g.raw(), Nodes: m.Nodes, Spread: m.Spread, HA: g.ha, Pool: g.pool, VMID: g.vmid,
		Privileged: !g.isVM() && !g.config.Bool("unprivileged"), Settings: m.Settings,
	}
	spec.Settings.Tags = slices.DeleteFunc(slices.Clone(m.Settings.Tags), func(tag string) bool { return !hasTag(g.config.List("tags"), tag) })
	for name, s := range g.dataDisks() {
		disk := machine.Disk{Volume: s.Attached, Path: g.drive(s.Key).options["mp"]}
		if s.Attached == "" {
			disk.Size = g.drive(s.Key).size()
		}
		spec.Disks[name] = disk
	}
	for _, l := range g.links() {
		spec.NICs = append(spec.NICs, l.nic())
	}
	return spec
}

// drive is the value of a key that holds a volume.
type drive struct {
	// volume is "STORAGE:NAME", or a path on the node, or "none".
	volume  string
	options api.Object
}

func (g *guest) drive(key string) drive { return parseDrive(g.config[key]) }

func parseDrive(value string) drive {
	options := api.ParseProperties(value, "file")
	volume := cmp.Or(options["file"], options["volume"])
	delete(options, "file")
	delete(options, "volume")
	return drive{volume: volume, options: options}
}

func (v drive) String() string {
	options := maps.Collect(maps.All(v.options))
	options["file"] = v.volume
	return api.Object(options).Properties("file")
}

func (v drive) storage() string {
	if name, _, found := strings.Cut(v.volume, ":"); found && !strings.HasPrefix(name, "/") {
		return name
	}
	return ""
}

func (v drive) isCloudInit() bool {
	return strings.Contains(v.volume, "-cloudinit") || strings.HasSuffix(v.volume, ":cloudinit")
}

// isDisk leaves out CD-ROMs, and devices and folders of the node.
func (v drive) isDisk() bool {
	return v.storage() != "" && v.options["media"] != "cdrom" && !v.isCloudInit()
}

var (
	ownerInName = regexp.MustCompile(`[:/](?:vm|base|subvol|basevol)-(\d+)-[^/]*$`)
	baseInName  = regexp.MustCompile(`[:/]base(?:vol)?-\d+-[^/]*/`)
)

// owner returns the VMID of the guest that the volume is deleted with.
func (v drive) owner() int {
	if parts := ownerInName.FindStringSubmatch(v.volume); parts != nil {
		vmid, _ := strconv.Atoi(parts[1])
		return vmid
	}
	return 0
}

// isLinked reports whether the volume needs that of a template.
func (v drive) isLinked() bool { return baseInName.MatchString(v.volume) }

func (v drive) size() size.Bytes {
	text, unit := v.options["size"], size.Bytes(1)
	if i := strings.IndexAny(text, "KMGT"); i >= 0 {
		text, unit = text[:i], size.KiB<<(10*strings.IndexByte("KMGT", text[i]))
	}
	amount, _ := strconv.ParseFloat(text, 64)
	return size.Bytes(amount * float64(unit)).RoundUp()
}
