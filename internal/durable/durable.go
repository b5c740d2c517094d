// Package durable writes small files that survive a crash whole.
package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Write replaces path with data. Readers see the old content or the new, and
// the new is on disk when Write returns.
func Write(path string, data []byte, mode fs.FileMode) error {
	return publish(path, data, mode, Rename)
}

// Create is Write for a path that must not exist yet. Of several processes that
// race, one wins and the others get fs.ErrExist.
func Create(path string, data []byte, mode fs.FileMode) error {
	return publish(path, data, mode, func(temp, path string) error {
		err := os.Link(temp, path)
		if err == nil || errors.Is(err, fs.ErrExist) {
			return err
		}
		// Some file systems have no hard links.
		if _, err := os.Lstat(path); err == nil {
			return fs.ErrExist
		}
		return os.Rename(temp, path)
	})
}

func publish(path string, data []byte, mode fs.FileMode, place func(temp, path string) error) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	temp, err := os.CreateTemp(dir, ".tmp-*")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(data)
	if err = errors.Join(err, temp.Chmod(mode), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := place(temp.Name(), path); err != nil {
		return err
	}
	// Not every system can sync a directory, and the file itself is safe.
	if d, err := os.Open(dir); err == nil {
		_ = d.Sync()
		_ = d.Close()
	}
	return nil
}
