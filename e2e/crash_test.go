//go:build linux

package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
)

// dice returns the generator of a seeded test. GUESTFORM_TEST_SEED tries other courses.
func dice(t *testing.T) *rand.Rand {
	seed := must(strconv.ParseUint(cmp.Or(os.Getenv("GUESTFORM_TEST_SEED"), "1"), 10, 64))
	t.Logf("GUESTFORM_TEST_SEED=%d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

// stage is one step in a project's life.
type stage struct {
	name      string
	resources []string
	args      []string
	// guests and kept are what the hypervisor has afterwards, and stay those that it had before.
	guests, kept, stay []string
	verify             func(guests map[string]seen)
}

var lives atomic.Int32

// life creates, changes, replaces and destroys one of everything.
func (h *host) life() []stage {
	shared, kept, nics := []string{fmt.Sprintf(`resource "guestform_image" "base" { source = %q }`, h.images[0])}, []string{"image"}, "networks = [{}]\n"
	stopped := "running = false\n"
	if h.isLibvirt() {
		// The daemons of all tests share one network namespace, and would give one name one subnet.
		lan := fmt.Sprintf("resource \"guestform_network\" \"lan\" {\nname = \"lan\"\ncidr = \"172.29.%d.0/24\"\n}", lives.Add(1))
		shared, kept = append(shared, lan), append(kept, "lan")
		nics = "networks = [{ name = guestform_network.lan.name }]\n"
		stopped += nics + "firewall = [{ port = 22 }]\n"
	}
	with := func(size string, machines ...string) []string {
		return slices.Concat(shared, machines, []string{"resource \"guestform_volume\" \"data\" {\nname = \"data\"\nsize = \"" + size + "\"\n}"})
	}
	web := func(body string) string { return h.machine("web", "image = guestform_image.base.id\n"+nics+body) }
	changedWeb := web(`cpus = 2
disk = "64MiB"
disks = { new = { size = "8MiB" }, keep = { size = "16MiB" }, data = { volume = guestform_volume.data.id } }
user_data = "#cloud-config\nruncmd: [date]"
on_cloud_init_change = "rerun"`)
	disks := func(g seen, want int) {
		h.t.Helper()
		equal(h.t, fmt.Sprint("the disks ", g.disks), len(g.disks), want)
	}
	apply := []string{"apply", "-auto-approve"}
	return []stage{
		{"create", with("8MiB", web(`disks = { old = { size = "8MiB" }, keep = { size = "8MiB" } }`), h.machine("db", stopped)),
			apply, []string{"web", "db"}, kept, nil, func(guests map[string]seen) {
				disks(guests["web"], 3)
				equal(h.t, "web runs", guests["web"].running, true)
			}},
		{"update", with("16MiB", changedWeb, h.machine("db", stopped+"name = \"sql\"\nmemory = \"96MiB\"")),
			apply, []string{"web", "sql"}, kept, []string{"web"}, func(guests map[string]seen) {
				disks(guests["web"], 4)
				equal(h.t, "web's CPUs, while it runs", fmt.Sprint(guests["web"].cpus, guests["web"].running), "2 true")
				equal(h.t, "sql's memory", guests["sql"].memory, 96)
			}},
		{"replace", with("16MiB", changedWeb, h.machine("db", stopped+fmt.Sprintf("name = \"sql\"\nimage = %q", h.images[1]))),
			append(apply, "-allow-data-loss"), []string{"web", "sql"}, kept, []string{"web"}, func(guests map[string]seen) { disks(guests["sql"], 1) }},
		{"destroy", nil, []string{"destroy", "-auto-approve"}, nil, nil, nil, func(map[string]seen) {
			for _, dir := range []string{"journal", "runs"} {
				left, _ := filepath.Glob(filepath.Join(h.dir, ".guestform", dir, "*.json"))
				equal(h.t, "the records", fmt.Sprint(left), "[]")
			}
			// The next life uploads its images again.
			h.run("image", "prune", "-hypervisor")
		}},
	}
}

// pass goes through a stage with a blow at a point, and then once more.
func (h *host) pass(s stage, before map[string]seen, how blow, at point) (after map[string]seen, writes int, fired bool) {
	if s.resources != nil {
		h.declare(s.resources...)
	}
	first, writes, fired := h.strike(how, at, s.args...)
	second, passed := result{}, false
	defer func() {
		if !passed {
			h.t.Logf("in %s, with %s %s. The first run:\n%s\nThe second:\n%s", s.name, how, at, first.all, second.all)
		}
	}()
	if fired {
		second = h.run(s.args...)
	} else {
		first.exits(0)
	}
	after = h.hasExactly(s.guests, s.kept...)
	equal(h.t, "the volumes", h.volumes(), min(len(s.guests), 1))
	for _, name := range s.stay {
		equal(h.t, "the identity of "+name, after[name].identity, before[name].identity)
		equal(h.t, "its disks", after[name].disks["root"]+after[name].disks["keep"], before[name].disks["root"]+before[name].disks["keep"])
	}
	if s.verify(after); s.resources != nil {
		h.planIsEmpty()
	}
	passed = true
	return after, writes, fired
}

// survive deals this many blows, each at another point of a project's life.
func (h *host) survive(blows int, kinds ...blow) {
	random, life := dice(h.t), h.life()
	points := make([][]point, len(life))
	var guests map[string]seen
	for i, s := range life {
		var writes int
		guests, writes, _ = h.pass(s, guests, kill, point{write: -1})
		for _, n := range random.Perm(2*writes - 1) {
			points[i] = append(points[i], point{write: n/2 + 1, late: n%2 == 1})
		}
	}
	if os.Getenv("GUESTFORM_TEST_EVERY_POINT") != "" {
		blows = len(slices.Concat(points...))
	}
	dealt := 0
	for dealt < blows && len(slices.Concat(points...)) > 0 {
		for i, s := range life {
			at, fired := point{write: -1}, false
			if len(points[i]) > 0 {
				at, points[i] = points[i][0], points[i][1:]
			}
			if guests, _, fired = h.pass(s, guests, kinds[random.IntN(len(kinds))], at); fired {
				dealt++
			}
			if dealt >= blows {
				break
			}
		}
	}
	if h.t.Logf("%d blows", dealt); dealt < blows && os.Getenv("GUESTFORM_TEST_EVERY_POINT") == "" {
		h.t.Errorf("only %d of %d blows were dealt", dealt, blows)
	}
}

func TestConvergesAfterAKillAtAnyPoint(t *testing.T) {
	onBothHypervisors(t, func(h *host) { h.survive(sized(5, 50), kill) })
}

func TestConvergesAfterAnInterruptOrALostConnection(t *testing.T) {
	onlyIfLong(t)
	onBothHypervisors(t, func(h *host) { h.survive(24, interrupt, disconnect) })
}
