package param

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

var (
	sdnID = regexp.MustCompile(`(?i)^[a-z][a-z0-9]+$`)
	// In vnetAlias, ")-_" is a range: it lets in * + , - / : ; < = > ? @ [ \ ] ^ too.
	// It takes longer to compile than all the rest of the program takes to start.
	vnetAlias    = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[()-_a-z\pL\s]{0,256}$`) })
	firewallName = regexp.MustCompile(`^[A-Za-z][\w-]+$`)
	aliasName    = regexp.MustCompile(`^(dc/|guest/)?[A-Za-z][\w-]+$`)
	portRange    = regexp.MustCompile(`^(\d+)(?::(\d+))?$`)
)

// The commonest names of a node's /etc/protocols and /etc/services, and of ICMP types.
const (
	protocols = "ip icmp igmp ipencap tcp udp dccp ipv6 gre esp ah ipv6-icmp icmpv6 ospf vrrp l2tp sctp udplite"
	services  = "ftp ssh telnet smtp domain bootps bootpc http ntp imap2 snmp ldap https submission imaps pop3s mysql postgresql redis"
	icmpTypes = "any echo-reply destination-unreachable echo-request time-exceeded"
)

func isAddress(text string) bool {
	_, asAddress := netip.ParseAddr(text)
	_, asPrefix := netip.ParsePrefix(text)
	return asAddress == nil || asPrefix == nil
}

// checkNetworkFormat is checkFormat for the formats of SDN and the firewall.
func checkNetworkFormat(format, value string) string {
	switch format {
	case "pve-sdn-zone-id", "pve-sdn-vnet-id":
		if noun := strings.Split(format, "-")[2]; !sdnID.MatchString(value) {
			return fmt.Sprintf("%s ID '%s' contains illegal characters", noun, value)
		} else if len(value) > 8 {
			return fmt.Sprintf("%s ID '%s' can't be more length than 8 characters", noun, value)
		}
	case "pve-sdn-subnet-id":
		if parts := strings.Split(value, "-"); len(parts) == 3 {
			value = parts[1] + "/" + parts[2]
		}
		if prefix, err := netip.ParsePrefix(value); err != nil || prefix.Bits() < 8 {
			return "value does not look like a valid CIDR network"
		}
	case "ip":
		if _, err := netip.ParseAddr(value); err != nil {
			return "value does not look like a valid IP address"
		}
	case "IPorCIDR", "IPorCIDRorAlias":
		if !isAddress(value) && (format == "IPorCIDR" || !aliasName.MatchString(value)) {
			return "value does not look like a valid IP address or CIDR network"
		}
	case "pve-fw-protocol-spec":
		if _, err := strconv.ParseUint(value, 10, 8); err != nil && value != "" && !slices.Contains(strings.Fields(protocols), value) {
			return fmt.Sprintf("unknown protocol '%s'", value)
		}
	case "pve-fw-sport-spec":
		return checkPorts(value, services)
	case "pve-fw-dport-spec":
		return checkPorts(value, services+" "+icmpTypes)
	case "pve-fw-addr-spec":
		return checkAddresses(value)
	}
	return ""
}

func checkPorts(list, names string) string {
	if list == "" {
		return ""
	}
	count := 0
	for item := range strings.SplitSeq(list, ",") {
		m := portRange.FindStringSubmatch(item)
		if m == nil {
			if !slices.Contains(strings.Fields(names), item) {
				return fmt.Sprintf("invalid port '%s'", item)
			}
			continue
		}
		var last uint64
		for text := range strings.SplitSeq(item, ":") {
			port, err := strconv.ParseUint(text, 10, 16)
			if err != nil {
				return fmt.Sprintf("invalid port '%s'", text)
			} else if port < last {
				return fmt.Sprintf("backwards range '%s' not allowed, did you mean '%s:%s'?", item, m[2], m[1])
			}
			last, count = port, count+1
		}
	}
	if count > 15 {
		return "too many entries in port list (> 15 numbers)"
	}
	return ""
}

// checkAddresses refuses a network with host bits, which an IP set would take.
func checkAddresses(list string) string {
	if len(list) > 512 {
		return "value may only be 512 characters long"
	}
	if list == "" || strings.HasPrefix(list, "+") && !strings.Contains(list, " ") || aliasName.MatchString(list) {
		return ""
	}
	items := strings.Split(list, ",")
	for _, item := range items {
		first, last, isRange := strings.Cut(item, "-")
		prefix, err := netip.ParsePrefix(item)
		switch {
		case !isAddress(first) || isRange && !isAddress(last):
			return "invalid IP address: Invalid chars in IP " + item
		case err == nil && prefix != prefix.Masked():
			var bits strings.Builder
			for _, octet := range prefix.Addr().AsSlice() {
				fmt.Fprintf(&bits, "%08b", octet)
			}
			return fmt.Sprintf("invalid IP address: Invalid prefix %s/%d", &bits, prefix.Bits())
		case strings.Contains(item, ":") != strings.Contains(items[0], ":"):
			return fmt.Sprintf("detected mixed ipv4/ipv6 addresses in address list '%s'", list)
		case isRange && len(items) > 1:
			return "you can't use a range in a list"
		}
	}
	return ""
}
