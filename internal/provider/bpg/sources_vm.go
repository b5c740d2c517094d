package bpg

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
)

func vmFacts(g proxmox.Guest) map[string]any {
	// Proxmox calls a paused VM running, and a hibernated one stopped.
	status := "running"
	if g.State == machine.Stopped || g.State == machine.Saved {
		status = "stopped"
	}
	return map[string]any{
		"vm_id": g.VMID, "node_name": g.Node, "name": g.Name(), "status": status,
		"template": g.Config.Bool("template"), "tags": slices.Sorted(slices.Values(g.Config.List("tags"))),
	}
}

func vmFactFields() dialect.Fields {
	return dialect.Fields{
		"vm_id": dialect.Int().Required(), "node_name": dialect.String().Required(), "name": dialect.String().Output(),
		"status": dialect.String(), "template": dialect.Bool(), "tags": dialect.List(dialect.String()).Output(),
	}
}

func vmSource() *dialect.Resource {
	return &dialect.Resource{Names: []string{longPrefix + "vm"}, Fields: vmFactFields(), Read: func(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
		v := dialect.Of(d)
		g, err := pveguest.Driver(c).ReadGuest(ctx, proxmox.Ref{VMID: v.Int("vm_id"), Kind: machine.VM})
		if err != nil {
			return err
		} else if g.Node != v.Text("node_name") {
			c.Warn(fmt.Sprintf("VM %d is on node %s", g.VMID, g.Node), "The data source looks for it on %s, and has followed it.", v.Text("node_name"))
		}
		d.SetId(strconv.Itoa(g.VMID))
		return dialect.Store(d, vmFacts(g))
	}}
}

func vmsSource() *dialect.Resource {
	return &dialect.Resource{
		Names: []string{longPrefix + "vms"},
		Fields: dialect.Fields{
			"node_name": dialect.String(), "tags": dialect.List(dialect.String()), "vms": dialect.Blocks(vmFactFields()).Output(),
			"filter": dialect.Blocks(dialect.Fields{
				"name":   dialect.String().Required().OneOf("name", "template", "status", "node_name"),
				"values": dialect.List(dialect.String()).Required(), "regex": dialect.Bool().Default(false),
			}),
		},
		Read: func(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
			guests, err := pveguest.Driver(c).ListGuests(ctx)
			if err != nil {
				return err
			}
			if nodes, err := pveguest.Driver(c).Nodes(ctx); err != nil {
				return err
			} else if i := slices.IndexFunc(nodes, func(n machine.Node) bool { return !n.Online }); i >= 0 {
				c.Warn("The list of VMs may be incomplete", "Node %s is down.", nodes[i].Name)
			}
			slices.SortStableFunc(guests, func(a, b proxmox.Guest) int { return strings.Compare(a.Node, b.Node) })
			var found []any
			for _, g := range guests {
				if wanted, err := isWanted(g, dialect.Of(d)); err != nil {
					return err
				} else if wanted {
					found = append(found, vmFacts(g))
				}
			}
			d.SetId("vms")
			return d.Set("vms", found)
		},
	}
}

// isWanted reports whether g has every tag, and one of the values of every filter.
func isWanted(g proxmox.Guest, query dialect.Values) (bool, error) {
	node := query.Text("node_name")
	wanted := g.Kind == machine.VM && (node == "" || node == g.Node) && !slices.ContainsFunc(query.Texts("tags"), func(tag string) bool {
		tag = strings.TrimSpace(tag)
		return tag != "" && !slices.Contains(g.Config.List("tags"), tag)
	})
	for _, filter := range query.Blocks("filter") {
		fact, matched := fmt.Sprint(vmFacts(g)[filter.Text("name")]), false
		for _, value := range filter.Texts("values") {
			if !filter.Bool("regex") {
				value = "^" + regexp.QuoteMeta(value) + "$"
			}
			matches, err := regexp.MatchString(value, fact)
			if err != nil {
				return false, machine.Argf("filter", "%q is not a regular expression: %w", value, err)
			}
			matched = matched || matches
		}
		wanted = wanted && matched
	}
	return wanted, nil
}
