//go:build linux

package bench

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

const imageSize = 2 << 30

// disk is a raw image of imageSize, and what importing it has cost.
type disk struct {
	what, path, digest string
	ours, plain        series
	// stored is the most room that it has taken in a pool.
	stored int64
}

// newDisk writes one part in share of each 64 MiB, and leaves the rest as holes.
func newDisk(b *testing.B, what string, share int64) *disk {
	b.Helper()
	const stride = 64 << 20
	file, err := os.Create(filepath.Join(b.TempDir(), "disk.raw"))
	check(b, err)
	noise := rand.NewChaCha8([32]byte{})
	for offset := int64(0); offset < imageSize; offset += stride {
		_, err := io.CopyN(io.NewOffsetWriter(file, offset), noise, stride/share)
		check(b, err)
	}
	check(b, errors.Join(file.Truncate(imageSize), file.Close()))
	return &disk{what: what, path: file.Name(), digest: digestOf(b, file.Name())}
}

func digestOf(b *testing.B, path string) string {
	b.Helper()
	file, err := os.Open(path)
	check(b, err)
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	check(b, err)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func allocated(b *testing.B, path string) int64 {
	b.Helper()
	var stat syscall.Stat_t
	check(b, syscall.Stat(path, &stat))
	return stat.Blocks * 512
}

func (d *disk) measure(b *testing.B) {
	b.Helper()
	shell := plainProject(b, nil)
	shell.program = "sh"
	shell.measure(&d.plain, "-c", `cp --reflink=never "$0" copy && sha256sum "$0"`, d.path)
	check(b, os.Remove(filepath.Join(shell.dir, "copy")))

	h := newHost(b)
	defer h.Stop()
	// The relay that counts requests would copy every byte once more.
	p := ourProject(b, "GUESTFORM_URL="+h.URI)
	p.native()
	p.file("main.tf", "resource \"guestform_image\" \"disk\" {\n  source = %q\n}\n", d.path)
	p.run("init")
	p.apply(&d.ours)
	base := h.HostPath("/var/lib/libvirt/images/guestform-base-" + d.digest + ".raw")
	if digestOf(b, base) != d.digest {
		b.Fatalf("%s differs from its source", base)
	}
	d.stored = max(d.stored, allocated(b, base))
	check(b, os.Remove(base))
}

// BenchmarkImage imports a full and a sparse image into a libvirt pool.
func BenchmarkImage(b *testing.B) {
	s := newSheet(b)
	full, sparse := newDisk(b, "2 GiB of data", 1), newDisk(b, "2 GiB, seven eighths holes", 8)
	for b.Loop() {
		full.measure(b)
		sparse.measure(b)
	}
	for _, d := range []*disk{full, sparse} {
		s.row(d.what, "guestform", d.ours)
		s.row("", "`cp` and `sha256sum`", d.plain)
		s.atMost(d.what+", against `cp` and `sha256sum`", d.ours.time.over(d.plain.time), 1.5, " times")
	}
	s.atMost("guestform's peak memory", float64(max(full.ours.own.peak, sparse.ours.own.peak))/megabyte, 100, " MB")
	s.atMost("Room that the sparse image takes, against its source", 100*float64(sparse.stored)/float64(allocated(b, sparse.path)), 101, "%")
	s.report("image", libvirtVersion(b)+", coreutils "+version(b, "sha256sum", "--version"))
}
