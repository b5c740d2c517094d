package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/size"
)

// checkImage returns the storage that an image goes to.
func (d *Driver) checkImage(ctx context.Context, spec machine.ImageSpec) (store storage, err error) {
	content := contentDisks
	switch {
	case strings.HasPrefix(strings.ToLower(spec.Source), templatePrefix):
		return store, machine.Argf("source", "%s is a template already: give it to machines as their image", spec.Source)
	case spec.Kind == machine.Container && spec.Name != "":
		return store, machine.Argf("name", "a container template is a file, which is named after its source: remove name")
	case spec.Kind == machine.Container:
		content = contentArchives
	case spec.Name != "":
		if err := checkName(spec.Name); err != nil {
			return store, err
		}
	}
	if err := d.Connect(ctx); err != nil {
		return store, err
	}
	fit := func(node string) (err error) {
		if store, err = d.chooseStorage(ctx, node, spec.Storage, content, false); err != nil || content == contentArchives {
			return err
		}
		if _, err := d.inbox(ctx, node); err != nil {
			return err
		}
		return d.require(ctx, storageNeed(store.name),
			need{job: JobGuests, path: "/vms", privileges: []string{"VM.Allocate", "VM.Audit", "VM.Config.CDROM", "VM.Config.Cloudinit", "VM.Config.Disk", "VM.Config.Options"}})
	}
	nodes, err := d.suitable(ctx, only(spec.Node), fit)
	if err != nil {
		return store, renameArg(err, "nodes", "node")
	}
	return store, fit(nodes[0])
}

func only(node string) []string {
	if node == "" {
		return nil
	}
	return []string{node}
}

// renameArg moves the blame for err from one argument to another.
func renameArg(err error, from, to string) error {
	if arg := new(machine.ArgError); errors.As(err, &arg) && arg.Arg == from {
		return &machine.ArgError{Arg: to, Err: arg.Err}
	}
	return err
}

// PlanImage implements machine.Images.
func (d *Driver) PlanImage(ctx context.Context, spec machine.ImageSpec) (string, error) {
	store, err := d.checkImage(ctx, spec)
	if err != nil {
		return "", err
	}
	src, err := d.locate(ctx, spec, false, "")
	if err != nil {
		return "", &machine.ArgError{Arg: "source", Err: err}
	}
	if a := src.archive; a.storage != "" {
		return a.storage + ":vztmpl/" + a.file, nil
	} else if spec.Kind == machine.Container {
		return d.heldArchive(ctx, a, store.node, spec.Storage)
	}
	if src.digest == "" || !d.cfg.Images.Settled(image.Request{Source: spec.Source, Checksum: spec.Checksum}) {
		return "", nil
	}
	return src.content(), nil
}

// PinImage implements machine.Images. No container depends on its template once
// it is made, so those are only cached, and carry no pins.
func (d *Driver) PinImage(ctx context.Context, spec machine.ImageSpec, pin string) (pinned machine.Image, err error) {
	subject := "image " + path.Base(image.Redact(spec.Source))
	defer func() { d.cfg.Progress.Finish(subject, "ready", err == nil) }()
	store, err := d.checkImage(ctx, spec)
	if err != nil {
		return pinned, err
	}
	src, err := d.locate(ctx, spec, true, subject)
	if err != nil {
		return pinned, err
	}
	if spec.Kind == machine.Container {
		volume, node, err := d.ensureArchive(ctx, src.archive, store.node, spec.Storage, subject)
		return archiveImage(volume, node), err
	}
	d.cloning.RLock()
	defer d.cloning.RUnlock()
	t, err := d.ensureTemplate(ctx, src, store, "", subject)
	if err != nil {
		return pinned, err
	}
	if on := t.drive(templateDisk).storage(); spec.Storage != "" && on != spec.Storage || spec.Node != "" && t.node != spec.Node && !store.shared {
		return pinned, fmt.Errorf("the image is on storage %q of node %s, and this computer lacks its file to put it elsewhere: give its source", on, t.node)
	}
	return d.pin(ctx, t, spec.Name, pin)
}

// pin records the pin, and makes the template fit for people to clone by hand.
func (d *Driver) pin(ctx context.Context, t template, name, pin string) (machine.Image, error) {
	defer d.templates.forget()
	defer d.listed.forget()
	g, err := d.load(ctx, t.handle)
	if err != nil {
		return machine.Image{}, err
	}
	g.state = machine.Stopped
	// Without a default bridge, whoever clones it adds a NIC.
	bridge, _ := d.chooseBridge(ctx, g.node, "")
	err = d.amend(ctx, g, func(e *edit, m *imageMarker) {
		if !slices.Contains(m.Pins, pin) {
			m.Pins = append(m.Pins, pin)
		}
		if name != "" {
			e.put("name", name)
		}
		keys := api.Params{"cpu": portableCPU, "ide2": g.drive(templateDisk).storage() + ":cloudinit"}
		if bridge != "" {
			keys["net0"], keys["ipconfig0"] = "virtio="+machine.NewMAC()+",bridge="+bridge, "ip=dhcp"
		}
		for key, value := range keys {
			if g.config[key] == "" {
				e.put(key, value)
			}
		}
	})
	if err != nil {
		return machine.Image{}, fmt.Errorf("cannot pin template %d: %w", g.vmid, err)
	}
	t, _ = asTemplate(g)
	return t.describe(), nil
}

func (t template) describe() machine.Image {
	disk := t.drive(templateDisk)
	return machine.Image{
		ID: machine.ImageID(t.image.Digest), Storage: disk.storage(), Path: disk.volume, Format: t.image.Format,
		FileSize: size.Bytes(t.image.FileSize), VirtualSize: disk.size(), Kind: machine.VM, Name: t.name(), Node: t.node, TemplateID: t.vmid,
		Pins: t.image.Pins,
	}
}

func archiveImage(volume, node string) machine.Image {
	return machine.Image{
		ID: volume, Storage: drive{volume: volume}.storage(), Path: volume, Kind: machine.Container, Node: node,
		Format: strings.TrimPrefix(archiveSuffix.FindString(volume), "."),
	}
}

// GetImage implements machine.Images.
func (d *Driver) GetImage(ctx context.Context, id string) (machine.Image, error) {
	return d.GetTemplate(ctx, id, 0)
}

// GetTemplate is GetImage for the one copy that has this VMID, or for any if it is 0.
func (d *Driver) GetTemplate(ctx context.Context, id string, vmid int) (machine.Image, error) {
	if parts := archiveVolume.FindStringSubmatch(id); parts != nil {
		volume, node, err := d.findArchive(ctx, archive{storage: parts[1], file: parts[2]}, "")
		return archiveImage(volume, node), err
	}
	all, err := d.copiesOf(ctx, id)
	all = slices.DeleteFunc(all, func(t template) bool { return vmid != 0 && t.vmid != vmid })
	if err != nil {
		return machine.Image{}, err
	} else if len(all) > 0 {
		return slices.MaxFunc(all, func(a, b template) int { return len(a.image.Pins) - len(b.image.Pins) }).describe(), nil
	}
	if err := d.checkWholeView(ctx, templateIDs); err != nil {
		return machine.Image{}, fmt.Errorf("cannot tell whether image %s is still there: %w", id, err)
	}
	return machine.Image{}, fmt.Errorf("image %s: %w", id, machine.ErrNotFound)
}

func (d *Driver) copiesOf(ctx context.Context, id string) ([]template, error) {
	digest, _ := machine.DigestIn(id)
	all, err := d.listTemplates(ctx, time.Now())
	return slices.DeleteFunc(slices.Clone(all), func(t template) bool { return t.image.Digest != digest }), err
}

// UnpinImage implements machine.Images.
func (d *Driver) UnpinImage(ctx context.Context, id, pin string) error {
	if archiveVolume.MatchString(id) {
		return nil
	}
	all, err := d.copiesOf(ctx, id)
	if err != nil {
		return err
	}
	for _, t := range all {
		g := *t.guest
		err := d.amend(ctx, &g, func(_ *edit, m *imageMarker) {
			m.Pins = slices.DeleteFunc(m.Pins, func(other string) bool { return other == pin })
		})
		if err != nil && !errors.Is(err, machine.ErrNotFound) {
			return fmt.Errorf("cannot release template %d: %w", t.vmid, err)
		}
	}
	digest, _ := machine.DigestIn(id)
	_, err = d.prune(ctx, digest)
	return err
}

// ListImages implements machine.Images.
func (d *Driver) ListImages(ctx context.Context) ([]machine.Image, error) {
	all, err := d.listTemplates(ctx, time.Now())
	var images []machine.Image
	for _, t := range all {
		images = append(images, t.describe())
	}
	return images, err
}

// PruneImages implements machine.Images.
func (d *Driver) PruneImages(ctx context.Context) ([]machine.Image, error) { return d.prune(ctx, "") }

// prune removes the templates that no pin and no linked disk needs: those of one
// image, or with an empty digest, of all.
func (d *Driver) prune(ctx context.Context, digest string) ([]machine.Image, error) {
	d.cloning.Lock()
	defer d.cloning.Unlock()
	defer d.templates.forget()
	all, err := d.listTemplates(ctx, time.Now())
	if err != nil {
		return nil, err
	}
	var removed []machine.Image
	for _, t := range all {
		pinned := slices.ContainsFunc(all, func(o template) bool { return o.image.Digest == t.image.Digest && len(o.image.Pins) > 0 })
		if pinned || cmp.Or(digest, t.image.Digest) != t.image.Digest || t.config.Bool("protection") {
			continue
		}
		// Proxmox knows of every linked clone, including those that we cannot see.
		g := *t.guest
		if err := d.destroy(ctx, &g); err == nil {
			removed = append(removed, t.describe())
		} else if !api.Says(err, "still in use") {
			return removed, err
		}
	}
	return removed, nil
}
