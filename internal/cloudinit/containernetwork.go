package cloudinit

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// These give a container's boot script the commands that configure its network,
// one for each program that it may find. As in a VM, earlier interfaces win the
// default route.

// serversOf returns the DNS servers that nic is given.
func (s Seed) serversOf(nic NIC) []netip.Addr {
	if nic.DNS.IsValid() {
		return []netip.Addr{nic.DNS}
	}
	return s.DNS
}

// resolvConf is empty where DHCP is to write it.
func (s Seed) resolvConf() (text string) {
	for _, server := range s.DNS {
		text += "nameserver " + server.String() + "\n"
	}
	var domains []string
	for _, nic := range s.NICs {
		if nic.Search != "" {
			domains = append(domains, nic.Search)
		}
	}
	if text != "" && len(domains) > 0 {
		text += "search " + strings.Join(domains, " ") + "\n"
	}
	return text
}

func (s Seed) networkdFiles() (commands string) {
	for i, nic := range s.NICs {
		text := fmt.Sprintf("[Match]\nMACAddress=%s\n[Link]\nRequiredForOnline=%t\n[Network]\n", nic.MAC, i == 0)
		for _, server := range s.serversOf(nic) {
			text += fmt.Sprintf("DNS=%s\n", server)
		}
		if nic.Search != "" {
			text += "Domains=" + nic.Search + "\n"
		}
		if nic.usesDHCP() {
			text += fmt.Sprintf("DHCP=ipv4\n[DHCP]\nClientIdentifier=mac\nUseHostname=false\nUseDomains=true\nUseMTU=true\nUseDNS=%t\nRouteMetric=%d\n", len(s.DNS) == 0, routeMetric(i))
		} else {
			text += fmt.Sprintf("Address=%s\n", nic.Address)
		}
		if nic.Gateway.IsValid() {
			text += fmt.Sprintf("[Route]\nGateway=%s\nGatewayOnLink=true\nMetric=%d\n", nic.Gateway.WithZone(""), routeMetric(i))
		}
		commands += putFile(fmt.Sprintf("/etc/systemd/network/05-guestform-%d.network", i), text)
	}
	return commands
}

func (s Seed) networkManagerFiles() (commands string) {
	for i, nic := range s.NICs {
		text := fmt.Sprintf("[connection]\nid=guestform-%d\ntype=ethernet\nautoconnect-priority=100\n[ethernet]\nmac-address=%s\n", i, nic.MAC)
		six := nic.Address.Addr().Is6()
		if six {
			text += "[ipv4]\nmethod=disabled\n[ipv6]\n"
		} else {
			text += "[ipv4]\n"
		}
		text += fmt.Sprintf("route-metric=%d\n", routeMetric(i))
		if nic.usesDHCP() {
			text += fmt.Sprintf("method=auto\nignore-auto-dns=%t\n", len(s.DNS) > 0)
		} else {
			text += fmt.Sprintf("method=manual\naddress1=%s\n", nic.Address)
		}
		if nic.Gateway.IsValid() {
			text += fmt.Sprintf("gateway=%s\n", nic.Gateway.WithZone(""))
		}
		text += "dns=" + joinVersion(s.serversOf(nic), six) + "\n"
		if nic.Search != "" {
			text += "dns-search=" + nic.Search + ";\n"
		}
		commands += putFile(fmt.Sprintf("/etc/NetworkManager/system-connections/guestform-%d.nmconnection", i), text)
	}
	return commands
}

func joinVersion(servers []netip.Addr, six bool) (text string) {
	for _, server := range servers {
		if server.Is6() == six {
			text += server.String() + ";"
		}
	}
	return text
}

// ifupdownFile has the script look each name up, as ifupdown cannot match a MAC.
func (s Seed) ifupdownFile() string {
	text := "auto lo\niface lo inet loopback\n"
	for i, nic := range s.NICs {
		// BusyBox takes no prefix length in an address.
		family, mask := "inet", net.IP(net.CIDRMask(nic.Address.Bits(), 32)).String()
		if nic.Address.Addr().Is6() {
			family, mask = "inet6", strconv.Itoa(nic.Address.Bits())
		}
		text += fmt.Sprintf("\nauto %[1]s\niface %[1]s %[2]s ", "$(device "+strings.ToLower(nic.MAC)+")", family)
		if nic.usesDHCP() {
			text += "dhcp\n"
		} else {
			text += fmt.Sprintf("static\n\taddress %s\n\tnetmask %s\n", nic.Address.Addr(), mask)
		}
		if nic.Gateway.IsValid() {
			text += fmt.Sprintf("\tgateway %s\n\tmetric %d\n", nic.Gateway.WithZone(""), routeMetric(i))
		}
	}
	return `put /etc/network/interfaces "` + text + "\"\n"
}
