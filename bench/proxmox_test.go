//go:build linux

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func bpgPeer() peer { return peer{"GUESTFORM_TEST_UPSTREAM_BPG", "bpg/proxmox", "0.111.1"} }

// fleet returns an initialised project of n native machines: full clones that stay stopped.
func (c *cluster) fleet(n int) *project {
	c.b.Helper()
	p := ourProject(c.b, "GUESTFORM_URL="+c.counted, "GUESTFORM_TOKEN="+c.login.Token, "GUESTFORM_INSECURE=1")
	p.requests = c.requests
	p.native()
	p.file("main.tf", `resource "guestform_machine" "vm" {
  count    = %d
  name     = "%s${count.index}"
  image    = "template:%d"
  nodes    = [%q]
  storage  = %q
  linked   = false
  memory   = "256MiB"
  disk     = "2GiB"
  ssh_keys = [%q]
  running  = false
}
`, n, c.prefix, c.template, c.node, c.storage, publicKey)
	p.run("init")
	return p
}

// bpgFleet is fleet in bpg's resources, for whoever is to serve them.
func (c *cluster) bpgFleet(n int, serve func(b *testing.B, env ...string) *project) *project {
	c.b.Helper()
	p := serve(c.b, "PROXMOX_VE_ENDPOINT="+c.counted, "PROXMOX_VE_API_TOKEN="+c.login.Token, "PROXMOX_VE_INSECURE=true")
	p.requests = c.requests
	text, err := os.ReadFile(filepath.Join("testdata", "bpg.tf"))
	check(c.b, err)
	p.file("main.tf", "%s", text)
	p.file("terraform.tfvars", "machines = %d\nprefix = %q\ntemplate = %d\nnode = %q\nstorage = %q\nkey = %q\n", n, c.prefix, c.template, c.node, c.storage, publicKey)
	p.run("init")
	return p
}

// entrant is one way to make a fleet, and what that has cost.
type entrant struct {
	name        string
	project     func(*cluster) *project
	apply, plan series
	// failures counts the errors of all its applies, and profile is of the last.
	failures int
	profile  []int
}

// race applies and plans the entrant's project. What fails is made by further applies, which are not measured.
func (e *entrant) race(c *cluster, machines int) {
	c.b.Helper()
	p := e.project(c)
	out, err := p.attempt(&e.apply, "apply", "-auto-approve")
	e.profile = c.profile()
	for again := 0; err != nil; again++ {
		if e.failures += max(strings.Count(out, "Error: "), 1); again == 3 {
			c.b.Fatalf("%s cannot apply: %v\n%s", e.name, err, out)
		}
		c.b.Logf("%s: %s", e.name, out[max(strings.Index(out, "Error: "), 0):])
		out, err = p.attempt(new(series), "apply", "-auto-approve")
	}
	p.plan(&e.plan)
	c.has(machines)
	c.sweep()
}

// BenchmarkProxmoxFleet applies 50 clones, and plans them again.
func BenchmarkProxmoxFleet(b *testing.B) {
	const machines = 50
	// bpg made 874 requests when the targets were set.
	const planRequests, applyRequests = 70, 874 / 2
	s, upstream := newSheet(b), bpgPeer()
	native := &entrant{name: "guestform", project: func(c *cluster) *project { return c.fleet(machines) }}
	dialect := &entrant{name: "guestform with bpg's files", project: func(c *cluster) *project { return c.bpgFleet(machines, ourProject) }}
	theirs := &entrant{name: upstream.String(), project: func(c *cluster) *project { return c.bpgFleet(machines, upstream.project) }}
	entrants := []*entrant{native, dialect}
	if upstream.given() {
		entrants = append(entrants, theirs)
	}
	var against string
	var bare series
	for b.Loop() {
		for _, e := range entrants {
			e.race(newCluster(b), machines)
		}
		c := newCluster(b)
		c.cloneAndGrow(machines, &bare)
		against = c.name
	}
	for i, e := range entrants {
		s.row(map[int]string{0: "Apply 50"}[i], e.name, e.apply)
	}
	s.row("", "bare API calls that only clone and grow", bare)
	for i, e := range entrants {
		s.row(map[int]string{0: "No-change plan of 50"}[i], e.name, e.plan)
	}
	for i, e := range []*entrant{native, dialect} {
		way := []string{"Native", "bpg's files"}[i]
		s.faster(way+", apply", e.apply, theirs.apply, upstream, 2)
		s.atMost(way+", apply: requests", float64(median(e.apply.requests)), applyRequests, "")
		s.atMost(way+", apply: failures", float64(e.failures), 0, "")
		s.faster(way+", plan", e.plan, theirs.plan, upstream, 2)
		s.atMost(way+", plan: requests", float64(median(e.plan.requests)), planRequests, "")
	}
	section := "proxmox-fleet"
	if realCluster() != "" {
		section = "proxmox-real"
	}
	s.report(section, against)
	report(b, section+"-profile", profiles(entrants))
}

// profiles is a table of what each entrant's last apply has asked for.
func profiles(entrants []*entrant) string {
	rows := []string{"| An apply's requests |", "|---|"}
	for _, p := range purposes {
		rows = append(rows, "| "+p.name+" |")
	}
	rows = append(rows, "| Errors, in all runs |")
	for _, e := range entrants {
		rows[0], rows[1] = rows[0]+" "+e.name+" |", rows[1]+"---|"
		for i, n := range append(e.profile, e.failures) {
			rows[2+i] += fmt.Sprintf(" %d |", n)
		}
	}
	return strings.Join(rows, "\n")
}

// BenchmarkProxmoxScale applies and plans 100 machines and 1,000. The simulator is given
// next to no delays, which would hide how the rest grows.
func BenchmarkProxmoxScale(b *testing.B) {
	s := newSheet(b)
	sizes := []int{100, 1000}
	costs := make([]struct{ apply, plan series }, len(sizes))
	var against string
	for b.Loop() {
		for i, n := range sizes {
			c, _ := simulatedCluster(b, 0.01)
			p := c.fleet(n)
			p.apply(&costs[i].apply)
			for range plansPerRun {
				p.plan(&costs[i].plan)
			}
			c.has(n)
			against = c.name + ", without latencies"
		}
	}
	small, large := costs[0], costs[1]
	s.row("Apply 100", "guestform", small.apply)
	s.row("Apply 1,000", "guestform", large.apply)
	s.row("No-change plan of 100", "guestform", small.plan)
	s.row("No-change plan of 1,000", "guestform", large.plan)
	s.atMost("Apply: growth from 100 to 1,000", large.apply.time.over(small.apply.time), 12, " times")
	s.atMost("Plan: growth from 100 to 1,000", large.plan.time.over(small.plan.time), 12, " times")
	s.atMost("guestform's memory with 1,000", float64(max(large.apply.own.peak, large.plan.own.peak))/megabyte, 300, " MB")
	s.report("proxmox-scale", against)
}
