package project

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// FuzzLoad holds that a module and its values are read the same from .tf and
// .tofu files, with or without a BOM.
func FuzzLoad(f *testing.F) {
	f.Add("variable \"a\" {\n  ephemeral = true\n  description = 1\n}\nvariable \"b\" {}\nterraform {\n  backend \"remote\" {}\n}\n", "a = 1\n", false)
	f.Add(`{"variable": {"a": {"sensitive": "true"}}, "terraform": {"cloud": {}}, "module": {"m": {}}}`, `{"a": 1}`, true)
	f.Fuzz(func(t *testing.T, config, values string, asJSON bool) {
		read := func(extension, mark string) string {
			dir, suffix := t.TempDir(), map[bool]string{true: ".json"}[asJSON]
			for name, text := range map[string]string{"main" + extension: config, "terraform.tfvars": values} {
				if err := os.WriteFile(filepath.Join(dir, name+suffix), []byte(mark+strings.TrimLeft(text, "\ufeff")), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			m, err := Load(dir, true)
			if err != nil || len(m.Files) != 1 {
				t.Fatalf("found %q, %v", m.Files, err)
			}
			return fmt.Sprint(m.Variables, m.Hosted, m.Encrypted, m.Configures, m.Unset(dir, nil, nil))
		}
		if clean, saved := read(".tf", ""), read(".tofu", "\ufeff"); clean != saved {
			t.Fatalf("got %s, but respelt %s", clean, saved)
		}
	})
}
