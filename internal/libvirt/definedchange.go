package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

// CreateDomain defines a domain, and starts it if asked. It never adopts. The ID comes
// back, with or without an error, whenever the domain now exists.
func (d *Driver) CreateDomain(ctx context.Context, want Definition) (Domain, error) {
	u, err := d.prepareRedefinition(ctx, Redefinition{Want: want})
	if err != nil {
		return Domain{}, err
	} else if u.Holder != nil {
		return Domain{}, &machine.ArgError{Arg: "name", Err: u.Holder}
	}
	id, err := u.newUUID()
	if err != nil {
		return Domain{}, err
	}
	name := xmldoc.TextAt(u.want, "name")
	u.g, u.ID = &guest{dom: virt.Domain{Name: name, UUID: virt.UUID(id)}}, id.String()
	u.next = u.want.Copy()
	child(u.next, "uuid").SetText(u.ID)
	u.cfg.Progress.Step(name, "creating")
	mark, err := u.cfg.Project.NewMarker(u.ID)
	if err != nil {
		return Domain{}, err
	}
	entry, err := u.cfg.Project.Begin(owner.Machine, name, u.URL(), mark)
	if err != nil {
		return Domain{}, err
	}
	if err := u.store(marker{Marker: mark, Declared: true}); err != nil {
		if isAnswer(err) {
			_ = u.cfg.Project.Forget(entry.Token)
		}
		return Domain{}, err
	}
	u.mentionDropped()
	if err = errors.Join(u.cfg.Project.Finish(entry), u.unshareVariables()); err == nil {
		err = u.setPower(ctx, u.Boots)
	}
	return u.result(ctx, err)
}

// newUUID returns the declared UUID, unless a domain has it: a definition would replace that one's.
func (u *redefinition) newUUID() (uuid.UUID, error) {
	declared := strings.TrimSpace(xmldoc.TextAt(u.want, "uuid"))
	if declared == "" {
		return newID(machine.VM), nil
	}
	id, err := uuid.Parse(declared)
	if err != nil {
		return id, machine.Argf("uuid", "%q is not a UUID: correct it, or leave it out", declared)
	}
	holder, err := u.rpc.DomainLookupByUUID(virt.UUID(id))
	if err == nil {
		return id, machine.Argf("uuid", "domain %q already has the UUID %s: import that, or leave the UUID out", holder.Name, id)
	} else if !isCode(err, virt.ErrNoDomain) {
		return id, err
	}
	return id, nil
}

func (u *redefinition) result(ctx context.Context, failure error) (Domain, error) {
	dom, err := u.ReadDomain(context.WithoutCancel(ctx), u.ID)
	dom.ID = u.ID
	return dom, cmp.Or(failure, err)
}

// store defines u.next, with mark in it, and observes the domain again.
func (u *redefinition) store(mark marker) error {
	def, log := u.next.Copy(), ""
	if u.g.def != nil {
		log = xmldoc.AttrAt(u.g.def, "devices/serial/log", "file")
	}
	u.spellOutDrives(def)
	u.preferLoader(def)
	u.keepLog(def, log)
	putMarker(def, mark)
	return u.defineAs(def)
}

func (u *redefinition) defineAs(def *etree.Element) error {
	dom, err := u.rpc.DomainDefineXMLFlags(render(def), 0)
	if err != nil {
		return fmt.Errorf("libvirt refused the domain's definition: %w", err)
	}
	u.forgetCensus()
	g, err := u.observe(dom)
	if err == nil {
		u.g, g.startFlags = g, u.Want.StartFlags
	}
	return err
}

// mentionDropped says which declared settings libvirt has passed over without a word.
func (u *redefinition) mentionDropped() {
	actual := undressed(u.g.def)
	u.respellDrives(actual, u.want)
	_, differences := xmldoc.Observe(u.want, actual, nil)
	var paths []string
	for _, d := range differences {
		if d.Missing && !slices.Contains(paths, d.Path) {
			paths = append(paths, d.Path)
		}
	}
	if len(paths) > 0 {
		u.notify(u.g.dom.Name, "libvirt did not keep "+strings.Join(paths, ", ")+". That is the default, or this libvirt does not know it, or it does not apply here")
	}
}

// setPower sets autostart, and starts or stops the domain.
func (u *redefinition) setPower(ctx context.Context, on bool) error {
	if u.Want.Autostart != nil {
		if err := u.setAutostart(u.g, *u.Want.Autostart); err != nil {
			return err
		}
	}
	if !on {
		return u.shutDown(ctx)
	}
	if u.Want.Running == nil && (u.g.state == machine.Paused || u.g.state == machine.Saved) ||
		u.g.state == machine.Paused && u.Want.StartFlags&virt.DomainStartPaused != 0 {
		return nil
	}
	if u.g.state != machine.Running {
		u.started.Store(u.ID, true)
	}
	u.g.startFlags = u.Want.StartFlags
	return u.start(u.g)
}

func (u *redefinition) shutDown(ctx context.Context) error {
	grace := cmp.Or(u.Want.Shutdown, machine.DefaultShutdownTimeout)
	forced, err := u.stop(ctx, u.g, grace)
	if forced {
		u.Notef(fmt.Sprintf("Domain %q was powered off by force", u.g.dom.Name), "It did not shut down within %s.", grace)
	}
	return err
}

// UpdateDomain changes a domain in place, and returns what it did.
//
// libvirt sees the new definition before the guest is stopped, so one that it refuses costs
// no restart. The marker in it says that a restart is due, until there has been one. If the
// domain then does not start, it gets its old definition back.
func (d *Driver) UpdateDomain(ctx context.Context, r Redefinition) (Domain, machine.Plan, error) {
	defer d.locks.lock(r.ID)()
	u, err := d.prepareRedefinition(ctx, r)
	switch {
	case err != nil:
		return Domain{}, machine.Plan{}, err
	case len(u.Replace) > 0:
		return Domain{}, machine.Plan{}, machine.Argf("uuid", "a domain cannot change its UUID: put the old one back, or apply with -replace")
	case u.Holder != nil:
		return Domain{}, machine.Plan{}, &machine.ArgError{Arg: "name", Err: u.Holder}
	}
	u.Notes = nil
	u.cfg.Progress.Step(u.g.dom.Name, "changing")
	dom, err := u.result(ctx, u.run(ctx))
	return dom, u.Plan, err
}

func (u *redefinition) run(ctx context.Context) error {
	on, name := u.staysOn(), xmldoc.TextAt(u.next, "name")
	if u.g.state == machine.Saved && len(u.edits) > 0 {
		// Its memory must not meet other hardware than it knew.
		if err := u.start(u.g); err != nil {
			return err
		}
	}
	before, wasOn, renames := u.g.def, u.g.state != machine.Stopped, name != u.g.dom.Name
	if renames {
		// The old definition may come back under the new name.
		u.spellOutNVRAM(u.g)
	}
	if len(u.edits) > 0 || u.hasStaleChain(before) {
		child(u.next, "name").SetText(u.g.dom.Name)
		if err := u.redefine(renames); err != nil {
			return err
		}
	}
	if len(u.Restart) > 0 || !on {
		if err := u.shutDown(ctx); err != nil {
			return err
		}
	} else if err := errors.Join(u.changeMedia(), u.relabel()); err != nil {
		return err
	}
	var err error
	if renames {
		err = u.rename(name)
	}
	if err == nil {
		err = u.setPower(ctx, on)
	}
	if err != nil && wasOn && on && isAnswer(err) && len(u.edits) > 0 {
		return u.revert(ctx, before, err)
	} else if err != nil || u.g.marker.Restarts == 0 {
		return err
	}
	u.g.marker.Restarts = 0
	return u.saveMarker(u.g)
}

// redefine stores the new definition. If libvirt makes the old one of it, no restart is due.
func (u *redefinition) redefine(renames bool) error {
	before, due := undressed(u.g.def), u.g.marker.awaitsRestart(u.g.dom)
	u.spellOutDrives(before)
	mark := u.g.marker
	if mark.Project == "" {
		var err error
		if mark.Marker, err = u.cfg.Project.NewMarker(u.ID); err != nil {
			return err
		}
		mark.Declared = true
	}
	if len(u.Restart) > 0 && u.g.dom.ID > 0 {
		mark.Restarts = u.g.dom.ID
	}
	if err := u.store(mark.stored()); err != nil {
		return err
	}
	u.mentionDropped()
	if !due && !renames && xmldoc.Equivalent(before, undressed(u.g.def)) {
		u.Restart, u.Boots = nil, u.Boots && u.g.state == machine.Stopped
	}
	return nil
}

// changeMedia gives the running guest's CD-ROM drives their new discs.
func (u *redefinition) changeMedia() error {
	var done []string
	for _, edit := range u.edits {
		if target := xmldoc.AttrAt(edit.Within, "target", "dev"); u.isNewMedium(edit) && !slices.Contains(done, target) {
			done = append(done, target)
			flags := virt.DomainDeviceModifyLive | virt.DomainDeviceModifyForce
			if err := u.rpc.DomainUpdateDeviceFlags(u.g.dom, render(findDrive(u.g.def, target)), flags); err != nil {
				return fmt.Errorf("cannot change the disc in drive %s; the guest gets it at its next start: %w", target, err)
			}
		}
	}
	return nil
}

// relabel gives a running domain its new title and description.
func (u *redefinition) relabel() error {
	for tag, kind := range map[string]virt.DomainMetadataType{"title": virt.DomainMetadataTitle, "description": virt.DomainMetadataDescription} {
		if text := xmldoc.TextAt(u.g.def, tag); u.g.state != machine.Stopped && u.g.live != nil && text != xmldoc.TextAt(u.g.live, tag) &&
			slices.ContainsFunc(u.edits, func(e xmldoc.Edit) bool { return e.Path == tag }) {
			if err := u.rpc.DomainSetMetadata(u.g.dom, int32(kind), virt.OptString{text}, nil, nil, virt.DomainAffectLive); err != nil {
				return fmt.Errorf("cannot change its %s while it runs; it gets that at its next start: %w", tag, err)
			}
		}
	}
	return nil
}

func (u *redefinition) rename(name string) error {
	if u.g.def.FindElement("./os/nvram") == nil && u.spellOutNVRAM(u.g) != nil {
		if err := u.defineAs(u.g.def); err != nil {
			return err
		}
	}
	if _, err := u.rpc.DomainRename(u.g.dom, []string{name}, 0); err != nil {
		return machine.Argf("name", "cannot rename it: %w", err)
	}
	u.cfg.Progress.Finish(u.g.dom.Name, "renamed to "+name, true)
	u.g.dom.Name = name
	return u.reread(u.g)
}

// revert gets a guest going again that ran before the change, and cannot be renamed or started.
func (u *redefinition) revert(ctx context.Context, before *etree.Element, cause error) error {
	child(before, "name").SetText(u.g.dom.Name)
	err := u.defineAs(before)
	if err == nil {
		err = u.setPower(ctx, true)
	}
	if err != nil {
		return errors.Join(cause, fmt.Errorf("it does not start with its old definition either: %w", err))
	}
	return fmt.Errorf("%w\nIt runs again, with its old definition", cause)
}
