//go:build linux

package bench

import (
	"fmt"
	"testing"
)

// plansPerRun is how often a run repeats a plan, which is short enough for chance to matter.
const plansPerRun = 3

// BenchmarkLibvirtScale applies and plans ever larger fleets, beside the floor.
func BenchmarkLibvirtScale(b *testing.B) {
	s, sizes := newSheet(b), []int{100, 500, 1000}
	type costs struct{ apply, plan series }
	ours, floor := make([]costs, len(sizes)), make([]costs, len(sizes))
	for b.Loop() {
		for i, n := range sizes {
			h := newHost(b)
			p, empty := h.fleet(n), floorProject(b, n)
			p.apply(&ours[i].apply)
			empty.apply(&floor[i].apply)
			for range plansPerRun {
				p.plan(&ours[i].plan)
				empty.plan(&floor[i].plan)
			}
			h.has(n)
			h.Stop()
		}
	}
	var peak int64
	for i, n := range sizes {
		s.row(fmt.Sprint("Apply ", n), "guestform", ours[i].apply)
		s.row("", "the floor", floor[i].apply)
		s.row(fmt.Sprint("No-change plan of ", n), "guestform", ours[i].plan)
		s.row("", "the floor", floor[i].plan)
		peak = max(peak, ours[i].apply.own.peak, ours[i].plan.own.peak)
	}
	s.atMost("No-change plan of 500, against the floor", ours[1].plan.time.over(floor[1].plan.time), 10, " times")
	s.atMost("Apply 1000, against 100", ours[2].apply.time.over(ours[0].apply.time), 12, " times")
	s.atMost("No-change plan of 1000, against 100", ours[2].plan.time.over(ours[0].plan.time), 12, " times")
	s.atMost("guestform's peak memory", float64(peak)/megabyte, 300, " MB")
	s.report("libvirt-scale", libvirtVersion(b))
}
