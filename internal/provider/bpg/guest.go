package bpg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/size"
)

// These are the notes in a guest's private state.
const (
	// importedNote marks a guest that guestform has imported.
	importedNote = "imported"
	// passwordNote is the seal of the cloud-init password, which Proxmox does not give back.
	passwordNote = "password"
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
			Kind: t.kind, View: t.view, Identify: pveguest.Identifier(t.ref), Touch: t.addresses[1],
			ImportID: func(node, id string) string { return node + "/" + id },
		},
		Rewrite: t.rewrite, Settles: true, Plan: t.plan,
		Create: t.create, Refresh: t.read, Update: t.update, Delete: t.delete, Import: t.takeIn, Upgrade: upgradeGuest,
	}
}

// upgradeGuest goes by the id, as upstream does. That has left vm_id at -1 in old releases, and empty after a container's import.
func upgradeGuest(state map[string]any) {
	if id := dialect.TreeOf(state["id"]).Int(); id > 0 {
		state["vm_id"] = id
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
			g.Disks[fmt.Sprint("mp", i)] = pveguest.Bytes(mount.Text("size"))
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
	return pveguest.Ref(identity, t.kind, t.view(v), v.Text("smbios.uuid"), v.Text("pool_id"))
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

func (t *guestType) read(ctx context.Context, c *dialect.Call, d dialect.State) error {
	prior, ref := c.Prior(), t.ref(c.Private.Identity, dialect.Of(d))
	g, err := pveguest.Refresh(ctx, c, ref)
	if err != nil {
		return err
	}
	c.Private.Incomplete = g.Incomplete
	pveguest.NoteConversion(c, prior, g)
	// Only the start of an import lacks it. A state that is recovered has the planned values.
	importing := prior.Get("node_name").IsUnset()
	if importing {
		c.Private.Notes[importedNote] = "yes"
		prior = prior.With("node_name", dialect.TreeOf(g.Node))
	}
	pveguest.WarnIfMoved(c, g, "node_name", prior.Get("node_name").Text())
	return errors.Join(t.store(c, d, g, prior, importing), t.refreshAddresses(ctx, c, d, g, prior))
}

// store writes the state of g. shape is the state so far, or the plan.
func (t *guestType) store(c *dialect.Call, d dialect.State, g proxmox.Guest, shape value, importing bool) error {
	c.Private.Identity = g.ID
	d.SetId(strconv.Itoa(g.VMID))
	if g.Config == nil {
		return d.Set("vm_id", g.VMID)
	}
	return dialect.Store(d, t.attributes(g, shape, importing))
}

func (t *guestType) attributes(g proxmox.Guest, shape value, importing bool) map[string]any {
	read := decoder{live: viewOf(g, shape), clone: shape.Has("clone"), importing: importing}.decode(t.rows, shape)
	read["vm_id"], read["node_name"] = g.VMID, shape.Get("node_name").Raw
	if g.Config.Bool("template") && t.kind == machine.VM {
		// A template never runs, whatever started says.
		delete(read, "started")
	}
	return read
}
