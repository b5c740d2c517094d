package simtest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
)

func TestImageToRunningClone(t *testing.T) {
	t.Parallel()
	for _, version := range []int{8, 9} {
		s := simtest.Start(t, sim.Options{Version: version})
		s.Publish("https://images.invalid/a.img", simtest.QCOW2(1<<30))
		s.Do("POST /nodes/pve1/storage/local/download-url", "content=import", "filename=a.qcow2", "url=https://images.invalid/a.img")
		s.Do("POST /nodes/pve1/qemu", "vmid=900", "agent=1", "net0=virtio,bridge=vmbr0", "scsi0=local-lvm:0,import-from=local:import/a.qcow2")
		s.Do("POST /nodes/pve1/qemu/900/template")
		s.Do("POST /nodes/pve1/qemu/900/clone", "newid=100", "name=web")
		s.Do("PUT /nodes/pve1/qemu/100/resize", "disk=scsi0", "size=2G")
		s.Do("POST /nodes/pve1/qemu/100/status/start")
		s.Do("POST /nodes/pve1/qemu/100/migrate", "target=pve2", "online=1", "with-local-disks=1")
		g, _ := s.Guest(100)
		if !g.Running || g.Boots != 1 || g.Node != "pve2" || g.Config["scsi0"] != "local-lvm:vm-100-disk-0,size=2G" {
			t.Errorf("version %d: the clone is %+v", version, g)
		}
		if n := s.Count(`^POST .*/clone$`); n != 1 {
			t.Errorf("counted %d clones, want 1", n)
		}
	}
}

// witness keeps the errors of a test instead of failing it.
type witness struct {
	testing.TB
	errors []string
}

func (w *witness) Error(args ...any) { w.errors = append(w.errors, fmt.Sprint(args...)) }

func TestWrongRequestsFailTheTest(t *testing.T) {
	t.Parallel()
	if simtest.LoadSchema(t, 8) == nil {
		t.Skip("../shared is absent")
	}
	for want, request := range map[string][]string{
		"no such endpoint":       {"GET /cluster/ha/rules"},
		"is not simulated":       {"GET /cluster/backup"},
		"not defined in schema":  {"POST /nodes/pve1/qemu", "vmid=100", "ha-managed=1"},
		"type check":             {"POST /nodes/pve1/qemu", "vmid=100", "onboot=true"},
		"enumeration":            {"POST /nodes/pve1/qemu", "vmid=100", "bios=uefi"},
		"vmid: property is miss": {"POST /nodes/pve1/qemu"},
		"net0.tag: value must":   {"POST /nodes/pve1/qemu", "vmid=100", "net0=virtio,tag=5000"},
		"regex pattern":          {"PUT /nodes/pve1/qemu/100/resize", "disk=scsi0", "size=1GiB"},
	} {
		w := &witness{}
		t.Run(want, func(t *testing.T) {
			w.TB = t
			if _, err := simtest.Start(w, sim.Options{Version: 8}).Try(request[0], request[1:]...); err == nil {
				t.Error("the request succeeded")
			}
		})
		if len(w.errors) != 1 || !strings.Contains(w.errors[0], want) {
			t.Errorf("%v was reported as %q, want %q", request, w.errors, want)
		}
	}
}
