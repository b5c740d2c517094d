package param

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strings"
)

var (
	dnsName   = regexp.MustCompile(`^([a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?\.)*[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?$`)
	vmID      = regexp.MustCompile(`^[1-9]\d{2,8}$`)
	tag       = regexp.MustCompile(`(?i)^[a-z0-9_][a-z0-9_+.-]*$`)
	encoded   = regexp.MustCompile(`^[-%a-zA-Z0-9_.!~*'()]*$`)
	configID  = regexp.MustCompile(`(?i)^[a-z][a-z0-9_-]+$`)
	storageID = regexp.MustCompile(`(?i)^[a-z][a-z0-9_.-]*[a-z0-9]$`)
	volumeID  = regexp.MustCompile(`(?i)^[a-z][a-z0-9_.-]*[a-z0-9]:.+$`)
	plainID   = regexp.MustCompile(`^[\w.-]+$`)
	poolID    = regexp.MustCompile(`^[\w.-]+(/[\w.-]+){0,2}$`)
	userID    = regexp.MustCompile(`^[^\s:/]+@[A-Za-z][\w.-]+$`)
	tokenID   = regexp.MustCompile(`^[^\s:/]+@[A-Za-z][\w.-]+![A-Za-z][\w.-]+$`)
	diskSize  = regexp.MustCompile(`^\d+(\.\d+)?[KMGT]?$`)
	serviceID = regexp.MustCompile(`^((vm|ct):)?[1-9]\d{2,8}$`)
	content   = regexp.MustCompile(`^(images|rootdir|vztmpl|iso|backup|snippets|import|none)$`)
	hotplug   = regexp.MustCompile(`^(0|1|(network|disk|cpu|memory|usb|cloudinit)(,(network|disk|cpu|memory|usb|cloudinit))*)$`)
)

// checkFormat says what is wrong with a value of a named format. A format that
// it does not know takes anything.
func checkFormat(format, value string) string {
	if single, isList := strings.CutSuffix(format, "-list"); isList {
		for _, item := range List(value) {
			if fault := checkFormat(single, item); fault != "" {
				return fault
			}
		}
		return ""
	}
	unless := func(ok bool, fault string) string {
		if ok {
			return ""
		}
		return strings.ReplaceAll(fault, "%s", value)
	}
	like := func(ok bool, what string) string { return unless(ok, "value does not look like a valid "+what) }
	address, _ := netip.ParseAddr(value)
	prefix, _ := netip.ParsePrefix(value)
	switch format {
	case "dns-name":
		return like(dnsName.MatchString(value), "DNS name")
	case "pve-node":
		return like(dnsName.MatchString(value) && !strings.Contains(value, "."), "node name")
	case "pve-vmid":
		return like(vmID.MatchString(value), "VM ID")
	case "address", "lxc-ip-with-ll-iface":
		return like(address.IsValid() || format == "address" && dnsName.MatchString(value), "address: "+value)
	case "ipv4":
		return like(address.Is4(), "IPv4 address")
	case "ipv6":
		return like(address.Is6(), "IPv6 address")
	case "pve-ipv4-config":
		return like(prefix.Addr().Is4() || value == "dhcp" || value == "manual", "ipv4 network configuration")
	case "pve-ipv6-config":
		return like(prefix.Addr().Is6() || value == "dhcp" || value == "manual" || value == "auto", "ipv6 network configuration")
	case "mac-addr":
		mac, err := net.ParseMAC(value)
		return like(err == nil && strings.Count(value, ":") == 5 && mac[0]&1 == 0, "unicast MAC address")
	case "pve-userid":
		return unless(userID.MatchString(value), "value '%s' does not look like a valid user name")
	case "pve-tokenid":
		return unless(tokenID.MatchString(value), "value '%s' does not look like a valid token ID")
	case "pve-tag":
		return unless(tag.MatchString(value), "invalid characters in tag")
	case "urlencoded":
		return unless(encoded.MatchString(value), "invalid urlencoded string: %s")
	case "pve-configid":
		return unless(configID.MatchString(value), "invalid configuration ID '%s'")
	case "pve-storage-id":
		return unless(storageID.MatchString(value), "storage ID '%s' contains illegal characters")
	case "pve-storage-content":
		return unless(content.MatchString(value), "invalid content type '%s'")
	case "pve-bridge-id":
		return unless(plainID.MatchString(value), "invalid bridge ID '%s'")
	case "pve-roleid":
		return unless(plainID.MatchString(value), "role name '%s' contains invalid characters")
	case "pve-poolid":
		return unless(poolID.MatchString(value), "pool name '%s' contains invalid characters")
	case "disk-size":
		return like(diskSize.MatchString(value), "disk size")
	case "pve-hotplug-features":
		return unless(hotplug.MatchString(value), "invalid hotplug feature '%s'")
	case "pve-ha-resource-or-vm-id", "pve-ha-resource-id":
		return like(serviceID.MatchString(value), "ha resource id")
	case "pve-volume-id", "pve-volume-id-or-absolute-path", "pve-volume-id-or-qm-path":
		ok := volumeID.MatchString(value) || format != "pve-volume-id" && strings.HasPrefix(value, "/") ||
			format == "pve-volume-id-or-qm-path" && (value == "none" || value == "cdrom")
		return unless(ok, fmt.Sprintf("unable to parse volume ID '%s'", value))
	}
	return checkNetworkFormat(format, value)
}
