package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/guestform/guestform/internal/environ"
)

// File is any file, byte for byte as its source has it. It is neither unpacked nor cached.
type File struct {
	*os.File
	Size int64
	// Format is QEMU's name for it, or "iso". What has no known layout is raw.
	Format string
	// VirtualSize is that of the disk in a qcow2 or raw file or an ISO, and else zero.
	VirtualSize int64

	temporary bool
}

// Close removes a download.
func (f File) Close() error {
	if f.temporary {
		defer os.Remove(f.Name())
	}
	return f.File.Close()
}

// locateAsIs returns a source's URL, or else its path.
func locateAsIs(source string) (u *url.URL, path string, err error) {
	switch {
	case strings.HasPrefix(strings.ToLower(source), "file://"):
		path, err = fileURLPath(source)
	case schemePattern.MatchString(source):
		u, err = parseWebURL(source)
	default:
		path, err = absolutePath(source)
	}
	return u, path, err
}

// PeekAsIs is OpenAsIs without the network. It gives false for a URL that may be fetched.
func (s *Store) PeekAsIs(source string) (f File, opened bool, err error) {
	u, path, err := locateAsIs(source)
	switch {
	case err != nil:
	case u == nil:
		if f.File, _, err = openRegular(path); err == nil {
			err = f.identify()
		}
		opened = err == nil
	case s.offline:
		err = fmt.Errorf("%s forbids downloading it; unset that, or use a local file", environ.OfflineName)
	}
	return f, opened, aboutSource(source, err)
}

// OpenAsIs opens a path, or downloads a URL. The server need not tell the length.
func (s *Store) OpenAsIs(ctx context.Context, source string, report func(Progress)) (File, error) {
	f, opened, err := s.PeekAsIs(source)
	if opened || err != nil {
		return f, err
	}
	u, _, err := locateAsIs(source)
	if err = cmp.Or(err, s.cache.prepare()); err != nil {
		return f, aboutSource(source, err)
	}
	if f.File, err = os.CreateTemp(s.cache.workPath("", ""), "as-is-"); err != nil {
		return f, aboutSource(source, errCacheWrite(err))
	}
	// Where an open file can be removed, not even a kill leaves it behind.
	f.temporary = os.Remove(f.Name()) != nil
	d := &download{asIs: true, web: s.web, release: release{url: u}, maxSize: s.maxSize, report: report, out: sparseFile{file: f.File}}
	if err := d.run(ctx, maxTries); err != nil {
		return File{}, aboutSource(source, errors.Join(err, f.Close()))
	}
	return f, aboutSource(source, f.identify())
}

func aboutSource(source string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot use %s: %w", Redact(source), err)
}

// identify fills in the facts, and closes a file that is not whole.
func (f *File) identify() (err error) {
	defer func() {
		if err != nil {
			_ = f.Close()
		}
	}()
	info, err := f.Stat()
	if err != nil {
		return errUnreadable(err)
	}
	head, err := readHead(f, info.Size())
	if f.Size, f.Format = info.Size(), formatOf(head); err != nil {
		return err
	}
	switch f.Format {
	case string(QCOW2):
		f.VirtualSize, err = checkQCOW2(f, f.Size, head)
	case string(Raw), "iso":
		f.VirtualSize = f.Size
	}
	return err
}

func formatOf(head []byte) string {
	for _, known := range []struct {
		offset            int
		signature, format string
	}{
		{0, qcow2Magic + "\x00\x00\x00\x01", "qcow"}, {0, qcow2Magic, string(QCOW2)}, {0, "KDMV", "vmdk"}, {0, vhdMagic, "vpc"},
		{64, "\x7f\x10\xda\xbe", "vdi"}, {0, "QED\x00", "qed"}, {0, "LUKS\xba\xbe", "luks"}, {0x8001, "CD001", "iso"},
	} {
		if hasAt(head, known.offset, known.signature) {
			return known.format
		}
	}
	return string(Raw)
}
