package project

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func folder(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestLoad(t *testing.T) {
	dir := folder(t, map[string]string{
		"a_override.tf": `variable "key" { default = "x" }`,
		"broken.tf":     `resource "`,
		"main.tf":       "\ufeffvariable \"key\" {\r\n  ephemeral = true\r\n  description = \"The key\"\r\n}\r\n",
		"more.tf.json":  `{"variable": {"pin": {"sensitive": "true"}}}`,
		"state.tf":      "terraform {\n  cloud {}\n}",
		"state.tofu":    "terraform {\n  encryption {}\n}",
		".hidden.tf":    `variable "hidden" {}`,
	})
	variables := []Variable{{Name: "key", Description: "The key", Ephemeral: true}, {Name: "pin", Required: true, Sensitive: true}}
	for tofu, want := range map[bool]Module{
		false: {Files: []string{"broken.tf", "main.tf", "more.tf.json", "state.tf", "a_override.tf"}, Variables: variables, Hosted: true, Backend: true},
		true:  {Files: []string{"broken.tf", "main.tf", "more.tf.json", "state.tofu", "a_override.tf"}, Variables: variables, Encrypted: true},
	} {
		got, err := Load(dir, tofu)
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("tofu %t: %v\n%s", tofu, err, diff)
		}
	}
}

func TestUnset(t *testing.T) {
	dir := folder(t, map[string]string{"terraform.tfvars": "a = 1", "x.auto.tfvars.json": `{"b": 1}`, "named": "c = 1", "unnamed.tfvars": "f = 1"})
	t.Setenv("TF_VAR_e", "")
	m := Module{Variables: []Variable{{Name: "optional"}}}
	for _, name := range strings.Fields("a b c d e f") {
		m.Variables = append(m.Variables, Variable{Name: name, Required: true})
	}
	if got := m.Unset(dir, []string{filepath.Join(dir, "named")}, []string{"d=x=y"}); len(got) != 1 || got[0].Name != "f" {
		t.Errorf("got %v, want only f", got)
	}
}

func TestHostName(t *testing.T) {
	for name, want := range map[string]string{
		"My_Lab.": "my-lab", "2026": "vm-2026", "/": "vm", "实验": "vm", strings.Repeat("a", 62) + "-b": strings.Repeat("a", 62),
	} {
		if got := hostName(name); got != want {
			t.Errorf("hostName(%q) = %q, want %q", name, got, want)
		}
	}
}
