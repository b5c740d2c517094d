package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// checkName holds new names to what works as a host name and in a file name.
func checkName(name string) error {
	if !validName.MatchString(name) {
		return machine.Argf("name", `%q is not a usable name: use up to 63 letters, digits, "-", "_" and ".", starting with a letter or digit`, name)
	} else if isScaffold(name) {
		return machine.Argf("name", "%q starts like the names that guestform keeps for its own use: choose another", name)
	}
	return nil
}

// machineHolder returns the error for a machine name that is in use, or nil.
func (c *conn) machineHolder(name string) (*machine.NameTakenError, error) {
	on, dom, err := c.named(name)
	if errors.Is(err, machine.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot look up the name %q: %w", name, err)
	}
	holder := &machine.NameTakenError{What: "machine", Name: name, URL: c.URL(), ID: idOf(dom)}
	if def, err := on.definition(dom, virt.DomainXMLInactive); err == nil {
		mark, _, _ := readMarker[owner.Marker](def, holder.ID)
		holder.Ours, holder.Marked = c.cfg.Project.Owns(mark), mark.Project != ""
	}
	return holder, nil
}

// blueprint is a checked request for a new machine.
type blueprint struct {
	machine.Plan
	platform platform
	pool     pool
	links    []link
}

// PlanCreate implements machine.Machines.
func (d *Driver) PlanCreate(ctx context.Context, spec machine.Spec, hints machine.Hints) (machine.Plan, error) {
	c, err := d.connectFor(ctx, spec.Kind)
	if err != nil {
		return machine.Plan{}, err
	}
	b, err := c.checkCreate(ctx, spec, hints)
	var faults machine.Faults
	faults.Add(err)
	var img located
	if spec.Image != "" && spec.Kind != "" {
		img, err = c.locateRoot(ctx, &b.Plan, spec, false)
		faults.Add(err)
	}
	if hints.Measure && b.pool.holdsFiles() {
		b.Footprint, err = c.footprint(ctx, b.pool, img, !spec.Linked || c.containers)
		b.Footprint.Root = cmp.Or(spec.Disk, max(machine.DefaultDisk, img.virtualSize))
		faults.Add(err)
	}
	return b.Plan, faults.Err()
}

// checkCreate returns every fault of spec but those of its image.
func (c *conn) checkCreate(ctx context.Context, spec machine.Spec, hints machine.Hints) (b blueprint, err error) {
	c, b.Boots = c.checking(), spec.Running
	var faults machine.Faults
	faults.Add(c.checkForeign(&b.Plan, spec))
	if spec.Name != "" && !faults.Add(checkName(spec.Name)) {
		b.Holder, err = c.machineHolder(spec.Name)
		faults.Add(err)
	}
	if c.containers {
		faults.Add(c.checkContainer(&b.Plan, spec, machine.Spec{}))
	} else if b.platform, err = c.platform(); !faults.Add(err) {
		if b.platform.emulated != "" && !c.saidEmulation.Swap(true) {
			b.Notef("New machines run under emulation", "They take minutes to boot on %s, because %s. "+
				`Set the provider's accelerator, or GUESTFORM_ACCELERATOR, to "emulation" to accept that quietly.`, c.URL(), b.platform.emulated)
		}
		faults.Add(c.checkHardware(b.platform, spec.CPUs, spec.Firmware))
	}
	c.noteMemory(&b.Plan, spec)
	_, err = parseFragment(spec.LibvirtXML)
	faults.Add(err)
	b.pool, err = c.choosePool(spec.Storage)
	faults.Add(err)
	for _, name := range sortedNames(spec.Disks) {
		if id := spec.Disks[name].Volume; id != "" && !c.containers {
			_, err = c.checkVolume(ctx, name, id)
			faults.Add(err)
		}
	}
	b.links, err = c.resolveLinks(&b.Plan, nil, spec.NICs, hints)
	if !faults.Add(err) {
		faults.Add(c.checkGuard(&b.Plan, nil, spec, b.links, hints))
	}
	return b, faults.Err()
}

// locateRoot finds the image of a new machine, and checks that it fits its disk.
func (c *conn) locateRoot(ctx context.Context, plan *machine.Plan, spec machine.Spec, fetch bool) (located, error) {
	img, err := c.locate(ctx, c.imageRequest(spec.Image, "", spec.Kind), fetch, spec.Name)
	if err != nil {
		return img, &machine.ArgError{Arg: "image", Err: err}
	}
	if spec.Disk != 0 && spec.Disk < img.virtualSize {
		return img, machine.Argf("disk", "the disk is %s, but the image needs %s and cannot shrink: set disk to %[2]q or more", spec.Disk, img.virtualSize.RoundUp())
	} else if c.containers {
		return img, c.checkRoot(plan, spec, img)
	}
	return img, nil
}

// Create implements machine.Machines.
//
// The domain is defined before its volumes are made. That claims the name in one
// step, and from then on the marker lists every volume, so that a crash at any
// point leaves nothing that the domain does not lead to.
func (d *Driver) Create(ctx context.Context, spec machine.Spec) (string, error) {
	c, err := d.connectFor(ctx, spec.Kind)
	if err != nil {
		return "", err
	}
	b, err := c.checkCreate(ctx, spec, machine.Hints{})
	if err != nil {
		return "", err
	} else if b.Holder != nil {
		return "", &machine.ArgError{Arg: "name", Err: b.Holder}
	}
	img, err := c.locateRoot(ctx, &b.Plan, spec, true)
	if err != nil {
		return "", err
	}
	if b.pool, err = c.ensurePool(b.pool); err != nil {
		return "", err
	}
	g, err := c.assemble(ctx, spec, b, img)
	if g == nil {
		return "", err
	}
	if err == nil && spec.Running {
		err = c.start(g)
	}
	return g.id(), err
}

// assemble makes a stopped machine. It returns nil if it leaves none behind.
func (c *conn) assemble(ctx context.Context, spec machine.Spec, b blueprint, img located) (*guest, error) {
	c.bases.RLock()
	defer c.bases.RUnlock()
	root, err := c.ensureBase(ctx, b.pool, img, spec.Name)
	if err != nil {
		return nil, err
	}
	c.cfg.Progress.Step(spec.Name, "creating")
	release := c.lockVolumes(spec.Disks)
	g, seed, err := c.draft(ctx, spec, b, root)
	var entry owner.Entry
	if err == nil {
		entry, err = c.cfg.Project.Begin(owner.Machine, spec.Name, c.URL(), g.marker.Marker)
	}
	if err != nil {
		release()
		return nil, err
	}
	err = c.define(g)
	release()
	if err != nil {
		if isAnswer(err) {
			_ = c.cfg.Project.Forget(entry.Token)
		}
		if holder, _ := c.machineHolder(spec.Name); holder != nil && holder.ID != g.id() {
			err = &machine.ArgError{Arg: "name", Err: holder}
		}
		return nil, err
	}
	if err = c.ownNVRAM(g); err == nil {
		err = c.provide(ctx, g, b.pool, root, seed)
	}
	if err == nil {
		err = c.guard(g)
	}
	if err == nil {
		// A session's daemon starts whenever it is used, and would start these too.
		err = c.setAutostart(g, *cmp.Or(spec.Autostart, new(spec.Running && !c.cfg.Target.Session())))
	}
	if err == nil {
		g.marker.Incomplete = false
		err = c.saveMarker(g)
	}
	if err != nil {
		if failure := c.Delete(context.WithoutCancel(ctx), g.id()); failure != nil {
			return g, errors.Join(err, fmt.Errorf("what was made so far could not be removed: %w", failure))
		}
		return nil, err
	}
	return g, c.cfg.Project.Finish(entry)
}

// provide makes the volumes that a new machine's marker lists.
func (c *conn) provide(ctx context.Context, g *guest, p pool, root base, seed []byte) error {
	if c.containers {
		return c.provideContainer(ctx, g, p, root, seed)
	}
	m := g.marker
	if err := c.createFileBeside(ctx, p, m.Seed.Volume.Name, seed, func() error { return c.provideRoot(ctx, g, p, root) }); err != nil {
		return err
	}
	for _, s := range m.Disks {
		if s.Owned {
			if err := c.createDisk(p, s.Volume.Name, s.Size, nil); err != nil {
				return err
			}
		}
	}
	logs, err := c.lookupPool(m.Console.Pool)
	if err != nil {
		return err
	}
	return c.createFile(ctx, logs, m.Console.Name, nil)
}

func (c *conn) provideRoot(ctx context.Context, g *guest, p pool, root base) error {
	ref, capacity := g.marker.Root.Volume, g.marker.Root.Size
	if g.marker.Linked {
		return c.createDisk(p, ref.Name, capacity, &root.file)
	}
	if err := c.heavy(ctx, p, g.dom.Name, func() error { return c.copyDisk(ctx, p, ref.Name, root.volume) }); err != nil {
		return err
	}
	return c.growVolume(ctx, ref, capacity)
}

// define stores g's definition and marker, in one step, and reads them back.
func (c *conn) define(g *guest) (err error) {
	putMarker(g.def, g.marker.stored())
	var flags virt.DomainDefineFlags
	if g.marker.Fragment != "" {
		// Otherwise libvirt drops what it does not know, without a word.
		flags = virt.DomainDefineValidate
	}
	dom, err := c.rpc.DomainDefineXMLFlags(render(g.def), flags)
	if isCode(err, virt.ErrXMLInvalidSchema) {
		return machine.Argf("libvirt", "libvirt does not accept the domain with this fragment in it: %w", err)
	} else if err != nil {
		return fmt.Errorf("libvirt refused the machine's definition: %w", err)
	}
	g.dom = dom
	return c.reread(g)
}

func (c *conn) setAutostart(g *guest, on bool) error {
	if err := c.rpc.DomainSetAutostart(g.dom, boolToInt(on)); err != nil {
		return fmt.Errorf("cannot set autostart: %w", err)
	}
	return nil
}
