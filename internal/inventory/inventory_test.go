package inventory

import (
	"encoding/json"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/testbed"
)

func member(resource, name, node string, tags ...string) Member {
	address := netip.MustParsePrefix("10.0.0.5/24")
	m := machine.Machine{ID: resource, PublicID: "100", Node: node, Addresses: []netip.Addr{address.Addr()}}
	m.Name, m.Kind, m.Settings.Tags = name, machine.VM, tags
	m.NICs = []machine.NIC{{Network: "no", Address: address, MAC: "52:54:00:12:34:56"}}
	m.SSH = machine.SSH{User: "ada", Host: address.Addr(), Port: 22, HostKey: "ssh-ed25519 AAAA"}
	return Member{m, resource}
}

func build(t *testing.T, members ...Member) Inventory {
	t.Helper()
	inv, err := Build(owner.Project{Dir: filepath.Join(t.TempDir(), "my lab's #1")}, members)
	if err != nil {
		t.Fatal(err)
	}
	return inv
}

func groupsOf(inv Inventory) map[string][]string {
	groups := map[string][]string{}
	for _, g := range inv.Groups {
		groups[g.Name] = g.Hosts
	}
	return groups
}

func TestGroupsHaveNamesThatAnsibleTakes(t *testing.T) {
	inv := build(t, member("a", "web-1", "pve-01", "client-acme", "2024", "all", "größe", "env:prod", "-meta"), member("b", "web-2", "pve-02", "client-acme"))
	both, first := []string{"web-1", "web-2"}, []string{"web-1"}
	want := map[string][]string{
		"client_acme": both, "kind_vm": both, "node_pve_01": first, "node_pve_02": {"web-2"},
		"tag_2024": first, "tag_all": first, "größe": first, "env_prod": first, "tag__meta": first,
	}
	if diff := cmp.Diff(want, groupsOf(inv)); diff != "" || inv.Notes != nil {
		t.Errorf("%s\nnotes: %q", diff, inv.Notes)
	}
}

func TestTwoLabelsNeverShareAGroup(t *testing.T) {
	inv := build(t, member("a", "a", "n", "db_1", "x-y"), member("b", "b", "n", "db-1", "x.y", "kind_vm"))
	groups := groupsOf(inv)
	if diff := cmp.Diff(map[string][]string{
		"db_1": {"a"}, "db_1_" + digest("tag db-1", 3): {"b"}, "kind_vm": {"a", "b"}, "kind_vm_" + digest("tag kind_vm", 3): {"b"},
		"x_y_" + digest("tag x-y", 3): {"a"}, "x_y_" + digest("tag x.y", 3): {"b"}, "node_n": {"a", "b"},
	}, groups); diff != "" || len(inv.Notes) != 4 {
		t.Errorf("%s\nnotes: %q", diff, inv.Notes)
	}
}

func TestMachinesOfOneNameAndAddressStayApart(t *testing.T) {
	inv := build(t, member("east.db", "db", "n"), member("west.db", "db", "n"))
	east, west := inv.Hosts[0], inv.Hosts[1]
	if east.Name == west.Name || east.Name == "db" || east.Vars.ControlPath == west.Vars.ControlPath || len(inv.Notes) != 2 {
		t.Errorf("%+v", inv)
	}
}

func TestAHostNeverHidesAGroupOfOthers(t *testing.T) {
	inv := build(t, member("a", "db", "n", "db"), member("b", "db-2", "n", "db"), member("c", "proxy", "n", "proxy"))
	groups := groupsOf(inv)
	if diff := cmp.Diff([][]string{{"db_" + digest("a", 3), "db-2"}, {"proxy"}}, [][]string{groups["db"], groups["proxy"]}); diff != "" || len(inv.Notes) != 1 {
		t.Errorf("%s\nnotes: %q", diff, inv.Notes)
	}
}

// Ansible itself reads each format, and says what it makes of the variables.
func TestAnsibleReadsEveryFormatAlike(t *testing.T) {
	if testing.Short() {
		t.Skip("runs Ansible")
	}
	tags := []string{"no", "1.10", "{{ 6 * 7 }}", `it's "a" #tag \`, "größe", "True"}
	inv := build(t, member(`m["a b"]`, "web.1", "007", tags...), member("b", "123", "007"), member("c", "off", "007"))
	want := inv.Hosts[0].Vars
	want.Tags = tags
	for file, content := range map[string]string{
		"hosts.sh": "#!/bin/sh\ncat <<'END'\n" + string(inv.JSON()) + "END\n", "hosts.yml": string(inv.YAML()), "hosts.ini": string(inv.INI()),
	} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			mode := map[bool]os.FileMode{true: 0o755, false: 0o644}[strings.HasSuffix(file, ".sh")]
			if err := os.WriteFile(filepath.Join(dir, file), []byte(content), mode); err != nil {
				t.Fatal(err)
			}
			cmd := exec.Command(testbed.Need(t, "ansible"), "-i", file, "web.1", "-m", "debug", "-a", "var=hostvars[inventory_hostname]")
			cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "PATH=" + os.Getenv("PATH"), "LC_ALL=C.UTF-8"}
			out, err := cmd.CombinedOutput()
			text, clean := strings.CutPrefix(string(out), "web.1 | SUCCESS => ")
			var seen map[string]struct {
				Vars
				Groups map[string][]string
			}
			if err != nil || !clean || json.Unmarshal([]byte(text), &seen) != nil {
				t.Fatalf("%v:\n%s", err, out)
			}
			got := seen["hostvars[inventory_hostname]"]
			groups := groupsOf(inv)
			groups["all"], groups["ungrouped"] = []string{"web.1", "123", "off"}, []string{}
			if diff := cmp.Diff(want, got.Vars) + cmp.Diff(groups, got.Groups, cmpopts.SortSlices(strings.Compare)); diff != "" {
				t.Error(diff)
			}
		})
	}
}
