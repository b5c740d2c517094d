package testbed

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// StartPostgres runs an empty PostgreSQL server on 127.0.0.1, and returns its connection string.
func StartPostgres(t testing.TB) string {
	t.Helper()
	needSandbox(t)
	// Debian keeps the server's programs off PATH.
	program := func(name string) string {
		if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name); len(found) > 0 {
			return found[len(found)-1]
		}
		return Need(t, name)
	}
	s, u := newSlot(t), newUser(t, false)
	data, port := filepath.Join(u.Home, "data"), fmt.Sprint(s.port(0))
	run(t, u.Command(program("initdb"), "--no-sync", "--auth=trust", "--username=postgres", "--locale=C", data))
	srv := startServer(t, "postgres", s, u.Command(program("postgres"), "-D", data, "-h", "127.0.0.1", "-p", port, "-k", u.Home, "-F"))
	for deadline := time.Now().Add(startTimeout); exec.Command(program("pg_isready"), "-h", "127.0.0.1", "-p", port).Run() != nil; time.Sleep(50 * time.Millisecond) {
		if !srv.running() || time.Now().After(deadline) {
			t.Fatal("postgres did not start")
		}
	}
	return "postgres://postgres@127.0.0.1:" + port + "/postgres?sslmode=disable"
}
