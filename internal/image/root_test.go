package image

import (
	"archive/tar"
	"bytes"
	"testing"
)

func archiveOf(names ...string) []byte {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, name := range names {
		must(0, w.WriteHeader(&tar.Header{Name: name, Size: 4}))
		must(w.Write([]byte("text")))
	}
	must(0, w.Close())
	return data.Bytes()
}

func TestRootArchives(t *testing.T) {
	whole := archiveOf("./usr/sbin/init", "bin/sh", "/usr/bin/cloud-init", "./lib/systemd/systemd-networkd", "./etc/default/sshd")
	opts := testOptions(t)
	opts.Catalogue = Catalogue()
	s, site := NewStore(opts), newSite(t)
	sources := []string{writeFile(t, whole), site.put("/root.tar", whole)}
	for _, format := range compressions() {
		sources = append(sources, writeFile(t, compress(format, whole)))
	}
	for _, source := range sources {
		img := fetch(t, s, Request{Source: source, Root: true})
		if root := must(NewStore(Options{}).Root(img)); img.Format != Tar || img.Digest != sha256Hex(whole) || root != (Root{CloudInit: true, Networking: true}) {
			t.Errorf("%s gave %+v with %+v", source, img, root)
		}
		// Being cached does not make it a disk.
		wantError(t, fetchError(t, s, Request{Source: source}), `kind = "container"`)
	}

	disk := writeFile(t, noise(1, 64*kib))
	fetch(t, s, Request{Source: disk})
	for source, want := range map[string]string{
		disk:                                    "not a tar archive",
		"debian:13":                             "only disks for VMs",
		writeFile(t, whole[:len(whole)-2*kib]):  "has no end",
		writeFile(t, whole[:sectorSize+2]):      "stops inside a file",
		writeFile(t, archiveOf("bin/sh")):       "lacks /sbin/init",
		writeFile(t, archiveOf("a/../../evil")): "leads out of the root",
	} {
		wantError(t, fetchError(t, s, Request{Source: source, Root: true}), want)
	}
}
