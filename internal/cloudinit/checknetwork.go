package cloudinit

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// CheckNetworkConfig finds what would leave a guest without its network in a
// config of version 1 or 2, with or without the outer "network:" key.
func CheckNetworkConfig(text string) []Problem {
	_, problems := parseNetworkConfig(text)
	return problems
}

// parseNetworkConfig returns no tree for a blank or unreadable text.
func parseNetworkConfig(text string) (*yaml.Node, []Problem) {
	if len(text) > MaxDocumentSize {
		return nil, []Problem{tooLarge()}
	}
	text, skipped := tidy(text)
	if text == "" {
		return nil, nil
	}
	if line := strings.TrimSpace(text); looksLikePath(line) {
		return nil, []Problem{fileNameAt(skipped+1, line)}
	}
	root, problems := parseYAML(text)
	if root != nil {
		problems = checkNetwork(root)
	}
	return root, sortedByLine(origin{offset: skipped}.place(problems...))
}

func checkNetwork(root *yaml.Node) []Problem {
	if inner := get(root, "network"); inner != nil {
		root = inner
	}
	switch version := get(root, "version"); {
	case root.Kind != yaml.MappingNode:
		return []Problem{errorAt(root.Line, fmt.Sprintf("a network config must be a mapping, and this is %s; start with \"version: 2\" and \"ethernets:\"", shapeOf(root)))}
	case getText(root, "config") == "disabled":
		return nil
	case version == nil:
		return []Problem{errorAt(root.Line, "the network config has no version; add \"version: 2\" beside \"ethernets:\", or \"version: 1\" beside \"config:\"")}
	case shapeOf(version) == shapeNumber && version.Value == "1":
		return checkNetworkV1(root)
	case shapeOf(version) == shapeNumber && version.Value == "2":
		return checkNetworkV2(root)
	default:
		return []Problem{errorAt(version.Line, "cloud-init knows network config versions 1 and 2; write one of them, without quotes")}
	}
}

func checkNetworkV1(root *yaml.Node) []Problem {
	config := get(root, "config")
	if shapeOf(config) != shapeList {
		return []Problem{errorAt(root.Line, "a version 1 network config needs a list under \"config:\"; add it, or write \"version: 2\" if this uses \"ethernets:\"")}
	}
	var problems []Problem
	for _, entry := range config.Content {
		mac := get(entry, "mac_address")
		problems = append(problems, checkMAC(mac)...)
		switch kind := getText(entry, "type"); {
		case kind == "":
			problems = append(problems, errorAt(entry.Line, "this entry has no type; add one, such as \"type: physical\""))
		case kind == "physical" && mac == nil:
			problems = append(problems, warningAt(entry.Line, "this interface is picked by name, and names differ between images (eth0, ens3, enp1s0); add \"mac_address:\" with the mac set in networks"))
		}
	}
	return problems
}

func checkNetworkV2(root *yaml.Node) []Problem {
	sections := strings.Fields("ethernets bonds bridges vlans vrfs tunnels wifis modems dummy-devices virtual-ethernets nm-devices")
	var problems []Problem
	for key, section := range pairs(root) {
		switch {
		case key.Value == "version", key.Value == "renderer", key.Value == "openvswitch":
			continue
		case !slices.Contains(sections, key.Value):
			fix := "remove it, or indent it under its interface"
			if near := nearest(key.Value, sections); near != "" {
				fix = fmt.Sprintf("did you mean %q?", near)
			}
			problems = append(problems, warningAt(key.Line, fmt.Sprintf("a version 2 network config has no %s; %s", describeKey(key), fix)))
			continue
		}
		problems = append(problems, checkShape(key, section, shapeMap)...)
		for name, device := range pairs(section) {
			problems = append(problems, checkShape(name, device, shapeMap)...)
			problems = append(problems, checkDevice(device)...)
			if key.Value == "ethernets" && name.Value != "lo" && get(device, "match") == nil {
				problems = append(problems, warningAt(name.Line, fmt.Sprintf("%s picks an interface by name, and names differ between images (eth0, ens3, enp1s0); add \"match: {macaddress: ...}\" with the mac set in networks", describeKey(name))))
			}
		}
	}
	return problems
}

func checkDevice(device *yaml.Node) []Problem {
	problems := slices.Concat(checkMAC(get(get(device, "match"), "macaddress")), checkMAC(get(device, "macaddress")))
	for key, value := range pairs(device) {
		switch key.Value {
		case "addresses", "routes":
			problems = append(problems, checkShape(key, value, shapeList)...)
		case "match", "nameservers":
			problems = append(problems, checkShape(key, value, shapeMap)...)
		case "dhcp4", "dhcp6":
			problems = append(problems, checkShape(key, value, shapeBool)...)
		}
	}
	for _, address := range items(get(device, "addresses")) {
		if _, err := netip.ParsePrefix(address.Value); err != nil && address.Kind == yaml.ScalarNode {
			problems = append(problems, errorAt(address.Line, "this is not an address with a prefix length; write it like 192.0.2.10/24"))
		}
	}
	return problems
}

func checkMAC(mac *yaml.Node) []Problem {
	switch {
	case mac == nil:
	case shapeOf(mac) == shapeNumber:
		return []Problem{errorAt(mac.Line, "YAML reads a MAC address without letters as a number in base 60; put it in quotes")}
	case mac.Value == "" || shapeOf(mac) != shapeText:
		return []Problem{errorAt(mac.Line, "the MAC address is missing here; write it in quotes, like \"52:54:00:12:34:56\"")}
	}
	return nil
}
