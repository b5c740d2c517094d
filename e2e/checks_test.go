//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
)

const off = "running = false\n"

// faults expects one error for each phrase, and no other.
func (r result) faults(phrases ...string) result {
	r.t.Helper()
	r.exits(1)
	for _, phrase := range phrases {
		if n := strings.Count(flat(r.all), phrase); n != 1 {
			r.t.Fatalf("the output has %q %d times:\n%s", phrase, n, r.all)
		}
	}
	if n := strings.Count(r.all, "Error:"); n != len(phrases) {
		r.t.Fatalf("want %d errors, got %d:\n%s", len(phrases), n, r.all)
	}
	return r
}

func named(resource, label, name string) string {
	return strings.Replace(resource, fmt.Sprintf("name = %q", label), fmt.Sprintf("name = %q", name), 1)
}

func TestEveryFaultOfAPlanIsReportedAtOnce(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.daemon.AddDefaultNetwork(t)
	l.define(`<domain type='qemu'><name>legacy</name><memory unit='MiB'>64</memory><os><type>hvm</type></os><devices>
<interface type='network'><source network='default'/><mac address='52:54:00:00:00:99'/></interface></devices></domain>`)
	_, subnet, _ := strings.Cut(l.virsh("net-dumpxml", "default"), "<ip address='")
	subnet, _, _ = strings.Cut(subnet, "1'")
	l.virsh("net-update", "default", "add", "ip-dhcp-host", "<host mac='52:54:00:00:00:99' ip='"+subnet+"99'/>", "--live", "--config")
	before := l.everything()

	const faulty = off + `storage = "fast"
networks = [
  { bridge = "br-none", mac = "52:54:00:00:00:01", address = "10.1.0.5/24", gateway = "10.2.0.1" },
  { mac = "52:54:00:00:00:01" },
]`
	network := func(name, cidr string) string {
		return fmt.Sprintf("resource \"guestform_network\" %q {\n name = %[1]q\n cidr = %q\n}", name, cidr)
	}
	l.set(faulty, named(l.blank("twin", off), "twin", "vm"), l.blank("legacy", off), network("a", "10.80.0.0/16"), network("b", "10.80.4.0/24"),
		l.blank("thief", off+`networks = [{ mac = "52:54:00:00:00:99" }]`),
		l.blank("squatter", off+`networks = [{ address = "`+subnet+`99/24" }, { address = "`+subnet+`1/24" }]`))
	l.try("apply", "-auto-approve").faults(
		`both named "vm"`, "52:54:00:00:00:01 more than once", "gateway 10.2.0.1 is outside", `no storage pool "fast"`, `no bridge "br-none"`,
		`"legacy" already exists`, "subnets that overlap", `00:99 belongs to the guest "legacy"`, `is reserved for the guest "legacy"`, "host's own address")

	// A plan that the engine gives up on still shows what the provider has found.
	l.set(off+`storage = "fast"`, `data "guestform_machine" "x" { name = "nobody" }`)
	l.try("plan").faults(`no storage pool "fast"`, "no machine with that name")

	l.set(off + "storage = \"fast\"\nnetworks = [{ bridge = \"br-none\" }]")
	l.run("install")
	l.exec(l.engine, "init").exits(0)
	l.exec(l.engine, "plan").faults(`no storage pool "fast"`, `no bridge "br-none"`)
	equal(t, "the host", l.everything(), before)
}

func TestRoomAndLeasesOnLibvirt(t *testing.T) {
	t.Parallel()
	l := newLab(t, "terraform")
	l.daemon.AddDefaultNetwork(t)
	const dir = "/var/lib/libvirt/images/tiny"
	if out, err := l.daemon.Command("sh", "-c", `mkdir -p "$0" && mount -t tmpfs -o size=3m tiny "$0"`, dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	l.virsh("pool-create-as", "tiny", "dir", "--target", dir)
	l.exec("qemu-io", "-c", "write -P 7 0 2M", l.image).exits(0)
	l.set(off+`storage = "tiny"`, l.blank("second", off+`storage = "tiny"`))
	l.run("plan").omits("not checked")

	l.define(`<domain type='qemu'><name>legacy</name><memory unit='MiB'>64</memory><os><type>hvm</type></os><devices>
<interface type='network'><source network='default'/><mac address='52:54:00:00:00:99'/></interface></devices></domain>`)
	var network libvirtxml.Network
	if err := network.Unmarshal(l.virsh("net-dumpxml", "default")); err != nil {
		t.Fatal(err)
	}
	address := network.IPs[0].DHCP.Ranges[0].End
	lease := fmt.Sprintf(`[{"ip-address": %q, "mac-address": "52:54:00:00:00:99", "expiry-time": %d}]`, address, time.Now().Add(time.Hour).Unix())
	if err := os.WriteFile(l.daemon.HostPath("/var/lib/libvirt/dnsmasq/"+network.Bridge.Name+".status"), []byte(lease), 0o644); err != nil {
		t.Fatal(err)
	}
	_, total, _ := strings.Cut(flat(l.virsh("nodeinfo")), "Memory size: ")
	kib, _ := strconv.Atoi(strings.Fields(total)[0])
	hungry := fmt.Sprintf("storage = \"tiny\"\nmemory = \"%dKiB\"\n", kib*3/4)
	l.set(hungry+"linked = false", l.blank("second", hungry+`networks = [{ address = "`+address+`/24" }]`))
	l.try("plan").faults(`is free on storage "tiny"`, `is leased to the guest "legacy"`).says("of memory, and only")
}

func TestChecksWithTargetsModulesUnknownsAndSavedPlans(t *testing.T) {
	t.Parallel()
	l := newLab(t, "terraform")
	if err := os.Mkdir(filepath.Join(l.dir, "m"), 0o755); err != nil {
		t.Fatal(err)
	}
	on := func(network, more string) string {
		return off + "networks = [{ name = " + network + `, address = "10.81.0.5/24"` + more + " }]\n"
	}
	const mac = `, mac = "52:54:00:00:00:05"`
	l.write("variable \"lan\" {}\n%s", l.blank("inner", on("var.lan", mac)))
	l.exec("mv", "main.tf", "m/main.tf").exits(0)
	const base = `
resource "guestform_network" "lan" {
  name = "lan"
  cidr = "10.81.0.0/24"
}
resource "guestform_network" "other" { name = "other" }
resource "terraform_data" "other" { input = guestform_network.other.name }
module "m" {
  source   = "./m"
  for_each = toset(["a.b"])
  lan      = guestform_network.lan.name
}
`
	// One address on two networks, of which one is not known until apply.
	l.set(on("terraform_data.other.output", ""), base)
	l.run("plan", "-out=saved")
	l.run("apply", "saved").omits("not checked")

	l.set(on(`"other"`, ""), base, l.blank("late", on(`"lan"`, mac)))
	l.try("plan", "-target=guestform_machine.late").faults("both have the MAC address", "both have the address 10.81.0.5 on lan").says(`module.m["a.b"].guestform_machine.inner`)

	l.set(off+"storage = \"fast\"\nnetworks = [{ bridge = \"br-none\" }]", base)
	l.try("plan").faults(`no storage pool "fast"`, `no bridge "br-none"`)

	l.set(on(`"other"`, ""), base, l.blank("late", off+"disk = \"1000TiB\"\nnetworks = [{ name = \"lan\", mac = \"52:54:00:00:00:06\" }]"))
	l.run("plan", "-out=saved").says(`is larger than the whole of storage "default"`)
	l.define(`<domain type='qemu'><name>legacy</name><memory unit='MiB'>64</memory><os><type>hvm</type></os><devices>
<interface type='user'><mac address='52:54:00:00:00:06'/></interface></devices></domain>`)
	l.define(`<domain type='qemu'><name>late</name><memory unit='MiB'>64</memory><os><type>hvm</type></os></domain>`)
	before := l.everything()
	l.try("apply", "saved").faults(`belongs to the guest "legacy"`, `"late" already exists`)
	equal(t, "the host", l.everything(), before)
	l.destroy()
}

// smallCluster has little room, and its login only in the provider block.
func smallCluster(t *testing.T, engine string) (c *cluster, provider string) {
	server := simtest.Start(t, sim.Options{
		Nodes: []sim.Node{{Name: "pve1", Memory: 8 * gib}, {Name: "pve2", Memory: 8 * gib}},
		Storages: []sim.Storage{
			{Name: "local", Content: []string{"import"}}, {Name: "local-lvm", Type: sim.LVMThin}, {Name: "tank", Type: sim.ZFS, Size: gib},
			{Name: "tiny", Type: sim.NFS, Content: []string{"images"}, Size: 3 << 20},
		},
	})
	c = newCluster(t, engine, api.Config{Endpoints: []string{server.URL}, Token: server.Token(), CAFile: server.CAFile})
	c.sim, c.prefix = server, ""
	return c, fmt.Sprintf("variable \"token\" {}\nprovider \"guestform\" {\n token = var.token\n ca_file = %q\n}", server.CAFile)
}

func TestProxmoxPlanChecks(t *testing.T) {
	t.Parallel()
	c, provider := smallCluster(t, "tofu")
	token := "-var=token=" + c.sim.Token()
	c.sim.Do("POST /nodes/pve1/qemu", "vmid=200", "name=legacy", "net0=virtio=52:54:00:00:00:99,bridge=vmbr0")
	c.exec("qemu-io", "-c", "write -P 7 0 2M", c.image).exits(0)
	before := c.writes()
	const static = `networks = [{ address = "10.0.0.5/24" }]` + "\n"
	c.set(provider,
		strings.Replace(c.vm("a", `vm_id = 200
storage = "fast"
networks = [{ bridge = "vmbr7", mac = "52:54:00:00:00:99", address = "10.1.0.5/24", gateway = "10.2.0.1" }]`), "guestform_image.blank.id", `"template:none"`, 1),
		c.vm("b", static+"vm_id = 300\nmemory = \"6GiB\"\n"+c.on("pve2")),
		named(c.vm("c", "vm_id = 300\nmemory = \"6GiB\"\nnetworks = [{ bridge = \"vmbr0\", address = \"10.0.0.5/24\" }]\n"+c.on("pve2")), "c", "b"),
		c.vm("vlan", `networks = [{ vlan = 7, address = "10.0.0.5/24" }]`),
		c.vm("sparse", "storage = \"tank\"\ndisks = { d = { size = \"5GiB\" } }"), c.vm("copy", "storage = \"tiny\"\nlinked = false"))
	c.try("apply", "-auto-approve", token).faults(
		`id 200 belongs to "legacy"`, `no active storage "fast"`, `no bridge or vnet "vmbr7"`, `no template "none"`, `00:99 belongs to the guest "legacy"`,
		"gateway 10.2.0.1 is outside", `both named "b"`, "both have the id 300", "both have the address 10.0.0.5", `is free on storage "tiny"`,
	).says("need 12.0 GiB of memory", `disk "d" (5GiB) is larger than the whole of storage "tank"`)
	equal(t, "writes", c.writes(), before)

	// Nothing is claimed, so no other guest is read.
	c.sim.ForgetRequests()
	c.set(provider, c.vm("vm", c.on("pve1")))
	c.apply(token).omits("What this plan does")
	equal(t, "reads of another guest", c.sim.Count("^GET /nodes/pve1/qemu/200/config"), 0)

	c.set(provider, c.vm("vm", "cpus = 2\n"+c.on("pve2")))
	c.run("plan", "-out=saved", token)
	c.run("apply", "saved").says(`restart machine "vm" (guestform_machine.vm): for the change to cpus`, `migrate machine "vm" (guestform_machine.vm): from pve1 to pve2`)

	c.set(provider, c.vm("vm", "cpus = 2\nvm_id = 400\n"+c.on("pve2")))
	c.try("apply", "-auto-approve", token).faults("would be replaced for the change to vm_id")
}
