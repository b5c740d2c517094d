package libvirt08

import (
	"cmp"
	"context"
	"errors"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
	"github.com/guestform/guestform/internal/size"
)

// readableByAll is upstream's mode for every volume.
const readableByAll = "<volume><target><permissions><mode>644</mode></permissions></target></volume>"

func volume() *dialect.Resource {
	return &dialect.Resource{
		Names: []string{"libvirt_volume"},
		Fields: dialect.Fields{
			"name": dialect.String().Required().ForceNew(), "pool": dialect.String().Default("default").ForceNew(),
			"source": dialect.String().Note("Can be combined with `size`."), "format": dialect.String().Computed(),
			"size":           dialect.Int().Computed().Note("Grows in place, and never shrinks."),
			"base_volume_id": dialect.String(), "base_volume_name": dialect.String(),
			"base_volume_pool": dialect.String().Note("Says only where `base_volume_name` is."),
			"xml":              virtshared.XMLBlock(),
		},
		Storage: virtshared.VolumeType(func(v dialect.Values) dialect.Stored {
			return dialect.Stored{ID: v.Text("id"), Pool: v.Text("pool"), Name: v.Text("name"), Size: size.Bytes(v.Int("size")), Data: true}
		}),
		Rewrite: rewriteVolume, Plan: planVolume, Create: createVolume, Read: readVolume, Update: updateVolume, Import: importVolume,
		Delete: func(ctx context.Context, c *dialect.Call, _ *schema.ResourceData) error {
			return virtshared.DeleteVolume(ctx, c, volumeID(c.Prior()))
		},
	}
}

func volumeNames() virtshared.Names {
	return virtshared.Names{libvirt.VolumeBase: {"base_volume_id", "base_volume_name", "base_volume_pool"}}
}

func volumeID(values dialect.Tree) libvirt.VolumeID {
	return libvirt.VolumeID{Key: values.Get("id").Text(), Pool: values.Get("pool").Text(), Name: values.Get("name").Text()}
}

func volumeSpec(values dialect.Tree) libvirt.VolumeSpec {
	text := func(name string) string { return values.Get(name).Text() }
	spec := libvirt.VolumeSpec{
		Pool: text("pool"), Name: text("name"), Format: text("format"), Size: size.Bytes(values.Get("size").Int()),
		Source: text("source"), Base: libvirt.VolumeID{Key: text("base_volume_id")}, Details: readableByAll,
	}
	if name := text("base_volume_name"); name != "" {
		spec.Base = libvirt.VolumeID{Pool: cmp.Or(text("base_volume_pool"), spec.Pool), Name: name}
	}
	return spec
}

func volumeChange(ctx context.Context, c *dialect.Call) libvirt.VolumeChange {
	ch := libvirt.VolumeChange{Was: volumeSpec(c.Prior()), Want: volumeSpec(c.Planned()), Imported: c.Private.Notes[importedNote] != ""}
	if sheet := c.Planned().Get("xml.xslt").Text(); sheet != "" {
		ch.Want.Restyle = func(xml string) (string, error) { return virtshared.Transform(ctx, sheet, xml) }
	}
	if !c.Prior().IsNull() {
		ch.ID = volumeID(c.Prior())
	} else if ch.Want.Source == "" && !c.Config().Get("source").IsUnknown() {
		ch.Want.Format = cmp.Or(ch.Want.Format, "qcow2")
	}
	return ch
}

// openVolumeChange is volumeChange for a plan.
func openVolumeChange(ctx context.Context, c *dialect.Call) libvirt.VolumeChange {
	ch := volumeChange(ctx, c)
	ch.Open = volumeNames().Open(c.Config(), libvirt.VolumeName, libvirt.VolumePool, libvirt.VolumeSize, libvirt.VolumeFormat, libvirt.VolumeSource, libvirt.VolumeBase)
	return ch
}

// restyled reports whether a plan changes the stylesheet of something that was made with the old one.
func restyled(c *dialect.Call) bool {
	was, want := c.Prior().Get("xml.xslt"), c.Planned().Get("xml.xslt")
	return !c.Prior().IsNull() && c.Private.Notes[importedNote] == "" && (want.IsUnknown() || !virtshared.SameStylesheet(was.Text(), want.Text()))
}

func rewriteVolume(c *dialect.Call) (replace []string, _ error) {
	config := c.Config()
	if !config.Get("base_volume_id").IsUnset() && !config.Get("base_volume_name").IsUnset() {
		return nil, machine.Argf("base_volume_name", "base_volume_id names the base already: remove one of the two")
	}
	if given := config.Get("size"); given.Text() == "0" {
		// Modules write 0 for a size that is left open.
		c.Change.Planned["size"] = cmp.Or(c.Prior().Get("size").Raw, any(dialect.Unknown{}))
	}
	if restyled(c) {
		return []string{"xml"}, nil
	}
	ctx := context.Background()
	if ch := openVolumeChange(ctx, c); ch.Imported && !c.Prior().IsNull() && !c.Planned().Equal(c.Prior()) && virtshared.VolumeIsAsWanted(ctx, c, ch) {
		c.Change.Planned = c.Change.Prior
	}
	return nil, nil
}

func planVolume(ctx context.Context, c *dialect.Call, _ *schema.ResourceDiff) (machine.Plan, error) {
	ch := openVolumeChange(ctx, c)
	if ch.Want.Restyle != nil {
		if _, err := ch.Want.Restyle(readableByAll); err != nil {
			return machine.Plan{}, err
		}
	}
	plan, err := virtshared.Driver(c).PlanPoolVolume(ctx, ch)
	return volumeNames().Plan(plan.Plan, err)
}

func createVolume(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	v, notes, err := virtshared.Driver(c).CreatePoolVolume(ctx, volumeChange(ctx, c).Want)
	if c.WarnOf(notes); v.Key == "" {
		return volumeNames().Blame(err)
	}
	return errors.Join(err, storeVolume(d, v, c.Planned()))
}

func updateVolume(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	v, notes, err := virtshared.Driver(c).UpdatePoolVolume(ctx, volumeChange(ctx, c))
	if c.WarnOf(notes); err != nil {
		return volumeNames().Blame(err)
	}
	delete(c.Private.Notes, importedNote)
	return storeVolume(d, v, c.Planned())
}

func readVolume(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	v, err := virtshared.Driver(c).ReadPoolVolume(ctx, volumeID(c.Prior()))
	if err != nil {
		return err
	}
	return storeVolume(d, v, c.Prior())
}

func importVolume(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	v, err := virtshared.Driver(c).FindPoolVolume(ctx, d.Id())
	if err != nil {
		return err
	}
	c.Private.Notes = map[string]string{importedNote: "1"}
	d.SetId(v.Key)
	return dialect.Store(d, map[string]any{"pool": v.Pool, "name": v.Name})
}

// storeVolume keeps the spelling of declared wherever the meaning is the same.
func storeVolume(d *schema.ResourceData, v libvirt.PoolVolume, declared dialect.Tree) error {
	v = v.As(declared.Get("format").Text())
	if asked := size.Bytes(declared.Get("size").Int()); asked > 0 && v.Holds(asked) {
		v.Size = asked
	}
	d.SetId(v.Key)
	return dialect.Store(d, map[string]any{"format": v.Format, "size": int(v.Size)})
}
