package bpg

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// itemType is a resource that is one entry in the cluster's configuration.
type itemType struct {
	names     []string
	kind      proxmox.ItemKind
	framework bool
	// idArgs are the arguments that make up its id, with "!" between them.
	idArgs []string
	// columns are the arguments that are one key each, and others the rest of the schema.
	columns map[string]column
	others  dialect.Fields
	// check refuses a configuration, of which any part may be unknown.
	check func(config dialect.Tree) error
	// write is called after a create, with its reply, or an update. read stores what is no column.
	write func(ctx context.Context, c *dialect.Call, d *schema.ResourceData, reply api.Object) error
	read  func(ctx context.Context, c *dialect.Call, d *schema.ResourceData, keys api.Object) error
}

// column ties an argument to a key.
type column struct {
	key   string
	field dialect.Field
	// out spells the argument for Proxmox, and in reads the key, given the value so far.
	out func(v dialect.Values, name string) string
	in  func(keys api.Object, key, old string) any
	// once marks a key that is sent only to create the item.
	once bool
}

func textColumn(key string, field dialect.Field) column {
	return column{key: key, field: field, out: dialect.Values.Text, in: func(keys api.Object, key, old string) any {
		if strings.TrimSpace(old) == strings.TrimSpace(keys[key]) {
			return old
		}
		return keys[key]
	}}
}

func numberColumn(key string, field dialect.Field) column {
	return column{key: key, field: field, out: dialect.Values.Text, in: func(keys api.Object, key, _ string) any { return int(keys.Int(key)) }}
}

// flagColumn reads a key that is absent as unset.
func flagColumn(key string, field dialect.Field, unset bool) column {
	return column{key: key, field: field,
		out: func(v dialect.Values, name string) string {
			if !v.Has(name) {
				return ""
			}
			return api.Flag(v.Bool(name))
		},
		in: func(keys api.Object, key, _ string) any { return keys.Bool(key) || keys[key] == "" && unset },
	}
}

func setColumn(key string, field dialect.Field) column {
	return column{key: key, field: field,
		out: func(v dialect.Values, name string) string {
			return strings.Join(slices.Sorted(slices.Values(v.Texts(name))), ",")
		},
		in: func(keys api.Object, key, _ string) any {
			var list []string
			if json.Unmarshal([]byte(keys[key]), &list) != nil {
				return keys.List(key)
			}
			return list
		},
	}
}

// dateColumn is an expiry, of which never stands for none.
func dateColumn(key string, field dialect.Field, never string) column {
	seconds := func(text string) int64 {
		at, _ := time.Parse(time.RFC3339, text)
		return max(0, at.Unix())
	}
	field = field.Check(func(text string) error {
		if _, err := time.Parse(time.RFC3339, text); err != nil {
			return fmt.Errorf(`%q is not a time: write one such as "2030-01-01T00:00:00Z"`, text)
		}
		return nil
	})
	return column{key: key, field: field,
		out: func(v dialect.Values, name string) string { return strconv.FormatInt(seconds(v.Text(name)), 10) },
		in: func(keys api.Object, key, old string) any {
			if old != "" && seconds(old) == keys.Int(key) {
				return old
			} else if keys.Int(key) == 0 {
				return never
			}
			return time.Unix(keys.Int(key), 0).UTC().Format(time.RFC3339)
		},
	}
}

func (t itemType) resource() *dialect.Resource {
	fields := t.others.And()
	for _, name := range t.idArgs {
		if _, declared := fields[name]; !declared {
			fields[name] = dialect.String().Required().ForceNew()
		}
	}
	for name, column := range t.columns {
		fields[name] = column.field
	}
	if t.framework {
		fields["id"] = dialect.String().Output()
	}
	return &dialect.Resource{
		Names: t.names, Framework: t.framework, Fields: fields,
		Rewrite: t.rewrite, Create: t.create, Read: t.refresh, Update: t.update, Import: t.adopt,
		Delete: func(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
			return pveguest.Driver(c).DeleteItem(ctx, t.item(d))
		},
	}
}

func (t itemType) item(d *schema.ResourceData) proxmox.Item {
	return proxmox.Item{Kind: t.kind, ID: d.Id()}
}

// rewrite plans the step between unset and 0 or false, which the SDK takes for none.
func (t itemType) rewrite(c *dialect.Call) ([]string, error) {
	for name, column := range t.columns {
		if t.framework && column.field.Facts().Nullable {
			c.Change.Planned[name] = c.Change.Config[name]
		}
	}
	if t.check != nil {
		return nil, t.check(c.Config())
	}
	return nil, nil
}

// keys returns those that differ from the prior state's, or all for a new item.
func (t itemType) keys(change dialect.Change) api.Params {
	before, after, keys := dialect.FromTree(change.Prior), dialect.FromTree(change.Planned), api.Params{}
	for name, column := range t.columns {
		if value := column.out(after, name); change.Prior == nil || !column.once && value != column.out(before, name) {
			keys[column.key] = value
		}
	}
	return keys
}

func (t itemType) create(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	var parts []string
	for _, name := range t.idArgs {
		parts = append(parts, dialect.Of(d).Text(name))
	}
	item := proxmox.Item{Kind: t.kind, ID: strings.Join(parts, "!")}
	reply, err := pveguest.Driver(c).CreateItem(ctx, item, t.keys(c.Change))
	if err != nil {
		return err
	}
	d.SetId(item.ID)
	return t.finish(ctx, c, d, reply)
}

func (t itemType) update(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	if err := pveguest.Driver(c).UpdateItem(ctx, t.item(d), t.keys(c.Change)); err != nil {
		return err
	}
	return t.finish(ctx, c, d, nil)
}

func (t itemType) finish(ctx context.Context, c *dialect.Call, d *schema.ResourceData, reply api.Object) error {
	if t.write != nil {
		if err := t.write(ctx, c, d, reply); err != nil {
			return err
		}
	}
	if err := t.refresh(ctx, c, d); err != nil {
		return err
	}
	return t.verify(t.keys(c.Change), dialect.Of(d))
}

// verify refuses an item that reads back without what was sent. The engines let such a state pass.
func (t itemType) verify(sent api.Params, read dialect.Values) error {
	var faults machine.Faults
	for _, name := range slices.Sorted(maps.Keys(t.columns)) {
		column := t.columns[name]
		// A number or a flag that is unset reads as zero.
		if want, isSent := sent[column.key]; isSent && !column.once {
			if got := column.out(read, name); got != want && (want != "" || got != "0") {
				faults.Add(machine.Argf(name, "Proxmox took the request, and its %s is %q where %q was sent: write that, or change it in Proxmox", name, got, want))
			}
		}
	}
	return faults.Err()
}

func (t itemType) refresh(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	keys, err := pveguest.Driver(c).ReadItem(ctx, t.item(d))
	if err != nil {
		return err
	}
	values := map[string]any{}
	for name, column := range t.columns {
		if !column.once {
			values[name] = column.in(keys, column.key, dialect.Of(d).Text(name))
		}
	}
	if err = dialect.Store(d, values); t.read != nil {
		err = errors.Join(err, t.read(ctx, c, d, keys))
	}
	return err
}

func (t itemType) adopt(_ context.Context, _ *dialect.Call, d *schema.ResourceData) error {
	parts, values := strings.SplitN(d.Id(), "!", len(t.idArgs)), map[string]any{}
	if len(parts) != len(t.idArgs) {
		return fmt.Errorf("%q does not name a %s: write %s", d.Id(), t.kind, strings.ToUpper(strings.Join(t.idArgs, "!")))
	}
	for i, name := range t.idArgs {
		values[name] = parts[i]
	}
	return dialect.Store(d, values)
}
