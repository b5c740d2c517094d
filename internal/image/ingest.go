package image

import (
	"context"
	"errors"
	"io"
	"os"
	"time"
)

const copyBufferSize = 512 * kib

// ingested is a file that proved to be a whole disk image.
type ingested struct {
	disk
	// sums are those of the file as published.
	sums checksums
	// unpacked says that the image is a new file, not the one that was read.
	unpacked bool
}

func (in ingested) record(t target, now time.Time) imageRecord {
	return imageRecord{
		disk:    in.disk,
		Sums:    in.sums,
		Source:  t.name,
		Arch:    t.arch,
		Fetched: now.UTC(),
	}
}

// survey makes the checks that need only a file's headers and tables. It
// returns the file's compression, or else what disk it is, less the digest.
func survey(r io.ReaderAt, size, maxSize int64, as purpose) (*compression, disk, error) {
	if size > maxSize {
		return nil, disk{}, errTooLarge(maxSize)
	}
	head, err := readHead(r, size)
	if err != nil {
		return nil, disk{}, err
	}
	if c := compressionOf(head); c != nil {
		return c, disk{}, c.survey(r, size, maxSize, as)
	}
	d, err := as.inspect(r, size)
	return nil, d, err
}

// ingest verifies f and, if it is compressed, unpacks it to unpackedPath.
func (s *Store) ingest(ctx context.Context, f *os.File, size int64, as purpose, want checksums, unpackedPath string, report func(Progress)) (ingested, error) {
	packing, d, err := survey(f, size, s.maxSize, as)
	if err != nil {
		return ingested{}, err
	}
	published := newHasher(want)
	if err := copyAll(ctx, published, newMeter(f, size, StageVerifying, report)); err != nil {
		return ingested{}, err
	}
	sums := published.sums()
	if err := sums.contradict(want...); err != nil {
		return ingested{}, err
	}
	if packing == nil {
		d.Digest = published.digest()
		return ingested{disk: d, sums: sums}, nil
	}
	ctx, stop := packing.guard(ctx, f, size, s.maxSize)
	defer stop()
	d, err = packing.unpack(ctx, newMeter(f, size, StageUnpacking, report), unpackedPath, s.maxSize, as)
	return ingested{disk: d, sums: sums, unpacked: true}, err
}

// copyAll is io.Copy with a large buffer that stops when ctx does.
func copyAll(ctx context.Context, dst io.Writer, src io.Reader) error {
	buf := make([]byte, copyBufferSize)
	for ctx.Err() == nil {
		n, readErr := src.Read(buf)
		if _, err := dst.Write(buf[:n]); err != nil {
			return err
		}
		if readErr == io.EOF {
			return nil
		}
		if readErr != nil {
			return readErr
		}
	}
	return context.Cause(ctx)
}

// meter reports how much of a file has been read.
type meter struct {
	r        io.Reader
	progress Progress
	report   func(Progress)
}

func newMeter(r io.ReaderAt, size int64, stage string, report func(Progress)) *meter {
	return &meter{r: io.NewSectionReader(r, 0, size), progress: Progress{Stage: stage, Total: size}, report: report}
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, errUnreadable(err)
	}
	m.progress.Done += int64(n)
	m.report(m.progress)
	return n, err
}
