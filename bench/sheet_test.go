//go:build linux

package bench

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
)

// sheet is one benchmark's figures: what each command has cost, and how that meets the targets.
type sheet struct {
	b              *testing.B
	machine        string
	costs, targets []string
}

// newSheet notes how busy the machine is, so it comes before the work.
func newSheet(b *testing.B) *sheet {
	b.Helper()
	s := &sheet{b: b, machine: hardware(b)}
	product(b)
	return s
}

// figure spells a number with about two digits that matter.
func figure(value float64) string {
	decimals := 0
	switch {
	case value == math.Trunc(value):
	case value < 1:
		decimals = 2
	case value < 100:
		decimals = 1
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

func (u usage) String() string {
	if u.peak == 0 {
		return ""
	}
	return fmt.Sprintf("%s s, %.0f MB", figure(u.cpu.median().Seconds()), float64(u.peak)/megabyte)
}

// row adds a command's cost, unless it has not been measured.
func (s *sheet) row(work, who string, cost series) {
	if len(cost.time) == 0 {
		return
	}
	var requests string
	if len(cost.requests) > 0 {
		requests = strconv.Itoa(median(cost.requests))
	}
	s.costs = append(s.costs, fmt.Sprintf("| %s | %s | %s | %s | %s | %s |", work, who, cost.time, requests, cost.own, cost.engine))
}

// atMost adds a target. unit follows each number, as in " MB" or " times".
func (s *sheet) atMost(what string, got, limit float64, unit string) {
	s.target(what, "at most", got, limit, unit, got <= limit)
}

func (s *sheet) atLeast(what string, got, limit float64, unit string) {
	s.target(what, "at least", got, limit, unit, got >= limit)
}

// faster adds the target that ours is so many times faster than a peer, which may not have run.
func (s *sheet) faster(work string, ours, theirs series, than peer, times float64) {
	what := fmt.Sprintf("%s: faster than %s", work, than)
	if len(theirs.time) == 0 {
		s.targets = append(s.targets, fmt.Sprintf("| %s | at least %s times | | Not measured: `%s` is not set |", what, figure(times), than.variable))
		return
	}
	s.atLeast(what, theirs.time.over(ours.time), times, " times")
}

func (s *sheet) target(what, bound string, got, limit float64, unit string, met bool) {
	verdict := "Met"
	if !met {
		verdict = "**Missed** by " + figure(math.Abs(got-limit)) + unit
		if limit != 0 {
			verdict = fmt.Sprintf("**Missed** by %.0f%%", math.Ceil(100*math.Abs(got-limit)/limit))
		}
	}
	s.targets = append(s.targets, fmt.Sprintf("| %s | %s %s%s | %s%[4]s | %[6]s |", what, bound, figure(limit), unit, figure(got), verdict))
}

// report prints the figures and, with RECORD=1, writes them into a section of the page.
// against names the hypervisor.
func (s *sheet) report(section, against string) {
	s.b.Helper()
	var text strings.Builder
	if len(s.costs) > 0 {
		text.WriteString("| Work | By | Time | Requests | Provider's CPU, memory | Engine's CPU, memory |\n|---|---|---|---|---|---|\n" + strings.Join(s.costs, "\n") + "\n\n")
	}
	if len(s.targets) > 0 {
		text.WriteString("| Measure | Target | Result | Verdict |\n|---|---|---|---|\n" + strings.Join(s.targets, "\n") + "\n\n")
	}
	report(s.b, section, text.String()+conditions(s.b, s.machine)+"\n"+against+", OpenTofu "+version(s.b, "tofu", "version")+".")
}

// conditions says how often the benchmark has run, and on what. It comes after the loop.
func conditions(b *testing.B, machine string) string {
	if b.N == 1 {
		return "One run on " + machine + "."
	}
	return fmt.Sprintf("Medians and ranges of %d runs on %s.", b.N, machine)
}
