package libvirt09

import (
	"context"

	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
	"github.com/guestform/guestform/internal/size"
)

// poolType is libvirt_pool.
type poolType struct{ model[libvirtxml.StoragePool] }

func pool() *dialect.Resource {
	t := poolType{derive[libvirtxml.StoragePool]()}
	fields := withUnits(poolFields(t.model), "capacity", "allocation", "available")
	for _, path := range []string{"target.timestamps", "target.encryption", "source.device.free_extents"} {
		fields = fields.At(path, ignoredByLibvirt)
	}
	return &dialect.Resource{
		Names: []string{"libvirt_pool"}, Fields: fields,
		Storage: virtshared.PoolType(func(v dialect.Values) bool {
			return v.Bool("destroy.delete") || !v.Has("destroy.delete") && (v.Text("type") == "dir" || v.Text("type") == "logical" && v.Has("source.device"))
		}),
		Plain: &dialect.Plain{
			Customize: customizePool, Same: t.same, Plan: t.plan, Create: t.create, Update: t.update, Read: t.read, Import: importPool,
			Delete: func(ctx context.Context, c *dialect.Call) error {
				return virtshared.Driver(c).DeletePool(ctx, c.Prior().Get("id").Text(), switchAt(c.Prior(), "destroy.delete"))
			},
		},
	}
}

// switchAt returns nil for one that is not set.
func switchAt(values dialect.Tree, path string) *bool {
	if at := values.Get(path); !at.IsNull() && !at.IsUnknown() {
		return new(at.Bool())
	}
	return nil
}

// definition leaves out what libvirt chooses or measures.
func (t poolType) definition(values dialect.Tree) (*libvirtxml.StoragePool, error) {
	def, err := t.encode(values)
	if err == nil {
		def.UUID, def.Capacity, def.Allocation, def.Available = "", nil, nil, nil
	}
	return def, err
}

func (t poolType) spec(values dialect.Tree) (spec libvirt.PoolSpec, _ error) {
	def, err := t.definition(values)
	if err != nil {
		return spec, err
	}
	unlessOff := func(path string) bool { on := switchAt(values, path); return on == nil || *on }
	spec = libvirt.PoolSpec{Build: switchAt(values, "create.build"), Start: unlessOff("create.start"), Autostart: unlessOff("create.autostart")}
	spec.XML, err = def.Marshal()
	return spec, err
}

func (t poolType) change(c *dialect.Call) (ch libvirt.PoolChange, err error) {
	if ch.Want, err = t.spec(c.Planned()); err == nil && !c.Prior().IsNull() {
		ch.ID = c.Prior().Get("id").Text()
		ch.Was, err = t.spec(c.Prior())
	}
	return ch, err
}

func customizePool(c *dialect.Call) (dialect.Tree, []string, error) {
	planned := c.Planned()
	for _, name := range []string{"capacity", "allocation", "available"} {
		planned = planned.Set(name, dialect.Unknown{})
	}
	return planned, virtshared.Names{"target": {"target.path"}}.Open(c.Config(), "target", "source"), nil
}

// same is false where the files say how to destroy it, which only the state can remember.
func (t poolType) same(ctx context.Context, c *dialect.Call) (bool, error) {
	ch, err := t.change(c)
	return err == nil && c.Planned().Get("destroy.delete").IsNull() && virtshared.PoolIsAsWanted(ctx, c, ch), err
}

func (t poolType) plan(ctx context.Context, c *dialect.Call) (machine.Plan, error) {
	ch, err := t.change(c)
	if err != nil || c.Config().IsOpen() {
		return machine.Plan{}, err
	}
	plan, err := virtshared.Driver(c).PlanPool(ctx, ch)
	return plan.Plan, err
}

func (t poolType) create(ctx context.Context, c *dialect.Call) (dialect.Tree, error) {
	ch, err := t.change(c)
	if err != nil {
		return dialect.Tree{}, err
	}
	p, notes, err := virtshared.Driver(c).CreatePool(ctx, ch.Want)
	if c.WarnOf(notes); p.ID == "" {
		return dialect.Tree{}, err
	}
	return poolValues(c.Planned(), p), err
}

func (t poolType) update(ctx context.Context, c *dialect.Call) (dialect.Tree, error) {
	ch, err := t.change(c)
	if err != nil {
		return dialect.Tree{}, err
	}
	p, notes, err := virtshared.Driver(c).UpdatePool(ctx, ch)
	c.WarnOf(notes)
	return poolValues(c.Planned(), p), err
}

func (t poolType) read(ctx context.Context, c *dialect.Call) (dialect.Tree, error) {
	values := c.Prior()
	p, err := virtshared.Driver(c).ReadPool(ctx, values.Get("id").Text())
	if err != nil {
		return values, err
	}
	declared, err := t.definition(values)
	if err != nil {
		return values, err
	}
	if xml, err := declared.Marshal(); err == nil && !p.Meets(xml) {
		var actual libvirtxml.StoragePool
		if err := actual.Unmarshal(p.XML); err != nil {
			return values, err
		}
		was := t.decode(declared)
		values = drifted(values, was, narrowed(t.decode(&actual), was))
	}
	return poolValues(values, p), nil
}

func importPool(ctx context.Context, c *dialect.Call, id string) (dialect.Tree, error) {
	p, err := virtshared.Driver(c).ReadPool(ctx, id)
	values := dialect.TreeOf(map[string]any{"id": p.ID, "name": p.Name, "type": p.Type})
	if p.Path != "" {
		values = values.Set("target.path", p.Path)
	}
	return values, err
}

func poolValues(declared dialect.Tree, p libvirt.Pool) dialect.Tree {
	return withSizes(declared, map[string]size.Bytes{"capacity": p.Capacity, "allocation": p.Allocation, "available": p.Available}).Set("id", p.ID).Set("uuid", p.ID)
}
