//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/testbed"
)

// example makes the project a copy of an example, with these variables.
func (p *project) example(name, variables string, a ...any) {
	p.t.Helper()
	testbed.CopyExample(p.t, name, p.dir)
	p.file("test.auto.tfvars", fmt.Sprintf(variables, a...))
}

// override changes arguments of the example's machines, by their labels.
func (p *project) override(arguments string, labels ...string) {
	p.t.Helper()
	var text strings.Builder
	for _, label := range labels {
		fmt.Fprintf(&text, "resource \"guestform_machine\" %q {\n%s\n}\n", label, arguments)
	}
	p.file("test_override.tf", text.String())
}

// unbooted is the override for a machine with a blank image.
const unbooted = small + `wait_for = "none"`

// groups returns the hosts of each group in the inventory.
func (p *project) groups() map[string][]string {
	p.t.Helper()
	var entries map[string]struct{ Hosts []string }
	if err := json.Unmarshal([]byte(p.run("--list").stdout), &entries); err != nil {
		p.t.Fatal(err)
	}
	groups := map[string][]string{}
	for name, entry := range entries {
		groups[name] = entry.Hosts
	}
	return groups
}

func TestExampleKubernetesIsSpread(t *testing.T) {
	t.Parallel()
	c := simulate(t, 9, nil)
	c.example("kubernetes", "image = %q", c.image)
	c.converge().says("8 added")

	var nodes map[string]string
	if err := json.Unmarshal([]byte(c.run("output", "-json", "nodes").stdout), &nodes); err != nil {
		t.Fatal(err)
	}
	groups := c.groups()
	for group, want := range map[string]string{"kube_control_plane": "[1 1 1]", "etcd": "[1 1 1]", "kube_node": "[1 2 2]"} {
		load := map[string]int{}
		for _, host := range groups[group] {
			load[nodes[host]]++
			equal(t, host+" is in its node's group", slices.Contains(groups["node_"+nodes[host]], host), true)
		}
		equal(t, "machines of "+group+" on each node", fmt.Sprint(slices.Sorted(maps.Values(load))), want)
	}
	c.run("inventory", "--host", "k8s-worker-5").says(`"address": "192.168.10.25/24"`)
	drawn := c.run("map", "-markdown").says("```mermaid flowchart LR", `{{"vmbr0"}}`, `|"192.168.10.13"|`, "k8s-worker-1<br/>vm, 4 CPUs, 4GiB")
	equal(t, "nodes in the map", strings.Count(drawn.stdout, "subgraph"), 3)
}

// lan gives the lab a bridge that is not its default network's, and has DHCP on it.
func (l *lab) lan() (bridge string) {
	l.t.Helper()
	l.daemon.AddDefaultNetwork(l.t)
	_, rest, _ := strings.Cut(l.virsh("net-info", "default"), "Bridge:")
	return strings.TrimSpace(rest)
}

func TestExampleBridgedVMKeepsItsVolume(t *testing.T) {
	t.Parallel()
	l := newLab(t, "terraform")
	bridge := l.lan()
	l.example("bridged-vm", "image = %q\nbridge = %q", l.image, bridge)
	l.override(unbooted, "files")
	l.converge()
	equal(t, "bridge", l.domain("files").Devices.Interfaces[0].Source.Bridge.Bridge, bridge)
	l.stamp("files", "data")
	before, mac := l.state("files").Attributes.ID, l.macs("files")

	l.converge("-replace=guestform_machine.files")
	equal(t, "a new machine", l.state("files").Attributes.ID != before, true)
	equal(t, "MAC", l.macs("files"), mac)
	l.hasStamp(l.disk("files", "data").Source.File.File)
	l.try("destroy", "-auto-approve").exits(1).says("prevent_destroy")
}

func TestExampleBridgedVMKeepsItsFiles(t *testing.T) {
	if t.Parallel(); !long() {
		t.Skip("two boots; LONG=1 runs it")
	}
	l := newLab(t, "tofu")
	l.example("bridged-vm", "image = %q\nbridge = %q", testbed.BootableImage(t), l.lan())
	l.converge()
	l.run("ssh", "files", "--", "echo kept | sudo tee /srv/data ~/system")

	l.converge("-replace=guestform_machine.files")
	equal(t, "files", l.run("ssh", "files", "--", "cat /srv/data; ls ~").stdout, "kept\n")
}

func TestExampleVyOSGetsItsUserDataAsWritten(t *testing.T) {
	t.Parallel()
	const key = "AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"
	l := newLab(t, "tofu")
	l.daemon.AddDefaultNetwork(t)
	l.example("vyos-router", "image = %q\nssh_key = \"ssh-ed25519 %s me@laptop\\n\"", l.image, key)
	l.override(unbooted, "router")
	l.converge().omits("Doubtful")

	template := string(must(os.ReadFile(filepath.Join(l.dir, "user-data.yaml.tftpl"))))
	equal(t, "user-data", l.seed("router", cloudinit.UserDataFile), strings.NewReplacer(
		"${key_type}", "ssh-ed25519", "${key}", key, "${lan}", "10.20.0.0/24", `${cidrhost(lan, 2)}/${split("/", lan)[1]}`, "10.20.0.2/24",
	).Replace(template))
	equal(t, "NICs", len(l.domain("router").Devices.Interfaces), 2)

	l.file("user-data.yaml.tftpl", template+"packages: [git]\nwrite_files: []\n")
	l.run("plan").says(`Line 12 of user_data: VyOS reads only vyos_config_commands and write_files, and ignores "packages"`).omits(`ignores "write_files"`)
}

func TestExampleTwoHosts(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	l, spare := newLab(t, "terraform"), testbed.Start(t)
	l.example("two-hosts", "image = %q\nhosts = { main = %q, spare = %q }", l.image, l.daemon.URI, testbed.StartSSHD(t, spare).URI)
	l.override(unbooted, "app", "backup")
	l.converge()
	equal(t, "on the main host", l.virsh("list", "--name"), "app")
	equal(t, "on the spare host", spare.Virsh(t, "list", "--name"), "backup")
	l.run("inventory", "--host", "backup").says("ProxyCommand=", "-W %h:%p")
	l.run("inventory", "--host", "app").omits("ProxyCommand")
	l.destroyLeavesOnlyBases(1)
	equal(t, "on the spare host", spare.Virsh(t, "list", "--all", "--name"), "")
}
