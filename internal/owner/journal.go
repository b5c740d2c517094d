package owner

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/durable"
)

// JournalVersion is the format of the entries that this release writes.
const JournalVersion = 1

// What an entry can be about.
const (
	Machine = "machine"
	Volume  = "volume"
	Network = "network"
	// Image is a guestform_image's pin, which is the entry's ID.
	Image = "image"
	// Upload is an image on its way to the hypervisor, and Change a machine that is
	// being changed or deleted. Their entries last only as long as the work.
	Upload = "upload"
	Change = "change"
)

// Entry says that this project set out to create something. It is on disk
// before the hypervisor is asked, and stays until the object is deleted: the
// engine can lose a finished create from its state, so success does not end the
// need for it.
type Entry struct {
	Version   int       `json:"version"`
	What      string    `json:"what"`
	Name      string    `json:"name"`
	ID        string    `json:"id"`
	URL       string    `json:"url"`
	Project   string    `json:"project"`
	Workspace string    `json:"workspace"`
	Token     string    `json:"token"`
	Started   time.Time `json:"started"`
	// Finished says that the object was made whole.
	Finished bool `json:"finished"`
	// Dir is the project's folder, which a copy of the project does not share.
	Dir string `json:"dir,omitempty"`
	// State is the key of the state that the object was made for, or last seen in.
	State string `json:"state,omitempty"`
	// Protect says that a volume was made with protect, which it has no marker to hold.
	Protect bool `json:"protect,omitempty"`
	// Run is the apply that set out to make or delete the object, until that is seen in the state.
	Run string `json:"run,omitempty"`
	// Running says, of a change, that the machine is to run afterwards.
	Running bool `json:"running,omitempty"`
	// Traits tell a Proxmox guest that keeps no marker from a later one with its id.
	Traits string `json:"traits,omitempty"`
	// Released says that the object has left both the state and the files.
	Released bool `json:"released,omitempty"`
}

// Object is something in the state.
type Object struct {
	What, URL string
	// ID is a machine's identity, a volume's id, a network's UUID or an image's pin.
	ID string
}

// IsMarked reports whether e's object bears its token, and so can be known anywhere.
func (e Entry) IsMarked() bool { return e.What == Machine || e.What == Network }

// Key returns the part of an ID that an object shares with each entry that describes it.
func Key(id string) string {
	key, _, _ := strings.Cut(id, ".")
	return key
}

// ByKey groups objects by their Key.
func ByKey(objects []Object) map[string][]Object {
	groups := map[string][]Object{}
	for _, o := range objects {
		groups[Key(o.ID)] = append(groups[Key(o.ID)], o)
	}
	return groups
}

// Describes reports whether e is about o.
func (e Entry) Describes(o Object) bool {
	switch {
	case e.What == Change:
		return o.What == Machine && e.ID == o.ID
	case e.What != o.What:
		return false
	case e.What == Volume:
		return e.ID == o.ID && e.URL == o.URL
	}
	// A Proxmox identity starts with an id that is given out again, and ends with the token.
	parts := strings.Split(o.ID, ".")
	return e.ID == o.ID || len(parts) == 3 && e.ID == parts[0] && strings.HasPrefix(e.Token, parts[2])
}

// Begin journals the creation of the object that m marks.
func (p Project) Begin(what, name, url string, m Marker) (Entry, error) {
	e := Entry{
		Version: JournalVersion, What: what, Name: name, ID: m.ID, URL: url,
		Project: m.Project, Workspace: m.Workspace, Token: m.Token, Started: time.Now().UTC(), Dir: p.RealDir(),
	}
	if err := p.Prepare(); err != nil {
		return e, err
	}
	if p.Run == nil {
		e.State = p.StateKey("")
	} else if err := p.Run.record(p); err != nil {
		return e, err
	} else {
		e.Run, e.State = p.Run.ID, p.Run.state
	}
	return e, p.Save(e)
}

// Note is Begin for something that has no marker.
func (p Project) Note(what, name, url, id string) (Entry, error) {
	m, err := p.NewMarker(id)
	if err != nil {
		return Entry{}, err
	}
	return p.Begin(what, name, url, m)
}

// Finish journals that e's object was made whole.
func (p Project) Finish(e Entry) error {
	e.Finished = true
	return p.Save(e)
}

// Protect journals that o has protect.
func (p Project) Protect(o Object) error {
	entries, err := p.EntriesAbout(o.ID)
	if err != nil {
		return err
	}
	return p.amend(entries, []Object{o}, func(e *Entry) error {
		e.Protect = true
		return nil
	})
}

// Condemn journals that run sets out to delete objects. An engine that is killed while
// it writes a local state leaves the file empty, and they must not then look let go.
func (p Project) Condemn(run *Run, objects []Object) error {
	entries, err := p.Entries()
	if err != nil {
		return err
	}
	return p.amend(entries, objects, func(e *Entry) error {
		err := run.record(p)
		e.Run, e.State, e.Protect = run.ID, run.state, false
		return err
	})
}

// amend changes those of entries that are of the creates of objects.
func (p Project) amend(entries []Entry, objects []Object, change func(*Entry) error) (err error) {
	byKey := ByKey(objects)
	for _, e := range entries {
		if err == nil && e.What != Change && slices.ContainsFunc(byKey[Key(e.ID)], e.Describes) {
			if err = change(&e); err == nil {
				err = p.Save(e)
			}
		}
	}
	return err
}

// Forget drops the entry with this token, if there is one.
func (p Project) Forget(token string) error { return removeRecord(p.entryPath(token)) }

func removeRecord(path string) error {
	if err := durable.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot update the journal: %w", err)
	}
	return nil
}

// Entries returns the journal of the selected workspace.
func (p Project) Entries() ([]Entry, error) {
	entries, err := p.Journal()
	return slices.DeleteFunc(entries, p.isElsewhere), err
}

// Journal returns the entries of every workspace.
func (p Project) Journal() ([]Entry, error) { return p.read(func(string) bool { return true }) }

// read returns the entries in the files whose names are wanted.
func (p Project) read(wanted func(file string) bool) ([]Entry, error) {
	files, err := os.ReadDir(p.Path("journal"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot read the journal: %w", err)
	}
	var entries []Entry
	for _, file := range files {
		if !strings.HasSuffix(file.Name(), ".json") || !wanted(file.Name()) {
			continue
		}
		var e Entry
		if found, err := readRecord(p.Path("journal", file.Name()), &e, &e.Version, JournalVersion); err != nil {
			return nil, err
		} else if found {
			p.noteKey(file.Name(), e)
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// readRecord fills in record, whose version must then be the wanted one.
func readRecord[R Entry | Run | Claim](path string, record *R, version *int, want int) (found bool, err error) {
	data, err := durable.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err == nil {
		err = json.Unmarshal(data, record)
	}
	if err != nil {
		return false, fmt.Errorf("cannot read the journal entry %s; delete it if it is damaged: %w", path, err)
	}
	if *version != want {
		return false, fmt.Errorf("%s has format %d, and this release reads format %d: upgrade guestform", path, *version, want)
	}
	return true, nil
}

// Save writes e, in place of the entry with its token.
func (p Project) Save(e Entry) error {
	data, err := json.MarshalIndent(e, "", "  ")
	if err == nil {
		err = durable.Write(p.entryPath(e.Token), append(data, '\n'), 0o600)
	}
	if err != nil {
		return fmt.Errorf("cannot write the journal in %s: %w", p.Path("journal"), err)
	}
	return nil
}

// entryPath keeps a token, which may come from a guest's marker, inside the journal.
func (p Project) entryPath(token string) string {
	return p.Path("journal", filepath.Base(token)+".json")
}
