package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

// MirrorProvider has an engine's init install a shell command as a provider, from a mirror in dir,
// and look nowhere else for any provider. It returns the variable that leads the engine there.
func MirrorProvider(t testing.TB, dir, source, version, command string) string {
	t.Helper()
	mirror := filepath.Join(dir, "mirror")
	for _, host := range []string{"registry.opentofu.org", "registry.terraform.io"} {
		release := filepath.Join(mirror, host, source, version, runtime.GOOS+"_"+runtime.GOARCH)
		must(t, os.MkdirAll(release, 0o755))
		must(t, os.WriteFile(filepath.Join(release, "terraform-provider-"+filepath.Base(source)), []byte("#!/bin/sh\n"+command+"\n"), 0o755))
	}
	settings := filepath.Join(dir, "mirror.tfrc")
	must(t, os.WriteFile(settings, fmt.Appendf(nil, "provider_installation {\n  filesystem_mirror { path = %q }\n}\n", mirror), 0o644))
	return "TF_CLI_CONFIG_FILE=" + settings
}
