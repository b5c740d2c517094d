package project

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func writeTree(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func evaluate(t *testing.T, files map[string]string, inputs ...Input) *Config {
	t.Helper()
	c, err := Evaluate(writeTree(t, files), inputs...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestAddressOf(t *testing.T) {
	dir := writeTree(t, map[string]string{
		"main.tf": `
variable "sites" { type = map(object({ n = optional(number, 2) })) }
variable "later" {}
locals { prefix = "web" }
resource "m" "one"   { name = "single" }
resource "m" "many"  {
  count = 3
  name  = format("%s-%02d", local.prefix, count.index + 1)
}
resource "m" "keyed" {
  for_each = toset(["a", "say \"$${x}\""])
  name     = "k-${each.key}"
}
resource "m" "chained" {
  for_each = m.keyed
  name     = "${each.value.name}-2"
}
resource "m" "twins" {
  count = 2
  name  = "twin"
}
resource "m" "vague" {
  count = var.later
  name  = "vague"
}
resource "m" "none" {
  count = 0
  name  = "single"
}
resource "m" "computed" { name = try(m.one.id, "fallback") }
resource "m" "fed" { name = module.site["x"].label }
data "m" "read" { name = "single" }
module "site" {
  source   = "./site"
  for_each = var.sites
  label    = each.key
  n        = each.value.n
}
module "fetched" { source = "example/fetched/m" }`,
		"z_override.tf":    `resource "m" "one" { other = 1 }`,
		"terraform.tfvars": `sites = { x = {}, y = { n = 1 } }`,
		"site/main.tf": `
variable "label" {}
variable "n" {}
output "label" { value = "from-${var.label}" }
module "node" {
  source = "../node"
  count  = var.n
  name   = "${var.label}${count.index}"
}`,
		"node/main.tf.json":               `{"variable": {"name": {"type": "string"}}, "resource": {"m": {"vm": {"name": "${var.name}"}}}}`,
		".terraform/modules/modules.json": `{"Modules": [{"Key": "fetched", "Dir": ".terraform/modules/fetched"}]}`,
		".terraform/modules/fetched/a.tf": `resource "m" "vm" { name = "far" }`,
	})
	for name, want := range map[string]string{
		"single": "m.one", "web-02": "m.many[1]", "k-a": `m.keyed["a"]`, `k-say "${x}"`: `m.keyed["say \"$${x}\""]`, "k-a-2": `m.chained["a"]`,
		"x1": `module.site["x"].module.node[1].m.vm`, "from-x": "m.fed", "far": "module.fetched.m.vm",
		"y1": "", "twin": "", "vague": "", "fallback": "", "": "",
	} {
		if got, found := AddressOf(dir, "m", name); got != want || found != (want != "") {
			t.Errorf("%q: got %q, %v; want %q", name, got, found, want)
		}
	}
}

func TestVariablesTakeTheEnginesPrecedence(t *testing.T) {
	names := strings.Fields("a b c d e f g")
	files := map[string]string{"main.tf": `resource "m" "x" { name = "${var.a}${var.b}${var.c}${var.d}${var.e}${var.f}${var.g}${var.list[1]}" }
variable "list" { type = list(string) }
`}
	t.Setenv("TF_VAR_list", `["-", "!"]`)
	for i, name := range names {
		files["main.tf"] += fmt.Sprintf("variable %q { default = 0 }\n", name)
		if i > 0 {
			t.Setenv("TF_VAR_"+name, "1")
		}
		for rank, file := range []string{"terraform.tfvars", "a.auto.tfvars", "b.auto.tfvars", "given.tfvars"} {
			if i >= rank+2 {
				files[file] += fmt.Sprintf("%s = %d\n", name, rank+2)
			}
		}
	}
	c := evaluate(t, files, Input{File: "given.tfvars"}, Input{Assignment: "g=6"})
	if got := c.Resources[0].Get("name").String(); got != "0123456!" {
		t.Errorf("got %q", got)
	}
	for _, bad := range []Input{{File: "absent.tfvars"}, {Assignment: "g"}, {Assignment: "h=1"}} {
		if _, err := Evaluate(c.Dir, bad); err == nil {
			t.Errorf("%v was accepted", bad)
		}
	}
}

func TestFunctions(t *testing.T) {
	const unknown = "(unknown)"
	for expr, want := range map[string]string{
		`cidrhost("10.0.0.9/24", 5)`: "10.0.0.5", `cidrhost("10.0.0.0/24", -2)`: "10.0.0.254", `cidrhost("10.0.0.0/30", 4)`: unknown,
		`cidrsubnet("10.1.0.0/16", 8, 3)`: "10.1.3.0/24", `cidrsubnet("fd00::/56", 8, 17)`: "fd00:0:0:11::/64", `cidrnetmask("10.0.0.0/20")`: "255.255.240.0",
		`replace("a.b", ".", "-")`: "a-b", `replace("ab12", "/(\\d+)/", "<$1>")`: "ab<12>", `coalesce("", null, "x")`: "x",
		`length({a = 1})`: "1", `length("héé")`: "3", `lookup({a = 1}, "b", 2)`: "2", `try(lookup({}, "b"), "no")`: "no", `index(["a", "b"], "b")`: "1",
		`sum([1, 2])`: "3", `one(["x"])`: "x", `yamldecode("a: [1, {b: c}]").a[1].b`: "c", `yamldecode(yamlencode({a = "1"})).a`: "1",
		`base64decode(base64encode("x"))`: "x", `substr(md5("x"), 0, 4)`: "9dd4", `basename(path.module)`: ".", `terraform.workspace`: "default",
		`uuid()`: unknown, `try(timestamp(), "no")`: unknown, `file("~/no/such/key.pub")`: unknown, `local.loop`: unknown,
	} {
		c := evaluate(t, map[string]string{"main.tf": "locals { loop = local.loop.a }\nresource \"m\" \"x\" { name = " + expr + " }"})
		v := c.Resources[0].Get("name")
		got, known := v.Text()
		if v.Origin(); !known {
			got = unknown
		}
		if got != want || c.Problems != nil {
			t.Errorf("%s: got %s, want %s; problems: %v", expr, got, want, c.Problems)
		}
	}
}

func TestDialectByLockThenConstraintThenSyntax(t *testing.T) {
	const libvirt, telmate = "dmacvicar/libvirt", "Registry.Example.org/TELMATE/Proxmox"
	for _, c := range []struct {
		source, lock, constraint, body string
		want                           Dialect
	}{
		{libvirt, "0.8.3", ">= 0.7", "devices = {}", Libvirt08}, {libvirt, "0.9.7", "", "", Libvirt09},
		{libvirt, "", "~> 0.8.0", "devices = {}", Libvirt08}, {libvirt, "", ">= 0.9", "", Libvirt09}, {libvirt, "", "0.9.1", "", Libvirt09},
		{libvirt, "", "~> 0.8", "devices = {}", Libvirt09}, {libvirt, "", "~> 0.8", "disk {}", Libvirt08},
		{telmate, "", "3.0.2-rc10", "", Telmate3}, {telmate, "", "~> 2.9", "disks {}", Telmate2}, {telmate, "", "", "disks {}", Telmate3},
		{"bpg/proxmox", "", "", "", BPG}, {"other/libvirt", "", "", "", ""},
	} {
		kind := map[bool]string{true: "proxmox_vm_qemu", false: "libvirt_domain"}[c.source == telmate]
		files := map[string]string{"main.tf": fmt.Sprintf("terraform {\n required_providers {\n mine = { source = %q, version = %q }\n }\n}\nresource %q \"x\" {\n provider = mine\n %s\n}",
			c.source, c.constraint, kind, c.body)}
		if c.lock != "" {
			files[".terraform.lock.hcl"] = fmt.Sprintf(`provider "registry.example.org/%s" { version = %q }`, c.source, c.lock)
		}
		if got := evaluate(t, files).Resources[0].Provider.Dialect; got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestProvidersReachModules(t *testing.T) {
	c := evaluate(t, map[string]string{
		"main.tf": `terraform {
  required_providers { gf = { source = "guestform/guestform" } }
}
provider "gf" { url = "plain" }
provider "gf" {
  alias = "b"
  url   = "aliased"
}
provider "gf" {
  alias    = "site"
  for_each = toset(["x", "y"])
  url      = "site-${each.key}"
}
module "a" { source = "./m" }
module "b" {
  source    = "./m"
  providers = { guestform = gf.b }
}
module "c" {
  source    = "./m"
  for_each  = toset(["y"])
  providers = { guestform = gf.site[each.key] }
}`,
		"m/main.tf": "terraform {\n required_providers { guestform = { source = \"guestform/guestform\" } }\n}\nresource \"guestform_machine\" \"x\" {}\nmodule \"self\" { source = \"./\" }",
	})
	var urls []string
	for _, r := range c.Resources {
		urls = append(urls, r.Provider.Get("url").String())
	}
	if got := strings.Join(urls, " "); got != "plain aliased site-y" {
		t.Errorf("got %q", got)
	}
}

func FuzzEvaluate(f *testing.F) {
	for _, seed := range []string{
		"locals { a = [for x in local.a : x] }\nresource \"m\" \"x\" {\n for_each = { a = local.a }\n dynamic \"d\" {\n for_each = each.value\n content { v = d.value }\n }\n}",
		"resource \"m\" \"x\" {\n\u00a0 a = \"${f(\\\"x\\\")}\"\n b = “c”\n}", "resource {}\nmodule \"m\" { source = \"./\" }",
		"resource \"m\" \"x\" { a = <<E\n${m.x.id}\n${yamlencode({a = m.x.id})}\nE\n}",
		`{"resource": {"m": {"x": {"count": 2, "a": {"dynamic": {"b": {"for_each": [1], "content": {"c": "${b.value}\n"}}}}}}}}`,
	} {
		f.Add(seed)
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "file") || strings.Contains(text, "..") {
			t.Skip("it may read beyond its folder")
		}
		for _, name := range []string{"main.tf", "other.tf.json", "unused.tfvars", "unused.tfvars.json"} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		c, err := Evaluate(dir)
		if err != nil {
			t.Fatal(err)
		}
		for _, p := range c.Problems {
			if p.At.File == "" || p.At.Line < 1 || p.Fix == "" {
				t.Errorf("incomplete: %+v", p)
			}
		}
		for _, r := range c.Resources {
			r.IgnoredChanges()
			r.Walk(func(_ []string, v Value) {
				v.Origin()
				doc, _ := v.Document()
				doc.Locate(2)
			})
		}
	})
}
