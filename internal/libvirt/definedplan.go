package libvirt

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/beevik/etree"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

// LeastUnitless is the memory up to which a number without a unit is taken for a slip.
const LeastUnitless = 64 * size.MiB

// redefinition is a checked change to a declared domain.
type redefinition struct {
	*conn
	machine.Plan
	Redefinition
	g         *guest
	was, want *etree.Element
	// next is the definition to come, without our marker and log.
	next  *etree.Element
	edits []xmldoc.Edit
}

// PlanDomain says what CreateDomain or UpdateDomain would do, and changes nothing.
func (d *Driver) PlanDomain(ctx context.Context, r Redefinition) (machine.Plan, error) {
	u, err := d.prepareRedefinition(ctx, r)
	if u == nil {
		return machine.Plan{}, err
	}
	return u.Plan, err
}

func (d *Driver) prepareRedefinition(ctx context.Context, r Redefinition) (u *redefinition, err error) {
	u = &redefinition{Redefinition: r}
	if u.want, err = parseDeclared(r.Want.XML); err == nil && r.Was.XML != "" && r.ID != "" {
		u.was, err = parseDeclared(r.Was.XML)
	}
	if err != nil {
		return nil, err
	}
	if r.ID == "" {
		if u.conn, err = d.connect(ctx); err != nil {
			return nil, err
		}
		u.next, u.Boots = u.want, r.Want.Running != nil && *r.Want.Running
		return u, u.check(func(string) bool { return true })
	}
	if u.conn, u.g, err = d.load(ctx, r.ID); err != nil {
		return nil, err
	}
	actual := undressed(u.g.def)
	u.respellDrives(actual, u.was)
	if u.was != nil {
		// A drive that is only spelt another way has not changed.
		u.respellDrives(u.was, u.want)
	}
	u.respellDrives(actual, u.want)
	u.next, u.edits = xmldoc.Merge(actual, u.was, u.want)
	u.foresee()
	return u, u.check(func(path string) bool {
		return slices.ContainsFunc(u.edits, func(e xmldoc.Edit) bool { return e.Path == path })
	})
}

// check finds the faults in the values whose paths changes accepts.
func (u *redefinition) check(changes func(path string) bool) error {
	var faults machine.Faults
	name := xmldoc.TextAt(u.next, "name")
	if name != "" && changes("name") {
		var err error
		if u.Holder, err = u.machineHolder(name); u.Holder != nil && u.Holder.ID == u.ID {
			u.Holder = nil
		}
		faults.Add(err)
	}
	if u.g != nil && changes("uuid") {
		u.Replace = append(u.Replace, "uuid")
	}
	if memory := u.want.SelectElement("memory"); xmldoc.Bytes(memory) > 0 && changes("memory") {
		amount := size.Bytes(xmldoc.Bytes(memory))
		if memory.SelectAttr("unit") == nil && amount <= LeastUnitless {
			faults.Add(machine.Argf("memory", `memory = %s has no unit, so libvirt counts it in KiB and the domain would get %s. Add memory_unit = "MiB"; `+
				`or memory_unit = "KiB" if that is what you mean`, strings.TrimSpace(memory.Text()), amount.Approx()))
		}
		u.noteMemory(&u.Plan, machine.Spec{Name: name, Memory: amount})
	}
	native := slices.Contains([]string{"", u.host.arch()}, xmldoc.AttrAt(u.next, "os/type", "arch"))
	if u.next.SelectAttrValue("type", "") == "kvm" && native && changes("@type") {
		const fix = `set type = "qemu", and no "host-passthrough" CPU, to run it under emulation`
		if !u.host.offers("kvm") {
			faults.Add(machine.Argf("type", `the domain's type is "kvm", and %s offers no KVM: enable virtualization in its firmware, or %s`, u.URL(), fix))
		} else if !u.saidEmulation.Swap(true) && !u.hasVirtualizationFlag() {
			u.Notef("KVM may be too slow to use", "%s offers it on a CPU without hardware virtualization. If a domain does not boot, %s.", u.URL(), fix)
		}
	}
	return faults.Err()
}

// foresee works out what the edits mean for the running guest.
func (u *redefinition) foresee() {
	on := u.g.state != machine.Stopped
	for _, edit := range u.edits {
		arg, _, _ := strings.Cut(strings.NewReplacer("@", "/").Replace(strings.TrimPrefix(edit.Path, "@")), "/")
		u.Readdress = u.Readdress || strings.HasPrefix(edit.Path, "devices/interface")
		if on && u.staysOn() && !u.isLive(edit) && !slices.Contains(u.Restart, arg) {
			u.Restart = append(u.Restart, arg)
		}
	}
	if on && u.staysOn() && len(u.Restart) == 0 && u.g.marker.awaitsRestart(u.g.dom) {
		u.Restart = []string{"an unfinished change"}
	}
	u.Boots = u.staysOn() && (!on || len(u.Restart) > 0)
	u.noteVariables()
	if lost := u.detached(); len(lost) > 0 && !u.Partial {
		u.Notef(fmt.Sprintf("Domain %q lets go of %s", u.g.dom.Name, strings.Join(lost, ", ")), "The guest no longer sees that data. This change does not delete it.")
	}
}

// staysOn reports whether the domain is to be powered afterwards.
func (u *redefinition) staysOn() bool {
	// This apply may have shut it down to let go of a volume.
	_, halted := u.storage.halted.Load(u.g.id())
	return *cmp.Or(u.Want.Running, new(halted || u.g.state != machine.Stopped || u.g.marker.awaitsRestart(u.g.dom)))
}

// isLive reports whether a running guest takes the edit without a restart.
func (u *redefinition) isLive(edit xmldoc.Edit) bool {
	top, _, _ := strings.Cut(edit.Path, "/")
	return slices.Contains([]string{"title", "description", "metadata"}, top) || u.isNewMedium(edit)
}

func (u *redefinition) isNewMedium(edit xmldoc.Edit) bool {
	return (strings.HasPrefix(edit.Path, "devices/disk/source") || edit.Path == "devices/disk@type") &&
		edit.Within.SelectAttrValue("device", "") == "cdrom" && findDrive(u.g.live, xmldoc.AttrAt(edit.Within, "target", "dev")) != nil
}

// detached returns the files of the disks that the change takes from the domain.
func (u *redefinition) detached() (files []string) {
	if !slices.ContainsFunc(u.edits, func(e xmldoc.Edit) bool { return strings.HasPrefix(e.Path, "devices/disk") }) {
		return nil
	}
	for _, source := range u.g.def.FindElements("./devices/disk[@device='disk']/source") {
		file := u.sourcePath(source)
		if file != "" && !slices.ContainsFunc(driveSources(u.next), func(kept *etree.Element) bool { return u.sourcePath(kept) == file }) {
			files = append(files, file)
		}
	}
	return files
}
