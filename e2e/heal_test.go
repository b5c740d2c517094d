//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// killedAfter applies resources, and is killed once the one with lastWords is made.
func (h *host) killedAfter(resources ...string) {
	h.t.Helper()
	h.declare(resources...)
	h.strike(kill, point{write: -1}, "apply", "-auto-approve")
}

const lastWords = "provisioner \"local-exec\" { command = \"kill -9 0\" }\n"

func TestAKilledApplyKeepsWhatIsStillMeant(t *testing.T) {
	t.Parallel()
	h := proxmoxHost(t)
	h.file("backend.tf", "terraform {\nbackend \"local\" {}\n}\n")
	h.run("init", "-backend-config=path=prod.tfstate")
	volume := "resource \"guestform_volume\" \"data\" {\nname = \"data\"\nsize = \"8MiB\"\nprotect = true\n}"
	h.killedAfter(volume, h.machine("a", off), h.machine("b", off),
		h.machine("c", off+lastWords+"depends_on = [guestform_machine.a, guestform_machine.b, guestform_volume.data]"))
	h.lose("prod.tfstate")
	before := h.hasExactly([]string{"a", "b", "c"})

	// Another state of the same folder neither takes nor deletes them.
	h.run("init", "-reconfigure", "-backend-config=path=dev.tfstate")
	h.declare(h.machine("a", off))
	h.refuses("guestform recover")
	h.run("init", "-reconfigure", "-backend-config=path=prod.tfstate")

	// The folder and the cluster are now reached by other names.
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(h.dir, link); err != nil {
		t.Fatal(err)
	}
	url := strings.Replace(h.hypervisor.(proxmoxAdmin).sim.URL, "127.0.0.1", "localhost", 1)
	h.dir, h.env = link, append(h.env, "PWD="+link, "GUESTFORM_URL="+url)
	h.declare(h.machine("a", off), h.machine("b", off), h.machine("c", off), "import {\nto = guestform_machine.b\nid = \"b\"\n}")
	h.converge().says(`recovered machine "a"`, "1 imported", `volume "data" on `+url+" is in neither")
	h.unchanged(before)
	equal(t, "the volumes", h.volumes(), 1)
}

func TestRecoveryFillsAPartOfAResource(t *testing.T) {
	t.Parallel()
	h := proxmoxHost(t)
	web := func(label, count, rest string) string {
		return "provider \"guestform\" { alias = \"x\" }\n" + rest + "\n" +
			h.machine(label, off+"provider = guestform.x\nuser_data = sensitive(\"#cloud-config\")\nname = \"web-${count.index}\"\ncount = "+count)
	}
	h.declare(web("old", "1", ""))
	h.apply()
	state := h.stateText()
	h.declare(web("old", "2", ""))
	h.apply()
	before := h.guests()

	// The state has the first under its old address, and the third was never made.
	h.file("terraform.tfstate", state)
	h.declare(web("web", "3", "moved {\nfrom = guestform_machine.old\nto = guestform_machine.web\n}\noutput \"last\" { value = guestform_machine.web[2].id }"))
	h.converge().says("1 added, 0 changed, 0 destroyed")
	h.erase("web-2")
	h.unchanged(before)

	h.run("recover", "-auto-approve", "-state=other.tfstate").says("Recovered 2 resources")
	result{t: t, all: string(must(os.ReadFile(filepath.Join(h.dir, "other.tfstate"))))}.says(`guestform/guestform\"].x"`)

	// A kill while the engine writes its state leaves the file empty.
	h.strike(kill, point{write: 1}, "destroy", "-auto-approve")
	h.file("terraform.tfstate", "")
	h.destroy()
	h.hasExactly(nil)
}
