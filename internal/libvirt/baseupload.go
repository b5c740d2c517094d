package libvirt

import (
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

// staleUpload is how long another process's upload may stand still.
const staleUpload = 30 * time.Second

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
