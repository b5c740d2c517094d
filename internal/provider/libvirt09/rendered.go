package libvirt09

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync"

	"github.com/guestform/guestform/internal/durable"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
)

// renderedType is a type whose resources are files in this computer's temporary folder, for
// a volume to copy. A file is named as upstream names it, by a digest of its documents. It
// is only a copy of what the state says, so one that is missing is written again.
type renderedType struct {
	// folder and pattern make its path.
	folder, pattern string
	mode            fs.FileMode
	// documents are in the order of the digest.
	documents []string
	content   func(values dialect.Tree) []byte
	notes     func(prior, planned dialect.Tree) []machine.Note
}

const renderedFolder = "terraform-provider-libvirt-"

// renderedPath finds the folder and the name in such a path, of any system.
var renderedPath = regexp.MustCompile(`[/\\](` + renderedFolder + `(?:cloudinit|ignition|combustion))[/\\]([a-z]+-[0-9a-f]{16}\.[a-z]+)$`)

func isRendered(path string) bool { return renderedPath.MatchString(path) }

func cloudinitDisk() *dialect.Resource {
	document := dialect.String().Note("A change is written in place, also to the volume.")
	return renderedType{
		folder: "cloudinit", pattern: "cloudinit-%s.iso", mode: 0o600, documents: []string{"user_data", "meta_data", "network_config"},
		content: func(values dialect.Tree) []byte { return virtshared.SeedOf(values).ISO() }, notes: virtshared.SeedNotes,
	}.resource("libvirt_cloudinit_disk", dialect.Fields{"user_data": document.Required(), "meta_data": document.Required(), "network_config": document})
}

func ignition() *dialect.Resource   { return firstBootFile("ignition", "ignition-%s.ign", 0o644) }
func combustion() *dialect.Resource { return firstBootFile("combustion", "script-%s.sh", 0o755) }

// firstBootFile has upstream's mode, as QEMU may be given the file without libvirt's help.
func firstBootFile(kind, pattern string, mode fs.FileMode) *dialect.Resource {
	return renderedType{
		folder: kind, pattern: pattern, mode: mode, documents: []string{"content"},
		content: func(values dialect.Tree) []byte { return []byte(values.Get("content").Text()) }, notes: virtshared.FirstBootNotes,
	}.resource("libvirt_"+kind, dialect.Fields{"content": dialect.String().Required()})
}

func (t renderedType) resource(name string, documents dialect.Fields) *dialect.Resource {
	return &dialect.Resource{
		Names:  []string{name},
		Fields: documents.And(dialect.Fields{"id": dialect.String().Output(), "name": dialect.String().Required(), "path": dialect.String().Output(), "size": dialect.Int().Output()}),
		Plain: &dialect.Plain{
			Customize: t.customize, Create: t.write, Update: t.write, Read: t.read,
			Plan: func(_ context.Context, c *dialect.Call) (machine.Plan, error) {
				return machine.Plan{Notes: t.notes(c.Prior(), c.Planned())}, nil
			},
			Delete: func(_ context.Context, c *dialect.Call) error { return renderedIn(c).discard(t.file(c.Prior())) },
		},
	}
}

func (t renderedType) id(values dialect.Tree) string {
	digest := sha256.New()
	for _, name := range t.documents {
		digest.Write([]byte(values.Get(name).Text()))
	}
	return fmt.Sprintf("%x", digest.Sum(nil)[:8])
}

func (t renderedType) file(values dialect.Tree) renderedFile {
	return renderedFile{filepath.Join(os.TempDir(), renderedFolder+t.folder, fmt.Sprintf(t.pattern, t.id(values))), t.content(values), t.mode}
}

// customize leaves the path unknown, as a saved plan may be applied on another computer.
func (t renderedType) customize(c *dialect.Call) (dialect.Tree, []string, error) {
	planned := c.Planned()
	for _, name := range t.documents {
		if document := planned.Get(name); document.IsUnknown() || document.Text() != c.Prior().Get(name).Text() {
			return planned.Set("id", dialect.Unknown{}).Set("path", dialect.Unknown{}).Set("size", dialect.Unknown{}), nil, nil
		}
	}
	return planned, nil, nil
}

func (t renderedType) write(_ context.Context, c *dialect.Call) (dialect.Tree, error) {
	file := t.file(c.Planned())
	if err := renderedIn(c).keep(file); err != nil {
		return dialect.Tree{}, err
	}
	if !c.Prior().IsNull() {
		_ = renderedIn(c).discard(t.file(c.Prior())) // it is in nobody's way
	}
	return dialect.TreeOf(map[string]any{"id": t.id(c.Planned()), "path": file.path, "size": len(file.content)}), nil
}

func (t renderedType) read(_ context.Context, c *dialect.Call) (dialect.Tree, error) {
	if _, err := os.Stat(c.Prior().Get("path").Text()); err != nil {
		file := t.file(c.Prior())
		if _, err := os.Stat(file.path); err != nil {
			_ = file.write() // only a new volume needs it, and that says so
		}
	}
	return c.Prior(), nil
}

type renderedFile struct {
	path    string
	content []byte
	mode    fs.FileMode
}

func (f renderedFile) write() error {
	err := os.MkdirAll(filepath.Dir(f.path), 0o755)
	if err == nil {
		err = durable.Write(f.path, f.content, f.mode)
	}
	if err != nil {
		return fmt.Errorf("%w. If another user owns %s, set TMPDIR to a folder of your own", err, filepath.Dir(f.path))
	}
	return nil
}

// renderedFiles keeps resources with equal documents, which share a file, out of each other's way in one apply.
type renderedFiles struct {
	mu        sync.Mutex
	kept      map[string]bool
	discarded map[string]renderedFile
}

func renderedIn(c *dialect.Call) *renderedFiles {
	return dialect.Shared(c.Session, func() *renderedFiles {
		return &renderedFiles{kept: map[string]bool{}, discarded: map[string]renderedFile{}}
	})
}

func (r *renderedFiles) keep(f renderedFile) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kept[f.path] = true
	return f.write()
}

func (r *renderedFiles) discard(f renderedFile) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.kept[f.path] {
		return nil
	}
	r.discarded[f.path] = f
	if err := os.Remove(f.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// find returns where a volume's source is on this computer. The state may have the path from another.
func (r *renderedFiles) find(source string) string {
	parts := renderedPath.FindStringSubmatch(source)
	if parts == nil {
		return source
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	here := filepath.Join(os.TempDir(), parts[1], parts[2])
	if f, gone := r.discarded[here]; gone && !r.kept[here] {
		_ = f.write() // the volume reports a file that is missing
	}
	r.kept[here] = true
	if _, err := os.Stat(source); err == nil {
		return source
	}
	return here
}
