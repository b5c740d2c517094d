//go:build linux

package bench

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/guestform/guestform/internal/testbed"
)

const page = "../docs/performance.md"

func TestMain(m *testing.M) {
	// With no benchmark to run, nothing needs the sandbox.
	if flag.Parse(); flag.Lookup("test.bench").Value.String() != "" && realCluster() != "" {
		// The sandbox has no route to a real cluster, and the other benchmarks need the sandbox.
		_ = flag.Set("test.bench", "^BenchmarkProxmoxFleet$")
		if binary, err := built(); err == nil {
			defer os.RemoveAll(filepath.Dir(binary))
		}
	} else if flag.Lookup("test.bench").Value.String() != "" {
		testbed.Main(m)
	}
	m.Run()
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// output runs cmd, which must succeed.
func output(b *testing.B, cmd *exec.Cmd) string {
	b.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		b.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// built is the product. Its folder goes with the sandbox.
var built = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("", "guestform-bench-")
	if err != nil {
		return "", err
	}
	binary := filepath.Join(dir, "guestform")
	cmd := exec.Command("go", "build", "-o", binary, "../cmd/guestform")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return binary, nil
})

// product returns the path of guestform.
func product(b *testing.B) string {
	b.Helper()
	binary, err := built()
	check(b, err)
	return binary
}

// version returns the first version number that a tool prints.
func version(b *testing.B, tool string, args ...string) string {
	b.Helper()
	return regexp.MustCompile(`\d+(\.\d+)+`).FindString(output(b, exec.Command(testbed.Need(b, tool), args...)))
}

// hardware describes this machine, and how busy it is.
func hardware(b *testing.B) string {
	b.Helper()
	field := func(file, pattern string) string {
		text, err := os.ReadFile(file)
		check(b, err)
		if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
			return string(match[1])
		}
		return "unknown"
	}
	return fmt.Sprintf("%d cores of %s, at a load of %s beforehand",
		runtime.NumCPU(), field("/proc/cpuinfo", `model name\s*: (.*)`), field("/proc/loadavg", `^(\S+)`))
}

// report prints a benchmark's figures. With RECORD=1 they also replace its section of the page.
func report(b *testing.B, section, figures string) {
	b.Helper()
	fmt.Printf("\n%s\n\n", figures)
	if os.Getenv("GUESTFORM_BENCH_RECORD") != "1" {
		return
	}
	text, err := os.ReadFile(page)
	check(b, err)
	start, end := "<!-- "+section+" -->\n", "\n<!-- /"+section+" -->"
	before, rest, _ := strings.Cut(string(text), start)
	_, after, found := strings.Cut(rest, end)
	if !found {
		b.Fatalf("%s has no place for the figures: add the lines %q and %q, with one between", page, start, end)
	}
	check(b, os.WriteFile(page, []byte(before+start+figures+end+after), 0o644))
}
