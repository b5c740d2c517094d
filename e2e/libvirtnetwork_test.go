//go:build linux

package e2e

import (
	"net"
	"strings"
	"testing"
)

// isPluggedIn checks that the tap of a running domain's first NIC is a port of a bridge, with its link up.
func (l *lab) isPluggedIn(name, bridge string) {
	l.t.Helper()
	tap := l.domain(name).Devices.Interfaces[0].Target.Dev
	if ports := must(l.daemon.Command("ip", "-o", "link", "show", "master", bridge).Output()); !strings.Contains(string(ports), " "+tap+":") {
		l.t.Fatalf("%s lacks the port %s:\n%s", bridge, tap, ports)
	}
	l.shows("domif-getlink "+name+" "+tap, " up")
}

func TestLibvirt08NetworkChangesUnderItsGuests(t *testing.T) {
	t.Parallel()
	o := oldProject(t, "tofu")
	o.daemon.AddDefaultNetwork(t)
	declare := func(body, hosts string) {
		o.declare("memory = 64\n"+nested("network_interface", `network_id = libvirt_network.lan.id; addresses = ["10.108.1.9"]`), `
			data "libvirt_network_dns_host_template" "all" {
			  for_each = toset(`+hosts+`)
			  ip       = "10.108.1.5"
			  hostname = each.key
			}
			data "libvirt_node_info" "host" {}
			output "cpus" { value = data.libvirt_node_info.host.cpu_cores_total > 0 }
			resource "libvirt_network" "lan" {
			  name      = "lan"
			  bridge    = "old108a"
			  addresses = ["10.108.1.0/24"]
			  `+body+`
			  dns {
			    local_only = true
			    srvs {
			      service  = "etcd"
			      protocol = "tcp"
			      port     = 2380
			      target   = "a"
			    }
			    dynamic "hosts" {
			      for_each = data.libvirt_network_dns_host_template.all
			      content {
			        ip       = hosts.value.rendered.ip
			        hostname = hosts.value.rendered.hostname
			      }
			    }
			  }
			}`)
	}
	declare(`domain = "one.test"`, `["a", "b"]`)
	o.apply().says("cpus = true")
	id, boot := o.virsh("net-uuid lan"), o.boot()

	declare(`domain = "one.test"`, `["a", "c"]`)
	bridge := must(net.InterfaceByName("old108a")).Index
	o.apply().omits("restart")
	equal(t, "the bridge", must(net.InterfaceByName("old108a")).Index, bridge)
	o.shows("net-dumpxml lan", "<hostname>c<", "!<hostname>b<")

	declare("domain = \"two.test\"\nmode = \"route\"\n"+nested("dhcp", "enabled = false"), `["a", "c"]`)
	o.converge().says(`Network "lan" will restart under running domains`, "1 to change, 0 to destroy")
	o.shows("net-dumpxml lan", id, "name='two.test' localOnly='yes'", "mode='route'", "!<range", "name='vm' ip='10.108.1.9'", "service='etcd'")
	o.isPluggedIn("vm", "old108a")
	equal(t, "the guest's boot", o.boot(), boot)
	if !long() {
		return
	}

	o.define(`<domain type="qemu"><name>stranger</name><memory unit="MiB">32</memory><os><type>hvm</type></os>
		<devices><interface type="network"><source network="lan"/></interface></devices></domain>`)
	o.virsh("start stranger")
	o.try("destroy", "-auto-approve").exits(1).says("would cut off running domains", "(stranger)")
	o.virsh("destroy stranger")
	o.run("destroy", "-auto-approve").says(`Network "lan" was still in use`, "stranger")
	o.shows("net-list --all", "!lan")
}

// Each step is an update in place that plans empty afterwards, and so does an import of its result.
func TestLibvirt08EveryArgumentOfANetwork(t *testing.T) {
	t.Parallel()
	onlyIfLong(t)
	o := oldProject(t, "terraform")
	o.daemon.AddDefaultNetwork(t)
	uplink := strings.Fields(strings.Split(o.virsh("net-info default"), "Bridge:")[1])[0]
	const own = "bridge = \"old108b\"\naddresses = [\"10.108.2.7/24\"]\n"
	declare := func(body string) {
		o.writeFor("0.8.3", "resource \"libvirt_network\" \"lan\" {\nname = \"lan\"\n"+body+"\n}")
	}
	var id string
	for i, step := range []struct {
		body  string
		shows []string
	}{
		{own + nested("dnsmasq_options", nested("options", `option_name = "no-ping"`)), []string{"mode='nat'", "address='10.108.2.1' prefix='24'", "start='10.108.2.2' end='10.108.2.254'"}},
		{
			"bridge = \"old108c\"\naddresses = [\"10.108.3.0/24\"]\nmode = \"Open\"\nmtu = 1400\nautostart = true\n" + nested("routes", `cidr = "10.108.9.0/24"; gateway = "10.108.3.2"`) +
				nested("dns", nested("forwarders", `address = "127.0.0.9"; domain = "up.test"`)+nested("hosts", `ip = "10.108.3.3"; hostname = "x"`)) +
				nested("dnsmasq_options", nested("options", `option_name = "no-ping"`)+nested("options", `option_name = "cache-size"; option_value = "7"`)),
			[]string{"mode='open'", "old108c", "size='1400'", "gateway='10.108.3.2'", "domain='up.test'", "value='cache-size=7'", "value='no-ping'", "!10.108.2."},
		},
		{own + "mode = \"none\"\n" + nested("dns", "enabled = false"), []string{"!<forward", "enable='no'", "!<route", "!<mtu", "!no-ping"}},
		{own + "mode = \"none\"\n" + nested("dns", ""), []string{"enable='yes'"}},
		{own + styledBy(`<xsl:template match="/network/ip/dhcp/range/@start"><xsl:attribute name="start">10.108.2.100</xsl:attribute></xsl:template>
			<xsl:template match="/network/name"><xsl:copy-of select="."/><domain name="styled.test"/></xsl:template>`), []string{"start='10.108.2.100'", "styled.test"}},
		{"mode = \"bridge\"\nbridge = \"" + uplink + "\"", []string{"mode='bridge'", uplink, "!<ip", "!styled"}},
		{own, []string{"mode='nat'", "old108b", "<range"}},
	} {
		declare(step.body)
		if o.converge().says("0 to destroy"); i == 0 {
			id = o.virsh("net-uuid lan")
		}
		o.shows("net-dumpxml lan", append(step.shows, id)...)
		state := o.stateText()
		o.lose("terraform.tfstate")
		o.run("import", "libvirt_network.lan", "lan")
		o.planIsEmpty()
		o.file("terraform.tfstate", state)
	}

	// The subnet is the network default's, so it does not start.
	declare("bridge = \"old108b\"\naddresses = [\"" + strings.Split(strings.Split(o.virsh("net-dumpxml default"), "<ip address='")[1], "'")[0] + "/24\"]")
	o.refuses("did not start", "It runs with its old definition")
	o.shows("net-dumpxml lan", "10.108.2.1")
	o.lose("terraform.tfstate")
	o.refuses(`network named "lan" already exists`, id)
	o.shows("net-list", "lan active")
}

func TestLibvirt09NetworkChangesInPlace(t *testing.T) {
	t.Parallel()
	l := libvirtProject(t, "terraform")
	l.daemon.AddDefaultNetwork(t)
	declare := func(more, host string) {
		l.writeFor("0.9.7", `resource "libvirt_network" "lan" {
			name    = "lan"
			bridge  = { name = "new109a" }
			forward = { mode = "nat" }
			`+more+`
			ips = [{ address = "10.109.1.1", netmask = "255.255.255.0", dhcp = {
			  ranges = [{ start = "10.109.1.100", end = "10.109.1.200" }]
			  hosts  = [{ mac = "52:54:00:AA:00:01", name = "a", ip = "`+host+`" }]
			} }]
		}`)
	}
	declare("", "10.109.1.5")
	l.apply()
	id := l.virsh("net-uuid lan")
	l.define(`<domain type="qemu"><name>vm</name><memory unit="MiB">32</memory><os><type>hvm</type></os>
		<devices><interface type="network"><source network="lan"/></interface></devices></domain>`)
	l.virsh("start vm")
	l.virsh("net-update", "lan", "add", "ip-dhcp-host", "<host mac='52:54:00:00:00:09' ip='10.109.1.7'/>", "--live", "--config")

	declare("autostart = true", "10.109.1.6")
	bridge := must(net.InterfaceByName("new109a")).Index
	l.converge().omits("restart")
	equal(t, "the bridge", must(net.InterfaceByName("new109a")).Index, bridge)
	l.shows("net-dumpxml lan", id, "10.109.1.6", "!10.109.1.5", "10.109.1.7")
	l.shows("net-info lan", "Autostart: yes")
	if !long() {
		return
	}
	declare(`domain = { name = "new.test" }`, "10.109.1.6")
	l.converge().says("will restart under running domains")
	l.isPluggedIn("vm", "new109a")
	l.virsh("net-update", "lan", "delete", "ip-dhcp-host", "<host name='a'/>", "--live", "--config")
	l.converge().says("1 to change")
	l.shows("net-dumpxml lan", id, "new.test", "10.109.1.6", "10.109.1.7")
	l.lose("terraform.tfstate")
	l.run("import", "libvirt_network.lan", id)
	l.planIsEmpty()
	l.virsh("destroy vm")
	l.destroy()
	l.shows("net-list --all", "!lan")
}
