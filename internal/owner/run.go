package owner

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/gofrs/flock"

	"github.com/guestform/guestform/internal/durable"
)

// RunVersion is the format of the run records that this release writes.
const RunVersion = 1

// Run is one apply of the CLI's. Its record appears with its first journal entry,
// is locked while it lives, and goes once the state has all that it made. So a
// record that nobody has locked tells what the engine lost from what a user let go.
type Run struct {
	Version   int    `json:"version"`
	ID        string `json:"id"`
	Workspace string `json:"workspace"`
	// Scratch is the folder of its saved plan, which can hold secrets.
	Scratch string `json:"scratch"`
	// Alive says, of a record that was read, that its process still is.
	Alive bool `json:"-"`

	// state is the key of stateFile, from the first entry on.
	stateFile, state string
	mu               sync.Mutex
	lock             *flock.Flock
}

// NewRun returns a run that has no record yet. stateFile is the engine's -state.
func (p Project) NewRun(stateFile, scratch string) *Run {
	return &Run{Version: RunVersion, ID: NewToken(), Workspace: p.Workspace, stateFile: stateFile, Scratch: scratch}
}

func (p Project) runPath(id, suffix string) string { return p.Path("runs", filepath.Base(id)+suffix) }

func (r *Run) record(p Project) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lock != nil {
		return nil
	}
	// Only now is the backend sure to be set up.
	r.state = p.StateKey(r.stateFile)
	lock := flock.New(p.runPath(r.ID, ".lock"))
	data, err := json.Marshal(r)
	if err == nil {
		err = os.MkdirAll(p.Path("runs"), 0o700)
	}
	if err == nil {
		// Where the file system has no locks, the engine's is the only one.
		_, _ = lock.TryLock()
		err = durable.Write(p.runPath(r.ID, ".json"), data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("cannot write the journal in %s: %w", p.Path("runs"), errors.Join(err, lock.Close()))
	}
	r.lock = lock
	return nil
}

// Leave ends the run's life and keeps its record. It reports whether it has one.
func (r *Run) Leave() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lock != nil {
		_ = r.lock.Close() // the lock goes with the process anyway
	}
	return r.lock != nil
}

// Runs returns the selected workspace's records by id.
func (p Project) Runs() (map[string]*Run, error) {
	files, _ := os.ReadDir(p.Path("runs")) // a missing folder holds none
	runs := map[string]*Run{}
	for _, file := range files {
		id, isRecord := strings.CutSuffix(file.Name(), ".json")
		if !isRecord {
			continue
		}
		r := new(Run)
		if found, err := readRecord(p.runPath(id, ".json"), r, &r.Version, RunVersion); err != nil {
			return nil, err
		} else if !found || r.Workspace != p.Workspace {
			continue
		}
		lock := flock.New(p.runPath(id, ".lock"))
		free, err := lock.TryLock()
		r.Alive, runs[id] = err == nil && !free, r
		_ = lock.Close() // it was only tried
	}
	return runs, nil
}

// HasRun reports whether a run has, or may have, a record.
func (p Project) HasRun(id string) bool {
	_, err := os.Stat(p.runPath(id, ".json"))
	return !errors.Is(err, fs.ErrNotExist)
}

// ForgetRun drops a run's record.
func (p Project) ForgetRun(id string) error {
	return errors.Join(removeRecord(p.runPath(id, ".json")), removeRecord(p.runPath(id, ".lock")))
}
