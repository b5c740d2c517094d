package proxmox_test

import (
	"context"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/size"
)

type (
	keys  = map[string]string
	disks = map[string]proxmox.Disk
)

// keyed is a bed for the key-level API. own and shared name a storage of each node's
// and one of the cluster's.
type keyed struct {
	*bed
	own, shared string
	// node has the templates, and other is a second node.
	node, other string
}

const keyedArchive = "local:vztmpl/debian-12-standard.tar.zst"

// keyedSim runs test on the simulator, with root's token as most such projects have.
func keyedSim(t *testing.T, test func(*keyed)) {
	storages := []sim.Storage{{Name: "local"}, {Name: "nas", Type: sim.NFS}, {Name: "far", Nodes: []string{"pve2"}}}
	simulated(t, sim.Options{Storages: storages, Scale: 0.002}, func(b *bed) {
		b.login.Token, b.archive = b.sim.Token(), keyedArchive
		b.Driver = b.fresh()
		b.must(b.sim.WriteVolume("pve1", keyedArchive, []byte("tar")))
		test(&keyed{bed: b, own: "local", shared: "nas", node: "pve1", other: "pve2"})
	})
}

func (k *keyed) blank(name string) proxmox.Desired {
	return proxmox.Desired{
		Kind: machine.VM, Nodes: []string{k.node}, Shutdown: time.Second,
		Set:   keys{"name": k.prefix + name, "memory": "64", "scsihw": "virtio-scsi-single", "net0": "virtio,bridge=vmbr0"},
		Disks: disks{"scsi0": {Storage: k.own, Size: 32 * size.MiB, Format: "qcow2"}},
	}
}

func (k *keyed) box(name string) proxmox.Desired {
	return proxmox.Desired{
		Kind: machine.Container, Nodes: []string{k.node}, Shutdown: time.Second,
		Source: proxmox.Source{Archive: k.archive, Params: api.Params{"ssh-public-keys": testKey, "password": "swordfish"}},
		Set:    keys{"hostname": k.prefix + name, "unprivileged": "1", "net0": "name=eth0,bridge=vmbr0,ip=dhcp"},
		Disks:  disks{"rootfs": {Storage: k.own, Size: size.GiB}},
	}
}

// template makes one as Packer might, with devices that a clone's files do not name.
func (k *keyed) template() proxmox.Guest {
	want := k.blank("base")
	want.Template, want.Set["vga"], want.Set["description"], want.Set["agent"] = true, "qxl", "Built by Packer", "1"
	want.Disks["ide0"] = proxmox.Disk{CloudInit: true, Storage: k.own}
	return k.make(want)
}

func (k *keyed) cloneOf(t proxmox.Guest, name string) proxmox.Desired {
	return proxmox.Desired{
		Kind: machine.VM, Nodes: []string{k.node}, Shutdown: time.Second, Source: proxmox.Source{Clone: &proxmox.Clone{VMID: t.VMID}},
		Set: keys{"name": k.prefix + name}, Disks: disks{},
	}
}

func ref(g proxmox.Guest) proxmox.Ref { return proxmox.Ref{ID: g.ID, VMID: g.VMID, Kind: g.Kind} }

func (k *keyed) make(want proxmox.Desired) proxmox.Guest {
	k.Helper()
	_, err := k.PlanCreateGuest(k.ctx(), want)
	k.must(err)
	g, err := k.CreateGuest(k.ctx(), want)
	if g.ID != "" && k.sim == nil {
		k.Cleanup(func() { k.must(k.DeleteGuest(context.Background(), proxmox.Ref{VMID: g.VMID}, proxmox.Removal{})) })
	}
	k.must(err)
	k.calm(g, want)
	return g
}

// revise changes a guest, checks that it went as planned, and returns the plan.
func (k *keyed) revise(g *proxmox.Guest, want proxmox.Desired) machine.Plan {
	k.Helper()
	plan, err := k.PlanUpdateGuest(k.ctx(), ref(*g), want)
	k.must(err)
	now, done, err := k.UpdateGuest(k.ctx(), ref(*g), want)
	k.must(err)
	same(k.bed, "the restart that was made", done.Restart, plan.Restart)
	*g = now
	k.calm(now, want)
	return plan
}

// calm checks that a new process has nothing to plan, and would write nothing.
func (k *keyed) calm(g proxmox.Guest, want proxmox.Desired) {
	k.Helper()
	if want.Set["cipassword"] != "" {
		return
	}
	d := k.fresh()
	now, done, err := d.UpdateGuest(k.ctx(), ref(g), want)
	k.must(err)
	same(k.bed, "the second change", done, machine.Plan{})
	same(k.bed, "the guest after it", now.Config, g.Config)
}

func (k *keyed) refusedUpdate(g proxmox.Guest, want proxmox.Desired, arg string, words ...string) {
	k.Helper()
	_, err := k.PlanUpdateGuest(k.ctx(), ref(g), want)
	k.refused(err, words...)
	same(k.bed, "the argument at fault", machine.Blamed(err), arg)
	_, _, err = k.UpdateGuest(k.ctx(), ref(g), want)
	k.refused(err, words...)
	same(k.bed, "the guest after a refusal", k.read(g).Config, g.Config)
}

func (k *keyed) read(g proxmox.Guest) proxmox.Guest {
	k.Helper()
	now, err := k.fresh().ReadGuest(k.ctx(), ref(g))
	k.must(err)
	return now
}

func guestPath(g proxmox.Guest, parts ...string) string {
	return api.Path("nodes", g.Node, map[machine.Kind]string{machine.VM: "qemu", machine.Container: "lxc"}[g.Kind], strconv.Itoa(g.VMID)) + api.Path(parts...)
}

func (k *keyed) edit(g proxmox.Guest, params api.Params) {
	k.Helper()
	k.byHand(http.MethodPut, guestPath(g, "config"), params)
}

func summaries(plan machine.Plan) (all []string) {
	for _, note := range plan.Notes {
		all = append(all, note.Summary)
	}
	return all
}

// keyedAnywhere also runs test on a real cluster, if GUESTFORM_TEST_PVE_STORAGES names
// two directory storages there: one of each node's, and a shared one.
func keyedAnywhere(t *testing.T, test func(*keyed)) {
	if own, shared, found := strings.Cut(os.Getenv("GUESTFORM_TEST_PVE_STORAGES"), ","); found {
		t.Run("real", func(t *testing.T) {
			b := realBed(t)
			nodes, err := b.Nodes(b.ctx())
			if b.must(err); len(nodes) < 2 {
				t.Skip("the cluster has one node")
			}
			test(&keyed{bed: b, own: own, shared: shared, node: nodes[0].Name, other: nodes[1].Name})
		})
	}
	keyedSim(t, test)
}
