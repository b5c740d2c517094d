// Package recovery finds what a project made and its state lacks, and matches it
// to the resources that a plan would create. The CLI then adds it to the state.
package recovery

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

// Journal is a workspace's journal at one moment.
type Journal struct {
	project owner.Project
	// stateFile is the engine's -state.
	stateFile string
	// dir and state are what the entries of this folder and state have as theirs.
	dir, state string
	entries    []owner.Entry
	runs       map[string]*owner.Run
}

// ReadJournal leaves out the entries of applies that are still running.
func ReadJournal(project owner.Project, stateFile string) (*Journal, error) {
	j := &Journal{project: project, stateFile: stateFile, dir: project.RealDir()}
	var err error
	// In this order: a run's record is there before its first entry.
	if j.entries, err = project.Entries(); err != nil {
		return nil, err
	}
	j.runs, err = project.Runs()
	j.entries = slices.DeleteFunc(j.entries, func(e owner.Entry) bool { return j.runs[e.Run] != nil && j.runs[e.Run].Alive })
	return j, err
}

// IsEmpty reports whether there is nothing to compare with the state.
func (j *Journal) IsEmpty() bool { return len(j.entries)+len(j.runs) == 0 }

// lost reports whether the state that is in use lacks e's object for an interruption.
func (j *Journal) lost(e owner.Entry) bool { return j.runs[e.Run] != nil && j.isOwn(e) }

// isOwn is false for an entry that came with a copy of the project, and for one of
// another state that the folder is used with.
func (j *Journal) isOwn(e owner.Entry) bool {
	return cmp.Or(e.Dir, j.dir) == j.dir && cmp.Or(e.State, j.state) == j.state
}

// Settle drops from j what the state has, and the records of the dead runs that
// have nothing else to their name.
func (j *Journal) Settle(state []owner.Object) (err error) {
	// Only now that the state has been read is the backend sure to be set up.
	j.state = j.project.StateKey(j.stateFile)
	held := owner.ByKey(state)
	j.entries = slices.DeleteFunc(j.entries, func(e owner.Entry) bool {
		found := slices.ContainsFunc(held[owner.Key(e.ID)], e.Describes)
		if found && e.What != owner.Change && (j.runs[e.Run] != nil || !e.Finished || e.Released || e.State != j.state) {
			e.Run, e.Finished, e.Released, e.State = "", true, false, j.state
			err = errors.Join(err, j.project.Save(e))
		}
		return found
	})
	for id, run := range j.runs {
		if run.Alive {
			continue
		}
		if strings.HasPrefix(filepath.Base(run.Scratch), ScratchPrefix) {
			_ = os.RemoveAll(run.Scratch) // it may be another user's
		}
		if err == nil && !slices.ContainsFunc(j.entries, func(e owner.Entry) bool { return e.Run == id }) {
			err = j.project.ForgetRun(id)
			delete(j.runs, id)
		}
	}
	return err
}

// ScratchPrefix starts the name of a run's temporary folder.
const ScratchPrefix = "guestform-plan-"

// Open returns the entries that an apply should look into. A destroy takes only what
// an interruption left: `state rm` is how people keep something from one.
func (j *Journal) Open(destroy bool) []owner.Entry {
	return slices.DeleteFunc(slices.Clone(j.entries), func(e owner.Entry) bool {
		return e.Released || !j.isOwn(e) || destroy && e.Finished && !j.lost(e)
	})
}

// Forget drops an entry whose object is gone.
func (j *Journal) Forget(e owner.Entry) error {
	j.entries = slices.DeleteFunc(j.entries, func(other owner.Entry) bool { return other.Token == e.Token })
	return j.project.Forget(e.Token)
}

// Release notes that an object which is in neither the state nor the files is to stay.
func (j *Journal) Release(e owner.Entry) error {
	e.Released, e.Run = true, ""
	j.entries = slices.DeleteFunc(j.entries, func(other owner.Entry) bool { return other.Token == e.Token })
	return j.project.Save(e)
}

// Readdress notes that the hypervisor which was reached at one URL is now at another.
func (j *Journal) Readdress(from, to string) (err error) {
	for i, e := range j.entries {
		if e.URL == from && j.isOwn(e) {
			j.entries[i].URL = to
			err = errors.Join(err, j.project.Save(j.entries[i]))
		}
	}
	return err
}

// Trace returns the object that e led to, or nil if there is none or it is now
// someone else's.
func (j *Journal) Trace(ctx context.Context, driver machine.Driver, e owner.Entry) (*Orphan, error) {
	var o *Orphan
	var mark owner.Marker
	var err error
	switch e.What {
	case owner.Machine:
		o, mark, err = machineOrphan(ctx, driver, e.ID)
	case owner.Network:
		o, mark, err = networkOrphan(ctx, driver, e.ID)
	case owner.Volume:
		if o, err = volumeOrphan(ctx, driver, e.ID); err == nil {
			o.Protect, err = e.Protect, j.checkUsers(ctx, driver, e.ID)
		}
	case owner.Image:
		var pins []*Orphan
		if pins, err = imageOrphans(ctx, driver, func(pin string) bool { return pin == e.ID }); len(pins) > 0 {
			o = pins[0]
		}
	}
	if errors.Is(err, machine.ErrNotFound) || err == nil && e.IsMarked() && (mark.Token != e.Token || !j.project.Owns(mark)) {
		return nil, nil
	} else if err != nil || o == nil {
		return nil, err
	}
	o.Entry, o.Lost = e, j.lost(e)
	return o, nil
}

// checkUsers returns ErrNotFound for a volume that a stranger's guest has. Its id is
// only a name, which someone may have taken since the project's volume was deleted.
func (j *Journal) checkUsers(ctx context.Context, driver machine.Driver, id string) error {
	guests, err := driver.List(ctx)
	if slices.ContainsFunc(guests, func(g machine.Listing) bool { return slices.Contains(g.Volumes, id) && !j.project.Owns(g.Owner) }) {
		return machine.ErrNotFound
	}
	return err
}
