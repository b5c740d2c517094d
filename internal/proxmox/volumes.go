package proxmox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/reconcile"
	"github.com/guestform/guestform/internal/size"
)

// volumeOwner is the id that volumes are filed under. Proxmox deletes a volume
// with the guest whose id it bears, and guestform gives this one to no machine.
const volumeOwner = maxVMID

var validVolumeName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$`)

// volume is a disk that outlives any machine.
type volume struct {
	store storage
	name  string
	// entry is nil if the storage has no such volume.
	entry api.Object
}

func (v volume) id() string { return v.store.scope() + "/" + v.name }

func (v volume) file() string {
	name := fmt.Sprintf("vm-%d-%s", volumeOwner, v.name)
	if v.store.holdsFiles() {
		return name + ".qcow2"
	} else if v.store.plugin == "btrfs" {
		return name + ".raw"
	}
	return name
}

func (v volume) describe() machine.Volume {
	out := machine.Volume{
		ID: v.id(), Name: v.name, Storage: v.store.name, Format: v.entry["format"], Size: size.Bytes(v.entry.Int("size")).RoundUp(),
		Path: v.entry["volid"], StorageID: v.entry["volid"] + "@" + v.store.scope(),
	}
	if !v.store.shared {
		out.Node = v.store.node
	}
	return out
}

func (d *Driver) lookUpVolume(ctx context.Context, s storage, name string) (volume, error) {
	v := volume{store: s, name: name}
	entries, err := d.contents(ctx, s, api.Params{"content": contentDisks, "vmid": strconv.Itoa(volumeOwner)})
	for _, entry := range entries {
		if strings.HasSuffix(entry["volid"], v.file()) {
			v.entry = entry
		}
	}
	return v, err
}

// openVolume finds a volume by its id. One that cannot be looked for is not missing.
func (d *Driver) openVolume(ctx context.Context, id string) (volume, error) {
	parts := strings.Split(id, "/")
	if len(parts) < 2 || len(parts) > 3 || slices.Contains(parts, "") {
		return volume{}, fmt.Errorf(`%q is not the id of a volume, which is "STORAGE/NAME", or "NODE/STORAGE/NAME" on a node's own storage`, id)
	}
	node, store, name := strings.Join(parts[:len(parts)-2], ""), parts[len(parts)-2], parts[len(parts)-1]
	s, err := d.volumeStorage(ctx, node, store)
	if err != nil {
		return volume{}, fmt.Errorf("volume %s: %w", id, err)
	} else if node == "" && !s.shared {
		return volume{}, fmt.Errorf("storage %q is not shared, so the volume's id starts with its node, as in %s/%s", store, s.node, id)
	}
	v, err := d.lookUpVolume(ctx, s, name)
	if err == nil && v.entry == nil {
		// The list leaves out what the login may not use.
		if err = d.require(ctx, volumeNeed(store)); err == nil {
			err = machine.ErrNotFound
		}
	}
	if err != nil {
		return v, fmt.Errorf("volume %s: %w", id, err)
	}
	return v, nil
}

func volumeNeed(store string) need {
	return need{job: JobStorage, path: "/storage/" + store, privileges: []string{"Datastore.AllocateSpace", "Datastore.Allocate"}}
}

// volumeStorage returns a storage for volumes: a shared one unless a node is named.
func (d *Driver) volumeStorage(ctx context.Context, node, name string) (s storage, err error) {
	if err := d.Connect(ctx); err != nil {
		return s, err
	}
	fit := func(candidate string) error {
		s, err = d.chooseStorage(ctx, candidate, name, contentDisks, node == "")
		return err
	}
	nodes, err := d.suitable(ctx, only(node), fit)
	if err != nil {
		return s, renameArg(err, "nodes", "node")
	}
	return s, fit(nodes[0])
}

func (d *Driver) checkNewVolume(ctx context.Context, want machine.Volume) (v volume, holder *machine.NameTakenError, err error) {
	if want.Name != "" && !validVolumeName.MatchString(want.Name) {
		return v, nil, machine.Argf("name", `%q is not a usable name: use up to 63 letters, digits, "-" and "_", starting with a letter or digit`, want.Name)
	}
	s, err := d.volumeStorage(ctx, want.Node, want.Storage)
	if err == nil {
		err = d.require(ctx, volumeNeed(s.name))
	}
	if err != nil || want.Name == "" {
		return v, nil, err
	}
	if v, err = d.lookUpVolume(ctx, s, want.Name); v.entry != nil {
		holder = &machine.NameTakenError{What: "volume", Name: want.Name, URL: d.URL(), ID: v.id()}
	}
	return v, holder, err
}

// PlanVolume implements machine.Volumes.
func (d *Driver) PlanVolume(ctx context.Context, want machine.Volume) (machine.Plan, error) {
	v, holder, err := d.checkNewVolume(ctx, want)
	return machine.Plan{Holder: holder, Footprint: machine.Footprint{Sites: []machine.Site{{Node: v.store.node, Storage: v.store.name}}}}, err
}

// CreateVolume implements machine.Volumes.
func (d *Driver) CreateVolume(ctx context.Context, want machine.Volume) (machine.Volume, error) {
	v, holder, err := d.checkNewVolume(ctx, want)
	if err != nil {
		return machine.Volume{}, err
	} else if holder != nil {
		return machine.Volume{}, &machine.ArgError{Arg: "name", Err: holder}
	}
	// A volume has no place for a marker: the journal is its only record.
	entry, err := d.cfg.Project.Note(owner.Volume, want.Name, d.URL(), v.id())
	if err != nil {
		return machine.Volume{}, err
	}
	doubt := false
	err = d.api.Repeat(ctx, func() error {
		err := d.api.Do(ctx, http.MethodPost, v.store.path("content"),
			api.Params{"vmid": strconv.Itoa(volumeOwner), "filename": v.file(), "size": fmt.Sprintf("%dM", want.Size/size.MiB)})
		if doubt && api.Is(err, api.Exists) {
			return nil
		}
		doubt = doubt || api.IsUncertain(err)
		return err
	})
	if err != nil {
		if !doubt {
			err = errors.Join(err, d.cfg.Project.Forget(entry.Token))
		}
		return machine.Volume{}, fmt.Errorf("cannot make it on storage %q: %w", v.store.name, err)
	}
	made, err := d.GetVolume(ctx, v.id())
	made.ID = v.id()
	return made, errors.Join(err, d.cfg.Project.Finish(entry))
}

// GetVolume implements machine.Volumes.
func (d *Driver) GetVolume(ctx context.Context, id string) (machine.Volume, error) {
	v, err := d.openVolume(ctx, id)
	if err != nil {
		return machine.Volume{}, err
	}
	return v.describe(), nil
}

// user is a guest that has a volume, and the key that holds it.
type user struct {
	*guest
	key string
}

// usersOf returns the guests that have a volume attached. node is where it is.
func (d *Driver) usersOf(ctx context.Context, volid, node string) ([]user, error) {
	s, _, err := d.storageOn(ctx, node, drive{volume: volid}.storage())
	if err != nil {
		return nil, err
	}
	guests, err := d.census(ctx, time.Now())
	var users []user
	for _, g := range guests {
		for _, key := range keysLike(g.config, diskKey) {
			if g.drive(key).volume == volid && (s.shared || g.node == node) {
				users = append(users, user{guest: g, key: key})
			}
		}
	}
	return users, err
}

// GrowVolume implements machine.Volumes.
func (d *Driver) GrowVolume(ctx context.Context, want machine.Volume) (machine.Volume, error) {
	v, err := d.openVolume(ctx, want.ID)
	if err != nil {
		return machine.Volume{}, err
	}
	if have := v.describe(); reconcile.Fulfils(have.Size, want.Size) {
		return have, nil
	} else if want.Size < have.Size {
		return have, machine.CheckGrowth("size", "the volume", have.Size, want.Size)
	}
	err = d.locks.hold(ctx, volumesLock, func() error {
		users, err := d.usersOf(ctx, v.entry["volid"], v.store.node)
		if err != nil {
			return err
		} else if len(users) == 0 {
			return d.growDetached(ctx, v, want.Size)
		}
		g := *users[0].guest
		return d.grow(ctx, &g, users[0].key, want.Size)
	})
	if err != nil {
		return machine.Volume{}, err
	}
	grown, err := d.GetVolume(ctx, want.ID)
	if err == nil && grown.Size < want.Size {
		err = fmt.Errorf("it has %s after it was grown to %s", grown.Size, want.Size)
	}
	return grown, err
}

// growDetached lends the volume to a VM that exists only for that: Proxmox
// resizes nothing but a guest's disks.
func (d *Driver) growDetached(ctx context.Context, v volume, to size.Bytes) error {
	mark, err := d.cfg.Project.NewMarker("")
	if err != nil {
		return err
	}
	g, entry, err := d.claimFreeID(ctx, place{node: v.store.node, kind: machine.VM}, "guestform-resize", marker{Marker: mark, Incomplete: true},
		func(at place, m marker) error {
			return d.api.Run(ctx, http.MethodPost, collection(at.node, at.kind), api.Params{
				"vmid": at.id(), "name": "guestform-resize", templateDisk: v.entry["volid"],
				"description": describe("guestform is growing a volume. If that was interrupted, remove this VM; the volume stays.", m),
			})
		})
	if err != nil {
		return fmt.Errorf("cannot make the VM through which Proxmox grows it: %w", err)
	}
	err = d.grow(ctx, g, templateDisk, to)
	ctx, cancel := afterwards(ctx)
	defer cancel()
	if failure := d.destroy(ctx, g); failure != nil {
		return errors.Join(err, failure)
	}
	return errors.Join(err, d.cfg.Project.Forget(entry.Token))
}

// DeleteVolume implements machine.Volumes.
func (d *Driver) DeleteVolume(ctx context.Context, id string) error {
	v, err := d.openVolume(ctx, id)
	if errors.Is(err, machine.ErrNotFound) {
		return d.forget(owner.Volume, id, "")
	} else if err != nil {
		return err
	}
	if v.store.shared {
		if err := d.checkWholeView(ctx, minVMID); err != nil {
			return fmt.Errorf("cannot tell whether a guest uses it: %w", err)
		}
	}
	users, err := d.usersOf(ctx, v.entry["volid"], v.store.node)
	if err != nil {
		return err
	}
	for _, u := range users {
		if err := d.releaseVolume(ctx, u); err != nil {
			return err
		}
	}
	if err := d.removeVolume(ctx, v.store, v.entry["volid"]); err != nil {
		return err
	}
	if v, err = d.lookUpVolume(ctx, v.store, v.name); err != nil {
		return err
	} else if v.entry != nil {
		return fmt.Errorf("%s is still there after its deletion succeeded", v.entry["volid"])
	}
	return d.forget(owner.Volume, id, "")
}

// releaseVolume takes a volume from one of this project's machines. When one apply
// drops a volume and its attachment, the engine deletes the volume first; the
// machine's own change follows, and starts it again.
func (d *Driver) releaseVolume(ctx context.Context, u user) error {
	volid := u.drive(u.key).volume
	known := slices.ContainsFunc(slices.Collect(maps.Values(u.marker.Disks)), func(s slot) bool { return s.Key == u.key })
	if !known || !d.cfg.Project.Owns(u.marker.Marker) {
		return fmt.Errorf("guest %d (%s) still uses it: detach it there first", u.vmid, u.name())
	}
	err := d.withGuest(ctx, u.handle, func(g *guest) error {
		if _, err := d.stop(ctx, g, g.grace()); err != nil {
			return err
		}
		return d.write(ctx, g, func(e *edit) {
			if g.drive(u.key).volume == volid {
				e.drop(u.key)
			}
		})
	})
	if err != nil && !errors.Is(err, machine.ErrNotFound) {
		return fmt.Errorf("cannot detach it from machine %q: %w", u.name(), err)
	}
	return nil
}

// checkVolume returns the Proxmox volume id of the volume that a disk attaches.
func (d *Driver) checkVolume(ctx context.Context, kind machine.Kind, node, disk, id string) (string, error) {
	if kind == machine.Container {
		return "", machine.Argf("disks", "disk %q attaches a volume, which is a blank disk that a container cannot mount: give it a size instead", disk)
	}
	v, err := d.openVolume(ctx, id)
	if errors.Is(err, machine.ErrNotFound) {
		err = fmt.Errorf("there is no volume %s: use the id of a guestform_volume", id)
	} else if err == nil && !v.store.shared && v.store.node != node {
		err = fmt.Errorf("volume %s is on node %s alone: allow that node in nodes, or put the volume on shared storage", id, v.store.node)
	}
	if err != nil {
		return "", machine.Argf("disks", "disk %q: %w", disk, err)
	}
	return v.entry["volid"], nil
}

// volumesLock is held from finding that a volume is free until it is attached.
const volumesLock = "volumes"

// reserveVolumes refuses a volume that another guest has: two would corrupt it.
func (u *update) reserveVolumes(ctx context.Context) (leave func(), err error) {
	names := slices.DeleteFunc(slices.Clone(u.disks.Add), func(name string) bool { return u.want.Disks[name].Volume == "" })
	if len(names) == 0 {
		return func() {}, nil
	}
	if leave, err = u.locks.enter(ctx, volumesLock, 1); err != nil {
		return nil, err
	}
	node := u.g.node
	if u.Migrate != nil {
		node = u.Migrate.To
	}
	for _, name := range names {
		users, err := u.usersOf(ctx, u.volumes[name], node)
		if i := slices.IndexFunc(users, func(other user) bool { return other.vmid != u.g.vmid }); i >= 0 {
			err = machine.Argf("disks", "disk %q: guest %d (%s) has that volume attached: detach it there first", name, users[i].vmid, users[i].name())
		}
		if err != nil {
			leave()
			return nil, err
		}
	}
	return leave, nil
}
