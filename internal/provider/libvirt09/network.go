package libvirt09

import (
	"context"
	"errors"
	"fmt"

	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
)

// networks has the hooks of libvirt_network.
type networks struct{ model[libvirtxml.Network] }

func network() *dialect.Resource {
	n := networks{derive[libvirtxml.Network]()}
	return &dialect.Resource{
		Names: []string{"libvirt_network"}, Fields: networkFields(n.model),
		Plain: &dialect.Plain{
			Validate: func(config dialect.Tree) error {
				_, err := n.definition(config)
				return errors.Join(err, n.rivals(config, ""))
			},
			Same: n.same, Plan: n.plan, Create: n.create, Read: n.read, Update: n.update, Import: n.adopt,
			Delete: func(ctx context.Context, c *dialect.Call) error {
				notes, err := virtshared.Driver(c).DeleteDefinedNetwork(ctx, c.Prior().Get("id").Text())
				c.WarnOf(notes)
				return err
			},
		},
	}
}

func (n networks) definition(values dialect.Tree) (def libvirt.NetworkDefinition, err error) {
	document, err := n.encode(arguments(values))
	if err != nil {
		return def, err
	}
	if autostart := values.Get("autostart"); isSet(autostart) {
		def.Autostart = new(autostart.Bool())
	}
	if def.XML, err = document.Marshal(); err != nil {
		return def, fmt.Errorf("its arguments make no XML: %w", err)
	}
	return def, nil
}

// redefinition returns the change from the state to the plan. What an import found was never declared, and so stays.
func (n networks) redefinition(c *dialect.Call) (r libvirt.NetworkRedefinition, err error) {
	r.ID, r.Partial = c.Prior().Get("id").Text(), c.Config().IsOpen()
	if r.Want, err = n.definition(c.Planned()); err == nil && !c.Private.Imported {
		r.Was, err = n.definition(c.Prior())
	}
	return r, err
}

func (n networks) same(ctx context.Context, c *dialect.Call) (bool, error) {
	r, err := n.redefinition(c)
	if err != nil || !c.Planned().Get("autostart").Equal(c.Prior().Get("autostart")) {
		return false, err
	}
	return virtshared.Driver(c).SatisfiesNetwork(ctx, r)
}

func (n networks) plan(ctx context.Context, c *dialect.Call) (machine.Plan, error) {
	if c.Prior().IsNull() {
		return machine.Plan{}, nil
	}
	r, err := n.redefinition(c)
	if err != nil {
		return machine.Plan{}, err
	}
	return virtshared.Driver(c).PlanDefinedNetwork(ctx, r)
}

func (n networks) create(ctx context.Context, c *dialect.Call) (dialect.Tree, error) {
	want, err := n.definition(c.Planned())
	if err != nil {
		return dialect.Tree{}, err
	}
	made, notes, err := virtshared.Driver(c).CreateDefinedNetwork(ctx, want)
	if c.WarnOf(notes); made.ID == "" {
		return dialect.Tree{}, err
	}
	c.Private.Notes[quirksNote] = made.Quirks(want.XML)
	return n.whole(made, err)
}

func (n networks) update(ctx context.Context, c *dialect.Call) (dialect.Tree, error) {
	r, err := n.redefinition(c)
	if err != nil {
		return dialect.Tree{}, err
	}
	changed, notes, err := virtshared.Driver(c).UpdateDefinedNetwork(ctx, r)
	if c.WarnOf(notes); err != nil {
		return dialect.Tree{}, err
	}
	c.Private.Notes[quirksNote] = changed.Quirks(r.Want.XML)
	return n.whole(changed, nil)
}

// whole returns all of a network's values, and failure if there is one.
func (n networks) whole(found libvirt.DefinedNetwork, failure error) (dialect.Tree, error) {
	state, err := n.values(found.XML)
	if failure == nil {
		failure = err
	}
	return state.Set("id", found.ID).Set("uuid", found.ID).Set("autostart", found.Autostart), failure
}

func (n networks) read(ctx context.Context, c *dialect.Call) (dialect.Tree, error) {
	state := c.Prior()
	found, err := virtshared.RefreshNetwork(ctx, c, state.Get("id").Text())
	if err != nil {
		return state, err
	}
	declared, err := n.definition(state)
	if err != nil {
		return state, err
	}
	observed, err := found.Observed(declared.XML, c.Private.Notes[quirksNote])
	if state = state.Set("autostart", found.Autostart); err != nil || observed == declared.XML {
		return state, err
	}
	return n.drift(state, declared.XML, observed)
}

func (n networks) adopt(ctx context.Context, c *dialect.Call, uuidOrName string) (dialect.Tree, error) {
	found, err := virtshared.Driver(c).ReadDefinedNetwork(ctx, uuidOrName)
	if err != nil {
		return dialect.Tree{}, err
	}
	return n.whole(found, nil)
}
