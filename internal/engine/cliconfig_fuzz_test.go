package engine

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// FuzzCLIConfig holds that nothing in a comment hides the mirror or lists it.
func FuzzCLIConfig(f *testing.F) {
	for _, seed := range []string{"provider_installation {", `an open " and /*`, `*/ \`} {
		f.Add(seed)
	}
	mirror, file := f.TempDir(), filepath.Join(f.TempDir(), "tofurc")
	f.Setenv("TF_CLI_CONFIG_FILE", file)
	listing := `path = "` + filepath.ToSlash(mirror) + `"`
	f.Fuzz(func(t *testing.T, remark string) {
		comment := "\ufeff# " + strings.ReplaceAll(remark, "\n", "\r\n// ") + listing + "\r\n"
		for settings, hides := range map[string]bool{
			"": false, "provider_installation {}": true, "provider_installation { filesystem_mirror { " + listing + " } }": false,
		} {
			if err := os.WriteFile(file, []byte(comment+settings), 0o600); err != nil {
				t.Fatal(err)
			}
			if got := ConfigsHiding(mirror); (len(got) > 0) != hides {
				t.Fatalf("%q: hidden by %q, want %t", comment+settings, got, hides)
			}
		}
	})
}
