package sim_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
)

// cloneAtOnce returns how long n clones take at the recorded pace, on a fake clock, and how many are made.
func cloneAtOnce(t *testing.T, storage string, n int) (took time.Duration, made int) {
	synctest.Test(t, func(t *testing.T) {
		c, err := sim.New(sim.Options{Scale: 1, Storages: []sim.Storage{{Name: "local"}, {Name: "shared", Shared: true}}})
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		post := func(path, form string) {
			request, reply := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/api2/json/nodes/pve1/qemu"+path, strings.NewReader(form)), httptest.NewRecorder()
			request.Header.Set("Authorization", "PVEAPIToken="+c.Token())
			if c.Handler("pve1").ServeHTTP(reply, request); reply.Code != http.StatusOK {
				t.Errorf("POST %s: %s", path, reply.Body)
			}
		}
		settle := func() {
			if err := c.Settle(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		post("", fmt.Sprintf("vmid=9000&template=1&scsi0=%s:1&ide2=%[1]s:cloudinit", storage))
		settle()
		c.SetPace(simtest.RecordedPace(t, c, transcripts))
		started := time.Now()
		var all sync.WaitGroup
		for i := range n {
			all.Go(func() { post("/9000/clone", fmt.Sprint("newid=", 100+i)) })
		}
		all.Wait()
		settle()
		took, made = time.Since(started), len(c.Guests())-1
	})
	return took, made
}

// The pace comes from recordings of one request at a time, so those of many at once can check it.
func TestThePaceAgreesWithTheRecordedBursts(t *testing.T) {
	var recorded time.Duration
	for _, e := range simtest.ReadTranscripts[struct {
		Note string
		MS   int
	}](t, transcripts)["clone-concurrent.pve9"] {
		if e.Note == "12 at once, full=0" {
			recorded = max(recorded, time.Duration(e.MS)*time.Millisecond)
		}
	}
	// The last request's task was still to run when the recording's clock stopped.
	if took, made := cloneAtOnce(t, "local", 12); made != 12 || took < recorded || took > recorded+time.Second {
		t.Errorf("%d of 12 clones were made in %s, and in the recording the last was accepted after %s", made, took, recorded)
	}
	if _, made := cloneAtOnce(t, "shared", 150); made == 150 {
		t.Error("no clone timed out on the lock of a shared storage")
	}
}
