package libvirt

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/size"
	"github.com/guestform/guestform/internal/wording"
)

// A volume has no metadata, and cannot be renamed. So an upload starts by writing
// unfinishedSign where the file's head belongs, and ends with the head. Until then
// nothing can take the volume for an image, on any computer.
const (
	unfinishedSign = "guestform v1: this upload has not finished\n"
	headLength     = 64 << 10
)

// content is what a new volume is filled with.
type content struct {
	io.ReaderAt
	length  int64
	format  string
	holds   size.Bytes
	extents []image.Extent
	// done reports a source that has changed meanwhile.
	done func() error
}

func (c *conn) openContent(ctx context.Context, want VolumeSpec) (content, error) {
	if want.Data != nil {
		return content{ReaderAt: bytes.NewReader(want.Data), length: int64(len(want.Data)), format: formatRaw, done: func() error { return nil }}, nil
	}
	file, err := c.cfg.Images.OpenAsIs(ctx, want.Source, func(p image.Progress) {
		c.cfg.Progress.Send(progress.Event{Subject: want.Name, Text: p.Stage, Bytes: p.Done, Total: p.Total})
	})
	if err != nil {
		return content{}, &machine.ArgError{Arg: VolumeSource, Err: err}
	}
	from := content{ReaderAt: file, length: file.Size, format: file.Format, holds: size.Bytes(file.VirtualSize)}
	before, err := file.Stat()
	if err == nil {
		from.extents, err = image.DataExtents(file.File, file.Size)
	}
	if err = cmp.Or(err, checkContent(want, from.format, from.holds)); err != nil {
		return content{}, errors.Join(err, file.Close())
	}
	from.done = func() error {
		defer file.Close()
		if after, err := file.Stat(); err == nil && (after.Size() != file.Size || !after.ModTime().Equal(before.ModTime())) {
			return fmt.Errorf("%s changed while it was being uploaded: apply again once it is complete", image.Redact(want.Source))
		}
		return nil
	}
	return from, nil
}

// CreatePoolVolume makes a volume. It has a key as soon as it is whole, even with an error.
func (d *Driver) CreatePoolVolume(ctx context.Context, want VolumeSpec) (v PoolVolume, notes []machine.Note, err error) {
	c, err := d.connect(ctx)
	if err = cmp.Or(err, checkVolumeSpec(VolumeChange{Want: want})); err != nil {
		return v, nil, err
	}
	p, err := c.poolNamed(want.Pool)
	if err != nil {
		return v, nil, err
	}
	defer c.locks.lock("volume " + want.ref().String())()
	var plan machine.Plan
	if v, err = c.clearLeftover(ctx, p, want); err != nil {
		return PoolVolume{}, nil, err
	} else if v.Key != "" {
		plan.Notef("A volume is back in the state", "An earlier apply in this folder made %s just as it is asked for now, and the state did not have it. It is kept as it is.", v.ref())
	} else if v, err = c.makeVolume(ctx, p, want); err != nil {
		return v, nil, err
	}
	if want.hasContent() && want.Size > v.Size {
		if err = c.growVolume(ctx, v.ref(), want.Size); err == nil {
			v, err = c.checkGrown(v, want.Size)
		}
	}
	c.storage.made.Store(v.ref(), true)
	if _, replaces := c.storage.gone.LoadAndDelete(v.Path); replaces && err == nil {
		err = c.handBack(ctx, v, &plan)
	}
	return v, plan.Notes, err
}

// poolNamed returns a running pool. Only "default" is made if it is missing.
func (c *conn) poolNamed(name string) (pool, error) {
	p, err := c.lookupPool(name)
	if !errors.Is(err, machine.ErrNotFound) {
		if err != nil {
			return p, err
		}
		return c.ensurePool(p)
	}
	if name == defaultPool {
		if p, err = c.choosePool(""); err == nil && p.name == name {
			return c.ensurePool(p)
		}
	}
	pools, err := c.listPools()
	var names []string
	for _, other := range pools {
		names = append(names, other.name)
	}
	return p, cmp.Or(err, machine.Argf(VolumePool, "%s has no storage pool %q (it has: %s). Name one of those; or, if a libvirt_pool "+
		"of these files makes it, write pool = libvirt_pool.NAME.name", c.URL(), name, wording.ListOrNone(names)))
}

func traitsOf(want VolumeSpec) string {
	data, _ := json.Marshal(want) // plain fields cannot fail
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

// makeVolume leaves a whole volume or none, unless it is cut off from the host.
func (c *conn) makeVolume(ctx context.Context, p pool, want VolumeSpec) (v PoolVolume, err error) {
	from := content{done: func() error { return nil }}
	if want.hasContent() {
		if from, err = c.openContent(ctx, want); err != nil {
			return v, err
		}
	}
	if from.length > int64(maxSeed) {
		// Before the volume is made: until it has its unfinishedSign, it looks like a whole image of zeros.
		done, err := c.awaitTurn(ctx, p, want.Name)
		if err != nil {
			return v, errors.Join(err, from.done())
		}
		defer done()
	}
	text, err := c.newVolumeXML(ctx, p, want, from.length)
	claim := owner.Claim{URL: c.URL(), Name: want.ref().claim(), Started: time.Now(), Traits: traitsOf(want)}
	if err == nil {
		err = c.cfg.Project.SaveClaim(claim)
	}
	if err != nil {
		return v, errors.Join(err, from.done())
	}
	handle, err := c.rpc.StorageVolCreateXML(p.handle, text, 0)
	if err != nil {
		return v, errors.Join(c.explainRefusal(ctx, want, err), from.done())
	}
	if want.hasContent() {
		err = c.fill(ctx, handle, from, p.holdsFiles())
	}
	if err = errors.Join(err, from.done()); err == nil && want.hasContent() && !SameFormat(from.format, formatRaw) {
		// libvirt takes an upload for raw bytes until it probes it again.
		err = c.refresh(ctx, p)
	}
	if err == nil {
		v, err = c.describePoolVolume(handle)
	}
	if err != nil {
		if c.deleteVolume(context.WithoutCancel(ctx), want.ref()) == nil {
			_ = c.cfg.Project.DropClaim(claim.URL, claim.Name)
		}
		return PoolVolume{}, err
	}
	c.noteOverlay(v)
	claim.Finished = true
	return v, c.cfg.Project.SaveClaim(claim)
}

func (c *conn) explainRefusal(ctx context.Context, want VolumeSpec, refusal error) error {
	if isAnswer(refusal) {
		_ = c.cfg.Project.DropClaim(c.URL(), want.ref().claim())
		if other, err := c.findPoolVolume(ctx, VolumeID{Pool: want.Pool, Name: want.Name}); err == nil {
			return &machine.ArgError{Arg: VolumeName, Err: cmp.Or(c.checkWhole(ctx, other), error(c.holderOf(other)))}
		}
	}
	return fmt.Errorf("cannot create volume %s: %w", want.ref(), refusal)
}

// newVolumeXML describes want. One that gets content starts as that many raw bytes.
func (c *conn) newVolumeXML(ctx context.Context, p pool, want VolumeSpec, length int64) (string, error) {
	def := detailsOf(want)
	drop(def, "name", "key", "capacity", "allocation", "physical", "backingStore")
	add(def, "name").SetText(want.Name)
	capacity, format := want.Size, want.Format
	if want.hasContent() {
		if capacity, format = size.Bytes(length), formatRaw; !p.holdsFiles() || want.Seed {
			capacity = max(capacity, want.Size)
		}
	} else if want.Base != (VolumeID{}) {
		base, holds, err := c.backingOf(ctx, want)
		if err != nil {
			return "", err
		} else if p.holdsFiles() && SameFormat(cmp.Or(format, formatRaw), formatRaw) {
			return "", machine.Argf(VolumeFormat, `a raw volume cannot be an overlay: set its format to "qcow2"`)
		}
		capacity = cmp.Or(capacity, holds)
		store := add(def, "backingStore")
		add(store, "path").SetText(base.path)
		add(store, "format", "type", base.format)
	}
	add(def, "capacity", "unit", "bytes").SetText(strconv.FormatInt(int64(capacity), 10))
	if p.holdsFiles() {
		add(def, "allocation", "unit", "bytes").SetText("0")
	}
	target := child(def, "target")
	if drop(target, "format", "path"); format != "" {
		add(target, "format", "type", format)
	}
	if want.Restyle != nil {
		return want.Restyle(render(def))
	}
	return render(def), nil
}

// fill uploads from. In a sparse volume, what is never written reads as zeros.
func (c *conn) fill(ctx context.Context, handle virt.StorageVol, from content, sparse bool) error {
	meter := &meter{sink: c.cfg.Progress, event: progress.Event{Subject: handle.Name, Text: "uploading"}}
	send := func(offset, end int64) error {
		if offset >= end {
			return nil
		}
		var part io.Reader = io.NewSectionReader(from, offset, end-offset)
		if from.length > int64(size.MiB) {
			part = io.TeeReader(part, meter)
		}
		return c.streams.upload(ctx, handle, part, offset, end-offset)
	}
	if !sparse || from.extents == nil {
		from.extents = []image.Extent{{Length: from.length}}
	}
	for _, extent := range from.extents {
		meter.event.Total += extent.Length
	}
	var err error
	if from.length > headLength {
		err = c.streams.upload(ctx, handle, strings.NewReader(unfinishedSign), 0, int64(len(unfinishedSign)))
		for _, extent := range from.extents {
			if err == nil {
				err = send(max(extent.Offset, headLength), extent.Offset+extent.Length)
			}
		}
	}
	if err == nil {
		err = send(0, min(from.length, headLength))
	}
	if meter.event.Bytes > 0 {
		c.cfg.Progress.Finish(handle.Name, "uploaded", err == nil)
	}
	if err != nil {
		return fmt.Errorf("cannot write volume %s/%s; check that its pool has room: %w", handle.Pool, handle.Name, err)
	}
	return nil
}
