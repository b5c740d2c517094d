package bpg

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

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
