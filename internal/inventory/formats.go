package inventory

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/guestform/guestform/internal/wording"
)

// JSON returns the answer to --list in Ansible's protocol for inventory scripts.
func (inv Inventory) JSON() []byte {
	type entry struct {
		Hosts    []string        `json:"hosts,omitzero"`
		Children []string        `json:"children,omitzero"`
		HostVars map[string]Vars `json:"hostvars,omitzero"`
	}
	all, meta := entry{Hosts: []string{}, Children: []string{}}, entry{HostVars: map[string]Vars{}}
	for _, host := range inv.Hosts {
		all.Hosts, meta.HostVars[host.Name] = append(all.Hosts, host.Name), host.Vars
	}
	entries := map[string]entry{}
	for _, group := range inv.Groups {
		all.Children, entries[group.Name] = append(all.Children, group.Name), entry{Hosts: group.Hosts}
	}
	entries["all"], entries["_meta"] = all, meta
	return indented(entries)
}

// HostJSON returns the answer to --host, and whether there is such a host.
func (inv Inventory) HostJSON(name string) ([]byte, bool) {
	for _, host := range inv.Hosts {
		if host.Name == name {
			return indented(host.Vars), true
		}
	}
	return nil, false
}

func indented[T any](value T) []byte {
	data, _ := json.MarshalIndent(value, "", "  ") // these types always marshal
	return append(data, '\n')
}

// YAML returns a static inventory.
func (inv Inventory) YAML() []byte {
	hosts, children := mapping(), mapping()
	for _, host := range inv.Hosts {
		put(hosts, host.Name, node(host.Vars))
	}
	for _, group := range inv.Groups {
		members := mapping()
		for _, name := range group.Hosts {
			put(members, name, mapping())
		}
		put(children, group.Name, put(mapping(), "hosts", members))
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	_ = encoder.Encode(put(mapping(), "all", put(put(mapping(), "hosts", hosts), "children", children))) // made of nodes, which always encode
	return out.Bytes()
}

func mapping() *yaml.Node { return &yaml.Node{Kind: yaml.MappingNode} }

func put(into *yaml.Node, key string, value *yaml.Node) *yaml.Node {
	into.Content = append(into.Content, node(key), value)
	return into
}

// node also quotes what Ansible's YAML 1.1 would not read as text, such as "no"
// and a MAC address of digits.
func node[T any](value T) *yaml.Node {
	var n yaml.Node
	_ = n.Encode(value) // these types always encode
	return &n
}

// INI returns a static inventory.
func (inv Inventory) INI() []byte {
	var out bytes.Buffer
	for _, host := range inv.Hosts {
		var vars map[string]json.RawMessage
		data, _ := json.Marshal(host.Vars) // this type always marshals
		_ = json.Unmarshal(data, &vars)
		out.WriteString(host.Name)
		for _, name := range slices.Sorted(maps.Keys(vars)) {
			fmt.Fprintf(&out, " %s=%s", name, iniValue(string(vars[name])))
		}
		out.WriteString("\n")
	}
	for _, group := range inv.Groups {
		fmt.Fprintf(&out, "\n[%s]\n%s\n", group.Name, strings.Join(group.Hosts, "\n"))
	}
	return out.Bytes()
}

// bareText matches a JSON string that is no Python literal without its quotes.
var bareText = regexp.MustCompile(`^"([a-z/][\w./-]*|\d+(\.\d+){3})"$`)

// iniValue respells JSON. Ansible splits a line as a shell would, and then tries
// to read each value as a Python literal.
func iniValue(value string) string {
	switch {
	case value == "true":
		return "True"
	case bareText.MatchString(value):
		return strings.Trim(value, `"`)
	}
	return wording.ShellWord(value)
}
