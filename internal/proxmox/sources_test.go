package proxmox_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/size"
)

func TestContainerSources(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		const url = "https://127.0.0.1:1/rootfs.tar.zst"
		file := filepath.Join(b.TempDir(), "mine.tar.gz")
		b.must(os.WriteFile(file, []byte("an archive"), 0o600))
		b.sim.Publish(url, []byte("another archive"))
		img, err := b.PinImage(b.ctx(), machine.ImageSpec{Source: file, Kind: machine.Container, Node: "pve1"}, "pin")
		b.must(err)
		_, err = b.GetImage(b.ctx(), img.ID)
		b.must(err)

		// The volume is on pve1 alone, so that container is made there and moved.
		for name, source := range map[string]string{"file": file, "url": url, "volume": img.ID} {
			spec := b.container(name)
			spec.Image, spec.Nodes = source, []string{"pve2"}
			if name == "volume" {
				spec.Nodes = []string{"pve3"}
			}
			same(b, name+"'s node", b.get(b.create(spec)).Node, spec.Nodes[0])
		}

		b.sim.Do("POST /nodes/pve1/lxc", "vmid=500", "hostname=golden", "ostemplate="+img.ID, "rootfs=local-lvm:1", "unprivileged=1", "net0=name=eth0,bridge=vmbr0")
		b.sim.Do("POST /nodes/pve1/lxc/500/template")
		b.must(b.sim.Settle(b.ctx()))
		spec := b.container("clone")
		spec.Image, spec.Disk = "template:golden", 2*size.GiB
		_, err = b.PlanCreate(b.ctx(), spec, machine.Hints{})
		b.refused(err, "ssh_keys = []")
		spec.CloudInit.SSHKeys = nil
		if nic := b.config(b.create(spec))["net0"]; !strings.Contains(nic, "ip=dhcp") {
			b.Errorf("the clone's NIC is %s", nic)
		}
		b.tally()
	})
}

func TestNodeDownloadsAnImageWithAChecksum(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		const url = "https://127.0.0.1:1/disk.qcow2"
		data, err := os.ReadFile(b.image)
		b.must(err)
		b.sim.Publish(url, data)
		client, err := api.New(b.login)
		b.must(err)
		defer client.Close()
		d := proxmox.New(proxmox.Config{Client: client, Project: b.project, Images: image.NewStore(image.Options{Dir: b.TempDir()})})
		img, err := d.PinImage(b.ctx(), machine.ImageSpec{Source: url, Checksum: "sha256:" + b.digest}, "pin")
		b.must(err)
		same(b, "downloads and uploads", []int{b.sim.Count(`download-url$`), b.sim.Count(`upload$`)}, []int{1, 0})

		// This computer never had the bytes, and another node still gets a machine.
		spec := b.vm("far")
		spec.Image, spec.Nodes = img.ID, []string{"pve3"}
		same(b, "node", b.get(b.create(spec)).Node, "pve3")
		b.tally()
	})
}

func TestAbandonedTemplateIsTakenOver(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		want := machine.ImageSpec{Source: b.image}
		img, err := b.PinImage(b.ctx(), want, "first")
		b.must(err)
		b.must(b.UnpinImage(b.ctx(), img.ID, "first"))
		// This is what a builder leaves when it is killed during its upload.
		b.sim.Do("POST /nodes/pve1/qemu", fmt.Sprint("vmid=", img.TemplateID), fmt.Sprintf(
			`description=<!-- guestform {"version":1,"template":%d,"digest":%q,"scope":"pve1/local-lvm","format":"qcow2","builder":"dead"} -->`, img.TemplateID, b.digest))

		client, err := api.New(b.login)
		b.must(err)
		defer client.Close()
		d := proxmox.New(proxmox.Config{
			Client: client, Project: b.project, Images: image.NewStore(image.Options{Dir: b.TempDir(), Offline: true}), Heartbeat: 50 * time.Millisecond,
		})
		again, err := d.PinImage(b.ctx(), want, "second")
		b.must(err)
		_, templates := b.tally()
		same(b, "the template", []int{again.TemplateID, templates, int(again.VirtualSize)}, []int{img.TemplateID, 1, int(imageSize)})
	})
}
