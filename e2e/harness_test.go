//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/guestform/guestform/internal/testbed"
)

const realClusterURL = "GUESTFORM_TEST_PVE_URL"

func TestMain(m *testing.M) {
	if os.Getenv(asLocalProvider) != "" {
		serveLocalProvider()
		return
	} else if os.Getenv(realClusterURL) == "" {
		testbed.Main(m)
		return
	}
	// The sandbox has no route to a real cluster, and the libvirt tests need the sandbox.
	if flag.Parse(); flag.Lookup("test.run").Value.String() == "" {
		_ = flag.Set("test.run", "^TestProxmox")
	}
	m.Run()
}

// built is the product, with the race detector if the tests have it.
var built = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("", "guestform-e2e-")
	if err != nil {
		return "", err
	}
	binary := filepath.Join(dir, "guestform")
	cmd := exec.Command("go", "build", "-o", binary, "../cmd/guestform")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if info, _ := debug.ReadBuildInfo(); info != nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		cmd = exec.Command("go", "build", "-race", "-o", binary, "../cmd/guestform")
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return binary, nil
})

func binary(t *testing.T) string {
	t.Helper()
	path, err := built()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// long reports whether there is time for what `make test LONG=1` adds.
func long() bool { return os.Getenv("GUESTFORM_TEST_LONG") == "1" }

func onlyIfLong(t *testing.T) {
	t.Helper()
	if !long() {
		t.Skip("`make test LONG=1` runs this")
	}
}

// sized returns the size of a test: short, or else full if there is time.
func sized(short, full int) int {
	if long() {
		return full
	}
	return short
}

// onBothEngines runs test once with OpenTofu and once with Terraform.
func onBothEngines(t *testing.T, test func(t *testing.T, engine string)) {
	t.Parallel()
	for _, engine := range []string{"tofu", "terraform"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			test(t, engine)
		})
	}
}

// onEitherEngine is onBothEngines if there is time. Otherwise the test's name picks one.
func onEitherEngine(t *testing.T, test func(t *testing.T, engine string)) {
	onBothEngines(t, func(each *testing.T, engine string) {
		if engine != []string{"tofu", "terraform"}[len(t.Name())%2] {
			onlyIfLong(each)
		}
		test(each, engine)
	})
}

// project is a folder of HCL, with a home directory and image cache of its own.
type project struct {
	t         *testing.T
	dir, home string
	engine    string
	env       []string
	// command starts a program as the project's user.
	command func(name string, args ...string) *exec.Cmd
	binary  string
}

func newProject(t *testing.T, engine, url string) *project {
	t.Helper()
	if testing.Short() {
		t.Skip("end-to-end tests do not run with -short")
	}
	p := &project{t: t, dir: t.TempDir(), home: t.TempDir(), engine: testbed.Need(t, engine), command: exec.Command, binary: binary(t)}
	p.env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + p.home, "GUESTFORM_ENGINE=" + p.engine, "GUESTFORM_URL=" + url,
		"GOGC=400", "GUESTFORM_OFFLINE=1", "CHECKPOINT_DISABLE=1", "TF_CLI_ARGS=-no-color", "GORACE=halt_on_error=1 atexit_sleep_ms=0",
	}
	return p
}

// write replaces the project's configuration.
func (p *project) write(format string, a ...any) {
	p.t.Helper()
	p.file("main.tf", `terraform {
  required_providers { guestform = { source = "guestform/guestform" } }
}
`+fmt.Sprintf(format, a...))
}

func (p *project) file(name, content string) {
	p.t.Helper()
	if err := os.WriteFile(filepath.Join(p.dir, name), []byte(content), 0o644); err != nil {
		p.t.Fatal(err)
	}
}

func (p *project) cmd(program string, args ...string) *exec.Cmd {
	cmd := p.command(program, args...)
	cmd.Dir, cmd.Env = p.dir, p.env
	return cmd
}

// result is how a command ended.
type result struct {
	t           *testing.T
	stdout, all string
	code        int
}

func (p *project) exec(program string, args ...string) result {
	p.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := p.cmd(program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		p.t.Fatal(err)
	}
	r := result{t: p.t, stdout: stdout.String(), all: stdout.String() + stderr.String(), code: cmd.ProcessState.ExitCode()}
	if strings.Contains(r.all, "DATA RACE") {
		p.t.Fatal(r.all)
	}
	return r
}

func (p *project) try(args ...string) result { p.t.Helper(); return p.exec(p.binary, args...) }

// run runs guestform, which must succeed.
func (p *project) run(args ...string) result { p.t.Helper(); return p.try(args...).exits(0) }

func (p *project) apply(args ...string) result {
	p.t.Helper()
	return p.run(append([]string{"apply", "-auto-approve"}, args...)...)
}

// converge applies, and checks that a second plan is empty.
func (p *project) converge(args ...string) result {
	p.t.Helper()
	r := p.apply(args...)
	p.planIsEmpty()
	return r
}

func (p *project) planIsEmpty() { p.t.Helper(); p.run("plan", "-detailed-exitcode") }

func (p *project) destroy() { p.t.Helper(); p.run("destroy", "-auto-approve") }

// refuses applies, and expects exactly one error that has all of the phrases.
func (p *project) refuses(phrases ...string) result {
	p.t.Helper()
	r := p.try("apply", "-auto-approve").exits(1).says(phrases...)
	if n := strings.Count(r.all, "Error:"); n != 1 {
		p.t.Errorf("want one error, got %d:\n%s", n, r.all)
	}
	return r
}

func (r result) exits(code int) result {
	r.t.Helper()
	if r.code != code {
		r.t.Fatalf("exit status %d, want %d:\n%s", r.code, code, r.all)
	}
	return r
}

// flat undoes the engine's line wrapping.
func flat(s string) string { return strings.Join(strings.Fields(s), " ") }

func (r result) says(phrases ...string) result {
	r.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(flat(r.all), phrase) {
			r.t.Fatalf("the output lacks %q:\n%s", phrase, r.all)
		}
	}
	return r
}

func (r result) omits(phrases ...string) result {
	r.t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(flat(r.all), phrase) {
			r.t.Fatalf("the output has %q:\n%s", phrase, r.all)
		}
	}
	return r
}

// instance is a resource in the state.
type instance struct {
	Status     string `json:"status"`
	Attributes struct {
		ID, Name, Node, Address, Path, Gateway, Bridge, CIDR string

		SSHPort    int    `json:"ssh_port"`
		SSHCommand string `json:"ssh_command"`
		HostKey    string `json:"host_key"`
		Networks   []struct{ MAC string }
	} `json:"attributes"`
}

func (p *project) stateText() string {
	p.t.Helper()
	data, err := os.ReadFile(filepath.Join(p.dir, "terraform.tfstate"))
	if err != nil {
		p.t.Fatal(err)
	}
	return string(data)
}

// instances returns those of the resource with this name in the HCL.
func (p *project) instances(name string) []instance {
	p.t.Helper()
	var state struct {
		Resources []struct {
			Name      string
			Instances []instance
		}
	}
	if err := json.Unmarshal([]byte(p.stateText()), &state); err != nil {
		p.t.Fatal(err)
	}
	for _, resource := range state.Resources {
		if resource.Name == name {
			return resource.Instances
		}
	}
	p.t.Fatalf("the state has no resource %q", name)
	return nil
}

func (p *project) state(name string) instance { p.t.Helper(); return p.instances(name)[0] }

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
