package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"
)

// stamp changes when a file is rewritten or replaced.
type stamp struct {
	Size    int64  `json:"size"`
	ModTime int64  `json:"mtime"`
	Inode   uint64 `json:"inode"`
}

// openRegular opens a file that the user named.
func openRegular(path string) (*os.File, stamp, error) {
	// Stat comes first because opening a pipe would block.
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, stamp{}, fmt.Errorf("there is no file %s; check the path, which is relative to the working directory", path)
	case err != nil:
		return nil, stamp{}, errUnreadable(err)
	case info.IsDir():
		return nil, stamp{}, fmt.Errorf("%s is a directory; name the file in it", path)
	case !info.Mode().IsRegular():
		return nil, stamp{}, fmt.Errorf("%s is not a regular file; copy its content to one", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, stamp{}, errUnreadable(err)
	}
	st, err := stampOf(f)
	if err != nil {
		f.Close()
		return nil, stamp{}, errUnreadable(err)
	}
	return f, st, nil
}

func stampOf(f *os.File) (stamp, error) {
	info, err := f.Stat()
	if err != nil {
		return stamp{}, err
	}
	inode, err := inodeOf(f)
	return stamp{Size: info.Size(), ModTime: info.ModTime().UnixNano(), Inode: inode}, err
}

func errUnreadable(err error) error {
	return fmt.Errorf("cannot read the file: %w; check its permissions and the disk it is on", err)
}

// current reports whether the file at path is readable and still the one recorded.
func (r fileRecord) current(path string) bool {
	f, now, err := openRegular(path)
	if err != nil {
		return false
	}
	f.Close()
	return now == r.Stamp
}

func (r fileRecord) image(path string) Image {
	img := r.imageRecord.image(path)
	img.InPlace = true
	return img
}

// knownFile returns the image made of the file at path, if that is unchanged.
func (s *Store) knownFile(ix *index, path string) (Image, bool) {
	r, ok := ix.Files[path]
	switch {
	case !ok || !r.current(path):
		return Image{}, false
	case r.InPlace:
		return r.image(path), true
	}
	return s.cache.image(ix, r.Digest)
}

func (s *Store) cachedFile(ix *index, t target) (Image, bool, error) {
	img, known := s.knownFile(ix, t.path)
	r := ix.Files[t.path]
	switch {
	case !known:
		return Image{}, false, nil
	case t.sum != "":
		return img, r.Sums.has(t.sum), r.Sums.contradict(t.sum)
	case t.sumsURL != nil:
		return img, r.VerifiedBy == t.sumsID(), nil
	}
	return img, true, nil
}

// checkFile finds the faults that show without reading the whole file.
func (s *Store) checkFile(path string, as purpose) error {
	_, err := s.checked.of(path, as, func(f *os.File, size int64) (struct{}, error) {
		_, _, err := survey(f, size, s.maxSize, as)
		return struct{}{}, err
	})
	return err
}

// perFile remembers what was found in a file for as long as that is unchanged.
type perFile[T any] struct{ found sync.Map }

func (p *perFile[T]) of(path string, as purpose, read func(f *os.File, size int64) (T, error)) (result T, _ error) {
	f, st, err := openRegular(path)
	if err != nil {
		return result, err
	}
	defer f.Close()
	type key struct {
		path  string
		stamp stamp
		as    purpose
	}
	first, _ := p.found.LoadOrStore(key{path, st, as}, sync.OnceValues(func() (T, error) { return read(f, st.Size) }))
	return first.(func() (T, error))()
}

func (s *Store) fetchFile(ctx context.Context, t target, held bool, report func(Progress)) (Image, error) {
	f, st, err := openRegular(t.path)
	if err != nil {
		return Image{}, err
	}
	defer f.Close()

	want := t.sum
	if t.sumsURL != nil {
		if want, err = s.web.publishedSum(ctx, t.sumsURL, t.publishedPath(), triesFor(held)); err != nil {
			return Image{}, err
		}
		ix, err := s.cache.read()
		if err != nil {
			return Image{}, err
		}
		if img, known := s.knownFile(ix, t.path); known && held && ix.Files[t.path].Sums.has(want) {
			return img, nil
		}
	}

	unpacked := s.cache.workPath(t.key(), suffixUnpacked)
	defer os.Remove(unpacked)
	got, err := s.ingest(ctx, f, st.Size, t.as, checksums{}.with(want), unpacked, report)
	r := fileRecord{imageRecord: got.record(t, time.Now()), Stamp: st, InPlace: !got.unpacked, VerifiedBy: t.sumsID()}
	if !r.current(t.path) {
		return Image{}, errors.New("the file changed while it was being read; wait for whatever writes it to finish, or shut down the machine that uses it")
	}
	if err != nil {
		return Image{}, err
	}

	img := r.image(t.path)
	err = s.cache.update(func(ix *index) (err error) {
		if old := ix.Files[t.path]; old.Stamp == st && old.Digest == r.Digest {
			r.Sums = r.Sums.with(old.Sums...)
			if r.VerifiedBy == "" {
				r.VerifiedBy = old.VerifiedBy
			}
		}
		ix.Files[t.path] = r
		if got.unpacked {
			img, err = s.cache.add(ix, unpacked, r.imageRecord)
		}
		return err
	})
	return img, err
}
