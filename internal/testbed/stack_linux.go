package testbed

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// StackImage returns a ContainerImage whose apt offers what examples/client-vpc installs, from a
// repository that is served until the test ends. Only one test at a time can have it.
func StackImage(t testing.TB) string {
	t.Helper()
	needSandbox(t)
	dir := run(t, exec.Command(filepath.Join(repoRoot(), "scripts", "build-stack.sh"), "--path"))
	written, err := os.ReadFile(filepath.Join(dir, "address"))
	if err != nil {
		unavailable(t, "the package repository is not built (%v); `make test` builds it", err)
	}
	address := strings.TrimSpace(string(written))
	host, _, err := net.SplitHostPort(address)
	must(t, err)
	// Every guest reaches an address of the sandbox through its gateway.
	run(t, exec.Command("ip", "address", "replace", host+"/32", "dev", "lo"))
	listener, err := net.Listen("tcp", address)
	must(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.FileServer(http.Dir(filepath.Join(dir, "repository")))}}
	server.Start()
	t.Cleanup(server.Close)
	return filepath.Join(dir, "root.tar")
}
