//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/sim"
)

const tiny = "memory = \"64MiB\"\ndisk = \"32MiB\"\n"

func (c *cluster) on(nodes ...string) string {
	return fmt.Sprintf("nodes = [\"%s\"]\n", strings.Join(nodes, `", "`))
}

func TestProxmoxRunsTheExampleUnchanged(t *testing.T) {
	simulated(t, func(c *cluster) {
		c.file("main.tf", c.exec("cat", filepath.Join(must(os.Getwd()), "../examples/first-vm/main.tf")).exits(0).stdout)
		// Tests are offline, and the example's own image takes a download.
		c.file("offline.auto.tfvars", fmt.Sprintf("image = %q\n", c.image))
		c.converge().says("1 added")
		g := c.guest("first")
		equal(c.t, "name", g.config["name"], "first-vm")
		equal(c.t, "running", g.running, true)
		equal(c.t, "an address in the outputs", strings.HasPrefix(c.run("output", "-raw", "address").stdout, "127."), true)
		row := c.listing()[0]
		equal(c.t, "ls", row["id"]+row["node"]+row["state"], fmt.Sprint(g.id, g.node, "running"))
		c.run("stop", "first-vm")
		equal(c.t, "running", c.guest("first").running, false)
		c.destroy()
		c.run("image", "prune", "-hypervisor")
		c.destroyLeavesNothing()
	})
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestProxmoxChangesInPlaceAndImports(t *testing.T) {
	anywhere(t, func(c *cluster) {
		const settings = "user_data = \"#cloud-config\\npackages: [git]\\n\"\ntags = [\"Web\", \"db\"]\ndescription = \"<b> & two\\nlines\\n\"\n" +
			"proxmox = { vga = \"type=std,memory=8\" }\nfirmware = \"efi\"\n"
		c.set(c.vm("vm", tiny+settings))
		c.converge()
		before := c.guest("vm")
		equal(c.t, "firmware", before.config["bios"], "ovmf")

		const volume = "resource \"guestform_volume\" \"keep\" {\n name = \"%skeep\"\n size = \"8MiB\"\n node = %q\n storage = %q\n}"
		store, _, _ := strings.Cut(before.config[strings.Split(strings.TrimPrefix(before.config["boot"], "order="), ";")[0]], ":")
		keep := fmt.Sprintf(volume, c.prefix, before.node, store)
		const grown = "disk = \"64MiB\"\ndisks = { data = { size = \"16MiB\" }, keep = { volume = guestform_volume.keep.id } }\n" + settings
		c.set(c.vm("vm", "memory = \"64MiB\"\n"+grown), keep)
		c.converge().says("1 changed, 0 destroyed").omits("will restart")

		c.set(c.vm("vm", "memory = \"96MiB\"\ncpus = 2\nnetworks = [{}, { vlan = 20, address = \"10.20.0.5/24\" }]\nrunning = false\n"+grown), keep)
		c.converge().says("0 destroyed")
		after := c.guest("vm")
		equal(c.t, "id and MAC", fmt.Sprint(after.id, after.config["net0"]), fmt.Sprint(before.id, before.config["net0"]))
		equal(c.t, "memory and cores", after.config["memory"]+" "+after.config["cores"], "96 2")
		equal(c.t, "a VLAN tag", strings.Contains(after.config["net1"], "tag=20"), true)
		equal(c.t, "user-data in the notes", strings.Contains(after.config["description"], "packages"), false)

		volumeID := c.state("keep").Attributes.ID
		c.run("state", "rm", "guestform_machine.vm", "guestform_volume.keep")
		c.run("import", "guestform_volume.keep", volumeID)
		c.run("import", "guestform_machine.vm", fmt.Sprint(after.id))
		c.planIsEmpty()

		// A new seed after an import has the real user-data, of which the state has only a seal.
		c.set(c.vm("vm", "memory = \"96MiB\"\ncpus = 2\nnetworks = [{}]\nrunning = false\n"+grown), keep)
		c.converge().omits("will not run")
		equal(c.t, "the second NIC", c.guest("vm").config["net1"], "")
		c.destroyLeavesNothing()
	})
}

func TestProxmoxFollowsAndMigrates(t *testing.T) {
	anywhere(t, func(c *cluster) {
		if len(c.nodes) < 2 {
			c.t.Skip("the cluster has one node")
		}
		a, b := c.nodes[0], c.nodes[1]
		config := func(nodes ...string) {
			c.set(c.vm("vm", tiny+c.on(nodes...)+`disks = { data = { size = "8MiB" } }`),
				c.container("ct", c.on(nodes...)+`disks = { srv = { size = "64MiB", path = "/srv/data" } }`))
		}
		// disks names what a guest has, whichever storage and node it is on.
		disks := func(label string) (count int, nic string) {
			g := c.guest(label)
			for _, value := range g.config {
				if strings.Contains(value, fmt.Sprintf("-%d-disk-", g.id)) && strings.Contains(value, ",size=") {
					count++
				}
			}
			return count, fmt.Sprint(g.id, g.config["net0"])
		}
		config(a)
		c.converge()
		equal(c.t, "unprivileged", c.guest("ct").config["unprivileged"], "1")
		before := fmt.Sprint(disks("vm")) + fmt.Sprint(disks("ct"))
		config(a, b)
		c.converge().omits("will migrate")

		c.moveByHand("vm", b)
		c.moveByHand("ct", b)
		c.planIsEmpty()

		config(a)
		c.converge().says("0 added, 2 changed, 0 destroyed", `vm" will migrate`, "keeps running", `ct" will restart`, "is off meanwhile")
		for _, label := range []string{"vm", "ct"} {
			g := c.guest(label)
			equal(c.t, "node of "+label, fmt.Sprint(g.node, c.state(label).Attributes.Node, g.running), fmt.Sprint(a, a, true))
		}
		equal(c.t, "ids, MACs and disks", fmt.Sprint(disks("vm"))+fmt.Sprint(disks("ct")), before)

		// A move to a node that is not allowed is undone, with no edit.
		c.moveByHand("vm", b)
		c.converge().says("0 added, 1 changed, 0 destroyed")
		equal(c.t, "node", c.guest("vm").node, a)
		if c.sim != nil {
			vm, _ := c.sim.Guest(c.guest("vm").id)
			equal(c.t, "boots of the VM", vm.Boots, 1)
		}
		c.destroyLeavesNothing()
	})
}

func TestProxmoxSpreadsAFleet(t *testing.T) {
	anywhere(t, func(c *cluster) {
		count := min(3, len(c.nodes))
		c.set(strings.Replace(c.vm("web", tiny+fmt.Sprintf("count = %d\nspread = \"web\"\nrunning = false", count)), `-web"`, `-web-${count.index}"`, 1))
		c.converge()
		nodes := map[string]bool{}
		for _, web := range c.instances("web") {
			nodes[web.Attributes.Node] = true
		}
		equal(c.t, "nodes in use", len(nodes), count)
		c.destroyLeavesNothing()
	})
}

func TestProxmoxFiftyMachinesThroughFaults(t *testing.T) {
	onlyIfLong(t)
	simulated(t, func(c *cluster) {
		c.write("resource \"guestform_machine\" \"vm\" {\n count = 50\n name = \"vm-${count.index}\"\n image = %q\n wait_for = \"address\"\n%s}", c.image, tiny)
		faults := []sim.Fault{sim.Unreachable, sim.TimeoutLost, sim.TimeoutDone, sim.TimeoutLate, sim.LockTimeout, sim.StorageLock, sim.NoWorker}
		if err := c.sim.Inject(sim.Rule{Rate: 0.1, Faults: faults}); err != nil {
			c.t.Fatal(err)
		}
		c.apply().says("50 added")
		c.sim.ClearFaults()
		if err := c.sim.Settle(c.t.Context()); err != nil {
			c.t.Fatal(err)
		}
		if struck := c.sim.Injected(); len(struck) < len(faults)-2 || struck[sim.Unreachable] < 10 {
			c.t.Fatalf("too few faults struck: %v", struck)
		}
		names, ids := map[string]bool{}, map[string]bool{}
		for _, g := range c.sim.Guests() {
			if !g.Template {
				equal(c.t, g.Name+" is running, once", g.Running && !names[g.Name], true)
				names[g.Name] = true
			}
		}
		for _, vm := range c.instances("vm") {
			equal(c.t, "status", vm.Status, "")
			ids[vm.Attributes.ID] = true
		}
		equal(c.t, "guests and ids", fmt.Sprint(len(names), len(ids)), "50 50")
		c.noStrays()
		c.sim.ForgetRequests()
		c.planIsEmpty()
		c.t.Logf("%v; a plan took %d requests", c.sim.Injected(), c.sim.Count(""))
	})
}

func TestProxmoxTellsAbsenceFromDeletion(t *testing.T) {
	simulated(t, func(c *cluster) {
		c.set(c.vm("vm", tiny+c.on("pve2")))
		c.apply()
		id, state := c.guest("vm").id, c.stateText()

		if err := c.sim.SetNodeState("pve2", sim.Dead); err != nil {
			c.t.Fatal(err)
		}
		c.try("apply", "-auto-approve").exits(1).says("pve2, which is offline", "has not been deleted")
		if err := c.sim.SetNodeState("pve2", sim.Online); err != nil {
			c.t.Fatal(err)
		}
		own := c.env
		c.env = append(own[:len(own):len(own)], "GUESTFORM_TOKEN="+c.sim.NewToken("blind", map[string][]string{"/storage": {"Datastore.Audit"}}))
		c.try("apply", "-auto-approve").exits(1).says("VM.Audit")
		c.env = own
		equal(c.t, "the state", c.stateText(), state)

		if err := c.sim.Recycle(id); err != nil {
			c.t.Fatal(err)
		}
		stranger, _ := c.sim.Guest(id)
		c.run("destroy", "-auto-approve", "-refresh=false")
		now, exists := c.sim.Guest(id)
		equal(c.t, "the stranger", fmt.Sprint(exists, now), fmt.Sprint(true, stranger))
	})
}

func TestProxmoxHAPoolsAndHandMadeTemplates(t *testing.T) {
	simulated(t, func(c *cluster) {
		c.sim.Do("POST /pools", "poolid=clients")
		c.sim.Do("POST /nodes/pve1/qemu", "vmid=9000", "name=packer", "scsi0=nas:1", "ide2=nas:cloudinit", "vga=serial0", "serial0=socket", "boot=order=scsi0")
		c.sim.Do("POST /nodes/pve1/qemu/9000/template")
		config := func(body string) {
			c.write("resource \"guestform_machine\" \"vm\" {\n name = \"vm\"\n image = \"template:packer\"\n storage = \"nas\"\n vm_id = 4242\n%s\n}", body)
		}
		config(`disk = "512MiB"`)
		c.refuses("cannot shrink")

		config("ha = true\npool = \"clients\"\n" + c.on("pve1"))
		c.converge()
		config("ha = true\npool = \"clients\"\nmemory = \"2GiB\"\n" + c.on("pve3"))
		c.converge().says("will restart", "will migrate", "0 destroyed")
		g, _ := c.sim.Guest(4242)
		equal(c.t, "the guest", fmt.Sprint(g.Node, " ", g.Pool, " ", g.HA, " ", g.Running, " ", g.Config["memory"], " ", g.Config["vga"]), "pve3 clients started true 2048 serial0")

		config("")
		c.converge().says("0 destroyed").omits("restart")
		g, _ = c.sim.Guest(4242)
		equal(c.t, "pool and HA", g.Pool+g.HA, "")
		c.destroy()
		equal(c.t, "guests: the template", len(c.sim.Guests()), 1)
	})
}

func TestProxmoxImportOfHandMadeGuests(t *testing.T) {
	simulated(t, func(c *cluster) {
		c.sim.Do("POST /nodes/pve2/lxc", "vmid=200", "hostname=old-ct", "ostemplate="+c.archive, "rootfs=local-lvm:2", "mp0=local-lvm:1,mp=/srv",
			"unprivileged=0", "nameserver=9.9.9.9", "tags=mine", "net0=name=eth0,bridge=vmbr0,ip=dhcp")
		c.sim.Do("POST /nodes/pve1/qemu", "vmid=201", "name=old-vm", "scsi0=local-lvm:2", "memory=512", "net0=e1000,bridge=vmbr0", "description=keep this")
		config := func(body string) {
			c.write("resource \"guestform_machine\" \"ct\" {\n name = \"old-ct\"\n image = \"debian:12\"\n}\n"+
				"resource \"guestform_machine\" \"vm\" {\n name = \"old-vm\"\n image = \"debian:13\"\n%s\n}\n"+
				"import {\n to = guestform_machine.ct\n id = \"200\"\n}\nimport {\n to = guestform_machine.vm\n id = \"old-vm\"\n}", body)
		}
		config("")
		before := c.writes()
		c.converge().says("2 imported, 0 added, 0 changed, 0 destroyed")
		equal(c.t, "writes", c.writes(), before)

		config("memory = \"1GiB\"\ndisk = \"3GiB\"")
		c.converge().says("1 changed, 0 destroyed")
		g := c.guest("vm")
		equal(c.t, "memory", g.config["memory"], "1024")
		equal(c.t, "the notes", strings.HasPrefix(g.config["description"], "keep this"), true)
	})
}

func TestProxmoxRefusesBeforeAnyChange(t *testing.T) {
	simulated(t, func(c *cluster) {
		for config, want := range map[string][]string{
			c.container("ct", `user_data = "#!/bin/sh"`):             {"has no cloud-init"},
			c.container("ct", `proxmox = { features = "keyctl=1" }`): {"no token can"},
			c.vm("vm", `proxmox = { startup = "order=2" }`):          {"Sys.Modify on /"},
			c.vm("vm", c.on("pve9")):                                 {"pve9", "pve1"},
			c.vm("vm", `storage = "fast"`):                           {"fast", "local-lvm"},
			c.vm("vm", `networks = [{ bridge = "vmbr7" }]`):          {"vmbr7", "vmbr0"},
		} {
			c.set(config)
			c.refuses(want...)
		}
		c.write("resource \"guestform_machine\" \"vm\" {\n name = \"vm\"\n image = %q\n}", c.image)
		c.env = append(c.env, "GUESTFORM_TOKEN="+c.sim.NewToken("auditor", map[string][]string{"/": {"VM.Audit", "Datastore.Audit"}}))
		c.refuses("VM.Allocate", "/vms")
		c.env = append(c.env, "GUESTFORM_TOKEN=root@pam!nobody=not-the-secret")
		c.refuses("Cannot reach the hypervisor").omits("not-the-secret")
		equal(c.t, "writes", c.writes(), 0)
	})
}

func TestProxmoxLoginInTheProviderBlock(t *testing.T) {
	simulated(t, func(c *cluster) {
		c.env = append(c.env, "GUESTFORM_URL=", "GUESTFORM_TOKEN=", "SSL_CERT_FILE=", "TF_VAR_password="+c.sim.Password())
		c.set(c.vm("vm", tiny), fmt.Sprintf("variable \"password\" {}\nprovider \"guestform\" {\n url = %q\n endpoints = [%q]\n ca_file = %q\n user = \"root@pam\"\n password = var.password\n}",
			c.sim.URL, c.sim.Listeners[1].URL, c.sim.CAFile))
		c.apply().says("running")
		equal(c.t, "the password in the state", strings.Contains(c.stateText(), c.sim.Password()), false)

		// With the first node's port closed, the commands go through the second.
		if err := c.sim.Listeners[0].Close(); err != nil {
			c.t.Fatal(err)
		}
		equal(c.t, "state", c.listing()[0]["state"], "running")
		c.planIsEmpty()
		c.destroy()
		equal(c.t, "guests", len(c.sim.Guests()), 0)
	})
}
