package simtest

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/proxmox/sim"
)

// ReadTranscripts returns the exchanges in an archive of recordings, by names such as "clone.pve9".
func ReadTranscripts[Exchange any](t testing.TB, path string) map[string][]Exchange {
	t.Helper()
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	all := map[string][]Exchange{}
	for archive := tar.NewReader(unpacked); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return all
		} else if err != nil {
			t.Fatal(err)
		}
		name := strings.TrimSuffix(header.Name, ".jsonl")
		for lines := json.NewDecoder(archive); lines.More(); {
			var e Exchange
			if err := lines.Decode(&e); err != nil {
				t.Fatalf("%s:%d: %v", name, len(all[name])+1, err)
			}
			all[name] = append(all[name], e)
		}
	}
}

// timing is what a recorded exchange says about time.
type timing struct {
	Method, Path string
	Status, MS   int
	Body         json.RawMessage
}

// task returns the node and the type of the task that the request started, and when
// its process began, by the node's uptime.
func (e timing) task() (node, kind string, began time.Duration) {
	var reply struct{ Data string }
	_ = json.Unmarshal(e.Body, &reply) // any other reply has no task
	fields := strings.Split(reply.Data, ":")
	if fields[0] != "UPID" {
		return "", "", 0
	}
	ticks, _ := strconv.ParseInt(fields[3], 16, 64) // Proxmox wrote it
	return fields[1], fields[5], time.Duration(ticks) * 10 * time.Millisecond
}

// RecordedPace works out how long things took in the recordings of the cluster's version.
// Each figure is a median, the lower of two, over the recordings of one request at a time.
//
// Proxmox gives a task's end only to the second. So its time is that from the start of its
// process to the start of the next task's, less the requests in between.
func RecordedPace(t testing.TB, c *sim.Cluster, path string) sim.Pace {
	t.Helper()
	requests, tasks := map[string][]time.Duration{}, map[string][]time.Duration{}
	for name, transcript := range ReadTranscripts[timing](t, path) {
		if !strings.HasSuffix(name, fmt.Sprint(".pve", c.Version())) || strings.HasPrefix(name, "clone-concurrent.") || strings.HasPrefix(name, "nextid-race.") {
			continue
		}
		var lastNode, lastKind string
		var clock time.Duration
		for _, e := range transcript {
			took := time.Duration(e.MS) * time.Millisecond
			path, _ := url.PathUnescape(e.Path) // one that cannot be read has no endpoint
			if endpoint := c.Endpoint(e.Method, path); endpoint != "" && e.Status == http.StatusOK {
				requests[endpoint], requests[""] = append(requests[endpoint], took), append(requests[""], took)
			}
			clock += took
			if node, kind, began := e.task(); kind != "" {
				if node == lastNode && began > clock {
					tasks[lastKind] = append(tasks[lastKind], began-clock)
				}
				lastNode, lastKind, clock = node, kind, began
			}
		}
	}
	pace := sim.Pace{Requests: medians(requests), Tasks: medians(tasks)}
	// This request does nothing but make a volume.
	pace.Allocation = pace.Requests["POST /nodes/{node}/storage/{storage}/content"]
	return pace
}

func medians(samples map[string][]time.Duration) map[string]time.Duration {
	middle := map[string]time.Duration{}
	for name, all := range samples {
		middle[name] = slices.Sorted(slices.Values(all))[(len(all)-1)/2]
	}
	return middle
}
