package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// System is how the inside of a guest behaves. The zero value is a healthy one.
type System struct {
	// NoAgent means that the agent is not installed.
	NoAgent bool
	// BootDelay is added to the time until the guest has its agent and its
	// DHCP addresses, and CloudInitDelay to the time from then until cloud-init
	// has finished. Neither is scaled.
	BootDelay, CloudInitDelay time.Duration
	// CloudInitErrors are reported in /run/cloud-init/result.json.
	CloudInitErrors []string
	// Files are further files that the agent can read, by path.
	Files map[string]string
	// Console is written to the console when the guest has booted.
	Console string
	// Hung is a guest that does nothing: it has no agent and no DHCP address,
	// ignores a shutdown, and gives up no device.
	Hung bool
}

const cloudInitResult = "/run/cloud-init/result.json"

func (t *router) addAgent() {
	at := vm.path() + "/agent/"
	needAgent := func(privilege string) guard {
		return needOnGuest(byVersion(t.version, []string{"VM.Monitor"}, []string{privilege, "VM.GuestAgent.Unrestricted"})...)
	}
	audit := needAgent("VM.GuestAgent.Audit")
	t.add("POST"+at+"ping", "", audit, withAgent(func(*call, *guest) (reply, error) { return object{"result": object{}}, nil }))
	t.add("GET"+at+"network-get-interfaces", "", audit, withAgent((*call).agentInterfaces))
	t.add("GET"+at+"get-host-name", "", audit, withAgent(func(_ *call, g *guest) (reply, error) {
		return object{"result": object{"host-name": g.name()}}, nil
	}))
	t.add("GET"+at+"file-read", "file!", needAgent("VM.GuestAgent.FileRead"), withAgent((*call).agentReadFile))
}

// booted reports whether the guest's system came up at least extra ago.
func (c *Cluster) booted(g *guest, extra time.Duration) bool {
	b := g.boot
	return b != nil && !b.system.Hung && !b.paused && time.Since(b.at) >= c.scaled(bootTime)+b.system.BootDelay+extra
}

func withAgent(h func(*call, *guest) (reply, error)) handler {
	return withGuest(vm, func(r *call, g *guest) (reply, error) {
		switch {
		case g.parts("agent")["enabled"] != "1":
			return nil, die("No QEMU guest agent configured")
		case g.boot == nil:
			return nil, die("%s is not running", g)
		case g.boot.system.NoAgent || !r.booted(g, 0):
			return nil, cmp.Or(r.pause(agentPatience), die("QEMU guest agent is not running"))
		}
		return h(r, g)
	})
}

// link is a network interface as the guest sees it.
type link struct {
	name, mac string
	addresses []netip.Prefix
}

// lease returns the address that DHCP gives to a MAC, in 127.64.0.0/16.
func (c *Cluster) lease(mac string) netip.Prefix {
	if c.leases[mac] == 0 {
		c.leases[mac] = len(c.leases) + 1
	}
	n := c.leases[mac] - 1
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{127, 64, byte(n / 240), byte(n%240 + 10)}), 16)
}

// addressesByDHCP supposes a server on any bridge or VLAN. On other vnets, only the zone's own
// answers a container. A VM still gets an address there, standing for the one in its seed.
func (c *Cluster) addressesByDHCP(g *guest, bridge, mac string) []netip.Prefix {
	zone := c.sdn.running.zoneOf(bridge)
	if l, ok := c.sdnLeases()[mac]; ok {
		return []netip.Prefix{l.address}
	} else if g.kind == container && zone != nil && zone["type"] != "vlan" {
		return nil
	}
	return []netip.Prefix{c.lease(mac)}
}

func (c *Cluster) links(g *guest) []link {
	links := []link{{name: "lo", mac: "00:00:00:00:00:00", addresses: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/8"), netip.MustParsePrefix("::1/128")}}}
	for _, key := range g.keysOf("net") {
		nic, index := g.parts(key), key[len("net"):]
		l := link{name: cmp.Or(nic["name"], "eth"+index), mac: strings.ToLower(cmp.Or(nic["macaddr"], nic["hwaddr"]))}
		config := nic
		if g.kind == vm {
			config = g.split("ipconfig0", cmp.Or(g.seeded["ipconfig"+index], "ip=dhcp"))
		}
		if config["ip"] == "dhcp" && nic["link_down"] != "1" && c.booted(g, 0) {
			l.addresses = append(l.addresses, c.addressesByDHCP(g, nic["bridge"], l.mac)...)
		}
		for _, text := range []string{config["ip"], config["ip6"], fmt.Sprintf("fe80::%s/64", strings.Replace(l.mac[9:], ":", "", 1))} {
			if prefix, err := netip.ParsePrefix(text); err == nil {
				l.addresses = append(l.addresses, prefix)
			}
		}
		links = append(links, l)
	}
	return links
}

func (l link) describeAddresses(four, six string) []object {
	list := []object{}
	for _, prefix := range l.addresses {
		o := object{"ip-address": prefix.Addr().String(), "prefix": prefix.Bits(), "ip-address-type": six}
		if prefix.Addr().Is4() {
			o["ip-address-type"] = four
		}
		list = append(list, o)
	}
	return list
}

func (r *call) agentInterfaces(g *guest) (reply, error) {
	var list []object
	for _, l := range r.links(g) {
		list = append(list, object{"name": l.name, "hardware-address": l.mac, "ip-addresses": l.describeAddresses("ipv4", "ipv6")})
	}
	return object{"result": list}, nil
}

func (r *call) containerInterfaces(g *guest) (reply, error) {
	if g.boot == nil {
		return nil, nil
	}
	var list []object
	for _, l := range r.links(g) {
		o := object{"name": l.name, "hwaddr": l.mac, "hardware-address": l.mac, "ip-addresses": l.describeAddresses("inet", "inet6")}
		// These two hold only the last address of their family.
		for _, prefix := range l.addresses {
			o[map[bool]string{true: "inet", false: "inet6"}[prefix.Addr().Is4()]] = prefix.String()
		}
		list = append(list, o)
	}
	return list, nil
}

func (r *call) agentReadFile(g *guest) (reply, error) {
	file, system := r.p["file"], g.boot.system
	content, found := system.Files[file]
	if !found && file == cloudInitResult && r.booted(g, system.CloudInitDelay) {
		result, err := json.Marshal(object{"v1": object{"datasource": "DataSourceNoCloud", "errors": append([]string{}, system.CloudInitErrors...)}})
		if err != nil {
			return nil, err
		}
		content, found = string(result)+"\n", true
	}
	if !found {
		return nil, die("Agent error: failed to open file '%s' (mode: 'r'): No such file or directory", file)
	}
	return object{"content": content, "bytes-read": len(content)}, nil
}
