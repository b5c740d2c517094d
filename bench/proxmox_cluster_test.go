//go:build linux

package bench

import (
	"bufio"
	"cmp"
	"context"

	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
)

const (
	realClusterURL = "GUESTFORM_TEST_PVE_URL"
	transcripts    = "../internal/proxmox/sim/testdata/transcripts.tar.gz"
)

// cluster is a Proxmox cluster with a template to clone.
type cluster struct {
	b     *testing.B
	login api.Config
	admin *api.Client
	// name says what it is, for the report.
	name, node, storage string
	// template is an id, and those after it are free. prefix starts the name of each clone.
	template int
	prefix   string
	// counted is a URL that leads there through a relay, which counts the requests.
	counted string

	mu    sync.Mutex
	calls map[string]int
}

// newCluster returns the cluster that the environment names, or else a simulated one like that
// of the recordings, at their pace.
func newCluster(b *testing.B) *cluster {
	b.Helper()
	if os.Getenv(realClusterURL) == "" {
		c, server := simulatedCluster(b, 1)
		server.SetPace(simtest.RecordedPace(b, server, transcripts))
		c.name += ", with the recorded latencies"
		return c
	}
	return joinCluster(b, "Proxmox VE", os.Getenv("GUESTFORM_TEST_PVE_STORAGE"), api.Config{
		Endpoints: []string{os.Getenv(realClusterURL)}, Token: os.Getenv("GUESTFORM_TEST_PVE_TOKEN"),
		Fingerprint: os.Getenv("GUESTFORM_TEST_PVE_FINGERPRINT"), CAFile: os.Getenv("GUESTFORM_TEST_PVE_CA_FILE"),
	})
}

// simulatedCluster returns two nodes with directory storage, whose delays are multiplied by scale.
func simulatedCluster(b *testing.B, scale float64) (*cluster, *sim.Cluster) {
	b.Helper()
	server, err := sim.New(sim.Options{Scale: scale, Nodes: []sim.Node{{Name: "pve1"}, {Name: "pve2"}}, Storages: []sim.Storage{{Name: "local"}}})
	check(b, err)
	b.Cleanup(server.Close)
	listener, err := server.Listen("pve1", "127.0.0.1:0")
	check(b, err)
	b.Cleanup(func() { _ = listener.Close() })
	login := api.Config{Endpoints: []string{listener.URL}, Token: server.Token(), Fingerprint: listener.Fingerprint}
	return joinCluster(b, "The simulator of Proxmox VE", "local", login), server
}

func joinCluster(b *testing.B, name, storage string, login api.Config) *cluster {
	b.Helper()
	admin, err := api.New(login)
	check(b, err)
	release, err := admin.Version(b.Context())
	check(b, err)
	c := &cluster{
		b: b, login: login, admin: admin, name: fmt.Sprint(name, " ", release), storage: cmp.Or(storage, "local-lvm"),
		template: 800_000 + 100*rand.N(1000), prefix: fmt.Sprintf("gfbench-%06x-", rand.N(1<<24)), calls: map[string]int{},
	}
	for _, node := range c.list("/nodes") {
		if node["status"] == "online" && (c.node == "" || node["node"] < c.node) {
			c.node = node["node"]
		}
	}
	c.makeTemplate()
	c.listen()
	return c
}

func (c *cluster) list(path string) []api.Object {
	c.b.Helper()
	entries, err := api.Get[[]api.Object](context.Background(), c.admin, path, nil)
	check(c.b, err)
	return entries
}

// makeTemplate makes one as people do: with a disk, a cloud-init drive and a NIC.
func (c *cluster) makeTemplate() {
	c.b.Helper()
	ctx, vms, id := context.Background(), api.Path("nodes", c.node, "qemu"), strconv.Itoa(c.template)
	check(c.b, c.admin.Run(ctx, http.MethodPost, vms, api.Params{
		"vmid": id, "name": "gfbench-template", "scsi0": c.storage + ":1", "ide2": c.storage + ":cloudinit", "net0": "virtio,bridge=vmbr0",
		"boot": "order=scsi0", "ostype": "l26", "scsihw": "virtio-scsi-single", "serial0": "socket", "memory": "512",
	}))
	c.b.Cleanup(func() {
		c.sweep()
		check(c.b, c.admin.Run(ctx, http.MethodDelete, vms+api.Path(id), nil))
	})
	check(c.b, c.admin.Run(ctx, http.MethodPost, vms+api.Path(id, "template"), nil))
}

// cloneAndGrow does what no client can do without, with the engine's parallelism, and measures it.
func (c *cluster) cloneAndGrow(n int, into *series) {
	c.b.Helper()
	ctx, start := c.b.Context(), time.Now()
	run := func(method string, id int, action string, params api.Params) error {
		return c.admin.Repeat(ctx, func() error {
			return c.admin.Run(ctx, method, api.Path("nodes", c.node, "qemu", strconv.Itoa(id), action), params)
		})
	}
	var all errgroup.Group
	all.SetLimit(engine.DefaultParallelism)
	for i := range n {
		all.Go(func() error {
			id := c.template + 1 + i
			if err := run(http.MethodPost, c.template, "clone", api.Params{"newid": strconv.Itoa(id), "name": fmt.Sprint(c.prefix, i), "full": "1"}); err != nil {
				return err
			}
			return run(http.MethodPut, id, "resize", api.Params{"disk": "scsi0", "size": "2G"})
		})
	}
	check(c.b, all.Wait())
	into.time = append(into.time, time.Since(start))
	c.has(n)
	c.sweep()
}

// clones returns the ids of the guests that bear the prefix.
func (c *cluster) clones() (ids []string) {
	c.b.Helper()
	for _, vm := range c.list(api.Path("nodes", c.node, "qemu")) {
		if strings.HasPrefix(vm["name"], c.prefix) {
			ids = append(ids, vm["vmid"])
		}
	}
	return ids
}

// has fails unless there are n clones.
func (c *cluster) has(n int) {
	c.b.Helper()
	if ids := c.clones(); len(ids) != n {
		c.b.Fatalf("the cluster has %d clones, and should have %d", len(ids), n)
	}
}

// sweep deletes the clones from a real cluster, which outlives the benchmark.
func (c *cluster) sweep() {
	c.b.Helper()
	if c.admin.URL() != realCluster() {
		return
	}
	for _, id := range c.clones() {
		ctx := context.Background()
		check(c.b, c.admin.Repeat(ctx, func() error {
			return c.admin.Run(ctx, http.MethodDelete, api.Path("nodes", c.node, "qemu", id), api.Params{"purge": "1"})
		}))
	}
}

func realCluster() string {
	endpoint, _ := api.ParseEndpoint(os.Getenv(realClusterURL)) // empty if there is none
	return endpoint
}

// listen starts the relay. It passes bytes, since a proxy would lose the errors in the status line.
func (c *cluster) listen() {
	c.b.Helper()
	trust, err := c.login.TLS()
	check(c.b, err)
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: donor.TLS.Certificates})
	check(c.b, err)
	c.b.Cleanup(func() { _ = listener.Close() })
	c.counted = "https://" + listener.Addr().String()
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go c.relay(client, trust)
		}
	}()
}

// relay ends at any error, which the client then reports.
func (c *cluster) relay(client net.Conn, trust *tls.Config) {
	defer client.Close()
	node, err := tls.Dial("tcp", strings.TrimPrefix(c.admin.URL(), "https://"), trust)
	if err != nil {
		return
	}
	defer node.Close()
	go func() {
		_, _ = io.Copy(client, node)
		_ = client.Close()
	}()
	for stream := bufio.NewReader(io.TeeReader(client, node)); ; {
		request, err := http.ReadRequest(stream)
		if err != nil {
			return
		}
		c.mu.Lock()
		c.calls[purpose(request)]++
		c.mu.Unlock()
		if _, err := io.Copy(io.Discard, request.Body); err != nil {
			return
		}
	}
}

// purposes name the kinds of request, by the first pattern that matches.
var purposes = []struct {
	name    string
	pattern *regexp.Regexp
}{
	{"Clone", regexp.MustCompile(`/clone$`)},
	{"Write a configuration", regexp.MustCompile(`^P.*/config$`)},
	{"Grow a disk", regexp.MustCompile(`/resize$`)},
	{"Upload or delete a seed", regexp.MustCompile(`/upload$|^DELETE .*/content/`)},
	{"Read a configuration", regexp.MustCompile(`/config$`)},
	{"Ask after tasks", regexp.MustCompile(`/tasks`)},
	{"Others", regexp.MustCompile(``)},
}

func purpose(r *http.Request) string {
	for _, p := range purposes {
		if p.pattern.MatchString(r.Method + " " + r.URL.Path) {
			return p.name
		}
	}
	return ""
}

func (c *cluster) requests() (total int) {
	for _, n := range c.profile() {
		total += n
	}
	return total
}

// profile returns the requests so far, in the order of purposes.
func (c *cluster) profile() (counts []int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range purposes {
		counts = append(counts, c.calls[p.name])
	}
	return counts
}
