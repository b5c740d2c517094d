package bpg

import (
	"context"
	"maps"
	"math"
	"strconv"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

func fraction(o api.Object, key string) float64 {
	n, _ := strconv.ParseFloat(o[key], 64) // 0 where the server does not tell
	return n
}

func nodesSource() *dialect.Resource {
	number := func(key string) func(api.Object) any { return func(n api.Object) any { return int(n.Int(key)) } }
	text := func(key string) func(api.Object) any { return func(n api.Object) any { return n[key] } }
	lists := map[string]struct {
		element dialect.Field
		of      func(node api.Object) any
	}{
		"names": {dialect.String(), text("node")}, "ssl_fingerprints": {dialect.String(), text("ssl_fingerprint")},
		"support_levels": {dialect.String(), text("level")}, "uptime": {dialect.Int(), number("uptime")},
		"memory_available": {dialect.Int(), number("maxmem")}, "memory_used": {dialect.Int(), number("mem")},
		"cpu_count":       {dialect.Int(), func(n api.Object) any { return max(1, int(n.Int("maxcpu"))) }},
		"cpu_utilization": {dialect.Float(), func(n api.Object) any { return math.Round(fraction(n, "cpu")*100) / 100 }},
		"online":          {dialect.Bool(), func(n api.Object) any { return n["status"] == "online" }},
	}
	fields := dialect.Fields{}
	for name, list := range lists {
		fields[name] = dialect.List(list.element).Output()
	}
	return &dialect.Resource{Names: []string{longPrefix + "nodes"}, Fields: fields, Read: func(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
		nodes, err := pveguest.Driver(c).NodeFacts(ctx)
		if err != nil {
			return err
		}
		values := map[string]any{}
		for name, list := range lists {
			elements := make([]any, len(nodes))
			for i, node := range nodes {
				elements[i] = list.of(node)
			}
			values[name] = elements
		}
		d.SetId("nodes")
		return dialect.Store(d, values)
	}}
}

func datastoresSource() *dialect.Resource {
	kinds := dialect.Set(dialect.String())
	return &dialect.Resource{
		Names: bothNames("datastores"), Framework: true,
		Fields: dialect.Fields{
			"node_name": dialect.String().Required(),
			"filters":   dialect.Object(dialect.Fields{"content_types": kinds, "id": dialect.String(), "target": dialect.String()}),
			"datastores": dialect.Objects(dialect.Fields{
				"id": dialect.String().Required(), "node_name": dialect.String().Required(), "type": dialect.String().Required(), "content_types": kinds.Output(),
				"active": dialect.Bool(), "enabled": dialect.Bool(), "shared": dialect.Bool(),
				"space_available": dialect.Int(), "space_total": dialect.Int(), "space_used": dialect.Int(), "space_used_fraction": dialect.Float(),
			}),
		},
		Read: func(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
			v := dialect.Of(d)
			filter := api.Params{"content": strings.Join(v.Texts("filters.content_types"), ","), "storage": v.Text("filters.id"), "target": v.Text("filters.target")}
			maps.DeleteFunc(filter, func(_, value string) bool { return value == "" })
			entries, err := pveguest.Driver(c).StorageFacts(ctx, v.Text("node_name"), filter)
			if err != nil {
				return err
			}
			var stores []any
			for _, e := range entries {
				stores = append(stores, map[string]any{
					"id": e["storage"], "node_name": v.Text("node_name"), "type": e["type"], "content_types": e.List("content"),
					"active": e.Bool("active"), "enabled": e.Bool("enabled"), "shared": e.Bool("shared"), "space_used_fraction": fraction(e, "used_fraction"),
					"space_available": int(e.Int("avail")), "space_total": int(e.Int("total")), "space_used": int(e.Int("used")),
				})
			}
			return d.Set("datastores", stores)
		},
	}
}

func fileDataSource() *dialect.Resource {
	given, text, number := dialect.String().Required(), dialect.String().Output(), dialect.Int().Output()
	return &dialect.Resource{
		Names: bothNames("file"), Framework: true,
		Fields: dialect.Fields{
			"node_name": given, "datastore_id": given, "content_type": given, "file_name": given,
			"id": text, "file_format": text, "file_size": number, "vmid": number,
		},
		Read: func(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
			v := dialect.Of(d)
			f := proxmox.File{Node: v.Text("node_name"), Storage: v.Text("datastore_id"), Content: v.Text("content_type"), Name: v.Text("file_name")}
			entry, err := pveguest.Driver(c).FindFile(ctx, f)
			if err != nil {
				return err
			}
			d.SetId(entry["volid"])
			values := map[string]any{"file_format": entry["format"], "file_size": int(entry.Int("size"))}
			if entry["vmid"] != "" {
				values["vmid"] = int(entry.Int("vmid"))
			}
			return dialect.Store(d, values)
		},
	}
}

func versionSource() *dialect.Resource {
	text := dialect.String().Output()
	return &dialect.Resource{
		Names: bothNames("version"), Framework: true,
		Fields: dialect.Fields{"id": text, "release": text, "repository_id": text, "version": text},
		Read: func(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
			facts, err := pveguest.Driver(c).VersionFacts(ctx)
			if err != nil {
				return err
			}
			d.SetId("version")
			return dialect.Store(d, map[string]any{"release": facts["release"], "repository_id": facts["repoid"], "version": facts["version"]})
		},
	}
}
