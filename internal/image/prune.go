package image

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// stalePartialAge is how long an unfinished download waits to be resumed.
const stalePartialAge = 24 * time.Hour

// List returns the cached images and the local files used in place that are
// still unchanged, by source and then newest first.
func (s *Store) List() ([]Image, error) {
	ix, err := s.cache.read()
	if err != nil {
		return nil, err
	}
	ix.forgetChangedFiles()
	images := s.cache.images(ix)
	for path, file := range ix.Files {
		if file.InPlace {
			images = append(images, file.image(path))
		}
	}
	sortImages(images)
	return images, nil
}

// Prune deletes superseded images and downloads left unfinished for a day, or
// with all, every image and unfinished download. It returns the images deleted.
// Running downloads and the user's own files are never touched.
func (s *Store) Prune(all bool) ([]Image, error) {
	if _, err := os.Stat(s.cache.dir); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var removed []Image
	var failures []error
	err := s.cache.update(func(ix *index) error {
		ix.forgetChangedFiles()
		kept := map[string]bool{}
		for _, img := range s.cache.images(ix) {
			if !all && !img.Superseded {
				kept[img.Digest] = true
			} else if err := remove(img.Path); err != nil {
				kept[img.Digest] = true
				failures = append(failures, err)
			} else {
				removed = append(removed, img)
			}
		}
		maps.DeleteFunc(ix.Images, func(digest string, _ imageRecord) bool { return !kept[digest] })
		maps.DeleteFunc(ix.Remotes, func(_ string, r remoteRecord) bool { return !kept[r.Digest] })
		maps.DeleteFunc(ix.Files, func(_ string, r fileRecord) bool { return all || !r.InPlace && !kept[r.Digest] })
		failures = append(failures, s.cache.removeStrayBlobs(kept), s.cache.removeWork(all))
		return nil
	})
	sortImages(removed)
	return removed, errors.Join(append(failures, err)...)
}

func (ix *index) forgetChangedFiles() {
	maps.DeleteFunc(ix.Files, func(path string, r fileRecord) bool { return !r.current(path) })
}

// images returns the intact images in the cache, with Superseded set.
func (c cache) images(ix *index) []Image {
	wanted := map[string]bool{}
	for _, r := range ix.Remotes {
		wanted[r.Digest] = true
	}
	for _, r := range ix.Files {
		if !r.InPlace {
			wanted[r.Digest] = true
		}
	}
	var images []Image
	for digest := range ix.Images {
		if img, held := c.image(ix, digest); held {
			img.Superseded = !wanted[digest]
			images = append(images, img)
		}
	}
	return images
}

func sortImages(images []Image) {
	slices.SortFunc(images, func(a, b Image) int {
		return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(a.Arch, b.Arch), b.Fetched.Compare(a.Fetched), cmp.Compare(a.Digest, b.Digest))
	})
}

// removeStrayBlobs deletes damaged images and those that a crash kept out of the index.
func (c cache) removeStrayBlobs(kept map[string]bool) error {
	entries, err := os.ReadDir(filepath.Join(c.dir, blobsName))
	failures := []error{errCacheWrite(err)}
	for _, entry := range entries {
		if name := entry.Name(); isDigest(name) && !kept[name] {
			failures = append(failures, remove(c.blobPath(name)))
		}
	}
	return errors.Join(failures...)
}

// removeWork leaves the empty lock files: deleting one that a waiter has open
// would let two callers hold the same lock.
func (c cache) removeWork(all bool) error {
	entries, err := os.ReadDir(filepath.Join(c.dir, workName))
	failures := []error{errCacheWrite(err)}
	for _, entry := range entries {
		if key, ok := strings.CutSuffix(entry.Name(), suffixLock); ok && len(key) == keyLength {
			failures = append(failures, c.removeIdleWork(key, all))
		}
	}
	return errors.Join(failures...)
}

func (c cache) removeIdleWork(key string, all bool) error {
	lock := flock.New(c.workPath(key, suffixLock))
	defer lock.Close()
	if idle, err := lock.TryLock(); !idle {
		return errCacheWrite(err)
	}
	suffixes := []string{suffixUnpacked, suffixProgress, suffixOutcome}
	if info, err := os.Stat(c.workPath(key, suffixPart)); all || err != nil || time.Since(info.ModTime()) > stalePartialAge {
		suffixes = append(suffixes, suffixPart, suffixState)
	}
	var failures []error
	for _, suffix := range suffixes {
		failures = append(failures, remove(c.workPath(key, suffix)))
	}
	return errors.Join(failures...)
}

func remove(path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot prune the image cache: %w; check the file's permissions and that nothing has it open", err)
	}
	return nil
}
