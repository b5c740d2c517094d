package adopt

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/project"
)

// These tests are about the files. Those in e2e run the real drivers and engines.

// twoGuests has the VMs a (100) and b (101). It panics if asked to change anything.
type twoGuests struct{ machine.Driver }

func (twoGuests) URL() string                                   { return "the test's hypervisor" }
func (twoGuests) Close() error                                  { return nil }
func (twoGuests) Nodes(context.Context) ([]machine.Node, error) { return nil, nil }

func (twoGuests) Inputs(context.Context, string) (cloudinit.Inputs, error) {
	return cloudinit.Inputs{}, nil
}

func (twoGuests) List(context.Context) ([]machine.Listing, error) {
	return []machine.Listing{{ID: "100.a", PublicID: "100", Name: "a", Kind: machine.VM}, {ID: "101.b", PublicID: "101", Name: "b", Kind: machine.VM}}, nil
}

func (twoGuests) Get(_ context.Context, id string) (machine.Machine, error) {
	vmid, name, _ := strings.Cut(id, ".")
	return machine.Machine{ID: id, PublicID: vmid, Spec: machine.Spec{Name: name, Kind: machine.VM, Image: machine.UnknownImage, Description: new("")}}, nil
}

type files map[string]string

func state(resources ...string) string {
	return `{"version":4,"resources":[` + strings.Join(resources, ",") + `]}`
}

// stored is a resource of bpg's with one object, whose address is given in parts.
func stored(module, kind, name, attributes string) string {
	return fmt.Sprintf(`{"mode":"managed","module":%q,"type":%q,"name":%q,"provider":"provider[\"registry.opentofu.org/bpg/proxmox\"]",
		"instances":[{"attributes":{%s},"sensitive_attributes":[[{"type":"get_attr","value":"notes"},{"type":"index","value":{"value":0,"type":"number"}}]]}]}`,
		module, kind, name, attributes)
}

func snapshot(t *testing.T) files {
	t.Helper()
	all := files{}
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		all[filepath.ToSlash(path)] = string(data)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func TestRun(t *testing.T) {
	const blockA, blockB = "resource \"proxmox_vm\" \"a\" {}\n", "resource \"proxmox_vm\" \"b\" {}\n"
	a := stored("", "proxmox_vm", "a", `"id":"100","name":"a","file":"snippet","notes":["sesame"],"init":[{"user":"ops","password":"sesame"}]`)
	b := stored("", "proxmox_vm", "b", `"id":"101","name":"b","file":"snippet"`)
	inModule := stored("module.m", "proxmox_vm", "a", `"id":"100","name":"a"`)
	fromState := Request{FromState: true}
	on := func(product engine.Product, version engine.Version) Request {
		return Request{FromState: true, Engine: engine.Engine{Product: product, Version: version}}
	}
	for name, c := range map[string]struct {
		Request
		env, files files
		// has and lacks hold, by file, phrases that are separated by "|". The file
		// "" is the result, or the error.
		has, lacks files
		login      string
		refused    bool
	}{
		"CRLF and a byte order mark": {
			Request: fromState,
			files: files{"terraform.tfstate": state(a), "main.tf": "\ufeffterraform {\r\n  required_providers {\r\n  }\r\n}\r\n" +
				"resource \"proxmox_vm\" \"a\" {\r\n  x = <<E\r\n}\r\nE\r\n}\r\noutput \"o\" { value = proxmox_vm.a.name }\r\n"},
			has: files{"main.tf": "\ufeffterraform|guestform\" }\r\n  }\r\n|# }\r\n# E\r\n# }\r\noutput \"o\" { value = guestform_machine.a.name }\r\n"},
		},
		"JSON": {
			Request: fromState,
			files: files{"terraform.tfstate": state(a), "main.tf.json": `{"terraform": {"required_providers": {"proxmox": {"source": "bpg/proxmox"}}},
				"resource": {"proxmox_vm": {"a": {}}},
				"output": {"o": {"value": "${proxmox_vm.a.id}"}}}`},
			has: files{"main.tf.json": `{"guestform": {"source": "guestform/guestform"},"proxmox"`, "": "main.tf.json:2 delete proxmox_vm.a|main.tf.json:3 replace the reference"},
		},
		"names that are taken": {
			files: files{"adopted.tofu": `terraform {
				required_providers { gf = { source = "registry.terraform.io/Guestform/guestform" } }
				}
				resource "guestform_machine" "a" {}`},
			has: files{"adopted_2.tf": `"guestform_machine" "a_2"|provider = gf`}, lacks: files{"adopted_2.tf": `terraform {|provider "`},
		},
		"another hypervisor gets an alias": {
			Request: Request{URL: "https://127.0.0.2"}, files: files{"main.tf": `resource "guestform_machine" "x" {}`},
			has: files{"adopted.tf": `alias = "host_127_0_0_2"|provider = guestform.host_127_0_0_2`},
		},
		"the provider block's variables": {
			Request: Request{URL: "https://127.0.0.2", Variables: []project.Input{{Assignment: "secret=last"}}},
			env:     files{"TF_VAR_pve": `{ host = "127.0.0.2" }`},
			files: files{"terraform.tfvars": `secret = "first"`, "main.tf": `variable "secret" {}
				variable "pve" { type = object({ host = string, id = optional(string, "me") }) }
				provider "guestform" {
					alias = "lab"
					url   = "https://${var.pve.host}:8006/"
					token = format("%s=%s", var.pve.id, var.secret)
				}`},
			login: "me=last", has: files{"adopted.tf": "provider = guestform.lab"}, lacks: files{"adopted.tf": `provider "`},
		},
		"an address that cannot be known": {
			files: files{"main.tf": `provider "guestform" { url = data.x.y.url }`}, refused: true, has: files{"": "url at main.tf:1|-url"},
		},
		"import blocks with for_each": {
			files: files{"main.tf": "import {\n for_each = toset([\"a\", \"101\"])\n to = guestform_machine.x[each.key]\n id = each.key\n}"},
			has:   files{"": `"a" (100) the import block at main.tf:1|"b" (101) the import block`}, lacks: files{"adopted.tf": "resource"},
		},
		"secrets": {
			Request: fromState,
			files: files{"terraform.tfstate": state(a), "main.tf": blockA + `provider "proxmox" { api_token = "me=sesame" }
				locals {
					all = [proxmox_vm.a.init, proxmox_vm.a.notes]
					one = proxmox_vm.a.init[0].password
				}`},
			login: "me=sesame", lacks: files{"adopted.tf": "sesame", "": "sesame"},
			has: files{"adopted.tf": `user = "ops"`, "": `main.tf:5 replace proxmox_vm.a.init.0.password|GUESTFORM_TOKEN="<api_token>"`},
		},
		"the old provider's environment": {
			Request: fromState, env: files{"PROXMOX_VE_API_TOKEN": "me=sesame", "PROXMOX_VE_ENDPOINT": "https://127.0.0.3/"},
			files: files{"terraform.tfstate": state(a), "main.tf": blockA},
			login: "me=sesame", has: files{"adopted.tf": `url = "https://127.0.0.3:443"`, "": `GUESTFORM_TOKEN="$PROXMOX_VE_API_TOKEN"`},
		},
		"a provider block in a module, with for_each": {
			Request: fromState, env: files{"PM_VE_API_TOKEN": "me=sesame"}, login: "me=sesame",
			files: files{
				"terraform.tfstate": state(strings.NewReplacer(`"provider[`, `"module.m.provider[`, `proxmox\"]`, `proxmox\"].site[\"y\"]`).Replace(inModule)),
				"main.tf":           "module \"m\" {\n source = \"./m\"\n net = \"127.0.0.0/8\"\n}",
				"m/main.tf": blockA + `variable "net" {}
				provider "proxmox" {
					alias    = "site"
					for_each = { x = 4, y = 5 }
					endpoint = "https://${cidrhost(var.net, each.value)}:8006"
				}`,
			},
			has: files{"adopted.tf": `url = "https://127.0.0.5:8006"`, "": `GUESTFORM_TOKEN="$PM_VE_API_TOKEN"`},
		},
		"comments in depends_on": {
			Request: fromState,
			files: files{
				"terraform.tfstate": state(a, stored("", "proxmox_file", "f", `"id":"snippet"`)),
				"main.tf":           blockA + "output \"o\" {\n value = 1\n depends_on = [\n proxmox_file.f /* one, */, # two\n proxmox_vm.a, # three\n x.y, proxmox_file.f\n ]\n}\n",
			},
			has: files{"main.tf": "[\n  /* one, */ # two\n guestform_machine.a, # three\n x.y, \n ]"},
		},
		"a part that another guest needs stays": {
			Request: Request{FromState: true, Names: []string{"100"}},
			files: files{"main.tf": blockA + blockB, "terraform.tfstate": state(a, b, stored("", "proxmox_virtual_environment_file", "f", `"id":"snippet"`),
				stored("", "proxmox_haresource", "a", `"resource_id":"vm:100"`), stored("", "proxmox_haresource", "b", `"resource_id":"vm:101"`))},
			has:   files{"": "proxmox_virtual_environment_file.f stays", "adopted.tf": "from = proxmox_haresource.a"},
			lacks: files{"adopted.tf": "file.f|.b\n", "main.tf": "# " + blockB},
		},
		"a module from elsewhere": {
			Request: fromState,
			files:   files{"terraform.tfstate": state(inModule), "main.tf": "module \"m\" { source = \"../m\" }\noutput \"o\" { value = module.m.ip }\n"},
			has:     files{"adopted.tf": "from = module.m\n", "main.tf": `# module "m"`, "": "main.tf:2 replace module.m.ip"},
		},
		"a module from elsewhere with more in it": {
			Request: fromState, refused: true, has: files{"": "also has module.m.tls_private_key.k"},
			files: files{"terraform.tfstate": state(inModule, stored("module.m", "tls_private_key", "k", "")), "main.tf": `module "m" { source = "x/y/z" }`},
		},
		"a move that is pending": {
			Request: Request{FromState: true, Names: []string{"a"}}, refused: true, has: files{"": "has yet to move proxmox_vm.b"},
			files: files{"terraform.tfstate": state(a, b), "main.tf": blockA + "moved {\n from = proxmox_vm.b\n to = proxmox_vm.a[1]\n}"},
		},
		"a removed block that destroys": {
			Request: on(engine.Terraform, "1.11.0"), refused: true, has: files{"": "destroys proxmox_vm.a"},
			files: files{"terraform.tfstate": state(a), "main.tf": "removed { from = proxmox_vm.a }"},
		},
		"another workspace": {
			Request: fromState, refused: true, has: files{"": "workspace prod has proxmox_vm.a too"},
			files: files{"terraform.tfstate": state(a), "terraform.tfstate.d/prod/terraform.tfstate": state(a), "main.tf": blockA},
		},
		"a guest that is gone": {
			Request: fromState, refused: true, has: files{"": "shows no such guest|state rm 'proxmox_vm.c'"},
			files: files{"terraform.tfstate": state(a, stored("", "proxmox_vm", "c", `"id":"102"`)), "main.tf": blockA},
		},
		"an engine without removed blocks": {Request: on(engine.Terraform, "1.6.6"), refused: true, has: files{"": "1.7 or later"}},
		"OpenTofu 1.9": {
			Request: on(engine.OpenTofu, "1.9.1"), files: files{"terraform.tfstate": state(a), "main.tf": blockA},
			has: files{"adopted_removed.tf": "destroy = false", "adopted_removed.tofu": "from = proxmox_vm.a"}, lacks: files{"adopted_removed.tofu": "lifecycle"},
		},
		"OpenTofu 1.7": {
			Request: on(engine.OpenTofu, "1.7.3"), files: files{"terraform.tfstate": state(a), "main.tf": blockA},
			has: files{"": "Terraform would DESTROY"}, lacks: files{"adopted.tf": "lifecycle"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			for _, entry := range os.Environ() {
				if key, _, _ := strings.Cut(entry, "="); strings.HasPrefix(key, "GUESTFORM_") || strings.HasPrefix(key, "PROXMOX_VE_") {
					t.Setenv(key, "")
				}
			}
			t.Setenv("GUESTFORM_URL", "https://127.0.0.1")
			for key, value := range c.env {
				t.Setenv(key, value)
			}
			for path, text := range c.files {
				if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
					t.Fatal(err)
				}
				if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			if c.Engine.Product == "" {
				c.Engine = engine.Engine{Product: engine.OpenTofu, Version: "1.11.0"}
			}
			c.Project = owner.Project{Dir: ".", Workspace: "default"}
			c.Open = func(cfg hypervisor.Config) (machine.Driver, error) {
				if cfg.Token != c.login {
					t.Errorf("the token is %q, want %q", cfg.Token, c.login)
				}
				return twoGuests{}, nil
			}
			result, err := Run(t.Context(), c.Request)
			after := snapshot(t)
			if c.refused != (err != nil) || c.refused && !maps.Equal(after, c.files) {
				t.Fatalf("got the error %v and the files %q", err, after)
			}
			after[""] = fmt.Sprint(result, err)
			for wanted, phrases := range map[bool]files{true: c.has, false: c.lacks} {
				for path, all := range phrases {
					for phrase := range strings.SplitSeq(all, "|") {
						if strings.Contains(after[path], phrase) != wanted {
							t.Errorf("%q should have %q: %t\n%s", path, phrase, wanted, after[path])
						}
					}
				}
			}
		})
	}
}

func FuzzNamesStayText(f *testing.F) {
	for _, text := range []string{"", "${a}", "$${a}", "$$${a}", "%{if}", "%%{", "$%{", "%${", "%$${", "$$", "a$", "\"\\\n\r\t\x00", "für 1", "\u2028\U0001F600"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) {
			t.Skip()
		}
		expr, diags := hclsyntax.ParseExpression([]byte(quote(text)), "", hcl.InitialPos)
		if diags.HasErrors() {
			t.Fatal(quote(text), diags)
		}
		if value, diags := expr.Value(nil); diags.HasErrors() || !value.RawEquals(cty.StringVal(text)) {
			t.Errorf("%q is written as %s, which reads as %#v", text, quote(text), value)
		}
		if label := labelFor(text, "vm"); !hclsyntax.ValidIdentifier(label) {
			t.Errorf("%q gets the label %q", text, label)
		}
	})
}
