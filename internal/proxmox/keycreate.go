package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// PlanCreateGuest checks that want can be made, and changes nothing. It skips what is
// zero, as that may not be known yet. A template, a pool or a VMID that the same apply
// may yet make or free gets a note, not an error.
func (d *Driver) PlanCreateGuest(ctx context.Context, want Desired) (machine.Plan, error) {
	var plan machine.Plan
	r, _, err := d.checkNewGuest(ctx, &plan, want, false)
	if err == nil {
		plan.Boots, plan.Notes, plan.Footprint = r.Boots, append(plan.Notes, r.Notes...), r.footprint()
	}
	return plan, err
}

// footprint says where a new guest's boot disk goes, as far as that is known.
func (r *revision) footprint() (f machine.Footprint) {
	key := r.g.bootDisk()
	f.ImageSize = r.g.drive(key).size()
	if key == "" {
		planned := map[string]string{"boot": r.want.Set["boot"]}
		for slot, disk := range r.want.Disks {
			planned[slot] = disk.request(r.g.kind, slot, storage{name: disk.Storage})
		}
		key = r.g.with(planned).bootDisk()
	}
	f.Root = max(f.ImageSize, r.want.Disks[key].Size)
	if name := cmp.Or(r.home(key), r.g.drive(key).storage()); name != "" {
		for _, node := range r.want.Nodes {
			f.Sites = append(f.Sites, machine.Site{Node: node, Storage: name, Copies: r.why.cloned && !r.want.Source.Clone.Linked})
		}
	}
	return f
}

// CreateGuest makes a guest, and starts it if asked. It never adopts. The result has an
// ID and a VMID, with or without an error, whenever a guest now exists.
//
// As in Create, the guest is claimed with a marker that says it is incomplete, and then
// changed as any other. The marker goes with the last write, once the journal has the
// guest's traits.
func (d *Driver) CreateGuest(ctx context.Context, want Desired) (Guest, error) {
	r, original, err := d.checkNewGuest(ctx, new(machine.Plan), want, true)
	if err != nil {
		return Guest{}, err
	}
	mark, err := d.cfg.Project.NewMarker("")
	if err != nil {
		return Guest{}, err
	}
	node, send, err := r.maker(ctx, original)
	if err != nil {
		return Guest{}, err
	}
	name := want.Set[r.g.nameKey()]
	if name != "" {
		// One without a name is shown by its id, once it has that.
		d.cfg.Progress.Step(name, "creating")
	}
	at := place{vmid: want.VMID, node: node, kind: want.Kind}
	g, entry, err := d.claimIn(ctx, want.RandomIDs, at, name, marker{Marker: mark, Created: time.Now().Unix(), Incomplete: true}, send)
	if err != nil && g != nil {
		return Guest{ID: g.handle, VMID: Ref{ID: g.handle}.vmid(), Node: node, Kind: want.Kind}, err
	} else if err != nil {
		return Guest{}, d.explainRefusal(ctx, want, err)
	}
	g.setTraits(g.bestTraits(), mark.Token)
	g.status = status{state: machine.Stopped, pool: *cmp.Or(want.Pool, new(""))}
	// After a reply that was lost, a clone may be seen while it has only some of its disks.
	err = d.await(ctx, "the task that is making it", 0, func() (bool, error) {
		if g.config["lock"] == "" {
			return true, nil
		}
		return false, d.reread(ctx, g)
	})
	if err == nil {
		_, err = d.revise(ctx, g, r.want, r.why)
	}
	if err != nil && g.marker.Incomplete {
		if volume := g.takenOver(want); volume != "" {
			return d.outcome(ctx, g, errors.Join(err, fmt.Errorf("guest %d is left half made, since to remove it would delete %s, which was there before. "+
				"The next apply does remove it: first give that volume another owner, with Disk Action > Reassign Owner", g.vmid, volume)))
		}
		ctx, cancel := afterwards(ctx)
		defer cancel()
		if failure := d.DeleteGuest(ctx, Ref{ID: g.handle}, Removal{}); failure != nil {
			return d.outcome(ctx, g, errors.Join(err, fmt.Errorf("what was made so far could not be removed: %w", failure)))
		}
		return Guest{}, err
	}
	entry.Traits = g.bestTraits()
	if err = errors.Join(err, d.cfg.Project.Finish(entry)); err != nil || !g.isPlain() {
		return d.outcome(ctx, g, err)
	}
	// Each step has read back what it changed, and a start may have added keys.
	if !g.isOff() {
		if err := d.reread(ctx, g); err != nil {
			return d.outcome(ctx, g, err)
		}
	}
	return g.export(), nil
}

// takenOver returns a volume that a new guest was given, and that bears its id.
func (g *guest) takenOver(want Desired) string {
	for _, key := range sortedNames(want.Disks) {
		if volume := want.Disks[key].Volume; g.owns(key) && g.drive(key).volume == volume {
			return volume
		}
	}
	return ""
}

// explainRefusal names the privilege that Proxmox's own refusal of a create does not.
func (d *Driver) explainRefusal(ctx context.Context, want Desired, err error) error {
	if !api.Is(err, api.Denied) {
		return err
	}
	own := need{job: JobGuests, path: "/vms", pool: *cmp.Or(want.Pool, new("")), privileges: []string{"VM.Allocate"}}
	if want.VMID != 0 {
		own.path += "/" + strconv.Itoa(want.VMID)
	}
	return errors.Join(err, d.require(ctx, own))
}

// checkNewGuest works out a create as the change to a blank guest, or to a copy of the
// original that it returns. In a plan there is no change if the original is not known.
func (d *Driver) checkNewGuest(ctx context.Context, plan *machine.Plan, want Desired, apply bool) (*revision, *guest, error) {
	if err := cmp.Or(want.checkSource(apply), d.Connect(ctx)); err != nil {
		return nil, nil, err
	}
	node, err := d.chooseNode(ctx, want, apply)
	if err != nil {
		return nil, nil, err
	}
	why := occasion{apply: apply, node: node, cloned: want.Source.Clone != nil}
	if d.spare(want.VMID); want.VMID != 0 && !apply {
		if err := d.lenient(plan, why, d.checkVMID(ctx, want.VMID)); err != nil {
			return nil, nil, err
		}
	}
	g := &guest{place: place{node: node, kind: want.Kind}, config: api.Object{"unprivileged": want.Set["unprivileged"]}, status: status{state: machine.Stopped}}
	var original *guest
	if clone := want.Source.Clone; clone != nil && !want.Source.Unknown {
		switch original, err = d.findOriginal(ctx, *clone, want.Kind, node); {
		case errors.Is(err, machine.ErrNotFound) && !apply:
			err = d.lenient(plan, why, err)
		case err == nil:
			g.place, g.config, g.notes = original.place, original.clonedConfig(*clone), original.notes
		}
		if err != nil {
			return nil, nil, &machine.ArgError{Arg: "clone", Err: err}
		}
	}
	if !apply && len(want.Nodes) == 0 {
		// The node may not be known yet, and with it the storages.
		why.node, want.Disks = g.node, withoutStorages(want.Disks)
	}
	r, err := d.prepareRevision(ctx, g, want, why)
	if err == nil && len(r.Replace) > 0 {
		err = machine.Argf(r.Replace[0], "a clone of container %d has unprivileged = %t, as it does: set that", g.vmid, g.config.Bool("unprivileged"))
	}
	return r, original, err
}

func withoutStorages(disks map[string]Disk) map[string]Disk {
	disks = maps.Clone(disks)
	for key, disk := range disks {
		disk.Storage = ""
		disks[key] = disk
	}
	return disks
}

func (want Desired) checkSource(apply bool) error {
	src, ids := want.Source, want.RandomIDs
	switch {
	case want.Kind != machine.VM && want.Kind != machine.Container:
		return machine.Argf("kind", "%q is not a kind of guest", want.Kind)
	case want.VMID != 0 && (want.VMID < minVMID || want.VMID > maxVMID):
		return machine.Argf("vm_id", "%d is not a usable id: choose one from %d to %d", want.VMID, minVMID, maxVMID)
	case ids != IDRange{} && (ids.From < minVMID || ids.To < ids.From || ids.To > maxVMID):
		return machine.Argf("vm_id", "%d to %d is not a usable range of ids: choose one within %d to %d", ids.From, ids.To, minVMID, maxVMID)
	case src.Clone != nil && src.Clone.VMID == 0 && src.Clone.Name == "" && (apply || !src.Unknown):
		return machine.Argf("clone", "a clone needs the id or the name of its original")
	case src.Clone != nil && src.Archive != "":
		return machine.Argf("clone", "a guest is either a clone or made from %s: remove one of the two", src.Archive)
	case src.Clone != nil && len(src.Params) > 0:
		names := sortedNames(src.Params)
		return machine.Argf(names[0], "Proxmox cannot give a clone %s: it has those of its original, so remove them", strings.Join(names, " or "))
	case src.Clone != nil && src.Clone.Linked && src.Clone.Storage+src.Clone.Format != "":
		return machine.Argf("clone", "a linked clone stays on its template's storage, in its format: make it a full clone, or name neither")
	case want.Kind == machine.Container && src.Clone == nil && src.Archive == "" && (apply || !src.Unknown):
		return machine.Argf("ostemplate", "a new container needs a template file, or another container to clone")
	}
	return nil
}

// findOriginal finds what is to be cloned. Of several with one name it takes a template
// before a guest, and one on the clone's node, or else on node, before any other.
func (d *Driver) findOriginal(ctx context.Context, clone Clone, kind machine.Kind, node string) (g *guest, err error) {
	if clone.VMID != 0 {
		g, err = d.original(fmt.Sprint("id ", clone.VMID), func() (*guest, error) { return d.openWhole(ctx, clone.VMID, shellPatience) })
		if errors.Is(err, machine.ErrNotFound) {
			err = fmt.Errorf("the guest to clone, %d, is %w on %s: check its id", clone.VMID, machine.ErrNotFound, d.URL())
		}
	} else {
		narrow := func(found []*guest) []*guest {
			found = slices.DeleteFunc(found, func(g *guest) bool { return g.kind != kind })
			for _, better := range []func(*guest) bool{(*guest).isTemplate, func(g *guest) bool { return g.node == cmp.Or(clone.Node, node) }} {
				if slices.ContainsFunc(found, better) {
					found = slices.DeleteFunc(found, func(g *guest) bool { return !better(g) })
				}
			}
			return found
		}
		key := fmt.Sprintln("name", clone.Name, kind, cmp.Or(clone.Node, node))
		g, err = d.original(key, func() (*guest, error) { return d.pickByName(ctx, clone.Name, "template", narrow) })
	}
	switch {
	case err != nil:
		return nil, err
	case g.kind != kind:
		return nil, fmt.Errorf("guest %d is a %s, and cannot be cloned to a %s: choose another", g.vmid, g.kind, kind)
	case clone.Linked && !g.isTemplate():
		return nil, fmt.Errorf("guest %d is not a template, and so cannot have linked clones: convert it, or make a full clone", g.vmid)
	}
	return g, nil
}

// clonedConfig returns what a clone of g starts with, its volumes being named as g's own.
func (g *guest) clonedConfig(clone Clone) api.Object {
	config := maps.Clone(g.config)
	for key := range config {
		v := g.drive(key)
		switch {
		case slices.Contains([]string{"template", "parent", "lock", "unused"}, busOf(key)):
			delete(config, key)
		case volumeKey.MatchString(key) && v.isDisk():
			name, base := fmt.Sprintf("vm-%d-%s", g.vmid, key), ""
			if v.isFile() {
				name += "." + v.format()
			}
			// A thin LVM clone does not depend on its template, and its name does not say so.
			if clone.Linked && v.isFile() {
				base = "base-0-disk/"
			}
			v.volume = v.storage() + ":" + base + name
			config[key] = v.String()
		}
	}
	return config
}

// maker returns the node where the guest will appear, and what makes it.
func (r *revision) maker(ctx context.Context, original *guest) (string, maker, error) {
	want, g := r.want, r.g
	pool := *cmp.Or(want.Pool, new(""))
	if original != nil {
		order := cloneOrder{original: original, name: want.Set[g.nameKey()], notes: original.notes, pool: pool, linked: want.Source.Clone.Linked, node: r.why.node}
		if err := r.aimClone(ctx, &order); err != nil {
			return "", nil, err
		}
		return r.cloneMaker(ctx, order)
	}
	// What Proxmox derives from a new guest, such as its boot order, needs the devices now.
	params, queue, seed := api.Params{"ostemplate": want.Source.Archive, "pool": pool}, storage{}, ""
	maps.Copy(params, want.Source.Params)
	maps.Copy(params, want.Set)
	for key, disk := range want.Disks {
		if disk.Import != nil {
			params["boot"] = ""
			continue
		}
		if params[key] = disk.request(g.kind, key, r.stores[key]); disk.CloudInit {
			seed = r.stores[key].name
		} else if queue.name == "" || r.stores[key].shared {
			queue = r.stores[key]
		}
	}
	// A create keeps a password as it was typed, where an update hashes it.
	maps.DeleteFunc(params, func(key, value string) bool { return value == "" || key == "cipassword" || key == "protection" })
	send := r.blankMaker(ctx, queue, "the "+map[bool]string{true: "VM", false: "container"}[g.isVM()], params)
	return g.node, func(at place, m marker) error { return blameCloudInit(send(at, m), seed) }, nil
}

// aimClone has a full clone made on the storage that its disks are meant for, if they
// agree on one that the original's node has. Otherwise they are moved afterwards.
func (r *revision) aimClone(ctx context.Context, order *cloneOrder) error {
	g := r.g
	var homes, formats []string
	for _, key := range g.ownKeys() {
		if _, left := r.leaving[key]; !left {
			homes = append(homes, cmp.Or(r.home(key), g.drive(key).storage()))
			if key != tpmKey {
				formats = append(formats, r.wantedFormat(g, key))
			}
		}
	}
	name := r.want.Source.Clone.Storage
	if homes = slices.Compact(homes); len(homes) == 1 && len(r.moves) > 0 {
		name = homes[0]
	}
	if order.linked || name == "" {
		return nil
	}
	var err error
	order.store, _, err = r.storageOn(ctx, g.node, name)
	if formats = slices.Compact(formats); len(formats) == 1 && order.store.holdsFiles() {
		order.format = formats[0]
	}
	return err
}
