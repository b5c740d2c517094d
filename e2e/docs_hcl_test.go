//go:build linux

package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

func TestManualHCLIsValid(t *testing.T) {
	t.Parallel()
	results := validateManual(t, readManual(t))
	equal(t, "the manual has HCL", len(results) > 0, true)
	for place, r := range results {
		if r.code != 0 || strings.Contains(r.all, "Error") || strings.Contains(r.all, "Warning") {
			t.Errorf("%s:\n%s", place, r.all)
		}
	}
}

func TestManualFaultsWouldBeSeen(t *testing.T) {
	if t.Parallel(); !long() {
		t.Skip("it tests a test; LONG=1 runs it")
	}
	for text, want := range map[string]string{
		`resource "guestform_machine" "a" { name = "a" }`:             `"image" is required`,
		`provider "guestform" { uri = "x" }`:                          `"uri" is not expected`,
		`resource "proxmox_virtual_environment_pool" "a" { }`:         `"pool_id" is required`,
		`resource "proxmox_pool" "a" { poolid = ["not", "a", "id"] }`: "string required",
		`clients = { acme = { id = 300 } }`:                           "Invalid value for variable",
	} {
		results := validateManual(t, []manualPage{parsePage(t, "examples/client-vpc/README.md", "```hcl\n"+text+"\n```")})
		equal(t, "results", len(results), 1)
		for _, r := range results {
			r.says("Error", want)
		}
	}
}

// validateManual gives the pages' HCL to the engine, and returns what it says by place. Each block stands
// alone, but for its required_providers. One with only arguments is a variables file of its example.
func validateManual(t *testing.T, pages []manualPage) map[string]result {
	t.Helper()
	looksLikeHCL := regexp.MustCompile(`(?m)^\s*((resource|data|provider|variable|output|module) "[^\n]*|terraform )\{`)
	// A root serves one line of a dialect. Other blocks become modules of one project, to spare the engine's starts.
	needsOwnRoot := regexp.MustCompile(`(?m)^\s*(variable|backend|module|import) |"(proxmox|libvirt)[_"]`)
	fresh := func() *project { return newProject(t, "tofu", "qemu+unix:///system?socket=/nonexistent") }
	results, together, calls := map[string]result{}, fresh(), ""
	for _, page := range pages {
		for _, block := range page.blocks {
			place := fmt.Sprintf("%s:%d", page.path, block.line)
			if block.language != "hcl" {
				if block.language != "console" && looksLikeHCL.MatchString(block.text) {
					t.Errorf("%s: start this block with ```hcl, so that it is checked", place)
				}
				continue
			}
			file, faults := hclsyntax.ParseConfig([]byte(block.text), place, hcl.InitialPos)
			switch {
			case faults.HasErrors():
				t.Error(faults)
			case len(file.Body.(*hclsyntax.Body).Blocks) == 0:
				if !strings.HasPrefix(page.path, "examples/") {
					t.Errorf("%s: put these arguments in their block, so that they can be checked", place)
					continue
				}
				// console checks the variables' types and rules, and asks no hypervisor.
				p := fresh()
				p.example(filepath.Base(filepath.Dir(page.path)), "%s", block.text)
				results[place] = p.try("console")
			case needsOwnRoot.MatchString(block.text):
				p := fresh()
				p.file("main.tf", wholeModule(file))
				results[place] = p.try("validate")
			default:
				name := regexp.MustCompile(`\W`).ReplaceAllString(place, "_")
				if err := os.Mkdir(filepath.Join(together.dir, name), 0o755); err != nil {
					t.Fatal(err)
				}
				together.file(name+"/main.tf", wholeModule(file))
				calls += fmt.Sprintf("module %q { source = \"./%[1]s\" }\n", name)
			}
		}
	}
	if calls != "" {
		together.file("main.tf", calls)
		results["in the blocks that the folders below are named after"] = together.try("validate")
	}
	return results
}

// documented is a provider that the manual may use: what shows that a block is for it, and a use of it.
type documented struct{ sign, name, source, use string }

func documentedProviders() []documented {
	return []documented{
		{`"guestform[_"]`, "guestform", "guestform/guestform", `data "guestform_nodes" %q { %s }`},
		{`"proxmox_(vm_qemu|lxc|pool|cloud_init_disk)"|\bpm_|(?i:telmate/)`, "proxmox", "telmate/proxmox", "resource \"proxmox_pool\" %q {\npoolid = \"a\"\n%s\n}"},
		{`"proxmox[_"]`, "proxmox", "bpg/proxmox", `data "proxmox_virtual_environment_nodes" %q { %s }`},
		{`"libvirt[_"]`, "libvirt", "dmacvicar/libvirt", `data "libvirt_node_info" %q { %s }`},
	}
}

// wholeModule adds required_providers to a block, and a use of each provider block, which the engine would otherwise skip.
func wholeModule(file *hcl.File) string {
	text, blocks := string(file.Bytes), file.Body.(*hclsyntax.Body).Blocks
	required, uses := map[string]string{}, ""
	for _, provider := range documentedProviders() {
		if required[provider.name] != "" || !regexp.MustCompile(provider.sign).MatchString(text) {
			continue
		}
		required[provider.name] = fmt.Sprintf("%s = { source = %q }\n", provider.name, provider.source)
		// The engine does not look at a provider block that nothing uses.
		for i, block := range blocks {
			if block.Type == "provider" && block.Labels[0] == provider.name {
				address := provider.name
				if alias := block.Body.Attributes["alias"]; alias != nil {
					address += "." + strings.Trim(string(alias.Expr.Range().SliceBytes(file.Bytes)), `"`)
				}
				uses += fmt.Sprintf(provider.use+"\n", fmt.Sprint("use", i), "provider = "+address)
			}
		}
	}
	if !strings.Contains(text, "required_providers") {
		uses += "terraform {\nrequired_providers {\n" + strings.Join(slices.Collect(maps.Values(required)), "") + "}\n}\n"
	}
	return text + uses
}
