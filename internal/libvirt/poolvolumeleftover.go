package libvirt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/size"
)

func (r volumeRef) claim() string { return owner.VolumeClaim(r.Pool, r.Name) }

func (c *conn) isUnfinished(ctx context.Context, v PoolVolume) (bool, error) {
	if v.Size <= headLength || !SameFormat(v.Format, formatRaw) {
		return false, nil
	}
	var head bytes.Buffer
	err := c.streams.run(ctx, func(rpc *virt.Libvirt) error {
		return rpc.StorageVolDownload(v.handle, &head, 0, uint64(len(unfinishedSign)), 0)
	})
	if err != nil {
		return false, fmt.Errorf("cannot read volume %s: %w", v.ref(), err)
	}
	return head.String() == unfinishedSign, nil
}

func (c *conn) checkWhole(ctx context.Context, v PoolVolume) error {
	unfinished, err := c.isUnfinished(ctx, v)
	if unfinished {
		return fmt.Errorf("volume %s is an upload that has not finished. If no other apply is still at it, delete it with: virsh vol-delete --pool %s %s", v.ref(), v.Pool, v.Name)
	}
	return err
}

// fate is what becomes of a volume that has the name of a new one.
type fate int

const (
	strangers fate = iota
	// debris was half made by an apply in this folder.
	debris
	// mislaid was made whole by one, just as it is wanted now.
	mislaid
)

// judgeLeftover takes a volume for a stranger's unless a claim and the volume agree.
// partial says that want is not all known yet.
func (c *conn) judgeLeftover(ctx context.Context, v PoolVolume, want VolumeSpec, partial bool) (fate, error) {
	claim, claimed, err := c.cfg.Project.Claim(c.URL(), v.ref().claim())
	switch {
	case err != nil:
		return strangers, err
	case !claimed || claim.Finished:
		if err := c.checkWhole(ctx, v); err != nil {
			return strangers, &machine.ArgError{Arg: VolumeName, Err: err}
		} else if claimed && (partial || claim.Traits == traitsOf(want)) {
			return mislaid, nil
		}
		return strangers, nil
	}
	unfinished, err := c.isUnfinished(ctx, v)
	if err != nil || !unfinished && !untouchedSince(v, claim.Started) {
		return strangers, err
	}
	if users, err := c.usersOf(ctx, v); err != nil || len(users) > 0 {
		return strangers, err
	}
	return debris, nil
}

// untouchedSince reports whether v was last written just after start, and holds next to nothing.
func untouchedSince(v PoolVolume, start time.Time) bool {
	def, err := xmldoc.Parse(v.XML)
	if err != nil || def.FindElement("target/timestamps/mtime") == nil {
		return false
	}
	seconds, _ := strconv.ParseFloat(def.FindElement("target/timestamps/mtime").Text(), 64)
	age := time.Unix(int64(seconds), 0).Sub(start)
	return v.Allocation <= size.MiB && age > -2*time.Second && age < time.Minute
}

// clearLeftover frees want's name of debris, or returns the volume that was mislaid.
func (c *conn) clearLeftover(ctx context.Context, p pool, want VolumeSpec) (PoolVolume, error) {
	_, found, err := c.listed(p, want.Name)
	if !found {
		return PoolVolume{}, err
	}
	v, err := c.findPoolVolume(ctx, VolumeID{Pool: p.name, Name: want.Name})
	if errors.Is(err, machine.ErrNotFound) {
		return PoolVolume{}, nil
	} else if err != nil {
		return v, err
	}
	fate, err := c.judgeLeftover(ctx, v, want, false)
	_, twin := c.storage.made.Load(v.ref())
	switch {
	case err != nil:
		return v, err
	case twin || fate == strangers:
		return v, &machine.ArgError{Arg: VolumeName, Err: c.holderOf(v)}
	case fate == debris:
		return PoolVolume{}, c.deleteVolume(ctx, v.ref())
	}
	return v, nil
}
