package sim_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
)

const (
	vms        = " /nodes/pve1/qemu"
	containers = " /nodes/pve1/lxc"
	debian     = "debian-13-standard_13.1-2_amd64.tar.zst"
)

// start serves a fast cluster with every kind of storage, an image and a container template.
func start(t *testing.T, version int) *simtest.Server {
	t.Helper()
	t.Parallel()
	return serve(t, version)
}

func serve(t *testing.T, version int) *simtest.Server {
	t.Helper()
	s := simtest.Start(t, sim.Options{Version: version, Scale: 0.002, Storages: []sim.Storage{
		{Name: "local"}, {Name: "thin", Type: sim.LVMThin}, {Name: "tank", Type: sim.ZFS}, {Name: "nfs", Type: sim.NFS},
	}})
	must(t, s.WriteVolume("pve1", "local:import/a.qcow2", simtest.QCOW2(1<<30)))
	s.Do("POST /nodes/pve1/aplinfo", "storage=local", "template="+debian)
	return s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, s *simtest.Server, want, request string, params ...string) {
	t.Helper()
	if _, err := s.Try(request, params...); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%s gave %v, want %q", request, err, want)
	}
}

func guest(t *testing.T, s *simtest.Server, id int) sim.Guest {
	t.Helper()
	must(t, s.Settle(t.Context()))
	g, ok := s.Guest(id)
	if !ok {
		t.Fatalf("there is no guest %d", id)
	}
	return g
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

// eventually repeats a request until its reply or error contains want.
func eventually(t *testing.T, s *simtest.Server, want, request string, params ...string) {
	t.Helper()
	var data json.RawMessage
	var err error
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if data, err = s.Try(request, params...); strings.Contains(string(data), want) || err != nil && strings.Contains(err.Error(), want) {
			return
		}
	}
	t.Fatalf("%s gave %s and %v, want %q", request, data, err, want)
}
