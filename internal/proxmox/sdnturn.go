package proxmox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/guestform/guestform/internal/proxmox/api"
)

const (
	lockPath = "/cluster/sdn/lock"
	// turnPatience is how long, in heartbeats, anyone's turn at the SDN is waited for.
	turnPatience = 18
	// lockDoubt is how long, in heartbeats, a lock that may be ours must stay unused.
	lockDoubt = 2
)

// turnMark says, in a network's record, that a process has its turn at the SDN.
// Projects take turns by these marks, since version 8 has no lock. A mark also shows
// which staged edits, and which lock, a killed process has left.
type turnMark struct {
	// Place tells the computer and folder of the process.
	Place string `json:"place"`
	Since int64  `json:"since"`
	// Staging says that the staged edits to the network's zone and vnet are the process's.
	Staging bool `json:"staging,omitempty"`
	// Lock is the token of version 9's lock. Asked says that it was free and was
	// asked for, and that the answer is not known.
	Lock  string `json:"lock,omitempty"`
	Asked bool   `json:"asked,omitempty"`
}

func (d *Driver) placeID() string {
	host, _ := os.Hostname() // the folder alone will do
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(host+" "+d.cfg.Project.RealDir())))
}

// alone runs work while nothing else in this folder is changing a network. So a
// mark from this place that work finds is a dead process's.
func (d *Driver) alone(ctx context.Context, work func() error) error {
	return d.locks.hold(ctx, "networks", func() error {
		if err := d.cfg.Project.Prepare(); err != nil {
			return err
		}
		lock := flock.New(d.cfg.Project.Path("networks.lock"))
		defer lock.Close()
		// Where the file system has no locks, the engine's is the only one.
		if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil && ctx.Err() != nil {
			return fmt.Errorf("stopped waiting for another change to a network of this project: %w", err)
		}
		return work()
	})
}

func (d *Driver) isAbandoned(mark *turnMark) bool {
	return mark.Place == d.placeID() || time.Since(time.Unix(mark.Since, 0)) > turnPatience*d.cfg.Heartbeat
}

// turn is one process's time at the SDN, for one network.
type turn struct {
	*Driver
	// n is the record as it is stored.
	n *network
}

// withTurn runs work with the SDN to itself, and with nothing staged before or after.
func (d *Driver) withTurn(ctx context.Context, n *network, work func(turn) error) error {
	t := turn{d, n}
	err := t.begin(ctx)
	if err == nil {
		err = work(t)
	}
	ctx, cancel := afterwards(ctx)
	defer cancel()
	return errors.Join(err, t.end(ctx))
}

func (t turn) mark(ctx context.Context, alter func(*turnMark)) error {
	alter(t.n.Turn)
	return t.saveRecord(ctx, *t.n)
}

// begin waits for the other projects, and clears what this one has abandoned.
func (t turn) begin(ctx context.Context) error {
	// The mark that it has may be a live process's, in a copy of the project.
	t.n.Turn = nil
	err := t.await(ctx, "another project to finish with the SDN", 2*turnPatience*t.cfg.Heartbeat, func() (bool, error) {
		if free, err := t.othersDone(ctx, false); !free || err != nil {
			return false, err
		}
		t.n.Turn = &turnMark{Place: t.placeID(), Since: time.Now().Unix()}
		if err := t.saveRecord(ctx, *t.n); err != nil {
			return false, err
		}
		// Of two that marked at once, at least one sees the other.
		if free, err := t.othersDone(ctx, true); free || err != nil {
			return free, err
		}
		return false, t.end(ctx)
	})
	if err == nil {
		err = t.lock(ctx)
	}
	if err == nil {
		err = t.checkUnstaged(ctx)
	}
	if err != nil {
		return err
	}
	return t.mark(ctx, func(m *turnMark) { m.Staging = true })
}

// othersDone reports whether nobody else has a turn. marked says that t has.
func (t turn) othersDone(ctx context.Context, marked bool) (bool, error) {
	all, _, err := t.records(ctx, time.Now())
	if err != nil {
		return false, err
	}
	all = slices.DeleteFunc(all, func(n network) bool { return n.Turn == nil || marked && n.ID == t.n.ID })
	if i := slices.IndexFunc(all, func(n network) bool { return !t.isAbandoned(n.Turn) }); i >= 0 {
		t.cfg.Progress.Step(t.n.Name, fmt.Sprintf("waiting for the apply of network %q to finish with the SDN", all[i].Name))
		return false, nil
	}
	for _, n := range all {
		if !marked && (n.ID == t.n.ID || t.cfg.Project.Owns(n.Marker)) {
			if err := (turn{t.Driver, &n}).end(ctx); err != nil {
				return false, err
			}
		}
	}
	return true, nil
}

func isLocked(err error) bool { return api.Says(err, "invalid lock token") }

// unlock releases the SDN's lock. It fails with isLocked if that has another token.
func (t turn) unlock(ctx context.Context, params api.Params) error {
	return t.api.Repeat(ctx, func() error { return t.api.Do(ctx, http.MethodDelete, lockPath, params) })
}

// lock takes version 9's lock, which keeps everyone else from staging.
func (t turn) lock(ctx context.Context) error {
	if version, err := t.release(ctx); err != nil || version.Major < 9 {
		return err
	}
	// The time that it takes to reclaim our own lock is no part of the wait for someone else's.
	return t.api.Repeat(ctx, func() error { return t.askLock(ctx) })
}

func (t turn) askLock(ctx context.Context) error {
	const what = "someone else's lock on the SDN; if nobody is using it, `pvesh delete /cluster/sdn/lock --force 1` on a node frees it"
	return t.await(ctx, what, turnPatience*t.cfg.Heartbeat, func() (bool, error) {
		// Releasing without a token changes nothing, and tells whether the lock is free.
		if err := t.unlock(ctx, nil); isLocked(err) {
			t.cfg.Progress.Step(t.n.Name, "waiting for someone else's lock on the SDN")
			return false, nil
		} else if err != nil {
			return false, err
		}
		if err := t.mark(ctx, func(m *turnMark) { m.Asked, m.Since = true, time.Now().Unix() }); err != nil {
			return false, err
		}
		token, err := api.Call[string](ctx, t.api, http.MethodPost, lockPath, nil)
		if api.IsUncertain(err) {
			return true, cmp.Or(t.reclaim(ctx), err)
		}
		failure := t.mark(ctx, func(m *turnMark) { m.Asked, m.Lock = false, token })
		switch {
		case isLocked(err):
			return false, failure
		case api.Says(err, "pending changes"):
			if err = t.checkUnstaged(ctx); err == nil {
				err = fmt.Errorf("the SDN has staged edits that %s cannot see: have whoever made them apply or undo them under Datacenter > SDN", t.api.Identity())
			}
		}
		return true, errors.Join(err, failure)
	})
}

// reclaim frees a lock whose token was lost on its way. Anyone else who had taken it
// in that instant would use it, so it is left alone once anything is staged.
func (t turn) reclaim(ctx context.Context) error {
	started := time.Now()
	err := t.await(ctx, "the lock on the SDN", 0, func() (bool, error) {
		if err := t.unlock(ctx, nil); !isLocked(err) {
			return true, err
		}
		if edits, err := t.stagedEdits(ctx); len(edits) > 0 || err != nil {
			return true, err
		} else if time.Since(started) < lockDoubt*t.cfg.Heartbeat {
			return false, nil
		}
		return true, t.unlock(ctx, api.Params{"force": "1"})
	})
	if err != nil {
		return err
	}
	return t.mark(ctx, func(m *turnMark) { m.Asked = false })
}

// end takes back whatever is still staged, and gives up the lock and the turn.
func (t turn) end(ctx context.Context) (err error) {
	mark := t.n.Turn
	if mark == nil {
		return nil
	}
	if mark.Asked {
		err = t.reclaim(ctx)
	} else if mark.Staging {
		err = t.unstage(ctx, t.n.SDN, mark.Lock)
	}
	if mark.Lock != "" {
		if failure := t.unlock(ctx, withLock(nil, mark.Lock)); !isLocked(failure) {
			err = errors.Join(err, failure)
		}
	}
	if err != nil {
		return err
	}
	t.n.Turn = nil
	return t.saveRecord(ctx, *t.n)
}

// apply puts want into force as the network's objects, and nothing else.
func (t turn) apply(ctx context.Context, want sdnObjects) error {
	lock := t.n.Turn.Lock
	t.cfg.Progress.Step(t.n.Name, "applying the SDN")
	if err := t.stage(ctx, t.n.SDN, lock, want); err != nil {
		return fmt.Errorf("cannot stage it in the SDN: %w", err)
	}
	defer t.listed.forget()
	var params api.Params
	if lock != "" {
		// The lock stays until the nodes have reloaded, which they cannot do twice at once.
		params = withLock(api.Params{"release-lock": "0"}, lock)
	}
	return t.api.Repeat(ctx, func() error {
		if err := t.awaitReload(ctx); err != nil {
			return err
		}
		if err := t.checkUnstaged(ctx, t.n.SDN); err != nil {
			return err
		}
		if err := t.api.Run(ctx, http.MethodPut, "/cluster/sdn", params); err != nil {
			return fmt.Errorf("cannot apply the SDN: %w", err)
		}
		now, err := t.readObjects(ctx, t.n.SDN, runningView, time.Now())
		if err == nil && !now.satisfies(want) {
			err = errors.New("the SDN was applied without it, so someone undid its staged edits meanwhile: apply again")
		}
		return errors.Join(err, t.awaitReload(ctx))
	})
}
