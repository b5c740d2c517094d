package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// File is an image, template, snippet or backup on a storage.
type File struct{ Node, Storage, Content, Name string }

// ParseFile reads "node/storage:content/name".
func ParseFile(id string) (File, error) {
	parts := regexp.MustCompile(`^([^/:]+)/([^/:]+):([^/]+)/(.+)$`).FindStringSubmatch(id)
	if parts == nil {
		return File{}, fmt.Errorf(`%q does not name a file: write NODE/STORAGE:CONTENT/NAME, such as "pve1/local:iso/debian.img"`, id)
	}
	return File{parts[1], parts[2], parts[3], parts[4]}, nil
}

// Volume is its id in a guest's configuration.
func (f File) Volume() string { return f.Storage + ":" + f.Content + "/" + f.Name }

// NeedsShell reports whether the API has no upload for its content.
func (f File) NeedsShell() bool {
	return !slices.Contains([]string{"iso", contentArchives, contentImports}, f.Content)
}

// Shell reaches the nodes, for what their API cannot do.
type Shell interface {
	Put(ctx context.Context, node, path string, data *io.SectionReader, mode fs.FileMode) error
	// Administer runs a command as root, and returns its output.
	Administer(ctx context.Context, node string, command ...string) (string, error)
}

// FindFile returns the storage's entry for f.
func (d *Driver) FindFile(ctx context.Context, f File) (api.Object, error) {
	s := storage{name: f.Storage, node: f.Node}
	// A list shared with other files will do to find one, and not to miss one.
	for _, since := range []time.Time{d.filesChanged.since(), time.Now()} {
		entries, err := d.list(ctx, s.path("content"), api.Params{"content": f.Content}, since)
		if err != nil {
			return nil, fmt.Errorf("cannot list storage %q of node %s: %w", f.Storage, f.Node, err)
		}
		if i := slices.IndexFunc(entries, func(e api.Object) bool { return e["volid"] == f.Volume() }); i >= 0 {
			return entries[i], nil
		}
	}
	// The list leaves out what the login may not use.
	if err := d.require(ctx, need{job: JobStorage, path: "/storage/" + f.Storage, privileges: []string{"Datastore.Allocate"}}); err != nil && f.NeedsShell() {
		return nil, fmt.Errorf("cannot tell whether %s exists: %w", f.Volume(), err)
	}
	return nil, fmt.Errorf("node %s has no file %s: %w", f.Node, f.Volume(), machine.ErrNotFound)
}

// CheckFile refuses a file that could not be stored under its name.
func (d *Driver) CheckFile(ctx context.Context, f File) error {
	_, err := d.storageFor(ctx, f)
	return err
}

var (
	uploadName = regexp.MustCompile(`^[A-Za-z0-9._+=-]+$`)
	suffixes   = regexp.MustCompile(`^(iso/.+\.(?i:iso|img)|vztmpl/.+\.(?i:tar(\.(gz|xz|zst|bz2))?)|import/.+\.(ova|qcow2|raw|vmdk))$`)
)

// HasUsableName reports whether a node would store f under that very name.
func (f File) HasUsableName() bool {
	if f.NeedsShell() {
		return f.Name != "" && !strings.ContainsAny(f.Name, "/\n") && !strings.HasPrefix(f.Name, ".")
	}
	return uploadName.MatchString(f.Name) && suffixes.MatchString(f.Content+"/"+f.Name)
}

// storageFor skips the name if that is empty, as it may not be known yet.
func (d *Driver) storageFor(ctx context.Context, f File) (storage, error) {
	if f.Name != "" && !f.HasUsableName() {
		rule := map[string]string{"iso": ".iso or .img", contentArchives: ".tar.zst, .tar.xz or .tar.gz", contentImports: ".qcow2, .raw, .vmdk or .ova"}[f.Content]
		if rule == "" {
			return storage{}, fmt.Errorf("%q cannot name a file: leave out any folder, and a dot at the start", f.Name)
		}
		return storage{}, fmt.Errorf("a node does not store %s content as %q: set file_name to letters, digits and . _ + = - that end in %s", f.Content, f.Name, rule)
	}
	if _, err := d.allowedNodes(ctx, []string{f.Node}); err != nil {
		return storage{}, err
	}
	return d.chooseStorage(ctx, f.Node, f.Storage, f.Content, false)
}

// ErrFileExists means that a file was not to be overwritten.
var ErrFileExists = errors.New("exists already")

// storeFile has deliver put f in place, and returns its entry. deliver is told if f exists.
func (d *Driver) storeFile(ctx context.Context, f File, overwrite bool, deliver func(s storage, exists bool) error) (entry api.Object, err error) {
	s, err := d.storageFor(ctx, f)
	if err != nil {
		return nil, err
	}
	err = d.locks.hold(ctx, "file "+s.scope()+f.Volume(), func() error {
		d.filesChanged.mark()
		_, err := d.FindFile(ctx, f)
		if err == nil && !overwrite {
			return fmt.Errorf("%s %w on node %s", f.Volume(), ErrFileExists, f.Node)
		} else if err != nil && !errors.Is(err, machine.ErrNotFound) {
			return err
		}
		err = deliver(s, err == nil)
		if d.filesChanged.mark(); err != nil {
			return err
		}
		// A network file system may show it a moment later.
		return d.await(ctx, f.Volume()+" to show on its storage", 5*time.Second, func() (found bool, err error) {
			if entry, err = d.FindFile(ctx, f); errors.Is(err, machine.ErrNotFound) {
				return false, nil
			}
			return err == nil, err
		})
	})
	return entry, err
}

// Upload is what to put in a file.
type Upload struct {
	Data *io.SectionReader
	// Overwrite allows replacing a file of that name.
	Overwrite bool
	// Shell and Mode are for a file that NeedsShell. A zero Mode is 0644.
	Shell Shell
	Mode  fs.FileMode
}

// UploadFile stores f, and reports whether that replaced a file.
func (d *Driver) UploadFile(ctx context.Context, f File, u Upload) (replaced bool, err error) {
	entry, err := d.storeFile(ctx, f, u.Overwrite, func(s storage, exists bool) error {
		if replaced = exists; !f.NeedsShell() {
			progress := d.transfer(f.Name, "uploading to node "+f.Node, u.Data.Size())
			err := d.api.Upload(ctx, api.File{Node: f.Node, Storage: f.Storage, Content: f.Content, Name: f.Name, Data: u.Data, Size: u.Data.Size(), Progress: progress})
			d.cfg.Progress.Finish(f.Name, "uploaded", err == nil)
			return err
		}
		folder, err := d.folderOf(ctx, f)
		if err != nil {
			return err
		}
		return u.Shell.Put(ctx, f.Node, path.Join(folder, f.Name), u.Data, u.Mode)
	})
	// The size of a disk image is listed as its guest would see it.
	if err == nil && f.Content != contentImports && entry.Int("size") != u.Data.Size() {
		err = fmt.Errorf("%s has %d bytes on node %s, and %d were sent: check the storage's free space, and that SSH leads to that node", f.Volume(), entry.Int("size"), f.Node, u.Data.Size())
	}
	return replaced, err
}

// folderOf returns where a node keeps f.
func (d *Driver) folderOf(ctx context.Context, f File) (string, error) {
	configs, err := d.list(ctx, "/storage", nil, time.Time{})
	if err != nil {
		return "", fmt.Errorf("cannot read where storage %q is: %w", f.Storage, err)
	}
	for _, config := range configs {
		if config["storage"] == f.Storage && config["path"] != "" {
			chosen := api.ParseProperties(config["content-dirs"], "")[f.Content]
			return path.Join(config["path"], cmp.Or(chosen, map[string]string{"backup": "dump"}[f.Content], f.Content)), nil
		}
	}
	return "", fmt.Errorf("storage %q has no folder on its nodes: use a directory or a network file system", f.Storage)
}

// Download is a file that a node fetches.
type Download struct {
	URL string
	// Verify has the node check the server's certificate.
	Verify bool
	// Options are further parameters of download-url, such as the checksum.
	Options   api.Params
	Overwrite bool
}

// ErrOffline means that no node may be asked to contact another server.
var ErrOffline = errors.New("GUESTFORM_OFFLINE forbids the download: unset it")

// InspectURL has a node ask for the "filename" and "size" of a download.
func (d *Driver) InspectURL(ctx context.Context, node string, from Download) (api.Object, error) {
	if d.cfg.Offline {
		return nil, ErrOffline
	}
	return api.Get[api.Object](ctx, d.api, api.Path("nodes", node, "query-url-metadata"), api.Params{"url": from.URL, "verify-certificates": api.Flag(from.Verify)})
}

// DownloadFile has a node fetch f, and returns its entry.
func (d *Driver) DownloadFile(ctx context.Context, f File, from Download) (api.Object, error) {
	if d.cfg.Offline {
		return nil, ErrOffline
	}
	params := api.Params{"content": f.Content, "filename": f.Name, "url": from.URL, "verify-certificates": api.Flag(from.Verify)}
	maps.Copy(params, from.Options)
	maps.DeleteFunc(params, func(_, value string) bool { return value == "" })
	return d.storeFile(ctx, f, from.Overwrite, func(s storage, exists bool) error {
		if exists {
			// A node overwrites nothing, so the old file goes once the new one is known to be there.
			if _, err := d.InspectURL(ctx, f.Node, from); err != nil {
				return err
			} else if err := d.removeVolume(ctx, s, f.Volume()); err != nil {
				return err
			}
		}
		d.cfg.Progress.Step(f.Name, "downloading on node "+f.Node)
		err := d.download(ctx, s, params)
		if api.Says(err, "refusing to override existing file") {
			// An attempt whose reply was lost has brought it.
			err = nil
		}
		d.cfg.Progress.Finish(f.Name, "downloaded", err == nil)
		return err
	})
}

// DeleteFile removes f, if it is there.
func (d *Driver) DeleteFile(ctx context.Context, f File) error {
	err := d.removeVolume(ctx, storage{name: f.Storage, node: f.Node}, f.Volume())
	d.filesChanged.mark()
	if _, absent := d.FindFile(ctx, f); errors.Is(absent, machine.ErrNotFound) {
		return nil
	} else if err == nil && absent == nil {
		err = fmt.Errorf("node %s took the request, and still has %s", f.Node, f.Volume())
	}
	return err
}

// ImportImage copies an image that the API cannot import, such as one stored as iso
// content, into a new volume of a VM's. It returns that volume.
func ImportImage(ctx context.Context, shell Shell, node string, vmid int, image, store, format string) (string, error) {
	file, err := shell.Administer(ctx, node, "pvesm", "path", image)
	if err != nil {
		return "", err
	}
	lines := strings.Split(strings.TrimSpace(file), "\n")
	said, err := shell.Administer(ctx, node, "qm", "disk", "import", fmt.Sprint(vmid), lines[len(lines)-1], store, "--format", format)
	if err != nil {
		return "", err
	}
	// Releases before 8.3 put the slot inside the quotes.
	found := regexp.MustCompile(`(?i)successfully imported disk[^']*'(?:unused\d+:)?([^']+)'`).FindStringSubmatch(said)
	if found == nil {
		return "", fmt.Errorf("qm on node %s did not say which volume it made of %s: look among the unused disks of VM %d", node, image, vmid)
	}
	return found[1], nil
}
