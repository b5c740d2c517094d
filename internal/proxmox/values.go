package proxmox

import (
	"cmp"
	"maps"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// leadOption names the option that may stand bare in a key's value. It reports
// whether the value is a property string at all.
func leadOption(kind machine.Kind, key string) (string, bool) {
	if volumeKey.MatchString(key) {
		return "file", true
	} else if kind == machine.Container && netKey.MatchString(key) {
		return "", true
	}
	lead, found := map[string]string{
		"net": "model", "agent": "enabled", "cpu": "cputype", "memory": "current", "vga": "type", "machine": "type", "startup": "order",
		"boot": "legacy", "hostpci": "host", "usb": "host", "rng": "source", "watchdog": "model", "virtiofs": "dirid", "dev": "path", "amd-sev": "type",
		"ipconfig": "", "smbios": "", "cicustom": "", "features": "", "audio": "", "ivshmem": "", "spice_enhancements": "",
	}[busOf(key)]
	// numa is a flag, and numa0 a property string.
	return lead, found || busOf(key) == "numa" && key != "numa"
}

// ParseValue reads a key's property string. A bare value goes under its option's
// name, and a volume under "file". A VM's NIC has "model" and "macaddr".
func ParseValue(kind machine.Kind, key, value string) api.Object {
	lead, _ := leadOption(kind, key)
	options := api.ParseProperties(value, lead)
	if volume, found := options["volume"]; found && lead == "file" {
		options["file"] = volume
		delete(options, "volume")
	}
	if kind != machine.Container && netKey.MatchString(key) {
		for _, model := range sortedNames(options) {
			if model != "macaddr" && macValue.MatchString(options[model]) {
				options["model"], options["macaddr"] = model, options[model]
				delete(options, model)
			}
		}
	}
	return options
}

// FormatValue is the reverse of ParseValue. It leaves out empty options.
func FormatValue(kind machine.Kind, key string, options api.Object) string {
	options = maps.Clone(options)
	maps.DeleteFunc(options, func(_, value string) bool { return value == "" })
	lead, _ := leadOption(kind, key)
	switch {
	case lead == "model" && options["macaddr"] != "":
		options[""], lead = options["model"]+"="+options["macaddr"], ""
		delete(options, "model")
		delete(options, "macaddr")
	case key == "startup":
		lead = ""
	}
	return options.Properties(lead)
}

// EncodeSSHKeys spells the lines of an authorized_keys file as a VM's sshkeys.
func EncodeSSHKeys(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// DecodeSSHKeys is the reverse of EncodeSSHKeys.
func DecodeSSHKeys(value string) string {
	if text, err := url.PathUnescape(value); err == nil {
		return text
	}
	return value
}

// WithPin returns want, a value of the key "machine", with the version that config has
// for that chipset. Proxmox pins one for Windows, to which another is new hardware.
func WithPin(config api.Object, want string) string {
	options, pinned := ParseValue(machine.VM, "machine", want), ParseValue(machine.VM, "machine", config["machine"])["type"]
	chipset := map[string]string{"": "pc-i440fx-", "pc": "pc-i440fx-", "q35": "pc-q35-"}[options["type"]]
	if !strings.HasPrefix(config["ostype"], "w") || chipset == "" || !strings.HasPrefix(pinned, chipset) {
		return want
	}
	options["type"] = pinned
	return FormatValue(machine.VM, "machine", options)
}

// SameValue reports whether two values of a key mean the same to Proxmox. An empty
// one stands for the key's default.
func SameValue(kind machine.Kind, key, a, b string) bool {
	return meaning(kind, key, a) == meaning(kind, key, b)
}

// meaning spells a value in one way, without the options that are at their default.
func meaning(kind machine.Kind, key, value string) string {
	if key == "description" {
		return strings.TrimRight(value, " \t\r\n")
	}
	value = cmp.Or(strings.TrimSpace(value), impliedValue(kind, key))
	words := api.Object{key: value}.List(key)
	switch key {
	case "name", "hostname", "ciuser", "cipassword", "args":
		return value
	case "sshkeys":
		return strings.Join(strings.Fields(DecodeSSHKeys(value)), " ")
	case "nameserver", "searchdomain":
		return strings.Join(words, " ")
	case "tags", "hotplug":
		if key == "hotplug" && plain(value) == "1" {
			return meaning(kind, key, "")
		}
		words = strings.Fields(strings.ToLower(strings.Join(words, " ")))
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(words))), " ")
	}
	if _, structured := leadOption(kind, key); !structured {
		return plain(value)
	}
	options := ParseValue(kind, key, value)
	for name, text := range options {
		if options[name] = plainOption(name, text); options[name] == impliedOption(kind, key, name) {
			delete(options, name)
		}
	}
	if len(options) == 0 && value != "" && key != busOf(key) && busOf(key) != "ipconfig" {
		// A device with nothing but defaults is still a device.
		return "present"
	}
	return options.Properties("")
}

// plain spells a flag or a number in one way.
func plain(value string) string {
	switch strings.ToLower(value) {
	case "on", "yes", "true":
		return "1"
	case "off", "no", "false":
		return "0"
	}
	if n, err := strconv.ParseFloat(value, 64); err == nil {
		return strconv.FormatFloat(n, 'f', -1, 64)
	}
	return value
}

func plainOption(name, value string) string {
	switch name {
	case "macaddr", "hwaddr", "uuid":
		return strings.ToLower(value)
	case "serial", "name", "bridge", "host", "mapping", "wwn":
		return value
	case "flags", "mountoptions", "mount", "trunks":
		return strings.Join(slices.Sorted(strings.SplitSeq(value, ";")), ";")
	}
	return plain(value)
}

// impliedValue is what a guest has in effect while a key is unset, where that is the
// same on every cluster.
func impliedValue(kind machine.Kind, key string) string {
	defaults := "onboot=0,protection=0,template=0,cpulimit=0,memory=512,"
	if kind == machine.Container {
		defaults += "arch=amd64,cmode=tty,console=1,tty=2,swap=512,unprivileged=0,debug=0"
	} else if key == "hotplug" {
		return "network,disk,usb"
	} else {
		defaults += "cores=1,sockets=1,numa=0,acpi=1,kvm=1,tablet=1,bios=seabios,scsihw=lsi,ostype=other,ciupgrade=1,reboot=1,freeze=0,keephugepages=0,shares=1000"
	}
	return api.ParseProperties(defaults, "")[key]
}

// impliedOption is the same for an option in a key's value.
func impliedOption(kind machine.Kind, key, name string) string {
	defaults := map[string]string{
		"net":      "firewall=0,link_down=0,rate=0,type=veth",
		"agent":    "enabled=0,fstrim_cloned_disks=0,type=virtio,freeze-fs-on-backup=1",
		"cpu":      "cputype=kvm64,hidden=0",
		"features": "nesting=0,keyctl=0,fuse=0,mknod=0,force_rw_sys=0",
		"hostpci":  "pcie=0,rombar=1,x-vga=0",
		"usb":      "usb3=0",
		"smbios":   "base64=0",
		"dev":      "deny-write=0",
		"efidisk":  "efitype=2m,pre-enrolled-keys=0",
		"tpmstate": "version=v1.2",
	}[busOf(key)]
	if diskKey.MatchString(key) && kind == machine.Container {
		defaults = "backup=0,quota=0,replicate=1,ro=0,shared=0"
	} else if diskKey.MatchString(key) {
		defaults = "aio=io_uring,backup=1,cache=none,discard=ignore,iothread=0,media=disk,replicate=1,ro=0,shared=0,ssd=0"
	}
	return api.ParseProperties(defaults, "")[name]
}

// Name is a VM's name, or a container's host name.
func (g Guest) Name() string { return cmp.Or(g.Config["name"], g.Config["hostname"]) }

// Value is ParseValue of one of g's keys.
func (g Guest) Value(key string) api.Object { return ParseValue(g.Kind, key, g.Config[key]) }

// Keys returns g's keys of these families, such as "net" or "scsi", with net2 before net10.
func (g Guest) Keys(families ...string) []string {
	return slices.DeleteFunc(keysLike(g.Config, validKey), func(key string) bool { return !slices.Contains(families, busOf(key)) })
}

// Disks returns what each slot holds, without the unused disks. Volume is always set,
// and Storage if that is on one. Options lack size and format.
func (g Guest) Disks() map[string]Disk {
	disks := map[string]Disk{}
	for _, key := range keysLike(g.Config, volumeKey) {
		if v := parseDrive(g.Config[key]); !unusedKey.MatchString(key) {
			disk := Disk{Storage: v.storage(), Size: v.size(), Format: v.format(), Volume: v.volume, CloudInit: v.isCloudInit(), Options: v.options}
			delete(v.options, "size")
			delete(v.options, "format")
			disks[key] = disk
		}
	}
	return disks
}

// format is that of a volume on a storage. One that is not a file is raw.
func (v drive) format() string {
	if ext := strings.TrimPrefix(path.Ext(v.volume), "."); ext == "qcow2" || ext == "vmdk" {
		return ext
	} else if v.storage() == "" {
		return ""
	}
	return cmp.Or(v.options["format"], "raw")
}
