// Package diagram draws machines, their nodes and their networks in Mermaid.
package diagram

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/wording"
)

// Site is one hypervisor's share of a project.
type Site struct {
	Machines []machine.Machine
	// Networks are the project's own, and those that its machines are on.
	Networks []machine.Network
}

// Mermaid returns a flowchart with a box for each node. The same sites give the same text.
func Mermaid(sites []Site) string {
	var d drawing
	d.WriteString("flowchart LR\n")
	for _, site := range sites {
		d.site(site)
	}
	return d.String()
}

type drawing struct {
	strings.Builder
	shapes int
}

func (d *drawing) newID(prefix string) string {
	d.shapes++
	return fmt.Sprint(prefix, d.shapes)
}

// segment is what NICs that can hear each other have in common.
type segment struct {
	network, bridge string
	vlan            int
}

func (d *drawing) site(site Site) {
	segments := map[segment]string{}
	place := func(s segment, lines ...string) string {
		if segments[s] == "" {
			segments[s] = d.newID("net")
			fmt.Fprintf(d, "  %s{{%s}}\n", segments[s], quoted(lines...))
		}
		return segments[s]
	}
	for _, n := range site.Networks {
		place(segment{network: n.Name}, describeNetwork(n)...)
	}
	ids := d.nodes(site.Machines)
	for i, m := range site.Machines {
		for j, nic := range m.NICs {
			name := cmp.Or(nic.Network, nic.Bridge, "default network")
			net := place(segment{nic.Network, nic.Bridge, nic.VLAN}, name, vlan(nic.VLAN))
			address := "DHCP"
			if nic.Address.IsValid() {
				address = nic.Address.Addr().String()
			} else if j == 0 && len(m.NICs) == 1 && len(m.Addresses) > 0 {
				address = m.Addresses[0].String() + " (DHCP)"
			}
			fmt.Fprintf(d, "  %s ---|%s| %s\n", net, quoted(address), ids[i])
		}
	}
}

// nodes draws machines, and returns their ids.
func (d *drawing) nodes(machines []machine.Machine) []string {
	var nodes []string
	for _, m := range machines {
		nodes = append(nodes, m.Node)
	}
	slices.Sort(nodes)
	ids := make([]string, len(machines))
	for _, node := range slices.Compact(nodes) {
		fmt.Fprintf(d, "  subgraph %s[%s]\n", d.newID("node"), quoted(node))
		for i, m := range machines {
			if m.Node != node {
				continue
			}
			shape := "    %s[%s]\n"
			if m.Kind == machine.Container {
				shape = "    %s(%s)\n"
			}
			ids[i] = d.newID("m")
			fmt.Fprintf(d, shape, ids[i], quoted(describeMachine(m)...))
		}
		d.WriteString("  end\n")
	}
	return ids
}

func describeMachine(m machine.Machine) []string {
	lines := []string{m.Name, fmt.Sprintf("%s, %s, %s", m.Kind, wording.Count(m.CPUs, "CPU"), m.Memory)}
	if m.State != machine.Running {
		lines = append(lines, string(m.State))
	}
	return lines
}

func describeNetwork(n machine.Network) []string {
	subnet, traits := "", []string{string(n.Mode), n.Uplink, vlan(n.VLAN)}
	if n.CIDR.IsValid() {
		subnet = n.CIDR.String()
	}
	if n.Isolate {
		traits = append(traits, "keeps others out")
	}
	return []string{n.Name, subnet, strings.Join(present(traits), ", ")}
}

func vlan(tag int) string {
	if tag == 0 {
		return ""
	}
	return fmt.Sprint("VLAN ", tag)
}

func present(texts []string) []string {
	return slices.DeleteFunc(slices.Clone(texts), func(s string) bool { return s == "" })
}

// markup matches what Mermaid, or the HTML and Markdown in its labels, could act on.
var markup = regexp.MustCompile(`[^\p{L}\p{N} ,./:()-]`)

func quoted(lines ...string) string {
	lines = present(lines)
	for i, line := range lines {
		lines[i] = markup.ReplaceAllStringFunc(line, func(c string) string { return fmt.Sprintf("#%d;", []rune(c)[0]) })
	}
	return `"` + cmp.Or(strings.Join(lines, "<br/>"), " ") + `"`
}
