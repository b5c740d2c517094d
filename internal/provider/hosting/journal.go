package hosting

import (
	"context"
	"errors"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

// Journal is the workspace's, as it was when a provider was configured.
type Journal struct {
	project owner.Project
	url     string
	// entries are by owner.Key.
	entries map[string][]owner.Entry
}

// Connect reaches the hypervisor, and lets it finish what an interrupted run asked
// of it. Until then, a guest that is being made cannot be seen.
func Connect(ctx context.Context, project owner.Project, driver machine.Driver) (j Journal, err error) {
	j = Journal{project: project, url: driver.URL()}
	if err := driver.Connect(ctx); err != nil {
		return j, err
	}
	entries, err := project.Entries()
	if err != nil {
		return j, err
	}
	j.entries = map[string][]owner.Entry{}
	var open []owner.Entry
	for _, e := range entries {
		if e.Run != "" && !project.HasRun(e.Run) {
			// That apply ended with all that it made in the state.
			e.Run = ""
		}
		j.entries[owner.Key(e.ID)] = append(j.entries[owner.Key(e.ID)], e)
		if e.URL == j.url && (!e.Finished || e.Run != "") && (project.Run == nil || e.Run != project.Run.ID) {
			open = append(open, e)
		}
	}
	if len(open) == 0 {
		return j, nil
	}
	return j, driver.Settle(ctx, open)
}

// NoteRead tells the journal that the state has o, and whether o is gone. It returns
// the entries of interrupted changes to o. A journal that cannot be written is left
// for the next create to report.
func (j Journal) NoteRead(o owner.Object, gone bool) (interrupted []owner.Entry) {
	for _, e := range j.entries[owner.Key(o.ID)] {
		switch {
		case !e.Describes(o):
		case gone:
			_ = j.project.Forget(e.Token)
		case e.What == owner.Change:
			interrupted = append(interrupted, e)
		case e.Run != "" || !e.Finished:
			e.Run, e.Finished = "", true
			_ = j.project.Save(e)
		}
	}
	return interrupted
}

// BeginChange journals that a machine is about to be changed or deleted. Unless
// finish is called, the next plan has it changed again, even if no argument differs.
// running says that the next plan must start it if the change leaves it off.
func (j Journal) BeginChange(name, identity string, running bool) (finish func() error, err error) {
	entry, err := j.project.Note(owner.Change, name, j.url, identity)
	if entry.Running = running; err == nil && running {
		err = j.project.Save(entry)
	}
	return func() error {
		err := j.project.Forget(entry.Token)
		for _, earlier := range j.entries[owner.Key(identity)] {
			if earlier.What == owner.Change && earlier.Describes(owner.Object{What: owner.Machine, ID: identity}) {
				err = errors.Join(err, j.project.Forget(earlier.Token))
			}
		}
		return err
	}, err
}
