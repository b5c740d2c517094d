package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// migrateWidth is how many guests leave one node at once.
const migrateWidth = 2

// ownKeys returns the keys of the attached disks that are deleted with the guest.
func (g *guest) ownKeys() []string {
	return slices.DeleteFunc(keysLike(g.config, volumeKey), func(key string) bool {
		return unusedKey.MatchString(key) || !g.drive(key).isDisk() || g.drive(key).owner() != g.vmid
	})
}

// destination chooses the node that an existing guest should be on.
func (d *Driver) destination(ctx context.Context, notes *machine.Plan, g *guest, want machine.Spec, book bool) (string, error) {
	candidates, err := d.suitable(ctx, want.Nodes, func(node string) error {
		if node == g.node {
			return d.checkSpan(ctx, g, want.NICs)
		}
		if _, err := d.resolveLinks(ctx, g, node, want.NICs); err != nil {
			return err
		}
		return d.checkArrival(ctx, g, want, node)
	})
	if err != nil {
		return "", err
	}
	node, err := d.choose(ctx, notes, candidates, bid{spec: want, token: cmp.Or(g.marker.Token, g.handle), current: g.node, book: book})
	if node == g.node && want.Spread != "" && len(candidates) > 1 {
		// A plan does not see the others that join the spread in the same apply.
		fate := "migrate"
		if !g.isVM() && !g.isOff() && want.Running {
			fate = "migrate and restart"
		}
		notes.Notef(fmt.Sprintf("Machine %q may %s", want.Name, fate), "It does so if another machine of spread %q takes node %s first.", want.Spread, node)
	}
	return node, err
}

// checkArrival refuses a node that g's volumes could not follow it to.
func (d *Driver) checkArrival(ctx context.Context, g *guest, want machine.Spec, node string) error {
	leaving := map[string]bool{}
	for name, s := range g.dataDisks() {
		disk, stays := want.Disks[name]
		leaving[s.Key] = !stays || disk.Volume != s.Attached
	}
	return d.checkPassage(ctx, g, node, leaving, func(string) string { return want.Storage })
}

// checkPassage refuses a node that the volumes which stay with g could not follow it
// to. home names the storage that a key's disk should be on, if any.
func (d *Driver) checkPassage(ctx context.Context, g *guest, node string, leaving map[string]bool, home func(key string) string) error {
	for _, key := range keysLike(g.config, volumeKey) {
		v := g.drive(key)
		if v.storage() == "" || leaving[key] {
			continue
		}
		here, _, err := d.storageOn(ctx, g.node, v.storage())
		if err != nil {
			return err
		}
		_, there, err := d.storageOn(ctx, node, v.storage())
		switch own := v.owner() == g.vmid; {
		case err != nil:
			return err
		case !own && (!here.shared || !there):
			return machine.Argf("nodes", "it cannot move to node %s, because %s holds %s, which stays on node %s: "+
				"detach that, or keep %[4]s in nodes", node, key, v.volume, g.node)
		case !there && (home(key) == "" || home(key) == v.storage()):
			return machine.Argf("nodes", "node %s lacks the storage %q that its disks are on: also set storage to one that it has", node, v.storage())
		}
	}
	return nil
}

// checkCopy refuses a copy of disks that Proxmox could not make whole.
func (u *update) checkCopy(ctx context.Context) error {
	if !u.move && !u.flatten {
		return nil
	}
	g, arg := u.g, "storage"
	if u.flatten {
		if arg = "linked"; u.want.Linked {
			arg = "nodes"
		}
		if !u.store.holdsFiles() || !g.isVM() {
			return machine.Argf(arg, "its disk is linked to a template on storage %q, where Proxmox cannot copy a disk in place: "+
				"also set storage to another, which makes it a full copy", g.drive(g.marker.Root).storage())
		}
	}
	if u.move && u.Migrate != nil && g.drive(g.marker.Root).isLinked() {
		if _, err := u.chooseStorage(ctx, g.node, u.want.Storage, diskContent(g.kind), false); err != nil {
			return machine.Argf(arg, "its linked disk must be copied before it can leave node %s: %w", g.node, err)
		}
	}
	if g.config["parent"] != "" {
		return machine.Argf(arg, "copying its disks would lose their snapshots: delete those first, or leave %s as it was", arg)
	}
	return nil
}

// relocate takes the machine to its node, and its disks to their storage.
func (u *update) relocate(ctx context.Context) error {
	keys := u.g.ownKeys()
	// The boot disk says where the machine is stored, so it goes last.
	slices.SortStableFunc(keys, func(a, b string) int { return ahead(b == u.g.marker.Root, a == u.g.marker.Root) })
	var moves []diskMove
	for _, key := range keys {
		if u.flatten {
			if err := u.flattenDisk(ctx, key); err != nil {
				return err
			}
		} else if u.move {
			m := diskMove{key: key, to: u.store, arg: "storage", done: func(v drive) bool { return v.storage() == u.store.name }}
			if u.g.isVM() && key != tpmKey && u.store.holdsFiles() {
				m.format = "qcow2"
			}
			moves = append(moves, m)
		}
	}
	return u.travel(ctx, moves)
}

// diskMove is a copy of the disk under key that takes its place, unless it is done.
type diskMove struct {
	key, format string
	to          storage
	done        func(drive) bool
	// arg is the argument to blame.
	arg string
}

// travel makes the moves and the planned migration. The disks go first if they can:
// on shared storage they need not travel again.
func (x *execution) travel(ctx context.Context, moves []diskMove) error {
	moveDisks := func() error {
		for _, m := range moves {
			if _, here, err := x.storageOn(ctx, x.g.node, m.to.name); err != nil {
				return err
			} else if here {
				if err := x.copyDisk(ctx, m); err != nil {
					return &machine.ArgError{Arg: m.arg, Err: err}
				}
			}
		}
		return nil
	}
	way := x.made.Migrate
	if err := moveDisks(); err != nil || way == nil {
		return err
	}
	if err := x.migrate(ctx, way.To, moves); err != nil {
		return machine.Argf("nodes", "cannot move it from node %s to %s: %w", way.From, way.To, err)
	}
	return moveDisks()
}

// flattenDisk frees a disk from its template. Proxmox copies within one storage
// only to change the format, so the disk goes to raw and back.
func (u *update) flattenDisk(ctx context.Context, key string) error {
	if !u.g.drive(key).isLinked() {
		return nil
	}
	if err := u.copyDisk(ctx, diskMove{key: key, to: u.store, format: "raw", done: func(v drive) bool { return !v.isLinked() }}); err != nil {
		return err
	}
	return u.copyDisk(ctx, diskMove{key: key, to: u.store, format: "qcow2", done: func(v drive) bool { return v.format() == "qcow2" }})
}

func (x *execution) copyDisk(ctx context.Context, m diskMove) error {
	g, key, format, done := x.g, m.key, m.format, m.done
	if done(g.drive(key)) {
		return nil
	}
	x.cfg.Progress.Step(x.subject, fmt.Sprintf("copying %s to storage %s", key, m.to.name))
	move := func() error {
		verb, params := "move_disk", api.Params{"disk": key}
		if !g.isVM() {
			verb, params = "move_volume", api.Params{"volume": key}
		} else if format != "" {
			params["format"] = format
		}
		params["storage"], params["delete"], params["digest"] = m.to.name, "1", g.config["digest"]
		err := x.api.Run(ctx, http.MethodPost, g.path(verb), params)
		if failure := x.reread(ctx, g); failure != nil || done(g.drive(key)) {
			return failure
		}
		return cmp.Or(err, fmt.Errorf("it is still %s", g.drive(key).volume))
	}
	if err := x.onStorage(ctx, m.to, copying, func() error { return x.api.Repeat(ctx, move) }); err != nil {
		return fmt.Errorf("cannot copy %s to storage %q: %w", key, m.to.name, err)
	}
	return nil
}

// migrate moves the guest, live if it is a running VM, and checks that it arrives.
func (x *execution) migrate(ctx context.Context, to string, moves []diskMove) error {
	g := x.g
	leave, err := x.locks.enter(ctx, "leaving "+g.node, migrateWidth)
	if err != nil {
		return err
	}
	defer leave()
	x.cfg.Progress.Step(x.subject, "moving to node "+to)
	arrived := func() (bool, error) {
		err := x.reread(ctx, g)
		return g.node == to && g.config["lock"] == "", err
	}
	return x.api.Repeat(ctx, func() error {
		// An earlier request of unknown outcome may be under way.
		err := x.await(ctx, "its migration to end", 0, func() (bool, error) {
			_, err := arrived()
			return g.config["lock"] != "migrate", err
		})
		if err != nil || g.node == to {
			return err
		}
		params, err := x.migration(ctx, to, moves)
		if err != nil {
			return err
		}
		if err = x.api.Run(ctx, http.MethodPost, g.path("migrate"), params); err == nil {
			return x.awaitArrival(ctx, to, arrived)
		}
		if ok, failure := arrived(); failure == nil && ok && !api.Says(err, "migration problems") {
			return nil
		}
		return err
	})
}

// awaitArrival waits for as long as the guest is on its way, and a while for the
// HA manager to set it off.
func (x *execution) awaitArrival(ctx context.Context, to string, arrived func() (bool, error)) error {
	patience := time.Minute
	if x.g.ha {
		patience = haPatience
	}
	idle := time.Now()
	return x.await(ctx, "it to arrive on node "+to, 0, func() (bool, error) {
		ok, err := arrived()
		if x.g.config["lock"] != "" {
			idle = time.Now()
		} else if err == nil && !ok && time.Since(idle) > patience {
			err = fmt.Errorf("it is still on node %s: see its migration task in Proxmox, and any HA rule that holds it there", x.g.node)
		}
		return ok, err
	})
}

// migration returns the request. A disk whose storage the other node lacks goes where
// its move would take it.
func (x *execution) migration(ctx context.Context, to string, moves []diskMove) (api.Params, error) {
	g, params := x.g, api.Params{"target": to}
	if g.isVM() && !g.isOff() {
		params["online"], params["with-local-disks"] = "1", "1"
	}
	var pairs []string
	for _, m := range moves {
		from := g.drive(m.key).storage()
		if _, there, err := x.storageOn(ctx, to, from); err != nil {
			return nil, err
		} else if !there && !slices.ContainsFunc(pairs, func(pair string) bool { return strings.HasPrefix(pair, from+":") }) {
			pairs = append(pairs, from+":"+m.to.name)
		}
	}
	if len(pairs) > 0 && g.isVM() {
		params["targetstorage"] = strings.Join(pairs, ",")
	} else if len(pairs) > 0 {
		params["target-storage"] = strings.Join(pairs, ",")
	}
	return params, nil
}
