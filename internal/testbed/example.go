package testbed

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// CopyExample copies a folder of examples/ into dir, without what someone's own run has left there.
func CopyExample(t testing.TB, name, dir string) {
	t.Helper()
	example := os.DirFS(filepath.Join(repoRoot(), "examples", name))
	must(t, fs.WalkDir(example, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		left := slices.ContainsFunc([]string{"secrets", ".guestform*", ".terraform*", "*.tfstate*", "*.auto.tfvars"}, func(pattern string) bool {
			match, _ := filepath.Match(pattern, path)
			return match
		})
		switch {
		case left && entry.IsDir():
			return fs.SkipDir
		case left:
			return nil
		case entry.IsDir():
			return os.Mkdir(filepath.Join(dir, path), 0o755)
		}
		content, err := fs.ReadFile(example, path)
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, path), content, 0o644)
	}))
}
