//go:build linux

package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/sim"
)

// wish is what the files say of one machine.
type wish struct {
	name                string
	image, cpus, memory int
	// disks holds sizes in MiB.
	disks   map[string]int
	running bool
}

// course is a random history of a project and of its hypervisor.
type course struct {
	*host
	random *rand.Rand
	// wishes are by the resource's label.
	wishes map[string]*wish
	// foreign holds the guests made by hand, as they were made.
	foreign map[string]seen
	// sizes only grow, so that no edit is a refused one.
	size    int
	history []string
}

func (c *course) pick(names []string) string { return names[c.random.IntN(len(names))] }

func (c *course) note(format string, a ...any) {
	c.history = append(c.history, fmt.Sprintf(format, a...))
}

func (c *course) edit() {
	label := c.pick([]string{"a", "b", "c"})
	w := c.wishes[label]
	if w == nil {
		// It may have been dropped since the last apply, and no disk can shrink.
		c.wishes[label] = &wish{name: label, cpus: 1, memory: 64, disks: map[string]int{"x": c.size}, running: c.random.IntN(3) == 0}
		c.note("declare %s", label)
		return
	}
	disk := c.pick([]string{"x", "y"})
	c.size += 4
	edits := map[string]func(){
		"drop":                  func() { delete(c.wishes, label) },
		"rename":                func() { w.name = fmt.Sprint(label, c.size) },
		"change the image of":   func() { w.image = 1 - w.image },
		"change the CPUs of":    func() { w.cpus = 3 - w.cpus },
		"change the memory of":  func() { w.memory = 160 - w.memory },
		"switch":                func() { w.running = !w.running },
		"add or grow a disk of": func() { w.disks[disk] = c.size },
		"remove a disk of":      func() { delete(w.disks, disk) },
	}
	what := c.pick(slices.Sorted(maps.Keys(edits)))
	edits[what]()
	c.note("%s %s", what, label)
}

// meddle does something behind guestform's back.
func (c *course) meddle() {
	own := slices.DeleteFunc(slices.Sorted(maps.Keys(c.guests())), func(name string) bool { return c.foreign[name].identity != "" })
	if len(own) == 0 {
		return
	}
	name := c.pick(own)
	clone := func(from string) string {
		as := fmt.Sprint("foreign", len(c.foreign))
		c.clone(from, as)
		c.foreign[as] = c.guests()[as]
		return as
	}
	acts := map[string]func(){
		"power off":         func() { c.powerOff(name) },
		"resize":            func() { c.setMemory(name, 128) },
		"clone":             func() { clone(name) },
		"delete":            func() { c.erase(name) },
		"reuse the id of":   func() { copied := clone(name); c.erase(name); clone(copied) },
		"lose the state of": c.loseState,
	}
	what := c.pick(slices.Sorted(maps.Keys(acts)))
	acts[what]()
	c.note("by hand: %s %s", what, name)
	if what == "lose the state of" {
		// The files that the machines were made from bring them back.
		c.apply()
	}
}

func (c *course) writeFiles() {
	var resources []string
	for _, label := range slices.Sorted(maps.Keys(c.wishes)) {
		w, disks := c.wishes[label], ""
		for name, mib := range w.disks {
			disks += fmt.Sprintf("%s = { size = \"%dMiB\" }\n", name, mib)
		}
		resources = append(resources, c.machine(label, fmt.Sprintf("name = %q\nimage = %q\ncpus = %d\nmemory = \"%dMiB\"\nrunning = %t\ndisks = {\n%s}",
			w.name, c.images[w.image], w.cpus, w.memory, w.running, disks)))
	}
	c.declare(resources...)
}

// watched runs an apply, and checks that each disk which it lost was named by its plan.
func (c *course) watched(apply func() result) result {
	before := c.guests()
	r := apply()
	var left []string
	for _, g := range c.guests() {
		left = slices.AppendSeq(left, maps.Values(g.disks))
	}
	c.note("\n%s", r.all)
	for name, g := range before {
		for serial, disk := range g.disks {
			if !slices.Contains(left, disk) && !namesLoss(r.all, name, serial) {
				c.t.Fatalf("disk %q of %s is gone, and the plan did not say so", serial, name)
			}
		}
	}
	return r
}

// namesLoss reports whether one paragraph or warning names both the machine and the disk.
func namesLoss(output, machine, disk string) bool {
	output = strings.ToLower(flat(output))
	for _, part := range strings.Split(output, `machine "`)[1:] {
		if strings.HasPrefix(part, machine+`"`) && strings.Contains(part, `disk "`+disk+`" (`) {
			return true
		}
	}
	// Such a machine has never held data, or was named by the plan that began to delete it.
	return strings.Contains(output, machine+": removed") || strings.Contains(output, `machine "`+machine+`" will be made again`)
}

// step makes changes, applies them with or without a fault, and checks the outcome.
func (c *course) step() {
	if c.random.IntN(2) == 0 {
		c.meddle()
	}
	c.edit()
	c.edit()
	c.writeFiles()
	args := []string{"apply", "-auto-approve", "-allow-data-loss"}
	cluster, flaky := c.hypervisor.(proxmoxAdmin)
	switch fault := c.random.IntN(4); {
	case fault < 2:
		how, at := []blow{kill, interrupt}[c.random.IntN(2)], point{write: 1 + c.random.IntN(8), late: c.random.IntN(2) == 0}
		c.note("%s %s", how, at)
		c.watched(func() result { r, _, _ := c.strike(how, at, args...); return r })
		// Minds change while an apply is unfinished.
		if fault == 0 {
			c.edit()
			c.writeFiles()
		}
	case fault == 2 && flaky:
		c.note("a tenth of all requests fail")
		cluster.check(cluster.sim.Inject(sim.Rule{Rate: 0.1}))
		c.watched(func() result { defer cluster.sim.ClearFaults(); return c.try(args...) })
	}
	c.watched(func() result { return c.try(args...) }).exits(0)
	c.planIsEmpty()

	names := slices.Collect(maps.Keys(c.foreign))
	for _, w := range c.wishes {
		names = append(names, w.name)
	}
	guests := c.hasExactly(names)
	for _, w := range c.wishes {
		g := guests[w.name]
		equal(c.t, "the CPUs, memory, power and disks of "+w.name, fmt.Sprint(g.cpus, g.memory, g.running, len(g.disks)), fmt.Sprint(w.cpus, w.memory, w.running, len(w.disks)+1))
	}
	for name, made := range c.foreign {
		equal(c.t, "the guest made by hand", fmt.Sprint(guests[name]), fmt.Sprint(made))
	}
}

// GUESTFORM_TEST_STEPS makes the course longer.
func TestAnyCourseOfEditsMeddlingAndFaults(t *testing.T) {
	onBothHypervisors(t, func(h *host) {
		c := &course{host: h, random: dice(h.t), wishes: map[string]*wish{}, foreign: map[string]seen{}, size: 8}
		defer func() {
			if h.t.Failed() {
				h.t.Log(strings.Join(c.history[max(0, len(c.history)-12):], "\n"))
			}
		}()
		for range must(strconv.Atoi(cmp.Or(os.Getenv("GUESTFORM_TEST_STEPS"), strconv.Itoa(sized(4, 60))))) {
			c.step()
		}
	})
}
