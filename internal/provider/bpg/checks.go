package bpg

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// shaped checks a text, unless it is empty, against a pattern. fix says what to write.
func shaped(pattern, fix string) func(string) error {
	form := regexp.MustCompile(`^(?:` + pattern + `)?$`)
	return func(text string) error {
		if !form.MatchString(text) {
			return fmt.Errorf("%q is not valid: %s", text, fix)
		}
		return nil
	}
}

const (
	driveSlots = `ide[0-3]|sata[0-5]|scsi(?:[12]?\d|30)`
	label      = `[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?`
)

func hostName() func(string) error {
	return shaped(label+`(?:\.`+label+`)*`, "Proxmox takes only a DNS name, of letters, digits, dots and inner hyphens")
}

func fileID() func(string) error {
	return shaped(`[\w.-]+:.+`, `write STORAGE:TYPE/NAME, such as "local:snippets/user.yaml", or use the id of a file resource`)
}

func macAddress() func(string) error {
	return shaped(`[[:xdigit:]]{2}(?::[[:xdigit:]]{2}){5}`, `write six pairs of hex digits, such as "BC:24:11:00:00:01"`)
}

func tag() func(string) error {
	return shaped(`\s*\w[\w+.-]*(?:[,; ]+\w[\w+.-]*)*\s*`, "a Proxmox tag has only letters, digits and _ + . -")
}

func ranges() func(string) error {
	return shaped(`\d+(?:-\d+)?(?:;\d+(?:-\d+)?)*`, `write numbers or ranges with ";" between them, such as "0-3;6"`)
}

func checkDuration(text string) error {
	if _, err := time.ParseDuration(text); err == nil {
		return nil
	} else if _, err := strconv.ParseFloat(text, 64); err == nil {
		return fmt.Errorf(`%s is no duration, as it has no unit: write "%[1]ss" for seconds. A variable that holds it needs type = string`, text)
	}
	return fmt.Errorf(`%q is no duration: write a number and a unit, such as "90s" or "15m"`, text)
}

func checkVMID(text string) error {
	if id, _ := strconv.Atoi(text); id != -1 && (id < 100 || id > 999_999_999) {
		return fmt.Errorf("%s is no VMID: use 100 to 999999999", text)
	}
	return nil
}

func checkIP(text string) error {
	if _, err := netip.ParseAddr(text); err != nil {
		return fmt.Errorf(`%q is no IP address: give each server as an element of its own, such as ["192.0.2.1", "192.0.2.2"]`, text)
	}
	return nil
}

// checkAddress takes an address of an IP version with its prefix length, or one of the keywords.
func checkAddress(version int, keywords ...string) func(string) error {
	return func(text string) error {
		if prefix, err := netip.ParsePrefix(text); text == "" || slices.Contains(keywords, text) || err == nil && prefix.Addr().Is4() == (version == 4) {
			return nil
		}
		example := map[int]string{4: "192.0.2.10/24", 6: "2001:db8::10/64"}[version]
		return fmt.Errorf(`%q is not an IPv%d address with its prefix length: write one like %q, or "dhcp"`, text, version, example)
	}
}

func checkGateway(version int) func(string) error {
	return func(text string) error {
		if address, err := netip.ParseAddr(text); text == "" || err == nil && address.Is4() == (version == 4) {
			return nil
		}
		return fmt.Errorf("%q is not an IPv%d address: write the gateway without a prefix length, or leave it out with DHCP", text, version)
	}
}
