//go:build linux

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/guestform/guestform/internal/testbed"
)

// project is a folder of HCL with a home and caches of its own, and the program that applies it.
type project struct {
	b         *testing.B
	dir, home string
	env       []string
	// program takes the commands. provider is the executable that serves the resources, if any.
	program, engine, provider string
	// requests, if set, returns how many the hypervisor has had so far.
	requests func() int
}

func plainProject(b *testing.B, env []string) *project {
	b.Helper()
	p := &project{b: b, dir: b.TempDir(), home: b.TempDir(), engine: testbed.Need(b, "tofu")}
	p.program = p.engine
	p.env = append([]string{"PATH=" + p.home + ":" + os.Getenv("PATH"), "HOME=" + p.home, "CHECKPOINT_DISABLE=1", "TF_CLI_ARGS=-no-color"}, env...)
	return p
}

// ourProject returns an empty project for guestform's CLI.
func ourProject(b *testing.B, env ...string) *project {
	b.Helper()
	p := plainProject(b, env)
	p.program, p.provider = product(b), product(b)
	p.env = append(p.env, "GUESTFORM_ENGINE="+p.engine, "GUESTFORM_OFFLINE=1")
	return p
}

// floorProject returns an initialised project of n resources that need no provider and do nothing.
func floorProject(b *testing.B, n int) *project {
	b.Helper()
	p := plainProject(b, nil)
	p.file("main.tf", "resource \"terraform_data\" \"floor\" {\n  count = %d\n  input = count.index\n}\n", n)
	p.run("init")
	return p
}

// peer is a release of a provider that guestform is compared with.
type peer struct {
	// variable is the one in the environment that has the path of its binary.
	variable, source, release string
}

func (p peer) String() string { return p.source + " " + p.release }

// given reports whether there is a binary of the peer.
func (p peer) given() bool { return os.Getenv(p.variable) != "" }

// project returns an empty project for the plain engine, whose init installs the peer.
func (p peer) project(b *testing.B, env ...string) *project {
	b.Helper()
	binary := os.Getenv(p.variable)
	if _, err := exec.LookPath(binary); err != nil || !filepath.IsAbs(binary) {
		b.Fatalf("%s is %q, and must be the absolute path of a binary of %s", p.variable, binary, p)
	}
	theirs := plainProject(b, env)
	theirs.provider = binary
	theirs.env = append(theirs.env, testbed.MirrorProvider(b, theirs.home, p.source, p.release, fmt.Sprintf("exec '%s'", binary)))
	return theirs
}

// native writes the terraform block that guestform's own resources need.
func (p *project) native() {
	p.b.Helper()
	p.file("versions.tf", "terraform {\n  required_providers { guestform = { source = %q } }\n}\n", "guestform/guestform")
}

func (p *project) file(name, format string, a ...any) {
	p.b.Helper()
	check(p.b, os.WriteFile(filepath.Join(p.dir, name), fmt.Appendf(nil, format, a...), 0o644))
}

func (p *project) command(args ...string) *exec.Cmd {
	cmd := exec.Command(p.program, args...)
	cmd.Dir, cmd.Env = p.dir, p.env
	return cmd
}

// run runs a command that is not measured, and must succeed.
func (p *project) run(args ...string) {
	p.b.Helper()
	output(p.b, p.command(args...))
}

// apply measures an apply, which must succeed.
func (p *project) apply(into *series) {
	p.b.Helper()
	p.measure(into, "apply", "-auto-approve")
}

// plan measures a plan, which must have no changes.
func (p *project) plan(into *series) {
	p.b.Helper()
	p.measure(into, "plan", "-detailed-exitcode")
}

// measure is attempt for a command that must succeed.
func (p *project) measure(into *series, args ...string) {
	p.b.Helper()
	if out, err := p.attempt(into, args...); err != nil {
		p.b.Fatalf("%s %v: %v\n%s", p.program, args, err, out)
	}
}
