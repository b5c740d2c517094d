package libvirt

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
)

// update is a checked change to one machine.
type update struct {
	*conn
	change
	g      *guest
	want   machine.Spec
	record *seedRecord
	// wantLinks are want's NICs, resolved.
	wantLinks []link
	// pool is where new volumes go.
	pool pool
	// startTried keeps a failed start from being repeated.
	startTried bool
}

// PlanUpdate implements machine.Machines.
func (d *Driver) PlanUpdate(ctx context.Context, id string, spec machine.Spec, hints machine.Hints) (machine.Plan, error) {
	u, err := d.prepare(ctx, id, spec, hints)
	if err != nil {
		return machine.Plan{}, err
	}
	return u.Plan, nil
}

// prepare observes the machine, works out the change and checks that it can be made.
func (d *Driver) prepare(ctx context.Context, id string, want machine.Spec, hints machine.Hints) (*update, error) {
	c, g, err := d.load(ctx, id)
	if err != nil {
		return nil, err
	}
	g.disown(want)
	g.keepLeaving(want)
	have, err := c.gather(ctx, g, want)
	if err != nil {
		return nil, err
	}
	u := &update{conn: c, g: g, want: want, record: have.record}
	var notes machine.Plan
	if u.wantLinks, err = c.resolveLinks(&notes, have.links, want.NICs, hints); err != nil {
		return nil, err
	}
	if u.change, err = diff(have, want, u.wantLinks, hints); err != nil {
		return nil, err
	}
	u.Notes = append(u.Notes, notes.Notes...)
	if len(u.Replace) > 0 {
		return u, nil
	}
	if c.containers {
		if err := u.checkContainerChange(ctx, have.spec); err != nil {
			return nil, err
		}
	}
	if err := c.checkGuard(&u.Plan, g, want, u.wantLinks, hints); err != nil {
		return u, err
	}
	u.rewriteSeed = u.rewriteSeed || u.seedIsStale()
	return u, u.check(ctx)
}

// disown turns each of g's own disks that want attaches as a volume into one.
// That is how a disk comes to outlive its machine.
func (g *guest) disown(want machine.Spec) {
	for _, disk := range want.Disks {
		for name, s := range g.marker.Disks {
			if s.Volume.String() == disk.Volume {
				s.Owned = false
				g.marker.Disks[name] = s
			}
		}
	}
}

// keepLeaving calls off the interrupted removal of each disk that is wanted again.
func (g *guest) keepLeaving(want machine.Spec) {
	for name, s := range g.marker.Disks {
		if disk, wanted := want.Disks[name]; wanted && s.Leaving && s.Owned == (disk.Volume == "") {
			s.Leaving = false
			g.marker.Disks[name] = s
		}
	}
}

func (c *conn) gather(ctx context.Context, g *guest, want machine.Spec) (have facts, err error) {
	have = facts{state: g.state, links: g.links(), adopted: g.marker.Adopted, booted: true, freePorts: math.MaxInt}
	if have.spec, err = c.spec(g); err != nil {
		return have, err
	}
	have.spec.CloudInit.User = g.marker.User
	if have.record, err = c.readRecord(ctx, g); err != nil {
		return have, err
	}
	if g.live != nil {
		have.freePorts = freePorts(g.live)
	} else if g.state == machine.Saved {
		have.freePorts = freePorts(g.def)
	} else if !g.marker.Provisioned && !g.marker.Started && !g.marker.Console.isZero() {
		// It may have been started without us.
		_, logged, err := c.consoleLength(ctx, g.marker.Console)
		if err != nil {
			return have, err
		}
		have.booted = logged > 0
	}
	if have.sameImage = g.marker.Adopted || want.Image == "" || g.marker.HasImage(want.Image); !have.sameImage {
		// The same bytes under another name are no reason to replace a machine.
		digest, isID := machine.DigestIn(want.Image)
		if !isID {
			img, err := c.locate(ctx, c.imageRequest(want.Image, "", want.Kind), false, "")
			if err != nil {
				return have, &machine.ArgError{Arg: "image", Err: err}
			}
			digest = img.digest
		}
		have.sameImage = digest == g.marker.ImageDigest
	}
	return have, nil
}

// check refuses a change that the hypervisor could not make.
func (u *update) check(ctx context.Context) (err error) {
	if u.g.marker.Incomplete {
		return errors.New("its creation was interrupted before it had disks: plan again, without -refresh=false")
	}
	if u.containers && u.g.marker.Deleting && !u.g.marker.Adopted {
		return errors.New("its destruction was interrupted, and may have deleted some of its files: plan again, without -refresh=false")
	}
	if err := u.checkForeign(&u.Plan, u.want); err != nil {
		return err
	}
	if u.rename {
		if err := checkName(u.want.Name); err != nil {
			return err
		}
		if u.Holder, err = u.machineHolder(u.want.Name); err != nil {
			return err
		}
	}
	if u.memory {
		u.noteMemory(&u.Plan, u.want)
	}
	if (u.cpus || u.firmware) && !u.containers {
		if err := u.checkHardware(u.g.platform(), u.want.CPUs, u.want.Firmware); err != nil {
			return err
		}
	}
	if _, err := parseFragment(u.want.LibvirtXML); err != nil {
		return err
	}
	needsPool := u.move || u.flatten || u.rewriteSeed
	for _, name := range u.add {
		if id := u.want.Disks[name].Volume; id == "" {
			needsPool = true
		} else if _, err := u.checkVolume(ctx, name, id); err != nil {
			return err
		}
	}
	if needsPool {
		if u.pool, err = u.choosePool(u.want.Storage); err != nil {
			return err
		}
	}
	if err := u.checkUnshared(ctx, u.g, u.doomed()); err != nil {
		return err
	}
	if u.move || u.flatten {
		return u.checkCopy()
	}
	return nil
}

// doomed returns the volumes of the disks that the change deletes.
func (u *update) doomed() []volumeRef {
	var refs []volumeRef
	for _, name := range u.remove {
		refs = append(refs, u.ownedChain(u.g, u.g.marker.Disks[name])...)
	}
	return refs
}

// checkCopy refuses to copy disks when the copy would not be the whole of them.
func (u *update) checkCopy() error {
	arg := "linked"
	if u.move {
		arg = "storage"
	}
	snapshots, err := u.rpc.DomainSnapshotNum(u.g.dom, 0)
	// The LXC driver has no snapshots.
	if err != nil && !isCode(err, virt.ErrNoSupport) {
		return fmt.Errorf("cannot count its snapshots: %w", err)
	} else if snapshots > 0 {
		return machine.Argf(arg, "copying its disks would lose its %d snapshots: delete them first, or leave %s as it was", snapshots, arg)
	}
	for name, s := range u.copied(u.g.marker) {
		if !slices.Equal(u.ownedChain(u.g, s), []volumeRef{s.Volume}) {
			return machine.Argf(arg, "disk %q is not the plain pool volume that guestform knows, so it cannot be copied safely: leave %s as it was", name, arg)
		}
	}
	return nil
}

// copied returns the slots of m, by disk name, whose volumes the change copies.
func (u *update) copied(m marker) map[string]slot {
	slots := map[string]slot{}
	if u.move || u.flatten {
		slots[rootName] = m.Root
	}
	for name, s := range m.Disks {
		if u.move && s.Owned && u.g.attached(s) && !slices.Contains(u.remove, name) && !slices.Contains(u.add, name) {
			slots[name] = s
		}
	}
	return slots
}

func (g *guest) platform() platform {
	return platform{
		domainType: g.def.SelectAttrValue("type", ""),
		arch:       xmldoc.AttrAt(g.def, "os/type", "arch"), machineType: xmldoc.AttrAt(g.def, "os/type", "machine"),
	}
}
