package cli

import (
	"os"
	"path/filepath"
	"testing"
)

func TestTheEngineReadsAnyStateButAPlainFile(t *testing.T) {
	const state = `{"version": 4, "resources": [{"mode": "managed", "type": "a", "name": "b", "instances": [{}]}]}`
	for name, c := range map[string]struct {
		file, content string
		plain         bool
	}{
		"no backend":              {"main.tf", "", true},
		"a backend before init":   {"main.tf", "terraform {\n backend \"pg\" {}\n}", false},
		"a backend that was left": {".terraform/terraform.tfstate", "{}", false},
		"encryption":              {"main.tf", "terraform {\n encryption {}\n}", false},
		"another workspace":       {".terraform/environment", "staging", false},
		"an empty file":           {"terraform.tfstate", "", false},
		"half a file":             {"terraform.tfstate", state[:40], false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			for _, file := range [][2]string{{"terraform.tfstate", state}, {c.file, c.content}} {
				if err := os.MkdirAll(filepath.Dir(file[0]), 0o755); err != nil {
					t.Fatal(err)
				} else if err := os.WriteFile(file[0], []byte(file[1]), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			if data, plain := new(session).plainState(); plain != c.plain || plain && string(data) != state {
				t.Errorf("got %t and %s", plain, data)
			}
		})
	}
}
