package enginetest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/testbed"
)

// Header starts a module that uses the provider.
const Header = `terraform {
  required_providers {
    guestform = { source = "guestform/guestform" }
  }
}
`

// Each runs test once for each engine, in parallel, given the engine's path.
// With -short it runs only the first, and only if quick.
func Each(t *testing.T, quick bool, test func(t *testing.T, engine string)) {
	t.Helper()
	t.Parallel()
	for i, name := range []string{"terraform", "tofu"} {
		t.Run(name, func(t *testing.T) {
			if testing.Short() && (!quick || i > 0) {
				t.Skip("runs a real engine")
			}
			t.Parallel()
			test(t, testbed.Need(t, name))
		})
	}
}

// Env returns an environment with home as the user's, no settings of an engine
// or of guestform, and no way to a registry.
func Env(home string) []string {
	// Port 0 cannot be listened on, so every request fails on this computer.
	env := []string{
		"HOME=" + home, "PATH=" + os.Getenv("PATH"), "CHECKPOINT_DISABLE=1", "GUESTFORM_OFFLINE=1",
		"HTTPS_PROXY=http://127.0.0.1:0", "HTTP_PROXY=http://127.0.0.1:0",
	}
	for _, entry := range os.Environ() {
		if strings.HasPrefix(entry, "GOCOVERDIR=") || strings.HasPrefix(entry, "GORACE=") {
			env = append(env, entry)
		}
	}
	return env
}

// Write makes an executable or plain file in dir, and the folders above it.
func Write(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o755); err != nil {
		t.Fatal(err)
	}
	return path
}
