//go:build linux

package libvirt

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/testbed"
)

const plainDomain = `<domain type="qemu"><name>vm</name><memory unit="MiB">64</memory><vcpu>1</vcpu><os><type>hvm</type></os><features><acpi/></features><devices>
<disk type="volume" device="disk"><driver name="qemu" type="qcow2"/><source pool="default" volume="root"/><target dev="vda" bus="virtio"/></disk>
<interface type="user"><model type="virtio"/></interface><serial type="pty"/></devices></domain>`

// edited returns plainDomain with pairs of old and new text replaced.
func edited(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(plainDomain) }

func withDevice(device string) string { return edited("</devices>", device+"</devices>") }

type declaredLab struct {
	*Driver
	t      *testing.T
	daemon *testbed.Daemon
}

func newDeclaredLab(t *testing.T) declaredLab {
	t.Helper()
	daemon := testbed.Start(t)
	daemon.Virsh(t, "pool-create-as", "default", "dir", "--target", systemImagesDir, "--build")
	daemon.Virsh(t, "vol-create-as", "default", "base", "8M", "--format", "qcow2")
	daemon.Virsh(t, "vol-create-as", "default", "root", "8M", "--format", "qcow2", "--backing-vol", "base", "--backing-vol-format", "qcow2")
	return declaredLab{open(t, daemon, nil), t, daemon}
}

func (l declaredLab) create(xml string, running bool) Domain {
	l.t.Helper()
	dom, err := l.CreateDomain(l.t.Context(), Definition{XML: xml, Running: &running})
	if err != nil {
		l.t.Fatal(err)
	}
	return dom
}

func (l declaredLab) change(dom Domain, was, want string) (Domain, machine.Plan) {
	l.t.Helper()
	dom, did, err := l.UpdateDomain(l.t.Context(), Redefinition{ID: dom.ID, Was: Definition{XML: was}, Want: Definition{XML: want}})
	if err != nil {
		l.t.Fatal(err)
	}
	return dom, did
}

func (l declaredLab) read(dom Domain) Domain {
	l.t.Helper()
	dom, err := l.ReadDomain(l.t.Context(), dom.ID)
	if err != nil {
		l.t.Fatal(err)
	}
	return dom
}

func macOf(dom Domain) string {
	def, _ := xmldoc.Parse(dom.XML)
	return xmldoc.AttrAt(def, "devices/interface/mac", "address")
}

func TestAChangeGivesWhatACreateWouldAndKeepsTheIdentity(t *testing.T) {
	t.Parallel()
	l := newDeclaredLab(t)
	efi := func(first, second string) string {
		return edited("<os><type>", fmt.Sprintf(`<os firmware="efi"><firmware><feature enabled="no" name=%q/><feature enabled="no" name=%q/></firmware><type machine="q35">`, first, second))
	}
	// bare leaves out what tells one machine from another.
	bare := func(dom Domain) string {
		def, _ := xmldoc.Parse(dom.XML)
		def = xmldoc.Essential(def)
		for _, e := range slices.Concat(def.FindElements("./uuid"), def.FindElements(".//mac")) {
			e.Parent().RemoveChild(e)
		}
		return render(def)
	}
	variants := []string{
		edited(`"MiB">64`, `"GB">1`, "<vcpu>1", "<vcpu>2"),
		edited("<features>", `<cpu mode="host-model"/><features>`),
		edited("<features>", `<cpu mode="maximum"><topology sockets="1" cores="2" threads="1"/></cpu><features><apic/>`, "<vcpu>1", "<vcpu>2"),
		efi("secure-boot", "enrolled-keys"),
		efi("enrolled-keys", "secure-boot"),
		edited("</type>", `</type><loader readonly="yes" type="pflash">/usr/share/OVMF/OVMF_CODE.fd</loader><nvram template="/usr/share/OVMF/OVMF_VARS.fd">/tmp/vars.fd</nvram>`),
		edited("</type>", `</type><boot dev="network"/><boot dev="hd"/>`),
		edited("</disk>", `<boot order="1"/></disk>`),
		edited(`dev="vda" bus="virtio"`, `dev="vda" bus="sata"`, `type="qcow2"`, `type="qcow2" cache="none"`, `type="virtio"`, `type="e1000"`),
		withDevice(`<graphics type="spice" autoport="yes"/>`),
		withDevice(`<graphics type="spice" autoport="yes"><listen type="none"/></graphics>`),
		withDevice(`<graphics type="spice" autoport="yes"><listen type="address" address="0.0.0.0"/></graphics>`),
		withDevice(`<graphics type="spice" autoport="yes"/><input type="tablet" bus="usb"/>`),
		withDevice(`<graphics type="vnc" listen="127.0.0.1"/><video><model type="qxl"/></video>`),
		withDevice(`<interface type="user"><mac address="52:54:00:AA:BB:CC"/></interface><input type="tablet" bus="usb"/><controller type="scsi" model="virtio-scsi"/>`),
		edited(`<serial type="pty"/>`, `<console type="pty"><target type="serial" port="0"/></console><console type="pty"><target type="virtio" port="1"/></console>`),
		edited(`<serial type="pty"/>`, "", "<features><acpi/></features>", `<metadata><a:b xmlns:a="urn:a">c</a:b></metadata><on_crash>restart</on_crash>`),
	}
	fresh := map[string]string{}
	for _, want := range append(variants, plainDomain) {
		dom := l.create(want, false)
		fresh[want] = bare(dom)
		if quirks := l.Quirks(t.Context(), dom, want); quirks != "[]" {
			t.Errorf("libvirt's spelling is taken for a difference: %s\n%s", quirks, want)
		}
		for _, was := range []string{"", l.Essential(t.Context(), dom)} {
			if same, err := l.Satisfies(t.Context(), dom.ID, Redefinition{Was: Definition{XML: was}, Want: Definition{XML: want}}); !same {
				t.Errorf("an import from %q would change it (%v):\n%s", was, err, want)
			}
		}
		if err := l.DeleteDomain(t.Context(), dom.ID, Removal{}); err != nil {
			t.Fatal(err)
		}
	}
	first, was := l.create(plainDomain, false), plainDomain
	for _, want := range slices.Concat(variants, []string{plainDomain}, variants[3:4], variants[9:10], []string{plainDomain}) {
		if !strings.Contains(want, "q35") {
			// A machine type that leaves the files stays.
			want, fresh[strings.Replace(want, "<type>", `<type machine="pc">`, 1)] = strings.Replace(want, "<type>", `<type machine="pc">`, 1), fresh[want]
		}
		dom, _ := l.change(first, was, want)
		got, _ := xmldoc.Parse(bare(dom))
		made, _ := xmldoc.Parse(fresh[want])
		if !xmldoc.Equivalent(got, made) || macOf(dom) != macOf(first) {
			t.Fatalf("from\n%s\nto\n%s\nit is\n%s\nand a new one\n%s", was, want, dom.XML, fresh[want])
		}
		was = want
	}
}

func TestDriftIsSeenAndWhatWasAddedByHandStays(t *testing.T) {
	t.Parallel()
	l := newDeclaredLab(t)
	dom := l.create(plainDomain, false)
	quirks := l.Quirks(t.Context(), dom, plainDomain)
	l.daemon.Virsh(t, "setmaxmem", "vm", "128M", "--config")
	l.daemon.Virsh(t, "attach-disk", "vm", systemImagesDir+"/base", "vdz", "--config")
	l.daemon.Virsh(t, "detach-interface", "vm", "user", "--config")
	seen, err := l.Observed(t.Context(), l.read(dom), plainDomain, quirks)
	if err != nil || !strings.Contains(seen, `<memory unit="MiB">128<`) || strings.Contains(seen, "interface") || strings.Contains(seen, "vdz") {
		t.Fatalf("it is seen as %s (%v)", seen, err)
	}
	dom, _ = l.change(dom, seen, plainDomain)
	if seen, _ = l.Observed(t.Context(), dom, plainDomain, quirks); seen != plainDomain || !strings.Contains(dom.XML, "vdz") {
		t.Fatalf("after the change it is %s", dom.XML)
	}
}

func TestARunningDomainRestartsOnlyWhenItMust(t *testing.T) {
	t.Parallel()
	l := newDeclaredLab(t)
	was := withDevice(`<disk type="file" device="cdrom"><target dev="hdd" bus="ide"/></disk>`)
	dom := l.create(was, true)
	mac := macOf(dom)
	l.daemon.Virsh(t, "vol-create-as", "default", "disc", "1M")
	for _, step := range []struct{ old, next, restart string }{
		{"<vcpu>", "<description>new</description><vcpu>", ""},
		{`<target dev="hdd"`, `<source file="` + systemImagesDir + `/disc"/><target dev="hdd"`, ""},
		{`type="volume"`, `type="volume" rawio-typo="x"`, ""},
		{`"MiB">64`, `"KiB">65536`, ""},
		{`"KiB">65536`, `"MiB">96`, "memory"},
		{"<name>vm", "<name>other", "name"},
	} {
		want := strings.Replace(was, step.old, step.next, 1)
		now, did := l.change(dom, was, want)
		if strings.Join(did.Restart, " ") != step.restart || (now.RuntimeID != dom.RuntimeID) != (step.restart != "") || now.State != machine.Running || now.Unfinished || macOf(now) != mac {
			t.Fatalf("for %s it restarted for %q, and is %+v", step.next, did.Restart, now)
		}
		dom, was = now, want
		if live := l.daemon.Virsh(t, "dumpxml", dom.Name); strings.Contains(was, "/disc") != strings.Contains(live, "/disc") {
			t.Fatalf("the running guest has:\n%s", live)
		}
	}
	if live := l.daemon.Virsh(t, "dumpxml", "other"); !strings.Contains(live, ">98304</currentMemory>") {
		t.Fatalf("it runs as:\n%s", live)
	}

	t.Log("a definition that does not start is taken back")
	_, _, err := l.UpdateDomain(t.Context(), Redefinition{ID: dom.ID, Was: Definition{XML: was}, Want: Definition{XML: strings.Replace(was, `"root"`, `"absent"`, 1)}})
	if now := l.read(dom); err == nil || !strings.Contains(err.Error(), "old definition") || now.State != machine.Running || now.XML != dom.XML {
		t.Fatalf("%v, and it is %+v", err, now)
	}

	t.Log("so is a name that libvirt refuses")
	_, _, err = l.UpdateDomain(t.Context(), Redefinition{ID: dom.ID, Was: Definition{XML: was}, Want: Definition{XML: strings.Replace(was, "<name>other", "<name>a/b", 1)}})
	if now := l.read(dom); machine.Blamed(err) != "name" || now.State != machine.Running || now.XML != dom.XML || now.Unfinished {
		t.Fatalf("%v, and it is %+v", err, now)
	}

	t.Log("a restart that was cut short is finished")
	want := strings.Replace(was, "<vcpu>1", "<vcpu>2", 1)
	u, err := l.prepareRedefinition(t.Context(), Redefinition{ID: dom.ID, Was: Definition{XML: was}, Want: Definition{XML: want}})
	if err == nil {
		err = u.redefine(false)
	}
	if err != nil || !l.read(dom).Unfinished {
		t.Fatalf("it is not seen as unfinished (%v)", err)
	}
	if dom, _ = l.change(dom, want, want); dom.Unfinished || l.daemon.Virsh(t, "vcpucount", "other", "--live", "--active") != "2" {
		t.Fatalf("it is %+v", dom)
	}

	t.Log("a saved guest stays saved")
	l.daemon.Virsh(t, "managedsave", "other")
	if saved, _ := l.change(dom, want, want); saved.State != machine.Saved {
		t.Fatalf("it is %s", saved.State)
	}
	l.daemon.Virsh(t, "start", "other")

	_, err = l.Interfaces(t.Context(), dom.ID, AddressQuery{Sources: []AddressSource{Lease, Agent}, AwaitAny: true, Timeout: time.Millisecond})
	if _, noLog := l.ConsoleLog(t.Context(), dom.ID); !errors.Is(err, ErrNoAddress) || noLog != nil {
		t.Fatalf("the wait gave %v, and the log %v", err, noLog)
	}
	if err := l.DeleteDomain(t.Context(), dom.ID, Removal{}); err != nil {
		t.Fatal(err)
	}
	entries, _ := l.cfg.Project.Journal()
	if logs := l.daemon.Virsh(t, "vol-list", logPoolName); len(poolFiles(l.daemon, "*")) != 3 || strings.Contains(logs, ".log") || len(entries) > 0 {
		t.Fatalf("it left %v, %s and %v", poolFiles(l.daemon, "*"), logs, entries)
	}
}

func TestADeclaredDomainKeepsItsOwnUEFIVariables(t *testing.T) {
	t.Parallel()
	l := newDeclaredLab(t)
	variables := func(dom Domain) string {
		def, _ := xmldoc.Parse(dom.XML)
		return xmldoc.TextAt(child(def, "os"), "nvram")
	}
	efi := edited("<os><type>", `<os firmware="efi"><type machine="q35">`)
	renamed := strings.Replace(efi, "<name>vm", "<name>old", 1)
	old, _ := l.change(l.create(efi, false), efi, renamed)
	if heir := l.create(efi, false); !strings.Contains(variables(old), "/vm_VARS.") || !strings.Contains(variables(heir), heir.ID) {
		t.Errorf("the renamed domain has %q, and the next of its name %q", variables(old), variables(heir))
	}

	with := func(part string) string { return strings.Replace(renamed, "</os>", part+"</os>", 1) }
	for note, want := range map[string]Definition{
		"":           {XML: renamed, Running: new(true)},
		"loses":      {XML: renamed, Running: new(true), StartFlags: virt.DomainStartResetNvram},
		"lets go of": {XML: with("<nvram>/tmp/other.fd</nvram>")},
		"keeps":      {XML: with(`<firmware><feature enabled="yes" name="enrolled-keys"/></firmware>`)},
	} {
		plan, err := l.PlanDomain(t.Context(), Redefinition{ID: old.ID, Was: Definition{XML: renamed}, Want: want})
		if err != nil || (len(plan.Notes) == 0) != (note == "") || !strings.Contains(fmt.Sprint(plan.Notes), note) {
			t.Errorf("want a note with %q, got %v (%v)", note, plan.Notes, err)
		}
	}

	loaded := with(`<loader readonly="yes" type="pflash">/usr/share/OVMF/OVMF_CODE.fd</loader>`)
	l.change(old, renamed, loaded)
	if dom, _ := l.change(old, loaded, renamed); !strings.Contains(dom.XML, `firmware="efi"`) || variables(dom) != variables(old) {
		t.Errorf("without its loader it is %s", dom.XML)
	}
}

func TestACreateOfADomainTakesOverNothing(t *testing.T) {
	t.Parallel()
	l := newDeclaredLab(t)
	dom := l.create(plainDomain, false)
	for xml, arg := range map[string]string{
		plainDomain: "name",
		edited("<name>vm</name>", "<name>b</name><uuid>"+dom.ID+"</uuid>"):       "uuid",
		edited("<name>vm", "<name>b", `<memory unit="MiB">64`, "<memory>2048"):   "memory",
		edited("<name>vm", "<name>b", `domain type="qemu"`, `domain type="kvm"`): "type",
	} {
		if made, err := l.CreateDomain(t.Context(), Definition{XML: xml}); machine.Blamed(err) != arg || made.ID != "" || l.read(dom).XML != dom.XML {
			t.Errorf("a bad %s gave %v and %+v", arg, err, made)
		}
	}
	failed, err := l.CreateDomain(t.Context(), Definition{XML: edited("<name>vm", "<name>b", `"root"`, `"absent"`), Running: new(true)})
	if err == nil || l.read(failed).State != machine.Stopped {
		t.Errorf("one that cannot start gave %v and %+v", err, failed)
	}
}

func TestAppArmorsProfileCoversADeclaredDomainsChain(t *testing.T) {
	t.Parallel()
	l := newDeclaredLab(t)
	c, err := l.connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	c.host.caps.Host.SecModel = append(c.host.caps.Host.SecModel, libvirtxml.CapsHostSecModel{Name: "apparmor"})
	dom := l.create(plainDomain, false)
	covers := func(rules ...string) {
		t.Helper()
		// This is the program that writes a guest's profile. Confined, it may not read a volume with such a name.
		helper := l.daemon.Command(testbed.Need(t, "/usr/lib/libvirt/virt-aa-helper"), "--create", "--dryrun", "--uuid", "libvirt-"+dom.ID)
		xml := l.daemon.Virsh(t, "dumpxml", "--inactive", "vm")
		helper.Stdin = strings.NewReader(xml)
		profile, err := helper.CombinedOutput()
		for _, rule := range rules {
			if file, _, _ := strings.Cut(rule, `"`); err != nil || !strings.Contains(string(profile), rule) || !strings.Contains(xml, file+"'") {
				t.Fatalf("%s is not covered (%v):\n%s\n%s", rule, err, profile, xml)
			}
		}
		if seen, _ := l.Observed(t.Context(), l.read(dom), plainDomain, "[]"); seen != plainDomain || l.read(dom).Unfinished {
			t.Fatalf("it is seen as %s", seen)
		}
	}
	covers(`/root" rwk`, `/base" rk`)

	l.daemon.Virsh(t, "vol-delete", "root", "default")
	l.daemon.Virsh(t, "vol-create-as", "default", "newer", "8M", "--format", "qcow2")
	l.daemon.Virsh(t, "vol-create-as", "default", "root", "8M", "--format", "qcow2", "--backing-vol", "newer", "--backing-vol-format", "qcow2")
	if !l.read(dom).Unfinished {
		t.Fatal("a volume on another base is not noticed")
	}
	if err := l.Start(t.Context(), dom.ID); err != nil {
		t.Fatal(err)
	}
	covers(`/root" rwk`, `/newer" rk`)
}
