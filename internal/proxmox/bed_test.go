package proxmox_test

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
	"github.com/guestform/guestform/internal/size"
)

const (
	testKey   = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl test"
	imageSize = 16 * size.MiB
)

// bed is a cluster, a project and a driver for them.
type bed struct {
	*testing.T
	*proxmox.Driver
	// sim is nil on a real cluster.
	sim     *simtest.Server
	login   api.Config
	admin   *api.Client
	project owner.Project
	// image is a tiny disk that no other test has, and archive a container template.
	image, digest, archive string
	// prefix keeps names apart on a real cluster.
	prefix string
	// heartbeat and progress are those of the drivers made from now on.
	heartbeat time.Duration
	progress  progress.Sink
}

// simulated runs test on versions 8 and 9, with the token that setup would make.
func simulated(t *testing.T, opts sim.Options, test func(*bed)) {
	t.Parallel()
	for _, version := range []int{8, 9} {
		t.Run(fmt.Sprint("pve", version), func(t *testing.T) {
			t.Parallel()
			opts := opts
			opts.Version = version
			test(simulatedBed(t, opts))
		})
	}
}

func simulatedBed(t *testing.T, opts sim.Options) *bed {
	opts.InventDownloads = true
	server := simtest.Start(t, opts)
	grants := map[string][]string{}
	for _, grant := range proxmox.Privileges(opts.Version) {
		grants[grant.Path] = append(grants[grant.Path], grant.Privileges...)
	}
	login := api.Config{Endpoints: []string{server.URL}, Token: server.Token(), CAFile: server.CAFile, RetryDelay: 2 * time.Millisecond}
	b := newBed(t, login)
	b.sim, b.archive, b.login.Token = server, "debian:12", server.NewToken("guestform", grants)
	b.Driver = b.fresh()
	return b
}

// anywhere runs test on the simulator, and on a real cluster if one is named.
func anywhere(t *testing.T, test func(*bed)) {
	if os.Getenv("GUESTFORM_TEST_PVE_URL") != "" {
		t.Run("real", func(t *testing.T) { test(realBed(t)) })
	}
	simulated(t, sim.Options{}, test)
}

// realBed is the cluster of GUESTFORM_TEST_PVE_URL and GUESTFORM_TEST_PVE_TOKEN.
// It is trusted by GUESTFORM_TEST_PVE_FINGERPRINT or GUESTFORM_TEST_PVE_CA_FILE,
// and GUESTFORM_TEST_PVE_CONTAINER is an image for its containers.
func realBed(t *testing.T) *bed {
	b := newBed(t, api.Config{
		Endpoints: []string{os.Getenv("GUESTFORM_TEST_PVE_URL")}, Token: os.Getenv("GUESTFORM_TEST_PVE_TOKEN"),
		Fingerprint: os.Getenv("GUESTFORM_TEST_PVE_FINGERPRINT"), CAFile: os.Getenv("GUESTFORM_TEST_PVE_CA_FILE"),
	})
	b.Driver, b.archive, b.prefix = b.fresh(), os.Getenv("GUESTFORM_TEST_PVE_CONTAINER"), "gftest-"+owner.NewToken()[:6]+"-"
	// Registered first, this runs after the machines are gone.
	t.Cleanup(func() { b.must(b.UnpinImage(context.Background(), "sha256:"+b.digest, "")) })
	return b
}

func newBed(t *testing.T, login api.Config) *bed {
	b := &bed{T: t, login: login, project: owner.Project{Dir: t.TempDir(), Workspace: "default"}, image: filepath.Join(t.TempDir(), "tiny.qcow2")}
	data := append(simtest.QCOW2(int64(imageSize)), strings.Repeat(rand.Text()[:16], 4096)...)
	b.digest = fmt.Sprintf("%x", sha256.Sum256(data))
	b.must(os.WriteFile(b.image, data, 0o600))
	var err error
	b.admin, err = api.New(login)
	b.must(err)
	return b
}

// fresh returns another driver, as a new process would have.
func (b *bed) fresh() *proxmox.Driver { return b.as(b.login.Token) }

func (b *bed) as(token string) *proxmox.Driver {
	login := b.login
	login.Token = token
	client, err := api.New(login)
	b.must(err)
	b.Cleanup(client.Close)
	return proxmox.New(proxmox.Config{Client: client, Project: b.project, Heartbeat: b.heartbeat, Progress: b.progress, Images: image.NewStore(image.Options{Dir: b.TempDir(), Offline: true})})
}

func (b *bed) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Minute)
	b.Cleanup(cancel)
	return ctx
}

func (b *bed) must(err error) {
	if b.Helper(); err != nil {
		b.Fatal(err)
	}
}

// refused checks that err says all of these things.
func (b *bed) refused(err error, words ...string) {
	if b.Helper(); err == nil {
		b.Fatalf("no error, want one about %q", words)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			b.Errorf("the error lacks %q: %v", word, err)
		}
	}
}

func same[T any](b *bed, what string, got, want T) {
	b.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(machine.NIC{}, netip.Prefix{})); diff != "" {
		b.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// vm returns a small stopped VM as the provider would ask for it.
func (b *bed) vm(name string) machine.Spec {
	return machine.Spec{
		Name: b.prefix + name, Kind: machine.VM, Image: b.image, CPUs: 1, Memory: 64 * size.MiB, Disk: 32 * size.MiB, Linked: true,
		NICs: []machine.NIC{{}}, Description: new(""), CloudInit: cloudinit.Inputs{User: "guestform", SSHKeys: []string{testKey}},
		// Nothing boots from the image, so nothing answers a shutdown.
		Settings: machine.Settings{OnCloudInitChange: machine.Keep, Timeouts: machine.Timeouts{Shutdown: time.Second}},
	}
}

func (b *bed) container(name string) machine.Spec {
	if b.archive == "" {
		b.Skip("GUESTFORM_TEST_PVE_CONTAINER names no container template")
	}
	spec := b.vm(name)
	spec.Kind, spec.Image, spec.Disk, spec.Memory, spec.CloudInit.User = machine.Container, b.archive, 512*size.MiB, 128*size.MiB, "root"
	spec.Settings.Timeouts.Shutdown = 30 * time.Second
	return spec
}

// create makes a machine, and checks that a second plan is empty.
func (b *bed) create(spec machine.Spec) string {
	b.Helper()
	_, err := b.PlanCreate(b.ctx(), spec, machine.Hints{})
	b.must(err)
	id, err := b.Create(b.ctx(), spec)
	if id != "" && b.sim == nil {
		b.Cleanup(func() { b.must(b.Delete(context.Background(), id)) })
	}
	b.must(err)
	b.settled(id, spec)
	return id
}

func (b *bed) get(id string) machine.Machine {
	b.Helper()
	m, err := b.Get(b.ctx(), id)
	b.must(err)
	return m
}

func (b *bed) plan(id string, spec machine.Spec) machine.Plan {
	b.Helper()
	plan, err := b.PlanUpdate(b.ctx(), id, spec, machine.Hints{})
	b.must(err)
	return plan
}

// update changes a machine, checks that a second plan is empty, and returns the first.
func (b *bed) update(id string, spec machine.Spec) machine.Plan {
	b.Helper()
	plan := b.plan(id, spec)
	done, err := b.Update(b.ctx(), id, spec)
	b.must(err)
	same(b, "the restart that was made", done.Restart, plan.Restart)
	b.settled(id, spec)
	return plan
}

// settled checks that a new process finds the machine as it was asked for.
func (b *bed) settled(id string, want machine.Spec) {
	b.Helper()
	d := b.fresh()
	m, err := d.Get(b.ctx(), id)
	b.must(err)
	plan, err := d.PlanUpdate(b.ctx(), id, want, machine.Hints{})
	b.must(err)
	plan.Notes = nil
	same(b, "the second plan", plan, machine.Plan{})
	got := m.Spec
	got.Image, got.CloudInit, got.KeepUserData = want.Image, want.CloudInit, want.KeepUserData
	got.DNS, want.DNS = nil, nil
	want.NICs = machine.KeepMACs(got.NICs, want.NICs)
	if want.Autostart == nil {
		want.Autostart = got.Autostart
	}
	want.VMID, want.Disk = or(want.VMID, got.VMID), or(want.Disk, got.Disk)
	want.Storage, want.Firmware = or(want.Storage, got.Storage), or(want.Firmware, got.Firmware)
	same(b, "the machine", got, want)
}

func or[T comparable](value, fallback T) T {
	var zero T
	if value == zero {
		return fallback
	}
	return value
}

func (b *bed) path(id string) string {
	m := b.get(id)
	return api.Path("nodes", m.Node, map[machine.Kind]string{machine.VM: "qemu", machine.Container: "lxc"}[m.Kind], m.PublicID)
}

func (b *bed) config(id string) api.Object {
	b.Helper()
	config, err := api.Get[api.Object](b.ctx(), b.admin, b.path(id)+"/config", nil)
	b.must(err)
	return config
}

// byHand does what someone might in the web interface.
func (b *bed) byHand(method, path string, params api.Params) {
	b.Helper()
	b.must(b.admin.Run(b.ctx(), method, path, params))
}

func (b *bed) set(id string, keys api.Params) { b.byHand(http.MethodPut, b.path(id)+"/config", keys) }

// otherNode returns a node that the machine is not on.
func (b *bed) otherNode(id string) string {
	nodes, err := api.Get[[]api.Object](b.ctx(), b.admin, "/nodes", nil)
	b.must(err)
	for _, node := range nodes {
		if node["node"] != b.get(id).Node && node["status"] == "online" {
			return node["node"]
		}
	}
	b.Skip("the cluster has one node")
	return ""
}

func vmid(id string) int {
	n, _ := strconv.Atoi(strings.Split(id, ".")[0])
	return n
}

// guest returns the machine as the simulator has it.
func (b *bed) guest(id string) sim.Guest {
	g, found := b.sim.Guest(vmid(id))
	if b.Helper(); !found {
		b.Fatalf("guest %s does not exist", id)
	}
	return g
}

// tally counts the simulator's machines and templates, and checks that nothing is left over.
func (b *bed) tally() (machines, templates int) {
	b.Helper()
	b.must(b.sim.Settle(b.ctx()))
	for _, g := range b.sim.Guests() {
		if g.Template {
			templates++
		} else {
			machines++
		}
		for key, value := range g.Config {
			if strings.HasPrefix(key, "unused") || key == "lock" {
				b.Errorf("guest %d has %s: %s", g.ID, key, value)
			}
		}
		same(b, fmt.Sprint("pending changes of guest ", g.ID), g.Pending, nil)
	}
	for _, v := range b.sim.Volumes() {
		if !v.Attached && v.Content != "vztmpl" {
			b.Errorf("stray volume %s on %q", v.ID, v.Node)
		}
	}
	return machines, templates
}

// seed returns the files of a simulated VM's seed.
func (b *bed) seed(id string) map[string]string {
	b.Helper()
	g, files := b.guest(id), map[string]string{}
	for _, value := range g.Config {
		if strings.Contains(value, "serial=guestform-seed") {
			iso, err := b.sim.ReadVolume(g.Node, strings.Split(value, ",")[0])
			b.must(err)
			read, err := cloudinit.ReadISO(iso)
			b.must(err)
			for name, data := range read {
				files[name] = string(data)
			}
		}
	}
	return files
}

// atOnce runs work for each number below n, ten at a time as the engine does.
func atOnce(n int, work func(i int)) {
	var all sync.WaitGroup
	slots := make(chan struct{}, 10)
	for i := range n {
		all.Go(func() {
			slots <- struct{}{}
			defer func() { <-slots }()
			work(i)
		})
	}
	all.Wait()
}
