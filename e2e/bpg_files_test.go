//go:build linux

package e2e

import (
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/testbed"
)

// sshToNodes starts the SSH server of every node, and gives the bpg provider the way there with this login.
func (c *cluster) sshToNodes(login string, config ...string) *testbed.SSHD {
	c.t.Helper()
	server := testbed.StartSSHD(c.t, nil, append(config, "PermitRootLogin yes")...)
	for _, node := range c.nodes {
		login += fmt.Sprintf("\nnode {\nname = %q\naddress = \"127.0.0.1\"\nport = %d\n}", node, server.Port)
	}
	c.file("ssh_override.tf", "provider \"proxmox\" {\nssh {\n"+strings.ReplaceAll(login, "KEY", fmt.Sprintf("file(%q)", server.KeyFile))+"\n}\n}\n")
	return server
}

const withSFTP = "Subsystem sftp internal-sftp"

// startAgent gives the project an SSH agent that holds a key.
func (p *project) startAgent(keyFile string) {
	p.t.Helper()
	keys, dir := agent.NewKeyring(), must(os.MkdirTemp("", "agent"))
	if err := keys.Add(agent.AddedKey{PrivateKey: must(ssh.ParseRawPrivateKey(must(os.ReadFile(keyFile))))}); err != nil {
		p.t.Fatal(err)
	}
	listener := must(net.Listen("unix", filepath.Join(dir, "socket")))
	p.t.Cleanup(func() { _, _ = listener.Close(), os.RemoveAll(dir) })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { _ = agent.ServeAgent(keys, conn) }()
		}
	}()
	p.env = append(p.env, "SSH_AUTH_SOCK="+listener.Addr().String())
}

func (c *cluster) makeTemplate(node string, id int) {
	c.t.Helper()
	c.sim.Do("POST /nodes/"+node+"/qemu", fmt.Sprint("vmid=", id), "scsi0=local:1,format=qcow2", "ide2=local:cloudinit", "net0=virtio,bridge=vmbr0")
	c.sim.Do(fmt.Sprintf("POST /nodes/%s/qemu/%d/template", node, id))
}

func textOf(elem ...string) string {
	data, _ := os.ReadFile(filepath.Join(elem...))
	return string(data)
}

func TestBPGVyOSTutorial(t *testing.T) {
	onEitherEngine(t, func(t *testing.T, engine string) {
		folder := t.TempDir()
		c := dialectProject(t, engine, sim.Options{Nodes: []sim.Node{{Name: "pve01"}}, Storages: []sim.Storage{{Name: "local", Path: folder}}})
		c.copyShared("tutorials/bpg-vyos")
		c.mirrorLocalProvider()
		c.makeTemplate("pve01", 9200)
		c.refuses("takes SSH to the node", "private_key")

		c.sshToNodes("username = \"root\"\nprivate_key = KEY", withSFTP)
		c.converge().says("2 added", "is new to SSH")
		c.hasKeys(100, "name=router", "cicustom=user=local:snippets/cloud-init-router.yml")
		equal(t, "the snippet", textOf(folder, "snippets/cloud-init-router.yml"), textOf(c.dir, "cloud-init-vyos.tpl.yml"))

		c.edit("cloud-init-vyos.tpl.yml", "'UTC'", "'Europe/Rome'")
		c.converge().says("0 added, 1 changed, 0 destroyed").omits("new to SSH")
		equal(t, "the changed snippet", textOf(folder, "snippets/cloud-init-router.yml"), textOf(c.dir, "cloud-init-vyos.tpl.yml"))
		c.destroy()
		equal(t, "guests", len(c.sim.Guests()), 1)
		equal(t, "snippets", len(must(os.ReadDir(filepath.Join(folder, "snippets")))), 0)
	})
}

func TestBPGSnippetsTutorial(t *testing.T) {
	onEitherEngine(t, func(t *testing.T, engine string) {
		const node = "pve1"
		folder := t.TempDir()
		c := dialectProject(t, engine, sim.Options{Nodes: []sim.Node{{Name: node}}, Storages: []sim.Storage{{Name: "local"}, {Name: "gv0", Type: sim.NFS, Path: folder}}})
		c.copyShared("tutorials/bpg-snippets")
		// No node can have a name with dots.
		c.edit("variables.tfvars", "pve1.home.lab", node)
		c.makeTemplate(node, 10001)
		c.startAgent(c.sshToNodes("agent = true\nusername = \"root\"", withSFTP).KeyFile)
		c.env = append(c.env, "TF_VAR_pm_api_token="+c.sim.Token())

		const variables = "-var-file=variables.tfvars"
		c.apply(variables).says("3 added")
		c.hasKeys(100, "name=test-almalinux9.home.lab", "cicustom=user=gv0:snippets/user-config.yml,vendor=gv0:snippets/vendor-config.yml")
		equal(t, "the snippet", textOf(folder, "snippets/vendor-config.yml"), textOf(c.dir, "cloud-init/vendor-config.yml"))
		c.run("plan", "-detailed-exitcode", variables)
		c.run("destroy", "-auto-approve", variables)
		equal(t, "guests", len(c.sim.Guests()), 1)
		equal(t, "snippets", len(must(os.ReadDir(filepath.Join(folder, "snippets")))), 0)
	})
}

const usesBPG = "terraform {\n  required_providers { proxmox = { source = \"bpg/proxmox\" } }\n}\nprovider \"proxmox\" {}\n"

func TestBPGFilesNeverReplaceTheirGuest(t *testing.T) {
	t.Parallel()
	const url = "https://images.example/debian.raw"
	folder := t.TempDir()
	c := dialectProject(t, "tofu", sim.Options{Storages: []sim.Storage{{Name: "local", Content: []string{"iso"}}, {Name: "nas", Type: sim.NFS, Path: folder}}})
	// The simulator answers for the URL, and nothing leaves this computer.
	c.env = append(c.env, "GUESTFORM_OFFLINE=")
	c.sim.Publish(url, make([]byte, 1<<20))
	c.file("tools.iso", "tools")
	c.sshToNodes("username = \"root\"\nprivate_key = KEY") // with no SFTP
	set := func(node, store string) {
		c.file("main.tf", usesBPG+fmt.Sprintf(`
resource "proxmox_download_file" "image" {
  node_name    = "pve1"
  datastore_id = "nas"
  content_type = "import"
  url          = %[3]q
}
resource "proxmox_virtual_environment_file" "tools" {
  node_name    = "pve1"
  datastore_id = "nas"
  source_file { path = "tools.iso" }
}
resource "proxmox_virtual_environment_file" "user" {
  node_name    = %[1]q
  datastore_id = %[2]q
  file_mode    = "0600"
  source_raw {
    file_name = "user data.yaml"
    data      = "#cloud-config\n"
  }
}
resource "proxmox_virtual_environment_vm" "vm" {
  node_name = %[1]q
  started   = false
  disk {
    interface    = "scsi0"
    datastore_id = "nas"
    file_id      = proxmox_download_file.image.id
  }
  cdrom { file_id = proxmox_virtual_environment_file.tools.id }
}`, node, store, url))
	}
	set("pve1", "local")
	c.refuses(`"local" does not take the "snippets" content type`, "one of nas")
	set("pve1", "nas")
	c.converge().says("4 added")
	equal(t, "the upload", string(must(c.sim.ReadVolume("pve2", "nas:iso/tools.iso"))), "tools")
	equal(t, "the snippet's mode", must(os.Stat(filepath.Join(folder, "snippets/user data.yaml"))).Mode().Perm(), 0o600)
	disk := c.simGuest(100).Config["scsi0"]

	c.sim.Publish(url, make([]byte, 2<<20))
	c.file("tools.iso", "newer tools")
	set("pve2", "nas")
	c.converge().says("debian.raw will be downloaded again", "tools.iso differs from its source", "2 added, 1 changed, 2 destroyed")
	equal(t, "the guest", c.simGuest(100).Node+c.simGuest(100).Config["scsi0"], "pve2"+disk)
	equal(t, "the download", len(must(c.sim.ReadVolume("pve1", "nas:import/debian.raw"))), 2<<20)

	// Another server at a known address gets nothing.
	known := filepath.Join(c.home, ".ssh/known_hosts")
	if err := os.WriteFile(known, []byte(strings.Fields(textOf(known))[0]+" "+bpgKey+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	c.edit("main.tf", "#cloud-config", "#cloud-config secret")
	c.refuses("is not the one at", "known_hosts:1")
	equal(t, "the snippet", textOf(folder, "snippets/user data.yaml"), "#cloud-config\n")
	c.destroy()
	equal(t, "volumes", len(c.sim.Volumes()), 0)
}

func TestADeleteSparesTheFileThatItsApplyHasWritten(t *testing.T) {
	t.Parallel()
	c := dialectProject(t, "tofu", sim.Options{Storages: []sim.Storage{{Name: "local"}, {Name: "nas", Type: sim.NFS}}})
	set := func(node string) {
		c.file("main.tf", usesBPG+fmt.Sprintf(`resource "proxmox_virtual_environment_file" "f" {
  for_each     = { stays = ["pve1", "local"], own = [%[1]q, "local"], shared = [%[1]q, "nas"] }
  node_name    = each.value[0]
  datastore_id = each.value[1]
  source_raw {
    file_name = "${each.key}.iso"
    data      = "tools"
  }
  lifecycle { create_before_destroy = true }
}`, node))
	}
	set("pve1")
	c.apply()
	set("pve2")
	c.apply(`-replace=proxmox_virtual_environment_file.f["stays"]`).says("3 added, 0 changed, 3 destroyed")
	for place, there := range map[string]bool{"pve1 local:iso/stays.iso": true, "pve1 nas:iso/shared.iso": true, "pve2 local:iso/own.iso": true, "pve1 local:iso/own.iso": false} {
		node, volume, _ := strings.Cut(place, " ")
		_, err := c.sim.ReadVolume(node, volume)
		equal(t, "whether there is "+place, err == nil, there)
	}
}

func TestAReplacedDownloadOrSeedOutlivesItsPredecessor(t *testing.T) {
	t.Parallel()
	const url = "https://images.example/tools.iso"
	for _, tc := range []struct{ header, kind, body, volume string }{
		{usesBPG, "proxmox_download_file", fmt.Sprintf("node_name = \"pve1\"\ndatastore_id = \"local\"\ncontent_type = \"iso\"\noverwrite_unmanaged = true\nurl = %q", url), "local:iso/tools.iso"},
		{strings.Replace(usesBPG, "bpg/", "Telmate/", 1), "proxmox_cloud_init_disk", "name = \"web\"\npve_node = \"pve1\"\nstorage = \"local\"\nuser_data = \"#cloud-config\"", "local:iso/tf-ci-web.iso"},
	} {
		t.Run(tc.kind, func(t *testing.T) {
			c := dialectProject(t, "tofu", sim.Options{})
			// The simulator answers for the URL, and nothing leaves this computer.
			c.env = append(c.env, "GUESTFORM_OFFLINE=")
			c.sim.Publish(url, []byte("tools"))
			c.file("main.tf", tc.header+fmt.Sprintf("resource %q \"f\" {\n%s\nlifecycle { create_before_destroy = true }\n}", tc.kind, tc.body))
			c.apply()
			c.apply("-replace=" + tc.kind + ".f").says("1 added, 0 changed, 1 destroyed")
			if _, err := c.sim.ReadVolume("pve1", tc.volume); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestBPGKeepsADownloadThatItCannotGetAgain(t *testing.T) {
	t.Parallel()
	const url, volume = "https://images.example/debian.iso", "local:iso/debian.iso"
	c := dialectProject(t, "tofu", sim.Options{})
	// The simulator answers for the URL, and nothing leaves this computer.
	c.env = append(c.env, "GUESTFORM_OFFLINE=")
	c.putFile("pve1", volume, []byte("old"))
	c.sim.Publish(url, []byte("newer"))
	checksum := func(data string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(data))) }
	c.file("main.tf", usesBPG+fmt.Sprintf(`resource "proxmox_download_file" "image" {
  node_name          = "pve1"
  datastore_id       = "local"
  content_type       = "iso"
  url                = %q
  checksum           = %q
  checksum_algorithm = "sha256"
}
import {
  to = proxmox_download_file.image
  id = "pve1/%s"
}`, url, checksum("old"), volume))
	c.apply().says("is kept as it was imported", "1 imported, 0 added, 1 changed, 0 destroyed")
	c.run("plan", "-detailed-exitcode").says("is kept, as it has a checksum")
	equal(t, "the file", string(must(c.sim.ReadVolume("pve1", volume))), "old")

	c.edit("main.tf", checksum("old"), checksum("newer"))
	c.apply().says("1 added, 0 changed, 1 destroyed").omits("is kept")
	equal(t, "the file", string(must(c.sim.ReadVolume("pve1", volume))), "newer")
}
