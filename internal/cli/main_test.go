//go:build unix

package cli_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/cli"
	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/engine/enginetest"
	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// TestMain lets the test binary stand for guestform, with a fake provider and
// driver, so that tests see real processes, signals and exit codes.
func TestMain(m *testing.M) {
	switch {
	case engine.LaunchedAsPlugin(os.Args[1:]):
		if engine.ServePlugin(enginetest.Provider(nil, nil)) != nil {
			os.Exit(1)
		}
	case os.Getenv("BE_GUESTFORM") != "":
		os.Exit(cli.Program{
			Version: "v0.0.0-20260101000000-abcdef+dirty", Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
			Native: func(opts hosting.Options) engine.Provider { return enginetest.Provider(opts.Progress, opts.NameHeld) },
			Open:   openFake, Wait: waitFake,
		}.Run(os.Args[1:]))
	default:
		m.Run()
	}
}

// fakeDriver knows a machine by its id: "id-gone" is missing, "id-off" is
// stopped and "id-deaf" ignores a shutdown. It prints what it is asked to do.
type fakeDriver struct {
	machine.Driver
	url string
}

func openFake(cfg hypervisor.Config) (machine.Driver, error) {
	return fakeDriver{url: cfg.URL}, nil
}

func waitFake(ctx context.Context, _ machine.Driver, _ owner.Project, id string, cond machine.Condition, _ progress.Sink) ([]machine.Note, error) {
	fmt.Println("wait", id, cond)
	if id == "id-deaf" {
		<-ctx.Done()
	}
	return nil, ctx.Err()
}

func (fakeDriver) Close() error { return nil }

func (d fakeDriver) Get(_ context.Context, id string) (machine.Machine, error) {
	m := machine.Machine{ID: id, Node: "host1", State: machine.Stopped}
	m.Name, m.Settings.WaitFor = strings.TrimPrefix(id, "id-"), machine.WaitSSH
	switch {
	case d.url == "fake://down":
		return m, errors.New("connection refused")
	case id == "id-gone":
		return m, machine.ErrNotFound
	case id != "id-off":
		address := netip.MustParseAddr("127.0.0.7")
		m.State, m.Addresses, m.SSH = machine.Running, []netip.Addr{address}, machine.SSH{User: "ada", Host: address, Port: 22}
	}
	return m, nil
}

func (fakeDriver) Start(_ context.Context, id string) error {
	fmt.Println("start", id)
	return nil
}

func (fakeDriver) Stop(_ context.Context, id string, grace time.Duration) (bool, error) {
	fmt.Println("stop", id, grace)
	return id == "id-deaf" || grace == 0, nil
}

func (fakeDriver) Attach(_ context.Context, _ string, in io.Reader, out io.Writer) error {
	_, err := io.Copy(out, in)
	return err
}

func (fakeDriver) ConsoleLog(context.Context, string) (machine.ConsoleLog, error) {
	return &fakeLog{"\x1b[32mbooted\x1b[0m\r\nlogin\x1b[", "0m: ada\r\n"}, nil
}

type fakeLog []string

func (l *fakeLog) Next(context.Context) (next []byte, _ error) {
	if len(*l) > 0 {
		next, *l = []byte((*l)[0]), (*l)[1:]
	}
	return next, nil
}

func (d fakeDriver) ListImages(context.Context) ([]machine.Image, error) {
	return []machine.Image{{ID: "sha256:abc", Storage: "pool-of-" + d.url, FileSize: 3 << 20}}, nil
}

func (d fakeDriver) PruneImages(ctx context.Context) ([]machine.Image, error) {
	return d.ListImages(ctx)
}

// user is someone with a home and a project folder of their own.
type user struct {
	t              *testing.T
	home, dir, tmp string
	env            []string
	stdin          string
}

func newUser(t *testing.T, engine, config string) user {
	u := user{t: t, home: t.TempDir(), dir: t.TempDir(), tmp: t.TempDir()}
	u.env = append(enginetest.Env(u.home), "BE_GUESTFORM=1", "GUESTFORM_ENGINE="+engine, "TMPDIR="+u.tmp)
	if config != "" {
		u.write("main.tf", enginetest.Header+config)
	}
	return u
}

func machines(names ...string) (config string) {
	for _, name := range names {
		config += fmt.Sprintf("resource \"guestform_machine\" %q {\n  name = %[1]q\n}\n", name)
	}
	return config
}

func (u user) write(name, content string) string { return enginetest.Write(u.t, u.dir, name, content) }

func (u user) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(u.dir, name))
	return string(data)
}

func (u user) with(env ...string) user {
	u.env = append(append([]string{}, u.env...), env...)
	return u
}

func (u user) typing(input string) user {
	u.stdin = input
	return u
}

func self() string {
	path, _ := os.Executable()
	return path
}

func (u user) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.Stdin = u.dir, u.env, strings.NewReader(u.stdin)
	return cmd
}

// result is the output of a command.
type result struct {
	t              *testing.T
	stdout, stderr string
}

// run runs guestform, which must exit with code.
func (u user) run(code int, args ...string) result {
	u.t.Helper()
	return u.exec(code, self(), args...)
}

func (u user) exec(code int, program string, args ...string) result {
	u.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := u.command(program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code {
		u.t.Fatalf("%q: %v, want exit code %d\n%s%s", args, err, code, &stdout, &stderr)
	}
	return result{u.t, stdout.String(), stderr.String()}
}

func (r result) says(texts ...string) result {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.stdout+r.stderr, text) {
			r.t.Errorf("the output lacks %q:\n%s%s", text, r.stdout, r.stderr)
		}
	}
	return r
}

func (r result) saysTimes(n int, texts ...string) result {
	r.t.Helper()
	for _, text := range texts {
		if got := strings.Count(r.stdout+r.stderr, text); got != n {
			r.t.Errorf("the output has %q %d times, want %d:\n%s%s", text, got, n, r.stdout, r.stderr)
		}
	}
	return r
}

func (r result) omits(texts ...string) {
	r.t.Helper()
	r.saysTimes(0, texts...)
}

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
