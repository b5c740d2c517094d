package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/size"
)

// A base image is the volume "guestform-base-DIGEST.FORMAT". Volumes have no
// metadata and cannot be renamed, so two empty ones beside it carry its status:
// ".partial" while it is being uploaded, and ".pin-TOKEN" for each
// guestform_image that keeps it.
const (
	basePrefix    = "guestform-base-"
	partialSuffix = ".partial"
	pinInfix      = ".pin-"
	digestPrefix  = "sha256:"
	// staleUpload is how long another process's upload may stand still.
	staleUpload = 30 * time.Second
)

// base is a whole base image.
type base struct {
	volume
	digest string
}

// digestIn returns the digest that an image id names.
func digestIn(source string) (string, bool) {
	return strings.CutPrefix(strings.ToLower(source), digestPrefix)
}

// cutBase returns what follows the prefix in the name of a base image or its flags.
func cutBase(name string) (string, bool) { return strings.CutPrefix(name, basePrefix) }

// findBase looks for a whole base image in every pool.
func (c *conn) findBase(ctx context.Context, digest string) (base, bool, error) {
	pools, err := c.listPools()
	if err != nil {
		return base{}, false, err
	}
	for _, p := range pools {
		if b, found, err := c.baseIn(ctx, p, digest); found || err != nil {
			return b, found, err
		}
	}
	return base{}, false, nil
}

func (c *conn) baseIn(ctx context.Context, p pool, digest string) (base, bool, error) {
	if !p.active || !p.holdsFiles() {
		return base{}, false, nil
	}
	for _, format := range []string{formatQCOW2, formatRaw, formatTar} {
		ref := p.ref(basePrefix + digest + "." + format)
		if _, found, err := c.listed(p, ref.Name); err != nil {
			return base{}, false, err
		} else if !found {
			continue
		}
		// In this order: an upload makes the flag before the image.
		if _, partial, err := c.listed(p, basePrefix+digest+partialSuffix); partial || err != nil {
			return base{}, false, err
		}
		v, err := c.openVolume(ctx, ref)
		if format == formatTar {
			// libvirt knows no such format.
			v.file.format = format
		}
		if err == nil && v.file.format != format {
			// libvirt takes an upload for raw bytes until it probes it again.
			if err = c.refresh(ctx, p); err == nil {
				v, err = c.openVolume(ctx, ref)
			}
		}
		if errors.Is(err, machine.ErrNotFound) {
			return base{}, false, nil
		} else if err == nil && v.file.format != format {
			err = fmt.Errorf("base image %s is damaged: it is no longer %s. Delete that volume if no machine uses it", ref, format)
		}
		return base{volume: v, digest: digest}, err == nil, err
	}
	return base{}, false, nil
}

// located is an image on the hypervisor, or else on this computer.
type located struct {
	digest      string
	virtualSize size.Bytes
	base        *base
	local       image.Image
}

func (c *conn) imageRequest(source, checksum string, kind machine.Kind) image.Request {
	return image.Request{Source: source, Checksum: checksum, Arch: c.host.imageArch(), Root: kind == machine.Container}
}

// locate finds an image. With fetch it downloads if need be, reporting as
// subject; without, it gives the zero value for an image that needs a download.
func (c *conn) locate(ctx context.Context, req image.Request, fetch bool, subject string) (located, error) {
	if req.Source == machine.UnknownImage {
		return located{}, fmt.Errorf(`%q stands for the unknown image of an imported machine: name a real one, such as "debian:13"`, req.Source)
	}
	if digest, isID := digestIn(req.Source); isID {
		if b, found, err := c.findBase(ctx, digest); found || err != nil {
			return located{digest: digest, virtualSize: b.capacity, base: &b}, cmp.Or(err, req.Suits(image.Format(b.file.format)))
		}
	}
	if err := c.cfg.Images.Check(req); err != nil {
		return located{}, err
	}
	var img image.Image
	var err error
	if fetch {
		img, err = c.cfg.Images.Fetch(ctx, req, func(p image.Progress) {
			c.cfg.Progress.Send(progress.Event{Subject: subject, Text: p.Stage + " the image", Bytes: p.Done, Total: p.Total})
		})
		if img.Warning != "" {
			c.notify(subject, img.Warning)
		}
	} else {
		img, _, err = c.cfg.Images.Peek(ctx, req)
	}
	return located{digest: img.Digest, virtualSize: size.Bytes(img.VirtualSize), local: img}, err
}

// ensureBase returns the base image for img, uploading it to p unless the
// hypervisor has it. The caller holds c.bases.
func (c *conn) ensureBase(ctx context.Context, p pool, img located, subject string) (base, error) {
	c.cfg.Progress.Step(subject, "preparing the base image")
	// A fleet's machines look side by side. Only an upload keeps the others out.
	lock := c.locks.get("base " + img.digest)
	lock.RLock()
	b, found, err := c.findBase(ctx, img.digest)
	if lock.RUnlock(); found || err != nil {
		return b, err
	}
	lock.Lock()
	defer lock.Unlock()
	for {
		if b, found, err := c.findBase(ctx, img.digest); found || err != nil {
			return b, err
		}
		if img.base != nil {
			return base{}, fmt.Errorf("base image %s was deleted during the apply: apply again", img.base.ref())
		}
		if err := c.heavy(ctx, p, subject, func() error { return c.uploadOrWait(ctx, p, img.local, subject) }); err != nil {
			return base{}, fmt.Errorf("cannot put the image in pool %q: %w", p.name, err)
		}
	}
}

// uploadOrWait uploads img, or waits for the end of another process's upload.
// Creating the ".partial" flag is the lock, and its size says who holds it.
func (c *conn) uploadOrWait(ctx context.Context, p pool, img image.Image, subject string) (err error) {
	target, nonce := p.ref(basePrefix+img.Digest+"."+string(img.Format)), size.Bytes(1+rand.IntN(1<<20))
	flag := flagOf(target)
	entry, err := c.cfg.Project.Note(owner.Upload, target.String(), c.URL(), strconv.Itoa(int(nonce)))
	if err != nil {
		return err
	}
	defer func() {
		if err == nil || c.DiscardUpload(context.WithoutCancel(ctx), entry) == nil {
			err = errors.Join(err, c.cfg.Project.Forget(entry.Token))
		}
	}()
	handle, err := c.rpc.StorageVolCreateXML(p.handle, volumeXML(flag.Name, formatRaw, privateMode, nonce, nil), 0)
	if err != nil {
		if _, other := c.lookupVolume(ctx, flag); other == nil || isCode(err, virt.ErrStorageVolExist) {
			return c.awaitUpload(ctx, p, flag, target, subject)
		}
		return err
	}
	// One that is there is whole: its upload ended before we took the flag.
	if _, err = c.lookupVolume(ctx, target); errors.Is(err, machine.ErrNotFound) {
		if err := c.upload(ctx, p, target.Name, img, subject); err != nil {
			return err
		}
		err = nil
	}
	if held, _ := c.fileSize(handle); held != int64(nonce) {
		// Another process took this upload for dead, or the connection is lost.
		return err
	}
	return errors.Join(err, c.deleteVolume(context.WithoutCancel(ctx), flag))
}

// flagOf returns the flag that says that a base image is not whole.
func flagOf(target volumeRef) volumeRef {
	return volumeRef{Pool: target.Pool, Name: strings.TrimSuffix(target.Name, path.Ext(target.Name)) + partialSuffix}
}

// DiscardUpload implements machine.Images. The entry's name is the base image, and
// its id the size of the flag.
func (d *Driver) DiscardUpload(ctx context.Context, upload owner.Entry) error {
	c, err := d.connect(ctx)
	if err != nil {
		return err
	}
	target, err := parseVolumeID(upload.Name)
	if err != nil {
		return err
	}
	handle, err := c.lookupVolume(ctx, flagOf(target))
	if errors.Is(err, machine.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if held, err := c.fileSize(handle); err != nil || strconv.FormatInt(held, 10) != upload.ID {
		return err
	}
	return c.clearUpload(ctx, target)
}

// clearUpload removes an upload that has died. If disks depend on the image, it
// was whole before the flag was taken.
func (c *conn) clearUpload(ctx context.Context, target volumeRef) error {
	p, err := c.lookupPool(target.Pool)
	if err != nil {
		return err
	}
	users, err := c.takeCensus(ctx, false)
	if err == nil && len(users[p.path(target.Name)]) == 0 {
		err = c.deleteVolume(ctx, target)
	}
	if err != nil {
		return err
	}
	return c.deleteVolume(ctx, flagOf(target))
}

// awaitUpload returns once flag is gone, clearing away an upload that has died.
func (c *conn) awaitUpload(ctx context.Context, p pool, flag, target volumeRef, subject string) error {
	c.cfg.Progress.Step(subject, "waiting for another upload of the image")
	var written uint64
	moved := time.Now()
	_, err := poll(ctx, 24*time.Hour, func() (bool, error) {
		if _, waiting, err := c.listed(p, flag.Name); !waiting {
			return true, err
		}
		if handle, found, _ := c.listed(p, target.Name); found {
			if _, _, now, err := c.rpc.StorageVolGetInfo(handle); err == nil && now != written {
				written, moved = now, time.Now()
			}
		}
		if time.Since(moved) < staleUpload {
			return false, nil
		}
		return true, c.clearUpload(ctx, target)
	})
	return err
}

func (c *conn) upload(ctx context.Context, p pool, name string, img image.Image, subject string) error {
	file, err := os.Open(img.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	before, err := file.Stat()
	if err != nil {
		return err
	}
	extents, err := image.DataExtents(file, img.FileSize)
	if err != nil {
		return err
	}
	// A session's daemon is not root, and could not write to a read-only file.
	mode := "0444"
	if c.cfg.Target.Session() {
		mode = "0644"
	}
	handle, err := c.rpc.StorageVolCreateXML(p.handle, volumeXML(name, formatRaw, mode, size.Bytes(img.FileSize), nil), 0)
	if err != nil {
		return err
	}
	meter := &meter{sink: c.cfg.Progress, event: progress.Event{Subject: subject, Text: "uploading the image"}}
	for _, extent := range extents {
		meter.event.Total += extent.Length
	}
	for _, extent := range extents {
		part := io.TeeReader(io.NewSectionReader(file, extent.Offset, extent.Length), meter)
		if err := c.streams.upload(ctx, handle, part, extent.Offset, extent.Length); err != nil {
			return err
		}
	}
	after, err := file.Stat()
	if err == nil && (after.Size() != img.FileSize || !after.ModTime().Equal(before.ModTime())) {
		err = fmt.Errorf("%s changed while it was being uploaded: apply again once it is complete", img.Path)
	}
	return err
}

// meter reports the bytes written to it.
type meter struct {
	sink  progress.Sink
	event progress.Event
}

func (m *meter) Write(p []byte) (int, error) {
	m.event.Bytes += int64(len(p))
	m.sink.Send(m.event)
	return len(p), nil
}
