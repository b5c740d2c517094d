//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// A differential test applies the same files with an upstream provider and with guestform.
// The two must make the same things, and each must plan no change for the other's state.

const differentialCases = "testdata/differential"

// upstream is a release of a provider that guestform stands in for.
type upstream struct {
	// folder has its cases, and in upper case ends the name of the variable with its path.
	folder, source, release string
}

// contest is a project that both providers take turns with, so that names and ids are the same.
type contest struct {
	*project
	facts func() facts
	// leftovers names what a destroy should have removed.
	leftovers func() []string
	// upstreamIsStuck says that it cannot destroy these resources, whoever has made them.
	upstreamIsStuck bool
}

// eachCase holds a contest for each file in u's folder, if u's binary is given.
func (u upstream) eachCase(t *testing.T, prepare func(t *testing.T, name string) contest) {
	t.Run(u.folder, func(t *testing.T) {
		variable := "GUESTFORM_TEST_UPSTREAM_" + strings.ToUpper(u.folder)
		if os.Getenv(variable) == "" {
			t.Skipf("%s is not the path of a binary of %s %s", variable, u.source, u.release)
		}
		t.Parallel()
		for _, file := range must(filepath.Glob(filepath.Join(differentialCases, u.folder, "*.tf"))) {
			name := strings.TrimSuffix(filepath.Base(file), ".tf")
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				c := prepare(t, name)
				c.file("main.tf", string(must(os.ReadFile(file))))
				c.install(u, must(filepath.Abs(os.Getenv(variable))))
				c.compare(deliberateDifferences(filepath.Join(differentialCases, u.folder, "differences.txt")))
			})
		}
	})
}

// install has the plain engine install the upstream binary, from a mirror that has nothing else.
func (c contest) install(u upstream, binary string) {
	c.t.Helper()
	c.mirrorScript(u.source, u.release, fmt.Sprintf("exec '%s'", binary))
	c.file("versions.tf", fmt.Sprintf("terraform {\n  required_providers {\n    %s = { source = %q, version = %q }\n  }\n}\n", path.Base(u.source), u.source, u.release))
	c.exec(c.engine, "init").exits(0)
}

// compare lets each provider make the resources and edit them, and the other destroy them.
func (c contest) compare(deliberate patterns) {
	type side struct{ name, program string }
	sides := []side{{"upstream", c.engine}, {"guestform", c.binary}}
	var upstreams []facts
	// unsettled is what upstream plans for its own work, and so for ours too.
	var unsettled [2]string
	for turn, maker := range sides {
		other := sides[1-turn]
		for step, edited := range []string{"-var=edited=false", "-var=edited=true"} {
			when := []string{"made", "edited"}[step]
			c.exec(maker.program, "apply", "-auto-approve", edited).exits(0)
			if seen := c.facts(); turn == 0 {
				upstreams = append(upstreams, seen)
			} else if lines := deliberate.remove(seen.differences(upstreams[step])); len(lines) > 0 {
				c.t.Errorf("once %s, these differ (upstream | guestform):\n%s", when, strings.Join(lines, "\n"))
			}
			if turn == 0 {
				unsettled[step] = plannedChanges(c.exec(c.engine, "plan", edited))
			}
			if r := c.exec(other.program, "plan", "-detailed-exitcode", edited); turn == 1 && r.code == 2 && plannedChanges(r) == unsettled[step] {
				c.t.Logf("once %s, upstream plans this whoever has applied:\n%s", when, unsettled[step])
			} else if r.code != 0 {
				own := c.exec(maker.program, "plan", "-detailed-exitcode", edited)
				c.t.Errorf("%s's plan for what %s has %s is not empty (the maker's own exits %d):\n%s", other.name, maker.name, when, own.code, r.all)
			}
		}
		if c.upstreamIsStuck {
			other = sides[1]
		}
		c.exec(other.program, "destroy", "-auto-approve", "-var=edited=true").exits(0)
		if left := c.leftovers(); len(left) > 0 {
			c.t.Fatalf("%s's destroy has left %v", other.name, left)
		}
	}
}

// plannedChanges returns the lines of a plan that show a change.
func plannedChanges(r result) string {
	return strings.Join(regexp.MustCompile(`(?m)^ *[-+~].*$`).FindAllString(r.stdout, -1), "\n")
}
