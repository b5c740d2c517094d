package sim

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/proxmox/sim/param"
)

const (
	ruleKeyWords = `enable:int(0,) comment macro:len(,128) iface source:pve-fw-addr-spec dest:pve-fw-addr-spec proto:pve-fw-protocol-spec
		sport:pve-fw-sport-spec dport:pve-fw-dport-spec icmp-type log:` + logLevels
	// macros are the commonest of Proxmox's.
	macros = `BGP Ceph DHCPfwd DHCPv6 DNS FTP Git HTTP HTTPS IMAP IMAPS LDAP LDAPS MSSQL Mail MySQL NTP NeighborDiscovery OpenVPN POP3 POP3S
		Ping PostgreSQL RDP Rsync SMB SMTP SMTPS SNMP SSH Submission Syslog TFTP Telnet Trcrt VNC Web`
)

var (
	ipsetReference = regexp.MustCompile(`^\+(guest/|dc/|sdn/)?([A-Za-z][\w-]+)$`)
	aliasReference = regexp.MustCompile(`^(guest/|dc/)?([A-Za-z][\w-]+)$`)
	guestInterface = regexp.MustCompile(`^net\d+$`)
)

// ruleList is the rules that a request is about, in a file or in one of its groups.
type ruleList struct {
	*call
	env   string
	file  *Firewall
	rules []section
}

func (t *router) addRules(s firewallScope, path string) {
	add := func(pattern, words string, h func(*ruleList) (reply, error)) {
		t.addToFirewall(s, pattern, words, func(r *call, f *Firewall) (reply, error) {
			l := &ruleList{call: r, env: s.env, file: f, rules: f.Rules}
			name, inGroup := r.args["group"]
			group, exists := f.Groups[name]
			if !inGroup {
				defer func() { f.Rules = l.rules }()
				return h(l)
			}
			if !exists {
				return nil, die("no such security group '%s'", name)
			}
			l.rules = group.Entries
			defer func() { f.Groups[name] = FirewallList{Comment: group.Comment, Entries: l.rules} }()
			return h(l)
		})
	}
	const types = ":in|out|forward|group "
	add("GET "+path, "", (*ruleList).list)
	add("POST "+path, ruleKeyWords+"type!"+types+"action!:firewall-name(2,20) pos:int(0,) digest", (*ruleList).create)
	add("GET "+path+"/{pos}", "", (*ruleList).read)
	add("PUT "+path+"/{pos}", ruleKeyWords+"type"+types+"action:firewall-name(2,20) moveto:int(0,) delete:pve-configid-list digest", (*ruleList).update)
	add("DELETE "+path+"/{pos}", "digest", (*ruleList).remove)
}

// objects checks each rule anew, as what it names may have gone.
func (l *ruleList) objects() []object {
	list := firewallObjects(l.rules...)
	for i, rule := range l.rules {
		version, faults := l.verify(rule)
		if version != 0 {
			list[i]["ipversion"] = version
		}
		if len(faults) > 0 {
			all := section{}
			for _, fault := range slices.Backward(faults) {
				maps.Copy(all, asFailure(fault).fields)
			}
			list[i]["errors"] = all
		}
	}
	return list
}

func (l *ruleList) list() (reply, error) {
	list := withDigest(l.objects())
	for i, o := range list {
		o["pos"] = i
	}
	return list, nil
}

func (l *ruleList) position() (int, error) {
	if err := l.checkDigest(firewallDigest(l.objects()...)); err != nil {
		return 0, err
	}
	if faults := param.Declare(l.opts.Version, "pos:int(0,)").Check(section{"pos": l.args["pos"]}); len(faults) > 0 {
		return 0, badParams(faults)
	}
	if pos := atoi(l.args["pos"]); pos < len(l.rules) {
		return pos, nil
	}
	return 0, die("no rule at position %s", l.args["pos"])
}

func (l *ruleList) read() (reply, error) {
	pos, err := l.position()
	if err != nil {
		return nil, err
	}
	o := withDigest(l.objects())[pos]
	o["pos"] = l.args["pos"]
	return o, nil
}

// create puts the rule on top, and looks at neither pos nor digest.
func (l *ruleList) create() (reply, error) {
	rule := section{"enable": "0"}
	l.rules = slices.Insert(l.rules, 0, rule)
	return nil, l.edit(rule)
}

func (l *ruleList) update() (reply, error) {
	pos, err := l.position()
	if err != nil {
		return nil, err
	}
	rule, to := l.rules[pos], l.number("moveto", pos)
	if to == pos {
		return nil, l.edit(rule)
	}
	// The rule goes before the one that is now at moveto. Nothing else changes.
	to = min(to, len(l.rules)) - bit(to > pos)
	l.rules = slices.Insert(slices.Delete(l.rules, pos, pos+1), to, rule)
	return nil, nil
}

func (l *ruleList) remove() (reply, error) {
	pos, err := l.position()
	if err == nil {
		l.rules = slices.Delete(l.rules, pos, pos+1)
	}
	return nil, err
}

// edit writes the request into rule, and leaves what would read back from the file.
func (l *ruleList) edit(rule section) error {
	keys := param.Declare(l.opts.Version, ruleKeyWords+"type action")
	for name := range keys {
		if l.has(name) {
			rule[name] = firstLine(l.p[name])
		}
	}
	for _, name := range param.List(l.p["delete"]) {
		if _, ok := keys[name]; !ok {
			return badParam("delete", "no such property ('%s')", name)
		} else if name == "type" || name == "action" {
			return badParam("delete", "unable to delete required property '%s'", name)
		}
		delete(rule, name)
	}
	maps.DeleteFunc(rule, func(_, value string) bool { return value == "" || value == "-" })
	if _, faults := l.verify(rule); len(faults) > 0 {
		return faults[0]
	}
	if rule["enable"] != "0" {
		rule["enable"] = "1"
	}
	if rule["macro"] != "" {
		rule["macro"] = canonicalMacro(rule["macro"])
	}
	maps.DeleteFunc(rule, func(key, _ string) bool {
		return rule["type"] == "group" && !slices.Contains([]string{"type", "action", "enable", "iface", "comment"}, key)
	})
	return nil
}

// firstLine is what reads back of a comment. Proxmox writes the other lines into
// the file as they are, where they may count as rules; here they are dropped.
func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return strings.TrimSpace(line)
}

func canonicalMacro(name string) string {
	for known := range strings.FieldsSeq(macros) {
		if strings.EqualFold(known, name) {
			return known
		}
	}
	return ""
}

// verify returns a rule's IP version, or 0 if it suits both, and what is wrong with it.
// A security group that does not exist is not wrong.
func (l *ruleList) verify(rule section) (version int, faults []error) {
	fail := func(when bool, name, format string, args ...any) {
		if when {
			faults = append(faults, badParam(name, format, args...))
		}
	}
	kind, action, proto, ofGuest := rule["type"], rule["action"], rule["proto"], l.env == "vm" || l.env == "ct"
	fail(kind == "forward" && ofGuest || kind == "group" && l.env == "group", "type", "invalid rule type '%s' for rule_env '%s'", kind, l.env)
	fail(kind == "forward" && action == "REJECT", "action", "cannot define REJECT rules on forward chain")
	fail(kind != "group" && action != "ACCEPT" && action != "DROP" && action != "REJECT", "action", "unknown action '%s'", action)
	fail(rule["iface"] != "" && l.env == "group", "type", "parameter -i not allowed for this rule type")
	fail(rule["iface"] != "" && ofGuest && !guestInterface.MatchString(rule["iface"]), "iface", `value does not match the regex pattern 'net\d+'`)
	fail(rule["macro"] != "" && canonicalMacro(rule["macro"]) == "", "macro", "unknown macro '%s'", rule["macro"])
	version = map[string]int{"icmp": 4, "icmpv6": 6, "ipv6-icmp": 6}[proto]
	hasPorts := slices.Contains(strings.Fields("tcp udp udplite dccp sctp 6 17 33 132 136"), proto)
	for _, key := range []string{"dport", "sport"} {
		fail(rule[key] != "" && proto == "", "proto", "missing property - '%s' requires this property", key)
		fail(rule[key] != "" && !hasPorts && (key == "sport" || version == 0), key, "protocol '%s' does not support ports", proto)
	}
	fail(rule["icmp-type"] != "" && version == 0, "proto", "missing property - 'icmp-type' requires this property")
	fail(rule["icmp-type"] != "" && rule["dport"] != "", "icmp-type", "'icmp-type' cannot be specified together with 'dport'")
	for _, key := range []string{"source", "dest"} {
		value := rule[key]
		if m := ipsetReference.FindStringSubmatch(value); m != nil {
			fail(!l.hasIPSet(m[2]), key, "no such ipset '%s'", m[2])
			continue
		}
		fail(strings.HasPrefix(value, "+"), key, "invalid ipset name '%s'", value)
		if m := aliasReference.FindStringSubmatch(value); m != nil {
			// An alias in the other scope passes too.
			fail(l.resolveAlias(l.file, m[2]) == "", key, "no such alias '%s'", value)
			value = l.resolveAlias(l.file, value)
		}
		if value != "" {
			fail(version != 0 && version != ipVersion(value), key, "detected mixed ipv4/ipv6 addresses in rule")
			version = cmp.Or(version, ipVersion(value))
		}
	}
	return version, faults
}

func ipVersion(address string) int { return 4 + 2*bit(strings.Contains(address, ":")) }

// hasIPSet looks in every scope, whichever the rule named. Each running vnet brings four sets.
func (l *ruleList) hasIPSet(name string) bool {
	_, own := l.file.IPSets[name]
	_, shared := l.firewalls[datacenterFirewall].IPSets[name]
	vnet, part, _ := strings.Cut(name, "-")
	return own || shared || l.sdn.running[Vnet][vnet] != nil && slices.Contains([]string{"all", "gateway", "no-gateway", "dhcp"}, part)
}

// resolveAlias returns the address of an alias such as "dc/name", or "".
func (c *Cluster) resolveAlias(f *Firewall, reference string) string {
	m := aliasReference.FindStringSubmatch(reference)
	own, shared := f.Aliases[strings.ToLower(m[2])]["cidr"], c.firewalls[datacenterFirewall].Aliases[strings.ToLower(m[2])]["cidr"]
	switch m[1] {
	case "dc/":
		return shared
	case "guest/":
		return own
	}
	return cmp.Or(own, shared)
}
