package dial

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"testing"

	"github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/testbed"
)

// With probeVar set, the test binary is a small client that tests run as another user or on a
// daemon's host. The value is a URI, or "default".
const (
	probeVar = "DIAL_TEST_PROBE"
	pauseVar = "DIAL_TEST_PAUSE"
)

func TestMain(m *testing.M) {
	uri, probing := os.LookupEnv(probeVar)
	if !probing {
		testbed.Main(m)
		return
	}
	if err := probeMain(uri); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func probeMain(uri string) error {
	target, err := Parse(uri)
	if uri == "default" {
		target, err = Default()
	}
	if err != nil {
		return err
	}
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	l, err := target.Connect(interrupted)
	if err != nil {
		return err
	}
	fmt.Println(target)
	if os.Getenv(pauseVar) != "" {
		<-interrupted.Done()
	}
	return errors.Join(exercise(l), l.Disconnect())
}

// exercise calls the QEMU, storage and network drivers.
func exercise(l *libvirt.Libvirt) error {
	_, _, domains := l.ConnectListAllDomains(1, 0)
	_, _, pools := l.ConnectListAllStoragePools(1, 0)
	_, _, networks := l.ConnectListAllNetworks(1, 0)
	return errors.Join(domains, pools, networks)
}

func self(t *testing.T) string {
	path, err := os.Executable()
	must(t, err)
	return path
}

// probe runs the test binary as a client, and returns the URI that it connected to.
func probe(cmd *exec.Cmd, uri string) (string, error) {
	cmd.Env = append(cmd.Environ(), probeVar+"="+uri)
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return strings.TrimSpace(string(out)), nil
}

func wantProbe(t *testing.T, cmd *exec.Cmd, uri, want string) {
	t.Helper()
	if got, err := probe(cmd, uri); err != nil || got != want {
		t.Errorf("%s: connected to %q, %v; want %s", uri, got, err, want)
	}
}

// pausedProbe starts a client that connects and then waits for an interrupt.
func pausedProbe(t *testing.T, uri string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("setsid", self(t))
	cmd.Env = append(os.Environ(), probeVar+"="+uri, pauseVar+"=1")
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	if line, _ := bufio.NewReader(out).ReadString('\n'); !strings.HasPrefix(line, "qemu") {
		t.Fatalf("the client did not connect: %s", line)
	}
	return cmd
}

func connect(t *testing.T, uri string) *libvirt.Libvirt {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	l, err := mustParse(t, uri).Connect(ctx)
	cancel()
	must(t, err)
	t.Cleanup(func() { must(t, l.Disconnect()) })
	must(t, exercise(l))
	return l
}

func wantRefusal(t *testing.T, uri string, parts ...string) {
	t.Helper()
	target := mustParse(t, uri)
	_, err := target.Connect(t.Context())
	wantError(t, err, append(parts, target.String())...)
}
