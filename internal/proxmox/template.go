package proxmox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// An image's template takes an id that follows from the image and the storage.
// Everyone who wants it tries the same id, so exactly one of them makes it, and
// the ids stay clear of those that people choose.
const (
	templateIDs     = 9_000_000
	templateIDCount = 100_000
	templateProbes  = 20

	imageMarkerVersion = 1
	templateDisk       = "scsi0"
	// missedHeartbeats is when whoever waits for a template takes over from its builder.
	missedHeartbeats = 4
)

var (
	baseVolume = regexp.MustCompile(`[:/]base(vol)?-\d+-[^/]*$`)
	nonName    = regexp.MustCompile(`[^a-z0-9]+`)
)

// imageMarker is in the description of an image's template.
type imageMarker struct {
	Version int `json:"version"`
	// Template is its own VMID, which a clone does not share.
	Template int    `json:"template"`
	Digest   string `json:"digest"`
	// Scope is that of the storage it was made for.
	Scope    string `json:"scope"`
	Format   string `json:"format,omitempty"`
	FileSize int64  `json:"file_size,omitempty"`
	// Pins are the tokens of the guestform_image resources that keep it.
	Pins []string `json:"pins,omitempty"`
	// Builder is the token of whoever is making it, and Beat counts its heartbeats.
	Builder string `json:"builder,omitempty"`
	Beat    int    `json:"beat,omitempty"`
}

// template is a guest that holds an image, or is on its way to.
type template struct {
	*guest
	image imageMarker
}

func asTemplate(g *guest) (template, bool) {
	t := template{guest: g}
	_, data := splitDescription(g.config["description"])
	err := json.Unmarshal([]byte(data), &t.image)
	return t, err == nil && t.image.Version == imageMarkerVersion && t.image.Template == g.vmid
}

// amend changes the marker of the template that g is.
func (d *Driver) amend(ctx context.Context, g *guest, alter func(*edit, *imageMarker)) error {
	return d.write(ctx, g, func(e *edit) {
		if t, ok := asTemplate(g); ok {
			alter(e, &t.image)
			e.put("description", describe(g.notes, t.image))
		}
	})
}

func (p place) mayHoldImage() bool {
	return p.vmid >= templateIDs && p.vmid < templateIDs+templateIDCount+templateProbes
}

// uploadName is the file through which a template gets its disk. Proxmox believes the extension.
func (t template) uploadName() string {
	return fmt.Sprintf("guestform-image-%d.%s", t.vmid, t.image.Format)
}

// listTemplates returns the finished templates of images.
func (d *Driver) listTemplates(ctx context.Context, since time.Time) ([]template, error) {
	return d.templates.since("", since, func() ([]template, error) {
		guests, err := d.survey(ctx, place.mayHoldImage)
		var all []template
		for _, g := range guests {
			if t, ok := asTemplate(g); ok && t.isWhole() {
				all = append(all, t)
			}
		}
		slices.SortFunc(all, func(a, b template) int { return a.vmid - b.vmid })
		return all, err
	})
}

// isWhole goes by the builder's word: a guest says that it is a template before
// its disk can be cloned.
func (t template) isWhole() bool { return t.isTemplate() && t.image.Builder == "" }

// ensureTemplate returns a template of the image: the one on store if it is there
// or can be made, and else any. The caller holds d.cloning.
func (d *Driver) ensureTemplate(ctx context.Context, src source, store storage, pool, subject string) (t template, err error) {
	d.cfg.Progress.Step(subject, "preparing the template")
	err = d.locks.hold(ctx, "image "+src.digest+store.scope(), func() error {
		all, err := d.listTemplates(ctx, lately())
		if err != nil {
			return err
		}
		all = slices.DeleteFunc(slices.Clone(all), func(t template) bool { return t.image.Digest != src.digest })
		i := slices.IndexFunc(all, func(t template) bool {
			return t.drive(templateDisk).storage() == store.name && (store.shared || t.node == store.node)
		})
		switch {
		case i >= 0:
			t = all[i]
		case src.local.Path != "" || src.nodeFetches:
			defer d.templates.forget()
			b := builder{Driver: d, src: src, store: store, pool: pool, subject: subject, token: shortToken(owner.NewToken())}
			t, err = b.journalled(ctx)
		case len(all) > 0:
			t = all[0]
		default:
			err = fmt.Errorf("the template of image %s was deleted during the apply: apply again", src.content())
		}
		return err
	})
	return t, err
}

// builder makes one image into a template on one storage.
type builder struct {
	*Driver
	src           source
	store         storage
	pool, subject string
	token         string
}

// journalled is obtain, with an entry that leads to whatever b leaves half made.
func (b builder) journalled(ctx context.Context) (template, error) {
	entry, err := b.cfg.Project.Note(owner.Upload, b.src.content(), b.URL(), b.token)
	if err != nil {
		return template{}, err
	}
	t, err := b.obtain(ctx)
	if err != nil {
		ctx, cancel := afterwards(ctx)
		defer cancel()
		if b.DiscardUpload(ctx, entry) != nil {
			return t, err
		}
	}
	return t, errors.Join(err, b.cfg.Project.Forget(entry.Token))
}

// obtain claims the template's id and builds it, or waits for whoever did.
func (b builder) obtain(ctx context.Context) (template, error) {
	sum := fnv.New32a()
	_, _ = sum.Write([]byte(b.src.digest + " " + b.store.scope())) // never fails
	first := templateIDs + int(sum.Sum32()%templateIDCount)
	for vmid, rounds := first, 0; vmid < first+templateProbes && rounds < 2*templateProbes; rounds++ {
		at := place{vmid: vmid, node: b.store.node, kind: machine.VM}
		g, _, err := b.occupy(ctx, at, func() error { return b.createShell(ctx, at) }, func(*guest) bool { return true })
		if errors.Is(err, errTaken) {
			g, err = b.openWhole(ctx, vmid, 0)
		}
		if errors.Is(err, errInvisible) || errors.Is(err, errTaken) || err == nil && !b.isFor(g) {
			vmid++
			continue
		} else if err == nil {
			err = b.finish(ctx, g)
		}
		if err == nil {
			t, _ := asTemplate(g)
			return t, nil
		} else if !errors.Is(err, machine.ErrNotFound) {
			return template{}, fmt.Errorf("cannot make a template of it on storage %q of node %s: %w", b.store.name, b.store.node, err)
		}
	}
	return template{}, fmt.Errorf("other guests have the ids from %d to %d, which its template would take: free one", first, first+templateProbes-1)
}

func (b builder) isFor(g *guest) bool {
	t, ok := asTemplate(g)
	return ok && t.image.Digest == b.src.digest && t.image.Scope == b.store.scope()
}

func (b builder) createShell(ctx context.Context, at place) error {
	source := cmp.Or(b.src.local.Source, image.Redact(b.src.request.Source))
	label := strings.Trim(nonName.ReplaceAllString(strings.ToLower(source[strings.LastIndexAny(source, `/\`)+1:]), "-"), "-")
	mark := imageMarker{
		Version: imageMarkerVersion, Template: at.vmid, Digest: b.src.digest, Scope: b.store.scope(), Builder: b.token,
		Format: string(cmp.Or(b.src.local.Format, image.QCOW2)), FileSize: b.src.local.FileSize,
	}
	params := api.Params{
		"vmid": at.id(), "name": "guestform-" + label[:min(len(label), 40)] + "-" + b.src.digest[:8],
		"description": describe("An image that guestform clones machines from. `guestform image prune` removes it once nothing needs it.", mark),
		"ostype":      "l26", "scsihw": "virtio-scsi-single", "memory": "1024", "agent": "1", "serial0": "socket",
	}
	held, err := b.rights(ctx)
	if err != nil {
		return err
	} else if b.pool != "" && !held.has("/vms/"+at.id(), "VM.Allocate") {
		params["pool"] = b.pool
	}
	return b.api.Run(ctx, http.MethodPost, collection(at.node, at.kind), params)
}

// finish returns once g is a whole template, building it if that falls to b.
func (b builder) finish(ctx context.Context, g *guest) error {
	digest, changed := "", time.Now()
	return b.await(ctx, fmt.Sprintf("template %d, which another guestform is making", g.vmid), 0, func() (bool, error) {
		t, _ := asTemplate(g)
		switch {
		case t.isWhole():
			return true, nil
		case t.image.Builder == b.token:
			return true, b.build(ctx, g)
		case g.config["digest"] != digest:
			digest, changed = g.config["digest"], time.Now()
			b.cfg.Progress.Step(b.subject, "waiting for another guestform to make the template")
		case time.Since(changed) > missedHeartbeats*b.cfg.Heartbeat:
			return false, b.amend(ctx, g, func(_ *edit, m *imageMarker) {
				if g.config["digest"] == digest {
					m.Builder = b.token
				}
			})
		}
		return false, b.reread(ctx, g)
	})
}

// build gives the claimed guest its disk and converts it. A failure removes it.
func (b builder) build(ctx context.Context, g *guest) (err error) {
	defer func() {
		if t, _ := asTemplate(g); err != nil && t.image.Builder == b.token {
			ctx, cancel := afterwards(ctx)
			defer cancel()
			err = errors.Join(err, b.destroy(ctx, g))
		}
	}()
	if err := b.importDisk(ctx, g); err != nil {
		return err
	}
	// Made a template in the same request as the import, it could not be linked to.
	if err := b.askConversion(ctx, g); err != nil {
		return err
	}
	// This write waits for the lock of a conversion that is still running.
	return b.amend(ctx, g, func(_ *edit, m *imageMarker) { m.Builder, m.Beat = "", 0 })
}

func (b builder) importDisk(ctx context.Context, g *guest) (err error) {
	inbox, err := b.inbox(ctx, g.node)
	if err != nil {
		return err
	}
	t, _ := asTemplate(g)
	name := t.uploadName()
	volume := inbox.name + ":import/" + name
	defer func() {
		ctx, cancel := afterwards(ctx)
		defer cancel()
		err = errors.Join(err, b.removeVolume(ctx, inbox, volume))
	}()
	if g.config[templateDisk] != "" {
		return nil
	}
	if err := b.beating(ctx, g, func() error { return b.deliver(ctx, inbox, name) }); err != nil {
		return err
	}
	b.cfg.Progress.Step(b.subject, "importing the image")
	err = b.write(ctx, g, func(e *edit) {
		if e.put("boot", "order="+templateDisk); g.config[templateDisk] == "" {
			disk := b.store.importOf(volume)
			disk.options["discard"] = "on"
			e.put(templateDisk, disk.String())
		}
	})
	if err == nil && g.config[templateDisk] == "" {
		err = errors.New("the import succeeded, and left no disk")
	}
	return err
}

// beating runs work, and shows meanwhile that the builder of g is alive.
func (b builder) beating(ctx context.Context, g *guest, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(b.cfg.Heartbeat):
			// At worst, a missed beat has someone else repeat the work.
			_ = b.amend(ctx, g, func(_ *edit, m *imageMarker) { m.Beat++ })
		}
	}
}

// deliver gets the image's file onto a storage.
func (b builder) deliver(ctx context.Context, inbox storage, name string) error {
	img := b.src.local
	if b.src.nodeFetches {
		b.cfg.Progress.Step(b.subject, "downloading the image on node "+inbox.node)
		refusal := b.download(ctx, inbox, api.Params{
			"content": contentImports, "filename": name, "url": b.src.request.Source, "checksum-algorithm": "sha256", "checksum": b.src.digest,
		})
		if refusal == nil {
			return nil
		}
		// The node may lack the route or the privilege that this computer has.
		var err error
		if img, err = b.fetch(ctx, b.src.request, b.subject); err != nil {
			return errors.Join(err, fmt.Errorf("node %s could not download it either: %w", inbox.node, refusal))
		} else if img.Format != image.QCOW2 || img.Digest != b.src.digest {
			return errors.New("its URL ends in .qcow2, and it is not a plain qcow2 file: remove checksum, or rename the file")
		}
	}
	return b.upload(ctx, inbox, api.File{Content: contentImports, Name: name, SHA256: img.Digest}, img.Path, b.subject)
}

func (d *Driver) download(ctx context.Context, s storage, params api.Params) error {
	return d.api.Repeat(ctx, func() error { return d.api.Run(ctx, http.MethodPost, s.path("download-url"), params) })
}

// upload sends the file at path, as described by f, to a storage.
func (d *Driver) upload(ctx context.Context, s storage, f api.File, path, subject string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	f.Node, f.Storage, f.Data, f.Size = s.node, s.name, file, info.Size()
	f.Progress = d.transfer(subject, "uploading the image to node "+s.node, f.Size)
	if err := d.api.Upload(ctx, f); err != nil {
		return fmt.Errorf("cannot upload it to storage %q: %w", s.name, err)
	}
	return nil
}
