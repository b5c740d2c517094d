//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/sim"
)

const namesBPG = "terraform {\n required_providers { proxmox = { source = \"bpg/proxmox\" } }\n}\n"

// bpgVM returns a VM with a blank disk, named as its resource is.
func bpgVM(name, body string) string {
	return fmt.Sprintf(`resource "proxmox_virtual_environment_vm" %q {
  name            = %[1]q
  node_name       = "pve1"
  stop_on_destroy = true
  network_device { bridge = "vmbr0" }
  disk {
    interface = "scsi0"
    size      = 1
  }
  %s
}
`, name, body)
}

const bpgLogin = "initialization {\n user_account { username = \"ops\" }\n ip_config {\n ipv4 { address = \"10.0.0.5/24\" }\n}\n}\n"

func (c *cluster) guestNames() string {
	var names []string
	for _, g := range c.sim.Guests() {
		names = append(names, g.Name)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func (p *project) unsetenv(prefix string) {
	p.env = slices.DeleteFunc(slices.Clone(p.env), func(entry string) bool { return strings.HasPrefix(entry, prefix) })
}

func TestADialectProjectRunsBesideOtherProviders(t *testing.T) {
	onEitherEngine(t, func(t *testing.T, engine string) {
		c := dialectProject(t, engine, sim.Options{})
		c.mirrorLocalProvider()
		if err := os.Mkdir(filepath.Join(c.dir, "app"), 0o755); err != nil {
			t.Fatal(err)
		}
		host := map[string]string{"tofu": "registry.opentofu.org", "terraform": "registry.terraform.io"}[engine]
		locked := fmt.Sprintf("provider \"%s/bpg/proxmox\" {\n  version = \"0.80.0\"\n  hashes = [\n    \"h1:%s=\",\n  ]\n}\n", host, strings.Repeat("A", 43))
		c.file(".terraform.lock.hcl", locked)
		c.file("main.tf", `module "app" { source = "./app" }`)
		c.file("app/main.tf", "terraform {\n required_providers { proxmox = { source = \"BPG/Proxmox\" } }\n}\ndata \"local_file\" \"x\" { filename = \"main.tf\" }\n"+
			bpgVM("web", bpgLogin+`description = data.local_file.x.content
			connection { host = self.name }
			provisioner "local-exec" { command = "echo made ${self.vm_id}" }`))
		said := c.apply().says("made 100", "web vm running 10.0.0.5 pve1", "guestform ssh web").omits("[DEBUG]")
		equal(t, "notes on who serves it", strings.Count(said.all, "guestform serves bpg/proxmox itself"), 1)
		c.text(".terraform.lock.hcl").says(flat(locked), "hashicorp/local")
		equal(t, "its description", strings.TrimSpace(c.sim.Guests()[0].Config["description"]), `module "app" { source = "./app" }`)

		// Now only the state names the provider.
		c.file("main.tf", "")
		c.destroy()
		equal(t, "guests", c.guestNames(), "")
	})
}

func TestDialectGuestsAreCheckedAndReached(t *testing.T) {
	t.Parallel()
	c := dialectProject(t, "terraform", sim.Options{})
	c.unsetenv("PROXMOX_VE_")
	c.file("secret.tfvars", fmt.Sprintf("token = %q", c.sim.Token()))
	const secret = "-var-file=secret.tfvars"
	declare := func(token string, resources ...string) {
		c.file("main.tf", namesBPG+fmt.Sprintf("variable \"token\" {}\nresource \"terraform_data\" \"token\" { input = var.token }\n"+
			"provider \"proxmox\" {\n endpoint = %q\n api_token = %s\n}\n", c.sim.URL, token)+strings.Join(resources, ""))
	}
	web := func(body string) string { return bpgVM("web", bpgLogin+"tags = [\"front\"]\n"+body) }

	declare("var.token", web("vm_id = 200"), bpgVM("twin", bpgLogin+"vm_id = 200"))
	c.try("apply", "-auto-approve", secret).exits(1).says("both have the id 200", "both have the address 10.0.0.5 on vmbr0")
	equal(t, "writes", c.writes(), 0)

	declare("var.token", web("vm_id = 200"))
	c.apply(secret)
	c.run("ssh-config", secret).says("Host web", "HostName 10.0.0.5", "User ops")
	c.run("inventory", "-format=ini", secret).says("front", "ansible_user=ops")
	c.run("map", secret).says("web<br/>vm, 1 CPU, 512MiB")
	c.run("ls").says("unreachable", "-var-file")
	// Only the engine can work out this token.
	declare("terraform_data.token.output", web("vm_id = 200"))
	c.run("stop", "-force", secret, "web")
	equal(t, "running", c.sim.Guests()[0].Running, false)
	declare("var.token", web("vm_id = 200"))
	c.run("start", secret, "web")

	declare("var.token", web("vm_id = 201"))
	c.try("apply", "-auto-approve", secret).exits(1).says(`would be replaced for the change to vm_id`, `disk "scsi0" (1GiB)`, "-allow-data-loss")
	declare("var.token", web("vm_id = 200\ncpu { type = \"host\" }"))
	c.run("plan", "-out=saved", secret).says(`restart machine "web"`)
	c.try("apply", "-upstream", "saved").exits(1).says("plan again")
	c.apply("saved").says(`restart machine "web"`).omits("not checked")
	equal(t, "its CPU", c.sim.Guests()[0].Config["cpu"], "host")
}

func TestWhatADialectLacksIsRefusedOrLeftToUpstream(t *testing.T) {
	t.Parallel()
	c := dialectProject(t, "terraform", sim.Options{})
	c.file("main.tf", namesBPG+"provider \"proxmox\" { otp = \"123456\" }\n"+bpgVM("web", ""))
	c.refuses("does not support otp in the provider block", "-upstream")
	c.file("main.tf", strings.Replace(namesBPG, `" }`, `", version = "~> 0.60.0" }`, 1)+bpgVM("web", ""))
	c.refuses("main.tf:2", "from 0.77.0", "uses ~> 0.60.0", "-upstream")

	// What stands in for the real provider has one data source, which ours lacks.
	c.mirrorAs("bpg/proxmox", "0.80.0")
	files := namesBPG + "data \"local_file\" \"x\" {\n provider = proxmox\n filename = \"main.tf\"\n}\noutput \"id\" { value = data.local_file.x.id }\n"
	c.file("main.tf", files)
	c.refuses("main.tf:4", "does not support the data source local_file", "-upstream")
	c.run("plan", "-upstream", "-out=saved").says("the real provider serves bpg/proxmox")
	c.apply("saved").says(`id = "main.tf"`)
	c.write("")
	c.file("old.tf", "module \"old\" { source = \"./old\" }")
	if err := os.Mkdir(filepath.Join(c.dir, "old"), 0o755); err != nil {
		t.Fatal(err)
	}
	c.file("old/main.tf", files)
	c.run("validate").says("the real provider serves bpg/proxmox, since")

	c.file("old.tf", "")
	c.file("main.tf", "")
	c.oldState("bpg/proxmox", `"type":"proxmox_virtual_environment_dns","name":"a",PROVIDER,"instances":[{"attributes":{"id":"a"}}]`)
	c.refuses("proxmox_virtual_environment_dns, which the state has", "-upstream")
	equal(t, "writes", c.writes(), 0)
}

func TestABackendsStateCanHoldWhatADialectLacks(t *testing.T) {
	t.Parallel()
	onlyIfLong(t)
	c := dialectProject(t, "tofu", sim.Options{})
	c.oldState("bpg/proxmox", `"type":"proxmox_virtual_environment_dns","name":"a",PROVIDER,"instances":[{"attributes":{"id":"a"}}]`)
	state := c.stateText()
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, state) }))
	defer backend.Close()
	if err := os.Remove(filepath.Join(c.dir, "terraform.tfstate")); err != nil {
		t.Fatal(err)
	}
	c.file("main.tf", fmt.Sprintf("terraform {\n backend \"http\" { address = %q }\n}\n", backend.URL))
	c.try("plan").exits(1).says("proxmox_virtual_environment_dns, which the state has", "-upstream")
}

func TestProvisionersInheritNoDialectThatIsNotUsed(t *testing.T) {
	t.Parallel()
	p := newProject(t, "terraform", "")
	p.file("main.tf", "resource \"terraform_data\" \"a\" {\n provisioner \"local-exec\" { command = \"echo $TF_REATTACH_PROVIDERS\" }\n}")
	p.apply().says("guestform/guestform").omits("proxmox")
}

func TestAKilledDialectApplyMakesNothingTwice(t *testing.T) {
	t.Parallel()
	for write := range sized(1, 9) {
		t.Run(fmt.Sprint(write), func(t *testing.T) {
			t.Parallel()
			h := &host{wire: &tripwire{}}
			c := dialectProject(t, []string{"terraform", "tofu"}[write%2], sim.Options{Observe: func(r sim.Request) { h.wire.see(r.Method != http.MethodGet) }})
			h.project = c.project
			c.sim.Do("POST /nodes/pve1/qemu", "vmid=9000", "name=base", "scsi0=local-lvm:1", "template=1")
			clone := "clone { vm_id = 9000 }\n"
			// Without a point, the apply is killed when both are whole, and loses its state.
			at, last := point{write: write}, ""
			if write == 0 {
				at, last = point{write: -1}, "provisioner \"local-exec\" { command = \"test -e killed || { touch killed; kill -9 0; }\" }"
			}
			c.file("main.tf", namesBPG+bpgVM("a", clone+bpgLogin)+bpgVM("b", clone+"vm_id = 300\ndepends_on = [proxmox_virtual_environment_vm.a]\n"+last))
			h.strike(kill, at, "apply", "-auto-approve")
			if write == 0 {
				h.lose("terraform.tfstate")
			}
			before := c.sim.Count("^DELETE ")
			said := c.converge()
			equal(t, "guests", c.guestNames(), "a b base")
			if c.noStrays(); write == 0 {
				said.says(`recovered machine "a"`, `recovered machine "b"`, "0 added")
				equal(t, "deletions", c.sim.Count("^DELETE "), before)
			}
		})
	}
}

func TestDialectAliasesKeepToTheirClusters(t *testing.T) {
	t.Parallel()
	onlyIfLong(t)
	c, other := dialectProject(t, "tofu", sim.Options{}), dialectProject(t, "tofu", sim.Options{})
	c.file("main.tf", namesBPG+fmt.Sprintf("provider \"proxmox\" {\n alias = \"b\"\n endpoint = %q\n api_token = %q\n insecure = true\n}\n", other.sim.URL, other.sim.Token())+
		bpgVM("a", "vm_id = 100\n"+bpgLogin)+bpgVM("b", "vm_id = 100\nprovider = proxmox.b\n"+bpgLogin))
	c.converge()
	equal(t, "the guests", c.guestNames()+" "+other.guestNames(), "a b")
	c.run("stop", "-force", "b")
	c.run("ls").says("a vm running", "b vm stopped")
}

func TestADialectGuestCanBeAdopted(t *testing.T) {
	t.Parallel()
	onlyIfLong(t)
	c := dialectProject(t, "tofu", sim.Options{})
	c.file("main.tf", namesBPG+bpgVM("web", bpgLogin))
	c.apply()
	writes := c.writes()
	c.run("adopt", "-from-state")
	c.env = append(c.env, "GUESTFORM_TOKEN="+c.sim.Token())
	c.converge().says("1 imported, 0 added, 0 changed, 0 destroyed")
	c.text("terraform.tfstate").omits("bpg/proxmox")
	equal(t, "writes", c.writes(), writes)
}
