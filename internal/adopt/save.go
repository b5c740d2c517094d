package adopt

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"

	"github.com/guestform/guestform/internal/durable"
	"github.com/guestform/guestform/internal/owner"
)

// replacement is the new content of a file that exists.
type replacement struct {
	*file
	content []byte
	mode    fs.FileMode
}

// save writes the new files before it edits the old. If it is cut off between the
// two, the engine refuses the project; the other way round it would destroy.
func (a *adoption) save() (err error) {
	replacements, err := a.replacements()
	if err == nil {
		err = a.backUp(replacements)
	}
	if err != nil {
		return err
	}
	var undo []func() error
	defer func() {
		if err == nil {
			return
		}
		for _, step := range slices.Backward(undo) {
			if failure := step(); failure != nil {
				err = fmt.Errorf("%w\nUndoing the rest failed too (%s): restore the files in %s, and only then delete the new ones", err, failure.Error(), a.result.Backup)
				return
			}
		}
	}()
	for _, path := range sortedKeys(a.created) {
		content := hclwrite.Format([]byte(strings.Join(a.created[path], "\n\n") + "\n"))
		if _, err := (&file{path: path}).parse(content); err != nil {
			return fmt.Errorf("what adopt made of these guests does not parse, which is a bug in guestform: %w", err)
		}
		if err := durable.Create(path, content, 0o644); err != nil {
			return fmt.Errorf("cannot write %s; its folder must be writable: %w", path, err)
		}
		a.result.Created, undo = append(a.result.Created, path), append(undo, func() error { return os.Remove(path) })
	}
	for _, r := range replacements {
		if err := durable.Write(r.path, r.content, r.mode); err != nil {
			return fmt.Errorf("cannot write %s; its folder must be writable: %w", r.path, err)
		}
		a.result.Edited, undo = append(a.result.Edited, r.path), append(undo, func() error { return durable.Write(r.path, r.stored, r.mode) })
	}
	return nil
}

func (a *adoption) replacements() (all []replacement, err error) {
	for _, m := range a.tree {
		for _, f := range keep(m.files, func(f *file) bool { return len(f.edits) > 0 }) {
			content, editErr := f.edited()
			now, readErr := os.ReadFile(f.path)
			info, statErr := os.Stat(f.path)
			if err := errors.Join(editErr, readErr, statErr); err != nil {
				return nil, err
			} else if !bytes.Equal(now, f.stored) {
				return nil, fmt.Errorf("%s changed while adopt was reading the guests: run it again", f.path)
			}
			if target, err := os.Readlink(f.path); err == nil {
				a.notef("%s was a link, and is now an edited copy. %s is unchanged, as other projects may read it.", f.path, target)
			}
			all = append(all, replacement{f, content, info.Mode().Perm()})
		}
	}
	return all, nil
}

// backUp keeps the copies where git does not look, as they may hold a secret.
func (a *adoption) backUp(replacements []replacement) error {
	if len(replacements) == 0 {
		return nil
	}
	if err := a.Project.Prepare(); err != nil {
		return err
	}
	a.result.Backup = unique(filepath.Join(owner.LocalDir, "before_adopt"), func(dir string) bool {
		_, err := os.Lstat(dir)
		return err == nil
	})
	for _, r := range replacements {
		if err := durable.Create(filepath.Join(a.result.Backup, r.path), r.stored, r.mode); err != nil {
			return fmt.Errorf("cannot back up %s; %s must be writable: %w", r.path, a.result.Backup, err)
		}
	}
	return nil
}
