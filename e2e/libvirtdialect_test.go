//go:build linux

package e2e

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/provider/dialect/dialecttest"
)

// libvirtProject returns an empty project beside a fresh daemon, which has no pool and no
// network. LIBVIRT_DEFAULT_URI leads there, and guestform's own variable leads nowhere.
func libvirtProject(t *testing.T, engine string) *lab {
	t.Helper()
	l := newLab(t, engine)
	l.env = append(l.env, "GUESTFORM_URL=", "LIBVIRT_DEFAULT_URI="+l.daemon.URI)
	return l
}

// writeFor makes the configuration this body, for a release of dmacvicar/libvirt.
func (l *lab) writeFor(release, body string) {
	l.t.Helper()
	l.file("main.tf", fmt.Sprintf("terraform {\n  required_providers {\n    libvirt = { source = \"dmacvicar/libvirt\", version = %q }\n  }\n}\n%s\n", release, body))
}

// addDefaultPool makes the pool that most hosts have.
func (l *lab) addDefaultPool() {
	l.t.Helper()
	l.virsh("pool-define-as default dir --target /var/lib/libvirt/images; pool-build default; pool-start default")
}

// copyShared copies a folder of other people's files, such as "tutorials/libvirt-0.8", into
// the project. It changes only the URI, and each of the pairs of old and new text.
func (l *lab) copyShared(folder string, pairs ...string) {
	l.t.Helper()
	source, edits := os.DirFS(dialecttest.Shared(l.t, folder)), strings.NewReplacer(append(pairs, "qemu:///system", l.daemon.URI)...)
	err := fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return cmp.Or(err, os.MkdirAll(filepath.Join(l.dir, name), 0o755))
		}
		data, err := fs.ReadFile(source, name)
		l.file(name, edits.Replace(string(data)))
		return err
	})
	if err != nil {
		l.t.Fatal(err)
	}
}
