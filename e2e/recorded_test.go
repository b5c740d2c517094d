//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/guestform/guestform/internal/proxmox/sim"
)

// recordedProject returns the files and the state that an upstream release has left, beside
// a cluster with the configurations that it gave its guests, which are returned too.
func recordedProject(t *testing.T, release string) (*cluster, map[int]map[string]string) {
	c := dialectProject(t, "tofu", sim.Options{Storages: []sim.Storage{{Name: "local"}, {Name: "shared", Type: sim.NFS}}})
	c.copyShared("dialects/states/" + release)
	c.putFile("pve1", "local:vztmpl/tiny-ct.tar.gz", []byte("\x1f\x8b"))
	c.sim.Do("POST /nodes/pve1/qemu", "vmid=9100", "scsi0=shared:1,format=qcow2", "ide2=shared:cloudinit", "net0=virtio,bridge=vmbr0", "boot=order=scsi0;net0",
		"ostype=l26", "scsihw=virtio-scsi-single")
	c.sim.Do("POST /nodes/pve1/qemu/9100/template")
	c.sim.Do("POST /nodes/pve1/qemu", "vmid=100", "scsi0=shared:2,format=qcow2", "ide2=shared:cloudinit")
	c.sim.Do("POST /nodes/pve1/lxc", "vmid=650", "ostemplate=local:vztmpl/tiny-ct.tar.gz", "rootfs=shared:1")

	var recorded map[string]map[string]any
	if data, err := os.ReadFile(filepath.Join(c.dir, "server-config.json")); err != nil {
		t.Fatal(err)
	} else if err := json.Unmarshal(data, &recorded); err != nil {
		t.Fatal(err)
	}
	configs := map[int]map[string]string{}
	for name, config := range recorded {
		id, _ := strconv.Atoi(filepath.Base(name))
		configs[id] = map[string]string{}
		for key, value := range config {
			configs[id][key] = fmt.Sprint(value)
		}
		delete(configs[id], "digest")
		if err := c.sim.Configure(id, configs[id]); err != nil {
			t.Fatal(err)
		}
	}
	return c, configs
}

// isAsRecorded compares the state's attributes and the guests with upstream's, but for what is random.
func (c *cluster) isAsRecorded(upstream map[string]map[string]any, configs map[int]map[string]string) {
	t := c.t
	t.Helper()
	random := regexp.MustCompile(`(?i)BC:24:11[0-9A-F:]{9}|[0-9a-f]{8}-[0-9a-f-]{27}|creation-qemu.*`)
	masked := cmp.Transformer("random", func(text string) string { return random.ReplaceAllString(text, "") })
	if diff := cmp.Diff(upstream, c.attributesByName(), masked); diff != "" {
		t.Errorf("the state differs from upstream's (-):\n%s", diff)
	}
	for id, want := range configs {
		got := maps.Clone(c.simGuest(id).Config)
		for _, config := range []map[string]string{want, got} {
			// These say nothing that is not so without them.
			delete(config, "template")
			config["scsi0"], config["ide2"] = strings.ReplaceAll(config["scsi0"], ",format=qcow2", ""), strings.TrimSuffix(config["ide2"], ",size=4M")
		}
		if diff := cmp.Diff(want, got, masked); diff != "" {
			t.Errorf("guest %d differs from upstream's (-):\n%s", id, diff)
		}
	}
}
