package owner

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/durable"
)

// JournalVersion is the format of the entries that this release writes.
const JournalVersion = 1

// Entry says that this project set out to create something. It is on disk
// before the hypervisor is asked, and stays until the object is deleted: the
// engine can lose a finished create from its state, so success does not end the
// need for it.
type Entry struct {
	Version int `json:"version"`
	// What is "machine", "volume" or "network".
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
}

// Begin journals the creation of the object that m marks.
func (p Project) Begin(what, name, url string, m Marker) (Entry, error) {
	e := Entry{
		Version: JournalVersion, What: what, Name: name, ID: m.ID, URL: url,
		Project: m.Project, Workspace: m.Workspace, Token: m.Token, Started: time.Now().UTC(),
	}
	if err := p.Prepare(); err != nil {
		return e, err
	}
	return e, p.write(e)
}

// Finish journals that e's object was made whole.
func (p Project) Finish(e Entry) error {
	e.Finished = true
	return p.write(e)
}

// Forget drops the entry with this token, if there is one.
func (p Project) Forget(token string) error {
	if err := os.Remove(p.entryPath(token)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot update the journal: %w", err)
	}
	return nil
}

// Journal returns the entries of every workspace.
func (p Project) Journal() ([]Entry, error) {
	files, err := os.ReadDir(p.Path("journal"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot read the journal: %w", err)
	}
	var entries []Entry
	for _, file := range files {
		if !strings.HasSuffix(file.Name(), ".json") {
			continue
		}
		path := p.Path("journal", file.Name())
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var e Entry
		if err == nil {
			err = json.Unmarshal(data, &e)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read the journal entry %s; delete it if it is damaged: %w", path, err)
		}
		if e.Version != JournalVersion {
			return nil, fmt.Errorf("%s has format %d, and this release reads format %d: upgrade guestform", path, e.Version, JournalVersion)
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func (p Project) write(e Entry) error {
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
