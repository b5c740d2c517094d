//go:build linux

package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/testbed"
)

// host is a project on either hypervisor, for tests that hold both to one promise.
type host struct {
	*project
	hypervisor
	wire *tripwire
	// tmp is its temporary folder, where a killed process leaves things.
	tmp string
	// images are two blank disks with different bytes.
	images [2]string
}

// hypervisor is looked at and changed as its administrator would, never through guestform.
type hypervisor interface {
	// guests returns every guest but the templates, by name.
	guests() map[string]seen
	// strays lists what belongs to no guest. Images and their pins are strays only if not kept.
	strays(kept ...string) []string
	// volumes counts the volumes named "data".
	volumes() int
	setReachable(up bool)
	powerOff(name string)
	setMemory(name string, mib int)
	erase(name string)
	clone(name, as string)
}

// seen is a guest as the hypervisor has it.
type seen struct {
	// identity is never given to another guest, and boot changes with each start.
	identity, boot string
	running        bool
	cpus, memory   int
	// disks holds, by serial number, something that tells each disk from every other.
	disks map[string]string
	// definition is all that a write could change.
	definition string
}

// onBothHypervisors runs test on libvirt with OpenTofu, and on Proxmox with Terraform.
func onBothHypervisors(t *testing.T, test func(h *host)) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) *host{"libvirt": libvirtHost, "proxmox": proxmoxHost} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(open(t))
		})
	}
}

func newHost(t *testing.T, p *project, on hypervisor, wire *tripwire) *host {
	tmp := shortTempDir(t)
	p.env = append(p.env, "TMPDIR="+tmp)
	return &host{project: p, tmp: tmp, hypervisor: on, wire: wire, images: [2]string{testbed.BlankImage(t, 16<<20), testbed.BlankImage(t, 17<<20)}}
}

func (h *host) isLibvirt() bool { _, is := h.hypervisor.(libvirtAdmin); return is }

// machine returns a small machine that runs no system.
func (h *host) machine(label, body string) string {
	for arg, value := range map[string]string{
		"name": strconv.Quote(label), "image": strconv.Quote(h.images[0]), "memory": `"64MiB"`, "disk": `"32MiB"`, "wait_for": `"none"`, "networks": "[]",
	} {
		if !strings.Contains("\n"+body, "\n"+arg+" =") {
			body += "\n" + arg + " = " + value
		}
	}
	if !h.isLibvirt() {
		body += "\nstorage = \"nas\""
	}
	return fmt.Sprintf("resource \"guestform_machine\" %q {\n%s\ntimeouts = { shutdown = \"100ms\" }\n}\n", label, body)
}

func (h *host) declare(resources ...string) {
	h.t.Helper()
	h.write("%s", strings.Join(resources, "\n"))
}

// hasExactly checks that the hypervisor has these guests, and nothing stray.
func (h *host) hasExactly(names []string, kept ...string) map[string]seen {
	h.t.Helper()
	guests := h.guests()
	equal(h.t, "the guests", fmt.Sprint(slices.Sorted(maps.Keys(guests))), fmt.Sprint(slices.Sorted(slices.Values(names))))
	equal(h.t, "the strays", fmt.Sprint(h.strays(kept...)), "[]")
	return guests
}

// lose deletes files of the project.
func (p *project) lose(names ...string) {
	p.t.Helper()
	p.exec("rm", append([]string{"-rf"}, names...)...).exits(0)
}

type libvirtAdmin struct {
	*lab
	*relay
}

func libvirtHost(t *testing.T) *host {
	l, wire := newLab(t, "tofu"), new(tripwire)
	r := newRelay(t, must(url.Parse(l.daemon.URI)).Query().Get("socket"), wire)
	l.env = append(l.env, "GUESTFORM_URL="+r.uri, "GUESTFORM_ACCELERATOR=emulation")
	return newHost(t, l.project, libvirtAdmin{l, r}, wire)
}

// domains returns the persistent definitions, and the live ones of those that run.
func (a libvirtAdmin) domains() (all []libvirtxml.Domain, texts []string) {
	var script []string
	for _, name := range strings.Fields(a.virsh("list", "--all", "--name")) {
		script = append(script, "dumpxml --inactive "+name, "dumpxml "+name)
	}
	if len(script) == 0 {
		return nil, nil
	}
	for text := range strings.SplitAfterSeq(a.virsh(strings.Join(script, ";")), "</domain>") {
		if dom := (libvirtxml.Domain{}); dom.Unmarshal(text) == nil {
			all, texts = append(all, dom), append(texts, text)
		}
	}
	return all, texts
}

func (a libvirtAdmin) guests() map[string]seen {
	guests := map[string]seen{}
	all, texts := a.domains()
	for i := 0; i < len(all); i += 2 {
		def, live := all[i], all[i+1]
		g := seen{
			identity: def.UUID, running: live.ID != nil, cpus: int(live.VCPU.Value), memory: int(live.Memory.Value >> 10),
			disks: map[string]string{}, definition: strings.TrimSpace(texts[i]),
		}
		if g.running {
			g.boot = strconv.Itoa(*live.ID)
		}
		for _, disk := range slices.Concat(def.Devices.Disks, live.Devices.Disks) {
			if _, err := os.Stat(a.daemon.HostPath(disk.Source.File.File)); err == nil && disk.Serial != "" {
				g.disks[disk.Serial] = disk.Source.File.File
			}
		}
		guests[def.Name] = g
	}
	return guests
}

func (a libvirtAdmin) strays(kept ...string) []string {
	_, texts := a.domains()
	used, pins := strings.Join(texts, ""), 0
	strays := slices.DeleteFunc(a.files(), func(name string) bool {
		if strings.Contains(name, ".pin-") {
			pins++
			return pins == 1 && slices.Contains(kept, "image")
		}
		return name == "data" || strings.Contains(used, "/"+name) || strings.HasPrefix(name, "guestform-base-") && !strings.HasSuffix(name, ".partial")
	})
	for _, name := range strings.Fields(a.virsh("net-list", "--all", "--name")) {
		if !slices.Contains(kept, name) {
			strays = append(strays, "network "+name)
		}
	}
	tagged := a.virsh("nwfilter-list")
	if slices.Contains(kept, "lan") {
		tagged += a.virsh("net-dumpxml", "lan")
	}
	for _, tag := range regexp.MustCompile(`guestform-(?:([0-9a-f-]{36})-\w+|fence)`).FindAllStringSubmatch(tagged, -1) {
		// The fence goes with the last filter.
		if !strings.Contains(used, cmp.Or(tag[1], "<filterref")) {
			strays = append(strays, tag[0])
		}
	}
	return strays
}

func (a libvirtAdmin) volumes() int {
	return len(slices.DeleteFunc(a.files(), func(name string) bool { return name != "data" }))
}

func (a libvirtAdmin) powerOff(name string) { _, _ = a.daemon.TryVirsh("destroy", name) } // it may be off

func (a libvirtAdmin) setMemory(name string, mib int) {
	a.virsh("setmaxmem", name, fmt.Sprint(mib, "M"), "--config")
}

func (a libvirtAdmin) erase(name string) {
	a.powerOff(name)
	definition := a.virsh("dumpxml", name)
	a.virsh("undefine", name)
	for _, file := range a.files() {
		if strings.Contains(definition, "/"+file) && !strings.HasPrefix(file, "guestform-base-") {
			a.virsh("vol-delete", "--pool", "default", file)
		}
	}
}

// clone copies the definition with its metadata, as virt-clone does, but no disk.
func (a libvirtAdmin) clone(name, as string) {
	var dom libvirtxml.Domain
	if err := dom.Unmarshal(a.virsh("dumpxml", "--inactive", name)); err != nil {
		a.t.Fatal(err)
	}
	dom.Name, dom.UUID, dom.Devices, dom.OS.BIOS = as, "", &libvirtxml.DomainDeviceList{}, nil
	a.define(must(dom.Marshal()))
}

type proxmoxAdmin struct{ *cluster }

func proxmoxHost(t *testing.T) *host {
	wire := new(tripwire)
	c := simulate(t, 8, func(r sim.Request) { wire.see(r.Method != http.MethodGet) })
	return newHost(t, c.project, proxmoxAdmin{c}, wire)
}

func (a proxmoxAdmin) check(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatal(err)
	}
}

func (a proxmoxAdmin) guests() map[string]seen {
	a.check(a.sim.Settle(a.t.Context()))
	guests := map[string]seen{}
	for _, g := range a.sim.Guests() {
		if g.Template {
			continue
		} else if _, twice := guests[g.Name]; twice {
			a.t.Fatalf("two guests are named %q", g.Name)
		}
		one := seen{
			identity: fmt.Sprint(g.ID, g.Config["smbios1"]), boot: strconv.Itoa(g.Boots), running: g.Running,
			disks: map[string]string{}, definition: fmt.Sprint(g.Node, g.Config, g.Pending),
		}
		one.cpus, _ = strconv.Atoi(g.Config["cores"])
		one.memory, _ = strconv.Atoi(g.Config["memory"])
		for key, value := range g.Config {
			drive := api.ParseProperties(value, "file")
			if key == "scsi0" {
				drive["serial"] = "root"
			}
			if drive["serial"] != "" && drive["serial"] != "guestform-seed" {
				one.disks[drive["serial"]] = one.identity + drive["file"]
			}
		}
		guests[g.Name] = one
	}
	return guests
}

func (a proxmoxAdmin) strays(kept ...string) (strays []string) {
	for _, v := range a.sim.Volumes() {
		if !v.Attached && v.Content != "vztmpl" && !strings.HasSuffix(v.ID, "-data.qcow2") {
			strays = append(strays, v.ID)
		}
	}
	pins := 0
	for _, g := range a.sim.Guests() {
		for key, value := range g.Config {
			if key == "lock" || strings.HasPrefix(key, "unused") || g.Template && strings.Contains(value, `"builder"`) {
				strays = append(strays, fmt.Sprintf("%s of %d: %s", key, g.ID, value))
			}
		}
		if _, list, pinned := strings.Cut(g.Config["description"], `"pins":[`); pinned {
			list, _, _ = strings.Cut(list, "]")
			if pins += strings.Count(list, ",") + 1; pins > 1 || !slices.Contains(kept, "image") {
				strays = append(strays, "pins "+list)
			}
		}
		if len(g.Pending) > 0 {
			strays = append(strays, fmt.Sprint("pending changes ", g.Pending))
		}
	}
	return strays
}

func (a proxmoxAdmin) volumes() int {
	return len(slices.DeleteFunc(a.sim.Volumes(), func(v sim.Volume) bool { return filepath.Base(v.ID) != "vm-999999999-data.qcow2" }))
}

func (a proxmoxAdmin) setReachable(up bool) {
	state := map[bool]sim.NodeState{true: sim.Online, false: sim.ProxyDown}[up]
	if err := a.sim.SetNodeState(a.nodes[0], state); err != nil {
		a.t.Error(err)
	}
}

func (a proxmoxAdmin) named(name string) sim.Guest {
	guests := a.sim.Guests()
	return guests[slices.IndexFunc(guests, func(g sim.Guest) bool { return g.Name == name })]
}

func (a proxmoxAdmin) powerOff(name string) { a.check(a.sim.SetPower(a.named(name).ID, false)) }

func (a proxmoxAdmin) setMemory(name string, mib int) {
	a.check(a.sim.Configure(a.named(name).ID, map[string]string{"memory": strconv.Itoa(mib)}))
}

func (a proxmoxAdmin) erase(name string) { a.check(a.sim.Delete(a.named(name).ID)) }

// clone takes the lowest free id, which may be one that the project has just lost.
func (a proxmoxAdmin) clone(name, as string) {
	g, id := a.named(name), strings.Trim(string(a.sim.Do("GET /cluster/nextid")), `"`)
	a.sim.Do(fmt.Sprintf("POST /nodes/%s/qemu/%d/clone", g.Node, g.ID), "newid="+id, "name="+as, "full=1")
}
