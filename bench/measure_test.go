//go:build linux

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const megabyte = 1e6

// samples are one measurement from each run.
type samples []time.Duration

func median[T ~int | ~int64](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (s samples) median() time.Duration { return median(s) }

// over returns the ratio of two medians, or 0 if either is not measured.
func (s samples) over(other samples) float64 {
	if len(s) == 0 || len(other) == 0 {
		return 0
	}
	return s.median().Seconds() / other.median().Seconds()
}

// String gives the median and the range.
func (s samples) String() string {
	if len(s) == 1 {
		return figure(s[0].Seconds()) + " s"
	}
	return fmt.Sprintf("%s s (%s to %s)", figure(s.median().Seconds()), figure(slices.Min(s).Seconds()), figure(slices.Max(s).Seconds()))
}

// series is what one command has cost in each run.
type series struct {
	time samples
	// own is the provider, which for guestform is the CLI too.
	own, engine usage
	requests    []int
}

// usage is one program's part of a series.
type usage struct {
	cpu samples
	// peak is the most memory that one of its processes has had resident, in bytes.
	peak int64
}

// attempt runs a command, adds its cost to a series, and returns its output.
func (p *project) attempt(into *series, args ...string) (string, error) {
	p.b.Helper()
	// What the set-up has written is not for this command's syncs to wait for.
	syscall.Sync()
	var before int
	if p.requests != nil {
		before = p.requests()
	}
	own, engine := p.watch(p.provider), p.watch(p.engine)
	done, watched := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(watched)
		for tick := time.Tick(20 * time.Millisecond); ; {
			select {
			case <-done:
				return
			case <-tick:
				look(own, engine)
			}
		}
	}()
	cmd, start := p.command(args...), time.Now()
	out, err := cmd.CombinedOutput()
	into.time = append(into.time, time.Since(start))
	close(done)
	<-watched
	if cmd.ProcessState == nil {
		p.b.Fatal(err)
	}

	var ownCPU time.Duration
	for _, used := range own.cpu {
		ownCPU += used
	}
	into.own = usage{append(into.own.cpu, ownCPU), max(into.own.peak, own.peak)}
	into.engine = usage{append(into.engine.cpu, max(0, cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()-ownCPU)), max(into.engine.peak, engine.peak)}
	if p.requests != nil {
		into.requests = append(into.requests, p.requests()-before)
	}
	return string(out), err
}

// watch follows the processes of one executable. The kernel's account of a finished process
// includes its children, so it cannot tell a provider from the engine.
type watch struct {
	executable string
	cpu        map[string]time.Duration
	peak       int64
}

func (p *project) watch(executable string) *watch {
	p.b.Helper()
	if executable == "" {
		return &watch{}
	}
	resolved, err := filepath.EvalSymlinks(executable)
	check(p.b, err)
	return &watch{executable: resolved, cpu: map[string]time.Duration{}}
}

// look reads the sandbox's processes. Any of them may end meanwhile.
func look(watches ...*watch) {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		executable, err := os.Readlink(process + "/exe")
		for _, w := range watches {
			if err == nil && executable == w.executable {
				w.read(process)
			}
		}
	}
}

func (w *watch) read(process string) {
	// number returns the nth field after a mark in one of the process's files, or 0.
	number := func(text []byte, mark string, n int) int64 {
		_, rest, _ := strings.Cut(string(text), mark)
		fields := strings.Fields(rest)
		if len(fields) <= n {
			return 0
		}
		value, _ := strconv.ParseInt(fields[n], 10, 64)
		return value
	}
	const tick, userTime, systemTime = 10 * time.Millisecond, 11, 12
	stat, _ := os.ReadFile(process + "/stat")
	w.cpu[process] = max(w.cpu[process], tick*time.Duration(number(stat, ") ", userTime)+number(stat, ") ", systemTime)))
	status, _ := os.ReadFile(process + "/status")
	w.peak = max(w.peak, number(status, "VmHWM:", 0)<<10)
}
