package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/size"
)

const (
	templatePrefix = "template:"
	// imageArch is the only architecture that Proxmox VE runs on.
	imageArch = "amd64"
)

var sha256Sum = regexp.MustCompile(`^(?:sha256:)?([0-9a-f]{64})$`)

// source is what a machine is made from: a template of the user's, a container's
// archive, or a disk image. It is zero for an image that has yet to be downloaded.
type source struct {
	template *guest
	archive  archive

	request image.Request
	digest  string
	// local is the image on this computer, if it is.
	local image.Image
	// nodeFetches says that a node can download and verify the image itself.
	nodeFetches bool

	// size is the least that a machine's disk can be, if that is known.
	size size.Bytes
}

// content is the same for two sources that give the same machine.
func (s source) content() string {
	switch {
	case s.template != nil:
		return templatePrefix + s.template.handle
	case s.digest != "":
		return machine.ImageID(s.digest)
	}
	return s.archive.file
}

// locate finds an image. With fetch it downloads if need be, reporting as subject.
func (d *Driver) locate(ctx context.Context, spec machine.ImageSpec, fetch bool, subject string) (src source, err error) {
	if spec.Source == machine.UnknownImage {
		return src, fmt.Errorf(`%q stands for the unknown image of an imported machine: name a real one, such as "debian:13"`, spec.Source)
	}
	if strings.HasPrefix(strings.ToLower(spec.Source), templatePrefix) {
		return d.locateTemplate(ctx, spec.Source[len(templatePrefix):], spec.Kind)
	}
	if spec.Kind == machine.Container {
		src.archive, err = d.locateArchive(ctx, spec)
		return src, err
	}
	src.request = image.Request{Source: spec.Source, Checksum: spec.Checksum, Arch: imageArch}
	if digest, isID := machine.DigestIn(spec.Source); isID {
		all, err := d.listTemplates(ctx, lately())
		if err != nil {
			return src, err
		}
		if i := slices.IndexFunc(all, func(t template) bool { return t.image.Digest == digest }); i >= 0 {
			// With the bytes at hand, other nodes get a template of their own.
			src.local, _, _ = d.cfg.Images.Peek(ctx, src.request)
			src.digest, src.size = digest, all[i].drive(all[i].bootDisk()).size()
			return src, nil
		}
	}
	if err := d.cfg.Images.Check(src.request); err != nil {
		return src, err
	}
	var held bool
	if src.local, held, err = d.cfg.Images.Peek(ctx, src.request); err != nil {
		return src, err
	}
	if sum := sha256Sum.FindStringSubmatch(strings.ToLower(spec.Checksum)); !held && sum != nil && isPlainQCOW2(spec.Source) {
		src.digest, src.nodeFetches = sum[1], true
		return src, nil
	}
	if fetch {
		src.local, err = d.fetch(ctx, src.request, subject)
	}
	src.digest, src.size = src.local.Digest, size.Bytes(src.local.VirtualSize)
	return src, err
}

// isPlainQCOW2 reports whether source is a URL that is safe to show in a node's
// task log, of a file that a node would not have to unpack.
func isPlainQCOW2(source string) bool {
	u, err := url.Parse(source)
	return err == nil && isWeb(u) && u.User == nil && u.RawQuery == "" && strings.HasSuffix(u.Path, ".qcow2")
}

func isWeb(u *url.URL) bool { return u.Scheme == "https" || u.Scheme == "http" }

func (d *Driver) fetch(ctx context.Context, req image.Request, subject string) (image.Image, error) {
	img, err := d.cfg.Images.Fetch(ctx, req, func(p image.Progress) {
		d.cfg.Progress.Send(progress.Event{Subject: subject, Text: p.Stage + " the image", Bytes: p.Done, Total: p.Total})
	})
	if img.Warning != "" {
		d.cfg.Progress.Send(progress.Event{Kind: progress.Notice, Subject: subject, Text: img.Warning})
	}
	return img, err
}

func (d *Driver) locateTemplate(ctx context.Context, idOrName string, kind machine.Kind) (source, error) {
	t, err := d.original(templatePrefix+idOrName, func() (*guest, error) { return d.lookUp(ctx, idOrName, true) })
	switch {
	case errors.Is(err, machine.ErrNotFound):
		return source{}, fmt.Errorf(`the cluster has no template %q: check its id or name, or use an image such as "debian:13"`, idOrName)
	case err != nil:
		return source{}, err
	case t.kind != kind:
		return source{}, fmt.Errorf("template %d makes a %s: set kind = %[2]q", t.vmid, t.kind)
	case t.bootDisk() == "":
		return source{}, fmt.Errorf("template %d has no disk to boot from: add one, or use another image", t.vmid)
	}
	return source{template: t, size: t.drive(t.bootDisk()).size()}, nil
}
