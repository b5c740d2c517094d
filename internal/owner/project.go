// Package owner records which project made which guest: in a marker on the
// guest, and in a journal beside the project's files.
package owner

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/durable"
)

const (
	// IDFile holds the project's id. It belongs in version control, so that the
	// id outlives the state and LocalDir.
	IDFile = ".guestform.id"
	// LocalDir holds what stays on one computer: the journal and SSH files.
	LocalDir = ".guestform"
)

// Project is a root module and its selected workspace.
type Project struct {
	Dir       string
	Workspace string
	// Run is the apply under way, if the CLI started it.
	Run *Run
	// keys holds the Key of each finished journal entry that has been read, by its file's name.
	keys *sync.Map
}

// OpenProject describes the root module in dir. It writes nothing.
func OpenProject(dir string) (Project, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return Project{}, err
	}
	workspace := os.Getenv("TF_WORKSPACE")
	if workspace == "" {
		selected, err := os.ReadFile(filepath.Join(dataDir(dir), "environment"))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Project{}, fmt.Errorf("cannot tell which workspace is selected: %w", err)
		}
		workspace = strings.TrimSpace(string(selected))
	}
	return Project{Dir: dir, Workspace: cmp.Or(workspace, "default"), keys: new(sync.Map)}, nil
}

// RealDir is Dir by whichever symbolic link it was reached.
func (p Project) RealDir() string {
	dir, _ := filepath.EvalSymlinks(p.Dir) // a folder that is gone has no other name
	return cmp.Or(dir, p.Dir)
}

// dataDir is where the engine keeps what init made.
func dataDir(dir string) string {
	data := cmp.Or(os.Getenv("TF_DATA_DIR"), ".terraform")
	if filepath.IsAbs(data) {
		return data
	}
	return filepath.Join(dir, data)
}

// ID returns the project's id, or "" if it has not made anything yet.
func (p Project) ID() (string, error) {
	path := filepath.Join(p.Dir, IDFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	for line := range strings.Lines(strings.TrimPrefix(string(data), "\ufeff")) {
		if value, ok := strings.CutPrefix(line, "v1 "); ok {
			if id, err := uuid.Parse(strings.TrimSpace(value)); err == nil {
				return id.String(), nil
			}
		}
	}
	return "", fmt.Errorf(`%s has no line "v1 UUID": restore it from version control, or upgrade guestform if a newer one wrote it`, path)
}

func (p Project) ensureID() (string, error) {
	if id, err := p.ID(); id != "" || err != nil {
		return id, err
	}
	text := "# The id that guestform marks this project's guests with. Commit this file.\nv1 " + uuid.NewString() + "\n"
	if err := durable.Create(filepath.Join(p.Dir, IDFile), []byte(text), 0o644); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", fmt.Errorf("cannot record the project's id; the project's folder must be writable: %w", err)
	}
	return p.ID()
}

// Path returns where a file of LocalDir is.
func (p Project) Path(elem ...string) string {
	return filepath.Join(append([]string{p.Dir, LocalDir}, elem...)...)
}

// Prepare makes LocalDir, hidden from git because it can hold a private key.
func (p Project) Prepare() error {
	ignore := p.Path(".gitignore")
	if _, err := os.Stat(ignore); err == nil {
		return nil
	}
	if err := durable.Write(ignore, []byte("*\n"), 0o644); err != nil {
		return fmt.Errorf("cannot write %s; the project's folder must be writable: %w", p.Path(), err)
	}
	return nil
}
