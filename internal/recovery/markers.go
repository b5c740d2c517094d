package recovery

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

// Findings are what a search of one hypervisor gives.
type Findings struct {
	Orphans []*Orphan
	// Refusals explain each thing that has a wanted name, and is not surely the project's.
	Refusals []string
}

// Search finds by their markers the project's objects that state lacks. wants are
// the plan's creates on this hypervisor.
func (j *Journal) Search(ctx context.Context, driver machine.Driver, wants []Want, state []owner.Object) (Findings, error) {
	guests, err := driver.List(ctx)
	if err != nil {
		return Findings{}, err
	}
	s := search{Journal: j, driver: driver, guests: guests}
	for _, g := range guests {
		if g.Template || slices.ContainsFunc(state, func(o owner.Object) bool { return o.ID == g.ID }) {
			continue
		}
		wanted := slices.IndexFunc(wants, func(w Want) bool { return w.What == owner.Machine && w.Name == g.Name })
		if j.project.Owns(g.Owner) {
			err = errors.Join(err, s.add(machineOrphan(ctx, driver, g.ID)))
		} else if wanted >= 0 {
			s.refuse(wants[wanted], g.PublicID, g.Owner)
		}
	}
	for _, w := range wants {
		err = errors.Join(err, s.lookFor(ctx, w))
	}
	if slices.ContainsFunc(wants, func(w Want) bool { return w.What == owner.Image }) {
		pins, failure := imageOrphans(ctx, driver, j.project.OwnsPin)
		s.Orphans, err = append(s.Orphans, pins...), errors.Join(err, failure)
	}
	s.Orphans = slices.DeleteFunc(s.Orphans, func(o *Orphan) bool { return !o.isShared() && slices.ContainsFunc(state, o.is) })
	for _, o := range s.Orphans {
		if i := slices.IndexFunc(j.entries, func(e owner.Entry) bool { return e.What != owner.Change && e.Describes(o.Object) }); i >= 0 {
			o.Entry, o.Lost = j.entries[i], j.lost(j.entries[i])
		}
	}
	return s.Findings, err
}

// is reports whether o is this object of the state's.
func (o *Orphan) is(other owner.Object) bool {
	// The state may know a dialect's guest by its public id alone.
	sameID := o.ID == other.ID || o.What == owner.Machine && o.PublicID == other.ID && (other.URL == "" || other.URL == o.URL)
	return o.What == other.What && sameID && (o.What != owner.Volume || o.URL == other.URL)
}

// isShared marks a container template, which is only cached and has no pin.
func (o *Orphan) isShared() bool { return o.What == owner.Image && o.ID == "" }

type search struct {
	*Journal
	Findings
	driver machine.Driver
	guests []machine.Listing
}

func (s *search) add(o *Orphan, _ owner.Marker, err error) error {
	if err == nil && !slices.ContainsFunc(s.Orphans, func(other *Orphan) bool { return !o.isShared() && other.is(o.Object) }) {
		s.Orphans = append(s.Orphans, o)
	} else if errors.Is(err, machine.ErrNotFound) {
		return nil
	}
	return err
}

// lookFor finds what no list of guests shows.
func (s *search) lookFor(ctx context.Context, w Want) error {
	switch {
	case w.What == owner.Network && w.Name != "":
		o, mark, err := networkOrphan(ctx, s.driver, w.Name)
		if err != nil || s.project.Owns(mark) {
			return s.add(o, mark, err)
		}
		s.refuse(w, w.Name, mark)
	case w.What == owner.Volume && w.Name != "":
		return s.lookForVolume(ctx, w)
	case w.What == owner.Image && w.Image.Kind == machine.Container && w.Image.Source != "":
		id, err := s.driver.PlanImage(ctx, w.Image)
		// One with a digest for its id is on libvirt, and is found by its pin.
		if _, isDigest := machine.DigestIn(id); err != nil || id == "" || isDigest {
			return err
		}
		_, err = s.driver.GetImage(ctx, id)
		return s.add(&Orphan{Object: owner.Object{What: owner.Image, URL: w.URL}, ImportID: id, PublicID: id, Name: w.Address}, owner.Marker{}, err)
	}
	return nil
}

// lookForVolume takes a volume that the journal has, or that one of the project's
// machines does. A volume has no marker, and its name alone proves nothing.
func (s *search) lookForVolume(ctx context.Context, w Want) error {
	var known []string
	for _, g := range s.guests {
		if s.project.Owns(g.Owner) {
			known = append(known, g.Volumes...)
		}
	}
	for _, e := range s.entries {
		if e.What == owner.Volume && e.URL == w.URL {
			known = append(known, e.ID)
		}
	}
	for _, id := range known {
		if path.Base(id) == w.Name {
			o, err := volumeOrphan(ctx, s.driver, id)
			if err := s.add(o, owner.Marker{}, err); err != nil {
				return err
			}
		}
	}
	if slices.ContainsFunc(s.Orphans, w.fits) {
		return nil
	}
	plan, err := s.driver.PlanVolume(ctx, machine.Volume{Name: w.Name, Storage: w.Storage, Node: w.Node})
	if plan.Holder != nil {
		s.Refusals = append(s.Refusals, fmt.Sprintf("%s: volume %s has its name, but a volume has no marker, and no machine of this project has it attached. "+
			"If it is this project's, take it with: guestform import '%[1]s' %[2]s", w.Address, plan.Holder.ID))
	}
	return err
}

func (s *search) refuse(w Want, id string, mark owner.Marker) {
	why := "has no marker of its own, so it was made by hand, by cloning or by another tool"
	switch own, _ := s.project.ID(); {
	case mark.Project == "":
	case mark.Project == own:
		why = fmt.Sprintf("belongs to the workspace %q", mark.Workspace)
	case own == "":
		why = fmt.Sprintf("belongs to the project %s, and this folder has no %s. If that project is this one, "+
			`restore the file from version control, or write "v1 %[1]s" in it`, mark.Project, owner.IDFile)
	default:
		why = "belongs to another project, " + mark.Project
	}
	s.Refusals = append(s.Refusals, fmt.Sprintf("%s: the %s %q (%s) %s", w.Address, w.What, w.Name, id, why))
}
