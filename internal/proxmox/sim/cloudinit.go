package sim

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/url"
	"strings"

	"github.com/guestform/guestform/internal/proxmox/sim/param"
)

func isCloudInitKey(key string) bool {
	return among(family(key), "cicustom cipassword citype ciuser ciupgrade nameserver searchdomain sshkeys ipconfig")
}

// cloudInitSlot returns the key of the built-in cloud-init drive, or "".
func (g *guest) cloudInitSlot(conf map[string]string) string {
	for key, value := range conf {
		if isDisk(key) && isCloudInitDrive(g.volumeOf(key, value)) {
			return key
		}
	}
	return ""
}

func (g *guest) cloudInitSettings() map[string]string {
	settings := maps.Clone(g.conf)
	maps.DeleteFunc(settings, func(key, _ string) bool { return !isCloudInitKey(key) })
	return settings
}

func (r *call) writeCloudInit(g *guest) error {
	if g.cloudInitSlot(g.conf) == "" {
		return nil
	}
	custom := g.parts("cicustom")
	for _, part := range sortedKeys(custom) {
		if v, err := r.findVolume(custom[part], g.node); err != nil {
			return err
		} else if v.content != "snippets" {
			return die("%s is not in the snippets directory", v.id())
		}
	}
	r.log("generating cloud-init ISO")
	g.seeded = g.cloudInitSettings()
	return nil
}

func (r *call) readCloudInit(g *guest) (reply, error) {
	list, now := []object{}, g.cloudInitSettings()
	keys := maps.Clone(now)
	maps.Copy(keys, g.seeded)
	for _, key := range sortedKeys(keys) {
		o := object{"key": key}
		if old, ok := g.seeded[key]; ok {
			o["value"] = g.shown(key, old)
		}
		if value, ok := now[key]; !ok {
			o["delete"] = 1
		} else if value != g.seeded[key] {
			o["pending"] = g.shown(key, value)
		}
		list = append(list, o)
	}
	return list, nil
}

func (r *call) dumpCloudInit(g *guest) (reply, error) {
	switch r.p["type"] {
	case "user":
		return g.userData(), nil
	case "network":
		return g.networkData(), nil
	}
	return "instance-id: " + digest(map[string]string{g.userData(): g.networkData()}) + "\n", nil
}

func (g *guest) userData() string {
	fqdn := cmp.Or(g.conf["name"], fmt.Sprint("VM", g.id))
	host, _, qualified := strings.Cut(fqdn, ".")
	if search := g.conf["searchdomain"]; search != "" && !qualified {
		fqdn += "." + search
	}
	lines := []string{"#cloud-config", "hostname: " + host, "manage_etc_hosts: true", "fqdn: " + fqdn}
	add := func(when bool, more ...string) {
		if when {
			lines = append(lines, more...)
		}
	}
	add(g.conf["ciuser"] != "", "user: "+g.conf["ciuser"])
	add(g.conf["ciuser"] == "root", "disable_root: False")
	add(g.conf["cipassword"] != "", "password: "+g.conf["cipassword"])
	keys, _ := url.PathUnescape(g.conf["sshkeys"]) // checked when it was set
	add(keys != "", "ssh_authorized_keys:")
	for key := range strings.Lines(keys) {
		add(strings.TrimSpace(key) != "", "  - "+strings.TrimSpace(key))
	}
	add(true, "chpasswd:", "  expire: False")
	add(g.conf["ciuser"] != "root", "users:", "  - default")
	add(g.conf["ciupgrade"] != "0", "package_upgrade: true")
	return strings.Join(lines, "\n") + "\n"
}

func (g *guest) networkData() string {
	var out strings.Builder
	line := func(indent int, format string, args ...any) {
		fmt.Fprintf(&out, strings.Repeat(" ", indent)+format+"\n", args...)
	}
	line(0, "version: 1\nconfig:")
	for _, key := range g.keysOf("net") {
		index := key[len("net"):]
		config := g.parts("ipconfig" + index)
		if len(config) == 0 {
			continue
		}
		line(4, "- type: physical")
		line(6, "name: eth%s", index)
		line(6, "mac_address: '%s'", strings.ToLower(g.parts(key)["macaddr"]))
		line(6, "subnets:")
		if address, network, err := net.ParseCIDR(config["ip"]); err == nil {
			line(6, "- type: static")
			line(8, "address: '%s'", address)
			line(8, "netmask: '%s'", net.IP(network.Mask))
			if config["gw"] != "" {
				line(8, "gateway: '%s'", config["gw"])
			}
		} else if config["ip"] == "dhcp" {
			line(6, "- type: dhcp4")
		}
	}
	line(4, "- type: nameserver")
	for _, list := range [][2]string{{"address", cmp.Or(g.conf["nameserver"], nameServer)}, {"search", cmp.Or(g.conf["searchdomain"], searchDomain)}} {
		line(6, "%s:", list[0])
		for _, item := range param.List(list[1]) {
			line(6, "- '%s'", item)
		}
	}
	return out.String()
}
