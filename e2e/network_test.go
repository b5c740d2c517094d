//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func networkBlock(name, body string) string {
	return fmt.Sprintf("resource \"guestform_network\" %q {\nname = %[1]q\n%s\n}\n", name, body)
}

// redefine passes the stored XML of a network ("net-") or a filter ("nwfilter-") through edit.
func (l *lab) redefine(kind, name string, edit func(string) string) {
	l.t.Helper()
	l.file("edited.xml", edit(l.virsh(kind+"dumpxml", name)))
	l.virsh(kind+"define", filepath.Join(l.dir, "edited.xml"))
}

// portRules returns what the kernel applies to the first NIC of the machine vm, which runs.
func (l *lab) portRules() string {
	l.t.Helper()
	port := l.domain("vm").Devices.Interfaces[0].Target.Dev
	out, _ := l.daemon.Command("iptables", "-S", "FO-"+port).Output() // without a filter there is no such chain
	return string(out)
}

func (l *lab) hasNoFilters() {
	l.t.Helper()
	equal(l.t, "filters and bindings", l.virsh("nwfilter-list; nwfilter-binding-list"), "")
}

func has(t *testing.T, what, text, part string, want bool) {
	t.Helper()
	if strings.Contains(text, part) != want {
		t.Fatalf("%s has %q: want %v\n%s", what, part, want, text)
	}
}

// TestFiltersFollowAVM checks the kernel's rules, since a blank disk sends no traffic.
func TestFiltersFollowAVM(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	holdFirewall(t)
	l := newLab(t, "tofu")
	declare := func(network, firewall string) {
		l.set("memory = \"64MiB\"\nnetworks = [{ name = guestform_network.lan.name, address = \"10.81.0.200/24\" }]\n"+firewall,
			networkBlock("lan", "cidr = \"10.81.0.0/24\"\ndomain = \"lan.test\"\n"+network))
	}
	dnsmasq := func() string { return string(must(os.ReadFile(l.daemon.HostPath("/run/libvirt/network/lan.pid")))) }
	declare("", "")
	l.apply()
	l.hasNoFilters()
	has(t, "the network", l.virsh("net-dumpxml", "lan"), "<host mac='"+l.macs("vm")+"' ip='10.81.0.200'/>", true)
	boot, server := l.boot(), dnsmasq()

	// Without the options, it is a network as the first release made them.
	l.redefine("net-", "lan", func(xml string) string {
		return regexp.MustCompile(`(?s)<dnsmasq:options>.*</dnsmasq:options>`).ReplaceAllString(xml, "")
	})
	declare("isolate = true\nallow_from = [\"192.0.2.7\", \"2001:db8::/32\"]\nautostart = false", "")
	l.converge().says("0 added, 1 changed")
	has(t, "the rules", l.portRules(), "-s 192.0.2.7/32", true)

	const rules = `firewall = [{ port = 22 }, { port = "8000-8100", protocol = "udp", from = ["0.0.0.0/0", "::/0"] }, { protocol = "icmp" }]`
	declare("isolate = true", rules)
	l.apply()
	wanted := l.portRules()
	has(t, "the rules", wanted, "-s 10.81.0.0/24 -p tcp -m tcp --dport 22", true)
	has(t, "the rules", wanted, "192.0.2.7", false)

	nic := l.domain("vm").Devices.Interfaces[0]
	tampering := []func(){
		func() {
			l.redefine("nwfilter-", nic.FilterRef.Filter, func(xml string) string { return strings.ReplaceAll(xml, "dstportend='22'", "dstportend='23'") })
		},
		func() { l.virsh("nwfilter-binding-delete", nic.Target.Dev) },
		func() {
			l.define(regexp.MustCompile(`<filterref.*/>`).ReplaceAllString(l.virsh("dumpxml", "--inactive", "vm"), ""))
		},
		func() {
			l.virsh("net-update", "lan", "delete", "dns-host", "<host ip='10.81.0.200'/>", "--live", "--config")
		},
	}
	for _, tamper := range tampering[:sized(1, len(tampering))] {
		tamper()
		l.apply().says("0 added, 1 changed")
		equal(t, "the rules", l.portRules(), wanted)
	}

	l.lose("terraform.tfstate")
	l.file("import.tf", "import {\nto = guestform_network.lan\nid = \"lan\"\n}\nimport {\nto = guestform_machine.vm\nid = \"vm\"\n}\n")
	l.apply().says("0 added, 0 changed")
	l.lose("import.tf")

	declare("", "")
	l.converge()
	l.hasNoFilters()
	equal(t, "the rules", l.portRules(), "")
	equal(t, "the boot", l.boot(), boot)
	equal(t, "dnsmasq's process", dnsmasq(), server)

	if long() {
		l.virsh("managedsave", "vm")
		declare("isolate = true", "")
		l.apply("-target=guestform_network.lan")
		l.virsh("start", "vm")
		has(t, "the rules after waking", l.portRules(), "-s 10.81.0.0/24", true)
		l.run("stop", "vm", "-force")
	}
	l.destroyLeavesOnlyBases(1)
	l.hasNoFilters()
}

func TestBridgedNetworksAndWhatCannotBeFiltered(t *testing.T) {
	t.Parallel()
	l := newLab(t, "terraform")
	l.exec("ip", "link", "add", "uplink0", "up", "type", "bridge").exits(0)
	t.Cleanup(func() { l.exec("ip", "link", "del", "uplink0") })
	for name, body := range map[string]string{
		"tap": `<forward mode="bridge"><interface dev="uplink0"/></forward>`,
		"ovs": `<forward mode="bridge"/><bridge name="ovs0"/><virtualport type="openvswitch"/>`,
	} {
		l.file("network.xml", "<network><name>"+name+"</name>"+body+"</network>")
		l.virsh("net-define", filepath.Join(l.dir, "network.xml"))
	}
	const shut = "firewall = []\n"
	l.set(shut, l.blank("a", shut+`networks = [{ name = "tap" }]`), l.blank("b", shut+`networks = [{ name = "ovs" }]`),
		networkBlock("absent", "cidr = \"10.82.1.0/24\"\nuplink = \"br9\"\nnodes = [\"elsewhere\"]"),
		networkBlock("tagged", "cidr = \"10.82.2.0/24\"\nuplink = \"uplink0\"\nvlan = 7"))
	l.try("plan").exits(1).says("user-mode networking cannot be filtered", `"tap" uses macvtap`, `"ovs" is on Open vSwitch`,
		`no bridge "br9"`, "only node of", "vlan on a Linux bridge needs libvirt 11")

	declare := func(gateway string) {
		l.set("running = false\nnetworks = [{ name = guestform_network.lan.name, address = \"10.82.0.1/24\" }]",
			networkBlock("lan", "cidr = \"10.82.0.0/24\"\nuplink = \"uplink0\"\ndomain = \"lan.test\"\ngateway = \""+gateway+"\""))
	}
	declare("10.82.0.254")
	l.converge()
	equal(t, "the bridge", l.state("lan").Attributes.Bridge, "uplink0")
	seed := flat(l.seed("vm", "network-config"))
	for _, part := range []string{"via: 10.82.0.254", "addresses: - 10.82.0.254", "search: - lan.test"} {
		has(t, "the seed", strings.ReplaceAll(seed, `"`, ""), part, true)
	}

	l.set("memory = \"64MiB\"\nnetworks = [{ name = guestform_network.lan.name, address = \"10.82.0.2/24\" }]", networkBlock("lan", `cidr = "10.82.0.0/24"`))
	l.converge()
	has(t, "the network", l.virsh("net-dumpxml", "lan"), "<forward mode='nat'", true)
	has(t, "the seed", l.seed("vm", "network-config"), "10.82.0.254", false)
	l.destroyLeavesOnlyBases(1)
	l.exec("ip", "link", "show", "uplink0").exits(0)
}
