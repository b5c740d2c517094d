package dialects

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/project"
)

func choose(t *testing.T, source, constraint, locked, resources string, state ...engine.Instance) *Choice {
	t.Helper()
	if !slices.Contains(Sources(), strings.ToLower(source)) {
		t.Skipf("%s is not served", source)
	}
	dir := t.TempDir()
	for name, text := range map[string]string{
		"main.tf":             fmt.Sprintf("terraform {\n required_providers { proxmox = { source = %q, version = %q } }\n}\n%s", source, constraint, resources),
		".terraform.lock.hcl": fmt.Sprintf("provider \"registry.terraform.io/%s\" { version = %q }", strings.ToLower(source), locked),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	config, err := project.Evaluate(dir)
	if err != nil {
		t.Fatal(err)
	}
	return Choose(config, strings.ToLower(source), state)
}

func TestOnlyTheReleasesOfALineAreServed(t *testing.T) {
	for _, c := range []struct {
		constraint, locked string
		served             bool
	}{
		{"", "", true}, {"0.86", "", true}, {">= 0.50", "", true}, {"~> 0.60", "", true}, {"> 0.120.3, < 0.121", "", true}, {"!= 0.77.0", "", true},
		{"~> 0.60.0", "", false}, {"0.76.1", "", false}, {"< 0.77", "", false}, {">= 1.0", "", false}, {">= 0.50", "0.66.0", false},
		// The lock is stale once the constraint has been raised.
		{">= 0.80", "0.66.0", true},
	} {
		if gaps := choose(t, "bpg/proxmox", c.constraint, c.locked, "").Gaps; (len(gaps) == 0) != c.served {
			t.Errorf("%q, locked at %q: got %v, want served = %t", c.constraint, c.locked, gaps, c.served)
		}
	}
}

func TestTheLineGoesByLockConstraintSyntaxAndState(t *testing.T) {
	const newer = "resource \"proxmox_vm_qemu\" \"a\" {\n cpu { cores = 1 }\n}"
	written := engine.Instance{Type: "proxmox_lxc", Provider: `provider["registry.opentofu.org/telmate/proxmox"]`, Attributes: []byte(`{"current_node":"a"}`)}
	for _, c := range []struct {
		constraint, locked, resources string
		state                         []engine.Instance
		want                          project.Dialect
	}{
		{">= 2.0", "2.9.14", newer, nil, project.Telmate2},
		{">= 2.0", "3.0.1-rc4", "", nil, project.Telmate3},
		{"3.0.2-rc04", "2.9.14", "", nil, project.Telmate3},
		{"3.0.2-rc04", "3.0.2-rc04", "", nil, project.Telmate3},
		{"~> 2.9", "", newer, []engine.Instance{written}, project.Telmate2},
		{"", "", newer, nil, project.Telmate3},
		{"", "", "", []engine.Instance{written}, project.Telmate3},
		{"", "", "", nil, project.Telmate2},
	} {
		got := choose(t, "Telmate/proxmox", c.constraint, c.locked, c.resources, c.state...)
		if got.Dialect != c.want || slices.ContainsFunc(got.Gaps, func(g Gap) bool { return !g.Argument }) {
			t.Errorf("%+v: got %s, with %v", c, got.Dialect, got.Gaps)
		}
	}
}

func TestGapsAreFoundInTheFiles(t *testing.T) {
	var got []string
	for _, g := range choose(t, "bpg/proxmox", "", "", `provider "proxmox" {
  alias = "a"
  otp   = ""
}
resource "proxmox_virtual_environment_dns" "none" { count = 0 }
data "proxmox_vm" "a" {}
resource "proxmox_virtual_environment_vm" "a" {
  count = 2
  dynamic "network_device" {
    for_each = [1]
    content { colour = "red" }
  }
  lifecycle { ignore_changes = [name] }
}
provider "proxmox" { otp = terraform_data.a.id }
resource "terraform_data" "a" {}
`).Gaps {
		_, what, _ := strings.Cut(g.Message, "does not support ")
		what, _, _ = strings.Cut(what+" ", ". ")
		got = append(got, fmt.Sprintf("%d %s %t", g.At.Line, what, g.Doubtful))
	}
	want := []string{
		"8 the resource type proxmox_virtual_environment_dns false", "9 the data source proxmox_vm false",
		"18 otp in the provider block true", "14 network_device.colour in proxmox_virtual_environment_vm false",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestTheReleaseDecidesTypesAndDefaults(t *testing.T) {
	// The default of boot, or cpu's being a block, tells these apart.
	for constraint, want := range map[string]string{"2.6.7": "cdn", "~> 2.7.0": "cdn", "< 2.9.12": "c", ">= 2.6": "", "3.0.1-rc4": "", "3.0.1-rc10": "block"} {
		fields, got := choose(t, "Telmate/proxmox", constraint, "", "").Resource("proxmox_vm_qemu").Fields, ""
		fields["boot"].With(func(s *schema.Schema) { got, _ = s.Default.(string) })
		if fields["cpu"].Facts().Fields != nil {
			got = "block"
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", constraint, got, want)
		}
	}
}
