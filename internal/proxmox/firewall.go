package proxmox

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

const (
	// ruleComment marks guestform's rules in a guest's firewall, and parkedComment
	// starts the comment of someone else's that it has switched off.
	ruleComment   = "guestform"
	parkedComment = "(off: guestform manages inbound rules)"
	// sourcesPerRule keeps a list of IPv6 subnets within Proxmox's 512 characters.
	sourcesPerRule = 10
	// firewallRoom is how much of a marker the declared rules may take.
	firewallRoom = 4000
)

func checkFirewallRoom(f *machine.Firewall) error {
	// This type always marshals.
	if data, _ := json.Marshal(f); len(data) > firewallRoom {
		return machine.Argf("firewall", "guestform records the rules in the guest's notes, which have room for %d characters of them, and they take %d: "+
			"join ports into ranges, and addresses into subnets", firewallRoom, len(data))
	}
	return nil
}

// guardRecord says, in a marker, that guestform has taken over the guest's firewall,
// and how to hand it back.
type guardRecord struct {
	// Options are the values that guardOptions replaced.
	Options api.Object `json:"options,omitempty"`
	// NICs are those whose firewall flag it set.
	NICs []string `json:"nics,omitempty"`
}

func (r *guardRecord) equal(other *guardRecord) bool {
	if r == nil || other == nil {
		return r == other
	}
	return slices.Equal(r.NICs, other.NICs) && maps.Equal(r.Options, other.Options)
}

// guardOptions make a guest's firewall what machine.Firewall describes. Left to
// Proxmox, it would also drop what a router or a nested bridge sends out.
func guardOptions(before api.Object) api.Object {
	options := api.Object{"enable": "1", "policy_in": "DROP", "dhcp": "1", "ndp": "1"}
	if !before.Bool("enable") {
		options["macfilter"], options["radv"] = "0", "1"
	}
	return options
}

// guestFirewall is a guest's firewall as it was read.
type guestFirewall struct {
	options api.Object
	rules   []api.Object
}

// inbound returns what must be enforced, by the key of each NIC that is filtered.
// A machine's firewall also covers the NICs that were added by hand.
func (g *guest) inbound(f *machine.Firewall, links []link, networks map[string]network) map[string]*machine.Firewall {
	filters := map[string]*machine.Firewall{}
	for _, key := range keysLike(g.config, netKey) {
		if !slices.ContainsFunc(g.marker.Links, func(l link) bool { return l.Key == key }) {
			filters[key] = f
		}
	}
	for _, l := range links {
		filters[l.Key] = machine.Inbound(f, networks[l.Net].model())
	}
	maps.DeleteFunc(filters, func(_ string, f *machine.Firewall) bool { return f == nil })
	return filters
}

func (g *guest) isFlagged(key string) bool {
	return api.ParseProperties(g.config[key], "model").Bool("firewall")
}

// withFlag returns a NIC's value with its firewall flag set or cleared, and nothing else changed.
func withFlag(value string, on bool) string {
	parts := slices.DeleteFunc(strings.Split(value, ","), func(part string) bool { return strings.HasPrefix(part, "firewall=") })
	if on {
		parts = append(parts, "firewall=1")
	}
	return strings.Join(parts, ",")
}

// acceptRules returns Proxmox's rules for one of ours. Each takes one IP version.
func acceptRules(nic string, r machine.Rule) (rules []api.Object) {
	add := func(v6 bool, source string) {
		rule := api.Object{"type": "in", "action": "ACCEPT", "enable": "1", "comment": ruleComment, "iface": nic, "source": source, "dport": strings.Replace(r.Ports.String(), "-", ":", 1)}
		if r.Protocol == machine.ICMP && v6 {
			rule["proto"] = "ipv6-icmp"
		} else if r.Protocol != machine.AnyProtocol {
			rule["proto"] = string(r.Protocol)
		}
		rules = append(rules, pruned(rule))
	}
	for _, v6 := range []bool{false, true} {
		if len(r.From) == 0 && (!v6 || r.Protocol == machine.ICMP) {
			add(v6, "")
		}
		var sources []string
		for _, source := range r.From {
			if source.Addr().Is6() == v6 {
				sources = append(sources, sourceText(source))
			}
		}
		for some := range slices.Chunk(sources, sourcesPerRule) {
			add(v6, strings.Join(some, ","))
		}
	}
	return rules
}

func sourceText(source netip.Prefix) string {
	if source.IsSingleIP() {
		return source.Addr().String()
	}
	return source.String()
}

// ruleText writes what a rule does, and so tells it from another.
func ruleText(rule api.Object) string {
	words := []string{strings.ToUpper(rule["type"]), rule["action"]}
	for _, key := range []string{"macro", "iface", "source", "dest", "proto", "sport", "dport", "icmp-type"} {
		if rule[key] != "" {
			words = append(words, key+"="+rule[key])
		}
	}
	return strings.Join(words, " ")
}

func isEnabled(rule api.Object) bool { return rule.Int("enable") != 0 }

// guardWork is the difference between a guest's firewall and what it should be.
type guardWork struct {
	// record is what the marker must hold meanwhile, and after what it then holds.
	record, after *guardRecord
	// add comes first, so that nothing which stays allowed is dropped meanwhile.
	add []api.Object
	// edits go by position, so only the first is good until the rules are read again.
	edits   []request
	options api.Params
	// flags holds the NICs whose firewall flag must change.
	flags map[string]bool
	// parked are the rules of others that are switched off, and woken those that come into force.
	parked, woken []string
	// wakes says that some NIC is not filtered yet.
	wakes bool
}

func (w guardWork) isDone() bool {
	return len(w.add)+len(w.edits)+len(w.options)+len(w.flags) == 0 && (w.record == nil) == (w.after == nil)
}

// diffGuard works out how to enforce filters, or to hand the firewall back if there
// are none. It does no I/O.
func diffGuard(g *guest, have guestFirewall, filters map[string]*machine.Firewall) guardWork {
	guarded := len(filters) > 0
	record := guardRecord{Options: api.Object{}}
	if g.marker.Guard != nil {
		record = guardRecord{Options: g.marker.Guard.Options, NICs: slices.Clone(g.marker.Guard.NICs)}
	} else {
		for key := range guardOptions(have.options) {
			if value, set := have.options[key]; set {
				record.Options[key] = value
			}
		}
	}
	w := guardWork{record: &record, flags: map[string]bool{}}

	var want []api.Object
	for _, key := range keysLike(g.config, netKey) {
		switch f, ours := filters[key], slices.Contains(record.NICs, key); {
		case f != nil:
			for _, r := range f.Allow {
				want = append(want, acceptRules(key, r)...)
			}
			if !g.isFlagged(key) {
				if w.flags[key] = true; !ours {
					record.NICs = append(record.NICs, key)
				}
			}
		case !g.isFlagged(key):
		case ours:
			w.flags[key] = false
		case guarded && (!record.Options.Bool("enable") || record.Options["policy_in"] == "ACCEPT"):
			// Its flag meant nothing until the firewall was switched on for another NIC.
			want = append(want, acceptRules(key, machine.Rule{Protocol: machine.AnyProtocol})...)
		}
	}
	// Rules do nothing for a NIC without the flag.
	w.wakes = guarded && (!have.options.Bool("enable") || slices.Contains(slices.Collect(maps.Values(w.flags)), true))
	w.diffRules(have, want, filters)

	e := newEdit(have.options)
	for key, value := range guardOptions(record.Options) {
		if !guarded {
			value = record.Options[key]
		}
		e.putOrDrop(key, value)
	}
	if w.options = e.params(); guarded {
		w.after = &guardRecord{Options: record.Options, NICs: slices.DeleteFunc(slices.Clone(record.NICs), func(key string) bool { return filters[key] == nil })}
	}
	return w
}

func (w *guardWork) diffRules(have guestFirewall, want []api.Object, filters map[string]*machine.Firewall) {
	missing := map[string]bool{}
	for _, rule := range want {
		missing[ruleText(rule)] = true
	}
	for _, rule := range have.rules {
		edit := func(method string, params api.Params) {
			params["digest"] = rule["digest"]
			w.edits = append(w.edits, request{method, api.Path(rule["pos"]), params})
		}
		text := ruleText(rule)
		competes := rule["type"] != "out" && len(filters) > 0 && (rule["iface"] == "" || filters[rule["iface"]] != nil)
		comment, parked := strings.CutPrefix(rule["comment"], parkedComment)
		switch {
		case comment == ruleComment && isEnabled(rule) && missing[text]:
			delete(missing, text)
		case comment == ruleComment:
			edit(http.MethodDelete, api.Params{})
		case competes && isEnabled(rule):
			w.parked = append(w.parked, text)
			edit(http.MethodPut, api.Params{"enable": "0", "comment": parkedComment + comment})
		case !competes && parked && comment == "":
			edit(http.MethodPut, api.Params{"enable": "1", "delete": "comment"})
		case !competes && parked:
			edit(http.MethodPut, api.Params{"enable": "1", "comment": comment})
		case isEnabled(rule) && w.wakes:
			w.woken = append(w.woken, text)
		}
	}
	if policy := have.options["policy_out"]; policy != "" && policy != "ACCEPT" && w.wakes {
		w.woken = append(w.woken, "the outbound policy "+policy)
	}
	// A new rule goes on top.
	for _, rule := range slices.Backward(want) {
		if text := ruleText(rule); missing[text] {
			w.add = append(w.add, rule)
			delete(missing, text)
		}
	}
}
