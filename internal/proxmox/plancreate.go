package proxmox

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/reconcile"
)

// blueprint is a checked request for a new machine.
type blueprint struct {
	machine.Plan
	spec machine.Spec
	src  source
	// store is on the chosen node.
	store storage
	links []link
	// nodes are those that it could go to.
	nodes []string
}

// PlanCreate implements machine.Machines.
func (d *Driver) PlanCreate(ctx context.Context, spec machine.Spec, hints machine.Hints) (machine.Plan, error) {
	d.expected.hint(hints)
	b, err := d.checkCreate(ctx, spec, "")
	if err == nil {
		err = d.planNewGuard(ctx, &b)
	}
	var faults machine.Faults
	if faults.Add(err); hints.Measure && len(b.nodes) > 0 {
		b.Footprint, err = d.machineFootprint(ctx, b, b.nodes)
		faults.Add(err)
	}
	return b.Plan, faults.Err()
}

// machineHolder returns the error for a machine name that is in use, or nil.
// Proxmox would allow the name twice, and nobody could tell the two apart.
func (d *Driver) machineHolder(ctx context.Context, name string) (*machine.NameTakenError, error) {
	guests, err := d.named(ctx, name, lately())
	for _, g := range guests {
		if !g.isTemplate() {
			return &machine.NameTakenError{What: "machine", Name: name, URL: d.URL(), ID: g.id(), Ours: d.cfg.Project.Owns(g.marker.Marker), Marked: g.marker.Project != ""}, nil
		}
	}
	return nil, err
}

// checkCreate returns every fault of spec, or chooses its node. With the token of
// the machine to be, it also fetches the image and books the node.
func (d *Driver) checkCreate(ctx context.Context, spec machine.Spec, token string) (b blueprint, err error) {
	var faults machine.Faults
	if faults.Add(validate(&b.Plan, spec, d.isRoot())); faults.Add(d.Connect(ctx)) {
		return b, faults.Err()
	}
	creating, unknownKind := token != "", spec.Kind == "" && token == ""
	spec.Kind = cmp.Or(spec.Kind, machine.VM)
	b.spec, b.Boots = spec, spec.Running
	faults.Add(d.requireForCreate(ctx, spec))
	if spec.Name != "" && !faults.Add(checkName(spec.Name)) {
		if b.Holder, err = d.machineHolder(ctx, spec.Name); !faults.Add(err) && b.Holder != nil && creating {
			faults.Add(&machine.ArgError{Arg: "name", Err: b.Holder})
		}
	}
	if spec.VMID != 0 {
		faults.Add(d.checkVMID(ctx, spec.VMID))
	}
	faults.Add(d.checkPool(ctx, spec.Pool))
	faults.Add(checkRoom(describe(*cmp.Or(spec.Description, new("")), draftMarker(spec)), 2*markerGrowth))
	allowed, err := d.allowedNodes(ctx, spec.Nodes)
	if faults.Add(err) {
		// What no node has is missing whichever nodes were meant.
		allowed = nil
	}
	if b.nodes, err = d.suitable(ctx, allowed, func(node string) error { return d.fitNode(ctx, &b, node) }); faults.Add(err) {
		b.nodes = allowed
	}
	if spec.Image != "" && !unknownKind {
		faults.Add(d.checkSource(ctx, &b, creating && len(faults) == 0))
	}
	if len(faults) > 0 {
		return b, joinDenials(faults).Err()
	}
	node, err := d.choose(ctx, &b.Plan, b.nodes, bid{spec: spec, token: token, book: creating})
	if err == nil {
		err = d.fitNode(ctx, &b, node)
	}
	if d.noteMemory(ctx, &b.Plan, node, spec); spec.HA {
		d.noteHA(ctx, &b.Plan, node, b.store.name, spec.Name)
	}
	return b, err
}

// draftMarker has about the size of the marker that spec will get.
func draftMarker(spec machine.Spec) marker {
	m := marker{Nodes: spec.Nodes, Spread: spec.Spread, Settings: spec.Settings, DNS: spec.DNS, Firewall: spec.Firewall, Disks: map[string]slot{}, Raw: map[string]rawKey{}}
	m.SetImage(spec.Image)
	m.Seed.record(reconcile.Seed{Inputs: spec.CloudInit, Deliver: true}, owner.NewToken())
	for name, disk := range spec.Disks {
		m.Disks[name] = slot{Key: "virtio10", Serial: name, Attached: disk.Volume, Volume: spec.Storage + ":999999/vm-999999-disk-10.qcow2"}
	}
	for _, nic := range spec.NICs {
		m.Links = append(m.Links, link{Key: "net10", MAC: machine.NewMAC(), Bridge: cmp.Or(nic.Bridge, defaultBridge), Address: nic.Address, Gateway: nic.Gateway})
	}
	for key, value := range spec.Proxmox {
		m.Raw[key] = rawKey{Value: value, Stored: value}
	}
	return m
}

func (d *Driver) requireForCreate(ctx context.Context, spec machine.Spec) error {
	version, err := d.release(ctx)
	if err != nil {
		return err
	}
	vm := spec.Kind == machine.VM
	own := need{job: JobGuests, path: "/vms", pool: spec.Pool, privileges: append(
		[]string{"VM.Allocate", "VM.Audit", "VM.Config.CPU", "VM.Config.Disk", "VM.Config.Memory", "VM.Config.Network", "VM.Config.Options"},
		holding(reason{"VM.Config.HWType", vm}, reason{"VM.PowerMgmt", spec.Running})...,
	)}
	if spec.VMID != 0 {
		own.path += "/" + strconv.Itoa(spec.VMID)
	}
	needs := append(rawNeeds(spec.Kind, sortedNames(spec.Proxmox)), own)
	if spec.HA {
		needs = append(needs, haNeed())
	}
	if spec.Privileged && version.Major >= 9 {
		needs = append(needs, need{job: JobPrivilege, path: "/", privileges: []string{"Sys.Modify"}})
	}
	return d.require(ctx, needs...)
}

// checkVMID refuses an id that a stranger has. One of this project's machines
// may be about to give it up, and the create itself is the judge of that.
func (d *Driver) checkVMID(ctx context.Context, vmid int) error {
	var entries []api.Object
	for _, since := range []time.Time{lately(), time.Now()} {
		var err error
		if entries, err = d.resources(ctx, since); err != nil || withID(entries, vmid) == nil {
			return err
		}
	}
	// An imported machine has no marker, and was read by the refresh.
	read := d.wasLoaded(vmid)
	at := placeOf(withID(entries, vmid))
	config, err := d.readConfig(ctx, at)
	if err != nil {
		return err
	}
	// A marker that cannot be read is not this project's.
	g, _ := newGuest(at, config)
	journal, err := d.cfg.Project.Entries()
	if err == nil && !read && !d.cfg.Project.Owns(g.marker.Marker) && !d.cfg.Project.Owns(ownerOf(g, journal)) {
		return machine.Argf("vm_id", "the id %d belongs to %q on node %s: choose another, or remove vm_id to take a free one", vmid, g.name(), g.node)
	}
	return err
}

// fitNode checks that node has what the machine needs, and notes it in b.
func (d *Driver) fitNode(ctx context.Context, b *blueprint, node string) (err error) {
	spec := b.spec
	var faults machine.Faults
	if b.store, err = d.chooseStorage(ctx, node, spec.Storage, diskContent(spec.Kind), spec.HA); !faults.Add(err) {
		faults.Add(d.require(ctx, storageNeed(b.store.name)))
	}
	b.links, err = d.resolveLinks(ctx, &guest{place: place{kind: spec.Kind}}, node, spec.NICs)
	faults.Add(err)
	for _, name := range sortedNames(spec.Disks) {
		if id := spec.Disks[name].Volume; id != "" {
			_, err = d.checkVolume(ctx, spec.Kind, node, name, id)
			faults.Add(err)
		}
	}
	if spec.Kind == machine.VM {
		_, err = d.inbox(ctx, node)
		faults.Add(err)
	}
	return faults.Err()
}

// checkSource finds the image, and checks that the machine can be made from it.
func (d *Driver) checkSource(ctx context.Context, b *blueprint, fetch bool) (err error) {
	spec := b.spec
	if b.src, err = d.locate(ctx, machine.ImageSpec{Source: spec.Image, Kind: spec.Kind}, fetch, spec.Name); err != nil {
		return &machine.ArgError{Arg: "image", Err: err}
	}
	if spec.Disk != 0 && spec.Disk < b.src.size {
		return machine.Argf("disk", "disk is %s, but the image needs %s and cannot shrink: set disk to %[2]q or more", spec.Disk, b.src.size.RoundUp())
	}
	clone := need{job: JobGuests, path: "/vms", pool: spec.Pool, privileges: []string{"VM.Clone"}}
	switch t := b.src.template; {
	case t == nil && spec.Kind == machine.Container:
		return nil
	case t == nil:
	case !t.isVM() && len(spec.CloudInit.SSHKeys) > 0:
		return machine.Argf("ssh_keys", "Proxmox cannot add keys to a clone of container template %d: put them in the template, and set ssh_keys = []", t.vmid)
	case !t.isVM() && t.spec().Privileged != spec.Privileged:
		return machine.Argf("privileged", "a clone of container template %d has privileged = %t, as it does: set that", t.vmid, !spec.Privileged)
	default:
		clone.path += "/" + t.id()
	}
	return d.require(ctx, clone)
}

// defaultKeys returns what a machine gets where its template and the escape hatch
// are silent.
func (d *Driver) defaultKeys(ctx context.Context, kind machine.Kind, spec machine.Spec) (api.Params, error) {
	if kind == machine.Container {
		if spec.Privileged {
			return nil, nil
		}
		// systemd does not start its services without it.
		return api.Params{"features": "nesting=1"}, nil
	}
	nodes, err := d.nodes(ctx, time.Time{})
	keys := api.Params{"agent": "1", "serial0": "socket", "cpu": portableCPU}
	if d.cfg.Emulate {
		keys["kvm"] = "0"
	} else if len(nodes) == 1 && spec.Proxmox["kvm"] == "" {
		keys["cpu"] = "host"
	}
	return keys, err
}

// canLink reports whether a new VM can be a linked clone on s without being tied to
// one node of a cluster.
func (d *Driver) canLink(ctx context.Context, s storage, base drive) (bool, error) {
	nodes, err := d.nodes(ctx, time.Time{})
	return baseVolume.MatchString(base.volume) && base.storage() == s.name && s.keepsLinksFree(len(nodes)), err
}
