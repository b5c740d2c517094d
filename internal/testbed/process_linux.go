package testbed

import (
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

const startTimeout = 2 * time.Minute

// A server is a process group that runs until it is killed or its test ends.
type server struct {
	name   string
	pid    int
	log    string
	exited chan struct{}
}

func startServer(t testing.TB, name string, s slot, cmd *exec.Cmd) *server {
	t.Helper()
	log, err := os.Create(s.path(name + ".log"))
	must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setsid = true
	must(t, cmd.Start())

	srv := &server{name: name, pid: cmd.Process.Pid, log: log.Name(), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(srv.exited)
	}()
	t.Cleanup(func() {
		srv.kill()
		if tail := srv.logTail(); t.Failed() && tail != "" {
			t.Logf("last lines from %s:\n%s", name, tail)
		}
	})
	return srv
}

func (s *server) running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return true
	}
}

func (s *server) kill() {
	if s.running() {
		_ = syscall.Kill(-s.pid, syscall.SIGKILL)
		<-s.exited
	}
}

// awaitListening returns once the address accepts a connection.
func (s *server) awaitListening(t testing.TB, network, address string) {
	t.Helper()
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(10 * time.Millisecond) {
		conn, err := net.Dial(network, address)
		if err == nil {
			must(t, conn.Close())
			return
		}
		if !s.running() || time.Now().After(deadline) {
			t.Fatalf("%s did not start: %v", s.name, err)
		}
	}
}

func (s *server) logTail() string {
	content, err := os.ReadFile(s.log)
	if err != nil {
		return err.Error()
	}
	// libvirtd complains of every desktop service and device that the sandbox lacks.
	noise := regexp.MustCompile(`^$| info : |DBus|DMI|dmidecode|virHostCPUGet|security driver "none"|End of file while reading`)
	lines := slices.DeleteFunc(strings.Split(string(content), "\n"), noise.MatchString)
	return strings.Join(lines[max(0, len(lines)-15):], "\n")
}
