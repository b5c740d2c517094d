package libvirt09

import (
	"cmp"
	"context"
	"time"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
)

const (
	// quirksNote keeps, in the private state, what libvirt made of the last definition.
	quirksNote = "quirks"
	// destroyGrace is upstream's default for destroy.shutdown.
	destroyGrace = 30 * time.Second
)

// domains has the hooks of libvirt_domain.
type domains struct{ model[libvirtxml.Domain] }

func domain() *dialect.Resource {
	d := domains{derive[libvirtxml.Domain]()}
	return &dialect.Resource{
		Names: []string{"libvirt_domain"}, Fields: domainFields(d.model),
		Guest: &dialect.GuestType{
			Kind: machine.VM, View: viewDomain, Touch: "id", Identify: identifyDomain, ImportID: func(_, id string) string { return id },
			KeepsDisks: true, UniqueName: true, Login: login,
		},
		Plain: &dialect.Plain{
			Validate: d.validate, Customize: d.customize, Same: d.same, Plan: d.plan,
			Create: d.create, Read: d.read, Update: d.update, Delete: deleteDomain, Import: d.adopt,
		},
	}
}

func identifyDomain(ctx context.Context, driver machine.Driver, v dialect.Values) (string, error) {
	_, err := driver.PowerState(ctx, v.Text("uuid"))
	return v.Text("uuid"), err
}

// redefinition returns the change from the state to the plan.
func (d domains) redefinition(c *dialect.Call) (r libvirt.Redefinition, err error) {
	r = libvirt.Redefinition{ID: c.Prior().Get("uuid").Text(), Partial: arguments(c.Planned()).IsOpen()}
	if r.Want, err = d.definition(c.Planned()); err == nil && r.ID != "" {
		r.Was, err = d.definition(c.Prior())
	}
	return r, err
}

// customize leaves the runtime id open wherever the domain may start. That must not depend on
// the hypervisor, whose answer can differ when the engine plans again in the apply.
func (d domains) customize(c *dialect.Call) (dialect.Tree, []string, error) {
	r, err := d.redefinition(c)
	if r.Partial || r.Want.XML != r.Was.XML || c.Planned().Get("running").Bool() && !c.Prior().Get("running").Bool() {
		return c.Planned().With("id", dialect.UnknownTree()), nil, err
	}
	return c.Planned(), nil, err
}

func (d domains) same(ctx context.Context, c *dialect.Call) (bool, error) {
	for _, name := range []string{"name", "running", "autostart", "destroy"} {
		// A delete has only the state to go by, so that must have destroy.
		if want := c.Planned().Get(name); !want.IsNull() && !want.Equal(c.Prior().Get(name)) {
			return false, nil
		}
	}
	r, err := d.redefinition(c)
	if err != nil {
		return false, err
	}
	return virtshared.Driver(c).Satisfies(ctx, r.ID, r)
}

func (d domains) plan(ctx context.Context, c *dialect.Call) (machine.Plan, error) {
	r, err := d.redefinition(c)
	if err != nil {
		return machine.Plan{}, err
	}
	plan, err := virtshared.Driver(c).PlanDomain(ctx, r)
	for i, element := range plan.Restart {
		plan.Restart[i] = d.argumentFor(element)
	}
	if !r.Partial {
		d.noteUnwritten(&plan, c.Planned(), r.Want.XML)
	}
	return plan, err
}

func (d domains) create(ctx context.Context, c *dialect.Call) (dialect.Tree, error) {
	want, err := d.definition(c.Planned())
	if err != nil {
		return dialect.Tree{}, err
	}
	dom, err := virtshared.Driver(c).CreateDomain(ctx, want)
	if dom.ID == "" {
		return dialect.Tree{}, err
	}
	state := applied(ctx, c, dom, want)
	if err == nil && c.Planned().Get("running").Bool() {
		err = awaitAddresses(ctx, c, dom)
	}
	return state, err
}

func (d domains) update(ctx context.Context, c *dialect.Call) (dialect.Tree, error) {
	r, err := d.redefinition(c)
	if err != nil {
		return dialect.Tree{}, err
	}
	dom, done, err := virtshared.Driver(c).UpdateDomain(ctx, r)
	if c.WarnOf(done.Notes); err != nil {
		return dialect.Tree{}, err
	}
	state := applied(ctx, c, dom, r.Want)
	if done.Boots {
		err = awaitAddresses(ctx, c, dom)
	}
	return state, err
}

// applied records a domain that has just been given its definition, and returns what is computed of it.
func applied(ctx context.Context, c *dialect.Call, dom libvirt.Domain, want libvirt.Definition) dialect.Tree {
	c.Private.Identity, c.Private.Notes[quirksNote] = dom.ID, virtshared.Driver(c).Quirks(ctx, dom, want.XML)
	return withIdentity(c.Prior(), dom)
}

// withIdentity keeps the last runtime id of a domain that is off, as upstream does.
func withIdentity(state dialect.Tree, dom libvirt.Domain) dialect.Tree {
	if dom.RuntimeID > 0 {
		state = state.Set("id", dom.RuntimeID)
	}
	return state.Set("uuid", dom.ID)
}

func isOn(dom libvirt.Domain) bool { return dom.RuntimeID > 0 }

// read leaves the runtime id as the last apply found it: a restart is no drift, and must not change an output.
func (d domains) read(ctx context.Context, c *dialect.Call) (dialect.Tree, error) {
	state, driver := c.Prior(), virtshared.Driver(c)
	dom, err := driver.ReadDomain(ctx, state.Get("uuid").Text())
	if err != nil {
		return state, err
	}
	c.Private.Identity, c.Private.Incomplete, c.Private.Unfinished = dom.ID, dom.Incomplete, dom.Unfinished
	declared, err := d.xml(state)
	if err != nil {
		return state, err
	}
	observed, err := driver.Observed(ctx, dom, declared, c.Private.Notes[quirksNote])
	if err == nil && observed != declared {
		state, err = d.drift(state, declared, observed)
	}
	for name, is := range map[string]bool{"running": isOn(dom), "autostart": dom.Autostart} {
		if was := state.Get(name); !was.IsNull() && was.Bool() != is {
			state = state.Set(name, is)
		}
	}
	return state, err
}

func (d domains) adopt(ctx context.Context, c *dialect.Call, uuidOrName string) (dialect.Tree, error) {
	driver := virtshared.Driver(c)
	dom, err := driver.ReadDomain(ctx, uuidOrName)
	if err != nil {
		return dialect.Tree{}, err
	}
	state, err := d.values(driver.Essential(ctx, dom))
	return withIdentity(state, dom).Set("running", isOn(dom)).Set("autostart", dom.Autostart), err
}

func deleteDomain(ctx context.Context, c *dialect.Call) error {
	options := c.Prior().Get("destroy")
	// Only the old releases have this timeout.
	how := libvirt.Removal{Grace: seconds(options.Get("timeout"))}
	if shutdown := options.Get("shutdown"); !shutdown.IsNull() {
		how.Grace, how.Patient = cmp.Or(seconds(shutdown.Get("timeout")), destroyGrace), true
	}
	if options.Get("graceful").Bool() {
		how.Flags = virt.DomainDestroyGraceful
	}
	return virtshared.Driver(c).DeleteDomain(ctx, c.Prior().Get("uuid").Text(), how)
}

func seconds(value dialect.Tree) time.Duration { return time.Duration(value.Int()) * time.Second }
