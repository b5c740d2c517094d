//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/testbed"
)

// diagnoses runs doctor, and compares its findings with entries such as "main.tf:3 error pool".
func (p *project) diagnoses(flags string, want ...string) result {
	p.t.Helper()
	r := p.try(append([]string{"doctor", "-json"}, strings.Fields(flags)...)...)
	var report struct {
		Findings []struct {
			Severity, Code, File, Message, Fix string
			Line                               int
		}
	}
	if err := json.Unmarshal([]byte(r.stdout), &report); err != nil || report.Findings == nil {
		p.t.Fatalf("no list of findings (%v):\n%s", err, r.all)
	}
	var got []string
	for _, f := range report.Findings {
		got = append(got, fmt.Sprintf("%s:%d %s %s", f.File, f.Line, f.Severity, f.Code))
	}
	if !slices.Equal(got, want) {
		p.t.Fatalf("got %q, want %q:\n%s", got, want, r.all)
	}
	if strings.Contains(strings.Join(want, " "), " error ") {
		return r.exits(1)
	}
	return r.exits(0)
}

func TestDoctorOfflineNeedsNothing(t *testing.T) {
	t.Parallel()
	p := newProject(t, "tofu", "https://127.0.0.1:1")
	p.env = append(p.env, "PATH=", "GUESTFORM_ENGINE=")
	p.write("variable \"ram\" { default = 2048 }\nresource \"guestform_machine\" \"a\" {\n  name = \"a\"\n  image = \"debian:13\"\n  memory = var.ram\n}\n")
	p.diagnoses("-offline", "main.tf:8 error size-unit")
	p.try("doctor", "-offline").exits(1).says("main.tf:8: error:", "[size-unit]", `Fix: Write "2048MiB"`)
	p.diagnoses("-offline -var ram=2G")
	p.diagnoses("-var=ram=2G", ":0 error engine", "main.tf:5 error connection")
	p.env = append(p.env, "TF_CLI_ARGS_plan=-var ram=2G")
	p.diagnoses("-offline")
	if entries, _ := os.ReadDir(p.dir); len(entries) != 1 {
		t.Errorf("doctor left files: %v", entries)
	}
}

func TestDoctorOnLibvirt(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.env = append(l.env, "GUESTFORM_ACCELERATOR=emulation")
	l.diagnoses("")
	l.run("doctor").says("OpenTofu v", "(libvirt ", "No problems found.")

	closed, err := os.MkdirTemp("", "closed-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(closed) })
	l.virsh("pool-define-as", "fast", "dir", "--target", filepath.Join(closed, "vms"))
	l.virsh("pool-build", "fast")
	l.set("storage = \"fast\"", l.blank("other", "storage = \"absent\"\nnetworks = [{ name = \"absent\" }]"))
	before := l.everything()
	l.diagnoses("", "main.tf:8 info pool", "main.tf:8 error pool-permissions", "main.tf:14 error pool", "main.tf:15 error network").says("sudo setfacl", closed)
	equal(t, "the host after doctor", l.everything(), before)
	if err := os.Chmod(closed, 0o711); err != nil {
		t.Fatal(err)
	}
	l.virsh("pool-start", "fast")
	l.set("storage = \"fast\"")
	l.diagnoses("")

	l.file("main.tf", `terraform {
  required_providers { libvirt = { source = "dmacvicar/libvirt" } }
}
resource "libvirt_volume" "a" { name = "a" }
resource "libvirt_domain" "a" { type = "kvm" }
`)
	l.env = append(l.env, "GUESTFORM_URL=https://127.0.0.1:1", "LIBVIRT_DEFAULT_URI="+l.daemon.URI)
	if strings.Contains(l.virsh("capabilities"), "<domain type='kvm'") {
		l.try("doctor").exits(1).says("main.tf:4: error:", "[pool]")
	} else {
		l.diagnoses("", "main.tf:4 error pool", "main.tf:5 error kvm")
	}

	t.Run("group", func(t *testing.T) {
		user := testbed.Session(t)
		p := &project{t: t, dir: user.Home, binary: user.Install(t, l.binary), command: user.Command}
		p.env = append(slices.Clip(user.Env), "GUESTFORM_ENGINE="+user.Install(t, l.engine), "GUESTFORM_URL="+l.daemon.URI)
		p.diagnoses("", ":0 error libvirt-group").says("sudo usermod -aG libvirt " + user.Name)
		// A second entry for the group lists the user, as usermod would, and leaves the first to the other tests.
		if out, err := exec.Command("sh", "-c", `echo "libvirt:x:$(getent group libvirt | cut -d: -f3):$0" >> /etc/group`, user.Name).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		p.diagnoses("", ":0 error libvirt-group").says("after this login began", "newgrp libvirt")
	})

	l.daemon.Stop()
	l.diagnoses("", "main.tf:4 error connection")
}

func TestDoctorAcceptsTheTokenFromSetup(t *testing.T) {
	simulated(t, func(c *cluster) {
		c.set(c.vm("vm", "ha = true\nstorage = \"nas\""), c.container("db", ""))
		before := c.writes()
		c.diagnoses("")
		equal(c.t, "writes", c.writes(), before)
	})
}
