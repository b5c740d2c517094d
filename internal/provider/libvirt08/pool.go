package libvirt08

import (
	"cmp"
	"context"
	"errors"
	"path"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
)

func pool() *dialect.Resource {
	measured := dialect.Int().Computed().Unsupported().Note("libvirt measures it, and it can only be read.")
	return &dialect.Resource{
		Names: []string{"libvirt_pool"},
		Fields: dialect.Fields{
			"name": dialect.String().Required().ForceNew(), "type": dialect.String().Required().OneOf("dir", "logical").ForceNew(),
			"capacity": measured, "allocation": measured, "available": measured,
			"path": dialect.String(), "target": dialect.Block(dialect.Fields{"path": dialect.String().Computed()}).Computed(),
			"source": dialect.Block(dialect.Fields{"name": dialect.String(), "device": dialect.Blocks(dialect.Fields{"path": dialect.String()})}),
			"xml":    virtshared.XMLBlock(),
		},
		Storage: virtshared.PoolType(func(v dialect.Values) bool { return v.Text("type") == "dir" && !v.Has("xml") || v.Has("source.device") }),
		Rewrite: rewritePool, Plan: planPool, Create: createPool, Update: updatePool, Read: readPool, Import: importPool,
		Delete: func(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
			return virtshared.Driver(c).DeletePool(ctx, d.Id(), nil)
		},
	}
}

func poolNames() virtshared.Names {
	return virtshared.Names{"target": {"target", "path", "xml"}, "source": {"source", "xml"}, "name": {"name", "xml"}, "type": {"type", "xml"}}
}

func poolPath(values dialect.Tree) string {
	return cmp.Or(values.Get("path").Text(), values.Get("target.path").Text())
}

func poolSpec(ctx context.Context, values dialect.Tree) (libvirt.PoolSpec, error) {
	def := libvirtxml.StoragePool{Type: values.Get("type").Text(), Name: values.Get("name").Text(), Target: &libvirtxml.StoragePoolTarget{Path: poolPath(values)}}
	if values.Has("source") {
		def.Source = &libvirtxml.StoragePoolSource{Name: values.Get("source.name").Text()}
		for _, device := range values.Get("source.device").Items() {
			def.Source.Device = append(def.Source.Device, libvirtxml.StoragePoolSourceDevice{Path: device.Get("path").Text()})
		}
	}
	xml, err := def.Marshal()
	if err == nil {
		xml, err = virtshared.Transform(ctx, values.Get("xml.xslt").Text(), xml)
	}
	return libvirt.PoolSpec{XML: xml, Start: true, Autostart: true}, err
}

func poolChange(ctx context.Context, c *dialect.Call) (ch libvirt.PoolChange, err error) {
	if ch.ID = c.Prior().Get("id").Text(); ch.ID != "" {
		// A stylesheet that no longer runs must not keep a mended one out.
		ch.Was, _ = poolSpec(ctx, c.Prior())
	}
	ch.Want, err = poolSpec(ctx, c.Planned())
	return ch, err
}

func rewritePool(c *dialect.Call) (replace []string, _ error) {
	if !c.Config().Get("path").IsUnset() && !c.Config().Get("target.path").IsUnset() {
		return nil, machine.Argf("path", "target.path gives the path already: remove one of the two")
	} else if c.Prior().IsNull() || c.Planned().Equal(c.Prior()) {
		return nil, nil
	}
	ctx := context.Background()
	if c.Private.Notes[importedNote] != "" {
		if ch, err := poolChange(ctx, c); err == nil && virtshared.PoolIsAsWanted(ctx, c, ch) {
			c.Change.Planned = c.Change.Prior
		}
	}
	return virtshared.Names{}.Open(c.Config(), "path", "target", "source"), nil
}

func planPool(ctx context.Context, c *dialect.Call, _ *schema.ResourceDiff) (machine.Plan, error) {
	ch, err := poolChange(ctx, c)
	if err != nil || c.Config().IsOpen() {
		return machine.Plan{}, err
	}
	plan, err := virtshared.Driver(c).PlanPool(ctx, ch)
	return poolNames().Plan(plan.Plan, err)
}

func createPool(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	ch, err := poolChange(ctx, c)
	if err != nil {
		return err
	}
	p, notes, err := virtshared.Driver(c).CreatePool(ctx, ch.Want)
	if c.WarnOf(notes); p.ID == "" {
		return err
	}
	return errors.Join(err, storePool(d, p, c.Planned()))
}

func updatePool(ctx context.Context, c *dialect.Call, _ *schema.ResourceData) error {
	ch, err := poolChange(ctx, c)
	if err != nil {
		return err
	}
	_, notes, err := virtshared.Driver(c).UpdatePool(ctx, ch)
	if c.WarnOf(notes); err == nil {
		delete(c.Private.Notes, importedNote)
	}
	return err
}

func readPool(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	p, err := virtshared.Driver(c).ReadPool(ctx, d.Id())
	if err != nil {
		return err
	}
	return storePool(d, p, c.Prior())
}

func importPool(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	p, err := virtshared.Driver(c).ReadPool(ctx, d.Id())
	if err != nil {
		return err
	}
	c.Private.Notes = map[string]string{importedNote: "1"}
	d.SetId(p.ID)
	return dialect.Store(d, map[string]any{"name": p.Name, "type": p.Type})
}

// storePool keeps a path that is only spelt otherwise, or that a stylesheet may have changed.
func storePool(d *schema.ResourceData, p libvirt.Pool, declared dialect.Tree) error {
	dir := poolPath(declared)
	if dir == "" || path.Clean(dir) != p.Path && !declared.Has("xml") {
		dir = p.Path
	}
	values := map[string]any{
		"capacity": int(p.Capacity), "allocation": int(p.Allocation), "available": int(p.Available), "target": []any{map[string]any{"path": dir}},
	}
	if !declared.Get("path").IsUnset() {
		values["path"] = dir
	}
	d.SetId(p.ID)
	return dialect.Store(d, values)
}
