package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/size"
)

// revision is a checked change of one guest to a Desired.
type revision struct {
	execution
	keyChange
	// stores holds, by slot, the storage that a disk is made on or moved to.
	stores map[string]storage
	// protect is the protection flag of a new guest's original.
	protect string
}

// prepareRevision works out the change to an observed guest, and checks that it can be made.
func (d *Driver) prepareRevision(ctx context.Context, g *guest, want Desired, why occasion) (*revision, error) {
	want, err := want.normal(g)
	if err != nil {
		return nil, err
	}
	r := &revision{stores: map[string]storage{}}
	node, astray := cmp.Or(why.node, g.node), !why.isNew() && !allows(want.Nodes, g.node)
	if astray && want.Migrate {
		if node, err = d.chooseNode(ctx, want, why.apply); err != nil {
			return nil, err
		}
	}
	if r.keyChange, err = diffKeys(g, want, why, node); err != nil || len(r.Replace) > 0 {
		return r, err
	}
	r.execution = execution{
		Driver: d, g: g, made: &r.course, subject: cmp.Or(want.Set[g.nameKey()], g.label()),
		grace: want.Shutdown, graceArg: "its shutdown timeout", running: r.runs, noRestart: want.Restart != RestartNow,
	}
	if astray && !want.Migrate {
		r.Notef(fmt.Sprintf("Guest %q is on node %s", r.subject, g.node), "It was moved there from %s outside this project, and stays. "+
			"To move it, name another node in the files.", strings.Join(want.Nodes, " or "))
	}
	return r, r.check(ctx, node)
}

// chooseNode picks one of want's nodes.
func (d *Driver) chooseNode(ctx context.Context, want Desired, book bool) (string, error) {
	nodes, err := d.allowedNodes(ctx, want.Nodes)
	if err != nil {
		return "", err
	}
	sized := guest{config: want.Set}
	return d.choose(ctx, new(machine.Plan), nodes, bid{spec: machine.Spec{Memory: sized.memory()}, book: book})
}

// check finds the storages that the change needs on node, and refuses what the cluster could not do.
func (r *revision) check(ctx context.Context, node string) error {
	g := r.g
	var faults machine.Faults
	for _, key := range slices.Concat(r.fresh, r.moves) {
		boot := cmp.Or(g.bootDisk(), "rootfs")
		name := cmp.Or(r.home(key), g.drive(key).storage(), r.home(boot), g.drive(boot).storage())
		if r.home(key) == "" && !r.why.apply {
			// It may not be known yet.
			continue
		}
		var err error
		if r.stores[key], err = r.chooseStorage(ctx, node, name, diskContent(g.kind), false); err != nil {
			faults.Add(&machine.ArgError{Arg: key, Err: err})
		} else if disk := r.want.Disks[key]; slices.Contains(r.fresh, key) {
			faults.Add(r.checkImport(ctx, node, key, disk))
		}
	}
	if r.Migrate != nil {
		faults.Add(r.checkMigration(ctx, node))
	}
	if pool := r.want.Pool; pool != nil && *pool != g.pool && !r.hidesPool(ctx, *pool) {
		faults.Add(r.lenient(&r.Plan, r.why, r.checkPool(ctx, *pool)))
	}
	if ha := r.want.HA; ha != nil && ha.State != "" && ha.Group != "" && ha.Group != g.haEntry.Group {
		if version, err := r.release(ctx); !faults.Add(err) && version.Major >= 9 {
			faults.Add(machine.Argf("ha", "Proxmox VE 9 has rules in place of HA groups, so there is no group %q: remove it, and add the guest to a node affinity rule", ha.Group))
		}
	}
	return faults.Err()
}

// lenient makes a note, in a plan, of a fault that the same apply may mend before it matters.
func (d *Driver) lenient(plan *machine.Plan, why occasion, err error) error {
	if _, unanswered := errors.AsType[*api.Error](err); err == nil || why.apply || unanswered {
		return err
	}
	plan.Notef("This fails unless the same apply sees to it first", "%s.", strings.ToUpper(err.Error()[:1])+err.Error()[1:])
	return nil
}

// checkImport refuses a size below that of an image which is there to be measured.
func (r *revision) checkImport(ctx context.Context, node, key string, disk Disk) error {
	from := storage{name: drive{volume: disk.ImportFrom}.storage(), node: node}
	if from.name == "" || disk.Size == 0 {
		return nil
	}
	// The same apply may yet fetch it, and the import says what else is wrong.
	info, _ := api.Get[api.Object](ctx, r.api, from.path("content", disk.ImportFrom), nil)
	if least := size.Bytes(info.Int("size")); disk.Size < least {
		return tooSmall(key, "the image "+disk.ImportFrom, least.RoundUp(), disk.Size)
	}
	return nil
}

func (r *revision) checkMigration(ctx context.Context, node string) error {
	g, leaving := r.g, map[string]bool{}
	for _, key := range keysLike(g.config, volumeKey) {
		v := g.drive(key)
		if _, leaving[key] = r.leaving[key]; leaving[key] || !v.isLinked() {
			continue
		}
		here, _, err := r.storageOn(ctx, g.node, v.storage())
		if err != nil {
			return err
		}
		_, copied, err := r.storageOn(ctx, g.node, r.stores[key].name)
		if err != nil {
			return err
		} else if !here.shared && !copied {
			return machine.Argf("nodes", "it cannot go to node %s, because %s is linked to a template on %q, which only node %s has: "+
				"use a full clone, or a shared storage", node, key, v.storage(), g.node)
		}
	}
	return r.checkPassage(ctx, g, node, leaving, r.home)
}
