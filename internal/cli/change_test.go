//go:build unix

package cli_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/engine/enginetest"
)

func TestLifeOfAProject(t *testing.T) {
	enginetest.Each(t, false, func(t *testing.T, engine string) {
		u := newUser(t, engine, machines("web", "warns"))
		u.run(2, "plan", "-detailed-exitcode").says("2 to add").omits("Saved the plan", u.tmp, "@level", "[DEBUG]", "[TRACE]")
		u.typing("y\n").run(1, "apply").says("Apply cancelled.")
		u.run(1, "apply").says("-auto-approve")
		u.typing("yes\n").run(1, "apply", "-input=false").says("-auto-approve")
		if state := u.read("terraform.tfstate"); state != "" {
			t.Fatalf("an apply without approval made state:\n%s", state)
		}
		u.typing("yes\r\n").run(0, "apply").says("web: booting\n", "web: ready", "127.0.0.7", "guestform ssh warns").saysTimes(1, "Mind the gap")
		u.run(0, "plan", "-detailed-exitcode").says("No changes")
		u.run(0, "apply").omits("Enter a value")
		u.run(0, "apply", "-auto-approve", "-replace", "guestform_machine.web").says("1 added, 0 changed, 1 destroyed")
		u.run(0, "destroy", "--auto-approve", "-target=guestform_machine.web").says("Destroy complete! Resources: 1 destroyed.")
		u.typing("yes\n").run(0, "destroy").says("Destroy everything").omits("NAME", "Apply complete")
		if left, _ := os.ReadDir(u.tmp); len(left) > 0 {
			t.Errorf("temporary files are left: %v", left)
		}
	})
}

func TestAliasesKeepTheirOwnConfiguration(t *testing.T) {
	enginetest.Each(t, true, func(t *testing.T, engine string) {
		var config string
		for i := range 4 {
			config += fmt.Sprintf(`
provider "guestform" {
  alias = "p%d"
  url   = "fake://%[1]d"
}
resource "guestform_machine" "m%[1]d" {
  provider = guestform.p%[1]d
  count    = 3
  name     = "m${count.index}"
}
output "urls%[1]d" { value = join(" ", guestform_machine.m%[1]d[*].url) }
`, i)
		}
		out := newUser(t, engine, config).run(0, "apply", "-auto-approve", "-no-color")
		for i := range 4 {
			out.says(fmt.Sprintf(`urls%d = "fake://%[1]d fake://%[1]d fake://%[1]d"`, i))
		}
	})
}

func TestFaultyPlanChangesNothing(t *testing.T) {
	enginetest.Each(t, false, func(t *testing.T, engine string) {
		u := newUser(t, engine, machines("taken", "web")+`resource "guestform_machine" "twin" { name = "web" }`)
		u.run(1, "apply", "-auto-approve").says(`"taken" already exists`, `both named "web"`).omits("Creating")
		u.run(1, "plan", "-out=saved", "-detailed-exitcode").says(`both named "web"`)
		if u.read("saved")+u.read("terraform.tfstate") != "" {
			t.Error("a refused plan was saved or applied")
		}
		if kinds := messageTypes(t, u.run(1, "plan", "-json").stdout); !slices.Equal(kinds[len(kinds)-2:], []string{"diagnostic", "diagnostic"}) {
			t.Errorf("the stream does not end with the two faults: %v", kinds)
		}
	})
}

func messageTypes(t *testing.T, stream string) (kinds []string) {
	t.Helper()
	for line := range strings.Lines(stream) {
		var message struct{ Type string }
		if err := json.Unmarshal([]byte(line), &message); err != nil {
			t.Fatalf("%q is not JSON: %v", line, err)
		}
		kinds = append(kinds, message.Type)
	}
	return kinds
}

func TestJSONIsOneStream(t *testing.T) {
	enginetest.Each(t, false, func(t *testing.T, engine string) {
		u := newUser(t, engine, machines("web")+`module "m" { source = "./m" }`)
		u.write("m/main.tf", "")
		got := messageTypes(t, u.run(0, "apply", "-json", "-auto-approve").stdout)
		want := []string{"version", "planned_change", "change_summary", "apply_start", "apply_complete", "change_summary", "outputs"}
		if !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		u.run(1, "destroy", "-json").says("-auto-approve")
		u.run(0, "destroy", "-json", "-auto-approve").says(`"operation":"destroy"`)
	})
}

func TestSavedPlanChdirAndState(t *testing.T) {
	enginetest.Each(t, false, func(t *testing.T, engine string) {
		u := newUser(t, engine, "")
		u.write("my lab/main.tf", enginetest.Header+machines("web")+`output "cwd" { value = basename(path.cwd) }`)
		u.run(0, "-chdir=my lab", "plan", "-out", "saved", "-state=other.tfstate").says("guestform -chdir='my lab' apply saved")
		u.run(0, "-chdir", "my lab", "apply", "-no-color", "-state=other.tfstate", "saved").
			says(fmt.Sprintf("cwd = %q", filepath.Base(u.dir)), "ssh -state=other.tfstate web")
		u.run(1, "-chdir=my lab", "apply", "-state=other.tfstate", "saved").says("stale")
		u.run(0, "-chdir=my lab", "destroy", "-auto-approve", "-state=other.tfstate").says("1 destroyed")
		if u.read("my lab/terraform.tfstate") != "" {
			t.Error("-state was not obeyed")
		}
	})
}

func TestVariables(t *testing.T) {
	enginetest.Each(t, false, func(t *testing.T, engine string) {
		u := newUser(t, engine, `
variable "name" {}
resource "guestform_machine" "m" { name = var.name }
`)
		u.typing("asked\n").run(0, "apply", "-auto-approve").says("id-asked").saysTimes(1, "Enter a value")
		u.with(`TF_CLI_ARGS_apply=-auto-approve -var 'name=from env'`, "TF_CLI_ARGS_plan=-bogus", "TF_CLI_ARGS=-no-color").
			run(0, "apply").says("id-from env").omits("\x1b[")
		u.with("TF_CLI_ARGS_plan=-var=name=loses", "NO_COLOR=1").run(0, "plan", "-var", "name=wins").says("id-wins").omits("\x1b[")
		u.run(1, "plan", "-input=false").says("No value for required variable")

		u.write("secret.tf", `
variable "secret" { ephemeral = true }
resource "terraform_data" "use" {
  triggers_replace = var.name
  provisioner "local-exec" { command = "echo ${var.secret} >> used" }
}
`)
		u.run(0, "apply", "-auto-approve", "-var=name=a", "-var=secret=flag")
		u.typing("typed\nyes\n").run(0, "apply", "-var=name=b").saysTimes(1, "var.secret")
		u.typing("name = \"c\"\nsecret = \"piped\"\n").run(0, "apply", "-auto-approve", "-var-file=/dev/stdin")
		if got := u.read("used"); got != "flag\ntyped\npiped\n" {
			t.Errorf("the applies saw the secrets %q", got)
		}
	})
}

func TestEncryptedStateWithATypedPassphrase(t *testing.T) {
	enginetest.Each(t, false, func(t *testing.T, engine string) {
		if filepath.Base(engine) != "tofu" {
			t.Skip("only OpenTofu encrypts")
		}
		u := newUser(t, engine, machines("web")+`
variable "phrase" {}
terraform {
  encryption {
    key_provider "pbkdf2" "k" {
      passphrase = var.phrase
      iterations = 200000
    }
    method "aes_gcm" "m" { keys = key_provider.pbkdf2.k }
    state { method = method.aes_gcm.m }
    plan { method = method.aes_gcm.m }
  }
}
`)
		u.typing("a long enough passphrase\nyes\n").run(0, "apply").says("guestform ssh web").saysTimes(1, "var.phrase")
		u.run(0, "destroy", "-auto-approve", "-var=phrase=a long enough passphrase").says("1 destroyed")
	})
}

func TestInitOnlyWhenNeeded(t *testing.T) {
	enginetest.Each(t, false, func(t *testing.T, engine string) {
		const ran = "successfully initialized"
		u := newUser(t, engine, machines("web"))
		u.write("m/main.tf", "")
		u.write("a.tf", `module "a" { source = "./m" }`)
		u.run(0, "validate").says(ran).omits("Error")
		u.run(0, "plan").omits(ran)

		u.write("b.tf", `module "b" { source = "./m" }`)
		if out := u.run(0, "validate", "-json").stdout; !json.Valid([]byte(out)) {
			t.Errorf("not one JSON document:\n%s", out)
		}
		u.write("backend.tf", "terraform {\n  backend \"local\" {}\n}")
		u.run(0, "import", "guestform_machine.web", "web").says(ran, "Import successful")

		u.run(0, "init", "-force-copy", "-backend-config=path=moved.tfstate")
		u.run(0, "plan", "-detailed-exitcode").omits(ran)
		u.write("c.tf", `module "c" { source = "./m" }`)
		u.run(0, "plan", "-detailed-exitcode").says(ran)

		u.write("backend.tf", "terraform {\n  backend \"local\" { path = \"third.tfstate\" }\n}")
		u.run(1, "plan").says("Backend configuration changed", "`guestform init`")
	})
}

func TestOtherProvidersAreInstalled(t *testing.T) {
	enginetest.Each(t, false, func(t *testing.T, engine string) {
		u := newUser(t, engine, "")
		mirror := filepath.Join(u.home, "mirror")
		u.run(0, "install", "-dir", mirror)
		for _, host := range []string{"registry.terraform.io", "registry.opentofu.org"} {
			if err := os.Rename(filepath.Join(mirror, host, "guestform"), filepath.Join(mirror, host, "other")); err != nil {
				t.Fatal(err)
			}
		}
		config := enginetest.Write(t, u.home, "rc", fmt.Sprintf("provider_installation {\n filesystem_mirror {\n path = %q\n }\n}\n", mirror))
		u = u.with("TF_CLI_CONFIG_FILE=" + config)

		u.write("main.tf", machines("web"))
		u.run(1, "plan").says("required_providers").omits("Initializing")
		u.write("m/main.tf", machines("web"))
		u.write("main.tf", enginetest.Header+`module "m" { source = "./m" }`)
		u.run(1, "plan").says(`source = "guestform/guestform"`)

		u.write("main.tf", strings.Replace(enginetest.Header, "guestform/", "other/", 1)+machines("web"))
		u.run(0, "apply", "-auto-approve").says("Installed other/guestform", "1 added")
		if err := os.RemoveAll(filepath.Join(u.dir, ".terraform")); err != nil {
			t.Fatal(err)
		}
		u.run(0, "ls").says("running").omits("Initializing")
		u.write("backend.tf", "terraform {\n backend \"local\" {}\n}")
		u.run(0, "ls").says("Installed other/guestform", "running")
	})
}

func TestPanicKeepsTheStateOfTheOthers(t *testing.T) {
	enginetest.Each(t, false, func(t *testing.T, engine string) {
		u := newUser(t, engine, machines("web")+`
resource "guestform_machine" "bad" {
  name       = "panics"
  depends_on = [guestform_machine.web]
}`)
		u.run(1, "apply", "-auto-approve").says("cheese")
		u.run(0, "state", "list").says("guestform_machine.web").omits("bad")
	})
}

func TestEnginesThatAProvisionerStarts(t *testing.T) {
	enginetest.Each(t, false, func(t *testing.T, engine string) {
		u := newUser(t, engine, fmt.Sprintf(`
resource "terraform_data" "outer" {
  provisioner "local-exec" {
    working_dir = "inner"
    command     = "env > env; %s plan -no-color > plain 2>&1; %s apply -auto-approve"
  }
}`, engine, self()))
		u.write("inner/main.tf", enginetest.Header+machines("web"))
		u.run(0, "apply", "-auto-approve")
		if !strings.Contains(u.read("inner/terraform.tfstate"), "id-web") {
			t.Error("the inner guestform applied nothing")
		}
		if env := u.read("inner/env"); strings.Contains(env, "TF_LOG") || strings.Contains(env, "TF_IN_AUTOMATION") {
			t.Errorf("our settings reach provisioners:\n%s", env)
		}
		if plain := strings.Join(strings.Fields(u.read("inner/plain")), " "); exists("/proc/self/cwd") && !strings.Contains(plain, "unset TF_REATTACH_PROVIDERS") {
			t.Errorf("a plain engine was served as if it were in the outer folder: %s", plain)
		}
	})
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestLogsOfTheSDKFollowTFLog(t *testing.T) {
	enginetest.Each(t, false, func(t *testing.T, engine string) {
		u := newUser(t, engine, machines("web"))
		if out := u.with("TF_LOG=trace", "TF_LOG_PATH=log").run(0, "validate"); out.stderr != "" || !strings.Contains(u.read("log"), "sdk.proto") {
			t.Errorf("the SDK's log is not in TF_LOG_PATH. Standard error:\n%s", out.stderr)
		}
	})
}

func TestInstallServesPlainEngines(t *testing.T) {
	enginetest.Each(t, false, func(t *testing.T, engine string) {
		u := newUser(t, engine, machines("web"))
		u.run(0, "install").says("0.0.1")
		u.run(0, "init")
		u.run(0, "apply", "-auto-approve")
		u.exec(0, engine, "init")
		u.exec(0, engine, "plan", "-detailed-exitcode")

		lock := u.read(".terraform.lock.hcl")
		u.run(0, "init")
		u.run(0, "plan", "-detailed-exitcode")
		if got := u.read(".terraform.lock.hcl"); got != lock {
			t.Errorf("the lock file changed from\n%s\nto\n%s", lock, got)
		}

		binary, err := os.ReadFile(self())
		if err != nil {
			t.Fatal(err)
		}
		u.write("rebuilt", string(binary)+"\x00")
		// Another test's child may still have the new file open for writing.
		eventually(t, "the other build to run", func() bool { return u.command("./rebuilt", "install").Run() == nil })
		u.exec(0, engine, "plan", "-detailed-exitcode")
		u.exec(0, engine, "init", "-upgrade").says("v0.0.2")
		u.exec(0, engine, "destroy", "-auto-approve").says("1 destroyed")

		// A colleague has the lock file, and has installed nothing.
		if err := os.RemoveAll(filepath.Join(u.dir, ".terraform")); err != nil {
			t.Fatal(err)
		}
		u.with("HOME="+t.TempDir()).run(0, "apply", "-auto-approve").says("1 added")
	})
}

func TestInstallMindsTheCLIConfiguration(t *testing.T) {
	enginetest.Each(t, false, func(t *testing.T, engine string) {
		u := newUser(t, engine, machines("web"))
		enginetest.Write(t, u.home, ".config/opentofu/credentials.tfrc.json", "{}")
		xdg := u.with("XDG_CONFIG_HOME=" + filepath.Join(u.home, ".config"))
		xdg.run(0, "install")
		if exists(filepath.Join(u.home, ".terraform.d")) {
			t.Error("install made ~/.terraform.d, which hides OpenTofu's XDG folder")
		}
		xdg.exec(0, engine, "init")

		u = newUser(t, engine, machines("web"))
		u = u.with("TF_CLI_CONFIG_FILE=" + u.write("rc", "provider_installation {\n  direct {}\n}\n"))
		_, block, _ := strings.Cut(u.run(1, "install").stderr, "\n\n")
		u.write("rc", block)
		u.run(0, "install")
		u.exec(0, engine, "init")
	})
}

func TestVersion(t *testing.T) {
	enginetest.Each(t, true, func(t *testing.T, engine string) {
		u := newUser(t, engine, "")
		var ours, theirs struct {
			Terraform string `json:"terraform_version"`
			Guestform string `json:"guestform_version"`
		}
		_ = json.Unmarshal([]byte(u.run(0, "version", "-json").stdout), &ours)
		_ = json.Unmarshal([]byte(u.exec(0, engine, "version", "-json").stdout), &theirs)
		if ours.Terraform == "" || ours.Terraform != theirs.Terraform || ours.Guestform == "" {
			t.Errorf("got %+v, and the engine says %+v", ours, theirs)
		}
		u.run(0, "-version").says("guestform v0.0.0", "v"+theirs.Terraform)
	})
}
