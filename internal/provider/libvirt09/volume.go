package libvirt09

import (
	"cmp"
	"context"

	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
	"github.com/guestform/guestform/internal/size"
)

const (
	contentURL = "create.content.url"
	formatType = "target.format.type"
)

// volumeType is libvirt_volume.
type volumeType struct {
	model[libvirtxml.StorageVolume]
}

func ignoredByLibvirt(f dialect.Field) dialect.Field {
	return f.Unsupported().Note("libvirt only reports it, and would ignore it.")
}

// withUnits has the unit of each of the named sizes checked.
func withUnits(fields dialect.Fields, names ...string) dialect.Fields {
	for _, name := range names {
		fields = fields.At(name+"_unit", func(f dialect.Field) dialect.Field {
			return f.Check(func(unit string) error { _, err := libvirt.UnitOf(unit); return err })
		})
	}
	return fields
}

// unitOf returns the unit of the named size.
func unitOf(values dialect.Tree, name string) size.Bytes {
	unit, _ := libvirt.UnitOf(values.Get(name + "_unit").Text()) // withUnits has checked it
	return unit
}

// withSizes sets each of sizes in its unit.
func withSizes(values dialect.Tree, sizes map[string]size.Bytes) dialect.Tree {
	for name, amount := range sizes {
		values = values.Set(name, int64(amount/unitOf(values, name)))
	}
	return values
}

func volume() *dialect.Resource {
	t := volumeType{derive[libvirtxml.StorageVolume]()}
	fields := withUnits(volumeFields(t.model), "capacity", "allocation", "physical", "target.cluster_size")
	return &dialect.Resource{
		Names:  []string{"libvirt_volume"},
		Fields: fields.At("target.timestamps", ignoredByLibvirt).At("backing_store.permissions", ignoredByLibvirt),
		Storage: virtshared.VolumeType(func(v dialect.Values) dialect.Stored {
			return dialect.Stored{
				ID: v.Text("key"), Pool: v.Text("pool"), Name: v.Text("name"), Size: capacityOf(v.Tree("capacity", "capacity_unit")), Data: !isRendered(v.Text(contentURL)),
			}
		}),
		Plain: &dialect.Plain{
			Customize: t.customize, Plan: t.plan, Create: t.create, Update: t.update, Read: readVolume, Import: importVolume,
			Delete: func(ctx context.Context, c *dialect.Call) error {
				return virtshared.DeleteVolume(ctx, c, volumeID(c.Prior()))
			},
		},
	}
}

func volumeNames() virtshared.Names {
	return virtshared.Names{
		libvirt.VolumeSize: {"capacity", "capacity_unit"}, libvirt.VolumeFormat: {formatType}, libvirt.VolumeSource: {contentURL}, libvirt.VolumeBase: {"backing_store"},
		libvirt.VolumeDetails:     {"target.compat", "target.cluster_size", "target.features", "target.encryption", "type"},
		libvirt.VolumePermissions: {"target.permissions"},
	}
}

func volumeID(values dialect.Tree) libvirt.VolumeID {
	return libvirt.VolumeID{Key: cmp.Or(values.Get("key").Text(), values.Get("id").Text()), Pool: values.Get("pool").Text(), Name: values.Get("name").Text()}
}

// capacityOf gives more than any volume may have for a product that overflows.
func capacityOf(values dialect.Tree) size.Bytes {
	count, unit := size.Bytes(values.Get("capacity").Int()), unitOf(values, "capacity")
	return min(count, size.Max/unit+1) * unit
}

func (t volumeType) spec(values dialect.Tree) (libvirt.VolumeSpec, error) {
	text := func(path string) string { return values.Get(path).Text() }
	spec := libvirt.VolumeSpec{
		Pool: text("pool"), Name: text("name"), Format: text(formatType), Size: capacityOf(values), Source: text(contentURL), Seed: isRendered(text(contentURL)),
		Base: libvirt.VolumeID{Key: text("backing_store.path")}, BaseFormat: text("backing_store.format.type"),
	}
	def, err := t.encode(dialect.Tree{}.With("type", values.Get("type")).With("target", values.Get("target")))
	if err != nil {
		return spec, err
	}
	if def.Target != nil {
		def.Target.Path = ""
	}
	spec.Details, err = def.Marshal()
	return spec, err
}

func (t volumeType) change(c *dialect.Call) (ch libvirt.VolumeChange, err error) {
	prior, planned := c.Prior(), c.Planned()
	if ch.Want, err = t.spec(planned); err != nil || prior.IsNull() {
		return ch, err
	}
	ch.ID, ch.Imported = volumeID(prior), c.Private.Imported
	if ch.Was, err = t.spec(prior); ch.Was.Size == ch.Want.Size && !ch.Want.Seed {
		// It may be no whole number of its unit.
		ch.Want.Size = 0
	}
	return ch, err
}

// openChange is change for a plan.
func (t volumeType) openChange(c *dialect.Call) (libvirt.VolumeChange, error) {
	ch, err := t.change(c)
	ch.Open = volumeNames().Open(c.Config(), libvirt.VolumeName, libvirt.VolumePool, libvirt.VolumeSize, libvirt.VolumeFormat,
		libvirt.VolumeSource, libvirt.VolumeBase, libvirt.VolumeDetails)
	return ch, err
}

func (t volumeType) customize(c *dialect.Call) (dialect.Tree, []string, error) {
	prior, planned := c.Prior(), c.Planned()
	if prior.IsNull() {
		return planned, nil, nil
	}
	if ch, err := t.openChange(c); err == nil && ch.Imported && virtshared.VolumeIsAsWanted(context.Background(), c, ch) {
		return prior, nil, nil
	}
	differs := func(path string) bool { return !prior.Get(path).Equal(planned.Get(path)) }
	if c.Config().Get("capacity").IsNull() && (differs(contentURL) || differs("capacity_unit")) {
		planned = planned.Set("capacity", dialect.Unknown{})
	}
	if target := planned.Get("target"); !target.IsNull() && !target.IsUnknown() {
		planned = planned.Set("target.path", prior.Get("path"))
	}
	return planned.Set("allocation", dialect.Unknown{}).Set("physical", dialect.Unknown{}), nil, nil
}

func (t volumeType) plan(ctx context.Context, c *dialect.Call) (machine.Plan, error) {
	ch, err := t.openChange(c)
	if err != nil {
		return machine.Plan{}, err
	}
	plan, err := virtshared.Driver(c).PlanPoolVolume(ctx, ch)
	return volumeNames().Plan(plan.Plan, err)
}

func (t volumeType) create(ctx context.Context, c *dialect.Call) (dialect.Tree, error) {
	ch, err := t.change(c)
	if err != nil {
		return dialect.Tree{}, err
	}
	ch.Want.Source = renderedIn(c).find(ch.Want.Source)
	v, notes, err := virtshared.Driver(c).CreatePoolVolume(ctx, ch.Want)
	if c.WarnOf(notes); v.Key == "" {
		return dialect.Tree{}, volumeNames().Blame(err)
	}
	return volumeValues(c.Planned(), v), err
}

func (t volumeType) update(ctx context.Context, c *dialect.Call) (dialect.Tree, error) {
	ch, err := t.change(c)
	if err != nil {
		return dialect.Tree{}, err
	}
	if ch.Want.Source != ch.Was.Source {
		ch.Want.Source = renderedIn(c).find(ch.Want.Source)
	}
	v, notes, err := virtshared.Driver(c).UpdatePoolVolume(ctx, ch)
	c.WarnOf(notes)
	return volumeValues(c.Planned(), v), volumeNames().Blame(err)
}

func readVolume(ctx context.Context, c *dialect.Call) (dialect.Tree, error) {
	v, err := virtshared.Driver(c).ReadPoolVolume(ctx, volumeID(c.Prior()))
	return volumeValues(c.Prior(), v), err
}

func importVolume(ctx context.Context, c *dialect.Call, id string) (dialect.Tree, error) {
	v, err := virtshared.Driver(c).FindPoolVolume(ctx, id)
	return dialect.TreeOf(map[string]any{"key": v.Key, "pool": v.Pool, "name": v.Name}), err
}

// volumeValues returns declared with what is true of v. It has the permissions as they
// were asked for, since libvirt changes those of a running guest's disks.
func volumeValues(declared dialect.Tree, v libvirt.PoolVolume) dialect.Tree {
	format := declared.Get(formatType).Text()
	if format == "" && declared.Get(contentURL).IsUnset() && declared.Get("backing_store").IsNull() && capacityOf(declared) == v.Physical {
		format = "raw"
	}
	v = v.As(format)
	sizes := map[string]size.Bytes{"allocation": v.Allocation, "physical": v.Physical}
	if asked := capacityOf(declared); asked == 0 || !v.Holds(asked) && !isRendered(declared.Get(contentURL).Text()) {
		sizes["capacity"] = v.Size
	}
	values := withSizes(declared, sizes).Set("id", v.Key).Set("key", v.Key).Set("path", v.Path)
	if !declared.Get("target").IsNull() {
		values = values.Set("target.path", v.Path)
	}
	if !declared.Get(formatType).IsNull() {
		values = values.Set(formatType, v.Format)
	}
	return values
}
