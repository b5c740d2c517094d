package image

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/guestform/guestform/internal/durable"
	"github.com/guestform/guestform/internal/environ"
)

// cacheVersion is the version of the layout, as docs/images.md describes it.
const cacheVersion = 1

const (
	indexName = "index.json"
	blobsName = "blobs"
	workName  = "work"
)

// The files that one request keeps in the work directory.
const (
	suffixLock     = ".lock"
	suffixProgress = ".progress"
	suffixOutcome  = ".outcome"
	suffixPart     = ".part"
	suffixState    = ".resume"
	suffixUnpacked = ".unpacked"
)

// index is all that the cache knows. It is replaced whole, so readers need no
// lock. URLs appear in it only redacted or hashed.
type index struct {
	Version int `json:"version"`
	// Images is keyed by digest, Remotes by target.key and Files by path.
	Images  map[string]imageRecord  `json:"images,omitempty"`
	Remotes map[string]remoteRecord `json:"remotes,omitempty"`
	Files   map[string]fileRecord   `json:"files,omitempty"`
}

type imageRecord struct {
	disk
	// Sums are those of the published files that yielded this image.
	Sums    checksums `json:"sums"`
	Source  string    `json:"source"`
	Arch    string    `json:"arch"`
	Fetched time.Time `json:"fetched"`
}

// remoteRecord is the latest answer to a request for a catalogue name or a URL.
type remoteRecord struct {
	SourceID string `json:"source_id"`
	Digest   string `json:"digest"`
	validators
}

// fileRecord spares hashing a user's file again.
type fileRecord struct {
	imageRecord
	Stamp   stamp `json:"stamp"`
	InPlace bool  `json:"in_place"`
	// VerifiedBy is the target.sumsID of a checksum file that listed it.
	VerifiedBy string `json:"verified_by,omitempty"`
}

func (r imageRecord) image(path string) Image {
	return Image{
		Digest: r.Digest, Format: r.Format, Path: path, FileSize: r.FileSize, VirtualSize: r.VirtualSize,
		Source: r.Source, Arch: r.Arch, Fetched: r.Fetched,
	}
}

// cache is the directory that holds the index and the images.
type cache struct{ dir string }

func (c cache) blobPath(digest string) string {
	return filepath.Join(c.dir, blobsName, digest)
}

func (c cache) workPath(key, suffix string) string {
	return filepath.Join(c.dir, workName, key+suffix)
}

func errCacheWrite(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot write to the image cache: %w; free some space (`guestform image prune`), "+
		"or set %s to a directory you can write to", err, environ.CacheDirName)
}

func (c cache) read() (*index, error) {
	ix := &index{
		Version: cacheVersion,
		Images:  map[string]imageRecord{},
		Remotes: map[string]remoteRecord{},
		Files:   map[string]fileRecord{},
	}
	path := filepath.Join(c.dir, indexName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return ix, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the image cache: %w; fix its permissions, or set %s to another directory", err, environ.CacheDirName)
	}
	// The version is read alone, since the rest may have any shape.
	var marker struct {
		Version int `json:"version"`
	}
	err = json.Unmarshal(data, &marker)
	if err == nil && marker.Version > cacheVersion {
		return nil, fmt.Errorf("the image cache in %s has format version %d, and this guestform knows only version %d; "+
			"upgrade guestform, or set %s to another directory", c.dir, marker.Version, cacheVersion, environ.CacheDirName)
	}
	if err != nil || marker.Version != cacheVersion || json.Unmarshal(data, ix) != nil || !ix.sound() {
		return nil, fmt.Errorf("the image cache's index %s is damaged; delete it, and images will be fetched again", path)
	}
	return ix, nil
}

// sound reports whether the index can be written to and its digests are safe
// to use as file names.
func (ix *index) sound() bool {
	for digest, r := range ix.Images {
		if !isDigest(digest) || r.Digest != digest {
			return false
		}
	}
	return ix.Images != nil && ix.Remotes != nil && ix.Files != nil
}

func isDigest(name string) bool {
	sum, err := parseChecksum("sha256:" + name)
	return err == nil && sum.hex() == name
}

// prepare creates the directories, unless the cache is of another version.
func (c cache) prepare() error {
	if _, err := c.read(); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(c.dir), 0o755); err != nil {
		return errCacheWrite(err)
	}
	// Private, as an image may hold keys.
	for _, name := range []string{blobsName, workName} {
		if err := os.MkdirAll(filepath.Join(c.dir, name), 0o700); err != nil {
			return errCacheWrite(err)
		}
	}
	return nil
}

// update changes the index under its lock, which also guards the blobs.
func (c cache) update(change func(*index) error) error {
	if err := c.prepare(); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(c.dir, "index"+suffixLock))
	if err := lock.Lock(); err != nil {
		return errCacheWrite(err)
	}
	defer lock.Close()
	ix, err := c.read()
	if err != nil {
		return err
	}
	if err := change(ix); err != nil {
		return err
	}
	return replaceIndex(filepath.Join(c.dir, indexName), ix)
}

// add moves a verified file into the cache. Call it within update.
func (c cache) add(ix *index, file string, r imageRecord) (Image, error) {
	path := c.blobPath(r.Digest)
	r.Sums = r.Sums.with(ix.Images[r.Digest].Sums...)
	if _, held := c.image(ix, r.Digest); !held {
		os.Remove(path) // Windows does not rename over a read-only file
		if err := os.Rename(file, path); err != nil {
			return Image{}, errCacheWrite(err)
		}
		if err := os.Chmod(path, 0o444); err != nil {
			return Image{}, errCacheWrite(err)
		}
	}
	ix.Images[r.Digest] = r
	return r.image(path), nil
}

// image returns a cached image, unless its file has gone or changed length.
func (c cache) image(ix *index, digest string) (Image, bool) {
	r, ok := ix.Images[digest]
	if !ok {
		return Image{}, false
	}
	path := c.blobPath(digest)
	if info, err := os.Stat(path); err != nil || info.Size() != r.FileSize {
		return Image{}, false
	}
	return r.image(path), true
}

func (c cache) imageBySum(ix *index, sum checksum) (Image, bool) {
	for digest, r := range ix.Images {
		if r.Sums.has(sum) {
			return c.image(ix, digest)
		}
	}
	return Image{}, false
}

func writeJSON[T partial | outcome](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return errCacheWrite(os.WriteFile(path, data, 0o600))
}

// replaceIndex leaves the old index or the new one, whenever it is interrupted.
func replaceIndex(path string, ix *index) error {
	data, err := json.MarshalIndent(ix, "", "  ")
	if err != nil {
		return err
	}
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return errCacheWrite(err)
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errCacheWrite(err)
	}
	return errCacheWrite(durable.Rename(f.Name(), path))
}
