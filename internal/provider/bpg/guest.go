package bpg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/size"
)

// These are the notes in a guest's private state.
const (
	// importedNote marks a guest that guestform has imported.
	importedNote = "imported"
	// convertedNote marks a container whose privileges have changed outside the project, as a restore can do.
	convertedNote = "converted"
	// passwordNote is the seal of the cloud-init password, which Proxmox does not give back.
	passwordNote = "password"
	// seenNote is when the guest last gave its addresses, in Unix seconds.
	seenNote = "seen"
)

// guestType is the resource type of VMs, or that of containers.
type guestType struct {
	kind machine.Kind
	name string
	rows []arg
	// outputs are the fields that no row declares, and addresses those of them that the guest reports.
	outputs   dialect.Fields
	addresses []string
	// nics is the name of the list of network interfaces.
	nics string
}

func vmType() *guestType {
	return &guestType{
		kind: machine.VM, name: "vm", rows: vmRows(), outputs: vmOutputs(), nics: "network_device",
		addresses: []string{"ipv4_addresses", "ipv6_addresses", "network_interface_names"},
	}
}

func containerType() *guestType {
	return &guestType{kind: machine.Container, name: "container", rows: containerRows(), outputs: containerOutputs(), nics: "network_interface", addresses: []string{"ipv4", "ipv6"}}
}

func (t *guestType) resource() *dialect.Resource {
	return &dialect.Resource{
		Names: []string{longPrefix + t.name}, Fields: fieldsOf(t.rows).And(t.outputs),
		Guest: &dialect.GuestType{
			Kind: t.kind, View: t.view, Identify: t.identify, Touch: t.addresses[1],
			ImportID: func(node, id string) string { return node + "/" + id },
		},
		Rewrite: t.rewrite, Plan: t.plan, Create: t.create, Read: t.read, Update: t.update, Delete: t.delete, Import: t.takeIn,
	}
}

func (t *guestType) view(v dialect.Values) dialect.Guest {
	g := dialect.Guest{
		Name: cmp.Or(v.Text("name"), v.Text("initialization.hostname")), Node: v.Text("node_name"), Tags: v.Texts("tags"),
		Running: v.Bool("started") && !v.Bool("template"), Protect: v.Bool("protection"), Template: v.Bool("template"),
		Memory: size.Bytes(v.Int("memory.dedicated")) * size.MiB, Disks: map[string]size.Bytes{}, User: v.Text("initialization.user_account.username"),
	}
	if id := v.Int("vm_id"); id > 0 {
		g.ID = strconv.Itoa(id)
	} else if id := v.Int("id"); id > 0 {
		g.ID = strconv.Itoa(id)
	}
	for _, disk := range v.Blocks("disk") {
		if path := disk.Text("path_in_datastore"); path == "" || strings.Contains(path, "-"+g.ID+"-") {
			g.Disks[cmp.Or(disk.Text("interface"), "rootfs")] = size.Bytes(disk.Int("size")) * size.GiB
		}
	}
	for i, mount := range v.Blocks("mount_point") {
		if _, _, allocates := allocation(mount.Text("volume")); allocates || strings.Contains(mount.Text("volume"), "-"+g.ID+"-") {
			g.Disks[fmt.Sprint("mp", i)] = bytesOf(mount.Text("size"))
		}
	}
	for i, device := range v.Blocks(t.nics) {
		nic := machine.NIC{Bridge: device.Text("bridge"), VLAN: device.Int("vlan_id"), MAC: strings.ToLower(device.Text("mac_address"))}
		for _, version := range []string{"ipv4", "ipv6"} {
			ip := v.Block(fmt.Sprintf("initialization.ip_config.%d.%s", i, version))
			if address, err := netip.ParsePrefix(ip.Text("address")); err == nil && !nic.Address.IsValid() {
				nic.Address = address
				nic.Gateway, _ = netip.ParseAddr(ip.Text("gateway")) // there may be none
			}
		}
		if device.Text("enabled") != "false" {
			g.NICs = append(g.NICs, nic)
		}
	}
	if g.Address = t.reportedAddress(v); t.kind == machine.Container {
		g.User = "root"
	}
	return g
}

// ref returns what a state knows of its guest.
func (t *guestType) ref(identity string, v dialect.Values) proxmox.Ref {
	g := t.view(v)
	ref := proxmox.Ref{ID: identity, Kind: t.kind, Name: g.Name, UUID: v.Text("smbios.uuid"), Pool: v.Text("pool_id")}
	ref.VMID, _ = strconv.Atoi(g.ID) // the driver refuses zero
	for _, nic := range g.NICs {
		if nic.MAC != "" {
			ref.MACs = append(ref.MACs, nic.MAC)
		}
	}
	return ref
}

func (t *guestType) identify(ctx context.Context, driver machine.Driver, v dialect.Values) (string, error) {
	g, err := driver.(*proxmox.Driver).ReadGuest(ctx, t.ref("", v))
	return g.ID, err
}

// takeIn starts an import.
func (t *guestType) takeIn(_ context.Context, _ *dialect.Call, d *schema.ResourceData) error {
	id, err := strconv.Atoi(d.Id()[strings.LastIndex(d.Id(), "/")+1:])
	if err != nil || id < 100 || strings.Count(d.Id(), "/") > 1 {
		return fmt.Errorf(`%q is not the id of a guest: write NODE/VMID, such as "pve1/100"`, d.Id())
	}
	d.SetId(strconv.Itoa(id))
	return d.Set("vm_id", id)
}

func (t *guestType) read(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	prior, ref := value{c.Change.Prior}, t.ref(c.Private.Identity, dialect.Of(d))
	g, err := driverOf(c).ReadGuest(ctx, ref)
	if errors.Is(err, proxmox.ErrRecycled) {
		c.Warn(fmt.Sprintf("Guest %d is gone", ref.VMID), "%v", err)
	}
	if err != nil {
		return err
	}
	c.Private.Incomplete = g.Incomplete
	noteConversion(c, prior, g)
	// Only the start of an import lacks it. A state that is recovered has the planned values.
	importing := prior.get("node_name").isUnset()
	if importing {
		c.Private.Notes[importedNote] = "yes"
		prior = prior.with("node_name", value{g.Node})
	} else if node := prior.get("node_name").text(); node != g.Node {
		c.Warn(fmt.Sprintf("%s has moved to %s", labelOf(g), g.Node), "Its node_name is %q. It is managed where it is now, and stays there. "+
			"Set node_name = %q to end this warning; any other new value migrates it.", node, g.Node)
	}
	return errors.Join(t.store(c, d, g, prior, importing), t.refreshAddresses(ctx, c, d, g, prior))
}

// noteConversion keeps a plan from taking a container's own change for an edit, which would replace it.
func noteConversion(c *dialect.Call, prior value, g proxmox.Guest) {
	if prior.get("unprivileged").bool() != g.Config.Bool("unprivileged") {
		c.Private.Notes[convertedNote] = "yes"
	}
}

// store writes the state of g. shape is the state so far, or the plan.
func (t *guestType) store(c *dialect.Call, d *schema.ResourceData, g proxmox.Guest, shape value, importing bool) error {
	c.Private.Identity = g.ID
	d.SetId(strconv.Itoa(g.VMID))
	if g.Config == nil {
		return d.Set("vm_id", g.VMID)
	}
	return dialect.Store(d, t.attributes(g, shape, importing))
}

func (t *guestType) attributes(g proxmox.Guest, shape value, importing bool) map[string]any {
	read := decoder{live: viewOf(g, shape), clone: shape.has("clone"), importing: importing}.decode(t.rows, shape)
	read["vm_id"], read["node_name"] = g.VMID, shape.get("node_name").raw
	if g.Config.Bool("template") && t.kind == machine.VM {
		// A template never runs, whatever started says.
		delete(read, "started")
	}
	return read
}

func labelOf(g proxmox.Guest) string {
	what := map[machine.Kind]string{machine.VM: "VM", machine.Container: "Container"}[g.Kind]
	if g.Name() == "" {
		return fmt.Sprint(what, " ", g.VMID)
	}
	return fmt.Sprintf("%s %d (%s)", what, g.VMID, g.Name())
}

// blame points the driver's faults at the arguments behind them.
func (c *change) blame(err error) error {
	var faults machine.Faults
	for _, fault := range machine.Split(err) {
		if name := machine.Blamed(fault); name != "" {
			fault = &machine.ArgError{Arg: c.argumentOf(name), Err: fault}
		}
		faults.Add(fault)
	}
	return faults.Err()
}

// arguments returns the top-level arguments behind the driver's names.
func (c *change) arguments(names []string) (tops []string) {
	for _, name := range names {
		if top, _, _ := strings.Cut(c.argumentOf(name), "."); !slices.Contains(tops, top) {
			tops = append(tops, top)
		}
	}
	return tops
}
