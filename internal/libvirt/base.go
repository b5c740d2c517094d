package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/machine"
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
)

// base is a whole base image.
type base struct {
	volume
	digest string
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
	if digest, isID := machine.DigestIn(req.Source); isID {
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
