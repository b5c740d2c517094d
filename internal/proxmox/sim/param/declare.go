package param

import (
	"regexp"
	"strconv"
	"strings"
)

var declaration = regexp.MustCompile(`^(\*?)([\w-]+)(?:\[(\d+)\])?(!?)(?:@(\d))?(?::([^(]+)(?:\((.*),(.*)\))?)?$`)

// Declare builds the rules of one major version from words of this form:
//
//	name           any text
//	name!          required
//	name@9         only in that version
//	name[32]       name0 to name31
//	*name          the leading key of a property string
//	name:bool      also array, int, num, int(1,8), num(0,) and len(5,64)
//	name:a|b       one of these
//	name:>key      an alias; >key>other also puts the name in other
//	name:dns-name  a named format
//
// It panics on a malformed word, as the words are constants of the program.
func Declare(version int, words string) Set {
	set := Set{}
	for word := range strings.FieldsSeq(words) {
		m := declaration.FindStringSubmatch(word)
		if m == nil {
			panic("malformed parameter declaration " + word)
		}
		if m[5] != "" && m[5] != strconv.Itoa(version) {
			continue
		}
		name, rule := m[2], declareType(version, m[6], m[7], m[8])
		rule.Leading, rule.Required = m[1] != "", m[4] != ""
		if m[3] != "" {
			name += "[n]"
			rule.Slots, _ = strconv.Atoi(m[3])
		}
		set[name] = rule
	}
	return set
}

func declareType(version int, kind, low, high string) Rule {
	switch {
	case kind == "bool":
		return Rule{Type: "boolean"}
	case kind == "int":
		return Rule{Type: "integer", Min: bound(low), Max: bound(high)}
	case kind == "num":
		return Rule{Type: "number", Min: bound(low), Max: bound(high)}
	case kind == "array":
		return Rule{Type: "array"}
	case kind == "vnet-alias":
		return Rule{Pattern: vnetAlias()}
	case kind == "firewall-name":
		rule := declareType(version, "len", low, high)
		rule.Pattern = firewallName
		return rule
	case kind == "len":
		least, _ := strconv.Atoi(low)
		most, _ := strconv.Atoi(high)
		return Rule{MinLen: least, MaxLen: most}
	case strings.HasPrefix(kind, ">"):
		alias, keyAlias, _ := strings.Cut(kind[1:], ">")
		return Rule{Alias: alias, KeyAlias: keyAlias}
	case strings.Contains(kind, "|"):
		return Rule{Enum: strings.Split(strings.TrimSuffix(kind, "|"), "|")}
	}
	return Rule{Format: kind, Keys: Keys(version, kind)}
}

func bound(text string) *float64 {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return nil
	}
	return &n
}

// Keys returns the keys of a named property-string format, or nil if format
// is not one.
func Keys(version int, format string) Set {
	words := propertyWords(format)
	if words == "" {
		return nil
	}
	return Declare(version, words)
}

const (
	volumeWords = `*file!:pve-volume-id-or-qm-path volume:>file size:disk-size import-from:pve-volume-id-or-absolute-path
		format:raw|qcow|qed|qcow2|vmdk|cloop `
	driveWords = volumeWords + `media:cdrom|disk aio:native|threads|io_uring backup:bool replicate:bool shared:bool snapshot:bool
		cache:none|writethrough|writeback|unsafe|directsync discard:ignore|on detect_zeroes:bool serial:len(,60) rerror werror
		bps:int bps_rd:int bps_wr:int mbps:num mbps_max:num mbps_rd:num mbps_rd_max:num mbps_wr:num mbps_wr_max:num
		iops:int iops_max:int iops_rd:int iops_rd_max:int iops_wr:int iops_wr_max:int `
	mountWords = `*volume! size:disk-size acl:bool mountoptions quota:bool replicate:bool ro:bool shared:bool `
	nicModels  = "e1000|e1000-82540em|e1000-82544gc|e1000-82545em|e1000e|i82551|i82557b|i82559er|ne2k_isa|ne2k_pci|pcnet|rtl8139|virtio|vmxnet3"
	linkWords  = `bridge:pve-bridge-id firewall:bool link_down:bool rate:num(0,) tag:int(1,4094) trunks `
)

func propertyWords(format string) string {
	switch format {
	case "ide", "pve-qm-ide":
		return driveWords + "model ssd:bool wwn"
	case "sata":
		return driveWords + "ssd:bool wwn"
	case "scsi":
		return driveWords + "iothread:bool product queues:int(2,) ro:bool scsiblock:bool ssd:bool vendor wwn"
	case "virtio":
		return driveWords + "iothread:bool ro:bool"
	case "efidisk":
		return volumeWords + "efitype:2m|4m pre-enrolled-keys:bool ms-cert@9"
	case "tpmstate":
		return strings.Replace(volumeWords, "format:", "format@9:", 1) + "version:v1.2|v2.0"
	case "nic":
		return linkWords + "*model!:" + nicModels + " macaddr:mac-addr mtu:int(1,65520) queues:int(0,64) " +
			strings.ReplaceAll(nicModels+"|", "|", ":>macaddr>model ")
	case "veth":
		return linkWords + `name!:pve-bridge-id hwaddr:mac-addr mtu:int(64,65535) type:veth| host-managed@9:bool
			ip:pve-ipv4-config gw:ipv4 ip6:pve-ipv6-config gw6:ipv6`
	case "rootfs":
		return mountWords
	case "mount":
		return mountWords + "mp! backup:bool"
	case "features":
		return "nesting:bool keyctl:bool fuse:bool mknod:bool force_rw_sys:bool mount"
	case "agent":
		return "*enabled!:bool fstrim_cloned_disks:bool freeze-fs-on-backup:bool freeze-fs@9:bool type:virtio|isa"
	case "memory":
		return "*current!:int(16,)"
	case "pve-vm-cpu-conf":
		return "*cputype flags hidden:bool hv-vendor-id phys-bits guest-phys-bits:int reported-model level@9:int"
	case "pve-qm-boot":
		return "*legacy order:pve-configid-list"
	case "pve-qm-cicustom":
		return "meta:pve-volume-id network:pve-volume-id user:pve-volume-id vendor:pve-volume-id"
	case "pve-qm-ipconfig":
		return "ip:pve-ipv4-config gw:ipv4 ip6:pve-ipv6-config gw6:ipv6"
	case "pve-qm-smbios1":
		return "uuid base64:bool family manufacturer product serial sku version"
	case "pve-qm-rng":
		return "*source!:/dev/urandom|/dev/random|/dev/hwrng max_bytes:int period:int"
	case "pve-qm-watchdog":
		return "*model:i6300esb|ib700 action:reset|shutdown|poweroff|pause|debug|none"
	case "pve-startup-order":
		return "*order:int(0,) up:int(0,) down:int(0,)"
	}
	return ""
}
