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

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

// Update implements machine.Machines.
//
// New volumes are made first, listed as trash. One redefinition then switches
// devices and marker together, and turns the old volumes into trash instead. So
// an interruption leaves the machine as it was or as it should be, and never a
// volume that nothing lists.
func (d *Driver) Update(ctx context.Context, id string, spec machine.Spec) (machine.Plan, error) {
	defer d.locks.lock(id)()
	return d.updateLocked(ctx, id, spec)
}

func (d *Driver) updateLocked(ctx context.Context, id string, spec machine.Spec) (machine.Plan, error) {
	u, err := d.prepare(ctx, id, spec, machine.Hints{})
	switch {
	case err != nil:
		return machine.Plan{}, err
	case len(u.Replace) > 0:
		return machine.Plan{}, fmt.Errorf("%s changed after the plan was made, and now needs a new machine: plan again", strings.Join(u.Replace, " and "))
	case u.Holder != nil:
		return machine.Plan{}, &machine.ArgError{Arg: "name", Err: u.Holder}
	}
	u.Notes = nil
	wasRunning := u.g.state == machine.Running
	if err = u.run(ctx); err != nil {
		err = errors.Join(err, u.salvage(context.WithoutCancel(ctx), wasRunning && spec.Running))
	}
	return u.Plan, err
}

// salvage tidies up after a failed change, and gets the machine going again.
func (u *update) salvage(ctx context.Context, restart bool) error {
	c, g, err := u.load(ctx, u.g.id())
	if err == nil {
		err = c.emptyTrash(ctx, g)
	}
	if err == nil && restart && !u.startTried {
		err = c.start(g)
	}
	return err
}

func (u *update) run(ctx context.Context) error {
	g := u.g
	u.cfg.Progress.Step(g.dom.Name, "changing")
	if err := u.finishRenames(g.id()); err != nil {
		return err
	}
	if !u.asleep && (g.state == machine.Saved || g.state == machine.Paused && !u.powerOff) {
		// Its memory must not meet other hardware than it knew.
		if err := u.start(g); err != nil {
			return err
		}
	}
	defer u.lockVolumes(u.newVolumes())()
	next, err := u.stage(ctx)
	if err != nil {
		return err
	}
	if err := u.quiesce(ctx); err != nil {
		return err
	}
	if err := u.copyDisks(ctx, next); err != nil {
		return err
	}
	if err := u.commit(next); err != nil {
		return err
	}
	if err := u.guard(g); err != nil {
		return err
	}
	if err := u.adjustDrives(ctx); err != nil {
		return err
	}
	if err := u.emptyTrash(ctx, g); err != nil {
		return err
	}
	if u.want.Autostart != nil {
		if err := u.setAutostart(g, *u.want.Autostart); err != nil {
			return err
		}
	}
	if u.want.Running {
		u.startTried = true
		return u.start(g)
	}
	return nil
}

// newVolumes returns the disks that the change adds.
func (u *update) newVolumes() map[string]machine.Disk {
	disks := map[string]machine.Disk{}
	for _, name := range u.add {
		disks[name] = u.want.Disks[name]
	}
	return disks
}

// quiesce takes the departing disks from the guest, and stops it if need be.
func (u *update) quiesce(ctx context.Context) error {
	for _, name := range u.Unplug {
		u.cfg.Progress.Step(u.g.dom.Name, "removing disk "+name)
		s := u.g.marker.Disks[name]
		s.Leaving = true
		u.g.marker.Disks[name] = s
		if err := u.saveMarker(u.g); err != nil {
			return err
		}
		gone, err := u.unplug(ctx, u.g, s)
		if err != nil {
			return err
		} else if !gone {
			u.powerOff, u.Boots, u.Restart = true, true, []string{"disks"}
			break
		}
	}
	if !u.powerOff {
		return nil
	}
	grace := cmp.Or(u.want.Settings.Timeouts.Shutdown, machine.DefaultShutdownTimeout)
	forced, err := u.stop(ctx, u.g, grace)
	if forced {
		u.Notef(fmt.Sprintf("Machine %q was powered off by force", u.want.Name),
			"It did not shut down within %s. Raise timeouts.shutdown if it needs longer.", grace)
	}
	return err
}

// commit switches the machine to its new definition.
func (u *update) commit(next *staged) error {
	g := u.g
	if u.rename {
		if g.def.FindElement("./os/nvram") == nil && u.spellOutNVRAM(g) != nil {
			if err := u.define(g); err != nil {
				return err
			}
		}
		var err error
		if u.containers {
			err = u.renameContainer(g, u.want.Name)
		} else {
			_, err = u.rpc.DomainRename(g.dom, []string{u.want.Name}, 0)
		}
		if err != nil {
			return machine.Argf("name", "cannot rename it: %w", err)
		}
		u.cfg.Progress.Finish(g.dom.Name, "renamed to "+u.want.Name, true)
		g.dom.Name = u.want.Name
	}
	if err := u.reread(g); err != nil {
		return err
	}
	if u.fragment {
		defaults := newContainer(cloudinit.ContainerScript)
		if u.containers {
			limitCPUs(defaults, u.want.CPUs)
		} else {
			defaults = newDomain(g.platform())
			setFirmware(defaults, firmwareOf(g.def))
		}
		if err := setFragment(g.def, defaults, g.marker.Fragment, u.want.LibvirtXML, g.ownDevices()...); err != nil {
			return err
		}
	}
	if u.cpus {
		setCPUs(g.def, u.want.CPUs)
	}
	if u.memory {
		setMemory(g.def, u.want.Memory)
	}
	if u.firmware {
		setFirmware(g.def, u.want.Firmware)
	}
	if u.links {
		setLinks(g.def, g.links(), u.wantLinks)
	}
	if next.log != "" {
		setConsoleLog(g.def, next.log)
	}
	setDescription(g.def, u.want.Description)
	if !u.containers {
		u.setDrives(g.def, next)
	} else if err := u.remount(next); err != nil {
		return err
	}
	next.marker.Root.Size = max(next.marker.Root.Size, u.want.Disk)
	g.marker = next.marker
	if err := u.define(g); err != nil || !u.firmware {
		return err
	}
	return u.ownNVRAM(g)
}

// remount is setDrives for a container.
func (u *update) remount(next *staged) error {
	for name, s := range next.marker.Disks {
		s.Target, s.Size = u.want.Disks[name].Path, u.want.Disks[name].Size
		next.marker.Disks[name] = s
	}
	return u.setMounts(u.g.def, u.g.marker, next.marker)
}

func (u *update) setDrives(def *etree.Element, next *staged) {
	devices := child(def, "devices")
	for _, name := range u.remove {
		if drive := findDrive(def, u.g.marker.Disks[name].Target); drive != nil {
			devices.RemoveChild(drive)
		}
	}
	for target, file := range next.drives {
		if drive := findDrive(def, target); drive != nil {
			setSource(drive, file)
		} else if target == next.marker.Seed.Target {
			devices.AddChild(seedElement(target, file.path))
		}
	}
	for _, name := range sortedNames(next.marker.Disks) {
		s := next.marker.Disks[name]
		if slices.Contains(u.add, name) && findDrive(def, s.Target) == nil {
			devices.AddChild(diskElement(s.Target, name, next.drives[s.Target]))
		}
		s.Size = u.want.Disks[name].Size
		next.marker.Disks[name] = s
	}
}

// adjustDrives brings a running guest's drives into line with its definition,
// and grows the disks.
func (u *update) adjustDrives(ctx context.Context) error {
	g := u.g
	if u.containers {
		return nil
	}
	for _, name := range u.add {
		if target := g.marker.Disks[name].Target; g.live != nil && findDrive(g.live, target) == nil {
			u.cfg.Progress.Step(g.dom.Name, "adding disk "+name)
			drive := findDrive(g.def, target).Copy()
			drop(drive, "address")
			if err := u.rpc.DomainAttachDeviceFlags(g.dom, render(drive), uint32(virt.DomainDeviceModifyLive)); err != nil {
				return fmt.Errorf("cannot add disk %q to the running machine; it gets it at its next start: %w", name, err)
			}
		}
	}
	if drive := findDrive(g.def, g.marker.Seed.Target); u.rewriteSeed && g.live != nil && drive != nil {
		// Both seeds say the same to the guest. If it holds on to the old one,
		// that stays in the trash until a later change.
		_ = u.rpc.DomainUpdateDeviceFlags(g.dom, render(drive), virt.DomainDeviceModifyLive)
	}
	if err := u.reread(g); err != nil {
		return err
	}
	sizes := map[slot]size.Bytes{}
	if u.growRoot {
		sizes[g.marker.Root] = u.want.Disk
	}
	for _, name := range slices.Concat(u.grow, u.add) {
		if s := g.marker.Disks[name]; s.Owned {
			sizes[s] = s.Size
		}
	}
	for s, to := range sizes {
		if err := u.growDisk(ctx, g, s, to); err != nil {
			return err
		}
	}
	return nil
}
