package doctor

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const (
	password = "k7-Zebra-91"
	uuid     = "3f2b8c1e-9a47-4d06-b5e3-7c1d0a92e6f4"
)

func git(t *testing.T, dir string, args ...string) {
	t.Helper()
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	if out, err := exec.Command("git", append([]string{"-C", dir}, args...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func leaky() tree {
	return tree{
		"main.tf": usesTelmate + `variable "pw" { default = "` + password + `" } ⟪warning secret⟫
variable "db_password" { default = "` + password + `" } ⟪warning secret⟫
variable "pm_password" { default = "the_proxmox_password" }
variable "token_id" { default = "me@pve!tf" }
variable "password_file" { default = "pw.txt" }
variable "login" {}
provider "proxmox" {
  pm_password         = var.pw
  pm_api_token_id     = "me@pve!tf"
  pm_api_token_secret = var.login
}
resource "terraform_data" "a" {
  provisioner "remote-exec" {
    connection { password = var.ssh }
  }
}
variable "ssh" {}
locals {
  a = { password = "changeme", token = "me@pve!tf=00000000-0000-0000-0000-000000000000", secret = "<secret>", cipassword = "$6$salt$hash" }
  b = { api_token = "me@pve!tf=${var.login}", password = "" }
}`,
		"terraform.tfvars": "\nlogin = \"" + uuid + "\" ⟪warning secret⟫\nssh = \"" + password + "\" ⟪warning secret⟫\n",
		"prod.tfvars.json": "{\n\"x\": {\"password\": \"" + password + "\"} ⟪warning secret⟫\n}",
		"old/main.tf":      "provider {{\n  password = \"" + password + "\" ⟪warning secret⟫\n  token = var.token\n",
		"pve.env":          "export GUESTFORM_TOKEN='me@pve!tf=" + uuid + "' ⟪warning secret⟫\nPM_PASS=$(pass pve)\nPM_USER=me@pve\nA_PASSWORD=\"${X}\"\n",
		".env":             "# x\r\nPM_PASS=" + password + "⟪warning secret⟫\r\n",
		"notes.md":         "Use me@pve!tf=" + uuid + " ⟪warning secret⟫\n",
		"user.yaml":        "#cloud-config\nlock_passwd: false\npasswd: $6$x$y\nchpasswd:\n  list: |\n    root:" + password + " ⟪warning secret⟫\n",
		"sub/more.tf": `locals {
  apiToken  = "$` + password + `" ⟪warning secret⟫
  passwords = { root = "!` + password + `" } ⟪warning secret⟫
  token     = "${var.id}=` + uuid + `" ⟪warning secret⟫
  conn_str  = "postgres://tf:` + password + `@db/tf" ⟪warning secret⟫
  other     = "postgres://tf:${var.pw}@db/tf"
  # root_pw = "` + password + `" ⟪warning secret⟫
}`,
		"old.tfvars.bak":    "pm_password = \"" + password + "\" ⟪warning secret⟫\n",
		"deploy":            "#!/bin/sh\nPM_USER=me PM_PASS=" + password + " tofu apply ⟪warning secret⟫\nA=b PM_PASS=\"$1\" tofu plan\n",
		"hosts.ini":         "web ansible_password=" + password + " ⟪warning secret⟫\n",
		"all.yml":           "become_password: " + password + " ⟪warning secret⟫\na_password: \"{{ vault_1 }}\"\nb_password: !vault1\nsecret: tls-v2\n",
		"package.json":      `{"token": "^1.2.3", "password": "Passwort"}`,
		"terraform.tfstate": "{\n\"password\": null,\n\"cipassword\": \"" + password + "\", ⟪warning secret⟫\n\"password\": \"" + password + "\"\n}",
	}
}

func TestSecrets(t *testing.T) {
	files, want := leaky().version(false)
	dir := files.write(t)
	t.Setenv("GIT_CEILING_DIRECTORIES", filepath.Dir(dir))
	t.Setenv("GIT_CONFIG_GLOBAL", filepath.Join(dir, "none"))
	expect(t, "outside a repository", examineFiles(t, dir), "main.tf:6 info secret", "main.tf:7 info secret")

	git(t, dir, "init", "-q")
	report := examineFiles(t, dir)
	expect(t, "not ignored", report, want...)
	if text := fmt.Sprint(report); strings.Contains(text, password) || strings.Contains(text, uuid) {
		t.Errorf("a secret is shown: %s", text)
	}

	git(t, dir, "add", "-f", "terraform.tfvars")
	git(t, dir, "config", "core.excludesFile", filepath.Join(tree{"all": "*\n"}.write(t), "all"))
	report = examineFiles(t, dir)
	expect(t, "ignored, with one tracked", report, "terraform.tfvars:2 warning secret", "terraform.tfvars:3 warning secret")
	says(t, report, "git rm --cached terraform.tfvars")
}

func FuzzFindLeaks(f *testing.F) {
	files, _ := leaky().version(false)
	for name, text := range files {
		f.Add(name, text)
	}
	f.Fuzz(func(t *testing.T, name, text string) {
		for _, l := range findLeaks(name, []byte(text)) {
			if l.line < 1 || l.line > strings.Count(text, "\n")+1 {
				t.Errorf("line %d", l.line)
			}
		}
	})
}
