package proxmox_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/size"
)

// handMade makes a VM as Packer or a person would.
func (b *bed) handMade(id int) string {
	b.sim.Do("POST /nodes/pve1/qemu", fmt.Sprint("vmid=", id), "name=packer", "virtio0=local-lvm:10", "virtio1=local-lvm:1", "ide2=local-lvm:cloudinit",
		"ide0=none,media=cdrom", "net0=e1000,bridge=vmbr0,firewall=1", "vga=qxl", "sockets=2", "cores=2", "tags=golden", "ciuser=admin",
		"ipconfig0=ip=192.0.2.7/24", "description=by hand")
	return fmt.Sprint("/nodes/pve1/qemu/", id)
}

func TestListGivesTheAddressesOfProxmoxsOwnCloudInit(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		b.handMade(100)
		b.sim.Do("POST /nodes/pve1/qemu", "vmid=101", "name=driveless", "net0=virtio,bridge=vmbr0", "ipconfig0=ip=192.0.2.8/24")
		all, err := b.List(b.ctx())
		b.must(err)
		got := map[string]string{}
		for _, l := range all {
			if address := l.NICs[0].Address; address.IsValid() {
				got[l.Name] = address.String()
			}
		}
		same(b, "the addresses", got, map[string]string{"packer": "192.0.2.7/24"})
	})
}

func TestCloneOfAnExistingTemplate(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		b.sim.Do("POST " + b.handMade(9000) + "/template")
		spec := b.vm("clone")
		spec.Image, spec.Disk, spec.Nodes = "template:packer", 8*size.GiB, []string{"pve3"}
		_, err := b.PlanCreate(b.ctx(), spec, machine.Hints{})
		b.refused(err, "needs 10GiB")

		spec.Disk, spec.Disks = 12*size.GiB, map[string]machine.Disk{"data": {Size: size.GiB}}
		id := b.create(spec)
		config := b.config(id)
		same(b, "keys", []string{b.get(id).Node, config["vga"], config["ide2"], config["tags"], config["ciuser"]}, []string{"pve3", "qxl", "", "", ""})
		if !strings.HasPrefix(config["net0"], "e1000=") || config["virtio1"] == "" || b.seed(id)["user-data"] == "" {
			b.Errorf("the clone is %v", config)
		}

		b.sim.ForgetRequests()
		spec.Image, spec.Disks = "template:9000", map[string]machine.Disk{"data": {Size: 2 * size.GiB}}
		b.update(id, spec)
		for _, r := range b.sim.Requests(`^(POST|PUT) .*/config$`) {
			same(b, "what is sent beside the resize", len(r.Params), 2)
		}

		blind := b.as(b.sim.NewToken("blind", map[string][]string{"/pool": {"Pool.Audit"}}))
		_, err = blind.PlanImage(b.ctx(), machine.ImageSpec{Source: b.image})
		b.refused(err, "lacks Datastore.AllocateSpace on /storage", "privilege separation")
	})
}

func TestImportChangesNothing(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		b.handMade(300)
		b.sim.Do("POST /nodes/pve1/aplinfo", "storage=local", "template="+b.appliance())
		b.sim.Do("POST /nodes/pve1/lxc", "vmid=301", "hostname=old", "ostemplate=local:vztmpl/"+b.appliance(), "rootfs=local-lvm:4",
			"mp0=local-lvm:2,mp=/srv", "unprivileged=0", "net0=name=eth0,bridge=vmbr0,ip=192.0.2.8/24,ip6=auto", "nameserver=192.0.2.53")
		for name, address := range map[string]string{"packer": "192.0.2.7", "301": "192.0.2.8"} {
			id, err := b.Find(b.ctx(), name)
			b.must(err)
			m, before := b.get(id), b.config(id)
			same(b, "the import", fmt.Sprint(m.Adopted, " ", m.SSH.Host), "true "+address)
			spec := m.Spec
			spec.Image, spec.CloudInit.User = "debian:13", m.SSH.User
			if m.Kind == machine.Container {
				spec.Disks = map[string]machine.Disk{"srv": m.Disks["mp0"]}
			}
			same(b, "the plan", b.update(id, spec), machine.Plan{})
			after := b.config(id)
			for _, config := range []api.Object{before, after} {
				delete(config, "description")
				delete(config, "digest")
			}
			same(b, "the configuration", after, before)
			again, err := b.fresh().Find(b.ctx(), name)
			b.must(err)
			same(b, "the id once it is marked", again, id)
		}

		// A clone copies the marker, and is not the machine.
		id := b.create(b.vm("original"))
		b.byHand(http.MethodPost, b.path(id)+"/clone", api.Params{"newid": "400", "name": "copy"})
		copied, err := b.Find(b.ctx(), "copy")
		b.must(err)
		same(b, "the copy is adopted", b.get(copied).Adopted, true)
		plan, err := b.PlanCreate(b.ctx(), b.vm("copy"), machine.Hints{})
		b.must(err)
		same(b, "the name's holder", *plan.Holder, machine.NameTakenError{What: "machine", Name: "copy", URL: b.URL(), ID: "400"})
	})
}

func (b *bed) appliance() string {
	index, err := api.Get[[]api.Object](b.ctx(), b.admin, "/nodes/pve1/aplinfo", nil)
	b.must(err)
	return index[0]["template"]
}
