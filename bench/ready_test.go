//go:build linux

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/testbed"
)

// boot is when a guest's console first said something, when it said that cloud-init had
// finished, and when it had the guest's report of the result.
type boot struct{ began, ready, reported time.Time }

// watchBoot reads the console's file beside the daemon, until the guest has reported or stop is closed.
func (h *host) watchBoot(stop <-chan struct{}) (seen boot) {
	finished, report := regexp.MustCompile(`Cloud-init v\. \S+ finished at`), regexp.MustCompile(`guestform<.* state done>`)
	for read, tick := int64(0), time.Tick(10*time.Millisecond); ; {
		select {
		case <-stop:
			return seen
		case <-tick:
		}
		logs, _ := filepath.Glob(h.HostPath("/var/lib/libvirt/images/*-console-*.log"))
		if len(logs) == 0 {
			continue
		}
		if info, err := os.Stat(logs[0]); err != nil || info.Size() == read {
			continue
		}
		now := time.Now()
		text, _ := os.ReadFile(logs[0]) // the next look tries again
		if read = int64(len(text)); seen.began.IsZero() {
			seen.began = now
		}
		if seen.ready.IsZero() && finished.Match(text) {
			seen.ready = now
		}
		if report.Match(text) {
			seen.reported = now
			return seen
		}
	}
}

// BenchmarkReady boots one VM, and measures how long after cloud-init's end the apply returns.
func BenchmarkReady(b *testing.B) {
	s, image := newSheet(b), testbed.BootableImage(b)
	var apply series
	var boots, lags, reports, checks samples
	var accelerator string
	for b.Loop() {
		h := newHost(b)
		p := ourProject(b, "GUESTFORM_URL="+h.counted)
		p.requests = h.requests
		p.native()
		p.file("main.tf", "resource \"guestform_machine\" \"vm\" {\n  name  = \"vm\"\n  image = %q\n}\n", image)
		p.run("init")
		stop, watched := make(chan struct{}), make(chan boot, 1)
		go func() { watched <- h.watchBoot(stop) }()
		out, err := p.attempt(&apply, "apply", "-auto-approve")
		returned := time.Now()
		close(stop)
		seen := <-watched
		if err != nil || seen.ready.IsZero() || seen.reported.IsZero() {
			b.Fatalf("the guest did not become ready (%v):\n%s", err, out)
		}
		p.run("ssh", "vm", "--", "test", "-s", "/run/cloud-init/result.json")
		boots, lags = append(boots, seen.ready.Sub(seen.began)), append(lags, returned.Sub(seen.ready))
		reports, checks = append(reports, seen.reported.Sub(seen.ready)), append(checks, returned.Sub(seen.reported))
		if accelerator = "under emulation"; strings.Contains(h.Virsh(b, "dumpxml", "vm"), "<domain type='kvm'") {
			accelerator = "with KVM"
		}
		h.Stop()
	}
	s.row("Apply one running VM", "guestform", apply)
	s.row("Of that, its boot", "the guest", series{time: boots})
	s.row("Then its report of the result", "the guest", series{time: reports})
	s.row("Then the SSH check, the state and the table", "both", series{time: checks})
	s.atMost("From ready until `apply` returns", lags.median().Seconds(), 2, " s")
	s.atMost("The same, against the boot", 100*lags.over(boots), 5, "%")
	s.report("ready", fmt.Sprintf("%s, QEMU %s %s", libvirtVersion(b), version(b, "qemu-system-x86_64", "--version"), accelerator))
}
