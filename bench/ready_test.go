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

// boot is when a guest's console first said something, and when it said that cloud-init had finished.
type boot struct{ began, ready time.Time }

// watchBoot reads the console's file beside the daemon, until the guest is ready or stop is closed.
func (h *host) watchBoot(stop <-chan struct{}) (seen boot) {
	finished := regexp.MustCompile(`Cloud-init v\. \S+ finished at`)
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
		if finished.Match(text) {
			seen.ready = now
			return seen
		}
	}
}

// BenchmarkReady boots one VM, and measures how long after cloud-init's end the apply returns.
func BenchmarkReady(b *testing.B) {
	s, image := newSheet(b), testbed.BootableImage(b)
	var apply series
	var boots, lags samples
	var accelerator string
	for b.Loop() {
		h := newHost(b)
		p := ourProject(b, "GUESTFORM_URL="+h.counted)
		p.requests = h.requests
		p.require("guestform", "guestform/guestform")
		p.file("main.tf", "resource \"guestform_machine\" \"vm\" {\n  name  = \"vm\"\n  image = %q\n}\n", image)
		p.run("init")
		stop, watched := make(chan struct{}), make(chan boot, 1)
		go func() { watched <- h.watchBoot(stop) }()
		out, err := p.attempt(&apply, "apply", "-auto-approve")
		returned := time.Now()
		close(stop)
		seen := <-watched
		if err != nil || seen.ready.IsZero() {
			b.Fatalf("the guest did not become ready (%v):\n%s", err, out)
		}
		p.run("ssh", "vm", "--", "test", "-s", "/run/cloud-init/result.json")
		boots, lags = append(boots, seen.ready.Sub(seen.began)), append(lags, returned.Sub(seen.ready))
		if accelerator = "under emulation"; strings.Contains(h.Virsh(b, "dumpxml", "vm"), "<domain type='kvm'") {
			accelerator = "with KVM"
		}
		h.Stop()
	}
	s.row("Apply one running VM", "guestform", apply)
	s.row("Of that, its boot", "the guest", series{time: boots})
	s.atMost("From ready until `apply` returns", lags.median().Seconds(), 2, " s")
	s.atMost("The same, against the boot", 100*lags.over(boots), 5, "%")
	s.report("ready", fmt.Sprintf("%s, QEMU %s %s", libvirtVersion(b), version(b, "qemu-system-x86_64", "--version"), accelerator))
}
