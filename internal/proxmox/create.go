package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/reconcile"
)

// Create implements machine.Machines.
//
// The guest is claimed with a marker that says it is incomplete, and is then
// changed into what was asked for as any other guest would be. So whatever a
// crash leaves, the journal leads to it and an update finishes it.
func (d *Driver) Create(ctx context.Context, spec machine.Spec) (string, error) {
	mark, err := d.cfg.Project.NewMarker("")
	if err != nil {
		return "", err
	}
	b, err := d.checkCreate(ctx, spec, mark.Token)
	if err != nil {
		d.ledger.strike(mark.Token)
		return "", err
	}
	b.spec.Autostart = cmp.Or(spec.Autostart, new(spec.Running))
	g, entry, err := d.claim(ctx, b, mark)
	if err != nil {
		if d.ledger.strike(mark.Token); g != nil {
			return g.handle, err
		}
		return "", err
	}
	// It may have been made on another storage, on its way here.
	b.spec.Storage = b.store.name
	g.status = status{state: machine.Stopped, pool: spec.Pool}
	if _, err = d.converge(ctx, g, b.spec, b.store.node); err != nil && g.marker.Incomplete {
		ctx, cancel := afterwards(ctx)
		defer cancel()
		if failure := d.Delete(ctx, g.handle); failure != nil {
			return g.handle, errors.Join(err, fmt.Errorf("what was made so far could not be removed: %w", failure))
		}
		return "", err
	}
	if err == nil {
		d.recent.noteMade(g)
	}
	return g.handle, errors.Join(err, d.cfg.Project.Finish(entry))
}

// claim makes the bare guest, with the results of claimFreeID.
func (d *Driver) claim(ctx context.Context, b blueprint, mark owner.Marker) (*guest, owner.Entry, error) {
	d.cloning.RLock()
	defer d.cloning.RUnlock()
	spec := b.spec
	m := marker{Marker: mark, Created: time.Now().Unix(), Incomplete: true, Content: b.src.content(), Linked: spec.Linked, Spread: spec.Spread}
	m.SetImage(spec.Image)
	if spec.Kind == machine.Container {
		spec.CloudInit.User = machine.ContainerUser
		m.Seed.record(reconcile.Seed{Inputs: spec.CloudInit, Deliver: true}, m.Token)
		m.Seed.Reports = false
	}
	node, send, err := d.prepareMaker(ctx, b)
	if err != nil {
		return nil, owner.Entry{}, err
	}
	d.cfg.Progress.Step(spec.Name, "creating")
	return d.claimFreeID(ctx, place{vmid: spec.VMID, node: node, kind: spec.Kind}, spec.Name, m, send)
}

// prepareMaker puts the image on the cluster. It returns the node where the guest
// will appear, which is not the chosen one if the image cannot be used there.
func (d *Driver) prepareMaker(ctx context.Context, b blueprint) (string, maker, error) {
	if b.src.template != nil {
		return d.cloner(ctx, b, b.src.template)
	} else if b.spec.Kind == machine.Container {
		return d.unpacker(ctx, b)
	}
	t, err := d.ensureTemplate(ctx, b.src, b.store, b.spec.Pool, b.spec.Name)
	if err != nil {
		return "", nil, &machine.ArgError{Arg: "image", Err: err}
	}
	if least := t.drive(t.bootDisk()).size(); b.spec.Disk != 0 && b.spec.Disk < least {
		return "", nil, machine.Argf("disk", "disk is %s, but the image needs %s and cannot shrink: set disk to %[2]q or more", b.spec.Disk, least)
	}
	return d.cloner(ctx, b, t.guest)
}

// workshop returns the storage to make the guest on, given that it must be made
// on node: the chosen one if that is there too.
func (d *Driver) workshop(ctx context.Context, b blueprint, node string) (storage, error) {
	if s, found, err := d.storageOn(ctx, node, b.store.name); found || err != nil {
		return s, err
	}
	return d.chooseStorage(ctx, node, "", diskContent(b.spec.Kind), false)
}

func (d *Driver) cloner(ctx context.Context, b blueprint, t *guest) (string, maker, error) {
	base := t.drive(t.bootDisk())
	store, err := d.workshop(ctx, b, t.node)
	if err != nil {
		return "", nil, err
	}
	linked, err := d.canLink(ctx, store, base)
	if err != nil {
		return "", nil, err
	}
	order := cloneOrder{original: t, name: b.spec.Name, pool: b.spec.Pool, store: store, linked: linked && b.spec.Linked && (t.isVM() || store.isThin())}
	if t.isVM() && store.holdsFiles() {
		order.format = "qcow2"
	}
	if store.name == b.store.name {
		order.node = b.store.node
	}
	return d.cloneMaker(ctx, order)
}

func (d *Driver) unpacker(ctx context.Context, b blueprint) (string, maker, error) {
	spec := b.spec
	volume, node, err := d.ensureArchive(ctx, b.src.archive, b.store.node, "", spec.Name)
	if err != nil {
		return "", nil, &machine.ArgError{Arg: "image", Err: err}
	}
	store, err := d.workshop(ctx, b, node)
	if err != nil {
		return "", nil, err
	}
	// Mount points are made now, so that the template's files land on them.
	blank := &guest{place: place{kind: machine.Container}, config: api.Object{}, marker: marker{Incomplete: true}}
	t := target{want: spec, links: b.links, store: store, before: blank.marker}
	t.want.Settings.Tags, t.want.Proxmox = nil, nil
	if t.slots, _, err = assignSlots(blank, spec, sortedNames(spec.Disks)); err != nil {
		return "", nil, err
	}
	e := newEdit(blank.config)
	t.keys(e, blank)
	params := maps.Clone(e.set)
	params["ostemplate"], params["rootfs"] = volume, store.allocation(cmp.Or(spec.Disk, machine.DefaultDisk), machine.Container).String()
	// The default differs between versions 8 and 9.
	params["unprivileged"] = api.Flag(!spec.Privileged)
	if len(spec.CloudInit.SSHKeys) > 0 {
		params["ssh-public-keys"] = strings.Join(spec.CloudInit.SSHKeys, "\n") + "\n"
	}
	if spec.Pool != "" {
		params["pool"] = spec.Pool
	}
	send := d.blankMaker(ctx, store, "a container from "+volume, params)
	return node, func(at place, m marker) error {
		m.Root, m.Links, m.Disks = "rootfs", b.links, t.slots
		return send(at, m)
	}, nil
}

// transfer returns a function that reports how many of total bytes have been sent.
func (d *Driver) transfer(subject, text string, total int64) func(int64) {
	var last time.Time
	return func(sent int64) {
		if sent == total || time.Since(last) > 100*time.Millisecond {
			last = time.Now()
			d.cfg.Progress.Send(progress.Event{Subject: subject, Text: text, Bytes: sent, Total: total})
		}
	}
}
