//go:build linux

package bench

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/provider/dialect/dialecttest"
	"github.com/guestform/guestform/internal/testbed"
)

// tutorial fills p with someone else's project for dmacvicar/libvirt 0.9, as n stopped VMs on h.
func (h *host) tutorial(p *project, source string, n int) *project {
	h.b.Helper()
	p.requests = h.requests
	check(h.b, os.CopyFS(p.dir, os.DirFS(source)))
	for _, edit := range [][3]string{
		{"versions.tf", "qemu:///system", h.counted},
		{"main.tf", `"kvm"`, `"qemu"`},
		{"main.tf", "running = true", "running = false"},
	} {
		text, err := os.ReadFile(filepath.Join(p.dir, edit[0]))
		if err != nil || !strings.Contains(string(text), edit[1]) {
			h.b.Fatalf("the tutorial's %s lacks %s (%v)", edit[0], edit[1], err)
		}
		p.file(edit[0], "%s", strings.ReplaceAll(string(text), edit[1], edit[2]))
	}
	p.file("key.pub", "%s", publicKey)
	p.file("terraform.tfvars", "vm_count = %d\nbase_image_path = %q\nssh_public_key_path = \"key.pub\"\n", n, testbed.BlankImage(h.b, 1<<30))
	p.run("init")
	return p
}

// BenchmarkLibvirtDialect plans a project that was written for dmacvicar/libvirt.
func BenchmarkLibvirtDialect(b *testing.B) {
	const machines = 50
	source := dialecttest.Shared(b, "tutorials", "libvirt-0.9-count")
	s, upstream := newSheet(b), libvirtPeer()
	var ours, theirs struct{ apply, plan series }
	for b.Loop() {
		h := newHost(b)
		p := h.tutorial(ourProject(b), source, machines)
		p.apply(&ours.apply)
		p.plan(&ours.plan)
		h.has(machines)
		h.Stop()

		if upstream.given() {
			h = newHost(b)
			p = h.tutorial(upstream.project(b), source, machines)
			p.apply(&theirs.apply)
			p.plan(&theirs.plan)
			h.has(machines)
			h.Stop()
		}
	}
	s.row("Apply 50", "guestform", ours.apply)
	s.row("", upstream.String(), theirs.apply)
	s.row("No-change plan of 50", "guestform", ours.plan)
	s.row("", upstream.String(), theirs.plan)
	s.faster("No-change plan of 50", ours.plan, theirs.plan, upstream, 5)
	s.report("libvirt-dialect", libvirtVersion(b))
}
