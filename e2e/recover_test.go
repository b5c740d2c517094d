//go:build linux

package e2e

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/testbed"
)

func (p *project) loseState() { p.t.Helper(); p.lose("terraform.tfstate", "terraform.tfstate.backup") }

// unchanged checks that no guest was written to, started or stopped.
func (h *host) unchanged(before map[string]seen) {
	h.t.Helper()
	equal(h.t, "the guests", fmt.Sprint(h.guests()), fmt.Sprint(before))
}

// answering runs guestform with input for its questions.
func (p *project) answering(input string, args ...string) result {
	p.t.Helper()
	typed := *p
	typed.command = func(name string, args ...string) *exec.Cmd {
		cmd := p.command(name, args...)
		cmd.Stdin = strings.NewReader(input)
		return cmd
	}
	return typed.try(args...)
}

// elsewhere returns the project as it is in another folder, which has these of its files.
func (h *host) elsewhere(files ...string) *host {
	h.t.Helper()
	other, p := *h, *h.project
	p.dir, other.project = h.t.TempDir(), &p
	h.exec("cp", append(append([]string{"-r"}, files...), p.dir)...).exits(0)
	return &other
}

func TestRecoverRebuildsTwentyMachines(t *testing.T) {
	onBothHypervisors(t, func(h *host) {
		if err := os.Mkdir(filepath.Join(h.dir, "workers"), 0o755); err != nil {
			h.t.Fatal(err)
		}
		h.file("workers/main.tf", "terraform {\nrequired_providers { guestform = { source = \"guestform/guestform\" } }\n}\nvariable \"image\" {}\n"+
			h.machine("worker", "for_each = toset([\"a\", \"b c\", \"d\"])\nname = \"worker-${substr(each.key, 0, 1)}\"\nimage = var.image\nrunning = false"))
		resources := []string{
			"variable \"size\" {}\nmodule \"workers\" {\nsource = \"./workers\"\nimage = guestform_image.base.id\n}",
			fmt.Sprintf(`resource "guestform_image" "base" { source = %q }`, h.images[0]),
			"resource \"guestform_volume\" \"data\" {\nname = \"data\"\nsize = var.size\nprotect = true\n}",
			h.machine("db", "disks = { data = { volume = guestform_volume.data.id }, log = { size = \"8MiB\" } }\nprotect = true\ntags = [\"sql\"]\n"+
				"user_data = \"#cloud-config\\nruncmd: [date]\"\non_cloud_init_change = \"replace\""),
			// Its name is not known until db is back.
			h.machine("late", "name = \"late-${substr(guestform_machine.db.id, 0, 3)}\"\nrunning = false"),
			h.machine("web", "count = 15\nname = \"web-${count.index}\"\nimage = guestform_image.base.id\nrunning = count.index == 0"),
		}
		if h.isLibvirt() {
			resources = append(resources, `resource "guestform_network" "lan" { name = "lan" }`)
		}
		h.declare(resources...)
		h.apply("-var=size=8MiB")
		before, listed := h.guests(), h.run("ls", "-json").stdout
		equal(h.t, "machines", len(before), 20)

		h.loseState()
		h.lose(".guestform")
		h.try("apply", "-auto-approve", "-var=size=8MiB").exits(1).says("guestform recover")
		h.answering("8MiB\nno\n", "recover").exits(1).says(`module.workers.guestform_machine.worker["b c"]`, "Recovery cancelled")
		h.try("recover", "-var=size=8MiB").exits(1).says("add -auto-approve")
		h.run("recover", "-var", "size=8MiB", "--auto-approve").says(fmt.Sprintf("Recovered %d resources", len(resources)+16)).omits("not taken", "still lacks")
		h.run("plan", "-detailed-exitcode", "-var=size=8MiB")
		equal(h.t, "the machines", h.run("ls", "-json").stdout, listed)
		h.unchanged(before)
		h.run("recover", "-var=size=8MiB").says("nothing to recover")
	})
}

func TestRecoverTakesOnlyWhatIsSurelyOurs(t *testing.T) {
	onBothHypervisors(t, func(h *host) {
		off := func(names ...string) (all []string) {
			for _, name := range names {
				all = append(all, h.machine(name, "running = false"))
			}
			return all
		}
		volume := "resource \"guestform_volume\" \"data\" {\nname = \"data\"\nsize = \"8MiB\"\n}"
		h.declare(off("staged")...)
		h.run("workspace", "new", "staging")
		h.apply()
		h.run("workspace", "select", "default")
		h.declare(append(off("mine", "original"), volume)...)
		h.apply()
		stranger := h.elsewhere("main.tf")
		stranger.declare(off("theirs")...)
		stranger.apply()
		// On Proxmox, the second clone gets the id that its marker names.
		h.clone("original", "copy")
		h.erase("original")
		h.clone("copy", "original")
		before := h.guests()

		h.loseState()
		h.lose(".guestform")
		h.declare(append(off("mine", "original", "copy", "staged", "theirs"), volume)...)
		h.answering("yes\n", "recover").exits(0).says("Recovered 1 resource.", "still lacks 5", `belongs to the workspace "staging"`,
			"belongs to another project", "by cloning", "a volume has no marker", "guestform import 'guestform_volume.data'")
		equal(h.t, "the state", h.run("state", "list").stdout, "guestform_machine.mine\n")
		h.try("apply", "-auto-approve").exits(1)
		h.unchanged(before)

		h.loseState()
		h.lose(".guestform.id")
		h.run("recover", "-auto-approve").says("Nothing was recovered", "this folder has no .guestform.id")
	})
}

func TestALostStateHealsFromTheJournal(t *testing.T) {
	onBothHypervisors(t, func(h *host) {
		stages := h.life()
		h.declare(stages[0].resources...)
		h.apply()
		before := h.guests()
		h.loseState()

		// A copy has the journal too, and is not the project.
		h.elsewhere("main.tf", ".guestform", ".guestform.id").try("apply", "-auto-approve").exits(1).says("guestform recover")
		h.try("plan").exits(1).says("guestform recover")
		h.converge().says("recovered machine \"web\"", "0 added, 0 changed, 0 destroyed")
		h.unchanged(before)
		h.destroy()
		h.hasExactly(nil)
	})
}

func TestWhatLeavesTheStateOnPurposeStays(t *testing.T) {
	t.Parallel()
	h := proxmoxHost(t)
	h.declare(h.machine("a", ""), h.machine("b", ""), h.machine("c", ""))
	h.apply()
	h.run("state", "rm", "guestform_machine.a")
	h.declare(h.machine("b", ""), h.machine("c", ""))
	h.converge().says(`machine "a"`, "is left alone")
	h.apply().omits("left alone")
	h.run("state", "rm", "guestform_machine.b")
	h.run("destroy", "-auto-approve").says("which a destroy leaves alone")
	h.hasExactly([]string{"a", "b"})
}

// killWhileWaiting kills an apply whose machines are made, and are not in the state.
func (h *host) killWhileWaiting(signal syscall.Signal, program string, args ...string) {
	h.t.Helper()
	cmd := h.cmd(program, args...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = h.t.Output(), h.t.Output(), &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		h.t.Fatal(err)
	}
	for deadline := time.Now().Add(time.Minute); !h.guests()["stuck"].running && time.Now().Before(deadline); {
		time.Sleep(100 * time.Millisecond)
	}
	// The daemon shows it as running a moment before its start returns.
	time.Sleep(time.Second)
	if err := syscall.Kill(-cmd.Process.Pid, signal); err != nil {
		h.t.Fatal(err)
	}
	_ = cmd.Wait() // it is meant to fail
}

func TestAnInterruptedCreate(t *testing.T) {
	t.Parallel()
	stuck := func(h *host, body string) string { return h.machine("stuck", "wait_for = \"cloud-init\"\n"+body) }
	for name, test := range map[string]func(h *host){
		"is waited for again": func(h *host) {
			h.declare(stuck(h, "provisioner \"local-exec\" { command = \"true\" }"))
			h.killWhileWaiting(syscall.SIGKILL, h.binary, "apply", "-auto-approve")
			before := h.guests()["stuck"]
			h.answering("no\n", "apply").exits(1).says("recovered machine", "provisioners may not have run", "was not ready")
			plans, _ := filepath.Glob(filepath.Join(h.tmp, "guestform-plan-*"))
			equal(h.t, "saved plans", len(plans), 0)
			h.declare(h.machine("stuck", ""))
			h.converge()
			equal(h.t, "its boot", h.guests()["stuck"].boot, before.boot)
		},
		"goes when the files drop it": func(h *host) {
			h.declare(stuck(h, ""))
			h.killWhileWaiting(syscall.SIGKILL, h.binary, "apply", "-auto-approve")
			h.declare(h.machine("other", "running = false"))
			h.apply("-target=guestform_machine.other")
			h.try("apply").exits(1).says(`machine "stuck"`, `disk "root" (32MiB)`, "needs approval")
			h.hasExactly([]string{"stuck", "other"})
			h.converge().says(`disk "root" (32MiB)`)
			h.hasExactly([]string{"other"})
		},
		"goes with a destroy": func(h *host) {
			h.declare(stuck(h, ""))
			h.killWhileWaiting(syscall.SIGKILL, h.binary, "apply", "-auto-approve")
			h.run("destroy", "-auto-approve").says("1 destroyed")
			h.hasExactly(nil)
		},
		"is kept if it is protected": func(h *host) {
			h.declare(stuck(h, "protect = true"))
			h.killWhileWaiting(syscall.SIGINT, h.binary, "apply", "-auto-approve")
			before := h.guests()["stuck"]
			h.declare(h.machine("stuck", "protect = true"))
			h.converge().says("was not ready")
			equal(h.t, "its identity", h.guests()["stuck"].identity, before.identity)
		},
		"gets an import block under a plain engine": func(h *host) {
			h.declare(stuck(h, "count = 1"))
			h.run("install")
			h.exec(h.engine, "init").exits(0)
			h.killWhileWaiting(syscall.SIGKILL, h.engine, "apply", "-auto-approve")
			before := h.guests()["stuck"]
			h.declare(h.machine("stuck", "count = 1"))
			said := h.exec(h.engine, "apply", "-auto-approve").exits(1).all
			h.file("pasted.tf", regexp.MustCompile(`(?s)import \{.*?\}`).FindString(said))
			h.exec(h.engine, "apply", "-auto-approve").exits(0).says("1 imported")
			h.exec(h.engine, "plan", "-detailed-exitcode").exits(0)
			equal(h.t, "its boot", h.guests()["stuck"].boot, before.boot)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := libvirtHost(t)
			// This disk halts at once, and so neither becomes ready nor fails.
			lab := h.hypervisor.(libvirtAdmin).lab
			lab.bootSector("\xfa\xf4")
			h.images[0] = lab.image
			test(h)
		})
	}
}

func TestAnInterruptedChangeLeavesAnImportedMachineRunning(t *testing.T) {
	t.Parallel()
	h := proxmoxHost(t)
	cluster := h.hypervisor.(proxmoxAdmin)
	cluster.sim.Do("POST /nodes/pve1/qemu", "vmid=100", "name=old", "memory=64", "scsi0=nas:1")
	cluster.check(cluster.sim.SetPower(100, true))
	const old = "resource \"guestform_machine\" \"old\" {\nname = \"old\"\nimage = \"imported\"\nwait_for = \"none\"\nmemory = \"96MiB\"\ntimeouts = { shutdown = \"1s\" }\n}"
	h.declare(old)
	h.run("import", "guestform_machine.old", "100")
	// The first write marks it, and the second shuts it down.
	h.strike(kill, point{write: 2}, "apply", "-auto-approve")
	h.powerOff("old")
	h.converge().says("did not finish")
	equal(t, "its memory and power", fmt.Sprint(h.guests()["old"].memory, h.guests()["old"].running), "96 true")
}

func TestTwoAppliesAreKeptApart(t *testing.T) {
	for _, backend := range []string{"local", "pg"} {
		t.Run(backend, func(t *testing.T) {
			onBothHypervisors(t, func(h *host) {
				h.declare(h.machine("vm", "count = 2\nname = \"${terraform.workspace}-${count.index}\"\nrunning = false"))
				if backend == "pg" {
					h.env = append(h.env, "PG_CONN_STR="+testbed.StartPostgres(h.t))
					h.file("backend.tf", "terraform {\n  backend \"pg\" {}\n}\n")
				}
				h.run("init")
				rivals := []*host{h}
				if backend == "pg" {
					rivals = append(rivals, h.elsewhere("main.tf", "backend.tf", ".terraform"))
				}
				// The first apply stands still with a machine half made, while the others try.
				var refused []result
				disarm := h.wire.arm(point{write: 9}, func() {
					for _, rival := range rivals {
						refused = append(refused, rival.try("apply", "-auto-approve"))
					}
				})
				h.converge().says("2 added")
				disarm()
				equal(h.t, "tries", len(refused), len(rivals))
				for _, r := range refused {
					r.exits(1).says("Error acquiring the state lock")
				}
				first := h.hasExactly([]string{"default-0", "default-1"})

				// A killed apply leaves no lock, and another workspace does not take its guests.
				h.run("workspace", "new", "staging")
				h.strike(kill, point{write: 4}, "apply", "-auto-approve")
				h.run("workspace", "select", "default")
				h.converge().says("0 added, 0 changed, 0 destroyed").omits("staging")
				h.run("workspace", "select", "staging")
				h.converge()
				h.run("ls").says("staging-0", "staging-1").omits("default-")
				equal(h.t, "the guests", fmt.Sprint(slices.Sorted(maps.Keys(h.guests()))), "[default-0 default-1 staging-0 staging-1]")
				h.destroy()
				h.unchanged(first)
			})
		})
	}
}
