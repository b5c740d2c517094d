package sim_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/sim"
)

func TestFaults(t *testing.T) {
	for _, c := range []struct {
		fault   sim.Fault
		want    string
		happens bool
	}{
		{sim.Unreachable, "595 Connection refused", false},
		{sim.TimeoutLost, "596", false}, {sim.TimeoutDone, "596", true}, {sim.TimeoutLate, "596", true},
		{sim.DropLost, "EOF", false}, {sim.DropDone, "EOF", true}, {sim.DropLate, "EOF", true},
		{sim.LockTimeout, "500 unable to create VM 100 - can't lock file", false},
		{sim.StorageLock, "task failed: unable to create VM 100 - cfs-lock 'storage-nfs'", false},
		{sim.NoWorker, "500 got no worker upid", false},
	} {
		t.Run(string(c.fault), func(t *testing.T) {
			s := start(t, 9)
			must(t, s.Inject(sim.Rule{Match: "^POST .*/qemu$", Faults: []sim.Fault{c.fault}, Skip: 1, Times: 1}))
			s.Do("POST"+vms, "vmid=101")
			refused(t, s, c.want, "POST"+vms, "vmid=100", "scsi0=nfs:1")
			must(t, s.Settle(t.Context()))
			_, exists := s.Guest(100)
			equal(t, "the VM exists", exists, c.happens)
			equal(t, "its disk exists", slices.ContainsFunc(s.Volumes(), func(v sim.Volume) bool { return v.Owner == 100 }), c.happens)
			s.Do("POST"+vms, "vmid=102")
			equal(t, "the count of faults", s.Injected()[c.fault], 1)
		})
	}
}

func TestFaultRateIsSeeded(t *testing.T) {
	t.Parallel()
	run := func() string {
		s := serve(t, 9)
		must(t, s.Inject(sim.Rule{Rate: 0.2, Faults: []sim.Fault{sim.Unreachable, sim.NoWorker}}))
		var pattern string
		for range 50 {
			_, err := s.Try("GET /version")
			pattern += map[bool]string{true: ".", false: "x"}[err == nil]
		}
		return pattern
	}
	first := run()
	if n := strings.Count(first, "x"); n < 4 || n > 18 {
		t.Errorf("%d of 50 requests failed at a rate of 0.2", n)
	}
	equal(t, "the second run", run(), first)
}

func TestNodesAndQuorum(t *testing.T) {
	s := start(t, 9)
	s.Do("POST /nodes/pve2/qemu", "vmid=100", "onboot=1", "start=1")
	must(t, s.SetNodeState("pve2", sim.Dead))
	refused(t, s, "595", "GET /nodes/pve2/qemu/100/config")
	equal(t, "running on a dead node", guest(t, s, 100).Running, false)
	s.Do("POST"+vms, "vmid=101")
	s.SetQuorum(false)
	refused(t, s, "no quorum", "POST"+vms, "vmid=102")
	s.SetQuorum(true)
	must(t, s.SetNodeState("pve2", sim.Online))
	equal(t, "running after the node's return", guest(t, s, 100).Running, true)
}

func TestChangesByHand(t *testing.T) {
	s := start(t, 8)
	s.Do("POST"+vms, "vmid=100", "name=mine", "scsi0=thin:1")
	must(t, s.Move(100, "pve3"))
	refused(t, s, "does not exist", "GET"+vms+"/100/config")
	s.Do("POST /nodes/pve3/qemu/100/status/start")
	must(t, s.Configure(100, map[string]string{"lock": "backup"}))
	refused(t, s, "VM is locked (backup)", "PUT /nodes/pve3/qemu/100/config", "cores=2")
	eventually(t, s, `"name":"mine"`, "GET /cluster/resources", "type=vm")

	s.FreezeStats(true)
	must(t, s.Recycle(100))
	eventually(t, s, `"name":"mine"`, "GET /cluster/resources", "type=vm")
	s.FreezeStats(false)
	eventually(t, s, `"name":"stranger"`, "GET /cluster/resources", "type=vm")
	equal(t, "the old disk exists", slices.ContainsFunc(s.Volumes(), func(v sim.Volume) bool { return v.Owner == 100 }), false)
}
