package sim

import (
	"cmp"
	"crypto/sha1"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/proxmox/sim/param"
)

// Firewall is the firewall file of the datacenter, of a node or of a guest.
type Firewall struct {
	Options map[string]string
	// Rules are in the order in which they are tried. One counts only with "enable" at "1".
	Rules []map[string]string
	// IPSets, Aliases and Groups are by name in lower case. Only the datacenter has Groups.
	IPSets, Groups map[string]FirewallList
	Aliases        map[string]map[string]string
}

// FirewallList is the addresses of an IP set, or the rules of a security group.
type FirewallList struct {
	Comment string
	Entries []map[string]string
}

func cloneSections(list []section) []section {
	var copied []section
	for _, one := range list {
		copied = append(copied, maps.Clone(one))
	}
	return copied
}

func (f Firewall) clone() Firewall {
	lists := func(from map[string]FirewallList) map[string]FirewallList {
		to := map[string]FirewallList{}
		for name, list := range from {
			to[name] = FirewallList{Comment: list.Comment, Entries: cloneSections(list.Entries)}
		}
		return to
	}
	copied := Firewall{Options: section{}, Rules: cloneSections(f.Rules), IPSets: lists(f.IPSets), Groups: lists(f.Groups), Aliases: map[string]section{}}
	maps.Copy(copied.Options, f.Options)
	for name, alias := range f.Aliases {
		copied.Aliases[name] = maps.Clone(alias)
	}
	return copied
}

// Firewall files are kept by their path below /etc/pve. A guest's belongs to
// its id: it needs no guest, and a migration does not touch it.
const datacenterFirewall = "firewall/cluster.fw"

func guestFirewall(id int) string     { return fmt.Sprintf("firewall/%d.fw", id) }
func nodeFirewall(name string) string { return "nodes/" + name + "/host.fw" }

// firewallScope is one family of firewall endpoints.
type firewallScope struct {
	// env is Proxmox's name for it: cluster, host, vm, ct or group.
	env, path   string
	read, write guard
	file        func(*call) string
	traits      trait
}

// firewallHandler works on a copy of a file, which is kept if a write succeeds.
type firewallHandler func(r *call, f *Firewall) (reply, error)

func (t *router) addToFirewall(s firewallScope, pattern, words string, h firewallHandler) {
	method, path, _ := strings.Cut(pattern, " ")
	writes, check := method != "GET", s.read
	if writes {
		check = s.write
	}
	t.add(method+s.path+path, words, check, func(r *call) (reply, error) {
		f := r.firewalls[s.file(r)].clone()
		data, err := h(r, &f)
		if err != nil || !writes {
			return data, err
		}
		if !r.quorate() {
			return nil, die("cfs-lock 'firewall-%s' error: no quorum!", cmp.Or(r.args["vmid"], s.env))
		}
		r.firewalls[s.file(r)] = f
		return data, nil
	}, s.traits)
}

const (
	logLevels       = "emerg|alert|crit|err|warning|notice|info|debug|nolog "
	policyWords     = "policy_in:ACCEPT|REJECT|DROP policy_out:ACCEPT|REJECT|DROP "
	logWords        = "log_level_in:" + logLevels + "log_level_out:" + logLevels
	datacenterWords = policyWords + "enable:int(0,) ebtables:bool policy_forward:ACCEPT|DROP log_ratelimit"
	guestWallWords  = policyWords + logWords + "enable:bool macfilter:bool dhcp:bool ndp:bool radv:bool ipfilter:bool"
	nodeWallWords   = logWords + "log_level_forward:" + logLevels + "tcp_flags_log_level:" + logLevels + "smurf_log_level:" + logLevels +
		`enable:bool nosmurfs:bool tcpflags:bool ndp:bool nftables:bool log_nf_conntrack:bool nf_conntrack_allow_invalid:bool
		nf_conntrack_max:int(32768,) protection_synflood:bool`
)

func (t *router) addFirewall() {
	datacenter := firewallScope{
		env: "cluster", path: " /cluster/firewall", read: need("/", "Sys.Audit"), write: need("/", "Sys.Modify"),
		file: func(*call) string { return datacenterFirewall },
	}
	t.addFirewallOptions(datacenter, datacenterWords)
	t.addRules(datacenter, "/rules")
	t.addIPSets(datacenter)
	t.addAliases(datacenter)
	t.addGroups(datacenter)

	host := firewallScope{
		env: "host", path: " /nodes/{node}/firewall", read: need("/nodes/{node}", "Sys.Audit"), write: need("/nodes/{node}", "Sys.Modify"),
		file: func(r *call) string { return nodeFirewall(r.node.Name) },
	}
	t.addFirewallOptions(host, nodeWallWords)
	t.addRules(host, "/rules")

	for _, k := range []kind{vm, container} {
		s := firewallScope{
			env: k.pick("vm", "ct"), path: k.path() + "/firewall", read: needOnGuest("VM.Audit"), write: needOnGuest("VM.Config.Network"),
			file: func(r *call) string { return guestFirewall(r.vmid()) },
		}
		t.addFirewallOptions(s, guestWallWords)
		s.traits = anyNode
		t.addRules(s, "/rules")
		t.addIPSets(s)
		t.addAliases(s)
	}
}

// firewallDigest covers the values of a list, and not the rest of its file.
func firewallDigest(list ...object) string {
	sum := sha1.New()
	for _, o := range list {
		for _, key := range sortedKeys(o) {
			if key != "errors" {
				fmt.Fprintf(sum, "%s:%v\n", key, o[key])
			}
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

func withDigest(list []object) []object {
	sum := firewallDigest(list...)
	for _, o := range list {
		o["digest"] = sum
	}
	return list
}

// firewallObjects gives numbers their type, apart from those in ports, protocols and comments.
func firewallObjects(list ...section) []object {
	objects := []object{}
	for _, keys := range list {
		o := object{}
		for key, value := range keys {
			if n, err := strconv.Atoi(value); err == nil && !slices.Contains([]string{"dport", "sport", "proto", "comment"}, key) {
				o[key] = n
			} else {
				o[key] = value
			}
		}
		objects = append(objects, o)
	}
	return objects
}

func (t *router) addFirewallOptions(s firewallScope, words string) {
	options := param.Declare(t.version, words)
	t.addToFirewall(s, "GET /options", "", func(_ *call, f *Firewall) (reply, error) {
		return withDigest(firewallObjects(f.Options))[0], nil
	})
	t.addToFirewall(s, "PUT /options", words+" delete:pve-configid-list digest", func(r *call, f *Firewall) (reply, error) {
		if err := r.checkDigest(firewallDigest(firewallObjects(f.Options)...)); err != nil {
			return nil, err
		}
		for _, name := range param.List(r.p["delete"]) {
			if _, ok := options[name]; !ok {
				return nil, badParam("delete", "no such option '%s'", name)
			}
			delete(f.Options, name)
		}
		for name := range options {
			if r.has(name) {
				f.Options[name] = r.p[name]
			}
		}
		return nil, nil
	})
}

// copyFirewall gives a clone its source's file, or none, in place of any that its id had.
func (c *Cluster) copyFirewall(from, to int) {
	c.firewalls[guestFirewall(to)] = c.firewalls[guestFirewall(from)].clone()
}
