package cloudinit

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var macPattern = regexp.MustCompile(`^[0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){5}$`)

// NIC is one network interface of the guest.
type NIC struct {
	MAC string
	// Address is an IPv4 or IPv6 address with its prefix; the zero value means DHCP.
	Address netip.Prefix
	// Gateway is the default route of a static address, if it has one.
	Gateway netip.Addr
	// Search is the domain of short names, if any.
	Search string
	// DNS is the server of this interface, in place of the seed's.
	DNS netip.Addr
}

func (n NIC) usesDHCP() bool { return !n.Address.IsValid() }

// nameServers leaves a static interface the servers of its own IP version, if
// there are any: NetworkManager rejects servers of a version that is turned off.
func (n NIC) nameServers(all []netip.Addr) []netip.Addr {
	own := slices.DeleteFunc(slices.Clone(all), func(a netip.Addr) bool { return a.Is4() != n.Address.Addr().Is4() })
	if n.usesDHCP() || len(own) == 0 {
		return all
	}
	return own
}

func (n NIC) check() error {
	switch {
	case !macPattern.MatchString(n.MAC):
		return fmt.Errorf("%q is not a MAC address: write it like 52:54:00:12:34:56", n.MAC)
	case n.Gateway.IsValid() && n.usesDHCP():
		return fmt.Errorf("gateway %s has no address to go with it: set an address, or leave both to DHCP", n.Gateway)
	case n.Gateway.IsValid() && n.Gateway.Is4() != n.Address.Addr().Is4():
		return fmt.Errorf("gateway %s and address %s are of different IP versions: use the same for both", n.Gateway, n.Address)
	}
	return nil
}

// networkConfig returns the user's config or a generated one, or "" if there
// is nothing to configure.
func (s Seed) networkConfig() (string, error) {
	switch text := s.Inputs.NetworkConfig; {
	case len(text) > MaxDocumentSize:
		return "", firstError("network_config", []Problem{tooLarge()})
	case !s.generatesNetwork() && s.Inputs.Verbatim:
		return text, nil
	case !s.generatesNetwork():
		root, problems := parseNetworkConfig(text)
		if err := firstError("network_config", problems); err != nil {
			return "", err
		}
		return encodeYAML(root)
	case len(s.NICs) == 0:
		return "", nil
	}

	// Interfaces keep the names the guest gives them: renaming fails on images
	// whose initramfs has already brought the link up.
	ethernets := mapping()
	for i, nic := range s.NICs {
		if err := nic.check(); err != nil {
			return "", fmt.Errorf("network interface %d: %w", i+1, err)
		}
		if first := slices.IndexFunc(s.NICs, func(n NIC) bool { return strings.EqualFold(n.MAC, nic.MAC) }); first < i {
			return "", fmt.Errorf("network interfaces %d and %d share the MAC address %s: give each its own", first+1, i+1, nic.MAC)
		}
		set(ethernets, "nic"+strconv.Itoa(i), s.ethernet(i))
	}
	return encodeYAML(mapping(field{"version", integer(2)}, field{"ethernets", ethernets}))
}

func (s Seed) generatesNetwork() bool {
	text, _ := tidy(s.Inputs.NetworkConfig)
	return text == ""
}

// routeMetric lets earlier interfaces win the default route.
func routeMetric(index int) int { return 100 * (index + 1) }

func (s Seed) ethernet(index int) *yaml.Node {
	nic := s.NICs[index]
	device := mapping(
		field{"match", mapping(field{"macaddress", str(strings.ToLower(nic.MAC))})},
		field{"dhcp4", boolean(nic.usesDHCP())},
	)
	metric, several := integer(routeMetric(index)), len(s.NICs) > 1

	if nic.usesDHCP() {
		overrides := mapping()
		if several {
			set(overrides, "route-metric", metric)
		}
		if len(s.DNS) > 0 {
			set(overrides, "use-dns", boolean(false))
		}
		if len(overrides.Content) > 0 {
			set(device, "dhcp4-overrides", overrides)
		}
	} else {
		set(device, "addresses", strList(nic.Address.String()))
	}
	if nic.Gateway.IsValid() {
		route := defaultRoute(nic)
		if several {
			set(route, "metric", metric)
		}
		set(device, "routes", list(route))
	}
	names := mapping()
	if nic.DNS.IsValid() {
		set(names, "addresses", strList(nic.DNS.String()))
	} else if len(s.DNS) > 0 {
		set(names, "addresses", addressList(nic.nameServers(s.DNS)))
	}
	if nic.Search != "" {
		set(names, "search", strList(nic.Search))
	}
	if len(names.Content) > 0 {
		set(device, "nameservers", names)
	}

	// The boot waits for the first interface, and for the first that can lead
	// out, because packages are fetched through it.
	uplink := slices.IndexFunc(s.NICs, func(n NIC) bool { return n.usesDHCP() || n.Gateway.IsValid() })
	if index != 0 && index != uplink {
		set(device, "optional", boolean(true))
	}
	return device
}

// defaultRoute spells the destination out: "to: default" breaks cloud-init
// 22.4 on renderers other than netplan, and gateway4 is deprecated.
func defaultRoute(nic NIC) *yaml.Node {
	everywhere := "0.0.0.0/0"
	if nic.Gateway.Is6() {
		everywhere = "::/0"
	}
	gateway := nic.Gateway.WithZone("")
	route := mapping(field{"to", str(everywhere)}, field{"via", str(gateway.String())})
	if onEveryLink := gateway.Is6() && gateway.IsLinkLocalUnicast(); !onEveryLink && !nic.Address.Contains(gateway) {
		set(route, "on-link", boolean(true))
	}
	return route
}

func addressList(addresses []netip.Addr) *yaml.Node {
	n := list()
	for _, address := range addresses {
		n.Content = append(n.Content, str(address.String()))
	}
	return n
}
