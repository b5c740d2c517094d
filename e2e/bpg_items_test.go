//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
)

const bpgItems = `
resource "proxmox_virtual_environment_pool" "p" {
  pool_id = "lab"
  comment = "first"
}
resource "proxmox_pool_membership" "guest" {
  pool_id = proxmox_virtual_environment_pool.p.id
  vm_id   = 100
}
resource "proxmox_virtual_environment_pool_membership" "store" {
  pool_id    = proxmox_virtual_environment_pool.p.id
  storage_id = "local"
}
resource "proxmox_haresource" "ha" {
  resource_id = "vm:101"
  state       = "stopped"
  comment     = "kept up"
}
resource "proxmox_virtual_environment_role" "r" {
  role_id    = "Watcher"
  privileges = ["VM.Audit", "Sys.Audit"]
}
resource "proxmox_virtual_environment_user" "u" {
  user_id = "ops@pve"
  email   = "ops@example.org"
  keys    = "ccccccabcdef"
  acl {
    path      = "/vms"
    role_id   = proxmox_virtual_environment_role.r.role_id
    propagate = true
  }
}
resource "proxmox_user_token" "k" {
  user_id               = proxmox_virtual_environment_user.u.user_id
  token_name            = "ci"
  privileges_separation = false
}
output "token" { value = nonsensitive(coalesce(proxmox_user_token.k.value, sensitive("imported"))) }
`

func (c *cluster) item(path string) api.Object {
	c.t.Helper()
	return must(api.Get[api.Object](c.t.Context(), c.admin, path, nil))
}

func TestBPGPoolsUsersAndHA(t *testing.T) {
	t.Parallel()
	c := dialectProject(t, "terraform", sim.Options{})
	c.sim.Do("POST /nodes/pve1/qemu", "vmid=100")
	c.sim.Do("POST /nodes/pve2/qemu", "vmid=101")
	c.file("main.tf", usesBPG+bpgItems)
	c.converge().says("7 added")
	equal(t, "members", len(c.item("/pools/lab").Objects("members")), 2)
	token := c.run("output", "-raw", "token").stdout
	if _, err := c.sim.TryAs(token, "GET /nodes/pve1/qemu/100/config"); err != nil {
		t.Fatalf("the token that was made: %v", err)
	}

	for old, next := range map[string]string{
		`comment = "first"`: "", `comment     = "kept up"`: "max_restart = 0", `, "Sys.Audit"`: "", `path      = "/vms"`: `path = "/vms/101/"`,
		`email   = "ops@example.org"`: "enabled = false", `token_name            = "ci"`: "token_name = \"ci\"\nexpiration_date = \"2040-01-01T02:00:00+02:00\"",
	} {
		c.edit("main.tf", old, next)
	}
	c.converge().says("0 added, 5 changed, 0 destroyed")
	ha, user, acl := c.item("/cluster/ha/resources/vm:101"), c.item("/access/users/ops@pve"), c.list("/access/acl", nil)
	equal(t, "what changed", fmt.Sprintf("%q", []string{
		c.item("/pools/lab")["comment"], ha["comment"], ha["max_restart"], fmt.Sprint(c.item("/access/roles/Watcher")), user["email"], user["enable"], user["keys"],
		c.item("/access/users/ops@pve/token/ci")["expire"], fmt.Sprint(len(acl), acl[0]["path"]),
	}), `["" "" "0" "map[VM.Audit:1]" "" "0" "ccccccabcdef" "2208988800" "1/vms/101"]`)
	equal(t, "token", c.run("output", "-raw", "token").stdout, token)

	// With the state gone, nothing is taken over unasked, and everything can be imported.
	c.exec("rm", "terraform.tfstate").exits(0)
	c.try("apply", "-auto-approve").exits(1).says(`pool "lab" exists already`, "guestform import")
	var imports strings.Builder
	for address, id := range map[string]string{
		"virtual_environment_pool.p": "lab", "pool_membership.guest": "lab/vm/100", "virtual_environment_pool_membership.store": "lab/storage/local",
		"haresource.ha": "vm:101", "virtual_environment_role.r": "Watcher", "virtual_environment_user.u": "ops@pve", "user_token.k": "ops@pve!ci",
	} {
		fmt.Fprintf(&imports, "import {\nto = proxmox_%s\nid = %q\n}\n", address, id)
	}
	c.file("imports.tf", imports.String())
	c.converge().says("7 imported, 0 added", "0 destroyed")
	c.destroy()
	equal(t, "what is left", fmt.Sprint(len(c.list("/pools", nil)), len(c.list("/cluster/ha/resources", nil)), len(c.list("/access/users", nil)), len(c.sim.Guests())), "0 0 1 2")
}

func TestBPGDataSources(t *testing.T) {
	t.Parallel()
	c := dialectProject(t, "tofu", sim.Options{Version: 9})
	c.sim.Do("POST /nodes/pve2/qemu", "vmid=100", "name=web-1", "tags=web;eu")
	c.sim.Do("POST /nodes/pve1/qemu", "vmid=101", "name=web-2", "tags=web")
	c.sim.Do("POST /nodes/pve1/qemu", "vmid=102", "name=db", "tags=web")
	c.putFile("pve1", "local:iso/tools.iso", []byte("tools"))
	c.file("main.tf", usesBPG+`
data "proxmox_virtual_environment_vm" "moved" {
  node_name = "pve1"
  vm_id     = 100
}
data "proxmox_virtual_environment_vms" "web" {
  tags = ["web"]
  filter {
    name   = "name"
    regex  = true
    values = ["^web-"]
  }
}
data "proxmox_virtual_environment_nodes" "all" {}
data "proxmox_version" "v" {}
data "proxmox_datastores" "disks" {
  node_name = "pve1"
  filters   = { content_types = ["images"] }
}
data "proxmox_file" "tools" {
  node_name    = "pve1"
  datastore_id = "local"
  content_type = "iso"
  file_name    = "tools.iso"
}
output "all" {
  value = [
    data.proxmox_virtual_environment_vm.moved.tags, data.proxmox_virtual_environment_vms.web.vms[*].vm_id,
    data.proxmox_virtual_environment_nodes.all.names, data.proxmox_virtual_environment_nodes.all.online[0], substr(data.proxmox_version.v.release, 0, 2),
    [for d in data.proxmox_datastores.disks.datastores : [d.id, d.shared]], data.proxmox_file.tools.id, data.proxmox_file.tools.file_size,
  ]
}`)
	c.converge().says("VM 100 is on node pve2")
	equal(t, "outputs", strings.TrimSpace(c.run("output", "-json", "all").stdout),
		`[["eu","web"],[101,100],["pve1","pve2","pve3"],true,"9.",[["local-lvm",false]],"local:iso/tools.iso",5]`)
}
