package libvirt

import (
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

// PlanImage implements machine.Images.
func (d *Driver) PlanImage(ctx context.Context, spec machine.ImageSpec) (string, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return "", err
	}
	if err := c.checkForeignImage(spec); err != nil {
		return "", err
	}
	if _, err := c.choosePool(spec.Storage); err != nil {
		return "", err
	}
	req := c.imageRequest(spec.Source, spec.Checksum, spec.Kind)
	img, err := c.locate(ctx, req, false, "")
	if err != nil {
		return "", &machine.ArgError{Arg: "source", Err: err}
	}
	if img.digest == "" || !c.cfg.Images.Settled(req) {
		return "", nil
	}
	return machine.ImageID(img.digest), nil
}

// PinImage implements machine.Images.
func (d *Driver) PinImage(ctx context.Context, spec machine.ImageSpec, pin string) (machine.Image, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return machine.Image{}, err
	}
	if err := c.checkForeignImage(spec); err != nil {
		return machine.Image{}, err
	}
	subject := "image " + path.Base(image.Redact(spec.Source))
	img, err := c.locate(ctx, c.imageRequest(spec.Source, spec.Checksum, spec.Kind), true, subject)
	var pinned machine.Image
	if err == nil {
		pinned, err = c.pin(ctx, spec.Storage, img, pin, subject)
	}
	c.cfg.Progress.Finish(subject, "ready", err == nil)
	return pinned, err
}

func (c *conn) pin(ctx context.Context, storage string, img located, pin, subject string) (machine.Image, error) {
	p, err := c.usePool(storage)
	if err != nil {
		return machine.Image{}, err
	}
	c.bases.RLock()
	defer c.bases.RUnlock()
	b, err := c.ensureBase(ctx, p, img, subject)
	if err != nil {
		return machine.Image{}, err
	}
	if p, err = c.lookupPool(b.handle.Pool); err != nil {
		return machine.Image{}, err
	}
	name := basePrefix + b.digest + pinInfix + pin
	if _, pinned, _ := c.listed(p, name); !pinned {
		if err := c.createFile(ctx, p, name, nil); err != nil {
			return machine.Image{}, err
		}
	}
	return c.describeBase(b)
}

// GetImage implements machine.Images.
func (d *Driver) GetImage(ctx context.Context, id string) (machine.Image, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return machine.Image{}, err
	}
	digest, _ := machine.DigestIn(id)
	b, found, err := c.findBase(ctx, digest)
	if err != nil {
		return machine.Image{}, err
	} else if !found {
		return machine.Image{}, fmt.Errorf("image %s: %w", id, machine.ErrNotFound)
	}
	return c.describeBase(b)
}

func (c *conn) describeBase(b base) (machine.Image, error) {
	length, err := c.fileSize(b.handle)
	kind := machine.VM
	if b.file.format == formatTar {
		kind = machine.Container
	}
	return machine.Image{
		ID: machine.ImageID(b.digest), Storage: b.handle.Pool, Path: b.file.path, Format: b.file.format,
		FileSize: size.Bytes(length), VirtualSize: b.capacity, Kind: kind,
	}, err
}

// UnpinImage implements machine.Images.
func (d *Driver) UnpinImage(ctx context.Context, id, pin string) error {
	c, err := d.connect(ctx)
	if err != nil {
		return err
	}
	digest, _ := machine.DigestIn(id)
	pools, err := c.listPools()
	if err != nil {
		return err
	}
	for _, p := range pools {
		name := basePrefix + digest + pinInfix + pin
		if _, found, _ := c.listed(p, name); found {
			if err := c.deleteVolume(ctx, p.ref(name)); err != nil {
				return err
			}
		}
	}
	_, err = c.prune(ctx, func(b base) bool { return b.digest == digest })
	return err
}

// ListImages implements machine.Images.
func (d *Driver) ListImages(ctx context.Context) ([]machine.Image, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	bases, pins, err := c.listBases(ctx)
	if err != nil {
		return nil, err
	}
	images := make([]machine.Image, len(bases))
	for i, b := range bases {
		if images[i], err = c.describeBase(b); err != nil {
			return nil, err
		}
		images[i].Pins = pins[b.digest]
	}
	return images, nil
}

// PruneImages implements machine.Images.
func (d *Driver) PruneImages(ctx context.Context) ([]machine.Image, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	return c.prune(ctx, func(base) bool { return true })
}

// listBases returns the whole base images, and the pins of each digest.
func (c *conn) listBases(ctx context.Context) (bases []base, pins map[string][]string, err error) {
	pins = map[string][]string{}
	pools, err := c.listPools()
	if err != nil {
		return nil, nil, err
	}
	for _, p := range pools {
		if !p.active || !p.holdsFiles() {
			continue
		}
		handles, _, err := c.rpc.StoragePoolListAllVolumes(p.handle, 1, 0)
		if err != nil {
			return nil, nil, fmt.Errorf("cannot list the volumes of pool %q: %w", p.name, err)
		}
		for _, handle := range handles {
			name, ours := cutBase(handle.Name)
			digest, suffix, _ := strings.Cut(name, ".")
			switch {
			case !ours:
			case strings.HasPrefix("."+suffix, pinInfix):
				pins[digest] = append(pins[digest], strings.TrimPrefix("."+suffix, pinInfix))
			case suffix == formatQCOW2 || suffix == formatRaw || suffix == formatTar:
				b, whole, err := c.baseIn(ctx, p, digest)
				if err != nil {
					return nil, nil, err
				} else if whole {
					bases = append(bases, b)
				}
			}
		}
	}
	return bases, pins, nil
}

// prune removes the chosen base images that nothing needs.
func (c *conn) prune(ctx context.Context, chosen func(base) bool) ([]machine.Image, error) {
	c.bases.Lock()
	defer c.bases.Unlock()
	bases, pins, err := c.listBases(ctx)
	if err != nil {
		return nil, err
	}
	users, err := c.takeCensus(ctx, true)
	if err != nil {
		return nil, err
	}
	var removed []machine.Image
	for _, b := range bases {
		if !chosen(b) || len(pins[b.digest]) > 0 || len(users[b.file.path]) > 0 {
			continue
		}
		img, err := c.describeBase(b)
		if err == nil {
			err = c.deleteVolume(ctx, b.ref())
		}
		if err != nil {
			return removed, err
		}
		removed = append(removed, img)
	}
	return removed, nil
}
