// Package home expands the "~" that a path starts with.
package home

import (
	"fmt"
	"os"
	"path/filepath"
)

// Resolve replaces "~", alone or before a separator, with the user's home folder.
// If that is not known, it returns path as it is, with an error.
func Resolve(path string) (string, error) {
	if path == "" || path[0] != '~' || len(path) > 1 && !os.IsPathSeparator(path[1]) {
		return path, nil
	}
	dir, err := os.UserHomeDir()
	if err != nil {
		return path, fmt.Errorf("cannot expand ~: %w; give the full path", err)
	}
	return filepath.Join(dir, path[1:]), nil
}

// Expand is Resolve for a caller that goes on to report a missing file itself.
func Expand(path string) string {
	path, _ = Resolve(path)
	return path
}
