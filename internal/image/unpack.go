package image

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/klauspost/compress/gzip"
)

// maxWindow bounds the memory that a compressed file can demand. It admits
// every preset of xz and zstd.
const maxWindow = 128 * mib

type compression struct {
	name string
	open func(io.Reader) (io.ReadCloser, error)
	// scan, if set, walks the container without decompressing, to refuse at once
	// a file that is truncated or over a limit.
	scan func(c *cursor, maxSize int64) error
	// measure, if set, finds the unpacked size of a format that does not state it.
	measure func(ctx context.Context, r io.Reader, limit int64) int64
}

func compressionOf(head []byte) *compression {
	switch {
	case bytes.HasPrefix(head, []byte("\x1f\x8b\x08")):
		return &compression{name: "gzip", open: func(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) }, measure: measureGzip}
	case bytes.HasPrefix(head, []byte(xzMagic)):
		return &compression{name: "xz", open: openXZ, scan: scanXZ}
	case bytes.HasPrefix(head, []byte(zstdMagic)), isZstdSkippable(head):
		return &compression{name: "zstd", open: openZstd, scan: scanZstd}
	}
	return nil
}

// survey checks the container and the start of what it holds.
func (c *compression) survey(r io.ReaderAt, size, maxSize int64, as purpose) error {
	if c.scan != nil {
		if err := c.scan(newCursor(r, size, c.name), maxSize); err != nil {
			return err
		}
	}
	content, err := c.reader(io.NewSectionReader(r, 0, size))
	if err != nil {
		return err
	}
	defer content.Close()
	head, err := io.ReadAll(io.LimitReader(content, headSize))
	if err != nil {
		return err
	}
	if inner := compressionOf(head); inner != nil {
		return fmt.Errorf("it is compressed twice, with %s and then %s; decompress it once and use the result", inner.name, c.name)
	}
	if err := as.refuse(head); err != nil || !bytes.HasPrefix(head, []byte(qcow2Magic)) {
		return err
	}
	_, err = parseQCOW2Header(head)
	return err
}

// guard returns a context that ends as soon as the file is known to unpack to
// more than maxSize. It measures beside the unpacking, so a good file does not wait.
func (c *compression) guard(ctx context.Context, r io.ReaderAt, size, maxSize int64) (_ context.Context, stop func()) {
	if c.measure == nil || size <= maxSize/deflateMaxRatio {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var measuring sync.WaitGroup
	measuring.Go(func() {
		if c.measure(ctx, io.NewSectionReader(r, 0, size), maxSize) > maxSize {
			cancel(errTooLarge(maxSize))
		}
	})
	return ctx, func() {
		cancel(nil)
		measuring.Wait()
	}
}

// unpack writes the content of src to a sparse file at path.
func (c *compression) unpack(ctx context.Context, src io.Reader, path string, maxSize int64, as purpose) (disk, error) {
	content, err := c.reader(src)
	if err != nil {
		return disk{}, err
	}
	defer content.Close()
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return disk{}, errCacheWrite(err)
	}
	defer f.Close()

	out, hash := &sparseFile{file: f}, newHasher(nil)
	if err := copyAll(ctx, io.MultiWriter(out, hash), io.LimitReader(content, maxSize+1)); err != nil {
		return disk{}, err
	}
	if out.offset > maxSize {
		return disk{}, errTooLarge(maxSize)
	}
	if err := out.flush(); err != nil {
		return disk{}, err
	}
	d, err := as.inspect(f, out.offset)
	if err != nil {
		return disk{}, fmt.Errorf("after unpacking, %w", err)
	}
	if err := f.Sync(); err != nil {
		return disk{}, errCacheWrite(err)
	}
	d.Digest = hash.digest()
	return d, nil
}

func (c *compression) reader(src io.Reader) (io.ReadCloser, error) {
	r, err := c.open(bufio.NewReaderSize(src, 128*kib))
	if err != nil {
		return nil, c.explain(err)
	}
	return decoder{ReadCloser: r, compression: c}, nil
}

func (c *compression) explain(err error) error {
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return err
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return errStreamEnds(c.name)
	}
	return errDamaged(fmt.Sprintf("its %s stream does not decode (%v)", c.name, err))
}

// decoder words a decompressor's errors for the user.
type decoder struct {
	io.ReadCloser
	compression *compression
}

func (d decoder) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = d.compression.explain(err)
	}
	return n, err
}

func errStreamEnds(name string) error {
	return errTruncated("its " + name + " stream stops before its end")
}

func errWindow(name string, window uint64) error {
	return fmt.Errorf("unpacking it would take %d MiB of memory, over the limit of %d MiB; decompress it with %s and use the result",
		window/mib, maxWindow/mib, name)
}
