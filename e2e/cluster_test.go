//go:build linux

package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
	"github.com/guestform/guestform/internal/testbed"
)

// cluster is a project on Proxmox, which it inspects through the API as an
// administrator would.
type cluster struct {
	*project
	// sim is nil on a real cluster.
	sim   *simtest.Server
	admin *api.Client
	nodes []string
	// image is a blank disk that no other test has, and archive a container template.
	image, archive string
	// prefix keeps this test's names apart from everything else on a real cluster.
	prefix string
}

// engineFor spreads the two engines over the two versions.
func engineFor(version int) string { return map[int]string{8: "terraform", 9: "tofu"}[version] }

// simulated runs test on a fresh Proxmox 8 and 9, with the token that
// `guestform proxmox setup` makes there.
func simulated(t *testing.T, test func(c *cluster)) {
	t.Parallel()
	for _, version := range []int{8, 9} {
		t.Run(fmt.Sprint("pve", version), func(t *testing.T) {
			t.Parallel()
			test(simulate(t, version, nil))
		})
	}
}

// simulate returns a project on a fresh simulator, which tells observe of each request.
func simulate(t *testing.T, version int, observe func(sim.Request)) *cluster {
	t.Helper()
	server := simtest.Start(t, sim.Options{Version: version, InventDownloads: true, Observe: observe, Storages: []sim.Storage{
		{Name: "local", Content: []string{"iso", "vztmpl"}}, {Name: "local-lvm", Type: sim.LVMThin}, {Name: "nas", Type: sim.NFS, Content: []string{"images", "rootdir"}},
	}})
	c := newCluster(t, engineFor(version), api.Config{Endpoints: []string{server.URL}, Token: server.Token(), CAFile: server.CAFile})
	c.sim, c.archive = server, "local:vztmpl/debian-12-test_12.0-1_amd64.tar.gz"
	for _, node := range c.nodes {
		if err := server.WriteVolume(node, c.archive, []byte("\x1f\x8b")); err != nil {
			t.Fatal(err)
		}
	}
	// The system trusts the cluster's certificate, so that a URL and a token are enough.
	c.env = append(c.env, "SSL_CERT_FILE="+server.CAFile)
	user := c.env
	c.env = append(user[:len(user):len(user)], "GUESTFORM_PASSWORD="+server.Password())
	_, token, _ := strings.Cut(c.run("proxmox", "setup", "-ha").stdout, "GUESTFORM_TOKEN=")
	token, _, _ = strings.Cut(token, "\n")
	c.env = append(user, "GUESTFORM_TOKEN="+strings.Trim(token, "'"))
	return c
}

// allowNetworks widens the simulator's token, as `proxmox setup -networks` does.
func (c *cluster) allowNetworks() {
	c.t.Helper()
	user := c.env
	c.env = append(slices.Clone(user), "GUESTFORM_TOKEN=", "GUESTFORM_PASSWORD="+c.sim.Password())
	c.run("proxmox", "setup", "-networks")
	c.env = user
}

// anywhere is simulated, unless the GUESTFORM_TEST_PVE_ variables name a real
// cluster to run test on. CONTRIBUTING.md lists them.
func anywhere(t *testing.T, test func(c *cluster)) {
	url := os.Getenv(realClusterURL)
	if url == "" {
		simulated(t, test)
		return
	}
	login := api.Config{
		Endpoints: []string{url}, Token: os.Getenv("GUESTFORM_TEST_PVE_TOKEN"),
		Fingerprint: os.Getenv("GUESTFORM_TEST_PVE_FINGERPRINT"), CAFile: os.Getenv("GUESTFORM_TEST_PVE_CA_FILE"),
	}
	c := newCluster(t, "tofu", login)
	c.env = append(c.env, "GUESTFORM_TOKEN="+login.Token, "GUESTFORM_FINGERPRINT="+login.Fingerprint, "GUESTFORM_CA_FILE="+login.CAFile)
	c.archive = os.Getenv("GUESTFORM_TEST_PVE_CONTAINER")
	t.Cleanup(func() {
		// The state holds only what this test made, its template included.
		if r := c.try("destroy", "-auto-approve"); r.code != 0 {
			t.Errorf("guests named %s* may be left on the cluster:\n%s", c.prefix, r.all)
		}
	})
	test(c)
}

func newCluster(t *testing.T, engine string, login api.Config) *cluster {
	t.Helper()
	admin, err := api.New(login)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(admin.Close)
	c := &cluster{project: newProject(t, engine, login.Endpoints[0]), admin: admin, prefix: "gf" + strings.ToLower(rand.Text()[:6]) + "-"}
	for _, node := range c.list("/nodes", nil) {
		if node["status"] == "online" {
			c.nodes = append(c.nodes, node["node"])
		}
	}
	slices.Sort(c.nodes)
	c.image = filepath.Join(c.home, "blank.qcow2")
	c.exec(testbed.Need(t, "qemu-img"), "create", "-q", "-f", "qcow2", c.image, "16M").exits(0)
	c.exec("qemu-io", "-c", fmt.Sprintf("write -P %d %dk 4k", c.prefix[2], int(c.prefix[3])*int(c.prefix[4])/4*4), c.image).exits(0)
	return c
}

func (c *cluster) list(path string, params api.Params) []api.Object {
	c.t.Helper()
	entries, err := api.Get[[]api.Object](c.t.Context(), c.admin, path, params)
	if err != nil {
		c.t.Fatal(err)
	}
	return entries
}

// vm returns a small VM that runs no system, with label as the end of its name.
func (c *cluster) vm(label, body string) string {
	return fmt.Sprintf("resource \"guestform_machine\" %q {\n  name = %q\n  image = guestform_image.blank.id\n  wait_for = \"none\"\n  timeouts = { shutdown = \"1s\" }\n%s\n}\n",
		label, c.prefix+label, body)
}

func (c *cluster) container(label, body string) string {
	if c.archive == "" {
		c.t.Skip("GUESTFORM_TEST_PVE_CONTAINER names no container template")
	}
	return fmt.Sprintf("resource \"guestform_machine\" %q {\n  name = %q\n  kind = \"container\"\n  image = %q\n  disk = \"1GiB\"\n  wait_for = \"address\"\n%s\n}\n",
		label, c.prefix+label, c.archive, body)
}

// set makes the configuration the blank image and these resources.
func (c *cluster) set(resources ...string) {
	c.t.Helper()
	c.write("resource \"guestform_image\" \"blank\" {\n  source = %q\n}\n%s", c.image, strings.Join(resources, "\n"))
}

// guest is a machine of the project, as the cluster has it.
type guest struct {
	id         int
	node, path string
	config     api.Object
	running    bool
}

func (c *cluster) guest(label string) guest {
	c.t.Helper()
	id := c.state(label).Attributes.ID
	for _, entry := range c.list("/cluster/resources", api.Params{"type": "vm"}) {
		if entry["vmid"] != id {
			continue
		}
		g := guest{node: entry["node"], path: "/nodes/" + entry["node"] + "/" + entry["type"] + "/" + id}
		g.id, _ = strconv.Atoi(id)
		status, err := api.Get[api.Object](c.t.Context(), c.admin, g.path+"/status/current", nil)
		if err == nil {
			g.config, err = api.Get[api.Object](c.t.Context(), c.admin, g.path+"/config", api.Params{"current": "1"})
		}
		if g.running = status["status"] == "running"; err != nil {
			c.t.Fatal(err)
		}
		return g
	}
	c.t.Fatalf("the cluster has no guest %s", id)
	return guest{}
}

// moveByHand migrates a guest as the web interface does.
func (c *cluster) moveByHand(label, node string) {
	c.t.Helper()
	g, params := c.guest(label), api.Params{"target": node, "restart": "1"}
	if strings.Contains(g.path, "/qemu/") {
		params = api.Params{"target": node, "online": "1", "with-local-disks": "1"}
	}
	if err := c.admin.Run(c.t.Context(), http.MethodPost, g.path+"/migrate", params); err != nil {
		c.t.Fatal(err)
	}
	equal(c.t, "the node after a move by hand", c.guest(label).node, node)
}

func (c *cluster) listing() (rows []map[string]string) {
	c.t.Helper()
	if err := json.Unmarshal([]byte(c.run("ls", "-json").stdout), &rows); err != nil {
		c.t.Fatal(err)
	}
	return rows
}

// destroyLeavesNothing destroys the project, and looks for what it had.
func (c *cluster) destroyLeavesNothing() {
	c.t.Helper()
	var ids []string
	for _, row := range c.listing() {
		ids = append(ids, row["id"])
	}
	c.destroy()
	for _, entry := range c.list("/cluster/resources", api.Params{"type": "vm"}) {
		if slices.Contains(ids, entry["vmid"]) {
			c.t.Errorf("guest %s is still there", entry["vmid"])
		}
	}
	if c.sim != nil {
		equal(c.t, "guests", len(c.sim.Guests()), 0)
		c.noStrays()
	}
}

func (c *cluster) noStrays() {
	c.t.Helper()
	for _, v := range c.sim.Volumes() {
		if !v.Attached && v.Content != "vztmpl" {
			c.t.Errorf("stray volume %+v", v)
		}
	}
}

// writes counts the requests so far that could have changed something.
func (c *cluster) writes() int { return c.sim.Count(`^(POST|PUT|DELETE) /(nodes|cluster|pools)`) }
