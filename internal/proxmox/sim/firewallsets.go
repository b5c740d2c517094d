package sim

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

// namedLists describes IP sets or security groups, which are made and listed alike.
type namedLists struct {
	key, noun string
	in        func(*Firewall) map[string]FirewallList
}

func (n namedLists) objects(f *Firewall) []object {
	list := []object{}
	for _, name := range sortedKeys(n.in(f)) {
		o := object{n.key: name}
		if comment := n.in(f)[name].Comment; comment != "" {
			o["comment"] = comment
		}
		list = append(list, o)
	}
	return list
}

func (n namedLists) list(_ *call, f *Firewall) (reply, error) { return withDigest(n.objects(f)), nil }

// create also renames. It compares the name as sent and stores it in lower case,
// so a name with capitals lands on the list that has it without them.
func (n namedLists) create(r *call, f *Firewall) (reply, error) {
	lists, name, old := n.in(f), r.p[n.key], r.p["rename"]
	_, taken := lists[name]
	list := lists[strings.ToLower(name)]
	if r.has("rename") {
		var exists bool
		list, exists = lists[old]
		switch err := r.checkDigest(firewallDigest(n.objects(f)...)); {
		case err != nil:
			return nil, err
		case !exists:
			return nil, badParam(n.key, "%s '%s' does not exist", n.noun, old)
		case taken && name != old:
			return nil, badParam(n.key, "%s '%s' does already exist", n.noun, name)
		}
		delete(lists, old)
	} else if taken {
		return nil, badParam(n.key, "%s '%s' already exists", n.noun, name)
	}
	if r.has("comment") {
		list.Comment = firstLine(r.p["comment"])
	}
	lists[strings.ToLower(name)] = list
	return nil, nil
}

func (t *router) addGroups(s firewallScope) {
	groups := namedLists{key: "group", noun: "Security group", in: func(f *Firewall) map[string]FirewallList { return f.Groups }}
	open := s
	open.read = nil
	t.addToFirewall(open, "GET /groups", "", groups.list)
	t.addToFirewall(s, "POST /groups", "group!:firewall-name(2,18) rename:firewall-name(2,18) comment digest", func(r *call, f *Firewall) (reply, error) {
		if _, err := groups.create(r, f); err != nil || !r.has("rename") || !r.quorate() {
			return nil, err
		}
		rules := f.Rules
		for _, n := range r.nodes {
			rules = slices.Concat(rules, r.firewalls[nodeFirewall(n.Name)].Rules)
		}
		for id := range r.guests {
			rules = slices.Concat(rules, r.firewalls[guestFirewall(id)].Rules)
		}
		for _, rule := range rules {
			if rule["type"] == "group" && rule["action"] == r.p["rename"] {
				rule["action"] = r.p["group"]
			}
		}
		return nil, nil
	})
	t.addToFirewall(s, "DELETE /groups/{group}", "", func(r *call, f *Firewall) (reply, error) {
		name := r.args["group"]
		if group, exists := f.Groups[name]; !exists {
			return nil, die("no such security group '%s'", name)
		} else if len(group.Entries) > 0 {
			return nil, die("Security group '%s' is not empty", name)
		}
		delete(f.Groups, name)
		return nil, nil
	})
	s.env = "group"
	t.addRules(s, "/groups/{group}")
}

func (t *router) addIPSets(s firewallScope) {
	sets := namedLists{key: "name", noun: "IPSet", in: func(f *Firewall) map[string]FirewallList { return f.IPSets }}
	t.addToFirewall(s, "GET /ipset", "", sets.list)
	t.addToFirewall(s, "POST /ipset", "name!:firewall-name(2,64) rename:firewall-name(2,64) comment digest", sets.create)
	add := func(pattern, words string, h func(*call, *Firewall, *FirewallList) (reply, error)) {
		t.addToFirewall(s, pattern, words, func(r *call, f *Firewall) (reply, error) {
			name := r.args["name"]
			set, exists := f.IPSets[name]
			if !exists {
				return nil, die("no such IPSet '%s'", name)
			}
			if err := r.checkDigest(firewallDigest(firewallObjects(set.Entries...)...)); err != nil {
				return nil, err
			}
			data, err := h(r, f, &set)
			if _, exists = f.IPSets[name]; exists {
				f.IPSets[name] = set
			}
			return data, err
		})
	}
	add("GET /ipset/{name}", "", func(r *call, f *Firewall, set *FirewallList) (reply, error) {
		return r.ipsetObjects(f, set), nil
	})
	add("DELETE /ipset/{name}", "force:bool", (*call).deleteIPSet)
	add("POST /ipset/{name}", "cidr!:IPorCIDRorAlias nomatch:bool comment", (*call).addIPSetEntry)
	add("GET /ipset/{name}/{cidr}", "", func(r *call, f *Firewall, set *FirewallList) (reply, error) {
		if i := set.find(r.args["cidr"]); i >= 0 {
			return r.ipsetObjects(f, set)[i], nil
		}
		return nil, badParam("cidr", "no such IP/Network")
	})
	add("PUT /ipset/{name}/{cidr}", "nomatch:bool comment digest", func(r *call, _ *Firewall, set *FirewallList) (reply, error) {
		if i := set.find(r.args["cidr"]); i >= 0 {
			set.Entries[i] = r.addressEntry(r.args["cidr"])
			return nil, nil
		}
		return nil, badParam("cidr", "no such IP/Network")
	})
	add("DELETE /ipset/{name}/{cidr}", "digest", func(r *call, _ *Firewall, set *FirewallList) (reply, error) {
		if i := set.find(r.args["cidr"]); i >= 0 {
			set.Entries = slices.Delete(set.Entries, i, i+1)
		}
		return nil, nil
	})
}

func (c *Cluster) ipsetObjects(f *Firewall, set *FirewallList) []object {
	list := withDigest(firewallObjects(set.Entries...))
	for i, entry := range set.Entries {
		if m := aliasReference.FindStringSubmatch(entry["cidr"]); m != nil && c.resolveAlias(f, m[0]) == "" {
			list[i]["errors"] = object{"cidr": "no such alias '" + m[2] + "'"}
		}
	}
	return list
}

// find compares text, so "10.0.0.1/32" does not find the "10.0.0.1" that it was stored as.
func (l *FirewallList) find(cidr string) int {
	return slices.IndexFunc(l.Entries, func(entry section) bool { return entry["cidr"] == cidr })
}

// deleteIPSet does not ask whether a rule names the set.
func (r *call) deleteIPSet(f *Firewall, set *FirewallList) (reply, error) {
	if len(set.Entries) > 0 && !r.on("force") {
		return nil, die("IPSet '%s' is not empty", r.args["name"])
	}
	delete(f.IPSets, r.args["name"])
	return nil, nil
}

func (r *call) addressEntry(cidr string) section {
	if prefix, err := netip.ParsePrefix(cidr); err == nil && prefix.IsSingleIP() {
		cidr, _, _ = strings.Cut(cidr, "/")
	}
	entry := section{"cidr": cidr}
	if r.on("nomatch") {
		entry["nomatch"] = "1"
	}
	if comment := firstLine(r.p["comment"]); comment != "" {
		entry["comment"] = comment
	}
	return entry
}

func (r *call) addIPSetEntry(f *Firewall, set *FirewallList) (reply, error) {
	cidr := r.p["cidr"]
	if prefix, err := netip.ParsePrefix(cidr); err == nil {
		cidr = prefix.Masked().String()
	} else if m := aliasReference.FindStringSubmatch(cidr); m != nil && r.resolveAlias(f, cidr) == "" {
		return nil, die("no such alias '%s'", m[2])
	}
	entry := r.addressEntry(cidr)
	switch {
	case set.find(entry["cidr"]) >= 0:
		return nil, badParam("cidr", "address '%s' already exists", entry["cidr"])
	case strings.HasSuffix(cidr, "/0"):
		return nil, badParam("cidr", "a zero prefix is not allowed in ipset entries")
	}
	set.Entries = append(set.Entries, entry)
	slices.SortFunc(set.Entries, func(a, b section) int { return cmp.Compare(a["cidr"], b["cidr"]) })
	return nil, nil
}

func aliasObject(alias section) object {
	o := firewallObjects(alias)[0]
	o["ipversion"] = ipVersion(alias["cidr"])
	return o
}

func (f *Firewall) aliasObjects() []object {
	list := []object{}
	for _, name := range sortedKeys(f.Aliases) {
		list = append(list, aliasObject(f.Aliases[name]))
	}
	return list
}

func (t *router) addAliases(s firewallScope) {
	t.addToFirewall(s, "GET /aliases", "", func(_ *call, f *Firewall) (reply, error) { return withDigest(f.aliasObjects()), nil })
	t.addToFirewall(s, "POST /aliases", "name!:firewall-name(2,64) cidr!:IPorCIDR comment", func(r *call, f *Firewall) (reply, error) {
		return nil, r.putAlias(f, r.p["name"])
	})
	t.addToFirewall(s, "GET /aliases/{name}", "", func(r *call, f *Firewall) (reply, error) {
		if alias := f.Aliases[strings.ToLower(r.args["name"])]; alias != nil {
			return aliasObject(alias), nil
		}
		return nil, badParam("name", "no such alias")
	})
	t.addToFirewall(s, "PUT /aliases/{name}", "cidr!:IPorCIDR rename:firewall-name(2,64) comment digest", func(r *call, f *Firewall) (reply, error) {
		if f.Aliases[strings.ToLower(r.args["name"])] == nil {
			return nil, badParam("name", "no such alias")
		}
		return nil, cmp.Or(r.dropAlias(f), r.putAlias(f, cmp.Or(r.p["rename"], r.args["name"])))
	})
	t.addToFirewall(s, "DELETE /aliases/{name}", "digest", func(r *call, f *Firewall) (reply, error) { return nil, r.dropAlias(f) })
}

func (r *call) putAlias(f *Firewall, name string) error {
	if f.Aliases[strings.ToLower(name)] != nil {
		return badParam("name", "alias '%s' already exists", name)
	}
	alias := r.addressEntry(r.p["cidr"])
	alias["name"], f.Aliases[strings.ToLower(name)] = name, alias
	return nil
}

func (r *call) dropAlias(f *Firewall) error {
	err := r.checkDigest(firewallDigest(f.aliasObjects()...))
	delete(f.Aliases, strings.ToLower(r.args["name"]))
	return err
}
