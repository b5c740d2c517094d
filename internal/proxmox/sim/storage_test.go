package sim_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
)

func TestBlockStorages(t *testing.T) {
	for _, c := range []struct{ storage, linked, seed, rootfs, destroyTemplate string }{
		{"thin", "thin:vm-100-disk-0,size=1G", "thin:vm-100-disk-1,size=4M", "thin:vm-200-disk-0,size=2G", ""},
		{"tank", "tank:base-900-disk-0/vm-100-disk-0,size=1G", "tank:vm-100-disk-1,size=1M", "tank:subvol-200-disk-0,size=2G", "still in use"},
	} {
		t.Run(c.storage, func(t *testing.T) {
			s := start(t, 9)
			s.Do("POST"+vms, "vmid=900", "scsi0="+c.storage+":0,import-from=local:import/a.qcow2")
			s.Do("POST" + vms + "/900/template")
			s.Do("POST"+vms+"/900/clone", "newid=100")
			must(t, s.WriteVolume("pve1", "local:import/seed.raw", []byte("seed")))
			s.Do("POST"+vms+"/100/config", "scsi1="+c.storage+":0,import-from=local:import/seed.raw,format=qcow2")
			equal(t, "the linked disk", guest(t, s, 100).Config["scsi0"], c.linked)
			equal(t, "the seed", guest(t, s, 100).Config["scsi1"], c.seed)
			seed, err := s.ReadVolume("pve1", c.storage+":vm-100-disk-1")
			must(t, err)
			equal(t, "the seed's content", string(seed), "seed")
			refused(t, s, "unsupported format 'qcow2'", "POST"+vms+"/100/config", "scsi2="+c.storage+":1,format=qcow2")
			refused(t, s, "illegal name", "POST /nodes/pve1/storage/"+c.storage+"/content", "vmid=100", "filename=data", "size=1G")

			s.Do("POST"+containers, "vmid=200", "ostemplate=local:vztmpl/"+debian, "rootfs="+c.storage+":2")
			equal(t, "the root file system", guest(t, s, 200).Config["rootfs"], c.rootfs)

			if c.destroyTemplate != "" {
				refused(t, s, c.destroyTemplate, "DELETE"+vms+"/900")
				refused(t, s, "migration aborted", "POST"+vms+"/100/migrate", "target=pve2")
				return
			}
			s.Do("DELETE" + vms + "/900")
			s.Do("POST"+vms+"/100/migrate", "target=pve2", "targetstorage=local")
			equal(t, "the moved disk", guest(t, s, 100).Config["scsi0"], "local:100/vm-100-disk-0.raw,size=1G")
		})
	}
}

func TestStorageContentCanBeEnabled(t *testing.T) {
	s := start(t, 8)
	s.Publish("https://images.invalid/b", simtest.QCOW2(1<<20))
	download := []string{"content=import", "filename=b.qcow2", "url=https://images.invalid/b"}
	s.Do("PUT /storage/local", "content=iso")
	refused(t, s, "not configured for content-type 'import'", "POST /nodes/pve1/storage/local/download-url", download...)
	refused(t, s, "does not support content type", "PUT /storage/thin", "content=images,import")
	s.Do("PUT /storage/local", "content=iso,import")
	s.Do("POST /nodes/pve1/storage/local/download-url", download...)
}

func TestDownloadsStayOnLoopback(t *testing.T) {
	s := start(t, 9)
	image := simtest.QCOW2(1 << 20)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/image":
			_, _ = w.Write(image)
		case "/away":
			http.Redirect(w, r, "http://images.invalid/image", http.StatusFound)
		default:
			http.NotFound(w, r)
		}
	}))
	defer web.Close()
	const download = "POST /nodes/pve2/storage/local/download-url"
	for url, want := range map[string]string{"http://images.invalid/image": "code 4", web.URL + "/away": "code 4", web.URL + "/none": "code 8"} {
		refused(t, s, want, download, "content=import", "filename=b.qcow2", "url="+url)
	}
	s.Do(download, "content=import", "filename=b.qcow2", "url="+web.URL+"/image")
	got, err := s.ReadVolume("pve2", "local:import/b.qcow2")
	must(t, err)
	equal(t, "the download is whole", bytes.Equal(got, image), true)
}

func TestInventedDownload(t *testing.T) {
	t.Parallel()
	s := simtest.Start(t, sim.Options{InventDownloads: true})
	s.Do("POST /nodes/pve1/storage/local/download-url", "content=import", "filename=b.qcow2", "url=https://images.invalid/b",
		"checksum-algorithm=sha256", "checksum=00")
	s.Do("POST"+vms, "vmid=100", "scsi0=local-lvm:0,import-from=local:import/b.qcow2")
	equal(t, "the disk", guest(t, s, 100).Config["scsi0"], "local-lvm:vm-100-disk-0,size=2G")
}
