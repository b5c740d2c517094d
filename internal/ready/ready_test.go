//go:build unix

package ready

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
)

const (
	logKernel   = "[    0.000000] Linux version 6.1.0 (gcc)\r\n"
	logStarted  = "Cloud-init v. 22.4.2 running 'init' at Mon, 01 Jan 2024 00:00:00 +0000. Up 20.10 seconds.\r\n"
	logFailure  = "2024-01-01 00:00:50,123 - util.py[WARNING]: Running module scripts-user (<module 'cloudinit.config.cc_scripts_user'>) failed\r\n"
	logFinished = "Cloud-init v. 22.4.2 finished at Mon, 01 Jan 2024 00:01:00 +0000. Datasource DataSourceNoCloud [seed=/dev/vdb].  Up 90.12 seconds\r\n"
)

// host has one machine, whose console gives a part at each look.
type host struct {
	machine.Driver
	m       machine.Machine
	console []string
	marked  bool
}

func (h *host) Get(context.Context, string) (machine.Machine, error) { return h.m, nil }

func (h *host) PowerState(context.Context, string) (machine.State, error) {
	return cmp.Or(h.m.State, machine.Running), nil
}

func (h *host) ConsoleLog(context.Context, string) (machine.ConsoleLog, error) {
	if h.console == nil {
		return nil, machine.ErrNoConsoleLog
	}
	return h, nil
}

func (h *host) Next(context.Context) (part []byte, _ error) {
	if len(h.console) > 0 {
		part, h.console = []byte(h.console[0]), h.console[1:]
	}
	return part, nil
}

func (h *host) MarkProvisioned(context.Context, string, machine.Sighting) error {
	h.marked = true
	return nil
}

// cluster records no console, and its machine's agent has result as cloud-init's.
type cluster struct {
	*host
	result  string
	failure error
}

func (c cluster) NoteAddresses(context.Context, string) error { return nil }

func (c cluster) ReadGuestFile(_ context.Context, _, path string) ([]byte, error) {
	if c.failure == nil && path != resultFile {
		return nil, fs.ErrNotExist
	}
	return []byte(c.result), c.failure
}

// gateway notes in a file when a login is admitted, and when that ends.
type gateway struct {
	*host
	events *os.File
}

func (g gateway) AdmitLogin(context.Context) (func(), error) {
	_, err := fmt.Fprint(g.events, "admitted ")
	return func() { fmt.Fprint(g.events, "done ") }, err
}

// outcome waits for half an hour at most, and returns "ready" or what the user is told.
func outcome(t *testing.T, driver machine.Driver, cond machine.Condition) string {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Minute)
	defer cancel()
	notes, err := Wait(ctx, driver, owner.Project{Dir: t.TempDir()}, "id", cond, nil)
	if err != nil {
		return "error: " + err.Error()
	} else if len(notes) > 0 {
		return "note: " + notes[0].Summary + ": " + notes[0].Detail
	}
	return "ready"
}

func TestOnlyAFinishedBootIsReady(t *testing.T) {
	for name, c := range map[string]struct {
		console []string
		m       machine.Machine
		// cluster is used where there is no console.
		cluster cluster
		want    string
		within  time.Duration
	}{
		"finished":         {console: []string{logKernel, "", logStarted, logFinished[:60], logFinished[60:]}, want: "ready", within: 2 * time.Second},
		"a failed script":  {console: []string{logStarted, logFailure, logFinished}, want: "error: cloud-init failed", within: time.Second},
		"no boot disk":     {console: []string{"SeaBIOS (version 1.16.2)\r\nNo bootable device.\r\n"}, want: "error: it did not boot"},
		"paused":           {console: []string{logKernel}, m: machine.Machine{State: machine.Paused}, want: "error: it was paused"},
		"powered off":      {console: []string{logKernel}, m: machine.Machine{State: machine.Stopped}, want: "error: it is stopped"},
		"never finished":   {console: []string{logStarted}, want: "error: gave up waiting for cloud-init after 30m0s", within: 30 * time.Minute},
		"no cloud-init":    {console: []string{logKernel, "\r\nlocalhost login: "}, want: "error: the guest never read its cloud-init seed", within: 61 * time.Second},
		"quiet cloud-init": {console: []string{logKernel, "\r\nweb login: "}, want: "error: gave up waiting", within: 30 * time.Minute},
		"switched off since": {
			console: []string{logKernel, "\r\nweb login: "}, m: machine.Machine{Provisioned: true}, want: "ready", within: 61 * time.Second,
		},
		"adopted": {console: []string{}, m: machine.Machine{Adopted: true}, want: `note: Machine "web" was started, and not waited for`},

		"the agent's result":  {cluster: cluster{result: `{"v1": {"datasource": "DataSourceNoCloud"}}`}, want: "ready"},
		"the agent's errors":  {cluster: cluster{result: `{"v1": {"datasource": "DataSourceNoCloud", "errors": ["runcmd"]}}`}, want: "error: cloud-init failed"},
		"another data source": {cluster: cluster{result: `{"v1": {"datasource": "DataSourceNone"}}`}, want: "error: the guest never read"},
		"half a result":       {cluster: cluster{result: `{"v1": {"datas`}, want: "error: gave up waiting for cloud-init after 30m0s", within: 30 * time.Minute},
		"no sign of life": {
			cluster: cluster{failure: errors.New("no agent")}, want: "error: gave up waiting for cloud-init after 10m0s without a sign", within: 11 * time.Minute,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := &host{m: c.m, console: c.console}
				h.m.Name, c.cluster.host = "web", h
				var driver machine.Driver = h
				if c.console == nil {
					driver = c.cluster
				}
				started := time.Now()
				got := outcome(t, driver, machine.WaitCloudInit)
				if took := time.Since(started); !strings.HasPrefix(got, c.want) || took > c.within || h.marked != (c.want == "ready") {
					t.Errorf("after %s, and marked as provisioned (%t): %s", took, h.marked, got)
				}
			})
		})
	}
}

func TestEachCheckOfSSHWaitsToBeAdmitted(t *testing.T) {
	for _, cond := range []machine.Condition{machine.WaitCloudInit, machine.WaitSSH} {
		dir := t.TempDir()
		t.Setenv("PATH", dir)
		events, err := os.OpenFile(filepath.Join(dir, "events"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
		if err := errors.Join(err, os.WriteFile(filepath.Join(dir, "ssh"), []byte("#!/bin/sh\nprintf 'ssh ' >>\"$PATH/events\"\n"), 0o755)); err != nil {
			t.Fatal(err)
		}
		address := netip.MustParseAddr("127.0.0.1")
		h := &host{console: []string{logStarted + logFinished}}
		h.m.ID, h.m.NICs, h.m.Addresses, h.m.SSH.Host = "id", []machine.NIC{{}}, []netip.Addr{address}, address
		got := outcome(t, gateway{h, events}, cond)
		order, err := os.ReadFile(events.Name())
		if err = errors.Join(err, events.Close()); err != nil || got != "ready" || string(order) != "admitted ssh done " {
			t.Errorf("%s: %s, after %q (%v)", cond, got, order, err)
		}
	}
}
