package telmate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/size"
)

// guestType is the resource type of VMs, or that of containers, in one release.
type guestType struct {
	release release
	kind    machine.Kind
	// name is the resource type's, and word what its ids have in the middle.
	name, word string
	rows       []row
	// touch is an output that each update sets.
	touch string
}

func vmType(r release) *guestType {
	return &guestType{release: r, kind: machine.VM, name: "proxmox_vm_qemu", word: "qemu", rows: vmRows(r), touch: "reboot_required"}
}

func containerType(r release) *guestType {
	return &guestType{release: r, kind: machine.Container, name: "proxmox_lxc", word: "lxc", rows: containerRows(r), touch: "unused"}
}

func (t *guestType) resource() *dialect.Resource {
	return &dialect.Resource{
		Names: []string{t.name}, Fields: fieldsOf(t.rows), Timeouts: timeouts(),
		Guest:   &dialect.GuestType{Kind: t.kind, View: t.view, Identify: pveguest.Identifier(t.ref), Touch: t.touch, ImportID: t.id},
		Rewrite: t.rewrite, Settles: true, Plan: t.plan,
		Create: t.create, Refresh: t.read, Update: t.update, Delete: t.delete, Import: t.takeIn, Upgrade: t.upgrade,
	}
}

func (t *guestType) id(node, vmid string) string { return node + "/" + t.word + "/" + vmid }

var idForm = regexp.MustCompile(`^[^/]+/(qemu|lxc)/(\d+)$`)

// numbersDisks is true where a disk block gives its bus, and its place in the list its number.
func (t *guestType) numbersDisks() bool { return t.kind == machine.VM && t.release < v3_0_1rc2 }

// groups returns the top-level rows, with those together that spell one thing.
func (t *guestType) groups() (groups [][]row) {
	for _, r := range t.rows {
		if i := slices.IndexFunc(groups, func(group []row) bool { return group[0].groupName() == r.groupName() }); i >= 0 {
			groups[i] = append(groups[i], r)
		} else {
			groups = append(groups, []row{r})
		}
	}
	return groups
}

func (t *guestType) view(v dialect.Values) dialect.Guest {
	g := dialect.Guest{
		Name: cmp.Or(v.Text("name"), v.Text("hostname")), Node: cmp.Or(v.Text("current_node"), v.Text("target_node")), Tags: pveguest.Words(v.Text("tags")),
		Protect: v.Bool("protection"), Template: v.Bool("template"), Memory: size.Bytes(v.Int("memory")) * size.MiB, Disks: map[string]size.Bytes{},
		User: cmp.Or(v.Text("ciuser"), v.Text("ssh_user")), Address: cmp.Or(v.Text("default_ipv4_address"), v.Text("default_ipv6_address")),
		Running: cmp.Or(v.Text("vm_state"), v.Text("power_state")) != "stopped" && (t.release >= v3 || v.Text("oncreate") != "false"),
	}
	if t.kind == machine.Container {
		g.User, g.Running = "root", v.Bool("start") && !g.Template
	}
	if v.Int("vmid") > 0 {
		g.ID = v.Text("vmid")
	} else if id := idForm.FindStringSubmatch(v.Text("id")); id != nil {
		g.ID = id[2]
	}
	e := encode(t.rows, v.Tree("network", "disk", "disks", "rootfs", "mountpoint"))
	for _, key := range e.union(e) {
		options := e.keys[key].options
		if bytes := pveguest.Bytes(options[sizeOption]); bytes > 0 && !strings.HasPrefix(options[volumeOption], "/") {
			g.Disks[key] = bytes
		} else if pveguest.FamilyOf(key) == "net" {
			nic := machine.NIC{Bridge: options["bridge"], VLAN: int(options.Int("tag")), MAC: strings.ToLower(cmp.Or(options["macaddr"], options["hwaddr"]))}
			if t.kind == machine.VM {
				options = api.ParseProperties(v.Text("ipconfig"+numberOf(key)), "")
			}
			for _, version := range []string{"", "6"} {
				if address, err := netip.ParsePrefix(options["ip"+version]); err == nil && !nic.Address.IsValid() {
					nic.Address = address
					nic.Gateway, _ = netip.ParseAddr(options["gw"+version]) // there may be none
				}
			}
			g.NICs = append(g.NICs, nic)
		}
	}
	return g
}

func (t *guestType) ref(identity string, v dialect.Values) proxmox.Ref {
	return pveguest.Ref(identity, t.kind, t.view(v), v.Text("smbios.uuid"), v.Text("pool"))
}

// takeIn starts an import.
func (t *guestType) takeIn(_ context.Context, c *dialect.Call, d *schema.ResourceData) error {
	id := idForm.FindStringSubmatch(d.Id())
	if id == nil || id[1] != t.word {
		return fmt.Errorf("%q is not the id of a %s: write NODE/%s/VMID, such as %q", d.Id(), t.name, t.word, t.id("pve1", "100"))
	}
	c.Private.Notes[importedNote] = justImported
	return d.Set("vmid", index(id[2]))
}

// upgrade takes a state from before the release in which an argument changed its shape.
func (t *guestType) upgrade(state map[string]any) {
	// 2.x leaves vmid empty unless the files give it.
	if id := idForm.FindStringSubmatch(dialect.TreeOf(state["id"]).Text()); id != nil {
		state["vmid"] = id[2]
	}
	if t.kind != machine.VM {
		return
	}
	if model, isText := state["cpu"].(string); isText && t.release >= v3_0_1rc9 {
		state["cpu"], state["cpu_type"] = nil, cmp.Or(model, dialect.TreeOf(state["cpu_type"]).Text())
	}
	for _, list := range []string{"network", "usb"} {
		for i, item := range dialect.TreeOf(state[list]).Items() {
			if item.Attributes() != nil && item.Get("id").IsNull() {
				item.Attributes()["id"] = i
			}
		}
	}
	for i, disk := range dialect.TreeOf(state["disk"]).Items() {
		if bus := disk.Get("type").Text(); slices.Contains(buses(), bus) {
			number := cmp.Or(disk.Get("slot").Text(), strconv.Itoa(i))
			if disk.Attributes()["slot"] = number; !t.numbersDisks() {
				disk.Attributes()["slot"], disk.Attributes()["type"] = bus+number, aDisk
			}
		}
	}
}

func (t *guestType) read(ctx context.Context, c *dialect.Call, d dialect.State) error {
	return bounded(ctx, c, schema.TimeoutRead, func(ctx context.Context) error {
		g, err := pveguest.Refresh(ctx, c, t.ref(c.Private.Identity, dialect.Of(d)))
		if err != nil {
			return err
		}
		prior, importing := c.Prior(), c.Private.Notes[importedNote] == justImported
		if importing {
			// A guest that is recalled after a kill has its planned values, and is as though just made.
			if c.Private.Notes[importedNote] = "yes"; given("name", "hostname", "target_node", "target_nodes")(prior) {
				delete(c.Private.Notes, importedNote)
				importing = false
				noteInherited(c, viewOf(g), encode(t.rows, prior))
			} else {
				noteInherited(c, viewOf(g), encode(t.rows, tree{}))
				err = dialect.Store(d, map[string]any{"target_node": g.Node})
			}
		}
		if importing && t.kind == machine.Container {
			err = errors.Join(err, d.Set("start", g.State == machine.Running))
		}
		pveguest.NoteConversion(c, prior, g)
		pveguest.WarnIfMoved(c, g, map[bool]string{false: "target_node", true: "target_nodes"}[prior.Has("target_nodes")], nodesOf(prior)...)
		return errors.Join(err, t.store(ctx, c, d, g, prior, importing), t.refreshAddresses(ctx, c, d, g, prior))
	})
}

// store writes the state of g. shape is the state so far, or the plan.
func (t *guestType) store(ctx context.Context, c *dialect.Call, d dialect.State, g proxmox.Guest, shape tree, importing bool) error {
	c.Private.Identity, c.Private.Incomplete = g.ID, g.Incomplete
	d.SetId(t.id(g.Node, strconv.Itoa(g.VMID)))
	if g.Config == nil {
		return d.Set("vmid", g.VMID)
	}
	live := viewOf(g)
	if t.numbersDisks() {
		live.findDisks(shape.Get("disk").Items())
		for _, key := range g.Keys(buses()...) {
			var err error
			if live.keys[key]["@plugin"], err = pveguest.Driver(c).StorageType(ctx, g.Node, live.keys[key][storageOption]); err != nil {
				return err
			}
		}
	}
	return dialect.Store(d, t.attributes(live, shape, importing))
}

func (t *guestType) attributes(live view, shape tree, importing bool) map[string]any {
	read := decoder{live: live, importing: importing}.decode(t.rows, shape)
	if read["vmid"] = live.VMID; t.release >= v3 {
		read["current_node"] = live.Node
	}
	if t.kind == machine.Container {
		read["unused"] = live.Keys("unused")
		return read
	}
	unused := []any{}
	for _, key := range live.Keys("unused") {
		storage, file, _ := strings.Cut(live.Config[key], ":")
		unused = append(unused, map[string]any{"slot": index(key), "storage": storage, "file": file})
	}
	if read["unused_disk"], read["reboot_required"] = unused, false; t.release >= v3 {
		template := 0
		for _, key := range live.Keys(buses()...) {
			template = cmp.Or(template, int(live.keys[key].Int("@template")))
		}
		read["linked_vmid"] = template
	}
	return read
}
