//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// oldLab is a project of dmacvicar/libvirt 0.8 whose pool has the blank volumes a, b and c, and the disc seed.iso.
type oldLab struct{ *lab }

const oldPool = "/var/lib/libvirt/images/"

func oldProject(t *testing.T, engine string) oldLab {
	t.Helper()
	o := oldLab{libvirtProject(t, engine)}
	o.addDefaultPool()
	o.virsh("vol-create-as default a 8M --format qcow2; vol-create-as default b 8M --format qcow2; vol-create-as default c 8M; vol-create-as default seed.iso 1M")
	return o
}

func oldDomain(name, body string) string {
	return fmt.Sprintf("resource \"libvirt_domain\" %[1]q {\nname = %[1]q\ntype = \"qemu\"\n%s\n}\n", name, body)
}

// nested returns a block. Its arguments are separated by semicolons.
func nested(name, arguments string) string {
	return name + " {\n" + strings.ReplaceAll(arguments, "; ", "\n") + "\n}\n"
}

func oldDisks(names ...string) (blocks string) {
	for _, name := range names {
		blocks += nested("disk", `volume_id = "`+oldPool+name+`"`)
	}
	return blocks
}

func styledBy(templates string) string {
	return `xml {
  xslt = <<-XSLT
    <?xml version="1.0" ?>
    <xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
    <xsl:output omit-xml-declaration="yes" indent="yes"/>
    <xsl:template match="node()|@*"><xsl:copy><xsl:apply-templates select="node()|@*"/></xsl:copy></xsl:template>
    ` + templates + `
    </xsl:stylesheet>
  XSLT
}
`
}

// declare makes the configuration the domain vm, and then more.
func (o oldLab) declare(body string, more ...string) {
	o.t.Helper()
	o.writeFor("0.8.3", oldDomain("vm", body)+strings.Join(more, "\n"))
}

// shows checks that virsh prints each of the phrases, or for one that starts with "!" does not.
func (l *lab) shows(command string, phrases ...string) {
	l.t.Helper()
	text := l.virsh(command)
	for _, phrase := range phrases {
		if bare, absent := strings.CutPrefix(phrase, "!"); strings.Contains(flat(text), bare) == absent {
			l.t.Fatalf("want %q from virsh %s:\n%s", phrase, command, text)
		}
	}
}

func (l *lab) drives(name string) string {
	l.t.Helper()
	var drives []string
	for row := range strings.Lines(l.virsh("domblklist", name)) {
		drives = append(drives, strings.Join(strings.Fields(strings.ReplaceAll(row, oldPool, "")), "="))
	}
	return strings.Join(drives, " ")
}

// leaseSoon has the network default lend an address to the first NIC of a domain a moment after that
// has started, as dnsmasq's helper would record it.
func (l *lab) leaseSoon(name, address string) {
	status, done := l.daemon.HostPath("/var/lib/libvirt/dnsmasq/"+strings.Fields(strings.Split(l.virsh("net-info default"), "Bridge:")[1])[0]+".status"), make(chan struct{})
	go func() {
		defer close(done)
		for l.t.Context().Err() == nil {
			time.Sleep(300 * time.Millisecond)
			if rows, _ := l.daemon.TryVirsh("domiflist", name); strings.Contains(rows, "vnet") {
				mac := strings.Fields(rows[strings.Index(rows, "vnet"):])[4]
				_ = os.WriteFile(status, fmt.Appendf(nil, `[{"ip-address": %q, "mac-address": %q, "expiry-time": %d}]`, address, mac, time.Now().Unix()+3600), 0o644) // the wait would fail
				return
			}
		}
	}()
	l.t.Cleanup(func() { <-done })
}

func TestLibvirt08DomainChangesInPlace(t *testing.T) {
	t.Parallel()
	o := oldProject(t, "tofu")
	o.daemon.AddDefaultNetwork(t)
	onDefault, console := nested("network_interface", `network_name = "default"`), nested("console", `type = "pty"; target_port = "0"; target_type = "serial"`)
	o.declare("memory = 64\n" + oldDisks("a", "b", "c") + onDefault + console)
	o.apply()
	id, mac, boot := o.domain("vm").UUID, o.macs("vm"), o.boot()

	o.declare("memory = 96\nvcpu = 2\n" + oldDisks("a", "c") + nested("network_interface", `bridge = "`+o.domain("vm").Devices.Interfaces[0].Source.Network.Bridge+`"`) +
		onDefault + console + nested("cpu", `mode = "host-model"`))
	o.converge().says("1 to change, 0 to destroy", "restart", "memory", "lets go of "+oldPool+"b")
	o.shows("dumpxml --inactive vm", id, "<memory unit='KiB'>98304<", ">2</vcpu>", "<cpu mode='host-model'", "<driver name='qemu' type='raw'/>")
	equal(t, "the disks", o.drives("vm"), "vda=a vdc=c")
	o.shows("domiflist vm", "network default virtio "+mac, " bridge ")
	if o.boot() == boot {
		t.Fatal("the domain runs with its old definition")
	}

	// What was changed by hand is put back, and what was added stays.
	o.virsh("setmaxmem vm 80M --config; attach-disk vm " + oldPool + "b vdb --config; destroy vm")
	o.apply().says("80 -> 96", "false -> true")
	equal(t, "the disks", o.drives("vm"), "vda=a vdb=b vdc=c")

	o.lose("terraform.tfstate", ".guestform")
	o.run("import", "libvirt_domain.vm", "vm")
	o.virsh("detach-disk vm vdb --config")
	o.planIsEmpty()
	o.destroy()
	equal(t, "the domains", o.virsh("list --all --name"), "")
	equal(t, "the volumes", len(o.files()), 4)
}

func TestLibvirt08StylesheetsEditsAreNoDrift(t *testing.T) {
	t.Parallel()
	o := oldProject(t, "terraform")
	const edits = `<xsl:template match="/domain/devices/disk[@device='cdrom']/target"><target dev="sdz" bus="sata"/></xsl:template>
		<xsl:template match="/domain/devices/disk[@type='volume']"><disk type="file" device="disk">
		  <source file="` + oldPool + `{source/@volume}"/><xsl:apply-templates select="driver|target"/></disk></xsl:template>
		<xsl:template match="/domain/memory/text()">80</xsl:template>`
	const cpu = `<xsl:template match="/domain/cpu"><cpu mode="host-model"/></xsl:template>
		<xsl:template match="/domain/devices/rng"><xsl:copy-of select="."/><disk type="file"><source file="` + oldPool + `c"/><target dev="vdz"/></disk></xsl:template>`
	body := "memory = 64\nrunning = false\nmachine = \"q35\"\ncloudinit = \"" + oldPool + "seed.iso;1\"\n" + oldDisks("a")
	o.declare(body + styledBy("<xsl:template>"))
	o.try("plan").exits(1).says("xsltproc rejects xml.xslt", "parser error")

	o.declare(body + styledBy(edits+cpu))
	o.converge()
	id := o.domain("vm").UUID
	o.shows("dumpxml vm", "81920", "host-model", "!type='volume'")
	equal(t, "the disks", o.drives("vm"), "vda=a sdz=seed.iso vdz=c")
	if long() {
		state := o.stateText()
		o.lose("terraform.tfstate")
		o.run("import", "libvirt_domain.vm", id)
		o.planIsEmpty()
		o.file("terraform.tfstate", state)
	}

	o.declare(body + styledBy(edits))
	o.converge().says("1 to change, 0 to destroy")
	o.shows("dumpxml vm", id, "!host-model")
	equal(t, "the disks", o.drives("vm"), "vda=a sdz=seed.iso")
}

func TestLibvirt08WaitsForALeaseAndKeepsDHCPEntries(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	o := oldProject(t, "tofu")
	subnet := strings.TrimSuffix(o.daemon.AddDefaultNetwork(t).Addr().String(), "0")
	o.virsh("net-update", "default", "add", "ip-dhcp-host", "<host mac='52:54:00:00:00:09' name='db' ip='"+subnet+"7'/>", "--live", "--config")
	declare := func(limit, address string) {
		o.declare("memory = 64\n"+nested("network_interface", `network_name = "default"; wait_for_lease = true`)+nested("timeouts", `create = "`+limit+`"`),
			oldDomain("fixed", "running = false\n"+nested("network_interface", `network_name = "default"; hostname = "db"; addresses = ["`+subnet+address+`"]`)),
			`output "ip" { value = libvirt_domain.vm.network_interface[0].addresses[0] }`)
	}
	declare("300ms", "7")
	o.refuses(`domain "vm" has run for 300ms`, "timeouts.create")
	equal(t, "the domain that got no address", o.state("vm").Status, "tainted")
	o.shows("net-dumpxml default", "<host mac='"+o.macs("fixed")+"' name='db' ip='"+subnet+"7'/>", "!52:54:00:00:00:09")

	o.virsh("destroy vm")
	declare("1m", "8")
	o.leaseSoon("vm", subnet+"150")
	o.converge().says(`ip = "` + subnet + `150"`)
	for _, command := range []string{"net-dumpxml default", "net-dumpxml --inactive default"} {
		o.shows(command, "name='vm' ip='"+subnet+"150'", "name='db' ip='"+subnet+"8'", "!"+subnet+"7")
	}
	o.destroy()
	o.shows("net-dumpxml default", "!<host")
}

func TestLibvirt08DomainThatDoesNotStartIsInState(t *testing.T) {
	t.Parallel()
	o := oldProject(t, "tofu")
	o.declare("memory = 64\n" + nested("disk", `file = "/var/lib/libvirt/absent.qcow2"`))
	o.refuses("absent.qcow2")
	equal(t, "its status", o.state("vm").Status, "tainted")
	equal(t, "its id", o.state("vm").Attributes.ID, o.domain("vm").UUID)
	if long() {
		o.declare(oldDisks("absent") + nested("network_interface", `network_name = "nowhere"`))
		o.try("apply", "-auto-approve").exits(1).says(`has the volume "`+oldPool+`absent"`, `has no network "nowhere"`)
		equal(t, "the domains", o.virsh("list --all --name"), "")
		o.declare("machine = \"q36\"\n" + nested("disk", "") + nested("network_interface", "") + nested("network_interface", `network_name = "a"; addresses = ["10.0.0.1/24"]`))
		o.try("plan").exits(1).says(`no machine type "q36"`, "disk has no source", "connected to nothing", "no prefix length")
		static := nested("network_interface", `network_name = "a"; addresses = ["10.0.0.7"]`)
		o.declare(static, oldDomain("twin", static))
		o.try("plan").exits(1).says("10.0.0.7", "libvirt_domain.twin")
	}
}

// Each step is an update in place that plans empty afterwards, and so does an import of its result.
func TestLibvirt08EveryArgumentOfADomain(t *testing.T) {
	t.Parallel()
	onlyIfLong(t)
	o := oldProject(t, "tofu")
	const boot = "kernel = \"/boot/k\"\ninitrd = \"/boot/i\"\ncmdline = [{ console = \"ttyS0\", _ = \"rw quiet\" }, { console = \"tty0\" }]\n"
	const efi = "firmware = \"/usr/share/OVMF/OVMF_CODE.fd\"\n"
	var id string
	for i, step := range []struct {
		body  string
		shows []string
	}{
		{"coreos_ignition = \"" + oldPool + "b;1\"", []string{"name=opt/com.coreos/config,file=" + oldPool + "b'", "pc-i440fx", "<graphics type='spice' autoport='yes'>", "org.qemu.guest_agent.0", "/dev/urandom"}},
		{
			boot + "description = \"two\\nlines\"\nautostart = true\ncoreos_ignition = \"" + oldPool + "c;1\"\nfw_cfg_name = \"opt/x\"\n" +
				nested("boot_device", `dev = ["network", "hd"]`) + nested("video", `type = "qxl"`) +
				nested("graphics", `type = "vnc"; listen_type = "address"; websocket = -1`) + nested("filesystem", `source = "/srv"; target = "share"`) +
				nested("console", `type = "tcp"; target_port = "0"; source_service = "4555"`) + nested("console", `type = "pty"; target_port = "1"; target_type = "virtio"`) +
				nested("disk", `volume_id = "`+oldPool+`a"; scsi = true`) + nested("disk", `file = "/srv/x.iso"`) + nested("disk", `block_device = "/dev/sdq"`) +
				nested("disk", `url = "http://127.0.0.1/y.iso"`) + nested("disk", `file = "/srv/z.qcow2"; scsi = true; wwn = "05ABCD0000000001"`) +
				nested("network_interface", `macvtap = "eth8"; mac = "52:54:00:aa:00:01"`) + nested("network_interface", `vepa = "eth9"`),
			[]string{
				"<cmdline>console=tty0 console=ttyS0 rw quiet<", "name=opt/x,file=" + oldPool + "c'", "<boot dev='network'/> <boot dev='hd'/>", "type='qxl'", "websocket='-1'",
				"address='127.0.0.1'", "!spice", "accessmode='mapped'", "service='4555'", "<wwn>05abcd", "virtio-scsi", "dev='hdb'", "dev='vdc'", "mode='vepa'", "52:54:00:aa:00:01",
			},
		},
		{
			efi + "machine = \"q35\"\ncloudinit = \"" + oldPool + "seed.iso;1\"\n" + nested("nvram", `file = "/var/lib/libvirt/qemu/nvram/x.fd"; template = "/usr/share/OVMF/OVMF_VARS.fd"`) +
				nested("graphics", `type = "spice"; listen_type = "socket"; autoport = false`) + nested("console", `type = "pty"; target_port = "0"`) + nested("cpu", `mode = "host-model"`) +
				nested("tpm", `backend_type = "passthrough"; model = "tpm-crb"`) + oldDisks("b", "a") + nested("network_interface", `private = "eth9"`),
			[]string{"pc-q35", "OVMF_CODE", "x.fd", "bus='sata'", "!<kernel", "!fw_cfg", "!<filesystem", "!4555", "!vnc", "!qxl", "tpm-crb", "mode='private'", "!vepa", "!<wwn", "<boot dev='hd'/> </os>"},
		},
		{efi + "machine = \"q35\"\n" + oldDisks("a", "b"), []string{"volume='a'/> <target dev='vda'", "!<tpm", "!<console", "!<serial", "!<interface", "!seed.iso"}},
		{"machine = \"pc\"\n", []string{"pc-i440fx", "!OVMF", "!<nvram", "!<disk"}},
	} {
		o.declare("running = false\n" + step.body)
		if o.converge().says("0 to destroy"); i == 0 {
			id = o.domain("vm").UUID
		}
		o.shows("dumpxml vm", append(step.shows, id)...)
		state := o.stateText()
		o.lose("terraform.tfstate")
		o.run("import", "libvirt_domain.vm", id)
		o.planIsEmpty()
		o.file("terraform.tfstate", state)
	}
	o.edit("main.tf", `name = "vm"`, `name = "renamed"`)
	o.converge()
	equal(t, "the renamed domain", o.domain("renamed").UUID, id)
}

func TestLibvirt06HasAMapForCPU(t *testing.T) {
	t.Parallel()
	onlyIfLong(t)
	o := oldProject(t, "tofu")
	o.writeFor("0.6.3", oldDomain("vm", "running = false\ncpu = { mode = \"host-model\" }")+oldDomain("plain", "running = false"))
	o.converge()
	o.shows("dumpxml vm", "host-model")
	o.writeFor("0.7.6", oldDomain("vm", "running = false\n"+nested("cpu", `mode = "host-model"`))+oldDomain("plain", "running = false"))
	o.planIsEmpty()
}
