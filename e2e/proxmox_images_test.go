//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
)

func TestProxmoxImagesReplaceNoMachineNeedlessly(t *testing.T) {
	t.Parallel()
	server := simtest.Start(t, sim.Options{Version: 9})
	c := newCluster(t, "tofu", api.Config{Endpoints: []string{server.URL}, Token: server.Token(), CAFile: server.CAFile})
	c.env = append(c.env, "GUESTFORM_TOKEN="+server.Token(), "GUESTFORM_CA_FILE="+server.CAFile)
	archive := filepath.Join(c.home, "rootfs.tar.gz")
	if err := os.WriteFile(archive, []byte("\x1f\x8b"), 0o600); err != nil {
		t.Fatal(err)
	}
	config := func(name, storage string) {
		c.write(`
resource "guestform_image" "copy" {
  for_each = toset(["pve1", "pve2"])
  source   = %q
  node     = each.key
  name     = "%s-${each.key}"
}
resource "guestform_machine" "vm" {
  for_each = guestform_image.copy
  name     = "vm-${each.key}"
  image    = "template:${each.value.template_id}"
  running  = false
}
resource "guestform_image" "rootfs" {
  source  = %q
  kind    = "container"
  storage = %q
}
resource "guestform_machine" "ct" {
  name    = "ct"
  kind    = "container"
  image   = guestform_image.rootfs.id
  running = false
}`, c.image, name, archive, storage)
	}
	config("base", "local")
	c.converge()
	config("renamed", "local")
	c.apply("-replace=guestform_image.rootfs").says("1 added, 2 changed, 1 destroyed")
	config("renamed", "elsewhere")
	c.refuses("names its storage")
}
