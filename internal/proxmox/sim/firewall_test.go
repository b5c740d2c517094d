package sim_test

import (
	"testing"

	"github.com/guestform/guestform/internal/proxmox/sim"
)

func TestAFirewallFileFollowsItsID(t *testing.T) {
	s := start(t, 9)
	addRule := func(id, comment string) {
		s.Do("POST"+vms+"/"+id+"/firewall/rules", "type=in", "action=ACCEPT", "comment="+comment)
	}
	comments := func(id int) (all string) {
		for _, rule := range s.GuestFirewall(id).Rules {
			all += rule["comment"]
		}
		return all
	}
	s.Do("POST"+vms, "vmid=100")
	addRule("100", "a")
	addRule("101", "stale")
	s.Do("POST"+vms+"/100/clone", "newid=101")
	addRule("101", "b")
	equal(t, "the source's rules", comments(100), "a")
	s.Do("POST"+vms+"/101/migrate", "target=pve2")
	equal(t, "the clone's rules", comments(101), "ba")
	s.Do("DELETE" + vms + "/100")
	equal(t, "the rules after a destroy", comments(100), "")

	must(t, s.SetNodeState("pve2", sim.Dead))
	shows(t, s.Do("GET /nodes/pve2/qemu/101/firewall/rules"), "comment", "b a")
	refused(t, s, "595", "GET /nodes/pve2/qemu/101/firewall/options")
}

func TestRulesAreChecked(t *testing.T) {
	s := start(t, 8)
	const rules = containers + "/100/firewall/rules"
	s.Do("POST"+containers+"/100/firewall/aliases", "name=Lan", "cidr=fd00::/64")
	s.Do("POST"+rules, "type=in", "action=DROP", "source=lan", "enable=2")
	s.Do("POST"+rules, "type=out", "action=ACCEPT", "dest=10.0.0.0/24,10.1.0.1", "proto=tcp", "dport=80,90:95")
	s.AllowInvalid()
	for want, params := range map[string][]string{
		"Invalid prefix":         {"source=10.0.0.5/24"},
		"mixed ipv4/ipv6":        {"source=lan", "proto=icmp"},
		"invalid port '80-90'":   {"proto=tcp", "dport=80-90"},
		"backwards range":        {"proto=tcp", "dport=90:80"},
		"too many entries":       {"proto=tcp", "dport=1:2,3:4,5:6,7:8,9:10,11:12,13:14,15:16"},
		"does not support ports": {"proto=gre", "dport=1"},
		"regex pattern":          {"iface=eth0"},
		"no such alias":          {"dest=wan"},
	} {
		refused(t, s, want, "POST"+rules, append(params, "type=in", "action=ACCEPT")...)
	}
	shows(t, s.Do("GET"+rules), "type,enable,ipversion", "out,0,4 in,1,6")
}

func TestTheDatacenterFirewallStartsOff(t *testing.T) {
	s := start(t, 9)
	equal(t, "enable", s.DatacenterFirewall().Options["enable"], "")
	s.SetDatacenterFirewall(true)
	eventually(t, s, `"enable":1`, "GET /cluster/firewall/options")
	s.Do("PUT /cluster/firewall/options", "enable=0")
	equal(t, "enable", s.DatacenterFirewall().Options["enable"], "0")
}
