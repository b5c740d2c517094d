package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
)

// Need returns the path of a tool, found on PATH or in the repository's .tools/bin. A missing tool
// skips the test, or fails it when CI=true.
func Need(t testing.TB, tool string) string {
	t.Helper()
	if path, err := exec.LookPath(tool); err == nil {
		return path
	}
	for _, dir := range []string{filepath.Join(repoRoot(), ".tools", "bin"), "/usr/sbin", "/sbin"} {
		if path, err := exec.LookPath(filepath.Join(dir, tool)); err == nil {
			return path
		}
	}
	unavailable(t, "%s is not installed; `make test` installs it", tool)
	return ""
}

// BootableImage returns the path of the cached Debian image with cloud-init, which must not be
// written to. A missing image skips the test, or fails it when CI=true.
func BootableImage(t testing.TB) string {
	t.Helper()
	return builtImage(t, "--path")
}

// ContainerImage is BootableImage for containers: a tar archive of the same system's root.
func ContainerImage(t testing.TB) string {
	t.Helper()
	return builtImage(t, "--container", "--path")
}

func builtImage(t testing.TB, args ...string) string {
	t.Helper()
	path := run(t, exec.Command(filepath.Join(repoRoot(), "scripts", "build-image.sh"), args...))
	if _, err := os.Stat(path); err != nil {
		unavailable(t, "the guest image is not built (%v); `make image` builds it", err)
	}
	return path
}

// BlankImage returns the path of a new, empty qcow2 image of virtualSize bytes.
func BlankImage(t testing.TB, virtualSize int64) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "blank.qcow2")
	run(t, exec.Command(Need(t, "qemu-img"), "create", "-q", "-f", "qcow2", path, strconv.FormatInt(virtualSize, 10)))
	return path
}

func unavailable(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

func repoRoot() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// output returns what cmd prints, trimmed. Its error includes the command's standard error.
func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", cmd, err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(string(out)), err
}

func run(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	out, err := output(cmd)
	must(t, err)
	return out
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
